//! A layer of any type, with its name in a container.

use std::fmt;

use crate::backend::Backend;
use crate::element::Element;
use crate::error::Result;
use crate::nn::{Activation, Context, Layer, Module, Parts, PartsMut};

pub(super) struct Child<T: Element, D: Backend> {
    pub name: String,
    layer: Box<dyn CloneLayer<T, D>>,
}

trait CloneLayer<T: Element, D: Backend>: Layer<T, D> {
    fn boxed_clone(&self) -> Box<dyn CloneLayer<T, D>>;
}

impl<T: Element, D: Backend, L: Layer<T, D> + Clone + 'static> CloneLayer<T, D> for L {
    fn boxed_clone(&self) -> Box<dyn CloneLayer<T, D>> {
        Box::new(self.clone())
    }
}

impl<T: Element, D: Backend> Clone for Child<T, D> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), layer: self.layer.boxed_clone() }
    }
}

impl<T: Element, D: Backend> Child<T, D> {
    pub fn new<L: Layer<T, D> + Clone + 'static>(name: impl Into<String>, layer: L) -> Self {
        Self { name: name.into(), layer: Box::new(layer) }
    }

    pub fn layer(&self) -> &dyn Layer<T, D> {
        &*self.layer
    }

    pub fn layer_mut(&mut self) -> &mut dyn Layer<T, D> {
        &mut *self.layer
    }

    /// Whether it has a trainable parameter.
    pub fn learns(&self) -> bool {
        self.layer.parameters().iter().any(|(_, parameter)| parameter.is_trainable())
    }
}

/// Takes `dy` back through children that ran in a row.
pub(super) fn backward<T: Element, D: Backend>(
    children: &mut [Child<T, D>],
    dy: Activation<T, D>,
    cx: &mut Context<T, D>,
) -> Result<Activation<T, D>> {
    children.iter_mut().rev().try_fold(dy, |dy, Child { name, layer }| {
        layer.backward(dy, cx).map_err(|error| error.within(name))
    })
}

/// The same, but only as far as the first that has a trainable parameter.
pub(super) fn backward_params<T: Element, D: Backend>(
    children: &mut [Child<T, D>],
    dy: Activation<T, D>,
    cx: &mut Context<T, D>,
) -> Result<()> {
    let frozen = children.iter().take_while(|child| !child.learns()).count();
    let [first, rest @ ..] = &mut children[frozen..] else { return Ok(()) };
    let dy = backward(rest, dy, cx)?;
    first.layer.backward_params(dy, cx).map_err(|error| error.within(&first.name))
}

impl<T: Element, D: Backend> Module<T, D> for Child<T, D> {
    fn list<'a>(&'a self, parts: &mut Parts<'a, T, D>) {
        parts.add(&self.name, &self.layer);
    }

    fn list_mut<'a>(&'a mut self, parts: &mut PartsMut<'a, T, D>) {
        parts.add(&self.name, &mut self.layer);
    }
}

/// A layer need not be `Debug`, so this prints what is known of any: its type and its parameters.
impl<T: Element, D: Backend> fmt::Debug for Child<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.layer.type_name().split('<').next().unwrap_or_default();
        write!(f, "{:?}: ", self.name)?;
        let mut fields = f.debug_struct(path.rsplit("::").next().unwrap_or_default());
        for (name, parameter) in self.layer.parameters() {
            match parameter.layout() {
                Ok(layout) => fields.field(&name, &format_args!("{:?}", layout.shape())),
                Err(error) => fields.field(&name, &format_args!("{error}")),
            };
        }
        fields.finish()
    }
}
