//! Bad input is a typed error that names the argument, and nothing is written.

mod common;

use std::fmt::Debug;

use common::assert_refused;
use monokern::ErrorKind::{InvalidOption, Shape, TooLarge};
use monokern::*;

const X: &[usize] = &[2, 4, 8, 8];
const WEIGHT: &[usize] = &[6, 4, 3, 3];
const Y: &[usize] = &[2, 6, 6, 6];
const CHANNELS: &[usize] = &[4];

/// No result of these tests' inputs, which are all ones.
const UNTOUCHED: f32 = -77.0;

fn ones(shape: &[usize]) -> Tensor<f32> {
    Tensor::full(shape, 1.0).unwrap()
}

/// Hands `call` outputs of the given shapes. It must fail as `refusal` says, and leave them alone.
#[track_caller]
fn refuses<const N: usize, R: Debug>(
    (kind, argument): (ErrorKind, &str),
    shapes: [&[usize]; N],
    call: impl FnOnce([&mut Tensor<f32>; N]) -> Result<R>,
) {
    let mut outputs = shapes.map(|shape| Tensor::full(shape, UNTOUCHED).unwrap());
    assert_refused(call(outputs.each_mut()), kind, argument);
    for output in &outputs {
        let untouched = output.as_slice().unwrap().iter().all(|&value| value == UNTOUCHED);
        assert!(untouched, "a refused call wrote to {output:?}");
    }
}

fn both<'a>(dweight: &'a mut Tensor<f32>, dbias: &'a mut Tensor<f32>) -> ParamGrads<'a, f32> {
    ParamGrads::new().weight(dweight).bias(dbias)
}

#[track_caller]
fn every_pass_refuses(refusal: (ErrorKind, &str), conv: Conv, x: &[usize], weight: &[usize]) {
    refuses(refusal, [Y], |[y]| conv.forward_into(&ones(x), &ones(weight), None, y));
    // A gradient is at fault where it stands in for its tensor.
    let naming = |gradient: &'static str| {
        if gradient[1..] == *refusal.1 { (refusal.0, gradient) } else { refusal }
    };
    refuses(naming("dx"), [x], |[dx]| conv.backward_input_into(&ones(Y), &ones(weight), dx));
    refuses(naming("dweight"), [weight, &[6]], |[dweight, dbias]| {
        conv.backward_params_into(&ones(x), &ones(Y), both(dweight, dbias))
    });
    refuses(refusal, [], |[]| conv.pack(ones(x).layout(), &ones(weight), None));
}

#[test]
fn convolution_options() {
    let conv = Conv::new();
    for (refusal, conv) in [
        ((InvalidOption, "stride"), conv.stride(0)),
        ((InvalidOption, "stride"), conv.stride([1, 0])),
        ((InvalidOption, "stride"), conv.stride([1])),
        ((InvalidOption, "stride"), conv.stride([1; 9])),
        ((InvalidOption, "dilation"), conv.dilation(0)),
        ((InvalidOption, "padding"), conv.padding([1, 1, 1])),
        ((InvalidOption, "padding"), conv.same_padding().stride(2)),
        ((InvalidOption, "groups"), conv.groups(0)),
        ((InvalidOption, "groups"), conv.groups(3)),
        ((InvalidOption, "groups"), conv.groups(usize::MAX)),
        ((InvalidOption, "output_padding"), conv.stride(2).output_padding(1)),
        ((Shape, "kernel"), conv.dilation(4)),
        ((TooLarge, "stride"), conv.stride(usize::MAX)),
        ((TooLarge, "dilation"), conv.dilation(usize::MAX)),
        ((TooLarge, "padding"), conv.padding(usize::MAX)),
        ((TooLarge, "padding"), conv.asymmetric_padding(0, usize::MAX)),
        ((TooLarge, "output_padding"), conv.output_padding(usize::MAX)),
        ((TooLarge, "shape"), conv.padding(usize::MAX / 64)),
    ] {
        every_pass_refuses(refusal, conv, X, WEIGHT);
    }
}

