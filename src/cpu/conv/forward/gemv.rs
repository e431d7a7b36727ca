//! GEMV: paths for a few rows of a linear layer, which are as fast as reading the weights once.
//!
//! Packing would cost more than the product, so they are read where they lie. The *dot* path takes
//! weights that are contiguous along the inputs, and the *stream* path along the outputs. With no
//! weights at all, the *fill* path stores the epilogue of zero.

use super::schedule::{Estimate, Schedule, block, boxes};
use super::{Buffers, Format, Job, Method, Planned};
use crate::cpu::gemm::Model;
use crate::cpu::grid::{even_part, fill_block, pieces};
use crate::cpu::kernel::{KLoop, MatrixA, MatrixB, MatrixC, Real, Rows, TileEpilogue};
use crate::cpu::path::Path;
use crate::lower::{CHANNEL, Correlation, volume};
use crate::tensor::RawMut;

/// The most rows that share one pass over the weights.
const ROWS: usize = 12;
/// The rows of weights that the stream path reads side by side: few enough to be prefetched.
const STREAMS: usize = 16;
/// The most inputs of the stream path, which adds to one sum after each few.
const MOST_STREAMED: usize = STREAMS << 14;

pub(super) fn formats(
    model: &Model,
    problem: &Correlation,
    is_packed: bool,
) -> impl Iterator<Item = Format> {
    let weight = &problem.weight;
    let applies = |path| {
        problem.groups == 1
            && problem.taps() == 1
            && problem.is_pointwise()
            && (problem.pixels() <= 2 * ROWS || model.insists_on(path))
    };
    // A packed layer gains from this path only with 16-bit weights, which it need not widen.
    let dot = applies(Path::Dot)
        && weight.is_contiguous(CHANNEL, weight.dtype())
        && (!is_packed || weight.dtype() != model.dtype);
    let is_dense = weight.is_contiguous(1, model.dtype) && weight.is_dense(model.dtype);
    let stream = applies(Path::Stream)
        && !is_packed
        && is_dense
        && problem.inputs <= MOST_STREAMED
        && problem.outputs.is_multiple_of(model.lanes);
    let paths = [dot.then_some(Path::Dot), stream.then_some(Path::Stream)];
    paths.into_iter().flatten().map(|path| Format::unpacked(path, model))
}

pub(super) fn estimate(model: &Model, problem: &Correlation, format: &Format) -> Estimate {
    let &Correlation { inputs, outputs, .. } = problem;
    let most = if format.path == Path::Dot { 256 } else { model.l2 / 128 };
    let columns = even_part(outputs, most, format.width).min(outputs);
    let rows = if format.path == Path::Fill { 4096usize.div_ceil(columns) } else { ROWS };
    let block = block(fill_block(problem.extents(), rows), 1, columns);
    let (count, rows) = (boxes(problem, &block) as f32, volume(block[..4].iter().copied()));
    let (weights, sums) =
        (inputs as f32 * outputs as f32, rows as f32 * (problem.groups * outputs) as f32);
    let products = match format.path {
        Path::Dot => model.dot_products([rows, outputs, inputs]),
        Path::Stream => {
            inputs.div_ceil(STREAMS) as f32 * model.kernel.best_nr([rows, outputs, STREAMS], 1).1
        }
        _ => 0.0,
    };
    let stored = weights * problem.weight.dtype().size() as f32 / model.dtype.size() as f32;
    let work = products + model.revisit(stored, 0.0) + sums;
    let prepare = (rows * inputs) as f32 * model.copy(&problem.source, CHANNEL, inputs);
    Estimate { block, prepare: count * prepare, work: count * work, resident: 0.0 }
}

pub(super) struct Gemv {
    path: Path,
    nr: usize,
}

pub fn new(model: &Model, problem: &Correlation, format: &Format, plan: &Schedule) -> Planned {
    let rows = volume(plan.block[..4].iter().copied());
    let (nr, _) = model.kernel.best_nr([rows, plan.block[CHANNEL], STREAMS], 1);
    let buffers = [volume([rows, problem.inputs]), rows * plan.block[CHANNEL], 0, 0];
    Ok((Method::Gemv(Gemv { path: format.path, nr }), buffers))
}

impl Gemv {
    #[inline(never)]
    pub fn compute<A: Real>(&self, job: Job<A>, [x, sums, ..]: Buffers<A>, target: RawMut) {
        let (block, inputs, columns) = (job.block, job.inputs(), job.block.range(CHANNEL));
        let [n, d, h, w, ..] = block.len;
        let rows = n * d * h * w;
        if self.path != Path::Fill && !job.is_prepared {
            job.kernels
                .copy(job.window().of(job.source), RawMut::dense(x, &[n, d, h, w, 1, inputs]));
        }
        sums[..rows * columns.len()].fill(A::zero());
        if self.path == Path::Dot {
            let weights = job.panels.dense().index(0, 0).index(1, 0).index(1, 0).index(1, 0);
            let weights = weights.narrow(0, columns.clone());
            job.table.add_dot_products(&x[..rows * inputs], weights, sums, columns.len());
        } else if self.path == Path::Stream {
            let weights = job.panels.dense();
            let (step, weights) =
                (weights.shape()[1], weights.dense_slice::<A>().expect("the plan has checked"));
            for channels in pieces(0..inputs, STREAMS) {
                let a = MatrixA::new(&x[channels.start..], Rows::strided(rows, inputs), 1);
                let b = MatrixB::new(&weights[channels.start * step + columns.start..], step);
                let c = MatrixC::in_slice(sums, Rows::strided(rows, columns.len()), columns.len());
                let k = KLoop::run(channels.len());
                job.table.gemm.multiply(self.nr, (a, b, k), c, TileEpilogue::plain(true));
            }
        }
        job.output.store_pixels(job.kernels, &block, sums, [n, d, h, w, columns.len()], 0, target);
    }
}
