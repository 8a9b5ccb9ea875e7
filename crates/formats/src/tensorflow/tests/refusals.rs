//! What cannot be imported is refused with its layer and its cause.

use super::{files, frozen, try_import, try_run};
use crate::ImportOptions;

#[track_caller]
fn check(file: Vec<u8>, words: &[&str]) {
    let error = try_import(file, &ImportOptions::default()).unwrap_err().to_string();
    assert!(words.iter().all(|word| error.contains(word)), "{words:?} are not all in: {error}");
}

#[test]
fn faulty_layers_are_named() {
    for (layer, cause) in [
        ("RandomUniform x", "dropout on"),
        ("VariableV2; z = Add x y", "not frozen"),
        ("Relu x colour=red", "`colour` is not understood"),
        ("Relu x x", "takes 1 inputs"),
        ("Add x", "input 2 is missing"),
        ("Relu absent", "no node is named `absent`"),
        ("Add x z; z = Relu y; out = Relu y", "loops"),
        ("Relu x:1", "`x:1`"),
        ("Reshape x x", "known at build time"),
        ("Reshape x [5,-1]", "cannot be reshaped"),
        ("Switch x x; z = Relu y", "condition"),
        ("MaxPool x ksize=[1,1,1,2] padding=VALID", "only over height and width"),
        ("MaxPool x ksize=[1,0,1,1] padding=VALID", "at least 1"),
        ("ScatterNd [1] x [1,1,4,4,3]", "an index is outside"),
        ("DepthToSpace x block_size=2", "3 channels"),
        ("Slice x [0,0,0,2] [1,1,1,2]", "Slice"),
    ] {
        check(files::graphdef(&format!("x = input 1x4x4x3; y = {layer}")), &["layer `y`", cause]);
    }
}

#[test]
fn all_unknown_operators_are_listed_at_once() {
    check(files::graphdef("x = input 2; a = Zeta x; b = Lgamma a"), &["`a`: Zeta", "`b`: Lgamma"]);
    check(files::uff("x = input 2; nms = _NMS_TRT x"), &["`nms`: _NMS_TRT", "plugin"]);
}

#[test]
fn a_model_can_be_cut_before_what_is_unsupported() {
    let options = ImportOptions { outputs: vec!["a:0".into()], ..ImportOptions::default() };
    let graph = try_import(files::graphdef("x = input 2; a = Neg x; b = Zeta a"), &options).unwrap();
    assert_eq!(*try_run(&graph).unwrap()[0].to_f32(), [0.0, -1.0]);
}

#[test]
fn assertions_are_checked_as_soon_as_they_can_be() {
    let guarded =
        |test: &str| format!("x = input 3; top = Max x 0; test = {test}; guard = Assert test; y = Neg x ^guard");
    check(files::graphdef(&guarded("Less 2 1")), &["layer `guard`", "assertion fails"]);
    assert!(try_run(&frozen(&guarded("Less top 3.0"))).is_ok());
    let error = try_run(&frozen(&guarded("Less top 2.0"))).unwrap_err().to_string();
    assert!(error.contains("`guard`") && error.contains("assertion fails"), "{error}");
}

#[test]
fn damaged_files_give_errors_and_no_panics() {
    let start = "x = input 1x4x4x2; w = floats 2x2x2x2";
    let graphdef = files::graphdef(&format!(
        "{start}; s = SpaceToBatchND x [2,2] [0,0,0,0]; c = Conv2D s w padding=SAME; b = BatchToSpaceND c [2,2] [0,0,0,0]
         d = Conv2DBackpropInput [1,8,8,2] w b strides=[1,2,2,1] padding=SAME; r = ResizeNearestNeighbor d [3,5]
         t = StridedSlice r [0,1] [1,3] [1,1]; p = MirrorPad t [0,0,1,1,0,0,0,0] mode=REFLECT; y = Reshape p [2,-1]"
    ));
    let uff = files::uff(&format!(
        "{start}; c = Conv x w orders=N+C,+CK padding=[1,1]; p = Pool c func=max kernel=[2,2] orders=N+C padding=[1,0]
         t = Transpose p permutation=[0,2,1,3]; y = Reduce t func=sum axes=[1]"
    ));
    for file in [graphdef, uff] {
        check(file[..file.len() - 9].into(), &["truncated or damaged"]);
        for position in 0..file.len() {
            for byte in [0, 1, 3, 0x7f, 0xff] {
                let mut damaged = file.clone();
                damaged[position] = byte;
                if let Err(error) = try_import(damaged, &ImportOptions::default()) {
                    assert_eq!(error.kind(), tenon_ir::ErrorKind::Input, "{byte} at {position}: {error}");
                }
            }
        }
    }
}

#[test]
fn only_the_file_can_imply_groups() {
    let import = |declared: &str, shape: [usize; 4]| {
        let text = format!(
            "x = input {declared}; w = floats 1x1x3x4; v = floats 1x1x2x4; scaled = Mul x 2.0
             first = Conv2D scaled w padding=SAME; grouped = Conv2D first v padding=SAME"
        );
        let options = ImportOptions { shapes: vec![(None, shape.into())], ..ImportOptions::default() };
        try_import(files::graphdef(&text), &options).map(|graph| graph.shape(graph.outputs[0].value).to_vec())
    };
    for (declared, channels) in [("1x4x4x3", 3), ("-1x-1x-1x-1", 3), ("1x4x4x6", 6)] {
        assert_eq!(import(declared, [2, 5, 5, channels]).unwrap(), [2, 5, 5, 4]);
    }
    for (declared, channels) in [("1x4x4x3", 6), ("1x4x4x-1", 6), ("1x4x4x3", 256), ("1x4x4x7", 7)] {
        let error = import(declared, [1, 4, 4, channels]).unwrap_err().to_string();
        let cause = format!("`first`: Conv2D: the input has {channels} channels, but the weights are for 3\n");
        assert!(error.contains(&cause), "{error}");
    }
}

#[test]
fn the_suggested_shape_suits_the_first_convolution() {
    let start = "x = input -1x-1x-1x-1; w = floats 3x3x1x2; read = Identity w; centred = Sub x 0.5";
    for (format, example) in [("NHWC", "x=1x224x224x1`"), ("NCHW", "x=1x1x224x224`")] {
        check(
            files::graphdef(&format!("{start}; y = Conv2D centred read padding=SAME data_format={format}")),
            &[example],
        );
    }
}

#[test]
fn an_index_of_a_gather_neither_wraps_nor_counts_from_the_end() {
    check(files::graphdef("x = input 3; y = GatherV2 x [-1] 0"), &["layer `y`", "negative"]);
    let shifted = |by: i32| format!("x = input 3; at = Cast x DstT=int32; to = Add at {by}; y = GatherV2 x to 0");
    assert_eq!(*try_run(&frozen(&shifted(0))).unwrap()[0].to_f32(), [0.0, 1.0, 2.0]);
    for (by, cause) in [(1, "outside an axis of 3"), (-1, "negative")] {
        let error = try_run(&frozen(&shifted(by))).unwrap_err().to_string();
        assert!(error.contains("`y`") && error.contains(cause), "{error}");
    }
}
