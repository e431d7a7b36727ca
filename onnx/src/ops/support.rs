//! What the operators share: axes, small operands that are read, and arithmetic on the host.

use std::fmt::Display;

use monokern::graph::{Array, ArrayRef, Op, Trace, Traced};
use monokern::{DType, Error, Result, Storable};

/// The most elements of an operand that gives axes, lengths or the like.
const MOST_READ: usize = 1 << 16;

/// The refusal of an operand or an attribute.
pub fn invalid<T>(
    argument: &'static str,
    expected: impl Display,
    got: impl std::fmt::Debug,
) -> Result<T> {
    Err(Error::other(argument, format_args!("expected {expected}, got {got:?}")))
}

/// The place of an index among `len`. A negative one counts from the end.
pub fn position(argument: &'static str, index: i64, len: usize) -> Result<usize> {
    match usize::try_from(if index < 0 { index + len as i64 } else { index }) {
        Ok(place) if place < len => Ok(place),
        _ => invalid(argument, format_args!("one in -{len}..{len}"), index),
    }
}

pub fn axis(axis: i64, rank: usize) -> Result<usize> {
    position("axis", axis, rank)
}

/// The same for several, which must differ.
pub fn axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let places = axes.iter().map(|&it| axis(it, rank)).collect::<Result<Vec<_>>>()?;
    if places.len() > rank || (1..places.len()).any(|i| places[..i].contains(&places[i])) {
        return invalid("axes", "each axis at most once", axes);
    }
    Ok(places)
}

/// The elements of a small operand.
pub fn read<T: Storable>(trace: &mut Trace, operand: Traced) -> Result<Vec<T>> {
    if operand.len() > MOST_READ {
        return invalid("operand", format_args!("at most {MOST_READ} elements"), operand);
    }
    trace.read(operand)?.to_vec()
}

/// The same for one that has a single element.
pub fn read_one<T: Storable>(trace: &mut Trace, operand: Traced) -> Result<T> {
    if operand.len() == 1 {
        Ok(read(trace, operand)?[0])
    } else {
        invalid("operand", "one element", operand)
    }
}

/// The same for lengths, which are not negative.
pub fn read_sizes(trace: &mut Trace, operand: Traced) -> Result<Vec<usize>> {
    let list = read::<i64>(trace, operand)?;
    list.iter()
        .map(|&it| {
            it.try_into().or_else(|_| invalid("shape", "lengths that are not negative", &list))
        })
        .collect()
}

pub fn constant<T: Storable>(trace: &mut Trace, elements: &[T], shape: &[usize]) -> Result<Traced> {
    trace.constant(Array::from_slice(elements, shape)?)
}

pub fn full(trace: &mut Trace, dtype: DType, value: f64, shape: &[usize]) -> Result<Traced> {
    trace.scalar(dtype, value).and_then(|it| trace.expand(it, shape))
}

/// The numbers below `len`, along the axis of this `rank` that is `axis`.
pub fn iota(trace: &mut Trace, len: usize, (axis, rank): (usize, usize)) -> Result<Traced> {
    let count = |_: &[ArrayRef], y: &mut [i64]| fill(y, |i| Ok(i as i64));
    trace.apply(
        Op::custom(
            "Range",
            &Vec::from_iter((0..rank).map(|it| if it == axis { len } else { 1 })),
            count,
        ),
        &[],
    )
}

/// A list, in the shape that broadcasts it along one axis of a tensor of this `rank`.
pub fn along_axis(trace: &mut Trace, list: Traced, axis: usize, rank: usize) -> Result<Traced> {
    trace.reshape(list, &[vec![list.len()], vec![1; rank - 1 - axis]].concat())
}

/// A binary operator with a number on its right.
pub fn with_scalar(trace: &mut Trace, op: impl Into<Op>, x: Traced, value: f64) -> Result<Traced> {
    let scalar = trace.scalar(x.dtype(), value)?;
    trace.apply(op, &[x, scalar])
}

/// The shape that two broadcast to. Whether they do is checked when they are expanded to it.
pub fn broadcast(a: &[usize], b: &[usize]) -> Vec<usize> {
    let len =
        |shape: &[usize], back: usize| shape.len().checked_sub(back).map_or(1, |axis| shape[axis]);
    (1..=a.len().max(b.len()))
        .rev()
        .map(|back| if len(a, back) == 1 { len(b, back) } else { len(a, back) })
        .collect()
}

pub fn volume(shape: &[usize]) -> usize {
    shape.iter().fold(1, |volume, &len| volume.saturating_mul(len))
}

/// The order that moves these axes behind the others.
pub fn moved_last(axes: &[usize], rank: usize) -> Vec<usize> {
    (0..rank).filter(|it| !axes.contains(it)).chain(axes.iter().copied()).collect()
}

/// The order that moves the last axis back to `axis`.
pub fn moved_back(axis: usize, rank: usize) -> Vec<usize> {
    (0..axis).chain([rank - 1]).chain(axis..rank - 1).collect()
}

pub fn fill<T>(y: &mut [T], mut element: impl FnMut(usize) -> Result<T>) -> Result<()> {
    y.iter_mut().enumerate().try_for_each(|(index, y)| element(index).map(|it| *y = it))
}

/// A list with room for `len` items, or an error if there is none.
pub fn with_room<T>(len: usize) -> Result<Vec<T>> {
    let mut list = Vec::new();
    list.try_reserve_exact(len).map_err(|error| Error::other("allocation", error)).map(|()| list)
}

/// Applies a kernel on the host to `inputs` cast to `T`. Its result is of type `U`.
pub fn compute<T: Storable, U: Storable, const N: usize>(
    trace: &mut Trace,
    (name, shape): (&'static str, &[usize]),
    inputs: [Traced; N],
    kernel: impl Fn([&[T]; N], &mut [U]) -> Result<()> + Send + Sync + 'static,
) -> Result<Traced> {
    let inputs =
        inputs.iter().map(|&it| trace.cast(it, DType::of::<T>())).collect::<Result<Vec<_>>>()?;
    let op = Op::custom(name, shape, move |inputs, y| {
        let mut slices = [&[][..]; N];
        fill(&mut slices, |index| inputs[index].as_slice())?;
        kernel(slices, y)
    });
    trace.apply(op, &inputs)
}

/// A type in which kernels on the host compute. Integers wrap around.
pub trait Number: Storable + From<bool> {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
    /// It passes NaN on, as does the next.
    fn larger(self, other: Self) -> Self {
        if self.is_nan() || self > other { self } else { other }
    }
    fn smaller(self, other: Self) -> Self {
        if self.is_nan() || self < other { self } else { other }
    }
}

macro_rules! number {
    ($($type:ty: $plus:path, $times:path;)*) => {$(
        impl Number for $type {
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            fn times(self, other: Self) -> Self {
                $times(self, other)
            }
        }
    )*};
}

number! {
    f32: std::ops::Add::add, std::ops::Mul::mul;
    f64: std::ops::Add::add, std::ops::Mul::mul;
    i64: i64::wrapping_add, i64::wrapping_mul;
}
