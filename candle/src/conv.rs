//! The convolution layers.

use candle_core::{Module, Result, Tensor, bail};
use candle_nn::init::DEFAULT_KAIMING_NORMAL;
use candle_nn::{
    Conv1dConfig, Conv2dConfig, ConvTranspose1dConfig, ConvTranspose2dConfig, Init, VarBuilder,
};

use crate::op::Product;
use crate::{BatchNorm, Conv3dConfig, ConvConfig, ConvTranspose3dConfig};

/// A convolution, of the kind that its config's type says. Each kind has an alias, such as
/// [`Conv2d`].
#[derive(Clone, Debug)]
pub struct Conv<C> {
    weight: Tensor,
    bias: Option<Tensor>,
    config: C,
}

impl<C: ConvConfig> Conv<C> {
    /// A layer with the given tensors. Their shapes are checked when it is used.
    pub fn new(weight: Tensor, bias: Option<Tensor>, config: C) -> Self {
        Self { weight, bias, config }
    }

    /// The weight, `(out, in / groups, kernel...)`. If transposed, `in` and `out` change places.
    pub fn weight(&self) -> &Tensor {
        &self.weight
    }

    /// The bias, `(out)`.
    pub fn bias(&self) -> Option<&Tensor> {
        self.bias.as_ref()
    }

    /// The options.
    pub fn config(&self) -> &C {
        &self.config
    }

    /// Asks `vb` for the names, shapes and initial values that candle-nn would.
    fn load(
        [inputs, outputs]: [usize; 2],
        kernel_size: usize,
        has_bias: bool,
        config: C,
        vb: VarBuilder,
    ) -> Result<Self> {
        let groups = config.groups();
        if groups == 0 || !inputs.is_multiple_of(groups) || !outputs.is_multiple_of(groups) {
            bail!(
                "monokern conv: groups: expected a divisor of {inputs} and {outputs} channels, \
                 got {groups}"
            );
        }
        let uniform = |fan: f64| Init::Uniform { lo: -1.0 / fan.sqrt(), up: 1.0 / fan.sqrt() };
        let (mut shape, weight_init, bias_init) = if C::TRANSPOSED {
            let init = uniform(outputs as f64 * (kernel_size as f64).powi(C::RANK as i32));
            (vec![inputs, outputs / groups], init, init)
        } else {
            (vec![outputs, inputs / groups], DEFAULT_KAIMING_NORMAL, uniform(inputs as f64))
        };
        shape.resize(2 + C::RANK, kernel_size);

        let weight = vb.get_with_hints(shape, "weight", weight_init)?;
        let bias = has_bias.then(|| vb.get_with_hints(outputs, "bias", bias_init)).transpose()?;
        Ok(Self::new(weight, bias, config))
    }
}

impl Conv2d {
    /// One convolution that computes this one and then `norm`, as in evaluation.
    pub fn absorb_bn(&self, norm: &BatchNorm) -> Result<Self> {
        let conv = candle_nn::Conv2d::new(self.weight.clone(), self.bias.clone(), self.config);
        let folded = conv.absorb_bn(norm.as_ref())?;
        Ok(Self::new(folded.weight().clone(), folded.bias().cloned(), self.config))
    }
}

impl<C: ConvConfig> Module for Conv<C> {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        // The kernels would take the number of dimensions from the tensors.
        if x.rank() != 2 + C::RANK {
            bail!("monokern conv: x: expected {} axes, got shape {:?}", 2 + C::RANK, x.dims());
        }
        Product::Conv(self.config.descriptor()).apply(x, self.weight(), self.bias())
    }
}

/// Gives a kind of convolution its alias and its two constructors.
macro_rules! kind {
    ($doc:literal, $layer:ident, $config:ty, $with_bias:ident, $no_bias:ident) => {
        #[doc = $doc]
        pub type $layer = Conv<$config>;

        /// Loads or creates the `weight` and `bias` of a
        #[doc = concat!("[`", stringify!($layer), "`].")]
        pub fn $with_bias(
            in_channels: usize,
            out_channels: usize,
            kernel_size: usize,
            config: $config,
            vb: VarBuilder,
        ) -> Result<$layer> {
            Conv::load([in_channels, out_channels], kernel_size, true, config, vb)
        }

        /// Loads or creates the `weight` of a
        #[doc = concat!("[`", stringify!($layer), "`] with no bias.")]
        pub fn $no_bias(
            in_channels: usize,
            out_channels: usize,
            kernel_size: usize,
            config: $config,
            vb: VarBuilder,
        ) -> Result<$layer> {
            Conv::load([in_channels, out_channels], kernel_size, false, config, vb)
        }
    };
}

kind!("A convolution of `(N, C, L)`.", Conv1d, Conv1dConfig, conv1d, conv1d_no_bias);
kind!("A convolution of `(N, C, H, W)`.", Conv2d, Conv2dConfig, conv2d, conv2d_no_bias);
kind!("A convolution of `(N, C, D, H, W)`.", Conv3d, Conv3dConfig, conv3d, conv3d_no_bias);
kind!(
    "A transposed convolution of `(N, C, L)`.",
    ConvTranspose1d,
    ConvTranspose1dConfig,
    conv_transpose1d,
    conv_transpose1d_no_bias
);
kind!(
    "A transposed convolution of `(N, C, H, W)`.",
    ConvTranspose2d,
    ConvTranspose2dConfig,
    conv_transpose2d,
    conv_transpose2d_no_bias
);
kind!(
    "A transposed convolution of `(N, C, D, H, W)`.",
    ConvTranspose3d,
    ConvTranspose3dConfig,
    conv_transpose3d,
    conv_transpose3d_no_bias
);
