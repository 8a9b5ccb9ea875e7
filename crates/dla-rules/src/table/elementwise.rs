//! Rules about activations, arithmetic and comparisons.

use tenon_ir::{Binary, Unary, format_shape};

use super::*;
use crate::{Kind, Layer, Limits, Operand, Precision};

/// A name, and whether a target has it.
type Offer<T> = (T, fn(&Limits) -> bool);

const FUNCTIONS: &[Offer<&str>] = &[
    ("Relu", |_| true),
    ("Sigmoid", |_| true),
    ("Tanh", |_| true),
    ("Clip", |limits| limits.clip_bound.is_some()),
    ("LeakyRelu", |limits| limits.has_leaky_relu),
    ("Abs", |limits| limits.has_leaky_relu),
    ("Sin", |limits| limits.has_late_operators),
    ("Cos", |limits| limits.has_late_operators),
    ("Atan", |limits| limits.has_late_operators),
    ("Atanh", |limits| limits.has_late_operators),
];

const OPERATIONS: &[Offer<Binary>] = &[
    (Binary::Add, |_| true),
    (Binary::Mul, |_| true),
    (Binary::Max, |_| true),
    (Binary::Min, |_| true),
    (Binary::Sub, |limits| limits.has_sub),
    (Binary::Prelu, |limits| limits.has_leaky_relu),
    (Binary::Div, |limits| limits.has_late_operators),
    (Binary::Pow, |limits| limits.has_late_operators),
    (Binary::Equal, |limits| limits.has_equal),
    (Binary::Less, |limits| limits.has_late_operators),
];

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "activation.kind",
        sentence: |cx| format!("A function of one tensor is {}.", any_of(offered(FUNCTIONS, cx))),
        source: "TensorRT's headers and guide; NVIDIA's table of DLA operators",
        certainty: |cx| stated_from(cx, 7, 1, "the activations are first listed in 7.1"),
        fix: "build it from scales, ReLU and Clip, or run it outside the DLA",
        test: Test::Layer(|layer, cx| {
            use Unary::*;
            let Kind::Unary(op) = layer.kind else { return None };
            let name: String = format!("{op:?}").chars().take_while(char::is_ascii_alphabetic).collect();
            let breach = when(!offered(FUNCTIONS, cx).any(|offer| offer == name), || format!("this DLA has no {name}"));
            let is_piecewise =
                matches!(op, Clip { .. } | LeakyRelu { .. } | HardSigmoid { .. } | HardSwish | Abs | Neg);
            let breach = breach?.curable_if(is_piecewise);
            Some(if matches!(op, Erf | Gelu) { breach.cure(Cure::Approximate) } else { breach })
        }),
        ..REFUSAL
    },
    Rule {
        id: "activation.clip",
        applies: |cx| cx.limits.clip_bound.is_some(),
        sentence: |cx| format!("Clip is {}.", clip_range(cx)),
        source: GUIDE,
        fix: "shift and scale the values into that range, and back",
        test: Test::Layer(|layer, cx| {
            let (Kind::Unary(Unary::Clip { min, max }), Some(bounds)) = (&layer.kind, &cx.limits.clip_bound) else {
                return None;
            };
            let breach = when(*min != 0.0 || !bounds.contains(max), || {
                format!("it clips to {min:?}..{max:?}, but the DLA clips only {}", clip_range(cx))
            });
            Some(breach?.nearest(format!("0..{}", max.clamp(*bounds.start(), *bounds.end()))))
        }),
        ..REFUSAL
    },
    Rule {
        id: "activation.trigonometry",
        grade: Grade::AtRisk,
        applies: |cx| cx.limits.has_late_operators,
        sentence: |_| "Sin, Cos and the inverse tangent need INT8. Only one of Atan and Atanh exists.".into(),
        source: GUIDE,
        certainty: |_| Certainty::Unconfirmed("NVIDIA's table says Atanh; the guide, as recalled, says Atan and INT8"),
        fix: "try it on the board, or run it outside the DLA",
        cure: Cure::None,
        test: Test::Layer(|layer, cx| match layer.kind {
            Kind::Unary(Unary::Atan | Unary::Atanh) => {
                Some(Breach::new("sources differ on which inverse tangent exists"))
            }
            Kind::Unary(op @ (Unary::Sin | Unary::Cos)) => {
                when(cx.precision == Precision::Fp16, || format!("{op:?} may need an INT8 input"))
            }
            _ => None,
        }),
    },
    Rule {
        id: "activation.slope",
        applies: |cx| cx.limits.has_leaky_relu,
        sentence: |_| "The slope of PReLU is a constant.".into(),
        fix: "freeze the slope",
        cure: Cure::None,
        test: Test::Layer(|layer, _| {
            let is_computed = layer.kind == Kind::Elementwise(Binary::Prelu) && !layer.inputs[1].is_constant;
            when(is_computed, || "the slope is computed at run time".into())
        }),
        ..REFUSAL
    },
    Rule {
        id: "elementwise.kind",
        sentence: |cx| format!("An operation on two tensors is {}.", any_of(offered(OPERATIONS, cx).map(name))),
        source: "TensorRT's headers; NVIDIA's table of DLA operators",
        fix: "write it with Mul and Add, such as a product with the divisor's reciprocal",
        test: Test::Layer(|layer, cx| {
            let op = operation(layer)?;
            let by_constant = layer.inputs.get(1)?.is_constant;
            let breach = when(!offered(OPERATIONS, cx).any(|offer| offer == op), || {
                format!("this DLA has no {}{}", name(op), if by_constant { ", even with a constant" } else { "" })
            });
            Some(breach?.curable_if(op == Binary::Sub || is_product(layer) || (op == Binary::Prelu && by_constant)))
        }),
        ..REFUSAL
    },
    Rule {
        id: "elementwise.broadcast",
        sentence: |_| "An operand is whole, N,C,1,1 or N,1,1,1; a constant may also have a batch of 1.".into(),
        source: GUIDE,
        certainty: |_| Certainty::Unconfirmed("stated for scales, and recalled for two tensors"),
        fix: "enlarge the operand to the whole shape first",
        test: Test::Layer(|layer, _| {
            let is_combination = operation(layer).is_some() || matches!(layer.kind, Kind::Scale { .. });
            let is_misfit = |input: &&Operand| is_combination && !broadcasts(input, &layer.output);
            let misfit = layer.inputs.iter().find(is_misfit)?;
            let [from, to] = [&misfit.shape, &layer.output].map(|shape| format_shape(shape));
            let cure = if misfit.is_constant { Cure::Exact } else { Cure::Possible };
            Some(Breach::new(format!("the DLA cannot broadcast {from} to {to}")).cure(cure))
        }),
        ..REFUSAL
    },
    Rule {
        id: "elementwise.int8-only",
        grade: Grade::AtRisk,
        applies: |cx| cx.limits.has_late_operators,
        sentence: |_| "Div and Pow need a tensor operand in INT8.".into(),
        source: GUIDE,
        certainty: |_| Certainty::Unconfirmed("recalled from the guide"),
        fix: "write it with Mul, or build in INT8",
        test: Test::Layer(|layer, cx| {
            let op = operation(layer).filter(|op| matches!(op, Binary::Div | Binary::Pow))?;
            let breach = when(cx.precision == Precision::Fp16, || format!("{op:?} may need an INT8 operand"));
            Some(breach?.curable_if(is_product(layer)))
        }),
        ..REFUSAL
    },
    Rule {
        id: "elementwise.exponent",
        applies: |cx| cx.limits.has_late_operators,
        sentence: |cx| format!("The exponent of Pow is one constant from -{0} to {0}.", cx.limits.exponent),
        source: GUIDE,
        certainty: |_| Certainty::Unconfirmed("recalled from the guide"),
        fix: "multiply the tensor by itself",
        test: Test::Layer(|layer, cx| {
            let (Kind::Pow(exponent), limit) = (&layer.kind, cx.limits.exponent) else { return None };
            let Some(exponent) = exponent else {
                return Some(Breach::new("the exponent is not one constant").cure(Cure::None));
            };
            let breach =
                when(exponent.abs() > limit, || format!("the exponent {exponent} is outside -{limit}..{limit}"));
            Some(breach?.nearest(format!("exponent {}", limit.copysign(*exponent))).curable_if(is_product(layer)))
        }),
        ..REFUSAL
    },
    Rule {
        id: "elementwise.comparison",
        applies: |cx| cx.limits.has_equal,
        sentence: |_| "A comparison is in INT8, and its result is cast at once.".into(),
        source: OPERATOR_TABLE,
        fix: "build in INT8 and cast the result to a float, or run it outside the DLA",
        cure: Cure::None,
        test: Test::Layer(|layer, cx| match layer.kind {
            Kind::Comparison { is_cast_at_once: false, .. } => Some(Breach::new("its result is not cast at once")),
            Kind::Comparison { .. } => when(cx.precision == Precision::Fp16, || "the DLA compares only in INT8".into()),
            _ => None,
        }),
        ..REFUSAL
    },
    Rule {
        id: "elementwise.min",
        applies: |cx| cx.target.since(8, 5),
        sentence: |_| "The headers accept Min, but NVIDIA's table of operators does not list it.".into(),
        source: OPERATOR_TABLE,
        certainty: |_| Certainty::Unconfirmed("the sources conflict"),
        fix: "if the board refuses it, negate both operands and the result of a Max",
        test: Test::Layer(|layer, _| {
            when(layer.kind == Kind::Elementwise(Binary::Min), || "NVIDIA's table of operators omits Min".into())
        }),
        ..NOTE
    },
    Rule {
        id: "elementwise.constant",
        sentence: |_| "A constant is folded into the layer that reads it, but may need fallback switched on.".into(),
        source: OPERATOR_TABLE,
        fix: "pass --allowGPUFallback if the board names a constant; nothing then runs on the GPU",
        test: Test::Layer(|layer, _| {
            when(operation(layer).is_some() && layer.has_constant(), || {
                "TensorRT may warn of its constant operand, which is then folded".into()
            })
        }),
        ..NOTE
    },
    Rule {
        id: "scale.power",
        sentence: |_| "A scale multiplies and adds, and takes no power.".into(),
        source: GUIDE,
        fix: "multiply the tensor by itself",
        test: Test::Layer(|layer, _| {
            let Kind::Scale { power } = layer.kind else { return None };
            let breach = when(power != 1.0, || format!("it raises to the power {power}"))?;
            Some(breach.nearest("power 1").curable_if(is_count(power)))
        }),
        ..REFUSAL
    },
];

