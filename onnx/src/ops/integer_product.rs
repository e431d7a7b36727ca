//! Convolutions and matrix products of 8-bit integers. They are computed in `f64`, which holds any sum exactly.

use monokern::graph::{Trace, Traced, Value};
use monokern::{DType, MatMul, Unary};

use super::conv::conv;
use super::quantize::{Granularity, centred, rounded};
use super::support::{broadcast, compute, fill, invalid};
use crate::error::Result;
use crate::node::Node;

#[derive(Clone, Copy)]
pub enum Product {
    Conv,
    MatMul,
}

/// The place of a tensor in a product, which decides along which axis its scale may vary.
#[derive(Clone, Copy)]
enum Role {
    Image,
    Filters,
    Left,
    Right,
}

/// `ConvInteger` and `MatMulInteger`. A sum that `i32` cannot hold is an error.
pub fn integer(node: &mut Node, product: Product) -> Result<Vec<Value>> {
    let ([a, b], zeros) = node.operands()?;
    let sums = product.sums(node, [a, b], zeros, None)?;
    Ok(vec![node.derive([sums], |trace, [sums]| {
        compute(trace, ("Cast", sums.shape()), [sums], |[sums]: [&[f64]; 1], y| {
            fill(y, |i| {
                i32::try_from(sums[i] as i64)
                    .or_else(|_| invalid("sum", "one that fits i32", sums[i]))
            })
        })
    })])
}

/// `QLinearConv` and `QLinearMatMul`.
pub fn requantized(node: &mut Node, product: Product) -> Result<Vec<Value>> {
    let ([a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero], [bias]) = match product {
        Product::Conv => node.operands()?,
        Product::MatMul => (node.operands::<8, 0>()?.0, [None]),
    };
    let sums = product.sums(node, [a, b], [Some(a_zero), Some(b_zero)], bias)?;
    let roles = match product {
        // The scale of each filter goes to a channel of the result.
        Product::Conv => [Role::Image; 3],
        Product::MatMul => [Role::Left, Role::Right, Role::Left],
    };
    let inputs = [sums, a_scale, b_scale, y_scale, y_zero];
    Ok(vec![node.derive(inputs, move |trace, [sums, a, b, y, zero]| {
        if !y.dtype().is_float() {
            return invalid("y_scale", "floats", y);
        }
        if let (Product::Conv, 2..) = (product, a.len()) {
            return invalid("x_scale", "one number", a);
        }
        let (a, b) = (roles[0].spread(trace, a, sums)?, roles[1].spread(trace, b, sums)?);
        let (y, zero) = (roles[2].spread(trace, y, sums)?, roles[2].spread(trace, zero, sums)?);
        let factor = trace.mul(a, b).and_then(|it| trace.div(it, y))?;
        let steps = trace.cast(factor, DType::F64).and_then(|it| trace.mul(sums, it))?;
        rounded(trace, steps, zero)
    })])
}

impl Product {
    /// The whole numbers that the product of two operands comes to, each less its zero point.
    fn sums(
        self,
        node: &mut Node,
        operands: [Value; 2],
        zeros: [Option<Value>; 2],
        bias: Option<Value>,
    ) -> Result<Value> {
        let roles = match self {
            Self::Conv => [Role::Image, Role::Filters],
            Self::MatMul => [Role::Left, Role::Right],
        };
        let [a, b] = [0, 1].map(|side| {
            let inputs = Vec::from_iter([operands[side]].into_iter().chain(zeros[side]));
            node.graph.expand(&inputs, 1, move |trace, inputs| {
                let x = inputs[0];
                if !matches!(x.dtype(), DType::I8 | DType::U8) {
                    return invalid("input", "i8 or u8", x);
                }
                let zero = inputs.get(1).map(|&it| roles[side].spread(trace, it, x)).transpose()?;
                Ok(vec![centred(trace, x, zero, DType::F64)?])
            })[0]
        });
        let sums = match self {
            Self::Conv => {
                let bias = bias.map(|it| {
                    node.derive([it], |trace, [it]| centred(trace, it, None, DType::F64))
                });
                node.inputs = vec![Some(a), Some(b), bias];
                conv(node)?[0]
            }
            Self::MatMul => node.graph.apply(MatMul::new(), &[a, b]),
        };
        // Winograd's method leaves errors, though far below one half.
        Ok(node.graph.apply(Unary::Round, &[sums]))
    }
}

impl Role {
    /// A scale or a zero point, in a shape that broadcasts to `x`.
    fn spread(self, trace: &mut Trace, given: Traced, x: Traced) -> monokern::Result<Traced> {
        let axis = match self {
            Self::Image => 1,
            Self::Filters => 0,
            // Each matrix of a batch may have its own.
            _ if given.rank() > 1 && broadcast(x.shape(), given.shape()) == x.shape() => {
                return Ok(given);
            }
            Self::Left => -2,
            Self::Right => -1,
        };
        Granularity::along(axis).spread(trace, given, x)
    }
}
