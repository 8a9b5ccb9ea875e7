//! How graphs are spelled. `random_graphs` checks that the spellings give the right answers.

use std::collections::BTreeMap;
use std::sync::Arc;

use tenon_ir::{
    Custom, CustomLayer, Graph, LayerBuffers, LayerCall, LayerError, LayerId, SourceLayer, TensorType, text,
};

use super::{proto, translate};

const PICTURE: &str = "%x = input : f32[1,4,5,5]\n";

/// All the nodes, of which `%y` is the output, belong to one layer named `layer`.
fn one_layer(nodes: &str) -> Graph {
    let mut graph = text::parse(&format!("{PICTURE}{}\noutput \"y\" %y", nodes.replace('|', "\n"))).unwrap();
    graph.source.layers.push(SourceLayer { name: "layer".into(), op: "Source".into(), ..SourceLayer::default() });
    graph.nodes.iter_mut().for_each(|node| node.layers = vec![LayerId(0)]);
    graph
}

fn nodes(graph: &Graph, opset: u32) -> Vec<proto::Node> {
    translate(graph, Some(opset)).unwrap().0.graph.nodes
}

#[test]
fn operators_are_the_usual_ones_of_their_opset() {
    let batch_norm =
        "%a = const : f32[4,1,1] | %b = const : f32[4,1,1] | %m = binary(mul) %x %a | %y = binary(add) %m %b";
    let shuffle = "%p = reshape(shape:[1,2,2,1,5,5]) %x | %t = transpose(order:[0,3,4,1,5,2]) %p
                   %y = reshape(shape:[1,1,10,10]) %t";
    let nearest = "%y = resize(size:(10,10),scale:(2,2),mapping:asymmetric,filter:floor) %x";
    let layer_norm = "%y = normalize(axis:3,epsilon:0.1,centre:true) %x";
    for (written, opset, expected) in [
        (batch_norm, 13, "BatchNormalization"),
        (shuffle, 13, "DepthToSpace"),
        (nearest, 9, "Upsample"),
        (nearest, 13, "Resize"),
        (layer_norm, 17, "LayerNormalization"),
        ("%y = reduce(kind:mean,axes:[2,3]) %x", 13, "GlobalAveragePool"),
        ("%y = reshape(shape:[1,100]) %x", 13, "Flatten"),
        ("%y = softmax(axis:1) %x", 12, "Transpose Softmax Transpose"),
        ("%y = softmax(axis:1) %x", 13, "Softmax"),
        ("%y = unary(hard_swish) %x", 13, "HardSigmoid Mul"),
        ("%y = unary(hard_swish) %x", 14, "HardSwish"),
        ("%c = const 255 : f32[] | %y = binary(div) %x %c", 13, "Div"),
    ] {
        let found: Vec<_> = nodes(&one_layer(written), opset).into_iter().map(|node| node.op_type).collect();
        assert_eq!(found.join(" "), expected, "{written}");
    }
}

#[test]
fn the_node_that_computes_has_the_name_of_its_layer() {
    let nodes = nodes(&one_layer("%y = softmax(axis:1) %x"), 12);
    let names: Vec<_> = nodes.iter().map(|node| node.name.as_str()).collect();
    assert_eq!(names, ["layer/Transpose", "layer", "layer/Transpose_1"]);
    assert_eq!([&nodes[0].inputs[0], &nodes[2].outputs[0]], ["x", "y"]);
}

#[test]
fn the_last_of_several_tensors_keeps_their_name() {
    let mut graph = one_layer("%a = unary(exp) %x | %b = unary(relu) %a | %y = unary(neg) %b");
    graph.values[1..3].iter_mut().for_each(|value| value.name = "blob".into());
    let results: Vec<_> = nodes(&graph, 13).into_iter().flat_map(|node| node.outputs).collect();
    assert_eq!(results, ["blob_1", "blob", "y"]);
}

#[test]
fn an_input_of_bytes_is_cast_before_it_is_moved() {
    let operators = |last: &str| {
        let moved = "%x = input : u8[2,3]\n%t = transpose(order:[1,0]) %x";
        let graph = text::parse(&format!("{moved}\n%y = {last} %t\noutput \"y\" %y")).unwrap();
        nodes(&graph, 13).into_iter().map(|node| node.op_type).collect::<Vec<_>>()
    };
    assert_eq!(operators("cast(f32)"), ["Cast", "Transpose", "Identity"]);
    assert_eq!(operators("cast(i8)"), ["Transpose", "Cast"]);
    assert_eq!(operators("reshape(shape:[6])"), ["Transpose", "Reshape"]);
}

#[test]
fn the_opset_rises_only_if_none_was_asked_for() {
    let dilated = one_layer("%y = pool(kind:average,window:(kernel:(2,2),dilation:(2,2))) %x");
    assert_eq!([&one_layer("%y = unary(relu) %x"), &dilated].map(|graph| translate(graph, None).unwrap().1), [13, 19]);
    let error = translate(&dilated, Some(13)).unwrap_err().to_string();
    assert!(error.contains("layer `layer`") && error.contains("--opset 19"), "{error}");
}

#[test]
fn a_custom_layer_is_refused_once_and_by_name() {
    struct Twin;
    impl CustomLayer for Twin {
        fn outputs(&self, call: &LayerCall) -> Result<Vec<TensorType>, LayerError> {
            Ok(call.inputs().into())
        }

        fn run(&self, _: &LayerCall, buffers: &mut LayerBuffers<'_>) -> Result<(), LayerError> {
            buffers.output::<f32>(0)?.copy_from_slice(buffers.input(0)?);
            Ok(())
        }
    }
    let (mut graph, layer) = (one_layer("%y = unary(relu) %x"), Arc::new(Twin) as Arc<dyn CustomLayer>);
    let x = graph.inputs[0];
    let custom = Custom::new("Twin", BTreeMap::new(), vec![graph[x].ty.clone()], &layer).unwrap();
    graph.outputs[0].value = graph.add_custom("copy", custom, &[x], &[LayerId(0)]).unwrap()[0];
    let error = translate(&graph, None).unwrap_err();
    let [fault] = error.diagnostics() else { panic!("{error}") };
    assert!(fault.layer.as_deref() == Some("layer") && fault.message.ends_with("the custom layer `Twin`"), "{error}");
}
