//! A layer of any type, with its name in a container.

use std::fmt;

use crate::backend::Backend;
use crate::element::Element;
use crate::nn::{Key, Layer, Module, Parts, PartsMut};

pub(in crate::nn) struct Child<T: Element, D: Backend> {
    pub name: String,
    pub key: Key,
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
        Self { name: self.name.clone(), key: Key::new(), layer: self.layer.boxed_clone() }
    }
}

impl<T: Element, D: Backend> Child<T, D> {
    pub fn new<L: Layer<T, D> + Clone + 'static>(name: impl Into<String>, layer: L) -> Self {
        Self { name: name.into(), key: Key::new(), layer: Box::new(layer) }
    }

    pub fn layer(&self) -> &dyn Layer<T, D> {
        &*self.layer
    }

    pub fn layer_mut(&mut self) -> &mut dyn Layer<T, D> {
        &mut *self.layer
    }

    /// Whether it is not one of this crate's layers.
    pub fn is_users(&self) -> bool {
        self.layer.pass_key().is_none()
    }

    /// Whether it has a trainable parameter.
    pub fn learns(&self) -> bool {
        self.layer.parameters().iter().any(|(_, parameter)| parameter.is_trainable())
    }
}

impl<T: Element, D: Backend> Module<T, D> for Child<T, D> {
    fn list<'a>(&'a self, parts: &mut Parts<'a, T, D>) {
        parts.add(&self.name, &self.layer);
    }

    fn list_mut<'a>(&'a mut self, parts: &mut PartsMut<'a, T, D>) {
        parts.add_child(self);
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
