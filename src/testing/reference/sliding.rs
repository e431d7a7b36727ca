//! Average pooling and unfolding.

use super::window::{batch_shape, taps, touches};
use crate::testing::array::{Array, sum, unravel, volume};
use crate::testing::case::{AvgPoolCase, Axis, UnfoldCase, each};
use crate::testing::tolerance::Sums;

/// The roundings of a division that is done as a product with the reciprocal.
const DIVISION: usize = 2;

impl AvgPoolCase {
    pub(crate) fn x_shape(&self) -> Vec<usize> {
        batch_shape(self.batch, self.channels, &self.axes, |axis| axis.len)
    }

    pub(crate) fn y_shape(&self) -> Vec<usize> {
        batch_shape(self.batch, self.channels, &self.axes, |axis| axis.pooled(self.ceil_mode))
    }

    pub(crate) fn forward(&self, x: &Array) -> Sums {
        Sums::through(taps(&self.axes) + DIVISION, [x], |[x]| {
            let mut windows = vec![Vec::new(); volume(&self.y_shape())];
            self.for_each_term(|i, k| windows[k].push(x.values[i]));
            self.divided(&Array::new(&self.y_shape(), windows.into_iter().map(sum)))
        })
    }

    pub(crate) fn backward(&self, dy: &Array) -> Sums {
        Sums::through(taps(&self.axes) + DIVISION, [dy], |[dy]| {
            let (shares, mut dx) = (self.divided(dy), Array::zeros(&self.x_shape()));
            self.for_each_term(|i, k| dx.values[i] += shares.values[k]);
            dx
        })
    }

    /// Visits each element of `x` with each element of `y` whose window holds it.
    fn for_each_term(&self, mut term: impl FnMut(usize, usize)) {
        let (x, y) = (self.x_shape(), self.y_shape());
        let touches = touches(&self.axes, &x[2..], &y[2..]);
        let (pixels, positions) = (volume(&x[2..]), volume(&y[2..]));
        for plane in 0..self.batch * self.channels {
            for touch in &touches {
                term(plane * pixels + touch.pixel, plane * positions + touch.position);
            }
        }
    }

    /// Divides each element of a tensor like `y` by its window's divisor.
    fn divided(&self, y: &Array) -> Array {
        let counted_taps = |(axis, position): (&Axis, usize)| {
            let counted = if self.count_include_pad {
                0..axis.len + axis.total_padding()
            } else {
                axis.padding[0]..axis.padding[0] + axis.len
            };
            (0..axis.kernel)
                .filter(|tap| counted.contains(&(position * axis.stride + tap * axis.dilation)))
                .count()
        };
        Array::from_fn(&y.shape, |k| {
            let size = self.axes.iter().zip(unravel(&y.shape[2..], k)).map(counted_taps).product();
            y.values[k] / self.divisor.unwrap_or(size) as f64
        })
    }
}

impl UnfoldCase {
    pub(crate) fn x_shape(&self) -> Vec<usize> {
        batch_shape(self.batch, self.channels, &self.axes, |axis| axis.len)
    }

    pub(crate) fn y_shape(&self) -> Vec<usize> {
        let positions = volume(&each(&self.axes, Axis::positions));
        vec![self.batch, self.channels * taps(&self.axes), positions]
    }

    pub(crate) fn im2col(&self, image: &Array) -> Sums {
        let mut columns = Array::zeros(&self.y_shape());
        self.for_each_entry(|pixel, entry| columns.values[entry] = image.values[pixel]);
        Sums::copied(columns)
    }

    pub(crate) fn col2im(&self, columns: &Array) -> Sums {
        Sums::through(taps(&self.axes), [columns], |[columns]| {
            let mut image = Array::zeros(&self.x_shape());
            self.for_each_entry(|pixel, entry| image.values[pixel] += columns.values[entry]);
            image
        })
    }

    /// Visits each element of the image with each of its entries in the columns.
    fn for_each_entry(&self, mut visit: impl FnMut(usize, usize)) {
        let (image, positions) = (self.x_shape(), each(&self.axes, Axis::positions));
        let touches = touches(&self.axes, &image[2..], &positions);
        let (pixels, taps, positions) = (volume(&image[2..]), taps(&self.axes), volume(&positions));
        for plane in 0..self.batch * self.channels {
            for touch in &touches {
                let row = plane * taps + touch.tap;
                visit(plane * pixels + touch.pixel, row * positions + touch.position);
            }
        }
    }
}
