//! Integers that stand for real numbers.
//!
//! Quantising is written out as the format defines it, so the integers are there for any layer that wants them. But
//! dequantising looks back for the real tensor, and rounds that to a grid. The steps on integers are then dead.

use std::collections::HashMap;

use tenon_ir::{DType, Grid, LayerId, Op, Pool, PoolKind, Result, Unary, ValueId};

use super::Builder;

/// How many layers that only move integers are looked through.
const MAX_DEPTH: usize = 64;

/// `real = (integer - zero) * scale`. Both are real tensors that broadcast over the data.
#[derive(Clone, Copy)]
pub(crate) struct Encoding {
    pub scale: ValueId,
    pub zero: ValueId,
}

#[derive(Default)]
pub(super) struct Known {
    /// For integers that were quantised with one scale: the real tensor, its grid, and the layer.
    origins: HashMap<ValueId, (ValueId, Grid, Option<LayerId>)>,
    /// What looking back from a tensor found.
    rounded: HashMap<(ValueId, Grid), Option<ValueId>>,
}

fn bounds(dtype: DType) -> [f32; 2] {
    let count = 2f32.powi(8 * dtype.size() as i32);
    if matches!(dtype, DType::U8 | DType::U16) { [0.0, count - 1.0] } else { [-count / 2.0, count / 2.0 - 1.0] }
}

impl Builder {
    fn grid(&self, Encoding { scale, zero }: Encoding, dtype: DType) -> Option<Grid> {
        let number = |x| self.data(x).filter(|data| data.ty().elements() == 1).map(|data| data.to_f32()[0]);
        let (step, zero) = (number(scale)?, number(zero)?);
        let [min, max] = bounds(dtype).map(|bound| (bound - zero) as i16);
        Some(Grid { step, min, max }).filter(|grid| dtype.size() == 1 && grid.is_valid())
    }

    pub fn quantise(&mut self, x: ValueId, encoding: Encoding, dtype: DType) -> Result<ValueId> {
        let ([min, max], scaled) = (bounds(dtype), self.div(x, encoding.scale)?);
        let rounded = self.unary(Unary::Round, scaled)?;
        let shifted = self.add(rounded, encoding.zero)?;
        let clipped = self.unary(Unary::Clip { min, max }, shifted)?;
        let whole = self.cast(clipped, dtype)?;
        if let Some(grid) = self.grid(encoding, dtype).filter(|_| self.data(whole).is_none()) {
            self.quantised.origins.insert(whole, (x, grid, self.layer));
        }
        Ok(whole)
    }

    pub fn dequantise(&mut self, whole: ValueId, encoding: Encoding) -> Result<ValueId> {
        let grid = self.grid(encoding, self.dtype(whole)).filter(|_| self.data(whole).is_none());
        if let Some(real) = grid.map(|grid| self.look_back(whole, grid, 0)).transpose()?.flatten() {
            return Ok(real);
        }
        let real = self.cast(whole, DType::F32)?;
        let centred = self.sub(real, encoding.zero)?;
        let real = self.mul(centred, encoding.scale)?;
        // This changes no value, but lets the next layer sum in integers.
        grid.map_or(Ok(real), |grid| self.emit(Op::Quantize(grid), &[real]))
    }

    /// The real tensor on `grid` that `whole` stands for, if it was quantised to that and has only been moved since.
    fn look_back(&mut self, whole: ValueId, grid: Grid, depth: usize) -> Result<Option<ValueId>> {
        if let Some(&known) = self.quantised.rounded.get(&(whole, grid)) {
            return Ok(known);
        }
        let found = match self.quantised.origins.get(&whole) {
            Some(&(real, own, layer)) if own == grid => {
                let mut layers: Vec<_> = layer.into_iter().chain(self.layer).collect();
                layers.dedup();
                Some(self.graph.add_node(self.step_name("rounded", &[real]), Op::Quantize(grid), &[real], &layers)?)
            }
            None if depth < MAX_DEPTH && self.count(whole).is_none() => self.repeat_on_reals(whole, grid, depth)?,
            _ => None,
        };
        self.quantised.rounded.insert((whole, grid), found);
        Ok(found)
    }

    fn repeat_on_reals(&mut self, whole: ValueId, grid: Grid, depth: usize) -> Result<Option<ValueId>> {
        let Some(node) = self.producer(whole).map(|position| self.graph.nodes[position].clone()) else {
            return Ok(None);
        };
        // A maximum of bytes is imported as one of floats, between two casts.
        let is_pool = |x| self.producer(x).is_some_and(|at| matches!(self.graph.nodes[at].op, Op::Pool(_)));
        let moves = match node.op {
            Op::Reshape { .. } | Op::Transpose { .. } | Op::Slice { .. } | Op::Concat { .. } => true,
            Op::Pool(Pool { kind: PoolKind::Max, .. }) | Op::Cast(DType::F32) => true,
            Op::Cast(_) => is_pool(node.inputs[0]),
            _ => false,
        };
        let mut inputs = Vec::new();
        for &input in node.inputs.iter().filter(|_| moves) {
            inputs.extend(self.look_back(input, grid, depth + 1)?);
        }
        if inputs.len() < node.inputs.len() {
            return Ok(None);
        }
        let name = format!("{}/real", self.graph[whole].name);
        match node.op {
            Op::Cast(_) => Ok(Some(inputs[0])),
            Op::Pool(_) => {
                let pooled = self.graph.add_node(&name, node.op, &inputs, &node.layers)?;
                self.graph.add_node(name, Op::Quantize(grid), &[pooled], &node.layers).map(Some)
            }
            op => self.graph.add_node(name, op, &inputs, &node.layers).map(Some),
        }
    }
}
