//! Checks, fits and comparisons, each as a JSON document with the fields of the command's, and as its HTML page.

use std::path::PathBuf;

use pyo3::prelude::*;
use serde_json::{Value, json};
use tenon::compare::{Comparison, Fault, Recording, Step};
use tenon::dla::{self, BASIS, Board, FitOptions, Hardware, Part, PlacedLayer, Target};
use tenon::{Builder, Device, Error, Port, Precision, Result, TensorType};
use tenon_formats::RANDOM_WEIGHTS_NOTICE;
use tenon_report::{Page, Run};
use tenon_runtime::self_test::seeded_tensor;

use crate::engine::Engine;
use crate::error::{Outcome, long_work};
use crate::network::{Network, table};
use crate::settings::{self, ScaleTable, named};
use crate::tensors;

/// The JSON and the HTML.
type Texts = (String, String);

fn texts(mut document: Value, page: Page, subject: &str, notices: Vec<String>) -> Texts {
    document["notices"] = json!(notices);
    (document.to_string(), page.subject(subject).notices(notices).to_html())
}

#[pyfunction]
pub fn check(
    py: Python<'_>,
    network: &Network,
    subject: &str,
    target: &str,
    precision: Option<&str>,
) -> Outcome<Texts> {
    let (network, target) = (&network.0, target.parse::<Hardware>()?);
    let precision = precision.unwrap_or(if target.has_fp16() { "fp16" } else { "int8" }).parse()?;
    if network.shapes().len() > 1 {
        let error = Error::input("input.shape", "several shapes were given, but the DLA takes only one");
        return Err(error.help("check each shape in turn").into());
    }
    // No rule reads a weight.
    let mut notices = Vec::from_iter(network.notices().iter().filter(|it| *it != RANDOM_WEIGHTS_NOTICE).cloned());
    let typed = target.board().filter(|board| board.since(11, 1));
    notices.extend(
        typed.map(|it| format!("{it} is strongly typed, so this holds only if the file itself is in {precision}")),
    );
    long_work(py, || {
        let (document, page) = match target.board() {
            Some(board) => check_board(network, board, precision),
            None => check_open_hardware(network, target, precision),
        }?;
        Ok(texts(document, page, subject, notices))
    })
}

fn check_board(network: &tenon::Network, target: Target, precision: dla::Precision) -> Result<(Value, Page)> {
    let report = network.check(target, precision)?;
    let (estimate, mut document) = (report.estimate(Board::usual(target.chip()))?, json!(report));
    document["estimate"] = json!(estimate);
    document["basis"] = json!(BASIS);
    Ok((document, tenon_report::check(network, &report, &estimate, None)))
}

/// The compiler is tenon's own, so the placement is made and not predicted.
fn check_open_hardware(network: &tenon::Network, target: Hardware, precision: dla::Precision) -> Result<(Value, Page)> {
    let precision = if precision == dla::Precision::Int8 { Precision::Int8 } else { Precision::Fp16 };
    let builder = Builder::new().device(Device::Dla).dla_target(target).precision(precision).fallback(Device::Cpu);
    let engine = builder.placeholder_scales(true).self_test(false).build(network)?;
    let dla = engine.info().dla.as_ref().ok_or_else(|| Error::internal("the engine has no DLA"))?;
    let uses = |device| dla.layers.iter().any(|layer| layer.device == Some(device));
    // In the words of a check for a board, where the other device is the GPU.
    let layer = |layer: &PlacedLayer| {
        let device = layer.device.map_or("folded", |device| if device == Device::Dla { "dla" } else { "gpu" });
        let subgraph = layer.loadable.map(|position| position + 1);
        json!({"name": layer.name, "op": layer.op, "device": device, "subgraph": subgraph, "findings": layer.reasons})
    };
    let document = json!({
        "target": target, "precision": precision, "fits": uses(Device::Dla) && !uses(Device::Cpu),
        "dla_subgraphs": dla.loadables.len(), "findings": [], "layers": dla.layers.iter().map(layer).collect::<Value>(),
        "estimate": {"latency_ms": dla.estimated_ms}, "basis": dla::COMPILED_BASIS,
    });
    Ok((document, tenon_report::check_compiled(&engine)?))
}

#[pyclass(module = "tenon._native")]
pub struct Fit {
    original: tenon::Network,
    inner: dla::Fit,
}

#[pymethods]
impl Fit {
    #[new]
    fn new(
        py: Python<'_>,
        network: &Network,
        target: &str,
        precision: Option<&str>,
        calibration: Option<ScaleTable>,
        split: bool,
        approximate: bool,
    ) -> Outcome<Self> {
        let (original, hardware) = (network.0.clone(), target.parse::<Hardware>()?);
        let target = hardware.board().ok_or_else(|| {
            let message = format!("a model needs no fitting for {hardware}: tenon's compiler makes those rewrites");
            Error::input("option.target", message).help("build the model as it is")
        })?;
        let has_scales = calibration.is_some() || original.is_quantised();
        let precision = precision.unwrap_or(if has_scales { "int8" } else { "fp16" }).parse()?;
        let options = FitOptions::new().split(split).approximate(approximate);
        let options = calibration.map(settings::scales).transpose()?.into_iter().fold(options, FitOptions::scales);
        let inner = long_work(py, || original.fit(target, precision, options))?;
        Ok(Self { original, inner })
    }

    fn protect(&mut self, path: PathBuf) {
        self.inner.protect(path);
    }

