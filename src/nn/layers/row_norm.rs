//! The norms that keep no running statistics: layer, RMS, group and instance.

use super::{assert_rank, check_channels, check_rank};
use crate::backend::Backend;
use crate::device::Cpu;
use crate::element::Element;
use crate::error::{Error, Result};
use crate::nn::autograd::Operation;
use crate::nn::{Activation, Context, Init, Key, Layer, Module, Parameter};
use crate::op;
use crate::tensor::{Layout, MAX_RANK};

#[derive(Clone, Copy, Debug)]
enum Kind {
    Layer(op::LayerNorm),
    Rms(op::RmsNorm),
    Group(op::GroupNorm),
}

/// Any of them.
#[derive(Clone, Debug, Module)]
struct RowNorm<T: Element, D: Backend> {
    #[module(skip)]
    kind: Kind,
    /// That of the parameters.
    #[module(skip)]
    shape: Vec<usize>,
    /// Whether a row is a pixel's channels, rather than the last axes.
    #[module(skip)]
    is_over_channels: bool,
    #[module(skip)]
    has_bias: bool,
    weight: Option<Parameter<T, D>>,
    bias: Option<Parameter<T, D>>,
    key: Key,
}

impl<T: Element, D: Backend> RowNorm<T, D> {
    fn new(kind: Kind, shape: &[usize]) -> Self {
        let (shape, has_bias) = (shape.to_vec(), !matches!(kind, Kind::Rms(_)));
        Self {
            kind,
            shape,
            is_over_channels: false,
            has_bias,
            weight: None,
            bias: None,
            key: Key::new(),
        }
        .affine(true)
    }

    fn eps(self, eps: f64) -> Self {
        let kind = match self.kind {
            Kind::Layer(norm) => Kind::Layer(norm.eps(eps)),
            Kind::Rms(norm) => Kind::Rms(norm.eps(eps)),
            Kind::Group(norm) => Kind::Group(norm.eps(eps)),
        };
        Self { kind, ..self }
    }

    fn affine(self, affine: bool) -> Self {
        let (weight, has_bias) =
            (affine.then(|| Parameter::new(&self.shape, Init::Constant(1.0))), self.has_bias);
        Self { weight, ..self }.bias(has_bias)
    }

    fn bias(self, has_bias: bool) -> Self {
        let zeros = |_| Parameter::new(&self.shape, Init::Constant(0.0));
        Self { bias: self.weight.as_ref().filter(|_| has_bias).map(zeros), has_bias, ..self }
    }

    /// Checks `x`. Returns the order in which the operator takes its axes, and the layout of a statistic.
    fn arrange(&self, x: &[usize]) -> Result<([usize; MAX_RANK], Layout)> {
        let mut order = std::array::from_fn(|axis| axis);
        if let Kind::Group(norm) = self.kind {
            let statistics = norm.statistics(x)?;
            return check_channels(x, self.shape[0]).map(|()| (order, statistics));
        }
        if self.is_over_channels {
            order[..x.len()]
                .get_mut(1..)
                .filter(|it| !it.is_empty())
                .ok_or_else(|| Error::shape("x", "an axis of channels", x))?
                .rotate_left(1);
            check_channels(x, self.shape[0])?;
        }
        let shape = order.map(|axis| x.get(axis).copied().unwrap_or(0));
        let rows = shape[..x.len()].strip_suffix(&self.shape[..]);
        let rows = rows.ok_or_else(|| {
            Error::shape("x", format_args!("a shape that ends with {:?}", self.shape), x)
        })?;
        Ok((order, Layout::dense(rows)))
    }

