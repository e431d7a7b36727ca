//! Convolutions and matrix products of 8-bit integers, in each form that a file may give them.
//!
//! All come down to exact sums, which are then scaled. The graph fuses that with what follows.

use monokern::graph::{Graph, Op, Trace, Traced, Value};
use monokern::{Binary, DType, MatMul};

use super::conv::{self, convolution};
use super::quantize::{Granularity, Quantized, dynamically, is_one_number, requantize};
use super::support::{along_axis, broadcast, invalid, volume};
use crate::error::Result;
use crate::node::{Node, derive};

/// With no more terms than this, a sum always fits `i32`.
const MOST_TERMS: usize = i32::MAX as usize / (255 * 255);
/// A matrix that is no constant is packed on each run, which fewer rows would not repay.
const LEAST_ROWS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Product {
    Conv,
    MatMul,
}

/// `ConvInteger` and `MatMulInteger`.
pub fn integer(node: &mut Node, product: Product) -> Result<Vec<Value>> {
    let ([a, b], [a_zero, b_zero]) = node.operands()?;
    // The sums need no scales.
    Ok(vec![product.sums(node, [Quantized::new(a, a, a_zero), Quantized::new(b, b, b_zero)])?])
}

/// `QLinearConv` and `QLinearMatMul`.
pub fn requantized(node: &mut Node, product: Product) -> Result<Vec<Value>> {
    let ([a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero], [bias]) = match product {
        Product::Conv => node.operands()?,
        Product::MatMul => (node.operands::<8, 0>()?.0, [None]),
    };
    let operands =
        [Quantized::new(a, a_scale, Some(a_zero)), Quantized::new(b, b_scale, Some(b_zero))];
    let bias = bias.map(|it| real_bias(node.graph, it, operands));
    let y = product.reals(node, operands, bias)?;
    Ok(vec![node.derive([y, y_scale, y_zero], move |trace, [y, scale, zero]| {
        let (scale, zero) =
            (product.spread(trace, 0, scale, y)?, product.spread(trace, 0, zero, y)?);
        trace
            .cast(scale, DType::F32)
            .and_then(|scale| trace.apply(Op::quantize(), &[y, scale, zero]))
    })])
}

/// `QGemm`, whose result is quantized if it has a scale.
pub fn gemm(node: &mut Node) -> Result<Vec<Value>> {
    let ([a, a_scale, a_zero, b, b_scale, b_zero], [c, y_scale, y_zero]) = node.operands()?;
    let (a, b) = (conv::matrix(node, a, "transA")?, conv::matrix(node, b, "transB")?);
    let operands =
        [Quantized::new(a, a_scale, Some(a_zero)), Quantized::new(b, b_scale, Some(b_zero))];
    let bias = c.map(|it| real_bias(node.graph, it, operands));
    let (mut y, alpha) = (Product::MatMul.reals(node, operands, bias)?, node.float("alpha")?);
    if let Some(alpha) = alpha.filter(|&it| it != 1.0) {
        y = node.derive([y], move |trace, [y]| {
            super::support::with_scalar(trace, Binary::Mul, y, alpha)
        });
    }
    Ok(vec![y_scale.zip(y_zero).map_or(y, |(scale, zero)| requantize(node.graph, y, scale, zero))])
}

/// `MatMulIntegerToFloat`.
pub fn to_float(node: &mut Node) -> Result<Vec<Value>> {
    let ([a, b, a_scale, b_scale], [a_zero, b_zero, bias]) = node.operands()?;
    let operands = [Quantized::new(a, a_scale, a_zero), Quantized::new(b, b_scale, b_zero)];
    let y = Product::MatMul.reals(node, operands, None)?;
    let y = node.derive([y, a_scale], |trace, [y, scale]| trace.cast(y, scale.dtype()));
    Ok(vec![bias.map_or(y, |bias| node.graph.apply(Binary::Add, &[y, bias]))])
}

/// `DynamicQuantizeMatMul`.
pub fn dynamic(node: &mut Node) -> Result<Vec<Value>> {
    let ([a, b, b_scale], [b_zero, bias]) = node.operands()?;
    let a = dynamically(node.graph, a);
    let operands = [Quantized::new(a[0], a[1], Some(a[2])), Quantized::new(b, b_scale, b_zero)];
    Ok(vec![Product::MatMul.reals(node, operands, bias)?])
}

