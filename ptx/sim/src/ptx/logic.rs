//! Operations on bits and predicates, comparisons and selection.

use super::decoder::Decoder;
use super::syntax::Operand;
use super::types::Type::{self, B32, Pred, S32, S64, U32, U64};
use super::types::{BITS, DATA, INTEGERS, Kind, with_type};
use crate::fault::{Result, fail};
use crate::machine::lanewise::{Compute, Lane, UNUSED, binary, moving, routing, sequence, ternary};
use crate::machine::registers::Slot;

pub fn bitwise(decoder: &mut Decoder, name: &str) -> Result<Compute> {
    let ty = decoder.ty(&[BITS, &[Pred]])?;
    if name == "not" {
        return Ok(with_type!(unsigned T = ty, moving(decoder.slots([ty; 2])?, |a: T| !a)));
    }
    Ok(combine(name, ty, decoder.slots([ty; 3])?))
}

fn combine(name: &str, ty: Type, [d, a, b]: [Slot; 3]) -> Compute {
    with_type!(
        unsigned T = ty,
        match name {
            "and" => routing([d, a, b, UNUSED], |a: T, b: T, ()| a & b),
            "or" => routing([d, a, b, UNUSED], |a: T, b: T, ()| a | b),
            _ => binary([d, a, b], |a: T, b: T| a ^ b),
        }
    )
}

/// Amounts past the width act like the width.
pub fn shift(decoder: &mut Decoder, name: &str) -> Result<Compute> {
    let ty = decoder.ty(if name == "shl" { &[BITS] } else { &[BITS, INTEGERS] })?;
    let [d, a, amount] = decoder.slots([ty, ty, U32])?;
    let slots = [d, a, UNUSED, amount];
    Ok(match name {
        "shl" => with_type!(unsigned T = ty, routing(slots, |a: T, (), by| a.unbounded_shl(by))),
        _ => with_type!(integer T = ty, routing(slots, |a: T, (), by| a.unbounded_shr(by))),
    })
}

/// `bfe`. A signed field that runs past the top takes the top bit as its sign.
pub fn extract(decoder: &mut Decoder) -> Result<Compute> {
    let ty = decoder.ty(&[&[U32, U64, S32, S64]])?;
    decoder.limit_literal(2, 0xff)?;
    decoder.limit_literal(3, 0xff)?;
    let slots = decoder.slots([ty, ty, U32, U32])?;
    Ok(with_type!(
        T = ty, [U32 => u32, U64 => u64, S32 => i32, _ => i64],
        ternary(slots, |a: T, start: u32, len: u32| {
            let excess = T::BITS.saturating_sub(len & 0xff);
            a.unbounded_shr(start & 0xff).unbounded_shl(excess).unbounded_shr(excess)
        })
    ))
}

/// `prmt` with no mode: each nibble of the selector names a byte, or with bit 3 its sign.
pub fn permute(decoder: &mut Decoder) -> Result<Compute> {
    decoder.ty(&[&[B32]])?;
    Ok(routing(decoder.slots([B32; 4])?, |a: u32, b: u32, selector: u32| {
        let bytes = u64::from(b) << 32 | u64::from(a);
        u32::from_le_bytes(std::array::from_fn(|index| {
            let nibble = selector >> (4 * index);
            let byte = (bytes >> (8 * (nibble & 7))) as i8;
            (if nibble & 8 == 0 { byte } else { byte >> 7 }) as u8
        }))
    }))
}

pub fn select(decoder: &mut Decoder) -> Result<Compute> {
    let ty = decoder.ty(&[DATA])?;
    let slots = decoder.slots([ty, ty, ty, Pred])?;
    Ok(with_type!(unsigned T = ty, routing(slots, |a: T, b: T, first| if first { a } else { b })))
}

// A comparison is the set of outcomes for which it holds.
const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

fn comparison(decoder: &mut Decoder, kind: Kind) -> Result<u8> {
    let mut choices = vec![("eq", EQUAL), ("ne", LESS | GREATER)];
    let orders = [LESS, LESS | EQUAL, GREATER, GREATER | EQUAL];
    if kind != Kind::Bits {
        choices.extend(["lt", "le", "gt", "ge"].into_iter().zip(orders));
    }
    if kind == Kind::Unsigned {
        choices.extend(["lo", "ls", "hi", "hs"].into_iter().zip(orders));
    } else if kind == Kind::Float {
        let or_unordered: Vec<_> = choices.iter().map(|(_, set)| set | UNORDERED).collect();
        choices.extend(["equ", "neu", "ltu", "leu", "gtu", "geu"].into_iter().zip(or_unordered));
        choices.extend([("num", LESS | EQUAL | GREATER), ("nan", UNORDERED)]);
    }
    decoder.choose(&choices)
}

fn test<T: Lane + PartialOrd>(slots: [Slot; 3], outcomes: u8) -> Compute {
    let [less, equal, greater, unordered] =
        [LESS, EQUAL, GREATER, UNORDERED].map(|outcome| outcomes & outcome != 0);
    binary(slots, move |a: T, b: T| {
        let ordered = (a < b) | (a == b) | (a > b);
        (a < b) & less | (a == b) & equal | (a > b) & greater | !ordered & unordered
    })
}

/// `setp`, with one result.
pub fn compare(decoder: &mut Decoder) -> Result<Compute> {
    let ty = decoder.ty(&[DATA])?;
    let outcomes = comparison(decoder, ty.kind())?;
    let test_into = |slots| match ty.kind() {
        Kind::Float => with_type!(float T = ty, test::<T>(slots, outcomes)),
        _ => with_type!(integer T = ty, test::<T>(slots, outcomes)),
    };
    let [d, a, b] = decoder.slots([Pred, ty, ty])?;
    let Some(joiner) = ["and", "or", "xor"].into_iter().find(|name| decoder.accept(name)) else {
        return Ok(test_into([d, a, b]));
    };
    let [tested, negated] = [(); 2].map(|()| decoder.scope.temporary(Pred));
    let first = test_into([tested, a, b]);
    Ok(match decoder.operand()? {
        Operand::Negated(name) => {
            let negate = moving([negated, decoder.read(&Operand::Name(name), Pred)?], |a: u32| !a);
            sequence([first, negate, combine(joiner, Pred, [d, tested, negated])])
        }
        other @ Operand::Name(_) => {
            sequence([first, combine(joiner, Pred, [d, tested, decoder.read(other, Pred)?])])
        }
        _ => fail!(INVALID_PTX, "expected a predicate"),
    })
}