fn offered<T: Copy>(offers: &[Offer<T>], cx: &Context) -> impl Iterator<Item = T> {
    offers.iter().filter(|(_, exists)| exists(&cx.limits)).map(|(offer, _)| *offer)
}

/// Importers write Greater as Less with its operands swapped.
fn name(op: Binary) -> String {
    match op {
        Binary::Less => "Less/Greater".into(),
        Binary::LessOrEqual => "LessOrEqual/GreaterOrEqual".into(),
        Binary::Prelu => "PRelu".into(),
        _ => format!("{op:?}"),
    }
}

fn operation(layer: &Layer) -> Option<Binary> {
    match layer.kind {
        Kind::Elementwise(op) | Kind::Comparison { op, .. } => Some(op),
        Kind::Pow(_) => Some(Binary::Pow),
        _ => None,
    }
}

fn is_count(exponent: f32) -> bool {
    exponent >= 1.0 && exponent.fract() == 0.0
}

/// Whether products alone can do its work.
fn is_product(layer: &Layer) -> bool {
    match layer.kind {
        Kind::Elementwise(Binary::Div) => layer.inputs[1].is_constant,
        Kind::Pow(exponent) => exponent.is_some_and(is_count),
        _ => false,
    }
}

fn clip_range(cx: &Context) -> String {
    let bounds = cx.limits.clip_bound.iter().map(|bounds| format!("{} to {}", bounds.start(), bounds.end()));
    format!("from 0 to a bound of {}", any_of(bounds))
}

/// Outputs of fewer than four dimensions have a rule of their own.
fn broadcasts(operand: &Operand, output: &[usize]) -> bool {
    let Some(split) = output.len().checked_sub(3).filter(|&split| split > 0) else { return true };
    let shape = [&vec![1; output.len().saturating_sub(operand.shape.len())], &operand.shape[..]].concat();
    let ((batch, picture), (whole_batch, whole)) = (shape.split_at(split), output.split_at(split));
    let batch_suits = batch == whole_batch || (operand.is_constant && batch.iter().all(|&extent| extent == 1));
    batch_suits && (picture == whole || picture[1..] == [1, 1])
}
