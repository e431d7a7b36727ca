//! Batch norm: partial sums, a small kernel that concludes them, and a pass for the result.

use monokern_formulas::{Formula, Sum};
use monokern_ptx::Kernel;
use monokern_ptx::arguments::{NormSums, Partials, PerChannel, Statistics};

use super::Cuda;
use super::elementwise::Coefficients;
use super::memory::DeviceBuffer;
use super::nest::{address, count, element, per_channel, stride};
use super::team::channels_and_pixels;
use crate::backend::{NormBackward, NormForward, RawStatistics, Spread};
use crate::device::{Contents, Memory};
use crate::element::DType;
use crate::error::Result;
use crate::tensor::{Raw, RawMut};

/// The `eps` that tells a kernel that it is given the inverse deviation.
const INVERTED: f64 = -1.0;

pub(super) fn forward(device: &Cuda, norm: NormForward, x: Raw, y: RawMut) -> Result<()> {
    let (eps, momentum) = (norm.eps, norm.momentum);
    let normalize = |[mean, deviation]: [PerChannel; 2], eps: f64| {
        let values = [mean, deviation, per_channel(norm.weight), per_channel(norm.bias)];
        device.apply(Formula::Normalize, y, &[x], Coefficients::new(&values, &[eps]))
    };
    let (parts, running, saved) = match &norm.statistics {
        RawStatistics::Running { mean, var } => {
            return normalize([mean, var].map(|&values| per_channel(Some(values))), eps);
        }
        RawStatistics::Batch { parts, running, saved } => {
            (parts, outputs(running.each_ref()), outputs(saved.each_ref()))
        }
    };
    let (_memory, own) = two_per_channel(device, x)?;
    let saved = [0, 1].map(|i| [own[i], saved[i]]);
    let statistics = Statistics { saved, running, eps, momentum, ..Statistics::default() };
    match *parts {
        Some(parts) => conclude_statistics(
            device,
            x,
            &Statistics { partials: gathered(parts)?, ..statistics },
        )?,
        None => own_statistics(device, x, rows(None), statistics)?,
    }
    normalize(own, INVERTED)
}

pub(super) fn moments(device: &Cuda, x: Raw, partial: RawMut) -> Result<()> {
    own_statistics(device, x, rows(Some(&partial)), Statistics::default())
}

/// Concludes `statistics` from the moments of `x`, and stores those in `merged`.
fn own_statistics(
    device: &Cuda,
    x: Raw,
    merged: [PerChannel; 3],
    mut statistics: Statistics,
) -> Result<()> {
    let axes = channels_and_pixels(&[x], |axis| axis == 1);
    let sums = device.reduce(Sum::Moments, &[x], axes, None)?;
    statistics.partials = Partials { merged, ..sums.partials };
    // No `f16` can overflow the sums, and nothing is wider than `f64`.
    if matches!(x.dtype(), DType::F32 | DType::Bf16) {
        statistics.x = PerChannel { address: address(x), stride: stride(x, 1) as u64 };
        statistics.pixels = axes[1].index("pixels")?;
    }
    conclude_statistics(device, x, &statistics)
}

fn conclude_statistics(device: &Cuda, x: Raw, statistics: &Statistics) -> Result<()> {
    let kernel = Kernel::Statistics(element(x.dtype()));
    device.conclude(kernel, statistics.partials, statistics)
}

/// The caller's partial statistics, `(parts, fields, channels)`, with a slot for each part.
fn gathered(parts: Raw) -> Result<Partials> {
    Ok(Partials {
        address: address(parts),
        strides: [2, 0, 1].map(|axis| stride(parts, axis) as u64),
        outputs: count("channels", parts.shape()[2])?,
        slots: count("parts", parts.shape()[0])?,
        are_wide: 1,
        ..Partials::default()
    })
}

/// The rows of one part's partial statistics.
fn rows(partial: Option<&RawMut>) -> [PerChannel; 3] {
    [0, 1, 2].map(|row| per_channel(partial.map(|partial| partial.as_raw().index(0, row))))
}

pub(super) fn backward(
    device: &Cuda,
    norm: NormBackward,
    dy: Raw,
    dx: Option<RawMut>,
) -> Result<()> {
    let NormBackward { x, training, grads, .. } = &norm;
    let [mean, deviation, weight] =
        [Some(norm.mean), Some(norm.deviation), norm.weight].map(per_channel);
    let eps = match norm.spread {
        Spread::Variance { eps } => eps,
        Spread::InverseDeviation => INVERTED,
    };
    let (_memory, means) = two_per_channel(device, *x)?;
    let kernel = Kernel::NormSums(element(x.dtype().accumulator()));
    let conclusion = NormSums { deviation, eps, means, ..NormSums::default() };
    let parts = norm.parts.filter(|_| dx.is_some()).map(gathered).transpose()?;
    let has_outputs = norm.partial.is_some() || grads.weight.is_some() || grads.bias.is_some();
    if has_outputs || (*training && dx.is_some() && parts.is_none()) {
        let axes = channels_and_pixels(&[dy, *x], |axis| axis == 1);
        let sums = device.reduce(Sum::Correlation, &[dy, *x], axes, Some(norm.mean))?;
        let partials = Partials { merged: rows(norm.partial.as_ref()), ..sums.partials };
        let (gradients, update) = (outputs([&grads.bias, &grads.weight]), grads.update.into());
        let conclusion = NormSums { partials, gradients, update, ..conclusion };
        device.conclude(kernel, partials, &conclusion)?;
    }
    if let Some(partials) = parts {
        device.conclude(kernel, partials, &NormSums { partials, ..conclusion })?;
    }
    let Some(dx) = dx else { return Ok(()) };
    if *training {
        let coefficients =
            Coefficients::new(&[mean, deviation, weight, means[0], means[1]], &[eps]);
        device.apply(Formula::NormGradient, dx, &[dy, *x], coefficients)
    } else {
        let coefficients = Coefficients::new(&[PerChannel::default(), deviation, weight], &[eps]);
        device.apply(Formula::Normalize, dx, &[dy], coefficients)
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
