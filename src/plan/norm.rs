//! Batch norm's passes.

use super::backend::{Backend, InOut};
use crate::element::Element;
use crate::error::Result;
use crate::op::{BatchNorm, ParamGrads, SavedStatistics, Statistics};
use crate::tensor::{Tensor, TensorRef};

/// The passes need no plan: those that write into a tensor allocate nothing.
impl BatchNorm {
    /// Returns the normalized `x`.
    pub fn forward<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        weight: Option<&TensorRef<T::Acc, D>>,
        bias: Option<&TensorRef<T::Acc, D>>,
        statistics: Statistics<T::Acc, D>,
    ) -> Result<Tensor<T, D>> {
        x.derive(x.shape(), |y| self.forward_into(x, weight, bias, statistics, y))
    }

    /// Writes the normalized `x` into `y`.
    pub fn forward_into<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        weight: Option<&TensorRef<T::Acc, D>>,
        bias: Option<&TensorRef<T::Acc, D>>,
        statistics: Statistics<T::Acc, D>,
        y: &mut TensorRef<T, D>,
    ) -> Result<()> {
        self.normalize(x.device(), [weight, bias], statistics, x.mapped_to("y", y)?)
    }

    /// Normalizes `x` in place.
    pub fn forward_in_place<T: Element, D: Backend>(
        &self,
        x: &mut TensorRef<T, D>,
        weight: Option<&TensorRef<T::Acc, D>>,
        bias: Option<&TensorRef<T::Acc, D>>,
        statistics: Statistics<T::Acc, D>,
    ) -> Result<()> {
        let (device, data) = x.in_place();
        self.normalize(&device, [weight, bias], statistics, data)
    }

    fn normalize<A: Element, D: Backend>(
        &self,
        device: &D,
        affine: [Option<&TensorRef<A, D>>; 2],
        statistics: Statistics<A, D>,
        data: InOut,
    ) -> Result<()> {
        let affine = affine.map(|tensor| tensor.map(TensorRef::raw));
        device.norm_forward(
            self.resolve_forward(data.output.shape(), affine, statistics.into_raw()?)?,
            data,
        )
    }

    /// Returns the gradient of `x`, and computes those that `grads` asks for.
    pub fn backward<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        dy: &TensorRef<T, D>,
        weight: Option<&TensorRef<T::Acc, D>>,
        saved: SavedStatistics<T::Acc, D>,
        grads: ParamGrads<T::Acc, D>,
    ) -> Result<Tensor<T, D>> {
        x.derive(x.shape(), |dx| self.backward_into(x, dy, weight, saved, grads, dx))
    }

    /// Writes the gradient of `x` into `dx`, and computes those that `grads` asks for.
    pub fn backward_into<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        dy: &TensorRef<T, D>,
        weight: Option<&TensorRef<T::Acc, D>>,
        saved: SavedStatistics<T::Acc, D>,
        grads: ParamGrads<T::Acc, D>,
        dx: &mut TensorRef<T, D>,
    ) -> Result<()> {
        let norm = self.resolve_backward(
            x.raw(),
            dy.shape(),
            weight.map(TensorRef::raw),
            saved,
            grads.into_raw(),
        )?;
        x.device().norm_backward(norm, dy.mapped_to("dx", dx)?)
    }

    /// Replaces `dy` with the gradient of `x`, and computes those that `grads` asks for.
    pub fn backward_in_place<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        dy: &mut TensorRef<T, D>,
        weight: Option<&TensorRef<T::Acc, D>>,
        saved: SavedStatistics<T::Acc, D>,
        grads: ParamGrads<T::Acc, D>,
    ) -> Result<()> {
        let norm = self.resolve_backward(
            x.raw(),
            dy.shape(),
            weight.map(TensorRef::raw),
            saved,
            grads.into_raw(),
        )?;
        x.device().norm_backward(norm, dy.in_place().1)
    }

    /// Computes only the parameter gradients that `grads` asks for.
    pub fn backward_params_into<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        dy: &TensorRef<T, D>,
        saved: SavedStatistics<T::Acc, D>,
        grads: ParamGrads<T::Acc, D>,
    ) -> Result<()> {
        let norm = self.resolve_backward(x.raw(), dy.shape(), None, saved, grads.into_raw())?;
        x.device().norm_backward_params(norm, dy.raw())
    }
}
