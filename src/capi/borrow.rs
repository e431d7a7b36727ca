//! Borrows C's tensors as views, enforcing at run time what Rust's borrow checker would.

use super::dlpack::DLTensor;
use super::status::{Failure, Result};
use crate::{DType, Element, Layout, TensorRef, View, ViewMut, f16};

/// The most tensors that a function takes.
const MAX_LOANS: usize = 8;

/// A tensor argument, or null. Only its description may be read.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Described<'a>(Option<&'a DLTensor>);

/// A tensor argument, or null, whose elements are valid and which no other call writes.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Input<'a>(Described<'a>);

/// An [`Input`] whose elements are writable, and which no other call reads while this one writes.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Output<'a>(Input<'a>);

impl<'a> Described<'a> {
    fn required(self, name: &str) -> Result<&'a DLTensor> {
        self.0.ok_or_else(|| Failure::invalid(name, "a tensor", "null"))
    }

    pub fn dtype(self, name: &str) -> Result<DType> {
        self.required(name)?.dtype(name)
    }

    pub fn layout(self, name: &str) -> Result<Layout> {
        self.required(name)?.layout(name)
    }
}

impl Input<'_> {
    pub fn dtype(self, name: &str) -> Result<DType> {
        self.0.dtype(name)
    }

    fn is_given(self) -> bool {
        self.0.0.is_some()
    }

    fn place<T: Element>(self, name: &str) -> Result<Place<T>> {
        let tensor = self.0.required(name)?;
        let dtype = tensor.dtype(name)?;
        if dtype != T::DTYPE {
            let expected = format_args!("the element type {}", T::DTYPE);
            return Err(Failure::invalid(name, expected, dtype));
        }
        Ok(Place { first: tensor.first(name)?.cast(), layout: tensor.layout(name)? })
    }
}

impl<'a> Output<'a> {
    /// The argument, in a call that only reads it.
    pub fn as_input(self) -> Input<'a> {
        self.0
    }
}

/// Where the elements of an [`Input`] are.
struct Place<T> {
    first: *mut T,
    layout: Layout,
}

impl<T: Element> Place<T> {
    /// Whether each index has the same address in both. A unit axis may have any stride.
    fn coincides_with(&self, other: &Self) -> bool {
        let (shape, strides) = (self.layout.shape(), self.layout.strides());
        self.first == other.first
            && shape == other.layout.shape()
            && (0..shape.len()).all(|i| shape[i] == 1 || strides[i] == other.layout.strides()[i])
    }

    /// # Safety
    /// `U` must be as large as `T`, and the view must not be read while its elements are written.
    unsafe fn view<'a, U: Element>(&self, name: &str) -> Result<View<'a, U>> {
        // SAFETY: the elements of an `Input` are valid, and the caller vouches for the rest.
        let view = unsafe { View::from_raw_parts(self.first.cast(), self.layout) };
        view.map_err(|error| Failure::from(error).blaming(name))
    }

    fn footprint<'a>(&self, name: &str) -> Result<Footprint<'a>> {
        // SAFETY: the sizes agree, and a footprint is never read.
        unsafe {
            match size_of::<T>() {
                2 => self.view(name).map(Footprint::Half),
                4 => self.view(name).map(Footprint::Single),
                _ => self.view(name).map(Footprint::Double),
            }
        }
    }
}

/// The memory of a tensor, kept only to be compared. Of its type, only the size matters.
enum Footprint<'a> {
    Half(View<'a, f16>),
    Single(View<'a, f32>),
    Double(View<'a, f64>),
}

impl Footprint<'_> {
    fn may_overlap(&self, other: &Self) -> bool {
        match other {
            Self::Half(other) => self.may_overlap_tensor(other),
            Self::Single(other) => self.may_overlap_tensor(other),
            Self::Double(other) => self.may_overlap_tensor(other),
        }
    }

    fn may_overlap_tensor<T: Element>(&self, other: &TensorRef<T>) -> bool {
        match self {
            Self::Half(own) => own.may_overlap(other),
            Self::Single(own) => own.may_overlap(other),
            Self::Double(own) => own.may_overlap(other),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Read,
    Write,
}

struct Loan<'a> {
    name: &'static str,
    access: Access,
    footprint: Footprint<'a>,
}

/// The `x` and `y` of an operation that may run in place.
pub(super) enum Mapping<'a, T: Element> {
    InPlace(ViewMut<'a, T>),
    Apart(View<'a, T>, ViewMut<'a, T>),
}

/// What one call has borrowed. A call takes all of its tensors from the one that [`typed_call`]
/// gives it, which lends nothing that may overlap an output.
#[derive(Default)]
pub(super) struct Loans<'a>([Option<Loan<'a>>; MAX_LOANS]);

