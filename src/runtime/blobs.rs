//! The values of a workspace, by name.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Mutex;

use super::op::Operand;
use super::tensor::DynTensor;
use super::value::Value;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::lock;

/// The lock is never held while an operation or a destructor runs.
#[derive(Default)]
pub(super) struct Blobs(Mutex<BTreeMap<String, Value>>);

impl Blobs {
    pub fn find(&self, name: &str) -> Option<Value> {
        lock(&self.0).get(name).cloned()
    }

    pub fn get(&self, name: &str) -> Result<Value> {
        let missing = || {
            Error::new(
                ErrorKind::NotFound,
                "blob",
                "one that has been fed or computed",
                format_args!("{name:?}"),
            )
        };
        self.find(name).ok_or_else(missing)
    }

    /// Returns the value that it replaces.
    pub fn insert(&self, name: &str, value: Value) -> Option<Value> {
        lock(&self.0).insert(name.into(), value)
    }

    pub fn remove(&self, name: &str) -> Option<Value> {
        lock(&self.0).remove(name)
    }

    pub fn clear(&self) {
        let _removed = mem::take(&mut *lock(&self.0));
    }

    pub fn names(&self) -> Vec<String> {
        lock(&self.0).keys().cloned().collect()
    }

    /// Those of the `names` that there are, with tensors that have no memory.
    pub fn dry<'a>(&self, names: impl Iterator<Item = &'a String>) -> Result<Self> {
        let mut found =
            BTreeMap::from_iter(names.filter_map(|name| Some((name.clone(), self.find(name)?))));
        for tensor in found.values_mut().flat_map(Value::tensors_mut) {
            *tensor = DynTensor::dry(tensor.dtype(), tensor.device(), *tensor.layout())?;
        }
        Ok(Self(Mutex::new(found)))
    }

    /// What an operand stands for.
    pub fn value(&self, parameter: &'static str, operand: &Operand) -> Result<Value> {
        let tensor = |name: &String| match self.get(name)? {
            Value::Tensor(tensor) => Ok(tensor),
            other => {
                Err(Error::new(ErrorKind::Type, parameter, "tensors", format_args!("{other:?}")))
            }
        };
        match operand {
            Operand::Blob(name) => self.get(name),
            Operand::Blobs(names) => {
                names.iter().map(tensor).collect::<Result<_>>().map(Value::List)
            }
            Operand::Constant(value) => Ok(value.clone()),
        }
    }
}
