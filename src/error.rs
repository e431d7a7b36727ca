//! The crate's one error type.

use std::fmt::{self, Display};

/// A result whose error is monokern's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. A call that refuses its arguments has written nothing, but one that a GPU
/// fails midway may have written part of its outputs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    argument: &'static str,
    message: String,
    /// Where it arose: a module by its dotted name, a file, or a step of a net.
    place: String,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option or an index is out of range, such as a stride of zero.
    InvalidOption,
    /// A tensor's shape does not fit the operation or the other tensors.
    Shape,
    /// A tensor's strides do not fit its buffer, or are not those that a plan was made for.
    Layout,
    /// Memory that would be written is, or may be, reachable in two ways.
    Overlap,
    /// A size is beyond what can be addressed.
    TooLarge,
    /// The scratch is too small for the plan.
    Scratch,
    /// Memory could not be allocated.
    OutOfMemory,
    /// A module has no values yet, or a state does not fit it.
    State,
    /// A module cannot do this in its present mode, such as a backward pass when it is packed.
    Mode,
    /// A checkpoint is damaged, or is neither safetensors nor an index of shards.
    Format,
    /// A file could not be read or written.
    Io,
    /// There is no backend, operation, parameter, blob or net of that name.
    NotFound,
    /// A dynamically typed value is of the wrong kind or element type.
    Type,
    /// A value cannot be borrowed for reading, because it is borrowed for writing.
    SharedBorrow,
    /// A value cannot be borrowed for writing, because it is borrowed already.
    MutableBorrow,
    /// The error was made by [`Error::other`].
    Other,
    /// The arguments of one call are on different devices.
    DeviceMismatch,
    /// The CUDA driver is not installed, or cannot be loaded.
    NoDriver,
    /// There is no GPU, none with the ordinal asked for, or that one is too old.
    NoDevice,
    /// The driver could not compile a kernel. The message holds the compiler's log.
    Jit,
    /// The driver reported any other error. The message holds its name and number.
    Driver,
    /// The call is valid, but this build or this backend cannot make it.
    Unsupported,
}

impl Error {
    pub(crate) fn new(
        kind: ErrorKind,
        argument: &'static str,
        expected: impl Display,
        got: impl Display,
    ) -> Self {
        Self::mismatch(kind, argument, &expected, &got)
    }

    /// It is compiled once, and not at each of the many checks.
    #[cold]
    #[inline(never)]
    fn mismatch(
        kind: ErrorKind,
        argument: &'static str,
        expected: &dyn Display,
        got: &dyn Display,
    ) -> Self {
        Self::with_message(kind, argument, format!("expected {expected}, got {got}"))
    }

    pub(crate) fn with_message(kind: ErrorKind, argument: &'static str, message: String) -> Self {
        Self { kind, argument, message, place: String::new() }
    }

    pub(crate) fn option(
        argument: &'static str,
        expected: impl Display,
        got: impl Display,
    ) -> Self {
        Self::new(ErrorKind::InvalidOption, argument, expected, got)
    }

    pub(crate) fn shape(argument: &'static str, expected: impl Display, got: &[usize]) -> Self {
        Self::new(ErrorKind::Shape, argument, expected, format_args!("shape {got:?}"))
    }

    pub(crate) fn out_of_memory(bytes: usize) -> Self {
        let message = format!("out of memory for {bytes} bytes");
        Self::with_message(ErrorKind::OutOfMemory, "allocation", message)
    }

    /// The refusal of an output that may share memory with the argument `other`.
    pub(crate) fn overlap(output: &'static str, other: &str) -> Self {
        let got = format_args!("one that may overlap {other}");
        Self::new(ErrorKind::Overlap, output, "an output with memory of its own", got)
    }

    /// The same error, with another argument at fault.
    pub(crate) fn blaming(self, argument: &'static str) -> Self {
        Self { argument, ..self }
    }

    /// The same error, for a call in which a gradient takes the place of the argument at fault.
    pub(crate) fn renamed(self, argument: &str, gradient: &'static str) -> Self {
        if self.argument == argument { self.blaming(gradient) } else { self }
    }

    /// The same error, with more said at the end of its message.
    pub(crate) fn followed_by(mut self, more: &str) -> Self {
        self.message += more;
        self
    }

    /// An error of your own, for a [`Layer`](crate::nn::Layer) or an override to return.
    pub fn other(argument: &'static str, message: impl Display) -> Self {
        Self::with_message(ErrorKind::Other, argument, message.to_string())
    }

    /// Notes that the error arose in the child called `name`, as containers do for their layers.
    #[must_use]
    pub fn within(mut self, name: &str) -> Self {
        let dot = if name.is_empty() || self.place.is_empty() { "" } else { "." };
        self.place = format!("{name}{dot}{}", self.place);
        self
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The name of the argument or option at fault, such as `"weight"` or `"stride"`.
    pub fn argument(&self) -> &str {
        self.argument
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place.as_str() {
            "" => write!(f, "{}: {}", self.argument, self.message),
            place => write!(f, "{} (in {place}): {}", self.argument, self.message),
        }
    }
}

impl std::error::Error for Error {}
