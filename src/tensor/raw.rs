//! Views whose element type is a run-time value: what backends work on.
//!
//! Erasing the type keeps every kernel instantiated in this crate rather than in its users'.
//! Each operation here yields a subset of the view's elements, and panics on an index out of
//! range, so safe code cannot reach memory that the view does not own.
#![expect(unsafe_code, reason = "raw views")]

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;

use super::layout::{Layout, MAX_RANK};
use super::overlap::{self, Footprint};
use crate::device::{Cpu, Memory};
use crate::element::{DType, Element, Storable};

/// A strided view that borrows its elements as `B` does.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Strided<B> {
    first: *mut u8,
    /// Whether the host may follow `first`. It is false for a GPU's memory, and for none.
    is_on_host: bool,
    dtype: DType,
    layout: Layout,
    borrow: PhantomData<B>,
}

/// A view whose elements may be read.
pub(crate) type Raw<'a> = Strided<&'a ()>;
/// A view whose elements may be written, and are reachable through no other view.
pub(crate) type RawMut<'a> = Strided<&'a mut ()>;
/// A view to add to, in which several indices may share an element. It stays on one thread.
pub(crate) type RawSums<'a> = Strided<&'a Cell<()>>;
/// A view that gives no access. With it a plan works out layouts by the code that a run uses.
pub(crate) type TensorDesc = Strided<()>;

// SAFETY: a view is a borrow of plain numbers, as `&[f32]` or `&mut [f32]` is.
unsafe impl<B: Send> Send for Strided<B> {}
// SAFETY: a shared reference to a view allows only reading.
unsafe impl<B: Sync> Sync for Strided<B> {}

impl<B> Strided<B> {
    /// A view of memory on a device of type `D`.
    ///
    /// # Safety
    /// Every element must be there, aligned, and borrowed as `B` is. None may be read before it is
    /// initialized.
    #[inline]
    pub unsafe fn on<D: Memory>(first: *mut u8, dtype: DType, layout: Layout) -> Self {
        Self { first, is_on_host: D::IS_HOST, dtype, layout, borrow: PhantomData }
    }

    /// A view of the first of the `len` bytes at `start`. Panics unless it is dense, and fits there.
    ///
    /// # Safety
    /// As for [`on`](Self::on), for those bytes.
    pub unsafe fn within<D: Memory>(
        start: *mut u8,
        len: usize,
        dtype: DType,
        layout: Layout,
    ) -> Self {
        assert!(layout.is_empty() || TensorDesc::of(dtype, layout).is_dense(dtype));
        assert!(layout.len() * dtype.size() <= len && start.addr().is_multiple_of(dtype.size()));
        // SAFETY: the elements are aligned and distinct, and the caller vouches for their bytes.
        unsafe { Self::on::<D>(start, dtype, layout) }
    }

    /// The same elements, borrowed as `C` is.
    ///
    /// # Safety
    /// That borrow must hold for as long as the result is used.
    #[inline]
    pub unsafe fn alias<C>(&self) -> Strided<C> {
        let &Self { first, is_on_host, dtype, layout, .. } = self;
        Strided { first, is_on_host, dtype, layout, borrow: PhantomData }
    }

    /// The address of the element whose indices are all zero, in its device's address space.
    #[inline]
    pub fn address(&self) -> *mut u8 {
        self.first
    }

    /// The same address, for the host to follow. Panics if it leads anywhere else.
    #[inline]
    pub fn first(&self) -> *mut u8 {
        assert!(self.is_on_host, "the elements are not in the host's memory");
        self.first
    }

