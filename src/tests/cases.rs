//! The cases that only our own tests have, and their strategies.

use proptest::prelude::*;
use proptest::sample;

pub use super::scripts::*;
use crate::Algorithm;
use crate::testing::case::LayerCase;
pub use crate::testing::strategies::*;
use crate::testing::{ConvCase, strategies};

#[derive(Clone, Debug)]
pub struct AddCase {
    pub shape: Vec<usize>,
    pub scales: [f64; 2],
}

#[derive(Clone, Debug)]
pub struct MatMulCase {
    /// Those of `a` and of `b`.
    pub batches: [Vec<usize>; 2],
    /// M, N and K.
    pub sizes: [usize; 3],
    /// Whether `a`, `b` and `y` are views with their last two axes swapped.
    pub transposed: [bool; 3],
}

/// Copies into each element type.
#[derive(Clone, Debug)]
pub struct CopyCase {
    pub shape: Vec<usize>,
}

pub fn copy() -> impl Strategy<Value = CopyCase> {
    strategies::shape(0..=8).prop_map(|shape| CopyCase { shape })
}

pub fn add() -> impl Strategy<Value = AddCase> {
    let scale = || sample::select(&[1.0, 1.0, 0.0, 0.9, -0.02][..]);
    (strategies::shape(0..=8), [scale(), scale()])
        .prop_map(|(shape, scales)| AddCase { shape, scales })
}

pub fn matmul() -> impl Strategy<Value = MatMulCase> {
    // Each batch axis has a length, which either operand may replace with one.
    let axis = (sample::select(&[0, 1, 2, 2, 2, 3, 3, 3][..]), any::<[bool; 2]>());
    let size = || prop_oneof![1 => 0..2usize, 6 => 1..20usize, 2 => 30..70usize];
    let k = prop_oneof![9 => size(), 1 => 255..262usize];
    let parts = (
        prop::collection::vec(axis, 0..=3),
        [0..6usize, 0..6],
        (size(), size(), k),
        any::<[bool; 3]>(),
    );
    parts.prop_map(|(axes, ranks, sizes, transposed)| {
        let batches = [0, 1].map(|side| {
            let own = &axes[axes.len().saturating_sub(ranks[side])..];
            own.iter().map(|&(len, has_it)| if has_it[side] { len } else { 1 }).collect()
        });
        MatMulCase { batches, sizes: sizes.into(), transposed }
    })
}

pub fn conv() -> impl Strategy<Value = LayerCase> {
    strategies::conv().prop_map(LayerCase::Conv)
}

pub fn conv_3x3() -> impl Strategy<Value = LayerCase> {
    strategies::conv_3x3().prop_map(LayerCase::Conv)
}

pub fn linear() -> impl Strategy<Value = LayerCase> {
    strategies::linear().prop_map(LayerCase::Linear)
}

/// The case with no transform, and so with the tighter bound.
pub fn direct(case: ConvCase) -> LayerCase {
    LayerCase::Conv(ConvCase { algorithm: Algorithm::Direct, ..case })
}

pub fn layer() -> impl Strategy<Value = LayerCase> {
    prop_oneof![3 => conv(), 1 => conv_3x3(), 1 => linear()]
}
