//! Loads, stores and asynchronous copies.

use super::convert;
use super::decoder::Decoder;
use super::syntax::Operand;
use super::types::{DATA, Kind, Type};
use crate::fault::{Result, fail};
use crate::machine::SHARED_BASE;
use crate::machine::program::{Action, Address, AsyncCopy, Input, Space, Transfer};

pub fn load(decoder: &mut Decoder) -> Result<Action> {
    if decoder.accept("param") {
        return load_parameter(decoder);
    }
    let mut space = space(decoder)?;
    if space == Space::Global && decoder.accept("nc") {
        space = Space::ReadOnly;
    }
    let (ty, len) = shape(decoder, space)?;
    // A row is filled with zeros above 16 bits, so that much widening comes for free.
    let suits = |ty: Type, register: Type| {
        let zero_extends = ty.kind() != Kind::Signed && register.rows() == 1;
        ty.accepts(register) || zero_extends && ty.fits_in(register)
    };
    let mut rows = Vec::new();
    for element in decoder.elements(len)? {
        let (slot, _) = decoder.write(element, ty, suits)?;
        rows.extend(slot..slot + ty.rows());
    }
    Ok(Action::Load(transfer(space, address(decoder, space)?, ty, rows)))
}

pub fn store(decoder: &mut Decoder) -> Result<Action> {
    let space = space(decoder)?;
    let (ty, len) = shape(decoder, space)?;
    let address = address(decoder, space)?;
    let mut rows = Vec::new();
    for element in decoder.elements(len)? {
        let slot = decoder.read_low(element, ty)?;
        rows.extend(slot..slot + ty.rows());
    }
    Ok(Action::Store(transfer(space, address, ty, rows)))
}

fn transfer(space: Space, address: Address, ty: Type, rows: Vec<u32>) -> Transfer {
    let narrow = ty.bits() == 16;
    let bytes = rows.len() as u8 * (ty.bits().min(32) / 8) as u8;
    Transfer { space, address, bytes, narrow, rows: rows.into() }
}

/// Parameters never change, so loading one is a move from a row that the launch fills.
fn load_parameter(decoder: &mut Decoder) -> Result<Action> {
    let ty = decoder.ty(&[DATA])?;
    let [d] = decoder.slots([ty])?;
    let &Operand::Address(name, offset) = decoder.operand()? else {
        fail!(INVALID_PTX, "expected an address");
    };
    let Some(parameter) = decoder.scope.parameters.get(name) else {
        if ty.bits() < 32 {
            fail!(INVALID_PTX, "only words of a parameter can be loaded through a register");
        }
        let (base, _) = decoder.register(&Operand::Name(name), Type::U64, Type::accepts)?;
        let (address, rows) = (Address { base, wide: true, offset }, (d..d + ty.rows()).collect());
        return Ok(Action::LoadParameter(transfer(Space::ReadOnly, address, ty, rows)));
    };
    let (bytes, len) = (ty.bits() as usize / 8, parameter.len());
    if offset < 0 || offset as usize + bytes > len {
        fail!(INVALID_PTX, "out of bounds, at offset {offset} of a parameter of {len} bytes");
    }
    let offset = parameter.start + offset as usize;
    if !offset.is_multiple_of(bytes) {
        fail!(INVALID_PTX, "misaligned, at offset {offset} of the parameters");
    }
    let word = |offset| Input::Parameter { offset, len: bytes.min(4) };
    let value = decoder.scope.input(word(offset), (bytes == 8).then(|| word(offset + 4)));
    Ok(Action::Compute(convert::copy(ty, [d, value])))
}

