//! Each UFF operation against the frozen graph that the converter would have made it from.

use super::{assert_same_answers, files, frozen, import};

#[test]
fn operations_mean_what_their_sources_do() {
    let start = "x = input 2x5x6x4; w = floats 3x2x4x2; c = floats 4 1 2 3 4; d = floats 4; m = floats 120x3";
    for (converted, source) in [
        ("Conv x w orders=N+C,+CK strides=[2,1] implicit_padding=same", "Conv2D x w strides=[1,2,1,1] padding=SAME"),
        ("Conv x w orders=N+C,+CK dilation=[1,2]", "Conv2D x w dilations=[1,1,2,1] padding=VALID"),
        ("Conv x w orders=N+C,+CK padding=[1,2]", "Pad x [0,0,1,1,2,2,0,0]; z = Conv2D y w padding=VALID"),
        ("Conv x w orders=N+C,+CK number_groups=4", "DepthwiseConv2dNative x w padding=VALID"),
        (
            "Transpose x permutation=[0,3,1,2]; z = Conv y w orders=NC+,+CK",
            "Conv2D x w padding=VALID; z = Transpose y [0,3,1,2]",
        ),
        (
            "floats 3x3x2x4; z = ConvTranspose x y [2,10,12,2] orders=N+C,+KC strides=[2,2] implicit_padding=same",
            "floats 3x3x2x4; z = Conv2DBackpropInput [2,10,12,2] y x strides=[1,2,2,1] padding=SAME",
        ),
        (
            "Pool x orders=N+C func=avg kernel=[2,3] strides=[2,2] implicit_padding=same",
            "AvgPool x ksize=[1,2,3,1] strides=[1,2,2,1] padding=SAME",
        ),
        (
            "Pool x orders=N+C func=avg kernel=[3,3] padding=[1,1]",
            "Pad x [0,0,1,1,1,1,0,0]; z = AvgPool y ksize=[1,3,3,1] padding=VALID",
        ),
        ("Flatten x; z = FullyConnected y m orders=NC,CK", "Reshape x [2,-1]; z = MatMul y m"),
        ("Flatten x; z = Softmax y axis=0 orders=N+C", "Reshape x [2,-1]; z = Softmax y"),
        ("BatchNorm x d c d c epsilon=0.5 orders=N+C", "FusedBatchNorm x d c d c epsilon=0.5 is_training=0"),
        ("LRN x window_size=1 alpha=0.1 beta=0.5 k=2.0 orders=N+C", "LRN x depth_radius=1 alpha=0.1 beta=0.5 bias=2.0"),
        ("Binary d x func=sub; z = Activation y func=elu", "Sub d x; z = Elu y"),
        ("Binary x c func=div; z = Unary y func=sqrt", "RealDiv x c; z = Sqrt y"),
        ("Reduce x func=mean axes=[1,2] keepdims=0", "Mean x [1,2]"),
        ("Concat x x axis=-1; z = Stack y y axis=1", "ConcatV2 x x 3; z = Pack y y axis=1"),
        ("ExpandDims x axis=1; z = Squeeze y axes=[1]", "Identity x"),
    ] {
        let graph = import(files::uff(&format!("{start}; y = {converted}")));
        assert_eq!(graph.source.format, "uff");
        assert_same_answers(&graph, &frozen(&format!("{start}; y = {source}")), converted);
    }
}