#[test]
fn transposed_convolution_options() {
    let conv = Conv::new().transposed(true);
    for (refusal, conv) in [
        ((InvalidOption, "padding"), conv.same_padding()),
        ((InvalidOption, "padding"), conv.padding(5)),
        ((InvalidOption, "output_padding"), conv.stride(2).output_padding(2)),
        ((TooLarge, "stride"), conv.stride(usize::MAX / 32)),
    ] {
        every_pass_refuses(refusal, conv, X, &[4, 6, 3, 3]);
    }
}

#[test]
fn convolution_shapes() {
    let conv = Conv::new();
    for x in [&[][..], &[2, 4], &[2, 4, 0, 8], &[2, 4, 3, 3, 3, 3]] {
        every_pass_refuses((Shape, "x"), conv, x, WEIGHT);
    }
    for weight in [&[][..], &[6, 4, 3], &[6, 5, 3, 3]] {
        every_pass_refuses((Shape, "weight"), conv, X, weight);
    }
    every_pass_refuses((Shape, "weight"), conv.transposed(true), X, WEIGHT);
    every_pass_refuses((InvalidOption, "groups"), conv.groups(4), X, &[6, 1, 3, 3]);
    every_pass_refuses((InvalidOption, "kernel"), conv, X, &[6, 4, 0, 3]);
    every_pass_refuses((Shape, "kernel"), conv, X, &[6, 4, 3, 9]);

    let (x, weight, wrong) = (ones(X), ones(WEIGHT), ones(&[3, 6, 6, 6]));
    refuses((Shape, "y"), [wrong.shape()], |[y]| conv.forward_into(&x, &weight, None, y));
    refuses((Shape, "dy"), [X], |[dx]| conv.backward_input_into(&wrong, &weight, dx));
    refuses((Shape, "dy"), [&[6]], |[dbias]| {
        conv.backward_params_into(&x, &wrong, ParamGrads::new().bias(dbias))
    });
    refuses((Shape, "dbias"), [&[5]], |[dbias]| {
        conv.backward_params_into(&x, &ones(Y), ParamGrads::new().bias(dbias))
    });
    refuses((Shape, "bias"), [], |[]| conv.pack(x.layout(), &weight, Some(&ones(&[5]))));
}

#[test]
fn linear_shapes() {
    let (linear, x, weight) = (Linear::new(), ones(&[2, 3]), ones(&[4, 3]));
    for (argument, x, weight, y) in [
        ("x", &[][..], &[4, 3][..], &[4][..]),
        ("x", &[2, 5], &[4, 3], &[2, 4]),
        ("weight", &[2, 3], &[3], &[2]),
        ("weight", &[2, 3], &[4, 3, 1], &[2, 4]),
        ("y", &[2, 3], &[4, 3], &[4, 2]),
    ] {
        refuses((Shape, argument), [y], |[y]| {
            linear.forward_into(&ones(x), &ones(weight), None, y)
        });
    }
    for dy in [ones(&[]), ones(&[3, 4]), ones(&[1, 2, 4])] {
        refuses((Shape, "dy"), [x.shape()], |[dx]| linear.backward_input_into(&dy, &weight, dx));
        refuses((Shape, "dy"), [&[4]], |[dbias]| {
            linear.backward_params_into(&x, &dy, ParamGrads::new().bias(dbias))
        });
    }
}

#[test]
fn biases_and_epilogues() {
    let (conv, x, weight, wrong) = (Conv::new(), ones(X), ones(WEIGHT), ones(&[5]));
    refuses((Shape, "bias"), [Y], |[y]| conv.forward_into(&x, &weight, Some(&wrong), y));
    refuses((Shape, "dbias"), [WEIGHT, &[5]], |[dweight, dbias]| {
        conv.backward_params_into(&x, &ones(Y), both(dweight, dbias))
    });
    for (refusal, epilogue) in [
        ((Shape, "residual"), Epilogue::new().residual(&x)),
        ((Shape, "slopes"), Epilogue::new().prelu(&wrong)),
        ((InvalidOption, "clamp"), Epilogue::new().clamp(1.0, 0.0)),
        ((InvalidOption, "clamp"), Epilogue::new().clamp(f64::NAN, 0.0)),
        ((InvalidOption, "clamp"), Epilogue::new().clamp(0.0, f64::NAN)),
    ] {
        refuses(refusal, [Y], |[y]| conv.forward_fused(&x, &weight, None, &epilogue, y));
        refuses(refusal, [Y], |[y]| {
            conv.pack(x.layout(), &weight, None)?.forward_fused(&x, &epilogue, y)
        });
    }
}

