//! Borrows C's tensors as views, enforcing at run time what Rust's borrow checker would.

use super::device::{Location, Signature};
use super::dlpack::DLTensor;
use super::status::{Failure, Result};
use crate::{Device, Element, Layout, TensorRef, View, ViewMut, f16};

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

    pub fn signature(self, name: &str) -> Result<Signature> {
        self.required(name)?.signature(name)
    }

    pub fn layout(self, name: &str) -> Result<Layout> {
        self.required(name)?.layout(name)
    }
}

impl Input<'_> {
    pub fn signature(self, name: &str) -> Result<Signature> {
        self.0.signature(name)
    }

    fn is_given(self) -> bool {
        self.0.0.is_some()
    }

    fn place<T: Element>(self, name: &str, expected: Location) -> Result<Place<T>> {
        let tensor = self.0.required(name)?;
        let Signature { location, dtype } = tensor.signature(name)?;
        if location != expected {
            let expected = format_args!("the device of the first argument, {expected}");
            return Err(Failure::invalid(name, expected, location));
        }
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
    unsafe fn view<'a, U: Element, D: Device>(
        &self,
        name: &str,
        device: &D,
    ) -> Result<View<'a, U, D>> {
        // SAFETY: the elements of an `Input` are valid, and the caller vouches for the rest.
        let view = unsafe { View::from_raw_parts_on(device, self.first.cast(), self.layout) };
        view.map_err(|error| Failure::from(error).blaming(name))
    }

    fn footprint<'a, D: Device>(&self, name: &str, device: &D) -> Result<Footprint<'a, D>> {
        // SAFETY: the sizes agree, and a footprint is never read.
        unsafe {
            match size_of::<T>() {
                2 => self.view(name, device).map(Footprint::Half),
                4 => self.view(name, device).map(Footprint::Single),
                _ => self.view(name, device).map(Footprint::Double),
            }
        }
    }
}

/// The memory of a tensor, kept only to be compared. Of its type, only the size matters.
enum Footprint<'a, D: Device> {
    Half(View<'a, f16, D>),
    Single(View<'a, f32, D>),
    Double(View<'a, f64, D>),
}

impl<D: Device> Footprint<'_, D> {
    fn may_overlap(&self, other: &Self) -> bool {
        match other {
            Self::Half(other) => self.may_overlap_tensor(other),
            Self::Single(other) => self.may_overlap_tensor(other),
            Self::Double(other) => self.may_overlap_tensor(other),
        }
    }

    fn may_overlap_tensor<T: Element>(&self, other: &TensorRef<T, D>) -> bool {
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

struct Loan<'a, D: Device> {
    name: &'static str,
    access: Access,
    footprint: Footprint<'a, D>,
}

/// The `x` and `y` of an operation that may run in place.
pub(super) enum Mapping<'a, T: Element, D: Device> {
    InPlace(ViewMut<'a, T, D>),
    Apart(View<'a, T, D>, ViewMut<'a, T, D>),
}

/// What one call has borrowed. A call takes all of its tensors from the one that `typed_call!`
/// gives it, which lends nothing that may overlap an output.
pub(super) struct Loans<'a, D: Device> {
    location: Location,
    device: D,
    loans: [Option<Loan<'a, D>>; MAX_LOANS],
}

impl<'a, D: Device> Loans<'a, D> {
    /// `device` must be the one at `location`.
    pub fn new(location: Location, device: D) -> Self {
        Self { location, device, loans: Default::default() }
    }

    pub fn input<T: Element>(
        &mut self,
        name: &'static str,
        x: Input<'a>,
    ) -> Result<View<'a, T, D>> {
        let place = self.lend::<T>(name, x, Access::Read)?;
        // SAFETY: `lend` keeps this call's outputs off these elements.
        unsafe { place.view(name, &self.device) }
    }

    pub fn output<T: Element>(
        &mut self,
        name: &'static str,
        y: Output<'a>,
    ) -> Result<ViewMut<'a, T, D>> {
        let place = self.lend::<T>(name, y.0, Access::Write)?;
        // SAFETY: an `Output` is writable, and `lend` keeps the other arguments off its elements.
        let view = unsafe { ViewMut::from_raw_parts_on(&self.device, place.first, place.layout) };
        view.map_err(|error| Failure::from(error).blaming(name))
    }

    pub fn optional_input<T: Element>(
        &mut self,
        name: &'static str,
        x: Input<'a>,
    ) -> Result<Option<View<'a, T, D>>> {
        x.is_given().then(|| self.input(name, x)).transpose()
    }

    pub fn optional_output<T: Element>(
        &mut self,
        name: &'static str,
        y: Output<'a>,
    ) -> Result<Option<ViewMut<'a, T, D>>> {
        y.0.is_given().then(|| self.output(name, y)).transpose()
    }

    /// Borrows `x` and a `y` that may be exactly `x`.
    pub fn mapping<T: Element>(
        &mut self,
        x: Input<'a>,
        y: Output<'a>,
    ) -> Result<Mapping<'a, T, D>> {
        Ok(if x.place::<T>("x", self.location)?.coincides_with(&y.0.place("y", self.location)?) {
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
        let place = tensor.place(name, self.location)?;
        let footprint = place.footprint(name, &self.device)?;
        for slot in &mut self.loans {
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
