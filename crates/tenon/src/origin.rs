//! Where a network comes from.

use std::path::Path;

use bytes::Bytes;
use tenon_formats::{DeclaredTensor, Draft, ImportOptions};
use tenon_ir::{Error, Graph, Result, file};

pub(crate) enum Origin<'a> {
    File(&'a Path),
    /// A file's contents.
    Memory(Bytes),
    Draft(&'a Draft),
}

impl Origin<'_> {
    /// Empty if there is no file.
    pub fn path(&self) -> &Path {
        if let Self::File(path) = self { path } else { Path::new("") }
    }

    /// A file that cannot be read is left for the importer to explain.
    pub fn refuse_tensorrt(&self) -> Result<()> {
        let contents = match self {
            Self::File(path) => file::read(path).ok(),
            Self::Memory(bytes) => Some(bytes.clone()),
            Self::Draft(_) => None,
        };
        contents
            .iter()
            .try_for_each(|contents| crate::refuse_tensorrt(contents))
            .map_err(|error| in_file(error, self.path()))
    }

    pub fn declared_inputs(&self) -> Result<Vec<DeclaredTensor>> {
        Ok(match self {
            Self::File(path) => tenon_formats::outline(path)?.inputs,
            Self::Memory(bytes) => tenon_formats::outline_bytes(bytes.clone())?.inputs,
            Self::Draft(draft) => draft.inputs(),
        })
    }

    pub fn import(&self, options: &ImportOptions) -> Result<Graph> {
        match self {
            Self::File(path) => tenon_formats::import(path, options),
            Self::Memory(bytes) => tenon_formats::import_bytes(bytes.clone(), options),
            Self::Draft(draft) => draft.import(options),
        }
    }
}

/// Names the file in an error, if there is one.
pub(crate) fn in_file(error: Error, path: &Path) -> Error {
    if path.as_os_str().is_empty() { error } else { error.file(path) }
}
