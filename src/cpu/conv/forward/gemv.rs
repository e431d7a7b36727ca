//! GEMV: paths for a linear layer with a few rows or a few outputs, which are as fast as reading the
//! larger operand once.
//!
//! Packing would cost more than the product, so it is read where it lies. The *dot* path takes
//! operands that are contiguous along the inputs, and the *stream* path weights that are so along
//! the outputs. With no weights at all, the *fill* path stores the epilogue of zero.

use super::schedule::{Estimate, Schedule, block, boxes};
use super::{Buffers, Format, Job, Method, Origin, Planned};
use crate::cpu::conv::patches::memory_wait;
use crate::cpu::gemm::Model;
use crate::cpu::grid::{even_part, fill_block, pieces};
use crate::cpu::kernel::{Lists, MatrixA, MatrixC, Real, Rows, STREAMS, streamed_together};
use crate::cpu::path::Path;
use crate::lower::{CHANNEL, Correlation, GROUP, volume};
use crate::tensor::{Layout, Raw, RawMut};

/// The most rows that share one pass over the weights.
const ROWS: usize = 12;
/// So few outputs that they fill little of a vector, and that their weights are quick to copy.
const FEW_OUTPUTS: usize = 8;
/// The inputs for which the weights of a few outputs are copied at a time.
const STAGED_INPUTS: usize = 1 << 13;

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
    // The stream path adds to one sum after each few inputs, so their number is limited.
    let stream = applies(Path::Stream)
        && !is_packed
        && weight.is_contiguous(1, weight.dtype())
        && problem.inputs <= streamed_together(problem.outputs) << 14;
    let paths = [dot.then_some(Path::Dot), stream.then_some(Path::Stream)];
    paths.into_iter().flatten().map(|path| Format::unpacked(path, model))
}

pub(super) fn estimate(model: &Model, problem: &Correlation, format: &Format) -> Estimate {
    let &Correlation { inputs, outputs, .. } = problem;
    let kind = Kind::of(problem, format);
    let (rows, most) = match kind {
        Kind::Fill => (4096usize.div_ceil(outputs.clamp(1, model.l2 / 128)), model.l2 / 128),
        Kind::FewRows => (ROWS, 256),
        Kind::FewOutputs => ((model.l2 / 4 / (inputs + outputs)).max(ROWS), outputs),
        // With few terms, it takes longer rows to repay starting a block.
        Kind::Stream(_) => (ROWS, model.l2 / 8 / inputs.min(STREAMS)),
    };
    let columns = even_part(outputs, most, format.width).min(outputs);
    let block = block(fill_block(problem.extents(), rows), 1, columns);
    let (count, rows) = (boxes(problem, &block) as f32, volume(block[..4].iter().copied()));
    let (weights, sums) =
        (inputs as f32 * outputs as f32, rows as f32 * (problem.groups * outputs) as f32);
    let products = match kind {
        Kind::Fill => 0.0,
        Kind::FewRows => model.dot_products([rows, outputs, inputs]),
        Kind::FewOutputs => model.dot_products([outputs, rows, inputs]),
        Kind::Stream(together) => model.streamed_products([rows, outputs, inputs], together),
    };
    let stored = weights * problem.weight.dtype().size() as f32 / model.dtype.size() as f32;
    let work = products + sums + model.revisit(stored, 0.0);
    let copy = if kind.reads_in_place(model, problem) {
        0.0
    } else {
        model.copy(&problem.source, CHANNEL, inputs)
    };
    let prepare =
        count * (rows * inputs) as f32 * copy + memory_wait(model, &problem.source, inputs);
    Estimate { block, prepare, work: count * work, resident: 0.0 }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Fill,
    /// Dot products, for which the weights stream by.
    FewRows,
    /// Dot products, for which the source does.
    FewOutputs,
    /// With the terms that are summed in a register.
    Stream(usize),
}

impl Kind {
    fn of(problem: &Correlation, format: &Format) -> Self {
        match format.path {
            Path::Dot if problem.outputs <= FEW_OUTPUTS => Self::FewOutputs,
            Path::Dot => Self::FewRows,
            Path::Stream => Self::Stream(streamed_together(problem.outputs)),
            _ => Self::Fill,
        }
    }

    /// Whether a block of the source is the dense matrix that the products need.
    fn reads_in_place(self, model: &Model, problem: &Correlation) -> bool {
        let is_usable = self == Self::FewOutputs || problem.source.dtype() == model.dtype;
        self == Self::Fill || is_usable && problem.source.layout().is_row_major()
    }
}

