//! The kernel that is being written.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::{self, Write};

use super::param::{self, Param};

/// The name of the block's dynamic shared memory.
pub(super) const SHARED: &str = "block_memory";

/// The oldest architecture that runs a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// Maxwell.
    Sm52 = 52,
    /// Ampere, which brought `cp.async`, `bf16` and TF32.
    Sm80 = 80,
}

impl Target {
    /// That of the kernel that is being written.
    pub fn current() -> Self {
        with_body(|body| body.target)
    }
}

/// What a kernel declares about itself.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    /// The name under which the driver finds it.
    pub name: &'a str,
    /// The oldest architecture that runs it.
    pub target: Target,
    /// The threads of a block.
    pub threads: u32,
    /// How many blocks a multiprocessor should hold, which limits the registers of a thread.
    pub blocks: u32,
}

struct Body {
    target: Target,
    text: String,
    /// How many registers there are of each name and type.
    registers: BTreeMap<(&'static str, &'static str), u32>,
    labels: u32,
}

thread_local! {
    // Being implicit is what lets registers be `Copy` values with operators.
    static BODY: RefCell<Option<Body>> = const { RefCell::new(None) };
}

impl Entry<'_> {
    /// Returns a module with one kernel, whose parameter is a `P` and whose body `write` writes.
    pub fn build<P>(self, write: impl FnOnce(Param<P>)) -> String {
        let Self { name, target, threads, blocks } = self;
        BODY.set(Some(Body { target, text: String::new(), registers: BTreeMap::new(), labels: 0 }));
        write(Param::whole());
        let Body { text, registers, .. } = BODY.take().expect("kernels do not nest");
        let declare = |((name, kind), count)| format!(".reg .{kind} %{name}<{count}>;\n");
        let registers: String = registers.into_iter().map(declare).collect();
        format!(
            ".version 7.0\n.target sm_{}\n.address_size 64\n\
             .extern .shared .align 16 .b8 {SHARED}[];\n\
             .visible .entry {name}(.param .align 8 .b8 {}[{}])\n\
             .maxntid {threads},1,1\n.minnctapersm {blocks}\n\
             {{\n{registers}{text}ret;\n}}\n",
            target as u32,
            param::NAME,
            size_of::<P>(),
        )
    }
}

fn with_body<R>(work: impl FnOnce(&mut Body) -> R) -> R {
    BODY.with_borrow_mut(|body| work(body.as_mut().expect("a kernel is being built")))
}

pub(super) fn append(instruction: fmt::Arguments) {
    with_body(|body| writeln!(body.text, "{instruction};")).expect("a string takes any text");
}

pub(super) fn new_register(name: &'static str, kind: &'static str) -> u32 {
    with_body(|body| post_increment(body.registers.entry((name, kind)).or_default()))
}

/// A place to branch to.
pub(super) struct Label(u32);

impl Label {
    pub fn new() -> Self {
        Self(with_body(|body| post_increment(&mut body.labels)))
    }

    pub fn place(&self) {
        with_body(|body| body.text += &format!("{self}:\n"));
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "L{}", self.0)
    }
}

fn post_increment(count: &mut u32) -> u32 {
    *count += 1;
    *count - 1
}
