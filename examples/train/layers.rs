//! The network's layers. Each owns its output, and whatever its backward pass needs.

use monokern::{
    BackwardInputPlan, BackwardParamsPlan, BatchNorm, Conv, Cpu, Element, Epilogue, ForwardPlan,
    Layout, Linear, Relu, SavedStatistics, Scratch, Statistics, Tensor, TensorRef,
};

use crate::Result;
use crate::data::Checkpoint;
use crate::parameter::{Parameters, Sgd};

/// An activation and its gradient.
pub struct Activation<T: Element> {
    pub value: Tensor<T>,
    pub gradient: Tensor<T>,
}

impl<T: Element> Activation<T> {
    pub fn new(layout: Layout) -> Result<Self> {
        let zeros = || Tensor::zeros_on(&Cpu, layout);
        Ok(Self { value: zeros()?, gradient: zeros()? })
    }
}

/// A convolution or a linear layer, with its three passes planned for one batch size.
pub struct Planned<T: Element> {
    parameters: Parameters<T>,
    forward: ForwardPlan<T>,
    backward_input: BackwardInputPlan<T>,
    backward_params: BackwardParamsPlan<T>,
}

impl<T: Element> Planned<T> {
    fn conv(conv: Conv, parameters: Parameters<T>, x: &Layout, y: &Layout) -> Result<Self> {
        let weight = parameters.weight.value.layout();
        Ok(Self {
            forward: conv.plan_forward(&Cpu, x, weight, y)?,
            backward_input: conv.plan_backward_input(&Cpu, y, weight, x)?,
            backward_params: conv.plan_backward_params(&Cpu, x, y, weight)?,
            parameters,
        })
    }

    pub fn linear(parameters: Parameters<T>, x: &Layout, y: &Layout) -> Result<Self> {
        let (linear, weight) = (Linear::new(), parameters.weight.value.layout());
        Ok(Self {
            forward: linear.plan_forward(&Cpu, x, weight, y)?,
            backward_input: linear.plan_backward_input(&Cpu, y, weight, x)?,
            backward_params: linear.plan_backward_params(&Cpu, x, y, weight)?,
            parameters,
        })
    }

    pub fn weight(&self) -> &TensorRef<T> {
        &self.parameters.weight.value
    }

    pub fn bias(&self) -> Option<&TensorRef<T>> {
        Some(&self.parameters.bias.value)
    }

    /// The scratch with which any of the passes can use every thread.
    pub fn scratch_size(&self) -> usize {
        let threads = Cpu::num_threads();
        (self.forward.scratch_size(threads))
            .max(self.backward_input.scratch_size(threads))
            .max(self.backward_params.scratch_size(threads))
    }

    pub fn forward(
        &self,
        x: &TensorRef<T>,
        y: &mut TensorRef<T>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        Ok(self.forward.run(x, self.weight(), self.bias(), &Epilogue::new(), y, scratch)?)
    }

    /// Computes `dx` if it is wanted, then updates the parameters.
    pub fn learn(
        &mut self,
        x: &TensorRef<T>,
        dy: &TensorRef<T>,
        dx: Option<&mut TensorRef<T>>,
        sgd: Sgd,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (weight, grads) = self.parameters.for_backward();
        if let Some(dx) = dx {
            self.backward_input.run(dy, weight, dx, scratch)?;
        }
        self.backward_params.run(x, dy, grads, scratch)?;
        Ok(self.parameters.descend(sgd)?)
    }
}

/// Batch norm. Its per-channel tensors have the accumulation type.
struct Norm<T: Element> {
    parameters: Parameters<T::Acc>,
    running_mean: Tensor<T::Acc>,
    running_var: Tensor<T::Acc>,
    batch_mean: Tensor<T::Acc>,
    batch_invstd: Tensor<T::Acc>,
}

