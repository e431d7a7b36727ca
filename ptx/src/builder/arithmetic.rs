//! Arithmetic, logic and comparisons.
//!
//! Integers are unsigned and wrap, so a negative number is its two's complement. Every operation
//! on reals names its rounding, which forbids the assembler to fuse it with another.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Not, Rem, Shl, Shr, Sub};

use monokern_formulas::Arithmetic;
use monokern_formulas::random::Word;

use super::control::when;
use super::register::{Operand, Reg, Value};

/// A type with arithmetic.
pub trait Number: Value {
    /// The PTX type by which it is computed with.
    const NAME: &str;
    /// The modifier of a sum or a quotient.
    const ROUNDING: &str;
    /// The opcode of a product.
    const MUL: &str;
    /// The opcode of a product and a sum in one.
    const MUL_ADD: &str;
}

/// `u32` or `u64`.
pub trait Integer: Number {}

/// `f32` or `f64`.
pub trait Real: Number + From<f32> {
    /// The bits of its fraction.
    const FRACTION: u32;

    /// The nearest number of this type.
    fn nearest(value: f64) -> Self;
}

macro_rules! numbers {
    ($($type:ident),* => $rounding:literal, $mul:literal, $mul_add:literal) => {$(
        impl Number for $type {
            const NAME: &str = stringify!($type);
            const ROUNDING: &str = $rounding;
            const MUL: &str = $mul;
            const MUL_ADD: &str = $mul_add;
        }
    )*};
}

numbers!(u32, u64 => "", "mul.lo", "mad.lo");
numbers!(f32, f64 => ".rn", "mul.rn", "fma.rn");

impl Integer for u32 {}
impl Integer for u64 {}

impl Real for f32 {
    const FRACTION: u32 = 23;

    fn nearest(value: f64) -> Self {
        value as f32
    }
}

impl Real for f64 {
    const FRACTION: u32 = 52;

    fn nearest(value: f64) -> Self {
        value
    }
}

macro_rules! operator {
    ($trait:ident::$method:ident, $bound:ident, $right:ty, $($opcode:expr),*) => {
        impl<T: $bound, R: Operand<$right>> $trait<R> for Reg<T> {
            type Output = Self;

            fn $method(self, right: R) -> Self {
                let opcode = [$($opcode),*].concat();
                compute!("{opcode}", self, right)
            }
        }
    };
}

/// A type with bitwise logic.
pub trait Bits: Value {}
impl Bits for bool {}
impl Bits for u32 {}

operator!(Add::add, Number, T, "add", T::ROUNDING, ".", T::NAME);
operator!(Sub::sub, Number, T, "sub", T::ROUNDING, ".", T::NAME);
operator!(Mul::mul, Number, T, T::MUL, ".", T::NAME);
operator!(Div::div, Number, T, "div", T::ROUNDING, ".", T::NAME);
operator!(Rem::rem, Integer, T, "rem.", T::NAME);
operator!(Shl::shl, Integer, u32, "shl.", T::TYPE);
operator!(Shr::shr, Integer, u32, "shr.", T::NAME);
operator!(BitAnd::bitand, Bits, T, "and.", T::TYPE);
operator!(BitOr::bitor, Bits, T, "or.", T::TYPE);
operator!(BitXor::bitxor, Bits, T, "xor.", T::TYPE);

impl Not for Reg<bool> {
    type Output = Self;

    fn not(self) -> Self {
        compute!("not.pred", self)
    }
}

macro_rules! comparisons {
    ($($method:ident $relation:literal),*) => {$(
        #[doc = concat!("Whether `self ", $relation, " other`, which is false if either is NaN.")]
        pub fn $method(self, other: impl Operand<T>) -> Reg<bool> {
            let (comparison, kind) = (stringify!($method), T::NAME);
            compute!("setp.{comparison}.{kind}", self, other)
        }
    )*};
}

impl<T: Number> Reg<T> {
    comparisons!(eq "==", ne "!=", lt "<", le "<=", gt ">", ge ">=");

