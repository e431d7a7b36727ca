//! Dot products of `bf16` pairs, which do two terms in the time of one.
//!
//! A pair takes the place of one `f32`, so the tiles and their callers' arithmetic are unchanged.
//! The instruction treats subnormal numbers as zero.

use super::Microkernels;

/// What multiplying by pairs takes.
pub(crate) struct Pairs<A: 'static> {
    /// Its tiles read pairs, and sum in `A`.
    pub table: &'static Microkernels<A>,
    /// Replaces each value with its pair with the corresponding one. All must be exact in `bf16`.
    pub merge: fn(&mut [A], &[A]),
}

impl Pairs<f32> {
    #[cfg_attr(
        not(any(test, target_arch = "x86_64")),
        expect(dead_code, reason = "no table has pairs")
    )]
    pub(super) const fn new(table: &'static Microkernels<f32>) -> Self {
        Self { table, merge }
    }
}

fn merge(first: &mut [f32], second: &[f32]) {
    for (first, second) in first.iter_mut().zip(second) {
        *first = f32::from_bits(first.to_bits() >> 16 | second.to_bits() & 0xffff_0000);
    }
}
