//! The forms that a prototxt takes, and its mistakes.

use tenon_ir::Attribute;

use super::*;

fn input_shapes(graph: &Graph) -> Vec<&[usize]> {
    graph.inputs.iter().map(|&id| &graph[id].ty.shape[..]).collect()
}

fn layer_names(graph: &Graph) -> Vec<&str> {
    graph.source.layers.iter().map(|layer| layer.name.as_str()).collect()
}

#[test]
fn every_way_of_declaring_an_input() {
    let relu = layer("y = ReLU x", "");
    for declaration in [
        "input: 'x' input_dim: 1 input_dim: 3 input_dim: 4 input_dim: 4",
        "input: 'x' input_shape { dim: 1 dim: 3 dim: 4 dim: 4 }",
        "layer { type: 'Input' top: 'x' input_param: { shape: < dim: [1, 3, 4, 4] > } }",
        "layer { type: 'MemoryData' top: ['x', 'label'] memory_data_param { batch_size: 1 channels: 3 height: 4 width: 4 } }",
        "layer { type: 'DummyData' top: 'x' dummy_data_param { shape { dim: [1, 3, 4, 4] } } }",
        "layers { type: DATA top: ['x', 'label'] transform_param { crop_size: 4 mean_value: [1, 2, 3] } }",
    ] {
        assert_eq!(input_shapes(&import_alone(format!("{declaration}\n{relu}")).unwrap()), [[1, 3, 4, 4]]);
    }
    let open = format!("input: 'x'\n{relu}");
    assert_refused(import_alone(&open), &["--shape x="]);
    let options = ImportOptions { shapes: vec![(None, vec![2, 5])], ..Default::default() };
    assert_eq!(input_shapes(&import(&open, None, options).unwrap()), [[2, 5]]);
}

#[test]
fn an_array_resizes_the_network() {
    let options = ImportOptions { value_hints: vec![(None, ramp(&[2, 7]))], ..Default::default() };
    assert_eq!(
        input_shapes(&import(input("x", &[64, 3]) + &layer("y = ReLU x", ""), None, options).unwrap()),
        [[2, 7]]
    );
}

#[test]
fn text_as_other_systems_save_it() {
    let plain = format!("# caf\u{e9}\n{}{}", input("x", &[1, 2]), layer("y = ReLU x", ""));
    let wide: Vec<_> = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin: Vec<_> = plain.chars().map(|letter| letter as u8).collect();
    for bytes in [format!("\u{feff}{plain}").into(), plain.replace('\n', "\r\n").into(), wide, latin] {
        assert_eq!(layer_names(&import_alone(bytes).unwrap()), ["y"]);
    }
}

#[test]
fn a_v1_layer_is_recorded_in_todays_spelling() {
    let pool = "layers { name: 'p' type: POOLING bottom: 'x' top: 'y' pooling_param { pool: AVE kernel_size: 2 } }";
    let graph = import_alone(input("x", &[1, 1, 2, 2]) + pool).unwrap();
    let record = &graph.source.layers[0];
    assert_eq!((record.name.as_str(), record.op.as_str()), ("p", "Pooling"));
    assert_eq!(record.attributes["kernel_size"], Attribute::Int(2));
    assert_eq!(record.attributes["pool"], Attribute::Text("AVE".into()));
}

#[test]
fn a_name_means_its_latest_writer() {
    let in_place = |name: &str| {
        format!("layer {{ name: '{name}' type: 'Power' bottom: 'y' top: 'y' power_param {{ scale: 10 }} }}")
    };
    let net = input("x", &[2]) + &layer("y = AbsVal x", "") + &in_place("first") + &in_place("second");
    for (cuts, value) in [(vec![], 100.), (vec!["y".into()], 100.), (vec!["first".into()], 10.)] {
        let graph = import(&net, None, ImportOptions { outputs: cuts, ..Default::default() }).unwrap();
        assert_holds(&tenon_reference::run(&graph, &[ramp(&[2])]).unwrap()[0], &[2], &[0., value]);
    }
}

#[test]
fn only_the_deployed_layers_are_kept() {
    let net = [
        input("x", &[1, 2]),
        layer("train = ReLU x", "include { phase: TRAIN }"),
        layer("test = ReLU x", "include { phase: TEST }"),
        layer("val = ReLU x", "include { stage: 'val' }"),
        layer("deploy = ReLU x", "include { stage: 'deploy' }"),
        layer("excluded = ReLU x", "exclude { not_stage: 'val' }"),
        layer("accuracy = Accuracy x label", ""),
        layer("loss = SoftmaxWithLoss x label", ""),
    ];
    let graph = import_alone(net.concat()).unwrap();
    assert_eq!(layer_names(&graph), ["test", "deploy", "loss"]);
    let notices = graph.source.notices.join("\n");
    assert!(notices.contains("`accuracy`") && notices.contains("`loss` gives probabilities"), "{notices}");
}

