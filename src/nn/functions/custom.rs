//! Gradients that the caller supplies.

use crate::backend::Backend;
use crate::element::Element;
use crate::error::Result;
use crate::nn::Activation;
use crate::nn::autograd::Operation;
use crate::op::check_shape;

impl<T: Element, D: Backend> Activation<T, D> {
    /// Makes this a function of `inputs`, in place of however it was computed. `backward` is given its
    /// gradient, and returns theirs.
    ///
    /// ```
    /// use monokern::Result;
    /// use monokern::nn::Activation;
    ///
    /// fn softsign(x: Activation<f32>) -> Result<Activation<f32>> {
    ///     let y = x.detach().map(|x| x / (1.0 + x.abs()))?;
    ///     y.clone().with_gradient([&x], move |dy| Ok([dy.zip(&y, |dy, y| dy * (1.0 - y.abs()).powi(2))?]))
    /// }
    /// ```
    #[track_caller]
    pub fn with_gradient<const N: usize>(
        self,
        inputs: [&Self; N],
        backward: impl FnOnce(Self) -> Result<[Self; N]> + Send + 'static,
    ) -> Result<Self> {
        let (layouts, mark) = (inputs.map(|it| *it.layout()), self.mark.clone());
        let operation = Operation::new(&mut inputs.map(|it| it.clone().marked(None)).each_mut())?;
        let y = operation.finish(self, move |dy, flow| {
            backward(dy)?.into_iter().zip(layouts).enumerate().try_for_each(
                |(index, (gradient, input))| {
                    check_shape("gradient", gradient.shape(), input.shape())?;
                    flow.give(index, gradient)
                },
            )
        });
        Ok(y.marked(mark))
    }
}
