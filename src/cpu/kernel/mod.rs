//! The vector kernels, their dispatch tables, and safe ways to call them.
//!
//! A kernel is generic over the vector type and works on raw pointers. Its caller, a method of
//! [`Microkernels`] or [`KernelTable`], checks bounds once for the whole call, so the code above is safe.
#![expect(unsafe_code, reason = "kernels work on raw pointers")]

mod attention;
mod cast;
mod copy;
mod depthwise;
mod dot;
#[cfg(test)]
pub(super) mod emulated;
mod fold;
mod gather;
mod int8;
mod magnitude;
mod map;
mod matrices;
mod microkernel;
mod multiply;
mod operand;
mod prefetch;
mod random;
mod reduce;
mod rows;
mod scatter;
mod slide;
mod stream;
mod tables;
mod tile;
mod transfer;
mod winograd;
mod winograd_tiles;

pub(super) use dot::B_ROWS as DOT_COLUMNS;
pub(super) use int8::winograd as int8_winograd;
pub(super) use int8::{Depthwise, Int8Kernels, Recipe, Source};
pub(super) use matrices::{Along, Axis, MAX_OPERANDS, Matrices};
pub(super) use microkernel::{Cost, Microkernel};
pub(super) use multiply::{Addend, FEW_TERMS, KLoop, TileEpilogue};
pub(super) use operand::{Lists, MAX_ROWS, MatrixA, MatrixB, MatrixC, OwnedRows, Rows, Segment};
pub(super) use prefetch::{Prefetch, PrefetchQueue};
pub(super) use rows::{Pieces, RowShape, SAVED};
pub(super) use scatter::scatter;
pub(super) use slide::{Reduction, Slide, Span, side_by_side};
pub(super) use stream::{STREAMS, streamed_together};
pub(super) use winograd::{Stage, VARIANTS, Variant};
pub(super) use winograd_tiles::{Pitches, TileAxis, Tiles};

use crate::element::{ByFloat, Element};
pub(super) use crate::tensor::{Loop, Nest};

/// The kernels of one instruction set. One can be had only where its instructions exist.
pub(crate) struct KernelTable {
    f32: &'static Microkernels<f32>,
    f64: &'static Microkernels<f64>,
    /// The GEMM microkernels. One for a narrow type is listed only if it beats converting.
    gemm: &'static [&'static Microkernel],
    /// By source type, then target type.
    copies: ByFloat<ByFloat<copy::Kernels>>,
    random: unsafe fn(&random::Arguments),
    /// For copies with short steps, where masks make that quick.
    spaced: Option<unsafe fn(&copy::Arguments)>,
    /// These may need further instructions. The last does not.
    int8: &'static [&'static Int8Kernels],
}

/// The kernels of one instruction set that compute in `A`.
pub(crate) struct Microkernels<A: 'static> {
    pub lanes: usize,
    /// The microkernel whose operands have the type `A` too.
    pub gemm: &'static Microkernel,
    /// By rows, from one.
    depthwise: &'static [tile::Kernel],
    sliding: &'static [tile::Kernel],
    /// By the weights' type, then rows from one.
    dots: ByFloat<&'static [dot::Kernel<A>]>,
    streams: ByFloat<&'static [stream::Kernel<A>]>,
    /// By variant, then stage.
    transforms: [[winograd::Kernel<A>; 5]; VARIANTS.len()],
    /// By the source's type, for the types that are summed in `A`.
    magnitudes: ByFloat<Option<magnitude::Kernel<A>>>,
    gathers: ByFloat<Option<gather::Kernel<A>>>,
    attention: unsafe fn(&attention::Arguments<A>),
    map: unsafe fn(&map::Arguments),
    reduce: unsafe fn(&reduce::Arguments<A>),
    rows: unsafe fn(&rows::Arguments),
    slide: unsafe fn(&slide::Arguments<A>),
}

/// A type that kernels compute in.
pub(crate) trait Real: Element<Acc = Self> {
    fn table(kernels: &KernelTable) -> &'static Microkernels<Self>;
}

impl Real for f32 {
    fn table(kernels: &KernelTable) -> &'static Microkernels<Self> {
        kernels.f32
    }
}

impl Real for f64 {
    fn table(kernels: &KernelTable) -> &'static Microkernels<Self> {
        kernels.f64
    }
}
