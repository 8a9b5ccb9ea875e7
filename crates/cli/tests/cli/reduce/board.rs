//! A stand-in board. It computes the model that it is given, and spoils the layers that have some property.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tenon::{Builder, Network, Tensor};
use tenon_formats::tensors;
use tenon_ir::{Binary, Graph, Node, Op, Scalar, Unary};

use crate::sandbox::Sandbox;

/// What happens to a layer's result.
pub enum Damage {
    /// The positions from `from` on along `axis` are zero.
    Lost {
        axis: usize,
        from: usize,
    },
    Halved,
    Saturated(f32),
}

pub type Fault<'a> = &'a (dyn Fn(&Graph, &Node) -> Option<Damage> + Sync);

/// As reported of Xavier's DLA.
pub fn loses_channels_past_16(_: &Graph, node: &Node) -> Option<Damage> {
    matches!(node.op, Op::Deconv(deconv) if deconv.window.stride != [1, 1])
        .then_some(Damage::Lost { axis: 1, from: 16 })
}

/// Returns the result of every layer, under its name. `input` is an `.npz` file.
pub fn run(model: &Path, input: &Path, fault: Fault<'_>) -> Vec<(String, Tensor)> {
    let (network, given) = (Network::load(model).unwrap(), tensors::read_npz(input).unwrap());
    let sound = network.graph();
    let mut graph = Graph { nodes: Vec::new(), outputs: Vec::new(), ..sound.clone() };
    for node in &sound.nodes {
        match fault(sound, node) {
            Some(damage) => add_damaged(&mut graph, node, damage),
            None => graph.nodes.push(node.clone()),
        }
    }
    let names = sound.source.layers.iter().flat_map(|layer| &layer.outputs).map(|output| &output.name);
    for name in names {
        let last = sound.nodes.iter().rfind(|node| sound[node.output].name == *name);
        last.into_iter().for_each(|node| graph.add_output(name, node.output));
    }
    let input = |id| given.iter().find(|(name, _)| *name == sound[id].name).unwrap().1.clone();
    let results =
        Builder::new().threads(1).compute(&graph, &Vec::from_iter(sound.inputs.iter().copied().map(input)), false);
    graph.outputs.iter().map(|output| output.name.clone()).zip(results.unwrap()).collect()
}

fn add_damaged(graph: &mut Graph, node: &Node, damage: Damage) {
    let right = graph.add_node("right", node.op.clone(), &node.inputs, &[]).unwrap();
    let ty = graph[right].ty.clone();
    let mut times = |factor: &dyn Fn(usize) -> f64| {
        let factors = graph.add_constant("damage", Tensor::from_fn(ty.clone(), |at| Scalar::Float(factor(at))));
        (Op::Binary(Binary::Mul), vec![right, factors])
    };
    let (op, inputs) = match damage {
        Damage::Lost { axis, from } => {
            let inner: usize = ty.shape[axis + 1..].iter().product();
            times(&|at| f64::from(at / inner % ty.shape[axis] < from))
        }
        Damage::Halved => times(&|_| 0.5),
        Damage::Saturated(max) => (Op::Unary(Unary::Clip { min: f32::MIN, max }), vec![right]),
    };
    graph.nodes.push(Node { op, inputs, ..node.clone() });
}

pub fn save(path: &Path, arrays: &[(String, Tensor)]) {
    tensors::write_npz(path, &Vec::from_iter(arrays.iter().map(|(name, it)| (name.as_str(), it)))).unwrap();
}

/// Whether the board's outputs are those in `expected`.
pub fn is_right(model: &Path, input: &Path, expected: &Path, fault: Fault<'_>) -> bool {
    let actual = run(model, input, fault);
    tensors::read_npz(expected).unwrap().iter().all(|(name, expected)| {
        let (_, actual) = actual.iter().find(|(own, _)| own == name).unwrap();
        tenon_reference::relative_error(actual, expected) < 1e-4
    })
}

/// Stands for ssh: hands its arguments to the test through a pipe, and exits with the status that comes back.
const CLIENT: &str = r#"printf '%s\n' "$@" >request && exit "$(cat reply)""#;

/// Runs tenon with a `--check`, in which `sh board FILE...` is answered by `answer`, and `$TENON` is the program.
pub fn serving(
    sandbox: &Sandbox,
    arguments: &str,
    check: &str,
    mut answer: impl FnMut(&[&Path]) -> i32 + Send,
) -> (Option<i32>, Value) {
    let [request, reply] = ["request", "reply"].map(|name| sandbox.path(name));
    sandbox.write("board", CLIENT);
    assert!(Command::new("mkfifo").args([&request, &reply]).status().unwrap().success());
    let mut tenon = sandbox.command(&format!("{arguments} --json --check"));
    let (output, has_panicked) = std::thread::scope(|scope| {
        let server = scope.spawn(|| {
            let mut has_panicked = false;
            while let Some(lines) = Some(fs::read_to_string(&request).unwrap()).filter(|lines| !lines.is_empty()) {
                let files: Vec<_> = lines.lines().map(|name| sandbox.path(name)).collect();
                let files: Vec<_> = files.iter().map(AsRef::as_ref).collect();
                // With no reply, the program would wait for ever.
                let status = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| answer(&files)));
                has_panicked |= status.is_err();
                fs::write(&reply, status.unwrap_or(127).to_string()).unwrap();
            }
            has_panicked
        });
        // A run that is killed leaves its temporary folder.
        tenon.env("TMPDIR", sandbox.path(""));
        let output = tenon.arg(check).env("TENON", env!("CARGO_BIN_EXE_tenon")).output();
        fs::write(&request, "").unwrap();
        (output.unwrap(), server.join().unwrap())
    });
    assert!(!has_panicked);
    [request, reply].iter().for_each(|pipe| fs::remove_file(pipe).unwrap());
    (output.status.code(), serde_json::from_slice(&output.stdout).unwrap_or_default())
}
