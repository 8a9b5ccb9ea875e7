//! A graph that is written as ONNX and read back gives the same answers, in every opset that can hold it.

use rayon::prelude::*;
use tenon_formats::{ImportOptions, export_onnx, import};
use tenon_ir::{Graph, text};

use crate::generator::random_tensor;
use crate::{discrete, generator};

/// Those after which the exporter spells something differently, and the newest.
const OPSETS: [u32; 9] = [7, 8, 9, 10, 11, 13, 17, 20, 23];

/// Returns the number of opsets in which the answers were compared.
fn round_trips(name: &str, graph: &Graph) -> usize {
    let input = [random_tensor(&mut fastrand::Rng::with_seed(7), graph.shape(graph.inputs[0]), 1.5)];
    let expected = tenon_reference::run(graph, &input).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let is_compared = |&opset: &u32| {
        let (path, context) = (folder.path().join("model.onnx"), format!("{name}, opset {opset}"));
        let read = match export_onnx(graph, &path, Some(opset)).and_then(|_| import(&path, &ImportOptions::default())) {
            Ok(read) => read,
            Err(error) => {
                let limits = ["export.opset", "export.operator", "onnx.operator", "layer.unsupported"];
                assert!(error.diagnostics().iter().all(|fault| limits.contains(&fault.code)), "{context}: {error}");
                return false;
            }
        };
        let names = |graph: &Graph| graph.results().map(|(_, output)| output.name.clone()).collect::<Vec<_>>();
        assert_eq!(names(&read), names(graph), "{context}");
        for (found, expected) in tenon_reference::run(&read, &input).unwrap().iter().zip(&expected) {
            let error = tenon_reference::relative_error(found, expected);
            assert!(found.ty() == expected.ty() && error < 1e-5, "{context}: {error:e}\n{}", text::print(graph, 0));
        }
        true
    };
    OPSETS.into_iter().filter(is_compared).count()
}

#[test]
fn onnx_files_read_back_with_the_same_answers() {
    const GRAPHS: u64 = 150;
    let compare = |seed| {
        let graph = generator::network(seed);
        // Optimised graphs have fused activations and residuals, which the exporter must take apart.
        let graph = if seed % 2 == 0 { graph } else { tenon_opt::optimise(&graph).unwrap() };
        round_trips(&format!("network {seed}"), &graph)
            + round_trips(&format!("discrete network {seed}"), &discrete::network(seed))
    };
    let compared: usize = (0..GRAPHS).into_par_iter().map(compare).sum();
    // Old opsets lack many of the operators, but the test must not pass by refusing.
    assert!(compared >= 3 * GRAPHS as usize, "only {compared} files were compared");
}
