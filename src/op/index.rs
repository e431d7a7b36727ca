//! Reads by index, and their gradients.
//!
//! The indices are checked on the host, so a call on a GPU waits for them. A gradient's terms are added
//! in the row-major order of the indices.

use monokern_macros::operator;

use super::axes::resolve_axis;
use super::check_shape;
use super::kinds::{In, IndexIn, Out};
use super::stages::{Direction, gather};
use crate::backend::{Backend, Taps, Temporary, zeros};
use crate::error::{Error, Result};
use crate::tensor::{Layout, MAX_RANK, RawMut};

/// The indices in row-major order, if each is below `len`.
fn checked(device: &impl Backend, indices: IndexIn, len: usize) -> Result<Vec<i64>> {
    let mut list = zeros(indices.layout().len())?;
    device.download(indices, RawMut::dense(&mut list, indices.shape()))?;
    match list.iter().find(|&&index| !usize::try_from(index).is_ok_and(|it| it < len)) {
        Some(index) => Err(Error::option("indices", format_args!("each in 0..{len}"), index)),
        None => Ok(list),
    }
}

/// Gathers along one axis that stands for all but the last `kept` axes of each tensor.
fn gather_flat(
    device: &impl Backend,
    (direction, kept): (Direction, usize),
    (source, target): (In, Out),
    pick: impl Fn(usize) -> Option<usize>,
) -> Result<()> {
    let flat = |layout: &Layout| {
        let (joined, rest) = layout.shape().split_at(layout.rank() - kept);
        Layout::dense(&[joined.iter().product(), rest.iter().product()])
    };
    // A matrix is a list of rows as it is.
    let is_flat = |layout: &Layout| kept == 1 && layout.rank() == 2;
    let [source_will_do, target_will_do] =
        [source.layout(), target.layout()].map(|it| is_flat(it) || it.is_row_major());
    let (copy, dtype) =
        (Temporary::unless(source_will_do, device, source, source.dtype())?, target.dtype());
    let source = copy.as_ref().map_or(source, Temporary::raw);
    Temporary::through(target_will_do, device, (target, dtype), |target| {
        let [from, to] = [*source.layout(), *target.layout()];
        let source = if is_flat(&from) { source } else { source.reshape(flat(&from)) };
        let target = if is_flat(&to) { target } else { target.reshape(flat(&to)) };
        gather(device, direction, (source, target), |axis, lens| {
            (axis == 0).then(|| Taps::new(lens, |it| pick(it).map(|it| (it, 1.0))))
        })
    })
}

/// Looks up rows of a table, as in `torch.nn.functional.embedding`.
///
/// `weight` is `(rows, D)`. `indices` has any shape, and `y` that shape followed by `D`. An index outside
/// the table is an error.
///
/// ```
/// use monokern::{Embedding, Tensor};
///
/// let weight = Tensor::from_fn(&[3, 2], |i| i as f32)?;
/// let indices = Tensor::from_vec(vec![2i64, 0, 2], &[3])?;
/// let y = Embedding::new().forward(&weight, &indices)?;
/// assert_eq!(y.to_vec()?, [4.0, 5.0, 0.0, 1.0, 4.0, 5.0]);
/// assert_eq!(Embedding::new().backward(&y, &indices, &[3, 2])?.to_vec()?, [0.0, 1.0, 0.0, 0.0, 8.0, 10.0]);
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Embedding {
    padding_idx: Option<usize>,
}

#[operator(embedding, optional)]
impl Embedding {
    /// With a gradient for every row.
    pub const fn new() -> Self {
        Self { padding_idx: None }
    }

    /// Names a row that gets no gradient.
    pub const fn padding_idx(self, row: usize) -> Self {
        Self { padding_idx: Some(row) }
    }

    /// Returns the rows.
    #[pass(y = self.resolve(("weight", weight.shape()), indices.shape()))]
    fn forward(&self, device: &impl Backend, weight: In, indices: IndexIn, y: Out) -> Result<()> {
        check_shape(
            "y",
            y.shape(),
            self.resolve(("weight", weight.shape()), indices.shape())?.shape(),
        )?;
        let rows = checked(device, indices, weight.shape()[0])?;
        gather_flat(device, (Direction::Forward, 1), (weight, y), |it| Some(rows[it] as usize))
    }

