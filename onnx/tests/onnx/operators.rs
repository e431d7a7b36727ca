//! What ONNX's node tests leave out: graphs of several nodes, and corners of single ones.

use monokern_onnx::{Array, Error};
use rten_onnx::onnx::{AttributeProto, TensorProto};

use crate::write::*;

/// The result of one node on a row of pixels.
fn on_row(
    line: &str,
    attributes: Vec<AttributeProto>,
    constants: Vec<TensorProto>,
    x: &[f32],
) -> Vec<f32> {
    run(&load(&model(vec![node(line, attributes)], constants)).unwrap(), &[1, 1, x.len()], x)
        .unwrap()
        .1
}

#[test]
fn zeros_before_max_pooling_take_part_in_it() {
    let nodes = vec![
        node("p = Pad x pads", vec![]),
        node("y = MaxPool p", vec![ints("kernel_shape", &[2]), ints("strides", &[2])]),
    ];
    let model = load(&model(nodes, vec![longs("pads", &[0, 0, 1, 0, 0, 1])])).unwrap();
    assert_eq!(run(&model, &[1, 1, 2], &[-1.0, -2.0]).unwrap().1, [0.0, 0.0]);
}

#[test]
fn padding_may_be_longer_than_its_axis() {
    let pad = |mode| {
        on_row(
            "y = Pad x pads",
            vec![text("mode", mode)],
            vec![longs("pads", &[0, 0, 5, 0, 0, 7])],
            &[1.0, 2.0, 3.0],
        )
    };
    assert_eq!(pad("reflect"), [2, 1, 2, 3, 2, 1, 2, 3, 2, 1, 2, 3, 2, 1, 2].map(|it| it as f32));
    assert_eq!(pad("wrap"), [2, 3, 1, 2, 3, 1, 2, 3, 1, 2, 3, 1, 2, 3, 1].map(|it| it as f32));
}

#[test]
fn pooling_takes_more_padding_than_pytorch_does() {
    let window = || vec![ints("kernel_shape", &[3]), ints("pads", &[2, 2])];
    assert_eq!(on_row("y = MaxPool x", window(), vec![], &[-1.0, -3.0]), [-1.0, -1.0, -1.0, -3.0]);
    assert_eq!(on_row("y = AveragePool x", window(), vec![], &[3.0, 9.0]), [3.0, 6.0, 6.0, 9.0]);
    assert_eq!(on_row("m y = MaxPool x", window(), vec![], &[-1.0, -3.0]), [0.0, 0.0, 0.0, 1.0]);
}

#[test]
fn same_padding_follows_each_length() {
    let conv = node("y = Conv x w", vec![text("auto_pad", "SAME_UPPER"), ints("strides", &[2])]);
    let model =
        load(&model(vec![conv], vec![floats("w", &[1, 1, 3], &[1.0, 10.0, 100.0])])).unwrap();
    assert_eq!(run(&model, &[1, 1, 4], &[1.0, 2.0, 3.0, 4.0]).unwrap().1, [321.0, 43.0]);
    assert_eq!(run(&model, &[1, 1, 3], &[1.0, 2.0, 3.0]).unwrap().1, [210.0, 32.0]);
}

#[test]
fn a_shape_may_follow_the_data_through_a_branch() {
    let nodes = vec![
        node(
            "y = If any",
            vec![
                body(
                    "then_branch",
                    vec![
                        node("places = NonZero x", vec![]),
                        node("picked = Gather x places", vec![]),
                    ],
                    "picked",
                ),
                body("else_branch", vec![], "x"),
            ],
        ),
        // They need not be in order.
        node("any = Cast sum", vec![int("to", 9)]),
        node("sum = ReduceSum x", vec![]),
    ];
    let model = load(&model(nodes, vec![])).unwrap();
    for _ in 0..2 {
        assert_eq!(run(&model, &[3], &[0.0, 5.0, 7.0]).unwrap(), (vec![1, 2], vec![5.0, 7.0]));
        assert_eq!(run(&model, &[3], &[4.0, 0.0, 0.0]).unwrap(), (vec![1, 1], vec![4.0]));
        assert_eq!(run(&model, &[3], &[1.0, 0.0, -1.0]).unwrap(), (vec![3], vec![1.0, 0.0, -1.0]));
    }
}

#[test]
fn a_random_draw_is_new_on_each_run() {
    let model = load(&model(vec![node("y = RandomNormalLike x", vec![])], vec![])).unwrap();
    let [first, second] = [(); 2].map(|()| run(&model, &[10_000], &[0.0; 10_000]).unwrap().1);
    assert_ne!(first, second);
    assert!((first.iter().map(|it| it * it).sum::<f32>() / 1e4 - 1.0).abs() < 0.15);
}

#[test]
fn wrong_inputs_are_refused_by_name() {
    let mut proto = model(vec![node("y = Relu x", vec![])], vec![]);
    proto.graph.as_mut().unwrap().input = vec![port("x", Some(&[-1, 2]))];
    let model = load(&proto).unwrap();
    let refusal = |inputs: &[(&str, &Array)]| match model.run(inputs.iter().copied()) {
        Err(error @ Error::Argument { .. }) => error.to_string(),
        other => panic!("{other:?}"),
    };
    let [right, narrow] =
        [[1, 2], [2, 1]].map(|shape| Array::from_slice(&[0f32; 2], &shape).unwrap());
    assert_eq!(refusal(&[("x", &narrow)]), r#""x": expected f32 [n, 2], got f32 [2, 1]"#);
    assert_eq!(
        refusal(&[("x", &Array::from_slice(&[0i64; 2], &[1, 2]).unwrap())]),
        r#""x": expected f32 [n, 2], got i64 [1, 2]"#
    );
    assert_eq!(refusal(&[]), r#""x": this input is missing: expected f32 [n, 2]"#);
    assert_eq!(refusal(&[("z", &right)]), r#""z": expected one of the model's inputs, ["x"]"#);
    assert_eq!(refusal(&[("x", &right), ("x", &right)]), r#""x": this input is given twice"#);
}

#[test]
fn an_index_outside_its_axis_names_the_node() {
    let model =
        load(&model(vec![node("y = Gather x at", vec![])], vec![longs("at", &[0, 2])])).unwrap();
    assert_eq!(
        run(&model, &[2], &[0.0; 2]).unwrap_err().to_string(),
        "indices (in Gather y): expected each in -2..2, got 2"
    );
}

#[test]
fn gemm_scales_before_it_rounds_to_f16() {
    let alpha = float("alpha", 0.5);
    let nodes = vec![node("h = Cast x", vec![int("to", 10)]), node("y = Gemm h h", vec![alpha])];
    assert_eq!(run(&load(&model(nodes, vec![])).unwrap(), &[1, 1], &[256.0]).unwrap().1, [32768.0]);
}

#[test]
fn a_symmetric_resize_meets_the_centre_exactly() {
    let mode = vec![text("coordinate_transformation_mode", "half_pixel_symmetric")];
    let constants = vec![floats("roi", &[0], &[]), floats("scales", &[3], &[1.0, 1.0, 0.7])];
    assert_eq!(on_row("y = Resize x roi scales", mode, constants, &[5.0, 7.0]), [5.0]);
}

#[test]
fn an_empty_triangle_takes_no_memory() {
    let (model, shape) = (model(vec![node("y = Trilu x", vec![])], vec![]), [0, 1 << 17, 1 << 17]);
    assert_eq!(run(&load(&model).unwrap(), &shape, &[]).unwrap().0, shape);
}
