//! Lists of detections, in which rounding may reorder, add or drop rows. So rows are paired, not compared in place.

use tenon_ir::{Attribute, Graph, Op, Result, Scalar, Tensor, ValueId};
use tenon_runtime::Precision;

use crate::cut::Cut;
use crate::{Compute, Symptom, Values};

/// Image, label, score and two corners.
const ROW: usize = 7;
const USUAL_VARIANCES: [f32; 4] = [0.1, 0.1, 0.2, 0.2];
/// Above FP16's rounding of a corner.
const SAME_CORNER: f32 = 5e-4;

#[derive(Clone, Copy)]
struct Row {
    image: f32,
    label: f32,
    score: f32,
    corners: [f32; 4],
}

impl Row {
    /// TensorRT clamps corners to the picture, and Caffe does not.
    fn is_at(&self, corners: &[f32], leeway: f32) -> bool {
        self.corners.iter().zip(corners).all(|(a, b)| (a.clamp(0.0, 1.0) - b.clamp(0.0, 1.0)).abs() <= leeway)
    }

    fn scores_as(&self, other: &Self, leeway: f32) -> bool {
        (self.image, self.label) == (other.image, other.label) && (self.score - other.score).abs() <= leeway
    }

    fn is_among(&self, rows: &[Self], leeway: f32) -> bool {
        rows.iter().any(|other| self.scores_as(other, leeway) && self.is_at(&other.corners, leeway))
    }
}

fn rows(tensor: &Tensor) -> Vec<Row> {
    let row = |&[image, label, score, a, b, c, d]: &[f32; ROW]| Row { image, label, score, corners: [a, b, c, d] };
    let rows = tensor.to_f32();
    rows.as_chunks().0.iter().map(row).filter(|row| row.label != -1.0 && row.score != 0.0).collect()
}

/// How far a score or a corner may move, and the share of the detections that may go unpaired.
pub fn leeway(precision: Precision) -> (f32, f64) {
    match precision {
        Precision::Fp32 => (1e-3, 2e-3),
        Precision::Fp16 => (2e-2, 5e-2),
        _ => (1e-1, 15e-2),
    }
}

pub fn holds_detections(graph: &Graph, id: ValueId) -> bool {
    graph.results().any(|(_, output)| output.value == id)
        && graph[id].ty.dtype.is_float()
        && graph.shape(id).last() == Some(&ROW)
        && graph.nodes.iter().any(|node| matches!(node.op, Op::Suppress(_)))
}

/// The share of the rows that the other list lacks. Each counts by its squared score, so the doubtful count little.
pub fn unpaired_share(actual: &Tensor, expected: &Tensor, precision: Precision) -> f64 {
    let (actual, expected, (leeway, _)) = (rows(actual), rows(expected), leeway(precision));
    let weight = |row: &Row| if row.score.is_finite() { f64::from(row.score).powi(2) } else { 1.0 };
    let unpaired = |own: &[Row], other: &[Row]| -> f64 {
        own.iter().filter(|row| !row.is_among(other, leeway)).map(weight).fold(0.0, |sum, weight| sum + weight)
    };
    let all: f64 = actual.iter().chain(&expected).map(weight).sum();
    (unpaired(&actual, &expected) + unpaired(&expected, &actual)) / all.max(f64::MIN_POSITIVE)
}

/// The layers that make priors, and then those that decode them.
pub fn prior_layers(graph: &Graph) -> Vec<String> {
    let makers = graph.source.layers.iter().filter(|layer| layer.op.contains("PriorBox"));
    let decoders = graph.nodes.iter().filter(|node| matches!(node.op, Op::Suppress(_)));
    makers.map(|layer| layer.name.clone()).chain(decoders.map(|node| graph.layer_name(node))).collect()
}

