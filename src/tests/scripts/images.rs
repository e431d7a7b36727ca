//! Resizing, adaptive pooling, padding and pixel shuffles.

use std::ops::Range;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::{Script, Scripted};
use crate::testing::array::{Array, sum, unravel, volume};
use crate::testing::strategies::shape;
use crate::testing::tolerance::Sums;
use crate::tests::judge::Large;
use crate::{
    AdaptiveAvgPool, AdaptiveMaxPool, Interpolate, Interpolation, Pad, PaddingMode, PixelShuffle,
    PixelUnshuffle,
};

/// The shapes of an input and of an output.
type Shapes = [Vec<usize>; 2];

fn resizings() -> impl Strategy<Value = Shapes> {
    let planes =
        (prop_oneof![1 => Just(0), 30 => 1..=2usize], select(&[1, 2, 3, 5, 8, 17, 35][..]));
    let axes = (1..=3usize)
        .prop_flat_map(|rank| vec(prop::array::uniform(1..[60usize, 13, 6][rank - 1]), rank));
    (planes, axes).prop_map(|((batch, channels), axes): (_, Vec<[usize; 2]>)| {
        [0, 1].map(|side| {
            [batch, channels].into_iter().chain(axes.iter().map(|it| it[side])).collect()
        })
    })
}

fn large_resizings() -> impl Iterator<Item = Shapes> {
    [[vec![2, 19, 23, 29], vec![2, 19, 50, 41]], [vec![1, 9, 3000], vec![1, 9, 7]]].into_iter()
}

/// Checks both passes of a map that is a matrix along each axis. `weight` gives an entry and its magnitude,
/// from the axis, the output and the input. What takes no input is `filler`.
fn check_linear(
    script: &mut Script,
    (name, shapes, filler): (&str, &Shapes, f64),
    weight: impl Fn(usize, usize, usize) -> [f64; 2],
) {
    let apply = |from: &Array, to: &[usize], weight: &dyn Fn(usize, usize, usize) -> f64| {
        (0..to.len()).fold(from.clone(), |from, axis| {
            let (mut shape, len, inner) =
                (from.shape.clone(), from.shape[axis], volume(&from.shape[axis + 1..]));
            shape[axis] = to[axis];
            let terms = Vec::from_iter((0..to[axis]).map(|to| {
                Vec::from_iter(
                    (0..len).map(|from| (from, weight(axis, to, from))).filter(|it| it.1 != 0.0),
                )
            }));
            Array::from_fn(&shape, |flat| {
                sum(terms[flat / inner % to[axis]].iter().map(|(at, weight)| {
                    weight
                        * from.values[(flat / inner / to[axis] * len + at) * inner + flat % inner]
                }))
            })
        })
    };
    for (is_forward, pass, input, output) in
        [(true, "forward", "x", "y"), (false, "backward", "dy", "dx")]
    {
        let (from, to) = (
            script.input(input, &shapes[usize::from(!is_forward)]),
            &shapes[usize::from(is_forward)],
        );
        let entry = |axis, to, from| {
            if is_forward { weight(axis, to, from) } else { weight(axis, from, to) }
        };
        let [values, sizes] = [(&from, 0), (&from.magnitudes(), 1)]
            .map(|(from, i)| apply(from, to, &|axis, to, from| entry(axis, to, from)[i]));
        let counts = apply(&from.map(|_| 1.0), to, &|axis, to, from| {
            f64::from(entry(axis, to, from)[1] != 0.0)
        });
        let values = values
            .zip(&counts, |value, count| if count == 0.0 && is_forward { filler } else { value });
        let (terms, totals) = (
            counts.largest() as usize,
            apply(&from.map(|_| 1.0), to, &|axis, to, from| entry(axis, to, from)[0]),
        );
        let is_copy = terms <= 1 && totals.values == counts.values;
        script.check(
            &format!("{name}.{pass}"),
            [(output, Sums::new(values, sizes, if is_copy { 0 } else { terms + 4 }))],
        );
    }
}

fn exactly(holds: bool) -> [f64; 2] {
    [f64::from(holds); 2]
}

#[derive(Clone, Debug)]
pub struct InterpolateCase {
    shapes: Shapes,
    mode: Interpolation,
    align_corners: bool,
    /// If it is given, the output's size follows from it.
    factor: Option<f64>,
}

pub fn interpolate() -> impl Strategy<Value = InterpolateCase> {
    use Interpolation::*;
    let modes = select(
        &[
            (Nearest, false),
            (NearestExact, false),
            (Linear, false),
            (Linear, true),
            (Cubic, false),
            (Cubic, true),
        ][..],
    );
    (resizings(), modes, prop::option::of(select(&[2.0, 1.7, 1.25][..]))).prop_map(
        |([x, mut y], (mode, align_corners), factor)| {
            factor.inspect(|factor| {
                (2..x.len()).for_each(|axis| y[axis] = (x[axis] as f64 * factor) as usize)
            });
            InterpolateCase { shapes: [x, y], mode, align_corners, factor }
        },
    )
}

