//! The rule table, in one file for each family of layers.

mod conv;
mod deconv;
mod elementwise;
mod general;
mod int8;
mod layout;
mod network;
mod pool;
mod resize;
mod softmax;

use tenon_ir::{Window, any_of};

use crate::rule::{Breach, Test};
use crate::{Certainty, Context, Cure, Grade, Rule};

/// Each family's title and rules.
pub const FAMILIES: &[(&str, &[Rule])] = &[
    ("Every layer", general::RULES),
    ("Convolution and dense layers", conv::RULES),
    ("Deconvolution", deconv::RULES),
    ("Pooling and reduction", pool::RULES),
    ("Activations and arithmetic", elementwise::RULES),
    ("Softmax and LRN", softmax::RULES),
    ("Resize", resize::RULES),
    ("Concat, slice, pad and shuffle", layout::RULES),
    ("INT8", int8::RULES),
    ("Subgraphs, edges and the whole network", network::RULES),
];

pub fn rules() -> impl Iterator<Item = &'static Rule> {
    FAMILIES.iter().flat_map(|(_, rules)| *rules)
}

const HEADERS: &str = "TensorRT's headers";
const GUIDE: &str = "TensorRT's developer guide";
const OPERATOR_TABLE: &str = "NVIDIA's table of DLA operators";
const ORIN_LOGS: &str = "public TensorRT 10.3 logs from an AGX Orin";

/// What a rule has unless it says otherwise: a refusal on every target, stated in the headers, that `fit` cures.
const REFUSAL: Rule = Rule {
    id: "",
    grade: Grade::Fails,
    applies: |_| true,
    sentence: |_| String::new(),
    source: HEADERS,
    certainty: |cx| stated_from(cx, 5, 1, "5.0 is taken to have the limits of 5.1"),
    fix: "",
    cure: Cure::Exact,
    test: Test::Layer(|_, _| None),
};

const NOTE: Rule = Rule { grade: Grade::Note, cure: Cure::None, ..REFUSAL };

fn stated_from(cx: &Context, major: u16, minor: u16, doubt: &'static str) -> Certainty {
    if cx.target.since(major, minor) { Certainty::Documented } else { Certainty::Unconfirmed(doubt) }
}

fn when(is_broken: bool, message: impl FnOnce() -> String) -> Option<Breach> {
    is_broken.then(|| Breach::new(message()))
}

/// For a measure that has a height and a width.
fn at_most(what: &str, [height, width]: [usize; 2], limit: usize) -> Option<Breach> {
    let breach = when(height.max(width) > limit, || format!("{what} is {height}x{width}; the limit is {limit}"))?;
    Some(breach.nearest(format!("{what} {}x{}", height.min(limit), width.min(limit))))
}

/// The larger side of each axis.
fn padding(window: &Window) -> [usize; 2] {
    [0, 1].map(|axis| window.pad_before[axis].max(window.pad_after[axis]))
}
