//! The conversions between floats and 8-bit integers: `real = scale × (integer − zero point)`.

use monokern::graph::{Graph, Op, Trace, Traced, Value};
use monokern::{Binary, DType};

use super::support::{along_axis, axis, invalid, iota, with_scalar};
use crate::error::Result;
use crate::node::{Node, derive};

/// Which elements share a scale and a zero point, where there is more than one of those.
#[derive(Clone, Copy, PartialEq)]
pub struct Granularity {
    pub axis: i64,
    /// How many neighbours along the axis share them, or 0 for all those at one index of it.
    pub block: usize,
}

impl Granularity {
    pub fn along(axis: i64) -> Self {
        Self { axis, block: 0 }
    }

    fn of(node: &mut Node) -> Result<Self> {
        let axis = node.int("axis")?.unwrap_or(1);
        Ok(Self { axis, block: node.size("block_size")?.unwrap_or(0) })
    }

    /// A scale or a zero point, in a shape that broadcasts to `x`. One constant number stays a constant.
    fn parameter(self, graph: &mut Graph, given: Value, x: Value) -> Value {
        if is_one_number(graph, given) {
            return graph.apply(Op::reshape(&[]), &[given]);
        }
        derive(graph, [given, x], move |trace, [given, x]| self.spread(trace, given, x))
    }

    /// The same in a trace.
    pub fn spread(self, trace: &mut Trace, given: Traced, x: Traced) -> monokern::Result<Traced> {
        if given.len() == 1 && given.rank() <= 1 {
            return trace.reshape(given, &[]);
        }
        let axis = axis(self.axis, x.rank())?;
        let (len, mut expected) = (x.shape()[axis], x.shape().to_vec());
        match self.block {
            0 => expected = vec![len],
            block => expected[axis] = len.div_ceil(block),
        }
        if given.shape() != expected {
            let expected = format_args!("one number, or the shape {expected:?}");
            return invalid("scale or zero point", expected, given);
        }
        if self.block == 0 {
            return along_axis(trace, given, axis, x.rank());
        }
        let places = iota(trace, len, (0, 1))?;
        let blocks = with_scalar(trace, Binary::Div, places, self.block as f64)?;
        trace.apply(Op::take(axis as isize), &[given, blocks])
    }
}

pub fn is_one_number(graph: &Graph, value: Value) -> bool {
    graph.known(value).is_some_and(|it| matches!(it.shape(), [] | [1]))
}

/// Integers, with what they stand for.
#[derive(Clone, Copy)]
pub struct Quantized {
    pub integers: Value,
    pub scale: Value,
    pub zero: Option<Value>,
    pub granularity: Granularity,
    /// The type of the real numbers, if it is not that of the scale.
    pub dtype: Option<DType>,
}

impl Quantized {
    /// Those with one scale, or one for each index of axis 1.
    pub fn new(integers: Value, scale: Value, zero: Option<Value>) -> Self {
        Self { integers, scale, zero, granularity: Granularity::along(1), dtype: None }
    }

    /// The operands of `DequantizeLinear`.
    pub fn of(node: &mut Node) -> Result<Self> {
        let (([integers, scale], [zero]), granularity) = (node.operands()?, Granularity::of(node)?);
        Ok(Self { integers, scale, zero, granularity, dtype: dtype_or_zero(node, "output_dtype")? })
    }

    pub fn reals(self, graph: &mut Graph) -> Value {
        let Self { integers, scale, zero, granularity, dtype } = self;
        let scale = dtype.map_or(scale, |it| graph.apply(Op::cast(it.accumulator()), &[scale]));
        let parameters =
            [scale].into_iter().chain(zero).map(|it| granularity.parameter(graph, it, integers));
        let inputs = Vec::from_iter([integers].into_iter().chain(parameters));
        let y = graph.apply(Op::dequantize(), &inputs);
        dtype.map_or(y, |it| graph.apply(Op::cast(it), &[y]))
    }

    /// The zero point that is given, or else zero.
    pub fn zero_point(self, graph: &mut Graph) -> Value {
        self.zero.unwrap_or_else(|| zero_like(graph, self.integers))
    }
}

pub fn zero_like(graph: &mut Graph, x: Value) -> Value {
    derive(graph, [x], |trace, [x]| trace.scalar(x.dtype(), 0.0))
}

pub fn dequantize(node: &mut Node) -> Result<Vec<Value>> {
    Ok(vec![Quantized::of(node)?.reals(node.graph)])
}

pub fn quantize(node: &mut Node) -> Result<Vec<Value>> {
    // It is about floats of eight bits alone.
    node.int("saturate")?;
    let granularity = Granularity::of(node)?;
    let (output, precision) =
        (dtype_or_zero(node, "output_dtype")?, dtype_or_zero(node, "precision")?);
    node.expand(move |trace, [x, scale], [zero]| {
        let zero = match zero {
            Some(zero) if output.is_some_and(|it| it != zero.dtype()) => {
                return invalid("y_zero_point", "the type of `output_dtype`", zero);
            }
            Some(zero) => granularity.spread(trace, zero, x)?,
            None => trace.scalar(output.unwrap_or(DType::U8), 0.0)?,
        };
        let dtype = precision.or(Some(scale.dtype())).filter(|it| it.is_float());
        let scale = granularity.spread(trace, scale, x)?;
        let scale = trace.cast(scale, dtype.unwrap_or(DType::F64))?;
        trace.apply(Op::quantize(), &[x, scale, zero])
    })
}

/// Quantizes the result of an operator, with one scale and one zero point.
pub fn requantize(graph: &mut Graph, x: Value, scale: Value, zero: Value) -> Value {
    derive(graph, [x, scale, zero], |trace, [x, scale, zero]| {
        let scale = trace.reshape(scale, &[]).and_then(|it| trace.cast(it, DType::F32))?;
        trace.reshape(zero, &[]).and_then(|zero| trace.apply(Op::quantize(), &[x, scale, zero]))
    })
}

/// It spreads the 256 values of `u8` over the range of its input and zero.
pub fn dynamic(node: &mut Node) -> Result<Vec<Value>> {
    let ([x], []) = node.operands()?;
    Ok(dynamically(node.graph, x).into_iter().take(node.outputs).collect())
}

/// The integers, their scale and their zero point.
pub fn dynamically(graph: &mut Graph, x: Value) -> Vec<Value> {
    graph.expand(&[x], 3, |trace, x| {
        let both = trace.apply(Op::fit_quantization(), x)?;
        let [scale, zero] = [0..1, 1..2]
            .map(|part| trace.slice(both, 0, part).and_then(|it| trace.reshape(it, &[])));
        let (scale, zero) = (scale?, trace.cast(zero?, DType::U8)?);
        Ok(vec![trace.apply(Op::quantize(), &[x[0], scale, zero])?, scale, zero])
    })
}

/// An attribute that names a type, and is left open by a zero.
fn dtype_or_zero(node: &mut Node, name: &str) -> Result<Option<DType>> {
    node.int(name)?.filter(|&code| code != 0).map(crate::tensor::dtype).transpose()
}
