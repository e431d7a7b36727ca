//! What the C interface and the Torch7 drop-in share: borrowing another language's memory, and
//! keeping panics from it.
#![expect(unsafe_code, reason = "views of memory that Rust does not own")]

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::tensor::{TensorDesc, check_address};
use crate::{DType, Device, Element, Error, Layout, Result, Storable, View, ViewMut};

/// Where the elements of a named argument are.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub name: &'static str,
    pub elements: TensorDesc,
}

impl Place {
    /// Refuses an address that is null or misaligned.
    pub fn new<T: Storable>(name: &'static str, first: *mut T, layout: Layout) -> Result<Self> {
        let first = check_address(first, &layout).map_err(|error| error.blaming(name))?;
        Ok(Self { name, elements: TensorDesc::at(first, DType::of::<T>(), layout) })
    }

    pub fn layout(&self) -> &Layout {
        self.elements.layout()
    }

    /// Refuses this as an output if it may share memory with any of `others`.
    pub fn check_apart<'a>(&self, others: impl IntoIterator<Item = &'a Self>) -> Result<()> {
        let overlapped =
            others.into_iter().find(|other| self.elements.may_overlap(&other.elements));
        overlapped.map_or(Ok(()), |other| Err(Error::overlap(self.name, other.name)))
    }

    /// # Safety
    /// For `'a`, the elements must be valid `T`s on `device`, which nothing writes.
    pub unsafe fn view<'a, T: Element, D: Device>(&self, device: &D) -> Result<View<'a, T, D>> {
        // SAFETY: the caller's contract is the same.
        unsafe { View::from_raw_parts_on(device, self.elements.address().cast(), *self.layout()) }
    }

    /// # Safety
    /// The elements must be valid in the host's memory, and borrowed as `B` is.
    #[cfg(feature = "capi")]
    pub unsafe fn on_host<B>(&self) -> crate::tensor::Strided<B> {
        let (first, dtype) = (self.elements.address(), self.elements.dtype());
        // SAFETY: the caller's contract is the same.
        unsafe { crate::tensor::Strided::on::<crate::Cpu>(first, dtype, *self.layout()) }
    }

    /// Borrows the elements for writing, if they are apart from `others`.
    ///
    /// # Safety
    /// For `'a`, they must be writable `T`s on `device`, which nothing else reaches but by `others`.
    pub unsafe fn view_mut<'a, 'b, T: Element, D: Device>(
        &self,
        device: &D,
        others: impl IntoIterator<Item = &'b Self>,
    ) -> Result<ViewMut<'a, T, D>> {
        self.check_apart(others)?;
        let first = self.elements.address().cast();
        // SAFETY: `others` do not reach the elements, and the caller vouches for the rest.
        let view = unsafe { ViewMut::from_raw_parts_on(device, first, *self.layout()) };
        view.map_err(|error| error.blaming(self.name))
    }
}

/// Runs `body`, and turns a panic into an error of the kind `Other`.
pub(crate) fn catch<R>(body: impl FnOnce() -> Result<R>) -> Result<R> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let reason = formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Err(Error::other("internal error", reason))
    })
}
