use tenon_ir::{LayerId, OperandForm, TensorType};

use super::*;

fn start() -> Net {
    Net::new(13).input("x", DType::F32, "2,3")
}

fn shapes(shapes: &[(Option<&str>, &[usize])]) -> Vec<(Option<String>, Vec<usize>)> {
    shapes.iter().map(|(name, shape)| (name.map(String::from), shape.to_vec())).collect()
}

fn cut(names: &[&str]) -> ImportOptions {
    ImportOptions { outputs: names.iter().map(|name| name.to_string()).collect(), ..Default::default() }
}

#[test]
fn layers_are_kept_as_written_and_shape_arithmetic_folds() {
    let net = start().node("s = Shape x", &[]).node("i = Constant", &[]).value(&list(&[1, 0]));
    let net = net.node("t = Gather s i", &[("axis", Int(0))]).node("r = Reshape x t", &[]);
    let graph = net.weight("w", &ramp(&[])).node("y = Clip r _ w", &[]).last(|node| node.name = "top".into()).import();

    let source = &graph.source;
    assert_eq!((source.format.as_str(), source.producer.as_str(), source.opset), ("onnx", "test", Some(13)));
    assert_eq!(source.layers.iter().map(|layer| &layer.name).collect::<Vec<_>>(), ["s", "i", "t", "r", "top"]);
    assert_eq!(source.layers[2].attributes["axis"], Int(0));
    assert_eq!(source.layers[3].outputs[0].ty, Some(TensorType::new(DType::F32, [3, 2])));
    let forms = |layer: usize| source.layers[layer].inputs.iter().map(|input| input.form).collect::<Vec<_>>();
    assert_eq!(forms(2), [OperandForm::Folded, OperandForm::Constant]);
    assert_eq!(forms(4), [OperandForm::Tensor, OperandForm::Absent, OperandForm::Constant]);
    let nodes: Vec<_> = graph.nodes.iter().map(|node| (graph[node.output].name.as_str(), &node.layers[..])).collect();
    assert_eq!(nodes, [("r", &[LayerId(3)][..]), ("y", &[LayerId(4)])]);
}

#[test]
fn an_identity_leaves_its_input_s_name() {
    let graph = start().node("y = Identity x", &[]).import();
    assert_eq!((graph[graph.outputs[0].value].name.as_str(), graph.outputs[0].name.as_str()), ("x", "y"));
}

#[test]
fn weights_listed_as_inputs_are_constants() {
    let net = start().input("w", DType::F32, "3").weight("w", &ramp(&[3])).node("y = Add x w", &[]);
    assert_eq!(net.import().inputs.len(), 1);
}

#[test]
fn a_large_constant_is_left_to_run_time() {
    let net = Net::new(13).weight("s", &list(&[1 << 15, 1 << 15])).node("y = ConstantOfShape s", &[]);
    assert_eq!(steps(&net.import()), ["expand"]);
}

#[test]
fn a_deep_network_in_reverse_order_is_sorted() {
    const DEPTH: usize = 30_000;
    let net = start().node("y = Neg t0", &[]);
    let net = (0..DEPTH).fold(net, |net, i| net.node(&format!("t{i} = Neg t{}", i + 1), &[]));
    assert_eq!(net.node(&format!("t{DEPTH} = Neg x"), &[]).import().nodes.len(), DEPTH + 2);
}

#[test]
fn broken_graphs_are_refused() {
    assert_says(&start().node("y = Add x a", &[]).node("a = Neg y", &[]).refusal(), &["its own result"]);
    assert_says(&start().node("y = Neg z", &[]).refusal(), &["layer `y`", "nothing defines the tensor `z`"]);
    assert_says(&start().node("y = Neg x", &[]).node("y = Abs x", &[]).refusal(), &["defined twice"]);
    for opset in [6, 99] {
        assert_says(&case(opset, "Relu", ramp(&[1]), &[]).net.refusal(), &[&format!("opset {opset} ")]);
    }
}

