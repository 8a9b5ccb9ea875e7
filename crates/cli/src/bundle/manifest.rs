//! What a bundle says of itself, and the names of its files.

use std::fmt::Display;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tenon::{Device, Error, Network, Precision, Result};
use tenon_ir::file;

pub const MANIFEST: &str = "bundle.json";
pub const MODEL: &str = "model.onnx";
pub const INPUTS: &str = "inputs.npz";
pub const EXPECTED: &str = "expected.npz";
pub const CACHE: &str = "calibration.cache";
/// What the script calls the run of the whole network.
const WHOLE: &str = "whole";

pub const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub version: u64,
    /// A checksum of the model, the inputs, the scales and the flags. The script marks its results with it.
    pub id: u32,
    /// The name of the model's file.
    pub source: String,
    pub model_checksum: u32,
    /// The [`outline`]s of the source and of the bundle's own model.
    pub outlines: [u32; 2],
    pub target: String,
    pub device: Device,
    pub precision: Precision,
    pub has_cache: bool,
    /// What the source calls each input of the bundle's model.
    pub source_inputs: Vec<String>,
    /// Prefix 1 is the first, and the whole network is the last.
    pub ends: Vec<End>,
}

/// Where a prefix ends.
#[derive(Serialize, Deserialize)]
pub struct End {
    pub layer: String,
    pub tensor: String,
}

impl Manifest {
    pub fn is_in(folder: &Path) -> bool {
        folder.join(MANIFEST).is_file()
    }

    pub fn read(folder: &Path) -> Result<Self> {
        if !Self::is_in(folder) {
            return Err(Error::input("bundle.format", format!("this folder has no {MANIFEST}, so it is not a bundle"))
                .file(folder)
                .help("give the folder that `tenon bundle` wrote, with the board's results/ inside it"));
        }
        let path = folder.join(MANIFEST);
        let document: Value = serde_json::from_str(&encoding_rs::UTF_8.decode(&file::read(&path)?).0)
            .map_err(|cause| damaged(&path, cause))?;
        if let Some(version) = document["version"].as_u64().filter(|&version| version > VERSION) {
            let message = format!("this bundle has version {version}, and this tenon reads up to {VERSION}");
            return Err(Error::input("bundle.version", message).file(&path).help("use the tenon that wrote it"));
        }
        let manifest = Self::deserialize(document).map_err(|cause| damaged(&path, cause))?;
        if manifest.ends.is_empty() { Err(damaged(&path, "it lists no layers")) } else { Ok(manifest) }
    }

    /// The folder under `results`, and the script's argument, for a position in [`Self::ends`].
    pub fn run_name(&self, at: usize) -> String {
        if at + 1 == self.ends.len() { WHOLE.into() } else { (at + 1).to_string() }
    }
}

pub fn damaged(path: &Path, cause: impl Display) -> Error {
    Error::input("bundle.damaged", format!("this is not as `tenon bundle` wrote it: {cause}"))
        .file(path)
        .help("copy the folder again, or make a new bundle")
}

/// A checksum of a network's layer names and input shapes, which needs no weights.
pub fn outline(network: &Network) -> u32 {
    let shapes = Vec::from_iter(network.inputs().into_iter().map(|input| input.shape));
    let layers = Vec::from_iter(network.layers().into_iter().map(|layer| [layer.name, layer.op]));
    crc32fast::hash(serde_json::json!([shapes, layers]).to_string().as_bytes())
}
