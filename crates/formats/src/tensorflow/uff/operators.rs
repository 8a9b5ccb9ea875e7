//! UFF's operations.

use tenon_ir::{Attribute, Binary, DType, PoolKind, Reduction, Result, Unary};

use crate::attributes::required;
use crate::lower::{Padding, Sliding, to_size};
use crate::refusals::{invalid, misfit, unsupported};
use crate::tensorflow::call::Call;
use crate::tensorflow::call::Lowering::{self, *};
use crate::tensorflow::layout::{Laid, Layout, Net};
use crate::tensorflow::steps;

/// Sorted by name.
pub(super) const OPERATORS: &[(&str, Lowering)] = &[
    ("Activation", Many(|call, net| function(call, ACTIVATIONS)?.apply(call, net))),
    ("BatchNorm", One(batch_norm)),
    ("Binary", Many(|call, net| function(call, BINARIES)?.apply(call, net))),
    ("Concat", One(concat)),
    ("Const", Structure),
    ("Conv", One(conv)),
    ("ConvTranspose", One(deconv)),
    ("ExpandDims", One(|call, net| steps::expand_dims(net, call.input(0)?, call.required_int("axis")?))),
    ("Flatten", One(flatten)),
    ("FullyConnected", One(dense)),
    ("Gather", One(|call, net| steps::gather(net, call.input(0)?, call.input(1)?, 0))),
    ("GatherV2", One(|call, net| steps::gather(net, call.input(0)?, call.input(1)?, call.required_int("axis")?))),
    ("Identity", One(|call, _| call.input(0))),
    ("Input", Structure),
    ("LRN", One(lrn)),
    ("LeakyRelu", One(leaky_relu)),
    ("MarkOutput", One(|call, _| call.input(0))),
    ("Pad", One(pad)),
    ("Pool", One(pool)),
    ("Reduce", One(reduce)),
    ("Reshape", One(|call, net| steps::reshape_to(net, call.input(0)?, &call.ints(1)?))),
    ("Shape", One(|call, net| Ok(steps::shape_of(net, call.input(0)?, DType::I32)))),
    ("Softmax", One(softmax)),
    ("Squeeze", One(squeeze)),
    ("Stack", One(|call, net| steps::stack(net, &call.inputs(0..call.count())?, call.required_int("axis")?))),
    ("StridedSlice", One(steps::strided_slice)),
    ("Transpose", One(transpose)),
    ("Unary", Many(|call, net| function(call, UNARIES)?.apply(call, net))),
];

const ACTIVATIONS: &[(&str, Lowering)] = &[
    ("elu", Apply(steps::elu)),
    ("relu", Map(Unary::Relu)),
    ("relu6", Map(steps::RELU6)),
    ("selu", Apply(steps::selu)),
    ("sigmoid", Map(Unary::Sigmoid)),
    ("softplus", Map(Unary::Softplus)),
    ("softsign", Apply(steps::softsign)),
    ("tanh", Map(Unary::Tanh)),
];

const BINARIES: &[(&str, Lowering)] = &[
    ("add", Pair(Binary::Add)),
    ("div", Pair(Binary::Div)),
    ("max", Pair(Binary::Max)),
    ("min", Pair(Binary::Min)),
    ("mul", Pair(Binary::Mul)),
    ("pow", Pair(Binary::Pow)),
    ("sub", Pair(Binary::Sub)),
];

const UNARIES: &[(&str, Lowering)] = &[
    ("abs", Map(Unary::Abs)),
    ("acos", Map(Unary::Acos)),
    ("acosh", Map(Unary::Acosh)),
    ("asin", Map(Unary::Asin)),
    ("asinh", Map(Unary::Asinh)),
    ("atan", Map(Unary::Atan)),
    ("atanh", Map(Unary::Atanh)),
    ("ceil", Map(Unary::Ceil)),
    ("cos", Map(Unary::Cos)),
    ("cosh", Map(Unary::Cosh)),
    ("exp", Map(Unary::Exp)),
    ("floor", Map(Unary::Floor)),
    ("log", Map(Unary::Log)),
    ("neg", Map(Unary::Neg)),
    ("rsqrt", Apply(steps::rsqrt)),
    ("sin", Map(Unary::Sin)),
    ("sinh", Map(Unary::Sinh)),
    ("sqrt", Map(Unary::Sqrt)),
    ("square", Apply(steps::square)),
    ("tan", Map(Unary::Tan)),
];

fn function<T: Copy>(call: &mut Call, choices: &[(&str, T)]) -> Result<T> {
    match call.node.attributes.get("func") {
        Some(Attribute::Text(name)) if !name.is_empty() => call.attributes.take_choice("func", choices),
        _ => Err(invalid("`func` is missing")),
    }
}

/// The meaning of the order of one input's axes.
fn order<T: Copy>(call: &mut Call, input: usize, choices: &[(&str, T)]) -> Result<T> {
    call.attributes.discard(&["inputs_orders"]);
    let name = match call.node.attributes.get("inputs_orders") {
        Some(Attribute::Texts(orders)) => orders.get(input),
        _ => None,
    };
    let name = required(name, "inputs_orders")?;
    let found = choices.iter().find(|choice| choice.0 == name).map(|choice| choice.1);
    found.ok_or_else(|| unsupported(format!("the order {name} is not supported for input {}", input + 1)))
}

fn layout(call: &mut Call) -> Result<Layout> {
    order(call, 0, &[("N+C", Layout::NHWC), ("NC+", Layout::NCHW)])
}

