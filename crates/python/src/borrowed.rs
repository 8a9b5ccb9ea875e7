//! A tensor in memory that another library owns.
#![allow(unsafe_code)]

use std::{ptr, slice};

use pyo3::prelude::*;
use tenon::DType;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Host,
    /// On the host, where the GPU can reach it.
    Pinned,
    Gpu,
}

/// Another library's memory, which stays alive as long as this does.
pub struct Borrowed {
    pub address: usize,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub place: Place,
    pub is_row_major: bool,
    pub is_writable: bool,
    pub _owner: Py<PyAny>,
}

impl Borrowed {
    pub fn size(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.size()
    }

    /// Only for memory on the host.
    pub fn bytes(&self) -> &[u8] {
        assert!(self.place != Place::Gpu && self.is_row_major);
        match self.size() {
            0 => &[],
            // SAFETY: the owner keeps this many bytes alive. As with NumPy's own functions, it is for the caller not to
            // change them from another thread; if it does, they are only copied, and any value is valid.
            size => unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(self.address), size) },
        }
    }

    /// Only for memory on the host.
    pub fn fill(&self, bytes: &[u8]) {
        assert!(self.place != Place::Gpu && self.is_row_major && self.is_writable && bytes.len() == self.size());
        // SAFETY: the owner keeps this many writable bytes alive, and `bytes` are a context's own.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), ptr::with_exposed_provenance_mut(self.address), bytes.len()) }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.address.max(other.address) < (self.address + self.size()).min(other.address + other.size())
    }
}
