//! What a comparison finds.

use tenon_ir::{SourceLayer, Tensor};

/// The verdict on one run of a network.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Comparison {
    /// In running order.
    pub steps: Vec<Step>,
    /// Of the first step that does not pass.
    pub fault: Option<Fault>,
    /// The errors of all the steps together. They do not decide the verdict.
    pub outputs: Vec<OutputError>,
    /// What limits the verdict, such as tensors that could not be used.
    pub notices: Vec<String>,
    /// The model, for reports to draw.
    #[doc(hidden)]
    pub written_layers: Vec<SourceLayer>,
}

impl Comparison {
    /// Whether rounding explains the error of every step.
    pub fn matches(&self) -> bool {
        self.fault.is_none()
    }

    /// The first of [`Fault::suspects`].
    pub fn first_bad_layer(&self) -> Option<&str> {
        self.fault.as_ref()?.suspects.first().map(String::as_str)
    }
}

/// The layers between one known tensor and the known tensors before it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Step {
    pub tensor: String,
    /// Source names, first to last. Never empty.
    pub layers: Vec<String>,
    /// The relative L2 error that the step itself adds. Of integers and detections, the share that differs.
    pub error: f64,
    /// The error that rounding was shown to explain.
    pub allowed: f64,
    /// Channels, rows and columns are also judged one by one, so a step can fail with `error` below `allowed`.
    pub passes: bool,
}

/// An error that rounding does not explain.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Fault {
    /// Where it first shows.
    pub tensor: String,
    /// The source layers that could have made it, first to last. Never empty.
    pub suspects: Vec<String>,
    /// The most telling first. Never empty.
    pub symptoms: Vec<Symptom>,
    /// What `tensor` should be, given the run's own inputs to its step.
    pub expected: Tensor,
    pub actual: Tensor,
}

/// One thing that can be said of an error.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Symptom {
    /// A stable identifier such as `channels` or `scale`.
    pub kind: &'static str,
    pub message: String,
    /// The channels, rows or columns that it speaks of, if any.
    pub positions: Vec<usize>,
}

impl Symptom {
    pub(crate) fn new(kind: &'static str, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), positions: Vec::new() }
    }
}

/// How far one of the network's outputs is off.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct OutputError {
    pub name: String,
    /// As [`Step::error`], but from the network's inputs on.
    pub error: f64,
    pub expected: Tensor,
    pub actual: Tensor,
}
