//! Finds the entries that hold a module's tensors, under the names that PyTorch may give them.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::entry::Entry;
use super::{State, weight_norm};
use crate::error::Result;

/// What `torch.compile` adds to the names within a module that it wraps.
const COMPILED: &str = "_orig_mod.";

/// The names of the entries that make up one tensor. They need not exist.
pub(super) enum Source<'a> {
    Whole(&'a str),
    /// Its `g` and `v`.
    WeightNorm([String; 2]),
}

/// A state, seen without what wrappers have added to its names.
pub(super) struct Sources {
    state: State,
    /// The names in the module.
    wanted: BTreeSet<String>,
}

impl Sources {
    pub fn new(state: &State, wanted: BTreeSet<String>) -> Result<Self> {
        // A module that has such a name itself is taken at its word.
        let keeps_compiled = wanted.iter().any(|name| uncompiled(name) != *name);
        let state = state.renamed(|name| {
            Some(if keeps_compiled { name.to_owned() } else { uncompiled(name) })
        })?;
        let halves = wanted.iter().flat_map(|name| weight_norm::names(name)).flatten();
        let prefix = prefix_len(&state, &halves.chain(wanted.iter().cloned()).collect());
        Ok(Self { state: state.renamed(|name| Some(name[prefix..].to_owned()))?, wanted })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.state.names()
    }

    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.state.entries.get(name)
    }

    /// Where the parameter `name` is. An entry that the module names itself is never a half.
    pub fn of_parameter<'a>(&self, name: &'a str) -> Source<'a> {
        let is_split = |halves: &[String; 2]| {
            self.get(name).is_none()
                && halves.iter().any(|half| self.get(half).is_some())
                && !halves.iter().any(|half| self.wanted.contains(half))
        };
        let halves = weight_norm::names(name).into_iter().find(is_split);
        halves.map_or(Source::Whole(name), Source::WeightNorm)
    }
}

fn uncompiled(name: &str) -> String {
    name.split_inclusive('.').filter(|&part| part != COMPILED).collect()
}

/// Of the dotted prefixes that all the entries have, the shortest that leaves the most `known`.
fn prefix_len(state: &State, known: &BTreeSet<String>) -> usize {
    // The names are sorted, so all share what the first and the last do.
    let [first, last] = [state.names().next(), state.names().last()].map(Option::unwrap_or_default);
    let shared = first.bytes().zip(last.bytes()).take_while(|(a, b)| a == b).enumerate();
    let ends = shared.filter_map(|(i, (byte, _))| (byte == b'.').then_some(i + 1));
    let matches = |end: usize| state.names().filter(|name| known.contains(&name[end..])).count();
    std::iter::once(0).chain(ends).min_by_key(|&end| Reverse(matches(end))).unwrap_or(0)
}
