//! Rules about deconvolutions.

use tenon_ir::Deconv;

use super::*;
use crate::{Kind, Layer};

const AS_CONVOLUTION: &str = "write it as a convolution followed by a deconvolution whose stride is its kernel";

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "deconv.kernel",
        sentence: |cx| format!("Each side of the kernel is at most {}{}.", cx.limits.deconv_kernel, lines(cx)),
        fix: AS_CONVOLUTION,
        test: Test::Layer(|layer, cx| within("kernel", deconv(layer)?.window.kernel, cx.limits.deconv_kernel, cx)),
        ..REFUSAL
    },
    Rule {
        id: "deconv.stride",
        sentence: |cx| format!("Stride is at most {}{}.", cx.limits.deconv_stride, lines(cx)),
        fix: "enlarge in two steps",
        test: Test::Layer(|layer, cx| within("stride", deconv(layer)?.window.stride, cx.limits.deconv_stride, cx)),
        ..REFUSAL
    },
    Rule {
        id: "deconv.padding",
        sentence: |cx| match cx.limits.deconv_padding {
            0 => "There is no padding.".into(),
            limit => format!("Padding is at most {limit}."),
        },
        fix: "use no padding, and crop the result",
        test: Test::Layer(|layer, cx| at_most("padding", padding(&deconv(layer)?.window), cx.limits.deconv_padding)),
        ..REFUSAL
    },
    Rule {
        id: "deconv.uneven",
        sentence: |cx| match cx.limits.deconv_padding {
            0 => "There is no output padding.".into(),
            _ => "Padding is the same on both sides of an axis, so there is no output padding.".into(),
        },
        source: "a forum report on ERFNet",
        certainty: |_| Certainty::Unconfirmed("output padding is taken to reach TensorRT as uneven padding"),
        fix: "extend the kernel with zeros, or crop the result",
        test: Test::Layer(|layer, cx| {
            let Deconv { window, output_padding, .. } = deconv(layer)?;
            let [before, after, added] = [window.pad_before, window.pad_after, *output_padding];
            let text = |[height, width]: [usize; 2]| format!("{height}x{width}");
            if added != [0, 0] {
                return Some(Breach::new(format!("output padding is {}", text(added))).nearest("output padding 0x0"));
            }
            when(before != after && cx.limits.deconv_padding > 0, || {
                format!("padding is {} before and {} after", text(before), text(after))
            })
        }),
        ..REFUSAL
    },
    Rule {
        id: "deconv.stride-kernel",
        applies: |cx| cx.limits.deconv_stride_is_kernel,
        sentence: |_| "Stride equals the kernel.".into(),
        fix: AS_CONVOLUTION,
        test: Test::Layer(|layer, _| {
            let Window { kernel: [rows, columns], stride: [down, across], .. } = deconv(layer)?.window;
            let breach = when([rows, columns] != [down, across], || {
                format!("stride is {down}x{across}, but this release needs it to equal the kernel, {rows}x{columns}")
            });
            Some(breach?.nearest(format!("kernel {down}x{across}")))
        }),
        ..REFUSAL
    },
    Rule {
        id: "deconv.groups",
        applies: |cx| cx.limits.deconv_is_plain,
        sentence: |_| "There is one group.".into(),
        fix: "fill the weights out with zeros to one group",
        test: Test::Layer(|layer, _| {
            let groups = deconv(layer)?.groups;
            Some(when(groups > 1, || format!("it has {groups} groups; the limit is 1"))?.nearest("1 group"))
        }),
        ..REFUSAL
    },
    Rule {
        id: "deconv.dilation",
        applies: |cx| cx.limits.deconv_is_plain,
        sentence: |_| "There is no dilation.".into(),
        fix: "fill the kernel's gaps with zeros",
        test: Test::Layer(|layer, _| at_most("dilation", deconv(layer)?.window.dilation, 1)),
        ..REFUSAL
    },
    Rule {
        id: "deconv.square",
        applies: |cx| cx.limits.deconv_slow_squares.is_some(),
        sentence: |cx| {
            let sizes =
                cx.limits.deconv_slow_squares.iter().map(|sizes| format!("{} to {}", sizes.start(), sizes.end()));
            format!("A square kernel with an equal stride of {} is turned off, as too slow to compile.", any_of(sizes))
        },
        source: GUIDE,
        certainty: |cx| stated_from(cx, 8, 4, "stated for 8.4"),
        fix: "enlarge the height and the width in separate layers",
        test: Test::Layer(|layer, cx| {
            let (Window { kernel, stride, .. }, sizes) =
                (deconv(layer)?.window, cx.limits.deconv_slow_squares.as_ref()?);
            let side = kernel[0];
            let breach = when(sizes.contains(&side) && [kernel, stride] == [[side; 2]; 2], || {
                format!("kernel and stride of {side}x{side} are turned off, as too slow to compile")
            });
            Some(breach?.nearest(format!("kernel and stride {0}x{0}", sizes.start() - 1)))
        }),
        ..REFUSAL
    },
    Rule {
        id: "deconv.wrong-values",
        grade: Grade::Hazard,
        applies: |cx| cx.limits.deconv_safe_channels.is_some(),
        sentence: |cx| {
            let limit = any_of(cx.limits.deconv_safe_channels);
            format!("With a stride above 1, more than {limit} output channels are reported to give wrong values.")
        },
        source: "a forum report on JetPack 4.4; TensorRT issue 1700",
        certainty: |_| Certainty::Unconfirmed("reported for stride 4 on 7.1, and no cause was found"),
        fix: "split it by output channels, and concatenate the parts",
        test: Test::Layer(|layer, cx| {
            let ([down, across], limit) = (deconv(layer)?.window.stride, cx.limits.deconv_safe_channels?);
            let channels = layer.output[1];
            let breach = when(down.max(across) > 1 && channels > limit, || {
                format!("stride {down}x{across} with {channels} output channels builds, but may give wrong values")
            });
            Some(breach?.nearest(format!("{limit} output channels")))
        }),
        ..REFUSAL
    },
];

fn deconv(layer: &Layer) -> Option<&Deconv> {
    if let Kind::Deconv(deconv) = &layer.kind { Some(deconv) } else { None }
}

fn lines(cx: &Context) -> String {
    match cx.limits.deconv_lines {
        [] => String::new(),
        lengths => format!(", or is {} along one axis and 1 along the other", any_of(lengths)),
    }
}

fn within(what: &str, measure: [usize; 2], limit: usize, cx: &Context) -> Option<Breach> {
    match measure {
        [1, length] | [length, 1] if cx.limits.deconv_lines.contains(&length) => None,
        _ => at_most(what, measure, limit),
    }
}
