//! A prototxt's fields. Each remembers whether it was read, because one that is ignored may be a wrong answer.

use std::cell::Cell;
use std::collections::BTreeMap;

use tenon_ir::{Attribute, Error, MAX_ELEMENTS, Result};

use super::{malformed, malformed_at};

pub(super) struct Field {
    name: String,
    pub line: usize,
    value: Value,
    read: Cell<bool>,
}

pub(super) enum Value {
    /// A number, a truth value or an enumeration's constant.
    Word(String),
    Text(String),
    Block(Vec<Field>),
}

impl Field {
    pub fn new(name: &str, line: usize, value: Value) -> Self {
        Self { name: name.into(), line, value, read: Cell::new(false) }
    }

    pub fn block(&self) -> Result<Block<'_>> {
        match &self.value {
            Value::Block(fields) => Ok(Block(fields)),
            _ => Err(malformed_at(self.line, format!("`{}` must be a block in braces", self.name))),
        }
    }

    fn parse<T>(&self, kind: &str, parse: impl Fn(&str) -> Option<T>) -> Result<T> {
        let refuse = |found: &str| malformed_at(self.line, format!("`{}` must be {kind}, not {found}", self.name));
        match &self.value {
            Value::Word(text) | Value::Text(text) => parse(text).ok_or_else(|| refuse(&format!("`{text}`"))),
            Value::Block(_) => Err(refuse("a block")),
        }
    }

    fn discard(&self) {
        self.read.set(true);
        if let Value::Block(fields) = &self.value {
            fields.iter().for_each(Self::discard);
        }
    }
}

/// The fields between a pair of braces.
#[derive(Clone, Copy)]
pub(super) struct Block<'a>(pub &'a [Field]);

macro_rules! readers {
    ($($one:ident, $all:ident: $ty:ty, $kind:literal, $parse:expr;)*) => {$(
        pub fn $one(self, name: &str) -> Result<Option<$ty>> {
            self.only(name)?.map(|field| field.parse($kind, $parse)).transpose()
        }

        pub fn $all(self, name: &str) -> Result<Vec<$ty>> {
            self.all(name).map(|field| field.parse($kind, $parse)).collect()
        }
    )*};
}

impl<'a> Block<'a> {
    readers! {
        int, ints: i64, "a whole number", parse_int;
        size, sizes: usize, "a whole number that is not negative", parse_size;
        float, floats: f32, "a number", parse_float;
        text, texts: String, "text", |text| Some(text.to_owned());
    }