    fn texts(&self, py: Python<'_>, subject: &str) -> Outcome<Texts> {
        let part = |part: &Part| {
            json!({
                "device": part.device, "opset": part.opset, "inputs": part.inputs, "outputs": part.outputs,
                "fallback_reasons": part.fallback_reasons(),
            })
        };
        long_work(py, || {
            let mut document = json!(self.inner);
            document["basis"] = json!(BASIS);
            document["parts"] = self.inner.parts.iter().map(part).collect();
            let page = tenon_report::fit(&self.original, &self.inner, &[])?;
            Ok(texts(document, page, subject, self.inner.notices.clone()))
        })
    }

    fn parts(&self) -> Vec<(Network, Option<ScaleTable>)> {
        self.inner.parts.iter().map(|part| (Network(part.network()), part.scales.as_ref().map(table))).collect()
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> Outcome<Vec<PathBuf>> {
        long_work(py, || self.inner.save(&path).map(|()| self.inner.paths(&path)))
    }
}

/// The side that an engine is compared with, if it is not the reference.
#[derive(FromPyObject)]
pub enum Against<'py> {
    Engine(PyRef<'py, Engine>),
    File(PathBuf),
    Tensors(Vec<(String, Bound<'py, PyAny>)>),
}

#[pyfunction]
pub fn compare(
    py: Python<'_>,
    engine: &Engine,
    subject: &str,
    inputs: Option<&Bound<'_, PyAny>>,
    against: Option<Against<'_>>,
    precision: Option<&str>,
    calibration: Option<ScaleTable>,
) -> Outcome<Texts> {
    let (engine, info) = (&engine.0, engine.0.info());
    let is_described = precision.is_some() || calibration.is_some();
    if is_described && matches!(against, None | Some(Against::Engine(_))) {
        let error = Error::input("option", "`precision` and `calibration` describe tensors that were made elsewhere");
        return Err(error.help("give those as `against`, or leave these out").into());
    }
    let usual = if calibration.is_some() { Precision::Int8 } else { info.precision };
    let described = Recording::new().precision(precision.map_or(Ok(usual), |it| named(it, "a precision"))?);
    let described = calibration.map(settings::scales).transpose()?.into_iter().fold(described, Recording::scales);
    let (saved, other) = match against {
        None => (None, None),
        Some(Against::Engine(other)) => (None, Some(other.0.clone())),
        Some(Against::File(path)) => (Some(long_work(py, || described.file(None, &path))?), None),
        Some(Against::Tensors(all)) => {
            let add = |recording: Recording, (name, tensor): &(String, _)| {
                tensors::copy(name, tensor).map(|tensor| recording.tensor(name, tensor))
            };
            (Some(all.iter().try_fold(described, add)?), None)
        }
    };
    let given = inputs.map(|inputs| tensors::copy_inputs(inputs, &info.inputs)).transpose()?;
    long_work(py, || {
        let mut notices = engine.notices().to_vec();
        let find = |(seed, Port { name, dtype, shape, .. }): (u64, &Port)| {
            let ty = TensorType::new(*dtype, &shape[..]);
            let Some(saved) = &saved else {
                notices.push(format!("nothing is given for the input `{name}`, so it has seeded random values"));
                return Ok(seeded_tensor(&ty, seed));
            };
            saved.input(name, &ty)
        };
        let inputs = given.map_or_else(|| (1..).zip(&info.inputs).map(find).collect(), Ok)?;
        let recording = other.map(|other| other.record(&inputs)).transpose()?.or(saved);
        let (own, theirs) =
            (engine.compare(&inputs)?, recording.map(|it| engine.compare_with(&inputs, &it)).transpose()?);
        let against = if theirs.is_some() { "against another run" } else { "against the reference" };
        // An engine that is itself wrong is no measure for the other side.
        let theirs = theirs.filter(|_| own.matches());
        let (is_other_side, comparison) = (theirs.is_some(), theirs.unwrap_or(own));
        notices.extend_from_slice(&comparison.notices);
        let placed = info.dla.as_ref().filter(|_| !is_other_side);
        let device = |it: &PlacedLayer| (it.name.clone(), it.device.map_or("folded".into(), |it| it.to_string()));
        let devices = placed.iter().flat_map(|dla| &dla.layers).map(device).collect();
        let run = Run { is_other_side, is_simulated: placed.is_some(), devices };
        let setting = vec![info.device.to_string(), info.precision.to_string(), against.into()];
        let page = tenon_report::compare(&comparison, &run, setting);
        Ok(texts(comparison_json(&comparison, is_other_side), page, subject, notices))
    })
}

fn comparison_json(comparison: &Comparison, is_other_side: bool) -> Value {
    let step = |Step { tensor, layers, error, allowed, passes, .. }: &Step| json!({"tensor": tensor, "layers": layers, "error": error, "allowed": allowed, "passes": passes});
    let fault = |Fault { tensor, suspects, symptoms, .. }: &Fault| {
        let symptoms =
            symptoms.iter().map(|it| json!({"kind": it.kind, "message": it.message, "positions": it.positions}));
        json!({"tensor": tensor, "suspects": suspects, "symptoms": Vec::from_iter(symptoms)})
    };
    json!({
        "match": comparison.matches(),
        "first_bad_layer": comparison.first_bad_layer(),
        "judged": if is_other_side { "against" } else { "engine" },
        "fault": comparison.fault.as_ref().map(fault),
        "outputs": Vec::from_iter(comparison.outputs.iter().map(|it| json!({"name": it.name, "error": it.error}))),
        "steps": Vec::from_iter(comparison.steps.iter().map(step)),
    })
}
