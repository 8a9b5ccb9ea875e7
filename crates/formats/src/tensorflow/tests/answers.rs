//! Operators against answers that can be checked on paper.

use prost::Message;
use tenon_ir::{Attribute, Binary, DType, Op, OperandForm};

use super::{files, frozen, import, operator_names, try_import, try_run};
use crate::ImportOptions;
use crate::tensorflow::graphdef::proto::Value;

#[track_caller]
fn check(text: &str, shape: &[usize], values: &[i32]) {
    let result = try_run(&frozen(text)).unwrap().remove(0);
    let expected: Vec<_> = values.iter().map(|&value| value as f32).collect();
    assert_eq!((result.shape(), &*result.to_f32()), (shape, &*expected), "{text}");
}

#[test]
fn windows_put_the_odd_pixel_of_padding_last() {
    let row = |rest: &str| format!("x = input 1x1x4x1; w = floats 1x3x1x1 1 10 100; y = {rest}");
    check(&row("Conv2D x w padding=SAME strides=[1,1,2,1]"), &[1, 1, 2, 1], &[210, 32]);
    check(&row("Conv2D x w padding=VALID"), &[1, 1, 2, 1], &[210, 321]);
    check(&row("Conv2D x w padding=SAME dilations=[1,1,2,1]"), &[1, 1, 4, 1], &[200, 310, 20, 31]);
    check(&row("Conv2D x w padding=EXPLICIT explicit_paddings=[0,0,0,0,1,0,0,0]"), &[1, 1, 3, 1], &[100, 210, 321]);
    check(&row("MaxPool x padding=SAME ksize=[1,1,2,1]"), &[1, 1, 4, 1], &[1, 2, 3, 3]);
    check(&row("AvgPool x padding=SAME ksize=[1,1,3,1] strides=[1,1,2,1]; z = Add y y"), &[1, 1, 2, 1], &[2, 5]);
    let enlarged = [0, 0, 1, 10, 102, 20, 203, 30];
    check(&row("Conv2DBackpropInput [1,1,8,1] w x padding=SAME strides=[1,1,2,1]"), &[1, 1, 8, 1], &enlarged);
}

#[test]
fn weights_are_read_in_the_order_of_the_file() {
    let pixels = |rest: &str| format!("x = input 1x1x2x2; w = floats 1x1x2x2 1 2 10 20; y = {rest} padding=VALID");
    check(&pixels("Conv2D x w"), &[1, 1, 2, 2], &[10, 20, 32, 64]);
    check(&pixels("Conv2D x w data_format=NCHW").replace("1x1x2x2;", "1x2x1x2;"), &[1, 2, 1, 2], &[20, 31, 40, 62]);
    check(&pixels("DepthwiseConv2dNative x w"), &[1, 1, 2, 4], &[0, 0, 10, 20, 2, 4, 30, 60]);
    check(&pixels("Conv2DBackpropInput [1,1,2,2] w x"), &[1, 1, 2, 2], &[2, 20, 8, 80]);
    check("x = input 1x2; w = floats 2x2 1 2 10 20; y = MatMul x w transpose_b=1", &[1, 2], &[2, 20]);
}

#[test]
fn pixels_are_traded_and_resized() {
    check("x = input 1x1x2x4; y = DepthToSpace x block_size=2", &[1, 2, 4, 1], &[0, 1, 4, 5, 2, 3, 6, 7]);
    check("x = input 1x2x2x2; y = SpaceToDepth x block_size=2", &[1, 1, 1, 8], &[0, 1, 2, 3, 4, 5, 6, 7]);
    check("x = input 1x1x3x1; y = SpaceToBatchND x [1,2] [0,0,1,0]", &[2, 1, 2, 1], &[0, 1, 0, 2]);
    check("x = input 2x1x2x1; y = BatchToSpaceND x [1,2] [0,0,0,1]", &[1, 1, 3, 1], &[0, 2, 1]);
    let line = |rest: &str| format!("x = input 1x1x2x1; y = {rest}; z = Mul y 12.0");
    check(&line("ResizeBilinear x [1,4]"), &[1, 1, 4, 1], &[0, 6, 12, 12]);
    check(&line("ResizeBilinear x [1,5] align_corners=1"), &[1, 1, 5, 1], &[0, 3, 6, 9, 12]);
    check(&line("ResizeBilinear x [1,4] half_pixel_centers=1"), &[1, 1, 4, 1], &[0, 3, 9, 12]);
    check(&line("ResizeNearestNeighbor x [1,3]"), &[1, 1, 3, 1], &[0, 0, 12]);
    check(&line("ResizeNearestNeighbor x [1,3] align_corners=1"), &[1, 1, 3, 1], &[0, 12, 12]);
}

