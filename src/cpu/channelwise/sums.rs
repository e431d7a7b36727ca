//! Sums over each channel. Kernels sum small matrices, and their results are combined in `f64`.
//! The pixels are divided into parts by shape alone, and the parts are combined in order.

use std::ops::Range;

use super::{
    Arrangement, CYCLES_PER_ELEMENT, SLAB, STAGED, TASK, is_native, last_two, native, per_channel,
    thirds,
};
use crate::cpu::arena::with_buffer;
use crate::cpu::grid::{Grid, even_part, pieces};
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::{Along, Real, Sum};
use crate::cpu::parallel::WorkQueue;
use crate::cpu::partial::pooled_moments;
use crate::op::Update;
use crate::tensor::{Layout, MAX_RANK, Raw, RawMut};

/// Room for every part's results.
const PARTIALS: usize = 8 * SLAB + 64 * 4;
const MOST_PARTS: usize = 64;
/// No running sum in a kernel takes more terms than this.
const MOST_TERMS: usize = 256;

/// For each channel of a slab, two numbers.
pub(in crate::cpu) type Pairs<'a> = [&'a mut [f64]; 2];

/// The mean, and the sum of squared deviations from it, of `count` values in each channel.
struct Moments<'a> {
    count: f64,
    mean: &'a mut [f64],
    squares: &'a mut [f64],
}

impl Moments<'_> {
    /// Takes in `count` more values.
    fn merge(&mut self, count: f64, others: impl Iterator<Item = (f64, f64)>) {
        for ((mean, squares), (other_mean, other_squares)) in
            self.mean.iter_mut().zip(&mut *self.squares).zip(others)
        {
            [*mean, *squares] =
                pooled_moments([self.count, count], [*mean, *squares], [other_mean, other_squares]);
        }
        self.count += count;
    }
}

impl Arrangement {
    /// Stores the [`Sum`] of each channel of `slab` in `results`. For [`Sum::Moments`] the centre
    /// is the mean, and the results are the mean and the sum of squares about it.
    pub(in crate::cpu) fn reduce<A: Real>(
        &self,
        slab: &Range<usize>,
        sum: Sum,
        inputs: [Raw; 2],
        centres: &[A],
        results: Pairs,
    ) {
        let [first, second] = results.map(|results| &mut results[..slab.len()]);
        first.fill(0.0);
        second.fill(0.0);
        if self.pixels == 0 {
            return;
        }
        let inputs = inputs.map(|input| self.slab_of(input, slab));
        let (shape, rank) = (inputs[0].shape(), inputs[0].layout().rank());
        let matrix = self.summed_matrix::<A>(
            shape,
            if inputs.iter().all(is_native::<A>) { TASK } else { STAGED },
        );
        let axis = self.channel_axis(rank);
        let (width, mut one_slab) = (matrix[axis], matrix);
        one_slab[axis] = slab.len();
        let pixel_blocks = Grid::new(shape, &one_slab[..rank]);
        let (row, columns) = (2 * width + 1, slab.len().div_ceil(width));
        let most_parts =
            (PARTIALS / (row * columns)).min(MOST_PARTS).min((self.pixels * width).div_ceil(TASK));
        let parts = pixel_blocks.count().min(1 << most_parts.ilog2());
        let cycles = 2.0 * CYCLES_PER_ELEMENT * inputs[0].layout().len() as f32;

        with_buffer::<f64, _>(PARTIALS, |partials| {
            let queue = WorkQueue::new([(
                RawMut::dense(partials, &[parts, columns, row]),
                &[1, 1, row][..],
            )]);
            queue.run(cycles, |worker| {
                for (task, [partial]) in worker {
                    let [part, column, ..] = task.start;
                    let channels = column * width..slab.len().min((column + 1) * width);
                    let blocks = part * pixel_blocks.count() / parts
                        ..(part + 1) * pixel_blocks.count() / parts;
                    let matrices = blocks.map(|index| {
                        let block = pixel_blocks.block(index);
                        inputs.map(|input| last_two(block.of(input).narrow(axis, channels.clone())))
                    });
                    let partial = partial.into_dense_slice().expect("a partial is one row");
                    self.sum_part(sum, matrices, &centres[channels.clone()], partial);
                }
            });
            for (column, channels) in pieces(0..slab.len(), width).enumerate() {
                let mut total = Moments {
                    count: 0.0,
                    mean: &mut first[channels.clone()],
                    squares: &mut second[channels],
                };
                for partial in
                    partials.chunks(row).take(parts * columns).skip(column).step_by(columns)
                {
                    let pairs =
                        partial[..width].iter().copied().zip(partial[width..].iter().copied());
                    total.combine(sum, partial[2 * width], pairs);
                }
            }
        });
    }

