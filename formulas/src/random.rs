//! Random numbers that are a function of a seed and a counter: Philox4x32-10, from "Parallel Random
//! Numbers: As Easy as 1, 2, 3" by Salmon, Moraes, Dror and Shaw.

use std::ops::BitXor;

/// 32 bits, on the host or in a GPU's register.
pub trait Word: Copy + BitXor<Output = Self> {
    /// The upper and the lower half of the product.
    fn widening_product(self, factor: u32) -> [Self; 2];
    /// The sum, which wraps.
    fn wrapping_sum(self, term: u32) -> Self;
}

impl Word for u32 {
    #[inline(always)]
    fn widening_product(self, factor: u32) -> [Self; 2] {
        let product = u64::from(self) * u64::from(factor);
        [(product >> 32) as u32, product as u32]
    }

    #[inline(always)]
    fn wrapping_sum(self, term: u32) -> Self {
        self.wrapping_add(term)
    }
}

/// Four uniform words for each counter and key.
#[inline(always)]
pub fn philox<W: Word>([mut a, mut b, mut c, mut d]: [W; 4], mut key: [W; 2]) -> [W; 4] {
    for _ in 0..10 {
        let ([a_high, a_low], [c_high, c_low]) =
            (a.widening_product(0xd251_1f53), c.widening_product(0xcd9e_8d57));
        [a, b, c, d] = [c_high ^ b ^ key[0], c_low, a_high ^ d ^ key[1], a_low];
        key = [key[0].wrapping_sum(0x9e37_79b9), key[1].wrapping_sum(0xbb67_ae85)];
    }
    [a, b, c, d]
}

#[test]
fn it_gives_the_published_answers() {
    assert_eq!(philox([0; 4], [0; 2]), [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]);
    assert_eq!(philox([!0; 4], [!0; 2]), [0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd]);
}
