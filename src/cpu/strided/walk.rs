//! Cuts operands into blocks of matrices, and stages those that a kernel cannot use where they lie.

use std::array::from_fn;

use super::{Operands, STAGED};
use crate::cpu::arena::with_buffer;
use crate::cpu::grid::even_part;
use crate::cpu::kernel::{Axis, KernelTable, MAX_OPERANDS, Matrices};
use crate::device::Cpu;
use crate::element::DType;
use crate::tensor::{Layout, Nest, Strided};

/// The rows that a block needs for a transposition to use whole cache lines.
const TRANSPOSED_ROWS: usize = 32;

/// How a kernel takes its operands.
#[derive(Clone, Copy)]
pub(super) enum Wanted {
    /// In this type, with each row contiguous or one repeated element. It only writes an output.
    Vectors(DType),
    /// In their own types, with each row contiguous. It reads an output too.
    Slices,
}

/// The operands as one large matrix. A *band* is some of its rows, and a *piece* some of its
/// columns. Each pair of the two is a block.
pub(super) struct Walk<'a> {
    operands: &'a Operands<'a>,
    wanted: Wanted,
    /// The offsets of the first element.
    pub start: [isize; MAX_OPERANDS],
    /// A block's columns lie along one loop, and any others that make up a row go around that.
    pub columns: Axis,
    pub more_columns: &'a Nest<Axis>,
    /// The same for its rows.
    pub rows: Axis,
    pub more_rows: &'a Nest<Axis>,
    /// The shape of a whole block.
    pub width: usize,
    pub height: usize,
    /// A bit for each operand that goes through a buffer.
    staged: u32,
}

impl<'a> Walk<'a> {
    /// A walk whose one block is all of `rows` and `columns`, until it is [cut](Self::cut).
    #[inline(always)]
    pub fn new(
        operands: &'a Operands<'a>,
        wanted: Wanted,
        (rows, more_rows): (Axis, &'a Nest<Axis>),
        (columns, more_columns): (Axis, &'a Nest<Axis>),
    ) -> Self {
        let is_usable = |operand: usize| {
            let (dtype, step) = (operands.dtypes[operand], columns.steps[operand]);
            let is_contiguous = columns.len == 1 || step == dtype.size() as isize;
            match wanted {
                Wanted::Vectors(wanted) => dtype == wanted && (is_contiguous || step == 0),
                Wanted::Slices => is_contiguous,
            }
        };
        let staged = (0..operands.count).map(|i| u32::from(!is_usable(i)) << i).sum();
        let (start, width, height) = ([0; MAX_OPERANDS], columns.len, rows.len);
        Self {
            operands,
            wanted,
            start,
            columns,
            more_columns,
            rows,
            more_rows,
            width,
            height,
            staged,
        }
    }

    /// For operands whose first, unless it is an output, only sets the order.
    pub fn reading_once(self) -> Self {
        Self { staged: self.staged & !u32::from(!self.operands.has_output), ..self }
    }

    pub fn stages(&self, operand: usize) -> bool {
        self.staged >> operand & 1 == 1
    }

    #[inline]
    pub fn has_stage(&self) -> bool {
        self.staged != 0
    }

    /// How many elements a block may have, if it could have `most` with no staging.
    #[inline]
    pub fn room(&self, most: usize) -> usize {
        if self.has_stage() { most.min(STAGED) } else { most }
    }

    /// The most columns that leave enough rows for any operand that has to be transposed.
    #[inline]
    pub fn widest(&self, most: usize) -> usize {
        // Fewer rows than that are gathered faster one at a time.
        let is_transposed = self.rows.len >= 4 && self.operands.transposed(&self.columns).is_some();
        self.room(most) / if is_transposed { self.rows.len.min(TRANSPOSED_ROWS) } else { 1 }
    }

    /// Makes blocks of at most this height, width and number of elements, as even as they can be.
    #[inline]
    pub fn cut(&mut self, [height, width]: [usize; 2], most: usize) {
        let most = self.room(most);
        if self.width > width.min(most) {
            self.width = even_part(self.columns.len, width.min(most), 16);
        }
        if self.height > height || self.height.saturating_mul(self.width) > most {
            self.height = even_part(self.rows.len, height.min(most / self.width), 1);
        }
    }

    /// Makes blocks of at most this height and width, which is in whole vectors of so many `lanes`.
    pub fn cut_in_vectors(&mut self, [height, width]: [usize; 2], lanes: usize) {
        self.width = even_part(self.columns.len, width, lanes).min(self.columns.len);
        self.height = even_part(self.rows.len, height.min(self.room(usize::MAX) / self.width), 1);
    }

    #[inline]
    pub fn bands(&self) -> usize {
        parts(self.rows.len, self.height) * self.more_rows.count()
    }

    #[inline]
    pub fn pieces(&self) -> usize {
        parts(self.columns.len, self.width) * self.more_columns.count()
    }

    /// The operands' own elements in one block.
    #[inline(always)]
    pub fn block(&self, band: usize, piece: usize) -> Matrices {
        let mut offsets = self.start;
        let mut part = |axis: &Axis, most: usize, more: &Nest<Axis>, index: usize| {
            let parts = parts(axis.len, most);
            let (outer, inner) =
                if index < parts { (0, index) } else { (index / parts, index % parts) };
            more.advance(&mut offsets, outer);
            axis.advance(&mut offsets, (inner * most) as isize);
            Axis { len: most.min(axis.len - inner * most), ..*axis }
        };
        let rows = part(&self.rows, self.height, self.more_rows, band);
        let columns = part(&self.columns, self.width, self.more_columns, piece);
        let first = from_fn(|i| self.operands.first[i].wrapping_offset(offsets[i]));
        Matrices { first, rows, columns }
    }

    /// Lends a stage with room for any block.
    #[inline]
    pub fn with_stage<R>(&self, kernels: &KernelTable, work: impl FnOnce(&mut Stage) -> R) -> R {
        if !self.has_stage() {
            return work(&mut Stage { walk: self, kernels, buffer: &mut [] });
        }
        // No type is larger than `f64`.
        let len = self.staged.count_ones() as usize * self.staged_len();
        with_buffer(len, |buffer| work(&mut Stage { walk: self, kernels, buffer }))
    }

    fn staged_len(&self) -> usize {
        (self.width * self.height).next_multiple_of(8)
    }
}

/// It spares small tensors a division.
#[inline]
fn parts(len: usize, most: usize) -> usize {
    if len <= most { 1 } else { len.div_ceil(most) }
}

impl Operands<'_> {
    /// The first operand that is neither contiguous nor repeated along `axis`.
    #[inline]
    pub(super) fn transposed(&self, axis: &Axis) -> Option<usize> {
        (0..self.count).find(|&i| axis.steps[i].unsigned_abs() > self.dtypes[i].size())
    }

    /// Takes the loop that suits the rows of blocks along `columns`: one along which a transposed
    /// operand is contiguous, or else the innermost.
    #[inline]
    pub(super) fn take_rows(&self, nest: &mut Nest<Axis>, columns: &Axis) -> Axis {
        let is_fastest = |i: usize, axis: &Axis| axis.steps[i] == self.dtypes[i].size() as isize;
        let across = self.transposed(columns).and_then(|i| nest.take(|axis| is_fastest(i, axis)));
        across.unwrap_or_else(|| nest.pop())
    }
}

/// One thread's buffers for a walk.
pub(super) struct Stage<'a> {
    walk: &'a Walk<'a>,
    kernels: &'a KernelTable,
    buffer: &'a mut [f64],
}

