//! Turns an optimised graph into a plan. Nodes that only rearrange data become views, and the rest become steps.

mod fusion;
mod join;
mod picture;
mod siblings;
mod waves;

use std::collections::{HashMap, HashSet};

use tenon_ir::{
    Binary, Custom, DType, Epilogue, Error, Graph, Grid, Integer, Node, Op, Reduction, Result, SliceRange, Tensor,
    TensorType, ValueId, limits,
};

use crate::placement::{Order, Placement, Storage};
use crate::{Checkpoint, LayerPrecisions, Layouts, Plan, Precision, Role, Step, View, Work, arena};
use fusion::Fusions;

const FP16_MAX: f32 = 65504.0;
/// A deconvolution has a phase, with tables of its own, for each pixel of its stride.
const MAX_PHASES: usize = 1 << 16;

/// Answers with a plan, or with every node that the back ends cannot run.
/// `shifts` is from [`crate::range::shifts`], and `own` has the layers that do not take the precision of `layouts`.
pub fn lower(graph: &Graph, layouts: Layouts, shifts: &[u8], own: &LayerPrecisions) -> Result<Plan> {
    let of_reals = |node| match own.of(graph, node, layouts.precision) {
        Precision::Int8 => Precision::Fp32,
        real => real,
    };
    let precisions: Vec<_> = graph.nodes.iter().map(of_reals).collect();
    Error::all(graph.nodes.iter().zip(&precisions).filter_map(|(node, &precision)| {
        check_supported(graph, node, precision, shifts).err().map(|error| error.layer(graph.layer_name(node)))
    }))?;
    match layouts.merges_siblings.then(|| siblings::merge(graph, shifts, &precisions)).flatten() {
        Some((graph, shifts, precisions)) => plan(&graph, layouts, &shifts, &precisions),
        None => plan(graph, layouts, shifts, &precisions),
    }
}

/// `precisions` has one for each node.
fn plan(graph: &Graph, layouts: Layouts, shifts: &[u8], precisions: &[Precision]) -> Result<Plan> {
    let (views, converted, steps, checkpoints, layers, precision) = Default::default();
    let places = Placement::new(graph, layouts, precisions);
    let mut lowering =
        Lowering { graph, layouts, shifts, places, views, converted, steps, checkpoints, layers, precision };
    let mut inputs = Vec::new();
    for &id in &graph.inputs {
        inputs.push(lowering.places.buffer(Role::Port, &graph[id].ty, Order::RowMajor));
        lowering.define(id, inputs[inputs.len() - 1].clone());
    }
    let Fusions { mut by_result, inner } = Fusions::find(graph, layouts, precisions);
    for (node, &precision) in graph.nodes.iter().zip(precisions).filter(|(node, _)| !inner.contains(&node.output)) {
        let (fusion, layers) = by_result.remove(&node.output).unzip();
        (lowering.layers, lowering.precision) = (layers.unwrap_or_else(|| graph.layer_names(node)), precision);
        let view = match fusion {
            Some(fusion) => lowering.fused(node, fusion),
            None => lowering.node(node),
        };
        lowering.define(node.output, view);
    }
    let outputs = lowering.places.outputs.clone();
    for (output, port) in graph.outputs.iter().zip(&outputs) {
        lowering.layers = vec![output.name.clone()];
        let view = lowering.stored(output.value);
        lowering.copy(view, port);
        lowering.checkpoint(output.value, port.clone());
    }
    let Lowering { places: Placement { buffers, .. }, steps, checkpoints, .. } = lowering;
    let precision = precisions.iter().copied().min_by_key(|precision| precision.bits()).unwrap_or_default();
    let mut plan = Plan { precision, steps, buffers, inputs, outputs, checkpoints, arena_bytes: 0 };
    join::join_steps(&mut plan, layouts.joins);
    if let Some(overlaps) = layouts.overlaps {
        waves::form_waves(&mut plan, overlaps);
    }
    arena::allocate(&mut plan, layouts.kept_bytes);
    // Weights are packed beside the arena, and a caller has its own copy of each input and output.
    let weights = graph.nodes.iter().filter(|node| node.is_weighted()).map(|node| node.inputs[1]);
    let ports = graph.inputs.iter().copied().chain(graph.outputs.iter().map(|output| output.value));
    let beside: usize =
        HashSet::<ValueId>::from_iter(weights.chain(ports)).iter().map(|&id| graph[id].ty.bytes()).sum();
    limits::check_memory(plan.arena_bytes + beside, "a run").map(|()| plan)
}

