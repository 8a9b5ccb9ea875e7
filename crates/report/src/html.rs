//! Joins a page's data with the style and the scripts that draw it.

use crate::Page;

const STYLE: &str = concat!(
    include_str!("../assets/page.css"),
    include_str!("../assets/summary.css"),
    include_str!("../assets/findings.css"),
    include_str!("../assets/charts.css"),
    include_str!("../assets/network.css")
);
const SCRIPT: &str = concat!(
    include_str!("../assets/dom.js"),
    include_str!("../assets/layout.js"),
    include_str!("../assets/charts.js"),
    include_str!("../assets/findings.js"),
    include_str!("../assets/pictures.js"),
    include_str!("../assets/graph.js"),
    include_str!("../assets/explorer.js"),
    include_str!("../assets/page.js"),
);

impl Page {
    /// Names the page after its model or engine.
    pub fn subject(self, subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), ..self }
    }

    /// Adds what the user should be told, unless the page has it already.
    pub fn notices(mut self, notices: impl IntoIterator<Item = String>) -> Self {
        for notice in notices {
            if !self.notices.contains(&notice) {
                self.notices.push(notice);
            }
        }
        self
    }

    pub fn to_html(&self) -> String {
        // Only `<` can end a script element or change how it is parsed, and JSON has it only inside strings.
        let data = serde_json::to_string(self).expect("a page has only plain data").replace('<', "\\u003c");
        let version = env!("CARGO_PKG_VERSION");
        format!(include_str!("../assets/page.html"), version = version, style = STYLE, data = data, script = SCRIPT)
    }
}
