//! The formats of inputs and outputs, and their files.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::json;
use tenon::int8::Scales;
use tenon::{DType, Error, ErrorKind, Result, ShapeSet, Tensor};
use tenon_formats::tensors::{self, FileKind};
use tenon_ir::{Scalar, count, file, format_shape};

use super::building::Building;
use crate::nvidia::binding::{Binding, Format, type_name};
use crate::nvidia::flags::Given;
use crate::nvidia::interface::{Bindings, Interface};
use crate::nvidia::log::{Log, Style, figure};
use crate::{describe, destination, inputs};

/// Given with an engine, the flags replace the formats that it was built with.
pub fn set_formats(
    given: &Given,
    shapes: &ShapeSet,
    building: Option<&Building>,
    interface: &mut Interface,
) -> Result<()> {
    // The last of each is the range that trtexec invents for such a tensor.
    let sides = [
        ("inputIOFormats", "input", &shapes.inputs, &mut interface.inputs, 2.0),
        ("outputIOFormats", "output", &shapes.outputs, &mut interface.outputs, 4.0),
    ];
    for (flag, role, ports, formats, range) in sides {
        let named = given.list(flag).iter().map(|text| Format::parse(flag, text)).collect::<Result<Vec<_>>>()?;
        if named.len() > 1 && named.len() != ports.len() {
            let message = format!("`--{flag}` has {} formats, for {}", named.len(), count(ports.len(), role));
            let names = describe::names(ports.iter().map(|port| &port.name));
            return Err(Error::input("usage", message).help(format!("give one for all, or one for each of {names}")));
        }
        for ((port, format), named) in ports.iter().zip(formats).zip(named.iter().cycle()) {
            let cached = match building {
                Some(building) => building.recipe.scales.as_ref().and_then(|scales| scales.get(&port.name)),
                None if named.needs_scale(port) => {
                    given.path("calib").map(Scales::load).transpose()?.and_then(|scales| scales.get(&port.name))
                }
                None => None,
            };
            let invented = building.is_some_and(Building::invents_scales).then_some(range / 127.0);
            let scale = cached.or(invented).or(format.scale).filter(|_| named.needs_scale(port));
            *format = named.clone();
            format.scale = scale;
        }
    }
    Ok(())
}

pub fn describe(bindings: &Bindings, log: &Log) {
    if log.style == Style::Modern {
        for (role, binding) in bindings.all() {
            let (name, shape, format) = (binding.name(), format_shape(binding.shape()), binding.spelling());
            log.info(&format!("{role} binding for {name} with dimensions {shape} is created, as {format}."));
        }
        return;
    }
    bindings.list_samples(log);
    for (index, (_, binding)) in bindings.all().enumerate() {
        log.info(&format!("name={}, bindingIndex={index}, buffers.size()={}", binding.name(), bindings.all().count()));
    }
}

/// Each file as the model's tensor, with the position of its binding.
pub fn read_files(flag: &str, files: &[(String, String)], bindings: &[Binding]) -> Result<Vec<(usize, Tensor)>> {
    let read = |(name, path): &(String, String)| {
        let position = bindings.iter().position(|binding| binding.name() == name).ok_or_else(|| {
            let names = describe::names(bindings.iter().map(|binding| &binding.port.name));
            Error::input("input.name", format!("`--{flag}` names `{name}`, but there is no such tensor"))
                .help(format!("the names are: {names}"))
        })?;
        Ok((position, read_file(path.as_ref(), &bindings[position]).map_err(|error| error.file(path.as_ref()))?))
    };
    files.iter().map(read).collect()
}

fn read_file(path: &Path, binding: &Binding) -> Result<Tensor> {
    let bytes = file::read(path)?;
    tensors::refuse_text(path, &bytes)?;
    // A header can make up the size. A name proves nothing, since `tofile` writes raw bytes under any.
    let raw = binding.holding(bytes.len() / binding.dtype.size());
    if bytes.len() == raw.bytes() && !tensors::has_header(&bytes) {
        return Ok(raw.decode(&bytes));
    }
    let wanted = format!("`{}` is {} in {}", binding.name(), format_shape(binding.shape()), binding.spelling());
    let kind = tensors::sniff(path)?;
    if !matches!(kind, FileKind::Npy) {
        let message = match kind {
            FileKind::Npz => format!("is an archive of arrays, but {wanted}"),
            _ => format!("has {} bytes, but {wanted}, which takes {}", bytes.len(), binding.bytes()),
        };
        return Err(Error::input("raw.size", message).help("give exactly those bytes with no header, or a .npy file"));
    }
    let array = tensors::read_npy(path)?;
    let binding = binding.holding(array.ty().elements());
    if !inputs::can_give(&array, binding.dtype) || array.shape() != binding.shape() {
        let message = format!("holds {}, but {wanted}", array.ty());
        return Err(Error::input("input.shape", message).help("save an array of that type and shape"));
    }
    let array = inputs::narrow(&array, binding.name(), binding.dtype);
    Ok(binding.to_model(|index| array.get(index)))
}