    fn forward(&self, mut x: Activation<T, D>, cx: &Context<T, D>) -> Result<Activation<T, D>> {
        let (parameters, kind, rank) =
            ([self.weight.as_ref(), self.bias.as_ref()], self.kind, x.shape().len());
        let operation = Operation::with_parameters(&mut [&mut x], &parameters, cx)?;
        let (order, statistics) = self.arrange(x.shape())?;
        let [weight, bias] =
            parameters.map(|it| it.map(|it| it.shared_value().cloned()).transpose());
        let (weight, bias) = (weight?, bias?);
        let blank = || Activation::blank(&cx.memory.wide_buffers, statistics);
        let (mut mean, mut invstd, mut y) =
            (blank()?, blank()?, cx.memory.blank_like(&x, x.shape())?);
        let (input, output) = (
            &x.view().permute(&order[..rank])?,
            &mut y.make_mut()?.view_mut().permute(&order[..rank])?,
        );
        let (scale, shift, saved) = (
            weight.as_deref(),
            bias.as_deref(),
            (Some(mean.make_mut()?), Some(invstd.make_mut()?)),
        );
        let outcome = match kind {
            Kind::Layer(norm) => norm.forward_into(input, scale, shift, saved.0, saved.1, output),
            Kind::Rms(norm) => norm.forward_into(input, scale, saved.1, output),
            Kind::Group(norm) => norm.forward_into(input, scale, shift, saved.0, saved.1, output),
        };
        outcome.map_err(|error| error.renamed("axes", "normalized_shape"))?;

        Ok(operation.finish(y, move |mut dy, flow| {
            let (layout, home) =
                (weight.as_ref().map(|it| *it.layout()), flow.cx.memory.wide_buffers.clone());
            let (x, weight, wants_input) =
                (&x.view().permute(&order[..rank])?, weight.as_deref(), flow.wants(0));
            flow.write_parameters([layout; 2], &home, |grads, _| {
                if !wants_input {
                    let dy = &dy.view().permute(&order[..rank])?;
                    return match kind {
                        Kind::Layer(norm) => {
                            norm.backward_params_into(x, dy, &mean, &invstd, grads)
                        }
                        Kind::Rms(norm) => norm.backward_params_into(x, dy, &invstd, grads),
                        Kind::Group(norm) => {
                            norm.backward_params_into(x, dy, &mean, &invstd, grads)
                        }
                    };
                }
                let dy = &mut dy.make_mut()?.view_mut().permute(&order[..rank])?;
                match kind {
                    Kind::Layer(norm) => {
                        norm.backward_in_place(x, dy, weight, &mean, &invstd, grads)
                    }
                    Kind::Rms(norm) => norm.backward_in_place(x, dy, weight, &invstd, grads),
                    Kind::Group(norm) => {
                        norm.backward_in_place(x, dy, weight, &mean, &invstd, grads)
                    }
                }
            })?;
            flow.give(0, dy)
        }))
    }
}

