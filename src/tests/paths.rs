//! Reaches each path, each Winograd variant and each edge of each tile on purpose.

use super::cases::direct;
use super::judge::check;
use crate::cpu::{Path, Trial};
use crate::testing::case::LayerCase;
use crate::testing::setup::DTYPES;
use crate::testing::{Arrangement, Axis, ConvCase, LinearCase, Setup, Values, with_cpu_path};
use crate::{Algorithm, Conv, Cpu, DType, Layout, Linear, Tensor};

/// Checks `case` under every trial that prefers `path`. The type and layout change with `turn`.
fn check_on(path: Path, case: LayerCase, turn: usize) {
    let arrangement =
        [Arrangement::ChannelsLast, Arrangement::ChannelsLast, Arrangement::RowMajor][turn % 3];
    let values = if path == Path::Winograd { Values::Reals } else { Values::Integers };
    let setup = Setup::new(DTYPES[turn % 4], arrangement, values, turn as u64);
    check(&case, setup, &Trial::preferring(path));
}

/// The paths of the forward pass, the input gradient and the parameter gradients.
fn conv_paths(conv: Conv, x: &[usize], weight: &[usize]) -> [String; 3] {
    let y = conv.output_shape(x, weight).unwrap();
    let [x, weight, y] = [x, weight, &y].map(|shape| Layout::channels_last(shape).unwrap());
    [
        conv.plan_forward::<f32, _>(&Cpu, &x, &weight, &y).unwrap().path().to_owned(),
        conv.plan_backward_input::<f32, _>(&Cpu, &y, &weight, &x).unwrap().path().to_owned(),
        conv.plan_backward_params::<f32, _>(&Cpu, &x, &y, &weight).unwrap().path().to_owned(),
    ]
}

fn linear_paths(rows: usize, inputs: usize, outputs: usize) -> [String; 3] {
    let [x, weight, y] = [[rows, inputs], [outputs, inputs], [rows, outputs]]
        .map(|shape| Layout::row_major(&shape).unwrap());
    let forward = Linear::new().plan_forward::<f32, _>(&Cpu, &x, &weight, &y).unwrap();
    let backward = Linear::new().plan_backward_input::<f32, _>(&Cpu, &y, &weight, &x).unwrap();
    let params = Linear::new().plan_backward_params::<f32, _>(&Cpu, &x, &y, &weight).unwrap();
    [forward.path(), backward.path(), params.path()].map(str::to_owned)
}

#[test]
fn a_trial_takes_the_path_that_it_prefers() {
    let (conv, x) = (Conv::new().padding(1), [1, 4, 6, 6]);
    for path in Path::ALL {
        for trial in Trial::preferring(path) {
            let taken = trial.run(|| match path {
                Path::Direct | Path::Planar | Path::Winograd | Path::Tabulated => {
                    conv_paths(conv, &x, &[4, 4, 3, 3]).to_vec()
                }
                Path::Scatter => conv_paths(conv, &x, &[4, 4, 3, 3])[1..2].to_vec(),
                Path::Depthwise => conv_paths(conv.groups(4), &x, &[4, 1, 3, 3]).to_vec(),
                Path::Dot => linear_paths(3, 16, 5)[..1].to_vec(),
                Path::Stream | Path::Fill => linear_paths(3, 16, 5)[1..].to_vec(),
            });
            assert!(taken.iter().all(|name| name == path.name()), "{trial:?} took {taken:?}");
        }
    }
}

#[test]
fn the_cost_model_finds_the_clear_winners() {
    let unforced = Trial::all().into_iter().filter(|trial| trial.preferred.is_none());
    let caches = [256 << 10, 512 << 10, 1 << 20];
    for trial in unforced.flat_map(|trial| caches.map(|l2_bytes| Trial { l2_bytes, ..trial })) {
        trial.run(|| {
            let (conv, x, weight) = (Conv::new().padding(1), [4, 96, 48, 48], [96, 96, 3, 3]);
            assert_eq!(conv_paths(conv, &x, &weight), ["winograd"; 3], "{trial:?}");
            let taken = conv_paths(conv.algorithm(Algorithm::Direct), &x, &weight);
            assert_eq!(taken, ["direct"; 3], "{trial:?}");
            let taken = conv_paths(conv.groups(96), &x, &[96, 1, 3, 3]);
            assert_eq!(taken, ["depthwise"; 3], "{trial:?}");
            let taken = conv_paths(Conv::new().stride(8), &[4, 3, 128, 128], &[256, 3, 8, 8]);
            assert_eq!(taken[1], "scatter", "{trial:?}");
            assert_eq!(linear_paths(1, 3072, 1024)[..2], ["dot", "stream"], "{trial:?}");
            let istft = conv_paths(
                Conv::new().stride(256).transposed(true),
                &[1, 1026, 224],
                &[1026, 1, 1024],
            );
            assert_eq!(istft[0], "scatter", "{trial:?}");
            assert_eq!(
                conv_paths(Conv::new(), &[1, 1, 512, 512], &[2, 1, 1, 1])[2],
                "planar",
                "{trial:?}"
            );
            assert_eq!(
                conv_paths(conv, &[1, 1024, 1, 1], &[1024, 1024, 3, 3])[0],
                "dot",
                "{trial:?}"
            );
            // One output wastes too little of the portable vectors for there to be a clear winner.
            if trial.isa != Some(crate::Isa::Portable) {
                assert_eq!(linear_paths(5000, 1024, 1)[0], "dot", "{trial:?}");
            }
            assert_eq!(linear_paths(300, 0, 64)[0], "fill");
            assert_eq!(linear_paths(1, 64, 64)[..2], ["tabulated"; 2], "{trial:?}");
            assert_eq!(conv_paths(conv, &[1, 4, 16], &[4, 4, 3]), ["tabulated"; 3], "{trial:?}");
        });
    }
}

