//! Quantized operators: their rounding, and sums that are exact or refused.

use rten_onnx::onnx::{NodeProto, TensorProto};

use crate::write::*;

const U8: i64 = 2;
const I8: i64 = 3;

fn cast(line: &str, to: i64) -> NodeProto {
    node(line, vec![int("to", to)])
}

fn result(
    nodes: Vec<NodeProto>,
    constants: Vec<TensorProto>,
    shape: &[usize],
    x: &[f32],
) -> Vec<f32> {
    run(&load(&model(nodes, constants)).unwrap(), shape, x).unwrap().1
}

#[test]
fn ties_go_to_even_before_the_zero_point_is_added() {
    let nodes = vec![cast("zero = Cast one", I8), node("y = QuantizeLinear x two zero", vec![])];
    let constants = vec![floats("one", &[], &[1.0]), floats("two", &[], &[2.0])];
    let x = [1.0, 3.0, -1.0, -3.0, 1e9, f32::NEG_INFINITY];
    assert_eq!(result(nodes, constants, &[6], &x), [1.0, 3.0, 1.0, -1.0, 127.0, -128.0]);
}

#[test]
fn the_last_block_may_be_short() {
    let blocks = vec![int("axis", 0), int("block_size", 2)];
    let nodes = vec![cast("q = Cast x", I8), node("y = DequantizeLinear q scales", blocks)];
    let scales = vec![floats("scales", &[2], &[0.5, 4.0])];
    assert_eq!(result(nodes, scales, &[3], &[1.0, -2.0, 3.0]), [0.5, -1.0, 12.0]);
}

#[test]
fn zeros_have_a_dynamic_scale_of_one() {
    let nodes = vec![node("q y = DynamicQuantizeLinear x", vec![])];
    assert_eq!(result(nodes, vec![], &[2], &[0.0; 2]), [1.0]);
}

#[test]
fn a_sum_is_exact_or_refused() {
    let dot = |len: usize| {
        let nodes = vec![
            cast("a = Cast x", U8),
            cast("b = Cast w", I8),
            node("y = MatMulInteger a b", vec![]),
        ];
        let model = load(&model(nodes, vec![floats("w", &[len as i64, 1], &vec![127.0; len])]))?;
        let x = monokern_onnx::Array::from_slice(&vec![255f32; len], &[1, len])?;
        Ok::<_, monokern_onnx::Error>(model.run([("x", &x)])?["y"].to_vec::<i32>()?[0])
    };
    assert_eq!(dot(2).unwrap(), 64770);
    assert_eq!(dot(66311).unwrap(), 66311 * 255 * 127);
    assert!(dot(66312).unwrap_err().to_string().contains("fits i32"));
}

#[test]
fn padding_stands_for_the_zero_point() {
    let nodes = vec![
        cast("q = Cast x", U8),
        cast("zero = Cast ten", U8),
        cast("filter = Cast w", I8),
        node("y = ConvInteger q filter zero", vec![ints("pads", &[1, 1])]),
    ];
    let constants = vec![floats("ten", &[], &[10.0]), floats("w", &[1, 1, 2], &[1.0, -2.0])];
    assert_eq!(result(nodes, constants, &[1, 1, 2], &[11.0, 13.0]), [-2.0, -5.0, 3.0]);
}
