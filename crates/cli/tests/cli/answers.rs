//! The answers are right, and do not depend on how they were reached.

use serde_json::json;

use crate::onnx;
use crate::sandbox::Sandbox;

const ROAD: &str = "examples/road/road.onnx";
const PICTURE: &str = "--input examples/road/road.png";

#[test]
fn the_readme_command_segments_the_road() {
    let sandbox = Sandbox::with_road();
    let run = sandbox.succeed(&format!("run {ROAD} {PICTURE} --labels examples/road/labels.txt --mask mask.png"));
    assert!(["scores", "1x5x256x512", "vehicle", "mask.png"].iter().all(|word| run.stdout.contains(word)));
    assert_eq!(run.stderr, "");

    const PALETTE: [[u8; 3]; 5] = [[0, 0, 0], [128, 0, 0], [0, 128, 0], [128, 128, 0], [0, 0, 128]];
    let mask = image::open(sandbox.path("mask.png")).unwrap().into_rgb8();
    let truth = image::open(sandbox.path("examples/road/road_truth.png")).unwrap().into_luma8();
    assert_eq!(mask.dimensions(), truth.dimensions());
    let right = mask.pixels().zip(truth.iter()).filter(|&(colour, &class)| colour.0 == PALETTE[class as usize]).count();
    assert!(right * 100 >= truth.len() * 98, "{right} of {} pixels are right", truth.len());
}

#[test]
fn engines_and_their_answers_are_the_same_at_any_thread_count() {
    let sandbox = Sandbox::with_road();
    let model = format!("{ROAD} --shape 1x3x64x128");
    let fresh = sandbox.output(&format!("run {model} {PICTURE}"));
    sandbox.succeed(&format!("build {model} -o first.engine"));
    for threads in [1, 3] {
        sandbox.succeed(&format!("build {model} -o again.engine --threads {threads}"));
        assert!(sandbox.read("first.engine") == sandbox.read("again.engine"));
        assert_eq!(sandbox.output(&format!("run first.engine {PICTURE} --threads {threads}")), fresh);
    }
}

fn classifier() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", onnx::relu("2x3"));
    sandbox.write_npy("x.npy", &[2, 3], &[1f32, 3.0, 2.0, 7.0, 7.0, 7.0]);
    sandbox.write("labels.txt", "cat\ncafé au lait\ndog\n");
    sandbox
}

#[test]
fn top_classes_are_ranked_for_each_item_of_the_batch() {
    let sandbox = classifier();
    let top = &sandbox.json("run m.onnx --input x.npy --labels labels.txt --top 2")["top"]["items"];
    let entry = |class: usize, label: &str, score: f64| json!({"class": class, "label": label, "score": score});
    assert_eq!(top[0], json!([entry(1, "café au lait", 3.0), entry(2, "dog", 2.0)]));
    assert_eq!(top[1], json!([entry(0, "cat", 7.0), entry(1, "café au lait", 7.0)]));

    let top = &sandbox.json("run m.onnx --input x.npy --softmax")["top"]["items"];
    assert_eq!(top[1][2], json!({"class": 2, "label": null, "score": 1.0 / 3.0}));
}

#[test]
fn label_files_are_read_as_editors_save_them() {
    let sandbox = classifier();
    let command = "run m.onnx --input x.npy --labels labels.txt";
    let clean = sandbox.succeed(command).stdout;
    let windows = "\u{feff}cat\r\ncafé au lait \r\ndog\r\n\r\n";
    let utf16 = |order: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(order).collect::<Vec<_>>();
    for bytes in [windows.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), "cat\rcafé au lait\rdog".into()] {
        sandbox.write("labels.txt", bytes);
        assert_eq!(sandbox.succeed(command).stdout, clean);
    }
    sandbox.write("labels.txt", b"cat\ncaf\xe9\ndog\n");
    sandbox.refuse(command, 2, &["labels.txt", "line 2 is not UTF-8"]);
    sandbox.write("labels.txt", "cat\ndog\n");
    sandbox.refuse(command, 2, &["2 labels", "3 classes"]);
}

#[test]
fn a_mask_has_the_size_of_a_stretched_picture() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", onnx::model(&[("x", "1x3x4x4")], &[("Relu", &["x"], "a"), ("Neg", &["x"], "b")]));
    image::RgbImage::from_pixel(10, 6, image::Rgb([5, 9, 1])).save(sandbox.path("p.png")).unwrap();
    sandbox.refuse("run m.onnx --input p.png --mask m.png", 2, &["--from", "`a`, `b`"]);
    for (options, class, size) in [("--from a", 1, (10, 6)), ("--from b --resize crop", 2, (4, 4))] {
        let mask = &sandbox.json(&format!("run m.onnx --input p.png --mask m.png {options}"))["mask"];
        assert_eq!(mask["classes"], json!([{"class": class, "label": null, "share": 1.0}]));
        assert_eq!(image::image_dimensions(sandbox.path("m.png")).unwrap(), size);
    }
}

#[test]
fn a_mask_reads_channels_last_and_asks_if_it_cannot_tell() {
    let sandbox = Sandbox::new();
    let left_is_red = |x, _| image::Rgb(if x < 2 { [9, 1, 1] } else { [1, 1, 9] });
    image::RgbImage::from_fn(8, 4, left_is_red).save(sandbox.path("p.png")).unwrap();
    sandbox.write("m.onnx", onnx::relu("1x4x8x3"));
    let shares = |arguments: &str| {
        let classes = sandbox.json(&format!("run {arguments} --mask m.png"))["mask"]["classes"].clone();
        json!(classes.as_array().unwrap().iter().map(|own| [&own["class"], &own["share"]]).collect::<Vec<_>>())
    };
    assert_eq!(shares("m.onnx --input p.png"), json!([[0, 0.25], [2, 0.75]]));
    assert_eq!(image::open(sandbox.path("m.png")).unwrap().into_rgb8().get_pixel(2, 3).0, [0, 128, 0]);
    let compared = &sandbox.json("eval m.onnx --data p.png")["results"][1]["outputs"][0];
    assert_eq!(compared["classes"], json!([{"class": 0, "iou": 1.0}, {"class": 2, "iou": 1.0}]));

    sandbox.write("cube.onnx", onnx::relu("1x2x2x2"));
    sandbox.write_npy("x.npy", &[1, 2, 2, 2], &[1f32, 0., 1., 0., 3., 2., 3., 2.]);
    sandbox.refuse("run cube.onnx --input x.npy --mask m.png", 2, &["1x2x2x2", "--mask-channels"]);
    assert_eq!(shares("cube.onnx --input x.npy --mask-channels first"), json!([[1, 1.0]]));
    assert_eq!(shares("cube.onnx --input x.npy --mask-channels last"), json!([[0, 1.0]]));
}

#[test]
fn fp16_warns_of_inputs_far_beyond_those_it_was_checked_on() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", onnx::relu("2"));
    for (value, precision, warns) in [(-300f32, "fp16", true), (3.0, "fp16", false), (300.0, "fp32", false)] {
        sandbox.write_npy("x.npy", &[2], &[1.0, value]);
        let stderr = sandbox.succeed(&format!("run m.onnx --input x.npy --precision {precision}")).stderr;
        assert_eq!(stderr.contains("`x` reaches 300"), warns, "{stderr}");
    }
}