#[test]
fn every_height_and_width_of_tile() {
    // Up to two of the tallest tiles and a row, by one more than the widest. The passes of a
    // linear layer put each length on the rows, the columns and the terms.
    for (rows, columns) in (1..=21).flat_map(|rows| (1..=65).map(move |columns| (rows, columns))) {
        let case = LayerCase::Linear(LinearCase::new(&[rows], 1 + (rows + columns) % 5, columns));
        for dtype in [DType::F32, DType::F64] {
            let setup = Setup::new(dtype, Arrangement::RowMajor, Values::Integers, 0);
            check(&case, setup, &Trial::preferring(Path::Direct));
        }
    }
}

#[test]
fn edges_of_planar_and_scattering_tiles() {
    for (turn, (channels, width)) in (1..=11)
        .flat_map(|channels| (1..=66).step_by(3).map(move |width| (channels, width)))
        .enumerate()
    {
        let axes = [
            Axis::new(2, 2).padded(1),
            Axis::new(width, 1 + turn % 5).padded(2).strided(1 + turn % 2),
        ];
        check_on(Path::Planar, direct(ConvCase::new(1, 2, channels, &axes)), turn);
        check_on(Path::Scatter, direct(ConvCase::new(2, channels, 3, &axes)), turn);
    }
}

#[test]
fn tabulated_passes_in_place_and_staged() {
    // Rows and channels on either side of a whole vector, with and without padding and phases.
    let shapes = [1, 3, 16, 17].into_iter().flat_map(|it| [1, 7, 18, 34].map(|width| (it, width)));
    for (turn, (channels, width)) in shapes.flat_map(|shape| [shape; 6]).enumerate() {
        let (padding, stride) = (turn / 3 % 2, 1 + turn / 5 % 2);
        let axes =
            [Axis::new(3, 2), Axis::new(width, width.min(3)).padded(padding).strided(stride)];
        let case = ConvCase::new(1 + turn % 2, 16, channels, &axes[turn % 5 % 2..]);
        check_on(Path::Tabulated, direct(case), turn);
        let case = LinearCase::new(&[width], 16 + turn % 2 * 515, channels);
        check_on(Path::Tabulated, LayerCase::Linear(case), turn);
    }
}

#[test]
fn scattering_into_images_smaller_than_the_stride() {
    let case = ConvCase::new(900, 1, 2, &[Axis::new(1, 1).strided(4), Axis::new(4, 2).strided(2)]);
    check_on(Path::Scatter, direct(case), 2);
}

#[test]
fn scattering_in_several_panels_and_blocks_of_inputs() {
    for (turn, (kernel, stride, channels)) in
        [(4, 1, 70), (16, 8, 19), (300, 100, 2)].into_iter().enumerate()
    {
        let axes =
            [Axis::new(3, 2), Axis::new(kernel + 3 * stride, kernel).strided(stride).padded(turn)];
        for turn in [turn, turn + 3] {
            check_on(Path::Scatter, direct(ConvCase::new(2, channels, 70, &axes)), turn);
        }
    }
}

#[test]
fn taps_that_meet_only_padding() {
    let narrow = [
        Axis::new(1, 3).padded(1),
        Axis::new(2, 7).padded(3),
        Axis::new(2, 5).padded(4).strided(3),
    ];
    let wide = Axis::new(9, 3).padded(1);
    let shapes = narrow.into_iter().flat_map(|it| [[it, it], [it, wide], [wide, it]]);
    for (turn, axes) in shapes.enumerate() {
        for path in [Path::Direct, Path::Planar, Path::Scatter, Path::Winograd] {
            check_on(path, LayerCase::Conv(ConvCase::new(2, 16, 5, &axes)), turn);
        }
    }
}

