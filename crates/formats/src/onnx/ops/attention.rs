//! Attention and rotary position embeddings. Heads are `[batch, heads, sequence, size]`.

use tenon_ir::{Binary, DType, Op, Reduction, Result, SliceRange, Unary, ValueId};

use super::{Builder, Node};
use crate::attributes::required;
use crate::lower::to_size;
use crate::refusals::{invalid, misfit, unsupported};

/// An input of three dimensions has its heads side by side, and `attribute` gives their number.
fn split_heads(net: &mut Builder, x: ValueId, (attribute, heads): (&str, Option<i64>)) -> Result<ValueId> {
    let [batch, length, _] = match net.shape(x)[..] {
        [_, _, _, _] => return Ok(x),
        _ => net.extents(x)?,
    };
    let heads = to_size(required(heads, attribute)?, attribute)?;
    let parted = net.reshape_open(x, &[Some(batch), Some(length), Some(heads), None])?;
    net.transpose(parted, vec![0, 2, 1, 3])
}

/// Undoes [`split_heads`] of `like`.
fn join_heads(net: &mut Builder, x: ValueId, like: ValueId) -> Result<ValueId> {
    let [batch, heads, length, size] = net.extents(x)?;
    if net.rank(like) == 4 {
        return Ok(x);
    }
    let moved = net.transpose(x, vec![0, 2, 1, 3])?;
    net.reshape(moved, vec![batch, length, heads * size])
}

/// Multiplies each head of `a` by the head of `b` that its group shares. The group's rows are stacked, so that `b` is
/// not repeated.
fn grouped_product(net: &mut Builder, a: ValueId, b: ValueId, transpose_b: bool) -> Result<ValueId> {
    let ([batch, heads, rows, depth], [_, groups, ..]) = (net.extents(a)?, net.extents::<4>(b)?);
    if groups == 0 || !heads.is_multiple_of(groups) {
        return Err(misfit(format!("{heads} heads of queries cannot share {groups} heads of keys and values")));
    }
    let stacked = net.reshape(a, vec![batch, groups, heads / groups * rows, depth])?;
    let product = net.emit(Op::MatMul { transpose_b }, &[stacked, b])?;
    net.reshape(product, vec![batch, heads, rows, net.shape(product)[3]])
}

pub(super) fn attention(node: &mut Node, net: &mut Builder) -> Result<Vec<ValueId>> {
    let (reach, scale) = (reach(node)?, node.attrs.take_float("scale")?);
    let cap = node.attrs.take_float("softcap")?.unwrap_or(0.0);
    let shown = node.attrs.take_int("qk_matmul_output_mode")?.unwrap_or(0);
    let query_heads = ("q_num_heads", node.attrs.take_int("q_num_heads")?);
    let key_heads = ("kv_num_heads", node.attrs.take_int("kv_num_heads")?);
    // Like every real number, the softmax is computed in `f32`.
    node.attrs.discard(&["softmax_precision"]);

    let given = node.input(0)?;
    let queries = split_heads(net, given, query_heads)?;
    let mut cached = |new: usize, past: usize| {
        let new = split_heads(net, node.input(new)?, key_heads)?;
        node.optional(past)?.map_or(Ok(new), |past| net.concat(&[past, new], 2))
    };
    let (keys, values) = (cached(1, 4)?, cached(2, 5)?);

    let scaled = net.scale(queries, scale.unwrap_or((net.shape(queries)[3] as f32).sqrt().recip()))?;
    let scores = grouped_product(net, scaled, keys, true)?;
    let mut capped = scores;
    if cap > 0.0 {
        let shrunk = net.div(scores, cap)?;
        let bent = net.unary(Unary::Tanh, shrunk)?;
        capped = net.mul(bent, cap)?;
    }
    let bias = bias(node, net, scores, reach)?;
    let masked = bias.map_or(Ok(capped), |bias| net.binary_onto(Binary::Add, capped, bias))?;
    let mut weights = net.emit(Op::Softmax { axis: 3 }, &[masked])?;
    let mut mixed = grouped_product(net, weights, values, false)?;
    if let Some(bias) = bias {
        // A query that sees no key gives zeros, where the softmax gives NaN.
        let peak = net.reduce(Reduction::Max, bias, &[net.rank(bias) - 1], true)?;
        let is_blind = net.equal(peak, f32::NEG_INFINITY)?;
        if net.data(is_blind).is_none_or(|known| known.scalars().any(|flag| flag.int() != 0)) {
            let zero = net.scalar(0.0, mixed);
            (weights, mixed) = (net.select(is_blind, zero, weights)?, net.select(is_blind, zero, mixed)?);
        }
    }

    let stage = usize::try_from(shown).ok().and_then(|stage| [scores, capped, masked, weights].get(stage).copied());
    let stage = stage.ok_or_else(|| invalid(format!("`qk_matmul_output_mode` is {shown}, not 0 to 3")))?;
    Ok(vec![join_heads(net, mixed, given)?, keys, values, stage])
}

