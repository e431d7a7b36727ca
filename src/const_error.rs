//! A broken shape rule, in a form that a `const fn` can return and spell out.

use crate::error::{Error, ErrorKind};

/// The most numbers in a message: a whole shape, and one more.
const MAX_NUMBERS: usize = 9;

/// What a rule that also runs at compile time returns.
pub(crate) type ConstResult<T> = Result<T, ConstError>;

/// `?`, which a `const fn` may not use.
macro_rules! attempt {
    ($result:expr) => {
        match $result {
            Ok(value) => value,
            Err(error) => return Err(error),
        }
    };
}
pub(crate) use attempt;

/// An [`Error`] whose message is yet to be written.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ConstError {
    kind: ErrorKind,
    pub argument: &'static str,
    template: &'static str,
    values: Values,
}

#[derive(Clone, Copy, Debug)]
enum Values {
    Numbers {
        numbers: [usize; MAX_NUMBERS],
        count: u8,
    },
    /// It cannot be printed at compile time, so only the error shows it.
    Real(f64),
}

impl ConstError {
    /// In `template`, `{}` stands for the next of `numbers`.
    pub const fn new(
        kind: ErrorKind,
        argument: &'static str,
        template: &'static str,
        numbers: &[usize],
    ) -> Self {
        let values = Values::Numbers { numbers: [0; MAX_NUMBERS], count: 0 };
        Self { kind, argument, template, values }.listing(numbers)
    }

    pub const fn option(argument: &'static str, template: &'static str, numbers: &[usize]) -> Self {
        Self::new(ErrorKind::InvalidOption, argument, template, numbers)
    }

    pub const fn shape(argument: &'static str, template: &'static str, numbers: &[usize]) -> Self {
        Self::new(ErrorKind::Shape, argument, template, numbers)
    }

    pub const fn too_large(
        argument: &'static str,
        template: &'static str,
        numbers: &[usize],
    ) -> Self {
        Self::new(ErrorKind::TooLarge, argument, template, numbers)
    }

    /// An option that is a real number.
    pub const fn real(argument: &'static str, expected: &'static str, got: f64) -> Self {
        Self { values: Values::Real(got), ..Self::option(argument, expected, &[]) }
    }

    /// Gives the list that `[]` stands for, after the last `{}`.
    pub const fn listing(mut self, list: &[usize]) -> Self {
        if let Values::Numbers { numbers, count } = &mut self.values {
            let mut i = 0;
            while i < list.len() && (*count as usize) < numbers.len() {
                numbers[*count as usize] = list[i];
                (*count, i) = (*count + 1, i + 1);
            }
        }
        self
    }

    /// Appends the message to `text`.
    pub const fn spell(&self, text: &mut Text) {
        let mut template = self.template.as_bytes();
        let mut numbers: &[usize] = match &self.values {
            Values::Numbers { numbers, count } => numbers.split_at(*count as usize).0,
            Values::Real(_) => &[],
        };
        loop {
            template = match (template, numbers) {
                ([], _) => return,
                ([b'{', b'}', rest @ ..], [number, others @ ..]) => {
                    text.push_number(*number);
                    numbers = others;
                    rest
                }
                ([b'[', b']', rest @ ..], _) => {
                    text.push_list(numbers);
                    rest
                }
                ([byte, rest @ ..], _) => {
                    text.push_bytes(&[*byte]);
                    rest
                }
            };
        }
    }

    /// The run-time error. With a `From` impl instead, users' closures that use `?` would have to
    /// name their error type.
    #[cold]
    pub fn error(self) -> Error {
        let mut text = Text::new();
        self.spell(&mut text);
        let message = match self.values {
            Values::Numbers { .. } => text.as_str().to_owned(),
            Values::Real(got) => format!("{}, got {got}", text.as_str()),
        };
        Error::with_message(self.kind, self.argument, message)
    }
}

/// A string that can be built at compile time.
#[derive(Clone, Copy, Debug)]
pub struct Text {
    /// Room for the longest template, with the longest numbers.
    bytes: [u8; 384],
    len: usize,
}

impl Text {
    pub(crate) const fn new() -> Self {
        Self { bytes: [0; _], len: 0 }
    }

    /// What has been written.
    pub const fn as_str(&self) -> &str {
        match str::from_utf8(self.bytes.split_at(self.len).0) {
            Ok(text) => text,
            Err(_) => unreachable!(),
        }
    }

    pub(crate) const fn push(&mut self, text: &str) {
        self.push_bytes(text.as_bytes());
    }

    const fn push_bytes(&mut self, bytes: &[u8]) {
        self.bytes.split_at_mut(self.len).1.split_at_mut(bytes.len()).0.copy_from_slice(bytes);
        self.len += bytes.len();
    }

    const fn push_number(&mut self, number: usize) {
        if number >= 10 {
            self.push_number(number / 10);
        }
        self.push_bytes(&[b'0' + (number % 10) as u8]);
    }

    const fn push_list(&mut self, mut list: &[usize]) {
        self.push("[");
        while let [number, rest @ ..] = list {
            self.push_number(*number);
            self.push(if rest.is_empty() { "" } else { ", " });
            list = rest;
        }
        self.push("]");
    }
}
