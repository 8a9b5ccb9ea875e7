//! Rules about pooling and reductions.

use tenon_ir::{Pool, PoolKind, Reduction};

use super::*;
use crate::{Kind, Layer};

const RESCALE: &str = "count the padding, and multiply the border by the ratio of the counts";

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "pool.window",
        sentence: |cx| format!("Each side of the window is at most {}, with no dilation.", cx.limits.pool_window),
        fix: "chain smaller pools",
        test: Test::Layer(|layer, cx| {
            let window = pool(layer)?.window;
            let dilated = || Some(at_most("dilation", window.dilation, 1)?.cure(Cure::Possible));
            at_most("window", window.kernel, cx.limits.pool_window).or_else(dilated)
        }),
        ..REFUSAL
    },
    Rule {
        id: "pool.stride",
        sentence: |cx| format!("Stride is at most {}.", cx.limits.pool_stride),
        fix: "take the stride in two steps",
        test: Test::Layer(|layer, cx| at_most("stride", pool(layer)?.window.stride, cx.limits.pool_stride)),
        ..REFUSAL
    },
    Rule {
        id: "pool.padding",
        sentence: |cx| match (cx.limits.pool_padding, cx.limits.pool_uneven_padding) {
            (even, uneven) if even == uneven => format!("Padding is at most {even}."),
            (even, uneven) => format!("Padding is at most {even}, or {uneven} if the sides differ."),
        },
        fix: "chain smaller pools",
        test: Test::Layer(|layer, cx| {
            let window = &pool(layer)?.window;
            let is_even = window.pad_before == window.pad_after;
            at_most(
                "padding",
                padding(window),
                if is_even { cx.limits.pool_padding } else { cx.limits.pool_uneven_padding },
            )
        }),
        ..REFUSAL
    },
    Rule {
        id: "pool.average-padding",
        applies: |cx| cx.limits.average_must_count_padding,
        sentence: |_| "An average counts its padding.".into(),
        fix: RESCALE,
        test: Test::Layer(|layer, _| {
            when(leaves_padding_out(layer)?, || "the average leaves its padding out of the count".into())
        }),
        ..REFUSAL
    },
    Rule {
        id: "pool.wrong-values",
        grade: Grade::Hazard,
        applies: |cx| cx.limits.average_miscounts_padding,
        sentence: |_| "An average counts its padding even when told not to, which changes the result.".into(),
        fix: RESCALE,
        test: Test::Layer(|layer, _| {
            when(leaves_padding_out(layer)?, || {
                "the average should leave its padding out of the count, but the DLA counts it in silence".into()
            })
        }),
        ..REFUSAL
    },
    Rule {
        id: "reduce.kind",
        sentence: |cx| match cx.limits.has_late_operators {
            true => "The only reduction is the maximum. ONNX's GlobalAveragePool arrives as a mean.".into(),
            false => "There are no reductions. ONNX's global pools arrive as reductions.".into(),
        },
        source: "NVIDIA's table of DLA operators; public TensorRT 10.3 logs",
        fix: "use pooling windows, or a convolution with fixed weights",
        test: Test::Layer(|layer, cx| {
            let Kind::Reduce { kind, axes } = &layer.kind else { return None };
            let breach = when(*kind != Reduction::Max || !cx.limits.has_late_operators, || {
                format!("TensorRT sees a {kind:?} reduction, which this DLA lacks")
            });
            let is_spatial = layer.input().len() == 4 && axes.iter().all(|&axis| axis >= 2);
            let breach = breach?.curable_if(match kind {
                Reduction::Sum | Reduction::Mean => layer.input().len() == 4 && !axes.contains(&0),
                Reduction::Max => is_spatial,
                Reduction::Min | Reduction::Product => false,
            });
            Some(breach.possible_if_sequence(layer))
        }),
        ..REFUSAL
    },
    Rule {
        id: "reduce.axes",
        applies: |cx| cx.limits.has_late_operators,
        sentence: |_| "A maximum is over channels, height or width of a 4-D tensor.".into(),
        source: GUIDE,
        certainty: |_| Certainty::Unconfirmed("recalled from the guide"),
        fix: "run it outside the DLA",
        cure: Cure::None,
        test: Test::Layer(|layer, _| {
            let Kind::Reduce { kind: Reduction::Max, axes } = &layer.kind else { return None };
            let rank = layer.input().len();
            let breach =
                when(rank != 4 || axes.contains(&0), || format!("it reduces the axes {axes:?} of {rank} dimensions"));
            Some(breach?.possible_if_sequence(layer))
        }),
        ..REFUSAL
    },
];

fn pool(layer: &Layer) -> Option<&Pool> {
    if let Kind::Pool(pool) = &layer.kind { Some(pool) } else { None }
}

/// A last window that rounding up pushes past the edge also has taps that are not counted.
fn leaves_padding_out(layer: &Layer) -> Option<bool> {
    let Pool { kind, window, .. } = pool(layer)?;
    let overhangs = (0..2).any(|axis| {
        let padded = layer.input()[2 + axis] + window.pad_before[axis] + window.pad_after[axis];
        layer.output[2 + axis].saturating_sub(1) * window.stride[axis] + window.span(axis) > padded
    });
    Some(match kind {
        PoolKind::Max => false,
        PoolKind::Average => overhangs || padding(window) != [0, 0],
        PoolKind::AverageWithPadding => overhangs,
    })
}
