//! Reads a node as work that the hardware can do, or says why it is not. Lowering sees only these forms, and never refuses.

use tenon_ir::{Binary, DType, Error, Filter, Graph, Lrn, Node, Op, Pool, PoolKind, Reduction, Result, Tensor, Unary};
use tenon_ir::{ValueId, Window, format_shape};
use tenon_runtime::resample;

use crate::axis::Axis;
use crate::cube::{Extents, as_pictures, four_axes, picture_axis};
use crate::hardware::{Hardware, LARGEST_HALF, MAX_EXTENT};
use crate::steps::Steps;

/// Each picture of a batch has operations of its own, and a loadable holds only so many.
const MAX_IMAGES: usize = 256;
/// Elements are put in another order by a dense layer, whose weights grow with the square of their number.
const MAX_SCRAMBLED: usize = 1024;

/// For each output position along an axis, the input position that it copies, or `None` for the fill.
pub(crate) type Map = Vec<Option<usize>>;

pub(crate) enum Form {
    Conv {
        axes: [Axis; 2],
        groups: usize,
    },
    Deconv {
        window: Window,
        groups: usize,
    },
    Dense {
        transposed: bool,
    },
    Extreme {
        axes: [Axis; 2],
        is_max: bool,
    },
    /// The sum of each window, divided by its row's divisor and its column's.
    Average {
        axes: [Axis; 2],
        divisors: [Vec<usize>; 2],
        is_mean: bool,
    },
    Lrn(Lrn),
    Unary(Unary),
    Binary(Binary),
    /// Along channels, rows or columns.
    Concat {
        axis: usize,
    },
    Select {
        maps: [Map; 3],
        fill: f32,
    },
    /// The same channels, with the pixels in lines of another length.
    Reshape,
    /// Stays in its input's shape, since only dense layers and the host read it.
    Flatten,
    /// For each output element, the input element.
    Scramble(Vec<usize>),
}

pub(crate) struct Reader<'a> {
    graph: &'a Graph,
    hardware: Hardware,
    steps: Option<&'a Steps>,
    /// For each value, whether a reader depends on how its elements are spread over channels, rows and columns.
    needs_shape: Vec<bool>,
}

fn refuse<T>(code: &'static str, message: impl Into<String>) -> Result<T> {
    Err(Error::input(code, message))
}

fn identity(extent: usize) -> Map {
    (0..extent).map(Some).collect()
}

/// The maps that repeat a picture along its axes of extent 1.
pub(crate) fn broadcast_maps(from: Extents, to: Extents) -> [Map; 3] {
    [0, 1, 2].map(|axis| (0..to[axis]).map(|position| Some(position % from[axis])).collect())
}

impl<'a> Reader<'a> {
    pub fn new(graph: &'a Graph, hardware: Hardware, steps: Option<&'a Steps>) -> Self {
        let mut needs_shape = vec![false; graph.values.len()];
        for node in graph.nodes.iter().filter(|node| !matches!(node.op, Op::MatMul { .. })) {
            node.inputs.iter().for_each(|id| needs_shape[id.0] = true);
        }
        Self { graph, hardware, steps, needs_shape }
    }

    pub fn form(&self, node: &Node) -> Result<Form> {
        let read = || {
            // An operator that the DLA lacks is the cause to name, whatever else is wrong with its tensors.
            let (form, faults) = (self.read(node)?, self.computed(node).into_iter().map(|id| self.check_tensor(id)));
            faults.chain([self.check_batch(node), self.check_numbers(node)]).collect::<Result<()>>().map(|()| form)
        };
        read().map_err(|error| {
            error.layer(self.graph.layer_name(node)).help("allow a fallback device, or end the network before it")
        })
    }

    /// The inputs that hold real numbers, which all do but a gather's indices.
    fn data(node: &Node) -> &[ValueId] {
        if let Op::Gather { .. } = node.op { &node.inputs[..1] } else { &node.inputs }
    }

    fn computed(&self, node: &Node) -> Vec<ValueId> {
        Self::data(node).iter().chain([&node.output]).copied().filter(|&id| self.graph.constant(id).is_none()).collect()
    }

