//! Winograd's transforms along one axis, a vector of channels at a time.

use monokern_macros::{unroll, winograd_transforms};
use num_traits::Float;

use super::{Microkernels, Real};
use crate::cpu::simd::Vector;
use crate::tensor::{Loop, Nest};

/// `F(outputs, taps)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Variant {
    pub outputs: usize,
    pub taps: usize,
}

impl Variant {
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

/// Each address that these imply must be valid.
pub(super) struct Arguments<A> {
    source: *const A,
    target: *mut A,
    /// The distance between a transform's values, in the source and in the target.
    spacing: [usize; 2],
    /// Outermost first. Each turn of the innermost is one vector.
    loops: [Loop; 3],
}

impl<A: Real> Microkernels<A> {
    /// Transforms `channels` lanes, a whole number of vectors, on each turn of `loops`.
    ///
    /// Returns `false` if the stage contracts and a result is not finite.
    pub fn transform(
        &self,
        (variant, stage): (Variant, Stage),
        loops: &[Loop],
        channels: usize,
        (source, source_spacing): (&[A], usize),
        (target, target_spacing): (&mut [A], usize),
    ) -> bool {
        let vectors = Loop::new(channels >> self.lanes.trailing_zeros(), self.lanes, self.lanes);
        let mut nest = Nest::new(loops.iter().copied().chain([vectors]));
        let spacing = [source_spacing, target_spacing];
        let mut values = [variant.pixels(stage), variant.points()];
        if stage.contracts() {
            values.reverse();
        }
        for (side, len) in [source.len(), target.len()].into_iter().enumerate() {
            let reach =
                |each: &Loop| each.len.saturating_sub(1).saturating_mul(each.steps[side] as usize);
            let last = nest
                .iter()
                .map(reach)
                .fold((values[side] - 1).saturating_mul(spacing[side]), usize::saturating_add);
            assert!(last.saturating_add(self.lanes) <= len);
        }
        let index =
            VARIANTS.iter().position(|&known| known == variant).expect("the variant is generated");
        let kernel = self.transforms[index][stage as usize];
        let (inner, middle, outer, mut finite) = (nest.pop(), nest.pop(), nest.pop(), true);
        nest.for_each(|[from, to]| {
            let (source, target) =
                (source.as_ptr().wrapping_offset(from), target.as_mut_ptr().wrapping_offset(to));
            // SAFETY: the last vector on each side has been checked, and no step is negative.
            finite &= unsafe {
                kernel(&Arguments { source, target, spacing, loops: [outer, middle, inner] })
            };
        });
        finite
    }
}

#[inline(always)]
pub(super) unsafe fn transform<
    V: Vector,
    M: LinearMap<INPUTS, OUTPUTS>,
    const INPUTS: usize,
    const OUTPUTS: usize,
>(
    args: &Arguments<V::Scalar>,
) -> bool {
    let &Arguments { spacing, loops: [outer, middle, inner], .. } = args;
    // SAFETY: only the addresses that the arguments imply are accessed.
    unsafe {
        let mut poison = V::zero();
        for o in 0..outer.len as isize {
            for m in 0..middle.len as isize {
                let mut source = args.source.offset(o * outer.steps[0] + m * middle.steps[0]);
                let mut target = args.target.offset(o * outer.steps[1] + m * middle.steps[1]);
                for _ in 0..inner.len {
                    let mut x = [V::zero(); INPUTS];
                    unroll!(i < INPUTS <= 8 {
                        x[i] = V::load(source.add(i * spacing[0]));
                    });
                    let (y, mut total) = (M::apply(x), V::zero());
                    unroll!(i < OUTPUTS <= 8 {
                        y[i].store(target.add(i * spacing[1]));
                        total = if i == 0 { y[i] } else { total.add(y[i]) };
                    });
                    if const { OUTPUTS < INPUTS } {
                        // Zero times a finite number is zero, and times anything else is NaN.
                        poison = total.mul_add(V::zero(), poison);
                    }
                    source = source.wrapping_offset(inner.steps[0]);
                    target = target.wrapping_offset(inner.steps[1]);
                }
            }
        }
        poison.sum().is_finite()
    }
}

#[test]
fn every_winograd_transform_is_a_correlation() {
    let tables = crate::Isa::FASTEST_FIRST.into_iter().filter_map(super::KernelTable::of);
    let tables = tables.chain([&super::emulated::KERNELS]).map(f64::table);
    for (table, variant) in tables.flat_map(|table| VARIANTS.map(|variant| (table, variant))) {
        let (lanes, points) = (table.lanes, variant.points());
        let apply = |stage: Stage, values: &[f64]| {
            let source: Vec<f64> = values.iter().flat_map(|&value| vec![value; lanes]).collect();
            let mut target =
                vec![0.0; lanes * if stage.contracts() { variant.pixels(stage) } else { points }];
            let (from, to) = ((&source[..], lanes), (&mut target[..], lanes));
            assert!(table.transform((variant, stage), &[], lanes, from, to));
            target.into_iter().skip(lanes - 1).step_by(lanes).collect::<Vec<f64>>()
        };
        let series =
            |len: usize| (0..len).map(|i| ((i * i + len) % 7) as f64 - 2.5).collect::<Vec<f64>>();
        let x = series(points);
        for (filter, there, back) in [
            (series(variant.taps), Stage::Weight, Stage::Output),
            (series(variant.outputs), Stage::OutputAdjoint, Stage::WeightAdjoint),
        ] {
            let products: Vec<f64> = apply(Stage::Input, &x)
                .iter()
                .zip(apply(there, &filter))
                .map(|(a, b)| a * b)
                .collect();
            for (got, window) in apply(back, &products).into_iter().zip(x.windows(filter.len())) {
                let want: f64 = window.iter().zip(&filter).map(|(a, b)| a * b).sum();
                assert!((got - want).abs() < 1e-11, "{variant:?} in {lanes} lanes");
            }
        }
    }
}
