//! The dropout layer.

use crate::backend::Backend;
use crate::element::Element;
use crate::error::Result;
use crate::nn::record::Record;
use crate::nn::{Activation, Context, Key, Layer, Mode, Module};
use crate::op;

/// `torch.nn.Dropout`. In training it takes its random numbers from the
/// [context](Context::set_random_state). Otherwise it changes nothing, and streams.
#[derive(Clone, Debug, Module)]
#[must_use]
pub struct Dropout {
    #[module(skip)]
    p: f64,
    mode: Mode,
    key: Key,
}

impl Dropout {
    /// With this probability that an element is dropped.
    pub fn new(p: f64) -> Self {
        Self { p, mode: Mode::new(), key: Key::new() }
    }
}

impl<T: Element, D: Backend> Layer<T, D> for Dropout {
    fn forward(&self, mut x: Activation<T, D>, cx: &mut Context<T, D>) -> Result<Activation<T, D>> {
        let [seed, counter] = cx.random_state();
        let dropout = op::Dropout::new(self.p, seed, counter);
        dropout.check()?;
        let dropout = Some(dropout).filter(|_| self.mode.is_training() && self.p > 0.0);
        if let Some(dropout) = dropout {
            cx.check_whole_signal("Dropout in training mode")?;
            dropout.forward_in_place(x.make_mut()?)?;
            cx.set_random_state([seed, counter.wrapping_add(1)]);
        }
        cx.tape.remember(&self.key, || Record { dropout, ..Record::new(&x, x.layout()) });
        Ok(x)
    }

    fn backward(
        &mut self,
        mut dy: Activation<T, D>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        if let Some(dropout) = cx.tape.recall(&self.key, &dy, None)?.dropout {
            dropout.backward_in_place(dy.make_mut()?)?;
        }
        Ok(dy)
    }
}
