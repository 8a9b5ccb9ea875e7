//! The pieces from which a page is put together.

use serde::Serialize;

#[derive(Debug, Default, Serialize)]
pub struct Verdict {
    pub tone: Tone,
    pub title: String,
    pub detail: String,
    /// How far it can be trusted.
    pub basis: String,
}

impl Verdict {
    pub fn new(tone: Tone, title: impl Into<String>, detail: impl Into<String>, basis: impl Into<String>) -> Self {
        Self { tone, title: title.into(), detail: detail.into(), basis: basis.into() }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    Good,
    Mixed,
    Bad,
    #[default]
    Neutral,
}

/// Where a number comes from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    Measured,
    Estimated,
    Simulated,
}

#[derive(Debug, Serialize)]
pub struct Figure {
    label: &'static str,
    value: String,
    note: String,
    basis: Option<Basis>,
}

impl Figure {
    pub fn new(label: &'static str, value: impl Into<String>, note: impl Into<String>) -> Self {
        Self { label, value: value.into(), note: note.into(), basis: None }
    }

    pub fn basis(self, basis: Basis) -> Self {
        Self { basis: Some(basis), ..self }
    }
}

/// One thing that is said of a layer.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Remark {
    /// A rule's grade, `wrong` or `rewritten`.
    pub grade: String,
    pub rule: String,
    pub message: String,
    pub fix: Option<String>,
    /// What `fit` can do about it.
    pub cure: Option<&'static str>,
    /// What is unconfirmed about the rule.
    pub doubt: Option<&'static str>,
    /// The layer is sound, and suffers from the faults of others.
    pub is_consequence: bool,
}

#[derive(Debug, Serialize)]
pub struct Issue {
    /// `None` for the network as a whole.
    pub node: Option<usize>,
    pub remark: Remark,
}

/// Milliseconds, or errors if its bars have limits.
#[derive(Debug, Serialize)]
pub struct Chart {
    pub title: String,
    pub caption: String,
    pub basis: Option<Basis>,
    pub view: usize,
    pub bars: Vec<Bar>,
}

#[derive(Debug, Default, Serialize)]
pub struct Bar {
    pub node: Option<usize>,
    pub label: String,
    /// JSON has `null` where this is not finite.
    pub value: f64,
    pub allowed: Option<f64>,
    pub fails: bool,
}

#[derive(Debug, Serialize)]
pub struct Table {
    pub title: &'static str,
    pub basis: Option<Basis>,
    /// One that starts with `>` is that of a column of numbers.
    pub headings: Vec<&'static str>,
    pub rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new<const N: usize>(
        title: &'static str,
        basis: Option<Basis>,
        headings: [&'static str; N],
        rows: impl IntoIterator<Item = [Cell; N]>,
    ) -> Self {
        Self { title, basis, headings: headings.into(), rows: rows.into_iter().map(Vec::from).collect() }
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Cell {
    Text(String),
    /// Shown as it is, in a fixed width.
    Code(String),
    Nodes(Vec<usize>),
}
