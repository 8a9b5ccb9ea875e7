//! NumPy's arrays, borrowed and made.
#![allow(unsafe_code)]

use numpy::{PyArray1, PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods, npyffi};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;
use tenon::{DType, Error};

use crate::borrowed::{Borrowed, Place};
use crate::error::Outcome;

/// NumPy's name, which is PyTorch's too, and its letter for the kind.
const TYPES: [(DType, &str, u8); 13] = [
    (DType::F32, "float32", b'f'),
    (DType::F16, "float16", b'f'),
    (DType::F64, "float64", b'f'),
    (DType::I8, "int8", b'i'),
    (DType::I16, "int16", b'i'),
    (DType::I32, "int32", b'i'),
    (DType::I64, "int64", b'i'),
    (DType::U8, "uint8", b'u'),
    (DType::U16, "uint16", b'u'),
    (DType::U32, "uint32", b'u'),
    (DType::U64, "uint64", b'u'),
    (DType::Bool, "bool", b'b'),
    (DType::BF16, "bfloat16", b'V'),
];

fn position(dtype: DType) -> usize {
    TYPES.iter().position(|&(own, ..)| own == dtype).expect("every type is listed")
}

pub fn type_name(dtype: DType) -> &'static str {
    TYPES[position(dtype)].1
}

pub fn borrow(array: &Bound<'_, PyUntypedArray>) -> Outcome<Borrowed> {
    let descriptor = array.dtype();
    let found = TYPES.iter().find(|&&(dtype, name, kind)| {
        // Records are of the kind `V` too.
        (kind, dtype.size()) == (descriptor.kind(), descriptor.itemsize())
            && (kind != b'V' || descriptor.to_string() == name)
    });
    let &(dtype, ..) = found.filter(|_| descriptor.is_native_byteorder() != Some(false)).ok_or_else(|| {
        Error::input("tensor.type", format!("tenon has no type for NumPy's `{descriptor}`"))
            .help("convert it with `astype`")
    })?;
    // SAFETY: the object is a live array.
    let &npyffi::PyArrayObject_fields { data, flags, .. } = unsafe { &(*array.as_array_ptr()).fields };
    Ok(Borrowed {
        address: data.expose_provenance(),
        dtype,
        shape: array.shape().into(),
        place: Place::Host,
        is_row_major: array.is_c_contiguous(),
        is_writable: flags & npyffi::NPY_ARRAY_WRITEABLE != 0,
        _owner: array.clone().into_any().unbind(),
    })
}

/// A row-major copy of an array, or of a DLPack tensor on the host.
pub fn borrow_copy(tensor: &Bound<'_, PyAny>) -> Outcome<Borrowed> {
    let numpy = tensor.py().import("numpy")?;
    let is_array = tensor.is_instance_of::<PyUntypedArray>();
    let array = if is_array { tensor.clone() } else { numpy.call_method1("from_dlpack", (tensor,))? };
    borrow(numpy.call_method1("ascontiguousarray", (array,))?.cast().map_err(PyErr::from)?)
}

/// The array takes over the bytes.
pub fn own<'py>(py: Python<'py>, dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Outcome<Bound<'py, PyAny>> {
    static DESCRIPTORS: [PyOnceLock<Py<PyArrayDescr>>; TYPES.len()] = [const { PyOnceLock::new() }; TYPES.len()];
    let descriptor = DESCRIPTORS[position(dtype)].get_or_try_init(py, || -> Outcome<_> {
        // Importing it teaches NumPy the name.
        if dtype == DType::BF16 && py.import("ml_dtypes").is_err() {
            let error = Error::input("tensor.type", "an output is of bfloat16, which NumPy lacks");
            return Err(error.help("`pip install ml_dtypes`, or give PyTorch's tensors as `out`").into());
        }
        Ok(PyArrayDescr::new(py, type_name(dtype))?.unbind())
    })?;
    Ok(py.get_type::<PyUntypedArray>().call1((PyTuple::new(py, shape)?, descriptor, PyArray1::from_vec(py, bytes)))?)
}
