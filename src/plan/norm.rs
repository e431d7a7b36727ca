//! Batch norm's passes.

use super::call::Call;
use crate::backend::{Backend, InOut};
use crate::const_error::ConstError;
use crate::element::Element;
use crate::error::{Error, Result};
use crate::op::{
    BatchNorm, NormBackward, PARTIAL_ROWS, ParamGrads, RawStatistics, SavedStatistics, Statistics,
};
use crate::tensor::{Layout, Tensor, TensorRef};

/// The passes need no plan. On the CPU, those that write into a tensor allocate no buffers.
impl BatchNorm {
    /// Returns the normalized `x`.
    pub fn forward<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        weight: Option<&TensorRef<T::Acc, D>>,
        bias: Option<&TensorRef<T::Acc, D>>,
        statistics: Statistics<T::Acc, D>,
    ) -> Result<Tensor<T, D>> {
        // SAFETY: the pass overwrites `y`.
        unsafe { x.derive(x.shape(), |y| self.forward_into(x, weight, bias, statistics, y)) }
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
        // SAFETY: the pass overwrites `dx`.
        unsafe { x.derive(x.shape(), |dx| self.backward_into(x, dy, weight, saved, grads, dx)) }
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
        let (statistics, parts) =
            ((saved.origin, [mean, deviation]), call.read_optional("parts", saved.parts)?);
        self.resolve_backward(x, dy, weight, statistics, parts, call.grads(grads)?)
    }
}

/// Synchronized batch norm, for a batch whose parts are on several devices or machines.
///
/// Each part computes a partial result, `(3, C)`. Gather those of all parts, in any one order, into
/// a tensor of shape `(P, 3, C)`, and hand that to the pass. A part may be empty.
///
/// ```
/// use monokern::{BatchNorm, Statistics, Tensor};
///
/// let shards = [Tensor::full(&[1, 1], 1.0f32)?, Tensor::full(&[3, 1], 5.0)?];
/// let (norm, mut gathered) = (BatchNorm::new().eps(1.0), Vec::new());
/// for shard in &shards {
///     gathered.extend(norm.partial_statistics(shard)?.to_vec()?);
/// }
/// let parts = Tensor::from_vec(gathered, &[2, 3, 1])?;
/// let y = norm.forward(&shards[0], None, None, Statistics::merged(&parts))?;
/// assert_eq!(y.to_vec()?, [-1.5]); // the mean is 4, and the variance 3
/// # Ok::<(), monokern::Error>(())
/// ```
impl BatchNorm {
    /// For [`Statistics::merged`]: each channel's count of values, their mean, and the sum of their
    /// squared distances from it.
    pub fn partial_statistics<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
    ) -> Result<Tensor<f64, D>> {
        let mut partial = self.blank_partial(x)?;
        let mut call = Call::on(x.device());
        let (x, target) = (call.read("x", x)?, call.write("partial", &mut partial)?);
        call.device().norm_moments(x, target)?;
        drop(call);
        Ok(partial)
    }

    /// For [`SavedStatistics::merged`]: each channel's count of values, the sum of `dy`, and the sum
    /// of `dy × (x - mean)`. It also computes this part's share of the gradients that `grads` asks for.
    pub fn partial_gradient<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        dy: &TensorRef<T, D>,
        saved: SavedStatistics<T::Acc, D>,
        grads: ParamGrads<T::Acc, D>,
    ) -> Result<Tensor<f64, D>> {
        let mut partial = self.blank_partial(x)?;
        let mut call = Call::on(x.device());
        let mut norm = self.admit_backward(&mut call, x, dy.shape(), None, saved, grads)?;
        norm.partial = Some(call.write("partial", &mut partial)?);
        let dy = call.read("dy", dy)?;
        call.device().norm_backward_params(norm, dy)?;
        drop(call);
        Ok(partial)
    }

    fn blank_partial<T: Element, D: Backend>(&self, x: &TensorRef<T, D>) -> Result<Tensor<f64, D>> {
        let channels = self.check(x.shape()).map_err(ConstError::error)?;
        Tensor::for_result(x.device(), Layout::row_major(&[PARTIAL_ROWS, channels])?)
    }
}

fn admit_statistics<'a, A: Element, D: Backend>(
    call: &mut Call<'a, D>,
    statistics: Statistics<'a, A, D>,
) -> Result<RawStatistics<'a>> {
    match statistics {
        Statistics {
            given: None,
            parts,
            running: [mean, var],
            saved: [save_mean, save_invstd],
        } => {
            let parts = call.read_optional("parts", parts)?;
            let mut write = |name, tensor| call.write_optional(name, tensor);
            let running = [write("running_mean", mean)?, write("running_var", var)?];
            let saved = [write("save_mean", save_mean)?, write("save_invstd", save_invstd)?];
            Ok(RawStatistics::Batch { parts, running, saved })
        }
        Statistics {
            given: Some([mean, var]), running: [None, None], saved: [None, None], ..
        } => {
            let (mean, var) = (call.read("running_mean", mean)?, call.read("running_var", var)?);
            Ok(RawStatistics::Running { mean, var })
        }
        _ => Err(Error::option("statistics", "batch statistics to update or save", "running ones")),
    }
}
