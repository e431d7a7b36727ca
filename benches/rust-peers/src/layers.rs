//! The layers to time, which are those of `benches/peers/speed.py`, and data for them.

use std::fmt;

use crate::Result;

/// A convolution's options, each the same on every spatial axis.
#[derive(Clone, Copy)]
pub struct Geometry {
    pub kernel: usize,
    pub stride: usize,
    pub padding: usize,
    pub dilation: usize,
    pub groups: usize,
    pub transposed: bool,
}

impl Geometry {
    const fn new(kernel: usize, stride: usize, padding: usize) -> Self {
        Self { kernel, stride, padding, dilation: 1, groups: 1, transposed: false }
    }

    pub fn to_conv(self) -> monokern::Conv {
        let conv = monokern::Conv::new().stride(self.stride).padding(self.padding);
        conv.dilation(self.dilation).groups(self.groups).transposed(self.transposed)
    }
}

pub struct Layer {
    name: &'static str,
    x: &'static [usize],
    outputs: usize,
    /// `None` for a linear layer.
    pub conv: Option<Geometry>,
}

impl Layer {
    pub fn operation(&self) -> &'static str {
        if self.conv.is_some() { "conv" } else { "linear" }
    }

    pub fn full_name(&self) -> String {
        format!("{}.{}", self.operation(), self.name)
    }
}

const fn conv(name: &'static str, x: &'static [usize], outputs: usize, conv: Geometry) -> Layer {
    Layer { name, x, outputs, conv: Some(conv) }
}

const fn linear(name: &'static str, x: &'static [usize], outputs: usize) -> Layer {
    Layer { name, x, outputs, conv: None }
}

const K1: Geometry = Geometry::new(1, 1, 0);
const K3: Geometry = Geometry::new(3, 1, 1);
const K7: Geometry = Geometry::new(7, 1, 3);
const UPSAMPLING: Geometry = Geometry { transposed: true, ..Geometry::new(4, 2, 1) };

pub static LAYERS: [Layer; 21] = [
    conv("resnet.stem7x7", &[8, 3, 224, 224], 64, Geometry { stride: 2, ..K7 }),
    conv("resnet.3x3.56", &[8, 64, 56, 56], 64, K3),
    conv("resnet.3x3.14", &[8, 256, 14, 14], 256, K3),
    conv("resnet.3x3.7", &[8, 512, 7, 7], 512, K3),
    conv("resnet.3x3s2", &[8, 128, 56, 56], 128, Geometry { stride: 2, ..K3 }),
    conv("resnet.1x1.56", &[8, 64, 56, 56], 256, K1),
    conv("resnet.1x1.14", &[8, 1024, 14, 14], 256, K1),
    conv("vgg.3x3.112", &[2, 128, 112, 112], 128, K3),
    conv("resnext.grouped", &[8, 256, 28, 28], 256, Geometry { groups: 32, ..K3 }),
    conv("mobilenet.dw3x3", &[8, 144, 56, 56], 144, Geometry { groups: 144, ..K3 }),
    conv("convnext.dw7x7", &[8, 192, 28, 28], 192, Geometry { groups: 192, ..K7 }),
    conv("deeplab.dilated", &[2, 256, 33, 33], 256, Geometry { padding: 6, dilation: 6, ..K3 }),
    conv("dcgan.transposed", &[8, 256, 16, 16], 128, UPSAMPLING),
    conv("lenet.5x5", &[64, 6, 14, 14], 16, Geometry::new(5, 1, 0)),
    conv("whisper.1d", &[2, 80, 3000], 384, K3),
    conv("hifigan.1d", &[2, 128, 2048], 128, Geometry { padding: 9, dilation: 3, ..K7 }),
    conv("unet.3d", &[1, 32, 24, 24, 24], 32, K3),
    linear("bert.ffn", &[512, 768], 3072),
    linear("mlp.small", &[64, 784], 128),
    linear("decode.1", &[1, 2048], 2048),
    linear("decode.8", &[8, 2048], 2048),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    /// Forward with constant weights, which may be prepacked. A convolution's batch is 1.
    Infer,
    Forward,
    InputGradient,
    /// The weight's gradient and the bias's.
    ParamGradients,
}

impl Pass {
    pub const ALL: [Self; 4] =
        [Self::Infer, Self::Forward, Self::InputGradient, Self::ParamGradients];
}

impl fmt::Display for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Infer => "infer",
            Self::Forward => "forward",
            Self::InputGradient => "dinput",
            Self::ParamGradients => "dparams",
        })
    }
}

/// A row-major tensor that belongs to no library.
#[derive(Clone)]
pub struct Array {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

impl Array {
    /// Scattered values in `-1..1`.
    fn noise(shape: Vec<usize>, mut state: u64) -> Self {
        let next = |_| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 32) as i32 as f32 / i32::MAX as f32
        };
        Self { values: (0..shape.iter().product::<usize>()).map(next).collect(), shape }
    }
}

/// One pass of one layer, with the data that every library is given.
pub struct Case {
    pub layer: &'static Layer,
    pub pass: Pass,
    pub x: Array,
    pub weight: Array,
    pub bias: Array,
    pub dy: Array,
}

impl Case {
    pub fn new(layer: &'static Layer, pass: Pass) -> Result<Self> {
        let (mut x, inputs, outputs) = (layer.x.to_vec(), layer.x[1], layer.outputs);
        let (weight, y) = match layer.conv {
            None => (vec![outputs, inputs], vec![x[0], outputs]),
            Some(conv) => {
                if pass == Pass::Infer {
                    x[0] = 1;
                }
                let (outer, inner) =
                    if conv.transposed { (inputs, outputs) } else { (outputs, inputs) };
                let mut weight = vec![outer, inner / conv.groups];
                weight.resize(x.len(), conv.kernel);
                let y = conv.to_conv().output_shape(&x, &weight)?;
                (weight, y)
            }
        };
        Ok(Self {
            layer,
            pass,
            x: Array::noise(x, 1),
            weight: Array::noise(weight, 2),
            bias: Array::noise(vec![outputs], 3),
            dy: Array::noise(y, 4),
        })
    }

    pub fn flops(&self) -> f64 {
        let transposed = self.layer.conv.is_some_and(|conv| conv.transposed);
        let uses = if transposed { &self.x } else { &self.dy }.values.len();
        2.0 * uses as f64 * (self.weight.values.len() / self.weight.shape[0]) as f64
    }
}
