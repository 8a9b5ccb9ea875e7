//! Element types, shapes and ports.

use std::ffi::{CStr, c_char, c_int};

use tenon::{DType, Error, Result};

use crate::arguments::bad_argument;

pub const MAX_RANK: usize = 8;

/// The header numbers them in this order, from 1.
pub const DTYPES: [DType; 13] = {
    use DType::*;
    [F32, F16, BF16, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool]
};

pub fn dtype(code: c_int) -> Result<DType> {
    let found = (1..).zip(DTYPES).find(|&(own, _)| own == code);
    found.map(|(_, dtype)| dtype).ok_or_else(|| bad_argument(format!("{code} is not an element type")))
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Shape {
    pub rank: usize,
    pub extents: [usize; MAX_RANK],
}

impl Shape {
    pub fn new(extents: &[usize]) -> Self {
        let mut shape = Self { rank: extents.len(), extents: [0; MAX_RANK] };
        shape.extents[..extents.len()].copy_from_slice(extents);
        shape
    }

    pub fn get(&self) -> Result<&[usize]> {
        let too_many = || bad_argument(format!("a shape has at most {MAX_RANK} dimensions, not {}", self.rank));
        self.extents.get(..self.rank).ok_or_else(too_many)
    }
}

/// The caller allocates it, so new fields must come out of `reserved`.
#[repr(C)]
pub struct Port {
    pub name: *const c_char,
    pub dtype: c_int,
    pub shape: Shape,
    pub bytes: usize,
    pub reserved: [usize; 4],
}

impl Port {
    pub fn new(port: &tenon::Port, name: &CStr) -> Result<Self> {
        let found = (1..).zip(DTYPES).find(|&(_, dtype)| dtype == port.dtype);
        let (dtype, _) = found.ok_or_else(|| Error::internal(format!("C has no name for {}", port.dtype)))?;
        Ok(Self { name: name.as_ptr(), dtype, shape: Shape::new(&port.shape), bytes: port.bytes(), reserved: [0; 4] })
    }
}
