//! Flattening.

use crate::backend::Backend;
use crate::element::Element;
use crate::error::Result;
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
    passes!(self.key, |x, cx| {
        cx.check_whole_signal("Flatten")?;
        let y = x.flatten(1)?;
        let layout = Layout::row_major(y.shape())?;
        y.laid_out(layout)
    });
}