    /// Whether the elements are of type `T`, on a device of type `D`.
    #[inline]
    pub fn holds<T: Storable, D: Memory>(&self) -> bool {
        self.dtype == DType::of::<T>() && self.is_on_host == D::IS_HOST
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    #[inline]
    pub fn strides(&self) -> &[isize] {
        self.layout.strides()
    }

    #[inline]
    fn advance(&mut self, axis: usize, index: usize) {
        // An empty view keeps its address, which must stay aligned and never become null.
        if index == 0 || self.layout.is_empty() {
            return;
        }
        let elements = (index as isize).wrapping_mul(self.strides()[axis]);
        self.first = self.first.wrapping_offset(elements.wrapping_mul(self.dtype.size() as isize));
    }

    /// Keeps the indices in `range` along `axis`.
    #[inline]
    pub fn narrow(self, axis: usize, range: Range<usize>) -> Self {
        self.step(axis, range.start, 1, range.len())
    }

    /// Keeps `len` indices along `axis`, from `start` and `step` apart.
    #[inline]
    pub fn step(mut self, axis: usize, start: usize, step: isize, len: usize) -> Self {
        let mut stride = self.strides()[axis];
        if len > 0 {
            let last = start as i128 + (len - 1) as i128 * step as i128;
            let bound = self.shape()[axis];
            assert!(step != 0 && start < bound && (0..bound as i128).contains(&last));
            self.advance(axis, start);
        }
        if len > 1 {
            stride *= step;
        }
        self.layout.set_axis(axis, len, stride);
        self
    }

    /// Keeps `len` indices from `start` on each of the first axes.
    #[inline]
    pub fn block(mut self, start: &[usize], len: &[usize]) -> Self {
        for (axis, (&start, &len)) in start.iter().zip(len).enumerate() {
            assert!(len <= self.shape()[axis] && start <= self.shape()[axis] - len);
            self.advance(axis, start);
            self.layout.set_axis(axis, len, self.strides()[axis]);
        }
        self
    }

    /// Removes `axis`, keeping the elements at `index`.
    #[inline]
    pub fn index(self, axis: usize, index: usize) -> Self {
        self.narrow(axis, index..index + 1).replace_axis(axis, [])
    }

    /// Adds an axis of length one before `axis`.
    #[inline]
    pub fn insert(self, axis: usize) -> Self {
        let axes = || self.layout.axes();
        let layout = Layout::from_axes(axes().take(axis).chain([(1, 0)]).chain(axes().skip(axis)));
        Self { layout, ..self }
    }

    /// Pads `(N, C, spatial...)` with leading spatial axes of length one.
    #[inline]
    pub fn with_three_spatial_axes(self) -> Self {
        let (axes, missing) = (self.layout.axes(), (self.layout.rank()..5).map(|_| (1, 0)));
        Self {
            layout: Layout::from_axes(axes.clone().take(2).chain(missing).chain(axes.skip(2))),
            ..self
        }
    }

    /// Splits `axis` in two, the first of length `outer`.
    #[inline]
    pub fn split(self, axis: usize, outer: usize) -> Self {
        let (inner, stride) = (self.shape()[axis] / outer, self.strides()[axis]);
        self.replace_axis(axis, [(outer, stride.wrapping_mul(inner as isize)), (inner, stride)])
    }

    /// Joins `axis` and the next, which must be [joinable](Self::can_join).
    pub fn join(mut self, axis: usize) -> Self {
        assert!(self.can_join(axis));
        let (outer, inner) = (self.shape()[axis], self.shape()[axis + 1]);
        let stride = self.strides()[axis + usize::from(inner > 1)];
        self.layout.set_axis(axis + 1, outer * inner, stride);
        self.replace_axis(axis, [])
    }

    /// Whether there are elements, of type `dtype`, with no gaps and no negative strides.
    #[inline]
    pub fn is_dense(&self, dtype: DType) -> bool {
        self.dtype == dtype && self.layout.is_dense()
    }

    /// Whether the elements are of type `dtype`, and side by side along `axis`.
    #[inline]
    pub fn is_contiguous(&self, axis: usize, dtype: DType) -> bool {
        self.dtype == dtype && (self.shape()[axis] == 1 || self.strides()[axis] == 1)
    }

    /// Whether the two, which are in one address space, may share memory.
    pub fn may_overlap<C>(&self, other: &Strided<C>) -> bool {
        overlap::between(self.footprint(), other.footprint())
    }

    fn footprint(&self) -> Footprint<'_> {
        Footprint {
            address: self.first.addr(),
            element_size: self.dtype.size(),
            layout: &self.layout,
        }
    }

    /// Whether one stride can serve `axis` and the next.
    pub fn can_join(&self, axis: usize) -> bool {
        let (shape, strides) = (&self.shape()[axis..], &self.strides()[axis..]);
        shape[0] <= 1 || shape[1] <= 1 || strides[0] == strides[1] * shape[1] as isize
    }