impl<'a> Loans<'a> {
    pub fn input<T: Element>(&mut self, name: &'static str, x: Input<'a>) -> Result<View<'a, T>> {
        let place = self.lend::<T>(name, x, Access::Read)?;
        // SAFETY: `lend` keeps this call's outputs off these elements.
        unsafe { place.view(name) }
    }

    pub fn output<T: Element>(
        &mut self,
        name: &'static str,
        y: Output<'a>,
    ) -> Result<ViewMut<'a, T>> {
        let place = self.lend::<T>(name, y.0, Access::Write)?;
        // SAFETY: an `Output` is writable, and `lend` keeps the other arguments off its elements.
        let view = unsafe { ViewMut::from_raw_parts(place.first, place.layout) };
        view.map_err(|error| Failure::from(error).blaming(name))
    }

    pub fn optional_input<T: Element>(
        &mut self,
        name: &'static str,
        x: Input<'a>,
    ) -> Result<Option<View<'a, T>>> {
        x.is_given().then(|| self.input(name, x)).transpose()
    }

    pub fn optional_output<T: Element>(
        &mut self,
        name: &'static str,
        y: Output<'a>,
    ) -> Result<Option<ViewMut<'a, T>>> {
        y.0.is_given().then(|| self.output(name, y)).transpose()
    }

    /// Borrows `x` and a `y` that may be exactly `x`.
    pub fn mapping<T: Element>(&mut self, x: Input<'a>, y: Output<'a>) -> Result<Mapping<'a, T>> {
        Ok(if x.place::<T>("x")?.coincides_with(&y.0.place("y")?) {
            Mapping::InPlace(self.output("y", y)?)
        } else {
            Mapping::Apart(self.input("x", x)?, self.output("y", y)?)
        })
    }

    fn lend<T: Element>(
        &mut self,
        name: &'static str,
        tensor: Input<'a>,
        access: Access,
    ) -> Result<Place<T>> {
        let place = tensor.place(name)?;
        let footprint = place.footprint(name)?;
        for slot in &mut self.0 {
            let Some(earlier) = slot else {
                *slot = Some(Loan { name, access, footprint });
                return Ok(place);
            };
            let (output, other) = match (access, earlier.access) {
                (Access::Read, Access::Read) => continue,
                (Access::Read, Access::Write) => (earlier.name, name),
                (Access::Write, _) => (name, earlier.name),
            };
            if footprint.may_overlap(&earlier.footprint) {
                let got = format_args!("one that may overlap {other}");
                return Err(Failure::invalid(output, "an output with memory of its own", got));
            }
        }
        unreachable!("no function takes more than {MAX_LOANS} tensors")
    }
}

/// Runs the body of an exported function under [`guard`](super::status::guard), with `$T` naming
/// the element type that `$dtype` holds and with fresh [`Loans`].
macro_rules! typed_call {
    ($dtype:expr, |$T:ident, $loans:ident| $body:expr) => {
        typed_call!(@over $dtype, $T, $loans, $body,
            F16 => $crate::f16, Bf16 => $crate::bf16, F32 => f32, F64 => f64)
    };
    (@over $dtype:expr, $T:ident, $loans:ident, $body:expr, $($variant:ident => $type:ty),*) => {
        $crate::capi::status::guard(|| {
            let $loans = &mut $crate::capi::borrow::Loans::default();
            match $dtype? {
                $($crate::DType::$variant => {
                    type $T = $type;
                    $body
                })*
            }
        })
    };
}
pub(super) use typed_call;

/// Gives a builder, such as [`ParamGrads`](crate::ParamGrads), each output that is there.
macro_rules! with_outputs {
    ($builder:expr, $($method:ident = $output:ident),*) => {{
        let mut builder = $builder;
        $(if let Some(output) = $output.as_deref_mut() {
            builder = builder.$method(output);
        })*
        builder
    }};
}
pub(super) use with_outputs;
