//! Functions, branches, custom layers, and inputs that decide shapes.

use std::sync::Arc;

use tenon_ir::{CustomLayer, LayerBuffers, LayerCall, LayerError, TensorType};

use super::*;

fn hinted(name: &str, value: Tensor) -> ImportOptions {
    ImportOptions { value_hints: vec![(Some(name.into()), value)], ..Default::default() }
}

#[test]
fn an_input_that_decides_a_shape_is_fixed_and_checked() {
    let net = Net::new(13).input("x", DType::F32, "6").input("s", DType::I64, "2");
    let net = net.node("t = Abs s", &[]).node("y = Reshape x t", &[]);
    let graph = net.import_with(&hinted("s", list(&[-2, 3]))).unwrap();
    assert_eq!(tenon_reference::run(&graph, &[ramp(&[6]), list(&[-2, 3])]).unwrap(), [ramp(&[2, 3])]);
    let error = tenon_reference::run(&graph, &[ramp(&[6]), list(&[3, 2])]).unwrap_err();
    assert_says(&error.to_string(), &["`s` was fixed at build time"]);
}

#[test]
fn a_hint_that_no_shape_needs_fixes_nothing() {
    let graph = case(13, "Neg", list(&[1]), &[]).net.import_with(&hinted("x", list(&[1]))).unwrap();
    assert_eq!(tenon_reference::run(&graph, &[list(&[5])]).unwrap(), [list(&[-5])]);
}

/// Adds a function from `x` to `y`, whose body is the nodes of `body`.
fn define(mut net: Net, name: &str, body: Net, defaults: &[(&str, Attribute)]) -> Net {
    net.0.functions.push(proto::Function {
        name: name.into(),
        inputs: vec!["x".into()],
        outputs: vec!["y".into()],
        nodes: body.0.graph.nodes,
        defaults: defaults.iter().map(attribute).collect(),
        ..Default::default()
    });
    net
}

#[test]
fn each_call_of_a_function_has_its_own_tensors_and_attributes() {
    let body = Net::new(16).node("t = Neg x", &[]).node("y = LeakyRelu t", &[("alpha", Float(0.))]);
    let body = body.last(|node| node.attributes[0].reference = "slope".into());
    let net = define(Net::new(16).input("x", DType::F32, "2"), "Bend", body, &[("slope", Float(2.))]);
    let net = net.node("t = Bend x", &[]).node("y = Bend t", &[("slope", Float(10.))]);
    assert_eq!(net.run(&[floats(&[2], &[1., -1.])]), [floats(&[2], &[2., -10.])]);
}

#[test]
fn a_recursive_function_is_refused() {
    let net = define(case(16, "Again", ramp(&[1]), &[]).net, "Again", Net::new(16).node("y = Again x", &[]), &[]);
    assert_says(&net.refusal(), &["recursive"]);
}

fn branching(net: Net) -> Net {
    let branch = |name: &str, line| {
        let graph = Some(Net::new(13).node(line, &[]).0.graph.into());
        proto::Attribute { name: name.into(), graph, ..Default::default() }
    };
    let branches = vec![branch("then_branch", "y = Neg x"), branch("else_branch", "y = Strange x")];
    net.input("x", DType::F32, "1").node("y = If c", &[]).last(|node| node.attributes = branches)
}

#[test]
fn only_the_branch_that_is_taken_is_imported() {
    let flag = |value| list(&[value]).cast(DType::Bool);
    let constant = |value| branching(Net::new(13).weight("c", &flag(value)));
    assert_eq!(constant(1).run(&[floats(&[1], &[2.])]), [floats(&[1], &[-2.])]);
    assert_says(&constant(0).refusal(), &["Strange", "not supported"]);
    let open = branching(Net::new(13).input("c", DType::Bool, "1"));
    assert_says(&open.refusal(), &["`c` is computed at run time"]);
    let graph = open.import_with(&hinted("c", flag(1))).unwrap();
    assert!(tenon_reference::run(&graph, &[flag(0), ramp(&[1])]).is_err());
}

#[test]
fn dynamically_quantised_layers_are_refused_with_a_way_out() {
    for op in ["ConvInteger", "MatMulInteger"] {
        case(13, op, ramp(&[1]), &[]).fails("quantise the model statically");
    }
}

struct Gain;

impl CustomLayer for Gain {
    fn outputs(&self, call: &LayerCall) -> Result<Vec<TensorType>, LayerError> {
        Ok(call.inputs().into())
    }

    fn run(&self, call: &LayerCall, buffers: &mut LayerBuffers<'_>) -> Result<(), LayerError> {
        let gain = call.float("gain").ok_or("it needs a gain")?;
        buffers.output::<f32>(0)?.iter_mut().zip(buffers.input::<f32>(0)?).for_each(|(y, x)| *y = gain * x);
        Ok(())
    }
}

#[test]
fn a_custom_layer_is_found_by_its_domain_and_name() {
    let net = case(13, "Gain", ramp(&[2]), &[("gain", Float(3.))]).net.last(|node| node.domain = "com.example".into());
    let mut options = ImportOptions::default();
    options.custom_layers.0.insert("com.example.Gain".into(), Arc::new(Gain));
    let graph = net.import_with(&options).unwrap();
    assert_eq!(tenon_reference::run(&graph, &[ramp(&[2])]).unwrap(), [floats(&[2], &[0., 3.])]);
}
