//! The steps of nets, and what the model knows of their results.

use std::collections::BTreeMap;

use arbitrary::{Result, Unstructured};
use monokern::runtime::{DynBackend, Kind, Op, Role, Value};
use monokern::{Add, AvgPool, BatchNorm, Conv, LayerNorm, Linear, MaxPool, Unfold};
use monokern_fuzz::{rarely, several};

use crate::contents::Contents;

pub type Name = &'static str;

pub fn blob_name(u: &mut Unstructured) -> Result<Name> {
    u.choose(&["p", "q", "r", "s", "t", "u"]).copied()
}

#[derive(Clone, Debug)]
pub enum Step {
    Add {
        a: Name,
        b: Name,
        y: Name,
    },
    AddInPlace {
        a: Name,
        b: Name,
    },
    Flatten {
        x: Name,
        y: Name,
    },
    /// Any pass with any operands. The model knows only which blobs it may write.
    Opaque {
        op: Op,
        written: Vec<Name>,
    },
}

impl Step {
    pub fn draw(u: &mut Unstructured) -> Result<Self> {
        Ok(match u.int_in_range(0..=5)? {
            0 => Self::Add { a: blob_name(u)?, b: blob_name(u)?, y: blob_name(u)? },
            1 => Self::AddInPlace { a: blob_name(u)?, b: blob_name(u)? },
            2 => Self::Flatten { x: blob_name(u)?, y: blob_name(u)? },
            _ => opaque(u)?,
        })
    }

    pub fn op(&self) -> Op {
        match *self {
            Self::Add { a, b, y } => Op::new("add.forward").blob("a", a).blob("b", b).blob("y", y),
            Self::AddInPlace { a, b } => Op::new("add.forward_in_place").blob("a", a).blob("b", b),
            Self::Flatten { x, y } => Op::new("flatten.forward").blob("x", x).blob("y", y),
            Self::Opaque { ref op, .. } => op.clone(),
        }
    }

    pub fn written(&self) -> &[Name] {
        match self {
            Self::Add { y, .. } | Self::AddInPlace { a: y, .. } | Self::Flatten { y, .. } => {
                std::slice::from_ref(y)
            }
            Self::Opaque { written, .. } => written,
        }
    }

    /// What a step that is not opaque writes, or `None` if it must be refused.
    pub fn result(&self, blobs: &BTreeMap<Name, Contents>) -> Option<Contents> {
        match *self {
            Self::Add { a, b, y } if y != a && y != b => blobs.get(a)?.plus(blobs.get(b)?),
            Self::AddInPlace { a, b } => {
                let sum = blobs.get(a)?.plus(blobs.get(b)?)?;
                (a != b || sum.values.is_empty()).then_some(sum)
            }
            Self::Flatten { x, y } if y != x => {
                let x = blobs.get(x)?;
                let (&batch, rest) = x.shape.split_first()?;
                Some(Contents { shape: vec![batch, rest.iter().product()], ..x.clone() })
            }
            _ => None,
        }
    }
}

fn opaque(u: &mut Unstructured) -> Result<Step> {
    let signature = u.choose(DynBackend::named("cpu.f32").unwrap().operations())?;
    let (mut op, mut written) = (Op::new(signature.name()), Vec::new());
    for parameter in signature.parameters() {
        if rarely(u, if parameter.is_optional() { 2 } else { 32 })? {
            continue;
        }
        let (name, mut blobs) = (parameter.name(), Vec::new());
        let kind =
            if rarely(u, 32)? { u.choose(signature.parameters())? } else { parameter }.kind();
        op = match kind {
            Kind::Bool => op.constant(name, u.arbitrary::<bool>()?),
            Kind::Float => op.constant(name, u.arbitrary::<f64>()?),
            Kind::Object(descriptor) => op.constant(name, options(u, descriptor)?),
            Kind::List => {
                let len = u.int_in_range(0..=2)?;
                blobs = several(u, len, blob_name)?;
                op.blobs(name, blobs.clone())
            }
            _ => {
                blobs.push(blob_name(u)?);
                op.blob(name, blobs[0])
            }
        };
        if parameter.role() != Role::Input {
            written.extend(blobs);
        }
    }
    Ok(Step::Opaque { op, written })
}

fn options(u: &mut Unstructured, descriptor: &str) -> Result<Value> {
    let mut size = || u.choose(&[1usize, 2, 0]).copied();
    let (kernel, stride, padding) = (size()?, size()?, usize::from(size()? == 2));
    Ok(match descriptor {
        "Conv" => {
            let conv = Conv::new().groups(kernel).stride(stride).padding(padding);
            Value::object(conv.transposed(u.arbitrary()?))
        }
        "AvgPool" => Value::object(AvgPool::new(kernel).stride(stride).padding(padding)),
        "MaxPool" => Value::object(MaxPool::new(kernel).stride(stride).padding(padding)),
        "Unfold" => Value::object(Unfold::new(kernel).stride(stride).padding(padding)),
        "BatchNorm" => Value::object(BatchNorm::new().momentum(u.arbitrary()?)),
        "LayerNorm" => Value::object(LayerNorm::new().axes(kernel)),
        "Linear" => Value::object(Linear::new()),
        _ => Value::object(Add::new()),
    })
}
