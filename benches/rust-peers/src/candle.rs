//! candle, with its pure-Rust matrix products. (`benches/peers` covers MKL.)
//!
//! Its autograd computes both gradients together and adds each to zeros. Here each gradient is
//! only the operations that autograd would run for it, which is less work.

use candle_core::{Device, Result, Tensor};

use crate::layers::{Array, Case, Geometry, Pass};
use crate::race::{Contender, Library};

struct Operands {
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    dy: Tensor,
}

/// `None` for a convolution in three dimensions, which candle lacks.
pub fn contender(case: &Case) -> crate::Result<Option<Contender>> {
    let rank = case.x.shape.len();
    if rank > 4 {
        return Ok(None);
    }
    let load = |array: &Array| Tensor::from_slice(&array.values, &array.shape[..], &Device::Cpu);
    let mut along_channels = vec![1; rank];
    along_channels[1] = case.bias.values.len();
    let operands = Operands {
        x: load(&case.x)?,
        weight: load(&case.weight)?,
        bias: load(&case.bias)?.reshape(along_channels)?,
        dy: load(&case.dy)?,
    };
    let (conv, pass) = (case.layer.conv, case.pass);
    let contender = Contender::new(
        Library::Candle,
        operands,
        move |operands| Ok(operands.run(conv, pass)?),
        |_, outputs| outputs.iter().map(|output| Ok(output.flatten_all()?.to_vec1()?)).collect(),
    );
    contender.map(Some)
}

impl Operands {
    fn run(&self, conv: Option<Geometry>, pass: Pass) -> Result<Vec<Tensor>> {
        let Self { x, weight, bias, dy } = self;
        Ok(match pass {
            Pass::Infer | Pass::Forward => {
                let sums = match conv {
                    None => x.matmul(&weight.t()?),
                    Some(conv) if conv.transposed => scatter(conv, x, weight, dy.dim(2)?),
                    Some(conv) => gather(conv, x, weight),
                };
                vec![sums?.broadcast_add(bias)?]
            }
            Pass::InputGradient => vec![match conv {
                None => dy.matmul(weight),
                Some(conv) if conv.transposed => gather(conv, dy, weight),
                Some(conv) => scatter(conv, dy, weight, x.dim(2)?),
            }?],
            Pass::ParamGradients => {
                let dweight = match conv {
                    None => dy.t()?.matmul(x),
                    Some(conv) if conv.transposed => weight_gradient(conv, dy, x),
                    Some(conv) => weight_gradient(conv, x, dy),
                };
                let all_but_channels: Vec<_> = (0..dy.rank()).filter(|&axis| axis != 1).collect();
                vec![dweight?, dy.sum(all_but_channels)?]
            }
        })
    }
}

/// A plain convolution.
fn gather(conv: Geometry, image: &Tensor, weight: &Tensor) -> Result<Tensor> {
    let Geometry { padding, stride, dilation, groups, .. } = conv;
    match image.rank() {
        // Candle 0.11 misreads a one-dimensional kernel that is not contiguous.
        3 => image.conv1d(&weight.contiguous()?, padding, stride, dilation, groups),
        _ => image.conv2d(weight, padding, stride, dilation, groups),
    }
}

/// A transposed convolution whose output is `side` long on each spatial axis.
fn scatter(conv: Geometry, windows: &Tensor, weight: &Tensor, side: usize) -> Result<Tensor> {
    let Geometry { kernel, padding, stride, dilation, groups, .. } = conv;
    let extra = side + 2 * padding - ((windows.dim(2)? - 1) * stride + dilation * (kernel - 1) + 1);
    by_group(groups, windows, (weight, 0), 1, |windows, weight| match windows.rank() {
        3 => windows.conv_transpose1d(weight, padding, extra, stride, dilation, 1),
        _ => windows.conv_transpose2d(weight, padding, extra, stride, dilation),
    })
}

/// A convolution over the batch, in which stride and dilation trade places.
fn weight_gradient(conv: Geometry, image: &Tensor, windows: &Tensor) -> Result<Tensor> {
    let traded = Geometry { stride: conv.dilation, dilation: conv.stride, groups: 1, ..conv };
    by_group(conv.groups, image, (windows, 1), 0, |image, windows| {
        let taps = gather(traded, &image.transpose(0, 1)?, &windows.transpose(0, 1)?)?;
        (2..taps.rank())
            .try_fold(taps.transpose(0, 1)?, |taps, axis| taps.narrow(axis, 0, conv.kernel))
    })
}

/// Splits the operands into groups and joins the results, as candle's grouped convolution does.
fn by_group(
    groups: usize,
    activation: &Tensor,
    (other, other_axis): (&Tensor, usize),
    result_axis: usize,
    run: impl Fn(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    if groups == 1 {
        return run(activation, other);
    }
    let (activations, others) = (activation.chunk(groups, 1)?, other.chunk(groups, other_axis)?);
    let results = activations.iter().zip(&others).map(|(activation, other)| run(activation, other));
    Tensor::cat(&results.collect::<Result<Vec<_>>>()?, result_axis)
}
