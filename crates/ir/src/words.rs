//! The words for many things at once.

/// A short list of names ends before it passes this many characters.
const NAMES_WIDTH: usize = 64;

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
