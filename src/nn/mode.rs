//! Training, evaluation and packing.

use crate::error::{Error, ErrorKind, Result};

/// Whether a module is training, and whether it is packed. As a field of a
/// [`Module`](trait@super::Module), it follows `train`, `eval` and `pack`.
#[derive(Clone, Debug)]
pub struct Mode {
    pub(super) is_training: bool,
    pub(super) is_packed: bool,
    pub(super) holder: Holder,
}

/// The kind of module that has a mode, as far as packing cares.
#[derive(Clone, Copy, Debug)]
pub(super) enum Holder {
    Any,
    BatchNorm { has_running_statistics: bool },
}

impl Default for Mode {
    fn default() -> Self {
        Self::new()
    }
}

impl Mode {
    /// Training, as every module starts.
    pub const fn new() -> Self {
        Self { is_training: true, is_packed: false, holder: Holder::Any }
    }

    /// Whether the module is training.
    pub fn is_training(&self) -> bool {
        self.is_training
    }

    /// Whether the module is packed for inference.
    pub fn is_packed(&self) -> bool {
        self.is_packed
    }

    pub(super) fn check_packable(&self) -> Result<()> {
        let (expected, got) = match self.holder {
            Holder::BatchNorm { has_running_statistics: false } => {
                ("batch norm with running statistics", "one that tracks none")
            }
            Holder::BatchNorm { .. } if self.is_training => {
                ("batch norm in evaluation mode (call `eval`)", "one in training mode")
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Mode, "packing", expected, got))
    }
}
