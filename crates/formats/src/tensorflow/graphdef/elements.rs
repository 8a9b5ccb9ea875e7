//! Arithmetic, comparisons and assertions.

use tenon_ir::{Binary, DType, Error, Op, Output, OutputRole, Reduction, Result, Unary, ValueId};

use crate::attributes::required;
use crate::lower::resolve_axis;
use crate::refusals::{invalid, misfit, unsupported};
use crate::tensorflow::call::{Call, Operand};
use crate::tensorflow::layout::{Laid, Net};
use crate::tensorflow::steps;

pub fn add_n(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let terms = call.inputs(0..call.count())?;
    terms[1..].iter().try_fold(terms[0], |sum, &term| steps::pair(net, Binary::Add, sum, term))
}

pub fn bias_add(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let (x, bias) = (call.input(0)?, call.input(1)?);
    let place = x.place(call.attributes.take_choice("data_format", &[("NHWC", -1), ("NCHW", 1)])?)?;
    let shape = net.shape(x.value);
    if net.extents(bias) != [shape[place]] {
        return Err(misfit(format!("the bias does not suit {} channels", shape[place])));
    }
    let spread = (place..x.rank()).map(|axis| if axis == place { shape[place] } else { 1 }).collect();
    let bias = net.reshape(bias.value, spread)?;
    Ok(x.with(net.binary(Binary::Add, x.value, bias)?))
}

pub fn cast(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let (x, to) = (call.input(0)?, required(call.take_dtype("DstT")?, "DstT")?);
    if call.attributes.take_flag("Truncate", false)? && to.is_float() {
        return Err(unsupported("a cast that truncates instead of rounding is not supported"));
    }
    call.result_dtype = Some(to);
    Ok(x.with(net.cast(x.value, to)?))
}

pub fn clip(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let capped = steps::pair(net, Binary::Min, call.input(0)?, call.input(2)?)?;
    steps::pair(net, Binary::Max, capped, call.input(1)?)
}

pub fn equal(call: &mut Call, net: &mut Net) -> Result<Laid> {
    // It concerns only shapes that do not broadcast, which are refused.
    call.attributes.discard(&["incompatible_shape_error"]);
    steps::pair(net, Binary::Equal, call.input(0)?, call.input(1)?)
}

pub fn not_equal(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let same = equal(call, net)?;
    Ok(same.with(steps::not(net, same.value)?))
}

pub fn floor_div(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let (a, b) = (call.input(0)?, call.input(1)?);
    if net.dtype(a.value).is_float() {
        let quotient = steps::pair(net, Binary::Div, a, b)?;
        return steps::map(net, Unary::Floor, quotient);
    }
    let rest = steps::pair(net, Binary::Mod, a, b)?;
    let multiple = steps::pair(net, Binary::Sub, a, rest)?;
    steps::pair(net, Binary::Div, multiple, b)
}

pub fn squared_difference(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let difference = steps::pair(net, Binary::Sub, call.input(0)?, call.input(1)?)?;
    Ok(difference.with(steps::square(net, difference.value)?))
}

pub fn leaky_relu(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let slope = call.attributes.take_float("alpha")?.unwrap_or(0.2);
    steps::map(net, Unary::LeakyRelu { slope }, call.input(0)?)
}

pub fn log_softmax(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let x = call.input(0)?;
    let peak = steps::reduce(net, Reduction::Max, x, &[-1], true)?;
    let shifted = steps::pair(net, Binary::Sub, x, peak)?;
    let grown = steps::map(net, Unary::Exp, shifted)?;
    let total = steps::reduce(net, Reduction::Sum, grown, &[-1], true)?;
    let offset = steps::map(net, Unary::Log, total)?;
    steps::pair(net, Binary::Sub, shifted, offset)
}

pub fn select(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let mut operands = call.inputs(0..3)?;
    // In the first version, a vector of conditions chooses whole rows.
    if call.node.op == "Select" && operands[0].rank() == 1 {
        let mut shape = net.extents(operands[0]);
        shape.resize(operands[1].rank().max(1), 1);
        operands[0] = steps::reshape(net, operands[0], &shape)?;
    }
    let (values, layout) = net.align(&operands)?;
    Ok(Laid { value: net.emit(Op::Select, &values)?, layout })
}

pub fn arg_extreme(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let x = call.input(0)?;
    let axis = resolve_axis(call.int(1)?, x.rank())?;
    let op = Op::ArgSort { axis: x.layout[axis], count: 1, descending: call.node.op == "ArgMax" };
    let best = net.emit(op, &[x.value])?;
    let best = net.cast(best, call.take_dtype("output_type")?.unwrap_or(DType::I64))?;
    steps::drop_axes(net, x.with(best), &[axis])
}

pub fn matmul(call: &mut Call, net: &mut Net) -> Result<Laid> {
    call.attributes.discard(&["grad_a", "grad_b"]);
    let flags = [call.attributes.take_flag("transpose_a", false)?, call.attributes.take_flag("transpose_b", false)?];
    steps::matmul(net, [call.input(0)?, call.input(1)?], flags)
}

pub fn batch_matmul(call: &mut Call, net: &mut Net) -> Result<Laid> {
    call.attributes.discard(&["grad_x", "grad_y"]);
    let flags = [call.attributes.take_flag("adj_x", false)?, call.attributes.take_flag("adj_y", false)?];
    steps::matmul(net, [call.input(0)?, call.input(1)?], flags)
}

pub fn default_value(call: &mut Call, net: &mut Net) -> Result<Laid> {
    call.attributes.discard(&["dtype", "shape"]);
    net.notices.push(format!("the optional input `{}` is fixed to its default", call.node.name));
    call.input(0)
}

pub fn assert(call: &mut Call, net: &mut Net) -> Result<Vec<Laid>> {
    call.attributes.discard(&["summarize"]);
    let condition = call.input(0)?.value;
    if net.dtype(condition) != DType::Bool || net.shape(condition).iter().any(|&extent| extent != 1) {
        return Err(invalid("its condition must be one boolean"));
    }
    let mut message = "the model's assertion fails:".to_owned();
    for index in 1..call.count() {
        match call.operand(index)? {
            Operand::Text(text) => message += &format!(" {text}"),
            Operand::Numbers(_, Some(data)) => {
                message.extend(data.scalars().take(4).map(|number| format!(" {}", number.float())));
            }
            Operand::Numbers(_, None) => {}
        }
    }
    require(call, net, condition, message.trim_end_matches(':').into()).map(|()| Vec::new())
}

/// Checks the condition now if it is known, and otherwise in every run.
pub fn require(call: &Call, net: &mut Net, condition: ValueId, message: String) -> Result<()> {
    match net.data(condition).map(|known| known.get(0).int() != 0) {
        Some(true) => {}
        Some(false) => return Err(Error::input("shape", message)),
        None => {
            let role = OutputRole::Check { message };
            net.checks.push(Output { name: call.node.name.clone(), value: condition, role });
        }
    }
    Ok(())
}
