//! The backward pass, which computes the weights again.
//!
//! A task is one head of the keys. If those are too few for the threads, the keys' gradients and the
//! queries' are tasks apart, at the cost of two more products. Each sum has the same order either way.

use std::ops::Range;

use super::{Blocking, Staged, matrix};
use crate::backend::{AttentionBackward, Update};
use crate::cpu::gemm::{carve, carved_len, odd_lines};
use crate::cpu::grid::{Block, even_part, pieces};
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::{KLoop, MatrixA, MatrixB, MatrixC, Real, Rows, Segment, TileEpilogue};
use crate::cpu::parallel::{WorkQueue, threads_for};
use crate::device::Contents;
use crate::error::Result;
use crate::lower::volume;
use crate::tensor::{HostBuffer, RawMut};

/// So many queries keep a block's weights and their gradients in the cache.
const QUERIES: usize = 128;

/// One thread's means to compute gradients.
struct Task<'a, A> {
    blocking: Blocking<'a>,
    job: &'a AttentionBackward<'a>,
    /// In panels: the queries, `dy`, the queries' gradients, the statistics, the weights and the
    /// gradients of the scores.
    panels: [&'a mut [A]; 6],
    /// By rows: the queries, `dy`, the keys and the values.
    staged: [&'a mut [A]; 4],
    /// By rows, the gradients of all the task's keys and values.
    sums: [&'a mut [A]; 2],
    spare: &'a mut [A],
}

pub(in crate::cpu) fn backward<A: Real>(
    cpu: &CpuInfo,
    job: &AttentionBackward,
    [dquery, dkey, dvalue]: [RawMut; 3],
) -> Result<()> {
    let blocking = Blocking::new(cpu, &job.forward, QUERIES);
    let (Blocking { nr, queries, keys, .. }, cycles) = (blocking, blocking.cycles(5));
    let (&[batch, heads, _, len, size], width) = (dkey.shape(), dvalue.shape()[4]) else {
        unreachable!("it has five axes")
    };
    let (heads, threads) = (batch * heads, threads_for(cycles));
    let is_whole = 5 * heads.next_multiple_of(threads) <= 7 * heads && len > 0;
    let span = if is_whole {
        len
    } else {
        even_part(len, len.div_ceil((4 * threads).div_ceil(heads)), keys)
    };
    let staged = |rows, columns| Staged::<A>::len(rows, columns);
    let panels = [size, width, size, 3, keys, keys].map(|rows| volume([rows, queries]));
    let by_rows =
        [staged(queries, size), staged(queries, width), staged(keys, size), staged(keys, width)];
    let rest = [staged(span, size), staged(span, width), volume([keys.max(width), nr])];
    let each = carved_len(&[carved_len(&panels), carved_len(&by_rows), carved_len(&rest)]);
    let mut scratch =
        HostBuffer::new(volume([threads, each, size_of::<A>()]), Contents::Leftovers)?;
    let scratch = scratch.elements_mut::<A>();
    let run = |block: &Block,
               dquery: Option<RawMut>,
               others: Option<[RawMut; 2]>,
               mut scratch: &mut [A]| {
        let (panels, staged, [dkey, dvalue, spare]) =
            (carve(&mut scratch, panels), carve(&mut scratch, by_rows), carve(&mut scratch, rest));
        Task { blocking, job, panels, staged, sums: [dkey, dvalue], spare }
            .run(block, dquery, others);
    };
    let (whole, of_keys) =
        ([1, 1, usize::MAX, usize::MAX, usize::MAX], [1, 1, 1, span, usize::MAX]);
    if is_whole {
        WorkQueue::new([dquery, dkey, dvalue].map(|it| (it, &whole[..]))).run_with(
            cycles,
            scratch,
            each,
            |worker, scratch| {
                worker.for_each(|(block, [dquery, others @ ..])| {
                    run(&block, Some(dquery), Some(others), scratch)
                });
            },
        );
        return Ok(());
    }
    WorkQueue::new([dkey, dvalue].map(|it| (it, &of_keys[..]))).run_with(
        cycles,
        scratch,
        each,
        |worker, scratch| {
            worker.for_each(|(block, others)| run(&block, None, Some(others), scratch));
        },
    );
    WorkQueue::new([(dquery, &[1, 1, 1, queries, usize::MAX][..])]).run_with(
        cycles,
        scratch,
        each,
        |worker, scratch| {
            worker.for_each(|(block, [dquery])| run(&block, Some(dquery), None, scratch));
        },
    );
    Ok(())
}

impl<A: Real> Task<'_, A> {
    /// `block` is that of `dquery` if there is one, and otherwise that of the `others`.
    fn run(&mut self, block: &Block, mut dquery: Option<RawMut>, others: Option<[RawMut; 2]>) {
        let (job, [batch, head, ..]) = (self.blocking.job, block.start);
        let [sharers, queries, keys] = match dquery {
            Some(_) => [block.range(2), block.range(3), 0..job.key.shape()[3]],
            None => [0..job.query.shape()[2], 0..job.query.shape()[3], block.range(3)],
        };
        if others.is_some() {
            self.sums.iter_mut().for_each(|sums| sums.fill(A::zero()));
        }
        for (index, sharer) in sharers.enumerate() {
            for rows in pieces(queries.clone(), self.blocking.queries) {
                let own = rows.start - queries.start..rows.end - queries.start;
                let dquery =
                    dquery.as_mut().map(|it| matrix(it.reborrow(), [0, 0, index]).narrow(0, own));
                self.add_queries(
                    [batch, head, sharer],
                    [rows, keys.clone()],
                    dquery,
                    others.is_some(),
                );
            }
        }
        for ((sums, target), scale) in
            self.sums.iter_mut().zip(others.into_iter().flatten()).zip([job.scale, 1.0])
        {
            let sums = Staged::view(sums, [keys.len(), target.shape()[4]]);
            self.blocking.kernels.update(
                sums.as_raw(),
                matrix(target, [0; 3]),
                Update { scale, accumulate: false },
            );
        }
    }

    /// Takes a block of queries through some keys.
    fn add_queries(
        &mut self,
        head: [usize; 3],
        [queries, keys]: [Range<usize>; 2],
        dquery: Option<RawMut>,
        has_others: bool,
    ) {
        let (blocking @ Blocking { kernels, job, nr, .. }, table) =
            (self.blocking, A::table(self.blocking.kernels));
        if dquery.is_none() && blocking.visible(keys.clone(), &queries).is_empty() {
            return;
        }
        self.prepare(head, queries.clone());
        let ([packed, packed_dy, gradients, statistics, weights, dscores], [query, dy, key, value]) =
            (&mut self.panels, &mut self.staged);
        let own = |view| matrix(view, head).narrow(0, queries.clone());
        let by_rows = has_others.then(|| {
            [
                Staged::new(kernels, own(job.query), query),
                Staged::new(kernels, own(self.job.dy), dy),
            ]
        });
        let [query_len, dy_len, scores_len] =
            [job.query.shape()[4], job.value.shape()[4], blocking.keys].map(|it| it * nr);
        for block in pieces(keys.clone(), blocking.keys)
            .map(|it| blocking.visible(it, &queries))
            .take_while(|it| !it.is_empty())
        {
            let key = Staged::new(kernels, matrix(job.key, head).narrow(0, block.clone()), key);
            let value =
                Staged::new(kernels, matrix(job.value, head).narrow(0, block.clone()), value);
            // The panels that see any of the block, as terms of the keys' gradients.
            let (mut segments, mut count) = ([Segment::default(); QUERIES / 2], 0);
            for (index, panel) in pieces(queries.clone(), nr).enumerate() {
                let seen = blocking.visible(block.clone(), &panel);
                if seen.is_empty() {
                    continue;
                }
                let [(weights, unseen), (dscores, also_unseen)] = [&mut **weights, &mut **dscores]
                    .map(|it| {
                        it[index * scores_len..][..block.len() * nr].split_at_mut(seen.len() * nr)
                    });
                [unseen, also_unseen].into_iter().for_each(|it| it.fill(A::zero()));
                blocking.score(
                    (head, panel.clone(), seen.clone()),
                    (key, &packed[index * query_len..]),
                    weights,
                    self.spare,
                );
                blocking.multiply(
                    value.by_rows(seen.len()),
                    &packed_dy[index * dy_len..],
                    dscores,
                    false,
                );
                table.differentiate(weights, dscores, &mut statistics[3 * index * nr..][..3 * nr]);
                if dquery.is_some() {
                    blocking.multiply(
                        key.by_columns(seen.len()),
                        dscores,
                        &mut gradients[index * query_len..][..query_len],
                        true,
                    );
                }
                (segments[count], count) =
                    (Segment { a: index * scores_len, b: index * nr }, count + 1);
            }
            for ((sums, factors), rows) in self
                .sums
                .iter_mut()
                .zip([&**dscores, &**weights])
                .zip(by_rows.into_iter().flatten())
            {
                let sums = &mut sums[Staged::<A>::len(block.start - keys.start, rows.columns)..];
                blocking.add_products(
                    (factors, block.len()),
                    (&segments[..count], queries.len()),
                    rows,
                    sums,
                );
            }
        }
        if let Some(mut dquery) = dquery {
            let scale = A::narrow(job.scale);
            gradients.iter_mut().for_each(|it| *it = *it * scale);
            for (index, panel) in pieces(0..queries.len(), nr).enumerate() {
                blocking
                    .unpack(&gradients[index * query_len..], dquery.reborrow().narrow(0, panel));
            }
        }
    }

    /// Fills the panels that belong to the queries alone.
    fn prepare(&mut self, head: [usize; 3], queries: Range<usize>) {
        let (blocking, nr, [packed, packed_dy, gradients, statistics, ..]) =
            (self.blocking, self.blocking.nr, &mut self.panels);
        let [query, dy, y, saved] =
            [blocking.job.query, self.job.dy, self.job.y, self.job.statistics]
                .map(|it| matrix(it, head).narrow(0, queries.clone()));
        blocking.pack(query, blocking.job.scale, packed);
        blocking.pack(dy, 1.0, packed_dy);
        gradients.fill(A::zero());
        let len = dy.shape()[1] * nr;
        for ((index, panel), statistics) in
            pieces(0..queries.len(), nr).enumerate().zip(statistics.chunks_mut(3 * nr))
        {
            let (statistics, along) = statistics.split_at_mut(2 * nr);
            blocking.pack(saved.narrow(0, panel.clone()), 1.0, statistics);
            blocking.pack(y.narrow(0, panel), 1.0, self.spare);
            along.fill(A::zero());
            for (y, dy) in self.spare[..len].chunks(nr).zip(packed_dy[index * len..].chunks(nr)) {
                along
                    .iter_mut()
                    .zip(y.iter().zip(dy))
                    .for_each(|(along, (&y, &dy))| *along = *along + y * dy);
            }
        }
    }
}

impl Blocking<'_> {
    /// Adds to each key's row of `sums` its `factors` times the `rows` of so many `queries`. A segment
    /// gives a panel of the factors, and its first query.
    fn add_products<A: Real>(
        &self,
        (factors, keys): (&[A], usize),
        (panels, queries): (&[Segment], usize),
        rows: Staged<A>,
        sums: &mut [A],
    ) {
        let (pitch, mut segments) = (odd_lines(rows.columns), [Segment::default(); QUERIES / 2]);
        segments
            .iter_mut()
            .zip(panels)
            .for_each(|(it, panel)| *it = Segment { b: panel.b * pitch, ..*panel });
        let (nr, _) = self.kernel.best_nr([keys, rows.columns, queries], panels.len());
        let (whole, last) = segments[..panels.len()]
            .split_at(panels.len() - usize::from(!queries.is_multiple_of(self.nr)));
        for (segments, len) in
            [(whole, self.nr), (last, queries % self.nr)].into_iter().filter(|it| !it.0.is_empty())
        {
            let (a, b) = (
                MatrixA::new(factors, Rows::strided(keys, self.nr), 1),
                MatrixB::new(rows.data, pitch),
            );
            let c = MatrixC::in_slice(sums, Rows::strided(keys, pitch), rows.columns);
            self.kernel.multiply(
                nr,
                (a, b, KLoop::new(segments, len)),
                c,
                TileEpilogue::plain(true),
            );
        }
    }
}
