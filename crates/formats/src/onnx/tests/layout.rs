use super::*;

#[test]
fn slice_clamps_and_runs_backwards() {
    let slice = |[start, end, step]: [i64; 3]| {
        case(13, "Slice", ramp(&[5]), &[]).with(list(&[start])).with(list(&[end])).absent().with(list(&[step]))
    };
    slice([1, i64::MAX, 2]).gives(&[2], &[1, 3]);
    slice([-100, -3, 1]).gives(&[2], &[0, 1]);
    slice([-1, i64::MIN, -2]).gives(&[3], &[4, 2, 0]);
    slice([2, i64::MAX, -1]).gives(&[3], &[2, 1, 0]);
    slice([i64::MAX, 2, -1]).gives(&[2], &[4, 3]);
    slice([3, 0, i64::MIN]).gives(&[1], &[3]);
    slice([7, 9, 1]).gives(&[0], &[0; 0]);
    slice([0, 5, 1]).becomes(&[]);
    slice([0, 5, 0]).fails("step is 0");
    let attributes = [("starts", ints(&[1])), ("ends", ints(&[2])), ("axes", ints(&[1]))];
    case(9, "Slice", ramp(&[2, 3]), &attributes).gives(&[2, 1], &[1, 4]);
    case(13, "Slice", ramp(&[2]), &[]).with(list(&[0])).with(list(&[1, 1])).fails("differ in length");
}

#[test]
fn split_and_concat() {
    let split = |opset, attributes: &[_]| {
        let net = Net::new(opset).input("x", DType::F32, "5").node("a b = Split x", attributes);
        net.node("y = Concat b a", &[("axis", Int(-1))])
    };
    assert_eq!(split(11, &[("split", ints(&[1, 4]))]).run(&[ramp(&[5])]), [floats(&[5], &[1., 2., 3., 4., 0.])]);
    assert_eq!(split(18, &[("num_outputs", Int(2))]).run(&[ramp(&[5])]), [floats(&[5], &[3., 4., 0., 1., 2.])]);
    assert_says(&split(13, &[]).refusal(), &["2 equal parts"]);
    assert_says(&split(11, &[("split", ints(&[1, 1]))]).refusal(), &["do not add up"]);
    assert_says(&split(18, &[("num_outputs", Int(3))]).refusal(), &["number of outputs"]);
}

#[test]
fn pad_crops_where_it_is_negative() {
    case(9, "Pad", ramp(&[3]), &[("pads", ints(&[-1, 2])), ("value", Float(7.))]).gives(&[4], &[1, 2, 7, 7]);
    let pad = |pads: &[i64]| case(18, "Pad", ramp(&[2, 1]), &[]).with(list(pads));
    pad(&[1, 0]).with(floats(&[], &[9.])).with(list(&[-1])).gives(&[2, 2], &[9, 0, 9, 1]);
    pad(&[0; 4]).becomes(&[]);
    pad(&[0; 2]).fails("2 pads do not suit 2 axes");
    pad(&[i64::MIN, 0, i64::MIN, 0]).fails("crops more");
    pad(&[i64::MAX, 0, i64::MAX, 0]).fails("elements");
}

#[test]
fn pad_extends_edges() {
    let pad = |mode, len| case(19, "Pad", ramp(&[len]), &[("mode", text(mode))]).with(list(&[3, 1]));
    pad("reflect", 3).gives(&[7], &[1, 2, 1, 0, 1, 2, 1]);
    pad("edge", 3).gives(&[7], &[0, 0, 0, 0, 1, 2, 2]);
    pad("wrap", 3).gives(&[7], &[0, 1, 2, 0, 1, 2, 0]);
    pad("edge", 0).fails("no edge to extend");
}

#[test]
fn gather() {
    let gather = |indices| case(13, "Gather", ramp(&[2, 3]), &[("axis", Int(-1))]).with(indices);
    gather(list(&[-1, 0])).gives(&[2, 2], &[2, 0, 5, 3]).becomes(&["gather"]);
    gather(list(&[-2]).reshaped(&[]).unwrap()).gives(&[2], &[1, 4]).becomes(&["slice", "reshape"]);
    gather(list(&[0, 3])).fails("index 3 is outside");
}

#[test]
fn reshapes() {
    let (x, all) = (|| ramp(&[2, 1, 3]), [0, 1, 2, 3, 4, 5]);
    case(13, "Reshape", x(), &[]).with(list(&[0, -1])).gives(&[2, 3], &all);
    case(14, "Reshape", ramp(&[0, 3]), &[("allowzero", Int(1))]).with(list(&[3, 0])).gives(&[3, 0], &all[..0]);
    case(13, "Reshape", x(), &[]).with(list(&[4, -1])).fails("2x1x3 cannot be reshaped to 4x?");
    case(13, "Reshape", x(), &[]).with(list(&[-1, -1])).fails("cannot be reshaped");
    for (axis, shape) in [(0, [1, 6]), (-1, [2, 3]), (3, [6, 1])] {
        case(13, "Flatten", x(), &[("axis", Int(axis))]).gives(&shape, &all);
    }
    case(13, "Squeeze", x(), &[]).gives(&[2, 3], &all);
    case(11, "Squeeze", x(), &[("axes", ints(&[0]))]).fails("is not 1");
    case(13, "Unsqueeze", x(), &[]).with(list(&[-1, 0])).gives(&[1, 2, 1, 3, 1], &all);
    case(13, "Transpose", x(), &[]).gives(&[3, 1, 2], &[0, 3, 1, 4, 2, 5]);
    case(13, "Expand", ramp(&[2, 1]), &[]).with(list(&[1, 1, 2])).gives(&[1, 2, 2], &[0, 0, 1, 1]);
}

#[test]
fn blocks_move_between_depth_and_space() {
    for (mode, spread) in [("DCR", [0, 2, 4, 6, 1, 3, 5, 7]), ("CRD", [0, 1, 2, 3, 4, 5, 6, 7])] {
        let attributes = [("blocksize", Int(2)), ("mode", text(mode))];
        case(28, "DepthToSpace", ramp(&[1, 8, 1, 1]), &attributes).gives(&[1, 2, 2, 2], &spread);
        let picture = list(&spread.map(i64::from)).reshaped(&[1, 2, 2, 2]).unwrap();
        case(28, "SpaceToDepth", picture, &attributes).gives(&[1, 8, 1, 1], &[0, 1, 2, 3, 4, 5, 6, 7]);
    }
    case(13, "DepthToSpace", ramp(&[1, 3, 1, 1]), &[("blocksize", Int(2))]).fails("3 channels");
    case(13, "SpaceToDepth", ramp(&[1, 1, 2, 3]), &[("blocksize", Int(2))]).fails("2x3 pixels");
}

#[test]
fn constants() {
    case(15, "Shape", ramp(&[2, 3, 4]), &[("start", Int(-2))]).gives(&[2], &[3, 4]).becomes(&[]);
    let shape = Net::new(13).node("s = Constant", &[("value_ints", ints(&[2]))]).node("y = ConstantOfShape s", &[]);
    assert_eq!(shape.run(&[]), [floats(&[2], &[0., 0.])]);
    assert_eq!(shape.value(&list(&[7])).run(&[]), [list(&[7, 7])]);
    assert_eq!(Net::new(13).node("y = Constant", &[("value_float", Float(2.))]).run(&[]), [floats(&[], &[2.])]);
    let words = Net::new(13).node("y = Constant", &[("value_string", text("a"))]);
    assert_says(&words.refusal(), &["only numeric"]);
}
