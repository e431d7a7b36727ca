//! The directives of a module, and the declarations and body of each of its kernels.

use std::ops::Range;

use super::Level;
use super::decoder::decode;
use super::lexer::Lexer;
use super::scope::Scope;
use super::syntax::Statement;
use super::types::{DATA, Type};
use crate::fault::{Result, fail};
use crate::machine::program::{Action, Instruction, Kernel, Source};

const NEWEST_VERSION: u32 = 88;
/// Each target, and the first PTX version that has it.
const TARGETS: [(u32, u32); 14] = [
    (50, 40),
    (52, 41),
    (53, 42),
    (60, 50),
    (61, 50),
    (62, 50),
    (70, 60),
    (72, 61),
    (75, 63),
    (80, 70),
    (86, 71),
    (87, 74),
    (89, 78),
    (90, 78),
];
const MOST_PARAMETER_BYTES: usize = 4096;

/// The kernels of a module, for a device whose compute capability is `device` (90 for sm_90).
pub fn parse(text: &str, device: u32) -> Result<Vec<Kernel>> {
    let mut lexer = Lexer::new(text);
    module(&mut lexer, device).map_err(|fault| fault.at(format_args!("line {}", lexer.line)))
}

fn module(lexer: &mut Lexer, device: u32) -> Result<Vec<Kernel>> {
    let level = header(lexer, device)?;
    let (mut kernels, mut shared) = (Vec::new(), Vec::new());
    loop {
        lexer.accept(".visible");
        match lexer.take() {
            "" => return Ok(kernels),
            ".entry" => kernels.push(kernel(lexer, level, &shared)?),
            ".extern" => {
                lexer.expect(".shared")?;
                alignment(lexer)?;
                type_name(lexer)?;
                shared.push(lexer.name()?);
                ["[", "]", ";"].into_iter().try_for_each(|token| lexer.expect(token))?;
            }
            other => fail!(INVALID_PTX, "unknown directive `{other}`"),
        }
    }
}

fn header(lexer: &mut Lexer, device: u32) -> Result<Level> {
    lexer.expect(".version")?;
    let written = lexer.take();
    let version = match *written.as_bytes() {
        [major @ b'1'..=b'9', b'.', minor @ b'0'..=b'9'] => 10 * (major - b'0') + (minor - b'0'),
        _ => fail!(INVALID_PTX, "`{written}` is not a PTX version"),
    };
    let version = u32::from(version);
    if version > NEWEST_VERSION {
        fail!(UNSUPPORTED_PTX_VERSION, "PTX {written} is newer than the driver");
    }
    lexer.expect(".target")?;
    let name = lexer.take();
    let Some((target, since)) = TARGETS.into_iter().find(|it| name == format!("sm_{}", it.0))
    else {
        fail!(INVALID_PTX, "unknown target `{name}`");
    };
    if target > device {
        fail!(INVALID_PTX, "the target {name} is newer than the device, sm_{device}");
    } else if version < since {
        fail!(INVALID_PTX, "PTX {written} has no target {name}");
    }
    lexer.expect(".address_size")?;
    lexer.expect("64")?;
    Ok(Level { device, target, version })
}

fn kernel<'a>(lexer: &mut Lexer<'a>, level: Level, shared: &[&'a str]) -> Result<Kernel> {
    let mut scope = Scope::default();
    scope.shared = shared.to_vec();
    let name = lexer.name()?.to_owned();
    lexer.expect("(")?;
    let parameters = if lexer.peek() == ")" { Vec::new() } else { parameters(lexer, &mut scope)? };
    lexer.expect(")")?;

    let (mut most_threads, mut required_block) = (None, None);
    loop {
        match lexer.take() {
            "{" => break,
            ".maxntid" => {
                most_threads =
                    Some(extents(lexer)?.into_iter().map(u64::from).fold(1, u64::saturating_mul));
            }
            ".reqntid" => required_block = Some(extents(lexer)?),
            // These guide the allocation of registers, and change no result.
            ".minnctapersm" | ".maxnreg" => _ = lexer.count()?,
            other => fail!(INVALID_PTX, "unknown directive `{other}`"),
        }
    }
    if most_threads.is_some() && required_block.is_some() {
        fail!(INVALID_PTX, ".maxntid and .reqntid exclude each other");
    }

    let statements = body(lexer, &mut scope)?;
    let last_line = lexer.line;
    let (mut instructions, mut sources) = (Vec::new(), Vec::new());
    for statement in &statements {
        lexer.line = statement.line;
        let (instruction, outputs) = decode(statement, &mut scope, level)
            .map_err(|fault| fault.at(format_args!("{}", statement.opcode)))?;
        instructions.push(instruction);
        sources.push(Source { line: statement.line, opcode: statement.opcode.into(), outputs });
    }
    instructions.push(Instruction { guard: None, action: Action::Exit });
    sources.push(Source { line: last_line, opcode: "ret".into(), outputs: Vec::new() });
    let Scope { inputs, poison, .. } = scope;
    Ok(Kernel {
        name,
        instructions,
        sources,
        inputs,
        poison,
        parameters,
        most_threads,
        required_block,
    })
}

