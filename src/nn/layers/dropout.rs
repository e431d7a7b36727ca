//! The dropout layer.

use crate::backend::Backend;
use crate::element::Element;
use crate::error::Result;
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

    /// Whether it drops anything now.
    pub(super) fn is_on(&self) -> bool {
        self.mode.is_training() && self.p != 0.0
    }

    fn run<T: Element, D: Backend>(
        &self,
        x: Activation<T, D>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        let [seed, counter] = cx.random_state();
        let dropout = op::Dropout::new(self.p, seed, counter);
        dropout.check()?;
        if !self.is_on() {
            return Ok(x);
        }
        cx.check_whole_signal("Dropout in training mode")?;
        x.apply(dropout).inspect(|_| cx.set_random_state([seed, counter.wrapping_add(1)]))
    }
}

impl<T: Element, D: Backend> Layer<T, D> for Dropout {
    passes!(self.key, |x, cx| self.run(x, cx));
}
