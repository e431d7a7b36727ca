//! The embedding module.

use crate::backend::Backend;
use crate::device::Cpu;
use crate::element::Element;
use crate::error::Result;
use crate::nn::autograd::Operation;
use crate::nn::{Activation, Context, Init, Module, Parameter};
use crate::op;
use crate::tensor::TensorRef;

/// `torch.nn.Embedding`. Its parameter is `weight`, which starts normal.
///
/// It takes indices, so it is no [`Layer`](crate::nn::Layer), and has a `forward` of its own.
///
/// ```
/// use monokern::nn::{Context, Embedding, Module};
/// use monokern::{Cpu, Tensor};
///
/// let mut embedding = Embedding::<f32>::new(100, 8);
/// embedding.initialize(&Cpu, 0)?;
/// let tokens = Tensor::from_vec(vec![3i64, 14, 15], &[1, 3])?;
/// assert_eq!(embedding.forward(&tokens, &mut Context::new(&Cpu))?.shape(), [1, 3, 8]);
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Debug, Module)]
#[must_use]
pub struct Embedding<T: Element, D: Backend = Cpu> {
    #[module(skip)]
    op: op::Embedding,
    weight: Parameter<T, D>,
}

impl<T: Element, D: Backend> Embedding<T, D> {
    /// A table of so many rows, each of so many numbers.
    pub fn new(num_embeddings: usize, embedding_dim: usize) -> Self {
        let weight = Parameter::new(&[num_embeddings, embedding_dim], Init::Normal(1.0));
        Self { op: op::Embedding::new(), weight }
    }

    /// Names a row that starts as zeros, and gets no gradient.
    pub fn padding_idx(self, row: usize) -> Self {
        Self { op: self.op.padding_idx(row), weight: self.weight.with_zeros_in(row) }
    }

    /// The weight, for another use of it.
    pub fn weight(&self) -> &Parameter<T, D> {
        &self.weight
    }

    /// Returns a row for each index.
    pub fn forward(
        &self,
        indices: &TensorRef<i64, D>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        cx.check_whole_signal("Embedding")?;
        let weight = self.weight.value()?;
        let mut rows = Activation::blank(
            &cx.memory.wide_buffers,
            self.op.forward_layout_of_y(weight.layout(), indices.layout())?,
        )?;
        self.op.forward_into(weight, indices, rows.make_mut()?)?;
        let operation = Operation::with_parameters(&mut [], &[Some(&self.weight)], cx)?;
        let indices = operation.needs(0).then(|| cx.memory.copy_indices(indices)).transpose()?;
        let (op, layout) = (self.op, *weight.layout());
        Ok(operation.finish(rows.convert(&cx.memory.buffers)?, move |dy, flow| {
            let (home, indices) = (&flow.cx.memory.wide_buffers, indices.expect("they are needed"));
            let mut dweight = Activation::blank(home, layout)?;
            op.backward_into(&*dy.convert(home)?, &indices.tensor, dweight.make_mut()?)?;
            flow.give(0, dweight)
        }))
    }
}
