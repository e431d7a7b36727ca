//! GEMM microkernels as data: what each multiplies, in which tiles, and at what cost.

use bytemuck::{cast_slice, cast_slice_mut};

use super::operand::Operand;
use super::{Real, tile};
use crate::element::DType;

/// A family of register tiles that compute `C += A · B` with one instruction.
///
/// Each step of a tile's loop over K broadcasts a *group* of KR operands from each of MR rows of A,
/// and multiplies it by NR groups of B. Every offset into A and B counts groups.
pub(crate) struct Microkernel {
    /// The type of A. B has the same, or `i8` if it is an integer, and C has its accumulator type.
    pub operand: DType,
    pub kr: usize,
    /// The bytes of a group of A, whose operands may be widened, and of one of B.
    pub(super) group_sizes: [usize; 2],
    /// The sums in one vector. NR is a multiple of it.
    pub lanes: usize,
    /// The entry points, by NR in vectors and then by MR, each counted from one.
    pub(super) tiles: &'static [&'static [tile::Kernel]],
    /// How to pack the groups, unless KR is one.
    pub(super) packing: Option<Interleave>,
    pub cost: Cost,
}

/// Replaces a row of values with a row of groups, given the KR − 1 rows that follow it along K.
/// The values are exact in the operands' type.
type Interleave = fn(&mut [f32], &[f32]);

/// What a microkernel's tiles cost in cycles, and the other kernels on its vectors.
#[derive(Clone, Copy)]
pub(crate) struct Cost {
    /// From one multiply-add to the next that needs its result.
    pub latency: f32,
    /// One multiply-add, one load and one instruction of any kind, when nothing else limits them.
    pub multiply: f32,
    pub load: f32,
    pub issue: f32,
    /// What a step loses beyond its tightest limit, for each vector of B and each row of A.
    pub stall: [f32; 2],
    /// Storing one vector of C, and finding one row of it.
    pub store: [f32; 2],
    /// Starting a segment, a tile and a strip of tiles.
    pub start: [f32; 3],
    /// A vector of a simple pass over a buffer, and one of a transposition.
    pub sweep: f32,
    pub transpose: f32,
    /// A vector that goes into or comes out of a pass of Winograd's transforms.
    pub transform: f32,
    /// A multiply-add whose operands are both vectors: in a dot product, and in a depthwise tile.
    pub dot: f32,
    pub depthwise: f32,
}

impl Cost {
    /// Fitted on an Intel Ice Lake. A vector is a whole cache line, so moving one costs more. The
    /// kernel for `bf16` pairs borrows it.
    #[cfg(any(test, target_arch = "x86_64"))]
    pub(super) const AVX512: Self = Self {
        latency: 4.0,
        multiply: 0.5,
        load: 0.9,
        issue: 0.25,
        stall: [0.03, 0.01],
        store: [4.0, 2.5],
        start: [7.0, 12.0, 20.0],
        sweep: 3.9,
        transpose: 11.0,
        transform: 3.2,
        dot: 1.1,
        depthwise: 0.8,
    };

    /// Fitted on an AMD Zen 3, which has two multiply-add units and two load ports. Narrower
    /// vectors borrow it.
    pub(super) const AVX2: Self = Self {
        latency: 4.0,
        multiply: 0.5,
        load: 0.7,
        issue: 0.2,
        stall: [0.1, 0.02],
        store: [1.2, 2.5],
        start: [1.5, 8.0, 20.0],
        sweep: 1.5,
        transpose: 4.0,
        transform: 1.15,
        dot: 0.6,
        depthwise: 0.65,
    };
}

impl Microkernel {
    /// The MR of the tallest tile that covers `nr` columns. Every shorter tile exists too.
    #[inline]
    pub fn mr(&self, nr: usize) -> usize {
        self.tiles_of(nr).len()
    }

    /// Each NR that has tiles, from the smallest to the first that covers `columns`.
    pub fn useful_nrs(&self, columns: usize) -> impl Iterator<Item = usize> {
        (1..=columns.div_ceil(self.lanes).clamp(1, self.tiles.len()))
            .map(|vectors| vectors * self.lanes)
    }

    #[inline]
    pub(super) fn tiles_of(&self, nr: usize) -> &'static [tile::Kernel] {
        self.tiles[(nr - 1) >> self.lanes.trailing_zeros()]
    }

    /// `count` rounded up to whole vectors.
    #[inline]
    pub fn padded(&self, count: usize) -> usize {
        (count + self.lanes - 1) & !(self.lanes - 1)
    }

    /// Packs `row` and the KR − 1 rows that are `following` it along K into `row`.
    pub fn interleave<A: Real>(&self, row: &mut [A], following: &[A]) {
        if let Some(interleave) = self.packing {
            interleave(cast_slice_mut(row), cast_slice(following));
        }
    }

    /// The groups that have been packed into `buffer`. Each takes the room of one sum.
    #[inline]
    pub fn packed<'a, A: Real>(&self, buffer: &'a [A]) -> Operand<'a> {
        Operand::new(cast_slice(buffer), self.operand, size_of::<A>())
    }

    /// A and B, given their bytes.
    #[inline]
    pub fn integers<'a>(&self, bytes: [&'a [u8]; 2]) -> [Operand<'a>; 2] {
        assert!(!self.operand.is_float());
        [0, 1].map(|side| Operand::new(bytes[side], self.operand, self.group_sizes[side]))
    }
}

/// The [`Interleave`] for pairs of `bf16`, each of which is the upper half of an `f32`.
#[cfg(any(test, target_arch = "x86_64"))]
pub(super) fn interleave_bf16(row: &mut [f32], next: &[f32]) {
    for (pair, next) in cast_slice_mut::<f32, u32>(row).iter_mut().zip(next) {
        *pair = *pair >> 16 | next.to_bits() & 0xffff_0000;
    }
}
