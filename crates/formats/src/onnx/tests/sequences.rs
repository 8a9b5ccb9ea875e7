//! What transformers and recurrent networks are made of.

use super::*;

#[test]
fn normalisations_choose_their_axes() {
    let x = |shape: &[usize]| floats(shape, &[1., 3., 10., 30.]);
    let (exact, scale, shift) = (("epsilon", Float(0.)), floats(&[2], &[1., 2.]), floats(&[2], &[0., 10.]));
    let norm = |opset, op, shape: &[usize], more: &[_]| {
        case(opset, op, x(shape), &[std::slice::from_ref(&exact), more].concat())
            .with(scale.clone())
            .with(shift.clone())
    };
    norm(17, "LayerNormalization", &[2, 2], &[]).gives(&[2, 2], &[-1, 12, -1, 12]).becomes(&[
        "normalize",
        "binary",
        "binary",
    ]);
    norm(17, "InstanceNormalization", &[1, 2, 2], &[]).gives(&[1, 2, 2], &[-1, 1, 8, 12]);
    norm(18, "GroupNormalization", &[1, 4], &[("num_groups", Int(2))]).gives(&[1, 4], &[-1, 1, 8, 12]);
    norm(21, "GroupNormalization", &[2, 2], &[("num_groups", Int(1))]).gives(&[2, 2], &[-1, 12, -1, 12]);
    norm(21, "GroupNormalization", &[1, 4], &[("num_groups", Int(3))]).fails("4 channels do not split into 3");
    case(23, "RMSNormalization", floats(&[2], &[1., 7.]), &[exact]).with(scale).gives(&[2], &[0.2, 2.8]);
    case(22, "LpNormalization", floats(&[2, 2], &[3., 4., 0., 0.]), &[]).gives(&[2, 2], &[0.6, 0.8, 0., 0.]);
}

#[test]
fn logarithms_of_sums_do_not_overflow() {
    let x = || floats(&[2], &[500., 500.]);
    case(13, "LogSoftmax", x(), &[]).gives(&[2], &[-(2f64.ln()); 2]);
    case(13, "ReduceLogSumExp", x(), &[]).gives(&[1], &[500. + 2f64.ln()]);
}

#[test]
fn einsum() {
    let einsum = |equation| case(12, "Einsum", ramp(&[2, 2]), &[("equation", text(equation))]);
    einsum("ii").gives(&[], &[3]);
    einsum("ba").gives(&[2, 2], &[0, 2, 1, 3]);
    einsum("...j, kj -> k...").with(floats(&[1, 2], &[1., 10.])).gives(&[1, 2], &[10, 32]);
    einsum("ij,j,i->").with(ramp(&[2])).with(floats(&[2], &[1., 10.])).gives(&[], &[31]);
    einsum("ij,jk").with(ramp(&[3, 1])).fails("the same letters stand for axes of [2] and of [3]");
    einsum("ijk").fails("does not suit a tensor of 2 dimensions");
    einsum("ij->k").fails("that no input has");
    einsum("i1").fails("stray `1`");
}

