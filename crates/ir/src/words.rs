//! Names and counts, for people to read.

/// A short list of names ends before it passes this many characters.
const NAMES_WIDTH: usize = 64;

/// Whether a terminal would obey a character rather than show it: controls, line breaks, and the marks that reorder text.
pub fn is_obeyed(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells those out, in a line that may come from any file.
pub fn printable(line: &str) -> String {
    let mut shown = String::with_capacity(line.len());
    for character in line.chars() {
        match is_obeyed(character) {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// All the names if `most` is `usize::MAX`. Otherwise as many as are short, but at least one.
pub fn some_names<'a>(names: impl IntoIterator<Item = &'a String>, most: usize) -> String {
    let (names, mut width) = (Vec::from_iter(names.into_iter().map(|name| format!("`{name}`"))), 0);
    let has_room = |name: &&String| {
        width += name.chars().count() + ", ".len();
        width <= NAMES_WIDTH || most == usize::MAX
    };
    let shown = names.iter().take(most).take_while(has_room).count().max(1);
    match names.split_at_checked(shown) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// Such as ``2 layers (`a`, `b`)``.
pub fn list_names(names: &[String], noun: &str) -> String {
    format!("{} ({})", count(names.len(), noun), some_names(names, 8))
}

/// Such as `3, 5 or 7`.
pub fn any_of(choices: impl IntoIterator<Item = impl ToString>) -> String {
    match &choices.into_iter().map(|choice| choice.to_string()).collect::<Vec<_>>()[..] {
        [others @ .., last] if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        few => few.concat(),
    }
}
