//! How much a check has checked.

use std::ops::AddAssign;

use super::inputs::Pass;
use crate::DType;

/// The calls that passed a check. Those that the kernel does not support are not among them, so
/// assert on this that a pass which you expect to be tested is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage(Vec<(Pass, DType, u64)>);

impl Coverage {
    pub(super) fn of(pass: Pass, dtype: DType) -> Self {
        Self(vec![(pass, dtype, 1)])
    }

    /// How many calls of this pass and type were checked.
    pub fn calls(&self, pass: Pass, dtype: DType) -> u64 {
        self.0.iter().find(|entry| (entry.0, entry.1) == (pass, dtype)).map_or(0, |entry| entry.2)
    }
}

impl AddAssign for Coverage {
    fn add_assign(&mut self, other: Self) {
        for (pass, dtype, calls) in other.0 {
            let key = (pass as usize, dtype as usize);
            match self.0.binary_search_by_key(&key, |entry| (entry.0 as usize, entry.1 as usize)) {
                Ok(place) => self.0[place].2 += calls,
                Err(place) => self.0.insert(place, (pass, dtype, calls)),
            }
        }
    }
}

/// No calls, for a check of your own that counts none.
impl From<()> for Coverage {
    fn from((): ()) -> Self {
        Self::default()
    }
}
