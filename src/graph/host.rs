//! The kernels that only the host has: arithmetic on integers, and reads by index in any type.
//!
//! Their results are row-major.
#![expect(unsafe_code, reason = "reads elements whose type is a run-time value")]

use super::function::Function;
use crate::element::{Storable, with_integral};
use crate::error::{Error, Result};
use crate::op::{Binary, Unary, resolve_axis};
use crate::tensor::rearrange::expand;
use crate::tensor::{Raw, RawMut};

/// The elements of a row-major `y`, set to zero. Before that they need not be values of their type.
pub(super) fn zeroed<'a, T: Storable>(y: RawMut<'a>) -> &'a mut [T] {
    assert!(y.holds::<T, crate::Cpu>() && y.layout().is_row_major());
    // SAFETY: the view has these elements to itself, and bytes of zero are a value of every type.
    unsafe {
        y.first().cast::<T>().write_bytes(0, y.layout().len());
        std::slice::from_raw_parts_mut(y.first().cast(), y.layout().len())
    }
}

/// The elements of a view of integers or flags, in row-major order.
pub(super) fn integers<'a>(view: Raw<'a>) -> impl Iterator<Item = i64> + use<'a> {
    let (first, dtype) = (view.first(), view.dtype());
    view.layout().offsets().map(move |offset| {
        // SAFETY: the offset is that of an element, which is borrowed for `'a`.
        with_integral!(dtype, |T| unsafe { first.cast::<T>().offset(offset).read() }.widen(),
            else unreachable!("floats have kernels of their own"))
    })
}

/// The element of a view that has one.
pub(super) fn only_integer(view: Raw) -> i64 {
    integers(view).next().expect("it has one")
}

/// An integer or a flag. Arithmetic on it is that of `i64`, of which it keeps the low bits.
pub(super) trait Wrapping: Storable + Into<i64> {
    fn widen(self) -> i64 {
        self.into()
    }

    fn wrap(value: i64) -> Self;
}

macro_rules! wrapping {
    ($($type:ty),*) => {$(
        impl Wrapping for $type {
            fn wrap(value: i64) -> Self {
                value as Self
            }
        }
    )*};
}

wrapping!(i8, u8, i32, i64);

impl Wrapping for bool {
    fn wrap(value: i64) -> Self {
        value != 0
    }
}

/// Applies a function to integers or flags.
pub(super) fn map(function: Function, inputs: &[Raw], y: RawMut) -> Result<()> {
    let operand =
        |index: usize| inputs.get(index).map(|&it| expand(it, y.shape()).map(integers)).transpose();
    let mut operands = [operand(0)?, operand(1)?, operand(2)?];
    let mut next = || {
        let [a, b, c] =
            operands.each_mut().map(|it| it.as_mut().and_then(Iterator::next).unwrap_or(0));
        Ok(match function {
            Function::Unary(Unary::Neg) => a.wrapping_neg(),
            Function::Unary(_) => a.wrapping_abs(),
            Function::Activation(_) => a.max(0),
            Function::Binary(binary) => return arithmetic(binary, a, b),
            Function::Compare(compare) => compare.holds()[(a.cmp(&b) as isize + 1) as usize] as i64,
            Function::Select => {
                if a != 0 {
                    b
                } else {
                    c
                }
            }
        })
    };
    with_integral!(y.dtype(), |T| zeroed::<T>(y).iter_mut().try_for_each(|y| next().map(|it| *y = T::wrap(it))),
        else unreachable!("floats have kernels of their own"))
}

fn arithmetic(binary: Binary, a: i64, b: i64) -> Result<i64> {
    Ok(match binary {
        Binary::Add => a.wrapping_add(b),
        Binary::Sub => a.wrapping_sub(b),
        Binary::Mul => a.wrapping_mul(b),
        Binary::Div if b == 0 => {
            return Err(Error::option("divisor", "an integer other than zero", 0));
        }
        Binary::Div => a.wrapping_div(b),
        Binary::Pow if b < 0 => arithmetic(Binary::Div, 1, a)?.pow((b & 1) as u32 + 2),
        Binary::Pow => (0..64 - b.leading_zeros()).rfold(1i64, |power, bit| {
            power.wrapping_mul(power).wrapping_mul(if b >> bit & 1 == 1 { a } else { 1 })
        }),
        Binary::Minimum => a.min(b),
        Binary::Maximum => a.max(b),
    })
}

/// The place of an index on an axis of `len`. A negative one counts from the end.
pub(super) fn position(index: i64, len: usize) -> Result<usize> {
    let place = if index < 0 { index + len as i64 } else { index };
    let inside = usize::try_from(place).ok().filter(|&it| it < len);
    inside.ok_or_else(|| Error::option("indices", format_args!("each in -{len}..{len}"), index))
}

/// Copies the parts of a row-major `x` that `indices` name along `axis`.
pub(super) fn take(axis: isize, [x, indices]: [Raw; 2], y: RawMut) -> Result<()> {
    assert!(x.layout().is_row_major() && y.layout().is_row_major() && x.dtype() == y.dtype());
    let axis = resolve_axis(axis, x.shape())?;
    let (outer, len) = (x.shape()[..axis].iter().product::<usize>(), x.shape()[axis]);
    let (count, size) = (
        indices.layout().len(),
        x.shape()[axis + 1..].iter().product::<usize>() * x.dtype().size(),
    );
    assert!(outer * count * size == y.layout().len() * y.dtype().size());
    for block in 0..outer {
        for (place, index) in integers(indices).enumerate() {
            let (from, to) = (block * len + position(index, len)?, block * count + place);
            // SAFETY: both parts lie in their tensors, and an output overlaps no input.
            unsafe {
                y.first().add(to * size).copy_from_nonoverlapping(x.first().add(from * size), size)
            };
        }
    }
    Ok(())
}
