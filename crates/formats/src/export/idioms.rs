//! Finds the runs of nodes that one ONNX operator stands for. They lie within one source layer, so no name is lost.

use tenon_ir::{Binary, DType, Graph, Node, Op, Reduction, Result, Tensor, Unary, ValueId};

use super::proto::{float, int, text};
use super::writer::{Wire, Writer};
use super::{dense, quantised};

pub struct Idiom {
    /// The only operand that is computed at run time.
    pub input: ValueId,
    kind: Kind,
}

enum Kind {
    BatchNorm {
        factors: Tensor,
        shifts: Tensor,
    },
    DepthToSpace {
        block: usize,
        channels_first: bool,
    },
    SpaceToDepth {
        block: usize,
    },
    Elu {
        alpha: f32,
    },
    Selu {
        alpha: f32,
        gamma: f32,
    },
    Dequantise {
        steps: Tensor,
        axis: usize,
    },
    /// One that drops its axes.
    Reduce {
        kind: Reduction,
        axes: Vec<usize>,
    },
}

/// Looks back from the last node of a run.
struct Search<'a> {
    graph: &'a Graph,
    producers: &'a [Option<usize>],
    last: &'a Node,
}

impl Idiom {
    pub fn ending_at(graph: &Graph, producers: &[Option<usize>], last: &Node, opset: u32) -> Option<Self> {
        let (search, y) = (Search { graph, producers, last }, last.output);
        let found =
            search.batch_norm(y).or_else(|| search.elu(y)).or_else(|| search.selu(y)).or_else(|| search.weights(y));
        let (input, kind) = found.or_else(|| search.blocks(y, opset)).or_else(|| search.reduction(y))?;
        Some(Self { input, kind })
    }

    pub fn write(self, w: &Writer) -> Result<Wire> {
        let x = self.input.into();
        Ok(match self.kind {
            Kind::BatchNorm { factors, shifts } => {
                // The statistics are already in the factors. cuDNN wants an epsilon, and this one adds up to exactly 1.
                const EPSILON: f32 = 1.0 / 65536.0;
                let (dtype, line) = (factors.dtype(), [factors.ty().elements()]);
                let inputs = [
                    x,
                    w.constant("scale", factors.reshaped(&line)?),
                    w.constant("bias", shifts.reshaped(&line)?),
                    w.filled("mean", dtype, &line, 0.0),
                    w.filled("variance", dtype, &line, 1.0 - EPSILON),
                ];
                w.op("BatchNormalization", &inputs, [float("epsilon", EPSILON)])
            }
            Kind::DepthToSpace { block, channels_first } => {
                let mode = channels_first.then(|| text("mode", "CRD"));
                w.op("DepthToSpace", &[x], [int("blocksize", block)].into_iter().chain(mode))
            }
            Kind::SpaceToDepth { block } => w.op("SpaceToDepth", &[x], [int("blocksize", block)]),
            Kind::Dequantise { steps, axis } => quantised::dequantise(w, x, &steps, axis)?,
            Kind::Elu { alpha } => w.op("Elu", &[x], [float("alpha", alpha)]),
            Kind::Selu { alpha, gamma } => w.op("Selu", &[x], [float("alpha", alpha), float("gamma", gamma)]),
            Kind::Reduce { kind, axes } => dense::reduce(w, kind, &axes, self.input, false)?,
        })
    }
}