    /// The shape of the matrices that kernels sum, of at most `most` elements.
    fn summed_matrix<A: Real>(&self, shape: &[usize], most: usize) -> [usize; MAX_RANK] {
        let (mut matrix, rank) = ([1; MAX_RANK], shape.len());
        let lanes = self.cpu.table::<A>().lanes;
        let (most_columns, most_rows) = match self.along {
            Along::Columns => (most / 64, MOST_TERMS),
            Along::Rows => (2 * lanes * MOST_TERMS, MOST_TERMS),
        };
        matrix[rank - 1] =
            even_part(shape[rank - 1], most_columns.min(most), 16).min(shape[rank - 1]);
        matrix[rank - 2] = even_part(shape[rank - 2], most_rows.min(most / matrix[rank - 1]), 1);
        matrix
    }

    /// Sums matrices that have the same channels into `partial`: two rows, then a count.
    fn sum_part<'a, A: Real>(
        &self,
        sum: Sum,
        matrices: impl Iterator<Item = [Raw<'a>; 2]>,
        centres: &[A],
        partial: &mut [f64],
    ) {
        let (kernels, table, channels) = (self.cpu.kernels, self.cpu.table::<A>(), centres.len());
        partial.fill(0.0);
        let (count, rows) = partial.split_last_mut().expect("a partial has a count");
        let (mean, squares) = rows.split_at_mut(rows.len() / 2);
        let mut total =
            Moments { count: 0.0, mean: &mut mean[..channels], squares: &mut squares[..channels] };
        with_buffer::<A, _>(3 * STAGED, |buffers| {
            let [a_buffer, b_buffer, rest] = thirds(buffers);
            let [centre, first, second] = per_channel(rest).map(|values| &mut values[..channels]);
            centre.copy_from_slice(centres);
            for [a, b] in matrices {
                let a = native(kernels, a, a_buffer);
                let b = if sum == Sum::Moments { a } else { native(kernels, b, b_buffer) };
                let count = (a.layout().len() / channels) as f64;
                // Squares about the mean so far exceed those about the final mean by no more than
                // merging adds, so nothing cancels. The first matrix has a pass to find a centre.
                let passes = if sum == Sum::Moments && total.count == 0.0 { 2 } else { 1 };
                for pass in 1..=passes {
                    first.fill(A::zero());
                    second.fill(A::zero());
                    table.reduce(sum, self.along, [a, b], centre, [first, second]);
                    if pass < passes {
                        centre
                            .iter_mut()
                            .zip(&*first)
                            .for_each(|(centre, &sum)| *centre = *centre + sum / A::narrow(count));
                    }
                }
                let pairs = first
                    .iter()
                    .zip(&*second)
                    .map(|(first, second)| (first.widen(), second.widen()));
                if sum != Sum::Moments {
                    total.combine(sum, count, pairs);
                    continue;
                }
                let share = count.recip();
                total.merge(
                    count,
                    pairs.zip(&*centre).map(|((sum, squares), centre)| {
                        (centre.widen() + sum * share, squares - sum * (sum * share))
                    }),
                );
                centre
                    .iter_mut()
                    .zip(&*total.mean)
                    .for_each(|(centre, &mean)| *centre = A::narrow(mean));
            }
        });
        *count = total.count;
    }
}

impl Moments<'_> {
    /// Takes in the results of `count` more values. Only moments need more than addition.
    fn combine(&mut self, sum: Sum, count: f64, others: impl Iterator<Item = (f64, f64)>) {
        if sum == Sum::Moments {
            return self.merge(count, others);
        }
        for ((first, second), other) in self.mean.iter_mut().zip(&mut *self.squares).zip(others) {
            (*first, *second) = (*first + other.0, *second + other.1);
        }
    }
}

/// Stores `values` in a slab of `target`, as `update` says, rounding once.
pub(in crate::cpu) fn store(
    cpu: &CpuInfo,
    values: &[f64],
    slab: &Range<usize>,
    target: RawMut,
    update: Update,
) {
    cpu.kernels.update(
        Raw::of(values, Layout::dense(&[slab.len()])),
        target.narrow(0, slab.clone()),
        update,
    );
}

/// Sums `tensor` over every axis but `axis`.
pub(in crate::cpu) fn total<A: Real>(
    cpu: &CpuInfo,
    tensor: Raw,
    axis: usize,
    mut totals: RawMut,
    update: Update,
) {
    let arrangement = Arrangement::new(cpu, Some(axis), &[tensor.layout()]);
    with_buffer::<f64, _>(2 * SLAB, |buffer| {
        let [sums, unused] = per_channel(buffer);
        for slab in arrangement.slabs() {
            arrangement.reduce(
                &slab,
                Sum::Correlation,
                [tensor; 2],
                &[A::zero(); SLAB],
                [sums, unused],
            );
            store(cpu, sums, &slab, totals.reborrow(), update);
        }
    });
}
