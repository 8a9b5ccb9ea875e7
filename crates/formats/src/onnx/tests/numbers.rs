use super::*;

#[test]
fn gemm() {
    let gemm = |attributes: &[_]| case(13, "Gemm", ramp(&[2, 2]), attributes).with(floats(&[2, 2], &[1., 2., 3., 4.]));
    gemm(&[]).gives(&[2, 2], &[3, 4, 11, 16]);
    gemm(&[("transA", Int(1))]).gives(&[2, 2], &[6, 8, 10, 14]);
    gemm(&[("transB", Int(1))]).with(ramp(&[2])).gives(&[2, 2], &[2, 5, 8, 19]).becomes(&["matmul", "binary"]);
    gemm(&[("alpha", Float(2.)), ("beta", Float(10.))]).with(ramp(&[2, 1])).gives(&[2, 2], &[6, 8, 32, 42]);
    gemm(&[]).with(ramp(&[2, 2, 2])).fails("does not broadcast");
    case(13, "Gemm", ramp(&[1, 2, 2]), &[]).with(ramp(&[2, 2])).fails("expected a matrix");
    case(29, "Gemm", ramp(&[1, 2, 1]), &[("transA", Int(1))]).with(ramp(&[2, 2])).gives(&[1, 1, 2], &[2, 3]);
    case(13, "Gemm", ramp(&[1, 0]), &[]).with(ramp(&[0, 2])).with(ramp(&[2])).gives(&[1, 2], &[0, 1]);
    case(29, "Gemm", ramp(&[2]), &[("transB", Int(1))]).with(ramp(&[2, 2])).gives(&[2], &[1, 3]);
}

#[test]
fn matmul_takes_vectors() {
    case(13, "MatMul", ramp(&[2]), &[]).with(ramp(&[2, 2, 1])).gives(&[2, 1], &[1, 3]);
    case(13, "MatMul", ramp(&[3, 2]), &[]).with(ramp(&[2])).gives(&[3], &[1, 3, 5]);
    case(13, "MatMul", ramp(&[3]), &[]).with(ramp(&[3])).gives(&[], &[5]);
}

#[test]
fn batch_normalization_is_two_steps() {
    let norm = |shape: &[usize], attributes: &[_]| {
        let parameters = [[2., 3.], [10., 20.], [1., 1.], [3., 8.]].map(|values| floats(&[2], &values));
        parameters.into_iter().fold(case(15, "BatchNormalization", ramp(shape), attributes), Case::with)
    };
    let usual = [("epsilon", Float(1.)), ("momentum", Float(0.9))];
    norm(&[1, 2, 1, 2], &usual).gives(&[1, 2, 1, 2], &[9, 10, 21, 22]).becomes(&["binary", "binary"]);
    norm(&[2, 2], &usual).gives(&[2, 2], &[9, 20, 11, 22]);
    norm(&[1, 1, 2], &usual).fails("does not broadcast");
    norm(&[2, 2], &[("training_mode", Int(1))]).fails("training mode");
}

#[test]
fn softmax_flattens_before_opset_13() {
    let softmax = |opset, shape: &[usize]| case(opset, "Softmax", floats(shape, &[0.; 4]), &[("axis", Int(1))]);
    softmax(13, &[1, 2, 2]).gives(&[1, 2, 2], &[0.5; 4]);
    softmax(12, &[1, 2, 2]).gives(&[1, 2, 2], &[0.25; 4]);
    softmax(12, &[1, 4, 1, 1]).gives(&[1, 4, 1, 1], &[0.25; 4]).becomes(&["softmax"]);
    softmax(12, &[1, 1, 4]).gives(&[1, 1, 4], &[0.25; 4]).becomes(&["softmax"]);
    case(13, "Softmax", floats(&[1, 4, 1], &[0.; 4]), &[]).gives(&[1, 4, 1], &[1; 4]);
    softmax(13, &[4]).fails("axis 1 is outside");
}

#[test]
fn reductions() {
    let x = || ramp(&[2, 3]);
    case(11, "ReduceSum", x(), &[("axes", ints(&[-1])), ("keepdims", Int(0))]).gives(&[2], &[3, 12]);
    case(13, "ReduceSum", x(), &[]).with(list(&[1, 0])).gives(&[1, 1], &[15]);
    case(13, "ReduceMean", x(), &[("axes", ints(&[0]))]).gives(&[1, 3], &[1.5, 2.5, 3.5]);
    case(18, "ReduceMax", x(), &[("keepdims", Int(0))]).gives(&[], &[5]);
    case(18, "ReduceMin", x(), &[("noop_with_empty_axes", Int(1))]).with(list(&[])).becomes(&[]);
    case(18, "ReduceMin", x(), &[]).with(list(&[1, -1])).fails("repeat");
}

