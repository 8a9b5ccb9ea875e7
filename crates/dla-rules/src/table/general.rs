//! Rules about any layer: its operator, and the type and size of its tensors.

use tenon_ir::format_shape;

use super::*;
use crate::{Kind, Layer, batch_of};

/// Operators that the DLA lacks, but that are exact combinations of others.
const REWRITABLE: &[&str] = &["DepthToSpace", "Identity", "Mean", "ShuffleChannel", "SpaceToDepth", "Swish"];

/// Some uses of these are steps of a shuffle or a broadcast, or work along the channels.
const SOMETIMES_REWRITABLE: &[&str] = &["CumSum", "Expand", "Gather", "Tile"];

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "layer.operator",
        sentence: |_| "The DLA has only the kinds of layer that these rules name, over two spatial dimensions.".into(),
        source: OPERATOR_TABLE,
        certainty: |_| Certainty::Documented,
        fix: "build it from layers that the DLA has, or run it outside the DLA",
        test: Test::Layer(|layer, _| {
            let Kind::Other(op) = &layer.kind else { return None };
            let breach = Breach::new(format!("the DLA has no {op}")).curable_if(REWRITABLE.contains(&op.as_str()));
            Some(if SOMETIMES_REWRITABLE.contains(&op.as_str()) { breach.cure(Cure::Possible) } else { breach })
        }),
        ..REFUSAL
    },
    Rule {
        id: "layer.quantized",
        sentence: |_| "Explicit quantisation (Q/DQ) is not accepted.".into(),
        source: OPERATOR_TABLE,
        certainty: |cx| match cx.target.since(10, 0) {
            true => Certainty::Unconfirmed("stated only up to 8.6"),
            false => Certainty::Documented,
        },
        fix: "remove the Q/DQ nodes, and give their scales in a calibration cache",
        cure: Cure::Possible,
        test: Test::Layer(|layer, _| when(layer.kind == Kind::Quantized, || "the DLA takes no Q/DQ nodes".into())),
        ..REFUSAL
    },
    Rule {
        id: "tensor.type",
        sentence: |_| "Tensors hold real numbers, computed in FP16 or INT8.".into(),
        fix: "compute with floats, or run it outside the DLA",
        cure: Cure::None,
        test: Test::Layer(|layer, _| {
            let whole = layer.inputs.iter().find(|input| !input.is_constant && !input.dtype.is_float())?;
            when(!is_foreign(layer), || format!("an input is {}, but the DLA has only FP16 and INT8", whole.dtype))
        }),
        ..REFUSAL
    },
    Rule {
        id: "tensor.rank",
        sentence: |_| "Tensors have at least 4 dimensions; with fewer, the GPU must reshape them.".into(),
        source: ORIN_LOGS,
        certainty: |cx| match cx.target.since(10, 0) {
            true => Certainty::Observed,
            false => Certainty::Unconfirmed("seen only in 10.3"),
        },
        fix: "keep the tensor in 4 dimensions, with 1 for those it lacks",
        test: Test::Layer(|layer, _| {
            let has_own_rule =
                matches!(layer.kind, Kind::Reshape { .. } | Kind::Transpose(_) | Kind::Slice(_) | Kind::MatMul);
            let breach = when(layer.output.len() < 4 && !has_own_rule && !is_foreign(layer), || {
                format!("{} has fewer than 4 dimensions, so the GPU must reshape it", format_shape(&layer.output))
            });
            Some(breach?.curable_if(layer.output.len() == 2).possible_if_sequence(layer))
        }),
        ..REFUSAL
    },
    Rule {
        id: "tensor.size",
        sentence: |cx| format!("Channels, height and width are each at most {}, and so are groups.", cx.limits.extent),
        certainty: |cx| stated_from(cx, 7, 2, "stated from 7.2 on, and before that only for output channels"),
        fix: "split the tensor, or end the network before it",
        test: Test::Layer(|layer, cx| {
            let limit = cx.limits.extent;
            let exceeds = |shape: &[usize], axes| shape.iter().rev().take(axes).any(|&extent| extent > limit);
            let shape = layer.tensor_shapes().find(|shape| exceeds(shape, 3))?;
            let message = format!("{} has a dimension above {limit}", format_shape(shape));
            let has_only_many_channels = matches!(layer.kind, Kind::Conv(_) | Kind::Dense) && !exceeds(shape, 2);
            Some(Breach::new(message).nearest(format!("{limit} along each axis")).curable_if(has_only_many_channels))
        }),
        ..REFUSAL
    },
    Rule {
        id: "tensor.batch",
        sentence: |cx| format!("The dimensions before the last three multiply to at most {}.", cx.limits.batch),
        source: GUIDE,
        certainty: |cx| match cx.target.since(6, 0) {
            true => stated_from(cx, 8, 4, "the release in which the limit rose from 32 is not known"),
            false => Certainty::Documented,
        },
        fix: "use a smaller batch",
        cure: Cure::None,
        test: Test::Layer(|layer, cx| {
            let (limit, shape) = (cx.limits.batch, layer.tensor_shapes().max_by_key(|shape| batch_of(shape))?);
            let breach = when(batch_of(shape) > limit, || {
                format!("{} counts as a batch of {}; the limit is {limit}", format_shape(shape), batch_of(shape))
            });
            Some(breach?.nearest(format!("batch {limit}")))
        }),
        ..REFUSAL
    },
];

/// Such a layer is refused whatever its tensors are.
fn is_foreign(layer: &Layer) -> bool {
    matches!(layer.kind, Kind::Other(_) | Kind::Quantized)
}
