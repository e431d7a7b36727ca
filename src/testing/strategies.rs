//! Proptest strategies for cases and problems. They are small, and shrink towards the simplest.
//!
//! No tensor has more than 12,000 elements. Which values they draw, and how often, may change between releases.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::array::volume;
use super::case::validated;
use super::reference::activation::Reference;
use super::reference::norm;
use super::setup::DTYPES;
use super::{
    Arrangement, AvgPoolCase, Axis, BatchNormCase, Case, ConvCase, Fault, LinearCase, MaxPoolCase,
    PReluCase, Problem, Setup, Special, UnfoldCase, Values,
};
use super::{QuantizedCase, QuantizedProblem};
use crate::Algorithm;
use crate::op::{self, operators};

// These bound the time that the reference takes.
const MAX_ELEMENTS: usize = 6_000;
const MAX_PRODUCTS: usize = 400_000;

/// Each of `cases` with a [`setup`]. One in four has a special value.
pub fn valid<C: Case>(cases: impl Strategy<Value = C>) -> impl Strategy<Value = Problem<C>> {
    (cases, setup(), prop::option::weighted(0.25, select(&Special::ALL[..])))
        .prop_map(|(case, setup, special)| Problem { special, ..Problem::new(case, setup) })
}

/// Each of `cases` with a [`setup`], and one of the faults that it can have.
pub fn invalid<C: Case>(cases: impl Strategy<Value = C>) -> impl Strategy<Value = Problem<C>> {
    (cases, setup(), any::<Index>()).prop_map(|(case, setup, choice)| {
        // A case that is itself invalid fails its check with any fault.
        let applies = |fault: &Fault| validated(&case).is_err() || fault.spoil(&case).is_some();
        let faults = Vec::from_iter(Fault::ALL.into_iter().filter(applies));
        Problem { fault: Some(*choice.get(&faults)), ..Problem::new(case, setup) }
    })
}

/// Each of `cases` on either type of bytes, in any family of layouts.
pub fn quantized<C: QuantizedCase>(
    cases: impl Strategy<Value = C>,
) -> impl Strategy<Value = QuantizedProblem<C>> {
    (cases, any::<[bool; 2]>(), setup(), any::<u64>()).prop_map(|(case, is_signed, setup, seed)| {
        QuantizedProblem { case, is_signed, arrangement: setup.arrangement, seed }
    })
}

