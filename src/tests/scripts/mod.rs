//! The cases of the operators that are tested by name, through the runtime.
//!
//! A case's script draws inputs, works out in `f64` what each pass must give, and has that checked. It
//! knows neither the element type nor the device, so it is compiled once.

mod attention;
mod axes;
mod elementwise;
mod images;
mod indices;
mod norms;
mod script;

pub use attention::*;
pub use axes::*;
pub use elementwise::*;
pub use images::*;
pub use indices::*;
pub use norms::*;
pub use script::{Script, Scripted};

use crate::testing::array::{Array, sum, unravel, volume};
use crate::testing::tolerance::Sums;

/// The place in row-major order of the element that `index` is a repeat of, in a tensor of `shape`.
fn broadcast_place(shape: &[usize], index: &[usize]) -> usize {
    shape
        .iter()
        .zip(&index[index.len() - shape.len()..])
        .fold(0, |flat, (&len, &i)| flat * len + i % len)
}

/// `array`, repeated to `shape`.
fn broadcast(array: &Array, shape: &[usize]) -> Array {
    Array::from_fn(shape, |flat| array.values[broadcast_place(&array.shape, &unravel(shape, flat))])
}

/// For each element of a tensor of `shape`, its repeats in one of the shape `whole`, in row-major order.
fn repeats(shape: &[usize], whole: &[usize]) -> Vec<Vec<usize>> {
    let mut lists = vec![Vec::new(); volume(shape)];
    (0..volume(whole))
        .for_each(|flat| lists[broadcast_place(shape, &unravel(whole, flat))].push(flat));
    lists
}

/// The sums of `terms` over the axes along which `shape` broadcasts to theirs.
pub fn summed_to(terms: &Sums, shape: &[usize]) -> Sums {
    let lists = repeats(shape, &terms.values.shape);
    let [values, magnitudes] = [&terms.values, &terms.magnitudes].map(|it| {
        Array::new(shape, lists.iter().map(|list| sum(list.iter().map(|&flat| it.values[flat]))))
    });
    Sums::new(
        values,
        magnitudes,
        terms.terms + lists.first().map_or(0, |it| it.len().saturating_sub(1)),
    )
}

/// Results with their magnitudes, each of which may err by so many epsilons of that.
fn bounded(shape: &[usize], epsilons: usize, results: impl IntoIterator<Item = [f64; 2]>) -> Sums {
    let (values, sizes): (Vec<_>, Vec<_>) =
        results.into_iter().map(|[value, size]| (value, size)).unzip();
    Sums::new(Array::new(shape, values), Array::new(shape, sizes).magnitudes(), epsilons)
}
