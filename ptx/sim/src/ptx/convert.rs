//! Moves, packing, and conversions between types.

use half::{bf16, f16};

use super::decoder::Decoder;
use super::scope::special;
use super::syntax::Operand;
use super::types::Type::{self, *};
use super::types::{DATA, Kind, with_type};
use crate::fault::{Result, fail};
use crate::machine::SHARED_BASE;
use crate::machine::lanewise::{Compute, Lane, UNUSED, moving, routing, sequence, unary};
use crate::machine::matrix::widen_f16;
use crate::machine::registers::Slot;

pub fn copy(ty: Type, slots: [Slot; 2]) -> Compute {
    with_type!(unsigned T = ty, moving(slots, |a: T| a))
}

pub fn mov(decoder: &mut Decoder) -> Result<Compute> {
    let ty = decoder.ty(&[DATA, &[Pred]])?;
    let (to, from) = (decoder.operand()?, decoder.operand()?);
    if let Operand::Vector(parts) = to {
        let whole = decoder.read(from, ty)?;
        return unpack(decoder, ty, parts, whole);
    }
    let (d, _) = decoder.write(to, ty, Type::accepts)?;
    let a = match *from {
        Operand::Vector(ref parts) => return pack(decoder, ty, d, parts),
        Operand::Name(name) if U64.accepts(ty) && decoder.scope.parameters.contains_key(name) => {
            decoder.scope.constant(decoder.scope.parameters[name].start as u64, ty)
        }
        Operand::Name(name) if U32.accepts(ty) || U64.accepts(ty) => match special(name) {
            Some(input) if ty.bits() == 32 => decoder.scope.input(input, None),
            _ if decoder.scope.shared.contains(&name) => {
                decoder.scope.constant(SHARED_BASE.into(), ty)
            }
            _ => decoder.read(from, ty)?,
        },
        _ => decoder.read(from, ty)?,
    };
    Ok(copy(ty, [d, a]))
}

fn half_of(ty: Type, parts: &[Operand]) -> Result<Type> {
    match (ty, parts.len()) {
        (B32, 2) => Ok(B16),
        (B64, 2) => Ok(B32),
        _ => fail!(INVALID_PTX, "only the two halves of a .b32 or .b64 can be packed"),
    }
}

fn pack<'a>(
    decoder: &mut Decoder<'a, '_>,
    ty: Type,
    d: Slot,
    parts: &[Operand<'a>],
) -> Result<Compute> {
    let half = half_of(ty, parts)?;
    let slots = [d, decoder.read(&parts[0], half)?, decoder.read(&parts[1], half)?, UNUSED];
    Ok(match ty {
        B32 => routing(slots, |low: u16, high: u16, ()| u32::from(low) | u32::from(high) << 16),
        _ => routing(slots, |low: u32, high: u32, ()| u64::from(low) | u64::from(high) << 32),
    })
}

fn unpack<'a>(
    decoder: &mut Decoder<'a, '_>,
    ty: Type,
    parts: &[Operand<'a>],
    a: Slot,
) -> Result<Compute> {
    let half = half_of(ty, parts)?;
    let mut slot = |part: &Operand<'a>| match part {
        Operand::Name("_") => Ok(decoder.scope.temporary(half)),
        _ => decoder.write(part, half, Type::accepts).map(|(slot, _)| slot),
    };
    let (low, high) = (slot(&parts[0])?, slot(&parts[1])?);
    Ok(match ty {
        B32 => sequence([copy(B16, [low, a]), moving([high, a], |a: u32| (a >> 16) as u16)]),
        _ => sequence([copy(B32, [low, a]), copy(B32, [high, a + 1])]),
    })
}

/// `cvta`. A global address is the same as the generic one.
pub fn address(decoder: &mut Decoder) -> Result<Compute> {
    decoder.accept("to");
    decoder.expect(&["global", "u64"])?;
    Ok(copy(U64, decoder.slots([U64; 2])?))
}

/// `cvt`.
pub fn convert(decoder: &mut Decoder) -> Result<Compute> {
    let (to, from) = (decoder.any_type()?, decoder.any_type()?);
    if matches!((to, from), (F16x2 | Bf16x2, F32)) {
        decoder.since(80, 70)?;
        decoder.expect(&["rn"])?;
        let narrow = if to == F16x2 { narrow_f16 } else { narrow_bf16 };
        return Ok(narrow_pair(decoder.slots([to, F32, F32])?, decoder, narrow));
    }
    let (result, source) = (decoder.operand()?, decoder.operand()?);
    let (d, register) = decoder.write(result, to, Type::fits_in)?;
    let slots = [d, decoder.read_low(source, from)?];
    match (to, from) {
        _ if to.is_integer() && from.is_integer() => {
            let (from_bits, to_bits) = (Extension::of(from), Extension::of(to));
            let convert = move |bits| to_bits.apply(from_bits.apply(bits));
            Ok(with_type!(unsigned A = from, with_type!(unsigned D = register, {
                moving(slots, move |a: A| D::decode(convert(a.encode())))
            })))
        }
        (F32 | F64, _) if from.is_integer() => {
            decoder.expect(&["rn"])?;
            let extension = Extension::of(from);
            Ok(with_type!(unsigned A = from, with_type!(float D = to, {
                unary(slots, move |a: A| {
                    let bits = extension.apply(a.encode());
                    if extension.signed { bits as i64 as D } else { bits as D }
                })
            })))
        }
        (_, F32 | F64) if to.is_integer() => float_to_integer(decoder, to, from, register, slots),
        _ => float_to_float(decoder, to, from, slots),
    }
}

