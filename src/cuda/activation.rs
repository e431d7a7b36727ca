//! ReLU and PReLU.

use monokern_ptx::Formula;

use super::Cuda;
use super::elementwise::Coefficients;
use super::nest::per_channel;
use crate::backend::InOut;
use crate::error::Result;
use crate::tensor::Raw;

pub(super) fn forward(device: &Cuda, slopes: Option<Raw>, data: InOut) -> Result<()> {
    let formula = if slopes.is_some() { Formula::PRelu } else { Formula::Relu };
    device.map(formula, &[data.output.as_raw(), data.source()], coefficients(slopes))
}

pub(super) fn backward(device: &Cuda, slopes: Option<Raw>, x: Raw, data: InOut) -> Result<()> {
    let formula = if slopes.is_some() { Formula::PReluGradient } else { Formula::ReluGradient };
    device.map(formula, &[data.output.as_raw(), data.source(), x], coefficients(slopes))
}

fn coefficients(slopes: Option<Raw>) -> Coefficients {
    Coefficients::new(&[per_channel(slopes)], &[])
}