/// `Conv`, `MatMul` or `Gemm` on two dequantized operands, which are `node`'s first inputs as
/// integers. It multiplies those if their quantization allows it, and else the real numbers.
pub fn dequantized(
    node: &mut Node,
    operator: &str,
    [mut a, mut b]: [Quantized; 2],
) -> Result<Vec<Value>> {
    let in_floats = |node: &mut Node, operands: [Quantized; 2]| {
        for (input, operand) in node.inputs.iter_mut().zip(operands) {
            *input = Some(operand.reals(node.graph));
        }
        super::find(operator).expect("it is one of the three")(node)
    };
    let (product, channel_axis) = match operator {
        "Conv" => (Product::Conv, 0),
        "Gemm" => (
            Product::MatMul,
            usize::from(node.peek("transB").and_then(|it| it.i).unwrap_or(0) == 0),
        ),
        _ => (Product::MatMul, 1),
    };
    let is_plain = operator != "Gemm"
        || ["alpha", "beta"].iter().all(|it| node.peek(it).is_none_or(|it| it.f == Some(1.0)));
    if !is_plain || !has_kernel(node.graph, a, None) {
        return in_floats(node, [a, b]);
    }
    if operator == "MatMul"
        && node.graph.known(b.integers).is_none()
        && has_kernel(node.graph, b, None)
    {
        node.operands::<2, 0>()?;
        let inputs = [a, b].map(|it| [it.integers, it.scale, it.zero_point(node.graph)]);
        return Ok(node
            .graph
            .expand(inputs.as_flattened(), 1, |trace, it| Ok(vec![of_activations(trace, it)?])));
    }
    let is_layer = |shape: &[usize]| product == Product::Conv || shape.len() == 2;
    let weight = node.graph.known(b.integers).map(|it| it.shape()).filter(|it| is_layer(it));
    let terms = weight.and_then(|it| volume(it).checked_div(*it.get(channel_axis)?));
    if terms.is_none_or(|it| it > MOST_TERMS) || !has_kernel(node.graph, b, Some(channel_axis)) {
        return in_floats(node, [a, b]);
    }
    let (_, [bias]) =
        if operator == "MatMul" { (node.operands::<2, 0>()?.0, [None]) } else { node.operands()? };
    if operator == "Gemm" {
        (a.integers, b.integers) =
            (conv::matrix(node, a.integers, "transA")?, conv::matrix(node, b.integers, "transB")?);
        _ = (node.float("alpha")?, node.float("beta")?);
    }
    Ok(vec![product.reals(node, [a, b], bias)?])
}

/// Whether it is known to hold bytes, with one constant scale in `f32`, or one for each index of `axis`.
fn has_kernel(graph: &Graph, it: Quantized, axis: Option<usize>) -> bool {
    let dtype = |value| graph.known(value).map(|it| it.dtype());
    let is_along = |value| {
        let (given, shape) = (graph.known(value)?.shape(), graph.known(it.integers)?.shape());
        let own = super::support::axis(it.granularity.axis, shape.len()).ok()?;
        Some(Some(own) == axis && given == [shape[own]])
    };
    matches!(it.zero.and_then(dtype).or(dtype(it.integers)), Some(DType::I8 | DType::U8))
        && dtype(it.scale) == Some(DType::F32)
        && it.dtype.is_none_or(|it| it == DType::F32)
        && it.granularity.block == 0
        && [it.scale]
            .into_iter()
            .chain(it.zero)
            .all(|it| is_one_number(graph, it) || is_along(it) == Some(true))
}

/// The product of two tensors that change, each with its one scale and zero point.
fn of_activations(trace: &mut Trace, inputs: &[Traced]) -> monokern::Result<Traced> {
    let (a, b) = (inputs[0], inputs[3]);
    let [a_scale, a_zero, b_scale, b_zero] = [1, 2, 4, 5].map(|it| trace.reshape(inputs[it], &[]));
    let (a_scale, a_zero, b_scale, b_zero) = (a_scale?, a_zero?, b_scale?, b_zero?);
    if matches!(a.shape(), &[.., rows, terms] if rows >= LEAST_ROWS && terms <= MOST_TERMS) {
        let sums = trace.apply(Op::integer_matmul(), &[a, a_zero, b, b_zero])?;
        return Product::MatMul.scaled(trace, sums, [a_scale, b_scale]);
    }
    let a = trace.apply(Op::dequantize(), &[a, a_scale, a_zero])?;
    let b = trace.apply(Op::dequantize(), &[b, b_scale, b_zero])?;
    trace.apply(MatMul::new(), &[a, b])
}

