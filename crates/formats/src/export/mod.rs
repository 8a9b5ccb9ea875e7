//! Writes a graph as an ONNX model, in the plainest operators that the chosen opset has.

mod bounds;
mod dense;
mod elementwise;
mod idioms;
mod indexing;
mod layout;
mod model;
mod names;
mod pixels;
mod proto;
mod quantised;
mod resize;
mod sorting;
#[cfg(test)]
mod tests;
mod window;
mod writer;

use std::io::Write;
use std::ops::RangeInclusive;
use std::path::Path;

use bytes::Bytes;
use prost::Message;
use tenon_ir::{Binary, DType, Error, Graph, Node, Op, OutputRole, Result, verify};

use crate::refusals::Refusals;
use crate::{ImportOptions, onnx};
use idioms::Idiom;
use writer::{Wire, Writer, inexpressible};

const OPSETS: RangeInclusive<u32> = 7..=23;
/// The first opset in which Softmax works along one axis.
const USUAL_OPSET: u32 = 13;
/// Protobuf's parsers refuse a longer message.
const MAX_FILE_BYTES: usize = i32::MAX as usize;

/// An ONNX file in memory.
#[derive(Clone)]
pub struct OnnxFile {
    bytes: Bytes,
    pub opset: u32,
}

impl OnnxFile {
    /// Of a verified graph, at the opset given, or else the lowest from 13 up that serves.
    pub fn new(graph: &Graph, opset: Option<u32>) -> Result<Self> {
        let (model, opset) = translate(graph, opset)?;
        let description = proto::Description { text: graph.source.notices.join("\n") }.encode_to_vec();
        check_size(model.encoded_len() + description.len())?;
        let mut bytes = model.encode_to_vec();
        bytes.extend(description);
        Ok(Self { bytes: bytes.into(), opset })
    }

    /// At an opset no higher than `most`, unless the graph cannot be written at that.
    pub fn preferring(graph: &Graph, most: u32) -> Result<Self> {
        let serves = |&opset: &u32| translate(graph, Some(opset)).is_ok();
        Self::new(graph, (USUAL_OPSET.min(most)..=*OPSETS.end()).find(serves))
    }

    /// The graph that importing the file gives.
    pub fn read(&self) -> Result<Graph> {
        let mut graph = onnx::import(&onnx::decode(self.bytes.clone())?, Path::new(""), &ImportOptions::default())?;
        graph.remove_dead_code();
        verify(&graph).map(|()| graph)
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        crate::write(path, |file| file.write_all(&self.bytes))
    }
}

/// Writes an [`OnnxFile`], and returns its opset.
pub fn export_onnx(graph: &Graph, path: &Path, opset: Option<u32>) -> Result<u32> {
    let file = OnnxFile::new(graph, opset)?;
    file.save(path).map(|()| file.opset)
}

pub(crate) fn check_size(file_bytes: usize) -> Result<()> {
    if file_bytes <= MAX_FILE_BYTES {
        return Ok(());
    }
    let message = format!("the model takes {file_bytes} bytes, but an ONNX file holds 2 GiB at most");
    Err(Error::input("export.size", message).help("cut the model with `--output NAME`"))
}

fn translate(graph: &Graph, opset: Option<u32>) -> Result<(proto::Model, u32)> {
    let (first, last) = OPSETS.into_inner();
    let graph = pixels::cast_first(graph)?;
    let attempt = |opset| Ok((translate_at(&graph, opset)?, opset));
    match opset {
        Some(opset) if OPSETS.contains(&opset) => attempt(opset),
        Some(opset) => Err(Error::input("export.opset", format!("opset {opset} cannot be written"))
            .help(format!("give an opset from {first} to {last}"))),
        None => (USUAL_OPSET..last).find_map(|opset| attempt(opset).ok()).map_or_else(|| attempt(last), Ok),
    }
}

fn translate_at(graph: &Graph, opset: u32) -> Result<proto::Model> {
    let writer = Writer::new(graph, opset);
    let mut refusals = Refusals::default();
    for (node, idiom) in needed_nodes(graph, opset) {
        let layer = graph.layer_name(node);
        writer.begin(&layer);
        let result = idiom.map_or_else(|| operator(&writer, node), |idiom| idiom.write(&writer));
        match result.and_then(|result| epilogue(&writer, node, result)) {
            Ok(result) => writer.define(node.output, result),
            Err(error) => refusals.add(&layer, source_operator(graph, node), &error),
        }
    }
    Error::all(refusals.into_errors())?;
    model::assemble(writer)
}

