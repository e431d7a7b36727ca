//! Batch norm: partial sums, a small kernel that concludes them, and a pass for the result.

use monokern_ptx::arguments::{NormSums, PerChannel, Statistics};
use monokern_ptx::{Formula, Kernel, Sum};

use super::Cuda;
use super::channelwise::{Coefficients, channels_and_pixels};
use super::memory::DeviceBuffer;
use super::nest::{element, per_channel};
use crate::device::{Contents, Memory};
use crate::error::Result;
use crate::op::{NormBackward, NormForward, RawStatistics, Spread};
use crate::plan::InOut;
use crate::tensor::{Raw, RawMut};

/// The `eps` that tells a kernel that it is given the inverse deviation.
const INVERTED: f64 = -1.0;

pub(super) fn forward(device: &Cuda, norm: NormForward, data: InOut) -> Result<()> {
    let (x, eps, momentum) = (data.source(), norm.eps, norm.momentum);
    let normalize = |[mean, deviation]: [PerChannel; 2], eps: f64| {
        let values = [mean, deviation, per_channel(norm.weight), per_channel(norm.bias)];
        device.map(
            Formula::Normalize,
            &[data.output.as_raw(), x],
            Coefficients::new(&values, &[eps]),
        )
    };
    let (running, saved) = match &norm.statistics {
        RawStatistics::Running { mean, var } => {
            return normalize([mean, var].map(|&values| per_channel(Some(values))), eps);
        }
        RawStatistics::Batch { running, saved } => {
            (outputs(running.each_ref()), outputs(saved.each_ref()))
        }
    };
    let (_memory, own) = two_per_channel(device, x)?;
    let sums =
        device.reduce(Sum::Moments, &[x], channels_and_pixels(&[x], |axis| axis == 1), None)?;
    let saved = [0, 1].map(|i| [own[i], saved[i]]);
    let statistics = Statistics { partials: sums.partials, saved, running, eps, momentum };
    device.conclude(
        Kernel::Statistics(element(x.dtype().accumulator())),
        sums.partials,
        &statistics,
    )?;
    normalize(own, INVERTED)
}

/// `dx` is the view to write, if any, which may be `dy`.
pub(super) fn backward(device: &Cuda, norm: NormBackward, dy: Raw, dx: Option<Raw>) -> Result<()> {
    let NormBackward { x, training, grads, .. } = &norm;
    let [mean, deviation, weight] =
        [Some(norm.mean), Some(norm.deviation), norm.weight].map(per_channel);
    let eps = match norm.spread {
        Spread::Variance { eps } => eps,
        Spread::InverseDeviation => INVERTED,
    };
    let (_memory, means) = two_per_channel(device, *x)?;
    if (*training && dx.is_some()) || grads.weight.is_some() || grads.bias.is_some() {
        let axes = channels_and_pixels(&[dy, *x], |axis| axis == 1);
        let sums = device.reduce(Sum::Correlation, &[dy, *x], axes, Some(norm.mean))?;
        let conclusion = NormSums {
            partials: sums.partials,
            deviation,
            eps,
            gradients: outputs([&grads.bias, &grads.weight]),
            update: grads.update.into(),
            means,
            share: (axes[1].count() as f64).recip(),
        };
        device.conclude(
            Kernel::NormSums(element(x.dtype().accumulator())),
            sums.partials,
            &conclusion,
        )?;
    }
    let Some(dx) = dx else { return Ok(()) };
    if *training {
        let coefficients =
            Coefficients::new(&[mean, deviation, weight, means[0], means[1]], &[eps]);
        device.map(Formula::NormGradient, &[dx, dy, *x], coefficients)
    } else {
        let coefficients = Coefficients::new(&[PerChannel::default(), deviation, weight], &[eps]);
        device.map(Formula::Normalize, &[dx, dy], coefficients)
    }
}

fn outputs(tensors: [&Option<RawMut>; 2]) -> [PerChannel; 2] {
    tensors.map(|tensor| per_channel(tensor.as_ref().map(RawMut::as_raw)))
}

/// Room for two sums for each channel of `x`, which one kernel hands to the next.
fn two_per_channel(device: &Cuda, x: Raw) -> Result<(DeviceBuffer, [PerChannel; 2])> {
    let size = x.dtype().accumulator().size();
    let memory = device.allocate((2 * size).saturating_mul(x.shape()[1]), Contents::Arbitrary)?;
    let values = [0, size].map(|offset| PerChannel {
        address: memory.address + offset as u64,
        stride: 2 * size as u64,
    });
    Ok((memory, values))
}
