//! Fits a state to a module.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::State;
use super::entry::{Entry, Kind};
use super::replace::{Named, replace, stateful_names};
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::nn::parameter::Parameter;
use crate::nn::parts::PartMut;
use crate::plan::Backend;

/// The most unexpected entries that an error names. A file may have any number.
const MOST_LISTED: usize = 1000;

impl State {
    pub(in crate::nn) fn load_into<T: Element, D: Backend>(
        &self,
        parts: Vec<Named<T, D>>,
        device: &D,
    ) -> Result<()> {
        let wanted = BTreeSet::from_iter(stateful_names(&parts));
        let state = Unprefixed { state: self, prefix: self.prefix_for(&wanted) };
        state.check_fit(&parts, &wanted)?;
        let value = |name: &str, parameter: &Parameter<T, D>| {
            let mut value = parameter.blank(device)?;
            state.get(name).expect("none is missing").copy_to(&mut value)?;
            Ok(value)
        };
        replace(parts, value, |name| state.get(name).and_then(Entry::count).unwrap_or(0))
    }

    /// Of the dotted prefixes that all the entries have, the shortest that leaves the most `wanted`.
    fn prefix_for(&self, wanted: &BTreeSet<&str>) -> &str {
        // The names are sorted, so all share what the first and the last do.
        let [first, last] =
            [self.names().next(), self.names().last()].map(Option::unwrap_or_default);
        let shared = first.bytes().zip(last.bytes()).take_while(|(a, b)| a == b).enumerate();
        let ends = shared.filter_map(|(i, (byte, _))| (byte == b'.').then_some(i + 1));
        let matches =
            |end: usize| self.names().filter(|name| wanted.contains(&name[end..])).count();
        &first
            [..std::iter::once(0).chain(ends).min_by_key(|&end| Reverse(matches(end))).unwrap_or(0)]
    }
}

/// A state, seen without a prefix that all its names have.
struct Unprefixed<'a> {
    state: &'a State,
    prefix: &'a str,
}

impl Unprefixed<'_> {
    fn get(&self, name: &str) -> Option<&Entry> {
        self.state.entries.get(&[self.prefix, name].concat())
    }

    fn check_fit<T: Element, D: Backend>(
        &self,
        parts: &[Named<T, D>],
        wanted: &BTreeSet<&str>,
    ) -> Result<()> {
        let (mut missing, mut misshapen) = (Vec::new(), Vec::new());
        for (name, part) in parts {
            match (part, self.get(name)) {
                (PartMut::Parameter(_), None) => missing.push(name.clone()),
                (PartMut::Parameter(parameter), Some(entry)) => {
                    let shape = parameter.layout().map_err(|error| error.within(name))?.shape();
                    if !matches!(entry.kind, Kind::Float(_)) || entry.shape != shape {
                        misshapen.push(format!(
                            "{name} (found {entry:?}, not floats of shape {shape:?})"
                        ));
                    }
                }
                (PartMut::Count(_), Some(entry)) if entry.count().is_none() => {
                    misshapen.push(format!("{name} (found {entry:?}, not one i64)"));
                }
                _ => {}
            }
        }
        let faults = [
            ("missing", missing),
            ("unexpected", self.unexpected(wanted)),
            ("misshapen", misshapen),
        ];
        let lines: String = (faults.iter().filter(|(_, entries)| !entries.is_empty()))
            .map(|(fault, entries)| format!("\n  {fault}: {}", entries.join(", ")))
            .collect();
        if lines.is_empty() {
            return Ok(());
        }
        Err(Error::with_message(
            ErrorKind::State,
            "state",
            format!("does not fit the module{lines}"),
        ))
    }

    fn unexpected(&self, wanted: &BTreeSet<&str>) -> Vec<String> {
        let names = self.state.names().map(|name| &name[self.prefix.len()..]);
        let mut unexpected = names.filter(|name| !wanted.contains(name));
        let mut listed = Vec::from_iter(unexpected.by_ref().take(MOST_LISTED).map(str::to_owned));
        if let more @ 1.. = unexpected.count() {
            listed.push(format!("and {more} more"));
        }
        listed
    }
}
