//! A layer's shapes, as the descriptors' rules found them at compile time.

use crate::const_error::{ConstError, ConstResult, Text};
use crate::tensor::Layout;

/// A layer that keeps the rules, or the first that it breaks.
#[derive(Debug)]
pub struct Declaration<Op>(pub(super) ConstResult<Valid<Op>>);

#[derive(Clone, Copy, Debug)]
pub(super) struct Valid<Op> {
    pub op: Op,
    pub x: Layout,
    pub weight: Layout,
    pub y: Layout,
}

/// Stands for the shapes of an invalid layer, so that it gives only one error.
const UNKNOWN: &Layout = &Layout::dense(&[]);

impl<Op> Declaration<Op> {
    pub const fn x(&self) -> &Layout {
        if let Ok(valid) = &self.0 { &valid.x } else { UNKNOWN }
    }

    pub const fn weight(&self) -> &Layout {
        if let Ok(valid) = &self.0 { &valid.weight } else { UNKNOWN }
    }

    pub const fn y(&self) -> &Layout {
        if let Ok(valid) = &self.0 { &valid.y } else { UNKNOWN }
    }

    /// If there is an error: the last of `arguments` that is at fault, if any, and the message.
    pub const fn complaint(&self, mut arguments: &[&str]) -> Option<(Option<usize>, Text)> {
        let Err(error) = &self.0 else { return None };
        let mut text = Text::new();
        text.push(error.argument);
        text.push(": ");
        error.spell(&mut text);
        while let [others @ .., last] = arguments {
            if blames(error, last) {
                return Some((Some(others.len()), text));
            }
            arguments = others;
        }
        Some((None, text))
    }
}

const fn blames(error: &ConstError, argument: &str) -> bool {
    // A declaration's kernel is part of its weight.
    let culprit = match error.argument.as_bytes() {
        b"kernel" => b"weight",
        other => other,
    };
    culprit.eq_ignore_ascii_case(argument.as_bytes())
}

/// The shape as an array.
pub const fn shape_of<const RANK: usize>(layout: &Layout) -> [usize; RANK] {
    *layout.shape().first_chunk().expect("the rank is the layout's")
}
