//! Fused attention, after "FlashAttention" by Dao and others: the scores of a block of queries and a
//! block of keys stay in the cache, so memory is linear in the lengths.
//!
//! Scores are computed transposed, in *panels* with a row for each key and a column for each of NR
//! queries. The keys and the values are then the microkernel's A, and the scores, as they lie, its B.

mod backward;
mod forward;

use std::ops::Range;

pub(super) use backward::backward;
pub(super) use forward::forward;

use super::gemm::{Model, odd_lines, pack_b};
use super::grid::{even_part, pieces};
use super::info::CpuInfo;
use super::kernel::{
    KLoop, KernelTable, MatrixA, MatrixB, MatrixC, Microkernel, Real, Rows, TileEpilogue,
};
use crate::backend::RawAttention;
use crate::tensor::{Layout, Raw, RawMut, Strided};

/// The most keys in a block. It alone decides the order of the forward pass's sums.
const MOST_KEYS: usize = 128;

/// How one call is cut, and what its tasks share.
#[derive(Clone, Copy)]
struct Blocking<'a> {
    kernels: &'static KernelTable,
    kernel: &'static Microkernel,
    job: &'a RawAttention<'a>,
    /// The queries of a panel, and those of a block.
    nr: usize,
    queries: usize,
    keys: usize,
}

/// A matrix in a buffer, whose rows are an odd number of cache lines apart.
#[derive(Clone, Copy)]
struct Staged<'a, A> {
    data: &'a [A],
    columns: usize,
}

impl<'a, A: Real> Staged<'a, A> {
    fn len(rows: usize, columns: usize) -> usize {
        rows.saturating_mul(odd_lines(columns))
    }

    /// The matrix that a buffer holds.
    fn view(data: &'a mut [A], [rows, columns]: [usize; 2]) -> RawMut<'a> {
        RawMut::dense(data, &[rows, odd_lines(columns)]).narrow(1, 0..columns)
    }

    fn new(kernels: &KernelTable, matrix: Raw, data: &'a mut [A]) -> Self {
        let columns = matrix.shape()[1];
        kernels.fetch(matrix, Staged::view(data, [matrix.shape()[0], columns]));
        Self { data, columns }
    }

    /// Its first `rows`, with the terms along them.
    fn by_rows(&self, rows: usize) -> (MatrixA<'a>, usize) {
        (MatrixA::new(self.data, Rows::strided(rows, odd_lines(self.columns)), 1), self.columns)
    }

    /// The transpose of the same.
    fn by_columns(&self, rows: usize) -> (MatrixA<'a>, usize) {
        (MatrixA::new(self.data, Rows::strided(self.columns, 1), odd_lines(self.columns)), rows)
    }
}

/// One matrix of a tensor, given its batch, the head of its keys and the head of its queries.
fn matrix<B>(view: Strided<B>, [batch, head, sharer]: [usize; 3]) -> Strided<B> {
    let sharer = sharer.min(view.shape()[2] - 1);
    view.index(0, batch).index(0, head).index(0, sharer)
}

impl<'a> Blocking<'a> {
    /// With blocks of about so many `queries`.
    fn new(cpu: &CpuInfo, job: &'a RawAttention<'a>, queries: usize) -> Self {
        let (kernel, &[.., len, size]) =
            (Model::new(cpu, job.query.dtype()).kernel, job.query.shape())
        else {
            unreachable!("it has five axes");
        };
        let keys = even_part(job.key.shape()[3], MOST_KEYS, 1);
        let (nr, _) = kernel.best_nr([keys, len.min(192), size], 1);
        Self { kernels: cpu.kernels, kernel, job, nr, queries: even_part(len, queries, nr), keys }
    }

    /// The cycles of so many products for each pair of a query and a key.
    fn cycles(&self, products: usize) -> f32 {
        let (query, [keys, size]) =
            (self.job.query.shape(), [3, 4].map(|axis| self.job.value.shape()[axis]));
        let pairs = query[..3].iter().product::<usize>() as f32
            * query[3].next_multiple_of(self.nr) as f32
            * keys as f32;
        pairs * (products * (query[4] + size) / 4 + 8) as f32 / self.kernel.lanes as f32
    }

    /// The part of `keys` that any of `queries` may see.
    fn visible(&self, keys: Range<usize>, queries: &Range<usize>) -> Range<usize> {
        keys.start..if self.job.is_causal {
            queries.end.clamp(keys.start, keys.end)
        } else {
            keys.end
        }
    }

    /// Packs the transpose of each panel's rows of `matrix`, times `scale`.
    fn pack<A: Real>(&self, matrix: Raw, scale: f64, panels: &mut [A]) {
        let (columns, len) = (matrix.shape()[1], matrix.shape()[1] * self.nr);
        for (index, rows) in pieces(0..matrix.shape()[0], self.nr).enumerate() {
            let panel = &mut panels[index * len..][..len];
            pack_b(
                (self.kernels, self.kernel),
                matrix.narrow(0, rows).transposed(),
                [columns, self.nr],
                panel,
                &mut [],
            );
            if scale != 1.0 {
                let scale = A::narrow(scale);
                panel.iter_mut().for_each(|it| *it = *it * scale);
            }
        }
    }

    /// The reverse for one panel, with no scale.
    fn unpack<A: Real>(&self, panel: &[A], matrix: RawMut) {
        let layout =
            Layout::from_axes([(matrix.shape()[0], 1), (matrix.shape()[1], self.nr as isize)]);
        self.kernels.copy(Raw::of(panel, layout), matrix);
    }

    /// Computes the panel `c = a · b`, or adds that to it.
    fn multiply<A: Real>(
        &self,
        (a, terms): (MatrixA, usize),
        b: &[A],
        c: &mut [A],
        accumulates: bool,
    ) {
        if terms == 0 || c.is_empty() {
            return if !accumulates {
                c.fill(A::zero())
            };
        }
        let c = MatrixC::in_slice(c, Rows::strided(c.len() / self.nr, self.nr), self.nr);
        self.kernel.multiply(
            self.nr,
            (a, MatrixB::new(b, self.nr), KLoop::run(terms)),
            c,
            TileEpilogue::plain(accumulates),
        );
    }

    /// Computes a panel of `scores`. Those that are masked are negative infinity.
    fn score<A: Real>(
        &self,
        (head, queries, keys): ([usize; 3], Range<usize>, Range<usize>),
        (key, query): (Staged<A>, &[A]),
        scores: &mut [A],
        spare: &mut [A],
    ) {
        let fetch = |view: Raw, panel: &mut [A]| {
            let part = matrix(view, head).narrow(0, queries.clone()).narrow(1, keys.clone());
            pack_b(
                (self.kernels, self.kernel),
                part.transposed(),
                [keys.len(), self.nr],
                panel,
                &mut [],
            );
        };
        self.job.bias.inspect(|&bias| fetch(bias, scores));
        self.multiply(key.by_rows(keys.len()), query, scores, self.job.bias.is_some());
        if let Some(mask) = self.job.mask {
            fetch(mask, spare);
            for (score, is_seen) in scores.iter_mut().zip(spare) {
                *score = if is_seen.is_zero() { A::neg_infinity() } else { *score };
            }
        }
        if self.job.is_causal {
            for key in keys.start.max(queries.start + 1)..keys.end {
                scores[(key - keys.start) * self.nr..][..key - queries.start]
                    .fill(A::neg_infinity());
            }
        }
    }
}
