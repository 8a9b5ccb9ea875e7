//! Results whose length depends on the data.

use super::*;

/// `kept` holds the positive elements of `x`.
fn positives() -> Net {
    let net = Net::new(13).input("x", DType::F32, "4").weight("zero", &ramp(&[]));
    net.node("is = Greater x zero", &[]).node("kept = Compress x is", &[])
}

fn mixed() -> [Tensor; 1] {
    [floats(&[4], &[-9., 2., -1., 3.])]
}

#[test]
fn non_zero_is_trimmed_to_its_count() {
    case(13, "NonZero", floats(&[2, 2], &[0., 1., 2., 0.]), &[]).gives(&[2, 2], &[0, 1, 1, 0]);
    case(13, "NonZero", floats(&[1], &[0.]), &[]).gives(&[1, 0], &[0; 0]);
}

#[test]
fn later_layers_see_only_the_selected_elements() {
    let after = |line| positives().node(line, &[]).run(&mixed()).remove(0);
    assert_eq!(after("y = Mul kept kept"), floats(&[2], &[4., 9.]));
    assert_eq!(after("y = ReduceSum kept"), floats(&[1], &[5.]));
    assert_eq!(after("y = ReduceMin kept"), floats(&[1], &[2.]));
    assert_eq!(after("y = Shape kept"), list(&[2]));
    let at = |index| positives().weight("i", &list(&[index])).node("y = Gather kept i", &[]);
    assert_eq!(at(-1).run(&mixed()), [floats(&[1], &[3.])]);
    assert_says(&tenon_reference::run(&at(2).import(), &mixed()).unwrap_err().to_string(), &["index is outside"]);
    for (end, expected) in [(1, &[2.][..]), (3, &[2., 3.])] {
        let first = positives().weight("a", &list(&[0])).weight("b", &list(&[end])).node("y = Slice kept a b", &[]);
        assert_eq!(first.run(&mixed()), [floats(&[expected.len()], expected)]);
    }
}

#[test]
fn a_layer_that_would_read_the_padding_is_refused() {
    for line in ["y = ReduceMean kept", "y = Softmax kept", "y = Add kept x", "y = Size kept", "y = ArgMax kept"] {
        assert_says(&positives().node(line, &[]).refusal(), &["layer `y`", "depends on the data", "--output"]);
    }
}

#[test]
fn suppression_keeps_the_best_of_overlapping_boxes() {
    let boxes = floats(&[1, 3, 4], &[0., 0., 2., 2., 0., 0., 2., 2.2, 5., 5., 6., 6.]);
    let suppress = |most, min_score| {
        let scored = case(11, "NonMaxSuppression", boxes.clone(), &[]).with(floats(&[1, 1, 3], &[0.8, 0.9, 0.3]));
        scored.with(list(&[most])).with(floats(&[], &[0.5])).with(floats(&[], &[min_score]))
    };
    suppress(9, 0.).gives(&[2, 3], &[0, 0, 1, 0, 0, 2]);
    suppress(9, 0.5).gives(&[1, 3], &[0, 0, 1]);
    suppress(1, 0.).gives(&[1, 3], &[0, 0, 1]);
    suppress(0, 0.).gives(&[0, 3], &[0; 0]);
}