    /// Returns the gradient of a weight of shape `weight_shape`, given the output's.
    #[pass(dweight = Layout::row_major(weight_shape), given = weight_shape as weight)]
    fn backward(
        &self,
        device: &impl Backend,
        dy: In,
        indices: IndexIn,
        dweight: Out,
    ) -> Result<()> {
        check_shape(
            "dy",
            dy.shape(),
            self.resolve(("dweight", dweight.shape()), indices.shape())?.shape(),
        )?;
        let rows = checked(device, indices, dweight.shape()[0])?;
        gather_flat(device, (Direction::Backward, 1), (dy, dweight), |it| {
            Some(rows[it] as usize).filter(|&row| Some(row) != self.padding_idx)
        })
    }

    /// The row-major output.
    fn resolve(
        &self,
        (name, weight): (&'static str, &[usize]),
        indices: &[usize],
    ) -> Result<Layout> {
        let &[rows, columns] = weight else { return Err(Error::shape(name, "two axes", weight)) };
        if let Some(row) = self.padding_idx.filter(|&row| row >= rows) {
            return Err(Error::option("padding_idx", format_args!("one of the {rows} rows"), row));
        }
        let mut shape = [columns; MAX_RANK + 1];
        shape[..indices.len()].copy_from_slice(indices);
        Layout::row_major(&shape[..=indices.len()]).map_err(|error| error.renamed("shape", "y"))
    }
}

/// Picks an element along an axis for each index, as in `torch.gather`. Along axis 1,
/// `y[i][j][k] = x[i][indices[i][j][k]][k]`.
///
/// `indices` has the rank of `x`, and is no longer on any other axis. `y` has its shape. An index outside
/// the axis is an error.
///
/// ```
/// use monokern::{Gather, Tensor};
///
/// let log_probabilities = Tensor::from_fn(&[2, 3], |i| -(i as f32))?;
/// let targets = Tensor::from_vec(vec![2i64, 0], &[2, 1])?;
/// assert_eq!(Gather::new(1).forward(&log_probabilities, &targets)?.to_vec()?, [-2.0, -3.0]);
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Gather {
    axis: isize,
}

#[operator(gather, required)]
impl Gather {
    /// Along this axis. A negative one counts from the end.
    pub const fn new(axis: isize) -> Self {
        Self { axis }
    }

    /// Returns the elements that are picked.
    #[pass(y = Layout::row_major(indices.shape()))]
    fn forward(&self, device: &impl Backend, x: In, indices: IndexIn, y: Out) -> Result<()> {
        check_shape("y", y.shape(), indices.shape())?;
        let places = self.places(device, x.shape(), indices)?;
        gather_flat(device, (Direction::Forward, 0), (x, y), |it| Some(places[it] as usize))
    }

    /// Returns the gradient of an input of shape `x_shape`, given the output's.
    #[pass(dx = Layout::row_major(x_shape), given = x_shape as x)]
    fn backward(&self, device: &impl Backend, dy: In, indices: IndexIn, dx: Out) -> Result<()> {
        check_shape("dy", dy.shape(), indices.shape())?;
        let places = self.places(device, dx.shape(), indices)?;
        gather_flat(device, (Direction::Backward, 0), (dy, dx), |it| Some(places[it] as usize))
    }

    /// Where each picked element is in the row-major order of `x`.
    fn places(&self, device: &impl Backend, x: &[usize], indices: IndexIn) -> Result<Vec<i64>> {
        let (axis, shape, dense) = (resolve_axis(self.axis, x)?, indices.shape(), Layout::dense(x));
        if shape.len() != x.len()
            || (0..x.len()).any(|other| other != axis && shape[other] > x[other])
        {
            return Err(Error::shape(
                "indices",
                format_args!("a shape within {x:?}, with any length on axis {axis}"),
                shape,
            ));
        }
        let mut places = checked(device, indices, x[axis])?;
        let lines = Layout::from_axes(
            (0..x.len()).map(|it| (shape[it], if it == axis { 0 } else { dense.strides()[it] })),
        );
        places
            .iter_mut()
            .zip(lines.offsets())
            .for_each(|(place, line)| *place = line as i64 + *place * dense.strides()[axis] as i64);
        Ok(places)
    }
}
