use super::*;

fn table(shape: &[usize], values: &[i64]) -> Tensor {
    list(values).reshaped(shape).unwrap()
}

#[test]
fn elements_and_tuples_are_gathered() {
    let elements = |indices| case(13, "GatherElements", ramp(&[2, 3]), &[("axis", Int(1))]).with(indices);
    elements(table(&[2, 2], &[2, 0, -1, 1])).gives(&[2, 2], &[2, 0, 5, 4]);
    elements(table(&[3, 1], &[0; 3])).fails("indices of 3x1 do not suit 2x3");
    let tuples = |batch, indices| case(13, "GatherND", ramp(&[2, 3]), &[("batch_dims", Int(batch))]).with(indices);
    tuples(0, table(&[2, 2], &[1, -1, 0, 1])).gives(&[2], &[5, 1]);
    tuples(1, table(&[2, 1], &[2, 0])).gives(&[2], &[2, 3]);
    tuples(0, table(&[1, 2], &[0, 3])).fails("index 3 is outside");
    tuples(5, table(&[2, 1], &[0, 0])).fails("do not suit");
}

#[test]
fn scatters_combine_repeated_indices() {
    let scatter = |reduction| {
        let scatter = case(18, "ScatterElements", ramp(&[3]), &[("reduction", text(reduction))]);
        scatter.with(list(&[2, -1])).with(floats(&[2], &[10., 5.]))
    };
    for (reduction, last) in [("none", 5), ("add", 17), ("mul", 100), ("max", 10), ("min", 2)] {
        scatter(reduction).gives(&[3], &[0, 1, last]);
    }
    let rows = |updates| case(18, "ScatterND", ramp(&[2, 2]), &[]).with(table(&[1, 1], &[1])).with(updates);
    rows(floats(&[1, 2], &[7., 8.])).gives(&[2, 2], &[0, 1, 7, 8]);
    rows(ramp(&[2])).fails("the updates are 2, not 1x2");
}

#[test]
fn a_computed_index_out_of_range_fails_the_run() {
    let net = Net::new(13).input("i", DType::I64, "2").weight("w", &ramp(&[3])).node("y = Gather w i", &[]);
    assert_eq!(net.run(&[list(&[-3, 2])]), [floats(&[2], &[0., 2.])]);
    for index in [3, -4] {
        let error = tenon_reference::run(&net.import(), &[list(&[0, index])]).unwrap_err();
        assert_says(&error.to_string(), &["`y`", "outside an axis of 3"]);
    }
}

#[test]
fn ties_go_to_the_first_unless_the_last_is_asked_for() {
    let x = || floats(&[4], &[3., 1., 3., 1.]);
    case(13, "ArgMax", x(), &[]).gives(&[1], &[0]);
    case(13, "ArgMin", x(), &[("select_last_index", Int(1)), ("keepdims", Int(0))]).gives(&[], &[3]);
    case(13, "Hardmax", x(), &[]).gives(&[4], &[1, 0, 0, 0]);
    case(13, "Hardmax", ramp(&[2, 0]), &[]).gives(&[2, 0], &[0; 0]);
    let top = Net::new(11).input("x", DType::F32, "4").weight("k", &list(&[3])).node("y at = TopK x k", &[]);
    assert_eq!(top.output("at").run(&[x()]), [floats(&[3], &[3., 3., 1.]), list(&[0, 2, 1])]);
    case(9, "TopK", x(), &[("k", Int(5))]).fails("5 elements cannot be taken from 4");
}

#[test]
fn running_totals() {
    let total = |op, attributes: &[_]| case(26, op, list(&[1, 2, 3, 4, 5]), attributes).with(list(&[0]));
    total("CumSum", &[("reverse", Int(1))]).gives(&[5], &[15, 14, 12, 9, 5]);
    total("CumProd", &[]).gives(&[5], &[1, 2, 6, 24, 120]);
    total("CumProd", &[("exclusive", Int(1))]).gives(&[5], &[1, 1, 2, 6, 24]);
}

#[test]
fn patterns() {
    case(11, "OneHot", list(&[-1, 5]), &[]).with(list(&[2])).with(list(&[3, 7])).gives(&[2, 2], &[3, 7, 3, 3]);
    case(14, "Trilu", ramp(&[2, 3]), &[("upper", Int(0))]).with(list(&[1])).gives(&[2, 3], &[0, 1, 0, 3, 4, 5]);
    case(13, "Tile", ramp(&[2, 1]), &[]).with(list(&[2, 2])).gives(&[4, 2], &[0, 0, 1, 1, 0, 0, 1, 1]);
    case(9, "EyeLike", ramp(&[2, 2]), &[("k", Int(-1))]).gives(&[2, 2], &[0, 0, 1, 0]);
    let reverse = case(10, "ReverseSequence", ramp(&[3, 2]), &[]).with(list(&[3, 2]));
    reverse.gives(&[3, 2], &[4, 3, 2, 1, 0, 5]);
    let range = |step| {
        let net = Net::new(11).weight("a", &list(&[5])).weight("b", &list(&[0])).weight("c", &list(&[step]));
        net.node("y = Range a b c", &[])
    };
    assert_eq!(range(-2).run(&[]), [list(&[5, 3, 1])]);
    assert_eq!(range(2).run(&[]), [list(&[])]);
    assert_says(&range(0).refusal(), &["the step is 0"]);
}