pub(super) struct Gemv {
    kind: Kind,
}

pub fn new(model: &Model, problem: &Correlation, format: &Format, plan: &Schedule) -> Planned {
    let (kind, &Correlation { inputs, weight, .. }) = (Kind::of(problem, format), problem);
    let (rows, columns) = (volume(plan.block[..4].iter().copied()), plan.block[CHANNEL]);
    let x = if kind.reads_in_place(model, problem) { 0 } else { volume([rows, inputs]) };
    let is_streamed = matches!(kind, Kind::Stream(_));
    let sums = if is_streamed && problem.has_native_target() { 0 } else { rows * columns };
    let is_usable = weight.dtype() == model.dtype && weight.layout().is_row_major();
    let stages_weights = kind == Kind::FewOutputs && !is_usable;
    let weights = if stages_weights { columns * inputs.min(STAGED_INPUTS) } else { 0 };
    Ok((Method::Gemv(Gemv { kind }), [x, sums, weights, if is_streamed { Lists::LEN } else { 0 }]))
}

impl Gemv {
    #[inline(never)]
    pub fn compute<A: Real>(&self, job: Job<A>, buffers: Buffers<A>, target: RawMut) {
        let ([copy, sums, staged, lists], Job { kernels, block, .. }) = (buffers, &job);
        let [n, d, h, w, _, outputs, ..] = block.len;
        let rows = n * d * h * w;
        if let Kind::Stream(together) = self.kind {
            let (x, weights) = operands(&job, copy);
            let multiply = |c: MatrixC<A>| {
                job.table.multiply_streamed(matrix::<A>(x), weights.permute([1, 0]), c, together);
            };
            if sums.is_empty() {
                let mut target = target.join(GROUP);
                multiply(MatrixC::of_view(&mut target, Lists::new(lists).rows[0]));
                return job.output.finish_in_place(kernels, block, target);
            }
            multiply(MatrixC::in_slice(sums, Rows::strided(rows, outputs), outputs));
        } else {
            sums[..rows * outputs].fill(A::zero());
        }
        if self.kind == Kind::FewRows {
            let (x, weights) = operands(&job, copy);
            job.table.add_dot_products(matrix::<A>(x), weights, (sums, [outputs, 1]));
        } else if self.kind == Kind::FewOutputs {
            add_few_outputs(&job, operands(&job, copy), staged, sums);
        }
        job.output.store_pixels(kernels, block, sums, [n, d, h, w, outputs], 0, target);
    }
}

/// A block's source and weights, each as rows of inputs. The source is dense, by way of `copy`
/// unless that is empty.
fn operands<'a, A: Real>(job: &'a Job<A>, copy: &'a mut [A]) -> (Raw<'a>, Raw<'a>) {
    let source = job.window().of(job.source);
    let layout = Layout::dense(&[source.layout().len() / job.inputs(), job.inputs()]);
    if !copy.is_empty() && !job.is_prepared {
        job.kernels.copy(source, RawMut::dense(copy, source.shape()));
    }
    let weights = job.panels.dense().index(0, 0).index(1, 0).index(1, 0).index(1, 0);
    let x = if copy.is_empty() { source.reshape(layout) } else { Raw::of(copy, layout) };
    (x, weights.narrow(0, job.block.range(CHANNEL)))
}

fn matrix<A: Real>(view: Raw) -> MatrixA {
    MatrixA::dense::<A>(view.dense_slice().expect("it is dense"), view.shape()[0], view.shape()[1])
}

/// Adds the products of the rows of `x` with `weights`, by way of `staged` unless that is empty.
fn add_few_outputs<A: Real>(
    job: &Job<A>,
    (x, weights): (Raw, Raw),
    staged: &mut [A],
    sums: &mut [A],
) {
    let (outputs, inputs) = (weights.shape()[0], job.inputs());
    if staged.is_empty() {
        return job.table.add_dot_products(matrix::<A>(weights), x, (sums, [1, outputs]));
    }
    for terms in pieces(0..inputs, STAGED_INPUTS) {
        let weights = weights.narrow(1, terms.clone());
        // Every block has all the outputs, so an only piece serves them all.
        if job.is_first || terms.len() < inputs {
            job.kernels.copy(weights, RawMut::dense(staged, weights.shape()));
        }
        let a = MatrixA::dense(staged, outputs, terms.len());
        job.table.add_dot_products(a, x.narrow(1, terms), (sums, [1, outputs]));
    }
}
