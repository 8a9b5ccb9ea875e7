//! From the written nodes to a whole model, with its inputs, outputs and weights.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use tenon_ir::{DType, Error, Graph, Output, Result, Tensor, TensorType};

use super::writer::{Wire, Writer};
use super::{names, proto};

/// Lends a tensor's data to a message without a copy.
struct Shared(Tensor);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

pub fn assemble(w: Writer) -> Result<proto::Model> {
    let (graph, opset) = (w.graph, w.opset);
    let ports = ports(&w)?;
    let (draft, mut described) = (w.finish(), HashSet::<_>::from_iter(ports.keys().copied()));
    let tensors = names::of_tensors(graph, &draft, ports);

    let mut body = proto::Graph { name: "network".into(), ..proto::Graph::default() };
    body.inputs = graph.inputs.iter().map(|&id| describe(&graph[id].name, &graph[id].ty)).collect::<Result<_>>()?;
    body.outputs = graph.results().map(|(_, output)| describe_output(graph, output)).collect::<Result<_>>()?;
    let ir_version = proto::ir_version(opset);
    let wires = draft.steps.iter().flat_map(|step| step.inputs.iter().chain(&step.outputs));
    for &wire in wires.filter(|&&wire| described.insert(wire)) {
        let name = &tensors[&wire];
        let constant = match wire {
            Wire::Value(value) => graph.constant(value),
            Wire::Extra(position) => draft.extras[position].constant.as_ref(),
            Wire::Absent => None,
        };
        if let Some(data) = constant {
            body.initializers.push(initializer(name, data)?);
            // Up to this version, weights are inputs that have a default.
            if ir_version <= 3 {
                body.inputs.push(describe(name, data.ty())?);
            }
        } else if let Wire::Value(value) = wire {
            body.inner.push(describe(name, &graph[value].ty)?);
        }
    }
    let spell = |wires: &[Wire]| wires.iter().map(|wire| tensors[wire].clone()).collect();
    for (name, step) in names::of_nodes(&draft.steps).into_iter().zip(draft.steps) {
        let (inputs, outputs) = (spell(&step.inputs), spell(&step.outputs));
        let (op_type, attributes) = (step.op.into(), step.attributes);
        body.nodes.push(proto::Node { inputs, outputs, name, op_type, attributes, ..proto::Node::default() });
    }
    Ok(proto::Model {
        ir_version,
        producer_name: "tenon".into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        graph: body,
        opsets: vec![proto::Opset { domain: String::new(), version: opset.into() }],
        functions: Vec::new(),
    })
}

/// Writes what the outputs still need, and returns the tensors that are the model's inputs and outputs.
fn ports(w: &Writer) -> Result<HashMap<Wire, String>> {
    let graph = w.graph;
    let mut ports: HashMap<_, _> = graph.inputs.iter().map(|&id| (Wire::from(id), graph[id].name.clone())).collect();
    for (_, Output { name, value, .. }) in graph.results() {
        w.begin(name);
        let mut wire = Wire::from(*value);
        for (_, axis, count) in graph.counts().filter(|(result, ..)| result == name) {
            w.require(10, "an output whose size depends on the data").map_err(|error| error.layer(name))?;
            let end = w.reshape(w.cast(count.into(), w.dtype(count), DType::I64)?, &[1]);
            wire = w.plain("Slice", &[wire, w.list("starts", &[0]), end, w.list("axes", &[axis])]);
        }
        if ports.get(&wire) == Some(name) {
            continue;
        }
        if ports.values().any(|other| other == name) {
            return Err(Error::input(
                "export.name",
                format!("in ONNX, an input and an output cannot both be `{name}`"),
            )
            .help("give the layer that makes this output a top of its own"));
        }
        if ports.contains_key(&wire) || (wire == Wire::from(*value) && graph.constant(*value).is_some()) {
            wire = w.plain("Identity", &[wire]);
        }
        ports.insert(wire, name.clone());
    }
    Ok(ports)
}

fn describe(name: &str, ty: &TensorType) -> Result<proto::ValueInfo> {
    proto::ValueInfo::fixed(name.into(), ty)
}

fn describe_output(graph: &Graph, output: &Output) -> Result<proto::ValueInfo> {
    let ty = &graph[output.value].ty;
    let mut dims: Vec<_> = ty.shape.iter().map(|&extent| proto::Dimension::fixed(extent)).collect();
    for (_, axis, count) in graph.counts().filter(|(result, ..)| *result == output.name) {
        dims[axis] = proto::Dimension { value: None, symbol: Some(format!("count_{}", count.0)) };
    }
    proto::ValueInfo::new(output.name.clone(), ty.dtype, dims)
}

fn initializer(name: &str, data: &Tensor) -> Result<proto::Tensor> {
    Ok(proto::Tensor {
        dims: data.shape().iter().map(|&extent| extent as i64).collect(),
        data_type: proto::type_code(data.dtype())?.into(),
        name: name.into(),
        raw_data: Bytes::from_owner(Shared(data.clone())),
        ..proto::Tensor::default()
    })
}
