//! `tenon check`, on small forms of networks whose fate on a board is publicly known.

mod buffer;
mod controls;
mod formats;
mod logs;
mod net;
mod networks;
mod output;
mod partition;
mod placement;
mod real_models;

use serde_json::Value;

use crate::sandbox::Sandbox;

/// What one check says, in both forms.
struct Checked {
    json: Value,
    text: String,
}

impl Checked {
    /// Also holds every report to the JSON contract.
    #[track_caller]
    fn new(sandbox: &Sandbox, arguments: &str) -> Self {
        let [text, json] = ["", " --json"].map(|form| sandbox.run(&format!("check {arguments}{form}")));
        assert!(matches!(text.status, Some(0 | 1)) && json.status == text.status, "{arguments}: {}", text.stderr);
        let checked = Self { json: serde_json::from_str(&json.stdout).unwrap(), text: text.stdout };
        for layer in checked.layers() {
            assert!(layer["name"].is_string() && layer["op"].is_string());
            assert!(matches!(layer["device"].as_str(), Some("dla" | "gpu" | "folded")));
            for finding in list(&layer["findings"]) {
                assert!(matches!(finding["grade"].as_str(), Some("fails" | "at-risk" | "hazard" | "note")));
                assert!(["rule", "message", "fix"].iter().all(|field| finding[field].is_string()));
            }
            let is_refused = list(&layer["findings"]).iter().any(|finding| finding["grade"] == "fails");
            assert_eq!(layer["device"] == "gpu", is_refused, "{layer}");
        }
        assert_eq!(checked.fits(), checked.blockers().is_empty());
        assert_eq!(checked.json["dla_subgraphs"], list(&checked.json["subgraphs"]).len());
        if !arguments.contains("--log") {
            assert_eq!(text.status == Some(0), checked.fits());
        }
        checked
    }

    fn fits(&self) -> bool {
        self.json["fits"].as_bool().unwrap()
    }

    fn subgraphs(&self) -> usize {
        list(&self.json["subgraphs"]).len()
    }

    fn layers(&self) -> &[Value] {
        list(&self.json["layers"])
    }

    fn on(&self, device: &str) -> Vec<&str> {
        self.layers().iter().filter(|layer| layer["device"] == device).map(|layer| word(&layer["name"])).collect()
    }

    /// Each finding worse than a note, as `layer grade rule`.
    fn blockers(&self) -> Vec<String> {
        let findings =
            self.layers().iter().flat_map(|layer| list(&layer["findings"]).iter().map(move |it| (layer, it)));
        let blockers = findings.filter(|(_, finding)| finding["grade"] != "note");
        blockers.map(|(layer, it)| [&layer["name"], &it["grade"], &it["rule"]].map(word).join(" ")).collect()
    }

    #[track_caller]
    fn layer(&self, name: &str) -> &Value {
        self.layers().iter().find(|layer| layer["name"] == name).unwrap_or_else(|| panic!("no {name}\n{}", self.text))
    }

    #[track_caller]
    fn finding(&self, layer: &str, rule: &str) -> &Value {
        let found = list(&self.layer(layer)["findings"]).iter().find(|finding| finding["rule"] == rule);
        found.unwrap_or_else(|| panic!("{layer} has no {rule}\n{}", self.text))
    }

    /// The layers that cause each cut.
    fn cuts(&self) -> Vec<Vec<&str>> {
        list(&self.json["cuts"]).iter().map(|cut| words(&cut["layers"])).collect()
    }

    /// Line breaks and indentation do not count.
    #[track_caller]
    fn says(&self, phrases: &[&str]) {
        let flowing = self.text.split_whitespace().collect::<Vec<_>>().join(" ");
        phrases.iter().for_each(|phrase| assert!(flowing.contains(phrase), "no `{phrase}` in:\n{}", self.text));
    }

    #[track_caller]
    fn assert_is_one_loadable(&self) {
        assert!(self.fits() && self.subgraphs() == 1, "{}", self.text);
    }
}

#[track_caller]
fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn word(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn words(value: &Value) -> Vec<&str> {
    list(value).iter().map(word).collect()
}

/// The rules of the findings of a report, a layer or an edge.
fn rules(owner: &Value) -> Vec<&str> {
    list(&owner["findings"]).iter().map(|finding| word(&finding["rule"])).collect()
}
