//! The transforms of Winograd's F(2×2, 3×3) on integers, where they are exact.
//!
//! The weights' transform is doubled along each axis, which clears its halves, so the result is
//! four times the sum. Transformed pixels and weights fit 16 bits.
//!
//! These are plain loops over arrays, which the compiler turns into vectors.

use std::array::from_fn;

use super::Microkernel;

/// The points of a tile.
pub(crate) const POINTS: usize = 16;
/// The 16-bit values that are transformed at a time. A layer needs at least so many channels.
pub(crate) const WIDTH: usize = 16;

/// The kernels of an instruction set on which the method pays.
pub(crate) struct Winograd {
    /// It multiplies transformed pixels by transformed weights.
    pub gemm: &'static Microkernel,
    pub(super) transform: unsafe fn(Transform),
}

/// Each `points` is cut evenly into a matrix for each point.
pub(crate) enum Transform<'a> {
    /// From the 4×4 pixels at each of `starts` to a matrix for each point, with a row for each tile.
    Input {
        window: &'a [u8],
        starts: &'a [isize],
        line: usize,
        channels: usize,
        flip: u8,
        points: &'a mut [i16],
    },
    /// From a panel's nine taps to its points. `offsets` is added to each row of pairs.
    Weights { panel: &'a [i8], offsets: &'a [i16], points: &'a mut [i16] },
    /// From a matrix of sums for each point, `nr` wide, to the `columns` of the pixels of so many
    /// `(images, lines, pixels)`, whose rows are `pitch` apart.
    Output {
        points: &'a [i32],
        nr: usize,
        shape: [usize; 3],
        columns: usize,
        pitch: usize,
        sums: &'a mut [i32],
    },
}

impl Winograd {
    pub fn transform(&self, transform: Transform) {
        // SAFETY: the table proves its instruction set, and the kernel checks its own bounds.
        unsafe { (self.transform)(transform) }
    }
}

#[inline(always)]
pub(super) fn transform<const LANES: usize>(transform: Transform) {
    match transform {
        Transform::Input { window, starts, line, channels, flip, points } => {
            let each = points.len() / POINTS;
            for (tile, &start) in starts.iter().enumerate() {
                // The last channels overlap those before them.
                for first in (0..channels).step_by(WIDTH).map(|it| it.min(channels - WIDTH)) {
                    let mut rows = [[[0; WIDTH]; 4]; 4];
                    for (y, row) in rows.iter_mut().enumerate() {
                        for (x, pixel) in row.iter_mut().enumerate() {
                            let bytes = array::<_, WIDTH>(
                                window,
                                start as usize + y * line + x * channels + first,
                            );
                            *pixel = from_fn(|i| i16::from(bytes[i] ^ flip));
                        }
                        *row = input(*row);
                    }
                    for x in 0..4 {
                        for (y, values) in input([rows[0][x], rows[1][x], rows[2][x], rows[3][x]])
                            .iter()
                            .enumerate()
                        {
                            points[(4 * y + x) * each + tile * channels + first..][..WIDTH]
                                .copy_from_slice(values);
                        }
                    }
                }
            }
        }
        Transform::Weights { panel, offsets, points } => {
            let (tap_len, each) = (panel.len() / 9, points.len() / POINTS);
            for (first, offsets) in
                (0..tap_len).step_by(WIDTH).zip(offsets.as_chunks::<WIDTH>().0.iter().cycle())
            {
                let mut rows = [[[0; WIDTH]; 4]; 3];
                for (y, row) in rows.iter_mut().enumerate() {
                    for (x, tap) in row[..3].iter_mut().enumerate() {
                        let bytes = array::<_, WIDTH>(panel, (3 * y + x) * tap_len + first);
                        *tap = from_fn(|i| i16::from(bytes[i]).wrapping_add(offsets[i]));
                    }
                    *row = weights([row[0], row[1], row[2]]);
                }
                for x in 0..4 {
                    for (y, values) in
                        weights([rows[0][x], rows[1][x], rows[2][x]]).iter().enumerate()
                    {
                        points[(4 * y + x) * each + first..][..WIDTH].copy_from_slice(values);
                    }
                }
            }
        }
        Transform::Output { points, nr, shape: [images, height, width], columns, pitch, sums } => {
            let (each, mut tile) = (points.len() / POINTS, 0);
            for (image, top) in
                (0..images).flat_map(|image| (0..height).step_by(2).map(move |top| (image, top)))
            {
                for left in (0..width).step_by(2) {
                    for first in (0..columns).step_by(LANES) {
                        let mut rows = [[[0; LANES]; 2]; 4];
                        for (y, row) in rows.iter_mut().enumerate() {
                            let point =
                                |x: usize| *array(points, (4 * y + x) * each + tile * nr + first);
                            *row = output([point(0), point(1), point(2), point(3)]);
                        }
                        let [a, b, c, d] = rows;
                        for x in 0..2 {
                            for (y, values) in output([a[x], b[x], c[x], d[x]]).iter().enumerate() {
                                if top + y < height && left + x < width {
                                    let pixel = (image * height + top + y) * width + left + x;
                                    let quarter: [i32; LANES] = from_fn(|i| values[i] >> 2);
                                    sums[pixel * pitch + first..][..LANES]
                                        .copy_from_slice(&quarter);
                                }
                            }
                        }
                    }
                    tile += 1;
                }
            }
        }
    }
}

#[inline(always)]
fn array<T, const N: usize>(values: &[T], start: usize) -> &[T; N] {
    values[start..start + N].try_into().expect("it is that long")
}

#[inline(always)]
fn zip<T: Copy, const N: usize>(a: [T; N], b: [T; N], each: impl Fn(T, T) -> T) -> [T; N] {
    from_fn(|i| each(a[i], b[i]))
}

#[inline(always)]
fn input([a, b, c, d]: [[i16; WIDTH]; 4]) -> [[i16; WIDTH]; 4] {
    let (add, sub) = (i16::wrapping_add, i16::wrapping_sub);
    [zip(a, c, sub), zip(b, c, add), zip(c, b, sub), zip(b, d, sub)]
}

#[inline(always)]
fn weights([a, b, c]: [[i16; WIDTH]; 3]) -> [[i16; WIDTH]; 4] {
    let (add, sub) = (i16::wrapping_add, i16::wrapping_sub);
    [zip(a, a, add), zip(zip(a, c, add), b, add), zip(zip(a, c, add), b, sub), zip(c, c, add)]
}

#[inline(always)]
fn output<const N: usize>([a, b, c, d]: [[i32; N]; 4]) -> [[i32; N]; 2] {
    let (add, sub) = (i32::wrapping_add, i32::wrapping_sub);
    [zip(zip(a, b, add), c, add), zip(zip(b, c, sub), d, sub)]
}