    pub fn all(self, name: &str) -> impl Iterator<Item = &'a Field> {
        self.0.iter().filter(move |field| field.name == name).inspect(|field| field.read.set(true))
    }

    fn only(self, name: &str) -> Result<Option<&'a Field>> {
        let mut fields = self.all(name);
        match (fields.next(), fields.next()) {
            (_, Some(second)) => Err(malformed_at(second.line, format!("`{name}` is given twice"))),
            (first, None) => Ok(first),
        }
    }

    /// A block that is absent is empty, so that all its fields have their defaults.
    pub fn block(self, name: &str) -> Result<Self> {
        self.only(name)?.map_or(Ok(Block(&[])), Field::block)
    }

    pub fn flag(self, name: &str, default: bool) -> Result<bool> {
        let parse = |text: &str| match text {
            "true" | "True" | "t" | "1" => Some(true),
            "false" | "False" | "f" | "0" => Some(false),
            _ => None,
        };
        self.only(name)?.map_or(Ok(default), |field| field.parse("true or false", parse))
    }

    /// A size that must be given, and must not be 0.
    pub fn count(self, name: &str) -> Result<usize> {
        let field = self.only(name)?.ok_or_else(|| malformed(format!("`{name}` is missing")))?;
        field.parse("a positive whole number", |text| parse_size(text).filter(|&count| count > 0))
    }

    /// An enumeration, whose constants may be written as their numbers, which count from `first`.
    pub fn choice<T: Copy>(self, name: &str, first: usize, choices: &[(&str, T)]) -> Result<Option<T>> {
        let parse = |text: &str| {
            let mut numbered = (first..).zip(choices);
            numbered.find(|(number, choice)| choice.0 == text || parse_size(text) == Some(*number)).map(|(_, c)| c.1)
        };
        let names: Vec<_> = choices.iter().map(|choice| choice.0).collect();
        self.only(name)?.map(|field| field.parse(&format!("one of {}", names.join(", ")), parse)).transpose()
    }

    /// For fields that cannot change the result.
    pub fn discard(self, names: &[&str]) {
        self.0.iter().filter(|field| names.contains(&field.name.as_str())).for_each(Field::discard);
    }

    /// For a custom layer, which reads them as [`Self::attributes`].
    pub fn discard_params(self) {
        self.0.iter().filter(|field| field.name.ends_with("_param")).for_each(Field::discard);
    }

    /// Fails for each field that was not read, at any depth.
    pub fn finish(self) -> Result<()> {
        Error::all(self.0.iter().filter_map(|field| match &field.value {
            Value::Block(fields) if field.read.get() => Block(fields).finish().err(),
            _ => field.unread(),
        }))
    }

    /// As [`Self::finish`], but does not look inside blocks.
    pub fn finish_shallow(self) -> Result<()> {
        Error::all(self.0.iter().filter_map(Field::unread))
    }

    /// A layer's parameters as written, named from inside their `*_param` block: `stride`, `nms_param.top_k`.
    pub fn attributes(self) -> BTreeMap<String, Attribute> {
        let mut found = BTreeMap::new();
        for field in self.0.iter().filter(|field| field.name.ends_with("_param")) {
            field.block().into_iter().for_each(|block| block.gather("", &mut found));
        }
        found.into_iter().map(|(name, values)| (name, attribute(&values))).collect()
    }

    fn gather(self, prefix: &str, found: &mut BTreeMap<String, Vec<&'a str>>) {
        for Field { name, value, .. } in self.0 {
            match value {
                Value::Block(_) if name.ends_with("filler") => {}
                Value::Block(fields) => Block(fields).gather(&format!("{prefix}{name}."), found),
                Value::Word(text) | Value::Text(text) => found.entry(format!("{prefix}{name}")).or_default().push(text),
            }
        }
    }
}

impl Field {
    fn unread(&self) -> Option<Error> {
        (!self.read.get()).then(|| {
            Error::input("layer.attribute", format!("line {}: `{}` is not understood", self.line, self.name))
                .help("check its spelling and its place; if it cannot change the result, remove it")
        })
    }
}

/// With no schema, the spelling decides the type. Truth values become 0 and 1.
fn attribute(values: &[&str]) -> Attribute {
    let int = |text: &&str| parse_int(text).or_else(|| text.to_lowercase().parse::<bool>().ok().map(i64::from));
    let ints: Option<Vec<_>> = values.iter().map(int).collect();
    let floats: Option<Vec<_>> = values.iter().map(|text| parse_float(text)).collect();
    match (ints, floats, values) {
        (Some(ints), _, [_]) => Attribute::Int(ints[0]),
        (Some(ints), ..) => Attribute::Ints(ints),
        (_, Some(floats), [_]) => Attribute::Float(floats[0]),
        (_, Some(floats), _) => Attribute::Floats(floats),
        (.., [text]) => Attribute::Text((*text).into()),
        _ => Attribute::Texts(values.iter().map(|&text| text.into()).collect()),
    }
}

/// As in C, a leading 0 means octal and `0x` hexadecimal.
fn parse_int(text: &str) -> Option<i64> {
    match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => i64::from_str_radix(&text[2..], 16).ok(),
        [b'0', ..] => i64::from_str_radix(text, 8).ok(),
        _ => text.parse().ok(),
    }
}

/// A product of two such numbers does not overflow.
fn parse_size(text: &str) -> Option<usize> {
    usize::try_from(parse_int(text)?).ok().filter(|&size| size <= MAX_ELEMENTS)
}

fn parse_float(text: &str) -> Option<f32> {
    let number = text.parse::<f32>().ok().or_else(|| text.strip_suffix(['f', 'F'])?.parse().ok());
    number.filter(|number| !number.is_nan())
}