#[test]
fn mistakes_are_reported_with_their_line() {
    let cases = [
        ("layer { type: 'ReLU' bottom: 'x' top: 'y'".into(), "to end the `layer` of line 2"),
        ("layer { type: 'ReLU }".into(), "no closing '"),
        ("layer { bottom: 'x' top: 'y' }".into(), "no `type`"),
        ("lyaer { }".into(), "`lyaer` is not understood"),
        ("input_dim: 1".into(), "four `input_dim`"),
        ("a {".repeat(100), "nested"),
        (layer("y = ReLU z", ""), "the bottom `z`"),
        (layer("y z = ReLU x", ""), "tops must be 1"),
        (layer("y = ReLU x", "relu_param { slope: 1 }"), "`slope` is not understood"),
        (layer("y = ReLU x", "relu_param { negative_slope: steep }"), "must be a number, not `steep`"),
        (layer("y = Softmax x", "softmax_param { axis: 1 axis: 2 }"), "given twice"),
        (layer("y = Pooling x", "pooling_param { pool: MEAN }"), "one of MAX, AVE"),
        (layer("y = Pooling x", "pooling_param { kernel_size: 2 stride: 0 }"), "at least 1"),
        (layer("y = Convolution x", "convolution_param { kernel_size: 1 }"), "`num_output` is missing"),
        (layer("y = IPlugin x", ""), "TensorRT 3"),
    ];
    for (line, cause) in cases {
        assert_refused(import_alone(input("x", &[1, 3, 4, 4]) + line.trim_end()), &["line 2", cause]);
    }
}

#[test]
fn one_error_lists_every_unsupported_layer() {
    let net = [
        input("x", &[1, 2]),
        layer("first = Python x", ""),
        layer("second = Warp first", ""),
        layer("third = Jitter x", "include { phase: TRAIN }"),
    ];
    assert_refused(import_alone(net.concat()), &["line 2", "`first`", "line 3", "`second`", "Jitter: `third`"]);
}

#[test]
fn no_extreme_number_causes_a_panic() {
    let layers = [
        layer(
            "y = Convolution x",
            "convolution_param { num_output: 2 kernel_size: 3 pad: 1 stride: 1 dilation: 1 group: 1 }",
        ),
        layer("y = Deconvolution x", "convolution_param { num_output: 2 kernel_size: 3 pad: 1 stride: 1 dilation: 1 }"),
        layer("y = Pooling x", "pooling_param { kernel_size: 2 pad: 1 stride: 2 }"),
        layer("y = InnerProduct x", "inner_product_param { num_output: 2 axis: 1 }"),
        layer("y = LRN x", "lrn_param { local_size: 3 norm_region: 1 }"),
        layer("y = Reshape x", "reshape_param { shape { dim: 2 dim: 1 } axis: 1 num_axes: 1 }"),
        layer("y z = Slice x", "slice_param { axis: 1 slice_point: 1 }"),
        layer("y = Crop x x", "crop_param { axis: 1 offset: 0 }"),
        layer("y = Scale x", "scale_param { axis: 1 num_axes: 1 }"),
        layer("y = Tile x", "tile_param { axis: 1 tiles: 2 }"),
        layer("y = ArgMax x", "argmax_param { axis: 1 top_k: 1 }"),
        layer("y = PriorBox x x", "prior_box_param { min_size: 1 aspect_ratio: 2 step: 1 }"),
    ];
    let options = ImportOptions { random_weights: true, ..Default::default() };
    for net in layers.map(|layer| input("x", &[1, 2, 4, 4]) + &layer) {
        import(&net, None, options.clone()).unwrap();
        for (at, _) in net.match_indices(|letter: char| letter.is_ascii_digit()) {
            for number in ["0", "-1", "-7", "2147483647", "9223372036854775807"] {
                if let Err(error) = import([&net[..at], number, &net[at + 1..]].concat(), None, options.clone()) {
                    assert_eq!(error.kind(), tenon_ir::ErrorKind::Input, "{error}");
                }
            }
        }
    }
}