impl Large for InterpolateCase {
    fn large() -> Vec<Self> {
        large_resizings()
            .map(|shapes| Self {
                shapes,
                mode: Interpolation::Linear,
                align_corners: false,
                factor: None,
            })
            .collect()
    }
}

impl Scripted for InterpolateCase {
    fn script(&self, script: &mut Script) {
        let &Self { ref shapes, mode, align_corners, factor } = self;
        let start =
            factor.map_or_else(|| Interpolate::size(&shapes[1][2..]), Interpolate::scale_factor);
        script.object("interpolate", start.mode(mode).align_corners(align_corners));
        check_linear(script, ("interpolate", shapes, 0.0), |axis, output, input| {
            let [inputs, outputs] = [0, 1].map(|side| shapes[side][axis] as f64);
            if axis < 2
                || inputs == outputs
                    && (mode == Interpolation::Linear
                        || inputs == 1.0
                        || factor.is_none()
                        || align_corners)
            {
                return exactly(output == input);
            }
            let (at, step) = (output as f64, factor.map_or(inputs / outputs, f64::recip));
            let centre = if align_corners {
                at * ((inputs - 1.0) / (outputs - 1.0).max(1.0))
            } else {
                (at + 0.5) * step - 0.5
            };
            let is_input = |pixel: f64| pixel.clamp(0.0, inputs - 1.0) == input as f64;
            let (reach, kernel): (_, fn(f64) -> f64) = match mode {
                Interpolation::Nearest => {
                    return exactly(is_input((at as f32 * step as f32).floor().into()));
                }
                Interpolation::NearestExact => {
                    return exactly(is_input(((at as f32 + 0.5) * step as f32).floor().into()));
                }
                Interpolation::Linear => (1, |t| 1.0 - t),
                Interpolation::Cubic => (2, |t| {
                    if t <= 1.0 {
                        1.25 * t.powi(3) - 2.25 * t * t + 1.0
                    } else {
                        -0.75 * t.powi(3) + 3.75 * t * t - 6.0 * t + 3.0
                    }
                }),
            };
            // A weight's own error is not relative to it.
            let pixels = (1 - reach..=reach)
                .map(|it| centre.floor() + f64::from(it))
                .filter(|&it| is_input(it));
            [sum(pixels.clone().map(|it| kernel((it - centre).abs()))), 2.0 * pixels.count() as f64]
        });
    }
}

fn window(shapes: &Shapes, axis: usize, output: usize) -> Range<usize> {
    let edge = |output: usize| (output * shapes[0][axis]) as f64 / shapes[1][axis] as f64;
    edge(output).floor() as usize..edge(output + 1).ceil() as usize
}

/// Whether it takes the maximum.
#[derive(Clone, Debug)]
pub struct AdaptiveCase<const MAX: bool>(Shapes);

pub fn adaptive_avg_pool() -> impl Strategy<Value = AdaptiveCase<false>> {
    resizings().prop_map(AdaptiveCase)
}

pub fn adaptive_max_pool() -> impl Strategy<Value = AdaptiveCase<true>> {
    resizings().prop_map(AdaptiveCase)
}

impl<const MAX: bool> Large for AdaptiveCase<MAX> {
    fn large() -> Vec<Self> {
        large_resizings().map(Self).collect()
    }
}

impl<const MAX: bool> Scripted for AdaptiveCase<MAX> {
    fn script(&self, script: &mut Script) {
        let shapes @ [from, to] = &self.0;
        if !MAX {
            script.object("adaptive_avg_pool", AdaptiveAvgPool::new(&to[2..]));
            return check_linear(
                script,
                ("adaptive_avg_pool", shapes, 0.0),
                |axis, output, input| {
                    exactly(window(shapes, axis, output).contains(&input))
                        .map(|it| it / window(shapes, axis, output).len() as f64)
                },
            );
        }
        let (x, dy) = (
            script.mapped("x", from, |x| if x < -0.98 { f64::NAN } else { (4.0 * x).round() }),
            script.input("dy", to),
        );
        let picks = Vec::from_iter((0..volume(to)).map(|flat| {
            let windows = unravel(to, flat)
                .into_iter()
                .enumerate()
                .map(|(axis, output)| (from[axis], window(shapes, axis, output)));
            let pixels = windows.fold(vec![0], |pixels, (len, window)| {
                pixels.iter().flat_map(|it| window.clone().map(move |at| it * len + at)).collect()
            });
            pixels
                .into_iter()
                .reduce(|best, it| {
                    if x.values[it] > x.values[best] || x.values[it].is_nan() { it } else { best }
                })
                .unwrap()
        }));
        script.object("adaptive_max_pool", AdaptiveMaxPool::new(&to[2..]));
        script.check("adaptive_max_pool.forward", [("y", picked(&x, &picks, to))]);
        script.check(
            "adaptive_max_pool.backward",
            [("dx", scattered(&dy, picks.into_iter().map(Some), from))],
        );
    }
}

/// The elements of `x` at some places in row-major order.
pub(super) fn picked(x: &Array, places: &[usize], shape: &[usize]) -> Sums {
    Sums::copied(Array::new(shape, places.iter().map(|&flat| x.values[flat])))
}