pub fn load_matrices(decoder: &mut Decoder) -> Result<Action> {
    decoder.since(75, 65)?;
    decoder.expect(&["sync", "aligned", "m8n8", "b16"])?;
    require_shared(decoder)?;
    let count = decoder.choose(&[("x1", 1), ("x2", 2), ("x4", 4)])?;
    let transposed = decoder.accept("trans");
    let rows = (decoder.vector(count)?.iter())
        .map(|element| Ok(decoder.write(element, Type::B32, Type::accepts)?.0))
        .collect::<Result<_>>()?;
    let address = address(decoder, Space::Shared)?;
    let transfer = Transfer { space: Space::Shared, address, bytes: 16, narrow: false, rows };
    Ok(Action::LoadMatrices { transfer, transposed })
}

/// `cp.async` and the instructions that wait for it.
pub fn copy(decoder: &mut Decoder) -> Result<Action> {
    decoder.since(80, 70)?;
    decoder.expect(&["async"])?;
    if decoder.accept("commit_group") {
        return Ok(Action::CommitCopies);
    } else if decoder.accept("wait_all") {
        return Ok(Action::WaitForCopies { commit: true, pending: 0 });
    } else if decoder.accept("wait_group") {
        let Ok(pending) = decoder.integer()?.try_into() else {
            fail!(INVALID_PTX, "the number of groups is out of range");
        };
        return Ok(Action::WaitForCopies { commit: false, pending });
    }
    let sizes = decoder.choose::<&[i64]>(&[("ca", &[4, 8, 16]), ("cg", &[16])])?;
    require_shared(decoder)?;
    decoder.expect(&["global"])?;
    let (to, from) = (address(decoder, Space::Shared)?, address(decoder, Space::Global)?);
    let bytes = decoder.integer()?;
    if !sizes.contains(&bytes) {
        fail!(INVALID_PTX, "the size is {bytes}, and must be one of {sizes:?}");
    }
    decoder.limit_literal(0, bytes)?;
    let source_bytes = if decoder.has_operand() {
        decoder.source(Type::U32)?
    } else {
        decoder.scope.constant(bytes as u64, Type::U32)
    };
    Ok(Action::CopyAsync(AsyncCopy { to, from, bytes: bytes as u8, source_bytes }))
}

fn space(decoder: &mut Decoder) -> Result<Space> {
    if decoder.accept("global") {
        return Ok(Space::Global);
    }
    require_shared(decoder).map(|()| Space::Shared)
}

fn require_shared(decoder: &mut Decoder) -> Result {
    if decoder.accept("shared::cta") {
        decoder.since(0, 78)
    } else if decoder.accept("shared") {
        Ok(())
    } else {
        fail!(INVALID_PTX, "the state space is missing, or not modelled")
    }
}

/// The type of the elements, and how many there are.
fn shape(decoder: &mut Decoder, space: Space) -> Result<(Type, usize)> {
    let ty = decoder.ty(&[DATA, &[Type::B8, Type::U8, Type::S8]])?;
    let len = decoder.option(&[("v2", 2), ("v4", 4)]).unwrap_or(1);
    if ty.bits() == 8 && (len > 1 || space == Space::Shared) {
        fail!(INVALID_PTX, "bytes are modelled only one at a time, and in global memory");
    }
    if ty.bits() as usize * len > 128 {
        fail!(INVALID_PTX, "a vector has at most 128 bits");
    }
    Ok((ty, len))
}

fn address(decoder: &mut Decoder, space: Space) -> Result<Address> {
    let &Operand::Address(name, offset) = decoder.operand()? else {
        fail!(INVALID_PTX, "expected an address");
    };
    if space == Space::Shared && decoder.scope.shared.contains(&name) {
        let base = decoder.scope.constant(SHARED_BASE.into(), Type::U32);
        return Ok(Address { base, wide: false, offset });
    }
    let suits = match space {
        Space::Shared => |ty: Type, register| ty.accepts(register) || Type::U32.accepts(register),
        _ => Type::accepts,
    };
    let (base, ty) = decoder.register(&Operand::Name(name), Type::U64, suits)?;
    Ok(Address { base, wide: ty.rows() == 2, offset })
}