    /// Whether a tensor can lie in the DLA's memory.
    pub fn check_tensor(&self, id: ValueId) -> Result<()> {
        let (name, ty) = (&self.graph[id].name, &self.graph[id].ty);
        let lacks_scale = self.graph.constant(id).is_none() && self.steps.is_some_and(|steps| steps.get(id).is_none());
        if !matches!(ty.dtype, DType::F32 | DType::F16) {
            refuse("nvdla.type", format!("`{name}` holds {}, and the DLA computes with reals", ty.dtype))
        } else if ty.shape.len() > 4 || ty.elements() == 0 {
            let shape = format_shape(&ty.shape);
            refuse("nvdla.shape", format!("`{name}` is {shape}; the DLA takes up to 4 axes, none empty"))
        } else if lacks_scale {
            let error = Error::input("nvdla.scale", format!("there is no INT8 scale for `{name}`"));
            Err(error.help(
                "make scales for this model with `tenon calibrate`; in a quantised model, give that tensor a Q/DQ pair",
            ))
        } else {
            Ok(())
        }
    }

    fn check_batch(&self, node: &Node) -> Result<()> {
        let mut batches = self.computed(node).into_iter().map(|id| as_pictures(self.graph.shape(id)).0);
        let images = as_pictures(self.graph.shape(node.output)).0;
        if let Some(other) = batches.find(|&own| own != images) {
            refuse("nvdla.batch", format!("it makes a batch of {images} from one of {other}; pictures cannot mix"))
        } else if images > MAX_IMAGES {
            refuse("nvdla.batch", format!("its first axis has extent {images}; a batch is at most {MAX_IMAGES}"))
        } else {
            Ok(())
        }
    }

    fn check_numbers(&self, node: &Node) -> Result<()> {
        let rank = self.graph.shape(node.output).len();
        let is_per_channel = |id: &ValueId| {
            self.graph.constant(*id).is_none_or(|own| matches!(aligned(own.shape(), rank), (1, [_, 1, 1])))
        };
        let limit = match node.op {
            _ if self.hardware.is_integer => f32::MAX,
            // Such a factor is shared between SDP's two stages.
            Op::Binary(Binary::Mul | Binary::Div) if node.inputs.iter().all(is_per_channel) => 1e9,
            _ => LARGEST_HALF,
        };
        let stated = match node.op {
            Op::Pad { value, .. } | Op::Unary(Unary::LeakyRelu { slope: value }) => Some(value),
            _ => None,
        };
        let is_beyond = |number: &f32| number.is_nan() || number.abs() > limit;
        let divides = node.op == Op::Binary(Binary::Div);
        let in_constant = |id: &ValueId| {
            let numbers = self.graph.constant(*id)?.to_f32();
            numbers.iter().map(|&number| if divides { number.recip() } else { number }).find(is_beyond)
        };
        if let Some(number) = stated.filter(is_beyond).or_else(|| Self::data(node).iter().find_map(in_constant)) {
            let precision = if self.hardware.is_integer { "INT8" } else { "FP16" };
            return refuse("nvdla.range", format!("it needs the constant {number:e}, which {precision} cannot hold"));
        }
        Ok(())
    }

    fn read(&self, node: &Node) -> Result<Form> {
        let (input, output) = (self.graph.shape(node.inputs[0]), self.graph.shape(node.output));
        let has_weights = node.is_weighted() && node.inputs[1..].iter().all(|&id| self.graph.constant(id).is_some());
        let every_axis = |map: &dyn Fn(usize, usize) -> Option<usize>, fill: f32| {
            let along = |axis: usize| (0..output[axis]).map(|position| map(axis, position)).collect();
            self.select(node, (0..output.len()).map(along).collect(), fill)
        };
        let has_many_axes = self.computed(node).into_iter().find(|&id| self.graph.shape(id).len() > 4);
        let is_empty = |id: &ValueId| self.graph[*id].ty.elements() == 0;
        if let Some(id) = has_many_axes.or_else(|| node.inputs.iter().copied().chain([node.output]).find(is_empty)) {
            self.check_tensor(id)?;
        }
        match &node.op {
            Op::Conv(_) | Op::Deconv(_) | Op::MatMul { .. } if !has_weights => refuse(
                "nvdla.weights",
                "its weights are computed, and the DLA reads only those stored with the network",
            ),
            Op::Conv(conv) => Ok(Form::Conv { axes: Axis::of(&conv.window), groups: conv.groups }),
            Op::Deconv(deconv) => Ok(Form::Deconv { window: deconv.window, groups: deconv.groups }),
            &Op::MatMul { transpose_b } if output.len() == 2 => Ok(Form::Dense { transposed: transpose_b }),
            Op::MatMul { .. } => refuse(
                "nvdla.dense",
                format!("its input is {}, and a dense layer takes one row for each picture", format_shape(input)),
            ),
            Op::Pool(pool) => read_pool(pool, input, output),
            Op::Reduce { kind, axes } => read_reduction(*kind, axes, input),
            Op::Lrn(lrn) => read_lrn(lrn, input[1]),
            Op::Unary(unary) => read_unary(*unary),
            Op::Binary(binary) => self.read_binary(node, *binary),
            Op::Concat { axis } => match picture_axis(*axis, output.len()) {
                0 => refuse("nvdla.batch", "it joins batches; pictures cannot mix"),
                axis => Ok(Form::Concat { axis: axis - 1 }),
            },
            Op::Slice { ranges } => {
                every_axis(&|axis, at| ranges[axis].start.checked_add_signed(at as isize * ranges[axis].step), 0.0)
            }
            Op::Pad { before, value, .. } => {
                every_axis(&|axis, at| at.checked_sub(before[axis]).filter(|&at| at < input[axis]), *value)
            }
            Op::Expand { .. } if input.len() == output.len() => every_axis(&|axis, at| Some(at % input[axis]), 0.0),
            Op::Gather { axis } => {
                let Some(indices) = self.graph.constant(node.inputs[1]).filter(|own| own.shape().len() == 1) else {
                    return refuse("nvdla.operator", "the DLA can gather only by a constant list of indices");
                };
                let index = |at: usize| (indices.get(at).float() as i64).rem_euclid(input[*axis] as i64) as usize;
                every_axis(&|own, at| Some(if own == *axis { index(at) } else { at }), 0.0)
            }
            Op::Resize(resize) if resize.filter == Filter::Linear => {
                refuse("nvdla.resize", "it interpolates, and the open NVDLA can resize only to the nearest pixel")
            }
            Op::Resize(resize) => {
                let samples = [0, 1].map(|axis| resample::samples(resize, axis, input[2 + axis]));
                every_axis(&|axis, at| Some(axis.checked_sub(2).map_or(at, |axis| samples[axis][at].low)), 0.0)
            }
            Op::Cast(_) | Op::Reshape { .. } | Op::Transpose { .. } => self.read_layout(node),
            other => refuse("nvdla.operator", format!("the open NVDLA has no engine for {}", other.name())),
        }
    }

