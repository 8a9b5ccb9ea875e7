//! `tenon inspect`: what a model or an engine holds. It needs no device.

mod loadable;

use std::path::PathBuf;

use clap::Args;
use serde_json::{Value, json};
use tenon::int8::Scales;
use tenon::{EngineInfo, Error, Layer, Network, Result};
use tenon_formats::{DeclaredTensor, Outline};

use crate::describe::{self, Report};
use crate::options::ModelOptions;
use crate::{console, open, placement};

/// The errors that an intact model and a correct command line can still meet.
const OBSTACLES: [&str; 16] = [
    "input.dynamic",
    "input.type",
    "layer.attribute",
    "layer.input",
    "layer.unsupported",
    "limit.expansion",
    "limit.nodes",
    "limit.rank",
    "limit.size",
    "limit.tensor",
    "limit.work",
    "onnx.operator",
    "onnx.opset",
    "shape",
    "tensorflow.operator",
    "tensorflow.variables",
];

#[derive(Args)]
pub struct Inspect {
    /// A model, an engine, an NVDLA loadable or a calibration cache
    file: PathBuf,

    /// List a model's layers, an engine's steps or a cache's scales
    #[arg(long)]
    layers: bool,

    /// Print a model in tenon's own operators
    #[arg(long)]
    graph: bool,

    #[command(flatten)]
    model: ModelOptions,
}

impl Inspect {
    pub fn execute(&self) -> Result<Report> {
        let mut report = Report::new();
        match open::is_engine(&self.file)? {
            true => self.describe_engine(&mut report).map_err(|error| error.file(&self.file))?,
            false if open::is_loadable(&self.file)? => self.describe_loadable(&mut report)?,
            false if Scales::is_in(&self.file)? => self.describe_scales(&mut report)?,
            false => self.describe_model(&mut report)?,
        }
        Ok(report)
    }

    fn describe_scales(&self, report: &mut Report) -> Result<()> {
        let scales = Scales::load(&self.file)?;
        let range = |scale: f32| describe::number((127.0 * scale).into());
        report.field("cache", format!("INT8 scales for {} tensors", scales.iter().len()));
        let by_scale = |a: &(&str, f32), b: &(&str, f32)| a.1.total_cmp(&b.1);
        for (label, found) in
            [("narrowest", scales.iter().min_by(by_scale)), ("widest", scales.iter().max_by(by_scale))]
        {
            found.iter().for_each(|(name, scale)| report.field(label, format!("{name}: up to {}", range(*scale))));
        }
        if self.layers {
            report.table(
                [">scale", ">range", "tensor"],
                scales.iter().map(|(name, scale)| [format!("{scale:.4e}"), range(scale), name.into()]),
            );
        }
        let scales: serde_json::Map<_, _> = scales.iter().map(|(name, scale)| (name.into(), scale.into())).collect();
        report.extend(json!({"kind": "calibration", "scales": scales}));
        Ok(())
    }

    fn describe_engine(&self, report: &mut Report) -> Result<()> {
        let info = EngineInfo::read(&self.file)?;
        self.model.check_against(&info)?;
        if self.graph {
            return Err(Error::input("option", "`--graph` applies to a model, and this is an engine")
                .help("use `--layers` to list its steps"));
        }
        report.extend(json!({"kind": "engine", "release": info.release}));
        report.field(
            "engine",
            match info.release.as_str() {
                "" => "planned by another release; loading it makes a new plan".into(),
                release => format!("built by tenon {release}"),
            },
        );
        report.target(&info);
        report.plan(&info);
        report.extend(json!({"custom_layers": info.custom_layers}));
        if !info.custom_layers.is_empty() {
            report.field("needs", format!("the custom layers {}", describe::names(&info.custom_layers)));
        }
        info.dla.iter().for_each(|dla| placement::explain(report, dla, self.layers));
        if self.layers && !info.steps.is_empty() {
            let rows = info.steps.iter().enumerate().map(|(index, step)| {
                [index.to_string(), step.multiply_adds.to_string(), describe::kernel_text(step), step.layers.join(", ")]
            });
            report.table([">step", ">multiply-adds", "kernel", "layers"], rows);
        }
        Ok(())
    }