fn variances(graph: &Graph) -> Vec<[f32; 4]> {
    let attributes = graph.source.layers.iter().flat_map(|layer| &layer.attributes);
    let stated = attributes.filter_map(|(name, value)| match value {
        Attribute::Floats(values) if name.ends_with("variance") => values[..].try_into().ok(),
        _ => None,
    });
    stated.chain([USUAL_VARIANCES]).collect()
}

/// Priors are folded into the decoding, so they are recovered as the boxes that offsets of zero give.
pub fn priors(graph: &Graph, known: &Values, compute: Compute<'_>) -> Result<Vec<f32>> {
    let find = || {
        let suppress = graph.nodes.iter().find(|node| matches!(node.op, Op::Suppress(_)))?;
        let layer = &graph.source.layers[suppress.layers.first()?.0];
        let name = &layer.inputs.first().filter(|_| layer.op == "DetectionOutput")?.name;
        let (_, offsets) = tenon_quant::source_tensors(graph).into_iter().find(|(known, _)| known == name)?;
        Some((offsets, suppress.inputs[0]))
    };
    let Some((offsets, boxes)) = find() else { return Ok(Vec::new()) };
    let mut known = known.clone();
    known.insert(offsets, Tensor::from_fn(graph[offsets].ty.clone(), |_| Scalar::Float(0.0)));
    Ok(Cut::new(graph, &known, &[boxes], false)?.run(compute, false)?[0].to_f32().into_owned())
}

/// The rows with a right label and score, and a wrong box.
fn misplaced(actual: &[Row], expected: &[Row], leeway: f32) -> Vec<Row> {
    let is_misplaced =
        |row: &&Row| !row.is_among(expected, leeway) && expected.iter().any(|other| row.scores_as(other, leeway));
    actual.iter().filter(is_misplaced).copied().collect()
}

/// A box that equals the variances is never an accident of rounding, however low its score.
pub fn variances_as_boxes(graph: &Graph, actual: &Tensor, expected: &Tensor, precision: Precision) -> Option<Symptom> {
    let wrong = misplaced(&rows(actual), &rows(expected), leeway(precision).0);
    variances(graph).into_iter().find_map(|variances @ [a, b, c, d]| {
        let count = wrong.iter().filter(|row| row.is_at(&variances, SAME_CORNER)).count();
        let message = format!(
            "the box of {} is {a} {b} {c} {d}, which are the priors' variances, while the scores are right: the priors \
             are too few, so their variances are read as boxes. TensorRT 7.1.3 does this to PriorBox when it reloads a \
             saved engine; use a later release, or `tenon convert`, which makes the priors constants",
            tenon_ir::count(count, "detection")
        );
        (count > 0).then(|| Symptom::new("priors", message))
    })
}

pub fn describe(
    graph: &Graph,
    actual: &Tensor,
    expected: &Tensor,
    priors: &[f32],
    precision: Precision,
) -> Vec<Symptom> {
    let mut symptoms = Vec::from_iter(variances_as_boxes(graph, actual, expected, precision));
    let (actual, expected, (leeway, _)) = (rows(actual), rows(expected), leeway(precision));
    let wrong = misplaced(&actual, &expected, leeway);
    let is_prior = |row: &&Row| priors.chunks(4).any(|prior| row.is_at(prior, SAME_CORNER));
    let undecoded = wrong.iter().filter(is_prior).count();
    // Among thousands of priors, a box can lie on one by chance.
    if undecoded > 0 && 10 * undecoded >= wrong.len() {
        let detections = tenon_ir::count(undecoded, "detection");
        let message =
            format!("the box of {detections} is an undecoded prior: the variances or the offsets were read as 0");
        symptoms.push(Symptom::new("priors", message));
    }
    let missing = expected.iter().filter(|row| !row.is_among(&actual, leeway)).count();
    let message = format!(
        "{missing} of the {} expected detections are not among the {} given, of which {} have a right score and a wrong box",
        expected.len(),
        actual.len(),
        wrong.len()
    );
    symptoms.push(Symptom::new("detections", message));
    symptoms
}
