//! Losses, with PyTorch's names and formulas. They are made of recorded operators.

use super::Activation;
use super::autograd::Trace;
use crate::backend::Backend;
use crate::element::Element;
use crate::error::{Error, Result};
use crate::op::{Clamp, Reduce, Softplus, check_shape};
use crate::tensor::{Layout, Tensor, TensorRef};

/// How the losses of the elements become the result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Reduction {
    /// Their mean.
    #[default]
    Mean,
    /// Their sum.
    Sum,
    /// They are the result.
    None,
}

impl Reduction {
    fn of<T: Element, D: Backend>(self, each: Activation<T, D>) -> Result<Activation<T, D>> {
        match self {
            Self::Mean => each.mean(),
            Self::Sum => each.sum(),
            Self::None => Ok(each),
        }
    }
}

macro_rules! losses {
    ($($(#[$doc:meta])* $Loss:ident { $($(#[$option_doc:meta])* $option:ident: $type:ty = $default:expr,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq)]
        #[must_use]
        pub struct $Loss {
            reduction: Reduction,
            $($option: $type,)*
        }

        impl Default for $Loss {
            fn default() -> Self {
                Self::new()
            }
        }

        impl $Loss {
            /// The loss, with PyTorch's defaults.
            pub fn new() -> Self {
                Self { reduction: Reduction::Mean, $($option: $default,)* }
            }

            /// Sets the reduction, which is the mean by default.
            pub fn reduction(mut self, reduction: Reduction) -> Self {
                self.reduction = reduction;
                self
            }

            $($(#[$option_doc])*
            pub fn $option(mut self, $option: $type) -> Self {
                self.$option = $option;
                self
            })*
        }
    )*};
}

losses! {
    /// `torch.nn.CrossEntropyLoss`, for targets that are indices of classes.
    ///
    /// ```
    /// use monokern::nn::{Activation, CrossEntropyLoss};
    /// use monokern::Tensor;
    ///
    /// let logits = Activation::from(Tensor::from_vec(vec![9.0f32, 0.0, 0.0, 1.0], &[2, 2])?);
    /// let loss = CrossEntropyLoss::new().weight(vec![1.0, 3.0]).label_smoothing(0.2);
    /// let value = loss.forward(logits, &*Tensor::from_vec(vec![-100, 1], &[2])?)?.item()?;
    /// assert_eq!(format!("{value:.6}"), "0.325711");
    /// # Ok::<(), monokern::Error>(())
    /// ```
    CrossEntropyLoss {
        /// Gives each class a weight. The mean is then divided by the targets' weights. By default there are none.
        weight: Vec<f64> = Vec::new(),
        /// Sets the target that counts for nothing, which is −100 by default.
        ignore_index: i64 = -100,
        /// Sets the share of each target that is spread over all classes, which is 0 by default.
        label_smoothing: f64 = 0.0,
    }
    /// `torch.nn.BCEWithLogitsLoss`.
    BceWithLogitsLoss {
        /// Sets the weight of the positive examples, which is 1 by default.
        pos_weight: f64 = 1.0,
    }
    /// `torch.nn.MSELoss`.
    MseLoss {}
    /// `torch.nn.L1Loss`.
    L1Loss {}
    /// `torch.nn.HuberLoss`.
    HuberLoss {
        /// Sets the error from which the loss is linear, which is 1 by default.
        delta: f64 = 1.0,
    }
}

impl CrossEntropyLoss {
    /// `logits` is `(N, C, ...)` or `(C)`. `targets` has its shape without `C`, and may be on any device.
    #[track_caller]
    pub fn forward<T: Element, D: Backend>(
        &self,
        logits: Activation<T, D>,
        targets: &TensorRef<i64, impl Backend>,
    ) -> Result<Activation<T, D>> {
        let (mut shape, smoothing) = (logits.shape().to_vec(), self.label_smoothing);
        let axis = usize::from(shape.len() > 1);
        let classes = shape.get_mut(axis).map(|it| std::mem::replace(it, 1));
        let classes = classes
            .filter(|&it| it > 0)
            .ok_or_else(|| Error::shape("logits", "an axis of classes", logits.shape()))?;
        check_shape("targets", targets.shape(), &[&shape[..axis], &shape[axis + 1..]].concat())?;
        if !(0.0..=1.0).contains(&smoothing) {
            return Err(Error::option("label_smoothing", "a number from 0 to 1", smoothing));
        }
        if ![0, classes].contains(&self.weight.len()) {
            return Err(Error::option(
                "weight",
                format_args!("one for each of {classes} classes"),
                self.weight.len(),
            ));
        }
        let targets_here = Tensor::from_vec(targets.to_vec()?, &shape)?;
        let counts = targets_here.map(|it| it != self.ignore_index)?;
        if let Some(target) = targets_here
            .iter()
            .find(|&it| it != self.ignore_index && !(0..classes as i64).contains(&it))
        {
            return Err(Error::option(
                "targets",
                format_args!("each in 0..{classes}, or {}", self.ignore_index),
                target,
            ));
        }
        let indices =
            targets_here.zip(&counts, |target, counts| if counts { target } else { 0 })?;
        let weights = indices.zip(&counts, |it, counts| {
            if counts { self.weight.get(it as usize).map_or(1.0, |&it| it) } else { 0.0 }
        })?;

        let logs = logits.log_softmax(axis as isize)?;
        let weighted =
            |logs: Activation<T, D>, weights: &TensorRef<f64>| match self.weight.is_empty() {
                true => Ok(logs),
                false => {
                    let weights = logs
                        .sibling(Layout::row_major(weights.shape())?, |it| it.copy_from(weights))?;
                    logs * Activation { trace: Trace::Constant, ..weights }
                }
            };
        let picked = logs.gather(axis as isize, &*indices.to_device(logs.device())?)?;
        let mut each = (weighted(picked, &weights)? * (smoothing - 1.0))?;
        if smoothing > 0.0 {
            let by_class = Vec::from_iter(
                (0..shape.len()).map(|it| if it == axis { self.weight.len() } else { 1 }),
            );
            let all = weighted(logs, &Tensor::from_vec(self.weight.clone(), &by_class)?)?;
            each = (each
                - (all.apply(Reduce::mean().axes(&[axis as isize]).keepdim(true))? * smoothing)?)?;
        }
        if counts.iter().any(|counts| !counts) {
            each = each.select(&*counts.to_device(each.device())?, &each.filled(&[], 0.0)?)?;
        }
        let loss = self.reduction.of(each.reshape(targets.shape())?)?;
        // A sum might overflow 16 bits, so the mean is rescaled.
        if self.reduction == Reduction::Mean {
            loss * (weights.layout().len() as f64 / weights.iter().sum::<f64>())
        } else {
            Ok(loss)
        }
    }
}

impl BceWithLogitsLoss {
    /// `target` has the shape of `logits`, and holds probabilities.
    #[track_caller]
    pub fn forward<T: Element, D: Backend>(
        &self,
        logits: Activation<T, D>,
        target: &Activation<T, D>,
    ) -> Result<Activation<T, D>> {
        check_shape("target", target.shape(), logits.shape())?;
        // Past this threshold the softplus is its argument to the last bit. Neither term cancels the other.
        let softplus = Softplus::new().threshold(40.0);
        let positive = ((-logits.clone())?.apply(softplus)? * (target * self.pos_weight)?)?;
        self.reduction.of(((logits.apply(softplus)? * (1.0 - target)?)? + positive)?)
    }
}

macro_rules! distances {
    ($($Loss:ident: |$this:ident, $error:ident| $each:expr;)*) => {$(
        impl $Loss {
            /// `target` has the shape of `x`.
            #[track_caller]
            pub fn forward<T: Element, D: Backend>(&$this, x: Activation<T, D>, target: &Activation<T, D>) -> Result<Activation<T, D>> {
                check_shape("target", target.shape(), x.shape())?;
                let $error = (x - target)?;
                $this.reduction.of($each?)
            }
        }
    )*};
}

distances! {
    MseLoss: |self, error| &error * &error;
    L1Loss: |self, error| error.abs();
    HuberLoss: |self, error| {
        if self.delta.is_nan() || self.delta <= 0.0 {
            return Err(Error::option("delta", "a positive number", self.delta));
        }
        let near = error.clone().apply(Clamp::new().min(-self.delta).max(self.delta))?;
        (error - (&near * 0.5)?)? * near
    };
}