    /// Reorders the axes: axis `i` of the result is the `i`th of `order`.
    #[inline]
    pub fn permute(self, order: impl IntoIterator<Item = usize>) -> Self {
        let mut seen = 0u32;
        let layout = Layout::from_axes(order.into_iter().map(|axis| {
            seen |= 1 << axis;
            (self.shape()[axis], self.strides()[axis])
        }));
        assert!(layout.rank() == self.layout.rank() && seen.count_ones() as usize == layout.rank());
        Self { layout, ..self }
    }

    /// Swaps the last two axes.
    pub fn transposed(self) -> Self {
        let rank = self.shape().len();
        self.permute((0..rank - 2).chain([rank - 1, rank - 2]))
    }

    /// The same elements under `layout`, if that puts each at the same address.
    pub fn with_layout(self, layout: Layout) -> Option<Self> {
        self.layout.same_addresses(&layout).then_some(Self { layout, ..self })
    }

    /// Gives a dense view another dense layout over the same memory.
    #[inline]
    pub fn with_dense_layout(self, layout: Layout) -> Self {
        assert!(self.layout.is_dense() && layout.is_dense() && layout.len() == self.layout.len());
        Self { layout, ..self }
    }

    /// Gives a row-major view another shape with as many elements.
    pub fn reshape(self, layout: Layout) -> Self {
        assert!(
            self.layout.is_row_major()
                && layout.is_row_major()
                && layout.len() == self.layout.len()
        );
        Self { layout, ..self }
    }

    #[inline]
    fn replace_axis<const N: usize>(self, axis: usize, with: [(usize, isize); N]) -> Self {
        let axes = || self.layout.axes();
        let layout = Layout::from_axes(axes().take(axis).chain(with).chain(axes().skip(axis + 1)));
        Self { layout, ..self }
    }

    /// The views before `index` and from it on, along `axis`.
    pub fn split_at(self, axis: usize, index: usize) -> (Self, Self) {
        let (len, twin) = (self.shape()[axis], Self { borrow: PhantomData, ..self });
        (self.narrow(axis, 0..index), twin.narrow(axis, index..len))
    }
}

/// A borrow that can be copied allows an element to be reached twice.
impl<B: Copy> Strided<B> {
    /// Adds an axis before `axis` along which the elements repeat.
    #[inline]
    pub fn repeat(self, axis: usize, len: usize) -> Self {
        let mut view = self.insert(axis);
        view.layout.set_axis(axis, len, 0);
        view
    }

    /// Replaces `axis` with two, whose indices `i` and `j` stand for `start + i * a + j * b`.
    #[inline]
    pub fn windows(
        mut self,
        axis: usize,
        start: usize,
        [(rows, a), (columns, b)]: [(usize, usize); 2],
    ) -> Self {
        assert!(
            rows > 0
                && columns > 0
                && start + (rows - 1) * a + (columns - 1) * b < self.shape()[axis]
        );
        self.advance(axis, start);
        let stride = |step: usize| self.strides()[axis].wrapping_mul(step as isize);
        self.replace_axis(axis, [(rows, stride(a)), (columns, stride(b))])
    }
}

impl TensorDesc {
    pub fn of(dtype: DType, layout: Layout) -> Self {
        Self::at(std::ptr::null_mut(), dtype, layout)
    }

    /// A descriptor that carries an address along, and gives no right to it.
    pub fn at(first: *mut u8, dtype: DType, layout: Layout) -> Self {
        Self { first, is_on_host: false, dtype, layout, borrow: PhantomData }
    }
}

impl<'a> Raw<'a> {
    /// A view of `data` whose lowest element is `data[0]`.
    #[inline]
    pub fn of<T: Storable>(data: &'a [T], layout: Layout) -> Self {
        let (origin, span) = layout.span();
        assert!(span <= data.len());
        // SAFETY: the span lies in the slice.
        unsafe {
            Self::on::<Cpu>(data.as_ptr().add(origin).cast_mut().cast(), DType::of::<T>(), layout)
        }
    }

    /// A view of `data` with one axis.
    #[inline]
    pub fn flat<T: Storable>(data: &'a [T]) -> Self {
        Self::of(data, Layout::dense(&[data.len()]))
    }

