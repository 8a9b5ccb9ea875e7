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

/// `at` holds the positions of the positive elements of `x`, as a row, and `next` the positions after them.
fn positions() -> Net {
    positives().weight("one", &list(&[1])).node("at = NonZero is", &[]).node("next = Add at one", &[])
}

#[test]
fn only_the_selected_updates_are_scattered() {
    let net = || {
        let net = positions().weight("blank", &floats(&[4], &[7.; 4])).weight("all", &list(&[-1]));
        net.node("line = Reshape at all", &[]).node("column = Transpose at", &[]).node("new = Gather x line", &[])
    };
    for line in ["y = ScatterElements blank line new", "y = ScatterND blank column new"] {
        assert_eq!(net().node(line, &[]).run(&mixed()), [floats(&[4], &[7., 2., 7., 3.])]);
        assert_eq!(net().node(line, &[]).run(&[floats(&[4], &[0.; 4])]), [floats(&[4], &[7.; 4])]);
    }
    for line in ["y = ScatterElements new line new", "y = ScatterElements blank line x", "y = ScatterND new column new"]
    {
        assert_says(&net().node(line, &[]).refusal(), &["layer `y`", "depends on the data"]);
    }
}

#[test]
fn a_slice_may_end_where_the_run_says() {
    let net = Net::new(13).input("x", DType::F32, "4").input("end", DType::I64, "1").weight("start", &list(&[0]));
    let net = net.node("y = Slice x start end", &[]);
    for (end, len) in [(0, 0), (3, 3), (-3, 1), (i64::MAX, 4), (i64::MIN, 0)] {
        assert_eq!(net.run(&[ramp(&[4]), list(&[end])]), [ramp(&[len])]);
    }
}

#[test]
fn an_exported_gather_keeps_its_padding_inside_the_axis() {
    let exported = crate::OnnxFile::new(&positions().node("y = Gather x next", &[]).import(), None).unwrap();
    let found = tenon_reference::run(&exported.read().unwrap(), &[floats(&[4], &[0., 1., 2., 0.])]);
    assert_eq!(found.unwrap(), [floats(&[1, 2], &[2., 0.])]);
}

#[test]
fn with_no_threshold_every_score_is_admitted() {
    let boxes = floats(&[1, 2, 4], &[0., 0., 1., 1., 5., 5., 6., 6.]);
    let scored = case(11, "NonMaxSuppression", boxes, &[]).with(floats(&[1, 1, 2], &[f32::NEG_INFINITY, 0.5]));
    scored.with(list(&[9])).gives(&[2, 3], &[0, 0, 1, 0, 0, 0]);
}
