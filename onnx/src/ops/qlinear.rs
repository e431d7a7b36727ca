//! ONNX Runtime's own operators on quantized tensors. Each is a standard one between conversions,
//! which the graph fuses with it.

use monokern::graph::Value;

use super::quantize::{Quantized, requantize, zero_like};
use crate::error::{Error, Result};
use crate::node::Node;

/// Where the scale and the zero point of the result are among the inputs.
#[derive(Clone, Copy)]
pub enum Output {
    First,
    Last,
}

/// The standard `operator` on tensors that each come with a scale and a zero point.
pub fn between_conversions(node: &mut Node, operator: &str, output: Output) -> Result<Vec<Value>> {
    let mut inputs = std::mem::take(&mut node.inputs);
    // A last zero point may be left out.
    inputs.resize(inputs.len() + usize::from(inputs.len() % 3 == 1), None);
    if let Output::First = output {
        let len = inputs.len();
        inputs.rotate_left(2.min(len));
    }
    let missing = || Error::format("a tensor or a scale is missing");
    let (operands @ [[Some(first), ..], ..], &[Some(scale), zero]) = inputs.as_chunks::<3>() else {
        return Err(missing());
    };
    for &[integers, scale, zero] in operands {
        let (integers, scale) = integers.zip(scale).ok_or_else(missing)?;
        node.inputs.push(Some(Quantized::new(integers, scale, zero).reals(node.graph)));
    }
    if node.flag("channels_last", false)? {
        node.lacks("channels_last");
    }
    if operator == "Softmax" {
        node.opset = node.required("opset", Node::int)?;
    }
    let y = super::find(operator).expect("it is a standard one")(node)?[0];
    let zero = zero.unwrap_or_else(|| zero_like(node.graph, *first));
    Ok(vec![requantize(node.graph, y, scale, zero)])
}
