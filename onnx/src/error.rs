//! Why a model cannot be loaded or run.

use std::path::{Path, PathBuf};
use std::{fmt, io};

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model cannot be loaded or run.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// This file could not be read.
    Io(PathBuf, io::Error),
    /// The file is damaged, is no ONNX model, or breaks the format's rules.
    Format(String),
    /// The model is past one of the limits.
    TooLarge(String),
    /// The model needs these operators, attributes or types, which this crate lacks.
    Unsupported(Vec<String>),
    /// The input or the output of this name is missing, unknown, or not as the model declares it.
    Argument {
        /// The name that was given, or that should have been.
        name: String,
        /// What is wrong with it.
        message: String,
    },
    /// An operator has refused its inputs, or memory has run out.
    Run(monokern::Error),
}

impl Error {
    pub(crate) fn lacks(what: impl fmt::Display) -> Self {
        Self::Unsupported(vec![what.to_string()])
    }

    pub(crate) fn format(message: impl fmt::Display) -> Self {
        Self::Format(message.to_string())
    }

    pub(crate) fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self::Io(path.into(), error)
    }
}

impl From<monokern::Error> for Error {
    fn from(error: monokern::Error) -> Self {
        Self::Run(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(path, error) => write!(f, "cannot read {}: {error}", path.display()),
            Self::Format(message) => write!(f, "not a valid ONNX model: {message}"),
            Self::TooLarge(message) => write!(f, "the model is too large: {message}"),
            Self::Unsupported(lacks) => {
                write!(f, "the model needs what monokern lacks: {}", lacks.join("; "))
            }
            Self::Argument { name, message } => write!(f, "{name:?}: {message}"),
            Self::Run(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Error {}
