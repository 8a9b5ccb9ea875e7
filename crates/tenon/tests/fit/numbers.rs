//! Constants at the ends of FP16's range.

use tenon::dla::{Fit, FitOptions};

use crate::harness::operators;
use crate::rewrites::case;

fn scaled(follows_convolution: bool, op: &str, number: f32) -> Fit {
    let layers = case(&[1, 16, 4, 4], |model, x| {
        let (x, number) = (if follows_convolution { model.pointwise(x, 4) } else { x }, model.number(number));
        model.op(&format!("binary({op})"), &[x, number])
    });
    layers.fit("orin", FitOptions::new())
}

#[test]
fn rewrites_keep_their_constants_in_range() {
    for (follows_convolution, op, number, expected) in [
        (true, "mul", 0.25, "Conv"),
        (true, "mul", 1.0 / 16384.0, "Conv Mul"),
        (true, "div", 1e4, "Conv Mul"),
        (true, "div", 1e-6, "Conv Mul Mul"),
        (false, "div", 1e-5, "Mul Mul"),
        (false, "div", -65000.0, "Mul Mul"),
    ] {
        let fit = scaled(follows_convolution, op, number);
        assert_eq!((operators(&fit).as_str(), &fit.notices[..]), (expected, &[][..]), "{op} by {number}");
    }
    for (side, op) in [(257, "reduce(kind:mean,axes:[2,3])"), (256, "reduce(kind:sum,axes:[1,2,3])")] {
        let fit = case(&[1, 2, side, side], |model, x| model.op(op, &[x])).fit("orin", FitOptions::new());
        assert!(fit.fits && fit.notices.is_empty(), "{op}: {:?}", fit.notices);
    }
}

#[test]
fn a_layer_that_cannot_be_kept_in_range_is_named() {
    let fit = scaled(false, "div", 1e-20);
    let layer = format!("`{}`", fit.rewrites[0].layers[0]);
    assert!(matches!(&fit.notices[..], [it] if it.contains(&layer) && it.contains("FP16")), "{:?}", fit.notices);
}
