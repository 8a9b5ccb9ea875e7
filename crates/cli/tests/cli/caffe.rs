//! Caffe models: their weights, and an SSD's detections.

use image::{Rgb, RgbImage};
use prost::encoding::bytes;
use serde_json::Value;

use crate::onnx;
use crate::sandbox::Sandbox;

pub const SCALE: &str = "input: 'x' input_shape { dim: [1, 2] }
layer { name: 'scale' type: 'Scale' bottom: 'x' top: 'y' }";

/// Weights of 2 and 3 for `scale`. The numbers are the field tags of a caffemodel.
pub fn scale_weights() -> Vec<u8> {
    let field = |tag, content: Vec<u8>| {
        let mut encoded = Vec::new();
        bytes::encode(tag, &content, &mut encoded);
        encoded
    };
    let blob = [field(7, field(1, vec![2])), field(5, [2f32, 3.].map(f32::to_le_bytes).concat())].concat();
    field(100, [field(1, "scale".into()), field(7, blob)].concat())
}

fn with_scale() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.prototxt", SCALE);
    sandbox.write("m.caffemodel", scale_weights());
    sandbox.write_npy("x.npy", &[1, 2], &[10f32, 100.]);
    sandbox
}

#[test]
fn weights_come_from_a_second_file() {
    let sandbox = with_scale();
    assert_eq!(*sandbox.output("run m.prototxt --weights m.caffemodel --input x.npy").to_f32(), [20., 300.]);
    sandbox.succeed("build m.prototxt --weights m.caffemodel -o m.engine");
    assert_eq!(*sandbox.output("run m.engine --input x.npy").to_f32(), [20., 300.]);

    sandbox.refuse("build m.prototxt --weights m.caffemodel -o ./m.caffemodel", 2, &["reads that file"]);
    sandbox.refuse("run m.engine --weights m.caffemodel --input x.npy", 2, &["an engine holds its own"]);
    sandbox.refuse("inspect m.caffemodel", 2, &["give the prototxt as the model"]);
    sandbox.refuse("inspect m.prototxt --weights absent", 2, &["absent", "cannot be read"]);
    sandbox.write("m.onnx", onnx::relu("1x2"));
    sandbox.refuse("inspect m.onnx --weights m.caffemodel", 2, &["holds its own weights"]);
}

#[test]
fn random_weights_are_used_unasked_only_where_results_do_not_matter() {
    let sandbox = with_scale();
    let is_announced = |command: &str| sandbox.succeed(command).stderr.contains("the weights are random");
    assert!(is_announced("inspect m.prototxt") && is_announced("bench m.prototxt --seconds 0 --warmup 0"));
    assert!(!is_announced("bench m.prototxt --seconds 0 --warmup 0 --weights m.caffemodel"));
    for command in ["run m.prototxt --input x.npy", "build m.prototxt -o m.engine"] {
        sandbox.refuse(command, 2, &["--weights", "--random-weights"]);
        assert!(is_announced(&format!("{command} --random-weights")));
    }
    assert!(is_announced("run m.engine --input x.npy"));
}

#[test]
fn an_error_gives_the_file_line_and_layer() {
    let sandbox = Sandbox::new();
    sandbox.write("m.prototxt", SCALE.replace("top: 'y'", "top: 'y'\n scale_param { bias: true }"));
    sandbox.refuse("bench m.prototxt", 2, &["m.prototxt", "line 3", "`scale`", "`bias` is not understood"]);
}

/// An SSD with no weights: the 12 pixels of a grey picture of 2x6 are the scores of its two cells' six priors each.
pub fn ssd(tops: &str) -> String {
    format!(
        "input: 'data' input_shape {{ dim: [1, 1, 2, 6] }}
        layer {{ type: 'Pooling' bottom: 'data' top: 'cells' pooling_param {{ kernel_size: [2, 3] stride: [2, 3] }} }}
        layer {{ type: 'PriorBox' bottom: ['cells', 'data'] top: 'priors' prior_box_param {{
            min_size: 36 max_size: 49 aspect_ratio: [4, 9] flip: true img_w: 240 img_h: 120
            variance: [0.1, 0.1, 0.2, 0.2] }} }}
        layer {{ type: 'Tile' bottom: 'data' top: 'offsets' tile_param {{ tiles: 4 }} }}
        layer {{ type: 'Power' bottom: 'offsets' top: 'offsets' power_param {{ scale: 0 }} }}
        layer {{ type: 'DetectionOutput' bottom: ['offsets', 'data', 'priors'] top: [{tops}] detection_output_param {{
            num_classes: 1 background_label_id: -1 code_type: CENTER_SIZE keep_top_k: 20 confidence_threshold: 0.01
            nms_param {{ nms_threshold: 0.9 }} }} }}"
    )
}

