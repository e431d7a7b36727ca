//! `STFT`, as a strided convolution with the basis of the transform.

use std::f64::consts::TAU;

use monokern::graph::Value;
use monokern::{Algorithm, Conv, DType};

use super::support::{compute, fill, full, invalid, read_one};
use crate::error::Result;
use crate::node::Node;

/// The longest frame. The basis grows with its square.
const MOST_SAMPLES: usize = 1 << 13;

pub fn stft(node: &mut Node) -> Result<Vec<Value>> {
    let is_one_sided = node.flag("onesided", true)?;
    node.expand(move |trace, [signal, step], [window, len]| {
        let (batch, samples, parts) = match *signal.shape() {
            [batch, samples] => (batch, samples, 1),
            [batch, samples, parts @ (1 | 2)] => (batch, samples, parts),
            _ => return invalid("signal", "a batch of real or complex samples", signal),
        };
        let len = len
            .map(|it| read_one::<i64>(trace, it))
            .transpose()?
            .unwrap_or(window.map_or(samples, |it| it.len()) as i64);
        let (len, step) =
            match (usize::try_from(len), usize::try_from(read_one::<i64>(trace, step)?)) {
                (Ok(len @ 1..=MOST_SAMPLES), Ok(step))
                    if window.is_none_or(|it| it.shape() == [len]) =>
                {
                    (len, step)
                }
                _ => {
                    return invalid(
                        "frame_length",
                        format_args!(
                            "that of any window, up to {MOST_SAMPLES}, and a step above zero"
                        ),
                        len,
                    );
                }
            };
        let bins = if is_one_sided { len / 2 + 1 } else { len };
        let window = window.map_or_else(|| full(trace, DType::F64, 1.0, &[len]), Ok)?;
        let cosines = Vec::from_iter((0..4 * len).map(|turn| cosine(turn, len)));
        let basis = compute(
            trace,
            ("STFT", &[2 * bins, parts, len]),
            [window],
            move |[window]: [&[f64]; 1], y| {
                fill(y, |i| {
                    let (output, part, sample) = (i / len / parts, i / len % parts, i % len);
                    // Each imaginary part is a quarter turn from the real one.
                    let quarters = 4 + output % 2 - part;
                    Ok(window[sample]
                        * cosines[(4 * (output / 2 * sample % len) + quarters * len) % (4 * len)])
                })
            },
        )?;
        // Small bins are differences of large sums, and their phases need every bit.
        let x = trace
            .cast(signal, DType::F64)
            .and_then(|it| trace.reshape(it, &[batch, samples, parts]))?;
        let operands = [trace.permute(x, &[0, 2, 1])?, basis];
        let y = trace
            .apply(Conv::new().stride(step).algorithm(Algorithm::Direct), &operands)
            .and_then(|it| trace.permute(it, &[0, 2, 1]))?;
        trace
            .reshape(y, &[batch, y.shape()[1], bins, 2])
            .and_then(|it| trace.cast(it, signal.dtype()))
    })
}

/// The cosine of `turn / 4 len` of a circle, which is exactly zero where it should be.
fn cosine(turn: usize, len: usize) -> f64 {
    if turn % (2 * len) == len { 0.0 } else { (TAU * turn as f64 / (4 * len) as f64).cos() }
}
