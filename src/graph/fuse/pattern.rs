//! A small language for the formulas that exporters spell out.

use crate::element::{Element, with_element};
use crate::graph::function::Function;
use crate::graph::op::Kind;
use crate::graph::trace::{Trace, Traced};
use crate::op::{Binary, Reduce};

/// The most factors of a product, apart from numbers.
const MOST_FACTORS: usize = 4;

#[derive(Clone, Copy)]
pub(super) enum Pattern {
    /// Any value. Those with the same number are the same value.
    Any(usize),
    /// A constant that is this number, but for rounding.
    Number(f64),
    Call(Function, &'static [Pattern]),
    /// Two terms, in either order.
    Sum(&'static Pattern, &'static Pattern),
    /// A number times some factors, multiplied and divided in any order.
    Product(f64, &'static [Pattern]),
    /// A factor by which a product is divided.
    Over(&'static Pattern),
    /// A reduction of this kind that keeps its axes. All those of a pattern have one shape.
    Reduced(&'static Reduce, &'static Pattern),
}

/// What a pattern has matched.
#[derive(Clone, Copy, Default)]
pub(super) struct Match<'a> {
    pub values: [Option<&'a Traced>; 2],
    pub reduced: Option<&'a Traced>,
}

/// A product, taken apart.
#[derive(Clone, Copy)]
struct Factors<'a> {
    number: f64,
    /// Each with whether it divides.
    others: [Option<(&'a Traced, bool)>; MOST_FACTORS],
}

impl Pattern {
    pub fn find<'a>(&self, trace: &'a Trace, value: Traced) -> Option<Match<'a>> {
        self.extend(trace, &trace.nodes[value].value, Match::default())
    }

    fn extend<'a>(
        &self,
        trace: &'a Trace,
        value: &'a Traced,
        mut found: Match<'a>,
    ) -> Option<Match<'a>> {
        let node = &trace.nodes[value.id];
        let all = |patterns: &[Pattern], found| {
            patterns
                .iter()
                .zip(&node.inputs)
                .try_fold(found, |found, (pattern, input)| pattern.extend(trace, input, found))
        };
        match (*self, &node.kind) {
            (Self::Any(slot), _) => {
                (found.values[slot].get_or_insert(value).id == value.id).then_some(found)
            }
            (Self::Number(number), _) => {
                is_close(trace.number(*value)?, number, value).then_some(found)
            }
            (Self::Call(function, operands), Kind::Map(own)) if function == *own => {
                all(operands, found)
            }
            (Self::Sum(&a, &b), Kind::Map(Function::Binary(Binary::Add))) => {
                all(&[a, b], found).or_else(|| all(&[b, a], found))
            }
            (
                Self::Product(number, patterns),
                Kind::Map(Function::Binary(Binary::Mul | Binary::Div)),
            ) => {
                let mut factors = Factors { number: 1.0, others: [None; MOST_FACTORS] };
                factors.split(trace, (value, false), 0)?;
                factors
                    .assign(trace, patterns, found)
                    .filter(|_| is_close(factors.number, number, value))
            }
            (Self::Reduced(kind, &operand), Kind::Reduce(reduce))
                if reduce.is_like(kind) && value.rank() == node.inputs[0].rank() =>
            {
                (found.reduced.get_or_insert(value).shape() == value.shape())
                    .then(|| all(&[operand], found))?
            }
            _ => None,
        }
    }
}

/// Whether two numbers differ by no more than a few roundings to the type of `value`.
fn is_close(number: f64, wanted: f64, value: &Traced) -> bool {
    (number - wanted).abs()
        <= wanted.abs() * 2.0 * with_element!(value.dtype(), |T| T::EPSILON.widen())
}

impl<'a> Factors<'a> {
    /// Adds the factors of a value. A product within it that something else reads stays whole.
    fn split(
        &mut self,
        trace: &'a Trace,
        (value, divides): (&'a Traced, bool),
        depth: usize,
    ) -> Option<()> {
        let node = &trace.nodes[value.id];
        match node.kind {
            Kind::Map(Function::Binary(binary @ (Binary::Mul | Binary::Div)))
                if depth == 0 || node.uses == 1 && depth < MOST_FACTORS =>
            {
                self.split(trace, (&node.inputs[0], divides), depth + 1)?;
                self.split(
                    trace,
                    (&node.inputs[1], divides != (binary == Binary::Div)),
                    depth + 1,
                )?;
            }
            _ => match trace.number(*value) {
                Some(number) => self.number *= if divides { number.recip() } else { number },
                None => *self.others.iter_mut().find(|it| it.is_none())? = Some((value, divides)),
            },
        }
        Some(())
    }

    /// Matches each pattern with a factor, so that none is left.
    fn assign(self, trace: &'a Trace, patterns: &[Pattern], found: Match<'a>) -> Option<Match<'a>> {
        let [pattern, rest @ ..] = patterns else {
            return self.others.iter().all(Option::is_none).then_some(found);
        };
        let (pattern, should_divide) =
            if let Pattern::Over(divisor) = pattern { (*divisor, true) } else { (pattern, false) };
        (0..MOST_FACTORS).find_map(|index| {
            let mut left = self;
            let (factor, _) = left.others[index].take().filter(|it| it.1 == should_divide)?;
            left.assign(trace, rest, pattern.extend(trace, factor, found)?)
        })
    }
}
