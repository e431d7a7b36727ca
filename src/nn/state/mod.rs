//! A module's tensors by name, in a form that any device can load.

mod entry;
#[cfg(feature = "safetensors")]
mod file;
mod load;
mod replace;
mod source;
mod weight_norm;

use std::collections::BTreeMap;
use std::fmt;

use entry::Entry;
pub(super) use replace::replace;

use super::parts::Part;
use crate::backend::Backend;
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::tensor::{Tensor, TensorRef};

/// PyTorch's `state_dict`: dense, row-major tensors on the host, by name. Clones share them.
///
/// It carries a model to another element type or device, and with the feature `safetensors` to and
/// from a file.
#[derive(Clone, Default)]
pub struct State {
    entries: BTreeMap<String, Entry>,
}

impl State {
    /// A state with no entries.
    pub fn new() -> Self {
        Self::default()
    }

    /// The names of the entries, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// A copy of an entry, converted to `T`.
    pub fn get<T: Element>(&self, name: &str) -> Result<Tensor<T>> {
        self.entry(name)?.to_tensor()
    }

    /// Adds a copy of `tensor`, or replaces the entry of that name.
    pub fn insert(
        &mut self,
        name: impl Into<String>,
        tensor: &TensorRef<impl Element, impl Backend>,
    ) -> Result<()> {
        self.entries.insert(name.into(), Entry::of_tensor(tensor)?);
        Ok(())
    }

    /// The entries under the names that `rename` gives them, without those for which it has none.
    pub fn renamed(&self, mut rename: impl FnMut(&str) -> Option<String>) -> Result<Self> {
        let renamed = |(name, entry): (&String, &Entry)| Some(Ok((rename(name)?, entry.clone())));
        Self::from_entries(self.entries.iter().filter_map(renamed))
    }

    /// Adds the entries of `other`, which replace those of the same names.
    pub fn merge(&mut self, other: Self) {
        self.entries.extend(other.entries);
    }

    pub(super) fn of<T: Element, D: Backend>(parts: Vec<(String, Part<T, D>)>) -> Result<Self> {
        Self::from_entries(parts.into_iter().map(|(name, part)| {
            let entry = match part {
                Part::Parameter(parameter) => parameter.value().and_then(Entry::of_tensor),
                Part::Count(count) => Entry::of_count(count),
            };
            let entry = entry.map_err(|error| error.within(&name))?;
            Ok((name, entry))
        }))
    }

    pub(super) fn count(&self, name: &str) -> Result<i64> {
        let entry = self.entry(name)?;
        entry.count().ok_or_else(|| {
            Error::new(ErrorKind::State, "entry", "one number", format_args!("{entry:?}"))
                .within(name)
        })
    }

    pub(super) fn insert_count(&mut self, name: String, count: i64) -> Result<()> {
        self.entries.insert(name, Entry::of_count(count)?);
        Ok(())
    }

    fn entry(&self, name: &str) -> Result<&Entry> {
        self.entries
            .get(name)
            .ok_or_else(|| Error::new(ErrorKind::State, "name", "that of an entry", name))
    }

    fn from_entries(named: impl IntoIterator<Item = Result<(String, Entry)>>) -> Result<Self> {
        let mut entries = BTreeMap::new();
        for named in named {
            let (name, entry) = named?;
            if entries.contains_key(&name) {
                return Err(repeated(&name));
            }
            entries.insert(name, entry);
        }
        Ok(Self { entries })
    }
}

fn repeated(name: &str) -> Error {
    Error::new(
        ErrorKind::State,
        "state",
        "a name for each tensor",
        format_args!("two called {name}"),
    )
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.entries.fmt(f)
    }
}
