//! The direct path: a tile's rows are output pixels, and its columns output channels.

use bytemuck::cast_slice_mut;

use super::schedule::{Estimate, Schedule, block, boxes};
use super::segments::TapSegments;
use super::{Buffers, Format, Job, Method, Origin, Part, Planned};
use crate::cpu::conv::patches::{Order, Patches, memory_wait};
use crate::cpu::conv::tiling::Tiling;
use crate::cpu::gemm::Model;
use crate::cpu::grid::{Block, even_part, fill_block, pieces};
use crate::cpu::kernel::{
    Addend, FEW_TERMS, KLoop, Lists, Loop, MAX_ROWS, MatrixA, MatrixB, MatrixC, Nest, Prefetch,
    PrefetchQueue, Real, Rows, STREAMS, Segment, TileEpilogue,
};
use crate::cpu::path::Path;
use crate::lower::{CHANNEL, Correlation, GROUP, volume};
use crate::tensor::{RawMut, TensorDesc};

/// The output channels that pass through a buffer at a time, if tiles cannot store in the target.
const STAGED_COLUMNS: usize = 64;
/// The channels of the groups that a block takes together.
const GROUPED_CHANNELS: usize = 128;
/// With fewer pixels, a block could not pay for fetching the weights.
const LEAST_PIXELS: usize = 24;
/// A multiple of the height of every tile.
const MANY_ROWS: usize = 120;

pub(super) fn format(model: &Model, problem: &Correlation, origin: Origin) -> Format {
    let (kernel, terms) = (model.kernel_for(problem.inputs), problem.taps() * problem.inputs);
    // The width of a packed layer's panels must suit inputs of any size.
    let rows =
        if origin == Origin::Ready { MANY_ROWS } else { problem.pixels().clamp(1, MANY_ROWS) };
    let (nr, _) = kernel.best_nr([rows, problem.outputs, terms], 1);
    // With few terms the time goes on writing the target, which long rows suit.
    let is_wide = terms <= FEW_TERMS && problem.has_native_target();
    let width = if is_wide { even_part(problem.outputs, model.l2 / 256, nr) } else { nr };
    let kc = even_part(problem.inputs, model.l2 / 4 / (problem.taps() * width), kernel.kr);
    let mut format = Format::new((Path::Direct, Tiling::NONE), kernel, problem, [width, kc]);
    format.nr = nr;
    format
}

fn patches(model: &Model, problem: &Correlation, mut block: [usize; 6]) -> Patches {
    block[CHANNEL] = problem.inputs;
    Patches::unpadded(&problem.axes, &problem.source, model.dtype).unwrap_or_else(|| {
        Patches::staged(&problem.axes, block, Order::Channels { pitch: problem.inputs })
    })
}

/// The taps that one segment covers: a whole row of the kernel, if that is one run of memory.
fn merged_taps(problem: &Correlation, format: &Format, patches: &Patches) -> usize {
    let is_run = patches.tap_step(2) == Some(problem.inputs) && format.kc == problem.inputs;
    let [.., width] = problem.axes;
    if is_run && width.trimmed().1 == width { width.kernel } else { 1 }
}

/// Estimates a block of pixels that stays in the cache. If the weights do not stay there, it also
/// estimates a larger block, which fetches them less often.
pub(super) fn estimates(
    model: &Model,
    problem: &Correlation,
    format: &Format,
) -> impl Iterator<Item = Estimate> {
    let &Correlation { inputs, outputs, .. } = problem;
    let groups = even_part(problem.groups, GROUPED_CHANNELS / inputs.max(outputs), 1);
    let weights_stay = format.packed_len() / problem.groups < model.l2 / 2;
    // While the weights stay in the cache, a small block keeps the target's rows there too.
    let per_pixel = groups * (problem.spacing() * inputs + if weights_stay { outputs } else { 0 });
    // Rows that are evenly spaced need no table.
    let is_matrix = |view: TensorDesc| view.layout().is_row_major();
    let is_even = problem.is_pointwise() && is_matrix(problem.source) && is_matrix(problem.target);
    let most = if is_even { usize::MAX } else { MAX_ROWS };
    let cached = (model.l2 / 3 / per_pixel).clamp(LEAST_PIXELS, most);
    let largest = (16 * model.l2 / per_pixel).min(MAX_ROWS);
    let larger = (!weights_stay && largest.min(problem.pixels()) > cached).then_some(largest);
    let sizes = std::iter::once(cached).chain(larger);
    let blocks = sizes.map(move |it| block(fill_block(problem.extents(), it), groups, outputs));
    blocks.map(|block| estimate(model, problem, format, block))
}

