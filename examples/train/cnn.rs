//! A convolutional network that reads the digits.

use monokern::nn::{AvgPool2d, BatchNorm2d, Conv2d, Flatten, Linear, Relu, Sequential};
use monokern::{Backend, Element};

use crate::data::{CLASSES, SIDE};

/// `norm` makes the batch norm of so many channels.
pub fn cnn<T: Element, D: Backend>(norm: impl Fn(usize) -> BatchNorm2d<T, D>) -> Sequential<T, D> {
    Sequential::new()
        .then(Conv2d::new(1, 32, 3).padding(1))
        .then(norm(32))
        .then(Relu::new())
        .then(Conv2d::new(32, 64, 3).padding(1))
        .then(norm(64))
        .then(Relu::new())
        .then(AvgPool2d::new(2))
        .then(Flatten::new())
        .then(Linear::new(64 * (SIDE / 2) * (SIDE / 2), CLASSES))
}
