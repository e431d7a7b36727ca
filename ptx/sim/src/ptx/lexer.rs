//! Splits PTX text into words and punctuation.

use crate::fault::{Result, fail};

/// A cursor over the tokens of a module. At the end, the next token is empty.
pub struct Lexer<'a> {
    next: &'a str,
    rest: &'a str,
    next_line: usize,
    /// The line of the last token taken.
    pub line: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut lexer = Self { next: "", rest: text, next_line: 1, line: 1 };
        lexer.take();
        lexer
    }

    pub fn peek(&self) -> &'a str {
        self.next
    }

    pub fn take(&mut self) -> &'a str {
        self.line = self.next_line;
        self.skip_space_and_comments();
        let (token, rest) = self.rest.split_at(token_len(self.rest));
        self.rest = rest;
        std::mem::replace(&mut self.next, token)
    }

    /// Takes the next token if it is `token`.
    pub fn accept(&mut self, token: &str) -> bool {
        self.next == token && self.take() == token
    }

    pub fn expect(&mut self, token: &str) -> Result {
        let found = self.take();
        if found != token {
            fail!(INVALID_PTX, "expected `{token}`, found `{found}`");
        }
        Ok(())
    }

    pub fn name(&mut self) -> Result<&'a str> {
        let token = self.take();
        if !token.starts_with(|it: char| it.is_ascii_alphabetic() || "_$%".contains(it)) {
            fail!(INVALID_PTX, "expected a name, found `{token}`");
        }
        Ok(token)
    }

    /// An integer literal with an optional sign, in two's complement.
    pub fn integer(&mut self) -> Result<i64> {
        let negative = self.accept("-");
        let token = self.take();
        let digits = token.strip_suffix('U').unwrap_or(token);
        let (digits, radix) = match digits.as_bytes() {
            [b'0', b'x' | b'X', ..] => (&digits[2..], 16),
            [b'0', b'b' | b'B', ..] => (&digits[2..], 2),
            [b'0', _, ..] => (digits, 8),
            _ => (digits, 10),
        };
        let Ok(value) = u64::from_str_radix(digits, radix) else {
            fail!(INVALID_PTX, "expected an integer, found `{token}`");
        };
        Ok((if negative { value.wrapping_neg() } else { value }) as i64)
    }

    pub fn count(&mut self) -> Result<u32> {
        let value = self.integer()?;
        let Ok(count) = value.try_into() else { fail!(INVALID_PTX, "{value} is out of range") };
        Ok(count)
    }

    /// Items separated by commas, of which there is at least one.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.accept(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn skip_space_and_comments(&mut self) {
        loop {
            let len = match self.rest.as_bytes() {
                [b'/', b'/', ..] => self.rest.find('\n').unwrap_or(self.rest.len()),
                [b'/', b'*', ..] => self.rest[2..].find("*/").map_or(0, |end| end + 4),
                bytes => bytes.iter().take_while(|byte| byte.is_ascii_whitespace()).count(),
            };
            if len == 0 {
                return;
            }
            let (skipped, rest) = self.rest.split_at(len);
            self.next_line += skipped.bytes().filter(|&byte| byte == b'\n').count();
            self.rest = rest;
        }
    }
}

/// A word includes its dots and `::`, so an opcode and its modifiers are one token.
fn token_len(text: &str) -> usize {
    let mut len = 0;
    loop {
        len += match text.as_bytes()[len..] {
            [b':', b':', ..] => 2,
            [b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$' | b'%' | b'.', ..] => 1,
            [b'"', ..] if len == 0 => return text[1..].find('"').map_or(1, |end| end + 2),
            _ if len == 0 => return text.chars().next().map_or(0, char::len_utf8),
            _ => return len,
        };
    }
}