#[track_caller]
fn assert_near(corners: &Value, expected: [f64; 4]) {
    assert!(
        (0..4).all(|at| (corners[at].as_f64().unwrap() - expected[at]).abs() < 1e-3),
        "{corners}, not {expected:?}"
    );
}

/// TensorRT 7.1 lost two of these six priors when it loaded an engine, and gave 0.1 0.1 0.2 0.2 for the last boxes.
#[test]
fn two_aspect_ratios_with_flip_survive_saving_and_loading() {
    let sandbox = Sandbox::new();
    sandbox.write_npy("x.npy", &[1, 1, 2, 6], &Vec::from_iter((0..12).map(|prior| 0.99 - 0.01 * prior as f32)));
    let sizes = [[36., 36.], [42., 42.], [72., 18.], [18., 72.], [108., 12.], [12., 108.]];
    for tops in ["'found'", "'found', 'keep_count'"] {
        sandbox.write("ssd.prototxt", ssd(tops));
        sandbox.succeed("build ssd.prototxt -o ssd.engine");
        for file in ["ssd.prototxt", "ssd.engine"] {
            let boxes = sandbox.json(&format!("run {file} --input x.npy --detections"))["detections"]["boxes"].take();
            assert_eq!(boxes.as_array().unwrap().len(), 12);
            for prior in 0..12 {
                let (x, [width, height]) = ([0.25, 0.75][prior / 6], sizes[prior % 6]);
                let expected = [x - width / 480., 0.5 - height / 240., x + width / 480., 0.5 + height / 240.];
                assert_near(&boxes[prior]["box"], expected);
            }
        }
    }
}

#[test]
fn detections_are_printed_and_drawn_in_the_pictures_pixels() {
    let sandbox = Sandbox::new();
    sandbox.write("ssd.prototxt", ssd("'found'"));
    sandbox.write("labels.prototxt", "item { name: 'n1' label: 0 display_name: 'otter' }");
    // The first prior scores 0.8, and the second 0.4.
    let level = |x: u32, y: u32| if y < 60 && x < 80 { [204, 102][x as usize / 40] } else { 0 };
    RgbImage::from_fn(240, 120, |x, y| Rgb([level(x, y); 3])).save(sandbox.path("in.png")).unwrap();
    let run = "run ssd.prototxt --input in.png --scale 1/255 --labels labels.prototxt";

    let boxes = sandbox.json(&format!("{run} --draw out.png"))["detections"]["boxes"].take();
    assert_eq!((boxes.as_array().unwrap().len(), &boxes[0]["label"]), (1, &"otter".into()));
    assert_near(&boxes[0]["pixels"], [42., 42., 78., 78.]);
    let drawn = image::open(sandbox.path("out.png")).unwrap().into_rgb8();
    assert_eq!(drawn.dimensions(), (240, 120));
    let is_marked = |x, y| drawn[(x, y)] != Rgb([level(x, y); 3]);
    assert!(is_marked(42, 70) && is_marked(77, 70) && is_marked(60, 77) && !is_marked(60, 70) && !is_marked(41, 70));

    assert_eq!(sandbox.succeed(&format!("{run} --threshold 0.3")).stdout.matches("otter").count(), 2);
    assert!(sandbox.succeed(&format!("{run} --threshold 0.9")).stdout.contains("No detection scores 0.9"));
    sandbox.refuse(&format!("{run} --draw in.png"), 2, &["reads that file"]);
    sandbox.refuse(&format!("{run} --draw out.txt"), 2, &["end the name with .png"]);
    sandbox.refuse(&format!("{run} --threshold 50"), 2, &["from 0 to 1"]);
    sandbox.refuse(&format!("{run} --detections --output cells"), 2, &["not rows of 7"]);
    sandbox.write_npy("x.npy", &[1, 1, 2, 6], &[0f32; 12]);
    sandbox.refuse("run ssd.prototxt --input x.npy --draw new.png", 2, &["needs a picture"]);
}
