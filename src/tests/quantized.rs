//! The operators on 8-bit integers, under each set of kernels.

use proptest::prelude::*;

use super::fence::Fence;
use super::for_all;
use crate::cpu::Trial;
use crate::element::with_storable;
use crate::graph::Array;
use crate::testing::case::{LayerCase, with_descriptor};
use crate::testing::quantized::{arranged, byte, bytes};
use crate::testing::random::Random;
use crate::testing::strategies::{self, quantized};
use crate::testing::{
    Arrangement, Axis, ConvCase, LinearCase, QuantizedCase, QuantizedInputs, QuantizedProblem,
};
use crate::*;

/// Evaluates `$body` with `$name` bound to a view of an array of bytes.
macro_rules! with_bytes {
    ($array:expr, |$name:ident| $body:expr) => {
        match $array.view::<i8>() {
            Ok($name) => $body,
            Err(_) => {
                let $name = $array.view::<u8>().unwrap();
                $body
            }
        }
    };
}

fn pack(layer: LayerCase, inputs: &QuantizedInputs, scales: &[f32]) -> QuantizedLayer {
    let each = Vec::from_iter(
        scales
            .iter()
            .cycle()
            .zip(&inputs.weight_zero_points)
            .map(|(&scale, &zero)| Quantization::new(scale, zero)),
    );
    with_descriptor!(layer, |layer| with_bytes!(inputs.weight, |weight| layer
        .pack_quantized(&weight, &each)))
    .unwrap()
}

fn drawn(dtype: DType, random: &mut Random) -> Quantization {
    Quantization::new(random.pick(&[0.25, 1.0, 0.037, 3.1]), byte(dtype, random))
}

fn any_bytes(
    shape: &[usize],
    arrangement: Arrangement,
    random: &mut Random,
) -> (Array, Quantization) {
    let dtype = random.pick(&[DType::I8, DType::U8]);
    (bytes(dtype, shape, arrangement, random).unwrap(), drawn(dtype, random))
}

fn reals((array, Quantization { scale, zero_point }): &(Array, Quantization)) -> Tensor<f64> {
    let values = array.to_vec::<f64>().unwrap();
    Tensor::from_fn(array.shape(), |i| f64::from(*scale) * (values[i] - f64::from(*zero_point)))
        .unwrap()
}

fn blank<T: Storable>(shape: &[usize], arrangement: Arrangement, random: &mut Random) -> Tensor<T> {
    arranged(&Tensor::full(shape, 77u8).unwrap(), arrangement, random).unwrap()
}

/// Each byte is the nearest to some number within `slack` of the real one.
fn assert_rounds(got: &TensorRef<i8>, real: &[f64], output: Quantization, slack: f64) {
    let rounded = |real: f64| {
        ((real / f64::from(output.scale)).round_ties_even() + f64::from(output.zero_point))
            .clamp(-128.0, 127.0)
    };
    assert_eq!(got.layout().len(), real.len());
    for (index, (got, &real)) in got.iter().zip(real).enumerate() {
        assert!(
            (rounded(real - slack)..=rounded(real + slack)).contains(&got.into()),
            "{index}: {got} for {real}"
        );
    }
}