impl<T: Element> Norm<T> {
    fn load(checkpoint: &Checkpoint, index: usize) -> Result<Self> {
        let stored = |name| checkpoint.tensor(index, name);
        let (weight, bias) = (stored("weight")?, stored("bias")?);
        Ok(Self {
            parameters: Parameters::new(&weight, &bias)?,
            running_mean: stored("running_mean")?.cast()?,
            running_var: stored("running_var")?.cast()?,
            batch_mean: Tensor::zeros(weight.shape())?,
            batch_invstd: Tensor::zeros(weight.shape())?,
        })
    }

    fn forward(&mut self, x: &TensorRef<T>, y: &mut TensorRef<T>) -> Result<()> {
        let Parameters { weight, bias } = &self.parameters;
        let statistics = Statistics::batch()
            .update_mean(&mut self.running_mean)
            .update_var(&mut self.running_var)
            .save_mean(&mut self.batch_mean)
            .save_invstd(&mut self.batch_invstd);
        Ok(BatchNorm::new().forward_into(
            x,
            Some(&weight.value),
            Some(&bias.value),
            statistics,
            y,
        )?)
    }

    /// Replaces `dy` with the gradient of `x`, then updates the parameters.
    fn learn(&mut self, x: &TensorRef<T>, dy: &mut TensorRef<T>, sgd: Sgd) -> Result<()> {
        let saved = SavedStatistics::batch(&self.batch_mean, &self.batch_invstd);
        let (weight, grads) = self.parameters.for_backward();
        BatchNorm::new().backward_in_place(x, dy, Some(weight), saved, grads)?;
        Ok(self.parameters.descend(sgd)?)
    }

    fn evaluate(&self, x: &mut TensorRef<T>) -> Result<()> {
        let Parameters { weight, bias } = &self.parameters;
        let running = Statistics::running(&self.running_mean, &self.running_var);
        Ok(BatchNorm::new().forward_in_place(x, Some(&weight.value), Some(&bias.value), running)?)
    }
}

/// A padded convolution, batch norm and ReLU.
pub struct Block<T: Element> {
    conv: Conv,
    planned: Planned<T>,
    convolved: Tensor<T>,
    norm: Norm<T>,
    pub output: Activation<T>,
}

impl<T: Element> Block<T> {
    /// Loads the modules from `index` on, and plans them for inputs laid out as `x`.
    pub fn load(checkpoint: &Checkpoint, index: usize, x: &Layout) -> Result<Self> {
        let conv = Conv::new().padding(1);
        let (weight, bias) =
            (checkpoint.tensor(index, "weight")?, checkpoint.tensor(index, "bias")?);
        let y = Layout::channels_last(&conv.output_shape(x.shape(), weight.shape())?)?;
        Ok(Self {
            conv,
            planned: Planned::conv(conv, Parameters::new(&weight, &bias)?, x, &y)?,
            convolved: Tensor::zeros_on(&Cpu, y)?,
            norm: Norm::load(checkpoint, index + 1)?,
            output: Activation::new(y)?,
        })
    }

    pub fn scratch_size(&self) -> usize {
        self.planned.scratch_size()
    }

    pub fn forward(&mut self, x: &TensorRef<T>, scratch: &mut Scratch) -> Result<()> {
        self.planned.forward(x, &mut self.convolved, scratch)?;
        self.norm.forward(&self.convolved, &mut self.output.value)?;
        Ok(Relu::new().forward_in_place(&mut self.output.value)?)
    }

    /// Uses up the output's gradient, to compute `dx` if it is wanted and update the parameters.
    pub fn learn(
        &mut self,
        x: &TensorRef<T>,
        dx: Option<&mut TensorRef<T>>,
        sgd: Sgd,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let Activation { value, gradient } = &mut self.output;
        Relu::new().backward_in_place(value, gradient)?;
        self.norm.learn(&self.convolved, gradient, sgd)?;
        self.planned.learn(x, gradient, dx, sgd, scratch)
    }

    /// The output for a batch of any size. This runs once, so it makes no plans.
    pub fn evaluate(&self, x: &TensorRef<T>) -> Result<Tensor<T>> {
        let mut y = self.conv.forward(x, self.planned.weight(), self.planned.bias())?;
        self.norm.evaluate(&mut y)?;
        Relu::new().forward_in_place(&mut y)?;
        Ok(y)
    }
}
