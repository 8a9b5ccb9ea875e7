//! Files as people really save, name and download them give the clean file's result, or an error with the cause.

use std::fs;

use image::codecs::jpeg::JpegEncoder;
use image::{GrayImage, ImageEncoder, Luma};
use tenon::Tensor;

use crate::caffe::{SCALE, scale_weights};
use crate::onnx;
use crate::sandbox::Sandbox;

fn with_models() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", onnx::relu("1x2"));
    sandbox.write("m.prototxt", SCALE);
    sandbox.write("m.caffemodel", scale_weights());
    sandbox.write_npy("x.npy", &[1, 2], &[10f32, 100.]);
    sandbox
}

/// As Notepad, PowerShell and old Macs save it.
fn saved_forms(text: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let wide = [u16::to_le_bytes, u16::to_be_bytes].map(|bytes| windows.encode_utf16().flat_map(bytes).collect());
    let narrow = [windows, text.replace('\n', "\r"), text.replace('\n', " \n") + "\n\n", text.trim_end().into()];
    narrow.map(String::into_bytes).into_iter().chain(wide).collect()
}

#[test]
fn every_kind_of_text_reads_the_same_from_any_editor() {
    let sandbox = with_models();
    sandbox.succeed("calibrate m.onnx --data x.npy -o m.cache");
    sandbox.succeed("calibrate m.onnx --data x.npy -o table.json");
    sandbox.succeed("trtexec --onnx=m.onnx --loadInputs=x:x.npy --exportOutput=dump.json --duration=0 --warmUp=0");
    sandbox.write("names.txt", "cat\ncafé au lait\n");
    sandbox.write("map.txt", "item {\n name: 'cat'\n label: 0\n}\nitem {\n name: 'dog'\n label: 1\n}\n");
    sandbox.write("truth.txt", "other.npy 0\nx.npy 1\n");
    for (file, command) in [
        ("m.prototxt", "run m.prototxt --weights m.caffemodel --input x.npy"),
        ("m.cache", "inspect m.cache --layers"),
        ("table.json", "inspect table.json --layers"),
        ("dump.json", "compare m.onnx --input x.npy --against dump.json"),
        ("names.txt", "run m.onnx --input x.npy --labels names.txt"),
        ("map.txt", "run m.onnx --input x.npy --labels map.txt"),
        ("truth.txt", "eval m.onnx --data x.npy --truth truth.txt"),
    ] {
        let (text, expected) = (String::from_utf8(sandbox.read(file)).unwrap(), sandbox.succeed(command).stdout);
        for (form, bytes) in saved_forms(&text).into_iter().enumerate() {
            sandbox.write(file, bytes);
            assert_eq!(sandbox.succeed(command).stdout, expected, "{file}, form {form}");
        }
    }
}

#[test]
fn numbers_written_as_text_are_never_taken_for_raw_ones() {
    let sandbox = with_models();
    let commands = [
        "run m.onnx --input ",
        "compare m.onnx --input x.npy --against ",
        "trtexec --onnx=m.onnx --duration=0 --warmUp=0 --loadInputs=x:",
    ];
    for command in commands {
        // The first form has the size of the two floats.
        for bytes in [b"0.5,0.2\n".to_vec()].into_iter().chain(saved_forms("0.5\n0.2\n")) {
            sandbox.write("x.CSV", bytes);
            let finished = sandbox.run(&format!("{command}x.CSV"));
            let said = finished.stdout + &finished.stderr;
            assert!(finished.status == Some(2) && said.contains("x.CSV: this is text"), "{command}: {said}");
        }
        sandbox.write("raw.txt", [10f32, 100.].map(f32::to_le_bytes).concat());
        sandbox.succeed(&format!("{command}raw.txt"));
    }
}

#[test]
fn a_list_of_classes_may_come_from_a_spreadsheet_or_from_windows() {
    let sandbox = with_models();
    fs::create_dir_all(sandbox.path("data/cats")).unwrap();
    sandbox.write("data/cats/no 1.npy", sandbox.read("x.npy"));
    for row in ["cats/no 1.npy;1", "\"cats/no 1.npy\",\"1\"", ",,\n,cats/no 1.npy,1,", ".\\cats\\no 1.npy\t1"] {
        sandbox.write("truth.csv", row);
        assert_eq!(sandbox.json("eval m.onnx --data data --truth truth.csv")["results"][0]["top1"], 1, "{row}");
    }
    sandbox.write("truth.csv", "file,class\ncats/no 1.npy,1");
    sandbox.refuse("eval m.onnx --data data --truth truth.csv", 2, &["line 1 does not end in a class number"]);
}

