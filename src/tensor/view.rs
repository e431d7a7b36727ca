//! Tensors that borrow the caller's memory.
#![expect(unsafe_code, reason = "raw views")]

use std::marker::PhantomData;
use std::ops::RangeBounds;

use super::layout::Layout;
use super::overlap;
use super::raw::{Raw, RawMut};
use super::rearrange::{axis_len, expand, permute, reshape, slice, step_by};
use super::reference::{Parts, TensorRef, stands_for_tensor_ref};
use crate::device::{Cpu, Device};
use crate::element::{DType, Storable};
use crate::error::{Error, ErrorKind, Result};

/// A tensor that borrows its elements for reading, with any strides.
#[derive(Clone)]
pub struct View<'a, T: Storable, D: Device = Cpu> {
    parts: Parts<T, D>,
    borrow: PhantomData<&'a T>,
}

/// A tensor that borrows its elements for writing. No two of its indices share an address.
pub struct ViewMut<'a, T: Storable, D: Device = Cpu> {
    parts: Parts<T, D>,
    borrow: PhantomData<&'a mut T>,
}

stands_for_tensor_ref!(View<'_, T, D>);
stands_for_tensor_ref!(mut ViewMut<'_, T, D>);

impl<'a, T: Storable> View<'a, T> {
    /// A row-major view of all of `data`.
    pub fn new(data: &'a [T], shape: &[usize]) -> Result<Self> {
        Self::with_layout(data, filling(data.len(), shape)?)
    }

    /// A view of `data` whose element with the lowest address is `data[0]`.
    pub fn with_layout(data: &'a [T], layout: Layout) -> Result<Self> {
        check_fits(data.len(), &layout)?;
        Ok(Self::from_raw(Raw::of(data, layout), Cpu))
    }

    /// A view of memory that Rust does not own. `first` is the element whose indices are all
    /// zero; it is refused if null or misaligned, unless the layout is empty.
    ///
    /// # Safety
    /// For `'a`, each element must be a valid `T` in one allocation, which nothing writes.
    /// The gaps between elements are never touched.
    pub unsafe fn from_raw_parts(first: *const T, layout: Layout) -> Result<Self> {
        // SAFETY: on the host, the two contracts are the same.
        unsafe { Self::from_raw_parts_on(&Cpu, first, layout) }
    }
}

impl<T: Storable, D: Device> View<'_, T, D> {
    /// As [`from_raw_parts`](View::from_raw_parts), for memory on any device.
    ///
    /// # Safety
    /// As there, with `first` an address on `device`. On a GPU the borrow is counted in the order
    /// of the device's stream: the elements must be ready for work queued there now, and the owner
    /// may write or free them only after the work that has been queued there when the borrow ends.
    /// A `bool` there may be any byte, and is true unless that is zero.
    pub unsafe fn from_raw_parts_on(device: &D, first: *const T, layout: Layout) -> Result<Self> {
        let first = check_address(first.cast_mut(), &layout)?;
        device.expose();
        // SAFETY: the address is aligned, and the caller vouches for the rest.
        Ok(Self::from_raw(unsafe { Raw::on::<D>(first, DType::of::<T>(), layout) }, device.clone()))
    }
}

impl<'a, T: Storable> ViewMut<'a, T> {
    /// A row-major view of all of `data`.
    pub fn new(data: &'a mut [T], shape: &[usize]) -> Result<Self> {
        filling(data.len(), shape)?;
        Ok(Self::from_raw(RawMut::dense(data, shape), Cpu))
    }

    /// A view of `data` whose element with the lowest address is `data[0]`.
    pub fn with_layout(data: &'a mut [T], layout: Layout) -> Result<Self> {
        check_fits(data.len(), &layout)?;
        let (origin, _) = layout.span();
        // SAFETY: the span lies in the slice, which is borrowed for `'a`.
        unsafe { Self::from_raw_parts(data.as_mut_ptr().add(origin), layout) }
    }

    /// A view of memory that Rust does not own. `first` is the element whose indices are all
    /// zero; it is refused if null or misaligned, unless the layout is empty.
    ///
    /// # Safety
    /// For `'a`, each element must be a valid `T` in one allocation, which nothing else
    /// reads or writes. [`TensorRef::may_overlap`] can check that. The gaps between elements are
    /// never touched.
    pub unsafe fn from_raw_parts(first: *mut T, layout: Layout) -> Result<Self> {
        // SAFETY: on the host, the two contracts are the same.
        unsafe { Self::from_raw_parts_on(&Cpu, first, layout) }
    }
}

impl<T: Storable, D: Device> ViewMut<'_, T, D> {
    /// As [`from_raw_parts`](ViewMut::from_raw_parts), for memory on any device.
    ///
    /// # Safety
    /// As there, with `first` an address on `device`. On a GPU the borrow is counted in the order
    /// of the device's stream: the elements must be ready for work queued there now, and the owner
    /// may use or free them only after the work that has been queued there when the borrow ends.
    /// A `bool` there may be any byte, and is true unless that is zero.
    pub unsafe fn from_raw_parts_on(device: &D, first: *mut T, layout: Layout) -> Result<Self> {
        let first = check_address(first, &layout)?;
        check_distinct(&layout)?;
        device.expose();
        // SAFETY: the address is aligned, and the caller vouches for the rest.
        Ok(Self::from_raw(
            unsafe { RawMut::on::<D>(first, DType::of::<T>(), layout) },
            device.clone(),
        ))
    }
}

