//! Rules about resizing.

use tenon_ir::{Filter, Mapping, Resize};

use super::*;
use crate::{Kind, Layer};

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "resize.release",
        applies: |cx| cx.limits.nearest_scale.is_none(),
        sentence: |_| "There is no resize.".into(),
        fix: "use a deconvolution with fixed weights",
        test: Test::Layer(|layer, _| {
            let resize = resize(layer)?;
            Some(Breach::new("this DLA has no resize").cure(cure(layer, resize, Cure::Approximate)))
        }),
        ..REFUSAL
    },
    Rule {
        id: "resize.size",
        applies: |cx| cx.limits.nearest_scale.is_some(),
        sentence: |_| "A resize is given by scales, not by its output's size.".into(),
        fix: "give constant `scales` in place of `sizes`",
        test: Test::Layer(|layer, _| {
            let Kind::Resize { resize, by_size: true } = &layer.kind else { return None };
            Some(Breach::new("it is given by `sizes`, but the DLA needs `scales`").curable_if(is_whole(resize)))
        }),
        ..REFUSAL
    },
    Rule {
        id: "resize.scale",
        applies: |cx| cx.limits.nearest_scale.is_some(),
        sentence: |cx| {
            let linear = cx.limits.linear_scale.map(|limit| format!(", and {limit} for linear")).unwrap_or_default();
            format!("Scales are whole numbers: at most {} for nearest{linear}.", any_of(cx.limits.nearest_scale))
        },
        fix: "enlarge in steps, or use a deconvolution with fixed weights",
        test: Test::Layer(|layer, cx| {
            let resize = resize(layer)?;
            let limit =
                if resize.filter == Filter::Linear { cx.limits.linear_scale? } else { cx.limits.nearest_scale? };
            let [down, across] = resize.scale.map(|scale| (scale * 1e3).round() / 1e3);
            let [rows, columns] = resize.scale.map(|scale| scale.round().clamp(1.0, limit as f32));
            let breach = when([rows, columns] != resize.scale, || {
                format!("scale is {down}x{across}, but must be whole numbers from 1 to {limit}")
            });
            Some(breach?.nearest(format!("scale {rows}x{columns}")).cure(cure(layer, resize, Cure::None)))
        }),
        ..REFUSAL
    },
    Rule {
        id: "resize.mode",
        applies: |cx| cx.limits.nearest_scale.is_some(),
        sentence: |cx| format!("A resize is {}.", modes(cx)),
        fix: "use a deconvolution with fixed weights; another mode would change the values",
        test: Test::Layer(|layer, cx| {
            let resize = resize(layer)?;
            let is_half_pixel = matches!(resize.mapping, Mapping::HalfPixel | Mapping::PytorchHalfPixel);
            let passes = match resize.filter {
                Filter::Floor => resize.mapping == Mapping::Asymmetric,
                Filter::Ceil => false,
                Filter::Linear | Filter::RoundHalfDown | Filter::RoundHalfUp => {
                    is_half_pixel && cx.limits.linear_scale.is_some()
                }
            };
            let breach = when(!passes, || format!("it is {}, but the DLA has only {}", mode(resize), modes(cx)));
            Some(breach?.cure(cure(layer, resize, Cure::Approximate)))
        }),
        ..REFUSAL
    },
];

fn resize(layer: &Layer) -> Option<&Resize> {
    if let Kind::Resize { resize, .. } = &layer.kind { Some(resize) } else { None }
}

fn is_whole(resize: &Resize) -> bool {
    resize.scale.iter().all(|scale| scale.fract() == 0.0)
}

/// Fixed weights can stand in only for a pattern that repeats from pixel to pixel.
fn cure(layer: &Layer, resize: &Resize, with_aligned_corners: Cure) -> Cure {
    match (is_whole(resize), resize.mapping) {
        _ if layer.input().ends_with(&[1, 1]) => Cure::Exact,
        (false, _) => Cure::None,
        (true, Mapping::AlignCorners) => with_aligned_corners,
        (true, _) => Cure::Exact,
    }
}

fn modes(cx: &Context) -> &'static str {
    match cx.limits.linear_scale {
        Some(_) => "nearest (asymmetric with floor, or half_pixel with round_prefer_*) or linear (half_pixel)",
        None => "nearest (asymmetric with floor)",
    }
}

/// In ONNX's words.
fn mode(resize: &Resize) -> String {
    let mapping = match resize.mapping {
        Mapping::HalfPixel => "half_pixel",
        Mapping::PytorchHalfPixel => "pytorch_half_pixel",
        Mapping::TensorflowHalfPixel => "tf_half_pixel_for_nn",
        Mapping::AlignCorners => "align_corners",
        Mapping::Asymmetric => "asymmetric",
    };
    let filter = match resize.filter {
        Filter::Linear => "linear with",
        Filter::Floor => "nearest with nearest_mode=floor and",
        Filter::Ceil => "nearest with nearest_mode=ceil and",
        Filter::RoundHalfDown => "nearest with nearest_mode=round_prefer_floor and",
        Filter::RoundHalfUp => "nearest with nearest_mode=round_prefer_ceil and",
    };
    format!("{filter} coordinate_transformation_mode={mapping}")
}
