//! Rules about the layers that normalise along an axis.

use super::*;
use crate::{Kind, Layer, Release, batch_of};

const OUTSIDE: &str = "end the network before it, and normalise on the GPU or CPU";

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "softmax.chip",
        applies: |cx| !cx.limits.has_softmax,
        sentence: |_| "There is no softmax.".into(),
        certainty: |_| Certainty::Documented,
        fix: OUTSIDE,
        cure: Cure::None,
        test: Test::Layer(|layer, _| axis(layer).map(|_| Breach::new("Xavier's DLA has no softmax"))),
        ..REFUSAL
    },
    Rule {
        id: "softmax.axis",
        applies: |cx| cx.limits.has_softmax,
        sentence: |cx| {
            let limit = cx.limits.softmax_map_axis;
            format!(
                "Softmax is along channels, height or width, over at most {limit} values unless the other two are 1."
            )
        },
        fix: OUTSIDE,
        cure: Cure::None,
        test: Test::Layer(|layer, cx| {
            let (axis, limit) = (axis(layer)?, cx.limits.softmax_map_axis);
            if axis + 3 < layer.input().len() {
                return Some(Breach::new("it runs along the batch"));
            }
            let length = layer.input()[axis];
            let breach = when(length > limit && is_over_map(layer, axis), || {
                format!("it runs along {length} values at each point of a map; the limit is {limit}")
            });
            Some(breach?.nearest(format!("{limit} values")))
        }),
        ..REFUSAL
    },
    Rule {
        id: "softmax.early",
        grade: Grade::AtRisk,
        applies: |cx| cx.limits.has_softmax && cx.target.release() == Release::new(8, 4),
        sentence: |_| {
            "The guide allows softmax only over one vector, at batch 1, though the headers allow more.".into()
        },
        source: GUIDE,
        fix: OUTSIDE,
        cure: Cure::None,
        test: Test::Layer(|layer, _| {
            when(is_over_map(layer, axis(layer)?) || batch_of(layer.input()) > 1, || {
                "the guide of this release allows softmax only over one vector, at batch 1".into()
            })
        }),
        ..REFUSAL
    },
    Rule {
        id: "softmax.approximate",
        applies: |cx| cx.limits.has_softmax,
        sentence: |_| "Softmax at each point of a map is approximate.".into(),
        fix: "compare the board's output with the reference",
        test: Test::Layer(|layer, _| {
            when(is_over_map(layer, axis(layer)?), || "the DLA approximates a softmax over a map".into())
        }),
        ..NOTE
    },
    Rule {
        id: "lrn.window",
        sentence: |cx| format!("LRN is across {} channels.", any_of(cx.limits.lrn_windows)),
        certainty: |cx| stated_from(cx, 7, 1, "the windows are first listed in 7.1"),
        fix: "run it outside the DLA",
        cure: Cure::None,
        test: Test::Layer(|layer, cx| {
            let (Kind::Lrn { window, across_channels }, windows) = (&layer.kind, cx.limits.lrn_windows) else {
                return None;
            };
            if !across_channels {
                return Some(Breach::new("it normalises within each channel, but the DLA does so only across them"));
            }
            let nearest = windows.iter().min_by_key(|size| size.abs_diff(*window))?;
            let breach = when(nearest != window, || format!("window is {window}, but must be {}", any_of(windows)));
            Some(breach?.nearest(format!("window {nearest}")))
        }),
        ..REFUSAL
    },
];

fn axis(layer: &Layer) -> Option<usize> {
    if let Kind::Softmax { axis } = layer.kind { Some(axis) } else { None }
}

/// Whether any other axis but the batch is above 1.
fn is_over_map(layer: &Layer, axis: usize) -> bool {
    let shape = layer.input();
    (shape.len().saturating_sub(3).max(1)..shape.len()).any(|other| other != axis && shape[other] > 1)
}