#[test]
fn tensors_that_a_plan_was_not_made_for() -> Result<()> {
    let (conv, plain) = (Conv::new(), Epilogue::new());
    let (x, weight, dy) = (ones(X), ones(WEIGHT), ones(Y));
    for odd in 0..3 {
        let mut layouts = [*x.layout(), *weight.layout(), *dy.layout()];
        layouts[odd] = Layout::channels_last(layouts[odd].shape())?;
        let [x_layout, weight_layout, y_layout] = &layouts;
        let refusal = |names: [&'static str; 3]| (ErrorKind::Layout, names[odd]);

        let plan = conv.plan_forward(&Cpu, x_layout, weight_layout, y_layout)?;
        refuses(refusal(["x", "weight", "y"]), [Y], |[y]| {
            plan.run(&x, &weight, None, &plain, y, &mut plan.scratch()?)
        });
        let plan = conv.plan_backward_input(&Cpu, y_layout, weight_layout, x_layout)?;
        refuses(refusal(["dx", "weight", "dy"]), [X], |[dx]| {
            plan.run(&dy, &weight, dx, &mut plan.scratch()?)
        });
        let plan = conv.plan_backward_params(&Cpu, x_layout, y_layout, weight_layout)?;
        refuses(refusal(["x", "dweight", "dy"]), [WEIGHT, &[6]], |[dweight, dbias]| {
            plan.run(&x, &dy, both(dweight, dbias), &mut plan.scratch()?)
        });
    }
    let plan = conv.pack(x.layout(), &weight, None)?.plan(x.layout(), dy.layout())?;
    refuses((Shape, "x"), [Y], |[y]| plan.run(&dy, &plain, y, &mut plan.scratch()?));
    Ok(())
}

#[test]
fn scratch_that_is_one_byte_short() -> Result<()> {
    let (conv, plain, refusal) = (Conv::new(), Epilogue::new(), (ErrorKind::Scratch, "scratch"));
    let (x, weight, dy) = (ones(X), ones(WEIGHT), ones(Y));
    let short = |needed: usize| Scratch::new(needed.checked_sub(1).expect("a need for scratch"));

    let plan = conv.plan_forward(&Cpu, x.layout(), weight.layout(), dy.layout())?;
    let scratch = &mut short(plan.scratch_size(1))?;
    refuses(refusal, [Y], |[y]| plan.run(&x, &weight, None, &plain, y, scratch));

    let plan = conv.plan_backward_input(&Cpu, dy.layout(), weight.layout(), x.layout())?;
    let scratch = &mut short(plan.scratch_size(1))?;
    refuses(refusal, [X], |[dx]| plan.run(&dy, &weight, dx, scratch));

    let plan = conv.plan_backward_params(&Cpu, x.layout(), dy.layout(), weight.layout())?;
    let scratch = &mut short(plan.scratch_size(1))?;
    refuses(refusal, [WEIGHT, &[6]], |[dw, db]| plan.run(&x, &dy, both(dw, db), scratch));
    Ok(())
}

#[test]
fn batch_norm_forward() {
    let norm = BatchNorm::new();
    for (refusal, norm, shape) in [
        ((InvalidOption, "eps"), norm.eps(-1.0), X),
        ((InvalidOption, "eps"), norm.eps(f64::NAN), X),
        ((InvalidOption, "eps"), norm.eps(f64::INFINITY), X),
        ((InvalidOption, "momentum"), norm.momentum(f64::NAN), X),
        ((Shape, "x"), norm, &[4]),
        ((Shape, "x"), norm, &[2, 4, 1, 1, 1, 1]),
        ((Shape, "x"), norm, &[1, 4, 1, 1]),
    ] {
        refuses(refusal, [shape, CHANNELS], |[x, mean]| {
            norm.forward_in_place(x, None, None, Statistics::batch().update_mean(mean))
        });
    }
    let names = ["y", "weight", "bias", "running_mean", "running_var", "save_mean", "save_invstd"];
    for (odd, name) in names.into_iter().enumerate() {
        let mut shapes = [X, CHANNELS, CHANNELS, CHANNELS, CHANNELS, CHANNELS, CHANNELS];
        shapes[odd] = &[5];
        refuses((Shape, name), shapes, |[y, weight, bias, mean, var, saved_mean, invstd]| {
            let statistics = Statistics::batch().update_mean(mean).update_var(var);
            let statistics = statistics.save_mean(saved_mean).save_invstd(invstd);
            norm.forward_into(&ones(X), Some(weight), Some(bias), statistics, y)
        });
    }
    let (right, wrong) = (ones(CHANNELS), ones(&[5]));
    for (name, mean, var) in [("running_mean", &wrong, &right), ("running_var", &right, &wrong)] {
        refuses((Shape, name), [X], |[x]| {
            norm.forward_in_place(x, None, None, Statistics::running(mean, var))
        });
    }
    refuses((InvalidOption, "statistics"), [X, CHANNELS], |[x, mean]| {
        norm.forward_in_place(x, None, None, Statistics::running(&right, &right).save_mean(mean))
    });
}

#[test]
fn batch_norm_backward() {
    let names = ["dy", "dx", "weight", "mean", "invstd", "dweight", "dbias"];
    for (odd, name) in names.into_iter().enumerate() {
        let mut shapes = [X, X, CHANNELS, CHANNELS, CHANNELS, CHANNELS, CHANNELS];
        shapes[odd] = &[5];
        refuses((Shape, name), shapes, |[dy, dx, weight, mean, invstd, dweight, dbias]| {
            let (saved, grads) = (SavedStatistics::batch(mean, invstd), both(dweight, dbias));
            BatchNorm::new().backward_into(&ones(X), dy, Some(weight), saved, grads, dx)
        });
    }
}

#[test]
fn layer_norm() {
    let (norm, x, row, rows) = (LayerNorm::new(), ones(&[2, 3]), ones(&[3]), ones(&[2]));
    for (refusal, norm) in [
        ((InvalidOption, "eps"), norm.eps(f64::NAN)),
        ((InvalidOption, "axes"), norm.axes(0)),
        ((Shape, "x"), norm.axes(3)),
    ] {
        refuses(refusal, [&[2, 3]], |[y]| norm.forward_into(&x, None, None, None, None, y));
    }
    refuses((Shape, "weight"), [&[2, 3]], |[x]| {
        norm.forward_in_place(x, Some(&rows), None, None, None)
    });
    refuses((Shape, "invstd"), [&[2], &[3], &[2, 3]], |[mean, invstd, y]| {
        norm.forward_into(&x, None, None, Some(mean), Some(invstd), y)
    });
    for (argument, mean, dbias, dx) in
        [("mean", &row, 3, 3), ("dbias", &rows, 2, 3), ("dx", &rows, 3, 4)]
    {
        refuses((Shape, argument), [&[3], &[dbias], &[2, dx]], |[dweight, dbias, dx]| {
            norm.backward_into(&x, &x, None, mean, &rows, both(dweight, dbias), dx)
        });
    }
}

#[test]
fn activations_and_copies() {
    let (relu, prelu, x, slopes) = (Relu::new(), PRelu::new(), ones(X), ones(CHANNELS));
    refuses((Shape, "source"), [Y], |[copy]| copy.copy_from(&x));
    refuses((Shape, "y"), [Y], |[y]| relu.forward_into(&x, y));
    refuses((Shape, "dy"), [Y], |[dy]| relu.backward_in_place(&x, dy));
    refuses((Shape, "dx"), [Y], |[dx]| relu.backward_into(&x, &x, dx));
    refuses((Shape, "y"), [Y], |[y]| prelu.forward_into(&x, &slopes, y));
    for (x, slopes) in [(X, &[8][..]), (X, &[4, 1]), (X, &[0]), (CHANNELS, CHANNELS)] {
        refuses((Shape, "weight"), [x], |[x]| prelu.forward_in_place(x, &ones(slopes)));
    }
    for (odd, name) in ["dy", "dx", "weight", "dweight"].into_iter().enumerate() {
        let mut shapes = [X, X, CHANNELS, CHANNELS];
        shapes[odd] = &[5];
        refuses((Shape, name), shapes, |[dy, dx, slopes, dweight]| {
            prelu.backward_into(&x, dy, slopes, ParamGrads::new().weight(dweight), dx)
        });
    }
    refuses((Shape, "dbias"), [X, CHANNELS, CHANNELS], |[dy, dweight, dbias]| {
        prelu.backward_in_place(&x, dy, &slopes, both(dweight, dbias))
    });
}

#[test]
fn pooling() {
    let pool = AvgPool::new(2);
    for (refusal, pool) in [
        ((InvalidOption, "kernel"), AvgPool::new(0)),
        ((InvalidOption, "kernel"), AvgPool::new([2, 2, 2])),
        ((InvalidOption, "stride"), pool.stride(0)),
        ((InvalidOption, "padding"), pool.padding(2)),
        ((InvalidOption, "divisor_override"), pool.divisor_override(0)),
        ((Shape, "kernel"), AvgPool::new(9)),
        ((TooLarge, "kernel"), AvgPool::new(usize::MAX)),
        ((TooLarge, "stride"), pool.stride(usize::MAX)),
        ((TooLarge, "padding"), pool.padding(usize::MAX)),
    ] {
        refuses(refusal, [Y], |[y]| pool.forward_into(&ones(X), y));
        refuses(refusal, [X], |[dx]| pool.backward_into(&ones(Y), dx));
    }
    refuses((Shape, "x"), [Y], |[y]| pool.forward_into(&ones(&[8, 8]), y));
    refuses((Shape, "y"), [Y], |[y]| pool.forward_into(&ones(X), y));
    refuses((Shape, "dy"), [X], |[dx]| pool.backward_into(&ones(Y), dx));
}

#[test]
fn matrix_products() {
    let shapes: [(_, [&[usize]; 3]); 5] = [
        ("a", [&[3], &[3, 4], &[4]]),
        ("b", [&[2, 3], &[3], &[2]]),
        ("b", [&[2, 3], &[4, 3], &[2, 3]]),
        ("b", [&[2, 2, 3], &[5, 3, 4], &[5, 2, 4]]),
        ("y", [&[5, 2, 3], &[3, 4], &[2, 4]]),
    ];
    for (argument, [a, b, y]) in shapes {
        refuses((Shape, argument), [y], |[y]| MatMul::new().forward_into(&ones(a), &ones(b), y));
    }
    let (matmul, long) = (MatMul::new(), 1 << (usize::BITS / 2));
    assert_refused(matmul.output_shape(&[1; 9], &[1, 1]), Shape, "a");
    assert_refused(matmul.output_shape(&[long, 1], &[1, long]), TooLarge, "y");
}

#[test]
fn axes_and_broadcasts() {
    let (x, empty) = (ones(X), ones(&[2, 0]));
    refuses((Shape, "b"), [X], |[y]| Binary::Mul.forward_into(&x, &ones(&[3]), y));
    refuses((Shape, "y"), [Y], |[y]| Binary::Pow.forward_into(&x, &x, y));
    refuses((Shape, "db"), [X], |[db]| Binary::Div.backward_b_into(&x, &ones(&[8]), &x, db));
    refuses((Shape, "dy"), [X], |[dx]| Unary::Exp.backward_into(&x, &ones(Y), dx));
    for axis in [4, -5, isize::MIN, isize::MAX] {
        refuses((InvalidOption, "axis"), [X], |[y]| Softmax::new(axis).forward_into(&x, y));
        assert_refused(ArgMax::new(axis).forward(&x), InvalidOption, "axis");
    }
    refuses((InvalidOption, "axes"), [&[2, 4, 8]], |[y]| {
        Reduce::sum().axes(&[3, -1]).forward_into(&x, y)
    });
    refuses((InvalidOption, "axes"), [&[]], |[y]| Reduce::sum().axes(&[0; 9]).forward_into(&x, y));
    refuses((Shape, "x"), [&[2]], |[y]| Reduce::max().axes(&[1]).forward_into(&empty, y));
    refuses((InvalidOption, "p"), [X], |[y]| Dropout::new(f64::NAN, 0, 0).forward_into(&x, y));
    refuses((InvalidOption, "clamp"), [X], |[y]| {
        Clamp::new().min(1.0).max(0.0).forward_into(&x, y)
    });
    for groups in [0, 3] {
        refuses((InvalidOption, "groups"), [X], |[y]| {
            GroupNorm::new(groups).forward_into(&x, None, None, None, None, y)
        });
    }
    refuses((Shape, "weight"), [X], |[y]| {
        RmsNorm::new().forward_into(&x, Some(&ones(CHANNELS)), None, y)
    });
}

#[test]
fn indices_outside_their_axis() {
    let table = ones(&[3, 2]);
    for index in [-1, 3, i64::MIN, i64::MAX] {
        let (indices, refusal) =
            (Tensor::from_vec(vec![0, index], &[2, 1]).unwrap(), (InvalidOption, "indices"));
        refuses(refusal, [&[2, 1, 2]], |[y]| Embedding::new().forward_into(&table, &indices, y));
        refuses(refusal, [&[3, 2]], |[dweight]| {
            Embedding::new().backward_into(&ones(&[2, 1, 2]), &indices, dweight)
        });
        refuses(refusal, [&[2, 1]], |[y]| Gather::new(0).forward_into(&table, &indices, y));
        refuses(refusal, [&[3, 2]], |[dx]| {
            Gather::new(0).backward_into(&ones(&[2, 1]), &indices, dx)
        });
    }
}

#[test]
fn images() {
    let x = ones(X);
    for factor in [0.0, -1.0, f64::NAN] {
        refuses((InvalidOption, "scale_factor"), [X], |[y]| {
            Interpolate::scale_factor(factor).forward_into(&x, y)
        });
    }
    refuses((TooLarge, "scale_factor"), [X], |[y]| {
        Interpolate::scale_factor(1e30).forward_into(&x, y)
    });
    refuses((InvalidOption, "align_corners"), [X], |[y]| {
        Interpolate::size(8).align_corners(true).forward_into(&x, y)
    });
    refuses((InvalidOption, "output_size"), [X], |[y]| AdaptiveAvgPool::new(0).forward_into(&x, y));
    refuses((InvalidOption, "padding"), [X], |[y]| Pad::new(&[1]).forward_into(&x, y));
    refuses((InvalidOption, "padding"), [X], |[y]| {
        Pad::new(&[8, 0]).mode(PaddingMode::Reflect).forward_into(&x, y)
    });
    refuses((Shape, "x"), [X], |[y]| PixelShuffle::new(3).forward_into(&x, y));
    refuses((Shape, "x"), [X], |[y]| PixelUnshuffle::new(3).forward_into(&x, y));
}

#[test]
fn attention() {
    let attend = |argument, [key, value, bias]: [&[usize]; 3]| {
        refuses((Shape, argument), [X], |[y]| {
            Attention::new().forward_into(
                &ones(X),
                &ones(key),
                &ones(value),
                None,
                Some(&ones(bias)),
                None,
                y,
            )
        });
    };
    attend("key", [&[2, 3, 8, 8], X, &[]]);
    attend("key", [&[2, 0, 8, 8], X, &[]]);
    attend("key", [&[2, 4, 8, 7], X, &[]]);
    attend("value", [X, &[2, 4, 7, 8], &[]]);
    attend("bias", [X, X, &[7]]);
    attend("y", [X, &[2, 4, 8, 5], &[]]);
}

#[test]
fn unfolding() {
    let unfold = Unfold::new(3);
    for (refusal, unfold) in [
        ((InvalidOption, "kernel"), Unfold::new(0)),
        ((InvalidOption, "stride"), unfold.stride(0)),
        ((InvalidOption, "dilation"), unfold.dilation(0)),
        ((Shape, "kernel"), unfold.dilation(4)),
        ((Shape, "columns"), unfold),
        ((TooLarge, "kernel"), Unfold::new(usize::MAX)),
        ((TooLarge, "stride"), unfold.stride(usize::MAX)),
        ((TooLarge, "dilation"), unfold.dilation(usize::MAX)),
        ((TooLarge, "padding"), unfold.padding(usize::MAX)),
    ] {
        refuses(refusal, [Y], |[columns]| unfold.im2col_into(&ones(X), columns));
        refuses(refusal, [X], |[image]| unfold.col2im_into(&ones(Y), image));
    }
    refuses((Shape, "image"), [Y], |[columns]| unfold.im2col_into(&ones(&[8, 8]), columns));
}

#[test]
fn a_huge_length_on_any_axis() {
    let (refusal, weight, dy) = ((TooLarge, "shape"), ones(WEIGHT), ones(Y));
    for axis in 0..X.len() {
        let mut huge = X.to_vec();
        huge[axis] = usize::MAX;
        refuses(refusal, [], |[]| Conv::new().output_shape(&huge, WEIGHT));
        refuses(refusal, [], |[]| Conv::new().output_shape(X, &huge));
        refuses(refusal, [], |[]| Conv::new().backward_input(&dy, &weight, &huge));
        refuses(refusal, [], |[]| Conv::new().backward_params(&ones(X), &dy, &huge));
        refuses(refusal, [], |[]| Linear::new().output_shape(&huge, &[4, 8]));
        refuses(refusal, [], |[]| AvgPool::new(2).backward(&dy, &huge));
        refuses(refusal, [], |[]| Unfold::new(2).col2im(&dy, &huge));
    }
    refuses(refusal, [], |[]| Linear::new().output_shape(&[2, 8], &[usize::MAX, 8]));
}

#[test]
fn quantized_operators_refuse_what_does_not_fit() -> Result<()> {
    use monokern::ErrorKind::{InvalidOption, Shape, Type, Unsupported};
    use monokern::{Quantization, QuantizedEpilogue};

    let (x, none, plain) =
        (Tensor::full(&[2, 3], 1u8)?, Quantization::NONE, QuantizedEpilogue::new());
    let (layer, floats) = (Linear::new().pack_quantized(&x, &[none])?, Tensor::full(&[2], 1.0f32)?);
    let (mut sums, mut bytes) = (Tensor::full(&[2, 2], 7)?, Tensor::full(&[2, 2], 7i8)?);
    let outcomes = [
        (Linear::new().pack_quantized(&floats, &[none]).map(drop), Type, "weight"),
        (Linear::new().pack_quantized(&x, &[none; 3]).map(drop), Shape, "quantization"),
        (
            Linear::new().pack_quantized(&x, &[Quantization::new(f32::NAN, 0)]).map(drop),
            InvalidOption,
            "weight",
        ),
        (Conv::new().pack_quantized(&x, &[none]).map(drop), Shape, "weight"),
        (Conv::new().transposed(true).pack_quantized(&x, &[none]).map(drop), Unsupported, "conv"),
        (layer.forward_into(&x, Quantization::new(1.0, -1), &plain, &mut sums), InvalidOption, "x"),
        (layer.forward_into(&x.view().permute(&[1, 0])?, none, &plain, &mut sums), Shape, "x"),
        (layer.forward_into(&x, none, &plain.relu(), &mut sums), Type, "y"),
        (layer.forward_into(&x, none, &plain.bias(&floats), &mut sums), Type, "bias"),
        (layer.forward_into(&x, none, &plain.requantize(none), &mut sums), Type, "y"),
        (layer.forward_into(&x, none, &plain, &mut bytes), Type, "y"),
        (
            layer.forward_into(&x, none, &plain.requantize(Quantization::new(0.0, 0)), &mut bytes),
            InvalidOption,
            "y",
        ),
        (
            layer.forward_into(&x, none, &plain.requantize(none).residual(&floats), &mut bytes),
            Shape,
            "residual",
        ),
        (none.quantize_into(&floats, &mut bytes), Shape, "y"),
    ];
    for (outcome, kind, argument) in outcomes {
        let error = outcome.unwrap_err();
        assert_eq!((error.kind(), error.argument()), (kind, argument), "{error}");
    }
    assert!(sums.iter().all(|it| it == 7) && bytes.iter().all(|it| it == 7));
    Ok(())
}
