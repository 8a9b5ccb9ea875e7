//! A reduction as text and as JSON.

use serde_json::{Value, json};
use tenon_ir::{Graph, Node, TensorType, ValueId, count, format_shape};
use tenon_reduce::{Case, Event, Files, Reduction};

use crate::console;
use crate::describe::Report;

/// Shows one verdict, and returns its entry for the JSON document.
pub fn progress(Event { number, stage, case, verdict }: Event<'_>, said: &str) -> Value {
    let check = number.map_or("resumed".into(), |number| format!("check {number}"));
    let said = if said.is_empty() { String::new() } else { format!(": {said}") };
    console::progress(&format!("{check:<11}{stage:<10}{}: {}{said}", size(case), verdict.name()));
    json!({
        "stage": stage, "layers": case.layers().len(), "elements": case.elements(),
        "check": verdict.name(), "resumed": number.is_none(),
    })
}

fn size(case: &Case) -> String {
    format!("{}, {}", count(case.layers().len(), "layer"), count(case.elements(), "value"))
}

pub fn report(original: &Case, reduction: &Reduction, files: &Files, log: Vec<Value>) -> Report {
    let Reduction { smallest, checks, resumed, is_confirmed } = reduction;
    let (mut report, graph) = (Report::new(), &smallest.graph);
    report.field("original", size(original));
    report.field("reduced", size(smallest));
    let earlier = if *resumed > 0 { format!(", and {resumed} from the earlier run") } else { String::new() };
    report.field("checks", format!("{checks}{earlier}"));
    let [model, input, expected] = [&files.model, &files.input, &files.expected].map(|path| path.to_string_lossy());
    report.field("saved", format!("{model}, with {input} and {expected}"));

    add_ports(&mut report, "input", graph, graph.inputs.iter().map(|&id| (&graph[id].name, id)));
    add_ports(&mut report, "output", graph, graph.results().map(|(_, output)| (&output.name, output.value)));
    let layers: Vec<_> = smallest.layers().into_iter().map(|nodes| describe_layer(graph, nodes)).collect();
    let rows = layers.iter().map(|(name, op, shape)| [name.clone(), op.to_string(), format_shape(shape)]);
    report.table(["layer", "operator", "result"], rows);
    report.line("");
    report.line(match is_confirmed {
        Some(true) => "the reduced model still fails as the original does",
        Some(false) => "the reduced model failed once, but not when it was checked again; raise `--repeat`",
        None => "the checks ran out, so a smaller model may fail too; add `--resume` to go on",
    });
    report.is_negative = *is_confirmed == Some(false);
    report.extend(json!({
        "file": model, "input_file": input, "expected_file": expected,
        "layers": Vec::from_iter(layers.iter().map(|(name, op, shape)| json!({"name": name, "op": op, "shape": shape}))),
        "original_layers": original.layers().len(), "checks": checks, "resumed": resumed,
        "finished": is_confirmed.is_some(), "still_fails": is_confirmed, "attempts": log,
        "notices": graph.source.notices,
    }));
    report
}

fn add_ports<'a>(report: &mut Report, role: &str, graph: &Graph, ports: impl Iterator<Item = (&'a String, ValueId)>) {
    let mut entries = Vec::new();
    for (name, id) in ports {
        let TensorType { dtype, shape } = &graph[id].ty;
        report.field(role, format!("{name}: {dtype} {}", format_shape(shape)));
        entries.push(json!({"name": name, "dtype": dtype, "shape": shape}));
    }
    report.json[format!("{role}s")] = entries.into();
}

/// Its name, its operator and the shape of its result.
fn describe_layer<'a>(graph: &'a Graph, nodes: &[Node]) -> (String, &'a str, &'a [usize]) {
    // A detector's last node only counts its result.
    let is_result = |node: &&Node| graph.results().any(|(_, output)| output.value == node.output);
    let last = nodes.iter().rfind(is_result).unwrap_or(&nodes[nodes.len() - 1]);
    let op = last.layers.first().map_or(last.op.name(), |layer| &graph.source.layers[layer.0].op);
    (graph.layer_name(last), op, graph.shape(last.output))
}
