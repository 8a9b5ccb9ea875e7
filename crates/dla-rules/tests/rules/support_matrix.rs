//! Writes the manual's support matrix from the rule table, and fails if the page is stale.

use std::{env, fs};

use tenon_dla_rules::{Certainty, Chip, Context, Cure, FAMILIES, Precision, Rule, Target};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/dla-support.md");
const REWRITE: &str = "TENON_TEST_BLESS=1 cargo test -p tenon-dla-rules support_matrix";

#[test]
fn the_page_is_up_to_date() {
    if env::var_os("TENON_TEST_BLESS").is_some() {
        fs::write(PAGE, page()).unwrap();
    }
    let stored = fs::read_to_string(PAGE).unwrap().replace("\r\n", "\n");
    assert!(stored == page(), "docs/dla-support.md is stale; run `{REWRITE}`");
}

fn page() -> String {
    let mut lines = vec![
        "# DLA support matrix\n".to_string(),
        format!("<!-- Generated from crates/dla-rules by `{REWRITE}`. -->\n"),
        "Every rule that [`tenon check`](dla.md) applies. None was tried on a board. A rule is *documented* if NVIDIA \
         states it,\n*observed* if a public log or report shows it, and otherwise *unconfirmed*. The rules are known \
         for these releases\nof TensorRT:\n"
            .into(),
    ];
    for chip in [Chip::Xavier, Chip::Orin] {
        let releases: Vec<_> = chip.releases().iter().map(ToString::to_string).collect();
        lines.push(format!("- `{chip}`: {}", releases.join(", ")));
    }
    for (title, rules) in FAMILIES {
        lines.push(format!("\n## {title}\n\n| Rule | Limit, by target | Way out | Source |\n|---|---|---|---|"));
        lines.extend(rules.iter().map(row));
    }
    lines.join("\n") + "\n"
}

fn row(rule: &Rule) -> String {
    let limits = by_target(rule, |cx| (rule.sentence)(cx));
    let certainties = by_target(rule, |cx| match (rule.certainty)(cx) {
        Certainty::Documented => "documented".into(),
        Certainty::Observed => "observed".into(),
        Certainty::Unconfirmed(doubt) => format!("unconfirmed ({doubt})"),
        other => panic!("the matrix has no word for {other:?}"),
    });
    let holds_in = |precision| Target::all().any(|target| (rule.applies)(&Context::new(target, precision)));
    let precision = match [Precision::Fp16, Precision::Int8].map(holds_in) {
        [true, false] => ", in FP16",
        [false, true] => ", in INT8",
        _ => "",
    };
    let cure = if rule.cure == Cure::None { "" } else { "; `tenon fit` has rewrites for it" };
    let Rule { id, grade, fix, source, .. } = rule;
    format!("| `{id}`<br>{grade}{precision} | {limits} | {fix}{cure} | {source}<br>{certainties} |")
        .replace("_*", "_\\*")
}

/// Each different text, after the targets that have it.
fn by_target(rule: &Rule, text: impl Fn(&Context) -> String) -> String {
    let mut variants: Vec<(String, Vec<Target>)> = Vec::new();
    for target in Target::all() {
        let contexts = [Precision::Fp16, Precision::Int8].map(|precision| Context::new(target, precision));
        let Some(text) = contexts.iter().find(|cx| (rule.applies)(cx)).map(&text) else { continue };
        match variants.iter_mut().find(|(known, _)| *known == text) {
            Some((_, targets)) => targets.push(target),
            None => variants.push((text, vec![target])),
        }
    }
    let labelled = |(text, targets): &(String, Vec<Target>)| match targets.len() == Target::all().count() {
        true => text.clone(),
        false => format!("**{}:** {text}", spans(targets)),
    };
    variants.iter().map(labelled).collect::<Vec<_>>().join("<br>")
}

/// Such as `xavier 7.1 to 8.5; orin`.
fn spans(targets: &[Target]) -> String {
    let mut spans = Vec::new();
    for chip in [Chip::Xavier, Chip::Orin] {
        let is_absent = |release: &_| !targets.iter().any(|it| it.chip() == chip && it.release() == *release);
        spans.extend(chip.releases().split(is_absent).filter_map(|run| match run {
            [] => None,
            _ if run == chip.releases() => Some(chip.to_string()),
            [only] => Some(format!("{chip} {only}")),
            [first, .., last] => Some(format!("{chip} {first} to {last}")),
        }));
    }
    spans.join(", ")
}
