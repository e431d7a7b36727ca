//! The conversions between floats and 8-bit integers: `real = scale × (integer − zero point)`.

use monokern::graph::{Op, Trace, Traced, Value};
use monokern::{Binary, Compare, DType, Unary};

use super::reduce::{Reduction, along};
use super::support::{axis, invalid, iota, with_scalar};
use crate::error::Result;
use crate::node::Node;

/// Which elements share a scale and a zero point, where there is more than one of those.
#[derive(Clone, Copy)]
pub struct Granularity {
    axis: i64,
    /// How many neighbours along the axis share them, or 0 for all those at one index of it.
    block: usize,
}

impl Granularity {
    pub fn along(axis: i64) -> Self {
        Self { axis, block: 0 }
    }

    fn of(node: &mut Node) -> Result<Self> {
        let axis = node.int("axis")?.unwrap_or(1);
        Ok(Self { axis, block: node.size("block_size")?.unwrap_or(0) })
    }

    /// A scale or a zero point, in a shape that broadcasts to `x`.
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
            return trace.reshape(given, &[vec![len], vec![1; x.rank() - 1 - axis]].concat());
        }
        let places = iota(trace, len, (0, 1))?;
        let blocks = with_scalar(trace, Binary::Div, places, self.block as f64)?;
        trace.apply(Op::take(axis as isize), &[given, blocks])
    }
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
        let (dtype, scale) = (dtype.unwrap_or(DType::F64), granularity.spread(trace, scale, x)?);
        let (x, scale) = (trace.cast(x, dtype)?, trace.cast(scale, dtype)?);
        trace.div(x, scale).and_then(|steps| rounded(trace, steps, zero))
    })
}

pub fn dequantize(node: &mut Node) -> Result<Vec<Value>> {
    let (granularity, output) = (Granularity::of(node)?, dtype_or_zero(node, "output_dtype")?);
    node.expand(move |trace, [x, scale], [zero]| {
        let zero = zero.map(|it| granularity.spread(trace, it, x)).transpose()?;
        let dtype = output.unwrap_or(scale.dtype());
        if !dtype.is_float() {
            return invalid("x_scale", "floats", scale);
        }
        let steps = centred(trace, x, zero, dtype.accumulator())?;
        let scale = granularity.spread(trace, scale, x)?;
        let scale = trace.cast(scale, steps.dtype())?;
        trace.mul(steps, scale).and_then(|y| trace.cast(y, dtype))
    })
}

/// It spreads the 256 values of `u8` over the range of its input and zero.
pub fn dynamic(node: &mut Node) -> Result<Vec<Value>> {
    node.expand_several(3, |trace, [x], []| {
        if x.dtype() != DType::F32 {
            return invalid("x", "f32", x);
        }
        let mut bound = |reduction, with_zero| {
            let extreme = along(trace, reduction, x, &Vec::from_iter(0..x.rank()))?;
            trace.reshape(extreme, &[]).and_then(|it| with_scalar(trace, with_zero, it, 0.0))
        };
        let low = bound(Reduction::Min, Binary::Minimum)?;
        let high = bound(Reduction::Max, Binary::Maximum)?;
        let scale =
            trace.sub(high, low).and_then(|it| with_scalar(trace, Binary::Div, it, 255.0))?;
        let (is_zero, one) =
            (with_scalar(trace, Compare::Eq, scale, 0.0)?, trace.scalar(x.dtype(), 1.0)?);
        let scale = trace.select(is_zero, one, scale)?;

        let below = trace.apply(Unary::Neg, &[low]).and_then(|it| trace.div(it, scale))?;
        let zero = trace.scalar(DType::U8, 0.0).and_then(|first| rounded(trace, below, first))?;
        let y = trace.div(x, scale).and_then(|steps| rounded(trace, steps, zero))?;
        Ok(vec![y, scale, zero])
    })
}

/// Integers less their zero point, as floats of this type.
pub fn centred(
    trace: &mut Trace,
    x: Traced,
    zero: Option<Traced>,
    dtype: DType,
) -> monokern::Result<Traced> {
    if !matches!(x.dtype(), DType::I8 | DType::U8 | DType::I32) {
        return invalid("input", "quantized integers", x);
    }
    if let Some(zero) = zero.filter(|it| it.dtype() != x.dtype()) {
        return invalid("zero point", x.dtype(), zero);
    }
    let (x, zero) = (trace.cast(x, dtype)?, zero.map(|it| trace.cast(it, dtype)).transpose()?);
    zero.map_or(Ok(x), |zero| trace.sub(x, zero))
}

/// The integers that lie these many steps from the zero point. Ties go to even, and the rest saturates.
pub fn rounded(trace: &mut Trace, steps: Traced, zero: Traced) -> monokern::Result<Traced> {
    if !matches!(zero.dtype(), DType::I8 | DType::U8) {
        return invalid("y_zero_point", "i8 or u8", zero);
    }
    let wide = steps.dtype().accumulator();
    let whole = trace.cast(steps, wide).and_then(|it| trace.apply(Unary::Round, &[it]))?;
    let shifted = trace.cast(zero, wide).and_then(|zero| trace.add(whole, zero))?;
    trace.cast(shifted, zero.dtype())
}

/// An attribute that names a type, and is left open by a zero.
fn dtype_or_zero(node: &mut Node, name: &str) -> Result<Option<DType>> {
    node.int(name)?.filter(|&code| code != 0).map(crate::tensor::dtype).transpose()
}
