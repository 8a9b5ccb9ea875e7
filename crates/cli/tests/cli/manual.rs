//! The manual's examples print what it shows, and its links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use crate::sandbox::Sandbox;

/// In an example's output, this stands for any number of words.
const GAP: &str = "...";

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn read(page: &Path) -> String {
    fs::read_to_string(page).unwrap().replace("\r\n", "\n")
}

fn pages_in(folder: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let files = fs::read_dir(root().join(folder)).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|file| file.extension().is_some_and(|extension| extension == "md"))
}

/// Kernels differ between CPUs in their last bits. So an error such as `1.6e-7` must be right only in its size, and a
/// figure with decimals to 1%.
fn is_like(shown: &str, printed: &str) -> bool {
    let number = |word: &str| word.trim_end_matches([')', ';', ',']).parse::<f64>().ok().filter(|_| word.contains('.'));
    let room = if shown.contains('e') { 3.0 } else { 1.01 };
    shown == printed || number(shown).zip(number(printed)).is_some_and(|(a, b)| a.max(b) <= a.min(b) * room)
}

fn matches(shown: &[&str], printed: &[&str]) -> bool {
    match (shown, printed) {
        ([GAP, rest @ ..], _) => (0..=printed.len()).any(|skipped| matches(rest, &printed[skipped..])),
        ([word, shown @ ..], [other, printed @ ..]) => is_like(word, other) && matches(shown, printed),
        _ => shown.is_empty() && printed.is_empty(),
    }
}

/// Runs a page's `console` blocks in order, in one folder. A command must succeed, unless it ends in `# exits N`.
fn follow(page: &str) {
    let (text, sandbox) = (read(&root().join(page)), Sandbox::with_road());
    let blocks = text.split("```").filter_map(|block| block.strip_prefix("console"));
    let examples = Vec::from_iter(blocks.flat_map(|block| block.split("\n$ ").skip(1)));
    assert!(!examples.is_empty(), "{page} has no examples");
    for example in examples {
        let example = example.replace("\\\n", "");
        let (line, shown) = example.split_once('\n').unwrap_or((&example, ""));
        let (command, status) = line.split_once("# exits ").unwrap_or((line, "0"));
        let arguments = Vec::from_iter(command.strip_prefix("tenon ").unwrap().split_whitespace()).join(" ");
        let finished = sandbox.run(&arguments);
        let [shown, printed] = [shown, &finished.stdout].map(|text| Vec::from_iter(text.split_whitespace()));
        assert!(
            finished.status == status.parse().ok() && matches(&shown, &printed),
            "{page}: `{command}` exits {:?}, and prints:\n{}{}",
            finished.status,
            finished.stdout,
            finished.stderr
        );
    }
}

#[test]
fn the_readme_shows_what_is_printed() {
    follow("README.md");
}

#[test]
fn the_tutorial_shows_what_is_printed() {
    follow("docs/tutorial.md");
}

#[test]
fn the_pages_on_the_dla_show_what_is_printed() {
    ["docs/dla.md", "docs/estimates.md", "docs/dla-engines.md"].into_iter().for_each(follow);
}

#[test]
fn an_example_that_has_gone_stale_is_noticed() {
    let shows = |shown: &str| matches(&Vec::from_iter(shown.split(' ')), &["85", "layers", "2.50", "1.6e-7"]);
    assert!(shows("85 layers 2.51 2.1e-7") && shows("... layers ...") && shows("85 ... layers ..."));
    for stale in ["84 layers ...", "... 2.60 ...", "... 1.6e-6", "85 layers", "layers ...", "... 2.50 ... layers ..."] {
        assert!(!shows(stale), "{stale}");
    }
}

/// Without its blocks of code.
fn prose(page: &Path) -> String {
    read(page).split("```").step_by(2).collect()
}

/// As GitHub makes them from the headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |line: &str| {
        let title = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        Some(title.chars().filter(|&it| it.is_alphanumeric() || "-_".contains(it)).collect())
    };
    prose(page).lines().filter_map(anchor).collect()
}

#[test]
fn links_and_paths_lead_somewhere() {
    let (mut broken, mut followed) = (Vec::new(), 0);
    for page in [".", "docs", "examples/road"].into_iter().flat_map(pages_in) {
        let text = prose(&page);
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || !(anchor.is_empty() || anchors(&target).iter().any(|own| own == anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
            followed += 1;
        }
        let paths = text.split('`').filter(|span| span.starts_with("crates/") && !span.contains([' ', '*']));
        broken.extend(paths.filter(|it| !root().join(it).exists()).map(|it| format!("{}: {it}", page.display())));
    }
    assert!(broken.is_empty() && followed > 0, "{broken:#?}");
}

#[test]
fn the_index_lists_every_page() {
    let index = read(&root().join("docs/README.md"));
    for page in pages_in("docs") {
        let name = page.file_name().unwrap().to_str().unwrap();
        assert!(name == "README.md" || index.contains(&format!("]({name})")), "docs/README.md lacks {name}");
    }
}
