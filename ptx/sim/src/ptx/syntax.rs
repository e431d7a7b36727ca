//! An instruction as it is written, before its names mean anything.

use super::lexer::Lexer;
use crate::fault::{Result, fail};

pub struct Statement<'a> {
    pub line: usize,
    /// The predicate, and whether it is negated.
    pub guard: Option<(&'a str, bool)>,
    /// With its modifiers.
    pub opcode: &'a str,
    pub operands: Vec<Operand<'a>>,
}

pub enum Operand<'a> {
    Name(&'a str),
    Negated(&'a str),
    Integer(i64),
    /// The bits of a `0f` or `0d` literal, and how many there are.
    Float(u64, u32),
    Address(&'a str, i32),
    Vector(Vec<Operand<'a>>),
}

impl<'a> Statement<'a> {
    /// Reads the operands that follow `opcode`, and the semicolon.
    pub fn finish(
        lexer: &mut Lexer<'a>,
        guard: Option<(&'a str, bool)>,
        opcode: &'a str,
    ) -> Result<Self> {
        let line = lexer.line;
        let operands = if lexer.peek() == ";" { Vec::new() } else { lexer.list(operand)? };
        lexer.expect(";")?;
        Ok(Self { line, guard, opcode, operands })
    }
}

fn operand<'a>(lexer: &mut Lexer<'a>) -> Result<Operand<'a>> {
    if lexer.accept("{") {
        let elements = lexer.list(scalar)?;
        lexer.expect("}")?;
        Ok(Operand::Vector(elements))
    } else if lexer.accept("[") {
        let base = lexer.name()?;
        let offset = if lexer.accept("+") { lexer.integer()? } else { 0 };
        let Ok(offset) = offset.try_into() else {
            fail!(INVALID_PTX, "the offset {offset} does not fit in 32 bits");
        };
        lexer.expect("]")?;
        Ok(Operand::Address(base, offset))
    } else {
        scalar(lexer)
    }
}

fn scalar<'a>(lexer: &mut Lexer<'a>) -> Result<Operand<'a>> {
    match lexer.peek().as_bytes() {
        [b'0', b'f' | b'F', ..] => float(lexer.take(), 32),
        [b'0', b'd' | b'D', ..] => float(lexer.take(), 64),
        [b'0'..=b'9' | b'-', ..] => lexer.integer().map(Operand::Integer),
        _ if lexer.accept("!") => lexer.name().map(Operand::Negated),
        _ => lexer.name().map(Operand::Name),
    }
}

fn float(token: &str, bits: u32) -> Result<Operand<'_>> {
    match u64::from_str_radix(&token[2..], 16) {
        Ok(value) if token.len() - 2 == bits as usize / 4 => Ok(Operand::Float(value, bits)),
        _ => fail!(INVALID_PTX, "`{token}` needs {} hexadecimal digits", bits / 4),
    }
}
