//! The tensors that a caller gives for an engine's ports, checked and put in the ports' order.

use numpy::PyUntypedArray;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyMapping, PyTuple};
use tenon::{Error, Port, Result, ShapeSet, Tensor, TensorType};
use tenon_ir::{count, format_shape};

use crate::arrays::{self, type_name};
use crate::borrowed::{Borrowed, Place};
use crate::dlpack;
use crate::error::{Failure, Outcome};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Input,
    Output,
}

impl Role {
    fn word(self) -> &'static str {
        if self == Self::Input { "input" } else { "output" }
    }
}

/// Row-major, and writable if it is an output. An input on the host is copied only if it is not row-major.
fn borrow_one(tensor: &Bound<'_, PyAny>, role: Role, stream: usize) -> Outcome<Borrowed> {
    let borrowed = match tensor.cast::<PyUntypedArray>() {
        Ok(array) => arrays::borrow(array)?,
        Err(_) if tensor.hasattr(intern!(tensor.py(), "__dlpack__"))? => dlpack::borrow(tensor, stream)?,
        Err(_) => {
            let error = Error::input("tensor.type", format!("it is a `{}`", tensor.get_type().name()?));
            return Err(error.help("give a NumPy array, or a tensor that has `__dlpack__`").into());
        }
    };
    TensorType::new(borrowed.dtype, &borrowed.shape[..]).check_limits()?;
    let refuse = |message, help| Err(Error::input("tensor.layout", message).help(help).into());
    match (role, borrowed.is_row_major) {
        (Role::Output, _) if !borrowed.is_writable => refuse("it is read-only", "give one that may be written"),
        (_, true) => Ok(borrowed),
        (Role::Input, false) if borrowed.place != Place::Gpu => arrays::borrow_copy(tensor),
        (_, false) => refuse("it is not row-major without gaps", "use `contiguous()` or `ascontiguousarray`"),
    }
}

/// From a mapping by name, a list or tuple, or the only tensor.
pub fn in_order<'py>(given: &Bound<'py, PyAny>, ports: &[Port], role: Role) -> Outcome<Vec<Bound<'py, PyAny>>> {
    let refuse = |code, message: String| {
        let names = Vec::from_iter(ports.iter().map(|port| format!("`{}`", port.name))).join(", ");
        Error::input(code, message).help(format!("the {}s are: {names}", role.word()))
    };
    let missing = if role == Role::Input { "input.missing" } else { "output.missing" };
    let tensors = if given.is_instance_of::<PyList>() || given.is_instance_of::<PyTuple>() {
        given.extract()?
    } else if let Some(mapping) =
        (!given.is_instance_of::<PyUntypedArray>()).then(|| given.cast::<PyMapping>().ok()).flatten()
    {
        let mut found = vec![None; ports.len()];
        for item in mapping.items()? {
            let (name, tensor): (String, Bound<'py, PyAny>) = item.extract()?;
            let position = ports.iter().position(|port| port.name == name);
            found[position.ok_or_else(|| refuse("name", format!("there is no {} named `{name}`", role.word())))?] =
                Some(tensor);
        }
        let absent = |port: &Port| refuse(missing, format!("nothing is given for the {} `{}`", role.word(), port.name));
        found.into_iter().zip(ports).map(|(tensor, port)| tensor.ok_or_else(|| absent(port))).collect::<Result<_>>()?
    } else {
        vec![given.clone()]
    };
    if tensors.len() != ports.len() {
        let message = format!("{} given for {}", count(tensors.len(), "tensor"), count(ports.len(), role.word()));
        return Err(refuse(missing, message).into());
    }
    Ok(tensors)
}

/// Says which tensor an error is about.
fn borrow_named(tensor: &Bound<'_, PyAny>, role: Role, stream: usize, noun: &str, name: &str) -> Outcome<Borrowed> {
    borrow_one(tensor, role, stream).map_err(|failure| {
        let Failure::Tenon(error) = failure else { return failure };
        let cause = &error.diagnostics()[0];
        let error = Error::input(cause.code, format!("the {noun} `{name}` cannot be used: {}", cause.message));
        cause.help.iter().fold(error, Error::help).into()
    })
}

