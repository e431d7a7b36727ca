//! Arrays as wide as AVX-512's vectors, so that its tiles and blocking are tested on any processor.

use std::ops::{Add, Div, Mul, Sub};

use bytemuck::cast;
use half::bf16;
use monokern_formulas::Arithmetic;

use super::{ByPairs, HalfVector, MAX_LANES, Multiply, Vector};
use crate::element::{DType, Element};

#[derive(Clone, Copy)]
pub(in crate::cpu) struct Lanes<A, const N: usize>([A; N]);

impl<A: Element, const N: usize> Lanes<A, N> {
    // Not inlined, to keep the tests quick to compile.
    #[inline(never)]
    fn zip(self, b: Self, c: Self, lane: impl Fn(A, A, A) -> A) -> Self {
        Self(std::array::from_fn(|i| lane(self.0[i], b.0[i], c.0[i])))
    }

    fn zip_bits(self, other: Self, lane: fn(u64, u64) -> u64) -> Self {
        self.zip(other, other, |a, b, _| match size_of::<A>() {
            4 => cast(lane(cast::<A, u32>(a).into(), cast::<A, u32>(b).into()) as u32),
            _ => cast(lane(cast(a), cast(b))),
        })
    }
}

macro_rules! operators {
    ($($trait:ident::$method:ident),*) => {$(
        impl<A: Element, const N: usize> $trait for Lanes<A, N> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.zip(other, other, |a, b, _| a.$method(b))
            }
        }
    )*};
}

operators!(Add::add, Sub::sub, Mul::mul, Div::div);

impl<A: Element, const N: usize> Arithmetic for Lanes<A, N> {
    /// One or zero.
    type Mask = Self;
    const IS_DOUBLE: bool = size_of::<A>() == 8;

    fn constant(self, value: f64) -> Self {
        Self([A::narrow(value); N])
    }

    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self.zip(factor, addend, |a, b, c| a * b + c)
    }

    fn sqrt(self) -> Self {
        Self(self.0.map(A::sqrt))
    }

    fn abs(self) -> Self {
        Self(self.0.map(A::abs))
    }

    fn lt(self, other: Self) -> Self {
        self.zip(other, other, |a, b, _| A::narrow((a < b).into()))
    }

    fn le(self, other: Self) -> Self {
        self.zip(other, other, |a, b, _| A::narrow((a <= b).into()))
    }

    fn select(mask: Self, then: Self, otherwise: Self) -> Self {
        mask.zip(then, otherwise, |mask, a, b| if mask.is_zero() { b } else { a })
    }

    fn shift_to_exponent(self) -> Self {
        self.zip_bits(self, |bits, _| bits << if Self::IS_DOUBLE { 52 } else { 23 })
    }

    fn shift_from_exponent(self) -> Self {
        self.zip_bits(self, |bits, _| bits >> if Self::IS_DOUBLE { 52 } else { 23 })
    }

    fn and_bits(self, other: Self) -> Self {
        self.zip_bits(other, |a, b| a & b)
    }

    fn or_bits(self, other: Self) -> Self {
        self.zip_bits(other, |a, b| a | b)
    }

    fn unless(self, mask: Self, then: impl FnOnce() -> Self) -> Self {
        if mask.0.iter().all(A::is_zero) { self } else { Self::select(mask, then(), self) }
    }
}

impl<A: Element, const N: usize> Vector for Lanes<A, N> {
    type Scalar = A;
    const LANES: usize = N;

    unsafe fn splat(value: A) -> Self {
        Self([value; N])
    }

    unsafe fn load(source: *const A) -> Self {
        // SAFETY: the caller vouches for the elements.
        Self(unsafe { source.cast::<[A; N]>().read() })
    }

    unsafe fn store(self, target: *mut A) {
        // SAFETY: the caller vouches for the elements.
        unsafe { target.cast::<[A; N]>().write(self.0) }
    }

    #[inline(never)]
    unsafe fn load_partial(source: *const A, count: usize) -> Self {
        Self(std::array::from_fn(|i| {
            // SAFETY: the caller vouches for `count` elements.
            if i < count { unsafe { source.add(i).read() } } else { A::zero() }
        }))
    }

    #[inline(never)]
    unsafe fn store_partial(self, target: *mut A, count: usize) {
        // SAFETY: the caller vouches for `count` elements.
        unsafe { target.copy_from_nonoverlapping(self.0.as_ptr(), count) }
    }

    fn max_magnitude(self, other: Self) -> Self {
        self.zip(other, other, |a, b, _| a.max(b.abs().min(A::infinity())))
    }

    fn if_beats(self, best: Self, then: Self, otherwise: Self) -> Self {
        let beats =
            |value: A, best, _| if value > best || value.is_nan() { A::one() } else { A::zero() };
        self.zip(best, best, beats).if_positive(then, otherwise)
    }

    #[inline(never)]
    fn transpose(rows: &mut [Self; MAX_LANES]) {
        let square = *rows;
        for (i, row) in rows[..N].iter_mut().enumerate() {
            row.0 = std::array::from_fn(|j| square[j].0[i]);
        }
    }
}

impl<const N: usize> HalfVector for Lanes<f32, N> {}

type Pairs<const N: usize> = [[bf16; 2]; N];

impl<const N: usize> Multiply<Lanes<f32, N>> for ByPairs {
    const OPERAND: DType = DType::Bf16;
    type GroupA = [bf16; 2];
    type GroupB = [bf16; 2];
    type Register = Pairs<N>;

    unsafe fn broadcast(group: *const [bf16; 2]) -> Self::Register {
        // SAFETY: the caller vouches for the group.
        [unsafe { *group }; N]
    }

    unsafe fn load(groups: *const [bf16; 2]) -> Self::Register {
        // SAFETY: the caller vouches for the groups.
        unsafe { *groups.cast() }
    }

    /// As the instruction is specified: the second elements first.
    #[inline(never)]
    unsafe fn accumulate(a: Pairs<N>, b: Pairs<N>, sum: Lanes<f32, N>) -> Lanes<f32, N> {
        let product = |lane: usize, k: usize| a[lane][k].to_f32() * b[lane][k].to_f32();
        Lanes(std::array::from_fn(|lane| sum.0[lane] + product(lane, 1) + product(lane, 0)))
    }
}
