//! Average pooling and unfolding.

use super::window::{batch_shape, touches};
use crate::testing::array::{Array, unravel, volume};
use crate::testing::case::{Axis, PoolCase, UnfoldCase, each};

impl PoolCase {
    pub fn x_shape(&self) -> Vec<usize> {
        batch_shape(self.batch, self.channels, &self.axes, |axis| axis.len)
    }

    pub fn y_shape(&self) -> Vec<usize> {
        batch_shape(self.batch, self.channels, &self.axes, |axis| axis.pooled(self.ceil_mode))
    }

    pub fn forward(&self, x: &Array) -> Array {
        let mut y = Array::zeros(&self.y_shape());
        self.for_each_term(|i, k| y.values[k] += x.values[i]);
        self.divided(&y)
    }

    pub fn backward(&self, dy: &Array) -> Array {
        let (shares, mut dx) = (self.divided(dy), Array::zeros(&self.x_shape()));
        self.for_each_term(|i, k| dx.values[i] += shares.values[k]);
        dx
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
            (0..axis.kernel).filter(|tap| counted.contains(&(position * axis.stride + tap))).count()
        };
        Array::from_fn(&y.shape, |k| {
            let size = self.axes.iter().zip(unravel(&y.shape[2..], k)).map(counted_taps).product();
            y.values[k] / self.divisor.unwrap_or(size) as f64
        })
    }
}

impl UnfoldCase {
    pub fn image_shape(&self) -> Vec<usize> {
        batch_shape(self.batch, self.channels, &self.axes, |axis| axis.len)
    }

    pub fn columns_shape(&self) -> [usize; 3] {
        [self.batch, self.channels * self.taps(), volume(&each(&self.axes, Axis::positions))]
    }

    pub fn im2col(&self, image: &Array) -> Array {
        let mut columns = Array::zeros(&self.columns_shape());
        self.for_each_entry(|pixel, entry| columns.values[entry] = image.values[pixel]);
        columns
    }

    pub fn col2im(&self, columns: &Array) -> Array {
        let mut image = Array::zeros(&self.image_shape());
        self.for_each_entry(|pixel, entry| image.values[pixel] += columns.values[entry]);
        image
    }

    fn taps(&self) -> usize {
        volume(&each(&self.axes, |axis| axis.kernel))
    }

    /// Visits each element of the image with each of its entries in the columns.
    fn for_each_entry(&self, mut visit: impl FnMut(usize, usize)) {
        let (image, positions) = (self.image_shape(), each(&self.axes, Axis::positions));
        let touches = touches(&self.axes, &image[2..], &positions);
        let (pixels, taps, positions) = (volume(&image[2..]), self.taps(), volume(&positions));
        for plane in 0..self.batch * self.channels {
            for touch in &touches {
                let row = plane * taps + touch.tap;
                visit(plane * pixels + touch.pixel, row * positions + touch.position);
            }
        }
    }
}
