//! A batch norm of one shape, which holds its parameters and statistics.

use super::admit;
use super::declaration::{Declaration, Valid};
use crate::backend::{NormBackward, NormForward, RawStatistics, Spread};
use crate::const_error::ConstError;
use crate::cpu::SerialNorm;
use crate::element::Element;
use crate::error::Result;
use crate::op::{BatchNorm, ParamGrads, check_per_channel};
use crate::tensor::{Layout, Raw, RawMut, Tensor, TensorRef, View};

/// How a batch norm was declared.
#[derive(Clone, Copy, Debug)]
pub struct NormOptions {
    pub(super) norm: BatchNorm,
    pub(super) training: bool,
}

/// Each activation must be as long as the declaration says.
#[expect(missing_debug_implementations, reason = "the declared type prints itself")]
pub struct Norm<T: Element>(Box<Contents<T::Acc>>);

/// It is boxed, because its layouts take a kilobyte.
struct Contents<A: Element> {
    options: NormOptions,
    passes: SerialNorm,
    x: Layout,
    /// The weight and the bias.
    affine: [Tensor<A>; 2],
    /// The mean and the variance.
    running: [Tensor<A>; 2],
    /// What evaluation multiplies by.
    scale: Tensor<A>,
    /// The batch's mean and inverse deviation, during a backward pass.
    batch: [Tensor<A>; 2],
}

impl<A: Element> Contents<A> {
    fn fold(&mut self) {
        let (weight, var) = (self.affine[0].raw(), self.running[1].raw());
        SerialNorm::fold(&weight, &var, self.options.norm.eps, self.scale.raw_mut());
    }
}

impl<T: Element> Norm<T> {
    pub fn new(
        declaration: &Declaration<NormOptions>,
        weight: Option<&TensorRef<T::Acc>>,
        bias: Option<&TensorRef<T::Acc>>,
    ) -> Result<Self> {
        let Valid { op: options, x, .. } = declaration.0.map_err(ConstError::error)?;
        let filled = |value: f64| Tensor::full(&x.shape()[1..2], T::Acc::narrow(value));
        let pair = || Ok([filled(0.0)?, filled(1.0)?]);
        let (passes, affine, running, batch) =
            (SerialNorm::new(x.len())?, pair()?, pair()?, pair()?);
        let contents = Contents { options, passes, x, affine, running, scale: filled(1.0)?, batch };
        let mut norm = Self(Box::new(contents));
        norm.set_weights(weight, bias)?;
        Ok(norm)
    }

    pub fn set_weights(
        &mut self,
        weight: Option<&TensorRef<T::Acc>>,
        bias: Option<&TensorRef<T::Acc>>,
    ) -> Result<()> {
        overwrite(&mut self.0.affine, [("weight", weight, 1.0), ("bias", bias, 0.0)])?;
        self.0.fold();
        Ok(())
    }

    pub fn set_running(&mut self, mean: &TensorRef<T::Acc>, var: &TensorRef<T::Acc>) -> Result<()> {
        overwrite(
            &mut self.0.running,
            [("running_mean", Some(mean), 0.0), ("running_var", Some(var), 1.0)],
        )?;
        self.0.fold();
        Ok(())
    }

    /// The running mean and variance.
    pub fn running(&self) -> [View<'_, T::Acc>; 2] {
        self.0.running.each_ref().map(|values| values.view())
    }

    pub fn forward(&mut self, x: &[T], y: &mut [T]) {
        let Contents { options, passes, x: layout, affine: [weight, bias], running, scale, .. } =
            &mut *self.0;
        let (x, mut y) = (Raw::of(x, *layout), RawMut::dense(y, layout.shape()));
        if !options.training {
            return passes.normalize(&x, &[running[0].raw(), scale.raw(), bias.raw()], y);
        }
        let running = running.each_mut().map(|values| Some(values.raw_mut()));
        let statistics = RawStatistics::Batch { parts: None, running, saved: [None, None] };
        let (BatchNorm { eps, momentum }, weight, bias) =
            (options.norm, Some(weight.raw()), Some(bias.raw()));
        let mut norm = NormForward { eps, momentum, weight, bias, statistics };
        passes.forward(&mut norm, &x, Some(&mut y));
    }

    pub fn backward(
        &mut self,
        x: &[T],
        dy: &[T],
        grads: ParamGrads<T::Acc>,
        dx: Option<&mut [T]>,
    ) -> Result<()> {
        let Contents { options, passes, x: layout, affine: [weight, _], running, batch, .. } =
            &mut *self.0;
        let NormOptions { norm: BatchNorm { eps, momentum }, training } = *options;
        let (x, grads) = (Raw::of(x, *layout), admit(grads, weight.shape(), weight.shape()[0])?);
        let ([mean, deviation], spread) = if training {
            let saved = batch.each_mut().map(|values| Some(values.raw_mut()));
            let statistics = RawStatistics::Batch { parts: None, running: [None, None], saved };
            let mut norm = NormForward { eps, momentum, weight: None, bias: None, statistics };
            passes.forward(&mut norm, &x, None);
            (batch, Spread::InverseDeviation)
        } else {
            (running, Spread::Variance { eps })
        };
        let (weight, mean, deviation) = (Some(weight.raw()), mean.raw(), deviation.raw());
        let (parts, partial) = (None, None);
        let mut norm =
            NormBackward { x, weight, mean, deviation, spread, training, parts, grads, partial };
        let mut dx = dx.map(|dx| RawMut::dense(dx, layout.shape()));
        passes.backward(&mut norm, &Raw::of(dy, *layout), dx.as_mut());
        Ok(())
    }
}

/// Sets each tensor to the values that are given for it, or else to its default.
fn overwrite<A: Element>(
    tensors: &mut [Tensor<A>; 2],
    given: [(&'static str, Option<&TensorRef<A>>, f64); 2],
) -> Result<()> {
    for (name, values, _) in given {
        check_per_channel(name, values.map(TensorRef::raw), tensors[0].shape()[0])?;
    }
    for (tensor, (_, values, default)) in tensors.iter_mut().zip(given) {
        match values {
            Some(values) => tensor.iter_mut().zip(values.iter()).for_each(|(to, from)| *to = from),
            None => tensor.iter_mut().for_each(|value| *value = A::narrow(default)),
        }
    }
    Ok(())
}