impl<'a> Search<'a> {
    fn node(&self, y: ValueId) -> Option<&'a Node> {
        let node = &self.graph.nodes[self.producers[y.0]?];
        (node.epilogue.is_empty() && node.layers == self.last.layers).then_some(node)
    }

    fn operands(&self, y: ValueId, op: Op) -> Option<&'a [ValueId]> {
        self.node(y).filter(|node| node.op == op).map(|node| &node.inputs[..])
    }

    fn reshaped(&self, y: ValueId) -> Option<ValueId> {
        self.node(y).filter(|node| matches!(node.op, Op::Reshape { .. })).map(|node| node.inputs[0])
    }

    /// The operands of `x op constant`, where the constant does not widen the result.
    fn with_constant(&self, y: ValueId, op: Binary) -> Option<(ValueId, &'a Tensor)> {
        let operands = self.operands(y, Op::Binary(op))?;
        let constant = self.graph.constant(operands[1]).filter(|data| data.dtype().is_float())?;
        (self.graph.shape(operands[0]) == self.graph.shape(y)).then_some((operands[0], constant))
    }

    fn with_number(&self, y: ValueId, op: Binary) -> Option<(ValueId, f32)> {
        let (x, constant) = self.with_constant(y, op)?;
        (constant.ty().elements() == 1).then(|| (x, constant.to_f32()[0]))
    }

    /// Stored bytes, times a step for each channel.
    fn weights(&self, y: ValueId) -> Option<(ValueId, Kind)> {
        let (real, steps) = self.with_constant(y, Binary::Mul)?;
        let bytes = self.operands(real, Op::Cast(DType::F32))?[0];
        let shape = self
            .graph
            .constant(bytes)
            .filter(|data| data.dtype() == DType::I8 && data.shape().len() == steps.shape().len())?
            .shape();
        let axis = (0..shape.len()).find(|&axis| [shape[axis], steps.shape()[axis]] == [steps.ty().elements(); 2])?;
        Some((bytes, Kind::Dequantise { steps: steps.clone(), axis }))
    }

    fn batch_norm(&self, y: ValueId) -> Option<(ValueId, Kind)> {
        let (scaled, shifts) = self.with_constant(y, Binary::Add)?;
        let (x, factors) = self.with_constant(scaled, Binary::Mul)?;
        let shape = self.graph.shape(x);
        let channels = *shape.get(1)?;
        let is_per_channel = |data: &Tensor| {
            let axis = (data.shape().len() + 1).checked_sub(shape.len());
            data.ty().elements() == channels && axis.is_some_and(|axis| data.shape()[axis] == channels)
        };
        (is_per_channel(factors) && is_per_channel(shifts))
            .then(|| (x, Kind::BatchNorm { factors: factors.clone(), shifts: shifts.clone() }))
    }

    /// The exponent and `alpha` of `alpha * (exp(exponent) - 1)`, however that is multiplied out.
    fn saturation(&self, mut y: ValueId) -> Option<(ValueId, f32)> {
        let (mut factor, mut shift) = (1.0, 0.0);
        for _ in 0..2 {
            let subtracted = || self.with_number(y, Binary::Sub).map(|(x, number)| (x, -number));
            if let Some((x, number)) = self.with_number(y, Binary::Add).or_else(subtracted) {
                (y, shift) = (x, shift + factor * number);
            } else if let Some((x, number)) = self.with_number(y, Binary::Mul) {
                (y, factor) = (x, factor * number);
            }
        }
        (shift == -factor).then_some((self.operands(y, Op::Unary(Unary::Exp))?[0], factor))
    }

    /// `relu(x) + saturation(min(x, 0))`, or `if 0 < x { x } else { saturation(x) }`
    fn elu(&self, y: ValueId) -> Option<(ValueId, Kind)> {
        if let Some(&[condition, x, tail]) = self.operands(y, Op::Select) {
            let ((exponent, alpha), sides) =
                (self.saturation(tail)?, self.operands(condition, Op::Binary(Binary::Less))?);
            let is_zero =
                self.graph.constant(sides[0]).is_some_and(|data| data.shape().is_empty() && data.to_f32()[0] == 0.0);
            return (is_zero && [sides[1], exponent] == [x, x]).then_some((x, Kind::Elu { alpha }));
        }
        let terms = self.operands(y, Op::Binary(Binary::Add))?;
        let (x, (exponent, alpha)) = (self.operands(terms[0], Op::Unary(Unary::Relu))?[0], self.saturation(terms[1])?);
        (self.with_number(exponent, Binary::Min)? == (x, 0.0)).then_some((x, Kind::Elu { alpha }))
    }

    fn selu(&self, y: ValueId) -> Option<(ValueId, Kind)> {
        let (unscaled, gamma) = self.with_number(y, Binary::Mul)?;
        let (x, Kind::Elu { alpha }) = self.elu(unscaled)? else { return None };
        Some((x, Kind::Selu { alpha, gamma }))
    }

    /// A reshape, a transpose and a reshape that trade channels for pixels.
    fn blocks(&self, y: ValueId, opset: u32) -> Option<(ValueId, Kind)> {
        let Node { op: Op::Transpose { order }, inputs, .. } = self.node(self.reshaped(y)?)? else { return None };
        let x = self.reshaped(inputs[0])?;
        let (from, parts, to) = (self.graph.shape(x), self.graph.shape(inputs[0]), self.graph.shape(y));
        let (&[n, c, h, w], &[_, depth, height, _]) = (from, to) else { return None };
        let block = h.max(height).checked_div(h.min(height))?;
        let enlarges = to == [n, depth, h * block, w * block];
        let kind = match order[..] {
            [0, 3, 4, 1, 5, 2] if enlarges && parts == [n, block, block, depth, h, w] => {
                Kind::DepthToSpace { block, channels_first: false }
            }
            [0, 1, 4, 2, 5, 3] if enlarges && parts == [n, depth, block, block, h, w] && opset >= 11 => {
                Kind::DepthToSpace { block, channels_first: true }
            }
            [0, 3, 5, 1, 2, 4] if to[0] == n && parts == [n, c, height, block, to[3], block] => {
                (h == height * block).then_some(Kind::SpaceToDepth { block })?
            }
            _ => return None,
        };
        self.graph[x].ty.dtype.is_float().then_some((x, kind))
    }

    fn reduction(&self, y: ValueId) -> Option<(ValueId, Kind)> {
        let Node { op: Op::Reduce { kind, axes }, inputs, .. } = self.node(self.reshaped(y)?)? else { return None };
        let (x, shape) = (inputs[0], self.graph.shape(inputs[0]));
        let rest = (0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| &shape[axis]);
        (rest.eq(self.graph.shape(y)) && dense::global_pool(self.graph, *kind, axes, x).is_none())
            .then(|| (x, Kind::Reduce { kind: *kind, axes: axes.clone() }))
    }
}
