//! One node, as the function that lowers it sees it.

use std::collections::{BTreeMap, HashMap};

use tenon_ir::{Attribute, DType, Error, Result, Scalar, Tensor, ValueId};

use super::proto;
use super::weights::Weights;
use crate::attributes::Attributes;
use crate::refusals::{blocked, invalid, unsupported};

#[derive(Clone)]
pub(super) enum Operand {
    Absent,
    /// The layer that computes it could not be imported.
    Blocked,
    /// With its declared element type, and its data if it is a constant.
    Ready(ValueId, DType, Option<Tensor>),
}

pub(super) fn not_constant(name: &str) -> Error {
    unsupported(format!("`{name}` is computed at run time, but must be known at build time")).help(
        "if small inputs decide it, give their data (`--input NAME=FILE` to `run`, or `LoadOptions::value_hint`); \
         or export the model with a constant there, or cut the model before it with `--output NAME`",
    )
}

/// A lowering takes its attributes before its inputs, so that a bad one is reported even behind a refused layer.
pub(super) struct Node<'a> {
    pub opset: i64,
    pub attrs: Attributes,
    /// The declared element type of the results, where it is not that of the first real input.
    pub result_dtype: Option<DType>,
    /// The input that had to be a constant and was not, if that is why the lowering failed.
    pub wanted: Option<usize>,
    written: &'a proto::Node,
    tensors: HashMap<String, Tensor>,
    operands: Vec<Operand>,
    read: Vec<bool>,
}

impl<'a> Node<'a> {
    /// Also returns the attributes as written.
    pub fn new(
        written: &'a proto::Node,
        opset: i64,
        operands: Vec<Operand>,
        weights: &mut Weights,
    ) -> Result<(Self, BTreeMap<String, Attribute>)> {
        let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
        let (mut attributes, mut tensors) = (BTreeMap::new(), HashMap::new());
        for attribute in &written.attributes {
            let name = &attribute.name;
            let value = match (attribute.kind, &attribute.tensor) {
                (proto::Attribute::FLOAT, _) => Attribute::Float(attribute.float),
                (proto::Attribute::INT, _) => Attribute::Int(attribute.int),
                (proto::Attribute::TEXT, _) => Attribute::Text(text(&attribute.text)),
                (proto::Attribute::FLOATS, _) => Attribute::Floats(attribute.floats.clone()),
                (proto::Attribute::INTS, _) => Attribute::Ints(attribute.ints.clone()),
                (proto::Attribute::TEXTS, _) => Attribute::Texts(attribute.texts.iter().map(text).collect()),
                (proto::Attribute::TENSOR, Some(stored)) => {
                    Attribute::Tensor(tensors.entry(name.clone()).or_insert(weights.load(stored)?).ty().clone())
                }
                _ => return Err(unsupported(format!("the attribute `{name}` is of a kind that is not supported"))),
            };
            if attributes.insert(name.clone(), value).is_some() {
                return Err(invalid(format!("the attribute `{name}` is given twice")));
            }
        }
        let (attrs, read) = (Attributes::new(attributes.clone()), vec![false; operands.len()]);
        Ok((Self { opset, attrs, result_dtype: None, wanted: None, written, tensors, operands, read }, attributes))
    }

    pub fn output_names(&self) -> &[String] {
        &self.written.outputs
    }

    pub fn has_output(&self, index: usize) -> bool {
        self.written.outputs.get(index).is_some_and(|name| !name.is_empty())
    }

    /// An input's element type as the model has it.
    pub fn declared_dtype(&mut self, index: usize) -> Result<DType> {
        self.input(index)?;
        Ok(if let Operand::Ready(_, dtype, _) = self.operands[index] { dtype } else { DType::F32 })
    }

    pub fn take_tensor(&mut self, name: &str) -> Option<Tensor> {
        self.tensors.remove(name).inspect(|_| self.attrs.discard(&[name]))
    }

    pub fn input(&mut self, index: usize) -> Result<ValueId> {
        self.optional(index)?.ok_or_else(|| invalid(format!("input {} is missing", index + 1)))
    }

    /// At least one.
    pub fn all_inputs(&mut self) -> Result<Vec<ValueId>> {
        (0..self.operands.len().max(1)).map(|index| self.input(index)).collect()
    }

    pub fn optional(&mut self, index: usize) -> Result<Option<ValueId>> {
        self.discard_input(index);
        match self.operands.get(index) {
            None | Some(Operand::Absent) => Ok(None),
            Some(Operand::Blocked) => Err(blocked()),
            Some(Operand::Ready(value, ..)) => Ok(Some(*value)),
        }
    }

    /// For an input that cannot change the result.
    pub fn discard_input(&mut self, index: usize) {
        if let Some(read) = self.read.get_mut(index) {
            *read = true;
        }
    }

    /// An optional input whose data has to be known now.
    pub fn constant(&mut self, index: usize) -> Result<Option<Tensor>> {
        if self.optional(index)?.is_none() {
            return Ok(None);
        }
        let Operand::Ready(_, _, Some(data)) = &self.operands[index] else {
            self.wanted = Some(index);
            return Err(not_constant(&self.written.inputs[index]));
        };
        Ok(Some(data.clone()))
    }

    /// An optional input that is one number, which has to be known now.
    pub fn number(&mut self, index: usize) -> Result<Option<Scalar>> {
        match self.constant(index)? {
            Some(data) if data.ty().elements() != 1 => {
                Err(invalid(format!("`{}` must hold one number", self.written.inputs[index])))
            }
            data => Ok(data.map(|data| data.get(0))),
        }
    }

    pub fn int(&mut self, index: usize) -> Result<Option<i64>> {
        Ok(self.number(index)?.map(|number| number.int().clamp(i64::MIN.into(), i64::MAX.into()) as i64))
    }

    pub fn ints(&mut self, index: usize) -> Result<Option<Vec<i64>>> {
        match self.constant(index)? {
            Some(data) if data.dtype().is_float() => {
                Err(invalid(format!("`{}` must hold integers", self.written.inputs[index])))
            }
            data => Ok(data.map(|data| data.scalars().map(|value| value.int() as i64).collect())),
        }
    }

    /// A list that was the attribute `name` until opset `since` made it input `index`.
    pub fn moved_ints(&mut self, name: &str, since: i64, index: usize) -> Result<Option<Vec<i64>>> {
        if self.opset < since { self.attrs.take_ints(name) } else { self.ints(index) }
    }

    /// Fails if an attribute or an input was not read.
    pub fn finish(self) -> Result<()> {
        let mut inputs = self.written.inputs.iter().zip(self.read);
        match inputs.find(|(name, read)| !read && !name.is_empty()) {
            Some((name, _)) => Err(Error::input("layer.input", format!("the input `{name}` is not understood"))),
            None => self.attrs.finish(),
        }
    }
}
