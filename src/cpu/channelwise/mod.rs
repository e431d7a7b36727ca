//! Elementwise formulas and sums over the channels of tensors of one shape, with any strides.
//!
//! The tensors are cut into matrices of channels by pixels. One that is not in the kernels' type,
//! or not contiguous the way that the first tensor is, passes through a buffer on the stack.
//! Nothing is allocated.

mod sums;

use std::ops::Range;

pub(super) use sums::{store, total};

use super::arena::with_buffer;
use super::grid::{Grid, block_of, even_part, pieces};
use super::info::CpuInfo;
use super::kernel::{Along, Formula, KernelTable, Real};
use super::parallel::WorkQueue;
use crate::tensor::{Layout, MAX_RANK, Raw, RawMut, Strided, TensorDesc};

/// The most channels that are handled at a time, which bounds the per-channel buffers.
pub(super) const SLAB: usize = 1024;
/// The most elements in a matrix that goes through a buffer.
const STAGED: usize = 4096;
/// The elements that a thread takes at a time.
const TASK: usize = 1 << 15;
/// Roughly what one element of one tensor costs to stream.
const CYCLES_PER_ELEMENT: f32 = 0.2;

/// A way to see each tensor as `(outer pixel axes..., rows, columns)`, with the channels on one of
/// the last two axes.
pub(super) struct Arrangement {
    cpu: CpuInfo,
    /// The pixel axes from slowest to fastest in the first tensor, then the channel axis.
    order: [usize; MAX_RANK],
    /// Which of the pixel axes, so ordered, join the next.
    joins: [bool; MAX_RANK],
    has_channels: bool,
    along: Along,
    channels: usize,
    pixels: usize,
}

impl Arrangement {
    /// With no channel axis, every element belongs to one channel.
    pub fn new(cpu: &CpuInfo, channel_axis: Option<usize>, layouts: &[&Layout]) -> Self {
        let lead = layouts[0];
        // The slowest axis stands in for a missing one if there is no room to add it.
        let channel_axis =
            channel_axis.or_else(|| lead.memory_order().next().filter(|_| lead.rank() == MAX_RANK));
        let mut order = [0; MAX_RANK];
        let pixel_axes = lead.memory_order().filter(|&axis| Some(axis) != channel_axis);
        order.iter_mut().zip(pixel_axes.chain(channel_axis)).for_each(|(slot, axis)| *slot = axis);
        let channels = channel_axis.map_or(1, |axis| lead.shape()[axis]);
        let mut arrangement = Self {
            cpu: *cpu,
            order,
            joins: [false; MAX_RANK],
            has_channels: channel_axis.is_some(),
            along: Along::Columns,
            channels,
            pixels: lead.len() / channels.max(1),
        };
        let pixel_rank = lead.rank() - usize::from(arrangement.has_channels);
        let desc = |layout: &Layout| TensorDesc::of(crate::element::DType::F32, *layout);
        for axis in 0..pixel_rank.saturating_sub(1) {
            // Axes of length one come first, so neighbours that join in pairs join all together.
            let joins = |layout: &&Layout| {
                desc(layout).permute(order.into_iter().take(lead.rank())).can_join(axis)
            };
            arrangement.joins[axis] = layouts.iter().all(joins);
        }
        let arranged = arrangement.arrange(desc(lead));
        let mut axes = arranged.layout().axes().rev();
        let ((_, channel_stride), (run, pixel_stride)) =
            (axes.next().unwrap_or_default(), axes.next().unwrap_or_default());
        if channels < 4.min(run)
            || (run >= 16 && pixel_stride.unsigned_abs() < channel_stride.unsigned_abs())
        {
            arrangement.along = Along::Rows;
        }
        arrangement
    }

    /// The elements of each channel.
    pub fn pixels(&self) -> usize {
        self.pixels
    }

    /// The ranges of channels to handle in turn. If each is a run of memory, they are kept small
    /// enough for a second pass to find them in the cache.
    pub fn slabs(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let cached = 8 * self.cpu.l2_bytes / size_of::<f32>() / self.pixels.max(1);
        let most = if self.along == Along::Rows { cached.clamp(1, SLAB) } else { SLAB };
        pieces(0..self.channels, even_part(self.channels, most, 1))
    }

    /// The [`slabs`](Self::slabs), or none if they have no pixels and no results to store. An empty
    /// tensor may have more channels than could ever be visited.
    pub fn busy_slabs(&self, has_results: bool) -> impl Iterator<Item = Range<usize>> + use<> {
        let is_busy = has_results || self.pixels > 0;
        self.slabs().take_while(move |_| is_busy)
    }

    fn arrange<B>(&self, view: Strided<B>) -> Strided<B> {
        let rank = view.layout().rank();
        let mut view = view.permute(self.order.into_iter().take(rank));
        for axis in (0..rank).rev().filter(|&axis| self.joins[axis]) {
            view = view.join(axis);
        }
        if !self.has_channels {
            let end = view.layout().rank();
            view = view.insert(end);
        }
        if view.layout().rank() == 1 {
            view = view.insert(0);
        }
        let rank = view.layout().rank();
        match self.along {
            Along::Columns => view,
            Along::Rows => view.permute((0..rank - 2).chain([rank - 1, rank - 2])),
        }
    }

    fn channel_axis(&self, rank: usize) -> usize {
        rank - if self.along == Along::Columns { 1 } else { 2 }
    }

