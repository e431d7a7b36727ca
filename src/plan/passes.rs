//! Plans for the three passes of convolution and linear.

use std::marker::PhantomData;

use monokern_formulas::Terms;

use super::scratch::Scratch;
use crate::backend::{Backend, Dispatch, Pass, Problem, RawEpilogue, RawGrads, Weights};
use crate::device::Cpu;
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::op::{ConvOrLinear, Epilogue, ParamGrads, check_per_channel, check_shape};
use crate::tensor::{Layout, Raw, RawMut, Strided, TensorRef};

/// A backend's plan, with what is needed to check a run against it.
pub(super) struct Planned<T, D: Backend> {
    pub device: D,
    pub problem: Problem,
    pub plan: D::Plan,
    pub element: PhantomData<T>,
}

impl<T: Element, D: Backend> Planned<T, D> {
    fn new(device: &D, layer: ConvOrLinear, pass: Pass, layouts: [&Layout; 3]) -> Result<Self> {
        let y_name = if pass == Pass::Forward { "y" } else { "dy" };
        let problem = layer.problem(T::DTYPE, layouts, y_name).map_err(|error| match pass {
            Pass::Forward => error,
            Pass::BackwardInput => error.renamed("x", "dx"),
            Pass::BackwardParams => error.renamed("weight", "dweight"),
        })?;
        Ok(Self {
            device: device.clone(),
            problem,
            plan: device.plan(&problem, pass)?,
            element: PhantomData,
        })
    }

    /// Starts a run on `device`, which is that of its first tensor.
    fn call<'a>(&self, device: &D) -> Result<Dispatch<'a, D>> {
        let call = Dispatch::on(device);
        call.check_device("plan", &self.device)?;
        Ok(call)
    }

    fn least_scratch(&self) -> usize {
        D::scratch_size(&self.plan, Some(1))
    }

    pub fn forward<'a>(
        &self,
        mut call: Dispatch<'a, D>,
        x: &'a TensorRef<T, D>,
        weights: Weights<D::Packed>,
        epilogue: RawEpilogue,
        y: &'a mut TensorRef<T, D>,
        scratch: &'a mut Scratch<D>,
    ) -> Result<()> {
        let x = as_planned("x", call.take("x", x)?, &self.problem.x)?;
        let y = as_planned("y", call.take("y", y)?, &self.problem.y)?;
        let epilogue = epilogue.check(&self.problem)?;
        let scratch = scratch.admit(&mut call, self.least_scratch())?;
        call.device().correlate(&self.plan, x, weights, epilogue, y, scratch)
    }
}

/// The parameter gradients when the weight's is not asked for, which need no plan.
pub(crate) fn without_weight<T: Element, D: Backend>(
    layer: ConvOrLinear,
    [x, dy]: [&TensorRef<T, D>; 2],
    grads: ParamGrads<T, D>,
) -> Result<()> {
    layer.check_without_weight(x.shape(), dy.shape())?;
    Dispatch::on(x.device()).check_device("dy", dy.device())?;
    bias_gradient_of(layer, dy, grads)
}

/// The same, once `dy` is known to be of the layer's output.
pub(crate) fn bias_gradient_of<T: Element, D: Backend>(
    layer: ConvOrLinear,
    dy: &TensorRef<T, D>,
    grads: ParamGrads<T, D>,
) -> Result<()> {
    let mut call = Dispatch::on(dy.device());
    let (dy, grads) = (call.take("dy", dy)?, call.take("grads", grads)?);
    bias_gradient(call.device(), layer.channel_axis(dy.shape().len()), dy, grads)
}

fn bias_gradient(device: &impl Backend, axis: usize, dy: Raw, grads: RawGrads) -> Result<()> {
    let Some(dbias) = grads.bias else {
        return Ok(());
    };
    check_per_channel("dbias", Some(dbias.as_raw()), dy.shape()[axis])?;
    device.sum(Terms::Plain, &[dy], axis..axis + 1, [Some(dbias), None], grads.update)
}

/// The view with the very strides that were planned for. Those that are never used may have
/// differed, and a backend must not come to other conclusions from them than its plan did.
fn as_planned<B>(argument: &'static str, view: Strided<B>, planned: &Layout) -> Result<Strided<B>> {
    check_shape(argument, view.shape(), planned.shape())?;
    let got = *view.layout();
    view.with_layout(*planned).ok_or_else(|| {
        let expected = format_args!("the planned strides {:?}", planned.strides());
        Error::new(ErrorKind::Layout, argument, expected, format_args!("{:?}", got.strides()))
    })
}

/// The methods that every plan has, for a type whose field `planned` is a [`Planned`].
macro_rules! plan_methods {
    ($plan:ident) => {
        impl<T: Element, D: Backend> $plan<T, D> {
            /// The bytes of [`Scratch`] with which a run can use `threads` threads.
            pub fn scratch_size(&self, threads: usize) -> usize {
                D::scratch_size(&self.planned.plan, Some(threads))
            }

            /// Allocates scratch for as many threads as a run from this thread would use.
            pub fn scratch(&self) -> Result<Scratch<D>> {
                Scratch::new_on(&self.planned.device, D::scratch_size(&self.planned.plan, None))
            }

            /// The name of the path that the plan takes, such as `"direct"` or `"winograd"`.
            /// It is for people to read: another release may choose or name paths differently.
            pub fn path(&self) -> &str {
                D::path(&self.planned.plan)
            }
        }

        impl<T: Element, D: Backend> std::fmt::Debug for $plan<T, D> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let Problem { dtype, x, weight, y, .. } = &self.planned.problem;
                let mut fields = f.debug_struct(stringify!($plan));
                fields.field("path", &self.path()).field("dtype", dtype);
                fields.field("x", x).field("weight", weight).field("y", y).finish()
            }
        }
    };
}
pub(super) use plan_methods;

