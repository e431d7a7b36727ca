//! Hands out the modifiers and operands of one statement, and refuses any that are left over.

use super::scope::Scope;
use super::syntax::{Operand, Statement};
use super::types::{Kind, Type};
use super::{Level, arithmetic, control, convert, logic, memory};
use crate::fault::{Result, fail};
use crate::machine::program::{Action, Guard, Instruction};
use crate::machine::registers::Slot;

pub struct Decoder<'a, 's> {
    pub scope: &'s mut Scope<'a>,
    pub(super) level: Level,
    modifiers: Vec<&'a str>,
    operands: std::slice::Iter<'s, Operand<'a>>,
    outputs: Vec<Slot>,
}

/// The instruction, and the rows that it writes.
pub fn decode<'a>(
    statement: &Statement<'a>,
    scope: &mut Scope<'a>,
    level: Level,
) -> Result<(Instruction, Vec<Slot>)> {
    let mut modifiers: Vec<_> = statement.opcode.split('.').collect();
    let name = modifiers.remove(0);
    let operands = statement.operands.iter();
    let mut decoder = Decoder { scope, level, modifiers, operands, outputs: Vec::new() };
    let guard = match statement.guard {
        Some((name, negated)) => {
            Some(Guard { predicate: decoder.read(&Operand::Name(name), Type::Pred)?, negated })
        }
        None => None,
    };
    let action = decoder.action(name)?;
    if let Some(modifier) = decoder.modifiers.first() {
        fail!(INVALID_PTX, "unknown modifier .{modifier}");
    } else if decoder.has_operand() {
        fail!(INVALID_PTX, "too many operands");
    }
    Ok((Instruction { guard, action }, decoder.outputs))
}

impl<'a, 's> Decoder<'a, 's> {
    fn action(&mut self, name: &str) -> Result<Action> {
        let compute = match name {
            "ld" => return memory::load(self),
            "st" => return memory::store(self),
            "ldmatrix" => return memory::load_matrices(self),
            "cp" => return memory::copy(self),
            "bra" => return control::branch(self),
            "bar" => return control::barrier(self),
            "shfl" => return control::shuffle(self),
            "mma" => return control::multiply_matrices(self),
            "ret" | "exit" => return Ok(Action::Exit),
            "add" | "sub" | "mul" | "mad" | "fma" | "div" | "rem" | "sqrt" | "rcp" | "neg"
            | "abs" | "min" | "max" => arithmetic::decode(self, name),
            "and" | "or" | "xor" | "not" => logic::bitwise(self, name),
            "shl" | "shr" => logic::shift(self, name),
            "bfe" => logic::extract(self),
            "prmt" => logic::permute(self),
            "setp" => logic::compare(self),
            "selp" => logic::select(self),
            "mov" => convert::mov(self),
            "cvt" => convert::convert(self),
            "cvta" => convert::address(self),
            _ => fail!(INVALID_PTX, "unknown instruction"),
        };
        compute.map(Action::Compute)
    }

    /// Refuses the instruction in a module for an older target or PTX version.
    pub fn since(&self, target: u32, version: u32) -> Result {
        if self.level.target < target {
            fail!(INVALID_PTX, "needs .target sm_{target} or later");
        } else if self.level.version < version {
            fail!(INVALID_PTX, "needs .version {}.{} or later", version / 10, version % 10);
        }
        Ok(())
    }

    /// Takes `modifier` if it is there.
    pub fn accept(&mut self, modifier: &str) -> bool {
        let position = self.modifiers.iter().position(|&it| it == modifier);
        position.map(|position| self.modifiers.remove(position)).is_some()
    }

