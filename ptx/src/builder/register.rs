//! Typed registers, and what may stand in their place.

use std::fmt::{self, Display};
use std::marker::PhantomData;

use super::entry::new_register;

/// A type that a register holds.
pub trait Value: Copy + Default + 'static {
    /// What its registers are called.
    const REGISTER: &str;
    /// The PTX type by which it is declared and moved.
    const TYPE: &str;

    /// The value as PTX writes a constant.
    fn literal(self) -> String;
}

macro_rules! value {
    ($type:ty, $register:literal, $ptx:literal, |$value:ident| $literal:expr) => {
        impl Value for $type {
            const REGISTER: &str = $register;
            const TYPE: &str = $ptx;

            fn literal(self) -> String {
                let $value = self;
                $literal
            }
        }
    };
}
pub(super) use value;

value!(bool, "p", "pred", |value| u8::from(value).to_string());
value!(u32, "r", "b32", |value| value.to_string());
value!(u64, "l", "b64", |value| value.to_string());
value!(f32, "f", "f32", |value| format!("0f{:08X}", value.to_bits()));
value!(f64, "d", "f64", |value| format!("0d{:016X}", value.to_bits()));

/// A register that holds a `T` in each thread. A copy names the same register.
#[derive(Clone, Copy, Debug)]
pub struct Reg<T>(u32, PhantomData<T>);

/// A register or a constant of type `T`.
pub trait Operand<T>: Copy {
    /// The operand as PTX writes it.
    fn text(self) -> String;
}

impl<T: Value> Operand<T> for Reg<T> {
    fn text(self) -> String {
        self.to_string()
    }
}

impl<T: Value> Operand<T> for T {
    fn text(self) -> String {
        self.literal()
    }
}

impl<T: Value> Display for Reg<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}{}", T::REGISTER, self.0)
    }
}

impl<T: Value> Reg<T> {
    /// A new register, which must be set before it is read.
    pub fn undefined() -> Self {
        Self(new_register(T::REGISTER, T::TYPE), PhantomData)
    }

    /// A new register that holds `value`.
    pub fn new(value: impl Operand<T>) -> Self {
        let register = Self::undefined();
        register.set(value);
        register
    }

    /// A new register that holds zero.
    pub fn zero() -> Self {
        Self::new(T::default())
    }

    /// Overwrites the register.
    pub fn set(self, value: impl Operand<T>) {
        emit!("mov.{} {self},{}", T::TYPE, value.text());
    }

    /// Overwrites the register where `condition` holds.
    pub fn set_if(self, condition: Reg<bool>, value: impl Operand<T>) {
        emit!("@{condition} mov.{} {self},{}", T::TYPE, value.text());
    }
}

impl Reg<bool> {
    /// `yes` where this holds, and `no` elsewhere.
    pub fn select<T: Value>(self, yes: impl Operand<T>, no: impl Operand<T>) -> Reg<T> {
        let kind = T::TYPE;
        compute!("selp.{kind}", yes, no, self)
    }
}

/// One register, or several as a vector operand.
pub(super) fn list<T: Value>(registers: &[Reg<T>]) -> String {
    match registers {
        [only] => only.to_string(),
        _ => format!("{{{}}}", Vec::from_iter(registers.iter().map(Reg::to_string)).join(",")),
    }
}
