//! The kernel's parameter, read a field at a time.

use std::marker::PhantomData;

use super::arithmetic::Number;
use super::register::Reg;

pub(super) const NAME: &str = "arguments";

/// A part of the kernel's parameter that has type `T`.
#[derive(Debug)]
pub struct Param<T> {
    /// The address that the offset counts from, if that is not the parameter's own.
    base: Option<Reg<u64>>,
    offset: usize,
    content: PhantomData<T>,
}

impl<T> Clone for Param<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Param<T> {}

impl<T> Param<T> {
    pub(super) fn whole() -> Self {
        Self { base: None, offset: 0, content: PhantomData }
    }

    pub(crate) fn part<U>(self, offset: usize) -> Param<U> {
        Param { base: self.base, offset: self.offset + offset, content: PhantomData }
    }
}

impl<T, const N: usize> Param<[T; N]> {
    /// The element at a constant index.
    pub fn at(self, index: usize) -> Param<T> {
        assert!(index < N);
        self.part(index * size_of::<T>())
    }

    /// The element at `index`.
    pub fn index(self, index: Reg<u32>) -> Param<T> {
        let base = self.base.unwrap_or_else(|| {
            let start = Reg::undefined();
            emit!("mov.u64 {start},{NAME}");
            start
        });
        Param { base: Some(index.to_u64().mul_add(size_of::<T>() as u64, base)), ..self.at(0) }
    }
}

impl<T: Number> Param<T> {
    /// The value. It costs nothing to ask twice: the hardware reads it as part of an instruction.
    pub fn get(self) -> Reg<T> {
        let value = Reg::undefined();
        let base = self.base.map_or(NAME.into(), |base| base.to_string());
        emit!("ld.param.{} {value},[{base}+{}]", T::NAME, self.offset);
        value
    }

    /// Whether the value, a flag or an optional address, is other than zero.
    pub fn is_set(self) -> Reg<bool> {
        self.get().ne(T::default())
    }
}
