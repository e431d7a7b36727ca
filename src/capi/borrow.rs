//! Borrows C's tensors as views, enforcing at run time what Rust's borrow checker would.

use super::device::{Location, Signature};
use super::dlpack::DLTensor;
use crate::device::Access;
use crate::foreign::Place;
use crate::tensor::{Raw, RawMut, check_distinct};
use crate::{Cpu, Device, Element, Error, Layout, Result, View, ViewMut};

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
    fn required(self, name: &'static str) -> Result<&'a DLTensor> {
        self.0.ok_or_else(|| Error::option(name, "a tensor", "null"))
    }

    pub fn signature(self, name: &'static str) -> Result<Signature> {
        self.required(name)?.signature(name)
    }

    pub fn layout(self, name: &'static str) -> Result<Layout> {
        self.required(name)?.layout(name)
    }
}

impl Input<'_> {
    pub fn signature(self, name: &'static str) -> Result<Signature> {
        self.0.signature(name)
    }

    pub fn is_given(self) -> bool {
        self.0.0.is_some()
    }

    fn place<T: Element>(self, name: &'static str, expected: Location) -> Result<Place> {
        let tensor = self.0.required(name)?;
        let Signature { location, dtype } = tensor.signature(name)?;
        if location != expected {
            let expected = format_args!("the device of the first argument, {expected}");
            return Err(Error::option(name, expected, location));
        }
        if dtype != T::DTYPE {
            let expected = format_args!("the element type {}", T::DTYPE);
            return Err(Error::option(name, expected, dtype));
        }
        tensor.place(name, dtype)
    }
}

impl<'a> Output<'a> {
    /// The argument, in a call that only reads it.
    pub fn as_input(self) -> Input<'a> {
        self.0
    }
}

/// The `x` and `y` of an operation that may run in place.
pub(super) enum Mapping<'a, T: Element, D: Device> {
    InPlace(ViewMut<'a, T, D>),
    Apart(View<'a, T, D>, ViewMut<'a, T, D>),
}

/// What one call has borrowed. A call takes all of its tensors from the one that `typed_call!`
/// gives it, which lends nothing that may overlap an output.
pub(super) struct Loans<D: Device> {
    location: Location,
    device: D,
    loans: [Option<(Place, Access)>; MAX_LOANS],
}

impl<D: Device> Loans<D> {
    /// `device` must be the one at `location`.
    pub fn new(location: Location, device: D) -> Self {
        Self { location, device, loans: [None; MAX_LOANS] }
    }

    pub fn input<'a, T: Element>(
        &mut self,
        name: &'static str,
        x: Input<'a>,
    ) -> Result<View<'a, T, D>> {
        let place = x.place::<T>(name, self.location)?;
        self.lent(Access::Write).try_for_each(|output| output.check_apart([&place]))?;
        self.note(place, Access::Read);
        // SAFETY: an `Input` is valid, and this call's outputs are kept off its elements.
        unsafe { place.view(&self.device) }
    }

    pub fn output<'a, T: Element>(
        &mut self,
        name: &'static str,
        y: Output<'a>,
    ) -> Result<ViewMut<'a, T, D>> {
        let place = y.0.place::<T>(name, self.location)?;
        // SAFETY: an `Output` is writable, and later arguments are checked against it too.
        let view = unsafe { place.view_mut(&self.device, self.lent(Access::Read)) }?;
        self.note(place, Access::Write);
        Ok(view)
    }

    pub fn optional_input<'a, T: Element>(
        &mut self,
        name: &'static str,
        x: Input<'a>,
    ) -> Result<Option<View<'a, T, D>>> {
        x.is_given().then(|| self.input(name, x)).transpose()
    }

    pub fn optional_output<'a, T: Element>(
        &mut self,
        name: &'static str,
        y: Output<'a>,
    ) -> Result<Option<ViewMut<'a, T, D>>> {
        y.0.is_given().then(|| self.output(name, y)).transpose()
    }

    /// Borrows `x` and a `y` that may be exactly `x`.
    pub fn mapping<'a, T: Element>(
        &mut self,
        x: Input<'a>,
        y: Output<'a>,
    ) -> Result<Mapping<'a, T, D>> {
        let (a, b) = (x.place::<T>("x", self.location)?, y.0.place::<T>("y", self.location)?);
        let is_same = a.elements.address() == b.elements.address();
        Ok(if is_same && a.layout().same_addresses(b.layout()) {
            Mapping::InPlace(self.output("y", y)?)
        } else {
            Mapping::Apart(self.input("x", x)?, self.output("y", y)?)
        })
    }

    /// What has been lent for at least this access.
    fn lent(&self, least: Access) -> impl Iterator<Item = &Place> {
        self.loans.iter().flatten().filter(move |loan| loan.1 >= least).map(|loan| &loan.0)
    }

    fn note(&mut self, place: Place, access: Access) {
        let free = self.loans.iter_mut().find(|loan| loan.is_none());
        *free.expect("no function takes more tensors") = Some((place, access));
    }
}

/// The arguments of quantized operators, which are of several types.
impl Loans<Cpu> {
    pub fn raw_input<'a>(&mut self, name: &'static str, x: Input<'a>) -> Result<Raw<'a>> {
        let place = x.0.required(name).and_then(|it| it.place(name, it.quantized_dtype(name)?))?;
        self.lent(Access::Write).try_for_each(|output| output.check_apart([&place]))?;
        self.note(place, Access::Read);
        // SAFETY: an `Input` is valid, and this call's outputs are kept off its elements.
        Ok(unsafe { place.on_host() })
    }

    pub fn raw_output<'a>(&mut self, name: &'static str, y: Output<'a>) -> Result<RawMut<'a>> {
        let place =
            y.0.0.required(name).and_then(|it| it.place(name, it.quantized_dtype(name)?))?;
        check_distinct(place.layout()).map_err(|error| error.blaming(name))?;
        place.check_apart(self.lent(Access::Read))?;
        self.note(place, Access::Write);
        // SAFETY: an `Output` is writable, its elements are distinct, and later arguments are checked against it too.
        Ok(unsafe { place.on_host() })
    }
}