fn estimate(model: &Model, problem: &Correlation, format: &Format, block: [usize; 6]) -> Estimate {
    let &Correlation { inputs, outputs, source, target, .. } = problem;
    let (patches, boxes) = (patches(model, problem, block), boxes(problem, &block));
    let (count, groups) = (boxes as f32 * problem.groups as f32, block[GROUP] as f32);
    let rows = problem.pixels().div_ceil(boxes);
    let is_channels_last = |view: &TensorDesc| view.strides()[CHANNEL] == 1;

    let copies_rows = problem.groups == 1 && source.can_join(3) && is_channels_last(&source);
    let run = if copies_rows { inputs * block[3] } else { inputs };
    let prepare = count / groups * patches.staging_cycles(model.copy(&source, CHANNEL, run));

    let taps = volume(problem.axes.map(|axis| axis.trimmed().1.kernel));
    let terms = taps * format.kc / format.kernel.kr;
    let segments = taps / merged_taps(problem, format, &patches);
    let product = format.kernel.cycles(format.nr, [rows, outputs, terms], segments);
    let products = inputs.div_ceil(format.kc) as f32 * product;
    let in_place = volume([rows, problem.spacing(), inputs]);
    let window = if patches.is_staged() { patches.group } else { in_place } as f32;
    let traffic = outputs.div_ceil(format.width) as f32 * model.revisit(window, 0.0);
    let store =
        if problem.has_native_target() { 0.0 } else { model.copy(&target, CHANNEL, outputs) };
    // Only a channels-last block is one range of memory, which the products prefetch.
    let exposed = |view: TensorDesc| {
        memory_wait(model, &view, usize::MAX) * if is_channels_last(&view) { 0.8 } else { 1.0 }
    };
    let work = count * (products + traffic + (rows * outputs) as f32 * store)
        + exposed(source)
        + exposed(target);
    Estimate { block, prepare, work, resident: window * groups }
}

pub(super) struct Direct {
    patches: Patches,
    segments: TapSegments,
    merged: usize,
    /// The output channels of a group that are computed between stores.
    span: usize,
    /// Whether so few rows use each weight that fetching the weights takes all the time, and they
    /// are best read as several streams.
    is_gemv: bool,
}

/// A block's patches, ready for its products.
struct Prepared<'a, A> {
    /// From the first group's first patch.
    data: &'a [A],
    group: usize,
    rows: Rows<'a>,
    terms: KLoop<'a>,
    queue: PrefetchQueue,
    segments: &'a mut [Segment],
}

pub fn new(model: &Model, problem: &Correlation, format: &Format, plan: &Schedule) -> Planned {
    let &Schedule { block, bands, .. } = plan;
    let [n, d, h, w, groups, outputs] = block;
    let (patches, is_native) = (patches(model, problem, block), problem.has_native_target());
    let merged = merged_taps(problem, format, &patches);
    let segments =
        TapSegments::new(problem, format, bands, &patches, merged, |a, b| Segment { a, b })?;
    let staged_span = STAGED_COLUMNS.next_multiple_of(format.width).min(outputs);
    let span = if is_native || groups > 1 { outputs } else { staged_span };
    let staged = if is_native { 0 } else { volume([n, d, h, w, groups, span]) };
    let buffers = [patches.buffer_len() / format.kernel.kr, staged, Lists::LEN, 0];
    let is_gemv = model.memory.needs_streams
        && problem.taps() == 1
        && problem.pixels() <= format.kernel.mr(format.nr)
        && format.origin == Origin::Ready
        && format.packed_len() > model.l2
        && format.kc <= STREAMS * MAX_ROWS;
    Ok((Method::Direct(Direct { patches, segments, merged, span, is_gemv }), buffers))
}