#[test]
fn tensors_are_cut_and_joined() {
    let table = |rest: &str| format!("x = input 2x3; y = {rest}");
    check(&table("StridedSlice x [1,-1] [2,0] [1,-2] shrink_axis_mask=1 end_mask=2"), &[2], &[5, 3]);
    check(&table("StridedSlice x [0,0,1] [0,0,2] [1,1,1] ellipsis_mask=1 new_axis_mask=2"), &[2, 1, 1], &[1, 4]);
    check(&table("StridedSlice x [1] [2] [1] shrink_axis_mask=1 begin_mask=1"), &[3], &[3, 4, 5]);
    check(&table("Range 0.0 0.3 0.1; size = Shape y; z = Reshape x size").replace("2x3", "3"), &[3], &[0, 1, 2]);
    check(&table("Slice x [1,1] [1,-1]"), &[1, 2], &[4, 5]);
    check(&table("MirrorPad x [0,0,2,0] mode=REFLECT"), &[2, 5], &[2, 1, 0, 1, 2, 5, 4, 3, 4, 5]);
    check(&table("MirrorPad x [0,0,0,1] mode=SYMMETRIC"), &[2, 4], &[0, 1, 2, 2, 3, 4, 5, 5]);
    check(&table("Tile x [1,2]"), &[2, 6], &[0, 1, 2, 0, 1, 2, 3, 4, 5, 3, 4, 5]);
    check(&table("SplitV x [1,-1] 1 num_split=2; z = Identity y:1"), &[2, 2], &[1, 2, 4, 5]);
    check(&table("Unpack x num=3 axis=1; z = Pack y:2 y axis=0"), &[2, 2], &[2, 5, 0, 3]);
    check(&table("GatherV2 x [2,0] 1"), &[2, 2], &[2, 0, 5, 3]);
    check(&table("Cast x DstT=int32; z = FloorDiv y -2"), &[2, 3], &[0, -1, -1, -2, -2, -3]);
}

#[test]
fn unpooling_finds_the_first_maximum_and_puts_values_back() {
    let pooled = |values: &str| {
        format!(
            "x = input 1x1x3x2; c = floats 1x1x3x2 {values}; sum = Add x c
             y = MaxPoolWithArgmax sum ksize=[1,1,3,1] strides=[1,1,2,1] padding=SAME; z = Identity y:1"
        )
    };
    check(&pooled("0 0 0 0 0 0"), &[1, 1, 2, 2], &[2, 3, 4, 5]);
    check(&pooled("2 9 0 0 -2 0"), &[1, 1, 2, 2], &[0, 1, 2, 5]);
    check("x = input 3; at = Reshape [1,0,0,2,1,0] [3,2]; y = ScatterNd at x [2,3]", &[2, 3], &[0, 0, 1, 2, 0, 0]);
}

#[test]
fn only_the_branch_that_runs_is_imported() {
    let text = "x = input 2; test = Less 1 2; fork = Switch x test
                no = RandomUniform fork; yes = Neg fork:1; y = Merge no yes";
    check(text, &[2], &[0, -1]);
}

#[test]
fn the_last_stored_element_fills_a_constant() {
    let mut file = files::graphdef_message("c = floats 4; x = input 4; y = Add x c");
    let Some(Value::Tensor(stored)) = &mut file.nodes[0].attributes.get_mut("value").unwrap().value else { panic!() };
    (stored.content, stored.floats) = (Default::default(), vec![10.0, 20.0]);
    assert_eq!(*try_run(&import(file.encode_to_vec())).unwrap()[0].to_f32(), [10.0, 21.0, 22.0, 23.0]);
}

#[test]
fn shape_arithmetic_folds_for_the_size_that_is_given() {
    let text = "x = input -1x2x3; size = Shape x; rows = StridedSlice size [0] [1] [1] shrink_axis_mask=1
                twice = Mul rows 2; target = Pack twice -1; y = Reshape x target";
    let options = ImportOptions { shapes: vec![(None, vec![5, 2, 3])], ..ImportOptions::default() };
    let graph = try_import(files::graphdef(text), &options).unwrap();
    assert_eq!((operator_names(&graph), graph.shape(graph.outputs[0].value)), (vec!["reshape"], &[10, 3][..]));
    assert_eq!(graph.source.layers.last().unwrap().inputs[1].form, OperandForm::Folded);
}

#[test]
fn layers_are_recorded_as_written() {
    let graph = frozen("x = input 1x4x5x3; p = MaxPool x ksize=[1,2,2,1] padding=VALID; truediv = RealDiv p 255.0");
    let layer = |name| graph.source.layers.iter().find(|layer| layer.name == name).unwrap();
    assert_eq!(layer("p").attributes["ksize"], Attribute::Ints(vec![1, 2, 2, 1]));

    let division = layer("truediv");
    assert_eq!(division.op, "RealDiv");
    assert_eq!([0, 1].map(|input| division.inputs[input].form), [OperandForm::Tensor, OperandForm::Constant]);
    let result = division.outputs[0].ty.as_ref().unwrap();
    assert_eq!((result.dtype, &result.shape[..]), (DType::F32, &[1, 3, 4, 3][..]));
    let node = graph.nodes.iter().find(|node| node.op == Op::Binary(Binary::Div)).unwrap();
    assert_eq!(graph.layer_names(node), ["truediv"]);
}
