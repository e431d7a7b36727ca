//! Proptest strategies for valid cases. They are small, and shrink towards the simplest.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::array::volume;
use super::case::{AddCase, MaxPoolCase, NormCase, PReluCase, PoolCase, UnfoldCase};
use super::reference::norm;
use super::{Arrangement, Axis, ConvCase, DTYPES, LayerCase, LinearCase, Setup, Values};
use crate::Algorithm;

// Each case runs under dozens of trials, so these bound the time that the tests take.
const MAX_ELEMENTS: usize = 6_000;
const MAX_PRODUCTS: usize = 400_000;

pub fn setup() -> impl Strategy<Value = Setup> {
    let arrangement = prop_oneof![
        1 => Just(Arrangement::RowMajor),
        2 => Just(Arrangement::ChannelsLast),
        1 => select(&Arrangement::PURE[..]),
        3 => Just(Arrangement::Mixed),
    ];
    let values = select(&[Values::Integers, Values::Reals][..]);
    (select(&DTYPES[..]), arrangement, values, any::<u64>().no_shrink(), 0..4usize).prop_map(
        |(dtype, arrangement, values, seed, shift)| Setup {
            dtype,
            arrangement,
            values,
            seed,
            shift,
        },
    )
}

fn batch() -> impl Strategy<Value = usize> {
    prop_oneof![24 => 1..=3usize, 1 => Just(0)]
}

/// Counts on both sides of each vector's and tile's width.
fn channels() -> impl Strategy<Value = usize> + Clone {
    prop_oneof![
        12 => 1..=9usize,
        12 => select(&[15, 16, 17, 24, 31, 32, 33, 48, 64, 67][..]),
        1 => Just(0),
    ]
}

fn is_small(shape: &[usize]) -> bool {
    volume(shape) <= MAX_ELEMENTS
}

/// Any shape with `ranks` axes, one of which is often long enough to fill vectors.
pub fn shape(ranks: std::ops::RangeInclusive<usize>) -> impl Strategy<Value = Vec<usize>> {
    let len = prop_oneof![3 => 1..=4usize, 2 => channels()];
    ranks
        .prop_flat_map(move |rank| vec(len.clone(), rank).prop_filter("too large", |s| is_small(s)))
}

/// One to three axes, with windows that may not fit them.
fn axes() -> impl Strategy<Value = Vec<Axis>> {
    let axis = |longest: usize| {
        let kernel = select(&[1, 2, 3, 3, 4, 5][..]);
        let (stride, dilation) = (select(&[1, 1, 1, 2, 2, 3][..]), select(&[1, 1, 1, 2, 3][..]));
        let side = || select(&[0, 0, 1, 1, 2, 4][..]);
        let padding = prop_oneof![side().prop_map(|both| [both; 2]), [side(), side()]];
        (1..=longest, kernel, stride, dilation, padding).prop_map(
            |(len, kernel, stride, dilation, padding)| Axis {
                stride,
                dilation,
                padding,
                ..Axis::new(len, kernel)
            },
        )
    };
    prop_oneof![1 => vec(axis(40), 1), 3 => vec(axis(13), 2), 2 => vec(axis(5), 3)]
}

/// Lengthens the axis until a window fits.
fn fitted(axis: Axis) -> Axis {
    Axis { len: axis.len.max(axis.extent().saturating_sub(axis.total_padding())), ..axis }
}

fn same_padded(axis: Axis) -> Axis {
    let zeros = axis.extent() - 1;
    Axis { stride: 1, padding: [zeros / 2, zeros - zeros / 2], ..axis }
}

fn transposed(axis: Axis, extra: usize) -> Axis {
    let axis = Axis { output_padding: extra % axis.stride.max(axis.dilation), ..axis };
    if axis.total_padding() < axis.uncropped() { axis } else { axis.padded(0) }
}

/// The groups, then the input and output channels of each.
fn grouping() -> impl Strategy<Value = (usize, usize, usize)> {
    let many = || select(&[2, 3, 8, 16, 19, 35][..]);
    prop_oneof![
        5 => (Just(1), channels(), channels()),
        1 => (2..=3usize, channels(), channels()),
        // Depthwise, then with a multiplier, then groups narrower than a vector.
        2 => (many(), Just(1), Just(1)),
        1 => (many(), Just(1), 2..=3usize),
        2 => (many(), select(&[1, 2, 3, 4, 8][..]), select(&[1, 2, 3, 4, 8][..])),
    ]
}

/// The axes, whether their padding is "same", and whether they are transposed.
fn geometry() -> impl Strategy<Value = (Vec<Axis>, bool, bool)> {
    fn all(axes: Vec<Axis>, change: impl Fn(Axis) -> Axis) -> Vec<Axis> {
        axes.into_iter().map(change).collect()
    }
    let pointwise = |axis: Axis| Axis::new(axis.len, 1);
    prop_oneof![
        4 => axes().prop_map(|axes| (all(axes, fitted), false, false)),
        1 => axes().prop_map(|axes| (all(axes, same_padded), true, false)),
        3 => (axes(), 0..6usize)
            .prop_map(|(axes, extra)| (all(axes, |axis| transposed(axis, extra)), false, true)),
        1 => (axes(), any::<bool>())
            .prop_map(move |(axes, transposed)| (all(axes, pointwise), false, transposed)),
        2 => three_by_three(),
    ]
}

/// The geometry that transform methods serve.
fn three_by_three() -> impl Strategy<Value = (Vec<Axis>, bool, bool)> {
    let axis = (3..=14usize, 0..=2usize).prop_map(|(len, pad)| Axis::new(len, 3).padded(pad));
    (vec(axis, 2), Just(false), prop::bool::weighted(0.2))
}

