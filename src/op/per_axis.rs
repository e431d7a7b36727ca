//! Options that have a value for each spatial axis.

use std::fmt;

use crate::backend::SPATIAL_AXES;
use crate::const_error::{ConstError, ConstResult};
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
    pub(crate) const fn all(value: usize) -> Self {
        Self { values: [value; SPATIAL_AXES], count: None }
    }

    pub(crate) const fn each(given: &[usize]) -> Self {
        let (mut values, mut axis) = ([0; SPATIAL_AXES], 0);
        while axis < SPATIAL_AXES && axis < given.len() {
            values[axis] = given[axis];
            axis += 1;
        }
        Self { values, count: Some(given.len()) }
    }

    /// The values for `rank` axes, each at least `least`. Entries past the rank mean nothing.
    pub(super) const fn resolve(
        &self,
        name: &'static str,
        rank: usize,
        least: usize,
    ) -> ConstResult<[usize; SPATIAL_AXES]> {
        if let Some(count) = self.count
            && count != rank
        {
            let message = "expected a value for each of {} spatial axes, got {} values";
            return Err(ConstError::option(name, message, &[rank, count]));
        }
        let mut values = self.values.split_at(rank).0;
        while let [value, rest @ ..] = values {
            if *value < least {
                return Err(ConstError::option(
                    name,
                    "expected at least {}, got {}",
                    &[least, *value],
                ));
            }
            if *value > MAX_LEN {
                let message = "expected a value that is not too large to address, got {}";
                return Err(ConstError::too_large(name, message, &[*value]));
            }
            values = rest;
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
        Self::each(given)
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
