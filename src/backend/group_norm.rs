//! The validated arguments of group norm, and its passes as formulas on rows.

use monokern_formulas::RowFormula;

use super::ScalarOrTensor::{Scalar, Tensor};
use super::{Fusion, Operators, RowJob, ScalarOrTensor};
use crate::error::Result;
use crate::tensor::{Raw, RawMut};

/// Activations are `(batch, group, channel, pixels...)`, and are not empty. Parameters are
/// `(group, channel)`, and statistics `(batch, group)`.
pub(crate) struct GroupForward<'a> {
    pub x: Raw<'a>,
    pub weight: Option<Raw<'a>>,
    pub bias: Option<Raw<'a>>,
    pub eps: f64,
    /// The mean and the inverse deviation.
    pub saved: [Option<RawMut<'a>>; 2],
}

pub(crate) struct GroupBackward<'a> {
    pub x: Raw<'a>,
    pub dy: Raw<'a>,
    pub weight: Option<Raw<'a>>,
    pub saved: [Raw<'a>; 2],
    /// Each sample's parts of the gradients of the weight and the bias: `(batch, group, channel)`.
    pub sums: [Option<RawMut<'a>>; 2],
}

/// A parameter, repeated to the shape of `x`.
fn spread<'a>(parameter: Option<Raw<'a>>, x: &Raw, default: f64) -> ScalarOrTensor<'a> {
    let pixels = x.shape().iter().enumerate().skip(3);
    parameter.map_or(Scalar(default), |it| {
        Tensor(pixels.fold(it.repeat(0, x.shape()[0]), |it, (axis, &len)| it.repeat(axis, len)))
    })
}

impl GroupForward<'_> {
    pub fn by_rows(self, device: &impl Operators, fusion: Fusion, y: RawMut) -> Result<()> {
        let Self { x, weight, bias, eps, saved } = self;
        let operands = [Tensor(x), spread(weight, &x, 1.0), spread(bias, &x, -0.0)];
        device.rows(
            RowJob {
                formula: RowFormula::LayerNorm,
                axis: 2,
                operands,
                given: [Scalar(eps); 2],
                saved,
            },
            fusion,
            Some(y),
        )
    }
}

impl GroupBackward<'_> {
    pub fn by_rows(self, device: &impl Operators, dx: Option<RawMut>) -> Result<()> {
        let Self { x, dy, weight, saved, sums } = self;
        // These go first, because `dx` may replace `dy`.
        if sums.iter().any(Option::is_some) {
            let given = saved.map(|it| Tensor(it.repeat(2, x.shape()[2])));
            let job =
                RowJob { given, saved: sums, ..RowJob::new(RowFormula::AffineSums, 3, &[dy, x]) };
            device.rows(job, Fusion::default(), None)?;
        }
        let (formula, operands) =
            (RowFormula::LayerNormGradient, [Tensor(dy), Tensor(x), spread(weight, &x, 1.0)]);
        let job =
            RowJob { formula, axis: 2, operands, given: saved.map(Tensor), saved: [None, None] };
        dx.map_or(Ok(()), |dx| device.rows(job, Fusion::default(), Some(dx)))
    }
}
