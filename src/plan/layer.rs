//! The methods that [`Conv`] and [`Linear`] share.

use super::packed::PackedLayer;
use super::passes::{BackwardInputPlan, BackwardParamsPlan, ForwardPlan, without_weight};
use super::scratch::Scratch;
use crate::backend::Backend;
use crate::element::Element;
use crate::error::Result;
use crate::op::{Conv, ConvOrLinear, Epilogue, Linear, ParamGrads};
use crate::tensor::{Layout, Tensor, TensorRef};

macro_rules! layer_methods {
    ($layer:ident) => {
        /// One call: each plans, allocates scratch and runs. A new tensor is row-major, except
        /// that a convolution answers a channels-last input in kind.
        impl $layer {
            /// Returns the layer's output.
            pub fn forward<T: Element, D: Backend>(
                &self,
                x: &TensorRef<T, D>,
                weight: &TensorRef<T, D>,
                bias: Option<&TensorRef<T, D>>,
            ) -> Result<Tensor<T, D>> {
                let layout = ConvOrLinear::$layer(*self).output(x.layout(), weight.shape())?;
                let pass = |y: &mut _| self.forward_into(x, weight, bias, y);
                // SAFETY: the pass overwrites `y`.
                unsafe { Tensor::written_by(x.device(), layout, pass) }
            }

            /// Writes the layer's output into `y`.
            pub fn forward_into<T: Element, D: Backend>(
                &self,
                x: &TensorRef<T, D>,
                weight: &TensorRef<T, D>,
                bias: Option<&TensorRef<T, D>>,
                y: &mut TensorRef<T, D>,
            ) -> Result<()> {
                self.forward_fused(x, weight, bias, &Epilogue::new(), y)
            }

            /// Writes the layer's output into `y`, through an epilogue.
            pub fn forward_fused<T: Element, D: Backend>(
                &self,
                x: &TensorRef<T, D>,
                weight: &TensorRef<T, D>,
                bias: Option<&TensorRef<T, D>>,
                epilogue: &Epilogue<T, D>,
                y: &mut TensorRef<T, D>,
            ) -> Result<()> {
                let plan =
                    self.plan_forward(x.device(), x.layout(), weight.layout(), y.layout())?;
                let mut scratch = Scratch::for_one_run(x.device(), &plan.planned.plan)?;
                plan.run(x, weight, bias, epilogue, y, &mut scratch)
            }

            /// Returns the gradient of an input of shape `x_shape`, given the output's.
            pub fn backward_input<T: Element, D: Backend>(
                &self,
                dy: &TensorRef<T, D>,
                weight: &TensorRef<T, D>,
                x_shape: &[usize],
            ) -> Result<Tensor<T, D>> {
                let layout = ConvOrLinear::$layer(*self).result_like(dy.layout(), x_shape)?;
                let pass = |dx: &mut _| self.backward_input_into(dy, weight, dx);
                // SAFETY: the pass overwrites `dx`.
                unsafe { Tensor::written_by(dy.device(), layout, pass) }
            }

            /// Writes the input's gradient into `dx`, given the output's.
            pub fn backward_input_into<T: Element, D: Backend>(
                &self,
                dy: &TensorRef<T, D>,
                weight: &TensorRef<T, D>,
                dx: &mut TensorRef<T, D>,
            ) -> Result<()> {
                let device = dy.device();
                let plan =
                    self.plan_backward_input(device, dy.layout(), weight.layout(), dx.layout())?;
                plan.run(dy, weight, dx, &mut Scratch::for_one_run(device, &plan.planned.plan)?)
            }

            /// Returns the row-major gradients of a weight of shape `weight_shape` and of the bias.
            pub fn backward_params<T: Element, D: Backend>(
                &self,
                x: &TensorRef<T, D>,
                dy: &TensorRef<T, D>,
                weight_shape: &[usize],
            ) -> Result<(Tensor<T, D>, Tensor<T, D>)> {
                let (device, weight) = (x.device(), Layout::row_major(weight_shape)?);
                let plan = self.plan_backward_params(device, x.layout(), dy.layout(), &weight)?;
                let bias = Layout::dense(&[plan.planned.problem.output_channels()]);
                let mut dbias = Tensor::for_result(device, bias)?;
                let pass = |dweight: &mut TensorRef<T, D>| {
                    let grads = ParamGrads::new().weight(dweight).bias(&mut dbias);
                    plan.run(x, dy, grads, &mut Scratch::for_one_run(device, &plan.planned.plan)?)
                };
                // SAFETY: the pass overwrites `dweight`.
                Ok((unsafe { Tensor::written_by(device, weight, pass) }?, dbias))
            }

            /// Computes the parameter gradients that `grads` asks for.
            pub fn backward_params_into<T: Element, D: Backend>(
                &self,
                x: &TensorRef<T, D>,
                dy: &TensorRef<T, D>,
                grads: ParamGrads<T, D>,
            ) -> Result<()> {
                let Some(dweight) = &grads.weight else {
                    return without_weight(ConvOrLinear::$layer(*self), [x, dy], grads);
                };
                let device = x.device();
                let plan =
                    self.plan_backward_params(device, x.layout(), dy.layout(), dweight.layout())?;
                plan.run(x, dy, grads, &mut Scratch::for_one_run(device, &plan.planned.plan)?)
            }
        }

        /// Plans: each validates and chooses its kernels once, for tensors with the given layouts.
        impl $layer {
            /// Plans the forward pass.
            pub fn plan_forward<T: Element, D: Backend>(
                &self,
                device: &D,
                x: &Layout,
                weight: &Layout,
                y: &Layout,
            ) -> Result<ForwardPlan<T, D>> {
                ForwardPlan::new(device, ConvOrLinear::$layer(*self), [x, weight, y])
            }

            /// Plans the input gradient.
            pub fn plan_backward_input<T: Element, D: Backend>(
                &self,
                device: &D,
                dy: &Layout,
                weight: &Layout,
                dx: &Layout,
            ) -> Result<BackwardInputPlan<T, D>> {
                BackwardInputPlan::new(device, ConvOrLinear::$layer(*self), [dx, weight, dy])
            }

            /// Plans the parameter gradients.
            pub fn plan_backward_params<T: Element, D: Backend>(
                &self,
                device: &D,
                x: &Layout,
                dy: &Layout,
                dweight: &Layout,
            ) -> Result<BackwardParamsPlan<T, D>> {
                BackwardParamsPlan::new(device, ConvOrLinear::$layer(*self), [x, dweight, dy])
            }

            /// Copies the weights into the order that suits inputs laid out like `example`.
            pub fn pack<T: Element, D: Backend>(
                &self,
                example: &Layout,
                weight: &TensorRef<T, D>,
                bias: Option<&TensorRef<T, D>>,
            ) -> Result<PackedLayer<T, D>> {
                PackedLayer::new(ConvOrLinear::$layer(*self), example, weight, bias)
            }
        }
    };
}

layer_methods!(Conv);
layer_methods!(Linear);
