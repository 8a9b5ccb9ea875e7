//! Builds a graph from source layers of any format, folding constants on the way.
//!
//! Inside the graph every real number is `f32`. Other float types appear only at its edges and in explicit rounding.
//! A helper whose step would change nothing returns its input.

mod arithmetic;
mod assumptions;
mod counted;
mod custom;
mod formula;
mod indices;
mod layout;
mod quantised;
mod unfold;
mod volume;
mod window;

use std::collections::{HashMap, HashSet};

use tenon_ir::{
    CustomLayers, DType, Demand, Graph, LayerId, Node, Op, Output, OutputRole, Result, Scalar, Source, SourceLayer,
    Tensor, TensorType, ValueId,
};

pub(crate) use counted::{Count, depends_on_data};
pub(crate) use indices::Edge;
pub(crate) use layout::{resolve_axes, resolve_axis, to_size, to_sizes};
pub(crate) use quantised::Encoding;
pub(crate) use window::{Padding, Sliding};

/// Folding may read this much, plus [`FOLD_BYTES_PER_STORED_BYTE`] for each byte of the model's weights. Past that,
/// nodes stay in the graph, so a small file cannot make the import take much time or memory.
const FOLD_BYTES: usize = 128 << 20;
const FOLD_BYTES_PER_STORED_BYTE: usize = 8;
/// A result that outgrows its inputs by more elements than this stays a node. Otherwise a few bytes could make a constant on
/// which every later step, here and in the passes, takes the reference seconds.
const FOLD_GROWTH_ELEMENTS: usize = 1 << 22;
/// Shape arithmetic has to fold whatever is left of the budget.
const FREE_FOLD_BYTES: usize = 512;

#[derive(Default)]
pub(crate) struct Builder {
    graph: Graph,
    /// The layer being lowered, to which new nodes belong.
    layer: Option<LayerId>,
    custom_layers: CustomLayers,
    demand: Demand,
    fold_budget_bytes: usize,
    counts: HashMap<ValueId, Count>,
    /// Counts and checks, which follow the results among the outputs.
    checks: Vec<Output>,
    /// The name and expected data of inputs, and those of them on which the graph has come to rely.
    hints: HashMap<ValueId, (String, Tensor)>,
    pinned: HashSet<ValueId>,
    quantised: quantised::Known,
}

/// The type in which elements declared as `dtype` are computed.
fn computed(dtype: DType) -> DType {
    if dtype.is_float() { DType::F32 } else { dtype }
}

impl Builder {
    pub fn new(source: Source) -> Self {
        Self { graph: Graph { source, ..Graph::default() }, fold_budget_bytes: FOLD_BYTES, ..Self::default() }
    }

    pub fn finish(mut self) -> Graph {
        self.graph.outputs.append(&mut self.checks);
        self.graph
    }

    pub fn input(&mut self, name: &str, ty: TensorType) -> Result<ValueId> {
        let dtype = computed(ty.dtype);
        let input = self.graph.add_input(name, ty)?;
        Demand::check_tensor(&self.graph[input])?;
        self.convert(input, dtype)
    }

    pub fn output(&mut self, name: &str, x: ValueId, declared: DType) -> Result<()> {
        let value = self.convert(x, declared)?;
        if value != x {
            self.rename(value, name);
        }
        self.graph.add_output(name, value);
        if let Some(Count { axis, value }) = self.count(value) {
            self.checks.push(Output { name: name.into(), value, role: OutputRole::Count { axis } });
        }
        Ok(())
    }

    /// Nodes belong to this layer until [`Self::end_layer`].
    pub fn begin_layer(&mut self, layer: SourceLayer) {
        self.layer = Some(LayerId(self.graph.source.layers.len()));
        self.graph.source.layers.push(layer);
    }

    /// Returns the layer's record, for the importer to add the outputs to.
    pub fn end_layer(&mut self) -> &mut SourceLayer {
        self.layer = None;
        self.graph.source.layers.last_mut().expect("a layer was begun")
    }

    /// Values made from now on are at or above this one.
    pub fn next_value(&self) -> ValueId {
        ValueId(self.graph.values.len())
    }

    pub fn rename(&mut self, x: ValueId, name: &str) {
        self.graph.values[x.0].name = name.into();
    }

