//! Says what TensorRT's parsers make of each of a model's layers.
//!
//! The numbers come from the nodes that a layer was lowered to, where `SAME` padding, defaults and NHWC are already
//! resolved. The record of the layer as written supplies what lowering forgets.

use tenon_dla_rules::{Fill, Kind, Layer, Operand};
use tenon_ir::{
    Attribute, Binary, Graph, Node, Op, OperandForm, Pool, PoolKind, Reduction, SliceRange, SourceLayer, Unary, Window,
};

/// How an operator's nodes relate to TensorRT's layers.
#[derive(Clone, Copy, PartialEq)]
enum Family {
    /// Each node is a layer.
    Direct,
    /// The same, if the window slides over two dimensions.
    Window,
    /// The same, and reshaping is the operator's own work.
    Shuffle,
    Concat,
    Dense,
    Scale,
    Pool,
    Lrn,
    Resize,
    Pad,
    Quantized,
    /// An input, whose nodes are conversions at the edge.
    Input,
    /// TensorRT does not offer it to the DLA, whatever tenon lowers it to.
    Foreign,
}

/// The formats share one table, since none gives another's name a different meaning.
fn family(op: &str) -> Family {
    match op {
        "Conv"
        | "Conv2D"
        | "Convolution"
        | "ConvolutionDepthwise"
        | "DepthwiseConv2dNative"
        | "DepthwiseConvolution"
        | "ConvTranspose"
        | "Conv2DBackpropInput"
        | "Deconvolution"
        | "AveragePool"
        | "AvgPool"
        | "MaxPool"
        | "Pool" => Family::Window,
        "Activation" | "Unary" | "Clip" | "PRelu" | "PReLU" | "Softmax" | "SoftmaxWithLoss" | "Add" | "AddN"
        | "AddV2" | "Sum" | "Sub" | "Mul" | "Div" | "RealDiv" | "Pow" | "Square" | "Max" | "Maximum" | "Min"
        | "Minimum" | "Binary" | "Eltwise" | "Equal" | "Greater" | "Less" | "Slice" | "StridedSlice" | "Split"
        | "SplitV" | "Crop" => Family::Direct,
        "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" | "ExpandDims" | "Transpose" | "Permute" => Family::Shuffle,
        "Concat" | "ConcatV2" => Family::Concat,
        "Gemm" | "MatMul" | "BatchMatMul" | "BatchMatMulV2" | "InnerProduct" | "FullyConnected" => Family::Dense,
        "BatchNormalization" | "BatchNorm" | "FusedBatchNorm" | "FusedBatchNormV2" | "FusedBatchNormV3" | "Scale"
        | "Bias" | "BiasAdd" | "Power" => Family::Scale,
        "Pooling" => Family::Pool,
        "LRN" => Family::Lrn,
        "Resize" | "Upsample" | "ResizeBilinear" | "ResizeNearestNeighbor" => Family::Resize,
        "Pad" | "PadV2" | "MirrorPad" => Family::Pad,
        "Placeholder" | "Input" => Family::Input,
        _ if ["uantizeLinear", "QLinear", "Integer"].iter().any(|mark| op.contains(mark)) => Family::Quantized,
        _ => Family::Foreign,
    }
}

/// For each source layer, TensorRT's layers. None means that it is folded.
pub(super) fn layers(graph: &Graph) -> Vec<Vec<Layer>> {
    let mut nodes = vec![Vec::new(); graph.source.layers.len()];
    for node in &graph.nodes {
        node.layers.iter().take(1).for_each(|owner| nodes[owner.0].push(node));
    }
    let describe = |(written, nodes): (&SourceLayer, Vec<&Node>)| {
        let mut parts = if nodes.is_empty() { without_nodes(graph, written) } else { parts(graph, written, &nodes) };
        // TensorRT's other parsers keep a batch of vectors as N,C,1,1, and tenon's own reshapes are not theirs.
        if graph.source.format != "onnx" {
            parts.iter_mut().for_each(widen);
            let is_shuffle = family(&written.op) == Family::Shuffle;
            parts.retain(|part| !part.is_unit_reshape() || (is_shuffle && part.input() != part.output));
        }
        parts
    };
    graph.source.layers.iter().zip(nodes).map(describe).collect()
}

