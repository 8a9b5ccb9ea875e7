//! Where the channels lie must change no answer, and pictures must be turned only at the edges.

use tenon_ir::Op;

use super::{assert_same_answers, frozen, operator_names};

/// `x` is once as the file has it, and once the result of a pool that changes nothing but leaves its channels first.
#[track_caller]
fn check_in_both_layouts(shape: &str, rest: &str) {
    let plain = frozen(&format!("x = input {shape}; {rest}"));
    let turned = frozen(&format!("in = input {shape}; x = MaxPool in ksize=[1,1,1,1] padding=VALID; {rest}"));
    assert_same_answers(&turned, &plain, &format!("{shape}: {rest}"));
}

#[test]
fn operators_follow_their_axes() {
    for rest in [
        "b = floats 4; y = BiasAdd x b",
        "b = floats 3; y = BiasAdd x b data_format=NCHW",
        "b = floats 5x1; y = Sub b x",
        "b = input 3x1x4; y = Mul x b",
        "s = Mul x 0.1; y = Softmax s",
        "s = Mul x 0.1; y = LogSoftmax s",
        "s = Sin x; y = ArgMax s 2",
        "y = Mean x [1,2]",
        "y = Sum x -1 keep_dims=1",
        "m = Max x 1; y = Softmax m",
        "c = floats 2x3x5x1; y = ConcatV2 c x -1",
        "y = Concat 1 x x",
        "y = Pack x x axis=2",
        "y = Unpack x num=5 axis=2",
        "y = Split 3 x num_split=2",
        "y = PadV2 x [0,0,1,2,0,1,3,0] 7.0",
        "y = MirrorPad x [0,0,1,2,0,1,3,0] mode=REFLECT",
        "y = Slice x [1,0,2,1] [1,-1,2,3]",
        "y = StridedSlice x [0,1,3] [0,0,0] [1,1,-2] ellipsis_mask=1 shrink_axis_mask=2",
        "y = ReverseV2 x [1,3]",
        "y = Tile x [1,2,1,3]",
        "y = GatherV2 x [3,0] 3",
        "y = GatherV2 x 1 2",
        "y = Transpose x [3,1,0,2]",
        "y = ExpandDims x 2",
        "y = BroadcastTo x [2,2,3,5,4]",
        "c = Greater x 50.0; n = Neg x; y = Select c x n",
        "w = floats 2x3x5x2; y = BatchMatMulV2 x w adj_x=1",
        "f = Reshape x [2,-1]; w = floats 60x3; y = MatMul f w",
        "f = Reshape x [2,-1]; w = floats 3x60; y = MatMul f w transpose_b=1",
    ] {
        check_in_both_layouts("2x3x5x4", rest);
    }
}

#[test]
fn seeded_reshapes_keep_the_order_of_the_file() {
    let mut random = fastrand::Rng::with_seed(0);
    for _ in 0..300 {
        let mut spread = |rank, separator| {
            let mut shape = vec![1; rank];
            [2, 2, 2, 3, 3].into_iter().for_each(|factor| shape[random.usize(..rank)] *= factor);
            shape.iter().map(usize::to_string).collect::<Vec<_>>().join(separator)
        };
        let (from, to) = (spread(4, "x"), [2, 3, 4, 5].map(|rank| spread(rank, ",")));
        to.iter().for_each(|to| check_in_both_layouts(&from, &format!("y = Reshape x [{to}]")));
    }
}

#[test]
fn pictures_are_turned_only_at_the_edges() {
    let graph = frozen(
        "x = input 1x6x5x3; mean = floats 3; centred = Sub x mean; padded = Pad centred [0,0,1,1,1,1,0,0]
         w = floats 3x3x3x4; features = Conv2D padded w padding=VALID
         average = Mean features [1,2] keep_dims=1; gated = Mul features average
         joined = ConcatV2 gated centred 3; y = Softmax joined",
    );
    let inside = ["binary", "pad", "conv", "reduce", "binary", "concat", "softmax"];
    assert_eq!(operator_names(&graph), [&["transpose"], &inside[..], &["transpose"]].concat());
    assert_eq!([graph.inputs[0], graph.outputs[0].value].map(|port| graph.shape(port)), [[1, 6, 5, 3], [1, 6, 5, 7]]);
}

#[test]
fn a_dense_layer_reorders_its_weights_instead_of_the_picture() {
    let graph = frozen(
        "x = input 1x4x4x3; p = MaxPool x ksize=[1,2,2,1] padding=VALID
         flat = Reshape p [1,-1]; w = floats 27x2; y = MatMul flat w",
    );
    assert_eq!(operator_names(&graph), ["transpose", "pool", "reshape", "matmul"]);
}

#[test]
fn space_to_batch_around_a_convolution_is_dilation() {
    for op in ["Conv2D", "DepthwiseConv2dNative"] {
        let start = "x = input 2x7x8x3; w = floats 3x3x3x2";
        let graph = frozen(&format!(
            "{start}; spread = SpaceToBatchND x [2,3] [2,3,3,4]; atrous = {op} spread w padding=VALID
             y = BatchToSpaceND atrous [2,3] [0,1,0,1]"
        ));
        assert_same_answers(&graph, &frozen(&format!("{start}; y = {op} x w padding=SAME dilations=[1,2,3,1]")), op);
        assert_eq!(operator_names(&graph), ["transpose", "conv", "transpose"]);
        assert!(matches!(&graph.nodes[1].op, Op::Conv(conv) if conv.window.dilation == [2, 3]));
        assert_eq!(graph.layer_name(&graph.nodes[1]), "atrous");
    }
}