fn check_supported(graph: &Graph, node: &Node, precision: Precision, shifts: &[u8]) -> Result<()> {
    let refuse = |what: String| {
        let help = "cut the network before this layer with --output, or use --device reference";
        Err(Error::input("plan.unsupported", format!("there is no kernel for {what}")).help(help))
    };
    let dtype = graph[node.inputs[usize::from(node.op == Op::Select)]].ty.dtype;
    if let Op::Deconv(deconv) = node.op.inner()
        && (0..2).map(|axis| deconv.window.stride[axis].min(graph.shape(node.output)[2 + axis])).product::<usize>()
            > MAX_PHASES
    {
        return refuse(format!("a deconv whose stride covers more than {MAX_PHASES} pixels"));
    }
    match node.op {
        Op::Cast(_) | Op::Reshape { .. } | Op::Transpose { .. } | Op::Slice { .. } => Ok(()),
        Op::Expand { .. } | Op::Concat { .. } | Op::Pad { .. } | Op::Gather { .. } | Op::Custom(_) => Ok(()),
        // Importers compute every real number in `f32`.
        _ if dtype.is_float() && dtype != DType::F32 => refuse(format!("{} on {dtype} elements", node.op.name())),
        _ if node.is_weighted() => match (graph.constant(node.inputs[1]), graph.constant(node.inputs[2])) {
            (Some(weights), Some(_)) if weights.shape().len() == 2 || !matches!(node.op.inner(), Op::MatMul { .. }) => {
                check_range(
                    weights,
                    precision,
                    2f32.powi(i32::from(shifts[node.inputs[0].0]) - i32::from(shifts[node.output.0])),
                )
            }
            _ => refuse(format!("a {} whose weights are computed at run time", node.op.name())),
        },
        _ => Ok(()),
    }
}

fn check_range(weights: &Tensor, precision: Precision, scale: f32) -> Result<()> {
    if precision == Precision::Fp16
        && let Some(weight) = weights
            .to_f32()
            .iter()
            .map(|weight| weight * scale)
            .find(|weight| weight.abs() > FP16_MAX && weight.is_finite())
    {
        let message = format!("a weight of {weight:e} is beyond the largest FP16 number, {FP16_MAX}");
        return Err(Error::input("plan.range", message).help("build with --precision fp32"));
    }
    Ok(())
}

/// Matrices, broadcast to these leading axes.
fn matrix_batch(view: &View, batch: &[usize]) -> View {
    view.broadcast(&[batch, &view.shape[view.shape.len() - 2..]].concat())
}

fn last_two_swapped(rank: usize) -> Vec<usize> {
    (0..rank - 2).chain([rank - 1, rank - 2]).collect()
}

fn swapped(view: &View) -> View {
    view.transposed(&last_two_swapped(view.shape.len()))
}

struct Lowering<'a> {
    graph: &'a Graph,
    layouts: Layouts,
    shifts: &'a [u8],
    places: Placement<'a>,
    views: HashMap<ValueId, View>,
    /// Copies of values in another layout or type, so that each is made once.
    converted: HashMap<(ValueId, Order, Storage), View>,
    steps: Vec<Step>,
    checkpoints: Vec<Checkpoint>,
    /// Of the node being lowered.
    layers: Vec<String>,
    precision: Precision,
}