impl Stage<'_> {
    /// The block as its kernel wants it. The result is valid until the next call.
    ///
    /// # Safety
    /// `block` must be one of the walk's, and no other thread may have it.
    #[inline(always)]
    pub unsafe fn load(&mut self, block: &Matrices) -> Matrices {
        let (walk, mut staged) = (self.walk, *block);
        let mut buffer = self.buffer.as_mut_ptr();
        for operand in (0..walk.operands.count).filter(|&operand| walk.stages(operand)) {
            let (dtype, mut shape) =
                (walk.operands.dtypes[operand], [block.rows.len, block.columns.len]);
            let (wanted, is_read) = match walk.wanted {
                Wanted::Vectors(wanted) => (wanted, operand > 0 || !walk.operands.has_output),
                Wanted::Slices => (dtype, true),
            };
            // What is broadcast is converted once.
            if block.rows.steps[operand] == 0 {
                shape[0] = 1;
            }
            if block.columns.steps[operand] == 0 && matches!(walk.wanted, Wanted::Vectors(_)) {
                shape[1] = 1;
            }
            let step = |len: usize, stride: usize| if len > 1 { stride * wanted.size() } else { 0 };
            staged.first[operand] = buffer.cast();
            staged.rows.steps[operand] = step(shape[0], shape[1]) as isize;
            staged.columns.steps[operand] = step(shape[1], 1) as isize;
            buffer = buffer.wrapping_add(walk.staged_len());
            if is_read {
                // SAFETY: the caller vouches for the block, and each operand has a part of the buffer.
                let (source, target) = unsafe {
                    (view(block, operand, dtype, shape), view(&staged, operand, wanted, shape))
                };
                self.kernels.fetch(source, target);
            }
        }
        staged
    }

    /// Copies the output back, if it was staged.
    ///
    /// # Safety
    /// `staged` must be what the last [`load`](Self::load) made of `block`.
    #[inline]
    pub unsafe fn store(&mut self, staged: &Matrices, block: &Matrices) {
        if self.walk.stages(0) {
            assert!(self.walk.operands.has_output);
            let (dtype, shape) =
                (self.walk.operands.dtypes[0], [block.rows.len, block.columns.len]);
            let wanted =
                if let Wanted::Vectors(wanted) = self.walk.wanted { wanted } else { dtype };
            // SAFETY: the caller vouches for both, and the first operand is an output.
            let (source, target) =
                unsafe { (view(staged, 0, wanted, shape), view(block, 0, dtype, shape)) };
            self.kernels.copy(source, target);
        }
    }
}

/// # Safety
/// That corner of the operand must hold `dtype`, and may be borrowed as `B` is.
unsafe fn view<B>(block: &Matrices, operand: usize, dtype: DType, shape: [usize; 2]) -> Strided<B> {
    let strides =
        [&block.rows, &block.columns].map(|axis| axis.steps[operand] >> dtype.size().ilog2());
    let layout = Layout::from_axes(shape.into_iter().zip(strides));
    // SAFETY: the caller's contract is the same.
    unsafe { Strided::on::<Cpu>(block.first[operand], dtype, layout) }
}
