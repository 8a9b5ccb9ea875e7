//! One node as its lowering sees it.

use tenon_ir::{Binary, DType, Reduction, Result, Tensor, Unary};

use super::layout::{Laid, Net};
use super::node::{Node, dtype_named};
use super::steps::{self, Formula};
use crate::attributes::{Attributes, required};
use crate::lower::to_sizes;
use crate::refusals::{invalid, unsupported};

#[derive(Clone, Copy)]
pub(super) enum Lowering {
    One(fn(&mut Call, &mut Net) -> Result<Laid>),
    Many(fn(&mut Call, &mut Net) -> Result<Vec<Laid>>),
    Map(Unary),
    Apply(Formula),
    Pair(Binary),
    /// With its operands swapped.
    Swapped(Binary),
    Reduce(Reduction),
    /// Inputs, constants and branches, which the importer handles itself.
    Structure,
}

impl Lowering {
    pub fn apply(self, call: &mut Call, net: &mut Net) -> Result<Vec<Laid>> {
        let result = match self {
            Self::Many(lower) => return lower(call, net),
            Self::Structure => return Ok(Vec::new()),
            Self::One(lower) => lower(call, net)?,
            Self::Map(op) => steps::map(net, op, call.input(0)?)?,
            Self::Apply(formula) => {
                let x = call.input(0)?;
                x.with(formula(net, x.value)?)
            }
            Self::Pair(op) => steps::pair(net, op, call.input(0)?, call.input(1)?)?,
            Self::Swapped(op) => steps::pair(net, op, call.input(1)?, call.input(0)?)?,
            Self::Reduce(kind) => {
                let keep = call.attributes.take_flag("keep_dims", false)?;
                steps::reduce(net, kind, call.input(0)?, &call.ints(1)?, keep)?
            }
        };
        Ok(vec![result])
    }
}

#[derive(Clone)]
pub(super) enum Operand {
    /// With its data, if it is a constant.
    Numbers(Laid, Option<Tensor>),
    Text(String),
}

pub(super) struct Call<'a> {
    pub node: &'a Node,
    pub attributes: Attributes,
    /// The file's type for real results, if it is not that of the first real input.
    pub result_dtype: Option<DType>,
    /// Whether the user's shape for an input, and not the file, sets how many channels reach this node.
    pub has_chosen_channels: bool,
    operands: Vec<Operand>,
    /// How many of the operands the lowering knows of.
    reached: usize,
}

/// No list of axes, sizes or parts in a real graph is longer.
pub(super) const MAX_LIST: usize = 1 << 16;

impl<'a> Call<'a> {
    pub fn new(node: &'a Node, is_annotation: fn(&str) -> bool, operands: Vec<Operand>) -> Self {
        let mut attributes = node.attributes.clone();
        attributes.retain(|name, _| !is_annotation(name));
        Self {
            node,
            attributes: Attributes::new(attributes),
            result_dtype: None,
            has_chosen_channels: false,
            operands,
            reached: 0,
        }
    }

    /// Hands the node to the program, with its tensors in the file's order.
    pub fn custom(&mut self, net: &mut Net) -> Result<Vec<Laid>> {
        self.attributes.hand_over();
        let inputs = (0..self.count()).map(|index| net.plain(self.input(index)?)).collect::<Result<Vec<_>>>()?;
        Ok(net.custom(&inputs)?.into_iter().map(|y| net.laid(y)).collect())
    }

    pub fn count(&self) -> usize {
        self.operands.len()
    }

    pub fn operand(&mut self, index: usize) -> Result<&Operand> {
        self.reached = self.reached.max(index + 1);
        self.operands.get(index).ok_or_else(|| invalid(format!("input {} is missing", index + 1)))
    }

    pub fn input(&mut self, index: usize) -> Result<Laid> {
        match self.operand(index)? {
            Operand::Numbers(x, _) => Ok(*x),
            Operand::Text(_) => Err(unsupported("tensors of text are not supported")),
        }
    }

    /// The inputs in this range, of which there must be at least one.
    pub fn inputs(&mut self, range: std::ops::Range<usize>) -> Result<Vec<Laid>> {
        self.input(range.start)?;
        range.map(|index| self.input(index)).collect()
    }

    pub fn constant(&mut self, index: usize) -> Result<Tensor> {
        match self.operand(index)? {
            Operand::Numbers(_, Some(data)) => Ok(data.clone()),
            _ => Err(unsupported(format!("input {} must be a number that is known at build time", index + 1))),
        }
    }

    pub fn ints(&mut self, index: usize) -> Result<Vec<i64>> {
        let data = self.constant(index)?;
        if data.dtype().is_float() || data.ty().elements() > MAX_LIST {
            return Err(invalid(format!("input {} must be a list of integers, not {}", index + 1, data.ty())));
        }
        Ok(data.scalars().map(|value| value.int() as i64).collect())
    }

    pub fn sizes(&mut self, index: usize, what: &str) -> Result<Vec<usize>> {
        to_sizes(&self.ints(index)?, what)
    }

    pub fn int(&mut self, index: usize) -> Result<i64> {
        match self.ints(index)?[..] {
            [only] => Ok(only),
            _ => Err(invalid(format!("input {} must be one integer", index + 1))),
        }
    }

    pub fn float(&mut self, index: usize) -> Result<f64> {
        let data = self.constant(index)?;
        match data.ty().elements() {
            1 => Ok(data.get(0).float()),
            _ => Err(invalid(format!("input {} must be one number", index + 1))),
        }
    }

    /// An input of `[before, after]` for each of `axes` axes.
    pub fn margins(&mut self, index: usize, axes: usize) -> Result<Vec<[usize; 2]>> {
        let amounts = self.sizes(index, "paddings")?;
        match amounts.len() == 2 * axes {
            true => Ok(amounts.as_chunks().0.into()),
            false => Err(invalid(format!("the margins {amounts:?} do not suit {axes} dimensions"))),
        }
    }

    pub fn required_int(&mut self, name: &str) -> Result<i64> {
        required(self.attributes.take_int(name)?, name)
    }

    pub fn take_sizes(&mut self, name: &str) -> Result<Vec<usize>> {
        to_sizes(&self.attributes.take_ints(name)?.unwrap_or_default(), name)
    }

    pub fn take_dtype(&mut self, name: &str) -> Result<Option<DType>> {
        self.attributes.take_text(name)?.map(|text| dtype_named(&text)).transpose()
    }

    /// Fails if an input or attribute was not read.
    pub fn finish(self) -> Result<()> {
        if self.reached < self.operands.len() {
            return Err(invalid(format!("it takes {} inputs, not {}", self.reached, self.operands.len())));
        }
        self.attributes.finish()
    }
}
