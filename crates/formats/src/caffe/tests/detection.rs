//! SSD's priors and detections.

use tenon_ir::DType;

use super::*;

fn priors(fields: &str, cells: [usize; 2]) -> Graph {
    let inputs = input("map", &[1, 1, cells[0], cells[1]]) + &input("image", &[1, 3, 100, 200]);
    import_alone(inputs + &layer("y = PriorBox map image", &format!("prior_box_param {{ {fields} }}"))).unwrap()
}

fn constant_output(graph: &Graph) -> &Tensor {
    graph[graph.outputs[0].value].constant.as_ref().expect("priors are constants")
}

#[test]
fn two_aspect_ratios_with_flip_give_six_priors_a_cell() {
    let graph = priors("min_size: 36 max_size: 49 aspect_ratio: [4, 9] variance: [0.1, 0.1, 0.2, 0.2]", [1, 2]);
    let sizes = [[36., 36.], [42., 42.], [72., 18.], [18., 72.], [108., 12.], [12., 108.]];
    let corners =
        |x: f32| sizes.map(|[w, h]| [(x - w / 2.) / 200., 0.5 - h / 200., (x + w / 2.) / 200., 0.5 + h / 200.]);
    let expected = [corners(50.).concat(), corners(150.).concat(), [0.1, 0.1, 0.2, 0.2].repeat(12)].concat();
    assert_holds(constant_output(&graph), &[1, 2, 48], &expected);
}

#[test]
fn priors_follow_the_stated_step_offset_and_image() {
    let fields = "min_size: 20 aspect_ratio: [1, 4, 4] flip: false clip: true step: 8 offset: 1 img_size: 40";
    let expected = [[0., 0., 0.45, 0.45], [0., 0.075, 0.7, 0.325], [0.1; 4], [0.1; 4]].concat();
    assert_holds(constant_output(&priors(fields, [1, 1])), &[1, 2, 8], &expected);
}

#[test]
fn the_sizes_of_priors_lose_their_fractions() {
    let expected = [[0.41, 0.32, 0.59, 0.68], [0.395, 0.29, 0.605, 0.71], [0.1; 4], [0.1; 4]].concat();
    assert_holds(constant_output(&priors("min_size: 36.84 max_size: 49.8", [1, 1])), &[1, 2, 8], &expected);
}

/// The first two overlap by 0.6, and the third reaches beyond the picture.
const PRIORS: [[f32; 4]; 3] = [[0., 0., 0.4, 0.4], [0.1, 0., 0.5, 0.4], [0.6, 0.6, 1.2, 1.]];
/// For each prior: the background, class 1 and class 2.
const SCORES: [f32; 9] = [0.99, 0.7, 0.9, 0.99, 0.8, 0.1, 0.99, 0.25, 0.3];

fn detect(tops: &str, fields: &str, offsets: &[f32], scores: &[f32]) -> Vec<Tensor> {
    let images = scores.len() / 9;
    let inputs = [
        floats(&[images, offsets.len() / images], offsets),
        floats(&[images, 9], scores),
        floats(&[1, 2, 12], &[PRIORS.concat(), [0.1, 0.1, 0.2, 0.2].repeat(3)].concat()),
    ];
    let fields = format!("detection_output_param {{ num_classes: 3 confidence_threshold: 0.25 {fields} }}");
    run(&layer(&format!("{tops} = DetectionOutput a b c"), &fields), &inputs, &[])
}

fn row(head: [f32; 3], corners: [f32; 4]) -> Vec<f32> {
    [&head[..], &corners].concat()
}

#[test]
fn caffes_form_is_trimmed_and_grouped_by_class() {
    let rows = [row([0., 1., 0.8], PRIORS[1]), row([0., 2., 0.9], PRIORS[0]), row([0., 2., 0.3], PRIORS[2])];
    let found = |fields| detect("y", fields, &[0.; 12], &SCORES).remove(0);
    assert_holds(&found(""), &[1, 1, 3, 7], &rows.concat());
    assert_holds(&found("keep_top_k: 2"), &[1, 1, 2, 7], &rows[..2].concat());
    assert_holds(&found("nms_param { top_k: 1 }"), &[1, 1, 2, 7], &rows[..2].concat());
    assert_eq!(found("nms_param { nms_threshold: 0.7 }").shape(), [1, 1, 4, 7]);
    assert_eq!(found("background_label_id: -1").shape(), [1, 1, 5, 7]);
    assert_eq!(detect("y", "", &[0.; 12], &[0.; 9])[0].shape(), [1, 1, 0, 7]);
}

