//! The type that every tensor and view dereferences to.
#![expect(unsafe_code, reason = "raw views")]

use std::fmt;
use std::marker::PhantomData;

use super::layout::Layout;

use super::raw::{Raw, RawMut};
use super::view::{View, ViewMut};
use crate::device::{Cpu, Device};
use crate::element::{DType, Storable};

/// Where a tensor's elements are. Its holder decides who may touch them.
#[derive(Clone)]
pub(crate) struct Parts<T, D> {
    pub(super) first: *mut u8,
    pub(super) layout: Layout,
    pub(super) device: D,
    pub(super) element: PhantomData<T>,
}

// SAFETY: the holders of `Parts` follow the rules of `Vec<T>`, `&[T]` and `&mut [T]`.
unsafe impl<T: Send + Sync, D: Send> Send for Parts<T, D> {}
// SAFETY: as above.
unsafe impl<T: Sync, D: Sync> Sync for Parts<T, D> {}

/// A borrowed tensor, which is to [`Tensor`](crate::Tensor) what `str` is to `String`.
///
/// Operations take `&TensorRef` and `&mut TensorRef`. A reference to a `Tensor`, a [`View`] or a
/// [`ViewMut`] coerces to one.
#[repr(C)]
pub struct TensorRef<T: Storable, D: Device = Cpu>(
    Parts<T, D>,
    // Being unsized stops `mem::swap` from trading the memory of two owners. The length, which is held in
    // the reference, is its tag.
    [()],
);

impl<T: Storable, D: Device> TensorRef<T, D> {
    pub(super) fn new(parts: &Parts<T, D>) -> &Self {
        Self::with_tag(parts, 0)
    }

    fn with_tag(parts: &Parts<T, D>, tag: usize) -> &Self {
        // SAFETY: `Self` begins with the parts, and the rest has no size at any length.
        unsafe { &*(std::ptr::slice_from_raw_parts(parts, tag) as *const Self) }
    }

    /// The holder of `parts` must have the elements to itself.
    pub(super) fn new_mut(parts: &mut Parts<T, D>) -> &mut Self {
        // SAFETY: as above.
        unsafe { &mut *(std::ptr::slice_from_raw_parts_mut(parts, 0) as *mut Self) }
    }

    /// The same reference with a number, by which its lender can know it again. A view of it has none.
    pub(crate) fn tagged(&self, tag: usize) -> &Self {
        Self::with_tag(self.parts(), tag)
    }

    /// That number, or zero.
    pub(crate) fn tag(&self) -> usize {
        self.1.len()
    }

    fn parts(&self) -> &Parts<T, D> {
        &self.0
    }

    /// The shape and strides.
    pub fn layout(&self) -> &Layout {
        &self.parts().layout
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout().shape()
    }

    /// The stride of each axis, in elements.
    pub fn strides(&self) -> &[isize] {
        self.layout().strides()
    }

    /// Where the elements live.
    pub fn device(&self) -> &D {
        &self.parts().device
    }

    /// The address of the element whose indices are all zero.
    pub fn as_ptr(&self) -> *const T {
        self.parts().first.cast()
    }

    /// The same address, for writing.
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.parts().first.cast()
    }

    /// A view of the whole tensor, to slice or rearrange.
    pub fn view(&self) -> View<'_, T, D> {
        View::from_raw(self.raw(), self.device().clone())
    }

    /// A mutable view of the whole tensor, to slice or rearrange.
    pub fn view_mut(&mut self) -> ViewMut<'_, T, D> {
        let device = self.device().clone();
        ViewMut::from_raw(self.raw_mut(), device)
    }

    /// Whether the two may share memory: `false` is a proof that they do not.
    ///
    /// Borrowing rules keep an output apart from the other arguments, so only callers of
    /// [`ViewMut::from_raw_parts`] need this. The work is bounded, and is enough for permuted,
    /// sliced and stepped views of one buffer.
    pub fn may_overlap<U: Storable>(&self, other: &TensorRef<U, D>) -> bool {
        self.raw().may_overlap(&other.raw())
    }

    pub(crate) fn raw(&self) -> Raw<'_> {
        // SAFETY: a shared `TensorRef` keeps its elements alive and unchanged.
        unsafe { Raw::on::<D>(self.parts().first, DType::of::<T>(), *self.layout()) }
    }

    pub(crate) fn raw_mut(&mut self) -> RawMut<'_> {
        // SAFETY: a mutable `TensorRef` comes only from a holder that has the elements to itself.
        unsafe { RawMut::on::<D>(self.parts().first, DType::of::<T>(), *self.layout()) }
    }
}

