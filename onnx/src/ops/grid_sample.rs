//! `GridSample`, on the host.

use monokern::graph::Value;

use super::resize::keys;
use super::support::{compute, invalid, volume};
use crate::error::Result;
use crate::node::Node;

#[derive(Clone, Copy, PartialEq)]
enum Padding {
    Zeros,
    Border,
    Reflection,
}

#[derive(Clone, Copy)]
struct Sampler {
    /// Along each axis: one for the nearest pixel, two to be linear, and four to be cubic.
    taps: usize,
    padding: Padding,
    aligns_corners: bool,
}

pub fn grid_sample(node: &mut Node) -> Result<Vec<Value>> {
    let sampler = Sampler {
        taps: node.choice(
            "mode",
            &[("linear", 2), ("bilinear", 2), ("nearest", 1), ("cubic", 4), ("bicubic", 4)],
        )?,
        padding: node.choice(
            "padding_mode",
            &[
                ("zeros", Padding::Zeros),
                ("border", Padding::Border),
                ("reflection", Padding::Reflection),
            ],
        )?,
        aligns_corners: node.flag("align_corners", false)?,
    };
    node.expand(move |trace, [x, grid], []| {
        let (&[batch, channels, ref image @ ..], &[samples, ref places @ .., rank]) =
            (x.shape(), grid.shape())
        else {
            return invalid("X", "a batch of images, and a grid", [x, grid]);
        };
        if samples != batch || image.len() != rank || !(1..=3).contains(&rank) || image.contains(&0)
        {
            return invalid(
                "grid",
                format_args!("for each image of {x:?}, points of one to three coordinates"),
                grid,
            );
        }
        let (points, pixels, shape) =
            (volume(places), volume(image), [&[batch, channels], places].concat());
        let y = compute(
            trace,
            ("GridSample", &shape),
            [x, grid],
            move |[images, grid]: [&[f64]; 2], y: &mut [f64]| {
                let mut taps = [(0, 0.0); 64];
                for (index, point) in grid.chunks(rank).enumerate() {
                    let taps = sampler
                        .taps_at(point.iter().rev().copied().zip(&x.shape()[2..]), &mut taps);
                    for plane in index / points * channels..(index / points + 1) * channels {
                        let terms = taps
                            .iter()
                            .map(|&(pixel, weight)| images[plane * pixels + pixel] * weight);
                        y[plane * points + index % points] = terms.sum();
                    }
                }
                Ok(())
            },
        )?;
        trace.cast(y, x.dtype())
    })
}

impl Sampler {
    /// The pixels that make up a point, with their weights, given its coordinate on each axis and the axis's length.
    fn taps_at<'a, 'b>(
        &self,
        axes: impl Iterator<Item = (f64, &'b usize)>,
        taps: &'a mut [(usize, f64); 64],
    ) -> &'a [(usize, f64)] {
        let mut count = 1;
        taps[0] = (0, 1.0);
        for (coordinate, &len) in axes {
            let (outer, outer_count) = (*taps, std::mem::take(&mut count));
            for (pixel, weight) in self.along(coordinate, len) {
                for &(before, factor) in &outer[..outer_count] {
                    taps[count] = (before * len + pixel, factor * weight);
                    count += 1;
                }
            }
        }
        &taps[..count]
    }

    fn along(self, coordinate: f64, len: usize) -> impl Iterator<Item = (usize, f64)> {
        let last = len as f64 - 1.0;
        // The places that -1 and 1 stand for.
        let (low, span) = if self.aligns_corners { (0.0, last) } else { (-0.5, len as f64) };
        let inside = move |place: f64| match self.padding {
            Padding::Zeros => place,
            Padding::Reflection if span > 0.0 => {
                (low + span - ((place - low).rem_euclid(2.0 * span) - span).abs()).clamp(0.0, last)
            }
            _ => place.clamp(0.0, last),
        };
        let place = low + (coordinate + 1.0) / 2.0 * span;
        // As in PyTorch, a cubic sample pads its taps, and any other its place.
        let (place, first) = match self.taps {
            1 => (place, inside(place).round_ties_even()),
            2 => (inside(place), inside(place).floor()),
            _ => (place, place.floor() - 1.0),
        };
        (0..self.taps).filter_map(move |tap| {
            let (pixel, distance) =
                (inside(first + tap as f64), (first + tap as f64 - place).abs());
            let weight = match self.taps {
                1 => 1.0,
                2 => 1.0 - distance,
                _ => keys(-0.75, distance),
            };
            (0.0..=last).contains(&pixel).then_some((pixel as usize, weight))
        })
    }
}
