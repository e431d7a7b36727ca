//! A packed layer: a graph of it and of the steps that it takes on, compiled when it is first needed.

use super::fusion::{Fusible, Fusion};
use super::norm::Norm;
use super::running::SharedRunning;
use super::weights::Weights;
use crate::backend::{Backend, Nonlinearity};
use crate::device::Cpu;
use crate::element::Element;
use crate::error::Result;
use crate::graph::{ArrayRef, Executable, Graph, Op, Value};
use crate::nn::cache::{Cache, PLANS};
use crate::nn::key::Stamp;
use crate::nn::{Context, Parameter};
use crate::op::{Binary, ConvOrLinear, PRelu, check_shape};
use crate::tensor::{Layout, Tensor, TensorRef};

/// Changes whenever what a [`Norm`] does in evaluation may have.
type NormVersion = (f64, [Option<Stamp>; 4]);

/// All that a graph's constants were made from. Comparing it on each run means that no change to a
/// parameter, by any route, can leave them stale.
type Origin = (ConvOrLinear, Stamp, Option<Stamp>, Option<NormVersion>);

/// Whether there is a residual, and any activation, which is PReLU if it is no function.
type Ending = (bool, Option<Option<Nonlinearity>>);

pub(super) struct Packing<D: Backend> {
    /// The first input. It outlasts the graphs, so that new ones give the same bits.
    example: Cache<ConvOrLinear, Layout, 1>,
    /// A layer may end in one way while gradients are recorded, and in another otherwise.
    graphs: Cache<Origin, Cache<Ending, Executable<D>, 2>, 1>,
}

impl<D: Backend> Default for Packing<D> {
    fn default() -> Self {
        Self { example: Cache::default(), graphs: Cache::default() }
    }
}

impl<D: Backend> Clone for Packing<D> {
    fn clone(&self) -> Self {
        Self { example: self.example.clone(), graphs: self.graphs.clone() }
    }
}

impl<D: Backend> Packing<D> {
    pub fn run<T: Element>(
        &self,
        weights: &Weights<T, D>,
        operation: ConvOrLinear,
        x: &TensorRef<T, D>,
        fusion: Fusion<T, D>,
        y: &mut TensorRef<T, D>,
        cx: &mut Context<T, D>,
    ) -> Result<()> {
        let bias = weights.bias.as_ref().map(|bias| bias.version);
        let origin = (operation, weights.weight.version, bias, fusion.norm.map(Norm::version));
        let (activation, slopes) = match fusion.activation {
            Some(Fusible::Function(function)) => (Some(Some(function)), None),
            Some(Fusible::PRelu(weight)) => (Some(None), Some(weight.untraced(cx)?)),
            None => (None, None),
        };
        // The graph would broadcast it.
        fusion.residual.map_or(Ok(()), |it| check_shape("residual", it.shape(), y.shape()))?;
        let ending = (fusion.residual.is_some(), activation);
        let executable = self.graphs.get(origin, || Ok(Cache::default()))?.get(ending, || {
            let example = self.example.get(operation, || y.layout().result_like(x.shape()))?;
            compile(weights, Op::of_module(operation, T::DTYPE, *example), fusion.norm, ending)
        })?;
        // It has three inputs, of which it ignores those that it does not need.
        let inputs = [Some(x), fusion.residual.map(|it| it.tensor()), slopes.as_deref()];
        executable.run_into(&mut cx.workspace, &inputs.map(|it| ArrayRef::from(it.unwrap_or(x))), y)
    }
}

#[inline(never)]
fn compile<T: Element, D: Backend>(
    weights: &Weights<T, D>,
    layer: Op,
    norm: Option<&Norm<T, D>>,
    (has_residual, activation): Ending,
) -> Result<Executable<D>> {
    let mut graph = Graph::new();
    graph.set_most_programs(PLANS);
    let [mut x, residual, slopes] = [graph.input(), graph.input(), graph.input()];
    let weight = weights.weight.value()?;
    if norm.is_some() {
        x = graph.apply(Op::rank(weight.shape().len()), &[x]);
    }
    let mut inputs = vec![x, constant(&mut graph, weight)?];
    inputs
        .extend(weights.bias.as_ref().map(|bias| constant(&mut graph, bias.value()?)).transpose()?);
    let mut y = graph.apply(layer, &inputs);
    if let Some(norm) = norm {
        y = norm.add_to(&mut graph, y)?;
    }
    if has_residual {
        y = graph.apply(Binary::Add, &[y, residual]);
    }
    match activation {
        Some(Some(function)) => y = graph.apply(function, &[y]),
        Some(None) => y = graph.apply(PRelu::new(), &[y, slopes]),
        None => {}
    }
    graph.compile(weight.device(), &[y])
}

fn constant<T: Element>(graph: &mut Graph, tensor: &TensorRef<T, impl Backend>) -> Result<Value> {
    Ok(graph.constant(tensor.to_device(&Cpu)?))
}

impl<T: Element, D: Backend> Norm<T, D> {
    /// Whether it can be folded into a layer with so many output channels.
    ///
    /// One that may learn is never folded, even outside a recording: the layer would otherwise pack
    /// again at each change between training and validation.
    pub(super) fn folds(&self, channels: usize) -> bool {
        let may_learn = !self.mode.is_packed
            && self.weight.iter().chain(&self.bias).any(Parameter::is_trainable);
        channels == self.channels && !self.mode.is_training && self.running.is_some() && !may_learn
    }

    fn version(&self) -> NormVersion {
        let running = self.running.as_ref().map(SharedRunning::read);
        let (mean, var) = running.as_deref().map(|running| (&running.mean, &running.var)).unzip();
        let parameters = [self.weight.as_ref(), self.bias.as_ref(), mean, var];
        (self.eps, parameters.map(|parameter| parameter.map(|parameter| parameter.version)))
    }

    fn add_to(&self, graph: &mut Graph, x: Value) -> Result<Value> {
        let ([weight, bias], [mean, var]) =
            (self.weight_and_bias()?, self.running.as_ref().expect("it folds").values()?);
        let mut inputs = vec![x];
        for (tensor, default) in
            [(weight, 1.0), (bias, 0.0), (Some(&*mean), 0.0), (Some(&*var), 1.0)]
        {
            inputs.push(match tensor {
                Some(tensor) => constant(graph, tensor)?,
                None => graph.constant(Tensor::<f64>::full(&[self.channels], default)?),
            });
        }
        Ok(graph.apply(self.descriptor(), &inputs))
    }
}
