//! Printing and comparing the elements of tensors.

use std::fmt;

use crate::backend::Backend;
use crate::element::{DType, Storable};
use crate::error::Result;
use crate::tensor::{Tensor, TensorRef, View, ViewMut};

/// A tensor with more elements than this shows only the ends of each axis.
const MOST_SHOWN: usize = 1000;
/// The indices that are shown at each end.
const EDGE: usize = 3;

/// The parts of a tensor that are shown.
enum Shown {
    Element(String),
    /// `None` stands for the indices that are left out.
    Axis(Vec<Option<Shown>>),
}

impl Shown {
    /// `view` has one index on each axis before `axis`.
    fn of<T: Storable, D: Backend>(
        view: &TensorRef<T, D>,
        axis: usize,
        abridges: bool,
        text: &dyn Fn(T) -> String,
    ) -> Result<Self> {
        let Some(&len) = view.shape().get(axis) else {
            return Ok(Self::Element(text(view.to_vec()?[0])));
        };
        let gap = if abridges && len > 2 * EDGE { EDGE..len - EDGE } else { len..len };
        let ellipsis = (!gap.is_empty()).then_some(None);
        let indices = (0..gap.start).map(Some).chain(ellipsis).chain((gap.end..len).map(Some));
        let part =
            |i: usize| Self::of(&*view.view().slice(axis, i..i + 1)?, axis + 1, abridges, text);
        indices.map(|index| index.map(part).transpose()).collect::<Result<_>>().map(Self::Axis)
    }

    fn width(&self) -> usize {
        match self {
            Self::Element(text) => text.len(),
            Self::Axis(parts) => parts.iter().flatten().map(Self::width).max().unwrap_or(0),
        }
    }

    /// This is `depth` brackets in, and has `rank` axes.
    fn write(
        &self,
        f: &mut fmt::Formatter,
        width: usize,
        depth: usize,
        rank: usize,
    ) -> fmt::Result {
        let parts = match self {
            Self::Element(text) => return write!(f, "{text:>width$}"),
            Self::Axis(parts) => parts,
        };
        let (breaks, indent) = ("\n".repeat(rank - 1), if rank > 1 { depth + 1 } else { 1 });
        f.write_str("[")?;
        for (i, part) in parts.iter().enumerate() {
            if i > 0 {
                write!(f, ",{breaks}{:indent$}", "")?;
            }
            match part {
                Some(part) => part.write(f, width, depth + 1, rank - 1)?,
                None => f.write_str("...")?,
            }
        }
        f.write_str("]")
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
        match Shown::of(self, 0, self.layout().len() > MOST_SHOWN, &text) {
            Ok(shown) => shown.write(f, shown.width(), 0, self.shape().len()),
            Err(error) => write!(f, "<{error}>"),
        }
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
