//! Reads the durable parts through a deserialiser that notes which fields and variants this release has, and which of
//! them the files use. One that no file uses could be renamed unnoticed.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs;

use ciborium::Value;
use serde::de::value::{Error, MapDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{DeserializeSeed, EnumAccess, IntoDeserializer, VariantAccess, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};
use tenon_runtime::engine_file::Durable;

type Names = &'static [&'static str];

#[derive(Default)]
struct Notes {
    known: BTreeSet<String>,
    stored: BTreeSet<String>,
    /// Stored with a value that a default would not give.
    used: BTreeSet<String>,
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Integer(number) => *number == 0.into(),
        Value::Float(number) => *number == 0.0,
        Value::Text(text) => text.is_empty(),
        Value::Array(items) => items.iter().all(is_blank),
        Value::Map(entries) => entries.is_empty(),
        _ => false,
    }
}

#[derive(Clone, Copy)]
struct Probe<'a>(&'a Value, &'a RefCell<Notes>);

impl Probe<'_> {
    fn note(self, owner: &str, known: Names, stored: &str, is_used: bool) {
        let (mut notes, name) = (self.1.borrow_mut(), format!("{owner}.{stored}"));
        notes.known.extend(known.iter().map(|member| format!("{owner}.{member}")));
        notes.used.extend(is_used.then(|| name.clone()));
        notes.stored.insert(name);
    }

    fn fields<'de, V: Visitor<'de>>(self, owner: &str, fields: Names, visitor: V) -> Result<V::Value, Error> {
        for (key, value) in self.0.as_map().unwrap() {
            self.note(owner, fields, key.as_text().unwrap(), !is_blank(value));
        }
        self.deserialize_any(visitor)
    }
}

impl IntoDeserializer<'_, Error> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let probe = |value| Probe(value, self.1);
        match self.0 {
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::Integer(number) => visitor.visit_i64(i64::try_from(*number).unwrap()),
            Value::Float(number) => visitor.visit_f64(*number),
            Value::Text(text) => visitor.visit_str(text),
            Value::Array(items) => visitor.visit_seq(SeqDeserializer::new(items.iter().map(probe))),
            Value::Map(entries) => {
                visitor.visit_map(MapDeserializer::new(entries.iter().map(|(key, value)| (probe(key), probe(value)))))
            }
            _ => visitor.visit_unit(),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, name: &str, fields: Names, visitor: V) -> Result<V::Value, Error> {
        self.fields(name, fields, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, name: &str, variants: Names, visitor: V) -> Result<V::Value, Error> {
        let (tag, content) = self.0.as_map().map_or((self.0, &Value::Null), |entries| (&entries[0].0, &entries[0].1));
        let tag = tag.as_text().unwrap();
        self.note(name, variants, tag, true);
        visitor.visit_enum(Variant { owner: name, tag, content: Probe(content, self.1) })
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map identifier ignored_any
    }
}

struct Variant<'a> {
    owner: &'a str,
    tag: &'a str,
    content: Probe<'a>,
}

impl<'de> EnumAccess<'de> for Variant<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Error> {
        Ok((seed.deserialize(StrDeserializer::new(self.tag))?, self))
    }
}

impl<'de> VariantAccess<'de> for Variant<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.content)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.content.deserialize_any(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: Names, visitor: V) -> Result<V::Value, Error> {
        self.content.fields(&format!("{}.{}", self.owner, self.tag), fields, visitor)
    }
}

#[test]
fn the_engines_use_every_field_and_variant_and_none_is_ignored() {
    let notes = RefCell::default();
    for path in super::engines() {
        let file = fs::read(&path).unwrap();
        let [durable, _] = super::parts(&file);
        let described: Value = ciborium::from_reader(&file[durable]).unwrap();
        let (_, engine) = described.as_map().unwrap().iter().find(|(key, _)| key.as_text() == Some("engine")).unwrap();
        Durable::deserialize(Probe(engine, &notes)).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    }
    let Notes { known, stored, used } = notes.into_inner();
    let [ignored, unused] =
        [(&stored, &known), (&known, &used)].map(|(all, less)| Vec::from_iter(all.difference(less)));
    assert!(ignored.is_empty(), "stored engines hold {ignored:?}, which this release would drop in silence");
    assert!(unused.is_empty(), "no stored engine uses {unused:?}; add one to `FILES` in writing.rs");
}
