//! Convolution and linear agree with the reference.

use proptest::prelude::*;
use proptest::sample::select;

use super::judge::check;
use super::{check_drawn, check_large, for_all};
use crate::cpu::Trial;
use crate::testing::case::LayerCase;
use crate::testing::{Arrangement, Axis, ConvCase, LinearCase, Problem, Setup, Values, strategies};
use crate::tests::calls::{Fused, Planned, Poisoned, PoisonedWeight, Repurposed};
use crate::tests::cases::{self, direct};
use crate::{Algorithm, Cpu, DType};

const NON_FINITE: &[f64] = &[f64::NAN, f64::INFINITY, f64::NEG_INFINITY];

#[test]
fn convolution() {
    check_drawn(256, cases::conv());
}

#[test]
fn convolution_by_transform() {
    check_drawn(48, cases::conv_3x3());
}

#[test]
fn uneven_values_among_many_tiles() {
    let axis = |len, kernel: usize| Axis::new(len, kernel).padded(kernel / 2);
    let cases = [
        ConvCase::new(3, 9, 17, &[axis(23, 3), axis(18, 3)]),
        ConvCase::new(2, 4, 6, &[axis(11, 3); 3]),
        ConvCase::new(2, 3, 8, &[axis(37, 7).strided(2); 2]),
        ConvCase::new(3, 5, 4, &[Axis { dilation: 3, ..axis(300, 7) }]),
        ConvCase::new(2, 8, 5, &[axis(9, 1).strided(2), axis(60, 5)]),
        ConvCase { groups: 3, ..ConvCase::new(3, 12, 15, &[axis(20, 5); 2]) },
        ConvCase { transposed: true, ..ConvCase::new(2, 6, 5, &[axis(17, 4).strided(2); 2]) },
    ];
    let trials = Trial::transforming();
    for_all(
        96,
        (select(cases.to_vec()), select(&Values::UNEVEN[..]), strategies::setup()),
        |drawn| {
            let (layer, setup) = (LayerCase::Conv(drawn.0), Setup { values: drawn.1, ..drawn.2 });
            check(&layer, setup, &trials);
            check(&Fused(layer), setup, &trials);
        },
    );
}

#[test]
fn linear() {
    check_drawn(96, cases::linear());
}

#[test]
fn epilogues() {
    check_drawn(96, cases::layer().prop_map(Fused));
}

#[test]
fn plans_can_be_rerun_and_share_scratch() {
    check_drawn(32, cases::layer().prop_map(Planned));
}

#[test]
fn packed_layers_accept_inputs_unlike_their_example() {
    check_drawn(128, cases::layer().prop_map(Repurposed));
}

#[test]
fn a_non_finite_activation_reaches_only_its_windows() {
    let layers = prop_oneof![cases::conv_3x3(), cases::layer()];
    check_drawn(64, (layers, select(NON_FINITE)).prop_map(|(layer, bad)| Poisoned(layer, bad)));
}

#[test]
fn a_non_finite_activation_reaches_only_its_windows_among_many_tiles() {
    let layer = LayerCase::Conv(ConvCase::new(1, 32, 32, &[Axis::new(18, 3).padded(1); 2]));
    check_large(Values::Reals, &[f64::NAN, f64::INFINITY].map(|bad| Poisoned(layer.clone(), bad)));
}

#[test]
fn a_non_finite_weight_reaches_only_its_channel() {
    let layer = LayerCase::Conv(ConvCase::new(2, 9, 7, &[Axis::new(14, 3); 2]));
    for (seed, values) in (0..).zip([Values::Reals, Values::Outliers]) {
        let setup = Setup::new(DType::F32, Arrangement::ChannelsLast, values, seed);
        for &bad in NON_FINITE {
            check(&PoisonedWeight(layer.clone(), bad), setup, &Trial::transforming());
        }
    }
}

#[test]
fn a_long_kernel_whose_channels_are_cut_inside_a_vector() {
    let case = ConvCase {
        algorithm: Algorithm::Direct,
        ..ConvCase::new(1, 32, 1, &[Axis::new(5100, 5000)])
    };
    let setup = Setup::new(DType::F32, Arrangement::ChannelsLast, Values::Integers, 0);
    Problem::new(case, setup).check(&Cpu).unwrap();
}

#[test]
fn long_sums_are_rounded_once() {
    let cases = [
        direct(ConvCase::new(1, 1100, 5, &[Axis::new(3, 3); 2])),
        direct(ConvCase::new(1, 5, 1100, &[Axis::new(3, 3); 2])),
        direct(ConvCase::new(700, 2, 3, &[Axis::new(5, 3); 2])),
        LayerCase::Linear(LinearCase::new(&[2], 9000, 3)),
        LayerCase::Linear(LinearCase::new(&[2], 3, 9000)),
        LayerCase::Linear(LinearCase::new(&[9000], 2, 3)),
    ];
    check_large(Values::Integers, &cases);
}
