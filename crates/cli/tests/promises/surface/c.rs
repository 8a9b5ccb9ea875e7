//! The declarations and settings of `tenon.h`. The library's own tests hold the code to that header.

use std::fs;

use super::{Facts, hold_to_record};
use crate::in_checkout;

fn without_name(parameter: &str) -> &str {
    parameter.rfind([' ', '*']).map_or(parameter, |end| parameter[..=end].trim())
}

fn declarations(header: &str) -> Facts {
    let uncommented: String = header.split("/*").map(|part| part.split_once("*/").map_or(part, |it| it.1)).collect();
    let lines = uncommented.lines().filter(|line| !line.starts_with('#') && !line.starts_with("extern"));
    let words = lines.flat_map(str::split_whitespace).filter(|&word| word != "TENON_CHECKED");
    let (code, mut facts) = (Vec::from_iter(words).join(" "), Facts::new());
    let mut statements = code.split(';').map(str::trim);
    while let Some(statement) = statements.next() {
        if let Some(constants) = statement.strip_prefix("enum {") {
            facts.extend(constants.trim_end_matches('}').split(',').map(|constant| constant.trim().to_owned()));
        } else if let Some((name, first)) = statement.split_once(" { ") {
            let fields = [first].into_iter().chain(statements.by_ref().take_while(|field| !field.starts_with('}')));
            facts.extend(fields.enumerate().map(|(index, field)| format!("{name}, field {index}: {field}")));
        } else if let Some((front, list)) = statement.strip_suffix(')').and_then(|call| call.rsplit_once('(')) {
            facts.insert(format!("{front}({})", Vec::from_iter(list.split(", ").map(without_name)).join(", ")));
        } else if statement != "}" {
            facts.insert(statement.into());
        }
    }
    facts
}

#[test]
fn the_header_keeps_its_declarations() {
    let header = fs::read_to_string(in_checkout("crates/capi/include/tenon.h")).unwrap();
    let rows = header.lines().filter_map(|line| line.strip_prefix(" *   ")).filter(|row| !row.starts_with(' '));
    let settings = rows.flat_map(|row| row.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).step_by(2));
    let mut facts = declarations(&header);
    facts.extend(settings.map(|setting| format!("setting {setting}")));
    hold_to_record("c", &facts);
}
