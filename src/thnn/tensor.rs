//! Borrows TH's tensors as views, enforcing at run time what Rust's borrow checker would.

use std::ffi::{c_int, c_long};
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::slice;

use crate::foreign::Place;
use crate::{Cpu, Element, Error, Layout, Result, View, ViewMut};

/// The leading fields of `THFloatStorage` and `THDoubleStorage`.
#[repr(C)]
struct ThStorage<T> {
    data: *mut T,
    size: isize,
}

/// The leading fields of `THFloatTensor` and `THDoubleTensor`.
#[repr(C)]
struct ThTensor<T> {
    size: *const c_long,
    stride: *const c_long,
    n_dimension: c_int,
    storage: *const ThStorage<T>,
    storage_offset: isize,
}

impl<T> ThTensor<T> {
    /// The sizes and the strides, of which an empty tensor has none.
    fn axes(&self) -> (&[isize], &[isize]) {
        let Ok(rank @ 1..) = usize::try_from(self.n_dimension) else {
            return (&[], &[]);
        };
        // SAFETY: TH keeps a size and a stride for each axis, and Linux's `long` is an `isize`.
        let array = |first: *const c_long| unsafe { slice::from_raw_parts(first.cast(), rank) };
        (array(self.size), array(self.stride))
    }

    /// The address and the length of the storage, which an empty tensor may lack.
    fn memory(&self) -> (*mut T, isize) {
        // SAFETY: a tensor holds a reference to its storage.
        let storage = unsafe { self.storage.as_ref() };
        storage.map_or((ptr::null_mut(), 0), |storage| (storage.data, storage.size))
    }
}

/// A tensor argument, or null.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub(super) struct Argument<T>(Option<NonNull<ThTensor<T>>>);

impl<T: Element> Argument<T> {
    pub fn is_given(self) -> bool {
        self.0.is_some()
    }

    fn required(&self, name: &'static str) -> Result<&ThTensor<T>> {
        let tensor = self.0.ok_or_else(|| Error::option(name, "a tensor", "NULL"))?;
        // SAFETY: an `Argument` is TH's tensor, and no reference is kept until the next resize.
        Ok(unsafe { tensor.as_ref() })
    }

    pub fn place(self, name: &'static str) -> Result<Operand<T>> {
        let (sizes, strides) = self.required(name)?.axes();
        if sizes.is_empty() || sizes.iter().any(|&size| size < 1) {
            let expected = "a tensor with elements";
            return Err(Error::option(name, expected, format_args!("size {sizes:?}")));
        }
        let shape: Vec<_> = sizes.iter().map(|size| size.unsigned_abs()).collect();
        let layout = Layout::strided(&shape, strides).map_err(|error| error.blaming(name))?;
        self.place_at(name, self.required(name)?.storage_offset, layout)
    }

    pub fn optional_place(self, name: &'static str) -> Result<Option<Operand<T>>> {
        self.is_given().then(|| self.place(name)).transpose()
    }

    /// The elements that `layout` selects from `offset` on, which must all be in the storage.
    fn place_at(self, name: &'static str, offset: isize, layout: Layout) -> Result<Operand<T>> {
        let (data, len) = self.required(name)?.memory();
        let (origin, span) = layout.span();
        let start = offset.saturating_sub_unsigned(origin);
        if start < 0 || start.saturating_add_unsigned(span) > len {
            let expected = format_args!("a tensor within its storage of {len} elements");
            let got = format_args!("{layout:?} at offset {offset}");
            return Err(Error::option(name, expected, got));
        }
        Ok(Operand { tensor: self, place: Place::new(name, data.wrapping_offset(offset), layout)? })
    }

    /// Checks that the tensor can be resized to the shape of `layout` and then written, with no
    /// harm to `others`.
    pub fn check_resize<'a>(
        self,
        name: &'static str,
        layout: &Layout,
        others: impl IntoIterator<Item = &'a Operand<T>> + Clone,
    ) -> Result<()> {
        let tensor = self.required(name)?;
        let sizes = tensor.axes().0.iter().map(|&size| size as usize);
        // TH leaves a tensor of the right shape as it is. Any other becomes dense, where it starts.
        if sizes.eq(layout.shape().iter().copied()) {
            return self.place(name)?.view_mut(others).map(drop);
        }
        let (offset, (_, len)) = (tensor.storage_offset, tensor.memory());
        let run = |offset, len| self.place_at(name, offset, Layout::row_major(&[len])?);
        let room = usize::try_from(len.saturating_sub(offset)).unwrap_or(0);
        run(offset, room.min(layout.len()))?.check_apart(places(others.clone()))?;
        if layout.len() > room {
            // Growing may move the memory. Only the tensors of this very storage would follow it.
            let stays_behind = |other: &&Operand<T>| {
                other.tensor.required(other.name).is_ok_and(|own| own.storage != tensor.storage)
            };
            run(0, len as usize)?.check_apart(places(others.into_iter().filter(stays_behind)))?;
        }
        Ok(())
    }
}

/// Where the elements of an [`Argument`] are, until the next resize.
pub(super) struct Operand<T> {
    tensor: Argument<T>,
    place: Place,
}

impl<T> Deref for Operand<T> {
    type Target = Place;

    fn deref(&self) -> &Place {
        &self.place
    }
}

impl<T: Element> Operand<T> {
    /// The same elements, with other axes.
    pub fn rearranged(&self, shape: &[usize], strides: &[isize]) -> Result<Self> {
        let layout = Layout::strided(shape, strides).map_err(|error| error.blaming(self.name))?;
        self.tensor.place_at(self.name, self.tensor.required(self.name)?.storage_offset, layout)
    }

    pub fn view(&self) -> Result<View<'_, T>> {
        // SAFETY: the elements are in their storage, and `view_mut` keeps the outputs off them.
        unsafe { self.place.view(&Cpu) }
    }

    /// Borrows the elements for writing. `others` must be all else that the call borrows.
    pub fn view_mut<'a>(
        &mut self,
        others: impl IntoIterator<Item = &'a Self>,
    ) -> Result<ViewMut<'_, T>> {
        // SAFETY: the elements are in their storage, and the call reaches nothing but `others`.
        unsafe { self.place.view_mut(&Cpu, places(others)) }
    }
}

fn places<'a, T: 'a>(
    operands: impl IntoIterator<Item = &'a Operand<T>>,
) -> impl Iterator<Item = &'a Place> {
    operands.into_iter().map(Deref::deref)
}
