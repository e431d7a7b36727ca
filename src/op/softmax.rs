//! Softmax and its logarithm.

use monokern_formulas::RowFormula;
use monokern_macros::operator;

use super::axes::Axes;
use super::check_shape;
use super::kinds::{In, Out};
use crate::backend::{Backend, Fusion, RowJob};
use crate::error::Result;

macro_rules! softmax {
    ($(#[$doc:meta])* $name:ident: $Type:ident, $gradient:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[must_use]
        pub struct $Type {
            pub(crate) axis: isize,
        }

        #[operator($name, required)]
        impl $Type {
            /// Along this axis. A negative one counts from the end.
            pub const fn new(axis: isize) -> Self {
                Self { axis }
            }

            /// Returns the function of each line along the axis.
            #[pass(y = x.result_like(x.shape()), in_place = x)]
            fn forward(&self, device: &impl Backend, x: In, y: Out) -> Result<()> {
                check_shape("y", y.shape(), x.shape())?;
                along(device, (RowFormula::$Type, self.axis), [x], y)
            }

            /// Returns the gradient of `x`, given the output and its gradient.
            #[pass(dx = y.result_like(y.shape()), in_place = dy)]
            fn backward(&self, device: &impl Backend, y: In, dy: In, dx: Out) -> Result<()> {
                check_shape("dy", dy.shape(), y.shape())?;
                check_shape("dx", dx.shape(), y.shape())?;
                along(device, (RowFormula::$gradient, self.axis), [dy, y], dx)
            }
        }
    };
}

softmax! {
    /// `y = exp(x) / Σ exp(x)` along an axis, as in `torch.softmax`. An `x` of −∞ gets zero, unless its
    /// whole line is so, which gives NaN.
    ///
    /// ```
    /// use monokern::{Softmax, Tensor};
    ///
    /// let x = Tensor::from_vec(vec![1000.0f32, 1000.0, f32::NEG_INFINITY], &[3])?;
    /// assert_eq!(Softmax::new(-1).forward(&x)?.to_vec()?, [0.5, 0.5, 0.0]);
    /// # Ok::<(), monokern::Error>(())
    /// ```
    softmax: Softmax, SoftmaxGradient
}

softmax! {
    /// The logarithm of [`Softmax`], as in `torch.log_softmax`. It does not underflow as that would.
    log_softmax: LogSoftmax, LogSoftmaxGradient
}

fn along<const N: usize>(
    device: &impl Backend,
    (formula, axis): (RowFormula, isize),
    inputs: [In; N],
    output: Out,
) -> Result<()> {
    let axes = Axes::of(&[axis], output.shape())?;
    if output.layout().is_empty() {
        return Ok(());
    }
    device.rows(
        RowJob::new(formula, axes.start(), &inputs.map(|it| axes.last(it))),
        Fusion::default(),
        Some(axes.last(output)),
    )
}
