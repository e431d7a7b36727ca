//! The operands of a product, described so that their bounds are quick to check.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use monokern_macros::unroll;

use super::Real;
use crate::element::{DType, Element, Storable};
use crate::tensor::{Layout, Loop, Nest, Raw, RawMut};

/// The most rows, or terms, that [`Lists`] have room for.
pub(crate) const MAX_ROWS: usize = 1024;

/// Room for the tables of a product whose rows or terms no one stride describes. It comes from the
/// scratch, because it would take much of a small stack.
pub(crate) struct Lists<'a> {
    pub rows: [&'a mut [isize]; 2],
    pub segments: &'a mut [Segment],
}

impl<'a> Lists<'a> {
    const ROWS_BYTES: usize = 2 * MAX_ROWS * size_of::<isize>();
    /// The elements of scratch that they take.
    pub const LEN: usize = (Self::ROWS_BYTES + MAX_ROWS * size_of::<Segment>()) / size_of::<f32>();

    #[inline]
    pub fn new<A: Real>(buffer: &'a mut [A]) -> Self {
        let (rows, segments) = cast_slice_mut::<A, u8>(buffer).split_at_mut(Self::ROWS_BYTES);
        Self {
            rows: cast_slice_mut(rows).split_at_mut(MAX_ROWS).into(),
            segments: cast_slice_mut(segments),
        }
    }
}

/// Fills the start of `list` with an item for each turn of `nest` that gives one.
#[inline]
pub(super) fn tabulate<'a, T, const N: usize>(
    list: &'a mut [T],
    nest: &Nest<Loop<N>>,
    mut item: impl FnMut([isize; N]) -> Option<T>,
) -> &'a [T] {
    let mut len = 0;
    nest.for_each(|offsets| {
        if let Some(item) = item(offsets) {
            list[len] = item;
            len += 1;
        }
    });
    &list[..len]
}

/// Where a run of a sum's terms starts in each operand.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Segment {
    pub a: usize,
    pub b: usize,
}

/// Lengths and strides, outermost first.
pub(crate) trait Axes:
    IntoIterator<Item = (usize, isize), IntoIter: DoubleEndedIterator>
{
}

impl<T: IntoIterator<Item = (usize, isize), IntoIter: DoubleEndedIterator>> Axes for T {}

/// Where the rows of a matrix start, in elements from the first.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    count: usize,
    /// Empty if the rows are `stride` apart.
    table: &'a [isize],
    stride: isize,
    /// The rows come in runs of this many that are `stride` apart.
    run: usize,
    /// One past the highest offset, or the maximum if any is negative.
    end: usize,
}

impl<'a> Rows<'a> {
    #[inline]
    pub fn strided(count: usize, stride: usize) -> Self {
        let end =
            count.checked_sub(1).map_or(0, |last| last.saturating_mul(stride).saturating_add(1));
        Self { count, table: &[], stride: stride as isize, run: count, end }
    }

    pub fn table(table: &'a [isize]) -> Self {
        let end = table.iter().fold(0, |end, &offset| (offset as usize).saturating_add(1).max(end));
        Self { count: table.len(), table, stride: 0, run: 1, end }
    }

    /// A row for each index of `axes`. If one stride cannot describe them they go in `list`.
    #[inline]
    pub fn grid(axes: impl Axes, list: &'a mut [isize]) -> Self {
        Self::selected(axes, None, list)
    }

    /// As [`grid`](Self::grid), with only the rows that are `wanted`, if that is given.
    pub fn selected(axes: impl Axes, wanted: Option<&[bool]>, list: &'a mut [isize]) -> Self {
        let nest = Nest::new(axes.into_iter().map(|(len, step)| Loop { len, steps: [step] }));
        if let Some(mut wanted) = wanted.map(<[bool]>::iter) {
            return Self::table(tabulate(list, &nest, |[row]| wanted.next()?.then_some(row)));
        }
        let last = nest.iter().map(|it| it.len.saturating_sub(1).saturating_mul(it.steps[0] as _));
        let end = last.fold(1, usize::saturating_add);
        let Loop { len: run, steps: [stride] } = *nest.first().unwrap_or(&Loop::ONCE);
        let table = if nest.len() > 1 { tabulate(list, &nest, |[row]| Some(row)) } else { &[] };
        Self { count: nest.count(), table, stride, run, end }
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.count
    }

