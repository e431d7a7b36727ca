//! `Resize`, as a sparse linear map along each axis that changes.

use monokern::DType;
use monokern::graph::{Op, Trace, Traced, Value};

use super::support::{axes, compute, fill, invalid, read, read_sizes};
use crate::error::Result;
use crate::node::Node;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Nearest,
    Linear,
    Cubic,
}

/// How an output's index gives a place in the input.
#[derive(Clone, Copy, PartialEq)]
enum Coordinates {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    HalfPixelForNearest,
    Crop,
}

type Rounding = fn(f64) -> f64;
/// Chooses between the scales of two axes.
type Pick = fn(f64, f64) -> f64;

#[derive(Clone, Copy)]
struct Options {
    mode: Mode,
    coordinates: Coordinates,
    round: Rounding,
    cubic: f64,
    antialias: bool,
    excludes_outside: bool,
}

/// One axis that is resized.
#[derive(Clone, Copy)]
struct Stretch {
    axis: usize,
    inputs: usize,
    outputs: usize,
    scale: f64,
    /// The ends of the part that is cropped, as shares of the axis.
    region: [f64; 2],
}

pub fn resize(node: &mut Node) -> Result<Vec<Value>> {
    use Coordinates::*;
    if node.opset < 11 {
        node.lacks("the inputs of opset 10");
    }
    let coordinates = [
        ("half_pixel", HalfPixel),
        ("half_pixel_symmetric", HalfPixelSymmetric),
        ("pytorch_half_pixel", PytorchHalfPixel),
        ("align_corners", AlignCorners),
        ("asymmetric", Asymmetric),
        ("tf_half_pixel_for_nn", HalfPixelForNearest),
        ("tf_crop_and_resize", Crop),
    ];
    let roundings: [(_, Rounding); 4] = [
        ("round_prefer_floor", |it| (it - 0.5).ceil()),
        ("round_prefer_ceil", |it| (it + 0.5).floor()),
        ("floor", f64::floor),
        ("ceil", f64::ceil),
    ];
    let options = Options {
        mode: node.choice(
            "mode",
            &[("nearest", Mode::Nearest), ("linear", Mode::Linear), ("cubic", Mode::Cubic)],
        )?,
        coordinates: node.choice("coordinate_transformation_mode", &coordinates)?,
        round: node.choice("nearest_mode", &roundings)?,
        cubic: node.float("cubic_coeff_a")?.unwrap_or(-0.75),
        antialias: node.flag("antialias", false)?,
        excludes_outside: node.flag("exclude_outside", false)?,
    };
    let policies: [(_, Option<Pick>); 3] =
        [("stretch", None), ("not_larger", Some(f64::min)), ("not_smaller", Some(f64::max))];
    let policy = node.choice("keep_aspect_ratio_policy", &policies)?;
    let (listed, outside) = (node.ints("axes")?, node.float("extrapolation_value")?.unwrap_or(0.0));

    node.expand(move |trace, [x], operands: [Option<Traced>; 3]| {
        let [region, scales, sizes] = operands.map(|it| it.filter(|it| !it.is_empty()));
        let listed =
            listed.as_ref().map_or_else(|| Ok((0..x.rank()).collect()), |it| axes(it, x.rank()))?;
        let (count, lens) = (listed.len(), listed.iter().map(|&axis| x.shape()[axis]));
        let targets: Vec<(usize, f64)> = match (scales, sizes) {
            (Some(scales), None) if scales.len() == count => lens
                .zip(read::<f32>(trace, scales)?)
                .map(|(len, scale)| ((len as f32 * scale) as usize, scale.into()))
                .collect(),
            (None, Some(sizes)) if sizes.len() == count => {
                let asked = Vec::from_iter(
                    lens.clone()
                        .zip(read_sizes(trace, sizes)?)
                        .map(|(len, size)| (size, size as f64 / len as f64)),
                );
                match policy.and_then(|pick| asked.iter().map(|it| it.1).reduce(pick)) {
                    Some(scale) => {
                        lens.map(|len| ((len as f64 * scale).round() as usize, scale)).collect()
                    }
                    None => asked,
                }
            }
            _ => {
                return invalid(
                    "scales",
                    format_args!("either scales or sizes, for each of {count} axes"),
                    [scales, sizes],
                );
            }
        };
        let region = match region.filter(|_| options.coordinates == Crop) {
            Some(region) if region.len() != 2 * count => {
                return invalid("roi", "a start and an end for each axis", region);
            }
            Some(region) => read::<f64>(trace, region)?,
            None => [vec![0.0; count], vec![1.0; count]].concat(),
        };
        let stretch = |(index, &axis): (usize, &usize)| {
            let ((outputs, scale), region) =
                (targets[index], [region[index], region[count + index]]);
            Stretch { axis, inputs: x.shape()[axis], outputs, scale, region }
        };
        let changes = |it: &Stretch| {
            it.inputs != it.outputs || it.inputs > 0 && (it.scale, it.region) != (1.0, [0.0, 1.0])
        };
        let stretches = Vec::from_iter(listed.iter().enumerate().map(stretch).filter(changes));
        if let Some(it) = stretches.iter().find(|it| {
            it.outputs > 0 && (it.inputs == 0 || !(it.scale > 0.0 && it.scale.is_finite()))
        }) {
            return invalid(
                "scales",
                format_args!(
                    "a finite scale above zero for the {} pixels on axis {}",
                    it.inputs, it.axis
                ),
                it.scale,
            );
        }
        let y = options.apply(trace, x, &stretches)?;
        stretches.into_iter().filter(|_| options.coordinates == Crop).try_fold(y, |y, stretch| {
            let shape = [vec![stretch.outputs], vec![1; x.rank() - 1 - stretch.axis]].concat();
            let is_inside = compute(trace, ("Resize", &shape), [], move |[]: [&[bool]; 0], y| {
                fill(y, |i| {
                    Ok((0.0..=stretch.inputs as f64 - 1.0).contains(&options.place(&stretch, i)))
                })
            })?;
            trace.scalar(x.dtype(), outside).and_then(|outside| trace.select(is_inside, y, outside))
        })
    })
}