/// The elements of an output that found less than `bound` has room for, with zeros in the places that it left.
fn filled_up(found: &Tensor, bound: &[usize]) -> impl Iterator<Item = f64> {
    (0..bound.iter().product()).map(move |index: usize| {
        let (mut rest, mut place, mut pitch) = (index, 0, 1);
        for (own, most) in found.shape().iter().zip(bound).rev() {
            if rest % most >= *own {
                return 0.0;
            }
            (rest, place, pitch) = (rest / most, place + rest % most * pitch, pitch * own);
        }
        found.get(place).float()
    })
}

/// An element fails only if it is beyond both tolerances, as in Polygraphy. NaN always fails.
pub fn check_output(binding: &Binding, found: &Tensor, expected: &Tensor, [atol, rtol]: [f64; 2]) -> Result<()> {
    let (name, expected) = (binding.name(), binding.to_user(expected));
    let mismatch = |message| {
        Err(Error::new(ErrorKind::Mismatch, "output.mismatch", message)
            .help("`tenon compare` finds the first layer that differs"))
    };
    if ![found.shape(), binding.shape()].contains(&expected.shape()) {
        let [found, expected] = [found.shape(), expected.shape()].map(format_shape);
        return mismatch(format!("the output `{name}` is {found}, and its reference {expected}"));
    }
    let pairs = filled_up(found, expected.shape()).zip(expected.scalars().map(Scalar::float));
    let is_close = |found: f64, expected: f64| {
        found == expected || (expected.is_finite() && (found - expected).abs() <= atol.max(rtol * expected.abs()))
    };
    let mut wrong = pairs.enumerate().filter(|&(_, (found, expected))| !is_close(found, expected));
    let Some((index, (value, reference))) = wrong.next() else { return Ok(()) };
    mismatch(format!(
        "the output `{name}` is beyond `--atol` and `--rtol` in {} of {} elements; element {index} is {}, and not {}",
        1 + wrong.count(),
        expected.scalars().len(),
        figure(value),
        figure(reference),
    ))
}

/// With all the digits that tell it from its neighbours. NaN and infinity are as C++ prints them.
fn spell(value: Scalar, dtype: DType) -> String {
    match value {
        Scalar::Int(value) => value.to_string(),
        Scalar::Float(value) if value.is_nan() => "nan".into(),
        Scalar::Float(value) if dtype == DType::F64 => format!("{value:?}"),
        Scalar::Float(value) => format!("{:?}", value as f32),
    }
}

fn values(tensor: &Tensor) -> impl Iterator<Item = String> {
    tensor.scalars().map(|value| spell(value, tensor.dtype()))
}

pub fn dump_outputs(outputs: &[(&str, Tensor)], log: &Log) {
    log.info("Output Tensors:");
    for (name, tensor) in outputs {
        log.info(&format!("{name}: ({})", format_shape(tensor.shape())));
        log.info(&Vec::from_iter(values(tensor)).join(" "));
    }
}

pub fn export_outputs(path: &Path, outputs: &[(&str, Tensor)]) -> Result<()> {
    file::write_atomically(path, |out| -> io::Result<()> {
        writeln!(out, "[")?;
        for (index, (name, tensor)) in outputs.iter().enumerate() {
            let dimensions = Vec::from_iter(tensor.shape().iter().map(usize::to_string)).join("x");
            writeln!(out, "{} {{ \"name\" : {}", if index == 0 { ' ' } else { ',' }, json!(name))?;
            write!(out, "  , \"dimensions\" : \"{dimensions}\"\n  , \"values\" : [ ")?;
            values(tensor)
                .enumerate()
                .try_for_each(|(at, value)| write!(out, "{}{value}", if at == 0 { "" } else { ", " }))?;
            writeln!(out, " ] }}")?;
        }
        writeln!(out, "]")
    })
}

/// In the working directory, whatever the tensor is called.
pub fn raw_file(binding: &Binding, role: &str, shape: &[usize]) -> PathBuf {
    let name = binding.name().replace(|it: char| !it.is_alphanumeric() && !"-_.".contains(it), "_");
    let extents: String = shape.iter().map(|extent| format!("{extent}.")).collect();
    format!("{name}.{role}.{extents}{}.raw", type_name(binding.dtype)).into()
}

/// A name has the tensor's shape, which may be known only now, so it is checked again against the files in `read`.
pub fn dump_raw(bindings: &[Binding], role: &str, tensors: &[Tensor], read: &[PathBuf]) -> Result<()> {
    bindings.iter().zip(tensors).try_for_each(|(binding, tensor)| {
        let path = raw_file(binding, role, tensor.shape());
        destination::check(&path, read.iter().map(PathBuf::as_path))?;
        file::write_atomically(&path, |out| out.write_all(&binding.encode(tensor)))
    })
}
