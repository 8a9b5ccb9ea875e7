//! Every kind of input file reaches the right input with the right values.

use tenon::Tensor;
use tenon_formats::tensors::write_npz;

use crate::onnx;
use crate::sandbox::Sandbox;

fn row(values: [f32; 2]) -> Tensor {
    Tensor::new(&[1, 2], values.into()).unwrap()
}

#[test]
fn a_single_input_needs_no_name() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", onnx::relu("1x2"));
    let x = row([-1.0, 2.0]);
    sandbox.write_npy("lr=0.1.npy", &[1, 2], &x.to_f32());
    sandbox.write("x.bin", x.bytes());
    write_npz(&sandbox.path("x.npz"), &[("arr_0", &x)]).unwrap();
    for input in ["lr=0.1.npy", "x=lr=0.1.npy", "x.bin", "x.npz", "x=x.npz"] {
        assert_eq!(sandbox.output(&format!("run m.onnx --input {input}")), row([0.0, 2.0]), "{input}");
    }
}

#[test]
fn several_inputs_are_found_by_name() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", onnx::model(&[("a:0", "Nx2"), ("a:0=b", "Nx2")], &[("Sub", &["a:0", "a:0=b"], "y")]));
    sandbox.write_npy("a.npy", &[1, 2], &[5f32, 7.0]);
    write_npz(&sandbox.path("both.npz"), &[("a:0=b", &row([1.0, 2.0])), ("a:0", &row([5.0, 7.0]))]).unwrap();
    sandbox.succeed("build m.onnx -o m.engine --shape a:0=1x2 --shape a:0=b=1x2");
    for file in ["m.onnx", "m.engine"] {
        for inputs in ["both.npz", "a:0=b=both.npz --input a:0=a.npy"] {
            assert_eq!(sandbox.output(&format!("run {file} --input {inputs}")), row([4.0, 5.0]));
        }
        sandbox.refuse(&format!("run {file} --input both.npz --input a:0=a.npy"), 2, &["`a:0` is given twice"]);
    }
    sandbox.refuse("run m.engine --input a.npy", 2, &["2 inputs", "NAME=FILE"]);
    sandbox.refuse("run m.engine --input c=a.npy", 2, &["no input named `c`", "`a:0`, `a:0=b`"]);
    sandbox.refuse("run m.engine --input a:0=a.npy", 2, &["nothing is given for the input `a:0=b`"]);
}

#[test]
fn a_picture_is_preprocessed_and_settles_open_dimensions() {
    let sandbox = Sandbox::new();
    image::RgbImage::from_pixel(5, 4, image::Rgb([10, 20, 30])).save(sandbox.path("p.png")).unwrap();
    sandbox.write("nchw.onnx", onnx::relu("Nx3xHxW"));
    assert_eq!(sandbox.output("run nchw.onnx --input p.png").shape(), [1, 3, 4, 5]);
    assert_eq!(sandbox.output("run nchw.onnx --input p.png --shape 1x3x8x8").shape(), [1, 3, 8, 8]);

    sandbox.write("nhwc.onnx", onnx::relu("1xHxWx3"));
    let output = sandbox.output("run nhwc.onnx --input p.png --bgr --mean -2,4,6 --scale 1/4");
    assert_eq!((output.shape(), &output.to_f32()[..3]), (&[1, 4, 5, 3][..], &[8.0, 4.0, 1.0][..]));
}
