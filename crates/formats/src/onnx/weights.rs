//! Tensors stored in the model or in files beside it.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tenon_ir::{DType, Error, Result, Scalar, Tensor, TensorType, file, limits};

use super::proto;
use crate::lower::to_sizes;
use crate::refusals::{invalid, unsupported};

pub(super) fn dtype(code: i64) -> Result<DType> {
    let refuse = |name: &str| Err(unsupported(format!("elements of type {name} are not supported")));
    Ok(match code {
        1 => DType::F32,
        2 => DType::U8,
        3 => DType::I8,
        4 => DType::U16,
        5 => DType::I16,
        6 => DType::I32,
        7 => DType::I64,
        9 => DType::Bool,
        10 => DType::F16,
        11 => DType::F64,
        12 => DType::U32,
        13 => DType::U64,
        16 => DType::BF16,
        8 => return refuse("string"),
        14 | 15 => return refuse("complex"),
        17..=20 | 24 => return refuse("float8"),
        21 | 22 => return refuse("int4"),
        23 => return refuse("float4"),
        25 | 26 => return refuse("int2"),
        _ => return refuse(&format!("number {code}")),
    })
}

pub(super) struct Weights<'a> {
    model: &'a Path,
    /// By canonical path, so that each is mapped once.
    files: HashMap<PathBuf, Bytes>,
    file_bytes: usize,
    /// Any number of tensors can name the same bytes, and each may be converted or packed apart.
    taken_bytes: usize,
}

impl<'a> Weights<'a> {
    pub fn new(model: &'a Path) -> Self {
        Self { model, files: HashMap::new(), file_bytes: 0, taken_bytes: 0 }
    }

    pub fn load(&mut self, stored: &proto::Tensor) -> Result<Tensor> {
        let ty = TensorType::new(dtype(stored.data_type.into())?, to_sizes(&stored.dims, "dims")?);
        ty.check_limits()?;
        let data = match stored.is_external {
            true => self.external(stored, ty.bytes())?,
            false if stored.raw_data.is_empty() => return listed(stored, ty),
            false => stored.raw_data.clone(),
        };
        if data.len() != ty.bytes() {
            let (name, needed, found) = (&stored.name, ty.bytes(), data.len());
            return Err(invalid(format!("the tensor `{name}` is {ty} and takes {needed} bytes, but has {found}")));
        }
        Tensor::from_bytes(ty.dtype, &ty.shape, data)
    }

    fn external(&mut self, stored: &proto::Tensor, needed_bytes: usize) -> Result<Bytes> {
        let entry = |key: &str| stored.external_data.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
        let number = |key: &str, default: usize| {
            let parsed = entry(key).map_or(Ok(default), |text| text.parse());
            parsed.map_err(|_| invalid(format!("the external data of `{}` has a bad {key}", stored.name)))
        };
        let location = entry("location").ok_or_else(|| invalid("external data has no location"))?;
        let (offset, length) = (number("offset", 0)?, number("length", needed_bytes)?);
        let data = self.open(location)?.clone();
        match offset.checked_add(length).filter(|&end| end <= data.len()) {
            Some(end) => {
                self.taken_bytes += length;
                limits::check_expansion(self.file_bytes, self.taken_bytes, "tensors that share external data")?;
                Ok(data.slice(offset..end))
            }
            None => Err(external_fault(location, &format!("ends after {} bytes, before its tensors do", data.len()))
                .help("copy it again; it is truncated, or belongs to another model")),
        }
    }

    fn open(&mut self, location: &str) -> Result<&Bytes> {
        let unreadable = |cause: String| external_fault(location, &cause).help("put that file in the model's folder");
        let resolve = |path| fs::canonicalize(path).map_err(|cause| unreadable(format!("cannot be read: {cause}")));
        let folder = resolve(self.model.with_file_name("."))?;
        let path = resolve(folder.join(location))?;
        // A download cache links the model and its data to one folder elsewhere.
        let is_beside_target = resolve(self.model.into())?.parent() == path.parent();
        if !path.starts_with(&folder) && !is_beside_target {
            return Err(external_fault(location, "lies outside the model's folder")
                .help("save the model with its data beside it, as a file and not a link"));
        }
        if !self.files.contains_key(&path) {
            let data = file::keep(&path).map_err(|error| unreadable(error.diagnostics()[0].message.clone()))?;
            self.file_bytes += data.len();
            self.files.insert(path.clone(), data);
        }
        Ok(&self.files[&path])
    }
}

/// Relative to the model's folder. Those of nested graphs count too, whether or not they run.
pub(crate) fn external_locations(model: &proto::Model) -> BTreeSet<&str> {
    let (mut tensors, mut graphs) = (Vec::new(), vec![&model.graph]);
    while let Some(graph) = graphs.pop() {
        tensors.extend(&graph.initializers);
        for attribute in graph.nodes.iter().flat_map(|node| &node.attributes) {
            tensors.extend(attribute.tensor.as_deref());
            graphs.extend(attribute.graph.as_deref());
        }
    }
    let entries = tensors.into_iter().flat_map(|tensor| &tensor.external_data);
    entries.filter(|entry| entry.key == "location").map(|entry| entry.value.as_str()).collect()
}

fn external_fault(location: &str, cause: &str) -> Error {
    Error::input("onnx.external", format!("the external data `{location}` {cause}"))
}

/// A tensor whose elements are in one of the typed lists.
fn listed(stored: &proto::Tensor, ty: TensorType) -> Result<Tensor> {
    let fill = |ty: TensorType, count: usize, element: &dyn Fn(usize) -> Scalar| match count == ty.elements() {
        true => Ok(Tensor::from_fn(ty, element)),
        false => Err(invalid(format!("the tensor `{}` is {ty}, but has {count} elements", stored.name))),
    };
    let proto::Tensor { float_data, double_data, int32_data, int64_data, uint64_data, .. } = stored;
    let int32 = |index: usize| Scalar::Int(int32_data[index].into());
    match ty.dtype {
        DType::F32 => fill(ty, float_data.len(), &|index| Scalar::Float(float_data[index].into())),
        DType::F64 => fill(ty, double_data.len(), &|index| Scalar::Float(double_data[index])),
        DType::I64 => fill(ty, int64_data.len(), &|index| Scalar::Int(int64_data[index].into())),
        DType::U32 | DType::U64 => fill(ty, uint64_data.len(), &|index| Scalar::Int(uint64_data[index].into())),
        half @ (DType::F16 | DType::BF16) => {
            fill(ty, int32_data.len(), &|index| Scalar::read(half, &int32_data[index].to_le_bytes(), 0))
        }
        _ => fill(ty, int32_data.len(), &int32),
    }
}
