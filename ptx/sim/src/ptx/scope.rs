//! The names that a kernel declares, and the rows given to its registers and constants.

use std::collections::HashMap;
use std::ops::Range;

use super::types::Type;
use crate::fault::{Result, fail};
use crate::machine::program::Input;
use crate::machine::registers::{ALL, Poison, Slot};

#[derive(Default)]
pub struct Scope<'a> {
    pub labels: HashMap<&'a str, usize>,
    pub parameters: HashMap<&'a str, Range<usize>>,
    /// The names of dynamic shared memory, which all mean its first byte.
    pub shared: Vec<&'a str>,
    singles: HashMap<&'a str, Type>,
    /// For `%r<8>`, the type and the count under `%r`.
    families: HashMap<&'a str, (Type, u32)>,
    /// A register gets its rows when it is first used.
    used: HashMap<&'a str, (Slot, Type)>,
    known_inputs: HashMap<(Input, Option<Input>), Slot>,
    pub inputs: Vec<(Slot, Input)>,
    pub poison: Vec<Poison>,
}

impl<'a> Scope<'a> {
    pub fn declare(&mut self, name: &'a str, count: Option<u32>, ty: Type) -> Result {
        let repeated = match count {
            Some(count) => self.families.insert(name, (ty, count)).is_some(),
            None => self.singles.insert(name, ty).is_some(),
        };
        if repeated {
            fail!(INVALID_PTX, "`{name}` is declared twice");
        }
        Ok(())
    }

    pub fn register(&mut self, name: &'a str) -> Result<(Slot, Type)> {
        if let Some(&found) = self.used.get(name) {
            return Ok(found);
        }
        let Some(ty) = self.singles.get(name).copied().or_else(|| self.family_of(name)) else {
            fail!(INVALID_PTX, "`{name}` is not a declared register");
        };
        let slot = self.temporary(ty);
        self.used.insert(name, (slot, ty));
        Ok((slot, ty))
    }

    fn family_of(&self, name: &str) -> Option<Type> {
        let stem = name.trim_end_matches(|it: char| it.is_ascii_digit());
        let (digits, &(ty, count)) = (&name[stem.len()..], self.families.get(stem)?);
        let canonical = digits == "0" || !digits.starts_with('0');
        (canonical && digits.parse::<u32>().ok()? < count).then_some(ty)
    }

    /// A new register with no name, which starts as poison.
    pub fn temporary(&mut self, ty: Type) -> Slot {
        let slot = self.poison.len() as Slot;
        self.poison.extend((0..ty.rows()).map(|_| Poison::whole(ALL)));
        slot
    }

    /// The register that holds `low`, with `high` above it if it has 64 bits.
    pub fn input(&mut self, low: Input, high: Option<Input>) -> Slot {
        *self.known_inputs.entry((low, high)).or_insert_with(|| {
            let slot = self.poison.len() as Slot;
            for input in [low].into_iter().chain(high) {
                self.inputs.push((self.poison.len() as Slot, input));
                self.poison.push(Poison::default());
            }
            slot
        })
    }

    pub fn constant(&mut self, bits: u64, ty: Type) -> Slot {
        let low = match ty.bits() {
            1 if bits != 0 => u32::MAX,
            16 => u32::from(bits as u16),
            _ => bits as u32,
        };
        let high = (ty.rows() == 2).then_some(Input::Constant((bits >> 32) as u32));
        self.input(Input::Constant(low), high)
    }
}

/// The special register called `name`, if it is one.
pub fn special(name: &str) -> Option<Input> {
    if name == "%laneid" {
        return Some(Input::Lane);
    }
    let (vector, axis) = name.split_once('.')?;
    let axis = ["x", "y", "z"].iter().position(|&it| it == axis)?;
    match vector {
        "%tid" => Some(Input::ThreadIndex(axis)),
        "%ntid" => Some(Input::BlockSize(axis)),
        "%ctaid" => Some(Input::BlockIndex(axis)),
        "%nctaid" => Some(Input::GridSize(axis)),
        _ => None,
    }
}