macro_rules! rearrangements {
    ($view:ident, $raw:ident) => {
        impl<'a, T: Storable, D: Device> $view<'a, T, D> {
            #[inline]
            pub(crate) fn from_raw(raw: $raw<'a>, device: D) -> Self {
                assert!(raw.holds::<T, D>());
                let parts = Parts {
                    first: raw.address(),
                    layout: *raw.layout(),
                    device,
                    element: PhantomData,
                };
                Self { parts, borrow: PhantomData }
            }

            pub(crate) fn into_raw(self) -> ($raw<'a>, D) {
                let Parts { first, layout, device, .. } = self.parts;
                // SAFETY: the borrow passes from the view to the result.
                (unsafe { $raw::on::<D>(first, DType::of::<T>(), layout) }, device)
            }

            fn rearrange(self, change: impl FnOnce($raw<'a>) -> Result<$raw<'a>>) -> Result<Self> {
                let (raw, device) = self.into_raw();
                Ok(Self::from_raw(change(raw)?, device))
            }

            /// Keeps the indices in `range` along `axis`.
            pub fn slice(self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
                self.rearrange(|raw| slice(raw, axis, range))
            }

            /// Keeps every `step`th index along `axis`, from the last backwards if it is negative.
            pub fn step_by(self, axis: usize, step: isize) -> Result<Self> {
                self.rearrange(|raw| step_by(raw, axis, step))
            }

            /// Reorders the axes: axis `i` of the result is axis `order[i]`.
            pub fn permute(self, order: &[usize]) -> Result<Self> {
                self.rearrange(|raw| permute(raw, order))
            }

            /// Gives a row-major view another shape with as many elements.
            pub fn reshape(self, shape: &[usize]) -> Result<Self> {
                self.rearrange(|raw| reshape(raw, shape))
            }

            /// The views before `index` and from it on, along `axis`.
            pub fn split_at(self, axis: usize, index: usize) -> Result<(Self, Self)> {
                let len = axis_len(self.layout(), axis)?;
                if index > len {
                    return Err(Error::option("index", format_args!("at most {len}"), index));
                }
                let (raw, device) = self.into_raw();
                let (before, after) = raw.split_at(axis, index);
                Ok((Self::from_raw(before, device.clone()), Self::from_raw(after, device)))
            }
        }
    };
}

rearrangements!(View, Raw);
rearrangements!(ViewMut, RawMut);

impl<T: Storable, D: Device> View<'_, T, D> {
    /// Broadcasts to `shape` with no copy, as PyTorch's `expand` does. The axes are matched from the
    /// last. One that is missing or one long is repeated, and any other must keep its length.
    ///
    /// ```
    /// use monokern::Tensor;
    ///
    /// let row = Tensor::from_vec(vec![1.0f32, 2.0], &[2])?;
    /// assert_eq!(row.view().expand(&[2, 2])?.to_vec()?, [1.0, 2.0, 1.0, 2.0]);
    /// # Ok::<(), monokern::Error>(())
    /// ```
    pub fn expand(self, shape: &[usize]) -> Result<Self> {
        self.rearrange(|raw| expand(raw, shape))
    }
}

/// The row-major layout of `shape`, which must have `len` elements.
pub(super) fn filling(len: usize, shape: &[usize]) -> Result<Layout> {
    let layout = Layout::row_major(shape)?;
    if layout.len() != len {
        return Err(Error::shape("shape", format_args!("{len} elements, as the data has"), shape));
    }
    Ok(layout)
}

fn check_fits(len: usize, layout: &Layout) -> Result<()> {
    let (_, span) = layout.span();
    if span > len {
        let expected = format_args!("at least {span} elements for {layout:?}");
        return Err(Error::new(ErrorKind::Layout, "data", expected, len));
    }
    Ok(())
}

pub(crate) fn check_distinct(layout: &Layout) -> Result<()> {
    if overlap::within(layout) {
        let expected = "strides under which elements provably do not overlap";
        return Err(Error::new(ErrorKind::Overlap, "layout", expected, format_args!("{layout:?}")));
    }
    Ok(())
}

/// The address for a view to hold. That of an empty one is never followed, so any is accepted.
pub(crate) fn check_address<T>(first: *mut T, layout: &Layout) -> Result<*mut u8> {
    if layout.is_empty() {
        return Ok(std::ptr::dangling_mut::<T>().cast());
    }
    if first.is_null() || !first.is_aligned() {
        let expected =
            format_args!("an address that is not null and is aligned to {} bytes", align_of::<T>());
        return Err(Error::new(ErrorKind::Layout, "data", expected, format_args!("{first:p}")));
    }
    Ok(first.cast())
}
