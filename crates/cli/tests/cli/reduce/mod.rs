//! `tenon reduce`, against stand-in boards that have faults.

mod board;
mod checks;
#[allow(dead_code)]
#[path = "../../../../tenon/tests/compare/networks.rs"]
mod networks;
mod planted;
mod story;

use serde_json::Value;

/// One field of each entry in a list.
fn column(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|entry| entry[key].clone()).collect()
}