    /// Takes one of the modifiers if any is there, and returns what it stands for.
    pub fn option<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(name, _)| self.accept(name)).map(|&(_, value)| value)
    }

    pub fn choose<T: Copy>(&mut self, choices: &[(&str, T)]) -> Result<T> {
        let Some(choice) = self.option(choices) else {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            fail!(INVALID_PTX, "a modifier is unknown or missing: needs .{}", names.join(" or ."));
        };
        Ok(choice)
    }

    /// Takes `modifiers`, which must be there in this order.
    pub fn expect(&mut self, modifiers: &[&str]) -> Result {
        if !self.modifiers.iter().filter(|it| modifiers.contains(it)).eq(modifiers) {
            fail!(INVALID_PTX, "a modifier is unknown or missing: needs .{}", modifiers.join("."));
        }
        self.modifiers.retain(|it| !modifiers.contains(it));
        Ok(())
    }

    /// Takes the first type among the modifiers.
    pub fn any_type(&mut self) -> Result<Type> {
        let Some(ty) = self.modifiers.iter().find_map(|name| Type::named(name)) else {
            fail!(INVALID_PTX, "a type is unknown or missing");
        };
        self.accept(ty.name());
        Ok(ty)
    }

    /// Takes the first type among the modifiers, which must be in one of the `allowed` lists.
    pub fn ty(&mut self, allowed: &[&[Type]]) -> Result<Type> {
        let ty = self.any_type()?;
        if !allowed.iter().any(|types| types.contains(&ty)) {
            fail!(INVALID_PTX, "the type .{} is not allowed, or not modelled", ty.name());
        }
        Ok(ty)
    }

    pub fn has_operand(&self) -> bool {
        self.operands.len() > 0
    }

    pub fn operand(&mut self) -> Result<&'s Operand<'a>> {
        let Some(operand) = self.operands.next() else { fail!(INVALID_PTX, "too few operands") };
        Ok(operand)
    }

    pub fn integer(&mut self) -> Result<i64> {
        match self.operand()? {
            Operand::Integer(value) => Ok(*value),
            _ => fail!(INVALID_PTX, "expected an integer literal"),
        }
    }

    /// Refuses a literal above `most` as the operand that comes after `skipped` more.
    pub fn limit_literal(&self, skipped: usize, most: i64) -> Result {
        match self.operands.as_slice().get(skipped) {
            Some(Operand::Integer(value)) if !(0..=most).contains(value) => {
                fail!(INVALID_PTX, "{value} is not between 0 and {most}")
            }
            _ => Ok(()),
        }
    }

    /// The `len` elements of the next operand, whose registers all have one width.
    pub fn vector(&mut self, len: usize) -> Result<&'s [Operand<'a>]> {
        let elements = match self.operand()? {
            Operand::Vector(elements) if elements.len() == len => elements,
            _ => fail!(INVALID_PTX, "expected a vector of {len}, in braces"),
        };
        let mut widths = elements.iter().filter_map(|element| match element {
            Operand::Name(name) => self.scope.register(name).ok().map(|(_, ty)| ty.bits()),
            _ => None,
        });
        if widths.next().is_some_and(|first| widths.any(|width| width != first)) {
            fail!(INVALID_PTX, "the registers of a vector differ in width");
        }
        Ok(elements)
    }

    /// The data of `ld` or `st`: a vector, except that a single element needs no braces.
    pub fn elements(&mut self, len: usize) -> Result<&'s [Operand<'a>]> {
        match self.operands.as_slice().first() {
            Some(Operand::Vector(_)) => self.vector(len),
            _ if len == 1 => self.operand().map(std::slice::from_ref),
            _ => self.vector(len),
        }
    }

    /// A register whose type `suits` an operand of type `ty`.
    pub fn register(
        &mut self,
        operand: &Operand<'a>,
        ty: Type,
        suits: fn(Type, Type) -> bool,
    ) -> Result<(Slot, Type)> {
        let Operand::Name(name) = operand else { fail!(INVALID_PTX, "expected a register") };
        let (slot, declared) = self.scope.register(name)?;
        if !suits(ty, declared) {
            let (declared, ty) = (declared.name(), ty.name());
            fail!(INVALID_PTX, "`{name}` has type .{declared}, which does not suit .{ty}");
        }
        Ok((slot, declared))
    }

    /// A register or a literal of type `ty`.
    pub fn read(&mut self, operand: &Operand<'a>, ty: Type) -> Result<Slot> {
        let bits = match (operand, ty.kind()) {
            (&Operand::Integer(value), kind) if !matches!(kind, Kind::Float | Kind::Alternate) => {
                value as u64
            }
            (&Operand::Float(value, bits), Kind::Float | Kind::Bits) if bits == ty.bits() => value,
            (Operand::Integer(_) | Operand::Float(..), _) => {
                fail!(INVALID_PTX, "the literal does not suit .{}", ty.name())
            }
            _ => return Ok(self.register(operand, ty, Type::accepts)?.0),
        };
        Ok(self.scope.constant(bits, ty))
    }

    /// [`Self::read`] under the looser rule of `st` and `cvt`.
    pub fn read_low(&mut self, operand: &Operand<'a>, ty: Type) -> Result<Slot> {
        match operand {
            Operand::Name(_) => Ok(self.register(operand, ty, Type::fits_in)?.0),
            _ => self.read(operand, ty),
        }
    }

    /// [`Self::register`] for a result.
    pub fn write(
        &mut self,
        operand: &Operand<'a>,
        ty: Type,
        suits: fn(Type, Type) -> bool,
    ) -> Result<(Slot, Type)> {
        let (slot, declared) = self.register(operand, ty, suits)?;
        self.outputs.extend(slot..slot + declared.rows());
        Ok((slot, declared))
    }

    pub fn source(&mut self, ty: Type) -> Result<Slot> {
        let operand = self.operand()?;
        self.read(operand, ty)
    }

    /// The next operands: a result, and then sources.
    pub fn slots<const N: usize>(&mut self, types: [Type; N]) -> Result<[Slot; N]> {
        let result = self.operand()?;
        let mut slots = [self.write(result, types[0], Type::accepts)?.0; N];
        for (slot, ty) in slots.iter_mut().zip(types).skip(1) {
            *slot = self.source(ty)?;
        }
        Ok(slots)
    }
}