    /// The bytes of a row-major view.
    pub fn bytes(&self) -> &'a [u8] {
        assert!(self.layout.is_row_major());
        // SAFETY: such a view has no gaps, no element type has padding, and `first` is the host's.
        unsafe { std::slice::from_raw_parts(self.first(), self.layout.len() * self.dtype.size()) }
    }

    /// The same bits, as floats of the same size.
    #[cfg(feature = "cuda")]
    pub fn bits_as(self, dtype: DType) -> Self {
        assert!(dtype.is_float() && dtype.size() == self.dtype.size());
        Self { dtype, ..self }
    }

    /// The elements in memory order, if they are [dense](Self::is_dense).
    pub fn dense_slice<T: Element>(&self) -> Option<&'a [T]> {
        // SAFETY: every element of the span belongs to the view, and `first` is the host's.
        self.is_dense(T::DTYPE)
            .then(|| unsafe { std::slice::from_raw_parts(self.first().cast(), self.layout.len()) })
    }
}

impl<'a> RawMut<'a> {
    /// A view of the start of `data`, dense with the axes nested in `order`, outermost first.
    #[inline]
    pub fn dense_in_order<T: Storable>(
        data: &'a mut [T],
        shape: &[usize],
        order: &[usize],
    ) -> Self {
        let mut position = [0; MAX_RANK];
        order.iter().enumerate().for_each(|(i, &axis)| position[axis] = i);
        let nested = Layout::from_axes(order.iter().map(|&axis| (shape[axis], 0)));
        Self::dense(data, nested.shape()).permute(position.into_iter().take(shape.len()))
    }

    /// A row-major view of the start of `data`.
    #[inline]
    pub fn dense<T: Storable>(data: &'a mut [T], shape: &[usize]) -> Self {
        assert!(shape.iter().fold(1usize, |len, &axis| len.saturating_mul(axis)) <= data.len());
        // SAFETY: the elements are distinct, and lie in the slice.
        unsafe { Self::on::<Cpu>(data.as_mut_ptr().cast(), DType::of::<T>(), Layout::dense(shape)) }
    }

    /// A row-major view of the start of `bytes`, as room for a copy of elements of any type.
    #[inline]
    pub fn in_bytes(bytes: &'a mut [u8], dtype: DType, shape: &[usize]) -> Self {
        let size = shape.iter().fold(dtype.size(), |size, &axis| size.saturating_mul(axis));
        assert!(size <= bytes.len() && bytes.as_ptr().addr().is_multiple_of(dtype.size()));
        // SAFETY: the elements are aligned and distinct, and lie in the slice.
        unsafe { Self::on::<Cpu>(bytes.as_mut_ptr(), dtype, Layout::dense(shape)) }
    }

    /// A view of `data` with one axis.
    #[inline]
    pub fn flat<T: Storable>(data: &'a mut [T]) -> Self {
        Self::dense(data, &[data.len()])
    }

    #[inline]
    pub fn as_raw(&self) -> Raw<'_> {
        // SAFETY: the result borrows this view.
        unsafe { self.alias() }
    }

    #[inline]
    pub fn reborrow(&mut self) -> RawMut<'_> {
        // SAFETY: the result borrows this view mutably.
        unsafe { self.alias() }
    }

    #[inline]
    pub fn into_raw(self) -> Raw<'a> {
        // SAFETY: the borrow passes from this view to the result.
        unsafe { self.alias() }
    }

    #[inline]
    pub fn into_sums(self) -> RawSums<'a> {
        // SAFETY: the borrow passes from this view to the result.
        unsafe { self.alias() }
    }

    /// The elements in memory order, if they are [dense](Self::is_dense).
    pub fn into_dense_slice<T: Storable>(self) -> Option<&'a mut [T]> {
        // SAFETY: every element of the span belongs to the view, and `first` is the host's.
        self.is_dense(T::TAG).then(|| unsafe {
            std::slice::from_raw_parts_mut(self.first().cast(), self.layout.len())
        })
    }
}

#[test]
#[should_panic = "not in the host's memory"]
fn no_slice_is_formed_over_memory_that_is_not_the_hosts() {
    let raw = Raw { is_on_host: false, ..Raw::flat(&[1.0f32]) };
    raw.dense_slice::<f32>();
}
