//! Every command's arguments and flags, with their defaults and choices, as its help gives them.

use super::{Facts, hold_to_record};
use crate::sandbox::Sandbox;

/// Each entry's heading, and its lines joined.
fn entries(help: &str) -> Vec<(&str, String)> {
    let (mut heading, mut entries) = ("", Vec::<(&str, String)>::new());
    for line in help.lines().filter(|line| !line.trim().is_empty()) {
        match line.len() - line.trim_start().len() {
            0 => heading = line,
            1..=6 => entries.push((heading, format!("{}  ", line.trim()))),
            _ => entries.last_mut().unwrap().1 += &format!("{} ", line.trim()),
        }
    }
    entries
}

/// The words of a note such as `[default: cpu]`. Phrases are for people, and are left out.
fn note<'a>(text: &'a str, title: &str) -> impl Iterator<Item = &'a str> {
    let inside = text.split_once(&format!("[{title}: ")).and_then(|(_, rest)| rest.split([']', '=']).next());
    inside.into_iter().flat_map(|words| words.split(", ")).filter(|word| !word.contains(' '))
}

fn describe_entry(command: &str, heading: &str, entry: &str, facts: &mut Facts) {
    let (spelling, text) = entry.split_once("  ").unwrap();
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    let (names, values): (Vec<_>, Vec<_>) = spelling.split([' ', ',']).partition(|word| word.starts_with('-'));
    let name = names.last().unwrap_or(&"argument");
    let takes = match values.iter().find(|word| !word.is_empty()) {
        Some(value) if value.starts_with('[') => "may take a value",
        Some(value) if value.starts_with('<') => "takes a value",
        _ => "is a switch",
    };
    facts.insert(format!("{command} {name} {takes}"));
    facts.extend(names.iter().filter(|short| *short != name).map(|short| format!("{command} {name} is also {short}")));
    for (title, verb) in [("default", "defaults to"), ("possible values", "accepts"), ("env", "is also set by")] {
        facts.extend(note(&text, title).map(|word| format!("{command} {name} {verb} {word}")));
    }
    facts.extend((heading == "Flags that work:").then(|| format!("{command} {name} works")));
}

#[test]
fn every_command_keeps_its_flags() {
    let (sandbox, mut facts) = (Sandbox::new(), Facts::new());
    let overview = sandbox.succeed("-h").stdout;
    let commands = entries(&overview).into_iter().filter(|(heading, _)| *heading == "Commands:");
    let commands = commands.map(|(_, entry)| entry.split(' ').next().unwrap().to_owned()).filter(|name| name != "help");
    let pages = commands.map(|name| (sandbox.succeed(&format!("{name} -h")).stdout, name));
    for (help, command) in pages.chain([(overview.clone(), "tenon".into())]) {
        // On one line, so that requiring more is a change, and not an addition.
        let usage = help.lines().find_map(|line| line.strip_prefix("Usage: ")).unwrap().split(' ');
        let required = usage.filter(|word| word.starts_with(['-', '<']));
        let required = required.map(|word| if word.starts_with('<') { "VALUE" } else { word });
        facts.insert(format!("{command} requires [{}]", Vec::from_iter(required).join(" ")));
        for (heading, entry) in entries(&help) {
            if !["Commands:", "Flags that are refused:"].contains(&heading) {
                describe_entry(&command, heading, &entry, &mut facts);
            }
        }
    }
    hold_to_record("flags", &facts);
}