/// A bias of `i32`, which counts in steps of the sums, as real numbers.
fn real_bias(graph: &mut Graph, bias: Value, [a, b]: [Quantized; 2]) -> Value {
    derive(graph, [bias, a.scale, b.scale], |trace, [bias, a, b]| {
        if bias.dtype() != DType::I32 {
            return invalid("bias", "i32", bias);
        }
        let [bias, a, b] = [bias, a, b].map(|it| trace.cast(it, DType::F32));
        trace.mul(a?, b?).and_then(|step| trace.mul(bias?, step))
    })
}

impl Product {
    /// The sums of the products of two operands, each less its zero point.
    fn sums(self, node: &mut Node, [a, b]: [Quantized; 2]) -> Result<Value> {
        let [a_zero, b_zero] = [(0, a), (1, b)].map(|(side, it)| {
            let zero = it.zero_point(node.graph);
            derive(node.graph, [zero, it.integers], move |trace, [zero, x]| match (self, side) {
                (Self::Conv, 1) => Ok(zero),
                _ => self.spread(trace, side, zero, x),
            })
        });
        Ok(match self {
            Self::Conv => {
                let (conv, [x, weight]) =
                    convolution(node, [a.integers, b.integers], Some(a_zero))?;
                node.graph.apply(Op::integer_conv(conv), &[x, a_zero, weight, b_zero])
            }
            Self::MatMul => {
                node.graph.apply(Op::integer_matmul(), &[a.integers, a_zero, b.integers, b_zero])
            }
        })
    }

    /// The real numbers that those stand for, plus any bias.
    fn reals(
        self,
        node: &mut Node,
        operands: [Quantized; 2],
        bias: Option<Value>,
    ) -> Result<Value> {
        let inputs = [self.sums(node, operands)?, operands[0].scale, operands[1].scale];
        let y = node.derive(inputs, move |trace, [sums, a, b]| self.scaled(trace, sums, [a, b]));
        Ok(bias.map_or(y, |bias| {
            node.derive([y, bias], move |trace, [y, bias]| match self {
                Self::Conv if bias.shape() != [y.shape()[1]] => {
                    invalid("B", "a value for each channel", bias)
                }
                Self::Conv => {
                    along_axis(trace, bias, 1, y.rank()).and_then(|bias| trace.add(y, bias))
                }
                Self::MatMul => trace.add(y, bias),
            })
        }))
    }

    fn scaled(
        self,
        trace: &mut Trace,
        sums: Traced,
        scales: [Traced; 2],
    ) -> monokern::Result<Traced> {
        let [a, b] = [0, 1].map(|side| match scales[side] {
            scale if !scale.dtype().is_float() => invalid("scale", "floats", scale),
            scale => {
                self.spread(trace, side, scale, sums).and_then(|it| trace.cast(it, DType::F32))
            }
        });
        let (scale, sums) = (trace.mul(a?, b?)?, trace.cast(sums, DType::F32)?);
        trace.mul(sums, scale)
    }

    /// A scale or a zero point of one side, in a shape that broadcasts to that operand or to the result, `x`.
    fn spread(
        self,
        trace: &mut Trace,
        side: usize,
        given: Traced,
        x: Traced,
    ) -> monokern::Result<Traced> {
        let axis = match (self, side) {
            (Self::Conv, 0) if given.len() != 1 => {
                return invalid("scale or zero point", "one number", given);
            }
            (Self::Conv, _) => 1,
            // Each matrix of a batch may have its own.
            _ if given.rank() > 1 && broadcast(x.shape(), given.shape()) == x.shape() => {
                return Ok(given);
            }
            (_, 0) => -2,
            _ => -1,
        };
        Granularity::along(axis).spread(trace, given, x)
    }
}