impl<T: Storable> TensorRef<T> {
    /// The element at `index`, or `None` if that is out of range.
    pub fn get(&self, index: &[usize]) -> Option<T> {
        let offset = self.layout().offset(index)?;
        // SAFETY: the offset is that of an element.
        Some(unsafe { self.as_ptr().offset(offset).read() })
    }

    /// The same, for writing.
    pub fn get_mut(&mut self, index: &[usize]) -> Option<&mut T> {
        let offset = self.layout().offset(index)?;
        // SAFETY: the offset is that of an element, and the borrow is exclusive.
        Some(unsafe { &mut *self.as_mut_ptr().offset(offset) })
    }

    /// The elements in row-major order whatever the layout, so tensors of one shape can be zipped.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = T> {
        // SAFETY: each offset is that of an element.
        self.layout().offsets().map(|offset| unsafe { self.as_ptr().offset(offset).read() })
    }

    /// The same, for writing.
    ///
    /// Where the order does not matter, [`map_in_place`](Self::map_in_place) and
    /// [`zip_in_place`](Self::zip_in_place) are many times faster.
    ///
    /// ```
    /// use monokern::Tensor;
    ///
    /// let mut x = Tensor::<f32>::zeros(&[1, 2, 2])?.to_channels_last()?;
    /// x.iter_mut().enumerate().for_each(|(i, x)| *x = i as f32);
    /// assert_eq!(x.to_vec()?, [0.0, 1.0, 2.0, 3.0]);
    /// # Ok::<(), monokern::Error>(())
    /// ```
    pub fn iter_mut(&mut self) -> impl ExactSizeIterator<Item = &mut T> {
        let first = self.as_mut_ptr();
        // SAFETY: the borrow is exclusive, and a mutable tensor has no element twice.
        self.layout().offsets().map(move |offset| unsafe { &mut *first.offset(offset) })
    }

    /// The elements, if the layout is row-major.
    pub fn as_slice(&self) -> Option<&[T]> {
        let layout = self.layout();
        // SAFETY: a row-major layout has no gaps, and the address is aligned and never null.
        layout
            .is_row_major()
            .then(|| unsafe { std::slice::from_raw_parts(self.as_ptr(), layout.len()) })
    }

    /// The elements for writing, if the layout is row-major.
    pub fn as_mut_slice(&mut self) -> Option<&mut [T]> {
        let len = self.as_slice()?.len();
        // SAFETY: as in `as_slice`, and the borrow is exclusive.
        Some(unsafe { std::slice::from_raw_parts_mut(self.as_mut_ptr(), len) })
    }
}

impl<T: Storable, D: Device> fmt::Debug for TensorRef<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} tensor on {:?} of {:?}", DType::of::<T>(), self.device(), self.layout())
    }
}

/// Lets a type with a field `parts` stand for a `TensorRef`.
macro_rules! stands_for_tensor_ref {
    ($holder:ty) => {
        impl<T: Storable, D: Device> std::ops::Deref for $holder {
            type Target = TensorRef<T, D>;

            fn deref(&self) -> &TensorRef<T, D> {
                TensorRef::new(&self.parts)
            }
        }

        impl<T: Storable, D: Device> std::fmt::Debug for $holder {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                (**self).fmt(f)
            }
        }
    };
    (mut $holder:ty) => {
        stands_for_tensor_ref!($holder);

        impl<T: Storable, D: Device> std::ops::DerefMut for $holder {
            fn deref_mut(&mut self) -> &mut TensorRef<T, D> {
                TensorRef::new_mut(&mut self.parts)
            }
        }
    };
}
pub(super) use stands_for_tensor_ref;
