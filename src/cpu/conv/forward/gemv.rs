//! GEMV: paths for a linear layer with a few rows or a few outputs, which are as fast as reading the
//! larger operand once.
//!
//! Packing would cost more than the product, so it is read where it lies. The *dot* path takes
//! operands that are contiguous along the inputs, and the *stream* path weights that are so along
//! the outputs. With no weights at all, the *fill* path stores the epilogue of zero.

use super::schedule::{Estimate, Schedule, block, boxes};
use super::{Buffers, Format, Job, Method, Origin, Planned};
use crate::cpu::conv::patches::memory_wait;
use crate::cpu::gemm::{CALL, Model};
use crate::cpu::grid::{even_part, fill_block};
use crate::cpu::kernel::{Real, STREAMS};
use crate::cpu::path::Path;
use crate::lower::{CHANNEL, Correlation, volume};
use crate::tensor::{Layout, Raw, RawMut};

/// The most rows that share one pass over the weights.
const ROWS: usize = 12;
/// So few outputs that they fill little of a vector, and that their weights are quick to copy.
const FEW_OUTPUTS: usize = 8;
/// The most inputs of the stream path, which adds to one sum after each few.
const MOST_STREAMED: usize = STREAMS << 14;

pub(super) fn formats(
    model: &Model,
    problem: &Correlation,
    origin: Origin,
) -> impl Iterator<Item = Format> {
    let (weight, is_packed) = (&problem.weight, origin == Origin::Ready);
    let is_linear = problem.groups == 1 && problem.is_pointwise();
    let applies = |path| is_linear && (problem.pixels() <= 2 * ROWS || model.insists_on(path));
    // A packed layer gains from few rows only with 16-bit weights, which it need not widen.
    let dot = applies(Path::Dot)
        && weight.is_contiguous(CHANNEL, weight.dtype())
        && (!is_packed || weight.dtype() != model.dtype)
        || is_linear && problem.outputs <= FEW_OUTPUTS;
    let stream = applies(Path::Stream)
        && !is_packed
        && weight.is_contiguous(1, weight.dtype())
        && problem.inputs <= MOST_STREAMED;
    let paths = [dot.then_some(Path::Dot), stream.then_some(Path::Stream)];
    paths.into_iter().flatten().map(|path| Format::unpacked(path, model))
}

pub(super) fn estimate(model: &Model, problem: &Correlation, format: &Format) -> Estimate {
    let &Correlation { inputs, outputs, .. } = problem;
    let most = if format.path == Path::Dot { 256 } else { model.l2 / 128 };
    let columns = even_part(outputs, most, format.width).min(outputs);
    let rows = match format.path {
        Path::Fill => 4096usize.div_ceil(columns),
        Path::Dot if outputs <= FEW_OUTPUTS => (model.l2 / 8 / inputs).clamp(ROWS, 1024),
        _ => ROWS,
    };
    let block = block(fill_block(problem.extents(), rows), 1, columns);
    let (count, rows) = (boxes(problem, &block) as f32, volume(block[..4].iter().copied()));
    let (weights, sums) =
        (inputs as f32 * outputs as f32, rows as f32 * (problem.groups * outputs) as f32);
    let products = match format.path {
        Path::Dot => model.dot_products([rows, outputs, inputs]),
        Path::Stream => {
            let vectors = model.padded(outputs) as f32 / model.lanes as f32;
            inputs as f32 * vectors * (rows as f32 * 0.6).max(1.0)
                + inputs.div_ceil(STREAMS) as f32 * CALL / 2.0
        }
        _ => 0.0,
    };
    let stored = weights * problem.weight.dtype().size() as f32 / model.dtype.size() as f32;
    let work = products + sums + model.revisit(stored, 0.0);
    let copy = if is_in_place(model, problem) {
        0.0
    } else {
        model.copy(&problem.source, CHANNEL, inputs)
    };
    let prepare =
        count * (rows * inputs) as f32 * copy + memory_wait(model, &problem.source, inputs);
    Estimate { block, prepare, work: count * work, resident: 0.0 }
}

/// Whether a block of the source is the dense matrix that the products need.
fn is_in_place(model: &Model, problem: &Correlation) -> bool {
    problem.inputs > 0
        && problem.source.dtype() == model.dtype
        && problem.source.layout().is_row_major()
}

pub(super) struct Gemv {
    path: Path,
    is_in_place: bool,
}

pub fn new(model: &Model, problem: &Correlation, format: &Format, plan: &Schedule) -> Planned {
    let rows = volume(plan.block[..4].iter().copied());
    let (is_in_place, columns) = (is_in_place(model, problem), plan.block[CHANNEL]);
    let x = if is_in_place { 0 } else { volume([rows, problem.inputs]) };
    let is_scattered = !problem.weight.is_contiguous(CHANNEL, problem.weight.dtype());
    let weights = if format.path == Path::Dot && is_scattered {
        volume([columns, problem.inputs])
    } else {
        0
    };
    Ok((Method::Gemv(Gemv { path: format.path, is_in_place }), [x, rows * columns, weights, 0]))
}

impl Gemv {
    #[inline(never)]
    pub fn compute<A: Real>(&self, job: Job<A>, [x, sums, staged, _]: Buffers<A>, target: RawMut) {
        let (block, inputs, columns) = (job.block, job.inputs(), job.block.range(CHANNEL));
        let [n, d, h, w, ..] = block.len;
        let (rows, source) = (n * d * h * w, || job.window().of(job.source));
        if self.path != Path::Fill && !self.is_in_place && !job.is_prepared {
            job.kernels.copy(source(), RawMut::dense(x, &[n, d, h, w, 1, inputs]));
        }
        let x = if self.is_in_place {
            source().dense_slice().expect("the plan has checked")
        } else {
            &*x
        };
        let sums = &mut sums[..rows * columns.len()];
        sums.fill(A::zero());
        if self.path != Path::Fill {
            let weights = job.panels.dense().index(0, 0).index(1, 0).index(1, 0).index(1, 0);
            let (x, weights) = (&x[..rows * inputs], weights.narrow(0, columns.clone()));
            match self.path {
                Path::Dot => dot(&job, x, weights, staged, sums),
                _ => job.table.add_streamed_products(x, weights.permute([1, 0]), sums),
            }
        }
        job.output.store_pixels(job.kernels, &block, sums, [n, d, h, w, columns.len()], 0, target);
    }
}

/// Adds the products with `weights`, by way of `staged` unless that is empty.
fn dot<A: Real>(job: &Job<A>, x: &[A], weights: Raw, staged: &mut [A], sums: &mut [A]) {
    let outputs = weights.shape()[0];
    if staged.is_empty() {
        return job.table.add_dot_products(x, weights, sums, outputs);
    }
    // They are few, so every block has all of them.
    if job.is_first {
        job.kernels.copy(weights, RawMut::dense(staged, weights.shape()));
    }
    job.table.add_dot_products(x, Raw::of(staged, Layout::dense(weights.shape())), sums, outputs);
}
