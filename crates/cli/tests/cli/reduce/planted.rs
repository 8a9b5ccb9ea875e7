//! The search itself, on faults of several kinds.

use fastrand::Rng;
use tenon::{Builder, DType, Result, Tensor, TensorType};
use tenon_ir::{Binary, Graph, Node, Op, SliceRange, Unary};
use tenon_reduce::{Case, Files, Journal, Reducer, Reduction, Test, Verdict};
use tenon_runtime::self_test::seeded_tensor;

use super::board::{self, Damage, Fault};
use super::networks::{FORMS, Net, picture};

struct Holds<F>(F);

impl<F: FnMut(&Files) -> bool> Test for Holds<F> {
    fn run(&mut self, files: &Files) -> Result<Verdict> {
        Ok(if self.0(files) { Verdict::Fails } else { Verdict::Passes })
    }

    fn identity(&self) -> String {
        String::new()
    }
}

/// The files that are written must fail too, and pass on a sound board.
fn reduce(graph: &Graph, input: Tensor, mut fails: impl FnMut(&Files) -> bool) -> Reduction {
    let (folder, builder) = (tempfile::tempdir().unwrap(), Builder::new().threads(1));
    let [scratch, small] = ["scratch.onnx", "small.onnx"].map(|name| Files::beside(&folder.path().join(name)));
    let compute = |graph: &Graph, inputs: &[Tensor], _| builder.compute(graph, inputs, false);
    let reducer =
        Reducer { compute: &compute, scratch: &scratch, opset: None, repeats: 1, max_checks: 200, progress: &|_| {} };
    let (case, journal) =
        (Case::new(graph, vec![input]).unwrap(), Journal::open(&folder.path().join("journal")).unwrap());
    let reduction = reducer.reduce(case, &mut Holds(&mut fails), journal, &small).unwrap().unwrap();
    assert_eq!(reduction.is_confirmed, Some(true));
    assert!(fails(&small) && board::is_right(&small.model, &small.input, &small.expected, &|_, _| None));
    reduction
}

/// Returns the reduced graph, having seen that it has just these operators, under names of the original's.
#[track_caller]
fn plant(form: &str, seed: u64, fault: Fault<'_>, operators: &[&str]) -> Graph {
    let (network, _folder) = Net::new(FORMS.iter().find(|it| it.0 == form).unwrap().1, None).network();
    let fails = |files: &Files| !board::is_right(&files.model, &files.input, &files.expected, fault);
    let Reduction { smallest: Case { graph, .. }, checks, .. } = reduce(network.graph(), picture(seed), fails);
    let found: Vec<_> = graph.nodes.iter().map(|node| node.op.name()).collect();
    println!("{form}, seed {seed}: {found:?} on {:?} in {checks} checks", graph.shape(graph.inputs[0]));
    assert_eq!(found, operators);
    assert!(graph.nodes.iter().all(|node| network.layers().iter().any(|it| it.name == graph.layer_name(node))));
    graph
}

fn producer<'a>(graph: &'a Graph, node: &Node) -> Option<&'a Node> {
    graph.nodes.iter().find(|earlier| earlier.output == node.inputs[0])
}

fn is_strided(node: &Node) -> bool {
    matches!(node.op, Op::Conv(conv) if conv.window.stride == [2, 2])
}

#[test]
fn limits_of_channels_rows_and_columns_are_met_exactly() {
    for (seed, (form, _)) in (0..).zip(FORMS) {
        let mut random = Rng::with_seed(seed);
        let (axis, from) = (1 + seed as usize % 3, random.usize(2..7));
        let fault = |_: &Graph, node: &Node| {
            matches!(node.op, Op::Conv(conv) if conv.window.kernel == [3, 3]).then_some(Damage::Lost { axis, from })
        };
        let (graph, mut least) = (plant(form, seed, &fault, &["conv"]), [1; 4]);
        least[axis] = from + 1;
        assert_eq!(graph.shape(graph.outputs[0].value), least);
        assert_eq!(graph.shape(graph.inputs[0])[1], 1);
    }
}

#[test]
fn a_depthwise_layer_stays_one() {
    let most = Rng::with_seed(5).usize(25..70);
    let fault =
        |_: &Graph, node: &Node| matches!(node.op, Op::Conv(conv) if conv.groups > most).then_some(Damage::Halved);
    let graph = plant("mobilenet", 5, &fault, &["conv"]);
    assert_eq!(graph.shape(graph.nodes[0].inputs[1]), [most + 1, 1, 3, 3]);
}