fn parameters<'a>(lexer: &mut Lexer<'a>, scope: &mut Scope<'a>) -> Result<Vec<Range<usize>>> {
    let mut end = 0_usize;
    lexer.list(|lexer| {
        lexer.expect(".param")?;
        let alignment_given = alignment(lexer)?;
        let size = type_name(lexer)?.bits().div_ceil(8) as usize;
        // What a pointer promises about its target is checked at each access anyway.
        if lexer.accept(".ptr") {
            lexer.accept(".global");
            alignment(lexer)?;
        }
        let name = lexer.name()?;
        let mut count = 1;
        if lexer.accept("[") {
            count = lexer.count()? as usize;
            lexer.expect("]")?;
        }
        let start = end.next_multiple_of(alignment_given.unwrap_or(size));
        end = start + size * count;
        if end > MOST_PARAMETER_BYTES {
            fail!(INVALID_PTX, "the parameters take more than {MOST_PARAMETER_BYTES} bytes");
        }
        scope.parameters.insert(name, start..end);
        Ok(start..end)
    })
}

/// Reads up to the closing brace. Declarations and labels go into `scope`.
fn body<'a>(lexer: &mut Lexer<'a>, scope: &mut Scope<'a>) -> Result<Vec<Statement<'a>>> {
    let mut statements = Vec::new();
    while !lexer.accept("}") {
        if lexer.accept(".reg") {
            registers(lexer, scope)?;
        } else if lexer.accept(".pragma") {
            lexer.take();
            lexer.expect(";")?;
        } else if lexer.peek().starts_with('.') {
            fail!(INVALID_PTX, "unknown directive `{}`", lexer.take());
        } else if lexer.accept("@") {
            let negated = lexer.accept("!");
            let (predicate, opcode) = (lexer.name()?, lexer.name()?);
            statements.push(Statement::finish(lexer, Some((predicate, negated)), opcode)?);
        } else {
            let name = lexer.name()?;
            if !lexer.accept(":") {
                statements.push(Statement::finish(lexer, None, name)?);
            } else if scope.labels.insert(name, statements.len()).is_some() {
                fail!(INVALID_PTX, "the label `{name}` is defined twice");
            }
        }
    }
    Ok(statements)
}

fn registers<'a>(lexer: &mut Lexer<'a>, scope: &mut Scope<'a>) -> Result {
    let ty = type_name(lexer)?;
    if !DATA.contains(&ty) && !matches!(ty, Type::Pred | Type::F16) {
        fail!(INVALID_PTX, "registers of type .{} are not modelled", ty.name());
    }
    lexer.list(|lexer| {
        let (name, mut count) = (lexer.name()?, None);
        if lexer.accept("<") {
            count = Some(lexer.count()?);
            lexer.expect(">")?;
        }
        scope.declare(name, count, ty)
    })?;
    lexer.expect(";")
}

fn type_name(lexer: &mut Lexer) -> Result<Type> {
    let token = lexer.take();
    let Some(ty) = token.strip_prefix('.').and_then(Type::named) else {
        fail!(INVALID_PTX, "expected a type, found `{token}`");
    };
    Ok(ty)
}

fn alignment(lexer: &mut Lexer) -> Result<Option<usize>> {
    match lexer.accept(".align").then(|| lexer.count()).transpose()? {
        Some(bytes) if !bytes.is_power_of_two() => fail!(INVALID_PTX, "an alignment of {bytes}"),
        bytes => Ok(bytes.map(|bytes| bytes as usize)),
    }
}

fn extents(lexer: &mut Lexer) -> Result<[u32; 3]> {
    match *lexer.list(Lexer::count)? {
        [x] => Ok([x, 1, 1]),
        [x, y] => Ok([x, y, 1]),
        [x, y, z] => Ok([x, y, z]),
        _ => fail!(INVALID_PTX, "a block has three axes"),
    }
}
