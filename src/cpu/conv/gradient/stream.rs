//! The stream path of the weight gradient, for a pointwise layer with a few inputs or a few outputs.
//!
//! It is as fast as reading the wider operand once, so that is read where it lies.

use super::{Blocking, Buffers, INPUTS_LAST, Job, Method, OUTPUTS_LAST, Planned};
use crate::cpu::conv::patches::{Order, Patches};
use crate::cpu::gemm::{CALL, LINE, Model};
use crate::cpu::grid::{Block, even_part, fill_block};
use crate::cpu::kernel::{MatrixA, MatrixC, Real, Rows, streamed_together};
use crate::cpu::path::Path;
use crate::lower::{CHANNEL, Correlation, GROUP, volume};
use crate::tensor::{Layout, Raw, RawMut};

/// The most channels of the narrower operand.
const FEW_CHANNELS: usize = 8;
/// With fewer pixels in a box, a long sum would lose its precision.
const LEAST_PIXELS: usize = 256;

/// Which of the source and the target is the narrower, and which the wider.
fn operands(problem: &Correlation) -> [usize; 2] {
    if problem.inputs < problem.outputs { [0, 1] } else { [1, 0] }
}

pub(super) fn blocking(model: &Model, problem: &Correlation) -> Option<Blocking> {
    let &Correlation { inputs, outputs, source, target, .. } = problem;
    let (few, many) = (inputs.min(outputs), inputs.max(outputs));
    let applies = (few <= FEW_CHANNELS || model.insists_on(Path::Stream))
        && problem.groups == 1
        && problem.is_pointwise()
        && [source, target].iter().all(|view| view.layout().is_row_major());
    if !applies {
        return None;
    }
    // A box stays in the cache, for the sums of the bias.
    let columns = even_part(many, model.l2 / 2 / LEAST_PIXELS, 4 * LINE).min(many);
    let pixels = (model.l2 / 4 / (few + columns)).clamp(LEAST_PIXELS, 4096);
    let pixels = fill_block(problem.extents(), pixels);
    let blocking = match operands(problem) {
        [0, _] => Blocking::new(pixels, [1, columns, few], OUTPUTS_LAST, false),
        _ => Blocking::new(pixels, [1, few, columns], INPUTS_LAST, false),
    };
    let product = |rows, columns| {
        model.streamed_products([rows, columns, volume(pixels)], streamed_together(many))
    };
    let each = product(few, columns) + product(1, blocking.channels[1]) + 8.0 * CALL;
    let count = volume([blocking.boxes(problem), problem.repeats, blocking.blocks(problem)]);
    let [source, target] = blocking.memory_waits(model, problem, usize::MAX);
    Some(Blocking { cycles: count as f32 * each + source + target, ..blocking })
}

pub(super) struct Stream {
    operands: [usize; 2],
    /// Where a box of the narrower one lies.
    narrow: Patches,
    together: usize,
}

pub fn new(model: &Model, problem: &Correlation, blocking: &Blocking) -> Planned {
    let ([n, d, h, w], [_, outputs, inputs]) = (blocking.pixels, blocking.channels);
    let (operands @ [a, b], views) = (operands(problem), [problem.source, problem.target]);
    let pitch = [inputs, outputs][a];
    let narrow = Patches::in_place(&problem.axes, &views[a], model.dtype).unwrap_or_else(|| {
        Patches::staged(&problem.axes, [n, d, h, w, 1, pitch], Order::Channels { pitch })
    });
    let together = streamed_together(views[b].shape()[CHANNEL]);
    let buffers = [narrow.buffer_len(), outputs * inputs, 0, 0, 0, 0];
    Ok((Method::Stream(Stream { operands, narrow, together }), buffers))
}

impl Stream {
    #[inline(never)]
    pub fn compute<A: Real>(&self, mut job: Job<A>, buffers: Buffers<A>, sums: RawMut) {
        let ([staged, products, ..], [a, b]) = (buffers, self.operands);
        // The axes become the narrower operand's channels and the wider one's.
        let sums = sums.index(0, 0).index(1, 0).index(1, 0).index(1, 0);
        let mut sums = sums.permute([b, a]);
        job.kernels.zero(sums.reborrow());
        let pitch = self.narrow.pixel.into_iter().rfind(|&step| step > 0).unwrap_or(0);
        for step in job.steps() {
            let operands = [(step.source, &step.window), (step.target, &step.positions)];
            let (view, block) = operands[a];
            self.narrow.stage(job.kernels, view, block, staged);
            let (data, first) = self.narrow.locate(view, block, staged);
            let narrow = MatrixA::new(&data[first..], Rows::strided(block.len[CHANNEL], 1), pitch);
            let mut add = |a: MatrixA, (view, block): (Raw, &Block), sums: RawMut| {
                let b = (0..GROUP).fold(block.of(view), |view, _| view.join(0));
                let &[rows, columns] = sums.shape() else { unreachable!("it is a matrix") };
                // A box is summed apart, so that a long sum has two levels and keeps its precision.
                let c = MatrixC::in_slice(products, Rows::strided(rows, columns), columns);
                job.table.multiply_streamed(a, b, c, self.together);
                let products = Raw::of(products, Layout::dense(sums.shape()));
                job.kernels.add(products, sums.into_sums(), 1.0);
            };
            add(narrow, operands[b], sums.reborrow());
            if let Some(bias) = &mut job.bias {
                // The bias is the weight of a channel of ones.
                let one = [A::one()];
                add(MatrixA::new(&one[..], Rows::strided(1, 0), 0), operands[1], bias.reborrow());
            }
        }
    }
}