/// How many keys before and after its own position a query sees, where that is limited.
fn reach(node: &mut Node) -> Result<[Option<usize>; 2]> {
    let mut side = |name| node.attrs.take_int(name)?.filter(|&n| n != -1).map(|n| to_size(n, name)).transpose();
    let (before, after) = (side("left_window_size")?, side("right_window_size")?);
    Ok([before, if node.attrs.take_flag("is_causal", false)? { Some(0) } else { after }])
}

/// The sum of all the masks, as terms to add to the scores.
fn bias(node: &mut Node, net: &mut Builder, scores: ValueId, reach: [Option<usize>; 2]) -> Result<Option<ValueId>> {
    let [batch, _, queries, _] = net.extents(scores)?;
    let (columns, zero) = (net.positions_along(scores, 3)?, net.scalar(0.0, scores));
    let mut masks = Vec::new();
    if let Some(given) = node.optional(3)? {
        let missing = match (net.shape(given).last(), net.shape(scores)[3]) {
            (Some(1), 2..) if node.opset >= 24 => {
                return Err(unsupported("a mask of one column is ambiguous: it may broadcast, or hide the other keys")
                    .help("expand the mask to the number of keys"));
            }
            (None | Some(1), _) => 0,
            // A short mask hides the keys that it does not reach.
            (Some(&columns), keys) => keys.saturating_sub(columns) as i64,
        };
        let given = net.reshape(given, if net.rank(given) == 0 { vec![1] } else { net.shape(given) })?;
        let last = net.rank(given) - 1;
        let hidden = if net.dtype(given) == DType::Bool { 0.0 } else { f32::NEG_INFINITY };
        let given = if net.dtype(given) == DType::Bool { given } else { net.cast(given, DType::F32)? };
        masks.push(net.pad_axis(given, last, [0, missing], hidden)?);
    }
    let lengths = node.optional(6)?.map(|lengths| net.reshape(lengths, vec![batch, 1, 1, 1])).transpose()?;
    masks.extend(lengths.map(|lengths| net.less(columns, lengths)).transpose()?);
    // The queries come after the cached keys.
    let rows = net.positions_along(scores, 2)?;
    let own = match (node.optional(4)?, lengths) {
        (Some(past), _) => net.add(rows, net.shape(past)[2])?,
        (None, Some(lengths)) => net.sub(lengths, queries).and_then(|cached| net.add(rows, cached))?,
        (None, None) => rows,
    };
    if let Some(before) = reach[0] {
        masks.push(net.sub(own, before).and_then(|first| net.at_least(columns, first))?);
    }
    if let Some(after) = reach[1] {
        masks.push(net.add(own, after).and_then(|last| net.at_most(columns, last))?);
    }
    masks.into_iter().try_fold(None, |sum, mask| {
        let term = if net.dtype(mask) == DType::Bool { net.select(mask, zero, f32::NEG_INFINITY)? } else { mask };
        sum.map_or(Ok(term), |sum| net.add(sum, term)).map(Some)
    })
}

pub(super) fn rotary_embedding(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (interleaved, heads) = (node.attrs.take_flag("interleaved", false)?, node.attrs.take_int("num_heads")?);
    let turned = to_size(node.attrs.take_int("rotary_embedding_dim")?.unwrap_or(0), "rotary_embedding_dim")?;
    let given = node.input(0)?;
    let x = split_heads(net, given, ("num_heads", heads))?;
    let [batch, heads, length, size] = net.extents(x)?;
    let turned = if turned == 0 { size } else { turned };
    if turned > size || !turned.is_multiple_of(2) {
        return Err(misfit(format!("{turned} elements of a head of {size} cannot be turned in pairs")));
    }
    let mut table = |index: usize| {
        let mut table = node.input(index)?;
        if let Some(positions) = node.optional(3)? {
            let positions = net.checked_indices(positions, net.extents::<2>(table)?[0])?;
            table = net.gather(table, positions, 0)?;
        }
        net.extents::<3>(table)?;
        net.unsqueeze(table, &[1])
    };
    let (cos, sin, len) = (table(1)?, table(2)?, turned / 2);
    let (step, second) = if interleaved { (2, 1) } else { (1, len) };
    let mut half = |start| net.slice(x, [(3, SliceRange { start, step, len })]);
    let (real, imaginary) = (half(0)?, half(second)?);
    let mut turn = |op, [first, second]: [ValueId; 2]| {
        let (a, b) = (net.binary_onto(Binary::Mul, real, first)?, net.binary_onto(Binary::Mul, imaginary, second)?);
        let sum = net.binary(op, a, b)?;
        if interleaved { net.unsqueeze(sum, &[4]) } else { Ok(sum) }
    };
    let halves = [turn(Binary::Sub, [cos, sin])?, turn(Binary::Add, [sin, cos])?];
    let joined = net.concat(&halves, if interleaved { 4 } else { 3 })?;
    let mut result = net.reshape(joined, vec![batch, heads, length, turned])?;
    if turned < size {
        let rest = net.part(x, 3, turned, size - turned)?;
        result = net.concat(&[result, rest], 3)?;
    }
    join_heads(net, result, given)
}