fn conv_with(
    geometry: impl Strategy<Value = (Vec<Axis>, bool, bool)>,
    algorithm: impl Strategy<Value = Algorithm>,
) -> impl Strategy<Value = LayerCase> {
    (batch(), grouping(), geometry, any::<bool>(), algorithm)
        .prop_map(|(batch, (groups, inputs, outputs), geometry, bias, algorithm)| {
            let (axes, same_padding, transposed) = geometry;
            let (inputs, outputs) = (groups * inputs, groups * outputs);
            ConvCase {
                batch,
                inputs,
                outputs,
                groups,
                axes,
                same_padding,
                transposed,
                bias,
                algorithm,
            }
        })
        .prop_filter("too large", |conv| {
            let shapes = conv.shapes();
            let positions = if conv.transposed { &shapes.x } else { &shapes.y };
            conv.batch * volume(&positions[2..]) * volume(&shapes.weight) <= MAX_PRODUCTS
                && is_small(&shapes.x)
                && is_small(&shapes.y)
                && volume(&shapes.weight) <= 2 * MAX_ELEMENTS
        })
        .prop_map(LayerCase::Conv)
}

pub fn conv() -> impl Strategy<Value = LayerCase> {
    conv_with(geometry(), select(&[Algorithm::Direct, Algorithm::Auto][..]))
}

/// Convolutions that a backend may well compute by a transform.
pub fn transformable_conv() -> impl Strategy<Value = LayerCase> {
    conv_with(three_by_three(), Just(Algorithm::Auto))
}

pub fn linear() -> impl Strategy<Value = LayerCase> {
    let leading = prop_oneof![shape(0..=2), vec(1..=2usize, 3..=7)];
    let features = || prop_oneof![4 => channels(), 1 => 100..300usize];
    (leading, features(), features(), any::<bool>())
        .prop_map(|(leading, inputs, outputs, bias)| LinearCase { leading, inputs, outputs, bias })
        .prop_filter("too large", |linear| {
            let shapes = linear.shapes();
            [shapes.x, shapes.weight, shapes.y].iter().all(|shape| is_small(shape))
        })
        .prop_map(LayerCase::Linear)
}

pub fn layer() -> impl Strategy<Value = LayerCase> {
    prop_oneof![3 => conv(), 1 => transformable_conv(), 1 => linear()]
}

pub fn norm() -> impl Strategy<Value = NormCase> {
    let (eps, momentum) = (select(&[1e-5, 0.125][..]), select(&[0.1, 0.0, 0.75, 1.0][..]));
    let data = select(&[(0.0, 1.0), (0.0, 1.0), (5.0, 0.25), (-100.0, 30.0)][..]);
    (shape(2..=5), any::<[bool; 3]>(), eps, momentum, data).prop_map(
        |(shape, [training, weight, bias], eps, momentum, (centre, spread))| {
            let training = training && norm::count(&shape) != 1;
            NormCase { shape, training, weight, bias, eps, momentum, centre, spread }
        },
    )
}

pub fn prelu() -> impl Strategy<Value = PReluCase> {
    (shape(0..=5), 0..4).prop_map(|(shape, kind)| {
        let slopes = match (kind, shape.get(1)) {
            (0, _) => vec![],
            (1, _) | (_, None) => vec![1],
            (_, Some(&channels)) => vec![channels],
        };
        PReluCase { shape, slopes }
    })
}

pub fn pool() -> impl Strategy<Value = PoolCase> {
    let local = |axis: Axis| {
        let padding = axis.padding[0].min(axis.kernel / 2);
        fitted(Axis::new(axis.len, axis.kernel).strided(axis.stride).padded(padding))
    };
    let tiled = |axis: Axis| fitted(Axis::new(axis.len, axis.kernel).strided(axis.kernel));
    let global = |axis: Axis| Axis::new(axis.len, axis.len);
    let window = select(vec![local as fn(Axis) -> Axis, local, local, tiled, global]);
    let divisor = prop::option::weighted(0.2, 1..=7usize);
    (batch(), channels(), axes(), window, any::<[bool; 2]>(), divisor)
        .prop_map(|(batch, channels, axes, window, [ceil_mode, count_include_pad], divisor)| {
            let axes = axes.into_iter().map(window).collect();
            PoolCase { batch, channels, axes, ceil_mode, count_include_pad, divisor }
        })
        .prop_filter("too large", |pool| is_small(&pool.x_shape()))
}

pub fn max_pool() -> impl Strategy<Value = MaxPoolCase> {
    (pool(), [1..=3usize, 1..=2, 1..=2], any::<bool>())
        .prop_map(|(PoolCase { batch, channels, axes, ceil_mode, .. }, dilations, dilates)| {
            let dilated = axes.into_iter().zip(dilations).map(|(axis, dilation)| {
                if dilates { fitted(Axis { dilation, ..axis }) } else { axis }
            });
            MaxPoolCase { batch, channels, axes: dilated.collect(), ceil_mode }
        })
        .prop_filter("too large", |pool| is_small(&pool.x_shape()))
}

pub fn add() -> impl Strategy<Value = AddCase> {
    let scale = || select(&[1.0, 1.0, 0.0, 0.9, -0.02][..]);
    (shape(0..=8), [scale(), scale()]).prop_map(|(shape, scales)| AddCase { shape, scales })
}

pub fn unfold() -> impl Strategy<Value = UnfoldCase> {
    (batch(), channels(), axes())
        .prop_map(|(batch, channels, axes)| UnfoldCase {
            batch,
            channels,
            axes: axes.into_iter().map(fitted).collect(),
        })
        .prop_filter("too large", |unfold| {
            is_small(&unfold.image_shape()) && is_small(&unfold.columns_shape())
        })
}
