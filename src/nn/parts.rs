//! The leaves of a module tree, each with its dotted name.

use std::borrow::Cow;
use std::fmt;

use super::key::Key;
use super::layers::Child;
use super::mode::Mode;
use super::module::Module;
use super::parameter::Parameter;
use crate::backend::Backend;
use crate::device::Cpu;
use crate::element::Element;

/// The list to which [`Module::list`] adds a module's children.
#[derive(Debug)]
pub struct Parts<'a, T: Element, D: Backend = Cpu> {
    leaves: Leaves<Part<'a, T, D>>,
    /// Only [`user_types`](Self::user_types) collects them.
    user_types: Option<Vec<(String, &'static str)>>,
}

/// The list to which [`Module::list_mut`] adds a module's children.
pub struct PartsMut<'a, T: Element, D: Backend = Cpu>(
    Leaves<PartMut<'a, T, D>>,
    Option<Sought<'a, T, D>>,
);

/// Says, by its dotted name and itself, whether a container's child is a leaf.
type Sought<'a, T, D> = Box<dyn Fn(&str, &Child<T, D>) -> bool + 'a>;

impl<T: Element, D: Backend> fmt::Debug for PartsMut<'_, T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub(super) enum Part<'a, T: Element, D: Backend> {
    /// One that is behind a lock is a clone.
    Parameter(Cow<'a, Parameter<T, D>>),
    Count(i64),
}

pub(super) enum PartMut<'a, T: Element, D: Backend> {
    Parameter(&'a mut Parameter<T, D>),
    Count(&'a mut i64),
    Mode(&'a mut Mode),
    /// Only [`PartsMut::children`] lists them.
    Child(&'a mut Child<T, D>),
}

struct Leaves<P> {
    /// The name of the module that is being listed.
    path: String,
    found: Vec<(String, P)>,
}

impl<P> Leaves<P> {
    fn new() -> Self {
        Self { path: String::new(), found: Vec::new() }
    }

    /// Goes down to the child `name`, and returns the length of its parent's path.
    fn enter(&mut self, name: &str) -> usize {
        let parent = self.path.len();
        if parent > 0 && !name.is_empty() {
            self.path.push('.');
        }
        self.path.push_str(name);
        parent
    }

    fn push(&mut self, name: &str, part: P) {
        let parent = self.enter(name);
        self.found.push((self.path.clone(), part));
        self.path.truncate(parent);
    }
}

impl<P> fmt::Debug for Leaves<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.found.iter().map(|(name, _)| name)).finish()
    }
}

impl<'a, T: Element, D: Backend> Parts<'a, T, D> {
    /// Adds a child. With an empty name, its parts are named as if they were its parent's.
    pub fn add(&mut self, name: &str, child: &'a (impl Module<T, D> + ?Sized)) {
        let parent = self.leaves.enter(name);
        if self.visit(child.type_name()) {
            child.list(self);
        }
        self.leaves.path.truncate(parent);
    }

    pub(super) fn push(&mut self, name: &str, part: Part<'a, T, D>) {
        self.leaves.push(name, part);
    }

    pub(super) fn of(module: &'a (impl Module<T, D> + ?Sized)) -> Vec<(String, Part<'a, T, D>)> {
        let mut parts = Self { leaves: Leaves::new(), user_types: None };
        module.list(&mut parts);
        parts.leaves.found
    }

    /// The user's own types within `module`, but not within one of this crate's containers. Each
    /// comes with the first name that it has there.
    pub(super) fn user_types(
        module: &'a (impl Module<T, D> + ?Sized),
    ) -> Vec<(String, &'static str)> {
        let mut parts = Self { leaves: Leaves::new(), user_types: Some(Vec::new()) };
        module.list(&mut parts);
        parts.user_types.unwrap_or_default()
    }

    /// Notes the type of the module that is being listed, and says whether to go into it.
    fn visit(&mut self, type_name: &'static str) -> bool {
        let Some(types) = &mut self.user_types else { return true };
        let is_ours = type_name.starts_with("monokern::");
        let is_collection = ["alloc::", "core::", "["].iter().any(|it| type_name.starts_with(it));
        if !is_ours && !is_collection && types.iter().all(|(_, known)| *known != type_name) {
            types.push((self.leaves.path.clone(), type_name));
        }
        !is_ours
    }
}

impl<'a, T: Element, D: Backend> PartsMut<'a, T, D> {
    /// Adds a child. With an empty name, its parts are named as if they were its parent's.
    pub fn add(&mut self, name: &str, child: &'a mut (impl Module<T, D> + ?Sized)) {
        let parent = self.0.enter(name);
        child.list_mut(self);
        self.0.path.truncate(parent);
    }

    pub(super) fn push(&mut self, name: &str, part: PartMut<'a, T, D>) {
        self.0.push(name, part);
    }

    pub(super) fn of(
        module: &'a mut (impl Module<T, D> + ?Sized),
    ) -> Vec<(String, PartMut<'a, T, D>)> {
        let mut parts = Self(Leaves::new(), None);
        module.list_mut(&mut parts);
        parts.0.found
    }

    /// The outermost children of containers that are `sought`.
    pub(super) fn children(
        module: &'a mut (impl Module<T, D> + ?Sized),
        sought: impl Fn(&str, &Child<T, D>) -> bool + 'a,
    ) -> Vec<(String, &'a mut Child<T, D>)> {
        let mut parts = Self(Leaves::new(), Some(Box::new(sought)));
        module.list_mut(&mut parts);
        let children = parts.0.found.into_iter().filter_map(|(name, part)| match part {
            PartMut::Child(child) => Some((name, child)),
            _ => None,
        });
        children.collect()
    }

    pub(super) fn add_child(&mut self, child: &'a mut Child<T, D>) {
        let parent = self.0.enter(&child.name);
        match self.1.as_ref().is_some_and(|sought| sought(&self.0.path, child)) {
            true => self.push("", PartMut::Child(child)),
            false => child.layer_mut().list_mut(self),
        }
        self.0.path.truncate(parent);
    }
}

impl<T: Element, D: Backend> Module<T, D> for Parameter<T, D> {
    fn list<'a>(&'a self, parts: &mut Parts<'a, T, D>) {
        parts.push("", Part::Parameter(Cow::Borrowed(self)));
    }

    fn list_mut<'a>(&'a mut self, parts: &mut PartsMut<'a, T, D>) {
        parts.push("", PartMut::Parameter(self));
    }
}

impl<T: Element, D: Backend> Module<T, D> for Mode {
    fn list<'a>(&'a self, _: &mut Parts<'a, T, D>) {}

    fn list_mut<'a>(&'a mut self, parts: &mut PartsMut<'a, T, D>) {
        parts.push("", PartMut::Mode(self));
    }
}

/// A key has no parts. This spares its field a `#[module(skip)]`.
impl<T: Element, D: Backend> Module<T, D> for Key {
    fn list<'a>(&'a self, _: &mut Parts<'a, T, D>) {}

    fn list_mut<'a>(&'a mut self, _: &mut PartsMut<'a, T, D>) {}
}