    /// The distance between rows, if they have no table.
    #[inline]
    pub(super) fn stride(&self) -> isize {
        self.stride
    }

    #[inline]
    pub(super) fn has_table(&self) -> bool {
        !self.table.is_empty()
    }

    /// One past the highest offset.
    #[inline]
    pub(super) fn end(&self) -> usize {
        self.end
    }

    /// The length of the runs of rows that are `step` apart.
    #[inline]
    pub(super) fn run_with(&self, step: usize) -> usize {
        if self.stride == step as isize { self.run } else { 1 }
    }

    /// Whether `len` elements hold the `reach` elements from the start of each row.
    #[inline]
    pub(super) fn fit(&self, reach: usize, len: usize) -> bool {
        self.count == 0 || reach == 0 || (self.end - 1).saturating_add(reach) <= len
    }

    /// The address of a row, which must exist.
    #[inline(always)]
    pub(super) unsafe fn address<A>(&self, base: *const u8, row: usize) -> *const A {
        // SAFETY: the caller's contract is the same.
        unsafe { self.addresses::<A, 1>(base, row)[0] }
    }

    /// The addresses of `N` rows from `first`, which must exist.
    #[inline(always)]
    pub(super) unsafe fn addresses<A, const N: usize>(
        &self,
        base: *const u8,
        first: usize,
    ) -> [*const A; N] {
        let base = base.cast::<A>();
        let mut rows = [base; N];
        if self.table.is_empty() {
            unroll!(row < N <= 10 {
                rows[row] = base.wrapping_offset((first + row) as isize * self.stride);
            });
        } else {
            unroll!(row < N <= 10 {
                // SAFETY: the caller vouches for the row.
                rows[row] = base.wrapping_offset(unsafe { *self.table.get_unchecked(first + row) });
            });
        }
        rows
    }
}

/// [`Rows`] that a plan keeps, with their table.
pub(crate) struct OwnedRows(Rows<'static>, Vec<isize>);

impl OwnedRows {
    /// As [`Rows::grid`].
    pub fn new(axes: impl Axes, mut list: Vec<isize>) -> Self {
        let rows = Rows::grid(axes, &mut list);
        let (rows, len) = (Rows { table: &[], ..rows }, rows.table.len());
        list.truncate(len);
        Self(rows, list)
    }

    #[inline]
    pub fn get(&self) -> Rows<'_> {
        Rows { table: &self.1, ..self.0 }
    }
}

/// The memory of A or of B: groups of KR operands, whose type is a run-time value.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub(super) first: *const u8,
    /// In groups.
    pub(super) len: usize,
    /// The operands' type, and the bytes of a group.
    pub(super) group: (DType, usize),
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> Operand<'a> {
    /// `bytes`, which are aligned for `dtype`, as groups of this `size`.
    #[inline]
    pub(super) fn new(bytes: &'a [u8], dtype: DType, size: usize) -> Self {
        Self {
            first: bytes.as_ptr(),
            len: bytes.len() / size,
            group: (dtype, size),
            borrow: PhantomData,
        }
    }
}

impl<'a, T: Element> From<&'a [T]> for Operand<'a> {
    #[inline]
    fn from(elements: &'a [T]) -> Self {
        Self::new(cast_slice(elements), T::DTYPE, size_of::<T>())
    }
}

/// A in `C = A · B`, which has the product's rows. Along K its groups lie `step` apart.
#[derive(Clone, Copy)]
pub(crate) struct MatrixA<'a> {
    pub(super) data: Operand<'a>,
    pub(super) rows: Rows<'a>,
    pub(super) step: usize,
}

impl<'a> MatrixA<'a> {
    #[inline]
    pub fn new(data: impl Into<Operand<'a>>, rows: Rows<'a>, step: usize) -> Self {
        Self { data: data.into(), rows, step }
    }

    /// So many rows of `len` terms that follow one another.
    #[inline]
    pub fn dense<A: Real>(data: &'a [A], rows: usize, len: usize) -> Self {
        Self::new(data, Rows::strided(rows, len), 1)
    }

