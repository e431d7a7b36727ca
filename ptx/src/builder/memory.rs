//! Pointers to global and shared memory.

use std::fmt::{self, Display};
use std::marker::PhantomData;

use super::arithmetic::Integer;
use super::entry::SHARED;
use super::register::{Operand, Reg, Value, list};

/// The most bytes that one instruction moves for a thread.
const WIDEST: usize = 16;

/// An address of type `A`, where a `T` lies.
#[derive(Clone, Copy, Debug)]
pub struct Pointer<A, T> {
    base: Reg<A>,
    displacement: u32,
    space: &'static str,
    element: PhantomData<T>,
}

/// A pointer into the device's memory.
pub type Global<T> = Pointer<u64, T>;
/// A pointer into the block's shared memory.
pub type Shared<T> = Pointer<u32, T>;

impl<T: Value> Global<T> {
    /// A pointer to `address`.
    pub fn new(address: Reg<u64>) -> Self {
        Self { base: address, displacement: 0, space: "global", element: PhantomData }
    }

    /// A pointer to memory that no thread of the kernel writes, which may be cached more freely.
    pub fn read_only(address: Reg<u64>) -> Self {
        Self { space: "global.nc", ..Self::new(address) }
    }
}

impl<T: Value> Shared<T> {
    /// A pointer to a byte of the block's shared memory.
    pub fn new(offset: u32) -> Self {
        let base = Reg::undefined();
        emit!("mov.u32 {base},{SHARED}");
        Self { base, displacement: offset, space: "shared", element: PhantomData }
    }

    /// The pointer `index` elements further on.
    pub fn index(self, index: Reg<u32>) -> Self {
        Self { base: index.mul_add(size_of::<T>() as u32, self.base), ..self }
    }

    /// Starts to copy 4, 8 or 16 bytes here from `source`, or zeros where not `present`.
    pub fn start_copy<S: Value>(self, source: Global<S>, bytes: u32, present: Reg<bool>) {
        // Narrow copies share their sectors with later ones, so they go through the first cache.
        let cache = if bytes as usize == WIDEST { "cg" } else { "ca" };
        let read = present.select::<u32>(bytes, 0);
        emit!("cp.async.{cache}.shared.global {self},{source},{bytes},{read}");
    }
}

/// Closes a group of the thread's copies.
pub fn commit_copies() {
    emit!("cp.async.commit_group");
}

/// Waits until at most `pending` of the thread's latest groups of copies are incomplete.
pub fn wait_for_copies(pending: u32) {
    emit!("cp.async.wait_group {pending}");
}

impl<A: Integer, T: Value> Pointer<A, T> {
    /// The pointer a constant number of elements further on.
    pub fn at(self, index: u32) -> Self {
        Self { displacement: self.displacement + index * size_of::<T>() as u32, ..self }
    }

    /// The pointer `bytes` further on.
    pub fn offset(self, bytes: impl Operand<A>) -> Self {
        Self { base: self.base + bytes, ..self }
    }

    /// The same address, where another type lies.
    pub fn cast<U>(self) -> Pointer<A, U> {
        let Self { base, displacement, space, .. } = self;
        Pointer { base, displacement, space, element: PhantomData }
    }

    /// The element.
    pub fn load(self) -> Reg<T> {
        self.load_vector(1)[0]
    }

    /// `len` elements, which must be aligned as a whole.
    pub fn load_vector(self, len: u32) -> Vec<Reg<T>> {
        let values = Vec::from_iter((0..len).map(|_| Reg::undefined()));
        emit!("ld{} {},{self}", self.modifiers(&values), list(&values));
        values
    }

    /// Overwrites `values` with as many elements, where `condition` holds.
    pub fn load_into_if(self, condition: Reg<bool>, values: &[Reg<T>]) {
        emit!("@{condition} ld{} {},{self}", self.modifiers(values), list(values));
    }

    /// `len` elements where `condition` holds, and zeros elsewhere.
    pub fn load_if(self, condition: Reg<bool>, len: u32) -> Vec<Reg<T>> {
        let values = Vec::from_iter((0..len).map(|_| Reg::zero()));
        self.load_into_if(condition, &values);
        values
    }

    /// Overwrites the element.
    pub fn store(self, value: Reg<T>) {
        self.store_vector(&[value]);
    }

    /// Overwrites several elements, which must be aligned as a whole.
    pub fn store_vector(self, values: &[Reg<T>]) {
        emit!("st{} {self},{}", self.modifiers(values), list(values));
    }

    /// Overwrites several elements where `condition` holds.
    pub fn store_if(self, condition: Reg<bool>, values: &[Reg<T>]) {
        emit!("@{condition} st{} {self},{}", self.modifiers(values), list(values));
    }

    fn modifiers(self, values: &[Reg<T>]) -> String {
        assert!(matches!(values.len(), 1 | 2 | 4) && values.len() * size_of::<T>() <= WIDEST);
        match values.len() {
            1 => format!(".{}.{}", self.space, T::TYPE),
            len => format!(".{}.v{len}.{}", self.space, T::TYPE),
        }
    }
}

impl<A: Value, T> Display for Pointer<A, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.displacement {
            0 => write!(f, "[{}]", self.base),
            displacement => write!(f, "[{}+{displacement}]", self.base),
        }
    }
}
