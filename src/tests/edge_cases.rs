//! Cases of operators that are too large or too rare to be drawn.

use super::check_large;
use crate::testing::{AvgPoolCase, Axis, BatchNormCase, MaxPoolCase, Values};

#[test]
fn batch_norm_of_a_large_mean_and_a_small_variance() {
    let around = |shape| BatchNormCase { center: 1000.0, ..BatchNormCase::new(shape) };
    check_large(Values::Reals, &[around(&[4, 5, 24, 24]), around(&[3000, 3])]);
}

#[test]
fn batch_norm_of_a_variance_beyond_f16() {
    check_large(
        Values::Reals,
        &[BatchNormCase { spread: 900.0, ..BatchNormCase::new(&[4, 5, 24, 24]) }],
    );
}

#[test]
fn batch_norm_of_no_values() {
    check_large(Values::Reals, &[&[0, 3][..], &[0, 3, 6], &[2, 3, 0]].map(BatchNormCase::new));
}

#[test]
fn batch_norm_of_thousands_of_channels() {
    let evaluation = BatchNormCase { training: false, ..BatchNormCase::new(&[2, 4099, 2]) };
    check_large(Values::Reals, &[BatchNormCase::new(&[3, 5003]), evaluation]);
}

#[test]
fn batch_norm_of_many_pixels() {
    let case = BatchNormCase { center: 3.0, ..BatchNormCase::new(&[1, 2, 301, 299]) };
    check_large(Values::Reals, &[case]);
}

#[test]
fn global_pooling_of_a_large_image() {
    check_large(Values::Reals, &[AvgPoolCase::new(1, 3, &[Axis::new(130, 130); 2])]);
}

/// Wide windows, windows that are taken in pieces, few lines, many channels, and gaps between windows.
#[test]
fn pooling_of_unusual_windows() {
    let shapes: [(usize, &[Axis]); _] = [
        (1, &[Axis::new(900, 41).padded(20)]),
        (2, &[Axis::new(9001, 5).strided(3).padded(2)]),
        (17, &[Axis::new(1400, 600).strided(250).padded(100)]),
        (1, &[Axis::new(700, 2).strided(5).padded(1)]),
        (20, &[Axis::new(23, 9).padded(4), Axis::new(30, 4).padded(2)]),
        (3, &[Axis::new(300, 3).strided(2), Axis::new(2, 1)]),
        (2, &[Axis::new(19, 2).strided(4).padded(1); 3]),
        (37, &[Axis::new(21, 2).strided(2).padded(1), Axis::new(50, 3).strided(2).padded(1)]),
        (32, &[Axis::new(7, 2).strided(3); 3]),
        (9, &[Axis::new(11, 3).strided(3).padded(1), Axis::new(1000, 9).strided(10).padded(4)]),
    ];
    let maxima = shapes.map(|(channels, axes)| MaxPoolCase::new(1, channels, axes));
    check_large(Values::Integers, &maxima);
    let averages = shapes.map(|(channels, axes)| AvgPoolCase {
        count_include_pad: channels == 2,
        ceil_mode: true,
        ..AvgPoolCase::new(1, channels, axes)
    });
    check_large(Values::Reals, &averages);
}

#[test]
fn max_pooling_across_blocks() {
    let overlapping = |len| Axis::new(len, 3).strided(2).padded(1);
    let only_padding = Axis { dilation: 3, ..Axis::new(2, 2).padded(1) };
    check_large(
        Values::Integers,
        &[
            MaxPoolCase::new(1, 67, &[overlapping(9), overlapping(131)]),
            MaxPoolCase::new(1, 9, &[Axis { dilation: 2, ..Axis::new(4500, 4) }]),
            MaxPoolCase::new(1, 8, &[Axis { dilation: 1500, ..Axis::new(3200, 3).strided(2) }]),
            MaxPoolCase::new(1, 16, &[overlapping(13); 3]),
            MaxPoolCase::new(1, 2, &[Axis::new(130, 130); 2]),
            MaxPoolCase::new(1, 2, &[Axis::new(200, 130).strided(131).padded(40); 2]),
            MaxPoolCase::new(1, 1, &[Axis::new(131, 130); 2]),
            MaxPoolCase::new(1, 3, &[overlapping(5), only_padding]),
        ],
    );
}