impl Lowering<'_> {
    fn define(&mut self, value: ValueId, view: View) {
        self.checkpoint(value, view.clone());
        self.views.insert(value, view);
    }

    fn checkpoint(&mut self, value: ValueId, view: View) {
        self.checkpoints.push(Checkpoint { steps_done: self.steps.len(), value, view, shift: self.shifts[value.0] });
    }

    /// The value as it lies, which may be as bytes on a grid.
    fn stored(&mut self, value: ValueId) -> View {
        let constant = || self.places.constant(self.graph.constant(value).expect("the graph was verified"));
        self.views.entry(value).or_insert_with(constant).clone()
    }

    /// The value for a step that knows no grids.
    fn view(&mut self, value: ValueId) -> View {
        let (order, real) = (Order::following([&self.stored(value)]), Storage::real(self.layouts, Precision::Fp32));
        self.view_that(value, order, real, |view| view.grid.is_none())
    }

    /// A view of `value` that `suits`, made by copying it into `order` and `storage` if need be.
    fn view_that(&mut self, value: ValueId, order: Order, storage: Storage, suits: impl Fn(&View) -> bool) -> View {
        let view = self.stored(value);
        if suits(&view) {
            return view;
        }
        if !self.converted.contains_key(&(value, order, storage)) {
            let copy = self.places.scratch(value, order, storage);
            self.copy(view, &copy);
            self.converted.insert((value, order, storage), copy);
        }
        self.converted[&(value, order, storage)].clone()
    }

    fn emit(&mut self, work: Work, inputs: Vec<View>, output: View, epilogue: Epilogue) {
        if output.elements() > 0 {
            let sorts = matches!(work, Work::ArgSort { .. } | Work::Suppress(_));
            let entries = TensorType::new(DType::U64, [inputs[0].elements(), 2]);
            let workspace = sorts.then(|| self.places.buffer(Role::Scratch, &entries, Order::RowMajor));
            // The output's view says how it is rounded.
            let epilogue = Epilogue { grid: None, ..epilogue };
            let (layers, parts) = (self.layers.clone(), Vec::new());
            self.steps.push(Step {
                work,
                inputs,
                output,
                workspace,
                epilogue,
                layers,
                parts,
                is_beside_previous: false,
            });
        }
    }

    fn copy(&mut self, from: View, to: &View) {
        if from != *to {
            self.emit(Work::Copy, vec![from], to.clone(), Epilogue::default());
        }
    }

    /// Emits a step that takes any strides, in the layout of its inputs.
    fn general(&mut self, node: &Node, work: Work, inputs: Vec<View>, epilogue: Epilogue) -> View {
        let output = self.places.target(node.output, Order::following(&inputs), |_| true);
        self.emit(work, inputs, output.clone(), epilogue);
        output
    }

    fn node(&mut self, node: &Node) -> View {
        let (x, shape) = (node.inputs[0], self.graph.shape(node.output));
        let (work, epilogue) = match &node.op {
            Op::Conv(_) | Op::Deconv(_) | Op::Pool(_) | Op::Resize(_) | Op::Lrn(_) | Op::RoiAlign(_) => {
                return self.picture(node);
            }
            Op::Integer(integer) if matches!(integer.op, Op::Reduce { .. }) => return self.integer_sum(node, integer),
            Op::Integer(_) => return self.picture(node),
            Op::Quantize(_) => return self.quantize(node),
            Op::MatMul { .. } if node.is_weighted() => return self.picture(node),
            Op::MatMul { transpose_b } => return self.matmul(node, *transpose_b),
            Op::Binary(_) | Op::Select => {
                let is_real = matches!(node.op, Op::Binary(_)) && self.graph[node.output].ty.dtype == DType::F32;
                let read = if is_real { Self::stored } else { Self::view };
                let inputs = node.inputs.iter().map(|&id| read(self, id).broadcast(shape)).collect();
                let work = if let Op::Binary(op) = node.op { Work::Binary(op) } else { Work::Select };
                return self.general(node, work, inputs, node.epilogue);
            }
            Op::Suppress(rule) => {
                let scores = self.view(node.inputs[1]);
                let boxes = self.view(x).broadcast(&[&scores.shape[..], &[4]].concat());
                return self.general(node, Work::Suppress(*rule), vec![scores, boxes], Epilogue::default());
            }
            Op::Scatter { combine } => return self.scatter(node, *combine),
            Op::Custom(custom) => return self.custom(node, custom),
            Op::Unpack { start, ty } => return self.view(x).unpacked(*start, ty),
            Op::Reshape { .. } => {
                let storage = self.places.stored(x);
                let reshaped =
                    self.view_that(x, Order::RowMajor, storage, |view| view.reshaped(shape).is_some()).reshaped(shape);
                return reshaped.expect("a row-major tensor takes any shape");
            }
            Op::Transpose { order } => return self.stored(x).transposed(order),
            Op::Slice { ranges } => return self.stored(x).sliced(ranges),
            Op::Expand { .. } => return self.stored(x).broadcast(shape),
            Op::Concat { axis } => return self.concat(node, *axis),
            Op::Pad { before, value, .. } => return self.pad(node, before, *value),
            Op::Gather { axis } => return self.gather(node, *axis),
            Op::Cast(to)
                if (*to == DType::F32 || *to == self.view(x).dtype)
                    && self.places.stored(node.output).holds(&self.view(x)) =>
            {
                return self.view(x);
            }
            Op::Cast(_) => (Work::Copy, Epilogue::default()),
            Op::Unary(op) => {
                let inputs = vec![self.stored(x)];
                return self.general(node, Work::Copy, inputs, Epilogue { after: Some(*op), ..Epilogue::default() });
            }
            Op::Softmax { axis } => (Work::Softmax { axis: *axis }, Epilogue::default()),
            Op::Reduce { kind, .. } => (Work::Reduce(*kind), Epilogue::default()),
            &Op::Normalize { axis, epsilon, centre } => {
                (Work::Normalize { axis, epsilon, centre }, Epilogue::default())
            }
            &Op::CumulativeSum { axis } => (Work::CumulativeSum { axis }, Epilogue::default()),
            &Op::ArgSort { axis, descending, .. } => (Work::ArgSort { axis, descending }, Epilogue::default()),
        };
        let inputs = vec![self.view(x)];
        self.general(node, work, inputs, epilogue)
    }

    fn quantize(&mut self, node: &Node) -> View {
        let input = self.stored(node.inputs[0]);
        // Kernels on bytes want their pictures channels-last, and this copy can save them another.
        let is_planar_input = input.shape.len() == 4 && self.graph.inputs.contains(&node.inputs[0]);
        let order = if is_planar_input { Order::ChannelsLast } else { Order::following([&input]) };
        let output = self.places.target(node.output, order, |_| true);
        self.copy(input, &output);
        output
    }

    /// Sums of whole numbers are exact in FP32, in any order.
    fn integer_sum(&mut self, node: &Node, integer: &Integer) -> View {
        let (x, real) = (node.inputs[0], Storage::real(self.layouts, Precision::Fp32));
        let (order, storage) = (Order::following([&self.stored(x)]), Storage::bytes(self.layouts, integer.grid));
        let bytes = self.view_that(x, order, storage, |view| storage.holds(view));
        let [terms, sums] = [x, node.output].map(|value| self.places.scratch(value, order, real));
        self.copy(View { grid: Some(Grid { step: 1.0, ..integer.grid }), ..bytes }, &terms);
        self.emit(Work::Reduce(Reduction::Sum), vec![terms], sums.clone(), Epilogue::default());
        let multiplier = self.scalar(integer.multipliers[0]).broadcast(&sums.shape);
        self.general(node, Work::Binary(Binary::Mul), vec![sums, multiplier], node.epilogue)
    }

    fn scalar(&mut self, value: f32) -> View {
        self.places.constant(&Tensor::new(&[], vec![value]).expect("a scalar has one element"))
    }

    fn matmul(&mut self, node: &Node, transpose_b: bool) -> View {
        let shape = self.graph.shape(node.output);
        let batch = &shape[..shape.len() - 2];
        let [a, b] = [0, 1].map(|i| matrix_batch(&self.view(node.inputs[i]), batch));
        let b = if transpose_b { swapped(&b) } else { b };
        let output = self.places.target(node.output, Order::RowMajor, |_| true);
        self.emit(Work::MatMul, vec![a, b], output.clone(), Epilogue::default());
        output
    }

    fn concat(&mut self, node: &Node, axis: usize) -> View {
        let parts: Vec<_> = node.inputs.iter().map(|&id| self.stored(id)).collect();
        let whole = self.places.concat(node.output, Order::following(&parts));
        let mut start = 0;
        for part in parts {
            let slot = whole.narrowed(axis, SliceRange::new(start, part.shape[axis]));
            start += part.shape[axis];
            self.copy(part, &slot);
        }
        whole
    }

    fn pad(&mut self, node: &Node, before: &[usize], value: f32) -> View {
        let x = self.stored(node.inputs[0]);
        let whole = self.places.target(node.output, Order::following([&x]), |_| true);
        let filler = self.scalar(value);
        self.copy(filler.broadcast(&whole.shape), &whole);
        let ranges: Vec<_> = before.iter().zip(&x.shape).map(|(&start, &len)| SliceRange::new(start, len)).collect();
        self.copy(x, &whole.sliced(&ranges));
        whole
    }

    fn gather(&mut self, node: &Node, axis: usize) -> View {
        let [data, indices] = [0, 1].map(|i| self.view(node.inputs[i]));
        let order = if indices.shape.len() == 1 { Order::following([&data]) } else { Order::RowMajor };
        let output = self.places.target(node.output, order, |_| true);
        self.emit(Work::Gather { axis }, vec![data, indices], output.clone(), Epilogue::default());
        output
    }

    fn custom(&mut self, node: &Node, custom: &Custom) -> View {
        let [inputs, outputs] = [custom.inputs(), custom.outputs()]
            .map(|types| self.places.buffer(Role::Scratch, &Custom::packed(types), Order::RowMajor));
        for (&id, place) in node.inputs.iter().zip(Custom::places(custom.inputs())) {
            let view = self.view(id);
            self.copy(view, &inputs.unpacked(place.start, &self.graph[id].ty));
        }
        self.emit(Work::Custom(custom.clone().into()), vec![inputs], outputs.clone(), Epilogue::default());
        outputs
    }

    fn scatter(&mut self, node: &Node, combine: Option<Binary>) -> View {
        let [data, indices, updates] = [0, 1, 2].map(|i| self.view(node.inputs[i]));
        let output = self.places.target(node.output, Order::RowMajor, |_| true);
        self.copy(data, &output);
        if updates.elements() > 0 {
            let indices = indices.broadcast(&[updates.shape[1], updates.shape[0]]).transposed(&[1, 0]);
            self.emit(Work::Scatter(combine), vec![updates, indices], output.clone(), Epilogue::default());
        }
        output
    }
}
