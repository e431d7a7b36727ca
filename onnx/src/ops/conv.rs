//! Convolutions and `Gemm`, and the attributes that place a window.

use monokern::graph::{Op, Traced, Value};
use monokern::{Binary, Conv, MatMul, PerAxis};

use super::pad;
use super::quantize::zero_like;
use super::support::{along_axis, full, invalid, with_scalar};
use crate::error::{Error, Result};
use crate::node::Node;

/// How the padding is found.
#[derive(Clone, Copy, PartialEq)]
enum Padding {
    Given,
    /// So that each stride gives an output. An odd pixel goes at the end if this says so.
    Same(bool),
}

/// The attributes of a convolution or a pooling. A list that is empty has its default on every axis.
#[derive(Clone)]
pub struct Window {
    pub kernel: Vec<usize>,
    strides: Vec<usize>,
    dilations: Vec<usize>,
    pads: Vec<usize>,
    padding: Padding,
}

/// The same along one axis of an input.
#[derive(Clone, Copy)]
pub struct Axis {
    pub len: i64,
    pub stride: i64,
    pub pads: [i64; 2],
}

fn per_axis(values: &[usize], default: usize) -> PerAxis {
    if values.is_empty() { default.into() } else { values.into() }
}

/// Splits padding between the two ends.
fn halves(total: i64, is_odd_at_end: bool) -> [i64; 2] {
    let less = total.div_euclid(2);
    if is_odd_at_end { [less, total - less] } else { [total - less, less] }
}

impl Window {
    pub fn of(node: &mut Node) -> Result<Self> {
        let modes = [
            ("NOTSET", Padding::Given),
            ("VALID", Padding::Given),
            ("SAME_UPPER", Padding::Same(true)),
            ("SAME_LOWER", Padding::Same(false)),
        ];
        let padding = node.choice("auto_pad", &modes)?;
        let mut list = |name| node.sizes(name).map(Option::unwrap_or_default);
        let window = Self {
            kernel: list("kernel_shape")?,
            strides: list("strides")?,
            dilations: list("dilations")?,
            pads: list("pads")?,
            padding,
        };
        let lists = [&window.kernel, &window.strides, &window.dilations];
        if lists.iter().any(|it| it.len() > 3) {
            node.lacks("more than three spatial axes");
        }
        if lists.into_iter().flatten().any(|it| !(1..=1 << 30).contains(it))
            || window.pads.iter().any(|&it| it > 1 << 30)
        {
            return Err(Error::format(
                "its kernel, strides and dilations must be 1 to 2^30, and its pads at most that",
            ));
        }
        Ok(window)
    }

    pub fn stride(&self) -> PerAxis {
        per_axis(&self.strides, 1)
    }

    pub fn dilation(&self) -> PerAxis {
        per_axis(&self.dilations, 1)
    }

    /// The window on each spatial axis of `x`.
    pub fn over(&self, x: Traced, kernel: &[usize]) -> monokern::Result<Vec<Axis>> {
        let rank = kernel.len();
        let fits = |list: &Vec<usize>, len: usize| list.is_empty() || list.len() == len;
        if x.rank() != rank + 2
            || !(fits(&self.strides, rank)
                && fits(&self.dilations, rank)
                && fits(&self.pads, 2 * rank))
        {
            return invalid(
                "X",
                format_args!(
                    "the spatial axes of a kernel {kernel:?}, and strides, dilations and pads for each"
                ),
                x,
            );
        }
        let axis = |axis: usize| {
            let get = |list: &[usize], index: usize, default| {
                list.get(index).map_or(default, |&it| it as i64)
            };
            let (len, stride) = (x.shape()[2 + axis] as i64, get(&self.strides, axis, 1));
            let span = (kernel[axis].min(1 << 30) as i64 - 1) * get(&self.dilations, axis, 1) + 1;
            let pads = match self.padding {
                Padding::Given => [get(&self.pads, axis, 0), get(&self.pads, rank + axis, 0)],
                Padding::Same(is_odd_at_end) => {
                    halves(((len - 1) / stride * stride + span - len).max(0), is_odd_at_end)
                }
            };
            Axis { len, stride, pads }
        };
        Ok((0..rank).map(axis).collect())
    }

    /// The descriptor with any padding that is given, and the weight once it is checked against the kernel.
    fn convolution(&self, node: &mut Node, weight: Value) -> Result<(Conv, Value)> {
        let (begin, end) = if self.padding == Padding::Given {
            self.pads.split_at(self.pads.len() / 2)
        } else {
            (&[][..], &[][..])
        };
        let conv = Conv::new()
            .stride(self.stride())
            .dilation(self.dilation())
            .groups(node.size("group")?.unwrap_or(1));
        let kernel = self.kernel.clone();
        let weight = node.derive([weight], move |_, [weight]| match weight.shape() {
            [_, _, own @ ..] if kernel.is_empty() || own == kernel => Ok(weight),
            _ => invalid("W", format_args!("a kernel of {kernel:?}"), weight),
        });
        Ok((conv.asymmetric_padding(per_axis(begin, 0), per_axis(end, 0)), weight))
    }
}

pub fn conv(node: &mut Node) -> Result<Vec<Value>> {
    let (operands, [bias]) = node.operands()?;
    let (conv, operands) = convolution(node, operands, None)?;
    Ok(vec![node.graph.apply(conv, &Vec::from_iter(operands.into_iter().chain(bias)))])
}

