//! What an operation takes.

use std::any::TypeId;
use std::fmt;

use super::backend::DynDevice;
use super::not_found;
use super::shapes::Rule;
use super::storage::Access;
use super::value::Value;
use crate::element::DType;
use crate::error::{Error, ErrorKind, Result};

/// The name and the parameters of one pass of an operation. It prints as a declaration.
#[derive(Debug)]
pub struct Signature {
    pub(super) name: &'static str,
    pub(super) operation: &'static str,
    pub(super) pass: &'static str,
    pub(super) parameters: &'static [Parameter],
}

/// One parameter of a [`Signature`].
#[derive(Debug)]
pub struct Parameter {
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    pub(super) role: Role,
    pub(super) is_optional: bool,
    pub(super) object: Option<TypeId>,
    /// The layout that a net gives an output.
    pub(super) rule: Option<Rule>,
}

/// The kind of [`Value`] that a parameter takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// A tensor of the backend's element type.
    Tensor,
    /// A tensor of its [accumulator](DType::accumulator) type.
    AccTensor,
    /// A tensor of `i64`.
    IndexTensor,
    /// A tensor of `bool`.
    BoolTensor,
    /// A list of tensors of the backend's element type.
    List,
    /// An object of the type of this name, such as `Conv`.
    Object(&'static str),
    /// A flag.
    Bool,
    /// A number.
    Float,
}

/// What an operation does with an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Role {
    /// It reads it.
    Input,
    /// It writes it. A net makes the tensor if there is none of the right shape.
    Output,
    /// It reads and writes it.
    Update,
}

impl Signature {
    /// The name to call it by, such as `"conv.forward"`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The part of the name before the dot.
    pub fn operation(&self) -> &'static str {
        self.operation
    }

    /// The part after it.
    pub fn pass(&self) -> &'static str {
        self.pass
    }

    /// The parameters in order. A later release may append optional ones.
    pub fn parameters(&self) -> &'static [Parameter] {
        self.parameters
    }

    pub(crate) fn position(&self, name: &str) -> Result<usize> {
        let names = self.parameters.iter().map(|parameter| parameter.name);
        names
            .clone()
            .position(|known| known == name)
            .ok_or_else(|| not_found("parameter", name, names))
    }

    /// Each parameter with its argument. Those past the end are left out.
    pub(super) fn bind<'a>(
        &self,
        arguments: &'a [Value],
    ) -> impl Iterator<Item = (&'static Parameter, &'a Value)> + use<'a> {
        static NONE: Value = Value::None;
        self.parameters
            .iter()
            .enumerate()
            .map(|(i, parameter)| (parameter, arguments.get(i).unwrap_or(&NONE)))
    }

    /// Checks the kinds, types and devices of the arguments of a backend's call.
    pub(super) fn check(&self, arguments: &[Value], dtype: DType, device: DynDevice) -> Result<()> {
        if arguments.len() > self.parameters.len() {
            let expected = format_args!("at most {} for {self}", self.parameters.len());
            return Err(Error::new(ErrorKind::Type, "arguments", expected, arguments.len()));
        }
        self.bind(arguments)
            .try_for_each(|(parameter, value)| parameter.check(value, dtype, device))
    }
}

impl Parameter {
    /// Its name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// What it takes.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// What is done with it.
    pub fn role(&self) -> Role {
        self.role
    }

    /// Whether it takes [`Value::None`], and may be left off the end.
    pub fn is_optional(&self) -> bool {
        self.is_optional
    }

    pub(super) fn access(&self) -> Access {
        if self.role == Role::Input { Access::Shared } else { Access::Mutable }
    }

    /// The type of its tensors on a backend for `dtype`.
    pub(crate) fn dtype(&self, dtype: DType) -> DType {
        match self.kind {
            Kind::AccTensor => dtype.accumulator(),
            Kind::IndexTensor => DType::I64,
            Kind::BoolTensor => DType::Bool,
            _ => dtype,
        }
    }

    fn check(&self, value: &Value, dtype: DType, device: DynDevice) -> Result<()> {
        let is_of_kind = match (self.kind, value) {
            (_, Value::None) => self.is_optional,
            (Kind::Object(_), Value::Object(object)) => self.object == Some(object.type_id),
            (
                Kind::Tensor | Kind::AccTensor | Kind::IndexTensor | Kind::BoolTensor,
                Value::Tensor(_),
            )
            | (Kind::List, Value::List(_))
            | (Kind::Bool, Value::Bool(_))
            | (Kind::Float, Value::Float(_) | Value::Int(_)) => true,
            _ => false,
        };
        if !is_of_kind {
            let got = format_args!("{value:?}");
            return Err(Error::new(ErrorKind::Type, self.name, self.kind, got));
        }
        for tensor in value.tensors() {
            if tensor.dtype() != self.dtype(dtype) {
                let expected = format_args!("the element type {}", self.dtype(dtype));
                return Err(Error::new(ErrorKind::Type, self.name, expected, tensor.dtype()));
            }
            if tensor.device() != device {
                let expected = format_args!("a tensor on {device}");
                let got = tensor.device();
                return Err(Error::new(ErrorKind::DeviceMismatch, self.name, expected, got));
            }
        }
        Ok(())
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tensor => "tensor",
            Self::AccTensor => "acc tensor",
            Self::IndexTensor => "index tensor",
            Self::BoolTensor => "bool tensor",
            Self::List => "list",
            Self::Object(name) => name,
            Self::Bool => "bool",
            Self::Float => "float",
        })
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = match self.role {
            Role::Input => "",
            Role::Output => "out ",
            Role::Update => "mut ",
        };
        write!(f, "{}{}: {role}{}", self.name, if self.is_optional { "?" } else { "" }, self.kind)
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parameters = Vec::from_iter(self.parameters.iter().map(Parameter::to_string));
        write!(f, "{}({})", self.name, parameters.join(", "))
    }
}
