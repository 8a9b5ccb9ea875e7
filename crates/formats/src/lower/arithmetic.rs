//! Element-wise steps, reductions and matrix products.

use tenon_ir::{Binary, DType, Op, Reduction, Result, Scalar, Unary, ValueId, broadcast_shapes, format_shape};

use super::Builder;
use crate::refusals::misfit;

impl Builder {
    pub fn unary(&mut self, op: Unary, x: ValueId) -> Result<ValueId> {
        self.emit(Op::Unary(op), &[x])
    }

    pub fn binary(&mut self, op: Binary, a: ValueId, b: ValueId) -> Result<ValueId> {
        self.emit(Op::Binary(op), &[a, b])
    }

    /// As [`Self::binary`], but only `b` may broadcast.
    pub fn binary_onto(&mut self, op: Binary, a: ValueId, b: ValueId) -> Result<ValueId> {
        let (full, other) = (self.shape(a), self.shape(b));
        if broadcast_shapes(&full, &other)? != full {
            return Err(misfit(format!("{} does not broadcast to {}", format_shape(&other), format_shape(&full))));
        }
        self.binary(op, a, b)
    }

    pub fn scale(&mut self, x: ValueId, factor: f32) -> Result<ValueId> {
        if factor == 1.0 {
            return Ok(x);
        }
        let factor = self.scalar(factor, x);
        self.binary(Binary::Mul, x, factor)
    }

    /// Applies `b` to the axes of `x` that start at the channels, as a `[1, channels, 1, 1]` would.
    pub fn per_channel(&mut self, op: Binary, x: ValueId, b: ValueId) -> Result<ValueId> {
        let mut shape = if self.rank(x) > 1 { [vec![1], self.shape(b)].concat() } else { self.shape(b) };
        shape.resize(shape.len().max(self.rank(x)), 1);
        let b = self.reshape(b, shape)?;
        self.binary_onto(op, x, b)
    }

    /// One multiplication and one addition, which the optimiser can fold into a convolution.
    pub fn batch_norm(&mut self, x: ValueId, parameters: [ValueId; 4], epsilon: f32) -> Result<ValueId> {
        let [scale, bias, mean, variance] = parameters;
        let epsilon = self.scalar(epsilon, variance);
        let variance = self.binary(Binary::Add, variance, epsilon)?;
        let deviation = self.unary(Unary::Sqrt, variance)?;
        let factor = self.binary_onto(Binary::Div, scale, deviation)?;
        let centre = self.binary_onto(Binary::Mul, mean, factor)?;
        let shift = self.binary_onto(Binary::Sub, bias, centre)?;
        let scaled = self.per_channel(Binary::Mul, x, factor)?;
        self.per_channel(Binary::Add, scaled, shift)
    }

    /// The axes may come in any order. Unless `keep` is set, they are dropped from the result.
    pub fn reduce(&mut self, kind: Reduction, x: ValueId, axes: &[usize], keep: bool) -> Result<ValueId> {
        let axes: Vec<_> = (0..self.rank(x)).filter(|axis| axes.contains(axis)).collect();
        if axes.is_empty() {
            return Ok(x);
        }
        let mut shape = self.shape(x);
        let reduced = if axes.iter().any(|&axis| shape[axis] == 0) && self.count(x).is_none() {
            axes.iter().for_each(|&axis| shape[axis] = 1);
            let value = self.number(reduction_of_nothing(kind, self.dtype(x)), self.dtype(x));
            self.expand(value, shape)?
        } else {
            self.emit(Op::Reduce { kind, axes: axes.clone() }, &[x])?
        };
        if keep { Ok(reduced) } else { self.squeeze(reduced, &axes) }
    }

    /// Brings the axes from `first` on, taken together, to a variance of 1 and, with `centre`, a mean of 0.
    pub fn normalize_from(&mut self, x: ValueId, first: usize, epsilon: f32, centre: bool) -> Result<ValueId> {
        let shape = self.shape(x);
        let rows = self.reshape(x, [&shape[..first], &[shape[first..].iter().product()]].concat())?;
        let normalised = self.emit(Op::Normalize { axis: first, epsilon, centre }, &[rows])?;
        self.reshape(normalised, shape)
    }

    /// One softmax over all the axes from `first` on.
    pub fn softmax_from(&mut self, x: ValueId, first: usize) -> Result<ValueId> {
        let shape = self.shape(x);
        let wide: Vec<_> = (first..shape.len()).filter(|&axis| shape[axis] != 1).collect();
        if wide.len() <= 1 {
            return self.emit(Op::Softmax { axis: wide.first().copied().unwrap_or(first) }, &[x]);
        }
        let rows = self.flatten(x, first)?;
        let normalised = self.emit(Op::Softmax { axis: 1 }, &[rows])?;
        self.reshape(normalised, shape)
    }

    /// As in NumPy: a vector on the left is a row, and one on the right is a column.
    pub fn matmul(&mut self, a: ValueId, b: ValueId) -> Result<ValueId> {
        let (is_row, is_column) = (self.rank(a) == 1, self.rank(b) == 1);
        let a = if is_row { self.unsqueeze(a, &[0])? } else { a };
        let b = if is_column { self.unsqueeze(b, &[1])? } else { b };
        let product = self.emit(Op::MatMul { transpose_b: false }, &[a, b])?;
        let rank = self.rank(product);
        let added: Vec<_> = [is_row.then_some(rank - 2), is_column.then_some(rank - 1)].into_iter().flatten().collect();
        self.squeeze(product, &added)
    }
}

fn reduction_of_nothing(kind: Reduction, dtype: DType) -> Scalar {
    let half = 1i128 << (8 * dtype.size() - 1);
    let [least, greatest] = match dtype {
        _ if dtype.is_float() => [f64::NEG_INFINITY, f64::INFINITY].map(Scalar::Float),
        DType::I8 | DType::I16 | DType::I32 | DType::I64 => [-half, half - 1].map(Scalar::Int),
        _ => [0, 2 * half - 1].map(Scalar::Int),
    };
    match kind {
        Reduction::Sum => Scalar::Int(0),
        Reduction::Mean => Scalar::Float(f64::NAN),
        Reduction::Product => Scalar::Int(1),
        Reduction::Max => least,
        Reduction::Min => greatest,
    }
}
