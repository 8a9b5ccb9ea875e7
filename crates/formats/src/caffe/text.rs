//! Protobuf's text form, read with no schema, so that the fields of Caffe's many forks reach a proper diagnostic.

use tenon_ir::Result;
use tenon_ir::limits::Limit;

use super::fields::{Field, Value};
use super::malformed_at;

/// Bytes that are not text are replaced: they are harmless in a comment, and an error or a missing name elsewhere.
pub(super) fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n")
}

/// The name of the field with which the text starts, if it does.
pub(super) fn first_field(text: &str) -> Option<&str> {
    let mut parser = Parser { rest: text, line: 1 };
    let name = parser.word()?;
    matches!(parser.peek(), Some(':' | '{' | '<')).then_some(name)
}

pub(super) fn parse(text: &str) -> Result<Vec<Field>> {
    let mut parser = Parser { rest: text, line: 1 };
    let fields = parser.fields(0)?;
    if parser.peek().is_some() { parser.expected("a field's name") } else { Ok(fields) }
}

struct Parser<'a> {
    rest: &'a str,
    line: usize,
}

impl<'a> Parser<'a> {
    /// The next character that is not in a space or a comment.
    fn peek(&mut self) -> Option<char> {
        loop {
            let next = self.rest.chars().next()?;
            let skipped = match next {
                '#' => self.rest.find('\n').unwrap_or(self.rest.len()),
                _ if next.is_whitespace() => next.len_utf8(),
                _ => return Some(next),
            };
            self.line += usize::from(next == '\n');
            self.rest = &self.rest[skipped..];
        }
    }

    fn eat(&mut self, wanted: char) -> bool {
        let found = self.peek() == Some(wanted);
        if found {
            self.rest = &self.rest[wanted.len_utf8()..];
        }
        found
    }

    /// A name, a number or a constant.
    fn word(&mut self) -> Option<&'a str> {
        self.peek()?;
        let end = self.rest.find(|c: char| !c.is_ascii_alphanumeric() && !"_.+-".contains(c));
        let word;
        (word, self.rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        (!word.is_empty()).then_some(word)
    }

    fn expected<T>(&mut self, what: &str) -> Result<T> {
        let found = self.peek().map_or("the end of the file".into(), |found| format!("`{found}`"));
        Err(malformed_at(self.line, format!("expected {what}, but found {found}")))
    }

    fn fields(&mut self, depth: usize) -> Result<Vec<Field>> {
        let mut fields = Vec::new();
        while let Some(name) = self.word() {
            let (line, has_colon) = (self.line, self.eat(':'));
            if self.eat('[') {
                while !self.eat(']') {
                    fields.push(Field::new(name, line, self.value(name, depth)?));
                    if !self.eat(',') && self.peek() != Some(']') {
                        return self.expected("`,` or `]`");
                    }
                }
            } else if has_colon || matches!(self.peek(), Some('{' | '<')) {
                fields.push(Field::new(name, line, self.value(name, depth)?));
            } else {
                return Err(malformed_at(line, format!("expected `:` or `{{` after `{name}`")));
            }
            _ = self.eat(',') || self.eat(';');
        }
        Ok(fields)
    }

    fn value(&mut self, name: &str, depth: usize) -> Result<Value> {
        match self.peek() {
            Some(open @ ('{' | '<')) => {
                let (line, close) = (self.line, if open == '{' { '}' } else { '>' });
                Limit::NESTING.check(depth + 1, format_args!("line {line}: the nested blocks"))?;
                self.eat(open);
                let fields = self.fields(depth + 1)?;
                match self.eat(close) {
                    true => Ok(Value::Block(fields)),
                    false => self.expected(&format!("a field, or `{close}` to end the `{name}` of line {line}")),
                }
            }
            Some('"' | '\'') => {
                let mut text = String::new();
                while let Some(quote @ ('"' | '\'')) = self.peek() {
                    text += &self.quoted(quote)?;
                }
                Ok(Value::Text(text))
            }
            _ => match self.word() {
                Some(word) => Ok(Value::Word(word.into())),
                None => self.expected(&format!("a value for `{name}`")),
            },
        }
    }

    /// Escapes stand for bytes, and that is how protobuf's printer writes all names that are not ASCII.
    fn quoted(&mut self, quote: char) -> Result<String> {
        let (source, mut at, mut bytes) = (self.rest.as_bytes(), 1, Vec::new());
        loop {
            let (byte, length) = match source[at..] {
                [] | [b'\n', ..] | [b'\\'] | [b'\\', b'\n', ..] => {
                    return Err(malformed_at(self.line, format!("the text has no closing {quote}")));
                }
                [byte, ..] if char::from(byte) == quote => break,
                [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                    ((a & 7) << 6 | (b & 7) << 3 | c & 7, 4)
                }
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', byte @ (b'\\' | b'"' | b'\''), ..] => (byte, 2),
                [byte, ..] => (byte, 1),
            };
            bytes.push(byte);
            at += length;
        }
        self.rest = &self.rest[at + 1..];
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}
