//! Each file in `passes/` is a graph, the passes to run on it, and the nodes that must remain, without their types.

use std::fs;
use std::path::Path;

use tenon_ir::{Scalar, Tensor, text};

fn directives<'a>(source: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    source.lines().filter_map(move |line| line.strip_prefix(prefix))
}

#[test]
fn passes_give_the_expected_nodes_and_the_same_answers() {
    let mut covered = Vec::new();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/passes")).unwrap() {
        let path = entry.unwrap().path();
        let source = fs::read_to_string(&path).unwrap();
        let original = text::parse(&source).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let mut graph = original.clone();
        for name in directives(&source, "; passes: ").flat_map(str::split_whitespace) {
            let pass = tenon_opt::PASSES.iter().find(|pass| pass.name == name).unwrap();
            pass.run(&mut graph).unwrap();
            covered.push(pass.name);
        }
        let printed = text::print(&graph, 0);
        let definitions = printed.lines().filter_map(|line| Some(line.rsplit_once(" : ")?.0));
        let nodes: Vec<_> =
            definitions.filter(|line| !line.ends_with("= const") && !line.ends_with("= input")).collect();
        assert_eq!(nodes, directives(&source, "; expect: ").collect::<Vec<_>>(), "{}", path.display());

        let input = |id: &_| Tensor::from_fn(graph[*id].ty.clone(), |index| Scalar::Float((index as f64).cos()));
        let inputs: Vec<_> = graph.inputs.iter().map(input).collect();
        let [before, after] = [&original, &graph].map(|graph| tenon_reference::run(graph, &inputs).unwrap());
        for (after, before) in after.iter().zip(&before) {
            assert!(tenon_reference::relative_error(after, before) < 1e-6, "{}", path.display());
        }
    }
    assert!(tenon_opt::PASSES.iter().all(|pass| covered.contains(&pass.name)), "a pass has no test");
}
