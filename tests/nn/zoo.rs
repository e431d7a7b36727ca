//! Networks that between them have every layer and option. `pytorch.py` has the same ones.

use monokern::nn::*;
use monokern::{Backend, Element};

/// Each network with its name and the shape of its input.
pub fn zoo<T: Element, D: Backend>() -> [(&'static str, Sequential<T, D>, &'static [usize]); 5] {
    [
        ("signal", signal(), &[3, 4, 20]),
        ("image", image(), &[4, 2, 7, 6]),
        ("volume", volume(), &[2, 2, 3, 4, 5]),
        ("flat", flat(), &[2, 2, 5, 7]),
        ("tokens", tokens(), &[2, 3, 6]),
    ]
}

fn signal<T: Element, D: Backend>() -> Sequential<T, D> {
    Sequential::new()
        .then(Conv1d::new(4, 6, 3).stride(2).padding(2).dilation(2).groups(2))
        .then(BatchNorm1d::new(6).eps(0.01))
        .then(PRelu::new(6))
        .then(MaxPool1d::new(3).stride(2).padding(1).ceil_mode(true))
        .then(ConvTranspose1d::new(6, 4, 4).stride(3).padding(1).output_padding(1).groups(2))
        .then(BatchNorm1d::new(4).momentum(None).affine(false))
        .then(Relu::new())
        .then(AvgPool1d::new(3).stride(2).padding(1).ceil_mode(true).count_include_pad(false))
        .then(Linear::new(10, 4))
        // It has as many channels as the linear layer has features, but must not be folded.
        .then(BatchNorm1d::new(4))
}

pub fn image<T: Element, D: Backend>() -> Sequential<T, D> {
    let body = Sequential::new()
        .named("conv", Conv2d::new(4, 6, 3).stride(2).padding(1).bias(false))
        .named("bn", BatchNorm2d::new(6));
    let downsample =
        Sequential::new().then(Conv2d::new(4, 6, 1).stride(2)).then(BatchNorm2d::new(6));
    let block =
        Residual::new(body).shortcut("downsample", downsample).activation("act", PRelu::new(6));
    let padded =
        |inputs, kernel: [usize; 2], mode| Conv2d::new(inputs, 4, kernel).padding_mode(mode);
    Sequential::new()
        .named("reflect", padded(2, [3, 3], PaddingMode::Reflect).padding([2, 1]))
        .named("bn", BatchNorm2d::new(4).momentum(0.5))
        .named("circular", padded(4, [2, 4], PaddingMode::Circular).same_padding())
        .named("replicate", padded(4, [3, 3], PaddingMode::Replicate).padding(2).bias(false))
        .named("relu", Relu::new())
        .named("layer1", Sequential::new().then(block))
        .named("pool", MaxPool2d::new(2).stride(1).dilation(2))
        .named("up", ConvTranspose2d::new(6, 3, 2).stride(2))
        .named("top", GlobalMaxPool::new())
        .named("flatten", Flatten::new())
        .named("fc", Linear::new(3, 5).bias(false))
        .named("fc_bn", BatchNorm1d::new(5))
        .named("act", PRelu::starting_at(1, -0.5))
}

fn volume<T: Element, D: Backend>() -> Sequential<T, D> {
    Sequential::new()
        .then(Conv3d::new(2, 3, 2).padding(1).padding_mode(PaddingMode::Reflect))
        .then(BatchNorm3d::new(3))
        .then(MaxPool3d::new(2).ceil_mode(true))
        .then(ConvTranspose3d::new(3, 4, 3).dilation([1, 2, 1]).bias(false))
        .then(BatchNorm3d::new(4))
        .then(Relu::new())
        .then(AvgPool3d::new(2).divisor_override(3))
        .then(Conv3d::new(4, 2, 1))
        .then(GlobalAvgPool::new())
}

fn flat<T: Element, D: Backend>() -> Sequential<T, D> {
    Sequential::new()
        .then(Conv2d::new(2, 3, 2))
        .then(AvgPool2d::new(2))
        .then(Flatten::new())
        .then(Linear::new(18, 2))
}

fn tokens<T: Element, D: Backend>() -> Sequential<T, D> {
    Sequential::new()
        .then(LayerNorm::new(&[6]))
        .then(Linear::new(6, 8))
        .then(Gelu::new())
        .then(LayerNorm::new(&[3, 8]).eps(0.01).bias(false))
        .then(Gelu::new())
        .then(LayerNorm::new(&[8]).elementwise_affine(false))
}
