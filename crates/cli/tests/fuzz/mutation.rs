//! Small changes to a tree that mostly keep its structure.

use std::collections::HashMap;

use ciborium::Value;
use fastrand::Rng;
use xxhash_rust::xxh3::xxh3_64;

use crate::forms::Form;

const POWERS: [u32; 16] = [3, 4, 5, 6, 7, 8, 10, 13, 15, 16, 24, 30, 31, 32, 62, 63];
const REALS: [f64; 14] =
    [0.0, -0.0, 1.0, -1.0, 0.5, 3.0, 1e-3, 1e-40, 65520.0, 2147483648.0, 3e38, -3e38, f64::INFINITY, f64::NAN];
pub const HOSTILE_NAME: &str = "\u{1b}[2J\u{9b}\u{202e}\r\nerror: \"`$(x)</script>é";

/// The last two keys on the way to a node, which in these formats nearly settle what it means.
type Place = [u64; 2];

pub struct Mutator {
    form: Form,
    /// Every part of every seed.
    donors: HashMap<Place, Vec<Value>>,
    /// Of each format.
    operators: Vec<Vec<&'static str>>,
}

/// Visits parents before their children, until `visit` returns true.
fn walk(node: &mut Value, place: Place, visit: &mut dyn FnMut(&mut Value, Place) -> bool) -> bool {
    let step = |key: &Value| match key {
        Value::Text(name) => xxh3_64(name.as_bytes()),
        number => number.as_integer().map_or(0, |tag| i128::from(tag) as u64),
    };
    visit(node, place)
        || match node {
            Value::Map(fields) => fields.iter_mut().any(|(key, child)| walk(child, [place[1], step(key)], visit)),
            Value::Array(items) => items.iter_mut().any(|item| {
                let kind = u64::from(item.is_array()) + 2 * u64::from(item.is_text()) + 4 * u64::from(item.is_bytes());
                walk(item, [place[1], !kind], visit)
            }),
            Value::Tag(_, inner) => walk(inner, [place[1], 0], visit),
            _ => false,
        }
}

fn walk_all(tree: &mut Value, mut visit: impl FnMut(&mut Value, Place)) {
    walk(tree, [0; 2], &mut |node, place| {
        visit(node, place);
        false
    });
}

fn whole_number(old: i64, random: &mut Rng) -> i64 {
    let edge = (1i64 << POWERS[random.usize(..POWERS.len())]).wrapping_add(random.i64(-1..=1));
    match random.u8(..10) {
        0..3 => random.i64(-2..10),
        3..5 => old.wrapping_add(random.i64(-2..=2)),
        5 => 0,
        6 => edge.wrapping_neg(),
        _ => edge,
    }
}

fn real_number(random: &mut Rng) -> f64 {
    REALS[random.usize(..REALS.len())]
}

/// Overwrites one aligned word or bit, and now and then cuts the rest off.
fn change_bytes(bytes: &mut Vec<u8>, random: &mut Rng) {
    if bytes.is_empty() || random.u8(..16) == 0 {
        return bytes.resize(random.usize(..bytes.len() + 9), 0);
    }
    // Long runs of zeros are padding.
    let mut places = std::iter::repeat_with(|| random.usize(..bytes.len())).take(8);
    let at = places.find(|&at| bytes[at / 8 * 8..].iter().take(8).any(|&byte| byte != 0)).unwrap_or(0);
    let number = whole_number(bytes[at].into(), random).to_le_bytes();
    let word = match random.u8(..7) {
        0 => vec![bytes[at] ^ 1 << random.u8(..8)],
        1 => (real_number(random) as f32).to_le_bytes().into(),
        choice => number[..[1, 2, 4, 4, 8][usize::from(choice) - 2]].into(),
    };
    bytes[at / word.len() * word.len()..].iter_mut().zip(word).for_each(|(old, new)| *old = new);
}