fn sliding(call: &mut Call) -> Result<Sliding> {
    let margins = call.take_sizes("padding")?;
    let padding = match call.attributes.take_choice("implicit_padding", &[("valid", false), ("same", true)])? {
        false => Padding::Explicit(margins.repeat(2)),
        true if margins.iter().all(|&margin| margin == 0) => steps::SAME,
        true => return Err(unsupported("`padding` together with `implicit_padding` is not supported")),
    };
    let (stride, dilation) = (call.take_sizes("strides")?, call.take_sizes("dilation")?);
    if margins.len() > 2 || margins.len() == 1 {
        return Err(invalid(format!("the padding {margins:?} does not suit 2 spatial dimensions")));
    }
    Ok(Sliding { kernel: Vec::new(), stride, dilation, padding })
}

fn conv(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let (x, stored) = (net.arrange(call.input(0)?, layout(call)?)?, call.input(1)?);
    order(call, 1, &[("+CK", ())])?;
    let groups = to_size(call.attributes.take_int("number_groups")?.unwrap_or(1), "number_groups")?;
    // A depthwise convolution keeps TensorFlow's weights, which have a row for every channel.
    let weights = match groups > 1 && net.extents(stored).get(2) == Some(&net.shape(x.value)[1]) {
        true => steps::depthwise_filters(net, stored)?.0,
        false => steps::filters(net, stored)?,
    };
    steps::conv(net, x, weights, sliding(call)?, Some(groups))
}

fn deconv(call: &mut Call, net: &mut Net) -> Result<Laid> {
    // Some converters were patched to swap the picture and the shape, which their ranks tell apart.
    let (picture, shape) = if call.input(0)?.rank() == 1 { (2, 0) } else { (0, 2) };
    let x = net.arrange(call.input(picture)?, layout(call)?)?;
    order(call, 1, &[("+KC", ())])?;
    let weights = steps::filters(net, call.input(1)?)?;
    steps::deconv(net, x, weights, sliding(call)?, &call.sizes(shape, "the output shape")?)
}

fn pool(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let x = net.arrange(call.input(0)?, layout(call)?)?;
    let kind = function(call, &[("max", PoolKind::Max), ("avg", PoolKind::Average)])?;
    let sliding = Sliding { kernel: call.take_sizes("kernel")?, ..sliding(call)? };
    // Explicit padding was a Pad of zeros in the source graph, so the zeros take part.
    let Padding::Explicit(pads) = &sliding.padding else { return steps::pool(net, kind, x, &sliding) };
    let amounts: Vec<_> = pads.iter().take(2).map(|&pad| [pad as i64; 2]).collect();
    let padded =
        if amounts.is_empty() { x.value } else { net.pad(x.value, &[&[[0; 2]; 2], &amounts[..]].concat(), 0.0)? };
    steps::pool(net, kind, x.with(padded), &Sliding { padding: Padding::Explicit(Vec::new()), ..sliding })
}

fn dense(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let choices = [("NC", false), ("CK", true)];
    let flags = [order(call, 0, &choices)?, !order(call, 1, &choices)?];
    steps::matmul(net, [call.input(0)?, call.input(1)?], flags)
}

fn batch_norm(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let epsilon = required(call.attributes.take_float("epsilon")?, "epsilon")?;
    steps::batch_norm(net, call.input(0)?, layout(call)?, &call.inputs(1..5)?, epsilon)
}

fn lrn(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let x = net.arrange(call.input(0)?, layout(call)?)?;
    let mut number = |name| required(call.attributes.take_float(name)?, name);
    let numbers = [number("alpha")?, number("beta")?, number("k")?];
    steps::lrn(net, x, call.required_int("window_size")?, numbers)
}

fn leaky_relu(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let slope = required(call.attributes.take_float("alpha")?, "alpha")?;
    steps::map(net, Unary::LeakyRelu { slope }, call.input(0)?)
}

/// The converter writes axis 0 for the classes, wherever the order puts them.
fn softmax(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let classes = order(call, 0, &[("N+C", -1), ("NC+", 1), ("NC", 1)])?;
    match call.attributes.take_int("axis")?.unwrap_or(0) {
        0 => steps::softmax(net, call.input(0)?, classes),
        axis => Err(unsupported(format!("axis {axis} is not supported, only 0, which means the classes"))),
    }
}

fn reduce(call: &mut Call, net: &mut Net) -> Result<Laid> {
    use Reduction::*;
    let kind = function(call, &[("sum", Sum), ("prod", Product), ("min", Min), ("max", Max), ("mean", Mean)])?;
    let axes = required(call.attributes.take_ints("axes")?, "axes")?;
    steps::reduce(net, kind, call.input(0)?, &axes, call.attributes.take_flag("keepdims", false)?)
}

fn concat(call: &mut Call, net: &mut Net) -> Result<Laid> {
    steps::concat(net, &call.inputs(0..call.count())?, call.required_int("axis")?)
}

fn flatten(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let x = call.input(0)?;
    match net.extents(x).split_first() {
        Some((&rows, rest)) => steps::reshape(net, x, &[rows, rest.iter().product()]),
        None => Err(misfit("a scalar cannot be flattened")),
    }
}

fn pad(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let x = call.input(0)?;
    steps::pad(net, x, &call.margins(1, x.rank())?, 0.0)
}

fn squeeze(call: &mut Call, net: &mut Net) -> Result<Laid> {
    steps::squeeze(net, call.input(0)?, &call.attributes.take_ints("axes")?.unwrap_or_default())
}

fn transpose(call: &mut Call, _: &mut Net) -> Result<Laid> {
    steps::transpose(call.input(0)?, &required(call.attributes.take_ints("permutation")?, "permutation")?)
}