#[test]
fn nothing_is_ignored() {
    case(13, "Relu", ramp(&[1]), &[("slope", Float(1.))]).fails("`slope` is not understood");
    case(13, "LeakyRelu", ramp(&[1]), &[("alpha", Int(1))]).fails("`alpha` must be a real number");
    case(13, "Flatten", ramp(&[1]), &[("axis", Int(0)), ("axis", Int(1))]).fails("given twice");
    case(13, "Relu", ramp(&[1]), &[]).with(ramp(&[1])).fails("the input `w0` is not understood");
    let surplus = start().node("y more = Relu x", &[]);
    surplus.import();
    assert_says(&surplus.output("more").refusal(), &["output 2 is used"]);
    let reshape = start().input("s", DType::I64, "2").node("y = Reshape x s", &[]);
    assert_says(&reshape.refusal(), &["`s` is computed at run time"]);
}

#[test]
fn all_refusals_come_at_once_and_in_groups() {
    let net = Net::new(13).input("t0", DType::F32, "n");
    let net = (0..200).fold(net, |net, i| net.node(&format!("t{} = Strange t{i}", i + 1), &[]));
    let net = net.node("a = Relu t200", &[]).node("b = Relu a", &[]).last(|node| node.domain = "com.example".into());
    let text = net.node("y = Resize b", &[("mode", text("area"))]).refusal();
    assert_says(&text, &["--shape t0=1", "200 layers: `t1`, `t2`", "and 195 more", "com.example.Relu", "`area`"]);
    assert_eq!(text.matches("error[").count(), 4, "{text}");
}

#[test]
fn a_cut_drops_what_lies_beyond_it() {
    let net = start().input("late", DType::F32, "n").node("features mask = Dropout x", &[]);
    let net = net.last(|node| node.name = "drop".into()).node("y = Strange features late", &[]);
    for names in [&["features"][..], &["drop"], &["drop", "features"]] {
        let graph = net.import_with(&cut(names)).unwrap();
        assert_eq!((graph.inputs.len(), graph.source.layers.len(), graph.outputs.len()), (1, 1, 1));
        assert_eq!(graph.outputs[0].name, "features");
    }
    assert_says(&explained(net.import_with(&cut(&["feature"])).unwrap_err()), &["nearest names are `features`"]);
}

#[test]
fn shapes_override_and_hints_fill() {
    let net = Net::new(13).input("x", DType::F32, "batch,3,-1").node("y = Relu x", &[]);
    let import = |set: &[_], hints: &[_]| {
        let options = ImportOptions { shapes: shapes(set), shape_hints: shapes(hints), ..Default::default() };
        net.import_with(&options).map(|graph| graph.shape(graph.inputs[0]).to_vec()).map_err(explained)
    };
    assert_eq!(import(&[(None, &[2, 4, 5])], &[(None, &[9, 9, 9])]).unwrap(), [2, 4, 5]);
    assert_eq!(import(&[], &[(Some("other"), &[1]), (Some("x"), &[2, 4, 5])]).unwrap(), [2, 3, 5]);
    assert_says(&import(&[], &[]).unwrap_err(), &["[batch, 3, ?]", "--shape x=1x3x224"]);
    assert_says(&import(&[], &[(None, &[7])]).unwrap_err(), &["another rank"]);
    assert_says(&import(&[(None, &[2])], &[]).unwrap_err(), &["has 3 dimensions", "inputs are: `x` [batch, 3, ?]"]);
    assert_says(&import(&[(Some("z"), &[2])], &[]).unwrap_err(), &["`z`, which is not an input"]);
    assert_says(&import(&[(None, &[1; 3]), (Some("x"), &[1; 3])], &[]).unwrap_err(), &["two shapes"]);
    assert_says(&import(&[(None, &[usize::MAX; 3])], &[]).unwrap_err(), &["more than"]);

    let unnamed = ImportOptions { shapes: shapes(&[(None, &[1, 3, 1])]), ..Default::default() };
    assert_says(&explained(net.input("z", DType::F32, "1").import_with(&unnamed).unwrap_err()), &["which input"]);
}

#[test]
fn the_suggested_shape_has_few_channels_on_the_right_side() {
    for (declared, example) in [("1,c,h,w", "1x3x224x224"), ("n,h,w,1", "1x224x224x1"), ("n,64,64,c", "1x64x64x3")] {
        let net = Net::new(13).input("x", DType::F32, declared).node("y = Relu x", &[]);
        assert_says(&net.refusal(), &[&format!("`--shape x={example}`")]);
    }
}
