//! An engine's layers, as TensorRT means the word: what is left after fusion.

use std::collections::HashMap;
use std::path::PathBuf;

use serde_json::{Value, json};
use tenon::dla::{DlaInfo, PlacedLayer};
use tenon::{DType, Device, Engine, Result, StepInfo};
use tenon_ir::{Conv, Deconv, Graph, Node, Op, ValueId, file};

use crate::check::page::group;
use crate::nvidia::binding::type_name;
use crate::nvidia::flags::Given;
use crate::nvidia::interface::Bindings;
use crate::nvidia::log::Log;

/// One step, or all of a DLA's loadable.
pub struct Fused {
    /// Unlike any other's.
    pub name: String,
    sources: Vec<String>,
    kernel: String,
    is_on_dla: bool,
    /// Zero unless the engine is for a DLA.
    pub estimated_ms: f64,
}

impl Fused {
    pub fn all(steps: &[StepInfo], dla: Option<&DlaInfo>) -> Vec<Self> {
        let mut all: Vec<_> = match dla {
            Some(dla) => {
                let running = dla
                    .layers
                    .iter()
                    .filter(|layer| layer.device.is_some() || layer.estimated_ms.is_some_and(|ms| ms > 0.0));
                group(running, |layer| layer.loadable.ok_or(&layer.name))
                    .iter()
                    .map(|same| Self::of_placed(same))
                    .collect()
            }
            None => steps.iter().map(Self::of_step).collect(),
        };
        let mut counts = HashMap::<_, usize>::new();
        for layer in &mut all {
            let count = counts.entry(layer.name.clone()).or_default();
            *count += 1;
            if *count > 1 {
                layer.name += &format!(" ({count})");
            }
        }
        all
    }

    fn of_step(StepInfo { layers, kernel, .. }: &StepInfo) -> Self {
        let name = if layers.is_empty() { kernel.clone() } else { layers.join(" + ") };
        Self { name, sources: layers.clone(), kernel: kernel.clone(), is_on_dla: false, estimated_ms: 0.0 }
    }

    fn of_placed(layers: &[&PlacedLayer]) -> Self {
        let (sources, device) = (Vec::from_iter(layers.iter().map(|layer| layer.name.clone())), layers[0].device);
        let is_on_dla = device == Some(Device::Dla);
        let name = match &sources[..] {
            [first, .., last] => format!("{{ForeignNode[{first}...{last}]}}"),
            _ if is_on_dla => format!("{{ForeignNode[{}]}}", sources[0]),
            _ => sources[0].clone(),
        };
        let (kernel, times) =
            (device.map_or("folded".into(), |it| it.to_string()), layers.iter().filter_map(|it| it.estimated_ms));
        Self { name, sources, kernel, is_on_dla, estimated_ms: times.fold(0.0, |sum, time| sum + time) }
    }

    fn in_detail(&self, graph: &Graph, engine: &Engine) -> Value {
        let is_own = |node: &&Node| node.layers.iter().any(|id| self.sources.contains(&graph.source.layers[id.0].name));
        let (own, others): (Vec<_>, Vec<_>) = graph.nodes.iter().partition(is_own);
        let is_edge = |id: ValueId| graph.inputs.contains(&id) || graph.outputs.iter().any(|output| output.value == id);
        let read = own.iter().flat_map(|node| node.inputs.iter().copied());
        let read = read.filter(|&id| graph.constant(id).is_none() && own.iter().all(|node| node.output != id));
        let written = own.iter().map(|node| node.output);
        let written = written.filter(|&id| is_edge(id) || others.iter().any(|node| node.inputs.contains(&id)));
        let tensor = |id: ValueId| {
            let tenon_ir::Value { name, ty, .. } = &graph[id];
            let format = match is_edge(id) || !ty.dtype.is_float() {
                true => format!("Row major linear {}", type_name(ty.dtype).to_uppercase()),
                false => format!("Internal, in an engine of {}", engine.info().precision.to_string().to_uppercase()),
            };
            json!({"Name": name, "Location": "Device", "Dimensions": ty.shape, "Format/Datatype": format})
        };
        let first = graph.source.layers.iter().find(|layer| self.sources.first() == Some(&layer.name));
        let kind = if self.is_on_dla { "DLA" } else { first.map_or("Reformat", |layer| &layer.op) };
        let mut detail = json!({
            "Name": self.name, "LayerType": kind,
            "Inputs": group(read, |&id| id).into_iter().map(|same| tensor(same[0])).collect::<Value>(),
            "Outputs": written.map(tensor).collect::<Value>(),
            "TacticValue": self.kernel,
        });
        let parameters = own.iter().find_map(|node| convolution(node, &own, graph)).filter(|_| !self.is_on_dla);
        for (key, value) in parameters.iter().filter_map(Value::as_object).flatten() {
            detail[key] = value.clone();
        }
        detail
    }
}