/// With queries of 0, attention averages the values that a query may see.
#[test]
fn attention_masks_and_shares_heads() {
    let attend = |heads, attributes: &[_]| {
        let queries = floats(&[1, heads, 2, 1], &vec![0.; 2 * heads]);
        case(23, "Attention", queries, attributes).with(ramp(&[1, 1, 2, 1])).with(floats(&[1, 1, 2, 1], &[2., 4.]))
    };
    attend(1, &[]).gives(&[1, 1, 2, 1], &[3, 3]);
    attend(2, &[("is_causal", Int(1))]).gives(&[1, 2, 2, 1], &[2, 3, 2, 3]);
    attend(1, &[]).with(list(&[0, 1]).cast(DType::Bool)).gives(&[1, 1, 2, 1], &[4, 4]);
    attend(1, &[]).with(floats(&[2], &[3f32.ln(), 0.])).gives(&[1, 1, 2, 1], &[2.5, 2.5]);
    let one_column = attend(1, &[]).with(list(&[1, 0]).cast(DType::Bool).reshaped(&[2, 1]).unwrap());
    let mut later = one_column.gives(&[1, 1, 2, 1], &[3, 0]);
    later.net.0.opsets[0].version = 24;
    later.fails("one column is ambiguous");
    attend(1, &[]).with(floats(&[], &[5.])).gives(&[1, 1, 2, 1], &[3, 3]);
    attend(1, &[("left_window_size", Int(0))]).gives(&[1, 1, 2, 1], &[3, 4]);
    let one_cached_key = attend(1, &[("is_causal", Int(1))]).absent().absent().absent().with(list(&[1]));
    one_cached_key.gives(&[1, 1, 2, 1], &[0, 2]);
    case(23, "Attention", ramp(&[1, 2, 2]), &[]).fails("`q_num_heads` is missing");
}

#[test]
fn rotary_embedding_turns_pairs() {
    let quarter_turn = |interleaved| {
        let turn = case(23, "RotaryEmbedding", ramp(&[1, 1, 1, 4]), &[("interleaved", Int(interleaved))]);
        turn.with(floats(&[1, 1, 2], &[0.; 2])).with(floats(&[1, 1, 2], &[1.; 2]))
    };
    quarter_turn(0).gives(&[1, 1, 1, 4], &[-2, -3, 0, 1]);
    quarter_turn(1).gives(&[1, 1, 1, 4], &[-1, 0, -3, 2]);
}

/// Every activation is a ReLU of positive numbers, so the answers are whole.
fn recurrent(op: &str, activations: usize, weights: [Tensor; 2], more: &[(&str, Attribute)]) -> Case {
    let plain = [("activations", Attribute::Texts(vec!["Relu".into(); activations]))];
    weights.into_iter().fold(case(14, op, floats(&[3, 1, 1], &[1., 2., 3.]), &[&plain, more].concat()), Case::with)
}

#[test]
fn a_backward_pass_starts_at_the_end_of_its_sequence() {
    let weights = || [floats(&[2, 1, 1], &[1.; 2]), floats(&[2, 1, 1], &[10.; 2])];
    let both = || recurrent("RNN", 2, weights(), &[("direction", text("bidirectional"))]);
    both().gives(&[3, 2, 1, 1], &[1, 321, 12, 32, 123, 3]);
    both().absent().with(list(&[2]).cast(DType::I32)).gives(&[3, 2, 1, 1], &[1, 21, 12, 2, 0, 0]);
    recurrent("RNN", 1, weights(), &[]).fails("an input is 2x1x1, not 1x1x1");
}

#[test]
fn gates_are_in_the_order_of_the_specification() {
    let gates = |values: &[f32]| floats(&[1, values.len(), 1], values);
    let lstm = recurrent("LSTM", 3, [gates(&[1., 10., 2., 3.]), gates(&[0.; 4])], &[]);
    lstm.gives(&[3, 1, 1, 1], &[30, 480, 5130]);
    let gru = recurrent("GRU", 2, [gates(&[0.25, 2., 4.]), gates(&[0., 0., 1.])], &[]);
    gru.gives(&[3, 1, 1, 1], &[3., 11.5, 28.875]);
}

#[test]
fn an_empty_sequence_gives_zeros_and_an_overlong_one_is_refused() {
    let one = || floats(&[1, 1, 1], &[1.]);
    let up_to = |len| recurrent("RNN", 1, [one(), one()], &[]).absent().with(list(&[len]).cast(DType::I32)).with(one());
    for (len, last) in [(0, 0.), (2, 4.)] {
        let Case { net, x } = up_to(len);
        let net = net.last(|node| node.outputs.insert(0, String::new()));
        assert_eq!(net.run(&[x]), [floats(&[1, 1, 1], &[last])]);
    }
    up_to(4).fails("not between 0 and 3");
}
