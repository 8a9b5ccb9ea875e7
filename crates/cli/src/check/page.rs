//! Text that is wrapped to a terminal's usual width, and the grouping of what it lists.

use textwrap::{Options, WordSeparator, WordSplitter};

use crate::console::printable;
use crate::describe::Report;

const WIDTH: usize = 120;
/// As in [`Report::field`].
const LABEL_WIDTH: usize = 11;

/// Lines that can be counted before they are printed.
#[derive(Default)]
pub struct Page(Vec<String>);

impl Page {
    /// Names and options are never broken, so that they can be copied.
    pub fn paragraph(&mut self, first_indent: &str, indent: usize, text: &str) {
        let indent = " ".repeat(indent);
        let options = Options::new(WIDTH).initial_indent(first_indent).subsequent_indent(&indent).break_words(false);
        let options = options.word_separator(WordSeparator::AsciiSpace).word_splitter(WordSplitter::NoHyphenation);
        self.0.extend(textwrap::wrap(&printable(text), options).into_iter().map(String::from));
    }

    pub fn field(&mut self, label: &str, text: impl AsRef<str>) {
        self.paragraph(&format!("{:LABEL_WIDTH$}", format!("{label} ")), LABEL_WIDTH, text.as_ref());
    }

    pub fn gap(&mut self) {
        self.0.push(String::new());
    }

    pub fn height(&self) -> usize {
        self.0.len()
    }

    pub fn add_to(self, report: &mut Report) {
        self.0.iter().for_each(|line| report.line(line));
    }
}

/// Groups come in the order of their first items.
pub fn group<T, K: PartialEq>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        match groups.iter_mut().find(|group| key(&group[0]) == key(&item)) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}
