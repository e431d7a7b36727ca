//! The copies in which either side is an integer or a `bool`.
//!
//! One kernel serves every pair of types. It reads into an `i64` or an `f64`, either of which is
//! exact, and picks the types by branches that all threads take alike.

use super::TEAM_THREADS;
use crate::arguments::Cast;
use crate::builder::{
    Bf16, Element, F16, Global, Param, Reg, block_index, either, load_byte, store_byte_if,
    thread_index, when,
};

/// The elements of a thread. It starts all their loads before it waits for one.
const VISITS: u32 = 4;
/// The elements that a block of [`Kernel::Cast`](crate::Kernel::Cast) copies.
pub const CAST_BLOCK: u32 = VISITS * TEAM_THREADS;

/// A type that tensors hold. [`Cast`] takes its discriminant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are Rust's")]
pub enum Storable {
    F16,
    Bf16,
    F32,
    F64,
    Bool,
    I8,
    U8,
    I32,
    I64,
}

use Storable as S;

/// Every type, the floats first.
const TYPES: [S; 9] = [S::F16, S::Bf16, S::F32, S::F64, S::Bool, S::I8, S::U8, S::I32, S::I64];

/// One element on its way. The source's type decides which of the two registers is set.
#[derive(Clone, Copy)]
struct Number {
    integer: Reg<u64>,
    real: Reg<f64>,
}

pub fn cast(p: Param<Cast>) {
    let (first, count) = (block_index().mul_add(CAST_BLOCK, thread_index()), p.elements().count());
    let indices = Vec::from_iter((0..VISITS).map(|visit| first + visit * TEAM_THREADS));
    // Past the end a thread reads the last element again, and stores nothing.
    let clamped = Vec::from_iter(indices.iter().map(|index| index.min(count.get() - 1)));
    let places = p.elements().locate_each::<2, 0>(&clamped);
    let address = |i: usize, side: usize| p.tensors().at(side).get() + places[i].offsets[side];
    let undefined = |_| Number { integer: Reg::undefined(), real: Reg::undefined() };
    let numbers = Vec::from_iter((0..VISITS).map(undefined));

    let [to, from] = [0, 1].map(|side| p.types().at(side).get());
    let for_each_type = |which: Reg<u32>, body: &dyn Fn(S, usize, Number)| {
        for each in TYPES {
            when(which.eq(each as u32), || {
                numbers.iter().enumerate().for_each(|(i, &number)| body(each, i, number));
            });
        }
    };
    for_each_type(from, &|from, i, number| number.load(from, address(i, 1)));
    let is_real = from.le(S::F64 as u32);
    for_each_type(to, &|to, i, number| {
        either(is_real, |is_real| number.convert(to, is_real));
        number.store(to, address(i, 0), indices[i].lt(count.get()));
    });
}

impl Number {
    fn load(self, from: S, address: Reg<u64>) {
        fn real<T: Element>(address: Reg<u64>) -> Reg<f64> {
            T::to_f64(Global::read_only(address).load())
        }
        match from {
            S::F16 => self.real.set(real::<F16>(address)),
            S::Bf16 => self.real.set(real::<Bf16>(address)),
            S::F32 => self.real.set(real::<f32>(address)),
            S::F64 => self.real.set(real::<f64>(address)),
            // Other code on the GPU may have left any byte there.
            S::Bool => self.integer.set(load_byte(address).min(1).to_u64()),
            S::I8 => self.integer.set(load_byte(address).sign_extend(8)),
            S::U8 => self.integer.set(load_byte(address).to_u64()),
            S::I32 => self.integer.set(Global::<u32>::read_only(address).load().sign_extend(32)),
            S::I64 => self.integer.set(Global::<u64>::read_only(address).load()),
        }
    }

    /// Sets the register that [`store`](Self::store) reads for the type `to`.
    fn convert(self, to: S, is_real: bool) {
        let Self { integer, real } = self;
        let truncate = |min: i64, max: i64| integer.set(real.truncate(min, max));
        match (to, is_real) {
            (S::F16 | S::Bf16 | S::F32 | S::F64, true)
            | (S::I8 | S::U8 | S::I32 | S::I64, false) => {}
            (S::F16 | S::Bf16 | S::F32, false) => real.set(round_to_odd(integer)),
            (S::F64, false) => real.set(integer.signed_to_f64()),
            (S::Bool, false) => integer.set(integer.eq(0).select::<u64>(0, 1)),
            (S::Bool, true) => integer.set(real.eq(0.0).select::<u64>(0, 1)),
            (S::I8, true) => truncate(i8::MIN.into(), i8::MAX.into()),
            (S::U8, true) => truncate(0, u8::MAX.into()),
            (S::I32, true) => truncate(i32::MIN.into(), i32::MAX.into()),
            (S::I64, true) => truncate(i64::MIN, i64::MAX),
        }
    }

    fn store(self, to: S, address: Reg<u64>, condition: Reg<bool>) {
        let Self { integer, real } = self;
        match to {
            S::F16 => Global::new(address).store_if(condition, &[F16::from_f64(real)]),
            S::Bf16 => Global::new(address).store_if(condition, &[Bf16::from_f64(real)]),
            S::F32 => Global::new(address).store_if(condition, &[f32::from_f64(real)]),
            S::F64 => Global::new(address).store_if(condition, &[real]),
            S::Bool | S::I8 | S::U8 => store_byte_if(condition, address, integer.to_u32()),
            S::I32 => Global::new(address).store_if(condition, &[integer.to_u32()]),
            S::I64 => Global::new(address).store_if(condition, &[integer]),
        }
    }
}

/// Rounds a signed number so that a second rounding, to fewer bits, gives what a single one would have.
fn round_to_odd(value: Reg<u64>) -> Reg<f64> {
    // An `f64` has room for 53 of the 64 bits. The last that is kept stands in for the others.
    const DROPPED: u64 = (1 << 11) - 1;
    let is_exact = (value + (1 << 53)).lt(1 << 54) | (value & DROPPED).eq(0);
    is_exact.select::<u64>(value, (value & !DROPPED) | (DROPPED + 1)).signed_to_f64()
}