    /// `self × factor + term`, rounded once.
    pub fn mul_add(self, factor: impl Operand<T>, term: impl Operand<T>) -> Self {
        let (opcode, kind) = (T::MUL_ADD, T::NAME);
        compute!("{opcode}.{kind}", self, factor, term)
    }

    /// Adds `a × b` to this register.
    pub fn add_product(self, a: Self, b: impl Operand<T>) {
        emit!("{}.{} {self},{a},{},{self}", T::MUL_ADD, T::NAME, b.text());
    }

    /// Adds `term` to this register.
    pub fn increase(self, term: impl Operand<T>) {
        emit!("add{}.{} {self},{self},{}", T::ROUNDING, T::NAME, term.text());
    }
}

impl Reg<u32> {
    /// The smaller of the two.
    pub fn min(self, other: impl Operand<u32>) -> Self {
        compute!("min.u32", self, other)
    }

    /// The larger of the two.
    pub fn max(self, other: impl Operand<u32>) -> Self {
        compute!("max.u32", self, other)
    }

    /// The difference, or zero if `other` is larger.
    pub fn saturating_sub(self, other: Self) -> Self {
        self.max(other) - other
    }

    /// The upper half of the 64-bit product.
    pub fn mul_high(self, other: Self) -> Self {
        compute!("mul.hi.u32", self, other)
    }

    /// The same number in 64 bits.
    pub fn to_u64(self) -> Reg<u64> {
        compute!("cvt.u64.u32", self)
    }

    /// The nearest real.
    pub fn to_real<A: Real>(self) -> Reg<A> {
        let kind = A::NAME;
        compute!("cvt.rn.{kind}.u32", self)
    }
}

impl<A: Real> Reg<A> {
    /// Whether this is NaN.
    pub fn is_nan(self) -> Reg<bool> {
        let kind = A::NAME;
        compute!("setp.nan.{kind}", self, self)
    }

    /// The reciprocal, correctly rounded.
    pub fn recip(self) -> Self {
        let kind = A::NAME;
        compute!("rcp.rn.{kind}", self)
    }
}

impl<A: Real> Arithmetic for Reg<A> {
    type Mask = Reg<bool>;
    const IS_DOUBLE: bool = size_of::<A>() == 8;
    const IS_FUSED: bool = true;

    fn constant(self, value: f64) -> Self {
        Self::new(A::nearest(value))
    }

    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self::mul_add(self, factor, addend)
    }

    fn sqrt(self) -> Self {
        let kind = A::NAME;
        compute!("sqrt.rn.{kind}", self)
    }

    fn abs(self) -> Self {
        let kind = A::NAME;
        compute!("abs.{kind}", self)
    }

    fn lt(self, other: Self) -> Reg<bool> {
        Self::lt(self, other)
    }

    fn le(self, other: Self) -> Reg<bool> {
        Self::le(self, other)
    }

    fn select(mask: Reg<bool>, then: Self, otherwise: Self) -> Self {
        mask.select(then, otherwise)
    }

    fn shift_to_exponent(self) -> Self {
        let bits = 8 * size_of::<A>();
        compute!("shl.b{bits}", self, A::FRACTION)
    }

    fn shift_from_exponent(self) -> Self {
        let bits = 8 * size_of::<A>();
        compute!("shr.b{bits}", self, A::FRACTION)
    }

    fn and_bits(self, other: Self) -> Self {
        let bits = 8 * size_of::<A>();
        compute!("and.b{bits}", self, other)
    }

    fn or_bits(self, other: Self) -> Self {
        let bits = 8 * size_of::<A>();
        compute!("or.b{bits}", self, other)
    }

    fn unless(self, mask: Reg<bool>, then: impl FnOnce() -> Self) -> Self {
        let result = Self::new(self);
        when(mask, || result.set(then()));
        result
    }
}

impl Word for Reg<u32> {
    fn widening_product(self, factor: u32) -> [Self; 2] {
        [self.mul_high(Self::new(factor)), self * factor]
    }

    fn wrapping_sum(self, term: u32) -> Self {
        self + term
    }
}