fn convolution(node: &Node, fused: &[&Node], graph: &Graph) -> Option<Value> {
    let (kind, window, groups) = match node.op.inner() {
        Op::Conv(Conv { window, groups }) => ("Convolution", window, groups),
        Op::Deconv(Deconv { window, groups, .. }) => ("Deconvolution", window, groups),
        _ => return None,
    };
    let weights = |operand: usize| {
        let ty = node.operands().get(operand).map(|&id| &graph[id].ty);
        let name = if ty.is_some_and(|ty| ty.dtype == DType::F16) { "Half" } else { "Float" };
        json!({"Type": name, "Count": ty.map_or(0, |ty| ty.elements())})
    };
    let activation =
        fused.iter().rfind(|other| matches!(other.op.inner(), Op::Unary(_))).and_then(|other| other.layers.last());
    Some(json!({
        "LayerType": kind, "ParameterType": kind, "Kernel": window.kernel, "PaddingMode": "kEXPLICIT_ROUND_DOWN",
        "PrePadding": window.pad_before, "PostPadding": window.pad_after, "Stride": window.stride,
        "Dilation": window.dilation, "OutMaps": graph.shape(node.output).get(1), "Groups": groups,
        "Weights": weights(1), "Bias": weights(2),
        "Activation": activation.map_or("NONE".into(), |id| graph.source.layers[id.0].op.to_uppercase()),
    }))
}

#[derive(Clone, Copy)]
enum Verbosity {
    None,
    Names,
    Detailed,
}

pub struct LayerInfo {
    is_dumped: bool,
    pub export: Option<PathBuf>,
    verbosity: Verbosity,
}

impl LayerInfo {
    pub fn read(given: &Given) -> Result<Self> {
        let choices = [
            ("layer_names_only", Verbosity::Names),
            ("detailed", Verbosity::Detailed),
            ("none", Verbosity::None),
            ("default", Verbosity::Names),
            ("verbose", Verbosity::Detailed),
        ];
        let (is_dumped, export) = (given.is_on("dumpLayerInfo")?, given.destination("exportLayerInfo"));
        let verbosity =
            if is_dumped || export.is_some() { given.choice("profilingVerbosity", &choices)? } else { None };
        Ok(Self { is_dumped, export, verbosity: verbosity.unwrap_or(Verbosity::Names) })
    }

    /// The steps are those of the engine's first shapes, which need no device to be known.
    pub fn report(&self, engine: &Engine, bindings: &Bindings, log: &Log) -> Result<()> {
        if !self.is_dumped && self.export.is_none() {
            return Ok(());
        }
        let info = engine.info();
        let entry = |layer: &Fused| match self.verbosity {
            Verbosity::None => None,
            Verbosity::Names => Some(json!(layer.name)),
            Verbosity::Detailed => Some(layer.in_detail(engine.written_graph(&info.shapes[0]), engine)),
        };
        let layers: Vec<_> = Fused::all(&info.steps, info.dla.as_ref()).iter().filter_map(entry).collect();
        let names: Vec<_> = bindings.all().map(|(_, binding)| binding.name()).collect();
        if self.is_dumped {
            log.info("Layers:");
            layers.iter().for_each(|layer| log.info(&layer.as_str().map_or(layer.to_string(), String::from)));
            log.info("Bindings:");
            names.iter().for_each(|name| log.info(name));
        }
        let document = json!({"Layers": layers, "Bindings": names});
        self.export
            .iter()
            .try_for_each(|path| file::write_atomically(path, |out| Ok(serde_json::to_writer_pretty(out, &document)?)))
    }
}