    fn slab_of<B>(&self, view: Strided<B>, slab: &Range<usize>) -> Strided<B> {
        let view = self.arrange(view);
        let axis = self.channel_axis(view.layout().rank());
        view.narrow(axis, slab.clone())
    }

    /// Applies `formula` to the channels in `slab`. An input that is `None` is the output, and the
    /// coefficients start at the slab's first channel.
    pub fn map<A: Real>(
        &self,
        slab: &Range<usize>,
        formula: Formula,
        inputs: [Option<Raw>; 2],
        coefficients: [&[A]; 4],
        output: RawMut,
    ) {
        let (kernels, table) = (self.cpu.kernels, self.cpu.table::<A>());
        let (inputs, output) = (
            inputs.map(|input| input.map(|input| self.slab_of(input, slab))),
            self.slab_of(output, slab),
        );
        let rank = output.layout().rank();
        let all_native =
            is_native::<A>(&output.as_raw()) && inputs.iter().flatten().all(is_native::<A>);
        let cycles = 3.0 * CYCLES_PER_ELEMENT * output.layout().len() as f32;
        let task = block_of(output.shape(), 0..rank, TASK);
        let matrix =
            block_of(&task[..rank], rank - 2..rank, if all_native { TASK } else { STAGED });
        let queue = WorkQueue::new([(output, &task[..rank])]);
        queue.run(cycles, |worker| {
            with_buffer::<A, _>(3 * STAGED, |buffers| {
                for (block, [mut output]) in worker {
                    let inputs = inputs.map(|input| input.map(|input| block.of(input)));
                    for piece in Grid::new(&block.len[..rank], &matrix[..rank]).blocks() {
                        let [a, b, y] = thirds(buffers);
                        let axis = self.channel_axis(rank);
                        let coefficients = coefficients
                            .map(|values| &values[block.start[axis] + piece.start[axis]..]);
                        let [first, second] =
                            inputs.map(|input| input.map(|input| last_two(piece.of(input))));
                        let first = first.map(|input| native(kernels, input, a));
                        let second = if formula.is_binary() {
                            second.map(|input| native(kernels, input, b))
                        } else {
                            first
                        };
                        let output = last_two(piece.of(output.reborrow()));
                        if is_native::<A>(&output.as_raw()) {
                            table.map(formula, self.along, [first, second], coefficients, output);
                            continue;
                        }
                        let mut staged = RawMut::dense(y, output.shape());
                        if first.is_none() || second.is_none() {
                            kernels.copy(output.as_raw(), staged.reborrow());
                        }
                        table.map(
                            formula,
                            self.along,
                            [first, second],
                            coefficients,
                            staged.reborrow(),
                        );
                        kernels.copy(staged.as_raw(), output);
                    }
                }
            });
        });
    }
}

/// Copies a whole tensor, on as many threads as pay.
pub(super) fn copy(kernels: &KernelTable, source: Raw, target: RawMut) {
    let (rank, layout) = (target.layout().rank(), *target.layout());
    let task = block_of(layout.shape(), layout.memory_order(), 4 * TASK);
    let queue = WorkQueue::new([(target, &task[..rank])]);
    queue.run(2.0 * CYCLES_PER_ELEMENT * layout.len() as f32, |worker| {
        for (block, [target]) in worker {
            kernels.copy(block.of(source), target);
        }
    });
}

/// The values of a slab's channels as `A`, or `default` for each if there is no tensor.
pub(super) fn load<'a, A: Real>(
    kernels: &KernelTable,
    tensor: Option<Raw>,
    slab: &Range<usize>,
    default: A,
    buffer: &'a mut [A],
) -> &'a mut [A] {
    let values = &mut buffer[..slab.len()];
    match tensor {
        Some(tensor) => {
            kernels.copy(tensor.narrow(0, slab.clone()), RawMut::dense(values, &[slab.len()]))
        }
        None => values.fill(default),
    }
    values
}

/// `N` buffers with room for a value for each channel of a slab.
pub(super) fn per_channel<T, const N: usize>(buffer: &mut [T]) -> [&mut [T]; N] {
    let mut parts = buffer.chunks_exact_mut(SLAB);
    std::array::from_fn(|_| parts.next().expect("the buffer is long enough"))
}

fn thirds<A>(buffer: &mut [A]) -> [&mut [A]; 3] {
    buffer
        .get_disjoint_mut([0, 1, 2].map(|i| i * STAGED..(i + 1) * STAGED))
        .expect("the buffer is long enough")
}

/// Drops the leading axes, which are one long.
fn last_two<B>(mut view: Strided<B>) -> Strided<B> {
    while view.layout().rank() > 2 {
        view = view.index(0, 0);
    }
    view
}

fn is_native<A: Real>(view: &Raw) -> bool {
    view.is_contiguous(view.layout().rank() - 1, A::DTYPE)
}

/// `matrix` as the kernels need it: itself, or a copy in `buffer`.
pub(super) fn native<'a, A: Real>(
    kernels: &KernelTable,
    matrix: Raw<'a>,
    buffer: &'a mut [A],
) -> Raw<'a> {
    if is_native::<A>(&matrix) {
        return matrix;
    }
    kernels.copy(matrix, RawMut::dense(buffer, matrix.shape()));
    Raw::of(buffer, Layout::dense(matrix.shape()))
}
