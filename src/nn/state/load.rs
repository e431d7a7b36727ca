//! Fits a state to a module.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::entry::{Entry, Kind};
use super::{State, repeated};
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::nn::parameter::Parameter;
use crate::nn::parts::PartMut;
use crate::plan::Backend;
use crate::tensor::Tensor;

type Named<'a, T, D> = (String, PartMut<'a, T, D>);

/// Gives every parameter and count a new value, or none of them.
pub(in crate::nn) fn replace<T: Element, D: Backend>(
    parts: Vec<Named<T, D>>,
    mut value: impl FnMut(&str, &Parameter<T, D>) -> Result<Tensor<T::Acc, D>>,
    count: impl Fn(&str) -> i64,
) -> Result<()> {
    distinct_names(&parts)?;
    let (mut values, mut counts) = (Vec::new(), Vec::new());
    for (name, part) in parts {
        match part {
            PartMut::Parameter(parameter) => {
                let value = value(&name, parameter).map_err(|error| error.within(&name))?;
                values.push((parameter, value));
            }
            PartMut::Count(slot) => counts.push((slot, count(&name))),
            PartMut::Mode(_) => {}
        }
    }
    values.into_iter().for_each(|(parameter, value)| parameter.replace(value));
    counts.into_iter().for_each(|(slot, count)| *slot = count);
    Ok(())
}

/// The names of the parts that a state holds.
fn distinct_names<'a, T: Element, D: Backend>(
    parts: &'a [Named<T, D>],
) -> Result<BTreeSet<&'a str>> {
    let mut names = BTreeSet::new();
    for (name, part) in parts {
        if !matches!(part, PartMut::Mode(_)) && !names.insert(name.as_str()) {
            return Err(repeated(name));
        }
    }
    Ok(names)
}

impl State {
    pub(in crate::nn) fn load_into<T: Element, D: Backend>(
        &self,
        mut parts: Vec<Named<T, D>>,
        device: &D,
    ) -> Result<()> {
        parts.retain(|(_, part)| !matches!(part, PartMut::Mode(_)));
        let names = distinct_names(&parts)?;
        let prefix = self.prefix_for(&names);
        let state = self.renamed(|name| Some(name[prefix.len()..].to_owned()))?;
        state.check_fit(&parts, &names)?;
        let value = |name: &str, parameter: &Parameter<T, D>| {
            let mut value = parameter.blank(device)?;
            state.entries[name].copy_to(&mut value)?;
            Ok(value)
        };
        replace(parts, value, |name| state.entries.get(name).and_then(Entry::count).unwrap_or(0))
    }

    /// Of the dotted prefixes that all the entries have, the shortest that leaves the most `wanted`.
    fn prefix_for(&self, wanted: &BTreeSet<&str>) -> &str {
        let first = self.names().next().unwrap_or_default();
        let prefixes = first.match_indices('.').map(|(dot, _)| &first[..=dot]);
        let shared =
            prefixes.take_while(|prefix| self.names().all(|name| name.starts_with(prefix)));
        let matches = |prefix: &str| {
            self.names().filter(|name| wanted.contains(&name[prefix.len()..])).count()
        };
        std::iter::once("")
            .chain(shared)
            .min_by_key(|prefix| Reverse(matches(prefix)))
            .unwrap_or("")
    }

    fn check_fit<T: Element, D: Backend>(
        &self,
        parts: &[Named<T, D>],
        names: &BTreeSet<&str>,
    ) -> Result<()> {
        let (mut missing, mut misshapen) = (Vec::new(), Vec::new());
        for (name, part) in parts {
            match (part, self.entries.get(name)) {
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
        let unexpected = self.names().filter(|name| !names.contains(name)).map(str::to_owned);
        let faults =
            [("missing", missing), ("unexpected", unexpected.collect()), ("misshapen", misshapen)];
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
}
