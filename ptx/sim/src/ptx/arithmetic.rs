//! Integer and floating-point arithmetic.

use super::decoder::Decoder;
use super::types::{FLOATS, INTEGERS, Kind, Type, with_type};
use crate::fault::{Result, fail};
use crate::machine::lanewise::{Compute, binary, routing, sequence, ternary, unary};

pub fn decode(decoder: &mut Decoder, name: &str) -> Result<Compute> {
    match decoder.ty(&[INTEGERS, FLOATS])? {
        ty if ty.is_integer() => integer(decoder, name, ty),
        ty => float(decoder, name, ty),
    }
}

fn integer(decoder: &mut Decoder, name: &str, ty: Type) -> Result<Compute> {
    Ok(match name {
        "add" => with_type!(unsigned T = ty, binary(decoder.slots([ty; 3])?, T::wrapping_add)),
        "sub" => with_type!(unsigned T = ty, binary(decoder.slots([ty; 3])?, T::wrapping_sub)),
        "min" => with_type!(integer T = ty, binary(decoder.slots([ty; 3])?, <T as Ord>::min)),
        "max" => with_type!(integer T = ty, binary(decoder.slots([ty; 3])?, <T as Ord>::max)),
        "neg" if ty.kind() == Kind::Signed => {
            with_type!(unsigned T = ty, unary(decoder.slots([ty; 2])?, T::wrapping_neg))
        }
        "abs" if ty.kind() == Kind::Signed => with_type!(
            T = ty.bits(), [16 => i16, 32 => i32, _ => i64],
            unary(decoder.slots([ty; 2])?, T::wrapping_abs)
        ),
        "mul" | "mad" => multiply(decoder, name == "mad", ty)?,
        "div" | "rem" => divide(decoder, name == "rem", ty)?,
        _ => fail!(INVALID_PTX, "the type .{} is not allowed", ty.name()),
    })
}

#[derive(Clone, Copy)]
enum Part {
    Low,
    High,
    Whole,
}

fn multiply(decoder: &mut Decoder, adds: bool, ty: Type) -> Result<Compute> {
    let part = decoder.choose(&[("lo", Part::Low), ("hi", Part::High), ("wide", Part::Whole)])?;
    let result = match (part, ty.bits()) {
        (Part::Whole, 16) => Type::U32,
        (Part::Whole, 32) => Type::U64,
        (Part::Whole, _) => fail!(INVALID_PTX, ".wide takes 16 or 32 bits"),
        _ => ty,
    };
    let [d, a, b] = decoder.slots([result, ty, ty])?;
    let c = if adds { decoder.source(result)? } else { decoder.scope.constant(0, result) };
    let slots = [d, a, b, c];
    Ok(match part {
        Part::Low => with_type!(
            unsigned T = ty,
            ternary(slots, |a: T, b: T, c: T| a.wrapping_mul(b).wrapping_add(c))
        ),
        Part::High => with_type!(
            integer T = ty,
            ternary(slots, |a: T, b: T, c: T| {
                c.wrapping_add((i128::from(a).wrapping_mul(b.into()) >> T::BITS) as T)
            })
        ),
        Part::Whole if ty.bits() == 16 => with_type!(
            T = ty, [Type::S16 => i16, _ => u16],
            ternary(slots, |a: T, b: T, c: i32| i32::from(a).wrapping_mul(b.into()).wrapping_add(c))
        ),
        Part::Whole => with_type!(
            T = ty, [Type::S32 => i32, _ => u32],
            ternary(slots, |a: T, b: T, c: i64| i64::from(a).wrapping_mul(b.into()).wrapping_add(c))
        ),
    })
}

/// Division by zero gives an unspecified value, which is to say poison.
fn divide(decoder: &mut Decoder, remainder: bool, ty: Type) -> Result<Compute> {
    let [d, a, b] = decoder.slots([ty; 3])?;
    let [result, undefined] = [(); 2].map(|()| decoder.scope.temporary(ty));
    let divide = with_type!(
        integer T = ty,
        binary([result, a, b], move |a: T, b: T| match b {
            0 => 0,
            _ if remainder => a.wrapping_rem(b),
            _ => a.wrapping_div(b),
        })
    );
    let keep = with_type!(
        unsigned T = ty,
        routing([d, result, undefined, b], |x: T, y: T, b: T| if b == 0 { y } else { x })
    );
    Ok(sequence([divide, keep]))
}

fn float(decoder: &mut Decoder, name: &str, ty: Type) -> Result<Compute> {
    match name {
        "add" | "sub" | "mul" => _ = decoder.accept("rn"),
        "fma" | "div" | "sqrt" | "rcp" => decoder.expect(&["rn"])?,
        _ => {}
    }
    Ok(with_type!(
        float T = ty,
        match name {
            "add" => binary(decoder.slots([ty; 3])?, |a: T, b: T| a + b),
            "sub" => binary(decoder.slots([ty; 3])?, |a: T, b: T| a - b),
            "mul" => binary(decoder.slots([ty; 3])?, |a: T, b: T| a * b),
            "div" => binary(decoder.slots([ty; 3])?, |a: T, b: T| a / b),
            "fma" => ternary(decoder.slots([ty; 4])?, T::mul_add),
            "sqrt" => unary(decoder.slots([ty; 2])?, T::sqrt),
            "rcp" => unary(decoder.slots([ty; 2])?, T::recip),
            "neg" => unary(decoder.slots([ty; 2])?, |a: T| -a),
            "abs" => unary(decoder.slots([ty; 2])?, T::abs),
            // These two prefer a number to a NaN, and put -0 below +0.
            "min" => binary(decoder.slots([ty; 3])?, |a: T, b: T| {
                if a == b { T::from_bits(a.to_bits() | b.to_bits()) } else { a.min(b) }
            }),
            "max" => binary(decoder.slots([ty; 3])?, |a: T, b: T| {
                if a == b { T::from_bits(a.to_bits() & b.to_bits()) } else { a.max(b) }
            }),
            _ => fail!(INVALID_PTX, "the type .{} is not allowed, or not modelled", ty.name()),
        }
    ))
}
