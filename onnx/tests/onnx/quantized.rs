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

#[test]
fn a_convolution_between_pairs_runs_on_integers_unless_its_scales_forbid_it() {
    for (axis, is_integer, expected) in [(0, true, [1.0, 8.0]), (1, false, [2.5, 6.5])] {
        let nodes = vec![
            cast("zero = Cast ten", U8),
            cast("filters = Cast w", I8),
            node("q = QuantizeLinear x half zero", vec![]),
            node("image = DequantizeLinear q half zero", vec![]),
            node("weight = DequantizeLinear filters scales", vec![int("axis", axis)]),
            node("sum = Conv image weight", vec![text("auto_pad", "SAME_UPPER")]),
            node("r = QuantizeLinear sum half zero", vec![]),
            node("y = DequantizeLinear r half zero", vec![]),
        ];
        let constants = vec![
            floats("ten", &[], &[10.0]),
            floats("half", &[], &[0.5]),
            floats("scales", &[2], &[0.5, 2.0]),
            floats("w", &[2, 2, 2], &[1.0, 9.0, 1.0, 9.0, 1.0, 9.0, 3.0, 9.0]),
        ];
        let (model, x) = (load(&model(nodes, constants)).unwrap(), [1.0, 1.0]);
        assert_eq!(run(&model, &[1, 2, 1], &x).unwrap().1, expected);
        let steps = model
            .profile([("x", &monokern_onnx::Array::from_slice(&x, &[1, 2, 1]).unwrap())])
            .unwrap();
        assert_eq!(steps.iter().any(|it| it.operation == "IntegerConv+Quantize"), is_integer);
    }
}

#[test]
fn each_row_may_have_its_own_zero_point() {
    let nodes = vec![
        cast("a = Cast x", U8),
        cast("zeros = Cast rows", U8),
        cast("b = Cast w", I8),
        node("y = MatMulInteger a b zeros", vec![]),
    ];
    let constants = vec![floats("rows", &[2], &[1.0, 200.0]), floats("w", &[2, 1], &[3.0, -4.0])];
    assert_eq!(result(nodes, constants, &[2, 2], &[2.0, 3.0, 0.0, 255.0]), [-5.0, -820.0]);
}

#[test]
fn the_operators_of_onnx_runtime_are_standard_ones_between_conversions() {
    let own = |line| NodeProto { domain: Some("com.microsoft".into()), ..node(line, vec![]) };
    let nodes = vec![
        cast("q = Cast x", U8),
        cast("zero = Cast two", U8),
        own("y = QLinearAdd q two zero q two _ two zero"),
    ];
    assert_eq!(result(nodes, vec![floats("two", &[], &[2.0])], &[2], &[3.0, 200.0]), [6.0, 255.0]);
}

#[test]
fn a_quantized_lstm_is_one_with_its_weights_dequantized() {
    let constants = || {
        vec![
            floats("w", &[1, 2, 4], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 9.0]),
            floats("r", &[1, 1, 4], &[4.0, 3.0, 2.0, 9.0]),
            floats("fw", &[1, 4, 2], &[-0.5, 0.5, -0.25, 0.75, 0.0, 1.0, 0.25, 1.5]),
            floats("fr", &[1, 4, 1], &[0.25, 0.0, -0.25, 1.5]),
            floats("scale", &[1], &[0.25]),
            floats("three", &[1], &[3.0]),
        ]
    };
    let line = "y = DynamicQuantizeLSTM x qw qr _ _ _ _ _ scale zero scale zero";
    let lstm = NodeProto { domain: Some("com.microsoft".into()), ..node(line, vec![]) };
    let quantized =
        vec![cast("qw = Cast w", I8), cast("qr = Cast r", I8), cast("zero = Cast three", I8), lstm];
    let [got, expected] = [quantized, vec![node("y = LSTM x fw fr", vec![])]]
        .map(|nodes| result(nodes, constants(), &[2, 1, 2], &[1.0, 0.5, -0.5, 2.0]));
    assert!(got == expected && got[1] > 0.1, "{got:?} for {expected:?}");
}
