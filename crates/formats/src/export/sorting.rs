//! Sorting and non-maximum suppression.

use tenon_ir::{DType, Reduction, Result, Suppress, ValueId};

use super::dense::reduction;
use super::proto::int;
use super::writer::{Wire, Writer, inexpressible, widened};

pub fn arg_sort(w: &Writer, axis: usize, count: usize, descending: bool, input: ValueId) -> Result<Wire> {
    let dtype = widened(w.dtype(input));
    let mut x = w.cast(input.into(), w.dtype(input), dtype)?;
    if count == 1 {
        return Ok(w.op(
            if descending { "ArgMax" } else { "ArgMin" },
            &[x],
            [int("axis", axis), int("keepdims", true)],
        ));
    }
    if !dtype.is_float() {
        w.require(11, "sorting integers")?;
    }
    if !descending && w.opset < 11 {
        x = w.plain("Neg", &[x]);
    }
    Ok(top_k(w, x, axis, count, descending || w.opset < 11)[1])
}

/// The values, and their positions.
fn top_k(w: &Writer, x: Wire, axis: usize, count: usize, largest: bool) -> [Wire; 2] {
    let attributes = [int("axis", axis)].into_iter().chain((!largest).then(|| int("largest", false)));
    match w.opset {
        ..=9 => w.op_with_outputs("TopK", &[x], attributes.chain([int("k", count)])),
        _ => w.op_with_outputs("TopK", &[x, w.list("k", &[count])], attributes),
    }
}

/// NonMaxSuppression lists the boxes that it keeps, however many they are. Scattering their scores onto a blank, and
/// sorting that, brings them back to a fixed number of slots.
pub fn suppress(w: &Writer, rule: &Suppress, boxes: ValueId, scores: ValueId) -> Result<Wire> {
    w.require(11, "non-maximum suppression")?;
    if rule.max_overlap < 0.0 {
        return Err(inexpressible("suppression with a negative overlap"));
    }
    let (result, own) = (w.shape(scores), w.shape(boxes)[1]);
    let (images, classes, all) = (result[0], result[1], result[2]);
    let (groups, candidates) = (images * classes, rule.candidates.min(all));
    let count = rule.count.min(candidates);
    let blank = |slots| w.integers("none", &[images, classes, slots], |_| -1);
    if groups * count == 0 {
        return Ok(blank(rule.count));
    }
    let real = |x: ValueId| w.cast(x.into(), w.dtype(x), DType::F32);
    let (mut boxes, mut scores, mut best) = (real(boxes)?, real(scores)?, None);
    if candidates < all {
        let [top, positions] = top_k(w, scores, 2, candidates, true);
        let starts = w.integers("starts", &[images, own, 1], |group| (group * all) as i64);
        let rows = w.reshape(boxes, &[images * own * all, 4]);
        (boxes, scores, best) = (w.gather(rows, w.plain("Add", &[positions, starts]), 0), top, Some(positions));
    }
    // The operator's classes share their boxes, so a class with boxes of its own has to be an image.
    let sharing = if own == 1 && best.is_none() { classes } else { 1 };
    let threshold = || w.filled("min_score", DType::F32, &[1], rule.min_score);
    let inputs = [
        w.reshape(boxes, &[groups / sharing, candidates, 4]),
        w.reshape(scores, &[groups / sharing, sharing, candidates]),
        w.list("count", &[count]),
        w.filled("max_overlap", DType::F32, &[1], rule.max_overlap.min(1.0)),
        threshold(),
    ];
    let listed = w.plain("NonMaxSuppression", &inputs);

    let offsets = w.plain("Mul", &[listed, w.list("strides", &[sharing * candidates, candidates, 1])]);
    let kept = reduction(w, Reduction::Sum, &[1], offsets, false);
    let line = [groups * candidates];
    let floor = w.plain("Expand", &[threshold(), w.list("shape", &line)]);
    let surviving = w.plain("ScatterElements", &[floor, kept, w.gather(w.reshape(scores, &line), kept, 0)]);
    let [top, mut slots] = top_k(w, w.reshape(surviving, &[images, classes, candidates]), 2, count, true);
    if let Some(best) = best {
        slots = w.op("GatherElements", &[best, slots], [int("axis", 2u8)]);
    }
    let slots = w.plain("Where", &[w.plain("Greater", &[top, threshold()]), slots, w.scalar(DType::I64, -1.0)]);
    Ok(if count < rule.count { w.op("Concat", &[slots, blank(rule.count - count)], [int("axis", 2u8)]) } else { slots })
}
