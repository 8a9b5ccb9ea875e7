//! Classification losses, which models that score a given answer end in.

use tenon_ir::{DType, Reduction, Result, Scalar, ValueId, format_shape};

use super::reductions::log_probabilities;
use super::{Builder, Node};
use crate::lower::resolve_axis;
use crate::refusals::misfit;

pub(super) fn negative_log_likelihood(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let x = node.input(0)?;
    loss(node, net, x)
}

pub(super) fn softmax_cross_entropy(node: &mut Node, net: &mut Builder) -> Result<Vec<ValueId>> {
    let x = node.input(0)?;
    let logs = log_probabilities(net, x, &[resolve_axis(1, net.rank(x))?])?;
    Ok(vec![loss(node, net, logs)?, logs])
}

fn loss(node: &mut Node, net: &mut Builder, logs: ValueId) -> Result<ValueId> {
    let reductions = [("mean", Some(Reduction::Mean)), ("sum", Some(Reduction::Sum)), ("none", None)];
    let (reduction, ignored) =
        (node.attrs.take_choice("reduction", &reductions)?, node.attrs.take_int("ignore_index")?);
    let (shape, labels) = (net.shape(logs), net.cast(node.input(1)?, DType::I64)?);
    let own = net.shape(labels);
    if shape.len() < 2 || own != [&shape[..1], &shape[2..]].concat() {
        return Err(misfit(format!("labels of {} do not suit {}", format_shape(&own), format_shape(&shape))));
    }
    let counts = match ignored {
        Some(ignored) => net.equal(labels, Scalar::Int(ignored.into())).and_then(|same| net.not(same))?,
        None => net.filled(1.0, DType::Bool, own.clone())?,
    };
    let labels = net.select(counts, labels, 0)?;
    let labels = net.checked_indices(labels, shape[1])?;
    let weights = match node.optional(2)? {
        Some(weights) => net.reshape(weights, vec![shape[1]]).and_then(|weights| net.gather(weights, labels, 0))?,
        None => net.scalar(1.0, logs),
    };
    let labels = net.unsqueeze(labels, &[1])?;
    let picked = net.gather_elements(logs, labels, 1)?;
    let (picked, negated) = (net.squeeze(picked, &[1])?, net.mul(weights, -1.0)?);
    let losses = net.mul(picked, negated)?;
    let losses = net.select(counts, losses, 0.0)?;
    let axes: Vec<_> = (0..own.len()).collect();
    let sum = |net: &mut Builder, terms| net.reduce(Reduction::Sum, terms, &axes, false);
    match reduction {
        None => Ok(losses),
        Some(Reduction::Sum) => sum(net, losses),
        Some(_) => {
            let weights = net.select(counts, weights, 0.0)?;
            let (total, weight) = (sum(net, losses)?, sum(net, weights)?);
            net.div(total, weight)
        }
    }
}