    pub fn shape(&self, x: ValueId) -> Vec<usize> {
        self.graph.shape(x).into()
    }

    pub fn rank(&self, x: ValueId) -> usize {
        self.graph.shape(x).len()
    }

    pub fn dtype(&self, x: ValueId) -> DType {
        self.graph[x].ty.dtype
    }

    /// The data of `x`, if it is a constant.
    pub fn data(&self, x: ValueId) -> Option<&Tensor> {
        self.graph.constant(x).filter(|_| self.count(x).is_none())
    }

    /// The position of the node that computes `x`.
    fn producer(&self, x: ValueId) -> Option<usize> {
        self.graph.nodes.binary_search_by_key(&x, |node| node.output).ok()
    }

    /// A constant that the model file holds.
    pub fn stored(&mut self, tensor: &Tensor) -> ValueId {
        self.fold_budget_bytes += FOLD_BYTES_PER_STORED_BYTE * tensor.bytes().len();
        self.constant(tensor)
    }

    pub fn constant(&mut self, tensor: &Tensor) -> ValueId {
        self.graph.add_constant(self.step_name("constant", &[]), tensor.cast(computed(tensor.dtype())))
    }

    /// A constant of rank 0 with the element type of `like`.
    pub fn scalar(&mut self, value: f32, like: ValueId) -> ValueId {
        self.constant(&Tensor::from_fn(TensorType::new(self.dtype(like), []), |_| Scalar::Float(value.into())))
    }

    /// Converts as the source model would, so a cast to a 16-bit float rounds.
    pub fn cast(&mut self, x: ValueId, to: DType) -> Result<ValueId> {
        let rounded = if matches!(to, DType::F16 | DType::BF16) { self.convert(x, to)? } else { x };
        self.convert(rounded, computed(to))
    }

    fn convert(&mut self, x: ValueId, to: DType) -> Result<ValueId> {
        if self.dtype(x) == to { Ok(x) } else { self.emit(Op::Cast(to), &[x]) }
    }

    /// Appends a node, or computes it now if its inputs are constant.
    pub fn emit(&mut self, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        let output = self.append(op.clone(), inputs)?;
        self.carry_count(&op, inputs, output)?;
        Ok(output)
    }

    /// As [`Self::emit`], but blind to counts.
    fn append(&mut self, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        let output = self.graph.add_node(self.step_name(op.name(), inputs), op, inputs, self.layer.as_slice())?;
        self.demand.add(&self.graph, self.graph.nodes.last().expect("the node was just added"))?;
        let value = &mut self.graph.values[output.0];
        if value.ty.elements() == 0 {
            value.constant = Some(Tensor::from_fn(value.ty.clone(), |_| Scalar::Int(0)));
            self.graph.nodes.pop();
            return Ok(output);
        }
        if let Some(Node { op: Op::Gather { axis }, .. }) = self.graph.nodes.last()
            && let Some(indices) = self.graph.constant(inputs[1])
        {
            tenon_reference::check_indices(indices, self.graph.shape(inputs[0])[*axis])?;
        }
        let Some(data) = inputs.iter().map(|&x| self.graph.constant(x)).collect::<Option<Vec<_>>>() else {
            return Ok(output);
        };
        let (node, ty) = (self.graph.nodes.last().expect("the node was just added"), &self.graph[output].ty);
        let cost = ty.bytes().saturating_mul(self.graph.reads_per_element(node));
        let growth = data.iter().fold(ty.elements(), |left, input| left.saturating_sub(input.ty().elements()));
        if cost <= self.fold_budget_bytes.max(FREE_FOLD_BYTES) && growth <= FOLD_GROWTH_ELEMENTS {
            self.graph.values[output.0].constant = Some(tenon_reference::evaluate(node, &data, ty)?);
            self.graph.nodes.pop();
            self.fold_budget_bytes = self.fold_budget_bytes.saturating_sub(cost);
        }
        Ok(output)
    }

    /// A name for a value that the source model does not have.
    fn step_name(&self, step: &str, inputs: &[ValueId]) -> String {
        match (self.layer, inputs) {
            (Some(layer), _) => format!("{}/{step}", self.graph.source.layers[layer.0].name),
            (None, &[x, ..]) => format!("{}/{step}", self.graph[x].name),
            (None, []) => step.into(),
        }
    }
}
