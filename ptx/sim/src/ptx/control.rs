//! Branches, barriers, and the instructions that a warp runs together.

use super::decoder::Decoder;
use super::syntax::Operand;
use super::types::Type::{self, B32, Bf16, Bf16x2, F16, F16x2, F32, F64, Tf32, U32};
use crate::fault::{Result, fail};
use crate::machine::matrix::{self, Fragments};
use crate::machine::program::{Action, Shuffle, ShuffleMode};
use crate::machine::registers::Slot;
use crate::machine::tensor_core::TensorCore;

pub fn branch(decoder: &mut Decoder) -> Result<Action> {
    let Operand::Name(label) = decoder.operand()? else { fail!(INVALID_PTX, "expected a label") };
    let Some(&target) = decoder.scope.labels.get(label) else {
        fail!(INVALID_PTX, "the label `{label}` is not defined");
    };
    Ok(Action::Branch { target, uniform: decoder.accept("uni") })
}

pub fn barrier(decoder: &mut Decoder) -> Result<Action> {
    decoder.expect(&["sync"])?;
    if decoder.accept("warp") {
        decoder.since(30, 60)?;
        return Ok(Action::WarpBarrier { members: decoder.source(U32)? });
    }
    // All threads must meet at one instruction, so which barrier it names makes no difference.
    if !(0..16).contains(&decoder.integer()?) {
        fail!(INVALID_PTX, "barriers are numbered 0 to 15");
    }
    Ok(Action::Barrier)
}

pub fn shuffle(decoder: &mut Decoder) -> Result<Action> {
    decoder.since(30, 60)?;
    decoder.expect(&["sync", "b32"])?;
    let mode = decoder.choose(&[
        ("up", ShuffleMode::Up),
        ("down", ShuffleMode::Down),
        ("bfly", ShuffleMode::Butterfly),
        ("idx", ShuffleMode::Index),
    ])?;
    let [result, value, distance, bounds, members] = decoder.slots([B32, B32, B32, B32, U32])?;
    Ok(Action::Shuffle(Shuffle { mode, result, value, distance, bounds, members }))
}

/// `mma`.
pub fn multiply_matrices(decoder: &mut Decoder) -> Result<Action> {
    decoder.since(80, 70)?;
    decoder.expect(&["sync", "aligned", "row", "col"])?;
    let depth = decoder.choose(&[("m16n8k16", 16), ("m16n8k8", 8), ("m8n8k4", 4)])?;
    let types =
        [decoder.any_type()?, decoder.any_type()?, decoder.any_type()?, decoder.any_type()?];
    let core = TensorCore::of(decoder.level.device);
    let mut fragments = |packed| -> Result<_> {
        Ok(Fragments {
            d: results(decoder, F32)?,
            a: fragment(decoder, packed)?,
            b: fragment(decoder, packed)?,
            c: fragment(decoder, F32)?,
        })
    };
    Ok(Action::Collective(match (depth, types) {
        (16, [F32, F16, F16, F32]) => matrix::f16(core, fragments(F16x2)?),
        (16, [F32, Bf16, Bf16, F32]) => matrix::bf16(core, fragments(Bf16x2)?),
        (8, [F32, Tf32, Tf32, F32]) => matrix::tf32(core, fragments(Tf32)?),
        (4, [F64, F64, F64, F64]) => {
            let (d, [a]) = (results(decoder, F64)?, fragment(decoder, F64)?);
            let ([b], c) = (fragment(decoder, F64)?, fragment(decoder, F64)?);
            matrix::f64(d, a, b, c)
        }
        _ => fail!(INVALID_PTX, "this shape and these types are not allowed, or not modelled"),
    }))
}

fn fragment<const N: usize>(decoder: &mut Decoder, ty: Type) -> Result<[Slot; N]> {
    let mut slots = [0; N];
    for (slot, element) in slots.iter_mut().zip(decoder.vector(N)?) {
        *slot = decoder.read(element, ty)?;
    }
    Ok(slots)
}

fn results<const N: usize>(decoder: &mut Decoder, ty: Type) -> Result<[Slot; N]> {
    let mut slots = [0; N];
    for (slot, element) in slots.iter_mut().zip(decoder.vector(N)?) {
        (*slot, _) = decoder.write(element, ty, Type::accepts)?;
    }
    Ok(slots)
}
