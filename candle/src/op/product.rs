//! Convolution and linear, which have the same three passes.

use candle_core::backend::BackendStorage;
use candle_core::{CpuStorage, CustomOp2, CustomOp3, Layout, Result, Shape, Tensor};

use super::gradient::gradients;
use super::storage::{Locked, Operand, Output, parameter_gradients};
use super::{Fallible, Float, Gradients, dispatch};

/// The product of an input and a weight, plus a bias if there is a third operand.
#[expect(clippy::large_enum_variant, reason = "candle boxes the operation")]
pub enum Product {
    Conv(monokern::Conv),
    Linear(monokern::Linear),
}

/// Calls a method that both descriptors have. They share no trait.
macro_rules! either {
    ($product:ident.$($call:tt)*) => {
        match $product {
            Product::Conv(conv) => conv.$($call)*,
            Product::Linear(linear) => linear.$($call)*,
        }
    };
}

impl Product {
    pub fn apply(self, x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        match bias {
            Some(bias) => x.apply_op3(weight, bias, self),
            None => x.apply_op2(weight, self),
        }
    }

    fn forward<T: Float>(
        &self,
        x: Operand,
        weight: Operand,
        bias: Option<Operand>,
    ) -> Fallible<(CpuStorage, Shape)> {
        let (x, weight) = (x.view::<T>("x")?, weight.view("weight")?);
        let bias = bias.map(|bias| bias.view("bias")).transpose()?;
        let mut y = Output::zeros(&either!(self.output_shape(x.shape(), weight.shape()))?)?;
        either!(self.forward_into(&x, &weight, bias.as_deref(), &mut *y.view_mut()?))?;
        Ok(y.into_storage())
    }

    fn backward<T: Float>(
        &self,
        x: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        dy: &Tensor,
    ) -> Fallible<Gradients> {
        let sources = [x, weight, dy];
        let dy = Locked::new(dy);
        let dy = dy.view::<T>("dy")?;

        let mut dx = Output::for_gradient(x)?;
        if let Some(dx) = &mut dx {
            let weight = Locked::new(weight);
            let weight = weight.view("weight")?;
            either!(self.backward_input_into(&dy, &weight, &mut *dx.view_mut()?))?;
        }

        let x = Locked::new(x);
        let x = x.view("x")?;
        let parameters = parameter_gradients(weight, bias, |grads| {
            either!(self.backward_params_into(&x, &dy, grads))
        })?;
        gradients(sources, dx, parameters)
    }
}

impl CustomOp3 for Product {
    fn name(&self) -> &'static str {
        match self {
            Self::Conv(_) => "monokern conv",
            Self::Linear(_) => "monokern linear",
        }
    }

    fn cpu_fwd(
        &self,
        x: &CpuStorage,
        x_layout: &Layout,
        weight: &CpuStorage,
        weight_layout: &Layout,
        bias: &CpuStorage,
        bias_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let (weight, bias) = (Operand(weight, weight_layout), Operand(bias, bias_layout));
        dispatch!(x.dtype(), self.forward(Operand(x, x_layout), weight, Some(bias)))
    }

    fn bwd(
        &self,
        x: &Tensor,
        weight: &Tensor,
        bias: &Tensor,
        _y: &Tensor,
        dy: &Tensor,
    ) -> Result<Gradients> {
        dispatch!(x.dtype(), self.backward(x, weight, Some(bias), dy))
    }
}

impl CustomOp2 for Product {
    fn name(&self) -> &'static str {
        CustomOp3::name(self)
    }

    fn cpu_fwd(
        &self,
        x: &CpuStorage,
        x_layout: &Layout,
        weight: &CpuStorage,
        weight_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let weight = Operand(weight, weight_layout);
        dispatch!(x.dtype(), self.forward(Operand(x, x_layout), weight, None))
    }

    fn bwd(
        &self,
        x: &Tensor,
        weight: &Tensor,
        _y: &Tensor,
        dy: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let (dx, dweight, _) = dispatch!(x.dtype(), self.backward(x, weight, None, dy))?;
        Ok((dx, dweight))
    }
}