/// Any element type, family of layouts, kind of values and alignment.
pub fn setup() -> impl Strategy<Value = Setup> {
    let arrangement = prop_oneof![
        1 => Just(Arrangement::RowMajor),
        2 => Just(Arrangement::ChannelsLast),
        1 => select(&Arrangement::PURE[..]),
        3 => Just(Arrangement::Mixed),
    ];
    let values = prop_oneof![
        3 => Just(Values::Integers),
        2 => Just(Values::Reals),
        3 => select(&Values::UNEVEN[..]),
    ];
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

/// Counts on both sides of each vector's and tile's width. As one ordered list, they shrink to 1.
fn channel_counts() -> Vec<usize> {
    let counts = (1..=9).chain([15, 16, 17, 24, 31, 32, 33, 48, 64, 67]);
    counts.flat_map(|count| [count; 3]).chain([0; 2]).collect()
}

fn channels() -> impl Strategy<Value = usize> + Clone {
    select(channel_counts())
}

fn is_small(shape: &[usize]) -> bool {
    shape.iter().map(|&len| len.max(1) as f64).product::<f64>() <= MAX_ELEMENTS as f64
}

/// Any shape with `ranks` axes, one of which is often long enough to fill vectors.
pub(crate) fn shape(ranks: std::ops::RangeInclusive<usize>) -> impl Strategy<Value = Vec<usize>> {
    let short = (1..=4).flat_map(|len| [len; 22]);
    vec(select(Vec::from_iter(short.chain(channel_counts()))), ranks).prop_map(|mut shape| {
        // A filter would favour the low ranks.
        while !is_small(&shape) {
            *shape.iter_mut().find(|len| **len > 1).expect("the shape is large") /= 2;
        }
        shape
    })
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
        1 => axes().prop_map(|axes| (all(axes, Axis::same_padded), true, false)),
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
) -> impl Strategy<Value = ConvCase> {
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
}

/// Convolutions in one to three dimensions, with every option. Some tensors are empty.
pub fn conv() -> impl Strategy<Value = ConvCase> {
    conv_with(geometry(), select(&[Algorithm::Direct, Algorithm::Auto][..]))
}

/// Two-dimensional 3×3 convolutions of stride 1, which may be computed by a transform.
pub fn conv_3x3() -> impl Strategy<Value = ConvCase> {
    conv_with(three_by_three(), Just(Algorithm::Auto))
}

/// Linear layers with up to seven leading axes.
pub fn linear() -> impl Strategy<Value = LinearCase> {
    let leading = prop_oneof![shape(0..=2), vec(1..=2usize, 0..=7)];
    let long = (100..300).step_by(17).chain([513, 1030, 1031]);
    let features = Vec::from_iter(channel_counts().into_iter().chain(long));
    let features = || select(features.clone());
    (leading, features(), features(), any::<bool>())
        .prop_map(|(leading, inputs, outputs, bias)| LinearCase { leading, inputs, outputs, bias })
        .prop_filter("too large", |linear| {
            let shapes = linear.shapes();
            [shapes.x, shapes.weight, shapes.y].iter().all(|shape| is_small(shape))
        })
}

/// Batch norms of two to five axes, some with a mean far from zero.
pub fn batch_norm() -> impl Strategy<Value = BatchNormCase> {
    let data = select(&[(0.0, 1.0), (0.0, 1.0), (5.0, 0.25), (-100.0, 30.0)][..]);
    (shape(2..=5), any::<[bool; 3]>(), select(&[1e-5, 0.125][..]), data).prop_map(
        |(shape, [training, weight, bias], eps, (center, spread))| {
            let training = training && norm::count(&shape) != 1;
            BatchNormCase { shape, training, weight, bias, eps, center, spread }
        },
    )
}

/// Layer norms of up to eight axes, some with a mean far from zero.
pub fn layer_norm() -> impl Strategy<Value = super::LayerNormCase> {
    let (eps, center) = (select(&[1e-5, 0.125][..]), select(&[0.0, 0.0, 5.0, -100.0][..]));
    let shape = prop_oneof![3 => shape(1..=3), 1 => shape(1..=8)];
    (shape, select(&[1, 1, 2, 3, 8][..]), any::<[bool; 2]>(), eps, center).prop_map(
        |(shape, axes, [weight, bias], eps, center)| super::LayerNormCase {
            axes: shape.len().min(axes),
            shape,
            weight,
            bias,
            eps,
            center,
        },
    )
}

macro_rules! activations {
    ($($name:ident: $Type:ident $({ $(#[$_doc:meta])* gradient: $_gradient:ident, needs_input: $_needs:literal, case: $Case:ident $($_rest:tt)* })?,)*) => {$($(
        /// Cases of this activation, with up to eight axes.
        pub fn $name() -> impl Strategy<Value = super::$Case> {
            (shape(0..=8), select(op::$Type::examples())).prop_map(|(shape, options)| super::$Case::of(&shape, options))
        }
    )?)*};
}

operators!(activations);

/// PReLUs with one slope, or one for each channel.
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

/// Average poolings in one to three dimensions: overlapping, dilated, padded unevenly, tiled and global.
pub fn avg_pool() -> impl Strategy<Value = AvgPoolCase> {
    let local = |axis: Axis| {
        let padding = axis.padding[0].min(axis.kernel / 2);
        fitted(Axis::new(axis.len, axis.kernel).strided(axis.stride).padded(padding))
    };
    let uneven = |axis: Axis| {
        let [begin, end] = axis.padding.map(|it| it.min(axis.kernel - 1));
        fitted(axis.padded_unevenly(begin, if begin == end { end / 2 } else { end }))
    };
    let tiled = |axis: Axis| fitted(Axis::new(axis.len, axis.kernel).strided(axis.kernel));
    let global = |axis: Axis| Axis::new(axis.len, axis.len);
    let window =
        select(vec![local as fn(Axis) -> Axis, local, local, uneven, uneven, tiled, global]);
    let divisor = prop::option::weighted(0.2, 1..=7usize);
    (batch(), channels(), axes(), window, any::<[bool; 2]>(), divisor)
        .prop_map(|(batch, channels, axes, window, [ceil_mode, count_include_pad], divisor)| {
            let axes = axes.into_iter().map(window).collect();
            AvgPoolCase { batch, channels, axes, ceil_mode, count_include_pad, divisor }
        })
        .prop_filter("too large", |pool| is_small(&pool.x_shape()))
}

/// The same for max pooling, with more of them dilated.
pub fn max_pool() -> impl Strategy<Value = MaxPoolCase> {
    (avg_pool(), [1..=3usize, 1..=2, 1..=2], any::<bool>())
        .prop_map(|(AvgPoolCase { batch, channels, axes, ceil_mode, .. }, dilations, dilates)| {
            let dilated = axes.into_iter().zip(dilations).map(|(axis, dilation)| {
                if dilates { fitted(Axis { dilation, ..axis }) } else { axis }
            });
            MaxPoolCase { batch, channels, axes: dilated.collect(), ceil_mode }
        })
        .prop_filter("too large", |pool| is_small(&pool.x_shape()))
}

/// Unfoldings in one to three dimensions.
pub fn unfold() -> impl Strategy<Value = UnfoldCase> {
    (batch(), channels(), axes())
        .prop_map(|(batch, channels, axes)| UnfoldCase {
            batch,
            channels,
            axes: axes.into_iter().map(fitted).collect(),
        })
        .prop_filter("too large", |unfold| {
            is_small(&unfold.x_shape()) && is_small(&unfold.y_shape())
        })
}
