//! Connects the device seam to the module of each operation.

use std::ops::Range;

use monokern_formulas::{Formula, Terms};

use super::elementwise::Coefficients;
use super::memory::DeviceBuffer;
use super::{Cuda, conv, copy, matmul, norm, rows, sliding};
use crate::backend::{
    Backend, Kernels, NormBackward, NormForward, Operators, Pass, Pooling, Problem, RawEpilogue,
    RawGrads, RowJob, ScalarOrTensor, Update, Weights, Windows,
};
use crate::error::Result;
use crate::tensor::{Raw, RawMut};

impl Backend for Cuda {}

impl Kernels for Cuda {
    type Plan = conv::Plan;
    type Packed = conv::Packed;

    fn plan(&self, problem: &Problem, pass: Pass) -> Result<conv::Plan> {
        conv::Plan::new(self.properties(), problem, pass)
    }

    fn pack(&self, example: &Problem, weight: Raw, bias: Option<Raw>) -> Result<conv::Packed> {
        conv::Packed::new(self, example, weight, bias)
    }

    fn plan_packed(&self, problem: &Problem, packed: &conv::Packed) -> Result<conv::Plan> {
        self.plan(&Problem { weight: *packed.weight().layout(), ..*problem }, Pass::Forward)
    }

    fn path(plan: &conv::Plan) -> &'static str {
        plan.path()
    }

    fn scratch_size(plan: &conv::Plan, _threads: Option<usize>) -> usize {
        plan.scratch_size()
    }

    fn forward(
        &self,
        plan: &conv::Plan,
        x: Raw,
        weights: Weights<conv::Packed>,
        epilogue: RawEpilogue,
        y: RawMut,
        scratch: &mut DeviceBuffer,
    ) -> Result<()> {
        let (weight, bias) = match weights {
            Weights::Dense(weight) => (weight, epilogue.bias),
            Weights::Packed(packed) => (packed.weight(), packed.bias()),
        };
        plan.correlate(self, [x, weight], RawEpilogue { bias, ..epilogue }, y, scratch)
    }

    fn backward_input(
        &self,
        plan: &conv::Plan,
        dy: Raw,
        weight: Raw,
        dx: RawMut,
        scratch: &mut DeviceBuffer,
    ) -> Result<()> {
        plan.correlate(self, [dy, weight], RawEpilogue::default(), dx, scratch)
    }

    fn backward_params(
        &self,
        plan: &conv::Plan,
        x: Raw,
        dy: Raw,
        grads: RawGrads,
        scratch: &mut DeviceBuffer,
    ) -> Result<()> {
        // The bias goes first, because only it can run out of memory.
        if let Some(dbias) = grads.bias {
            let axis = plan.channel_axis(dy);
            self.sum(Terms::Plain, &[dy], axis..axis + 1, [Some(dbias), None], grads.update)?;
        }
        let gradient = |dweight| plan.gradient(self, [x, dy], dweight, grads.update, scratch);
        grads.weight.map_or(Ok(()), gradient)
    }

    fn copy(&self, source: Raw, destination: RawMut) -> Result<()> {
        copy::copy(self, source, destination)
    }

    fn upload(&self, source: Raw, destination: RawMut) -> Result<()> {
        Cuda::upload(self, source, destination)
    }

    fn download(&self, source: Raw, destination: RawMut) -> Result<()> {
        Cuda::download(self, source, destination)
    }
}

impl Operators for Cuda {
    fn map(
        &self,
        formula: Formula,
        inputs: &[Raw],
        parameters: &[ScalarOrTensor],
        output: RawMut,
    ) -> Result<()> {
        self.apply(formula, output, inputs, Coefficients::of(parameters))
    }

    fn sum(
        &self,
        terms: Terms,
        operands: &[Raw],
        kept: Range<usize>,
        outputs: [Option<RawMut>; 2],
        update: Update,
    ) -> Result<()> {
        self.sum_into(terms, operands, kept, outputs, update)
    }

    fn rows(&self, job: RowJob, output: RawMut) -> Result<()> {
        rows::run(self, &job, output.as_raw())
    }

    fn norm_moments(&self, x: Raw, partial: RawMut) -> Result<()> {
        norm::moments(self, x, partial)
    }

    fn norm_forward(&self, norm: NormForward, x: Raw, y: RawMut) -> Result<()> {
        norm::forward(self, norm, x, y)
    }

    fn norm_backward(&self, norm: NormBackward, dy: Raw, dx: Option<RawMut>) -> Result<()> {
        norm::backward(self, norm, dy, dx)
    }

    fn pool_forward(&self, pooling: &Pooling, x: Raw, y: RawMut) -> Result<()> {
        sliding::average(self, pooling, x, y)
    }

    fn pool_backward(&self, pooling: &Pooling, dy: Raw, dx: RawMut) -> Result<()> {
        sliding::average_gradient(self, pooling, dy, dx)
    }

    fn max_pool_forward(&self, windows: &Windows, x: Raw, y: RawMut) -> Result<()> {
        sliding::maximum(self, windows, x, y)
    }

    fn max_pool_backward(&self, windows: &Windows, x: Raw, dy: Raw, dx: RawMut) -> Result<()> {
        sliding::maximum_gradient(self, windows, x, dy, dx)
    }

    fn im2col(&self, windows: &Windows, image: Raw, columns: RawMut) -> Result<()> {
        sliding::im2col(self, windows, image, columns)
    }

    fn col2im(&self, windows: &Windows, columns: Raw, image: RawMut) -> Result<()> {
        sliding::col2im(self, windows, columns, image)
    }

    fn matmul(&self, a: Raw, b: Raw, y: RawMut) -> Result<()> {
        matmul::forward(self, a, b, y)
    }
}
