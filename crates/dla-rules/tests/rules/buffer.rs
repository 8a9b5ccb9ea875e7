//! The bank counts of the layers whose fate on a board is publicly known.

use tenon_dla_rules::buffer::{Banks, Demand};
use tenon_dla_rules::{Grade, Precision};
use tenon_ir::Window;

use crate::context;
use crate::layers::{conv_over, kernel};

fn column(dilation: usize) -> Window {
    Window { dilation: [dilation, 1], ..kernel(3, 1) }
}

#[test]
fn known_layers_have_their_bank_counts() {
    use Precision::*;
    for (channels, width, window, precision, expected) in [
        (128, 80, column(11), Fp16, [15, 1, 1]),
        (128, 80, column(12), Fp16, [16, 1, 1]),
        (128, 80, column(15), Fp16, [20, 1, 1]),
        (128, 80, column(15), Int8, [10, 1, 1]),
        (5120, 1, kernel(1, 1), Fp16, [1, 1, 5]),
        (5120, 128, kernel(1, 1), Fp16, [40, 1, 5]),
        (512, 160, kernel(3, 3), Fp16, [15, 1, 5]),
        (512, 160, kernel(3, 3), Int8, [8, 1, 5]),
        (128, 1024, kernel(1, 1), Fp16, [8, 1, 1]),
        (256, 1024, kernel(1, 1), Fp16, [16, 1, 1]),
    ] {
        let Banks { data, weights, kernel_group } = Demand::new(channels, width, &window, precision).banks();
        assert_eq!([data, weights, kernel_group], expected, "{channels} x {width}, {window:?}, {precision}");
    }
}

#[test]
fn the_largest_dilation_falls_with_the_width() {
    for (width, most) in [(64, 14), (76, 12), (77, 11), (83, 11), (84, 10), (128, 7), (160, 5)] {
        assert_eq!(Demand::new(128, width, &column(16), Precision::Fp16).most_dilation(Banks::published), Some(most));
    }
}

#[test]
fn the_nearest_values_pass_and_the_next_do_not() {
    let cx = context("xavier@6.0");
    let findings = cx.judge(&conv_over(128, 80, column(12)));
    assert_eq!((findings.len(), findings[0].grade), (1, Grade::Fails));
    assert_eq!(findings[0].nearest.as_deref(), Some("dilation 11, width 76 or 112 input channels"));
    assert!(cx.accepts(&conv_over(128, 76, column(12))) && !cx.accepts(&conv_over(128, 77, column(12))));
    assert!(cx.accepts(&conv_over(112, 80, column(12))) && !cx.accepts(&conv_over(113, 80, column(12))));
}