    fn select(&self, node: &Node, maps: Vec<Map>, fill: f32) -> Result<Form> {
        let [images, channels, rows, columns] = four_axes(&maps, identity(1));
        match images == identity(as_pictures(self.graph.shape(node.inputs[0])).0) {
            true => Ok(Form::Select { maps: [channels, rows, columns], fill }),
            false => refuse("nvdla.batch", "it moves pictures within the batch; pictures cannot mix"),
        }
    }

    fn read_binary(&self, node: &Node, binary: Binary) -> Result<Form> {
        let (second, output) = (self.graph.constant(node.inputs[1]), self.graph.shape(node.output));
        let per_channel = |slopes: &Tensor| matches!(aligned(slopes.shape(), output.len()), (1, [_, 1, 1]));
        match binary {
            Binary::Div if second.is_none() => refuse("nvdla.operator", "the DLA can divide only by a constant"),
            Binary::Prelu if !second.is_some_and(per_channel) => {
                refuse("nvdla.operator", "the slopes of a PReLU must be constant, and at most one for each channel")
            }
            Binary::Add | Binary::Sub | Binary::Mul | Binary::Div | Binary::Max | Binary::Min | Binary::Prelu => {
                Ok(Form::Binary(binary))
            }
            other => refuse("nvdla.operator", format!("the open NVDLA has no engine for {other:?}")),
        }
    }

    fn read_layout(&self, node: &Node) -> Result<Form> {
        let (input, output) = (&self.graph[node.inputs[0]].ty, &self.graph[node.output].ty);
        let ((images, from), (_, to)) = (as_pictures(&input.shape), as_pictures(&output.shape));
        let keeps_order = match &node.op {
            Op::Transpose { order } => order.iter().filter(|&&axis| input.shape[axis] > 1).is_sorted(),
            _ => true,
        };
        let elements = input.elements() / images;
        if keeps_order && from[0] == to[0] {
            return Ok(Form::Reshape);
        } else if keeps_order && !self.needs_shape[node.output.0] {
            return Ok(Form::Flatten);
        } else if elements > MAX_SCRAMBLED {
            let (from, to) = (format_shape(&input.shape), format_shape(&output.shape));
            let limit = format!("the DLA can do that for up to {MAX_SCRAMBLED} elements a picture, not {elements}");
            return refuse("nvdla.layout", format!("from {from} to {to}, elements change their axis; {limit}"));
        }
        let positions = Tensor::new(&input.shape, (0..input.elements() as i64).collect())?;
        let ty = tenon_ir::TensorType::new(DType::I64, output.shape.clone());
        let order: Vec<_> =
            tenon_reference::evaluate(node, &[&positions], &ty)?.scalars().map(|at| at.float() as usize).collect();
        match order.iter().enumerate().all(|(at, from)| at / elements == from / elements) {
            true => Ok(Form::Scramble(order[..elements].into())),
            false => refuse("nvdla.batch", "it moves elements across the batch; pictures cannot mix"),
        }
    }
}