/// The sums are exact under every trial, and so is what the epilogue makes of them, but for rounding.
fn check_layer<C: QuantizedCase>(problem: QuantizedProblem<C>) {
    let (layer, inputs, random) =
        (problem.case.clone().into(), problem.inputs().unwrap(), &mut Random::new(!problem.seed));
    let (sums, shapes, arrangement) =
        (problem.sums(&inputs).unwrap(), layer.shapes(), problem.arrangement);
    let (channels, inner) =
        (shapes.bias()[0], shapes.y[shapes.channel_axis + 1..].iter().product::<usize>());
    let (scales, input) =
        ([0.5, 0.013, 0.2].map(|it| it / 64.0), Quantization::new(0.03, inputs.x_zero_point));
    let bias = Tensor::from_fn(&[channels], |_| random.below(41) as i32 - 20).unwrap();
    let (float_bias, residual) =
        (bias.cast::<f32>().unwrap(), any_bytes(&shapes.y, arrangement, random));
    let float_residual = arranged::<f32>(&reals(&residual), arrangement, random).unwrap();
    let activation = random.pick(&[
        None,
        Some(Clamp::new().min(-3.0).max(20.0).into()),
        Some(Nonlinearity::from(LeakyRelu::new())),
    ]);
    let terms = Vec::from_iter(sums.iter().zip(reals(&residual).iter()).enumerate().map(
        |(index, (sum, residual))| {
            let channel = index / inner % channels;
            [
                sum as f64 * f64::from(scales[channel % 3]) * f64::from(input.scale),
                bias.get(&[channel]).unwrap().into(),
                residual,
            ]
        },
    ));
    let slack = 1e-6 * terms.iter().flatten().fold(1.0, |most, it| it.abs().max(most));
    let real = Vec::from_iter(terms.iter().map(|it| it.iter().sum::<f64>()).map(|it| {
        match activation.map(|it| it.formula) {
            None => it,
            Some(monokern_formulas::Formula::Clamp) => it.clamp(-3.0, 20.0),
            _ => it.max(0.01 * it),
        }
    }));
    let (output, mut first) = (drawn(DType::I8, random), None);

    for trial in Trial::of_int8() {
        let (mut exact, mut floats, mut small) = (
            blank::<i32>(&shapes.y, arrangement, random),
            blank::<f32>(&shapes.y, arrangement, random),
            blank::<i8>(&shapes.y, arrangement, random),
        );
        let run = || {
            with_bytes!(inputs.x, |x| {
                let plan = pack(layer.clone(), &inputs, &scales).plan(x.shape())?;
                let (scratch, base) =
                    (&mut Scratch::new(plan.scratch_size(1))?, QuantizedEpilogue::new());
                plan.run(&x, input, &base.bias(&bias), &mut exact, scratch)?;
                let base = activation.map_or(base, |it| base.activation(it)).bias(&float_bias);
                plan.run(&x, input, &base.residual(&float_residual), &mut floats, scratch)?;
                with_bytes!(residual.0, |it| plan.run(
                    &x,
                    input,
                    &base.quantized_residual(&it, residual.1).requantize(output),
                    &mut small,
                    &mut plan.scratch()?
                ))
            })
        };
        trial.run(|| Fence::After.run(run)).unwrap();
        let expected = sums
            .iter()
            .enumerate()
            .map(|(index, sum)| sum as i32 + bias.get(&[index / inner % channels]).unwrap());
        assert!(exact.iter().eq(expected), "{trial:?}");
        assert!(
            floats.iter().zip(&real).all(|(got, real)| (f64::from(got) - real).abs() <= slack),
            "{trial:?}"
        );
        assert_rounds(&small, &real, output, slack);
        let bits = (floats.to_vec().unwrap(), small.to_vec().unwrap());
        assert!(
            *first.get_or_insert_with(|| bits.clone()) == bits,
            "{trial:?} differs from the first"
        );
    }
}

#[test]
fn convolutions_are_exact() {
    for_all(
        150,
        quantized(strategies::conv().prop_filter("transposed", |it| !it.transposed)),
        check_layer,
    );
}

#[test]
fn linear_layers_are_exact() {
    for_all(60, quantized(strategies::linear()), check_layer);
}

#[test]
fn wide_layers_are_exact_on_every_path() {
    let groups = prop_oneof![
        (Just(1), 32..70usize, 1..90usize),
        (2..4usize, 32..40usize, 8..20usize),
        (2..150usize, Just(1), Just(1)),
        (2..20usize, 1..6usize, 1..6usize)
    ];
    let cases = (groups, [1..12usize, 1..40], 1..3usize, 0..3usize).prop_map(
        |((groups, inputs, outputs), lens, batch, style)| {
            let axis = |len| Axis { padding: [1, 1], stride: 1 + style / 2, ..Axis::new(len, 3) };
            ConvCase {
                groups,
                ..ConvCase::new(batch, groups * inputs, groups * outputs, &lens.map(axis))
            }
        },
    );
    for_all(14, quantized(cases), check_layer);
}

#[test]
fn large_layers_are_exact() {
    let picture = [Axis { padding: [3, 3], stride: 2, ..Axis::new(50, 7) }; 2];
    for (seed, arrangement) in (0..).zip([Arrangement::RowMajor, Arrangement::ChannelsLast]) {
        let is_signed = [seed == 0, true];
        check_layer(QuantizedProblem {
            case: ConvCase::new(1, 3, 20, &picture),
            is_signed,
            arrangement,
            seed,
        });
        check_layer(QuantizedProblem {
            case: LinearCase::new(&[150 * seed as usize + 1], 300, 200),
            is_signed,
            arrangement,
            seed,
        });
    }
}

