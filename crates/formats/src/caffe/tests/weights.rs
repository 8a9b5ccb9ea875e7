//! Stored weights in their several forms, and random ones.

use super::*;

fn dense() -> String {
    input("x", &[1, 3]) + &layer("y = InnerProduct x", "inner_product_param { num_output: 2 bias_term: false }")
}

fn load(caffemodel: &[u8]) -> Result<Graph> {
    import(dense(), Some(caffemodel), ImportOptions::default())
}

#[test]
fn old_blobs_have_four_dimensions_and_may_hold_doubles() {
    let header = proto::BlobHeader { num: Some(1), channels: Some(1), height: Some(2), width: Some(3), shape: None };
    let numbers = proto::Numbers { floats: Vec::new(), doubles: vec![0., 1., 2., 3., 4., 5.] };
    let blobs = vec![[header.encode_to_vec(), numbers.encode_to_vec()].concat().into()];
    let net = proto::Net { v1_layers: vec![proto::V1Layer { name: "y".into(), blobs }], layers: Vec::new() };
    let graph = load(&net.encode_to_vec()).unwrap();
    assert_holds(&tenon_reference::run(&graph, &[ramp(&[1, 3])]).unwrap()[0], &[1, 2], &[5., 14.]);
}

#[test]
fn weights_that_do_not_suit_are_refused() {
    let whole = caffemodel(&[ramp(&[2, 3])]);
    assert_refused(load(&caffemodel(&[ramp(&[3, 2])])), &["line 2", "is 3x2, but the layer needs 2x3"]);
    assert_refused(load(&caffemodel(&[ramp(&[2, 3]), ramp(&[2])])), &["is 2, but the prototxt needs 1"]);
    assert_refused(load(&caffemodel(&[])), &["`y`", "no weights for a layer of this name"]);
    (0..whole.len()).for_each(|length| assert_refused(load(&whole[..length]), &["not a whole caffemodel"]));
    assert_refused(import_alone(&whole), &["not its structure", "--weights"]);
    assert_refused(import_alone(dense()), &["--weights", "--random-weights"]);
}

#[test]
fn random_weights_repeat_are_announced_and_suit_fp16() {
    let mut net = input("x0", &[1, 8, 4, 4]);
    for block in 0..16 {
        let window = "convolution_param { num_output: 8 kernel_size: 3 pad: 1 }";
        net += &layer(&format!("c{block} = Convolution x{block}"), window);
        net += &layer(&format!("n{block} = BatchNorm c{block}"), "");
        net += &layer(&format!("s{block} = Eltwise x{block} n{block}"), "");
        net += &layer(&format!("x{} = ReLU s{block}", block + 1), "");
    }
    let run = || {
        let graph = import(&net, None, ImportOptions { random_weights: true, ..Default::default() }).unwrap();
        assert!(graph.source.notices[0].contains("the weights are random"));
        tenon_reference::run(&graph, &[ramp(&[1, 8, 4, 4])]).unwrap()[0].to_f32().into_owned()
    };
    let values = run();
    assert_eq!(values, run());
    assert!((1.0..65504.0).contains(&values.into_iter().fold(0.0, f32::max)));
}

#[test]
fn weights_that_would_go_to_the_wrong_place_are_refused() {
    let load = |net: String, shape: &[usize]| import(net, Some(&caffemodel(&[ramp(shape)])), ImportOptions::default());
    let row = "convolution_param { num_output: 1 kernel_h: 1 kernel_w: 3 bias_term: false }";
    let conv = input("x", &[1, 1, 3, 3]) + &layer("y = Convolution x", row);
    assert_refused(load(conv, &[1, 1, 3, 1]), &["the kernel is 1x3, but the weights are for 3x1"]);
    let twice = input("x", &[1, 2]) + &layer("y = Scale x", "") + &layer("y = Scale y", "");
    assert_refused(load(twice, &[2]), &["line 3", "the same name"]);
}