/// The low bits of a value, widened to 64 as an integer type does it.
#[derive(Clone, Copy)]
struct Extension {
    excess: u32,
    signed: bool,
}

impl Extension {
    fn of(ty: Type) -> Self {
        Self { excess: 64 - ty.bits(), signed: ty.kind() == Kind::Signed }
    }

    #[inline(always)]
    fn apply(self, bits: u64) -> u64 {
        let top = bits << self.excess;
        if self.signed { (top as i64 >> self.excess) as u64 } else { top >> self.excess }
    }
}

fn float_to_integer(
    decoder: &mut Decoder,
    to: Type,
    from: Type,
    register: Type,
    slots: [Slot; 2],
) -> Result<Compute> {
    let round = decoder.choose::<fn(f64) -> f64>(&[
        ("rni", f64::round_ties_even),
        ("rzi", f64::trunc),
        ("rmi", f64::floor),
        ("rpi", f64::ceil),
    ])?;
    let least = if to.kind() == Kind::Signed { -1_i128 << (to.bits() - 1) } else { 0 };
    let most = least + (1 << to.bits()) - 1;
    // A NaN gives zero, unless 64 bits are involved: then it gives the top bit alone.
    let top_bit = Extension::of(to).apply(1 << (to.bits() - 1));
    let from_nan = if from == F64 || to.bits() == 64 { top_bit } else { 0 };
    let convert = move |a: f64| {
        if a.is_nan() { from_nan } else { (round(a) as i128).clamp(least, most) as u64 }
    };
    Ok(with_type!(unsigned D = register, match from {
        F32 => unary(slots, move |a: f32| D::decode(convert(a.into()))),
        _ => unary(slots, move |a: f64| D::decode(convert(a))),
    }))
}

fn float_to_float(
    decoder: &mut Decoder,
    to: Type,
    from: Type,
    slots: [Slot; 2],
) -> Result<Compute> {
    match (to, from) {
        (Bf16 | Tf32, _) => decoder.since(80, 70)?,
        (_, Bf16) => decoder.since(80, 71)?,
        _ => {}
    }
    let rounding = ["rn", "rz", "rna"].into_iter().find(|name| decoder.accept(name));
    Ok(match (rounding, to, from) {
        (None, F32, F16) => unary(slots, widen_f16),
        (None, F64, F16) => unary(slots, |a| f64::from(widen_f16(a))),
        (None, F32, Bf16) => unary(slots, |a: u16| u32::from(a) << 16),
        (None, F64, F32) => unary(slots, |a: f32| f64::from(a)),
        (Some("rn"), F16, F32) => unary(slots, narrow_f16),
        (Some("rn"), Bf16, F32) => unary(slots, narrow_bf16),
        (Some("rn"), F32, F64) => unary(slots, |a: f64| a as f32),
        (Some("rz"), F32, F64) => unary(slots, truncate),
        (Some("rn"), F16, F64) => unary(slots, |a: f64| {
            // Setting the last bit of an inexact f32 keeps the second rounding from seeing a tie.
            let inexact = f64::from(truncate(a)) != a;
            narrow_f16(f32::from_bits(truncate(a).to_bits() | u32::from(inexact)))
        }),
        (Some("rna"), Tf32, F32) => unary(slots, |a: f32| {
            (if a.is_nan() { 0x7fff_ffff } else { a.to_bits() + 0x1000 }) & !0x1fff
        }),
        _ => fail!(INVALID_PTX, "this conversion and rounding are not allowed, or not modelled"),
    })
}

/// Rounds two values into one register, the first in the upper half. Each keeps its own poison.
fn narrow_pair([d, a, b]: [Slot; 3], decoder: &mut Decoder, narrow: fn(f32) -> u16) -> Compute {
    let [high, low] = [(); 2].map(|()| decoder.scope.temporary(B16));
    let join = |low: u16, high: u16, ()| u32::from(low) | u32::from(high) << 16;
    sequence([
        unary([high, a], narrow),
        unary([low, b], narrow),
        routing([d, low, high, UNUSED], join),
    ])
}

/// The one NaN that conversions to 16 bits give.
const NAN_16: u16 = 0x7fff;

fn narrow_f16(value: f32) -> u16 {
    if value.is_nan() { NAN_16 } else { f16::from_f32_const(value).to_bits() }
}

fn narrow_bf16(value: f32) -> u16 {
    if value.is_nan() { NAN_16 } else { bf16::from_f32_const(value).to_bits() }
}

/// Rounds toward zero.
fn truncate(value: f64) -> f32 {
    let nearest = value as f32;
    f32::from_bits(nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs()))
}