#[test]
fn the_harness_notices_a_sum_that_saturates() {
    let saturating = |problem: QuantizedProblem<LinearCase>| {
        problem
            .check(|inputs| Ok(problem.sums(inputs)?.map(|it| it.clamp(-32768, 32767) as i32)?))
    };
    assert!(testing::for_all(20, quantized(strategies::linear()), saturating).is_err());
}

#[test]
fn batched_products_are_exact() {
    let batch = prop::collection::vec((1..4usize, 0..3usize), 0..3);
    for_all(40, (batch, [0..20usize, 0..70, 1..70], any::<u64>()), |(batch, [m, k, n], seed)| {
        let random = &mut Random::new(seed);
        let shape = |side: usize, matrix: [usize; 2]| {
            Vec::from_iter(
                batch
                    .iter()
                    .map(|&(len, repeats)| if repeats == side { 1 } else { len })
                    .chain(matrix),
            )
        };
        let [a, b] = [shape(0, [m, k]), shape(1, [k, n])]
            .map(|it| any_bytes(&it, Arrangement::Mixed, random));
        let [a, b] = [a, b].map(|(array, it)| (array, Quantization { scale: 1.0, ..it }));
        let expected =
            MatMul::new().forward(&reals(&a), &reals(&b)).unwrap().cast::<i32>().unwrap();
        for trial in Trial::of_int8() {
            let (mut y, epilogue) = (
                blank::<i32>(expected.shape(), Arrangement::Mixed, random),
                QuantizedEpilogue::new(),
            );
            trial
                .run(|| {
                    with_bytes!(a.0, |x| with_bytes!(b.0, |w| MatMul::new()
                        .forward_quantized_into((&x, a.1), (&w, b.1), &epilogue, &mut y)))
                })
                .unwrap();
            assert_eq!(y.to_vec().unwrap(), expected.to_vec().unwrap(), "{trial:?}");
        }
    });
}

#[test]
fn conversions_and_sums_round_to_the_nearest() {
    for_all(60, (strategies::shape(0..=5), any::<u64>()), |(shape, seed)| {
        let (random, mixed) = (&mut Random::new(seed), Arrangement::Mixed);
        let (a, b, output) = (
            any_bytes(&shape, mixed, random),
            any_bytes(&shape, mixed, random),
            drawn(DType::I8, random),
        );
        let halves =
            Tensor::from_fn(&shape, |_| (random.below(1200) as f32 - 600.0) / 2.0 * output.scale)
                .unwrap();
        let halves = arranged::<f32>(&halves, mixed, random).unwrap();
        let nearest =
            |x: f32| ((x / output.scale).round_ties_even() + output.zero_point as f32) as i8;
        let sums = Vec::from_iter(reals(&a).iter().zip(reals(&b).iter()).map(|(a, b)| a - 2.0 * b));
        for trial in Trial::of_int8() {
            let (mut y, mut floats) =
                (blank::<i8>(&shape, mixed, random), blank::<f32>(&shape, mixed, random));
            trial.run(|| {
                output.quantize_into(&halves, &mut y).unwrap();
                assert!(y.iter().eq(halves.iter().map(nearest)));
                with_bytes!(a.0, |x| a.1.dequantize_into(&x, &mut floats)).unwrap();
                assert!(floats.iter().eq(reals(&a).iter().map(|it| it as f32)));
                let add = Add::new().scales(1.0, -2.0);
                with_bytes!(a.0, |x| with_bytes!(b.0, |w| add.forward_quantized_into(
                    (&x, a.1),
                    (&w, b.1),
                    (&mut y, output)
                )))
                .unwrap();
                assert_rounds(&y, &sums, output, 1e-3);
                let [low, high] = [f32::min, f32::max].map(|pick| halves.iter().fold(0.0, pick));
                let fitted = Quantization::fit::<u8, _>(&halves).unwrap();
                assert_eq!(fitted.scale, if low == high { 1.0 } else { (high - low) / 255.0 });
                assert_eq!(fitted.zero_point, (-low / fitted.scale).round_ties_even() as i32);
            });
        }
    });
}