    fn describe_model(&self, report: &mut Report) -> Result<()> {
        let outline = tenon_formats::outline(&self.file)?;
        let Outline { format, producer, opset, operators, .. } = &outline;
        report.extend(
            json!({"kind": "model", "format": format, "producer": producer, "opset": opset, "operators": operators}),
        );
        let opset = opset.map(|opset| format!(", opset {opset}")).unwrap_or_default();
        let producer = if producer.is_empty() { String::new() } else { format!(", from {producer}") };
        report.field("model", format!("{format}{opset}{producer}"));
        let counts: Vec<_> = operators.iter().map(|(op, count)| format!("{count} {op}")).collect();
        report.field("operators", counts.join(", "));

        match Network::load_with(&self.file, &self.model.load_options().random_weights(true)) {
            Ok(network) => self.describe_network(&network, report),
            Err(error) if error.diagnostics().iter().all(|found| OBSTACLES.contains(&found.code)) => {
                describe_blocked(&outline, &error, report);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn describe_network(&self, network: &Network, report: &mut Report) {
        network.notices().iter().for_each(|notice| console::note(notice));
        report.shapes(&network.shapes());
        report.field("weights", describe::bytes(network.weight_bytes()));
        let layers = network.layers();
        let entry = |layer: &Layer| {
            let outputs: Value = layer.outputs.iter().map(describe::port).collect();
            json!({"name": layer.name, "op": layer.op, "outputs": outputs})
        };
        let entries: Value = layers.iter().map(entry).collect();
        report.extend(json!({
            "blocked_by": [], "notices": network.notices(), "weight_bytes": network.weight_bytes(), "layers": entries,
        }));
        if self.layers {
            let row = |layer: &Layer| {
                let outputs: Vec<_> = layer.outputs.iter().map(describe::port_text).collect();
                [layer.name.clone(), layer.op.clone(), outputs.join(", ")]
            };
            report.table(["layer", "operator", "outputs"], layers.iter().map(row));
        }
        if self.graph {
            let graph = network.to_text();
            report.line("");
            graph.lines().for_each(|line| report.line(line));
            report.extend(json!({"graph": graph}));
        }
    }
}

/// Falls back on what the file declares.
fn describe_blocked(outline: &Outline, obstacles: &Error, report: &mut Report) {
    for (role, tensors) in [("input", &outline.inputs), ("output", &outline.outputs)] {
        for DeclaredTensor { name, dtype, shape } in tensors {
            let dtype = dtype.map_or("?".into(), |dtype| dtype.to_string());
            let shape = shape.as_ref().map_or("of any shape".into(), |shape| format!("[{}]", shape.join(", ")));
            report.field(role, format!("{name}: {dtype} {shape}"));
        }
        report.json[format!("{role}s")] = tensors.iter().map(declared).collect();
    }
    report.extend(json!({
        "shapes": null, "blocked_by": describe::diagnostics(obstacles), "notices": [], "weight_bytes": null,
        "layers": null,
    }));
    report.line("");
    report.line("It cannot be built as it is:");
    for obstacle in obstacles.diagnostics() {
        let mut obstacle = obstacle.clone();
        obstacle.file = None;
        for (index, line) in obstacle.to_string().split("\n  ").enumerate() {
            report.line(&format!("{}{line}", if index > 0 { "  " } else { "" }));
        }
    }
}

fn declared(DeclaredTensor { name, dtype, shape }: &DeclaredTensor) -> Value {
    let extent = |extent: &String| extent.parse::<u64>().map_or_else(|_| json!(extent), Value::from);
    let shape = shape.as_ref().map(|shape| shape.iter().map(extent).collect::<Value>());
    json!({"name": name, "dtype": dtype, "shape": shape})
}