fn change_list<T: Clone>(items: &mut Vec<T>, donor: &[T], random: &mut Rng) {
    let (here, there) = (random.usize(..items.len().max(1)), random.usize(..items.len().max(1)));
    match random.u8(..5) {
        0 if !items.is_empty() => _ = items.remove(here),
        1 if !items.is_empty() => items.insert(there, items[here].clone()),
        2 if !items.is_empty() => items.swap(here, there),
        _ => _ = items.splice(here..here, random.choice(donor).cloned()),
    }
}

impl Mutator {
    pub fn new(form: Form, seeds: &[Vec<u8>]) -> Self {
        let mut donors = HashMap::<_, Vec<_>>::new();
        for seed in seeds {
            let mut tree = form.read(seed);
            assert!(form.write(&tree) == *seed, "a seed does not survive as a tree");
            walk_all(&mut tree, |node, place| donors.entry(place).or_default().push(node.clone()));
        }
        Self { form, donors, operators: tenon_formats::operators().into_iter().map(|(_, names)| names).collect() }
    }

    pub fn mutate(&self, parent: &[u8], random: &mut Rng) -> Vec<u8> {
        let mut tree = self.form.read(parent);
        (0..[1, 1, 1, 2, 2, 4][random.usize(..6)]).for_each(|_| self.change_tree(&mut tree, random));
        let mut bytes = self.form.write(&tree);
        if self.form != Form::Engine && random.u8(..16) == 0 {
            change_bytes(&mut bytes, random);
        }
        bytes
    }

    fn change_tree(&self, tree: &mut Value, random: &mut Rng) {
        // Numbers get most of the changes, and the marks between words few.
        let weight = |node: &Value| match node {
            Value::Integer(_) | Value::Float(_) => 6,
            Value::Bytes(bytes) if self.form != Form::Text => 6 + bytes.len() / 16,
            Value::Bytes(_) => 1,
            _ => 2,
        };
        let (mut total, mut words) = (0, Vec::new());
        walk_all(tree, |node, _| {
            total += weight(node);
            words.extend(node.as_text().map(String::from));
        });
        let (mut left, mut change) = (random.usize(..total), None);
        walk(tree, [0; 2], &mut |node, place| {
            let Some(rest) = left.checked_sub(weight(node)) else {
                let old = (node.is_integer() || node.is_text()).then(|| node.clone());
                self.change_node(node, place, &words, random);
                change = old.map(|old| (old, node.clone()));
                return true;
            };
            left = rest;
            false
        });
        // A size or a name that changes everywhere keeps the file consistent, and so gets further.
        if let Some((old, new)) =
            change.filter(|(old, new)| (old.is_integer() == new.is_integer()) && !new.is_map() && !new.is_array())
            && random.u8(..4) == 0
        {
            walk_all(tree, |node, _| {
                if *node == old {
                    node.clone_from(&new);
                }
            });
        }
    }

    fn change_node(&self, node: &mut Value, place: Place, words: &[String], random: &mut Rng) {
        let donor = self.donors.get(&place).and_then(|donors| random.choice(donors)).unwrap_or(&Value::Null);
        match node {
            _ if random.u8(..6) == 0 => node.clone_from(donor),
            Value::Integer(old) => {
                let new = whole_number(i128::from(*old) as i64, random);
                *node = if self.form == Form::Engine || random.u8(..8) == 0 { (new as u64).into() } else { new.into() };
            }
            Value::Float(number) => *number = real_number(random),
            Value::Bool(flag) => *flag = !*flag,
            Value::Bytes(bytes) => change_bytes(bytes, random),
            Value::Text(text) => {
                let operators = self.operators.iter().find(|names| names.contains(&text.as_str()));
                *text = match (random.u8(..12), operators) {
                    (0, _) => String::new(),
                    (1, _) => HOSTILE_NAME.into(),
                    (2..6, _) => donor.as_text().unwrap_or_default().into(),
                    (_, Some(names)) => names[random.usize(..names.len())].into(),
                    _ => words[random.usize(..words.len())].clone(),
                };
            }
            Value::Array(items) => change_list(items, donor.as_array().map_or(&[], Vec::as_slice), random),
            Value::Map(fields) => change_list(fields, donor.as_map().map_or(&[], Vec::as_slice), random),
            _ => node.clone_from(donor),
        }
    }
}
