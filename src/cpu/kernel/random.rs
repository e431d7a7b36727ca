//! Random flags. It is a plain loop, which the compiler vectorizes for each instruction set.

use monokern_formulas::random::philox;

use super::KernelTable;
use crate::backend::Bernoulli;
use crate::element::DType;
use crate::tensor::RawMut;

/// The draws of four words that are made side by side.
const DRAWS: usize = 16;

/// There must be room for `len` flags.
pub(super) struct Arguments {
    bernoulli: Bernoulli,
    first_draw: u64,
    flags: *mut u8,
    len: usize,
}

impl KernelTable {
    /// Fills a run of flags whose first has the given index, a multiple of four.
    pub fn bernoulli(&self, bernoulli: Bernoulli, first: usize, flags: RawMut) {
        assert!(
            first.is_multiple_of(4)
                && flags.shape().len() == 1
                && flags.is_contiguous(0, DType::Bool)
        );
        let (first_draw, len) = (first as u64 / 4, flags.layout().len());
        // SAFETY: the view has those flags, and a table proves its instruction set.
        unsafe { (self.random)(&Arguments { bernoulli, first_draw, flags: flags.first(), len }) }
    }
}

#[inline(always)]
pub(super) unsafe fn bernoulli(args: &Arguments) {
    let Bernoulli { key, counter, threshold } = args.bernoulli;
    for start in (0..args.len).step_by(4 * DRAWS) {
        // A flag is a byte of these.
        let mut flags = [0u32; DRAWS];
        for (lane, flags) in flags.iter_mut().enumerate() {
            let draw = args.first_draw + (start / 4 + lane) as u64;
            let words = philox([draw as u32, (draw >> 32) as u32, counter[0], counter[1]], key);
            for (byte, word) in words.into_iter().enumerate() {
                *flags |= u32::from(word >> 1 >= threshold) << (8 * byte);
            }
            *flags = flags.to_le();
        }
        let len = (4 * DRAWS).min(args.len - start);
        // SAFETY: the caller vouches for the flags, and each byte is zero or one.
        unsafe { args.flags.add(start).copy_from_nonoverlapping(flags.as_ptr().cast(), len) };
    }
}