/// As [`as_pictures`], for a tensor that is broadcast against one of this rank.
pub(crate) fn aligned(shape: &[usize], rank: usize) -> (usize, Extents) {
    as_pictures(&[vec![1; rank - shape.len()], shape.into()].concat())
}

fn read_pool(Pool { kind, window, .. }: &Pool, input: &[usize], output: &[usize]) -> Result<Form> {
    let axes = Axis::of(window);
    if *kind == PoolKind::Max {
        return match axes.iter().all(|axis| axis.span() == axis.taps) {
            true => Ok(Form::Extreme { axes, is_max: true }),
            false => refuse(
                "nvdla.pool",
                format!("its dilation is {}; the DLA pools neighbours", format_shape(&window.dilation)),
            ),
        };
    }
    let divisors = [0, 1].map(|axis| {
        let padding = |amounts: [usize; 2]| if *kind == PoolKind::Average { 0 } else { amounts[axis] as isize };
        let counted = -padding(window.pad_before)..input[2 + axis] as isize + padding(window.pad_after);
        let count = |at| (0..axes[axis].taps).filter(|&tap| counted.contains(&axes[axis].position(at, tap))).count();
        (0..output[2 + axis]).map(count).collect::<Vec<_>>()
    });
    match divisors.iter().any(|own| own.contains(&0)) {
        true => refuse("nvdla.pool", "some of its windows lie wholly in the padding, and have no average"),
        false => Ok(Form::Average { axes, divisors, is_mean: true }),
    }
}

fn read_reduction(kind: Reduction, reduced: &[usize], input: &[usize]) -> Result<Form> {
    let taps: Vec<_> = (0..input.len()).map(|axis| if reduced.contains(&axis) { input[axis] } else { 1 }).collect();
    let ((1, [1, rows, columns]), (_, [_, height, width])) = (as_pictures(&taps), as_pictures(input)) else {
        return refuse("nvdla.reduce", format!("it reduces axes {reduced:?}; the DLA reduces only height and width"));
    };
    let (axes, is_mean) = ([rows, columns].map(Axis::covering), kind == Reduction::Mean);
    let divisors = |taps: usize, extent: usize| vec![if is_mean { taps } else { 1 }; extent / taps];
    match kind {
        Reduction::Max | Reduction::Min => Ok(Form::Extreme { axes, is_max: kind == Reduction::Max }),
        Reduction::Mean | Reduction::Sum => {
            Ok(Form::Average { axes, divisors: [divisors(rows, height), divisors(columns, width)], is_mean })
        }
        Reduction::Product => refuse("nvdla.reduce", "the DLA cannot reduce by a product"),
    }
}

fn read_lrn(lrn: &Lrn, channels: usize) -> Result<Form> {
    if ![3, 5, 7, 9].contains(&lrn.size) {
        refuse("nvdla.lrn", format!("its window has {} channels; the DLA has 3, 5, 7 and 9", lrn.size))
    } else if channels > MAX_EXTENT {
        refuse("nvdla.lrn", format!("it has {channels} channels; the DLA normalises at most {MAX_EXTENT}"))
    } else if [lrn.alpha, lrn.beta, lrn.bias].iter().all(|number| number.is_normal() && *number > 0.0)
        && (1e-2..1e4).contains(&lrn.bias.powf(-lrn.beta))
        && (1e-15..1e15).contains(&(lrn.alpha / lrn.bias))
    {
        Ok(Form::Lrn(*lrn))
    } else {
        refuse(
            "nvdla.lrn",
            "the DLA's table needs a positive beta, bias^beta from 1e-4 to 100, and alpha/bias within 1e±15",
        )
    }
}

fn read_unary(unary: Unary) -> Result<Form> {
    match unary {
        Unary::Relu | Unary::Clip { .. } | Unary::LeakyRelu { .. } | Unary::Abs | Unary::Neg => Ok(Form::Unary(unary)),
        _ if crate::tables::can_tabulate(unary) => Ok(Form::Unary(unary)),
        Unary::HardSigmoid { alpha, beta } => refuse(
            "nvdla.function",
            format!(
                "with alpha {alpha} and beta {beta}, it does not suit the DLA's table: alpha is at most 0.5, and both corners within -8 and 8"
            ),
        ),
        _ => refuse(
            "nvdla.function",
            format!("{unary:?} is no straight line beyond -8 and 8, where the DLA's table ends"),
        ),
    }
}