#[test]
fn edges_of_depthwise_tiles() {
    let shapes = [1, 3, 8, 16, 17, 33, 48]
        .into_iter()
        .flat_map(|groups| (1..=22).map(move |width| (groups, width)));
    for (turn, (groups, width)) in shapes.enumerate() {
        for kernel in [3, 5 + turn % 7] {
            let axes = [Axis::new(3, 2).padded(1), Axis::new(width, kernel).padded(kernel / 2)];
            let case = direct(ConvCase { groups, ..ConvCase::new(1, groups, groups, &axes) });
            check_on(Path::Depthwise, case, turn);
        }
    }
}

#[test]
fn edges_of_dot_products_and_streams() {
    for (turn, (rows, len)) in
        (1..=13).flat_map(|rows| (1..=35).step_by(2).map(move |len| (rows, len))).enumerate()
    {
        check_on(Path::Dot, LayerCase::Linear(LinearCase::new(&[rows], len, 1 + turn % 9)), turn);
        let case = LayerCase::Linear(LinearCase::new(&[rows], 13 * (1 + turn % 5), len));
        check_on(Path::Stream, case, turn);
    }
}

#[test]
fn linear_layers_with_few_inputs_or_outputs() {
    // Rows for several boxes of the gradient, and weights that are staged in several pieces.
    let shapes =
        [(700, 3, 70), (700, 70, 3), (259, 1, 1), (300, 8, 17), (27, 8200, 2), (5, 130, 8)];
    for (turn, (rows, inputs, outputs)) in shapes.into_iter().flat_map(|it| [it; 4]).enumerate() {
        for path in [Path::Dot, Path::Stream] {
            check_on(path, LayerCase::Linear(LinearCase::new(&[rows], inputs, outputs)), turn);
        }
    }
}

#[test]
fn a_path_can_be_asked_for_by_name() {
    let paths = || conv_paths(Conv::new(), &[4, 96, 48, 48], &[96, 96, 3, 3]);
    assert_eq!(with_cpu_path("planar", paths).unwrap(), ["planar"; 3]);
    assert_eq!(paths(), ["winograd"; 3]);
    assert!(with_cpu_path("fft", paths).unwrap_err().to_string().contains("fft"));
}

#[test]
fn every_winograd_variant_at_every_overhang() {
    // The cost model picks the variant, and over these lengths each one is the best fit for some.
    for (turn, (taps, len)) in
        (2..=7).flat_map(|taps| (1..=12).map(move |len| (taps, len))).enumerate()
    {
        let axis = Axis::new(len + taps - 1, taps);
        check_on(Path::Winograd, LayerCase::Conv(ConvCase::new(2, 17, 9, &[axis])), turn);
        let case =
            LayerCase::Conv(ConvCase { groups: 3, ..ConvCase::new(1, 9, 6, &[axis.padded(1); 2]) });
        check_on(Path::Winograd, case, turn);
        let case = LayerCase::Conv(ConvCase::new(1, 3 + turn % 3 * 9, 5, &[axis.strided(2), axis]));
        check_on(Path::Winograd, case, turn);
    }
}

#[test]
fn winograds_error_is_a_few_millionths_in_f32() {
    let noise = |shape: &[usize]| {
        Tensor::from_fn(shape, |i| ((i * i * 7919 + i * 31) % 2003) as f32 / 1001.5 - 1.0).unwrap()
    };
    for (x, weight) in [
        (&[1, 64, 480][..], &[32, 64, 3][..]),
        (&[1, 64, 240], &[32, 64, 7]),
        (&[1, 64, 24, 24], &[32, 64, 3, 3]),
        (&[1, 32, 12, 12, 12], &[16, 32, 3, 3, 3]),
    ] {
        let (x, weight, conv) = (noise(x), noise(weight), Conv::new().same_padding());
        let exact = conv
            .algorithm(Algorithm::Direct)
            .forward(&x.cast::<f64>().unwrap(), &weight.cast().unwrap(), None)
            .unwrap()
            .to_vec()
            .unwrap();
        for trial in Trial::preferring(Path::Winograd) {
            let got = trial.run(|| conv.forward(&x, &weight, None)).unwrap().to_vec().unwrap();
            let error: f64 =
                got.iter().zip(&exact).map(|(&got, want)| (f64::from(got) - want).powi(2)).sum();
            let relative = (error / exact.iter().map(|want| want * want).sum::<f64>()).sqrt();
            assert!(relative < 5e-6, "{relative:e} for {:?} under {trial:?}", weight.shape());
        }
    }
}
