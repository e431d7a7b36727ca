//! The vector kernels, their dispatch tables, and safe ways to call them.
//!
//! A kernel is generic over the vector type and works on raw pointers. Its caller, a method of
//! [`Table`] or [`Family`], checks bounds once for the whole call, so the code above is safe.
#![expect(unsafe_code, reason = "kernels work on raw pointers")]

mod copy;
mod dot;
mod families;
mod lanewise;
mod magnitude;
mod map;
mod maximum;
mod multiply;
mod nest;
mod operand;
mod pairs;
mod prefetch;
mod reduce;
mod tile;
mod transfer;
mod winograd;

pub(super) use map::{Along, Formula};
pub(super) use maximum::{Sweep, Winners};
pub(super) use multiply::{Addend, Finish, Terms};
pub(super) use nest::{Loop, Nest};
pub(super) use operand::{Left, Lists, MAX_ROWS, Right, Rows, Segment, Target};
pub(super) use pairs::Pairs;
pub(super) use prefetch::{Ahead, Lookahead};
pub(super) use reduce::Sum;
pub(super) use winograd::{Stage, VARIANTS, Variant};

use crate::element::Element;

/// The kernels of one instruction set. One can be had only where its instructions exist.
pub(crate) struct Family {
    f32: &'static Table<f32>,
    f64: &'static Table<f64>,
    pairs: Option<Pairs<f32>>,
    /// By source type, then target type.
    copies: [[copy::Kernels; 4]; 4],
}

/// The kernels of one instruction set that compute in `A`.
pub(crate) struct Table<A: 'static> {
    pub lanes: usize,
    /// By vectors, then rows, each from one.
    tiles: &'static [&'static [tile::Kernel<A>]],
    /// By rows, from one.
    lanewise: &'static [tile::Kernel<A>],
    sliding: &'static [tile::Kernel<A>],
    /// By the weights' type, then rows from one.
    dots: [&'static [dot::Kernel<A>]; 4],
    /// By variant, then stage.
    transforms: [[winograd::Kernel<A>; 5]; VARIANTS.len()],
    /// By the source's type, for the types that are summed in `A`.
    magnitudes: [Option<magnitude::Kernel<A>>; 4],
    map: unsafe fn(&map::Arguments<A>),
    maximum: unsafe fn(&maximum::Arguments<A>),
    reduce: unsafe fn(&reduce::Arguments<A>),
}

/// A type that kernels compute in.
pub(crate) trait Real: Element<Acc = Self> {
    fn table(family: &Family) -> &'static Table<Self>;

    fn pairs(_: &Family) -> Option<&Pairs<Self>> {
        None
    }
}

impl Real for f32 {
    fn table(family: &Family) -> &'static Table<Self> {
        family.f32
    }

    fn pairs(family: &Family) -> Option<&Pairs<Self>> {
        family.pairs.as_ref()
    }
}

impl Real for f64 {
    fn table(family: &Family) -> &'static Table<Self> {
        family.f64
    }
}
