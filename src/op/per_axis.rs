//! Options that have a value for each spatial axis.

use std::fmt;

use super::window::SPATIAL_AXES;
use crate::error::{Error, ErrorKind, Result};
use crate::tensor::MAX_LEN;

/// One value for every spatial axis, as in `.stride(2)`, or one for each, outermost first, as in
/// `.stride([2, 1])`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PerAxis {
    values: [usize; SPATIAL_AXES],
    /// How many values were given, or `None` if one serves every axis.
    count: Option<usize>,
}

impl PerAxis {
    pub(super) const fn all(value: usize) -> Self {
        Self { values: [value; SPATIAL_AXES], count: None }
    }

    /// The values for `rank` axes, each at least `least`. Entries past the rank mean nothing.
    pub(super) fn resolve(
        &self,
        name: &'static str,
        rank: usize,
        least: usize,
    ) -> Result<[usize; SPATIAL_AXES]> {
        if let Some(count) = self.count.filter(|&count| count != rank) {
            let expected = format_args!("a value for each of {rank} spatial axes");
            return Err(Error::option(name, expected, format_args!("{count} values")));
        }
        let got = format_args!("{self:?}");
        if self.values[..rank].iter().any(|&value| value < least) {
            return Err(Error::option(name, format_args!("at least {least}"), got));
        }
        if self.values[..rank].iter().any(|&value| value > MAX_LEN) {
            return Err(Error::new(
                ErrorKind::TooLarge,
                name,
                "a value that is not too large to address",
                got,
            ));
        }
        Ok(self.values)
    }
}

impl From<usize> for PerAxis {
    fn from(value: usize) -> Self {
        Self::all(value)
    }
}

impl From<&[usize]> for PerAxis {
    fn from(given: &[usize]) -> Self {
        let values = std::array::from_fn(|axis| given.get(axis).copied().unwrap_or(0));
        Self { values, count: Some(given.len()) }
    }
}

impl<const N: usize> From<[usize; N]> for PerAxis {
    fn from(given: [usize; N]) -> Self {
        given.as_slice().into()
    }
}

impl fmt::Debug for PerAxis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.count {
            None => self.values[0].fmt(f),
            Some(count) => self.values[..count.min(SPATIAL_AXES)].fmt(f),
        }
    }
}
