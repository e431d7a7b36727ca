//! Flattening.

use crate::backend::Backend;
use crate::element::Element;
use crate::error::{Error, Result};
use crate::nn::record::Record;
use crate::nn::{Activation, Context, Key, Layer, Module};
use crate::tensor::Layout;

/// `torch.nn.Flatten`: joins every axis after the first, in row-major order whatever the layout.
#[derive(Clone, Debug, Default, Module)]
#[must_use]
pub struct Flatten {
    key: Key,
}

impl Flatten {
    /// A flattening layer.
    pub fn new() -> Self {
        Self::default()
    }
}

impl<T: Element, D: Backend> Layer<T, D> for Flatten {
    fn forward(&self, x: Activation<T, D>, cx: &mut Context<T, D>) -> Result<Activation<T, D>> {
        cx.check_whole_signal("Flatten")?;
        let [batch, rest @ ..] = x.shape() else {
            return Err(Error::shape("x", "a batch axis", x.shape()));
        };
        let mut y = cx.memory.blank(Layout::row_major(&[*batch, rest.iter().product()])?)?;
        y.make_mut()?.view_mut().reshape(x.shape())?.copy_from(&x)?;
        cx.tape.remember(&self.key, || Record::new(&x, y.layout()));
        Ok(y)
    }

    fn backward(
        &mut self,
        mut dy: Activation<T, D>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        let x = cx.tape.recall(&self.key, &dy, None)?.tensor;
        if !dy.layout().is_row_major() {
            dy = cx.input(&dy)?;
        }
        cx.memory.copy(&*dy.view().reshape(x.shape())?, x.layout().result_like(x.shape())?)
    }
}
