//! Each kind of convolution, with every option in use.

use candle_core::{Result, Tensor};
use monokern_candle::{
    Conv, Conv1dConfig, Conv2dConfig, Conv3dConfig, ConvConfig, ConvTranspose1dConfig,
    ConvTranspose2dConfig, ConvTranspose3dConfig,
};

use crate::common::{Layer, ROUNDING, assert_close, finite_differences, noise, passes};

fn ours(config: impl ConvConfig + Copy) -> impl Layer {
    move |[x, weight, bias]: [Tensor; 3]| x.apply(&Conv::new(weight, Some(bias), config))
}

macro_rules! candle {
    ($layer:ident, $config:expr) => {
        |[x, weight, bias]: [Tensor; 3]| {
            x.apply(&candle_nn::$layer::new(weight, Some(bias), $config))
        }
    };
}

/// Not against candle's backward pass, which hands its own `conv1d` a strided kernel.
#[test]
fn conv1d() -> Result<()> {
    let config =
        Conv1dConfig { padding: 1, stride: 2, dilation: 3, groups: 2, ..Default::default() };
    let operands = [noise((2, 4, 12))?, noise((6, 2, 3))?, noise(6)?];
    let wanted = finite_differences(candle!(Conv1d, config), &operands)?;
    assert_close(&passes(ours(config), &operands)?, &wanted, ROUNDING)
}

#[test]
fn conv2d() -> Result<()> {
    let config =
        Conv2dConfig { padding: 1, stride: 2, dilation: 3, groups: 2, ..Default::default() };
    let operands = [noise((2, 4, 9, 12))?, noise((6, 2, 3, 2))?, noise(6)?];
    let wanted = passes(candle!(Conv2d, config), &operands)?;
    assert_close(&passes(ours(config), &operands)?, &wanted, ROUNDING)
}

#[test]
fn conv_transpose1d() -> Result<()> {
    let config =
        ConvTranspose1dConfig { padding: 2, output_padding: 1, stride: 3, dilation: 2, groups: 2 };
    let operands = [noise((2, 4, 5))?, noise((4, 3, 3))?, noise(6)?];
    let wanted = finite_differences(candle!(ConvTranspose1d, config), &operands)?;
    assert_close(&passes(ours(config), &operands)?, &wanted, ROUNDING)
}

#[test]
fn conv_transpose2d() -> Result<()> {
    let config = ConvTranspose2dConfig { padding: 2, output_padding: 1, stride: 3, dilation: 2 };
    let operands = [noise((2, 4, 5, 6))?, noise((4, 3, 3, 3))?, noise(3)?];
    let wanted = passes(candle!(ConvTranspose2d, config), &operands)?;
    assert_close(&passes(ours(config), &operands)?, &wanted, ROUNDING)
}

/// A 3-D convolution as sums of candle's 2-D ones.
fn conv3d_by_planes(x: &Tensor, weight: &Tensor, config: Conv3dConfig) -> Result<Tensor> {
    let Conv3dConfig { padding, stride, dilation, groups } = config;
    let x = x.pad_with_zeros(2, padding, padding)?;
    let plane = |tensor: &Tensor, depth| tensor.get_on_dim(2, depth)?.contiguous();
    let taps = weight.dim(2)?;
    let planes = (0..x.dim(2)? - (taps - 1) * dilation).step_by(stride).map(|start| {
        let terms = (0..taps).map(|tap| {
            let x = plane(&x, start + tap * dilation)?;
            x.conv2d(&plane(weight, tap)?, padding, stride, dilation, groups)
        });
        Tensor::stack(&terms.collect::<Result<Vec<_>>>()?, 0)?.sum(0)
    });
    Tensor::stack(&planes.collect::<Result<Vec<_>>>()?, 2)
}

#[test]
fn conv3d() -> Result<()> {
    let config = Conv3dConfig { padding: 1, stride: 2, dilation: 3, groups: 2 };
    let operands = [noise((2, 4, 6, 9, 12))?, noise((6, 2, 2, 3, 2))?, noise(6)?];
    let by_planes = |[x, weight, bias]: [Tensor; 3]| {
        conv3d_by_planes(&x, &weight, config)?.broadcast_add(&bias.reshape((6, 1, 1, 1))?)
    };
    assert_close(&passes(ours(config), &operands)?, &passes(by_planes, &operands)?, ROUNDING)
}

#[test]
fn conv_transpose3d() -> Result<()> {
    let (padding, stride, dilation, groups) = (1, 3, 2, 2);
    let config = ConvTranspose3dConfig { padding, output_padding: 1, stride, dilation, groups };
    let operands = [noise((2, 4, 2, 3, 2))?, noise((4, 3, 2, 2, 3))?, noise(6)?];
    let wanted = finite_differences(ours(config), &operands)?;
    assert_close(&passes(ours(config), &operands)?, &wanted, ROUNDING)?;

    // It is the adjoint of a convolution: <transposed(x), y> = <x, conv(y)>.
    let [x, weight, _] = operands;
    let y = noise((2, 6, 5, 8, 7))?;
    let plain = conv3d_by_planes(&y, &weight, Conv3dConfig { padding, stride, dilation, groups })?;
    let transposed = x.apply(&Conv::new(weight, None, config))?;
    assert_close(&[(transposed * y)?.sum_all()?], &[(x * plain)?.sum_all()?], ROUNDING)
}
