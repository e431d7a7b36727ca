//! Which steps a graph comes to, and what must not be fused.

use std::f64::consts::SQRT_2;

use monokern::graph::{Array, Op};
use monokern::*;

use crate::builder::{Builder, Term};

fn cnn(dtype: DType) -> (Builder, Vec<Term>) {
    let mut b = Builder::new(dtype, 1);
    let image = b.input(&[2, 3, 8, 8]);
    let padded = b.pad(&image, 3, 0.0);
    let stem = b.conv(&padded, 8, 3);
    let normal = b.batch_norm(&stem);
    let x = b.silu(&normal);
    let body = b.conv(&x, 8, 1);
    let sum = b.apply(Binary::Add, &[&x, &body]);
    let block = b.apply(Relu::new(), &[&sum]);
    let grouped = b.group_norm(&block, 2);
    let active = b.silu(&grouped);
    let both = b.apply(Op::concat(1), &[&active, &x]);
    let y = b.apply(MaxPool::new(2), &[&both]);
    (b, vec![y])
}

const CNN: [&str; 4] = ["Conv+Silu", "Conv+Add+Relu", "GroupNorm+Silu", "MaxPool"];

fn transformer(dtype: DType) -> (Builder, Vec<Term>) {
    let mut b = Builder::new(dtype, 2);
    let (table, tokens) =
        (b.weight(&[10, 8]), b.given(Array::from_slice(&[3i64, -1, 0, 7, 7, 2], &[2, 3]).unwrap()));
    let (x, bias) = (b.apply(Op::take(0), &[&table, &tokens]), b.input(&[2, 1, 1, 3]));
    let normal = b.norm(&x, -1, true);
    let mixed = b.attention(&normal, 2, Some(&bias), true);
    let projected = b.linear(&mixed, 8);
    let x = b.apply(Binary::Add, &[&projected, &x]);
    let normal = b.norm(&x, -1, false);
    let wide = b.linear(&normal, 16);
    let active = b.gelu(&wide, SQRT_2);
    let narrow = b.linear(&active, 8);
    let y = b.gelu_tanh(&narrow);
    (b, vec![y])
}

const TRANSFORMER: [&str; 8] = [
    "Take",
    "LayerNorm",
    "Linear",
    "Attention",
    "Linear+Add",
    "RmsNorm",
    "Linear+Gelu",
    "Linear+GeluTanh",
];

fn check_networks(device: &impl Backend, dtypes: &[DType]) {
    for &dtype in dtypes {
        let ((cnn, pooled), (transformer, mixed)) = (cnn(dtype), transformer(dtype));
        assert_eq!(cnn.check(device, &pooled), CNN);
        assert_eq!(transformer.check(device, &mixed), TRANSFORMER);
    }
}

#[test]
fn a_cnn_and_a_transformer_take_no_copies() {
    check_networks(&Cpu, &[DType::F32, DType::F64, DType::F16]);
}

#[cfg(all(feature = "cuda", target_os = "linux"))]
#[test]
fn they_run_on_a_gpu() {
    check_networks(&crate::gpu::gpu(), &[DType::F32, DType::F16]);
    check_undefined_softmax(&crate::gpu::gpu());
}

#[test]
fn zeros_before_a_maximum_are_not_its_padding() {
    let mut b = Builder::new(DType::F32, 0);
    let (x, zero) =
        (b.given(Array::from_slice(&[-1f32, -2.0], &[1, 1, 2]).unwrap()), b.number(0.0));
    let edge = b.apply(Op::expand(&[1, 1, 1]), &[&zero]);
    let padded = b.apply(Op::concat(2), &[&edge, &x, &edge]);
    let y = b.apply(MaxPool::new(2), &[&padded]);
    assert_eq!(y.expected.to_vec::<f32>().unwrap(), [0.0, 0.0]);
    b.check(&Cpu, &[y]);
}

#[test]
fn a_formula_with_another_number_is_a_chain() {
    let mut b = Builder::new(DType::F32, 0);
    let x = b.input(&[40]);
    let y = b.gelu(&x, SQRT_2 + 1e-5);
    assert_eq!(b.check(&Cpu, &[y]), ["Quotient+Erf+WeightedSum+Product+Product"]);
}

fn check_undefined_softmax(device: &impl Backend) {
    for (guard, is_mask) in [(false, false), (true, false), (false, true), (true, true)] {
        let mut b = Builder::new(DType::F32, 3);
        // The second query sees no key, and the third has a score that is no number.
        let bias = [
            0.0,
            0.5,
            1.0,
            f32::NEG_INFINITY,
            f32::NEG_INFINITY,
            f32::NEG_INFINITY,
            0.0,
            f32::NAN,
            0.0,
        ];
        let bias = if is_mask {
            Array::from_slice(&bias.map(f32::is_finite), &[3, 3])
        } else {
            Array::from_slice(&bias, &[3, 3])
        };
        let (x, bias) = (b.input(&[1, 3, 4]), b.given(bias.unwrap()));
        let y = b.attention(&x, 1, Some(&bias), guard);
        let second = y.expected.to_vec::<f32>().unwrap()[4];
        assert!(if guard { second == 0.0 } else { second.is_nan() });
        assert!(b.check(device, &[y]).contains(&"Attention".into()));
    }
}

#[test]
fn fused_attention_gives_what_softmax_would_where_that_is_not_defined() {
    check_undefined_softmax(&Cpu);
}

#[test]
fn a_factor_that_is_not_finite_stays_out_of_the_weights() {
    let mut b = Builder::new(DType::F32, 4);
    let x = b.input(&[3, 5]);
    let sums = b.linear(&x, 2);
    let y = b.with_number(Binary::Div, &sums, 0.0);
    assert_eq!(b.check(&Cpu, &[y]), ["Linear", "Div"]);
}

#[test]
fn so_does_one_that_takes_them_out_of_their_range() {
    for (dtype, x, weight, factor) in [
        (DType::F16, 0.01, -100.0, 1000.0),
        (DType::F16, 1000.0, 2e-4, 1e-4),
        (DType::F32, 1e-30, 1e30, 1e30),
    ] {
        let mut b = Builder::new(dtype, 0);
        let matrix = |it: f64| Array::from_slice(&[it], &[1, 1]).unwrap().cast(dtype).unwrap();
        let (x, weight) = (b.given(matrix(x)), b.constant(matrix(weight)));
        let sums = b.apply(MatMul::new(), &[&x, &weight]);
        let y = b.with_number(Binary::Mul, &sums, factor);
        assert_eq!(b.check(&Cpu, &[y]), ["Linear", "Mul"]);
    }
}
