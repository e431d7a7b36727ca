//! Two vectors that are computed in step.

use std::ops::{Add, Div, Mul, Sub};

use monokern_formulas::Arithmetic;

use super::Vector;

/// A formula such as `exp` is one long chain, which fills the processor's scheduler with instructions
/// that wait. On a pair, each of them is followed by one that does not depend on it.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Pair<V>(pub V, pub V);

impl<V: Vector> Pair<V> {
    /// As [`Vector::load`], from two places.
    #[inline(always)]
    pub unsafe fn load([first, second]: [*mut V::Scalar; 2]) -> Self {
        // SAFETY: the caller's contract is the same.
        unsafe { Self(V::load(first), V::load(second)) }
    }

    /// As [`Vector::store`].
    #[inline(always)]
    pub unsafe fn store(self, [first, second]: [*mut V::Scalar; 2]) {
        // SAFETY: the caller's contract is the same.
        unsafe {
            self.0.store(first);
            self.1.store(second);
        }
    }
}

macro_rules! on_both {
    ($($name:ident($($argument:ident),*)),*) => {$(
        #[inline(always)]
        fn $name(self $(, $argument: Self)*) -> Self {
            Self(self.0.$name($($argument.0),*), self.1.$name($($argument.1),*))
        }
    )*};
}

macro_rules! operators {
    ($($Trait:ident::$name:ident),*) => {$(
        impl<V: Arithmetic> $Trait for Pair<V> {
            type Output = Self;

            on_both!($name(other));
        }
    )*};
}

operators!(Add::add, Sub::sub, Mul::mul, Div::div);

impl<V: Arithmetic> Arithmetic for Pair<V> {
    type Mask = [V::Mask; 2];
    const IS_DOUBLE: bool = V::IS_DOUBLE;
    const IS_FUSED: bool = V::IS_FUSED;

    on_both!(mul_add(factor, addend), sqrt(), abs(), and_bits(other), or_bits(other));
    on_both!(shift_to_exponent(), shift_from_exponent());
    // A vector may have an instruction for each of these.
    on_both!(round(), at_least(min), clamp(min, max), ldexp(n));

    #[inline(always)]
    fn constant(self, value: f64) -> Self {
        Self(self.0.constant(value), self.1.constant(value))
    }

    #[inline(always)]
    fn lt(self, other: Self) -> Self::Mask {
        [self.0.lt(other.0), self.1.lt(other.1)]
    }

    #[inline(always)]
    fn le(self, other: Self) -> Self::Mask {
        [self.0.le(other.0), self.1.le(other.1)]
    }

    #[inline(always)]
    fn select(mask: Self::Mask, then: Self, otherwise: Self) -> Self {
        Self(V::select(mask[0], then.0, otherwise.0), V::select(mask[1], then.1, otherwise.1))
    }

    #[inline(always)]
    fn unless(self, mask: Self::Mask, then: impl FnOnce() -> Self) -> Self {
        let mut has_any = false;
        for mask in mask {
            self.0.unless(mask, || {
                has_any = true;
                self.0
            });
        }
        if has_any { Self::select(mask, then(), self) } else { self }
    }
}
