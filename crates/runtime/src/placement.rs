//! Decides where each value lives: in an output, in its slot of a concatenation, or in a buffer of its own.

use std::collections::HashMap;

use tenon_ir::{DType, Graph, Grid, Op, SliceRange, Tensor, TensorType, ValueId};

use crate::{Buffer, Layouts, Plan, Precision, Role, View};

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

/// How a tensor's elements are held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Storage {
    pub dtype: DType,
    pub grid: Option<Grid>,
    /// As [`Buffer::reduced`].
    pub reduced: bool,
}

impl Storage {
    fn plain(dtype: DType) -> Self {
        Self { dtype, grid: None, reduced: false }
    }

    /// What kernels of this precision read.
    pub fn real(layouts: Layouts, precision: Precision) -> Self {
        match precision {
            Precision::Fp16 => Self { reduced: true, ..Self::plain(layouts.half) },
            _ => Self::plain(DType::F32),
        }
    }

    pub fn bytes(layouts: Layouts, grid: Grid) -> Self {
        Self { grid: Some(grid), ..Self::plain((layouts.byte)(grid)) }
    }

    pub fn holds(self, view: &View) -> bool {
        (view.dtype, view.grid) == (self.dtype, self.grid)
    }
}

/// Floats take the reduced precision from the first layer that gains by it. Masks, coordinates and numbers of boxes
/// that never pass through one stay in FP32, since FP16 cannot even count past 2048.
fn storages(graph: &Graph, layouts: Layouts, precisions: &[Precision]) -> Vec<Storage> {
    let mut reduced: Vec<_> = graph.values.iter().map(|value| value.ty.dtype == DType::F16).collect();
    let mut storages: Vec<_> = graph.values.iter().map(|value| Storage::plain(value.ty.dtype)).collect();
    for (node, &precision) in graph.nodes.iter().zip(precisions) {
        use Op::*;
        let gains =
            matches!(node.op.inner(), Conv(_) | Deconv(_) | MatMul { .. } | Pool(_) | Resize(_) | Lrn(_) | RoiAlign(_));
        let is_real = graph[node.output].ty.dtype == DType::F32;
        if is_real && precision == Precision::Fp16 && (gains || node.inputs.iter().any(|input| reduced[input.0])) {
            reduced[node.output.0] = true;
            storages[node.output.0] = Storage::real(layouts, precision);
        }
    }
    let on_grid = |(storage, grid): (Storage, Option<Grid>)| grid.map_or(storage, |grid| Storage::bytes(layouts, grid));
    storages.into_iter().zip(graph.grids()).map(on_grid).collect()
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
    pub uses: Vec<usize>,
    storages: Vec<Storage>,
}

impl<'a> Placement<'a> {
    /// `precisions` has one for each node.
    pub fn new(graph: &'a Graph, layouts: Layouts, precisions: &[Precision]) -> Self {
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
            storages: storages(graph, layouts, precisions),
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
            (Order::ChannelsLast, &[_, channels, _, _]) => {
                (vec![0, 2, 3, 1], Some((self.layouts.pitch)(channels, ty.dtype)))
            }
            _ => ((0..ty.shape.len()).collect(), None),
        };
        let view = View::dense(self.buffers.len(), ty.dtype, &ty.shape, &axes, pitch);
        self.buffers.push(Buffer { role, reduced: false, bytes: view.span().end * ty.dtype.size(), start: 0 });
        view
    }

    pub fn constant(&mut self, tensor: &Tensor) -> View {
        self.buffer(Role::Constant(tensor.clone()), tensor.ty(), Order::RowMajor)
    }

    /// A new buffer of `value`'s shape.
    pub fn scratch(&mut self, value: ValueId, order: Order, Storage { dtype, grid, reduced }: Storage) -> View {
        let view = self.buffer(Role::Scratch, &TensorType::new(dtype, self.graph.shape(value)), order);
        let buffer = &mut self.buffers[view.buffer];
        buffer.reduced = reduced;
        buffer.bytes += grid.map_or(0, |_| Plan::BYTE_SLACK);
        View { grid, ..view }
    }

    /// How a value is stored between steps.
    pub fn stored(&self, value: ValueId) -> Storage {
        self.storages[value.0]
    }

    /// Where the producer of `value` should write: where it is wanted next if that `suits`, else a new buffer.
    pub fn target(&mut self, value: ValueId, order: Order, suits: impl Fn(&View) -> bool) -> View {
        self.home(value, order, 0).filter(suits).unwrap_or_else(|| self.scratch(value, order, self.stored(value)))
    }

    /// As `target` for any strides, with the `axes` of a new buffer from outermost to innermost.
    pub fn target_in(&mut self, value: ValueId, axes: &[usize]) -> View {
        self.home(value, Order::RowMajor, 0).unwrap_or_else(|| {
            let rows = self.scratch(value, Order::RowMajor, self.stored(value));
            View { grid: rows.grid, ..View::dense(rows.buffer, rows.dtype, &rows.shape, axes, None) }
        })
    }

    pub fn concat(&mut self, value: ValueId, order: Order) -> View {
        self.nested_concat(value, order, 0)
    }

    fn nested_concat(&mut self, value: ValueId, order: Order, nesting: usize) -> View {
        if !self.concats.contains_key(&value) {
            let view =
                self.home(value, order, nesting).unwrap_or_else(|| self.scratch(value, order, self.stored(value)));
            self.concats.insert(value, view);
        }
        self.concats[&value].clone()
    }

    fn home(&mut self, value: ValueId, order: Order, nesting: usize) -> Option<View> {
        // Storing a value on its grid is what rounds it.
        let grid = self.stored(value).grid;
        if let Some(view) = self.final_values.get(&value) {
            return grid.is_none().then(|| view.clone());
        }
        let &Slot { concat, axis, start } =
            self.slots.get(&value).filter(|slot| nesting < MAX_NESTING && self.stored(slot.concat).grid == grid)?;
        let whole = self.nested_concat(concat, order, nesting + 1);
        let in_output = self.buffers[whole.buffer].role == Role::Port;
        (!in_output || self.uses[value.0] == 1)
            .then(|| whole.narrowed(axis, SliceRange::new(start, self.graph.shape(value)[axis])))
    }
}
