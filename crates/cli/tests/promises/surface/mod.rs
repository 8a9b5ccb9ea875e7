//! What programs and scripts can depend on, as one fact on each line. A fact that was recorded must stay true.

mod c;
mod flags;
mod json;
mod rust;

use std::collections::BTreeSet;
use std::fs;

use crate::{RECORD, in_checkout, is_recording};

type Facts = BTreeSet<String>;

#[track_caller]
fn hold_to_record(name: &str, facts: &Facts) {
    let path = in_checkout(&format!("tests/promises/surface/{name}.txt"));
    let recorded: Facts = fs::read_to_string(&path).unwrap().lines().map(String::from).collect();
    let lines = |facts: &mut dyn Iterator<Item = &String>| facts.map(|fact| format!("{fact}\n")).collect::<String>();
    let (lost, new) = (lines(&mut recorded.difference(facts)), lines(&mut facts.difference(&recorded)));
    assert!(lost.is_empty(), "{name}.txt promises these, which no longer hold:\n{lost}\nand these are new:\n{new}");
    match is_recording() {
        true => fs::write(path, lines(&mut facts.iter())).unwrap(),
        false => assert!(new.is_empty(), "these are new; to promise them for good, run `{RECORD}`:\n{new}"),
    }
}
