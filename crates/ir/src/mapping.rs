//! Memory-mapped files.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};

use bytes::Bytes;

pub(crate) fn map(file: &File) -> io::Result<Bytes> {
    // SAFETY: the mapping is read-only, and tenon replaces files by renaming, never in place. Like any program
    // that maps its data, it relies on others not to rewrite a file that is in use; the manual says so.
    let map = unsafe { memmap2::Mmap::map(file) }?;
    Ok(Bytes::from_owner(map))
}

/// Aligned like a mapping, so that tensors can lie in it.
pub(crate) fn copy(mut file: &File) -> io::Result<Bytes> {
    let mut pages = memmap2::MmapMut::map_anon(file.metadata()?.len().try_into().map_err(io::Error::other)?)?;
    file.read_exact(&mut pages)?;
    Ok(Bytes::from_owner(pages))
}
