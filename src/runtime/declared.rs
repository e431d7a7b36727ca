//! Turns one declaration of an operation into its signature and its typed implementation.

use std::any::TypeId;

use super::entry::{Entry, Lent};
use super::signature::{Kind, Role};
use super::value::Value;
use crate::backend::{Backend, OnDevice};
use crate::element::Element;
use crate::error::Result;
use crate::op::operators;
use crate::tensor::{Raw, RawMut, View};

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
    IndexIn: IndexTensor, Input, read -> View<'a, i64, D>;
    IndexOut: IndexTensor, Output, write -> Lent<'a, i64, D>;
    BoolIn: BoolTensor, Input, read -> View<'a, bool, D>;
    BoolOut: BoolTensor, Output, write -> Lent<'a, bool, D>;
    ListIn: List, Input, read_list -> Vec<View<'a, T, D>>;
    ListMut: List, Update, write_list -> Vec<Lent<'a, T, D>>;
}

/// A tensor that is declared as `X` is, and is taken as a raw view.
pub(super) struct Erased<X>(X);

macro_rules! erased {
    ($($($marker:ident)|* => $method:ident -> $view:ident;)*) => {$($(
        impl Declared for Erased<$marker> {
            const KIND: Kind = $marker::KIND;
            const ROLE: Role = $marker::ROLE;
            type Typed<'a, T: Element, D: Backend> = OnDevice<$view<'a>, D>;

            fn take<'a, T: Element, D: Backend>(entry: &'a Entry) -> Result<Self::Typed<'a, T, D>> {
                entry.$method()
            }
        }
    )*)*};
}

erased! {
    In | AccIn | IndexIn | BoolIn => read_raw -> Raw;
    Out | AccOut | IndexOut | BoolOut | Mut => write_raw -> RawMut;
}

macro_rules! plain {
    ($($type:ty: $kind:expr, $object:expr, |$entry:ident| $take:expr;)*) => {$(
        impl Declared for $type {
            const KIND: Kind = $kind;
            const OBJECT: Option<TypeId> = $object;
            type Typed<'a, T: Element, D: Backend> = Self;

            fn take<'a, T: Element, D: Backend>($entry: &'a Entry) -> Result<Self::Typed<'a, T, D>> {
                $take
            }
        }
    )*};
}

macro_rules! descriptors {
    ($($_name:ident: $type:ident $({ $($_row:tt)* })?,)*) => {
        plain! {$(
            crate::$type: Kind::Object(stringify!($type)), Some(TypeId::of::<Self>()),
                |entry| entry.object().copied();
        )*}
    };
}

descriptors!(conv: Conv, linear: Linear, activation: Nonlinearity,);
operators!(descriptors);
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

/// The signatures of some rows.
///
/// A row is `operation.pass(parameters) body`. A parameter is `name: Declared`, and an output adds
/// `= rule` for its layout in a net. Before the rows comes the name of the bodies' plan cache.
macro_rules! signatures {
    ($cache:ident; $($operation:ident.$pass:ident($($name:ident: $type:ty $(= $rule:expr)?),* $(,)?) $body:block)*) => {
        vec![$(Signature {
            name: concat!(stringify!($operation), ".", stringify!($pass)),
            operation: stringify!($operation),
            pass: stringify!($pass),
            parameters: const { &[$(Parameter {
                name: stringify!($name),
                kind: <$type>::KIND,
                role: <$type>::ROLE,
                is_optional: <$type>::IS_OPTIONAL,
                object: <$type>::OBJECT,
                rule: signatures!(@rule $($rule)?),
            }),*] },
        }),*]
    };
    (@rule) => { None };
    (@rule $rule:expr) => { Some($rule) };
}

/// The bodies of the same rows, for the types `T` and `D` that are in scope.
macro_rules! bodies {
    ($cache:ident; $($operation:ident.$pass:ident($($name:ident: $type:ty $(= $rule:expr)?),* $(,)?) $body:block)*) => {
        vec![$((|entries, $cache| {
            let [$($name),*] = entries else { unreachable!("each parameter has one") };
            $(let mut $name = <$type as Declared>::take::<T, D>($name)?;)*
            $body
        }) as Body),*]
    };
}
pub(super) use {bodies, signatures};
