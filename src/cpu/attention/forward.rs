//! The forward pass. A task is a block of one head's queries.

use std::ops::Range;

use super::{Blocking, Staged, matrix};
use crate::backend::RawAttention;
use crate::cpu::gemm::{carve, carved_len};
use crate::cpu::grid::{even_part, pieces};
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::Real;
use crate::cpu::parallel::{WorkQueue, threads_for};
use crate::device::Contents;
use crate::error::Result;
use crate::lower::volume;
use crate::tensor::{HostBuffer, Raw, RawMut};

/// Enough queries to repay staging the keys and the values.
const QUERIES: usize = 256;

pub(in crate::cpu) fn forward<A: Real>(
    cpu: &CpuInfo,
    job: &RawAttention,
    statistics: Option<RawMut>,
    y: RawMut,
) -> Result<()> {
    let (mut blocking, [len, size], width) = (
        Blocking::new(cpu, job, QUERIES),
        [3, 4].map(|axis| job.query.shape()[axis]),
        y.shape()[4],
    );
    let (cycles, heads) = (blocking.cycles(2), volume(y.shape()[..3].iter().copied()));
    // Smaller blocks give the threads enough tasks, and change no sum.
    let threads = threads_for(cycles);
    let wanted = if threads == 1 { 1 } else { (4 * threads).div_ceil(heads) };
    blocking.queries = blocking.queries.min(even_part(len, len.div_ceil(wanted), blocking.nr));
    let Blocking { nr, queries, keys, .. } = blocking;
    let lens = [
        volume([queries, size]),
        volume([queries, width]),
        3 * queries,
        Staged::<A>::len(keys, size),
        Staged::<A>::len(keys, width),
        keys * nr,
        keys * nr,
    ];
    let each = carved_len(&lens);
    let mut scratch =
        HostBuffer::new(volume([threads, each, size_of::<A>()]), Contents::Leftovers)?;
    let (scratch, block) = (scratch.elements_mut::<A>(), [1, 1, 1, queries, usize::MAX]);
    let run = |start: &[usize], y: RawMut, statistics: Option<RawMut>, mut scratch: &mut [A]| {
        let (head, y) = ([start[0], start[1], start[2]], matrix(y, [0; 3]));
        let queries = start[3]..start[3] + y.shape()[0];
        blocking.attend(
            (head, queries),
            carve(&mut scratch, lens),
            y,
            statistics.map(|it| matrix(it, [0; 3])),
        );
    };
    match statistics {
        Some(statistics) => WorkQueue::new([(y, &block[..]), (statistics, &block[..])]).run_with(
            cycles,
            scratch,
            each,
            |worker, scratch| {
                worker.for_each(|(block, [y, statistics])| {
                    run(&block.start, y, Some(statistics), scratch)
                });
            },
        ),
        None => {
            WorkQueue::new([(y, &block[..])]).run_with(cycles, scratch, each, |worker, scratch| {
                worker.for_each(|(block, [y])| run(&block.start, y, None, scratch));
            })
        }
    }
    Ok(())
}

impl Blocking<'_> {
    fn attend<A: Real>(
        &self,
        (head, queries): ([usize; 3], Range<usize>),
        buffers: [&mut [A]; 7],
        mut y: RawMut,
        mut saved: Option<RawMut>,
    ) {
        let [packed, outputs, statistics, key, value, scores, spare] = buffers;
        let (&Self { job, nr, .. }, table) = (self, A::table(self.kernels));
        let [query, keys, values]: [Raw; 3] =
            [job.query, job.key, job.value].map(|it| matrix(it, head));
        let (query_len, output_len) = (query.shape()[1] * nr, y.shape()[1] * nr);
        self.pack(query.narrow(0, queries.clone()), job.scale, packed);
        outputs.fill(A::zero());
        for (row, values) in statistics.chunks_mut(nr).enumerate() {
            values.fill(if row % 3 == 0 { A::neg_infinity() } else { A::zero() });
        }
        for block in pieces(0..keys.shape()[0], self.keys)
            .map(|it| self.visible(it, &queries))
            .take_while(|it| !it.is_empty())
        {
            let key = Staged::new(self.kernels, keys.narrow(0, block.clone()), key);
            let value = Staged::new(self.kernels, values.narrow(0, block.clone()), value);
            for (index, panel) in pieces(queries.clone(), nr).enumerate() {
                let seen = self.visible(block.clone(), &panel);
                if seen.is_empty() {
                    continue;
                }
                let (scores, outputs) = (
                    &mut scores[..seen.len() * nr],
                    &mut outputs[index * output_len..][..output_len],
                );
                self.score(
                    (head, panel, seen.clone()),
                    (key, &packed[index * query_len..]),
                    scores,
                    spare,
                );
                table.soften(scores, outputs, &mut statistics[3 * index * nr..][..3 * nr]);
                self.multiply(value.by_columns(seen.len()), scores, outputs, true);
            }
        }
        for (index, panel) in pieces(0..queries.len(), nr).enumerate() {
            let (outputs, statistics) = (
                &mut outputs[index * output_len..][..output_len],
                &mut statistics[3 * index * nr..][..2 * nr],
            );
            // A query with no key has no sum.
            let inverses = &mut statistics[nr..];
            inverses
                .iter_mut()
                .for_each(|sum| *sum = if sum.is_zero() { *sum } else { sum.recip() });
            for row in outputs.chunks_mut(nr) {
                for (output, &inverse) in row.iter_mut().zip(&*inverses) {
                    *output = if inverse.is_zero() { inverse } else { *output * inverse };
                }
            }
            self.unpack(outputs, y.reborrow().narrow(0, panel.clone()));
            if let Some(saved) = &mut saved {
                self.unpack(statistics, saved.reborrow().narrow(0, panel));
            }
        }
    }
}