/// Most layers that need no work at run time vanish in TensorRT too. These reach the DLA's checks first.
fn without_nodes(graph: &Graph, written: &SourceLayer) -> Vec<Layer> {
    let is_computed = written.outputs.iter().any(|output| output.form == OperandForm::Tensor);
    let kind = match written.op.as_str() {
        "PriorBox" => Kind::Other(written.op.clone()),
        "Identity" if is_computed && graph.source.format == "onnx" => Kind::Other(written.op.clone()),
        op if is_computed && family(op) == Family::Quantized => Kind::Quantized,
        op if is_computed && family(op) == Family::Concat => Kind::Concat { axis: 1 },
        _ => return Vec::new(),
    };
    as_written(written, kind)
}

fn parts(graph: &Graph, written: &SourceLayer, nodes: &[&Node]) -> Vec<Layer> {
    let mut parts: Vec<_> = nodes.iter().map(|node| Layer::of_node(graph, node)).collect();
    match family(&written.op) {
        Family::Window if rank(written) > 4 => return foreign(written, &format!("{}-D ", rank(written) - 2), ""),
        Family::Window if !parts.iter().all(is_window_step) => return foreign(written, "", " that gives indices"),
        Family::Direct if written.op == "Pow" && parts.iter().all(|it| it.kind == Kind::Elementwise(Binary::Mul)) => {
            // Importers write a square or a cube as products, but TensorRT is given the power.
            let power = Kind::Pow(Some(parts.len() as f32 + 1.0));
            parts.truncate(1);
            (parts[0].kind, parts[0].inputs[1]) = (power, Operand::constant([]));
        }
        Family::Direct if written.op == "Pow" && parts[0].kind == Kind::Unary(Unary::Sqrt) => {
            parts[0].kind = Kind::Pow(Some(0.5));
            parts[0].inputs.push(Operand::constant([]));
        }
        Family::Direct | Family::Window | Family::Shuffle | Family::Concat => {}
        Family::Dense => dense(written, &mut parts),
        Family::Scale => scale(written, &mut parts),
        Family::Pool => parts.iter_mut().for_each(global_pool),
        Family::Lrn if parts.iter().any(|part| matches!(part.kind, Kind::Lrn { .. })) => {}
        Family::Lrn => return as_written(written, Kind::Lrn { window: 0, across_channels: false }),
        Family::Resize if !parts.iter().all(|part| matches!(part.kind, Kind::Resize { .. })) => {
            return foreign(written, "", " but a nearest or linear one of the height and width");
        }
        Family::Resize => parts.iter_mut().for_each(|part| mark_by_size(written, part)),
        Family::Pad => match written.attributes.get("mode") {
            Some(Attribute::Text(mode)) if mode == "wrap" => return as_written(written, Kind::Pad(Fill::Wrap)),
            _ if parts.iter().all(|part| matches!(part.kind, Kind::Pad(_) | Kind::Slice(_))) => {}
            _ => return as_written(written, Kind::Pad(Fill::Other)),
        },
        Family::Quantized => return as_written(written, Kind::Quantized),
        Family::Input => return Vec::new(),
        Family::Foreign if is_one_step(nodes) => {}
        Family::Foreign => return foreign(written, "", ""),
    }
    parts
}

fn rank(written: &SourceLayer) -> usize {
    written.outputs.iter().find_map(|output| output.ty.as_ref()).map_or(0, |ty| ty.shape.len())
}

/// A pool's indices are lowered to searches and comparisons.
fn is_window_step(part: &Layer) -> bool {
    !matches!(part.kind, Kind::Other(_) | Kind::Comparison { .. })
}

/// A form of an operator that the DLA lacks, in words that go before and after its name.
fn foreign(written: &SourceLayer, before: &str, after: &str) -> Vec<Layer> {
    as_written(written, Kind::Other(format!("{before}{}{after}", written.op)))
}

