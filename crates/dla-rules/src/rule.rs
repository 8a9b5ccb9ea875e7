//! What a rule is, what it is asked about, and what it answers.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Binding, Layer, Limits, Precision, Target, rules};

/// From the mildest to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Grade {
    Note,
    /// Passes the published rule, but not a stricter one that is known.
    AtRisk,
    /// Builds, but is reported to give wrong values.
    Hazard,
    Fails,
}

/// What `tenon fit` can do about a finding, from the most to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cure {
    /// A rewrite keeps the weights and the answers.
    Exact,
    /// It depends on the layers around it, so only a run of `fit` tells.
    Possible,
    /// Only a rewrite that changes the answers.
    Approximate,
    None,
}

/// How sure a rule is for one target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case", tag = "certainty", content = "doubt")]
#[non_exhaustive]
pub enum Certainty {
    /// NVIDIA states it.
    Documented,
    /// Seen in a public log or report.
    Observed,
    /// Inferred or recalled, with what is in doubt.
    Unconfirmed(&'static str),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    pub rule: &'static str,
    pub grade: Grade,
    /// With the layer's own numbers.
    pub message: String,
    /// The nearest values that would pass, where the rule is about a number.
    pub nearest: Option<String>,
    pub fix: &'static str,
    pub cure: Cure,
    #[serde(flatten)]
    pub certainty: Certainty,
}

impl Finding {
    /// Whether the layer itself is sound, and lost its subgraph because others cut the network too often.
    #[doc(hidden)]
    pub fn is_due_to_cuts(&self) -> bool {
        matches!(self.rule, "subgraph.budget" | "subgraph.lone-dense")
    }
}

/// One DLA subgraph, for the rules about a whole one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SubgraphFacts {
    /// Counted from 1, in the order in which subgraphs are given their places in a core's budget.
    pub number: usize,
    pub batch: usize,
    /// The batch of the subgraph that it would otherwise have joined.
    pub batch_before: Option<usize>,
    /// Of all the tensors inside the stretch of layers that this one was cut from, if it was cut for its size.
    pub uncut_bytes: Option<usize>,
    /// The most that its inner tensors take at one time.
    pub live_bytes: usize,
    pub weight_bytes: usize,
    /// It holds only a dense layer, with its bias.
    pub is_lone_dense: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NetworkFacts {
    pub opset: Option<i64>,
    /// The inputs whose size the file leaves open.
    pub open_inputs: Vec<String>,
    /// Those of them in which a dimension after the first is open.
    pub open_pictures: Vec<String>,
    pub dla_layers: usize,
    pub gpu_layers: usize,
}

/// What happens to a tensor on its way into or out of the network.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EdgeFacts<'a> {
    /// The DLA reads or writes it, and could do so in any of these.
    Format(&'a [Binding]),
    /// Dimensions of 1 are added or dropped.
    Reshape { from: &'a [usize], to: &'a [usize] },
    /// Its type or the place of its channels changes, as these words say.
    Conversion(&'a str),
}

/// A target and a precision: all that a rule may depend on.
#[derive(Clone, Debug)]
pub struct Context {
    pub target: Target,
    pub precision: Precision,
    pub limits: Limits,
}

pub struct Rule {
    pub id: &'static str,
    pub grade: Grade,
    /// Whether the rule holds for a target.
    pub applies: fn(&Context) -> bool,
    pub sentence: fn(&Context) -> String,
    pub source: &'static str,
    pub certainty: fn(&Context) -> Certainty,
    pub fix: &'static str,
    /// The best that `fit` can do. A finding may say less.
    pub cure: Cure,
    pub(crate) test: Test,
}

pub(crate) enum Test {
    Layer(fn(&Layer, &Context) -> Option<Breach>),
    Subgraph(fn(&SubgraphFacts, &Context) -> Option<Breach>),
    Network(fn(&NetworkFacts, &Context) -> Option<Breach>),
    Edge(fn(EdgeFacts, &Context) -> Option<Breach>),
}

pub(crate) struct Breach {
    message: String,
    nearest: Option<String>,
    cure: Option<Cure>,
}

impl Breach {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), nearest: None, cure: None }
    }

    pub fn nearest(self, nearest: impl Into<String>) -> Self {
        Self { nearest: Some(nearest.into()), ..self }
    }

    pub fn cure(self, cure: Cure) -> Self {
        Self { cure: Some(cure), ..self }
    }

    pub fn curable_if(self, is_curable: bool) -> Self {
        if is_curable { self } else { self.cure(Cure::None) }
    }

    /// A layer over sequences can be kept in four dimensions, if its neighbours can be too.
    pub fn possible_if_sequence(self, layer: &Layer) -> Self {
        if layer.input().len() == 3 || layer.output.len() == 3 { self.cure(Cure::Possible) } else { self }
    }
}

impl Context {
    pub fn new(target: Target, precision: Precision) -> Self {
        Self { target, precision, limits: target.limits() }
    }

    /// Every rule that the layer breaks, and every note about it.
    pub fn judge(&self, layer: &Layer) -> Vec<Finding> {
        self.findings(|test| if let Test::Layer(test) = test { test(layer, self) } else { None })
    }

    /// Whether nothing is worse than a note.
    pub fn accepts(&self, layer: &Layer) -> bool {
        self.judge(layer).iter().all(|finding| finding.grade == Grade::Note)
    }

    pub fn judge_subgraph(&self, facts: &SubgraphFacts) -> Vec<Finding> {
        self.findings(|test| if let Test::Subgraph(test) = test { test(facts, self) } else { None })
    }

    pub fn judge_network(&self, facts: &NetworkFacts) -> Vec<Finding> {
        self.findings(|test| if let Test::Network(test) = test { test(facts, self) } else { None })
    }

    pub fn judge_edge(&self, facts: EdgeFacts) -> Vec<Finding> {
        self.findings(|test| if let Test::Edge(test) = test { test(facts, self) } else { None })
    }

    fn findings(&self, run: impl Fn(&Test) -> Option<Breach>) -> Vec<Finding> {
        let finding = |rule: &Rule| {
            let Breach { message, nearest, cure } = run(&rule.test)?;
            let (cure, certainty) = (cure.unwrap_or(rule.cure), (rule.certainty)(self));
            Some(Finding { rule: rule.id, grade: rule.grade, message, nearest, fix: rule.fix, cure, certainty })
        };
        rules().filter(|rule| (rule.applies)(self)).filter_map(finding).collect()
    }
}

impl fmt::Display for Grade {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Note => "note",
            Self::AtRisk => "at-risk",
            Self::Hazard => "hazard",
            Self::Fails => "fails",
        })
    }
}
