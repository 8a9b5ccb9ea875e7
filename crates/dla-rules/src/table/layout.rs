//! Rules about the layers that move elements without changing them.

use tenon_ir::{SliceRange, format_shape};

use super::*;
use crate::{Fill, Kind, Layer};

const SELECT: &str = "select the elements with a convolution of fixed weights";
const KEEP_PICTURES: &str = "keep tensors in 4 dimensions, and fold the reordering into a convolution's weights";

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "concat.inputs",
        sentence: |_| "A concatenation has two inputs or more.".into(),
        source: "a public log of YOLOv3 on Xavier",
        certainty: |_| Certainty::Observed,
        fix: "remove the layer",
        test: Test::Layer(|layer, _| {
            when(matches!(layer.kind, Kind::Concat { .. }) && layer.inputs.len() < 2, || "it has only one input".into())
        }),
        ..REFUSAL
    },
    Rule {
        id: "concat.axis",
        sentence: |_| "A concatenation is along the channels.".into(),
        fix: "end the network before it, and join the parts outside",
        cure: Cure::None,
        test: Test::Layer(|layer, _| {
            let Kind::Concat { axis } = layer.kind else { return None };
            let breach = when(layer.output.len() >= 3 && axis + 3 != layer.output.len(), || {
                format!("it joins along axis {axis} of {}, which is not the channels", format_shape(&layer.output))
            });
            Some(breach?.possible_if_sequence(layer))
        }),
        ..REFUSAL
    },
    Rule {
        id: "slice.release",
        applies: |cx| !cx.limits.has_slice,
        sentence: |_| "There is no slice, split or crop.".into(),
        fix: SELECT,
        test: Test::Layer(|layer, _| {
            let ranges = ranges(layer)?;
            Some(
                Breach::new("this DLA has no slice")
                    .curable_if(cuts_a_picture(layer, ranges))
                    .possible_if_sequence(layer),
            )
        }),
        ..REFUSAL
    },
    Rule {
        id: "slice.shape",
        applies: |cx| cx.limits.has_slice,
        sentence: |_| "A slice is of a 4-D tensor, and keeps its whole batch.".into(),
        fix: "end the network before it",
        cure: Cure::None,
        test: Test::Layer(|layer, _| {
            let breach = when(!cuts_a_picture(layer, ranges(layer)?), || match layer.input().len() {
                4 => "it cuts the batch".into(),
                _ => format!("it slices {}, but the DLA slices only 4 dimensions", format_shape(layer.input())),
            });
            Some(breach?.possible_if_sequence(layer))
        }),
        ..REFUSAL
    },
    Rule {
        id: "slice.stride",
        applies: |cx| cx.limits.has_slice,
        sentence: |_| "A slice has a step of 1.".into(),
        fix: SELECT,
        test: Test::Layer(|layer, _| {
            let ranges = ranges(layer)?;
            let step = ranges.iter().map(|range| range.step).find(|&step| step != 1)?;
            let is_curable = cuts_a_picture(layer, ranges) && ranges[2..].iter().all(|range| range.step > 0);
            Some(Breach::new(format!("it has a step of {step}")).nearest("step 1").curable_if(is_curable))
        }),
        ..REFUSAL
    },
    Rule {
        id: "pad.mode",
        sentence: |cx| match cx.limits.has_pad {
            true => "A pad fills with zeros or wraps round, and keeps the batch.".into(),
            false => "There is no pad.".into(),
        },
        source: "TensorRT's headers; NVIDIA's table of DLA operators",
        fix: "move the padding into the convolution or pool that follows",
        test: Test::Layer(|layer, cx| {
            let Kind::Pad(fill) = layer.kind else { return None };
            let keeps_batch = layer.output.len() == 4 && layer.output[0] == layer.input()[0];
            let breach = match cx.limits.has_pad {
                false => Breach::new("this DLA has no pad layer"),
                true if fill == Fill::Other => Breach::new("the DLA pads only with zeros, or by wrapping round"),
                true => when(!keeps_batch, || "the DLA pads only channels, height and width".into())?,
            };
            Some(breach.cure(if fill == Fill::Zero { Cure::Exact } else { Cure::Possible }).curable_if(keeps_batch))
        }),
        ..REFUSAL
    },
    Rule {
        id: "shuffle.release",
        applies: |cx| !cx.limits.has_shuffle,
        sentence: |_| "There is no reshape or transpose.".into(),
        source: OPERATOR_TABLE,
        certainty: |_| Certainty::Unconfirmed("they are listed for 8.5, and may have come sooner"),
        fix: KEEP_PICTURES,
        cure: Cure::Possible,
        test: Test::Layer(|layer, _| {
            when(is_shuffle(layer), || format!("this DLA has no reshape or transpose ({})", change(layer)))
        }),
        ..REFUSAL
    },
    Rule {
        id: "shuffle.shape",
        applies: |cx| cx.limits.has_shuffle,
        sentence: |_| "A reshape or transpose is from 4 dimensions to 4, and leaves the batch alone.".into(),
        source: ORIN_LOGS,
        certainty: |_| Certainty::Unconfirmed("only a flatten to 2 dimensions was seen to fall back"),
        fix: KEEP_PICTURES,
        cure: Cure::Possible,
        test: Test::Layer(|layer, _| {
            let moves_batch = matches!(&layer.kind, Kind::Transpose(order) if order.first() != Some(&0));
            let passes = matches!((layer.input(), &layer.output[..]), ([from, _, _, _], [to, _, _, _]) if from == to);
            when(is_shuffle(layer) && (moves_batch || !passes), || {
                format!("it turns {}, but the DLA needs 4 dimensions and the same batch", change(layer))
            })
        }),
        ..REFUSAL
    },
    Rule {
        id: "shuffle.neighbour",
        applies: |cx| cx.limits.has_shuffle,
        sentence: |_| "A reshape is not directly next to a slice or a concatenation.".into(),
        source: "Ultralytics issue 18012",
        certainty: |_| Certainty::Observed,
        fix: "put a layer that changes nothing between them, or end the network before it",
        cure: Cure::Possible,
        test: Test::Layer(|layer, _| {
            when(layer.kind == Kind::Reshape { beside_slice_or_concat: true }, || {
                "it is directly next to a slice or a concatenation".into()
            })
        }),
        ..REFUSAL
    },
];

fn ranges(layer: &Layer) -> Option<&[SliceRange]> {
    if let Kind::Slice(ranges) = &layer.kind { Some(ranges) } else { None }
}

fn cuts_a_picture(layer: &Layer, ranges: &[SliceRange]) -> bool {
    ranges.len() == 4 && ranges[0].len == layer.input()[0]
}

fn is_shuffle(layer: &Layer) -> bool {
    matches!(layer.kind, Kind::Reshape { .. } | Kind::Transpose(_))
}

fn change(layer: &Layer) -> String {
    format!("{} into {}", format_shape(layer.input()), format_shape(&layer.output))
}