/// The gradient of that. An element of `dy` that has no place gives none.
pub(super) fn scattered(
    dy: &Array,
    places: impl Iterator<Item = Option<usize>>,
    shape: &[usize],
) -> Sums {
    let mut terms = vec![Vec::new(); volume(shape)];
    places
        .enumerate()
        .for_each(|(flat, place)| place.into_iter().for_each(|place| terms[place].push(flat)));
    let most = terms.iter().map(Vec::len).max().unwrap_or(0);
    Sums::through(most, [dy], |[dy]| {
        Array::new(shape, terms.iter().map(|it| sum(it.iter().map(|&flat| dy.values[flat]))))
    })
}

#[derive(Clone, Debug)]
pub struct PadCase(Vec<usize>, Vec<[usize; 2]>, PaddingMode);

pub fn pad() -> impl Strategy<Value = PadCase> {
    use PaddingMode::*;
    (
        shape(1..=4),
        vec([0..4usize, 0..4], 0..=3),
        select(&[Zeros, Reflect, Replicate, Circular][..]),
    )
        .prop_map(|(shape, amounts, mode)| {
            let most = |len: usize| match mode {
                Reflect => len.saturating_sub(1),
                Circular => len,
                Replicate => 9 * len,
                Zeros => 9,
            };
            let amounts = amounts
                .iter()
                .zip(shape.iter().rev())
                .map(|(pair, &len)| pair.map(|it| it.min(most(len))))
                .collect();
            PadCase(shape, amounts, mode)
        })
}

impl Large for PadCase {
    fn large() -> Vec<Self> {
        vec![Self(vec![3, 19, 41, 43], vec![[2, 3], [40, 0]], PaddingMode::Reflect)]
    }
}

impl Scripted for PadCase {
    fn script(&self, script: &mut Script) {
        let &Self(ref x, ref amounts, mode) = self;
        let of = |axis: usize| amounts.get(x.len() - 1 - axis).copied().unwrap_or([0; 2]);
        let shapes =
            [x.clone(), (0..x.len()).map(|axis| x[axis] + of(axis)[0] + of(axis)[1]).collect()];
        let filler = if mode == PaddingMode::Zeros { -2.5 } else { 0.0 };
        script.object("pad", Pad::new(amounts.as_flattened()).mode(mode).value(filler));
        check_linear(script, ("pad", &shapes, filler), |axis, output, input| {
            let (at, last) = (output as isize - of(axis)[0] as isize, x[axis] as isize - 1);
            let pixel = match mode {
                PaddingMode::Zeros => at,
                PaddingMode::Reflect => at.abs().min(2 * last - at),
                PaddingMode::Replicate => at.clamp(0, last),
                PaddingMode::Circular => at.rem_euclid(last + 1),
            };
            exactly(pixel == input as isize)
        });
    }
}

/// The shape of the coarse image for a factor of one, the factor, and whether it goes from the fine one.
#[derive(Clone, Debug)]
pub struct ShuffleCase<const BACK: bool>(Vec<usize>, usize);

pub fn pixel_shuffle() -> impl Strategy<Value = ShuffleCase<false>> {
    (shape(3..=6), 1..=3usize).prop_map(|(shape, factor)| ShuffleCase(shape, factor))
}

pub fn pixel_unshuffle() -> impl Strategy<Value = ShuffleCase<true>> {
    pixel_shuffle().prop_map(|it| ShuffleCase(it.0, it.1))
}

impl<const BACK: bool> Large for ShuffleCase<BACK> {
    fn large() -> Vec<Self> {
        vec![Self(vec![2, 9, 41, 23], 2)]
    }
}

impl<const BACK: bool> Scripted for ShuffleCase<BACK> {
    fn script(&self, script: &mut Script) {
        let (&Self(ref shape, r), (outer, &[channels, height, width])) =
            (self, self.0.split_last_chunk().unwrap());
        let [coarse, fine] = [[channels * r * r, height, width], [channels, height * r, width * r]]
            .map(|it| [outer, &it].concat());
        let places = Vec::from_iter((0..volume(shape) * r * r).map(|flat| {
            let (plane, row, column) = (
                flat / (width * r) / (height * r),
                flat / (width * r) % (height * r),
                flat % (width * r),
            );
            (((plane * r + row % r) * r + column % r) * height + row / r) * width + column / r
        }));
        let [(to_fine, from, to), (to_coarse, back_from, back_to)] = if BACK {
            script.object("pixel_unshuffle", PixelUnshuffle::new(r));
            [("pixel_unshuffle.backward", "dy", "dx"), ("pixel_unshuffle.forward", "x", "y")]
        } else {
            script.object("pixel_shuffle", PixelShuffle::new(r));
            [("pixel_shuffle.forward", "x", "y"), ("pixel_shuffle.backward", "dy", "dx")]
        };
        let (small, large) = (script.input(from, &coarse), script.input(back_from, &fine));
        script.check(to_fine, [(to, picked(&small, &places, &fine))]);
        script.check(
            to_coarse,
            [(
                back_to,
                Sums::copied(scattered(&large, places.into_iter().map(Some), &coarse).values),
            )],
        );
    }
}
