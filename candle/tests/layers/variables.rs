//! The constructors ask for the variables that candle-nn's do.

use std::sync::mpsc::{Sender, channel};

use candle_core::{DType, Device, Result, Shape, Tensor, bail};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Conv1dConfig, Conv2dConfig, ConvTranspose1dConfig, Init, VarBuilder};

struct Recorder(Sender<String>);

impl SimpleBackend for Recorder {
    fn get(
        &self,
        shape: Shape,
        name: &str,
        init: Init,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        self.0.send(format!("{name} {shape:?} {init:.12?}")).unwrap();
        Tensor::zeros(shape, dtype, device)
    }

    fn get_unchecked(&self, name: &str, _: DType, _: &Device) -> Result<Tensor> {
        bail!("{name} was asked for without a shape")
    }

    fn contains_tensor(&self, _: &str) -> bool {
        true
    }
}

/// The name, shape and initialization of each variable that `constructor` asks for.
fn requests<L>(constructor: impl FnOnce(VarBuilder) -> Result<L>) -> Result<Vec<String>> {
    let (sender, receiver) = channel();
    constructor(VarBuilder::from_backend(Box::new(Recorder(sender)), DType::F32, Device::Cpu))?;
    Ok(receiver.try_iter().collect())
}

#[test]
fn names_shapes_and_initial_values_are_candles() -> Result<()> {
    macro_rules! compare {
        ($($constructor:ident),+: $arguments:tt) => { $(compare!(@ $constructor $arguments);)+ };
        (@ $constructor:ident($($argument:expr),*)) => {
            assert_eq!(
                requests(|vb| monokern_candle::$constructor($($argument,)* vb))?,
                requests(|vb| candle_nn::$constructor($($argument,)* vb))?,
            )
        };
    }
    compare!(conv1d, conv1d_no_bias: (4, 6, 3, Conv1dConfig { groups: 2, ..Default::default() }));
    compare!(conv2d, conv2d_no_bias: (4, 6, 3, Conv2dConfig { groups: 2, ..Default::default() }));
    let grouped = ConvTranspose1dConfig { groups: 2, ..Default::default() };
    compare!(conv_transpose1d, conv_transpose1d_no_bias: (4, 6, 3, grouped));
    compare!(conv_transpose2d, conv_transpose2d_no_bias: (4, 6, 3, Default::default()));
    compare!(linear, linear_no_bias: (4, 6));
    compare!(batch_norm: (4, 1e-5));
    Ok(())
}

#[test]
fn the_3d_layers_have_cubic_kernels() -> Result<()> {
    let vb = VarBuilder::zeros(DType::F32, &Device::Cpu);
    let conv = monokern_candle::conv3d(4, 6, 3, Default::default(), vb.clone())?;
    let transposed = monokern_candle::conv_transpose3d_no_bias(4, 6, 2, Default::default(), vb)?;
    assert_eq!(conv.weight().dims(), [6, 4, 3, 3, 3]);
    assert_eq!(transposed.weight().dims(), [4, 6, 2, 2, 2]);
    Ok(())
}
