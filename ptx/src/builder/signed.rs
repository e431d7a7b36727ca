//! Bytes and signed integers, both of which lie in the unsigned registers.

use super::arithmetic::Bits;
use super::register::{Operand, Reg};

impl Bits for u64 {}

/// The byte at an address in global memory that no thread of the kernel writes.
pub fn load_byte(address: Reg<u64>) -> Reg<u32> {
    let value = Reg::undefined();
    emit!("ld.global.nc.u8 {value},[{address}]");
    value
}

/// Stores the lowest byte of `value` in global memory, where `condition` holds.
pub fn store_byte_if(condition: Reg<bool>, address: Reg<u64>, value: Reg<u32>) {
    emit!("@{condition} st.global.u8 [{address}],{value}");
}

impl Reg<u32> {
    /// The signed number in the lowest 8, 16 or 32 bits.
    pub fn sign_extend(self, bits: u32) -> Reg<u64> {
        compute!("cvt.s64.s{bits}", self)
    }
}

impl Reg<u64> {
    /// The lower half.
    pub fn to_u32(self) -> Reg<u32> {
        compute!("cvt.u32.u64", self)
    }

    /// The real that is nearest to this signed number.
    pub fn signed_to_f64(self) -> Reg<f64> {
        compute!("cvt.rn.f64.s64", self)
    }
}

impl Reg<f64> {
    /// The signed number towards zero, or the nearer of `min` and `max` if that lies outside them.
    /// NaN gives zero.
    pub fn truncate(self, min: i64, max: i64) -> Reg<u64> {
        let number: Reg<u64> = compute!("cvt.rzi.s64.f64", self.is_nan().select::<f64>(0.0, self));
        let number: Reg<u64> = compute!("max.s64", number, min.cast_unsigned());
        compute!("min.s64", number, max.cast_unsigned())
    }
}