#[test]
fn layers_that_are_wrong_only_when_fused_stay_together() {
    let fault = |graph: &Graph, node: &Node| {
        let is_residual =
            |sum: &Node| sum.op == Op::Binary(Binary::Add) && sum.inputs.iter().all(|&id| graph.constant(id).is_none());
        (node.op == Op::Unary(Unary::Relu) && producer(graph, node).is_some_and(is_residual)).then_some(Damage::Halved)
    };
    plant("resnet", 6, &fault, &["binary", "unary"]);
}

#[test]
fn the_layers_between_two_that_matter_are_bypassed() {
    let fault = |graph: &Graph, node: &Node| {
        let mut ancestors = std::iter::successors(Some(node), |node| producer(graph, node));
        (matches!(node.op, Op::Softmax { .. }) && ancestors.any(is_strided)).then_some(Damage::Halved)
    };
    plant("mobilenet", 7, &fault, &["conv", "softmax"]);
}

#[test]
fn a_fault_that_needs_the_real_values_keeps_them() {
    for (seed, form) in [(8, "resnet"), (9, "inception")] {
        let (network, folder) = Net::new(FORMS.iter().find(|it| it.0 == form).unwrap().1, None).network();
        let input = folder.path().join("x.npz");
        board::save(&input, &[("image".into(), picture(seed))]);
        let results = board::run(&folder.path().join("m.onnx"), &input, &|_, _| None);
        let convolutions = results.iter().filter(|(name, _)| name.starts_with("conv"));
        let peaks = convolutions.map(|(name, it)| (name, it.to_f32().iter().copied().fold(0.0, f32::max)));
        let (tensor, peak) = peaks.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap();

        let fault = |_: &Graph, node: &Node| matches!(node.op, Op::Conv(_)).then_some(Damage::Saturated(0.9 * peak));
        let graph = plant(form, seed, &fault, &["conv"]);
        assert!(graph.outputs[0].name == *tensor && graph[graph.inputs[0]].name != network.inputs()[0].name);
        assert!(graph.shape(graph.outputs[0].value)[1] == 1);
    }
}

#[test]
fn sizes_shrink_through_reshapes_products_and_slices() {
    let (mut graph, ty) = (Graph::default(), |shape: &[usize]| TensorType::new(DType::F32, shape));
    let x = graph.add_input("x", ty(&[2, 50, 24])).unwrap();
    let [weights, mask] = [&[24, 32][..], &[50, 50]].map(|shape| graph.add_constant("w", seeded_tensor(&ty(shape), 1)));
    let mut add = |op: Op, inputs: &[_]| {
        graph.add_node(op.name().to_owned() + &graph.nodes.len().to_string(), op, inputs, &[]).unwrap()
    };
    let y = add(Op::MatMul { transpose_b: false }, &[x, weights]);
    let y = add(Op::Reshape { shape: vec![2, 50, 4, 8] }, &[y]);
    let y = add(Op::Transpose { order: vec![0, 2, 1, 3] }, &[y]);
    let turned = add(Op::Transpose { order: vec![0, 1, 3, 2] }, &[y]);
    let y = add(Op::MatMul { transpose_b: false }, &[y, turned]);
    let y = add(Op::Binary(Binary::Add), &[y, mask]);
    let y = add(
        Op::Slice { ranges: [(0, 2), (0, 4), (2, 40), (0, 50)].map(|it| SliceRange::new(it.0, it.1)).into() },
        &[y],
    );
    graph.add_output("y", y);

    let is_whole = |files: &Files| tenon::Network::load(&files.model).unwrap().layers().len() == 7;
    let small = reduce(&graph, seeded_tensor(&ty(&[2, 50, 24]), 2), is_whole).smallest.graph;
    assert_eq!((small.shape(x), small.shape(y)), (&[1, 3, 1][..], &[1, 1, 1, 3][..]));
}

#[test]
fn a_crop_that_leaves_only_zeros_is_not_tried() {
    let (mut graph, input) = (Graph::default(), Tensor::new(&[1, 5], vec![-1f32, -2.0, 3.0, 4.0, -5.0]).unwrap());
    let x = graph.add_input("x", input.ty().clone()).unwrap();
    let y = graph.add_node("mine", Op::Unary(Unary::Relu), &[x], &[]).unwrap();
    graph.add_output("mine", y);
    let is_mine = |files: &Files| tenon::Network::load(&files.model).unwrap().layers()[0].name == "mine";
    assert_eq!(*reduce(&graph, input, is_mine).smallest.inputs[0].to_f32(), [3.0]);
}
