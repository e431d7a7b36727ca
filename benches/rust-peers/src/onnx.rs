//! Writes a layer as an ONNX model. The field numbers are those of `onnx.proto`.

use crate::layers::{Array, Case, Geometry};

const FLOAT: usize = 1;

/// A Protocol Buffers message.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(mut self, mut value: usize) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    fn int(self, field: usize, value: usize) -> Self {
        self.varint(field << 3).varint(value)
    }

    fn ints(self, field: usize, values: &[usize]) -> Self {
        values.iter().fold(self, |message, &value| message.int(field, value))
    }

    /// A string, bytes or a nested message.
    fn bytes(self, field: usize, value: impl AsRef<[u8]>) -> Self {
        let mut message = self.varint(field << 3 | 2).varint(value.as_ref().len());
        message.0.extend(value.as_ref());
        message
    }

    fn repeated(self, field: usize, values: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        values.into_iter().fold(self, |message, value| message.bytes(field, value))
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// A model from `x` to `y`, with the case's weight and bias as constants.
pub fn model(case: &Case) -> Vec<u8> {
    const IR_VERSION: usize = 8;
    const OPSET: usize = 17;
    let (nodes, weight) = match case.layer.conv {
        Some(conv) => (vec![conv_node(conv, case.x.shape.len() - 2)], &case.weight),
        // rten fuses these two and can prepack their weight, which it does not do for `Gemm`.
        None => (
            vec![node("MatMul", &["x", "weight"], "sums"), node("Add", &["sums", "bias"], "y")],
            &transposed(&case.weight),
        ),
    };
    let graph = Message::default()
        .repeated(1, nodes)
        .repeated(5, [constant("weight", weight), constant("bias", &case.bias)])
        .bytes(11, value_info("x", &case.x.shape))
        .bytes(12, value_info("y", &case.dy.shape));
    let opset = Message::default().int(2, OPSET);
    Message::default().int(1, IR_VERSION).bytes(7, graph).bytes(8, opset).0
}

fn node(operator: &str, inputs: &[&str], output: &str) -> Message {
    Message::default().repeated(1, inputs).bytes(2, output).bytes(4, operator)
}

fn conv_node(conv: Geometry, axes: usize) -> Message {
    const INT: usize = 2;
    const INTS: usize = 7;
    let attribute = |name, kind| Message::default().bytes(1, name).int(20, kind);
    let list = |name, value, count| attribute(name, INTS).ints(8, &vec![value; count]);
    let attributes = [
        list("kernel_shape", conv.kernel, axes),
        list("strides", conv.stride, axes),
        list("dilations", conv.dilation, axes),
        list("pads", conv.padding, 2 * axes),
        attribute("group", INT).int(3, conv.groups),
    ];
    let operator = if conv.transposed { "ConvTranspose" } else { "Conv" };
    node(operator, &["x", "weight", "bias"], "y").repeated(5, attributes)
}

fn constant(name: &str, array: &Array) -> Message {
    let data: Vec<u8> = array.values.iter().flat_map(|value| value.to_le_bytes()).collect();
    Message::default().ints(1, &array.shape).int(2, FLOAT).bytes(8, name).bytes(9, data)
}

fn value_info(name: &str, shape: &[usize]) -> Message {
    let dimensions = shape.iter().map(|&len| Message::default().int(1, len));
    let tensor =
        Message::default().int(1, FLOAT).bytes(2, Message::default().repeated(1, dimensions));
    Message::default().bytes(1, name).bytes(2, Message::default().bytes(1, tensor))
}

fn transposed(matrix: &Array) -> Array {
    let (rows, columns) = (matrix.shape[0], matrix.shape[1]);
    let values = (0..rows * columns).map(|i| matrix.values[i % rows * columns + i / rows]);
    Array { shape: vec![columns, rows], values: values.collect() }
}
