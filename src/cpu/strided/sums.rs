//! Sums over each channel. Kernels sum small matrices, and their results are combined in `f64`.
//! The pixels are divided into parts by shape alone, and the parts are combined in order.

use std::ops::Range;

use monokern_formulas::{Sum, Terms};

use super::walk::{Walk, Wanted};
use super::{Operands, TASK};
use crate::backend::Update;
use crate::cpu::arena::{with_buffer, with_buffers};
use crate::cpu::grid::{even_part, pieces};
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::{Along, Axis, MAX_OPERANDS, Real};
use crate::cpu::parallel::WorkQueue;
use crate::device::Cpu;
use crate::tensor::{Layout, Nest, Raw, RawMut};

/// The most channels that are handled at a time, which bounds the per-channel buffers.
pub(in crate::cpu) const SLAB: usize = 1024;
/// Room for every part's results.
const PARTIALS: usize = 8 * SLAB + 4 * MOST_PARTS;
const MOST_PARTS: usize = 64;
/// No running sum in a kernel takes more terms than this.
const MOST_TERMS: usize = 256;

/// For each of some channels, two numbers.
type Pairs<'a> = [&'a mut [f64]; 2];

impl CpuInfo {
    /// Sums `terms` over every axis but the `kept` ones, which are the axes of `outputs`.
    pub fn sum<A: Real>(
        &self,
        terms: Terms,
        inputs: &[Raw],
        kept: Range<usize>,
        outputs: [Option<RawMut>; 2],
        update: Update,
    ) {
        assert!(inputs.len() == terms.inputs() + terms.parameters());
        let operands = &mut Operands::reading(&inputs[0]);
        inputs[1..].iter().for_each(|input| _ = operands.and(input));
        // The outputs join the loops, but no kernel sees them.
        outputs.iter().flatten().for_each(|output| operands.push(output, kept.start));
        let (targets, mut outer) = (inputs.len()..operands.count, Nest::NONE);
        operands.sort_into(&mut outer, &kept, true);
        operands.count = inputs.len();
        let channels = outer.pop();
        let slab_len = even_part(channels.len, SLAB, 1);
        with_buffers(slab_len, |[first, second]: Pairs| {
            outer.for_each(|offsets| {
                for slab in pieces(0..channels.len, slab_len) {
                    let (mut start, len) = (offsets, slab.len());
                    channels.advance(&mut start, slab.start as isize);
                    let (slab, results) =
                        (Axis { len, ..channels }, [&mut first[..len], &mut second[..len]]);
                    self.sum_slab::<A>(Sum::Of(terms), operands, &kept, (slab, start), results);
                    let wanted = [&*first, &*second].into_iter().zip(&outputs);
                    for ((sums, _), i) in wanted.filter(|(_, it)| it.is_some()).zip(targets.clone())
                    {
                        let (address, dtype) =
                            (operands.first[i].wrapping_offset(start[i]), operands.dtypes[i]);
                        let layout =
                            Layout::from_axes([(len, slab.steps[i] / dtype.size() as isize)]);
                        // SAFETY: the loops visit each element of the output once.
                        let target = unsafe { RawMut::on::<Cpu>(address, dtype, layout) };
                        self.kernels.update(Raw::flat(&sums[..len]), target, update);
                    }
                }
            });
        });
    }

    /// Stores batch norm's `sum` for each index of axis 1, of which there is at most a slab. For
    /// moments, the one operand is `x`, and the results are the mean and the sum of squares about it.
    pub fn sum_channels<A: Real>(&self, sum: Sum, operands: &Operands, results: Pairs) {
        assert!(matches!((sum, operands.count), (Sum::Moments, 1) | (Sum::Correlation, 3)));
        self.sum_slab::<A>(sum, operands, &(1..2), (operands.axes[1], [0; MAX_OPERANDS]), results);
    }

    /// Sums over every axis but the `kept` ones, for some `channels` whose first is at `start`.
    fn sum_slab<A: Real>(
        &self,
        sum: Sum,
        operands: &Operands,
        kept: &Range<usize>,
        (channels, start): (Axis, [isize; MAX_OPERANDS]),
        [first, second]: Pairs,
    ) {
        let mut pixels = Nest::NONE;
        operands.sort_into(&mut pixels, kept, false);
        let count = pixels.count();
        if count == 0 {
            return [first, second].into_iter().for_each(|sums| sums.fill(0.0));
        }
        let (run, wanted) = (pixels.pop(), Wanted::Vectors(A::DTYPE));
        let is_planar = run.len >= 16 && run.steps[0].abs() < channels.steps[0].abs();
        let along =
            if is_planar || channels.len < run.len.min(4) { Along::Rows } else { Along::Columns };
        let (mut walk, widest);
        if along == Along::Rows {
            walk = Walk::new(operands, wanted, (channels, &Nest::NONE), (run, &pixels));
            widest = 2 * self.table::<A>().lanes * MOST_TERMS;
        } else {
            walk = Walk::new(operands, wanted, (run, &pixels), (channels, &Nest::NONE));
            widest = walk.room(TASK) / 64;
        }
        walk.start = start;
        walk.cut([MOST_TERMS, widest], TASK);
        let (width, columns, blocks) = match along {
            Along::Rows => (walk.height, walk.bands(), walk.pieces()),
            Along::Columns => (walk.width, walk.pieces(), walk.bands()),
        };
        let part = Part { cpu: self, sum, walk: &walk, along };
        if columns == 1 && count * width <= TASK {
            return part.sum::<A>(0, 0..blocks, &mut Totals::new(first, second));
        }

        let row = 2 * width + 1;
        let most = (PARTIALS / (row * columns)).min(MOST_PARTS).min((count * width).div_ceil(TASK));
        let parts = blocks.min(1 << most.ilog2());
        let cycles = 2.0 * super::CYCLES_PER_ELEMENT * count as f32 * channels.len as f32;
        with_buffer::<f64, _>(parts * columns * row, |partials| {
            let queue = WorkQueue::new([(
                RawMut::dense(partials, &[parts, columns, row]),
                &[1, 1, row][..],
            )]);
            queue.run(cycles, |worker| {
                for (task, [partial]) in worker {
                    let [index, column, ..] = task.start;
                    let partial: &mut [f64] = partial.into_dense_slice().expect("it is one row");
                    let (count, rows) = partial.split_last_mut().expect("it ends with a count");
                    let (len, (first, second)) =
                        (width.min(channels.len - column * width), rows.split_at_mut(width));
                    let mut totals = Totals::new(&mut first[..len], &mut second[..len]);
                    part.sum::<A>(
                        column,
                        index * blocks / parts..(index + 1) * blocks / parts,
                        &mut totals,
                    );
                    *count = totals.count;
                }
            });
            for (column, (first, second)) in
                first.chunks_mut(width).zip(second.chunks_mut(width)).enumerate()
            {
                let mut totals = Totals::new(first, second);
                for partial in partials.chunks(row).skip(column).step_by(columns) {
                    let pairs =
                        partial[..width].iter().copied().zip(partial[width..].iter().copied());
                    totals.merge(sum, partial[2 * width], pairs);
                }
            }
        });
    }
}

