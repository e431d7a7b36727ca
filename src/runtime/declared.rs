//! Turns one declaration of an operation into its signature and its typed implementation.

use std::any::TypeId;

use super::entry::{Entry, Lent};
use super::signature::{Kind, Role};
use super::value::Value;
use crate::backend::Backend;
use crate::element::Element;
use crate::error::Result;
use crate::op::{Add, AvgPool, BatchNorm, Conv, Linear, MaxPool, Unfold};
use crate::tensor::View;

/// What a parameter may be declared as.
pub(super) trait Declared {
    const KIND: Kind;
    const ROLE: Role = Role::Input;
    const IS_OPTIONAL: bool = false;
    const OBJECT: Option<TypeId> = None;

    /// What the operation's body gets.
    type Typed<'a, T: Element, D: Backend>;

    /// The argument has been checked against the constants.
    fn take<'a, T: Element, D: Backend>(entry: &'a Entry) -> Result<Self::Typed<'a, T, D>>;
}

macro_rules! tensors {
    ($($marker:ident: $kind:ident, $role:ident, $method:ident -> $typed:ty;)*) => {$(
        pub(super) struct $marker;

        impl Declared for $marker {
            const KIND: Kind = Kind::$kind;
            const ROLE: Role = Role::$role;
            type Typed<'a, T: Element, D: Backend> = $typed;

            #[inline(always)]
            fn take<'a, T: Element, D: Backend>(entry: &'a Entry) -> Result<$typed> {
                entry.$method()
            }
        }
    )*};
}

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
    ($($type:ident: $kind:expr, $object:expr, |$entry:ident| $take:expr;)*) => {$(
        impl Declared for $type {
            const KIND: Kind = $kind;
            const OBJECT: Option<TypeId> = $object;
            type Typed<'a, T: Element, D: Backend> = Self;

            fn take<'a, T: Element, D: Backend>($entry: &'a Entry) -> Result<Self::Typed<'a, T, D>> {
                $take
            }
        }
    )*};
    ($($type:ident),*) => {
        plain! {$(
            $type: Kind::Object(stringify!($type)), Some(TypeId::of::<$type>()),
                |entry| entry.object().copied();
        )*}
    };
}

plain!(Add, AvgPool, BatchNorm, Conv, Linear, MaxPool, Unfold);
plain! {
    bool: Kind::Bool, None, |entry| Ok(matches!(entry.value, Value::Bool(true)));
    f64: Kind::Float, None, |entry| Ok(match *entry.value {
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

    #[inline(always)]
    fn take<'a, T: Element, D: Backend>(entry: &'a Entry) -> Result<Self::Typed<'a, T, D>> {
        Ok(if matches!(entry.value, Value::None) { None } else { Some(X::take(entry)?) })
    }
}

/// Defines `SIGNATURES` and, in the same order, `Stock::PASSES`.
///
/// A pass is `operation.pass(parameters) body`. A parameter is `name: Declared`, and an output adds
/// `= rule` for its layout in a net. The first name given is that of the body's [`PlanCache`].
///
/// [`PlanCache`]: super::plan_cache::Kept
macro_rules! operations {
    ($cache:ident; $($operation:ident.$pass:ident($($name:ident: $type:ty $(= $rule:expr)?),* $(,)?) $body:block)*) => {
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
            pub(super) const PASSES: &[Pass] = &[$(|entries, $cache| {
                let [$($name),*] = entries else { unreachable!("each parameter has one") };
                $(let mut $name = <$type as Declared>::take::<T, D>($name)?;)*
                $body
            }),*];
        }
    };
    (@rule) => { None };
    (@rule $rule:expr) => { Some($rule) };
}
pub(super) use operations;