impl Options {
    fn apply(
        &self,
        trace: &mut Trace,
        x: Traced,
        stretches: &[Stretch],
    ) -> monokern::Result<Traced> {
        /// The longest axis, before or after. Each output takes a list of taps.
        const MOST_PIXELS: usize = 1 << 26;
        if let Some(it) = stretches.iter().find(|it| it.inputs.max(it.outputs) > MOST_PIXELS) {
            return invalid(
                "sizes",
                format_args!("at most {MOST_PIXELS} pixels on an axis"),
                [it.inputs, it.outputs],
            );
        }
        let lens = Vec::from_iter(stretches.iter().map(|it| (it.axis, [it.inputs, it.outputs])));
        let op = Op::resample(&lens, |axis, output| {
            self.taps(stretches.iter().find(|it| it.axis == axis).expect("it is listed"), output)
        })?;
        let floats = trace.cast(x, if x.dtype().is_float() { x.dtype() } else { DType::F64 })?;
        trace.apply(op, &[floats]).and_then(|it| trace.cast(it, x.dtype()))
    }

    /// Where an output lies among the input's pixels.
    fn place(
        &self,
        &Stretch { inputs, outputs, scale, region: [start, end], .. }: &Stretch,
        output: usize,
    ) -> f64 {
        let (index, last_input, last_output) =
            (output as f64, inputs as f64 - 1.0, outputs as f64 - 1.0);
        // Exporters mean the rounding of `f32`, in which a place that should be whole is so.
        let over_scale = |it: f64| {
            if self.mode == Mode::Nearest && outputs < 1 << 22 {
                f64::from(it as f32 / scale as f32)
            } else {
                it / scale
            }
        };
        match self.coordinates {
            Coordinates::PytorchHalfPixel | Coordinates::AlignCorners if outputs == 1 => 0.0,
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => over_scale(index + 0.5) - 0.5,
            Coordinates::HalfPixelSymmetric => {
                last_input / 2.0 + over_scale(index - last_output / 2.0)
            }
            Coordinates::AlignCorners => index * last_input / last_output,
            Coordinates::Asymmetric => over_scale(index),
            Coordinates::HalfPixelForNearest => over_scale(index + 0.5),
            Coordinates::Crop if outputs == 1 => (start + end) / 2.0 * last_input,
            Coordinates::Crop => {
                start * last_input + index * (end - start) * last_input / last_output
            }
        }
    }

    /// The pixels of an output, with their weights. Those outside the input stand for its edge.
    fn taps(&self, stretch: &Stretch, output: usize) -> Vec<(usize, f64)> {
        let place = self.place(stretch, output).clamp(-4.0, stretch.inputs as f64 + 4.0);
        let (radius, squeeze) = match self.mode {
            Mode::Nearest => return vec![((self.round)(place) as usize, 1.0)],
            mode => (
                if mode == Mode::Linear { 1.0 } else { 2.0 },
                if self.antialias { stretch.scale.min(1.0) } else { 1.0 },
            ),
        };
        let pixels =
            (place - radius / squeeze).floor() as i64 + 1..(place + radius / squeeze).ceil() as i64;
        let pixels = pixels
            .filter(|pixel| !self.excludes_outside || (0..stretch.inputs as i64).contains(pixel));
        let weight = |distance: f64| {
            if self.mode == Mode::Linear { 1.0 - distance } else { keys(self.cubic, distance) }
        };
        let mut taps =
            Vec::from_iter(pixels.map(|pixel| {
                (pixel.max(0) as usize, weight((pixel as f64 - place).abs() * squeeze))
            }));
        let sum: f64 = taps.iter().map(|it| it.1).sum();
        taps.iter_mut().for_each(|it| it.1 /= sum);
        taps
    }
}

/// Keys' cubic convolution kernel, at a distance of up to two pixels.
pub fn keys(a: f64, distance: f64) -> f64 {
    match distance {
        near @ ..=1.0 => ((a + 2.0) * near - (a + 3.0)) * near * near + 1.0,
        far => a * (far - 1.0) * (far - 2.0) * (far - 2.0),
    }
}
