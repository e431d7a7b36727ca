//! The digits, which are built into the program.

use monokern::{Element, Tensor};

use crate::Result;

/// The height and width of an image.
pub const SIDE: usize = 8;
pub const CLASSES: usize = 10;
pub const BATCH: usize = 64;
/// The batches in an epoch. The images after them are held out.
pub const BATCHES: usize = 24;
const BRIGHTEST: f64 = 16.0;

pub struct Digits<T: Element> {
    /// `(count, 1, SIDE, SIDE)`, from 0 to 1.
    pub images: Tensor<T>,
    pub labels: Vec<usize>,
}

impl<T: Element> Digits<T> {
    pub fn load() -> Result<Self> {
        let (mut pixels, mut labels) = (Vec::new(), Vec::new());
        for row in include_str!("data/digits.csv").lines() {
            let (image, label) = row.rsplit_once(',').ok_or("a row of digits.csv has no label")?;
            for pixel in image.split(',') {
                pixels.push(T::narrow(pixel.parse::<f64>()? / BRIGHTEST));
            }
            labels.push(label.parse()?);
        }
        Ok(Self { images: Tensor::from_vec(pixels, &[labels.len(), 1, SIDE, SIDE])?, labels })
    }
}