/// What the parts of one sum have in common.
struct Part<'a> {
    cpu: &'a CpuInfo,
    sum: Sum,
    walk: &'a Walk<'a>,
    along: Along,
}

impl Part<'_> {
    /// Adds some `blocks` of pixels to the totals of one `column` of channels.
    fn sum<A: Real>(&self, column: usize, blocks: Range<usize>, totals: &mut Totals) {
        let Self { cpu, sum, walk, along } = *self;
        let channels = totals.first.len();
        with_buffers(channels, |[centre, first, second]: [&mut [A]; 3]| {
            centre.fill(A::zero());
            walk.with_stage(cpu.kernels, |stage| {
                for index in blocks {
                    let (band, piece) =
                        if along == Along::Rows { (column, index) } else { (index, column) };
                    // SAFETY: the block is the walk's, and is only read.
                    let mut block = unsafe { stage.load(&walk.block(band, piece)) };
                    let count =
                        if along == Along::Rows { block.columns } else { block.rows }.len as f64;
                    let mut reduce = |centre: &[A], first: &mut [A], second: &mut [A]| {
                        if sum == Sum::Moments {
                            block.set_channels(1, centre, along);
                        }
                        first.fill(A::zero());
                        second.fill(A::zero());
                        // SAFETY: the block has each of the sum's operands as `A`.
                        unsafe { cpu.table::<A>().reduce(sum, along, &block, [first, second]) };
                    };
                    // Squares about the mean so far exceed those about the final mean by no more than
                    // merging adds, so nothing cancels. The first block has a pass to find a centre.
                    if sum == Sum::Moments && totals.count == 0.0 {
                        reduce(centre, first, second);
                        centre
                            .iter_mut()
                            .zip(&*first)
                            .for_each(|(centre, &sum)| *centre = sum / A::narrow(count));
                    }
                    reduce(centre, first, second);
                    let pairs = first.iter().zip(&*second).map(|(a, b)| (a.widen(), b.widen()));
                    if sum != Sum::Moments {
                        totals.merge(sum, count, pairs);
                        continue;
                    }
                    let share = count.recip();
                    let moments = pairs.zip(&*centre).map(|((sum, squares), centre)| {
                        (centre.widen() + sum * share, squares - sum * (sum * share))
                    });
                    totals.merge(sum, count, moments);
                    centre
                        .iter_mut()
                        .zip(&*totals.first)
                        .for_each(|(centre, &mean)| *centre = A::narrow(mean));
                }
            });
        });
    }
}

/// The two results of `count` pixels in each channel.
struct Totals<'a> {
    count: f64,
    first: &'a mut [f64],
    second: &'a mut [f64],
}

impl<'a> Totals<'a> {
    fn new(first: &'a mut [f64], second: &'a mut [f64]) -> Self {
        first.fill(0.0);
        second.fill(0.0);
        Self { count: 0.0, first, second }
    }

    /// Takes in the results of `count` more pixels. Only moments need more than addition.
    fn merge(&mut self, sum: Sum, count: f64, others: impl Iterator<Item = (f64, f64)>) {
        for ((first, second), other) in self.first.iter_mut().zip(&mut *self.second).zip(others) {
            [*first, *second] = match sum {
                Sum::Moments => {
                    pooled_moments([self.count, count], [*first, *second], other.into())
                }
                Sum::Of(_) | Sum::Correlation => [*first + other.0, *second + other.1],
            };
        }
        self.count += count;
    }
}

/// The mean and the sum of squared deviations of two sets of values together, by the update of
/// Chan, Golub and LeVeque.
#[inline]
pub(in crate::cpu) fn pooled_moments(
    [count, other_count]: [f64; 2],
    [mean, squares]: [f64; 2],
    [other_mean, other_squares]: [f64; 2],
) -> [f64; 2] {
    let (gap, share) = (other_mean - mean, other_count / (count + other_count));
    [mean + gap * share, squares + (other_squares + gap * (gap * (count * share)))]
}
