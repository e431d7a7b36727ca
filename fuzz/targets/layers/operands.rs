//! Layouts that are nearly right, and memory for those that are small.

use arbitrary::{Error, Result, Unstructured};
use monokern::{Element, Layout, TensorRef, View, ViewMut};
use monokern_fuzz::{AFFORDABLE, extreme, rarely, scattered};

/// A layout of this shape, or sometimes with a spoiled length or stride. If there is no such
/// layout, the input is abandoned.
pub fn layout(u: &mut Unstructured, shape: &[usize]) -> Result<Layout> {
    let mut shape = shape.to_vec();
    if rarely(u, 32)? {
        let axis = u.int_in_range(0..=shape.len())?;
        let (removed, added) = (usize::from(axis < shape.len() && u.arbitrary()?), extreme(u)?);
        shape.splice(axis..axis + removed, u.arbitrary::<bool>()?.then_some(added));
    }
    let layout = match u.int_in_range(0..=2)? {
        0 => Layout::row_major(&shape),
        1 => Layout::channels_last(&shape),
        _ => {
            let mut strides = scattered(u, &shape)?;
            for stride in &mut strides {
                if rarely(u, 8)? {
                    *stride = (extreme(u)? as isize).wrapping_mul(*u.choose(&[1, -1])?);
                }
            }
            Layout::strided(&shape, &strides)
        }
    };
    layout.map_err(|_| Error::IncorrectFormat)
}

/// A layout with exactly the memory that it spans, so that AddressSanitizer sees any overrun.
pub struct Operand<T> {
    layout: Layout,
    data: Box<[T]>,
}

impl<T: Element> Operand<T> {
    pub fn draw(u: &mut Unstructured, shape: &[usize]) -> Result<Self> {
        let layout = layout(u, shape)?;
        let axes = layout.shape().iter().zip(layout.strides());
        let reach = axes.map(|(len, stride)| (len - 1) * stride.unsigned_abs());
        let span = if layout.is_empty() { 0 } else { reach.sum::<usize>() + 1 };
        if span.max(layout.len()) > AFFORDABLE {
            return Err(Error::IncorrectFormat);
        }
        Ok(Self { layout, data: (0..span).map(|i| T::narrow((i % 5) as f64 + 1.0)).collect() })
    }

    pub fn view(&self) -> View<'_, T> {
        View::with_layout(&self.data, self.layout).expect("the memory is its span")
    }

    /// Lends it as the output of `call`. A refusal must name an argument and write nothing.
    pub fn fill(&mut self, call: impl FnOnce(&mut TensorRef<T>) -> monokern::Result<()>) {
        let before = self.data.clone();
        let outcome =
            ViewMut::with_layout(&mut self.data, self.layout).and_then(|mut it| call(&mut it));
        if let Err(error) = outcome {
            let is_kept = |(a, b): (&T, &T)| a.widen().to_bits() == b.widen().to_bits();
            assert!(self.data.iter().zip(&before).all(is_kept), "it wrote before {error}");
            assert!(!error.argument().is_empty(), "{error}");
        }
    }
}
