//! Reductions along axes.

use monokern_formulas::{Formula, RowFormula, Terms};
use monokern_macros::operator;

use super::axes::Axes;
use super::broadcast::{self, sum_to};
use super::check_shape;
use super::kinds::{In, IndexOut, Out};
use super::unary::map;
use crate::backend::{Backend, Fusion, RowJob, ScalarOrTensor, Temporary};
use crate::error::{Error, Result};
use crate::tensor::{Layout, MAX_RANK};

/// A sum, mean, variance, maximum or minimum along some axes, or by default along all.
///
/// A sum of nothing is zero, and its mean and variance are NaN. Its maximum and minimum are errors.
///
/// ```
/// use monokern::{Reduce, Tensor};
///
/// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 8.0], &[2, 2])?;
/// assert_eq!(Reduce::sum().forward(&x)?.to_vec()?, [14.0]);
/// let max = Reduce::max().axes(&[-1]).keepdim(true).forward(&x)?;
/// assert_eq!((max.shape(), max.to_vec()?), (&[2, 1][..], vec![2.0, 8.0]));
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Reduce {
    kind: Kind,
    /// With how many were given.
    axes: Option<([isize; MAX_RANK], usize)>,
    keepdim: bool,
    correction: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Sum,
    Mean,
    Var,
    Max,
    Min,
}

#[operator(reduce, required)]
impl Reduce {
    /// Whether its gradient takes only the shape of `x`.
    pub(crate) fn is_linear(&self) -> bool {
        self.by_rows().is_none()
    }

    /// Whether the two compute the same function, along whichever axes.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.kind == other.kind
    }

    const fn of(kind: Kind) -> Self {
        Self { kind, axes: None, keepdim: false, correction: 1.0 }
    }

    /// `torch.sum`.
    pub const fn sum() -> Self {
        Self::of(Kind::Sum)
    }

    /// `torch.mean`.
    pub const fn mean() -> Self {
        Self::of(Kind::Mean)
    }

    /// `torch.var`, which is unbiased unless the [correction](Self::correction) is changed.
    pub const fn var() -> Self {
        Self::of(Kind::Var)
    }

    /// `torch.amax`. It passes NaN on, to all its gradients too. Ties share the gradient evenly.
    pub const fn max() -> Self {
        Self::of(Kind::Max)
    }

    /// `torch.amin`, likewise.
    pub const fn min() -> Self {
        Self::of(Kind::Min)
    }

    /// Sets the axes. A negative one counts from the end. With none, nothing is reduced.
    pub fn axes(self, axes: &[isize]) -> Self {
        Self {
            axes: Some((std::array::from_fn(|i| axes.get(i).copied().unwrap_or(0)), axes.len())),
            ..self
        }
    }

    /// Whether the axes stay in the result, one long.
    pub const fn keepdim(self, keepdim: bool) -> Self {
        Self { keepdim, ..self }
    }

    /// Sets what a variance subtracts from the number of elements. It is 1 by default.
    pub const fn correction(self, correction: f64) -> Self {
        Self { correction, ..self }
    }

    /// Returns the reduction of `x`.
    #[pass(y = self.resolve(x).map(|it| it.1))]
    fn forward(&self, device: &impl Backend, x: In, y: Out) -> Result<()> {
        let (axes, expected) = self.resolve(x.layout())?;
        check_shape("y", y.shape(), expected.shape())?;
        let ([formula, _], given) = match self.by_rows() {
            None => {
                return sum_to(device, (Terms::Plain, self.share(axes, x)), [x], axes.restored(y));
            }
            Some(_) if x.layout().is_empty() => {
                return map(device, (Formula::Fill, f64::NAN), &[], y);
            }
            Some(by_rows) => by_rows,
        };
        let wide = y.dtype().accumulator();
        Temporary::through(y.dtype() == wide, device, (axes.dropped(y), wide), |y| {
            let job = RowJob {
                given,
                saved: [Some(y), None],
                ..RowJob::new(formula, axes.start(), &[axes.last(x)])
            };
            device.rows(job, Fusion::default(), None)
        })
    }

    /// Returns the gradient of `x`, given the output's.
    #[pass(dx = x.result_like(x.shape()))]
    fn backward(&self, device: &impl Backend, x: In, dy: In, dx: Out) -> Result<()> {
        let (axes, expected) = self.resolve(x.layout())?;
        check_shape("dy", dy.shape(), expected.shape())?;
        check_shape("dx", dx.shape(), x.shape())?;
        let dy = broadcast::to(x.shape(), "dy", axes.restored(dy))?;
        let Some(([_, formula], given)) = self.by_rows().filter(|_| !x.layout().is_empty()) else {
            return map(device, (Formula::Scale, self.share(axes, x)), &[dy], dx);
        };
        let job = RowJob {
            given,
            ..RowJob::new(formula, axes.start(), &[x, dy].map(|it| axes.last(it)))
        };
        device.rows(job, Fusion::default(), Some(axes.last(dx)))
    }

    /// The axes and the result.
    fn resolve(&self, x: &Layout) -> Result<(Axes, Layout)> {
        let axes = match self.axes {
            None => Axes::all(x.shape()),
            Some((_, count)) if count > MAX_RANK => {
                return Err(Error::option("axes", format_args!("at most {MAX_RANK}"), count));
            }
            Some((axes, count)) => Axes::of(&axes[..count], x.shape())?,
        };
        if !self.correction.is_finite() || self.kind != Kind::Var && self.correction != 1.0 {
            return Err(Error::option(
                "correction",
                "a finite number, for a variance alone",
                self.correction,
            ));
        }
        if matches!(self.kind, Kind::Max | Kind::Min) {
            check_has_elements(axes, x)?;
        }
        Ok((axes, axes.reduced(x, self.keepdim)?))
    }

    /// What each element adds to a sum or a mean.
    fn share(&self, axes: Axes, x: In) -> f64 {
        if self.kind == Kind::Mean { (axes.volume(x.shape()) as f64).recip() } else { 1.0 }
    }

    /// The formulas of the two passes and what they are given, unless it is a plain sum.
    fn by_rows<'a>(&self) -> Option<([RowFormula; 2], [ScalarOrTensor<'a>; 2])> {
        let (formulas, given) = match self.kind {
            Kind::Sum | Kind::Mean => return None,
            Kind::Var => ([RowFormula::Variance, RowFormula::VarianceGradient], self.correction),
            Kind::Max => ([RowFormula::Extreme, RowFormula::ExtremeGradient], 1.0),
            Kind::Min => ([RowFormula::Extreme, RowFormula::ExtremeGradient], -1.0),
        };
        Some((formulas, [ScalarOrTensor::Scalar(given); 2]))
    }
}