#[test]
fn names_may_have_spaces_and_capitals() {
    let sandbox = with_models();
    fs::create_dir_all(sandbox.path("My Files/Board Run")).unwrap();
    sandbox.write("My Files/NET 1.PROTOTXT", SCALE);
    sandbox.write("My Files/NET 1.CAFFEMODEL", scale_weights());
    sandbox.write("My Files/X 1.NPY", sandbox.read("x.npy"));
    sandbox.write_npy("My Files/Board Run/y.NPY", &[1, 2], &[20f32, 300.]);
    sandbox.write("My Files/Board Run/._y.NPY", "what macOS leaves");
    // A `+` stands for a space within an argument.
    for line in [
        "convert NET+1.PROTOTXT --weights NET+1.CAFFEMODEL -o NET+2.ONNX",
        "calibrate NET+2.ONNX --data X+1.NPY -o SCALES+1.JSON",
        "build NET+2.ONNX -o NET+2.ENGINE",
        "run NET+2.ENGINE --input X+1.NPY --save OUT+1.NPZ",
        "compare NET+2.ONNX --input x=X+1.NPY --against OUT+1.NPZ --report PAGE+1.HTML",
        "compare NET+2.ONNX --input X+1.NPY --against Board+Run",
        "fit NET+2.ONNX --target orin -o NET+3.ONNX",
        "trtexec --onnx=NET+2.ONNX --int8 --calib=SCALES+1.JSON --loadInputs=x:X+1.NPY --duration=0 --warmUp=0",
    ] {
        let (name, rest) = line.split_once(' ').unwrap();
        let mut command = sandbox.command(name);
        command.args(rest.split(' ').map(|word| word.replace('+', " "))).current_dir(sandbox.path("My Files"));
        let output = command.output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    }
    assert_eq!(*sandbox.output("run m.prototxt --weights m.caffemodel --input x.npy").to_f32(), [20., 300.]);
    assert_eq!(sandbox.read("My Files/OUT 1.NPZ"), sandbox.read("out.npz"));
    assert!(sandbox.read("My Files/SCALES 1.JSON").starts_with(b"{"));
}

#[test]
fn a_photograph_taken_sideways_is_turned_upright() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", onnx::relu("1x1xHxW"));
    let mut bytes = Vec::new();
    let mut encoder = JpegEncoder::new_with_quality(&mut bytes, 100);
    // A TIFF header and one entry: orientation 6, a quarter turn clockwise.
    encoder.set_exif_metadata(b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0".into()).unwrap();
    encoder.encode_image(&GrayImage::from_fn(16, 8, |x, _| Luma([if x < 8 { 40 } else { 200 }]))).unwrap();
    sandbox.write("IMG_1.JPG", bytes);
    let upright = Tensor::new(&[1, 1, 16, 8], [[40f32; 64], [200.; 64]].concat()).unwrap();
    assert_eq!(sandbox.output("run m.onnx --input IMG_1.JPG"), upright);
}

#[test]
fn float64_arrays_are_rounded_to_the_inputs_type() {
    let sandbox = with_models();
    sandbox.write_npy("single.npy", &[1, 2], &[0.1f32, 3.]);
    sandbox.write_npy("double.npy", &[1, 2], &[0.1f64, 3.]);
    for (command, result) in [
        ("run m.onnx --save out.npz --input ", "out.npz"),
        ("calibrate m.onnx -o m.cache --data ", "m.cache"),
        ("trtexec --onnx=m.onnx --duration=0 --warmUp=0 --exportOutput=dump.json --loadInputs=x:", "dump.json"),
    ] {
        let [single, double] = ["single.npy", "double.npy"].map(|file| {
            sandbox.succeed(&format!("{command}{file}"));
            sandbox.read(result)
        });
        assert_eq!(single, double, "{command}");
    }
    assert_eq!(sandbox.output("run m.onnx --input double.npy"), Tensor::new(&[1, 2], vec![0.1f32, 3.]).unwrap());
    sandbox.write_npy("huge.npy", &[1, 2], &[1e300f64, 3.]);
    assert!(sandbox.succeed("run m.onnx --input huge.npy").stderr.contains("1 of the values for `x` are beyond f32"));
}

