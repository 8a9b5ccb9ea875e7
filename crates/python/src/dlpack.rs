//! Borrows other libraries' tensors through DLPack, in its versioned form and the one before.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::slice;

use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use tenon::{DType, Error};
use tenon_ir::MAX_RANK;

use crate::borrowed::{Borrowed, Place};
use crate::error::Outcome;

const MAJOR_VERSION: u32 = 1;
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
const CUDA_MANAGED: i32 = 13;

/// CUDA has two handles for its legacy default stream, 0 and this one. DLPack allows only this.
const LEGACY_STREAM: usize = 1;

/// `DLTensor`. It is also the head of the unversioned `DLManagedTensor`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Description {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    rank: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. Null means row-major.
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    manager: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    description: Description,
}

fn refuse(message: impl Into<String>) -> Error {
    Error::input("tensor.dlpack", message)
}

/// The producer makes `stream` wait for its own work on the tensor.
///
/// The capsule is kept rather than consumed, so its own destructor frees the tensor, once, when the loan ends.
pub fn borrow(tensor: &Bound<'_, PyAny>, stream: usize) -> Outcome<Borrowed> {
    // PyTorch tells only here that memory is pinned: its capsule says `CPU`.
    let (device_type, device_id): (i32, i32) =
        tensor.call_method0(intern!(tensor.py(), "__dlpack_device__"))?.extract()?;
    let place = place(device_type, device_id)?;
    let capsule = export(tensor, (place == Place::Gpu).then_some(stream.max(LEGACY_STREAM)))?;
    let (description, flags) = open(&capsule)?;
    if (self::place(description.device_type, description.device_id)? == Place::Gpu) != (place == Place::Gpu) {
        return Err(refuse("its capsule and its `__dlpack_device__` name different devices").into());
    }
    let rank = usize::try_from(description.rank).ok().filter(|&rank| rank <= MAX_RANK);
    let rank =
        rank.ok_or_else(|| refuse(format!("it has {} dimensions; the limit is {MAX_RANK}", description.rank)))?;
    // SAFETY: a list that is present has one number for each dimension, and lives as long as the capsule.
    let list = |start: *const i64| (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start, rank) });
    let extents = if rank == 0 { Some(&[][..]) } else { list(description.shape) };
    let shape = extents.and_then(|extents| extents.iter().map(|&extent| usize::try_from(extent).ok()).collect());
    let shape: Vec<usize> = shape.ok_or_else(|| refuse("its shape is missing or negative"))?;
    if description.data.is_null() && !shape.contains(&0) {
        return Err(refuse("it has no memory").into());
    }
    Ok(Borrowed {
        address: description.data.expose_provenance().wrapping_add(description.byte_offset as usize),
        dtype: dtype(&description)?,
        is_row_major: list(description.strides).is_none_or(|strides| is_row_major(&shape, strides)),
        is_writable: flags & (READ_ONLY | IS_COPIED) == 0,
        shape,
        place,
        _owner: capsule.unbind(),
    })
}

fn place(device_type: i32, device_id: i32) -> tenon::Result<Place> {
    match (device_type, device_id) {
        (CPU, _) => Ok(Place::Host),
        (CUDA_HOST, _) => Ok(Place::Pinned),
        (CUDA | CUDA_MANAGED, 0) => Ok(Place::Gpu),
        (CUDA | CUDA_MANAGED, _) => Err(refuse(format!("it is on GPU {device_id}, but engines run on GPU 0"))
            .help("move it there, or choose the GPU with CUDA_VISIBLE_DEVICES")),
        _ => {
            Err(refuse(format!("it is on a device of DLPack's type {device_type}")).help("move it to CUDA or the CPU"))
        }
    }
}

fn export<'py>(tensor: &Bound<'py, PyAny>, stream: Option<usize>) -> PyResult<Bound<'py, PyAny>> {
    let py = tensor.py();
    let call = |is_versioned: bool| {
        let keywords = PyDict::new(py);
        if let Some(stream) = stream {
            keywords.set_item(intern!(py, "stream"), stream)?;
        }
        if is_versioned {
            keywords.set_item(intern!(py, "max_version"), (MAJOR_VERSION, 0))?;
            keywords.set_item(intern!(py, "copy"), false)?;
        }
        tensor.call_method(intern!(py, "__dlpack__"), (), Some(&keywords))
    };
    call(true).or_else(|error| if error.is_instance_of::<PyTypeError>(py) { call(false) } else { Err(error) })
}

/// With its flags.
fn open(capsule: &Bound<'_, PyAny>) -> tenon::Result<(Description, u64)> {
    let pointer = |name| capsule.cast::<PyCapsule>().ok()?.pointer_checked(Some(name)).ok();
    if let Some(versioned) = pointer(c"dltensor_versioned") {
        // SAFETY: the name promises that structure. Its version comes first in every version, and decides the rest.
        unsafe {
            match versioned.cast::<u32>().read() {
                MAJOR_VERSION => {
                    let Versioned { description, flags, .. } = versioned.cast().read();
                    Ok((description, flags))
                }
                other => Err(refuse(format!("it uses version {other} of DLPack; tenon asked for {MAJOR_VERSION}"))),
            }
        }
    } else {
        let unversioned =
            pointer(c"dltensor").ok_or_else(|| refuse("its `__dlpack__` gave no fresh DLPack capsule"))?;
        // SAFETY: the name promises a structure that begins with a description.
        Ok((unsafe { unversioned.cast().read() }, 0))
    }
}

fn dtype(&Description { type_code, bits, lanes, .. }: &Description) -> tenon::Result<DType> {
    Ok(match (type_code, bits, lanes) {
        (0, 8, 1) => DType::I8,
        (0, 16, 1) => DType::I16,
        (0, 32, 1) => DType::I32,
        (0, 64, 1) => DType::I64,
        (1, 8, 1) => DType::U8,
        (1, 16, 1) => DType::U16,
        (1, 32, 1) => DType::U32,
        (1, 64, 1) => DType::U64,
        (2, 16, 1) => DType::F16,
        (2, 32, 1) => DType::F32,
        (2, 64, 1) => DType::F64,
        (4, 16, 1) => DType::BF16,
        (6, 8, 1) => DType::Bool,
        _ => return Err(refuse(format!("tenon has no type for DLPack's code {type_code} with {lanes} x {bits} bits"))),
    })
}

/// No step is ever taken along an extent of 1, so producers put any stride there.
fn is_row_major(shape: &[usize], strides: &[i64]) -> bool {
    let mut expected = 1i64;
    let follows = |(&extent, &stride): (&usize, &i64)| {
        let suits = extent == 1 || stride == expected;
        expected = expected.saturating_mul(extent as i64);
        suits
    };
    shape.contains(&0) || shape.iter().zip(strides).rev().all(follows)
}
