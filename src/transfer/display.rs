//! Printing and comparing the elements of tensors.

use std::{fmt, mem};

use crate::backend::Backend;
use crate::element::{DType, Storable};
use crate::error::Result;
use crate::tensor::{Tensor, TensorRef, View, ViewMut};

/// A tensor with more elements than this shows only the ends of each axis.
const MOST_SHOWN: usize = 1000;
/// The indices that are shown at each end.
const EDGE: usize = 3;

/// The text of a tensor, before its elements are padded to one width.
#[derive(Default)]
struct Printout {
    /// Each element, with the punctuation before it.
    elements: Vec<(String, String)>,
    /// The punctuation since the last element.
    tail: String,
}

impl Printout {
    /// Adds `view`, which has one index on each axis before `axis`.
    fn add<T: Storable, D: Backend>(
        &mut self,
        view: &TensorRef<T, D>,
        axis: usize,
        abridges: bool,
        text: &dyn Fn(T) -> String,
    ) -> Result<()> {
        let Some((&len, inner)) = view.shape()[axis..].split_first() else {
            self.elements.push((mem::take(&mut self.tail), text(view.to_vec()?[0])));
            return Ok(());
        };
        let indent = if inner.is_empty() { 1 } else { axis + 1 };
        let separator = format!(",{}{:indent$}", "\n".repeat(inner.len()), "");
        let gap = if abridges && len > 2 * EDGE { EDGE..len - EDGE } else { len..len };
        for i in (0..gap.start).chain(gap.end..len) {
            self.tail += if i == 0 { "[" } else { &separator };
            if i == gap.end {
                self.tail.extend(["...", &separator]);
            }
            self.add(&*view.view().slice(axis, i..i + 1)?, axis + 1, abridges, text)?;
        }
        self.tail += "]";
        Ok(())
    }
}

/// The elements in nested brackets, floats with any precision that is asked for. Of a large tensor
/// only the ends of each axis are shown. On a GPU this waits for them.
impl<T: Storable, D: Backend> fmt::Display for TensorRef<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.layout().is_empty() {
            return write!(f, "[] of shape {:?}", self.shape());
        }
        let precision = f.precision().filter(|_| DType::of::<T>().is_float());
        let text = |value: T| {
            precision.map_or_else(|| format!("{value:?}"), |digits| format!("{value:.digits$}"))
        };
        let mut printout = Printout::default();
        if let Err(error) = printout.add(self, 0, self.layout().len() > MOST_SHOWN, &text) {
            return write!(f, "<{error}>");
        }
        let Printout { elements, tail } = printout;
        let width = elements.iter().map(|(_, element)| element.len()).max().unwrap_or(0);
        elements.iter().try_for_each(|(before, element)| write!(f, "{before}{element:>width$}"))?;
        f.write_str(&tail)
    }
}

/// Tensors on the host are equal if their shapes and elements are, whatever their strides.
impl<T: Storable> PartialEq for TensorRef<T> {
    fn eq(&self, other: &Self) -> bool {
        self.shape() == other.shape() && self.iter().eq(other.iter())
    }
}

macro_rules! as_for_tensor_ref {
    ($($holder:ident $(<$lifetime:lifetime>)?),*) => {$(
        impl<T: Storable, D: Backend> fmt::Display for $holder<$($lifetime,)? T, D> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                (**self).fmt(f)
            }
        }

        impl<T: Storable> PartialEq for $holder<$($lifetime,)? T> {
            fn eq(&self, other: &Self) -> bool {
                **self == **other
            }
        }
    )*};
}

as_for_tensor_ref!(Tensor, View<'_>, ViewMut<'_>);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::f16;

    #[test]
    fn columns_line_up_and_planes_stand_apart() -> Result<()> {
        let cube = Tensor::from_fn(&[2, 2, 2], |i| i as f32 * -2.5)?;
        let expected =
            "[[[ -0.0,  -2.5],\n  [ -5.0,  -7.5]],\n\n [[-10.0, -12.5],\n  [-15.0, -17.5]]]";
        assert_eq!(cube.to_string(), expected);
        assert_eq!(format!("{:.2}", Tensor::full(&[], f16::from_f32(0.1))?), "0.10");
        assert_eq!(Tensor::<f64>::zeros(&[1 << 27, 0])?.to_string(), "[] of shape [134217728, 0]");
        Ok(())
    }

    #[test]
    fn a_large_tensor_shows_the_ends_of_its_axes() -> Result<()> {
        let wide = Tensor::from_fn(&[2, 600], |i| i as f64)?;
        let expected = "[[   0,    1,    2, ...,  597,  598,  599],\n [ 600,  601,  602, ..., 1197, 1198, 1199]]";
        assert_eq!(format!("{wide:.0}"), expected);
        Ok(())
    }

    #[test]
    fn equality_sees_shapes_and_values_but_not_strides() -> Result<()> {
        let x = Tensor::from_fn(&[2, 3, 4], |i| i as f32)?;
        assert_eq!(x, x.to_channels_last()?);
        assert_ne!(x.view(), x.view().step_by(2, -1)?);
        assert_ne!(x.view(), x.view().reshape(&[6, 4])?);
        assert_ne!(Tensor::full(&[1], f32::NAN)?, Tensor::full(&[1], f32::NAN)?);
        Ok(())
    }
}
