//! `Einsum`, as batched products of two operands at a time.

use monokern::MatMul;
use monokern::graph::{Op, Trace, Traced, Value};

use super::reduce::{Reduction, along};
use super::support::{invalid, moved_last, volume};
use crate::error::{Error, Result};
use crate::node::Node;

/// A tensor with a label for each axis: a letter, or a small number for one that an ellipsis stands for.
struct Term {
    value: Traced,
    labels: Vec<u8>,
}

pub fn einsum(node: &mut Node) -> Result<Vec<Value>> {
    let (equation, inputs) = (
        node.required("equation", Node::text)?.replace(' ', "").replace("...", "."),
        node.variadic()?,
    );
    let (left, right) = equation
        .split_once("->")
        .map_or((equation.as_str(), None), |(left, right)| (left, Some(right.to_owned())));
    let terms = Vec::from_iter(left.split(',').map(String::from));
    let is_valid = |term: &String| {
        term.len() <= 9 && term.replacen('.', "", 1).bytes().all(|it| it.is_ascii_alphabetic())
    };
    if terms.len() != inputs.len() || terms.len() > 32 || !terms.iter().chain(&right).all(is_valid)
    {
        return Err(Error::format(format_args!(
            "its equation is not one for {} inputs, of which there may be 32",
            inputs.len()
        )));
    }
    Ok(node.graph.expand(&inputs, 1, move |trace, inputs| {
        let mut pending = Vec::new();
        for (text, &value) in terms.iter().zip(inputs).rev() {
            match labels(text, (value.rank() + 1).saturating_sub(text.len())) {
                labels if labels.len() == value.rank() => pending.push(Term { value, labels }),
                _ => {
                    return invalid(
                        "equation",
                        format_args!("a label for each axis of {value:?}"),
                        text,
                    );
                }
            }
        }
        let all = Vec::from_iter(pending.iter().flat_map(|it| it.labels.clone()));
        let hidden = all
            .iter()
            .filter(|it| !it.is_ascii_alphabetic())
            .max()
            .map_or(0, |&it| usize::from(it) + 1);
        let once =
            || (b'A'..=b'z').filter(|label| all.iter().filter(|it| *it == label).count() == 1);
        let output = right.as_ref().map_or_else(
            || labels(".", hidden).into_iter().chain(once()).collect(),
            |it| labels(it, hidden),
        );

        let needed = |pending: &[Term]| {
            Vec::from_iter(pending.iter().flat_map(|it| &it.labels).chain(&output).copied())
        };
        let mut result = pending.pop().expect("there is an input");
        result = result.keeping(trace, &needed(&pending))?;
        while let Some(next) = pending.pop() {
            let later = needed(&pending);
            let next = next.keeping(trace, &[&later[..], &result.labels].concat())?;
            result = result.times(trace, next, &later)?;
        }
        Ok(vec![result.ordered(trace, &output)?])
    }))
}

/// The labels of a term whose ellipsis, if it has one, stands for so many axes. Those count from the last.
fn labels(term: &str, hidden: usize) -> Vec<u8> {
    term.bytes()
        .flat_map(|it| if it == b'.' { (0..hidden as u8).rev().collect() } else { vec![it] })
        .collect()
}

impl Term {
    fn axis(&self, label: u8) -> Option<usize> {
        self.labels.iter().position(|&it| it == label)
    }

    fn len(&self, label: u8) -> usize {
        self.axis(label).map_or(1, |axis| self.value.shape()[axis])
    }

    fn ordered(&self, trace: &mut Trace, labels: &[u8]) -> monokern::Result<Traced> {
        match labels.iter().map(|&it| self.axis(it)).collect::<Option<Vec<_>>>() {
            Some(order) => trace.permute(self.value, &order),
            None => invalid(
                "equation",
                "an output whose labels the inputs have",
                String::from_utf8_lossy(labels),
            ),
        }
    }

    /// Takes the diagonal where a label repeats, and sums over the axes whose labels are not `needed`.
    fn keeping(mut self, trace: &mut Trace, needed: &[u8]) -> monokern::Result<Self> {
        while let Some(pair) = (0..self.labels.len())
            .find_map(|axis| Some([self.axis(self.labels[axis]).filter(|&it| it < axis)?, axis]))
        {
            let (order, len) = (moved_last(&pair, self.labels.len()), self.value.shape()[pair[0]]);
            let square = trace.permute(self.value, &order)?;
            let flat = trace.reshape(
                square,
                &[&square.shape()[..order.len() - 2], &[len.saturating_mul(len)]].concat(),
            )?;
            self.value = trace.apply(Op::slice(-1, 0, len as isize + 1, len), &[flat])?;
            self.labels = order[..order.len() - 1].iter().map(|&axis| self.labels[axis]).collect();
        }
        let (kept, summed): (Vec<_>, Vec<_>) =
            (0..self.labels.len()).partition(|&axis| needed.contains(&self.labels[axis]));
        let (shape, labels): (Vec<_>, _) =
            kept.into_iter().map(|axis| (self.value.shape()[axis], self.labels[axis])).unzip();
        let sums = along(trace, Reduction::Sum, self.value, &summed)?;
        Ok(Self { value: trace.reshape(sums, &shape)?, labels })
    }

    /// The product, summed over the labels that are not needed `later`.
    fn times(self, trace: &mut Trace, other: Self, later: &[u8]) -> monokern::Result<Self> {
        let (shared, rows): (Vec<u8>, Vec<u8>) =
            self.labels.iter().partition(|it| other.labels.contains(it));
        let (batch, terms): (Vec<u8>, Vec<u8>) = shared.iter().partition(|it| later.contains(it));
        let columns =
            Vec::from_iter(other.labels.iter().copied().filter(|it| !shared.contains(it)));
        let lens = |labels: &[u8]| {
            Vec::from_iter(
                labels
                    .iter()
                    .map(|&it| if self.len(it) == 1 { other.len(it) } else { self.len(it) }),
            )
        };
        let mut matrices = |term: &Self, rows: &[u8], columns: &[u8]| {
            let labels = [&batch[..], rows, columns].concat();
            let whole =
                term.ordered(trace, &labels).and_then(|it| trace.expand(it, &lens(&labels)))?;
            trace.reshape(
                whole,
                &[lens(&batch), vec![volume(&lens(rows)), volume(&lens(columns))]].concat(),
            )
        };
        let operands = [matrices(&self, &rows, &terms)?, matrices(&other, &terms, &columns)?];
        let (product, labels) =
            (trace.apply(MatMul::new(), &operands)?, [batch, rows, columns].concat());
        Ok(Self { value: trace.reshape(product, &lens(&labels))?, labels })
    }
}
