//! Connects the device seam to the module of each operation.

use std::ops::Range;

use monokern_formulas::{Formula, Terms};
use monokern_ptx::{Kernel, TEAM_THREADS, arguments};

use super::memory::DeviceBuffer;
use super::nest::address;
use super::{Cuda, attention, conv, copy, gather, matmul, norm, rows, sliding};
use crate::backend::{
    Assignment, AttentionBackward, Backend, Bernoulli, Fusion, GroupBackward, GroupForward,
    Kernels, NormBackward, NormForward, Operators, Pass, Pooling, Problem, RawAttention,
    RawEpilogue, RawGrads, RowGradients, RowJob, ScalarOrTensor, Stage, Update, Variables, Weights,
    Windows,
};
use crate::error::Result;
use crate::tensor::{Raw, RawMut};

impl Backend for Cuda {}

/// Implements each method as a call of a function that takes the device and the same arguments.
macro_rules! delegate {
    ($($method:ident($($name:ident: $type:ty),*) => $function:path;)*) => {$(
        fn $method(&self, $($name: $type),*) -> Result<()> {
            $function(self, $($name),*)
        }
    )*};
}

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

    fn correlate(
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

    delegate! {
        copy(source: Raw, destination: RawMut) => copy::copy;
        upload(source: Raw, destination: RawMut) => Cuda::upload;
        download(source: Raw, destination: RawMut) => Cuda::download;
    }
}

impl Operators for Cuda {
    fn assign(
        &self,
        assignments: &[Assignment],
        mut variables: Variables,
        inputs: &[Raw],
    ) -> Result<()> {
        assignments.iter().try_for_each(|it| {
            it.run(
                &mut variables,
                |index| inputs[index],
                |formula, inputs, parameters, output| self.map(formula, inputs, parameters, output),
            )
        })
    }

    fn bernoulli(
        &self,
        Bernoulli { key, counter, threshold }: Bernoulli,
        flags: RawMut,
    ) -> Result<()> {
        let len = flags.layout().len();
        let bernoulli = arguments::Bernoulli {
            flags: address(flags.as_raw()),
            len: len as u64,
            key,
            counter,
            threshold: threshold.into(),
        };
        self.launch(Kernel::Bernoulli, len.div_ceil(4 * TEAM_THREADS as usize), &bernoulli)
    }

    fn row_norm_backward(&self, norm: RowGradients, dx: Option<RawMut>) -> Result<()> {
        norm.apart(self, dx)
    }

    fn group_norm_forward(&self, norm: GroupForward, fusion: Fusion, y: RawMut) -> Result<()> {
        norm.by_rows(self, fusion, y)
    }

    fn group_norm_backward(&self, norm: GroupBackward, dx: Option<RawMut>) -> Result<()> {
        norm.by_rows(self, dx)
    }

    delegate! {
        map(formula: Formula, inputs: &[Raw], parameters: &[ScalarOrTensor], output: RawMut) => Cuda::map_any;
        rows(job: RowJob, fusion: Fusion, output: Option<RawMut>) => rows::run;
        gather(stages: &[Stage], x: Raw, y: RawMut) => gather::run;
        attention_forward(job: &RawAttention, statistics: Option<RawMut>, y: RawMut) => attention::forward;
        attention_backward(job: &AttentionBackward, gradients: [RawMut; 3]) => attention::backward;
        sum(terms: Terms, operands: &[Raw], kept: Range<usize>, outputs: [Option<RawMut>; 2], update: Update) => Cuda::sum_into;
        norm_moments(x: Raw, partial: RawMut) => norm::moments;
        norm_forward(norm: NormForward, x: Raw, y: RawMut) => norm::forward;
        norm_backward(norm: NormBackward, dy: Raw, dx: Option<RawMut>) => norm::backward;
        pool_forward(pooling: &Pooling, x: Raw, y: RawMut) => sliding::average;
        pool_backward(pooling: &Pooling, dy: Raw, dx: RawMut) => sliding::average_gradient;
        max_pool_forward(windows: &Windows, x: Raw, y: RawMut, indices: Option<RawMut>) => sliding::maximum;
        max_pool_backward(windows: &Windows, x: Raw, dy: Raw, dx: RawMut) => sliding::maximum_gradient;
        max_pool_scatter(windows: &Windows, dy: Raw, indices: Raw, dx: RawMut) => sliding::scatter;
        im2col(windows: &Windows, image: Raw, columns: RawMut) => sliding::im2col;
        col2im(windows: &Windows, columns: Raw, image: RawMut) => sliding::col2im;
        matmul(a: Raw, b: Raw, y: RawMut) => matmul::forward;
    }
}
