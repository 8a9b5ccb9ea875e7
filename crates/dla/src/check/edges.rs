//! What happens to tensors on their way into and out of the network.

use tenon_dla_rules::{Context, EdgeFacts, Finding, IoFormat, Kind, Layer, batch_of};
use tenon_ir::{Graph, Node, Op, SourceLayer, SourceOperand, ValueId};

use super::flow::{Flow, Origin};
use crate::{Direction, Edge, LayerReport, Placement};

const TO_NCHW: &str = "NHWC to NCHW";
const TO_NHWC: &str = "NCHW to NHWC";

/// Folds the layers that only convert an input or an output, and returns each layer's note about that.
pub(super) fn fold_conversions(graph: &Graph, parts: &mut [Vec<Layer>], cx: &Context) -> Vec<Vec<Finding>> {
    let flow = Flow::new(graph, parts);
    let mut notes = vec![Vec::new(); parts.len()];
    let inward = (0..parts.len()).map(|position| (position, Direction::Input, &flow.producers[position]));
    let outward = (0..parts.len()).rev().map(|position| (position, Direction::Output, &flow.readers[position]));
    for (position, direction, nearer_the_edge) in inward.chain(outward) {
        if let [part] = &parts[position][..]
            && nearer_the_edge.iter().all(|&layer| parts[layer].is_empty())
            && !cx.accepts(part)
            && let Some(note) = conversion(&graph.source.layers[position], part, direction, cx)
        {
            notes[position] = note;
            parts[position].clear();
        }
    }
    notes
}

fn conversion(written: &SourceLayer, part: &Layer, direction: Direction, cx: &Context) -> Option<Vec<Finding>> {
    let dtype = |operands: &[SourceOperand]| Some(operands.first()?.ty.as_ref()?.dtype);
    let change = match (&part.kind, direction) {
        _ if part.is_unit_reshape() => {
            return Some(cx.judge_edge(EdgeFacts::Reshape { from: part.input(), to: &part.output }));
        }
        (Kind::Transpose(order), Direction::Input) if order == &[0, 3, 1, 2] => TO_NCHW.into(),
        (Kind::Transpose(order), Direction::Output) if order == &[0, 2, 3, 1] => TO_NHWC.into(),
        _ if written.op == "Cast" => {
            format!("{} to {}", dtype(&written.inputs)?, dtype(&written.outputs).filter(|to| to.is_float())?)
        }
        _ => return None,
    };
    Some(cx.judge_edge(EdgeFacts::Conversion(&change)))
}

pub(super) fn describe(graph: &Graph, flow: &Flow, layers: &[LayerReport], cx: &Context) -> Vec<Edge> {
    let inputs = graph.inputs.iter().zip(&flow.input_readers).map(|(&value, readers)| {
        let readers: Vec<_> = readers.iter().map(|&reader| &layers[reader]).collect();
        input(graph, value, &readers, cx)
    });
    let outputs = graph.results().zip(&flow.results).map(|((_, result), origin)| {
        let producer = match *origin {
            Some(Origin::Layer { position, .. }) => Some(&layers[position]),
            _ => None,
        };
        output(graph, &result.name, result.value, producer, cx)
    });
    inputs.chain(outputs).collect()
}

fn input(graph: &Graph, value: ValueId, readers: &[&LayerReport], cx: &Context) -> Edge {
    let mut edge = bare(&graph[value].name, Direction::Input, graph.shape(value));
    let on_dla = readers.iter().filter(|reader| reader.device == Placement::Dla);
    let Some(picture) = same_size(on_dla.flat_map(|reader| &reader.parts), &edge.shape) else { return edge };
    let groups = |reader: &&LayerReport| match reader.parts[0].kind {
        Kind::Conv(conv) => Some(conv.groups),
        _ => None,
    };
    let conv_groups = readers.iter().map(groups).try_fold(1, |most, groups| Some(groups?.max(most)));
    bind(&mut edge, picture, conv_groups, cx);

    let is_input_layer = |node: &Node| node.layers.iter().all(|id| graph.source.layers[id.0].inputs.is_empty());
    if graph.nodes.iter().any(|node| node.inputs == [value] && is_transpose(node) && is_input_layer(node)) {
        edge.findings.extend(cx.judge_edge(EdgeFacts::Conversion(TO_NCHW)));
    }
    note_dense_reshape(&mut edge, picture, graph, cx);
    edge
}

fn output(graph: &Graph, name: &str, value: ValueId, producer: Option<&LayerReport>, cx: &Context) -> Edge {
    let mut edge = bare(name, Direction::Output, graph.shape(value));
    let parts = producer.iter().filter(|layer| layer.device == Placement::Dla).flat_map(|layer| &layer.parts);
    let elements = graph[value].ty.elements();
    let mut shapes = parts.map(|part| &part.output).filter(|shape| shape.iter().product::<usize>() == elements);
    let Some(picture) = shapes.next_back().and_then(|shape| as_picture(shape)) else { return edge };
    bind(&mut edge, picture, None, cx);

    if graph.nodes.iter().any(|node| node.output == value && is_transpose(node) && node.layers.is_empty()) {
        edge.findings.extend(cx.judge_edge(EdgeFacts::Conversion(TO_NHWC)));
    }
    note_dense_reshape(&mut edge, picture, graph, cx);
    edge
}

fn bare(name: &str, direction: Direction, shape: &[usize]) -> Edge {
    Edge { name: name.into(), direction, shape: shape.into(), bindings: Vec::new(), findings: Vec::new() }
}

fn is_transpose(node: &Node) -> bool {
    matches!(node.op, Op::Transpose { .. })
}

/// An input as its readers see it, after any conversion.
fn same_size<'a>(readers: impl Iterator<Item = &'a Layer>, shape: &[usize]) -> Option<[usize; 4]> {
    let elements = |shape: &[usize]| shape.iter().product::<usize>();
    as_picture(readers.flat_map(Layer::tensor_shapes).find(|seen| elements(seen) == elements(shape))?)
}

fn as_picture(shape: &[usize]) -> Option<[usize; 4]> {
    shape.last_chunk().map(|&[channels, height, width]| [batch_of(shape), channels, height, width])
}

fn bind(edge: &mut Edge, picture: [usize; 4], conv_groups: Option<usize>, cx: &Context) {
    let formats = IoFormat::choices(cx.target, cx.precision, picture[1], conv_groups);
    edge.bindings = formats.into_iter().map(|format| format.bind(picture, cx.target.chip(), cx.precision)).collect();
    edge.findings = cx.judge_edge(EdgeFacts::Format(&edge.bindings));
}

/// The DLA has only pictures, so ONNX's matrices need a reshape even where the model has no layer for one.
fn note_dense_reshape(edge: &mut Edge, picture: [usize; 4], graph: &Graph, cx: &Context) {
    let is_named = |operands: &[SourceOperand]| operands.iter().any(|operand| operand.name == edge.name);
    let mut dense = graph.source.layers.iter().filter(|layer| matches!(&*layer.op, "Gemm" | "MatMul" | "Add"));
    let touches_dense = dense.any(|layer| is_named(&layer.inputs) || is_named(&layer.outputs));
    if graph.source.format == "onnx" && edge.shape.len() == 2 && touches_dense {
        let (from, to) = (&edge.shape[..], &picture[..]);
        let (from, to) = if edge.direction == Direction::Input { (from, to) } else { (to, from) };
        let note = cx.judge_edge(EdgeFacts::Reshape { from, to });
        edge.findings.extend(note);
    }
}