/// The descriptor, and the input and the weight for it. Padding that depends on the input's size is
/// added to the input, as zeros or as this `zero_point`.
pub fn convolution(
    node: &mut Node,
    [mut x, weight]: [Value; 2],
    zero_point: Option<Value>,
) -> Result<(Conv, [Value; 2])> {
    let window = Window::of(node)?;
    let (conv, weight) = window.convolution(node, weight)?;
    if window.padding != Padding::Given {
        let (kernel, zero) =
            (kernel_of(node, weight), zero_point.unwrap_or_else(|| zero_like(node.graph, x)));
        x = node.derive([x, kernel, zero], move |trace, [x, kernel, zero]| {
            let amounts = Vec::from_iter(window.over(x, kernel.shape())?.iter().map(|it| it.pads));
            pad::spatially_with(trace, x, &amounts, zero)
        });
    }
    Ok((conv, [x, weight]))
}

/// A value of the kernel's shape that does not keep the weight in memory.
fn kernel_of(node: &mut Node, weight: Value) -> Value {
    node.derive([weight], |trace, [weight]| full(trace, weight.dtype(), 0.0, &weight.shape()[2..]))
}

pub fn transposed(node: &mut Node) -> Result<Vec<Value>> {
    let (([x, weight], [bias]), window) = (node.operands()?, Window::of(node)?);
    let (conv, weight) = window.convolution(node, weight)?;
    let (extras, sizes) =
        (node.sizes("output_padding")?.unwrap_or_default(), node.sizes("output_shape")?);
    let conv = conv.transposed(true).output_padding(per_axis(&extras, 0));
    if window.padding == Padding::Given && sizes.is_none() {
        return Ok(vec![
            node.graph.apply(conv, &Vec::from_iter([x, weight].into_iter().chain(bias))),
        ]);
    }
    // The whole output is cropped or padded to the size that is wanted, and the bias goes over all of that.
    let (whole, kernel) =
        (node.graph.apply(conv.padding(0), &[x, weight]), kernel_of(node, weight));
    let y = node.derive([x, kernel, whole], move |trace, [x, kernel, whole]| {
        let axes = window.over(x, kernel.shape())?;
        let wanted = match &sizes {
            Some(sizes) if sizes.len() < axes.len() => {
                return invalid("output_shape", "a length for each spatial axis", sizes);
            }
            Some(sizes) => {
                Vec::from_iter(sizes[sizes.len() - axes.len()..].iter().map(|&it| it as i64))
            }
            None => axes.iter().map(|it| it.len.saturating_mul(it.stride)).collect(),
        };
        let amounts =
            whole.shape()[2..].iter().zip(wanted).map(|(&len, wanted)| match len as i64 - wanted {
                excess @ 0.. => halves(excess, window.padding == Padding::Same(true)).map(|it| -it),
                excess => [0, -excess],
            });
        pad::spatially(trace, whole, &Vec::from_iter(amounts), 0.0)
    });
    Ok(vec![bias.map_or(y, |bias| {
        node.derive([y, bias], |trace, [y, bias]| {
            let bias = trace.reshape(bias, &y.shape()[1..2])?;
            along_axis(trace, bias, 1, y.rank()).and_then(|bias| trace.add(y, bias))
        })
    })])
}

/// A matrix, transposed if the attribute of this `name` says so.
pub fn matrix(node: &mut Node, value: Value, name: &str) -> Result<Value> {
    let op = if node.flag(name, false)? { Op::permute(&[1, 0]) } else { Op::rank(2) };
    Ok(node.graph.apply(op, &[value]))
}

pub fn gemm(node: &mut Node) -> Result<Vec<Value>> {
    let ([a, b], [c]) = node.operands()?;
    let operands = [matrix(node, a, "transA")?, matrix(node, b, "transB")?];
    let (alpha, beta) = (node.float("alpha")?.unwrap_or(1.0), node.float("beta")?.unwrap_or(1.0));
    // A narrow type could overflow before the factors apply. Constants of a wide type must stay
    // constants, to be packed.
    let is_wide = node.graph.known(b).is_some_and(|it| it.dtype() == it.dtype().accumulator());
    let widens = !is_wide && (alpha != 1.0 || beta != 1.0 && beta != 0.0);
    let wide = |node: &mut Node, x| {
        if widens {
            node.derive([x], |trace, [x]| trace.cast(x, x.dtype().accumulator()))
        } else {
            x
        }
    };
    let operands = operands.map(|it| wide(node, it));
    let mut y = node.graph.apply(MatMul::new(), &operands);
    if alpha != 1.0 {
        let alpha =
            node.derive([b], move |trace, [b]| trace.scalar(b.dtype().accumulator(), alpha));
        y = node.graph.apply(Binary::Mul, &[y, alpha]);
    }
    if let Some(mut c) = c.filter(|_| beta != 0.0).map(|it| wide(node, it)) {
        if beta != 1.0 {
            c = node.derive([c], move |trace, [c]| with_scalar(trace, Binary::Mul, c, beta));
        }
        y = node.graph.apply(Binary::Add, &[y, c]);
    }
    if widens {
        y = node.derive([y, a], |trace, [y, a]| trace.cast(y, a.dtype()));
    }
    Ok(vec![y])
}
