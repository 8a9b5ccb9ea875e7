//! Rules that hold only in INT8.

use tenon_ir::{Binary, Unary};

use super::*;
use crate::{Kind, Precision};

fn is_int8(cx: &Context) -> bool {
    cx.precision == Precision::Int8 && cx.limits.has_int8
}

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "int8.release",
        applies: |cx| cx.precision == Precision::Int8 && !cx.limits.has_int8,
        sentence: |_| "There is no INT8.".into(),
        source: "notes on TensorRT 5's developer guide",
        certainty: |_| Certainty::Unconfirmed("stated only of inputs and outputs"),
        fix: "build in FP16, or use TensorRT 5.1 or later",
        cure: Cure::None,
        test: Test::Layer(|_, _| Some(Breach::new("this release runs the DLA only in FP16"))),
        ..REFUSAL
    },
    Rule {
        id: "int8.shared-scale",
        applies: is_int8,
        sentence: |_| {
            "One scale serves a pool's input and output, both inputs of an operation, and all the tensors of a \
             concatenation."
                .into()
        },
        fix: "calibrate with the second entropy calibrator, which gives them the largest range",
        test: Test::Layer(|layer, _| {
            let tensors = match layer.kind {
                Kind::Pool(_) => "its input and output",
                Kind::Concat { .. } => "its inputs and output",
                Kind::Elementwise(op) if op != Binary::Prelu && !layer.has_constant() => "its inputs",
                _ => return None,
            };
            Some(Breach::new(format!("not judged without scales: {tensors} must share one")))
        }),
        ..NOTE
    },
    Rule {
        id: "int8.as-fp16",
        applies: is_int8,
        sentence: |_| "Sigmoid, tanh, LRN and softmax are computed in FP16.".into(),
        source: "TensorRT's developer guide; a public build of YOLO11",
        fix: "allow FP16 in the build as well",
        test: Test::Layer(|layer, _| {
            let is_widened = matches!(
                layer.kind,
                Kind::Unary(Unary::Sigmoid | Unary::Tanh) | Kind::Lrn { .. } | Kind::Softmax { .. }
            );
            when(is_widened, || "it is computed in FP16".into())
        }),
        ..NOTE
    },
    Rule {
        id: "int8.scales",
        applies: is_int8,
        sentence: |_| "Every tensor has one symmetric scale; a layer whose tensors lack one runs in FP16.".into(),
        source: "NVIDIA's DLA FAQ; TensorRT issue 3211",
        fix: "give the build a calibration cache",
        test: Test::Network(|facts, _| {
            when(facts.dla_layers > 0, || {
                "scales and weights were not judged: a layer without scales runs in FP16, and builds have failed \
                 in INT8 alone"
                    .into()
            })
        }),
        ..NOTE
    },
];
