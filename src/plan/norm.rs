//! Batch norm's passes.

use super::backend::{Backend, InOut};
use super::call::Call;
use crate::element::Element;
use crate::error::{Error, Result};
use crate::op::{BatchNorm, NormBackward, ParamGrads, RawStatistics, SavedStatistics, Statistics};
use crate::tensor::{Tensor, TensorRef};

/// The passes need no plan. On the CPU, those that write into a tensor allocate nothing.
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
        let mut call = Call::on(x.device());
        let data = call.map(["x", "y"], x, y)?;
        self.normalize(call, [weight, bias], statistics, data)
    }

    /// Normalizes `x` in place.
    pub fn forward_in_place<T: Element, D: Backend>(
        &self,
        x: &mut TensorRef<T, D>,
        weight: Option<&TensorRef<T::Acc, D>>,
        bias: Option<&TensorRef<T::Acc, D>>,
        statistics: Statistics<T::Acc, D>,
    ) -> Result<()> {
        let mut call = Call::on(x.device());
        let data = call.in_place("x", x)?;
        self.normalize(call, [weight, bias], statistics, data)
    }

    fn normalize<'a, A: Element, D: Backend>(
        &self,
        mut call: Call<'a, D>,
        [weight, bias]: [Option<&'a TensorRef<A, D>>; 2],
        statistics: Statistics<'a, A, D>,
        data: InOut,
    ) -> Result<()> {
        let affine = [call.read_optional("weight", weight)?, call.read_optional("bias", bias)?];
        let statistics = admit_statistics(&mut call, statistics)?;
        let norm = self.resolve_forward(data.output.shape(), affine, statistics)?;
        call.device().norm_forward(norm, data)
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
        let mut call = Call::on(x.device());
        let norm = self.admit_backward(&mut call, x, dy.shape(), weight, saved, grads)?;
        let data = call.map(["dy", "dx"], dy, dx)?;
        call.device().norm_backward(norm, data)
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
        let mut call = Call::on(x.device());
        let norm = self.admit_backward(&mut call, x, dy.shape(), weight, saved, grads)?;
        let data = call.in_place("dy", dy)?;
        call.device().norm_backward(norm, data)
    }

    /// Computes only the parameter gradients that `grads` asks for.
    pub fn backward_params_into<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        dy: &TensorRef<T, D>,
        saved: SavedStatistics<T::Acc, D>,
        grads: ParamGrads<T::Acc, D>,
    ) -> Result<()> {
        let mut call = Call::on(x.device());
        let norm = self.admit_backward(&mut call, x, dy.shape(), None, saved, grads)?;
        let dy = call.read("dy", dy)?;
        call.device().norm_backward_params(norm, dy)
    }

    fn admit_backward<'a, T: Element, D: Backend>(
        &self,
        call: &mut Call<'a, D>,
        x: &'a TensorRef<T, D>,
        dy: &[usize],
        weight: Option<&'a TensorRef<T::Acc, D>>,
        saved: SavedStatistics<'a, T::Acc, D>,
        grads: ParamGrads<'a, T::Acc, D>,
    ) -> Result<NormBackward<'a>> {
        let (x, weight) = (call.read("x", x)?, call.read_optional("weight", weight)?);
        let mean = call.read("mean", saved.mean)?;
        let deviation = call.read(saved.origin.deviation_name(), saved.deviation)?;
        self.resolve_backward(x, dy, weight, (saved.origin, [mean, deviation]), call.grads(grads)?)
    }
}

fn admit_statistics<'a, A: Element, D: Backend>(
    call: &mut Call<'a, D>,
    statistics: Statistics<'a, A, D>,
) -> Result<RawStatistics<'a>> {
    match statistics {
        Statistics { given: None, running: [mean, var], saved: [save_mean, save_invstd] } => {
            let mut write = |name, tensor| call.write_optional(name, tensor);
            let running = [write("running_mean", mean)?, write("running_var", var)?];
            let saved = [write("save_mean", save_mean)?, write("save_invstd", save_invstd)?];
            Ok(RawStatistics::Batch { running, saved })
        }
        Statistics { given: Some([mean, var]), running: [None, None], saved: [None, None] } => {
            let (mean, var) = (call.read("running_mean", mean)?, call.read("running_var", var)?);
            Ok(RawStatistics::Running { mean, var })
        }
        _ => Err(Error::option("statistics", "batch statistics to update or save", "running ones")),
    }
}