/// Defines a layer around a [`RowNorm`]. `$affine` is PyTorch's name for having parameters.
macro_rules! layer {
    ($(#[$doc:meta])* $layer:ident $(<$rank:ident>)?, $affine:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Module)]
        #[must_use]
        pub struct $layer<$(const $rank: usize,)? T: Element, D: Backend = Cpu> {
            #[module(flatten)]
            norm: RowNorm<T, D>,
        }

        impl<$(const $rank: usize,)? T: Element, D: Backend> $layer<$($rank,)? T, D> {
            /// Sets what is added under the root.
            pub fn eps(self, eps: f64) -> Self {
                Self { norm: self.norm.eps(eps) }
            }

            /// Sets whether there are parameters. They lose any values that they have.
            pub fn $affine(self, affine: bool) -> Self {
                Self { norm: self.norm.affine(affine) }
            }
        }

        impl<$(const $rank: usize,)? T: Element, D: Backend> Layer<T, D> for $layer<$($rank,)? T, D> {
            passes!(self.norm.key, |x, cx| {
                $(check_rank(x.shape(), $rank)?;)?
                if !self.norm.is_over_channels {
                    cx.check_whole_signal("a norm that is not over the channels alone")?;
                }
                cx.streamable(x, |x, cx| self.norm.forward(x, cx))
            });
        }
    };
}

/// The constructors of a norm over the last axes, or over the channels.
macro_rules! constructors {
    ($layer:ident, $kind:ident) => {
        impl<T: Element, D: Backend> $layer<T, D> {
            /// A layer that normalizes the last axes of its input, which must have this shape. It has
            /// PyTorch's defaults.
            pub fn new(normalized_shape: &[usize]) -> Self {
                Self {
                    norm: RowNorm::new(
                        Kind::$kind(op::$layer::new().axes(normalized_shape.len())),
                        normalized_shape,
                    ),
                }
            }

            /// A layer that normalizes each pixel's channels, which are axis 1. In PyTorch that takes a
            /// transposition before the layer and one after it. It can [stream](crate::nn::Stream).
            pub fn over_channels(channels: usize) -> Self {
                Self { norm: RowNorm { is_over_channels: true, ..Self::new(&[channels]).norm } }
            }
        }
    };
}

layer! {
    /// `torch.nn.LayerNorm`. Its parameters are `weight` and `bias`.
    ///
    /// ```
    /// use monokern::nn::{Context, Gelu, Layer, LayerNorm, Linear, Module, Sequential};
    /// use monokern::{Cpu, Tensor};
    ///
    /// let norm = LayerNorm::<f32>::new(&[8]);
    /// let mut mlp = Sequential::new().then(norm).then(Linear::new(8, 4)).then(Gelu::new());
    /// mlp.initialize(&Cpu, 0)?;
    /// let (x, mut cx) = (Tensor::from_fn(&[2, 5, 8], |i| (i % 7) as f32)?, Context::new(&Cpu));
    /// assert_eq!(mlp.forward(cx.input(&x)?, &mut cx)?.shape(), [2, 5, 4]);
    /// # Ok::<(), monokern::Error>(())
    /// ```
    LayerNorm, elementwise_affine
}
constructors!(LayerNorm, Layer);

impl<T: Element, D: Backend> LayerNorm<T, D> {
    /// Sets whether there is a bias beside the weight. It loses any value that it has.
    pub fn bias(self, has_bias: bool) -> Self {
        Self { norm: self.norm.bias(has_bias) }
    }
}

layer! {
    /// `torch.nn.RMSNorm`. Its parameter is `weight`.
    RmsNorm, elementwise_affine
}
constructors!(RmsNorm, Rms);

layer! {
    /// `torch.nn.GroupNorm`. Its parameters are `weight` and `bias`.
    GroupNorm, affine
}

impl<T: Element, D: Backend> GroupNorm<T, D> {
    /// A layer with PyTorch's defaults: a weight, a bias, and an `eps` of 1e-5.
    pub fn new(num_groups: usize, num_channels: usize) -> Self {
        Self { norm: RowNorm::new(Kind::Group(op::GroupNorm::new(num_groups)), &[num_channels]) }
    }
}

layer! {
    /// Instance norm over `RANK` spatial axes, usually named by an alias such as [`InstanceNorm2d`]. It
    /// tracks no running statistics.
    InstanceNorm<RANK>, affine
}

impl<const RANK: usize, T: Element, D: Backend> InstanceNorm<RANK, T, D> {
    /// A layer with PyTorch's defaults: no parameters, and an `eps` of 1e-5.
    pub fn new(num_features: usize) -> Self {
        const { assert_rank(RANK) };
        Self {
            norm: RowNorm::new(Kind::Group(op::GroupNorm::instance()), &[num_features])
                .affine(false),
        }
    }
}

/// `torch.nn.InstanceNorm1d`.
pub type InstanceNorm1d<T, D = Cpu> = InstanceNorm<1, T, D>;
/// `torch.nn.InstanceNorm2d`.
pub type InstanceNorm2d<T, D = Cpu> = InstanceNorm<2, T, D>;
/// `torch.nn.InstanceNorm3d`.
pub type InstanceNorm3d<T, D = Cpu> = InstanceNorm<3, T, D>;
