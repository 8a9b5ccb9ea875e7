//! What a page shows. Text may hold `code` between backticks, except for names, which are shown as they are.

use serde::Serialize;

use crate::parts::{Chart, Figure, Issue, Table, Verdict};
use crate::pictures::Pictures;
use crate::view::View;

/// A report, ready for [`Page::to_html`].
#[derive(Debug, Default, Serialize)]
pub struct Page {
    pub(crate) command: &'static str,
    pub(crate) subject: String,
    /// Such as the target and the precision.
    pub(crate) setting: Vec<String>,
    pub(crate) verdict: Verdict,
    pub(crate) figures: Vec<Figure>,
    pub(crate) issues: Vec<Issue>,
    pub(crate) charts: Vec<Chart>,
    pub(crate) tensors: Vec<Pictures>,
    /// Charts, issues and tables point into the first, unless they say otherwise.
    pub(crate) views: Vec<View>,
    /// The tables above the network, and those below it.
    pub(crate) leading_tables: Vec<Table>,
    pub(crate) tables: Vec<Table>,
    pub(crate) notices: Vec<String>,
}
