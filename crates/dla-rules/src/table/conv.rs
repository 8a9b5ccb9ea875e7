//! Rules about convolutions, and about dense layers, which run as convolutions.

use tenon_ir::format_shape;

use super::*;
use crate::buffer::{BANKS, Banks, Demand};
use crate::{Kind, Layer};

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "conv.weights",
        sentence: |_| "The weights and bias of a convolution or deconvolution are constants.".into(),
        source: OPERATOR_TABLE,
        fix: "freeze the weights, or run the layer outside the DLA",
        cure: Cure::None,
        test: Test::Layer(|layer, _| {
            let has_weights = matches!(layer.kind, Kind::Conv(_) | Kind::Deconv(_) | Kind::Dense);
            let are_computed = layer.inputs[1..].iter().any(|input| !input.is_constant);
            when(has_weights && are_computed, || "its weights or bias are computed at run time".into())
        }),
        ..REFUSAL
    },
    Rule {
        id: "conv.kernel",
        sentence: |cx| format!("Each side of the kernel is at most {}.", cx.limits.conv_kernel),
        fix: "split the kernel, and add the parts",
        test: Test::Layer(|layer, cx| at_most("kernel", window(layer)?.kernel, cx.limits.conv_kernel)),
        ..REFUSAL
    },
    Rule {
        id: "conv.stride",
        sentence: |cx| format!("Stride is at most {}.", cx.limits.conv_stride),
        fix: "take the stride in two steps",
        test: Test::Layer(|layer, cx| at_most("stride", window(layer)?.stride, cx.limits.conv_stride)),
        ..REFUSAL
    },
    Rule {
        id: "conv.padding",
        sentence: |cx| format!("Padding is at most {} on each side.", cx.limits.conv_padding),
        fix: "add the padding in several layers",
        test: Test::Layer(|layer, cx| at_most("padding", padding(window(layer)?), cx.limits.conv_padding)),
        ..REFUSAL
    },
    Rule {
        id: "conv.padding-span",
        applies: |cx| cx.limits.conv_padding_within_kernel,
        sentence: |_| "Padding is less than the kernel.".into(),
        certainty: |_| Certainty::Unconfirmed("the kernel is taken to include its dilation"),
        fix: "add the padding in a layer of its own",
        test: Test::Layer(|layer, _| {
            let window = window(layer)?;
            let ([top, left], [rows, columns]) = (padding(window), [0, 1].map(|axis| window.span(axis)));
            let breach = when(top >= rows || left >= columns, || {
                format!("padding is {top}x{left}, which is not less than the kernel's span of {rows}x{columns}")
            });
            Some(breach?.nearest(format!("padding {}x{}", top.min(rows - 1), left.min(columns - 1))))
        }),
        ..REFUSAL
    },
    Rule {
        id: "conv.dilation",
        applies: |cx| cx.limits.conv_dilation.is_some(),
        sentence: |cx| format!("Dilation is at most {}.", any_of(cx.limits.conv_dilation)),
        fix: "compute the kernel's rows or columns apart, on shifted inputs, and add them",
        test: Test::Layer(|layer, cx| at_most("dilation", window(layer)?.dilation, cx.limits.conv_dilation?)),
        ..REFUSAL
    },
    Rule {
        id: "conv.buffer",
        sentence: |_| format!("One kernel and the input rows under it fit the convolution buffer's {BANKS} banks."),
        source: GUIDE,
        certainty: |cx| stated_from(cx, 8, 4, "published for 8.4; it explains a report from 6.0"),
        fix: SPLIT,
        test: Test::Layer(|layer, cx| {
            let demand = Demand::of(layer, cx.precision)?;
            let banks = demand.banks();
            let breach = when(banks.published() > BANKS, || {
                format!("needs {} ({})", sum(banks.data, banks.weights), contents(layer, demand))
            });
            Some(with_nearest(breach?, demand, Banks::published))
        }),
        ..REFUSAL
    },
    Rule {
        id: "conv.buffer-group",
        grade: Grade::AtRisk,
        sentence: |_| "A convolution also fits the buffer with a group of 16 FP16 or 32 INT8 kernels.".into(),
        source: "NVIDIA's open NVDLA compiler; TensorRT issue 3499",
        certainty: |_| Certainty::Unconfirmed("this count explains one refusal on Orin that the published rule passes"),
        fix: SPLIT,
        test: Test::Layer(|layer, cx| {
            let demand = window(layer).and(Demand::of(layer, cx.precision))?;
            let banks = demand.banks();
            let breach = when(banks.published() <= BANKS && banks.strict() > BANKS, || {
                let (strict, contents) = (sum(banks.data, banks.kernel_group), contents(layer, demand));
                format!("needs {strict} with a group of kernels, though {} with one ({contents})", banks.published())
            });
            Some(with_nearest(breach?, demand, Banks::strict))
        }),
        ..REFUSAL
    },
    Rule {
        id: "conv.buffer-full",
        sentence: |_| format!("A layer that needs exactly {BANKS} banks has none to spare."),
        source: "NVIDIA's open NVDLA compiler; a forum report on ERFNet",
        certainty: |_| Certainty::Unconfirmed("compressed weights may take one more bank"),
        fix: "if the board refuses it, split it by input channels",
        test: Test::Layer(|layer, cx| {
            let banks = Demand::of(layer, cx.precision)?.banks();
            let is_at_risk = window(layer).is_some() && banks.strict() > BANKS;
            when(banks.published() == BANKS && !is_at_risk, || {
                format!("needs {}, with none to spare", sum(banks.data, banks.weights))
            })
        }),
        ..NOTE
    },
    Rule {
        id: "dense.kernel",
        sentence: |cx| format!("A dense layer's input is at most {} high and wide.", cx.limits.conv_kernel),
        source: GUIDE,
        certainty: |_| Certainty::Unconfirmed("a dense layer is taken to be a convolution over its whole input"),
        fix: "write it as convolutions over parts of the input, and add them",
        test: Test::Layer(|layer, cx| match (&layer.kind, layer.input()) {
            (Kind::Dense, &[_, _, height, width]) => at_most("input", [height, width], cx.limits.conv_kernel),
            _ => None,
        }),
        ..REFUSAL
    },
    Rule {
        id: "dense.operands",
        sentence: |_| "A matrix product is a batch of vectors times a constant matrix.".into(),
        source: OPERATOR_TABLE,
        fix: "write a product with a constant as a 1x1 convolution; run one of two tensors outside the DLA",
        cure: Cure::None,
        test: Test::Layer(|layer, _| {
            let breach = when(layer.kind == Kind::MatMul, || match layer.inputs[1].is_constant {
                true => {
                    format!("{} is not a batch of vectors, so the GPU must reshape it", format_shape(layer.input()))
                }
                false => "the second operand is computed at run time, and the DLA needs a constant".into(),
            })?;
            let is_of_pixels = layer.input().len() == 4 && layer.inputs[1].is_constant;
            Some(if is_of_pixels { breach.cure(Cure::Possible) } else { breach })
        }),
        ..REFUSAL
    },
];

