//! The arguments of dynamic calls.

use std::any::{Any, TypeId, type_name};
use std::fmt;
use std::sync::Arc;

use super::storage::Storage;
use super::tensor::DynTensor;
use crate::backend::Backend;
use crate::element::Storable;
use crate::tensor::Tensor;

/// An argument or a blob. A clone shares any tensors and any object.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Value {
    /// Stands for an optional argument that is left out.
    #[default]
    None,
    /// A tensor.
    Tensor(DynTensor),
    /// A list of tensors.
    List(Vec<DynTensor>),
    /// Anything else that can be borrowed, such as a [`Conv`](crate::Conv) with its options.
    Object(Object),
    /// A flag.
    Bool(bool),
    /// An integer, which is accepted where a number is.
    Int(i64),
    /// A number.
    Float(f64),
}

/// A shared value of any type, with a borrow flag of its own.
#[derive(Clone)]
pub struct Object {
    pub(super) storage: Arc<Storage>,
    pub(super) type_id: TypeId,
    type_name: &'static str,
}

impl Value {
    /// A new [`Object`] that holds `content`.
    pub fn object<X: Any + Send + Sync>(content: X) -> Self {
        let (type_id, type_name) = (TypeId::of::<X>(), type_name::<X>());
        Self::Object(Object { storage: Storage::new(content), type_id, type_name })
    }

    /// The tensor, if this is one.
    pub fn as_tensor(&self) -> Option<&DynTensor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    /// The tensor, or those of the list.
    pub(super) fn tensors(&self) -> &[DynTensor] {
        match self {
            Self::Tensor(tensor) => std::slice::from_ref(tensor),
            Self::List(tensors) => tensors,
            _ => &[],
        }
    }

    pub(super) fn tensors_mut(&mut self) -> &mut [DynTensor] {
        match self {
            Self::Tensor(tensor) => std::slice::from_mut(tensor),
            Self::List(tensors) => tensors,
            _ => &mut [],
        }
    }
}

impl Object {
    /// Whether it holds an `X`.
    pub fn is<X: Any>(&self) -> bool {
        self.type_id == TypeId::of::<X>()
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.type_name)
    }
}

macro_rules! conversions {
    ($($type:ty => $variant:ident),*) => {$(
        impl From<$type> for Value {
            fn from(content: $type) -> Self {
                Self::$variant(content)
            }
        }
    )*};
}

conversions!(DynTensor => Tensor, Vec<DynTensor> => List, bool => Bool, i64 => Int, f64 => Float);

impl From<&DynTensor> for Value {
    fn from(tensor: &DynTensor) -> Self {
        Self::Tensor(tensor.clone())
    }
}

impl<T: Storable, D: Backend> From<Tensor<T, D>> for Value {
    fn from(tensor: Tensor<T, D>) -> Self {
        Self::Tensor(tensor.into())
    }
}

impl<V: Into<Self>> From<Option<V>> for Value {
    fn from(content: Option<V>) -> Self {
        content.map_or(Self::None, Into::into)
    }
}