impl Direct {
    /// If the job has suspects, it computes only those.
    #[inline(never)]
    pub fn compute<A: Real>(&self, mut job: Job<A>, buffers: Buffers<A>, mut target: RawMut) {
        let ([buffer, staged, lists, _], window) = (buffers, job.window());
        let Job { kernels, output, block, .. } = job;
        let &Format { kernel, width, kc, .. } = job.panels.format;
        let mut flags = [false; MAX_ROWS];
        let wanted = job.suspects.map(|suspects| {
            flags.iter_mut().zip(suspects.among(&block)).for_each(|(flag, it)| *flag = it);
            &flags[..volume(block.len[..GROUP].iter().copied())]
        });
        if wanted.is_some_and(|wanted| !wanted.contains(&true)) {
            return;
        }
        let wanted = wanted.filter(|wanted| wanted.contains(&false));
        if !job.is_prepared {
            let buffer = (cast_slice_mut(buffer), kernel.operand);
            self.patches.stage_as(kernels, job.source, &window, buffer);
        }
        let (data, first) = self.patches.locate(job.source, &window, buffer);
        let patches = self.patches.in_groups(kernel.kr);
        let Lists { rows: [source_rows, target_rows], segments } = Lists::new(lists);
        let ahead = [job.upcoming_source(patches.axes()), Prefetch::of(&target).following()];
        let panels = block.len[GROUP] * block.len[CHANNEL].div_ceil(width);
        let mut prepared = Prepared {
            data: &data[first..],
            group: patches.group,
            rows: Rows::selected(patches.outputs(&block.len), wanted, source_rows),
            terms: self.segments.terms(&block),
            queue: PrefetchQueue::new(ahead, panels * job.inputs().div_ceil(kc)),
            segments,
        };
        for columns in pieces(block.range(CHANNEL), self.span) {
            let (part, target) = block.part(CHANNEL, columns, target.reborrow());
            output.in_tiles(kernels, &part, target, wanted, staged, |mut view, addend| {
                let sums = MatrixC::selected(&mut view, wanted, target_rows);
                self.multiply(&mut job, &mut prepared, &part, sums, addend);
            });
        }
    }

    /// Computes `part` into `sums`, a panel of weights at a time.
    fn multiply<A: Real>(
        &self,
        job: &mut Job<A>,
        prepared: &mut Prepared<A>,
        part: &Block,
        mut sums: MatrixC<A>,
        residual: Addend,
    ) {
        let &mut Prepared { data, rows, terms, .. } = prepared;
        let &Format { kernel, width, nr, kc, .. } = job.panels.format;
        let inputs = job.inputs();
        for (index, group) in part.range(GROUP).enumerate() {
            let data = &data[index * prepared.group..];
            for panel in pieces(part.range(CHANNEL), width) {
                let column = index * part.len[CHANNEL] + panel.start - part.start[CHANNEL];
                for channels in pieces(0..inputs, kc) {
                    let part = Part { group, outputs: panel.clone(), inputs: channels.clone() };
                    let (slot, [next, _]) = job.panels.slot(&part);
                    let len = self.merged * channels.len() / kernel.kr;
                    let (k, [a_step, b_step]) = if self.is_gemv && len.is_multiple_of(STREAMS) {
                        let each = len / STREAMS;
                        let loops =
                            [Loop::new(each, 1, width), Loop::new(STREAMS, each, each * width)];
                        KLoop::of(Nest::new(loops), prepared.segments)
                    } else {
                        (terms.with_len(len).fetching([next, prepared.queue.share()]), [1, width])
                    };
                    let a = kernel.packed(&data[channels.start / kernel.kr..]);
                    let (a, b) =
                        (MatrixA::new(a, rows, a_step), MatrixB::new(kernel.packed(slot), b_step));
                    let c = sums.columns(column..column + panel.len());
                    let addend = if channels.start == 0 { residual } else { Addend::C };
                    let epilogue = if channels.end == inputs {
                        job.output.epilogue(group * job.output.group_len + panel.start, addend)
                    } else {
                        TileEpilogue { addend, ..TileEpilogue::plain(false) }
                    };
                    kernel.multiply(nr, (a, b, k), c, epilogue);
                }
            }
        }
    }
}
