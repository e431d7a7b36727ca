//! Winograd's transforms along one axis, a vector of channels at a time.

use monokern_macros::{unroll, winograd_transforms};
use num_traits::Float;

use super::tile::opaque;
use crate::cpu::simd::Vector;
use crate::tensor::Loop;

/// `F(outputs, taps)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Variant {
    pub outputs: usize,
    pub taps: usize,
}

impl Variant {
    /// An axis that is not transformed.
    pub const IDENTITY: Self = Self { outputs: 1, taps: 1 };

    /// The number of products that it takes.
    pub const fn points(self) -> usize {
        self.outputs + self.taps - 1
    }

    /// The number of values on the side of a transform that is not the points.
    pub const fn pixels(self, stage: Stage) -> usize {
        match stage {
            Stage::Input => self.points(),
            Stage::Weight | Stage::WeightAdjoint => self.taps,
            Stage::Output | Stage::OutputAdjoint => self.outputs,
        }
    }
}

/// Which of a variant's transforms. The weight gradient uses the adjoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Input,
    Weight,
    Output,
    OutputAdjoint,
    WeightAdjoint,
}

impl Stage {
    /// Whether it takes points back to pixels or taps.
    pub const fn contracts(self) -> bool {
        matches!(self, Self::Output | Self::WeightAdjoint)
    }
}

pub(super) trait LinearMap<const INPUTS: usize, const OUTPUTS: usize> {
    fn apply<V: Vector>(x: [V; INPUTS]) -> [V; OUTPUTS];
}

winograd_transforms!();

pub(super) type Kernel<A> = unsafe fn(&Arguments<A>) -> bool;

/// Each address that these imply must be valid. The source may be the target.
pub(super) struct Arguments<A> {
    pub source: *const A,
    pub target: *mut A,
    /// The distance between a transform's values, in the source and in the target.
    pub spacing: [isize; 2],
    /// A bit for each pixel that exists. The others are read as zeros, and are not written.
    pub live: usize,
    /// Outermost first. Each turn transforms so many `vectors` side by side.
    pub loops: [Loop; 2],
    pub vectors: usize,
}

/// Returns `false` if it contracts and a result is not finite.
#[inline(always)]
pub(super) unsafe fn transform<
    V: Vector,
    M: LinearMap<INPUTS, OUTPUTS>,
    const INPUTS: usize,
    const OUTPUTS: usize,
>(
    args: &Arguments<V::Scalar>,
) -> bool {
    let &Arguments { spacing, mut live, loops: [outer, inner], vectors, .. } = args;
    let contracts = const { OUTPUTS < INPUTS };
    // SAFETY: only the addresses that the arguments imply are accessed.
    unsafe {
        let mut poison = V::zero();
        for o in 0..outer.len as isize {
            for i in 0..inner.len as isize {
                let offset = |side: usize| {
                    o.wrapping_mul(outer.steps[side])
                        .wrapping_add(i.wrapping_mul(inner.steps[side]))
                };
                let mut source = args.source.wrapping_offset(offset(0));
                let mut target = args.target.wrapping_offset(offset(1));
                for _ in 0..vectors {
                    // Otherwise the compiler copies the loop for the values of each bit.
                    live = opaque(live);
                    let mut x = [V::zero(); INPUTS];
                    unroll!(k < INPUTS <= 8 {
                        if contracts || live & 1 << k != 0 {
                            x[k] = V::load(source.wrapping_offset(spacing[0].wrapping_mul(k as isize)));
                        }
                    });
                    let (y, mut total) = (M::apply(x), V::zero());
                    unroll!(k < OUTPUTS <= 8 {
                        if !contracts || live & 1 << k != 0 {
                            y[k].store(target.wrapping_offset(spacing[1].wrapping_mul(k as isize)));
                        }
                        total = if k == 0 { y[k] } else { total.add(y[k]) };
                    });
                    // Zero times a finite number is zero, and times anything else is NaN.
                    poison = total.mul_add(V::zero(), poison);
                    source = source.wrapping_add(V::LANES);
                    target = target.wrapping_add(V::LANES);
                }
            }
        }
        !contracts || poison.sum().is_finite()
    }
}
