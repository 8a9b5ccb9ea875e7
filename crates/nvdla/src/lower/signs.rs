//! Finds the tensors that can have all 256 values for their range, by storing a real 0 as -128.
//!
//! A convolution undoes that for nothing, in its bias and its padding. SDP and CDP have no operand to spare for it.

use tenon_ir::{Graph, Unary};

use crate::form::Form;

/// For each value.
pub(super) struct Signs {
    pub is_never_negative: Vec<bool>,
    /// Whether all its readers can take it with a zero of -128.
    pub may_be_shifted: Vec<bool>,
}

impl Signs {
    /// With `is_allowed` false, no tensor is shifted.
    pub fn new(graph: &Graph, forms: &[Form], is_allowed: bool) -> Self {
        let (mut is_never_negative, mut may_be_shifted) =
            (vec![false; graph.values.len()], vec![is_allowed; graph.values.len()]);
        for (node, form) in graph.nodes.iter().zip(forms) {
            is_never_negative[node.output.0] = match *form {
                Form::Unary(Unary::Relu) => true,
                Form::Unary(Unary::Clip { min, max }) => min.min(max) >= 0.0,
                Form::Concat { .. } => node.inputs.iter().all(|id| is_never_negative[id.0]),
                Form::Select { fill, .. } if fill < 0.0 => false,
                _ => may_keep_grid(form) && is_never_negative[node.inputs[0].0],
            };
        }
        for (node, form) in graph.nodes.iter().zip(forms).rev() {
            let takes_any = matches!(
                form,
                Form::Conv { .. }
                    | Form::Deconv { .. }
                    | Form::Dense { .. }
                    | Form::Concat { .. }
                    | Form::Average { .. }
            );
            let takes_shifted = takes_any || (may_keep_grid(form) && may_be_shifted[node.output.0]);
            node.inputs.iter().for_each(|id| may_be_shifted[id.0] &= takes_shifted);
        }
        Self { is_never_negative, may_be_shifted }
    }
}

fn may_keep_grid(form: &Form) -> bool {
    matches!(
        form,
        Form::Extreme { .. }
            | Form::Average { .. }
            | Form::Select { .. }
            | Form::Reshape
            | Form::Flatten
            | Form::Scramble(_)
    )
}
