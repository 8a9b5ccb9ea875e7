//! The operators that make a whole line of their result at once.

use std::cmp::Ordering;

use tenon_ir::{Binary, Op, Scalar, Suppress};

use crate::Operands;
use crate::arithmetic::{binary, max};
use crate::operands::with;

/// The axis of the result along which the operator's lines run, if it is one of these.
pub fn axis(op: &Op) -> Option<usize> {
    match op {
        Op::Softmax { axis } | Op::Normalize { axis, .. } | Op::CumulativeSum { axis } | Op::ArgSort { axis, .. } => {
            Some(*axis)
        }
        Op::Scatter { .. } => Some(0),
        Op::Suppress(_) => Some(2),
        _ => None,
    }
}

/// The line of the result through the coordinates `at`.
pub(crate) fn evaluate(op: &Op, inputs: &impl Operands, at: &[usize]) -> Vec<Scalar> {
    let line = |operand: usize, axis: usize| -> Vec<Scalar> {
        (0..inputs.shape(operand)[axis]).map(|position| inputs.at(operand, &with(at, axis, position))).collect()
    };
    let floats = |axis: usize| line(0, axis).into_iter().map(Scalar::float).collect::<Vec<_>>();
    match *op {
        Op::Softmax { axis } => {
            let xs = floats(axis);
            let peak = xs.iter().copied().fold(f64::NEG_INFINITY, max);
            let total: f64 = xs.iter().map(|x| (x - peak).exp()).sum();
            xs.iter().map(|x| Scalar::Float((x - peak).exp() / total)).collect()
        }
        Op::Normalize { axis, epsilon, centre } => {
            let xs = floats(axis);
            let mean = if centre { xs.iter().sum::<f64>() / xs.len() as f64 } else { 0.0 };
            let variance = xs.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / xs.len() as f64;
            xs.iter().map(|x| Scalar::Float((x - mean) / (variance + f64::from(epsilon)).sqrt())).collect()
        }
        Op::CumulativeSum { axis } => {
            let mut sums = line(0, axis);
            (1..sums.len()).for_each(|i| sums[i] = binary(Binary::Add, sums[i - 1], sums[i]));
            sums
        }
        Op::ArgSort { axis, count, descending } => {
            sorted(&line(0, axis), descending)[..count].iter().map(|&i| Scalar::Int(i as i128)).collect()
        }
        Op::Scatter { combine } => {
            let mut data = line(0, 0);
            for (k, update) in line(2, 0).into_iter().enumerate() {
                let row = inputs.get(1, k).int().rem_euclid(data.len() as i128) as usize;
                data[row] = combine.map_or(update, |op| binary(op, data[row], update));
            }
            data
        }
        Op::Suppress(rule) => {
            suppress(rule, &line(1, 2), |n| [0, 1, 2, 3].map(|k| inputs.at(0, &[at[0], at[1], n, k]).float() as f32))
        }
        _ => unreachable!("`axis` names no other operator"),
    }
}

fn sorted(values: &[Scalar], descending: bool) -> Vec<usize> {
    let compare = |a: Scalar, b: Scalar| -> Ordering {
        match (a, b) {
            (Scalar::Float(a), Scalar::Float(b)) => a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan())),
            _ => a.int().cmp(&b.int()),
        }
    };
    let mut order: Vec<_> = (0..values.len()).collect();
    order.sort_by(|&i, &j| if descending { compare(values[j], values[i]) } else { compare(values[i], values[j]) });
    order
}

fn suppress(rule: Suppress, scores: &[Scalar], corners: impl Fn(usize) -> [f32; 4]) -> Vec<Scalar> {
    let candidates =
        sorted(scores, true).into_iter().filter(|&n| scores[n].float() > rule.min_score.into()).take(rule.candidates);
    let mut kept: Vec<(usize, [f32; 4])> = Vec::new();
    for (n, candidate) in candidates.map(|n| (n, corners(n))) {
        if kept.len() < rule.count && !kept.iter().any(|(_, other)| overlap(candidate, *other) > rule.max_overlap) {
            kept.push((n, candidate));
        }
    }
    (0..rule.count).map(|i| Scalar::Int(kept.get(i).map_or(-1, |&(n, _)| n as i128))).collect()
}

fn overlap(a: [f32; 4], b: [f32; 4]) -> f32 {
    let (low, high) = (|r: [f32; 4], i: usize| r[i].min(r[i + 2]), |r: [f32; 4], i: usize| r[i].max(r[i + 2]));
    let shared = |i: usize| (high(a, i).min(high(b, i)) - low(a, i).max(low(b, i))).max(0.0);
    let area = |r: [f32; 4]| (high(r, 0) - low(r, 0)) * (high(r, 1) - low(r, 1));
    let intersection = shared(0) * shared(1);
    if intersection > 0.0 { intersection / (area(a) + area(b) - intersection) } else { 0.0 }
}
