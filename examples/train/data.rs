//! The digits, which are built into the program.

use monokern::nn::{Activation, Context};
use monokern::{Backend, Element, Tensor, View};

/// The height and width of an image.
pub const SIDE: usize = 8;
pub const CLASSES: usize = 10;
/// The values that a pixel can have.
pub const LEVELS: usize = 17;
pub const BATCH: usize = 64;
/// The batches in an epoch. The images after them are held out.
pub const BATCHES: usize = 24;

/// A row for each digit: its pixels, then its label.
pub fn load() -> crate::Result<Tensor<i64>> {
    let numbers = include_str!("data/digits.csv").lines().flat_map(|row| row.split(','));
    let numbers = numbers.map(str::parse).collect::<Result<Vec<i64>, _>>()?;
    let rows = numbers.len() / (SIDE * SIDE + 1);
    Ok(Tensor::from_vec(numbers, &[rows, SIDE * SIDE + 1])?)
}

/// Some of those rows.
pub struct Batch<'a>(pub View<'a, i64>);

impl Batch<'_> {
    /// `(count, SIDE * SIDE)`.
    pub fn pixels(&self) -> monokern::Result<View<'_, i64>> {
        self.0.view().slice(1, ..SIDE * SIDE)
    }

    /// `(count, 1, SIDE, SIDE)`, from 0 to 1.
    pub fn images<T: Element, D: Backend>(
        &self,
        cx: &Context<T, D>,
    ) -> monokern::Result<Activation<T, D>> {
        let pixels = cx.constant(&*self.pixels()?.map(|it| it as f64 / (LEVELS - 1) as f64)?)?;
        pixels.reshape(&[self.0.shape()[0], 1, SIDE, SIDE])
    }

    pub fn labels(&self) -> monokern::Result<Tensor<i64>> {
        Tensor::from_vec(self.0.view().slice(1, SIDE * SIDE..)?.to_vec()?, &self.0.shape()[..1])
    }
}
