//! Small graphs, written in the notation of [`files`], imported and run by the reference.

mod answers;
mod files;
mod layouts;
mod refusals;
mod uff;

use tenon_ir::{Graph, Result, Scalar, Tensor, TensorType, verify};

use crate::ImportOptions;

fn try_import(file: Vec<u8>, options: &ImportOptions) -> Result<Graph> {
    let mut graph = super::import(&super::decode(file.into())?, options)?;
    graph.remove_dead_code();
    verify(&graph).map(|()| graph)
}

#[track_caller]
fn import(file: Vec<u8>) -> Graph {
    try_import(file, &ImportOptions::default()).unwrap_or_else(|error| panic!("{error}"))
}

#[track_caller]
fn frozen(text: &str) -> Graph {
    try_import(files::graphdef(text), &ImportOptions::default()).unwrap_or_else(|error| panic!("{text}\n{error}"))
}

/// Runs a graph whose inputs count up from 0.
fn try_run(graph: &Graph) -> Result<Vec<Tensor>> {
    let counting = |ty: &TensorType| Tensor::from_fn(ty.clone(), |index| Scalar::Int(index as i128));
    tenon_reference::run(graph, &graph.types(&graph.inputs).into_iter().map(counting).collect::<Vec<_>>())
}

#[track_caller]
fn assert_same_answers(graph: &Graph, other: &Graph, context: &str) {
    let (found, expected) = (try_run(graph).unwrap(), try_run(other).unwrap());
    assert_eq!(found.len(), expected.len(), "{context}");
    for (found, expected) in found.iter().zip(&expected) {
        assert!(tenon_reference::relative_error(found, expected) < 1e-5, "{context}\n{found:?}\n{expected:?}");
    }
}

fn operator_names(graph: &Graph) -> Vec<&'static str> {
    graph.nodes.iter().map(|node| node.op.name()).collect()
}

#[test]
fn both_formats_list_their_operators_once_and_in_order() {
    let formats = crate::operators();
    for (format, example) in [("graphdef", "SpaceToBatchND"), ("uff", "ConvTranspose")] {
        let (_, names) = formats.iter().find(|(name, _)| *name == format).unwrap();
        assert!(names.contains(&example) && names.is_sorted_by(|a, b| a < b), "{names:?}");
    }
}