#[test]
fn a_failed_download_is_explained_wherever_it_is_given() {
    let pointer = format!("version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 12345\n", "0".repeat(64));
    let page = "\n\n<!DOCTYPE html>\n<html lang=\"en\"><title>net.onnx</title></html>";
    for (contents, cause) in [(pointer.as_str(), "Git LFS pointer"), (page, "web page")] {
        let sandbox = with_models();
        sandbox.write("outer.onnx", onnx::with_external_weights("got"));
        fs::create_dir(sandbox.path("data")).unwrap();
        ["got", "data/got.jpg"].into_iter().for_each(|name| sandbox.write(name, contents));
        for command in [
            "inspect got",
            "build got -o e",
            "build outer.onnx -o e",
            "build m.prototxt --weights got -o e",
            "build m.onnx --calibration got -o e",
            "build m.onnx --timing-cache got -o e",
            "run got --input x.npy",
            "run m.onnx --input got",
            "run m.onnx --input x.npy --labels got",
            "calibrate m.onnx --data data -o c",
            "check m.onnx --target orin --log got",
            "compare m.onnx --input x.npy --against got",
        ] {
            sandbox.refuse(command, 2, &["got", cause]);
        }
        for command in ["trtexec --onnx=got", "trtexec --loadEngine=got", "trtexec --onnx=m.onnx --loadInputs=x:got"] {
            let refused = sandbox.run(command);
            assert!(refused.status == Some(2) && refused.stderr.contains(cause), "{command}: {}", refused.stderr);
        }
        // Under a name that promises no sample, it is only one more stray file.
        fs::rename(sandbox.path("data/got.jpg"), sandbox.path("data/index.html")).unwrap();
        assert!(sandbox.succeed("calibrate m.onnx --data data x.npy -o c").stderr.contains("left out"));
    }
}

/// An archive with one entry, renamed in its header and in the directory.
fn zip_of(sandbox: &Sandbox, entry: &[u8; 12]) -> Vec<u8> {
    let array = Tensor::new(&[1], vec![0u8]).unwrap();
    tenon_formats::tensors::write_npz(&sandbox.path("archive"), &[("01234567", &array)]).unwrap();
    let mut bytes = sandbox.read("archive");
    while let Some(at) = bytes.windows(entry.len()).position(|name| name == b"01234567.npy") {
        bytes[at..][..entry.len()].copy_from_slice(entry);
    }
    bytes
}

#[test]
fn the_files_of_other_frameworks_are_named() {
    let sandbox = with_models();
    let old_checkpoint = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19\x2e";
    for (bytes, cause) in [
        (&zip_of(&sandbox, b"net/data.pkl")[..], "PyTorch"),
        (old_checkpoint, "PyTorch"),
        (&zip_of(&sandbox, b"a/model.onnx"), "unpack it"),
        (b"\x1f\x8b\x08\0\0\0\0\0", "unpack it"),
        // Its first byte is also that of an ONNX file.
        (b"\x08\x01\0\0\0\0\0\0{\"__metadata__\"", "safetensors"),
        (b"\x93NUMPY\x01\x00", "NumPy"),
        (b"\x1c\0\0\0TFL3\x14\0", "TensorFlow Lite"),
        (b"\x89HDF\r\n\x1a\n", "Keras"),
    ] {
        sandbox.write("got", bytes);
        for command in ["inspect got", "build got -o e", "build m.prototxt --weights got -o e"] {
            sandbox.refuse(command, 2, &["got", cause]);
        }
        if cause == "PyTorch" {
            sandbox.refuse("run m.onnx --input got", 2, &["PyTorch", "numpy.save"]);
        }
    }
}

#[test]
fn a_prototxt_and_its_weights_are_told_apart() {
    let sandbox = with_models();
    for command in ["inspect", "build -o e", "run --input x.npy", "check --target orin", "scrub -o s.caffemodel"] {
        let swapped = format!("{command} m.caffemodel --weights m.prototxt");
        sandbox.refuse(&swapped, 2, &["m.caffemodel", "give the prototxt as the model"]);
    }
    sandbox.refuse("build m.prototxt --weights m.prototxt -o e", 2, &["this is a prototxt", ".caffemodel"]);
    let swapped = sandbox.run("trtexec --deploy=m.caffemodel --model=m.prototxt");
    assert!(swapped.status == Some(2) && swapped.stderr.contains("weights, not its structure"), "{}", swapped.stderr);
}

#[test]
fn a_scale_that_leaves_bytes_few_levels_is_warned_of() {
    let sandbox = Sandbox::with_road();
    const UINT8: u64 = 2;
    sandbox.write("m.onnx", crate::onnx::typed_model(UINT8, &[("x", "1x3x4x4")], &[("Identity", &["x"], "y")]));
    let warnings = |options| sandbox.succeed(&format!("run m.onnx --input examples/road/road.png {options}")).stderr;
    assert!(warnings("--scale 1/255").contains("only 2 of a picture's 256 levels"));
    assert!(!warnings("--bgr").contains("levels"));
}
