//! The tensors of one call, and the making of it.

use super::array::Array;
use super::case::{Case, Shapes};
use super::failure::caught;
use super::guarded::Guarded;
use super::inputs::{Inputs, Pass};
use super::kernel::{Call, Kernel, Refusal};
use super::setup::Source;
use crate::{Cpu, Element};

#[derive(Clone)]
pub(super) struct Operands<T: Element> {
    inputs: Vec<(&'static str, Guarded<T, Cpu>)>,
    output: Guarded<T, Cpu>,
}

impl<T: Element> Operands<T> {
    /// The inputs of the forward pass are drawn first, so they are the same in every pass.
    pub fn new(case: &impl Case, shapes: &Shapes, pass: Pass, source: &mut Source<Cpu>) -> Self {
        let draw = |(name, shape)| (name, source.input_of(case, name, shape));
        let inputs = shapes.inputs_of(pass).map(draw).collect();
        Self { inputs, output: source.output(shapes.result(pass).expect("the case has this pass")) }
    }

    pub fn views(&self) -> Inputs<'_, T> {
        Inputs::new(self.inputs.iter().map(|(name, tensor)| (*name, tensor.view())))
    }

    pub fn input_mut(&mut self, name: &str) -> &mut Guarded<T, Cpu> {
        let input = self.inputs.iter_mut().find(|(known, _)| *known == name);
        &mut input.expect("the case has this input").1
    }

    /// The kernel's answer. It is an error if the kernel panics, writes outside the output, or
    /// refuses after it has written.
    pub fn attempt<C: Case>(
        &self,
        kernel: &impl Kernel<C>,
        case: &C,
        pass: Pass,
    ) -> Result<Result<Array, Refusal>, String> {
        let (answer, written) = caught(|| {
            let mut output = self.output.clone();
            let call = Call { case, pass, inputs: self.views(), output: output.view_mut() };
            (kernel.run(call), output.read())
        })?;
        match answer {
            Err(refusal) if written.values.iter().any(|value| !value.is_nan()) => {
                Err(format!("wrote to the output, and then answered {refusal:?}"))
            }
            answer => Ok(answer.map(|()| written)),
        }
    }

    /// What `kernel` makes of a valid call, if it supports it.
    pub fn result<C: Case>(
        &self,
        kernel: &impl Kernel<C>,
        case: &C,
        pass: Pass,
    ) -> Result<Option<Array>, String> {
        match self.attempt(kernel, case, pass)? {
            Ok(result) => Ok(Some(result)),
            Err(Refusal::Unsupported) => Ok(None),
            Err(Refusal::Invalid(reason)) => Err(format!("refused a valid call: {reason}")),
        }
    }
}