fn source_operator<'a>(graph: &'a Graph, node: &Node) -> &'a str {
    node.layers.first().map_or(node.op.name(), |layer| &graph.source.layers[layer.0].op)
}

/// Leaves out the nodes that an idiom replaces, and those that only feed a check, for which ONNX has no operator.
fn needed_nodes(graph: &Graph, opset: u32) -> Vec<(&Node, Option<Idiom>)> {
    let mut is_needed = vec![false; graph.values.len()];
    let shown = graph.outputs.iter().filter(|output| !matches!(output.role, OutputRole::Check { .. }));
    shown.for_each(|output| is_needed[output.value.0] = true);
    let (producers, mut nodes) = (graph.producers(), Vec::new());
    for node in graph.nodes.iter().rev() {
        if is_needed[node.output.0] {
            let idiom = Idiom::ending_at(graph, &producers, node, opset);
            let inputs = idiom.as_ref().map_or(&node.inputs[..], |idiom| std::slice::from_ref(&idiom.input));
            inputs.iter().for_each(|input| is_needed[input.0] = true);
            nodes.push((node, idiom));
        }
    }
    nodes.reverse();
    nodes
}

fn operator(w: &Writer, node: &Node) -> Result<Wire> {
    let (inputs, x) = (node.operands(), node.inputs[0]);
    let dtype = w.dtype(x);
    match &node.op {
        Op::Conv(conv) => Ok(window::conv(w, conv, inputs)),
        Op::Deconv(deconv) => window::deconv(w, deconv, inputs),
        Op::Pool(pool) => window::pool(w, pool, x, node.output),
        Op::Resize(resize) => resize::resize(w, resize, x),
        Op::Lrn(lrn) => Ok(window::lrn(w, lrn, x)),
        Op::RoiAlign(align) => window::roi_align(w, align, inputs),
        Op::MatMul { transpose_b } => Ok(dense::matmul(w, *transpose_b, inputs)),
        Op::Softmax { axis } => Ok(dense::softmax(w, *axis, x)),
        Op::Reduce { kind, axes } => dense::reduce(w, *kind, axes, x, true),
        Op::Normalize { axis, epsilon, centre } => Ok(dense::normalize(w, *axis, *epsilon, *centre, x)),
        Op::CumulativeSum { axis } => dense::cumulative_sum(w, *axis, x),
        Op::Unary(op) => elementwise::unary(w, *op, x.into(), dtype),
        Op::Binary(op) => elementwise::binary(w, *op, x, inputs[1], w.shape(node.output)),
        Op::Select => elementwise::select(w, inputs),
        Op::Cast(to) => {
            if [dtype, *to].contains(&DType::BF16) {
                w.require(13, "bfloat16")?;
            }
            w.cast(x.into(), dtype, *to)
        }
        Op::Reshape { shape } => layout::reshape(w, x, shape),
        Op::Transpose { order } => Ok(w.transpose(x.into(), order)),
        Op::Slice { ranges } => Ok(layout::slice(w, x, ranges)),
        Op::Expand { shape } => Ok(layout::expand(w, x, shape)),
        Op::Concat { axis } => Ok(w.op("Concat", &writer::wires(inputs), [proto::int("axis", *axis)])),
        Op::Pad { before, after, value } => layout::pad(w, x.into(), dtype, [before, after], *value),
        Op::Gather { axis } => indexing::gather(w, *axis, x, inputs[1], source_operator(w.graph, node)),
        Op::Scatter { combine } => indexing::scatter(w, *combine, inputs),
        Op::ArgSort { axis, count, descending } => sorting::arg_sort(w, *axis, *count, *descending, x),
        Op::Suppress(rule) => sorting::suppress(w, rule, x, inputs[1]),
        Op::Quantize(grid) => quantised::round(w, *grid, x.into()),
        Op::Integer(_) => Err(inexpressible("a planned sum of integers")),
        Op::Custom(custom) => Err(inexpressible(format!("the custom layer `{}`", custom.operator()))),
        // Its custom layer is refused already, and once is enough.
        Op::Unpack { .. } => Ok(x.into()),
    }
}

fn epilogue(w: &Writer, node: &Node, result: Wire) -> Result<Wire> {
    let dtype = w.dtype(node.output);
    let activate = |op: Option<_>, x| op.map_or(Ok(x), |op| elementwise::unary(w, op, x, dtype));
    let mut result = activate(node.epilogue.before, result)?;
    if let Some(residual) = node.residual() {
        result = elementwise::arithmetic(w, Binary::Add, [result, residual.into()], dtype)?;
    }
    result = activate(node.epilogue.after, result)?;
    node.epilogue.grid.map_or(Ok(result), |grid| quantised::round(w, grid, result))
}