const SPLIT: &str = "split it by input channels, kernel rows or width, and join the parts";

fn window(layer: &Layer) -> Option<&Window> {
    if let Kind::Conv(conv) = &layer.kind { Some(&conv.window) } else { None }
}

fn sum(data: usize, weights: usize) -> String {
    format!("{data} data + {weights} weight = {} of the buffer's {BANKS} banks", data + weights)
}

fn contents(layer: &Layer, demand: Demand) -> String {
    let mut text = format!("{} channels x {} wide x {} rows", demand.channels, demand.width, demand.rows());
    if demand.rows() > demand.kernel[0] {
        text += &format!(" at dilation {}", demand.vertical_dilation);
    }
    if matches!(layer.kind, Kind::Conv(conv) if conv.groups > 1) {
        text += "; that all the groups count is unconfirmed";
    }
    text
}

fn with_nearest(breach: Breach, demand: Demand, count: fn(Banks) -> usize) -> Breach {
    let choices = [
        demand.most_dilation(count).map(|dilation| format!("dilation {dilation}")),
        demand.most_width(count).map(|width| format!("width {width}")),
        demand.most_channels(count).map(|channels| format!("{channels} input channels")),
    ];
    if choices.iter().all(Option::is_none) { breach } else { breach.nearest(any_of(choices.into_iter().flatten())) }
}
