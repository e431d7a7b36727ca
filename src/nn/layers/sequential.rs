//! Layers in a row.

use std::fmt;

use super::chain::{self, Step};
use super::child::Child;
use super::fusion::{Fusing, Fusion};
use crate::backend::Backend;
use crate::device::Cpu;
use crate::element::Element;
use crate::error::Result;
use crate::nn::{Activation, Context, Key, Layer, Module, Parts, PartsMut};

/// Layers that each take the output of the one before, as in `torch.nn.Sequential`.
///
/// Between them, images are channels-last. An iterator of layers can be collected into one.
/// `Debug` prints each one's name, its type and the shapes of its parameters.
#[derive(Clone)]
#[must_use]
pub struct Sequential<T: Element, D: Backend = Cpu> {
    children: Vec<Child<T, D>>,
    key: Key,
}

impl<T: Element, D: Backend> Sequential<T, D> {
    /// No layers yet, which passes its input on.
    pub fn new() -> Self {
        Self { children: Vec::new(), key: Key::new() }
    }

    /// Adds a layer that is named by its position.
    pub fn then(self, layer: impl Layer<T, D> + Clone + 'static) -> Self {
        let position = self.children.len();
        self.named(position.to_string(), layer)
    }

    /// Adds a layer with a name.
    pub fn named(
        mut self,
        name: impl Into<String>,
        layer: impl Layer<T, D> + Clone + 'static,
    ) -> Self {
        self.children.push(Child::new(name, layer));
        self
    }

    /// The layers in order, with their names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &dyn Layer<T, D>)> {
        self.children.iter().map(|child| (child.name.as_str(), child.layer()))
    }

    /// The layer called `name`, to initialize, load or freeze alone. A dotted name, such as `layer4.1`,
    /// finds one in a `Sequential` or a `Residual` at any depth.
    pub fn get_mut(&mut self, name: &str) -> Option<&mut dyn Layer<T, D>> {
        let name = name.to_owned();
        let found = PartsMut::children(self, move |path, _| path == name);
        found.into_iter().next().map(|(_, child)| child.layer_mut())
    }

    pub(super) fn steps(&self) -> impl Iterator<Item = Step<'_, T, D>> {
        self.children.iter().map(Step::Child)
    }
}

impl<T: Element, D: Backend> Default for Sequential<T, D> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Element, D: Backend> fmt::Debug for Sequential<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sequential ")?;
        f.debug_set().entries(&self.children).finish()
    }
}

impl<T: Element, D: Backend, L: Layer<T, D> + Clone + 'static> FromIterator<L>
    for Sequential<T, D>
{
    fn from_iter<I: IntoIterator<Item = L>>(layers: I) -> Self {
        layers.into_iter().fold(Self::new(), Self::then)
    }
}

impl<T: Element, D: Backend> Module<T, D> for Sequential<T, D> {
    fn list<'a>(&'a self, parts: &mut Parts<'a, T, D>) {
        self.children.iter().for_each(|child| child.list(parts));
    }

    fn list_mut<'a>(&'a mut self, parts: &mut PartsMut<'a, T, D>) {
        self.children.iter_mut().for_each(|child| child.list_mut(parts));
    }
}

impl<T: Element, D: Backend> Layer<T, D> for Sequential<T, D> {
    passes_by_fusing!(self.key);
}

impl<T: Element, D: Backend> Fusing<T, D> for Sequential<T, D> {
    fn forward_fused(
        &self,
        x: Activation<T, D>,
        fusion: Fusion<T, D>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        chain::forward(self.steps(), x, fusion.is_inner, cx)
    }
}
