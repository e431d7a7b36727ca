//! Fits a state to a module.

use std::collections::BTreeSet;

use super::entry::Entry;
use super::replace::{Named, replace, stateful_names};
use super::source::{Source, Sources};
use super::{State, weight_norm};
use crate::backend::Backend;
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::nn::parameter::Parameter;
use crate::nn::parts::PartMut;

/// The most unexpected entries that an error names. A file may have any number.
const MOST_LISTED: usize = 1000;

impl State {
    pub(in crate::nn) fn load_into<T: Element, D: Backend>(
        &self,
        parts: Vec<Named<T, D>>,
        device: &D,
    ) -> Result<()> {
        let sources = Sources::new(self, stateful_names(&parts).map(str::to_owned).collect())?;
        check_fit(&sources, &parts)?;
        let entry = |name: &str| sources.get(name).expect("none is missing");
        let value = |name: &str, parameter: &Parameter<T, D>| {
            let mut value = parameter.blank(device)?;
            match sources.of_parameter(name) {
                Source::Whole(name) => entry(name).copy_to(&mut value)?,
                Source::WeightNorm([g, v]) => {
                    value.copy_from(&*weight_norm::join(entry(&g), entry(&v))?)?;
                }
            }
            Ok(value)
        };
        replace(parts, value, |name| sources.get(name).and_then(Entry::count).unwrap_or(0))
    }
}

fn check_fit<T: Element, D: Backend>(sources: &Sources, parts: &[Named<T, D>]) -> Result<()> {
    let mut fit =
        Fit { sources, used: BTreeSet::new(), missing: Vec::new(), misshapen: Vec::new() };
    for (name, part) in parts {
        match part {
            PartMut::Parameter(parameter) => {
                let shape = parameter.layout().map_err(|error| error.within(name))?.shape();
                fit.check_parameter(name, shape);
            }
            PartMut::Count(_) if sources.get(name).is_some() => {
                fit.check(name, "one i64", |entry| entry.count().is_some());
            }
            _ => {}
        }
    }
    fit.verdict()
}

/// What has been found so far of how a state fits a module.
struct Fit<'a> {
    sources: &'a Sources,
    used: BTreeSet<String>,
    missing: Vec<String>,
    misshapen: Vec<String>,
}

impl Fit<'_> {
    fn check_parameter(&mut self, name: &str, shape: &[usize]) {
        let fits = |entry: &Entry| entry.is_float() && entry.shape == shape;
        let floats = format!("floats of shape {shape:?}");
        match self.sources.of_parameter(name) {
            Source::Whole(name) => self.check(name, &floats, fits),
            Source::WeightNorm([g, v]) => {
                let norms = format!("the norms of {floats}");
                self.check(&g, &norms, |g| g.is_float() && weight_norm::fits(&g.shape, shape));
                self.check(&v, &floats, fits);
            }
        }
    }

    fn check(&mut self, name: &str, expected: &str, fits: impl FnOnce(&Entry) -> bool) {
        self.used.insert(name.to_owned());
        match self.sources.get(name) {
            None => self.missing.push(name.to_owned()),
            Some(entry) if fits(entry) => {}
            Some(entry) => self.misshapen.push(format!("{name} (found {entry:?}, not {expected})")),
        }
    }

    fn unexpected(&self) -> Vec<String> {
        let mut unexpected = self.sources.names().filter(|&name| !self.used.contains(name));
        let mut listed = Vec::from_iter(unexpected.by_ref().take(MOST_LISTED).map(str::to_owned));
        if let more @ 1.. = unexpected.count() {
            listed.push(format!("and {more} more"));
        }
        listed
    }

    fn verdict(&self) -> Result<()> {
        let faults = [
            ("missing", &self.missing),
            ("unexpected", &self.unexpected()),
            ("misshapen", &self.misshapen),
        ];
        let lines: String = (faults.iter().filter(|(_, entries)| !entries.is_empty()))
            .map(|(fault, entries)| format!("\n  {fault}: {}", entries.join(", ")))
            .collect();
        if lines.is_empty() {
            return Ok(());
        }
        let message = format!("does not fit the module{lines}");
        Err(Error::with_message(ErrorKind::State, "state", message))
    }
}