#[test]
fn activations() {
    let x = || floats(&[2], &[-2., 1.5]);
    let sigmoid = |x: f64| 1. / (1. + (-x).exp());
    for (op, expected) in [
        ("Abs", [2., 1.5]),
        ("Ceil", [-2., 2.]),
        ("Exp", [(-2f64).exp(), 1.5f64.exp()]),
        ("Floor", [-2., 1.]),
        ("HardSigmoid", [0.1, 0.8]),
        ("HardSwish", [-1. / 3., 1.125]),
        ("LeakyRelu", [-0.02, 1.5]),
        ("Neg", [2., -1.5]),
        ("Relu", [0., 1.5]),
        ("Sigmoid", [sigmoid(-2.), sigmoid(1.5)]),
        ("Swish", [-2. * sigmoid(-2.), 1.5 * sigmoid(1.5)]),
        ("Tanh", [(-2f64).tanh(), 1.5f64.tanh()]),
    ] {
        case(24, op, x(), &[]).gives(&[2], &expected).becomes(&["unary"]);
    }
    case(24, "Swish", x(), &[("alpha", Float(0.))]).gives(&[2], &[-1., 0.75]);
}

#[test]
fn arithmetic() {
    let pair = |op| case(16, op, floats(&[2], &[-4., 6.]), &[]).with(floats(&[], &[2.]));
    for (op, expected) in
        [("Add", [-2, 8]), ("Sub", [-6, 4]), ("Mul", [-8, 12]), ("Div", [-2, 3]), ("Min", [-4, 2]), ("PRelu", [-8, 6])]
    {
        pair(op).gives(&[2], &expected);
    }
    pair("Sum").with(ramp(&[2])).gives(&[2], &[-2, 9]);
    pair("Max").with(floats(&[1], &[3.])).gives(&[2], &[3, 6]);
    case(13, "Sum", ramp(&[2]), &[]).becomes(&[]);
    case(13, "Add", ramp(&[2]), &[]).with(list(&[1])).fails("mix f32 and i64");
}

#[test]
fn clip() {
    case(9, "Clip", ramp(&[4]), &[("min", Float(1.))]).gives(&[4], &[1, 1, 2, 3]);
    case(13, "Clip", ramp(&[4]), &[]).absent().with(floats(&[], &[2.])).gives(&[4], &[0, 1, 2, 2]).becomes(&["unary"]);
    let at_run_time = Net::new(13).input("x", DType::F32, "3").input("low", DType::F32, "").node("y = Clip x low", &[]);
    assert_eq!(at_run_time.run(&[ramp(&[3]), floats(&[], &[1.])]), [floats(&[3], &[1., 1., 2.])]);
    let beyond_f32 = list(&[(1 << 40) + 1]);
    assert_eq!(case(13, "Clip", list(&[0]), &[]).with(beyond_f32.clone()).net.run(&[list(&[0])]), [beyond_f32]);
}

#[test]
fn dropout_is_for_inference_only() {
    case(7, "Dropout", ramp(&[2]), &[("ratio", Float(0.5))]).becomes(&[]);
    let dropout =
        |mode| case(13, "Dropout", ramp(&[2]), &[]).with(floats(&[], &[0.5])).with(list(&[mode]).cast(DType::Bool));
    dropout(0).becomes(&[]);
    dropout(1).fails("training mode");
}

#[test]
fn other_floats_are_computed_in_f32() {
    for dtype in [DType::F16, DType::BF16, DType::F64] {
        let net = Net::new(13).input("x", dtype, "1").weight("w", &floats(&[1], &[4096.]).cast(dtype));
        let net = net.node("a = Add x w", &[]).node("y = Sub a w", &[]);
        let (graph, one) = (net.import(), floats(&[1], &[1.]).cast(dtype));
        assert_eq!(steps(&graph), ["cast", "binary", "binary", "cast"]);
        assert_eq!(graph.source.layers[0].outputs[0].ty.as_ref().unwrap().dtype, dtype);
        assert_eq!(net.run(std::slice::from_ref(&one)), [one]);
    }
}

#[test]
fn explicit_casts_round() {
    let to = |dtype| [("to", Int(code(dtype).into()))];
    let net = Net::new(13).input("x", DType::F32, "1").node("h = Cast x", &to(DType::F16));
    let results = net.node("y = Cast h", &to(DType::F32)).output("h").run(&[floats(&[1], &[2049.])]);
    assert_eq!(results, [floats(&[1], &[2048.]), floats(&[1], &[2048.]).cast(DType::F16)]);
    case(13, "Cast", floats(&[2], &[-1.7, 1.7]), &to(DType::I32)).gives(&[2], &[-1, 1]);
    case(19, "Cast", ramp(&[1]), &[("to", Int(17))]).fails("float8");
}

#[test]
fn integers_stay_exact() {
    let pair = |op, attributes: &[_], b| {
        let Case { net, x } = case(18, op, list(&[-7, (1 << 60) + 1]), attributes).with(list(&[b]));
        net.run(&[x]).remove(0)
    };
    assert_eq!(pair("Mod", &[], 4), list(&[1, 1]));
    assert_eq!(pair("Mod", &[("fmod", Int(1))], 4), list(&[-3, 1]));
    assert_eq!(pair("Pow", &[], 1), list(&[-7, (1 << 60) + 1]));
    assert_eq!(pair("Greater", &[], 1 << 60), list(&[0, 1]).cast(DType::Bool));
    let power = case(15, "Pow", list(&[7, 10]), &[]).with(floats(&[2], &[17., 0.5]));
    assert_eq!(power.net.run(&[power.x]), [list(&[7i64.pow(17), 3])]);
    case(13, "MatMul", list(&[2, 3]), &[]).with(list(&[10, 100])).gives(&[], &[320]);
}
