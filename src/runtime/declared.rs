//! Turns one declaration of an operation into its signature and its typed implementation.

use std::any::TypeId;

use super::borrow::{Exclusive, MultiBorrow};
use super::signature::{Kind, Role};
use super::value::Value;
use crate::element::Element;
use crate::error::Result;
use crate::op::{Add, AvgPool, BatchNorm, Conv, Linear, MaxPool, Unfold};
use crate::plan::Backend;
use crate::tensor::{View, ViewMut};

/// What a parameter may be declared as.
pub(super) trait Declared {
    const KIND: Kind;
    const ROLE: Role = Role::Input;
    const IS_OPTIONAL: bool = false;
    const OBJECT: Option<TypeId> = None;

    /// What the operation's body gets.
    type Typed<'a, T: Element, D: Backend>;

    /// The argument has been checked against the constants.
    fn take<'a, T: Element, D: Backend>(
        borrow: &'a MultiBorrow,
        name: &str,
    ) -> Result<Self::Typed<'a, T, D>>;
}

macro_rules! tensors {
    ($($marker:ident: $kind:ident, $role:ident, $method:ident -> $typed:ty;)*) => {$(
        pub(super) struct $marker;

        impl Declared for $marker {
            const KIND: Kind = Kind::$kind;
            const ROLE: Role = Role::$role;
            type Typed<'a, T: Element, D: Backend> = $typed;

            fn take<'a, T: Element, D: Backend>(borrow: &'a MultiBorrow, name: &str) -> Result<$typed> {
                borrow.$method(name)
            }
        }
    )*};
}

pub(super) type Lent<'a, T, D> = Exclusive<'a, ViewMut<'a, T, D>>;

tensors! {
    In: Tensor, Input, read -> View<'a, T, D>;
    Out: Tensor, Output, write -> Lent<'a, T, D>;
    Mut: Tensor, Update, write -> Lent<'a, T, D>;
    AccIn: AccTensor, Input, read -> View<'a, T::Acc, D>;
    AccOut: AccTensor, Output, write -> Lent<'a, T::Acc, D>;
    AccMut: AccTensor, Update, write -> Lent<'a, T::Acc, D>;
    ListIn: List, Input, read_list -> Vec<View<'a, T, D>>;
    ListMut: List, Update, write_list -> Vec<Lent<'a, T, D>>;
}

macro_rules! plain {
    ($($type:ident: $kind:expr, $object:expr, |$borrow:ident, $name:ident| $take:expr;)*) => {$(
        impl Declared for $type {
            const KIND: Kind = $kind;
            const OBJECT: Option<TypeId> = $object;
            type Typed<'a, T: Element, D: Backend> = Self;

            fn take<'a, T: Element, D: Backend>($borrow: &'a MultiBorrow, $name: &str) -> Result<Self::Typed<'a, T, D>> {
                $take
            }
        }
    )*};
    ($($type:ident),*) => {
        plain! {$(
            $type: Kind::Object(stringify!($type)), Some(TypeId::of::<$type>()),
                |borrow, name| borrow.object(name).copied();
        )*}
    };
}

plain!(Add, AvgPool, BatchNorm, Conv, Linear, MaxPool, Unfold);
plain! {
    bool: Kind::Bool, None, |borrow, name| Ok(matches!(borrow.value(name)?, Value::Bool(true)));
    f64: Kind::Float, None, |borrow, name| Ok(match *borrow.value(name)? {
        Value::Int(number) => number as f64,
        Value::Float(number) => number,
        _ => unreachable!("the kind was checked"),
    });
}

impl<X: Declared> Declared for Option<X> {
    const KIND: Kind = X::KIND;
    const ROLE: Role = X::ROLE;
    const IS_OPTIONAL: bool = true;
    const OBJECT: Option<TypeId> = X::OBJECT;
    type Typed<'a, T: Element, D: Backend> = Option<X::Typed<'a, T, D>>;

    fn take<'a, T: Element, D: Backend>(
        borrow: &'a MultiBorrow,
        name: &str,
    ) -> Result<Self::Typed<'a, T, D>> {
        let is_given = !matches!(borrow.value(name)?, Value::None);
        is_given.then(|| X::take(borrow, name)).transpose()
    }
}

/// Defines `SIGNATURES` and, in the same order, `Stock::PASSES`.
///
/// A pass is `operation.pass(parameters) body`. A parameter is `name: Declared`, and an output adds
/// `= rule` for its layout in a net. The first name given is that of the body's [`Kept`].
///
/// [`Kept`]: super::kept::Kept
macro_rules! operations {
    ($kept:ident; $($operation:ident.$pass:ident($($name:ident: $type:ty $(= $rule:expr)?),* $(,)?) $body:block)*) => {
        pub(super) static SIGNATURES: &[Signature] = &[$(Signature {
            name: concat!(stringify!($operation), ".", stringify!($pass)),
            operation: stringify!($operation),
            pass: stringify!($pass),
            parameters: &[$(Parameter {
                name: stringify!($name),
                kind: <$type>::KIND,
                role: <$type>::ROLE,
                is_optional: <$type>::IS_OPTIONAL,
                object: <$type>::OBJECT,
                rule: operations!(@rule $($rule)?),
            }),*],
        }),*];

        impl<T: Element, D: Backend> Stock<T, D> {
            #[allow(unused_mut, unused_variables, reason = "bodies differ in what they need")]
            pub(super) const PASSES: &[Pass] = &[$(|borrow, $kept| {
                $(let mut $name = <$type as Declared>::take::<T, D>(borrow, stringify!($name))?;)*
                $body
            }),*];
        }
    };
    (@rule) => { None };
    (@rule $rule:expr) => { Some($rule) };
}
pub(super) use operations;
