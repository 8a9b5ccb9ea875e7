//! A layer's attributes. Each must be taken, because one that is ignored is a wrong answer waiting to happen.

use std::collections::BTreeMap;

use tenon_ir::{Attribute, Error, Result};

use crate::refusals::{invalid, unsupported};

pub(crate) struct Attributes {
    unread: BTreeMap<String, Attribute>,
}

macro_rules! takers {
    ($($method:ident: $variant:ident($ty:ty) is $kind:literal;)*) => {
        $(pub fn $method(&mut self, name: &str) -> Result<Option<$ty>> {
            match self.unread.remove(name) {
                Some(Attribute::$variant(value)) => Ok(Some(value)),
                Some(_) => Err(invalid(format!("the attribute `{name}` must be {}", $kind))),
                None => Ok(None),
            }
        })*
    };
}

impl Attributes {
    pub fn new(unread: BTreeMap<String, Attribute>) -> Self {
        Self { unread }
    }

    takers! {
        take_int: Int(i64) is "an integer";
        take_float: Float(f32) is "a real number";
        take_text: Text(String) is "text";
        take_ints: Ints(Vec<i64>) is "a list of integers";
        take_floats: Floats(Vec<f32>) is "a list of real numbers";
        take_texts: Texts(Vec<String>) is "a list of texts";
    }

    pub fn take_flag(&mut self, name: &str, default: bool) -> Result<bool> {
        Ok(self.take_int(name)?.map_or(default, |value| value != 0))
    }

    /// The meaning of a text attribute. The first choice is the default.
    pub fn take_choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let Some(text) = self.take_text(name)?.filter(|text| !text.is_empty()) else { return Ok(choices[0].1) };
        choices.iter().find(|choice| choice.0 == text).map(|choice| choice.1).ok_or_else(|| {
            let known: Vec<_> = choices.iter().map(|choice| choice.0).collect();
            unsupported(format!("{name} `{text}` is not supported, only {}", known.join(", ")))
        })
    }

    /// For attributes that cannot change the result.
    pub fn discard(&mut self, names: &[&str]) {
        self.unread.retain(|name, _| !names.contains(&name.as_str()));
    }

    /// For a custom layer, which reads them itself.
    pub fn hand_over(&mut self) {
        self.unread.clear();
    }

    /// Fails if an attribute was not taken.
    pub fn finish(self) -> Result<()> {
        let names: Vec<_> = self.unread.keys().map(|name| format!("`{name}`")).collect();
        match names.as_slice() {
            [] => Ok(()),
            [name] => Err(Error::input("layer.attribute", format!("the attribute {name} is not understood"))),
            _ => {
                Err(Error::input("layer.attribute", format!("the attributes {} are not understood", names.join(", "))))
            }
        }
    }
}

pub(crate) fn required<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| invalid(format!("`{name}` is missing")))
}