#[test]
fn nan_gives_the_zero_point_and_has_no_range() {
    for (trial, len) in
        Trial::of_int8().into_iter().flat_map(|it| [1, 16, 131].map(|len| (it, len)))
    {
        for (special, expected) in [(f32::NAN, 9), (f32::INFINITY, 255), (-3e38, 0)] {
            let x = Tensor::from_fn(&[len], |i| if i == len / 3 { special } else { 1.0 }).unwrap();
            let y = trial.run(|| Quantization::new(1.0, 9).quantize::<u8, _>(&x)).unwrap();
            assert_eq!(y.get(&[len / 3]), Some(expected));
            assert_eq!(trial.run(|| Quantization::fit::<i8, _>(&x)).is_ok(), special.is_finite());
        }
    }
}

#[test]
fn pooling_agrees_with_that_of_the_real_numbers() {
    for_all(
        100,
        (strategies::max_pool(), strategies::avg_pool(), any::<u64>()),
        |(max, avg, seed)| {
            let (random, mixed) = (&mut Random::new(seed), Arrangement::Mixed);
            let shape = |batch, channels, axes: &[Axis]| {
                Vec::from_iter([batch, channels].into_iter().chain(axes.iter().map(|it| it.len)))
            };
            let x = any_bytes(&shape(max.batch, max.channels, &max.axes), mixed, random).0;
            let floats = x.cast(DType::F32).unwrap();
            let maxima =
                Array::from(max.descriptor().forward(&floats.view::<f32>().unwrap()).unwrap());
            with_storable!(x.dtype(), |T| {
                let mut y = blank::<T>(maxima.shape(), mixed, random);
                max.descriptor().forward_quantized_into(&x.view::<T>().unwrap(), &mut y).unwrap();
                assert_eq!(y.to_vec().unwrap(), maxima.to_vec::<T>().unwrap());
            });

            let (x, output) = (
                any_bytes(&shape(avg.batch, avg.channels, &avg.axes), mixed, random),
                drawn(DType::I8, random),
            );
            let averages = avg.descriptor().forward(&reals(&x)).unwrap();
            let mut y = blank::<i8>(averages.shape(), mixed, random);
            with_bytes!(x.0, |view| avg
                .descriptor()
                .forward_quantized_into((&view, x.1), (&mut y, output)))
            .unwrap();
            let real = Vec::from_iter(averages.iter().map(|it| if it.is_nan() { 0.0 } else { it }));
            assert_rounds(&y, &real, output, 1e-3);
        },
    );
}

#[test]
fn a_sum_that_could_pass_i32_is_refused() {
    let dot = |len: usize, bias: i32| {
        let layer = Linear::new()
            .pack_quantized(&Tensor::full(&[1, len], 127i8)?, &[Quantization::NONE])?;
        let (x, bias) = (Tensor::full(&[len], 255u8)?, Tensor::full(&[1], bias)?);
        layer
            .forward::<_, i32>(&x, Quantization::NONE, &QuantizedEpilogue::new().bias(&bias))?
            .to_vec()
    };
    for trial in Trial::of_int8() {
        trial.run(|| {
            assert_eq!(dot(2, 0), Ok(vec![64770]));
            assert_eq!(dot(66311, 1912), Ok(vec![i32::MAX]));
            assert_eq!(dot(66311, 1913).unwrap_err().kind(), ErrorKind::TooLarge);
            assert_eq!(dot(66312, 0).unwrap_err().kind(), ErrorKind::TooLarge);
            // Winograd's sums are four times as large, so these weights must do without it.
            let layer = Conv::new().pack_quantized(
                &Tensor::full(&[8, 2048, 3, 3], 127i8).unwrap(),
                &[Quantization::NONE],
            );
            let x = Tensor::full(&[1, 2048, 4, 4], 255u8).unwrap();
            let y =
                layer.unwrap().forward::<_, i32>(&x, Quantization::NONE, &QuantizedEpilogue::new());
            assert_eq!(y.unwrap().to_vec(), Ok(vec![2048 * 9 * 255 * 127; 32]));
        });
    }
}

#[test]
fn scales_that_f32_cannot_merge_are_refused() -> crate::Result<()> {
    let (huge, zeros) = (Quantization::new(1e30, 0), Tensor::full(&[1, 1], 0i8)?);
    let (layer, epilogue) =
        (Linear::new().pack_quantized(&zeros, &[huge])?, QuantizedEpilogue::new());
    assert_eq!(
        layer.forward::<_, f32>(&zeros, huge, &epilogue).unwrap_err().argument(),
        "quantization"
    );
    assert_eq!(layer.forward::<_, i32>(&zeros, huge, &epilogue)?.to_vec()?, [0]);
    Ok(())
}