#[test]
fn tensorrts_form_is_sorted_clamped_and_padded() {
    let outputs = detect("y keep_count", "keep_top_k: 4", &[0.; 24], &[[0.; 9], SCORES].concat());
    let blank = |image| row([image, -1., 0.], [0.; 4]);
    let found = [row([1., 2., 0.9], PRIORS[0]), row([1., 1., 0.8], PRIORS[1]), row([1., 2., 0.3], [0.6, 0.6, 1., 1.])];
    assert_holds(&outputs[0], &[2, 1, 4, 7], &[blank(0.).repeat(4), found.concat(), blank(1.)].concat());
    assert_eq!(outputs[1].dtype(), DType::I32);
    assert_holds(&outputs[1], &[2, 1, 1, 1], &[0., 3.]);
}

#[test]
fn each_coding_of_boxes() {
    let only_first = [0., 0., 0.9, 0., 0., 0., 0., 0., 0.];
    let check = |fields: &str, offsets: &[f32], count: usize, corners: [f32; 4]| {
        let mut offsets = offsets.to_vec();
        offsets.resize(count, 0.);
        assert_holds(&detect("y", fields, &offsets, &only_first)[0], &[1, 1, 1, 7], &row([0., 2., 0.9], corners));
    };
    check("code_type: CORNER", &[1., 2., 1., 2.], 12, [0.1, 0.2, 0.6, 0.8]);
    check("code_type: CORNER_SIZE", &[1., 2., 1., 2.], 12, [0.04, 0.08, 0.48, 0.56]);
    check("code_type: CENTER_SIZE", &[5., 10., 5. * 2f32.ln(), 0.], 12, [0., 0.4, 0.8, 0.8]);
    check("variance_encoded_in_target: true", &[0.1; 4], 12, [0.1, 0.1, 0.5, 0.5]);
    check("share_location: false", &[9., 9., 9., 9., 9., 9., 9., 9., 1., 2., 1., 2.], 36, [0.1, 0.2, 0.6, 0.8]);
}

#[test]
fn a_wrong_count_of_classes_is_explained() {
    let inputs = input("a", &[1, 12]) + &input("b", &[1, 9]) + &input("c", &[1, 2, 12]);
    let net = inputs + &layer("y = DetectionOutput a b c", "detection_output_param { num_classes: 21 }");
    assert_refused(import_alone(net), &["line 4", "21 classes and 3 priors", "num_classes"]);
}

#[test]
fn label_maps_are_read_by_label() {
    let names = |text: &str| crate::label_map(text.as_bytes()).map(|names| names.map_err(|error| error.to_string()));
    let map = "item { name: 'n1' label: 1 display_name: 'cat' }\nitem { name: 'none' label: 0 }";
    assert_eq!(names(map), Some(Ok(vec!["none".into(), "cat".into()])));
    assert!(names("item { name: 'cat' label: 1 }").unwrap().unwrap_err().contains("`label` 0"));
    assert_eq!(names("item\nother"), None);
}

#[test]
fn a_box_whose_corners_have_crossed_suppresses_nothing() {
    let (mut offsets, scores) = ([0.; 12], [0., 0.9, 0., 0., 0.8, 0., 0., 0., 0.]);
    (offsets[0], offsets[2]) = (4., -2.);
    let rows = [row([0., 1., 0.9], [0.4, 0., 0., 0.4]), row([0., 1., 0.8], PRIORS[1])];
    assert_holds(&detect("y", "", &offsets, &scores)[0], &[1, 1, 2, 7], &rows.concat());
}

#[test]
fn both_forms_are_read_back_from_onnx() {
    let priors = floats(&[1, 2, 12], &[PRIORS.concat(), [0.1; 12].into()].concat());
    let declared = input("a", &[2, 12]) + &input("b", &[2, 9]) + &input("c", &[1, 2, 12]);
    for (tops, limits) in [("y", ""), ("y", "keep_top_k: 2 nms_param { top_k: 2 }"), ("y count", "keep_top_k: 4")] {
        let fields = format!("detection_output_param {{ num_classes: 3 confidence_threshold: 0.25 {limits} }}");
        let graph =
            import_alone(declared.clone() + &layer(&format!("{tops} = DetectionOutput a b c"), &fields)).unwrap();
        let read = crate::OnnxFile::new(&graph, None).unwrap().read().unwrap();
        for scores in [[[0.; 9], SCORES], [SCORES; 2], [[0.; 9]; 2]] {
            let inputs = [floats(&[2, 12], &[0.; 24]), floats(&[2, 9], &scores.concat()), priors.clone()];
            let [found, expected] = [&read, &graph].map(|graph| tenon_reference::run(graph, &inputs).unwrap());
            assert_eq!(found, expected, "{tops} {limits}");
        }
    }
}