/// One function or one reduction, which the rules know by what it computes.
fn is_one_step(nodes: &[&Node]) -> bool {
    let mut steps = nodes.iter().map(|node| &node.op).filter(|op| !matches!(op, Op::Reshape { .. }));
    match (steps.next(), steps.next()) {
        (Some(Op::Unary(op)), None) => *op != Unary::Silu,
        (Some(Op::Reduce { .. }), None) => true,
        _ => false,
    }
}

/// One layer with the operands that the file gives it, less its constants.
fn as_written(written: &SourceLayer, kind: Kind) -> Vec<Layer> {
    let computed = written.inputs.iter().filter(|input| input.form == OperandForm::Tensor);
    let operands = computed.filter_map(|input| input.ty.as_ref());
    let mut inputs: Vec<_> = operands.map(|ty| Operand { dtype: ty.dtype, ..Operand::tensor(&*ty.shape) }).collect();
    let output = written.outputs.iter().find_map(|output| output.ty.as_ref()).map(|ty| ty.shape.clone());
    let output = output.unwrap_or_default();
    if inputs.is_empty() {
        inputs.push(Operand::constant(&*output));
    }
    vec![Layer { kind, inputs, output }]
}

fn is_scaling(part: &Layer) -> bool {
    matches!(part.kind, Kind::Elementwise(Binary::Add | Binary::Mul)) && part.has_constant()
}

/// The factors and the bias go into the weights. Caffe's layer takes a whole picture, with no reshape.
fn dense(written: &SourceLayer, parts: &mut Vec<Layer>) {
    parts.retain(|part| !is_scaling(part));
    if written.op == "InnerProduct"
        && let [flatten, product] = &mut parts[..]
        && product.kind == Kind::Dense
        && flatten.input().len() == 4
        && flatten.input()[0] == product.output[0]
    {
        product.inputs[0].shape = flatten.input().into();
        parts.remove(0);
    }
}

/// All the steps are one scale layer, unless a factor is computed at run time.
fn scale(written: &SourceLayer, parts: &mut Vec<Layer>) {
    let power = match written.attributes.get("power") {
        Some(&Attribute::Float(power)) => power,
        Some(&Attribute::Int(power)) => power as f32,
        _ => 1.0,
    };
    if power != 1.0 || parts.iter().all(is_scaling) {
        parts.truncate(1);
        parts[0].kind = Kind::Scale { power };
    }
}

/// Caffe's parser gives global pooling a window of the picture's size.
fn global_pool(part: &mut Layer) {
    if let (Kind::Reduce { kind, .. }, &[_, _, height, width]) = (&part.kind, part.input()) {
        let kind = if *kind == Reduction::Max { PoolKind::Max } else { PoolKind::Average };
        part.kind = Kind::Pool(Pool { kind, window: Window::new([height, width]), ceil: false });
    }
}

/// TensorFlow's operators take only a size, and ONNX's Resize takes one as its fourth input.
fn mark_by_size(written: &SourceLayer, part: &mut Layer) {
    let sizes = written.inputs.get(3).and_then(|sizes| sizes.ty.as_ref());
    if let Kind::Resize { by_size, .. } = &mut part.kind {
        *by_size = !matches!(&*written.op, "Resize" | "Upsample") || sizes.is_some_and(|ty| ty.elements() > 0);
    }
}

/// Views a layer's matrices as N,C,1,1.
pub(super) fn widen(part: &mut Layer) {
    let is_flat = part.output.len() == 2;
    match &mut part.kind {
        Kind::MatMul => return,
        Kind::Reshape { .. } if part.inputs[0].shape.len() == 2 => part.inputs[0].shape.extend([1, 1]),
        Kind::Reshape { .. } => {}
        _ if !is_flat => return,
        kind => {
            match kind {
                Kind::Slice(ranges) => ranges.extend([SliceRange::new(0, 1); 2]),
                Kind::Transpose(order) => order.extend([2, 3]),
                _ => {}
            }
            for Operand { shape, .. } in part.inputs.iter_mut().filter(|input| input.shape.len() <= 2) {
                *shape = [&[1, 1][shape.len()..], shape, &[1, 1]].concat();
            }
        }
    }
    if is_flat {
        part.output.extend([1, 1]);
    }
}
