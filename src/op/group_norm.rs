//! Group norm and instance norm.

use monokern_formulas::Terms;
use monokern_macros::operator;

use super::kinds::{AccGrads, AccIn, AccOut, In, Out};
use super::row_norm::{check_eps, clear};
use super::{check_optional, check_shape};
use crate::backend::{Backend, Fusion, GroupBackward, GroupForward, Nonlinearity, Temporary};
use crate::error::{Error, Result};
use crate::tensor::{Layout, MAX_RANK};

/// Normalizes each group of channels of each sample, as in `torch.nn.functional.group_norm`. With a
/// group for each channel it is [instance norm](Self::instance).
///
/// `x` is `(N, C, ...)`, with up to seven axes. `weight` and `bias` are `(C)`. `mean` and `invstd`,
/// which the forward pass can save for the backward one, are `(N, groups)`. All four are of type
/// [`Element::Acc`](crate::Element::Acc).
///
/// ```
/// use monokern::{GroupNorm, Silu, Tensor};
///
/// let x = Tensor::from_vec(vec![1.0f32, 3.0, 10.0, 30.0], &[1, 4, 1])?;
/// let norm = GroupNorm::new(2).eps(0.0);
/// assert_eq!(norm.forward(&x, None, None)?.to_vec()?, [-1.0, 1.0, -1.0, 1.0]);
/// let activated = norm.forward_fused(&x, None, None, None, Some(Silu::new().into()))?;
/// assert_eq!(format!("{:.3}", activated.to_vec()?[1]), "0.731");
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct GroupNorm {
    /// There are none for instance norm.
    groups: Option<usize>,
    eps: f64,
}

#[operator(group_norm, required)]
impl GroupNorm {
    /// With so many groups, and PyTorch's `eps` of 1e-5.
    pub const fn new(groups: usize) -> Self {
        Self { groups: Some(groups), eps: 1e-5 }
    }

    /// With a group for each channel, as in `torch.nn.functional.instance_norm` with no running statistics.
    pub const fn instance() -> Self {
        Self { groups: None, eps: 1e-5 }
    }

    /// Sets what is added to the variance.
    pub const fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// Returns the normalized `x`. The other forms also fill `mean` and `invstd`, if they are given.
    #[pass(y = x.result_like(x.shape()), mean = self.statistics(x.shape()), invstd = self.statistics(x.shape()), in_place = x)]
    fn forward(
        &self,
        device: &impl Backend,
        x: In,
        weight: Option<AccIn>,
        bias: Option<AccIn>,
        mean: Option<AccOut>,
        invstd: Option<AccOut>,
        y: Out,
    ) -> Result<()> {
        self.forward_fused_pass(device, x, None, weight, bias, None, None, mean, invstd, y)
    }

    /// As [`LayerNorm::forward_fused`](super::LayerNorm::forward_fused).
    #[pass(y = x.result_like(x.shape()), sum = x.result_like(x.shape()), mean = self.statistics(x.shape()), invstd = self.statistics(x.shape()), in_place = x)]
    fn forward_fused(
        &self,
        device: &impl Backend,
        x: In,
        residual: Option<In>,
        weight: Option<AccIn>,
        bias: Option<AccIn>,
        activation: Option<Nonlinearity>,
        sum: Option<Out>,
        mean: Option<AccOut>,
        invstd: Option<AccOut>,
        y: Out,
    ) -> Result<()> {
        let statistics = self.statistics(x.shape())?;
        check_shape("y", y.shape(), x.shape())?;
        check_optional("weight", &weight, &x.shape()[1..2])?;
        check_optional("bias", &bias, &x.shape()[1..2])?;
        check_optional("mean", &mean, statistics.shape())?;
        check_optional("invstd", &invstd, statistics.shape())?;
        let Fusion { residual, sum, activation } =
            Fusion { residual, sum, activation }.check(x.shape())?;
        if x.layout().is_empty() {
            return clear(device, [mean, invstd]);
        }
        let groups = statistics.shape()[1];
        let [weight, bias] = [weight, bias].map(|it| it.map(|it| it.split(0, groups)));
        let norm = GroupForward {
            x: x.split(1, groups),
            weight,
            bias,
            eps: self.eps,
            saved: [mean, invstd],
        };
        let fusion = Fusion {
            residual: residual.map(|it| it.split(1, groups)),
            sum: sum.map(|it| it.split(1, groups)),
            activation,
        };
        device.group_norm_forward(norm, fusion, y.split(1, groups))
    }

