//! An operation over the names of blobs.

use super::operations::{SIGNATURES, position};
use super::signature::{Role, Signature};
use super::value::Value;
use crate::error::{Error, ErrorKind, Result};

/// One step of a net: a pass, and for each parameter by name a blob or a constant. Optional ones
/// may be left out. Nothing is checked until a [`Workspace`](super::Workspace) gets it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Op {
    pass: String,
    operands: Vec<(String, Operand)>,
}

#[derive(Clone, Debug)]
pub(super) enum Operand {
    Blob(String),
    Blobs(Vec<String>),
    Constant(Value),
}

/// An [`Op`] whose names have been found in the table.
pub(super) struct Resolved {
    pub pass: usize,
    /// One for each parameter.
    pub operands: Vec<Operand>,
}

impl Op {
    /// A call of a pass, such as `"conv.forward"`.
    pub fn new(pass: impl Into<String>) -> Self {
        Self { pass: pass.into(), operands: Vec::new() }
    }

    /// Gives a parameter the blob of that name.
    pub fn blob(self, parameter: &str, blob: impl Into<String>) -> Self {
        self.with(parameter, Operand::Blob(blob.into()))
    }

    /// Gives a parameter that takes a list the tensors of those names.
    pub fn blobs(self, parameter: &str, blobs: impl IntoIterator<Item: Into<String>>) -> Self {
        self.with(parameter, Operand::Blobs(blobs.into_iter().map(Into::into).collect()))
    }

    /// Gives a parameter a scalar or an object. Tensors must be blobs, which a workspace owns.
    pub fn constant(self, parameter: &str, value: impl Into<Value>) -> Self {
        self.with(parameter, Operand::Constant(value.into()))
    }

    fn with(mut self, parameter: &str, operand: Operand) -> Self {
        self.operands.push((parameter.into(), operand));
        self
    }

    pub(super) fn resolve(self) -> Result<Resolved> {
        let pass = position(&self.pass)?;
        let signature = &SIGNATURES[pass];
        let mut operands = vec![Operand::Constant(Value::None); signature.parameters.len()];
        for (parameter, operand) in self.operands {
            let index = signature.position(&parameter)?;
            if matches!(&operand, Operand::Constant(value) if !value.tensors().is_empty()) {
                let name = signature.parameters[index].name;
                return Err(Error::new(ErrorKind::Type, name, "a blob", "a tensor as a constant"));
            }
            operands[index] = operand;
        }
        let resolved = Resolved { pass, operands };
        resolved.check_aliases().map(|()| resolved)
    }
}

impl Operand {
    pub fn blobs(&self) -> &[String] {
        match self {
            Self::Blob(name) => std::slice::from_ref(name),
            Self::Blobs(names) => names,
            Self::Constant(_) => &[],
        }
    }
}

impl Resolved {
    pub fn signature(&self) -> &'static Signature {
        &SIGNATURES[self.pass]
    }

    /// An output may get new memory, so the borrow alone would not always see that it is named twice.
    fn check_aliases(&self) -> Result<()> {
        let bound = || self.signature().parameters.iter().zip(&self.operands);
        for (output, operand) in bound().filter(|(parameter, _)| parameter.role == Role::Output) {
            let is_shared =
                |other: &Operand| operand.blobs().iter().any(|blob| other.blobs().contains(blob));
            if let Some((other, _)) =
                bound().find(|(other, operand)| other.name != output.name && is_shared(operand))
            {
                return Err(Error::overlap(output.name, other.name));
            }
        }
        Ok(())
    }
}
