//! Which constants may stay. The rule is to replace: a constant stays only for one of the reasons here.

use std::ops::Range;

use tenon_ir::{DType, Scalar, Tensor};

use super::flow::{Flow, LINK, Step};
use crate::scrub::plain::is_plain;
use crate::scrub::{FEW, Reason};

/// The operands that set how an operator works.
fn structural_operands(op: &str) -> Range<usize> {
    match op {
        "Range" | "ConstantOfShape" | "If" | "HannWindow" | "HammingWindow" | "BlackmanWindow" | "MelWeightMatrix" => {
            0..5
        }
        "Loop" => 0..2,
        "Reshape" | "Expand" | "Tile" | "Slice" | "Squeeze" | "Unsqueeze" | "Split" | "SplitToSequence" | "Resize"
        | "Upsample" | "Pad" | "TopK" | "CumSum" | "Trilu" | "OneHot" | "Dropout" | "Gather" | "GatherND"
        | "GatherElements" | "Compress" | "Col2Im" | "CenterCropPad" | "AffineGrid" | "MaxUnpool" | "DFT"
        | "ReverseSequence" | "SequenceAt" => 1..5,
        "Scatter" | "ScatterND" | "ScatterElements" => 1..2,
        "NonMaxSuppression" | "RoiAlign" => 2..5,
        "LSTM" | "GRU" | "RNN" => 4..5,
        _ if op.starts_with("Reduce") => 1..2,
        _ => 0..0,
    }
}

/// The operands that training sets, however round their values.
fn trained_operands(op: &str) -> &'static [usize] {
    match op {
        "Conv"
        | "ConvTranspose"
        | "FusedConv"
        | "InstanceNormalization"
        | "LayerNormalization"
        | "GroupNormalization"
        | "RMSNormalization"
        | "PRelu" => &[1, 2],
        "Gemm" | "MatMul" | "Einsum" => &[0, 1, 2],
        "BatchNormalization" => &[1, 2, 3, 4],
        "LSTM" | "GRU" | "RNN" => &[1, 2, 3, 5, 6, 7],
        "DeformConv" => &[1, 3],
        "DequantizeLinear" => &[0],
        "ConvInteger" | "MatMulInteger" => &[0, 1],
        "QLinearConv" | "QLinearMatMul" => &[0, 3, 8],
        "QGemm" => &[0, 3, 6],
        _ => &[],
    }
}

fn reads_only_shape(step: &Step) -> bool {
    matches!(step.op.as_str(), "Shape" | "Size")
}

/// What each value is used for, directly or through arithmetic on constants and shapes.
pub struct Roles {
    structural: Vec<bool>,
    trained: Vec<bool>,
}

impl Roles {
    pub fn of(flow: &Flow) -> Self {
        let mut is_computed = vec![false; flow.names.len()];
        flow.fed.iter().for_each(|&value| is_computed[value] = true);
        let steps = || flow.steps.iter().filter(|step| !reads_only_shape(step));
        spread(&mut is_computed, steps().map(|step| (&step.inputs[..], &step.outputs[..])));

        let (mut structural, mut trained) = (vec![false; flow.names.len()], vec![false; flow.names.len()]);
        let mut is_sum = vec![false; flow.names.len()];
        for step in &flow.steps {
            structural_operands(&step.op)
                .filter_map(|index| step.inputs.get(index))
                .for_each(|&v| structural[v] = true);
            trained_operands(&step.op)
                .iter()
                .filter_map(|&index| step.inputs.get(index))
                .for_each(|&v| trained[v] = true);
            match step.op.as_str() {
                "ConvInteger" | "MatMulInteger" => step.outputs.iter().for_each(|&value| is_sum[value] = true),
                // An integer bias.
                "Add" if step.inputs.iter().any(|&value| is_sum[value]) => {
                    step.inputs.iter().for_each(|&value| trained[value] = true);
                }
                _ => {}
            }
        }
        // An index that depends on the input says nothing of the weights that led to it.
        let fixed = || steps().filter(|step| step.op == LINK || step.outputs.iter().all(|&value| !is_computed[value]));
        let data = |step: &Step| match step.op.as_str() {
            "CastLike" | "QuantizeLinear" | "DequantizeLinear" => step.inputs.len().min(1),
            _ => step.inputs.len(),
        };
        for role in [&mut structural, &mut trained] {
            spread(role, fixed().map(|step| (&step.outputs[..], &step.inputs[..data(step)])));
        }
        Self { structural, trained }
    }

    pub fn reason_to_keep(&self, value: usize, data: &Tensor) -> Option<Reason> {
        let (dtype, count, is_trained) = (data.dtype(), data.ty().elements(), self.trained[value]);
        let is_index = matches!(dtype, DType::I32 | DType::I64);
        if count == 0 || (self.structural[value] && (count <= FEW || is_index)) {
            return Some(Reason::Structure);
        }
        let numbers = || data.scalars().map(Scalar::float);
        let first = data.get(0).float();
        let is_uniform = numbers().all(|number| number == first);
        if !dtype.is_float() {
            return match (is_trained, dtype) {
                (true, _) => (is_uniform && first == 0.0).then_some(Reason::Formula),
                (false, DType::Bool) => Some(Reason::Mask),
                // Such as a zero point.
                (false, _) => (is_uniform || (is_index && count <= FEW)).then_some(Reason::Structure),
            };
        }
        if (is_uniform && is_plain(first, dtype))
            || (!is_trained && count <= FEW && numbers().all(|n| is_plain(n, dtype)))
        {
            return Some(Reason::Formula);
        }
        // Attention's masks add a large negative number.
        let is_mask = !is_trained && numbers().all(|number| number == 0.0 || number == 1.0 || number <= -1e4);
        is_mask.then_some(Reason::Mask)
    }
}

/// Marks all that can be reached from what is marked. Each edge leads from any of some values to all of some others.
fn spread<'a>(marked: &mut [bool], edges: impl Iterator<Item = (&'a [usize], &'a [usize])>) {
    let mut leaving = vec![Vec::new(); marked.len()];
    edges.for_each(|(from, to)| from.iter().for_each(|&value| leaving[value].push(to)));
    let mut pending: Vec<_> = (0..marked.len()).filter(|&value| marked[value]).collect();
    while let Some(value) = pending.pop() {
        for &next in leaving[value].iter().copied().flatten() {
            if !std::mem::replace(&mut marked[next], true) {
                pending.push(next);
            }
        }
    }
}
