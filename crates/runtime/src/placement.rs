//! Decides where each value lives: in an output, in its slot of a concatenation, or in a buffer of its own.

use std::collections::HashMap;

use tenon_ir::{DType, Graph, Op, SliceRange, Tensor, TensorType, ValueId};

use crate::{Buffer, Layouts, Precision, Role, View};

/// Beyond this, nested concatenations are copied; it bounds the recursion.
const MAX_NESTING: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Order {
    RowMajor,
    ChannelsLast,
}

impl Order {
    /// Channels-last if any picture among `views` is, so that one layout runs through the network.
    pub fn following<'a>(views: impl IntoIterator<Item = &'a View>) -> Self {
        let channels_innermost = |view: &View| {
            let pixel_strides = || (2..4).filter(|&axis| view.strides[axis] != 0).map(|axis| view.strides[axis].abs());
            view.shape.len() == 4 && pixel_strides().min().is_some_and(|pixel| (1..pixel).contains(&view.strides[1]))
        };
        if views.into_iter().any(channels_innermost) { Self::ChannelsLast } else { Self::RowMajor }
    }
}

/// Floats take the reduced precision from the first layer that gains by it. Masks, coordinates and numbers of boxes
/// that never pass through one stay in FP32, since FP16 cannot even count past 2048.
fn reduced_values(graph: &Graph, precision: Precision) -> Vec<bool> {
    let mut reduced: Vec<_> =
        graph.values.iter().map(|value| precision == Precision::Fp16 && value.ty.dtype == DType::F16).collect();
    for node in
        graph.nodes.iter().filter(|node| precision == Precision::Fp16 && graph[node.output].ty.dtype == DType::F32)
    {
        let gains = matches!(
            node.op,
            Op::Conv(_)
                | Op::Deconv(_)
                | Op::MatMul { .. }
                | Op::Pool(_)
                | Op::Resize(_)
                | Op::Lrn(_)
                | Op::RoiAlign(_)
        );
        reduced[node.output.0] = gains || node.inputs.iter().any(|input| reduced[input.0]);
    }
    reduced
}

struct Slot {
    concat: ValueId,
    axis: usize,
    start: usize,
}

pub(crate) struct Placement<'a> {
    graph: &'a Graph,
    layouts: Layouts,
    pub buffers: Vec<Buffer>,
    pub outputs: Vec<View>,
    slots: HashMap<ValueId, Slot>,
    /// The outputs that no node reads. Others would force their layout and type on the readers.
    final_values: HashMap<ValueId, View>,
    /// Concatenations placed ahead of their node, for the sake of a producer.
    concats: HashMap<ValueId, View>,
    uses: Vec<usize>,
    reduced: Vec<bool>,
}

impl<'a> Placement<'a> {
    pub fn new(graph: &'a Graph, layouts: Layouts) -> Self {
        let (slots, final_values, concats) = Default::default();
        let uses = graph.use_counts();
        let mut this = Self {
            graph,
            layouts,
            buffers: Vec::new(),
            outputs: Vec::new(),
            slots,
            final_values,
            concats,
            uses,
            reduced: reduced_values(graph, layouts.precision),
        };
        for output in &graph.outputs {
            let view = this.buffer(Role::Port, &graph[output.value].ty, Order::RowMajor);
            if this.uses[output.value.0] == 1 {
                this.final_values.insert(output.value, view.clone());
            }
            this.outputs.push(view);
        }
        for node in &graph.nodes {
            let Op::Concat { axis } = node.op else { continue };
            let mut start = 0;
            for &part in &node.inputs {
                this.slots.entry(part).or_insert(Slot { concat: node.output, axis, start });
                start += graph.shape(part)[axis];
            }
        }
        this
    }

    pub fn buffer(&mut self, role: Role, ty: &TensorType, order: Order) -> View {
        let (axes, pitch) = match (order, &ty.shape[..]) {
            (Order::ChannelsLast, &[_, channels, _, _]) => (vec![0, 2, 3, 1], Some((self.layouts.pitch)(channels))),
            _ => ((0..ty.shape.len()).collect(), None),
        };
        let view = View::dense(self.buffers.len(), ty.dtype, &ty.shape, &axes, pitch);
        self.buffers.push(Buffer { role, reduced: false, bytes: view.span().end * ty.dtype.size(), start: 0 });
        view
    }

    pub fn constant(&mut self, tensor: &Tensor) -> View {
        self.buffer(Role::Constant(tensor.clone()), tensor.ty(), Order::RowMajor)
    }

    /// A new buffer for `value`. If `native`, it has the type that convolutions read, even if the value could stay exact.
    pub fn scratch(&mut self, value: ValueId, order: Order, native: bool) -> View {
        let dtype = if native { self.layouts.float } else { self.stored(value) };
        let view = self.buffer(Role::Scratch, &TensorType::new(dtype, self.graph.shape(value)), order);
        self.buffers[view.buffer].reduced =
            self.reduced[value.0] || (native && self.layouts.precision != Precision::Fp32);
        view
    }

    /// The type in which a value is stored between steps.
    pub fn stored(&self, value: ValueId) -> DType {
        let dtype = self.graph[value].ty.dtype;
        if dtype == DType::F32 && self.reduced[value.0] { self.layouts.float } else { dtype }
    }

    /// Where the producer of `value` should write: where it is wanted next if that `suits`, else a new buffer.
    pub fn target(&mut self, value: ValueId, order: Order, suits: impl Fn(&View) -> bool) -> View {
        self.home(value, order, 0).filter(suits).unwrap_or_else(|| self.scratch(value, order, false))
    }

    pub fn concat(&mut self, value: ValueId, order: Order) -> View {
        self.nested_concat(value, order, 0)
    }

    fn nested_concat(&mut self, value: ValueId, order: Order, nesting: usize) -> View {
        if !self.concats.contains_key(&value) {
            let view = self.home(value, order, nesting).unwrap_or_else(|| self.scratch(value, order, false));
            self.concats.insert(value, view);
        }
        self.concats[&value].clone()
    }

    fn home(&mut self, value: ValueId, order: Order, nesting: usize) -> Option<View> {
        if let Some(view) = self.final_values.get(&value) {
            return Some(view.clone());
        }
        let &Slot { concat, axis, start } = self.slots.get(&value).filter(|_| nesting < MAX_NESTING)?;
        let whole = self.nested_concat(concat, order, nesting + 1);
        let in_output = self.buffers[whole.buffer].role == Role::Port;
        (!in_output || self.uses[value.0] == 1)
            .then(|| whole.narrowed(axis, SliceRange::new(start, self.graph.shape(value)[axis])))
    }
}
