//! Matrix products, and the operators that work along whole axes.

use tenon_ir::{Graph, Reduction, Result, ValueId};

use super::proto::{float, int, ints};
use super::writer::{Wire, Writer, swapping, wires};

pub fn matmul(w: &Writer, transpose_b: bool, inputs: &[ValueId]) -> Wire {
    let (a, b, bias) = (inputs[0], inputs[1], inputs.get(2));
    let rank = w.shape(b).len();
    if w.shape(a).len() == 2 && rank == 2 && (transpose_b || bias.is_some()) {
        let mut inputs = wires(inputs);
        if bias.is_none() && w.opset < 11 {
            inputs.push(w.filled("bias", w.dtype(a), &w.shape(b)[..1], 0.0));
        }
        return w.op("Gemm", &inputs, [int("transB", transpose_b)]);
    }
    let b = if transpose_b { w.transpose(b.into(), &swapping(rank, rank - 2, rank - 1)) } else { b.into() };
    let product = w.plain("MatMul", &[a.into(), b]);
    bias.map_or(product, |&bias| w.plain("Add", &[product, bias.into()]))
}

pub fn softmax(w: &Writer, axis: usize, x: ValueId) -> Wire {
    let shape = w.shape(x);
    // Before opset 13, Softmax works on all the axes from the one that it names.
    if w.opset >= 13 || shape[axis + 1..].iter().all(|&extent| extent == 1) {
        return w.op("Softmax", &[x.into()], [int("axis", axis)]);
    }
    let order = swapping(shape.len(), axis, shape.len() - 1);
    w.transpose(w.op("Softmax", &[w.transpose(x.into(), &order)], [int("axis", shape.len() - 1)]), &order)
}

/// The pooling operator that does this reduction, if there is one.
pub fn global_pool(graph: &Graph, kind: Reduction, axes: &[usize], x: ValueId) -> Option<&'static str> {
    match kind {
        _ if graph.shape(x).len() != 4 || axes != [2, 3] || !graph[x].ty.dtype.is_float() => None,
        Reduction::Mean => Some("GlobalAveragePool"),
        Reduction::Max => Some("GlobalMaxPool"),
        _ => None,
    }
}

pub fn reduce(w: &Writer, kind: Reduction, axes: &[usize], x: ValueId, keep: bool) -> Result<Wire> {
    match global_pool(w.graph, kind, axes, x).filter(|_| keep) {
        Some(pool) => Ok(w.plain(pool, &[x.into()])),
        // To ONNX, no axes means all of them.
        None if axes.is_empty() => Ok(x.into()),
        None => w.widely(x.into(), w.dtype(x), |x, _| Ok(reduction(w, kind, axes, x, keep))),
    }
}

pub fn reduction(w: &Writer, kind: Reduction, axes: &[usize], x: Wire, keep: bool) -> Wire {
    let (op, axes_are_input_from) = match kind {
        Reduction::Sum => ("ReduceSum", 13),
        Reduction::Mean => ("ReduceMean", 18),
        Reduction::Max => ("ReduceMax", 18),
        Reduction::Min => ("ReduceMin", 18),
        Reduction::Product => ("ReduceProd", 18),
    };
    match w.opset >= axes_are_input_from {
        true => w.op(op, &[x, w.list("axes", axes)], [int("keepdims", keep)]),
        false => w.op(op, &[x], [ints("axes", axes), int("keepdims", keep)]),
    }
}

pub fn normalize(w: &Writer, axis: usize, epsilon: f32, centre: bool, x: ValueId) -> Wire {
    let (shape, dtype, x) = (w.shape(x), w.dtype(x), x.into());
    if centre && axis + 1 == shape.len() && w.opset >= 17 {
        let scale = w.filled("scale", dtype, &shape[axis..], 1.0);
        return w.op("LayerNormalization", &[x, scale], [int("axis", axis), float("epsilon", epsilon)]);
    }
    // PyTorch's spelling, which runtimes know and fuse.
    let mean = |x| reduction(w, Reduction::Mean, &[axis], x, true);
    let centred = if centre { w.plain("Sub", &[x, mean(x)]) } else { x };
    let variance = mean(w.plain("Pow", &[centred, w.scalar(dtype, 2.0)]));
    w.plain("Div", &[centred, w.plain("Sqrt", &[w.plain("Add", &[variance, w.scalar(dtype, epsilon)])])])
}

pub fn cumulative_sum(w: &Writer, axis: usize, x: ValueId) -> Result<Wire> {
    w.require(11, "CumSum")?;
    w.widely(x.into(), w.dtype(x), |x, _| Ok(w.plain("CumSum", &[x, w.integers("axis", &[], |_| axis as i64)])))
}