/// Checks their types. Work on `stream` may then use those that are on the GPU.
pub fn borrow(tensors: &[Bound<'_, PyAny>], ports: &[Port], role: Role, stream: usize) -> Outcome<Vec<Borrowed>> {
    let borrow = |(tensor, port): (_, &Port)| {
        let borrowed = borrow_named(tensor, role, stream, role.word(), &port.name)?;
        if borrowed.dtype == port.dtype {
            return Ok(borrowed);
        }
        let (wanted, given) = (type_name(port.dtype), type_name(borrowed.dtype));
        let message = format!("the {} `{}` takes {wanted}, but was given {given}", role.word(), port.name);
        let code = if role == Role::Input { "input.type" } else { "output.type" };
        Err(Error::input(code, message).help(format!("convert it to {wanted}")).into())
    };
    tensors.iter().zip(ports).map(borrow).collect()
}

/// The set that takes these inputs.
pub fn shapes_for<'a>(sets: &'a [ShapeSet], inputs: &[Borrowed]) -> Result<&'a ShapeSet> {
    let suits = |set: &&ShapeSet| set.inputs.iter().zip(inputs).all(|(port, input)| port.shape == input.shape);
    sets.iter().find(suits).ok_or_else(|| {
        let compare = |(index, input): (usize, &Borrowed)| {
            let (name, wanted) = (&sets[0].inputs[index].name, ShapeSet::describe(sets, index));
            format!("`{name}` takes {wanted}, and was given {}", format_shape(&input.shape))
        };
        let cases = Vec::from_iter(inputs.iter().enumerate().map(compare)).join("; ");
        Error::input("input.shape", format!("no plan takes these shapes: {cases}"))
            .help("give data of such a shape, or make the `Network` with other `shapes` or a `batch_range`")
    })
}

pub fn check_outputs(shapes: &ShapeSet, outputs: &[Borrowed]) -> Result<()> {
    Error::all(shapes.outputs.iter().zip(outputs).enumerate().filter_map(|(index, (port, output))| {
        if port.shape != output.shape {
            let (wanted, given) = (format_shape(&port.shape), format_shape(&output.shape));
            let message = format!("the output `{}` needs {wanted} for these inputs, but was given {given}", port.name);
            return Some(Error::input("output.shape", message).help("`Engine.shapes` has the shapes that go together"));
        }
        let earlier = &shapes.outputs[outputs[..index].iter().position(|other| other.overlaps(output))?];
        let message = format!("the outputs `{}` and `{}` share memory", earlier.name, port.name);
        Some(Error::input("tensor.layout", message).help("give each its own"))
    }))
}

/// A copy of a tensor on the host.
pub fn copy(name: &str, tensor: &Bound<'_, PyAny>) -> Outcome<Tensor> {
    to_tensor(name, &borrow_named(tensor, Role::Input, 0, "tensor", name)?)
}

/// Copies of the inputs, which must be on the host.
pub fn copy_inputs(given: &Bound<'_, PyAny>, ports: &[Port]) -> Outcome<Vec<Tensor>> {
    let inputs = borrow(&in_order(given, ports, Role::Input)?, ports, Role::Input, 0)?;
    ports.iter().zip(&inputs).map(|(port, input)| to_tensor(&port.name, input)).collect()
}

fn to_tensor(name: &str, borrowed: &Borrowed) -> Outcome<Tensor> {
    if borrowed.place == Place::Gpu {
        let message = format!("the tensor `{name}` is on the GPU, but this work is done on the host");
        return Err(Error::input("tensor.device", message).help("move it there, as with `cpu()`").into());
    }
    Ok(Tensor::from_bytes(borrowed.dtype, &borrowed.shape, borrowed.bytes().to_vec())?)
}
