//! The embedding module.

use crate::backend::Backend;
use crate::device::Cpu;
use crate::element::Element;
use crate::error::Result;
use crate::nn::buffers::Loan;
use crate::nn::gradients::Gradients;
use crate::nn::record::Record;
use crate::nn::{Activation, Context, Init, Key, Module, Parameter};
use crate::op;
use crate::tensor::{Layout, TensorRef};

/// `torch.nn.Embedding`. Its parameter is `weight`, which starts normal.
///
/// It takes indices, so it is no [`Layer`](crate::nn::Layer), and has passes of its own.
///
/// ```
/// use monokern::nn::{Context, Embedding, Module};
/// use monokern::{Cpu, Tensor};
///
/// let mut embedding = Embedding::<f32>::new(100, 8);
/// embedding.initialize(&Cpu, 0)?;
/// let tokens = Tensor::from_vec(vec![3i64, 14, 15], &[1, 3])?;
/// Context::new(&Cpu).record(|cx| {
///     let y = embedding.forward(&tokens, cx)?;
///     assert_eq!(y.shape(), [1, 3, 8]);
///     embedding.backward(y, cx)
/// })?;
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Debug, Module)]
#[must_use]
pub struct Embedding<T: Element, D: Backend = Cpu> {
    #[module(skip)]
    op: op::Embedding,
    weight: Parameter<T, D>,
    key: Key,
}

impl<T: Element, D: Backend> Embedding<T, D> {
    /// A table of so many rows, each of so many numbers.
    pub fn new(num_embeddings: usize, embedding_dim: usize) -> Self {
        let weight = Parameter::new(&[num_embeddings, embedding_dim], Init::Normal(1.0));
        Self { op: op::Embedding::new(), weight, key: Key::new() }
    }

    /// Names a row that starts as zeros, and gets no gradient.
    pub fn padding_idx(self, row: usize) -> Self {
        Self { op: self.op.padding_idx(row), weight: self.weight.with_zeros_in(row), ..self }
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
        let y = rows.convert(&cx.memory.buffers)?;
        if cx.tape.is_recording {
            let mut saved = Loan::new(&cx.memory.index_buffers, Layout::dense(indices.shape()))?;
            saved.get_mut().expect("they are new").copy_from(indices)?;
            cx.tape.remember(&self.key, || Record {
                indices: Some(saved),
                ..Record::new(&y, y.layout())
            });
        }
        Ok(y)
    }

    /// Adds to the weight's gradient, given that of the last unanswered [`forward`](Self::forward).
    pub fn backward(&mut self, dy: Activation<T, D>, cx: &mut Context<T, D>) -> Result<()> {
        let indices = cx
            .tape
            .recall(&self.key, &dy, None)?
            .indices
            .expect("only the forward pass has the key");
        let mut gradients = Gradients::new([Some(&self.weight), None], &cx.memory.wide_buffers)?;
        if let Some(dweight) = gradients.destinations()?.weight {
            self.op.backward_into(
                &*dy.convert(&cx.memory.wide_buffers)?,
                &indices.tensor,
                dweight,
            )?;
        }
        gradients.add_to([Some(&mut self.weight), None], cx)
    }
}