    /// Whether it has `reach` elements of type `A` from the start of each row.
    #[inline]
    pub(super) fn holds<A: Real>(&self, reach: usize) -> bool {
        self.data.group == (A::DTYPE, size_of::<A>()) && self.rows.fit(reach, self.data.len)
    }
}

/// B, which has the product's columns side by side. Along K its groups lie `step` apart.
#[derive(Clone, Copy)]
pub(crate) struct MatrixB<'a> {
    pub(super) data: Operand<'a>,
    pub(super) step: usize,
    pub(super) strip: Option<usize>,
}

impl<'a> MatrixB<'a> {
    #[inline]
    pub fn new(data: impl Into<Operand<'a>>, step: usize) -> Self {
        Self { data: data.into(), step, strip: None }
    }

    /// With each NR columns in a panel of their own, if there is a `distance` between panels.
    #[inline]
    pub fn in_panels(self, distance: Option<usize>) -> Self {
        Self { strip: distance, ..self }
    }
}

/// C: rows that may be written, each a run of elements.
pub(crate) struct MatrixC<'a, A> {
    pub(super) first: *mut A,
    pub(super) rows: Rows<'a>,
    pub(super) columns: usize,
    /// The view that the rows came from, if any, and the first of its columns that they keep.
    origin: Option<(&'a Layout, usize)>,
    borrow: PhantomData<&'a mut A>,
}

impl<'a, A: Storable> MatrixC<'a, A> {
    #[inline]
    pub fn in_slice(data: &'a mut [A], rows: Rows<'a>, columns: usize) -> Self {
        assert!(rows.fit(columns, data.len()));
        Self { first: data.as_mut_ptr(), rows, columns, origin: None, borrow: PhantomData }
    }

    /// What corresponds to the first element in `residual`, which must be laid out as the view was.
    #[inline]
    pub(super) fn counterpart(&self, residual: &Raw) -> *const A {
        let (layout, skipped) = self.origin.expect("the target is a view");
        assert!(residual.dtype() == DType::of::<A>() && residual.layout().same_addresses(layout));
        residual.first().cast::<A>().wrapping_add(skipped)
    }
}

impl<'a, A: Real> MatrixC<'a, A> {
    /// The same in the memory of a dense view, from the element at `start`. It forms no slice, since
    /// a new result is not initialized.
    #[inline]
    pub fn in_dense(view: &'a mut RawMut, start: usize, rows: Rows<'a>, columns: usize) -> Self {
        assert!(
            view.is_dense(A::DTYPE) && rows.fit(columns, view.layout().len().strict_sub(start))
        );
        let first = view.first().cast::<A>().wrapping_add(start);
        Self { first, rows, columns, origin: None, borrow: PhantomData }
    }

    /// The view's last axis, which must be contiguous, gives the columns, and the others the rows.
    #[inline]
    pub fn of_view(view: &'a mut RawMut, list: &'a mut [isize]) -> Self {
        Self::selected(view, None, list)
    }

    /// The same, with only the rows that are `wanted`, if that is given.
    pub fn selected(view: &'a mut RawMut, wanted: Option<&[bool]>, list: &'a mut [isize]) -> Self {
        let layout = view.layout();
        let mut axes = layout.axes();
        let (columns, stride) = axes.next_back().expect("the view has an axis");
        assert!(view.dtype() == A::DTYPE && (columns == 1 || stride == 1));
        let rows = Rows::selected(axes, wanted, list);
        let (first, origin) = (view.first().cast(), Some((layout, 0)));
        Self { first, rows, columns, origin, borrow: PhantomData }
    }

    /// The same rows, with only the columns in `range`.
    #[inline]
    pub fn columns(&mut self, range: Range<usize>) -> MatrixC<'_, A> {
        assert!(range.start <= range.end && range.end <= self.columns);
        MatrixC {
            first: self.first.wrapping_add(range.start),
            rows: self.rows,
            columns: range.len(),
            origin: self.origin.map(|(layout, skipped)| (layout, skipped + range.start)),
            borrow: PhantomData,
        }
    }
}
