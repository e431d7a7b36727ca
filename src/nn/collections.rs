//! The standard library's containers of modules are modules.

use super::module::Module;
use super::parts::{Parts, PartsMut};
use crate::backend::Backend;
use crate::element::Element;

impl<T: Element, D: Backend, M: Module<T, D>> Module<T, D> for Option<M> {
    fn list<'a>(&'a self, parts: &mut Parts<'a, T, D>) {
        if let Some(module) = self {
            parts.add("", module);
        }
    }

    fn list_mut<'a>(&'a mut self, parts: &mut PartsMut<'a, T, D>) {
        if let Some(module) = self {
            module.list_mut(parts);
        }
    }
}

impl<T: Element, D: Backend, M: Module<T, D> + ?Sized> Module<T, D> for Box<M> {
    fn list<'a>(&'a self, parts: &mut Parts<'a, T, D>) {
        M::list(self, parts);
    }

    fn list_mut<'a>(&'a mut self, parts: &mut PartsMut<'a, T, D>) {
        M::list_mut(self, parts);
    }

    fn type_name(&self) -> &'static str {
        M::type_name(self)
    }
}

macro_rules! numbered {
    ($list:ty $(, $len:ident)?) => {
        /// The modules are named by their positions, as in PyTorch's `ModuleList`.
        impl<T: Element, D: Backend, M: Module<T, D> $(, const $len: usize)?> Module<T, D> for $list {
            fn list<'a>(&'a self, parts: &mut Parts<'a, T, D>) {
                for (index, module) in self.iter().enumerate() {
                    parts.add(&index.to_string(), module);
                }
            }

            fn list_mut<'a>(&'a mut self, parts: &mut PartsMut<'a, T, D>) {
                for (index, module) in self.iter_mut().enumerate() {
                    parts.add(&index.to_string(), module);
                }
            }
        }
    };
}

numbered!(Vec<M>);
numbered!([M; N], N);

macro_rules! tuples {
    ($(($($M:ident $index:tt),*);)*) => {$(
        /// Several models as one, for [`Context::backward`](super::Context::backward) or an optimizer. They
        /// are named by their positions.
        impl<T: Element, D: Backend, $($M: Module<T, D> + ?Sized),*> Module<T, D> for ($(&mut $M,)*) {
            fn list<'a>(&'a self, _parts: &mut Parts<'a, T, D>) {
                $(_parts.add(stringify!($index), &*self.$index);)*
            }

            fn list_mut<'a>(&'a mut self, _parts: &mut PartsMut<'a, T, D>) {
                $(_parts.add(stringify!($index), &mut *self.$index);)*
            }
        }
    )*};
}

tuples! { (); (A 0, B 1); (A 0, B 1, C 2); }
