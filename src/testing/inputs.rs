//! What a pass computes, and the tensors that it reads.

use std::ops::Index;

use super::array::Array;
use crate::{Cpu, Device, Element, TensorRef, View};

/// The one tensor that a call computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pass {
    /// `y`.
    Forward,
    /// The gradient of `x`.
    InputGradient,
    /// The gradient of `weight`.
    WeightGradient,
    /// The gradient of `bias`.
    BiasGradient,
}

impl Pass {
    pub(crate) const ALL: [Self; 4] =
        [Self::Forward, Self::InputGradient, Self::WeightGradient, Self::BiasGradient];

    /// The name of the input that the result is the gradient of.
    pub(crate) fn variable(self) -> Option<&'static str> {
        [None, Some("x"), Some("weight"), Some("bias")][self as usize]
    }

    pub(crate) fn result_name(self) -> &'static str {
        ["y", "dx", "dweight", "dbias"][self as usize]
    }
}

/// The tensors that a pass reads, by name: those that the [`Case`](super::Case) lists, and `"dy"`
/// for a gradient.
///
/// `inputs["x"]` panics if there is no such tensor.
#[derive(Clone, Debug)]
pub struct Inputs<'a, T: Element, D: Device = Cpu>(pub(crate) Vec<(&'static str, View<'a, T, D>)>);

impl<'a, T: Element> Inputs<'a, T> {
    /// The given tensors.
    pub fn new(tensors: impl IntoIterator<Item = (&'static str, View<'a, T>)>) -> Self {
        Self(tensors.into_iter().collect())
    }

    pub(crate) fn arrays(&self) -> Arrays {
        Arrays(self.0.iter().map(|(name, view)| (*name, Array::of(view))).collect())
    }
}

impl<T: Element, D: Device> Inputs<'_, T, D> {
    /// The tensor of this name, if there is one.
    pub fn get(&self, name: &str) -> Option<&TensorRef<T, D>> {
        find(&self.0, name).map(|view| &**view)
    }
}

impl<T: Element, D: Device> Index<&str> for Inputs<'_, T, D> {
    type Output = TensorRef<T, D>;

    #[track_caller]
    fn index(&self, name: &str) -> &Self::Output {
        let names = || Vec::from_iter(self.0.iter().map(|(name, _)| name));
        let Some(tensor) = self.get(name) else { panic!("no {name:?} among {:?}", names()) };
        tensor
    }
}

/// The values of some [`Inputs`], for the reference.
pub(crate) struct Arrays(pub Vec<(&'static str, Array)>);

impl Arrays {
    pub fn get(&self, name: &str) -> Option<&Array> {
        find(&self.0, name)
    }
}

impl Index<&str> for Arrays {
    type Output = Array;

    fn index(&self, name: &str) -> &Array {
        self.get(name).expect("the inputs were checked against the case")
    }
}

pub(crate) fn find<'a, V>(named: &'a [(&'static str, V)], name: &str) -> Option<&'a V> {
    named.iter().find(|(known, _)| *known == name).map(|(_, value)| value)
}