/// The forward pass of a layer, planned for one set of layouts.
///
/// It reads the weights afresh on each run, as training needs. For weights that stay the same,
/// a [`PackedLayer`](crate::PackedLayer) is faster.
///
/// ```
/// use monokern::{Conv, Cpu, Epilogue, Tensor};
///
/// let (x, weight) = (Tensor::full(&[2, 3, 9], 1.0f32)?, Tensor::full(&[4, 3, 5], 1.0)?);
/// let mut y = Tensor::zeros(&[2, 4, 5])?;
/// let plan = Conv::new().plan_forward(&Cpu, x.layout(), weight.layout(), y.layout())?;
/// let mut scratch = plan.scratch()?;
/// plan.run(&x, &weight, None, &Epilogue::new().relu(), &mut y, &mut scratch)?;
/// assert_eq!(y.to_vec()?, [15.0; 40]);
/// # Ok::<(), monokern::Error>(())
/// ```
pub struct ForwardPlan<T: Element, D: Backend = Cpu> {
    pub(super) planned: Planned<T, D>,
}

/// The input gradient of a layer, planned for one set of layouts.
pub struct BackwardInputPlan<T: Element, D: Backend = Cpu> {
    pub(super) planned: Planned<T, D>,
}

/// The parameter gradients of a layer, planned for one set of layouts.
pub struct BackwardParamsPlan<T: Element, D: Backend = Cpu> {
    pub(super) planned: Planned<T, D>,
}

macro_rules! pass_plans {
    ($($plan:ident: $pass:ident),*) => {$(
        impl<T: Element, D: Backend> $plan<T, D> {
            /// The layouts are those of `x`, the weight and `y`, or of their gradients.
            pub(crate) fn new(device: &D, layer: ConvOrLinear, layouts: [&Layout; 3]) -> Result<Self> {
                Planned::new(device, layer, Pass::$pass, layouts).map(|planned| Self { planned })
            }
        }

        plan_methods!($plan);
    )*};
}

pass_plans!(ForwardPlan: Forward, BackwardInputPlan: BackwardInput, BackwardParamsPlan: BackwardParams);

impl<T: Element, D: Backend> ForwardPlan<T, D> {
    /// Computes `y`, and allocates no buffers.
    pub fn run(
        &self,
        x: &TensorRef<T, D>,
        weight: &TensorRef<T, D>,
        bias: Option<&TensorRef<T, D>>,
        epilogue: &Epilogue<T, D>,
        y: &mut TensorRef<T, D>,
        scratch: &mut Scratch<D>,
    ) -> Result<()> {
        let mut call = self.planned.call(x.device())?;
        let weight = call.take("weight", weight)?;
        let weights = Weights::Dense(as_planned("weight", weight, &self.planned.problem.weight)?);
        let epilogue =
            RawEpilogue { bias: call.take("bias", bias)?, ..call.take("epilogue", epilogue)? };
        self.planned.forward(call, x, weights, epilogue, y, scratch)
    }
}

impl<T: Element, D: Backend> BackwardInputPlan<T, D> {
    /// Computes `dx`, and allocates no buffers.
    pub fn run(
        &self,
        dy: &TensorRef<T, D>,
        weight: &TensorRef<T, D>,
        dx: &mut TensorRef<T, D>,
        scratch: &mut Scratch<D>,
    ) -> Result<()> {
        let Planned { problem, plan, .. } = &self.planned;
        let mut call = self.planned.call(dy.device())?;
        let dy = as_planned("dy", call.take("dy", dy)?, &problem.y)?;
        let weight = as_planned("weight", call.take("weight", weight)?, &problem.weight)?;
        let dx = as_planned("dx", call.take("dx", dx)?, &problem.x)?;
        let scratch = scratch.admit(&mut call, self.planned.least_scratch())?;
        call.device().correlate(
            plan,
            dy,
            Weights::Dense(weight),
            RawEpilogue::default(),
            dx,
            scratch,
        )
    }
}

impl<T: Element, D: Backend> BackwardParamsPlan<T, D> {
    /// Computes the gradients that `grads` asks for. It allocates no buffers, but for a small one
    /// for the bias on a GPU.
    pub fn run(
        &self,
        x: &TensorRef<T, D>,
        dy: &TensorRef<T, D>,
        grads: ParamGrads<T, D>,
        scratch: &mut Scratch<D>,
    ) -> Result<()> {
        let Planned { problem, plan, .. } = &self.planned;

        let mut call = self.planned.call(x.device())?;
        let x = as_planned("x", call.take("x", x)?, &problem.x)?;
        let dy = as_planned("dy", call.take("dy", dy)?, &problem.y)?;
        let mut grads = call.take("grads", grads)?;
        let scratch = scratch.admit(&mut call, self.planned.least_scratch())?;
        let Some(dweight) = grads.weight.take() else {
            return bias_gradient(call.device(), problem.channel_axis(), dy, grads);
        };
        grads.weight = Some(as_planned("dweight", dweight, &problem.weight)?);
        let dbias = grads.bias.as_ref().map(RawMut::as_raw);
        check_per_channel("dbias", dbias, problem.output_channels())?;
        call.device().backward_params(plan, x, dy, grads, scratch)
    }
}