fn check_has_elements(axes: Axes, x: &Layout) -> Result<()> {
    if axes.volume(x.shape()) == 0 {
        return Err(Error::shape("x", "elements along the axes that are reduced", x.shape()));
    }
    Ok(())
}

/// The index of the largest element along an axis, as in `torch.argmax`: that of the first NaN, or
/// else of the first maximum.
///
/// ```
/// use monokern::{ArgMax, Tensor};
///
/// let logits = Tensor::from_vec(vec![1.0f32, 5.0, 5.0, 9.0, 0.0, 2.0], &[2, 3])?;
/// assert_eq!(ArgMax::new(-1).forward(&logits)?.to_vec()?, [1, 0]);
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct ArgMax {
    axis: isize,
    keepdim: bool,
}

#[operator(argmax, required)]
impl ArgMax {
    /// Along this axis. A negative one counts from the end.
    pub const fn new(axis: isize) -> Self {
        Self { axis, keepdim: false }
    }

    /// Whether the axis stays in the result, one long.
    pub const fn keepdim(self, keepdim: bool) -> Self {
        Self { keepdim, ..self }
    }

    /// Returns the indices.
    #[pass(indices = Axes::of(&[self.axis], x.shape())?.reduced(x, self.keepdim))]
    fn forward(&self, device: &impl Backend, x: In, indices: IndexOut) -> Result<()> {
        let axes = Axes::of(&[self.axis], x.shape())?;
        check_has_elements(axes, x.layout())?;
        check_shape("indices", indices.shape(), axes.reduced(x.layout(), self.keepdim)?.shape())?;
        if x.layout().is_empty() {
            return Ok(());
        }
        let job = RowJob::new(RowFormula::ArgMax, axes.start(), &[axes.last(x)]);
        device.rows(
            RowJob { saved: [Some(axes.dropped(indices)), None], ..job },
            Fusion::default(),
            None,
        )
    }
}
