//! The library's advice names tenon's own options. This puts it in the flags of the tool in use.

use super::tool::Tool;

pub fn translate(tool: &Tool, advice: &str) -> String {
    let mut advice = tool.wording.iter().fold(advice.to_owned(), |advice, (own, theirs)| advice.replace(own, theirs));
    if tool.find("shapes").is_some()
        && let Some((before, rest)) = advice.split_once("--shape ")
        && let Some((example, after)) = rest.split_once('`')
        && let Some((name, shape)) = example.rsplit_once('=')
    {
        advice = format!("{before}--shapes={name}:{shape}`{after}");
    }
    let words = advice.split(|character: char| !character.is_ascii_alphanumeric() && character != '-');
    let is_foreign = words.filter_map(|word| word.strip_prefix("--")).any(|name| tool.find(name).is_none());
    if is_foreign && !advice.contains("`tenon ") && !advice.contains("--help") {
        advice += " (an option of `tenon build`)";
    }
    advice
}
