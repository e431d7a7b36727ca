//! The kernels for 8-bit integers.

mod depthwise;
mod extremes;
mod requantize;
pub(super) mod tables;
pub(in crate::cpu) mod winograd;

use bytemuck::cast_slice_mut;
pub(crate) use depthwise::Depthwise;
pub(crate) use requantize::{Recipe, Source};

use super::Microkernel;

/// Those of one instruction set. They can be had only where it exists.
pub(crate) struct Int8Kernels {
    pub name: &'static str,
    pub(super) is_available: fn() -> bool,
    pub gemm: &'static Microkernel,
    /// A faster microkernel, which is exact only for weights within ±64.
    pub small_gemm: Option<&'static Microkernel>,
    /// A dot product of four bytes is faster than it would be.
    pub winograd: Option<&'static winograd::Winograd>,
    depthwise: unsafe fn(&depthwise::Arguments),
    requantize: unsafe fn(&requantize::Arguments),
    extremes: unsafe fn(&[f32]) -> [f32; 2],
    widen: unsafe fn(&[u8], u8, &mut [u16]),
}

impl Int8Kernels {
    pub fn lanes(&self) -> usize {
        self.gemm.lanes
    }

    /// The least and the greatest of `values` and zero. Both are NaN unless all are finite.
    pub fn extremes(&self, values: &[f32]) -> [f32; 2] {
        // SAFETY: the table proves its instruction set.
        unsafe { (self.extremes)(values) }
    }

    /// Writes each byte, with the bits of `flip` inverted, to 16 bits of `words`.
    pub fn widen(&self, bytes: &[u8], flip: u8, words: &mut [u8]) {
        // SAFETY: the table proves its instruction set.
        unsafe { (self.widen)(bytes, flip, cast_slice_mut(&mut words[..2 * bytes.len()])) }
    }
}

/// The compiler vectorizes it.
#[inline(always)]
fn widen(bytes: &[u8], flip: u8, words: &mut [u16]) {
    words.iter_mut().zip(bytes).for_each(|(word, byte)| *word = (byte ^ flip).into());
}
