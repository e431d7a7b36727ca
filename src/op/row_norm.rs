//! What layer norm, RMS norm and group norm share.

use monokern_formulas::{Formula, RowFormula};

use super::unary::map;
use super::{check_optional, check_shape};
use crate::backend::ScalarOrTensor::{Scalar, Tensor};
use crate::backend::{Backend, Fusion, RowJob, ScalarOrTensor};
use crate::error::{Error, Result};
use crate::tensor::{Raw, RawMut};

pub(super) fn check_eps(eps: f64) -> Result<()> {
    if !(eps >= 0.0 && eps.is_finite()) {
        return Err(Error::option("eps", "a finite number that is not negative", eps));
    }
    Ok(())
}

impl Fusion<'_> {
    pub(super) fn check(self, x: &[usize]) -> Result<Self> {
        check_optional("residual", &self.residual, x)?;
        check_optional("sum", &self.sum, x)?;
        if self.sum.is_some() && self.residual.is_none() {
            return Err(Error::option("sum", "none, as there is no residual", "a tensor"));
        }
        self.activation.map(|it| it.check()).transpose()?;
        Ok(self)
    }
}

/// Saves zeros as the statistics of an empty tensor.
pub(super) fn clear(device: &impl Backend, saved: [Option<RawMut>; 2]) -> Result<()> {
    saved.into_iter().flatten().try_for_each(|saved| map(device, (Formula::Fill, 0.0), &[], saved))
}

/// A shape whose last axes make a row.
#[derive(Clone, Copy)]
pub(crate) struct Split<'a> {
    /// The axes that count the rows, and those of a row.
    pub rows: &'a [usize],
    pub row: &'a [usize],
}

impl<'a> Split<'a> {
    pub(super) fn new(x: &'a [usize], axes: usize) -> Result<Self> {
        if axes == 0 {
            return Err(Error::option("axes", "at least 1", 0));
        }
        let too_few = || Error::shape("x", format_args!("a rank of at least {axes}"), x);
        let (rows, row) = x.split_at(x.len().checked_sub(axes).ok_or_else(too_few)?);
        Ok(Self { rows, row })
    }

    /// The weight or the bias, repeated for each row.
    pub(super) fn for_each_row<'b>(
        self,
        tensor: Option<Raw<'b>>,
        default: f64,
    ) -> ScalarOrTensor<'b> {
        tensor.map_or(Scalar(default), |it| {
            Tensor(self.rows.iter().rfold(it, |it, &len| it.repeat(0, len)))
        })
    }

    /// A statistic, repeated along its row.
    pub(super) fn along_row<'b>(self, statistic: Raw<'b>) -> Raw<'b> {
        self.row.iter().fold(statistic, |it, &len| it.repeat(it.layout().rank(), len))
    }

    /// A forward pass. It is given the weight and the bias, and saves the mean and the inverse deviation.
    pub(super) fn forward(
        self,
        device: &impl Backend,
        (formula, eps, fusion): (RowFormula, f64, Fusion),
        (x, [weight, bias]): (Raw, [Option<Raw>; 2]),
        saved: [Option<RawMut>; 2],
        y: RawMut,
    ) -> Result<()> {
        check_shape("y", y.shape(), x.shape())?;
        check_optional("weight", &weight, self.row)?;
        check_optional("bias", &bias, self.row)?;
        check_optional("mean", &saved[0], self.rows)?;
        check_optional("invstd", &saved[1], self.rows)?;
        let fusion = fusion.check(x.shape())?;
        if x.layout().is_empty() {
            return clear(device, saved);
        }
        let operands = [Tensor(x), self.for_each_row(weight, 1.0), self.for_each_row(bias, -0.0)];
        device.rows(
            RowJob { formula, axis: self.rows.len(), operands, given: [Scalar(eps); 2], saved },
            fusion,
            Some(y),
        )
    }

    /// The job that gives the gradient of `x`.
    pub(super) fn input_gradient<'b>(
        self,
        (formula, given): (RowFormula, [ScalarOrTensor<'b>; 2]),
        [dy, x]: [Raw<'b>; 2],
        weight: Option<Raw<'b>>,
    ) -> RowJob<'b> {
        let operands = [Tensor(dy), Tensor(x), self.for_each_row(weight, 1.0)];
        RowJob { formula, axis: self.rows.len(), operands, given, saved: [None, None] }
    }
}
