//! The cases that only our own tests have, and their strategies.

use proptest::prelude::*;
use proptest::sample::select;

use crate::testing::case::LayerCase;
use crate::testing::strategies;
pub use crate::testing::strategies::*;

#[derive(Clone, Debug)]
pub struct AddCase {
    pub shape: Vec<usize>,
    pub scales: [f64; 2],
}

/// Copies into each element type.
#[derive(Clone, Debug)]
pub struct CopyCase {
    pub shape: Vec<usize>,
}

pub fn add() -> impl Strategy<Value = AddCase> {
    let scale = || select(&[1.0, 1.0, 0.0, 0.9, -0.02][..]);
    (strategies::shape(0..=8), [scale(), scale()])
        .prop_map(|(shape, scales)| AddCase { shape, scales })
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

pub fn layer() -> impl Strategy<Value = LayerCase> {
    prop_oneof![3 => conv(), 1 => conv_3x3(), 1 => linear()]
}
