//! Gathers ONNX nodes and constants. They get their names only when all of them are known.

use std::cell::RefCell;

use tenon_ir::{DType, Error, Graph, Result, Scalar, Tensor, TensorType, ValueId};

use super::bounds::{Bounds, bounds};
use super::proto::{self, Attribute};

/// A tensor of the ONNX model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Wire {
    Value(ValueId),
    /// One that the graph does not have: a position in [`Draft::extras`].
    Extra(usize),
    /// An optional input that is left out.
    Absent,
}

impl From<ValueId> for Wire {
    fn from(value: ValueId) -> Self {
        Self::Value(value)
    }
}

pub fn wires(values: &[ValueId]) -> Vec<Wire> {
    values.iter().map(|&value| value.into()).collect()
}

pub struct Step {
    pub layer: String,
    pub op: &'static str,
    pub inputs: Vec<Wire>,
    pub outputs: Vec<Wire>,
    pub attributes: Vec<Attribute>,
}

pub struct Extra {
    pub name: String,
    pub constant: Option<Tensor>,
}

#[derive(Default)]
pub struct Draft {
    pub steps: Vec<Step>,
    pub extras: Vec<Extra>,
    /// The layer being written.
    layer: String,
}

/// Its methods take `&self`, so that a formula can be written as one nested expression.
pub struct Writer<'a> {
    pub graph: &'a Graph,
    pub opset: u32,
    /// For each value, what is known of its integers.
    pub bounds: Vec<Option<Bounds>>,
    draft: RefCell<Draft>,
}

/// The type in which to compute. ONNX has little arithmetic on other integers, and its runtimes have less.
pub fn widened(dtype: DType) -> DType {
    match dtype {
        DType::Bool | DType::I8 | DType::U8 | DType::I16 | DType::U16 => DType::I32,
        DType::U32 => DType::I64,
        _ => dtype,
    }
}

pub fn inexpressible(what: impl std::fmt::Display) -> Error {
    Error::input("export.operator", format!("ONNX has no operator for {what}"))
        .help("cut the model before it with `--output NAME`")
}

impl<'a> Writer<'a> {
    pub fn new(graph: &'a Graph, opset: u32) -> Self {
        Self { graph, opset, bounds: bounds(graph), draft: RefCell::default() }
    }

    pub fn finish(self) -> Draft {
        self.draft.into_inner()
    }

    pub fn shape(&self, value: ValueId) -> &'a [usize] {
        self.graph.shape(value)
    }

    pub fn dtype(&self, value: ValueId) -> DType {
        self.graph[value].ty.dtype
    }

    pub fn require(&self, opset: u32, what: &str) -> Result<()> {
        if self.opset >= opset {
            return Ok(());
        }
        Err(Error::input("export.opset", format!("{what} needs opset {opset}, but {} was asked for", self.opset))
            .help(format!("give `--opset {opset}` or later, or cut the model before it with `--output NAME`")))
    }

    /// What is written from now on belongs to this layer.
    pub fn begin(&self, layer: &str) {
        self.draft.borrow_mut().layer = layer.into();
    }

    /// Makes `result` the tensor that holds `value`.
    pub fn define(&self, value: ValueId, result: Wire) {
        let is_fresh = matches!(result, Wire::Extra(_))
            && self.draft.borrow().steps.last().is_some_and(|step| step.outputs.contains(&result));
        let result = if is_fresh { result } else { self.plain("Identity", &[result]) };
        let mut draft = self.draft.borrow_mut();
        let outputs = draft.steps.last_mut().into_iter().flat_map(|step| &mut step.outputs);
        outputs.filter(|output| **output == result).for_each(|output| *output = value.into());
    }

    fn extra(&self, role: &str, constant: Option<Tensor>) -> Wire {
        let mut draft = self.draft.borrow_mut();
        let name = format!("{}/{role}", draft.layer);
        draft.extras.push(Extra { name, constant });
        Wire::Extra(draft.extras.len() - 1)
    }

    pub fn op_with_outputs<const N: usize>(
        &self,
        op: &'static str,
        inputs: &[Wire],
        attributes: impl IntoIterator<Item = Attribute>,
    ) -> [Wire; N] {
        let outputs = [(); N].map(|()| self.extra(op, None));
        let (layer, attributes) = (self.draft.borrow().layer.clone(), attributes.into_iter().collect());
        let step = Step { layer, op, inputs: inputs.into(), outputs: outputs.into(), attributes };
        self.draft.borrow_mut().steps.push(step);
        outputs
    }

    pub fn op(&self, op: &'static str, inputs: &[Wire], attributes: impl IntoIterator<Item = Attribute>) -> Wire {
        self.op_with_outputs::<1>(op, inputs, attributes)[0]
    }

    /// An operator with no attributes.
    pub fn plain(&self, op: &'static str, inputs: &[Wire]) -> Wire {
        self.op(op, inputs, [])
    }

    pub fn constant(&self, role: &str, data: Tensor) -> Wire {
        self.extra(role, Some(data))
    }

    pub fn filled(&self, role: &str, dtype: DType, shape: &[usize], value: f32) -> Wire {
        self.constant(role, Tensor::from_fn(TensorType::new(dtype, shape), |_| Scalar::Float(value.into())))
    }

    pub fn scalar(&self, dtype: DType, value: f32) -> Wire {
        self.filled("constant", dtype, &[], value)
    }

    /// An `i64` constant, from its element at each position.
    pub fn integers(&self, role: &str, shape: &[usize], element: impl Fn(usize) -> i64) -> Wire {
        self.constant(role, Tensor::from_fn(TensorType::new(DType::I64, shape), |i| Scalar::Int(element(i).into())))
    }

    pub fn list(&self, role: &str, numbers: &[usize]) -> Wire {
        self.integers(role, &[numbers.len()], |i| numbers[i] as i64)
    }

    pub fn cast(&self, x: Wire, from: DType, to: DType) -> Result<Wire> {
        Ok(if from == to { x } else { self.op("Cast", &[x], [proto::int("to", proto::type_code(to)?)]) })
    }

    /// Computes in the [`widened`] type, which `compute` is told.
    pub fn widely(&self, x: Wire, dtype: DType, compute: impl FnOnce(Wire, DType) -> Result<Wire>) -> Result<Wire> {
        let wide = widened(dtype);
        self.cast(compute(self.cast(x, dtype, wide)?, wide)?, wide, dtype)
    }

    /// No extent may be 0.
    pub fn reshape(&self, x: Wire, shape: &[usize]) -> Wire {
        self.plain("Reshape", &[x, self.list("shape", shape)])
    }

    pub fn transpose(&self, x: Wire, order: &[usize]) -> Wire {
        if order.is_sorted() { x } else { self.op("Transpose", &[x], [proto::ints("perm", order)]) }
    }

    pub fn gather(&self, x: Wire, indices: Wire, axis: usize) -> Wire {
        self.op("Gather", &[x, indices], [proto::int("axis", axis)])
    }
}

/// The order that exchanges two axes.
pub fn swapping(rank: usize, a: usize, b: usize) -> Vec<usize> {
    let mut order = Vec::from_iter(0..rank);
    order.swap(a, b);
    order
}