    /// Returns the gradient of `x`, and computes those that `grads` asks for.
    #[pass(dx = x.result_like(x.shape()), dweight = self.parameters(x.shape()), dbias = self.parameters(x.shape()), in_place = dy)]
    fn backward(
        &self,
        device: &impl Backend,
        x: In,
        dy: In,
        weight: Option<AccIn>,
        mean: AccIn,
        invstd: AccIn,
        grads: AccGrads,
        dx: Option<Out>,
    ) -> Result<()> {
        let (statistics, parameters) = (self.statistics(x.shape())?, self.parameters(x.shape())?);
        check_shape("dy", dy.shape(), x.shape())?;
        check_optional("weight", &weight, parameters.shape())?;
        check_shape("mean", mean.shape(), statistics.shape())?;
        check_shape("invstd", invstd.shape(), statistics.shape())?;
        check_optional("dweight", &grads.weight, parameters.shape())?;
        check_optional("dbias", &grads.bias, parameters.shape())?;
        check_optional("dx", &dx, x.shape())?;
        let outputs = [grads.weight, grads.bias];
        let total = |(terms, output): (In, Option<Out>)| {
            output.map_or(Ok(()), |output| {
                device.sum(Terms::Plain, &[terms], 1..2, [Some(output), None], grads.update)
            })
        };
        if x.layout().is_empty() {
            return [x; 2].into_iter().zip(outputs).try_for_each(total);
        }
        let (groups, layout) =
            (statistics.shape()[1], Layout::dense(&[2, x.shape()[0], x.shape()[1]]));
        let mut sums = Temporary::new(device, mean.dtype(), layout)?;
        let parts: [_; 2] = sums.raw_mut().split(2, groups).split_at(0, 1).into();
        let mut wanted = outputs.each_ref().map(Option::is_some).into_iter();
        let parts = parts.map(|part| (wanted.next() == Some(true)).then(|| part.index(0, 0)));
        let ([x, dy], weight) =
            ([x, dy].map(|it| it.split(1, groups)), weight.map(|it| it.split(0, groups)));
        device.group_norm_backward(
            GroupBackward { x, dy, weight, saved: [mean, invstd], sums: parts },
            dx.map(|it| it.split(1, groups)),
        )?;
        [0, 1].map(|it| sums.raw().index(0, it)).into_iter().zip(outputs).try_for_each(total)
    }

    /// The same with so many groups.
    pub(crate) const fn regrouped(self, groups: usize) -> Self {
        Self { groups: Some(groups), ..self }
    }

    /// Checks the options and `x`, and returns the layout of a statistic.
    pub(crate) fn statistics(&self, x: &[usize]) -> Result<Layout> {
        check_eps(self.eps)?;
        let (&[batch, channels, ..], ..MAX_RANK) = (x, x.len()) else {
            return Err(Error::shape("x", "(batch, channels) and up to five more axes", x));
        };
        match self.groups {
            Some(groups) if groups == 0 || !channels.is_multiple_of(groups) => Err(Error::option(
                "groups",
                format_args!("a divisor of the {channels} channels"),
                groups,
            )),
            groups => Layout::row_major(&[batch, groups.unwrap_or(channels)]),
        }
    }

    fn parameters(&self, x: &[usize]) -> Result<Layout> {
        self.statistics(x).and_then(|_| Layout::row_major(&x[1..2]))
    }
}
