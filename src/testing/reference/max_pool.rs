//! Max pooling.

use super::window::{batch_shape, taps, touches};
use crate::testing::array::{Array, volume};
use crate::testing::case::MaxPoolCase;
use crate::testing::tolerance::Sums;

impl MaxPoolCase {
    pub(crate) fn x_shape(&self) -> Vec<usize> {
        batch_shape(self.batch, self.channels, &self.axes, |axis| axis.len)
    }

    pub(crate) fn y_shape(&self) -> Vec<usize> {
        batch_shape(self.batch, self.channels, &self.axes, |axis| axis.pooled(self.ceil_mode))
    }

    pub(crate) fn forward(&self, x: &Array) -> Sums {
        let value = |winner: Option<usize>| winner.map_or(f64::NEG_INFINITY, |i| x.values[i]);
        Sums::copied(Array::new(&self.y_shape(), self.winners(x).into_iter().map(value)))
    }

    pub(crate) fn backward(&self, x: &Array, dy: &Array) -> Sums {
        let winners = self.winners(x);
        Sums::through(taps(&self.axes), [dy], |[dy]| {
            let mut dx = Array::zeros(&x.shape);
            for (winner, share) in winners.iter().zip(&dy.values) {
                if let Some(i) = *winner {
                    dx.values[i] += share;
                }
            }
            dx
        })
    }

    /// The pixel that each window picks in its plane, or −1.
    #[cfg(test)]
    pub(crate) fn indices(&self, x: &Array) -> Array {
        let index =
            |winner: Option<usize>| winner.map_or(-1.0, |i| (i % volume(&x.shape[2..])) as f64);
        Array::new(&self.y_shape(), self.winners(x).into_iter().map(index))
    }

    /// The element of `x` that each window picks, unless all its taps are padding.
    fn winners(&self, x: &Array) -> Vec<Option<usize>> {
        let y = self.y_shape();
        let touches = touches(&self.axes, &x.shape[2..], &y[2..]);
        let (pixels, positions) = (volume(&x.shape[2..]), volume(&y[2..]));
        let mut winners: Vec<Option<usize>> = vec![None; volume(&y)];
        for plane in 0..self.batch * self.channels {
            for touch in &touches {
                let i = plane * pixels + touch.pixel;
                let winner = &mut winners[plane * positions + touch.position];
                if winner.is_none_or(|best| x.values[i] > x.values[best] || x.values[i].is_nan()) {
                    *winner = Some(i);
                }
            }
        }
        winners
    }
}
