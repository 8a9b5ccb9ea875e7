//! Fills a bundle's folder.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use tenon::int8::Scales;
use tenon::{Builder, Error, LoadOptions, Network, Result, Tensor};
use tenon_formats::{OnnxFile, Prefix, Prefixes, tensors};
use tenon_ir::list_names;

use super::manifest::{self, CACHE, EXPECTED, End, INPUTS, MANIFEST, MODEL, Manifest};
use super::trtexec::{Encoded, Setup};
use crate::{console, destination};

/// The model as the user gave it.
pub struct Source<'a> {
    pub path: &'a Path,
    pub network: &'a Network,
    pub inputs: Vec<(String, Tensor)>,
    pub scales: Option<Scales>,
}

pub struct Written {
    pub manifest: Manifest,
    /// Mapped from the bundle's own model.
    pub network: Network,
    pub notices: Vec<String>,
}

pub fn unwritable(path: &Path, cause: std::io::Error) -> Error {
    Error::input("file.write", format!("cannot be written: {cause}"))
        .file(path)
        .help("check that the folder above it exists, can be written, and has room")
}

/// An input may decide a shape, as a Reshape's target does.
pub fn load(path: &Path, inputs: &[(String, Tensor)]) -> Result<Network> {
    let hint = |options: LoadOptions, (name, tensor): &(String, Tensor)| options.value_hint(name.as_str(), tensor);
    Network::load_with(path, &inputs.iter().fold(LoadOptions::new(), hint))
}

pub fn fill(folder: &Path, source: &Source<'_>, setup: &mut Setup) -> Result<Written> {
    let prefixes = lay_out(source, setup).map_err(|error| error.file(source.path))?;
    let rename = |name: &str| prefixes.renamed.get(name).map_or(name, String::as_str).to_owned();
    let (source_inputs, inputs): (Vec<_>, Vec<_>) = (source.inputs.iter())
        .map(|(name, tensor)| (name.clone(), (rename(name), tensor.clone())))
        .filter(|(_, (name, _))| prefixes.whole.inputs.contains(name))
        .unzip();
    if inputs.is_empty() {
        let error = Error::input("bundle.input", "the outputs depend on no input, so there is nothing to run");
        return Err(error.file(source.path).help("choose a later `--output`"));
    }
    let model = [&prefixes.whole.head[..], &prefixes.body].concat();
    put(folder, MODEL, &model)?;
    let network = load(&folder.join(MODEL), &inputs)?;

    let mut notices = renamings(&prefixes.renamed);
    if let Some(scales) = &source.scales {
        let named = tenon_quant::by_tensor_name(source.network.graph(), scales);
        let named = named.iter().map(|(name, scale)| (rename(name), scale)).collect();
        let scales = cover(source, &network, named, &mut notices)?;
        scales.save(folder.join(CACHE))?;
        setup.scales = Some(scales);
    }
    let encoded = inputs.iter().map(|(name, tensor)| Ok((name.as_str(), setup.encode(name, tensor)?)));
    let encoded = encoded.collect::<Result<Vec<_>>>()?;
    save_tensors(folder, &network, &inputs)?;

    let model_checksum = crc32fast::hash(&model);
    let manifest = Manifest {
        version: manifest::VERSION,
        id: identify(model_checksum, &encoded, setup),
        source: source.path.file_name().unwrap_or_default().to_string_lossy().into(),
        model_checksum,
        outlines: [source.network, &network].map(manifest::outline),
        target: setup.target.to_string(),
        device: setup.device,
        precision: setup.precision,
        has_cache: setup.scales.is_some(),
        source_inputs,
        ends: prefixes.all().map(|it| End { layer: it.last_layer.clone(), tensor: it.last_tensor.clone() }).collect(),
    };
    put(folder, MANIFEST, format!("{:#}\n", serde_json::json!(manifest)))?;
    put_script(folder, &manifest, &prefixes, &encoded, setup)?;
    Ok(Written { manifest, network, notices })
}

/// The script, and the files that only it reads.
fn put_script(
    folder: &Path,
    manifest: &Manifest,
    prefixes: &Prefixes,
    inputs: &[(&str, Encoded)],
    setup: &Setup,
) -> Result<()> {
    for (number, (_, input)) in (1..).zip(inputs) {
        put(folder, &input_file(number), &input.bytes)?;
    }
    for (number, prefix) in (1..).zip(&prefixes.shorter) {
        put(folder, &format!("prefixes/{number}.head"), &prefix.head)?;
    }
    let mut table = String::from("# prefix, bytes, inputs, their formats, last layer\n");
    table.extend(prefixes.all().enumerate().map(|(at, prefix)| row(&manifest.run_name(at), prefix, inputs, setup)));
    put(folder, "prefixes.txt", table)?;
    put(folder, "run.sh", script(manifest.id, prefixes, setup))
}

fn put(folder: &Path, name: &str, bytes: impl AsRef<[u8]>) -> Result<()> {
    let path = folder.join(name);
    let write = fs::create_dir_all(path.parent().unwrap_or(folder)).and_then(|()| fs::write(&path, bytes));
    write.map_err(|cause| unwritable(Path::new(name), cause))
}

/// An ONNX model keeps its nodes, since TensorRT places two spellings of one layer differently.
fn lay_out(source: &Source<'_>, setup: &Setup) -> Result<Prefixes> {
    if source.is_onnx() {
        return Prefixes::new(source.path, source.network.graph());
    }
    let (mut graph, scratch) = (source.network.graph().clone(), destination::private_folder()?);
    tenon_quant::spell_out_weights(&mut graph, true)?;
    let (file, path) = (OnnxFile::preferring(&graph, setup.target.limits().opset)?, scratch.path().join(MODEL));
    let converted = file.read().map_err(|error| {
        let layer = error.diagnostics()[0].layer.clone().unwrap_or_default();
        Error::input("bundle.model", format!("tenon cannot run the ONNX form of `{layer}`, and so could not judge it"))
            .help("cut the model before that layer with `--output NAME`")
    })?;
    file.save(&path)?;
    Prefixes::new(&path, &converted)
}

impl Source<'_> {
    fn is_onnx(&self) -> bool {
        self.network.graph().source.format == "onnx"
    }
}

fn renamings(renamed: &HashMap<String, String>) -> Vec<String> {
    let mut names: Vec<_> = renamed.values().cloned().collect();
    names.sort();
    let notice = format!("some names do not suit trtexec, so the bundle's model has {}", list_names(&names, "tensor"));
    Vec::from_iter((!names.is_empty()).then_some(notice))
}

/// Converting a model adds tensors, which get the scales that follow from their neighbours'.
fn cover(source: &Source<'_>, network: &Network, given: Scales, notices: &mut Vec<String>) -> Result<Scales> {
    let graph = network.graph();
    let scales = if source.is_onnx() { given } else { tenon_quant::spread(graph, &given) };
    let (scaled, unscaled): (Vec<_>, Vec<_>) =
        tenon_quant::source_tensors(graph).into_iter().partition(|(name, _)| scales.get(name).is_some());
    if scaled.iter().all(|(_, id)| graph.inputs.contains(id)) {
        return Err(Error::input("int8.scales", "the cache has no scale for any layer of this model")
            .help("make one with `tenon calibrate`"));
    }
    let unscaled = Vec::from_iter(unscaled.into_iter().map(|(name, _)| name));
    if !unscaled.is_empty() {
        let tensors = list_names(&unscaled, "tensor");
        notices.push(format!("the cache has no scale for {tensors}, so TensorRT may not use INT8 there"));
    }
    Ok(scales)
}

fn save_tensors(folder: &Path, network: &Network, inputs: &[(String, Tensor)]) -> Result<()> {
    let engine = crate::open::showing_progress(Builder::new()).build(network)?;
    let outputs = engine.context()?.infer(&Vec::from_iter(inputs.iter().map(|(_, tensor)| tensor.clone())))?;
    let ports = network.outputs();
    tensors::write_npz(&folder.join(EXPECTED), &Vec::from_iter(ports.iter().map(|it| it.name.as_str()).zip(&outputs)))?;
    tensors::write_npz(&folder.join(INPUTS), &Vec::from_iter(inputs.iter().map(|(name, it)| (name.as_str(), it))))
}

fn identify(model_checksum: u32, inputs: &[(&str, Encoded)], setup: &Setup) -> u32 {
    let mut sum = crc32fast::Hasher::new_with_initial(model_checksum);
    inputs.iter().for_each(|(_, input)| sum.update(&input.bytes));
    setup.scales.iter().flat_map(Scales::iter).for_each(|(_, scale)| sum.update(&scale.to_le_bytes()));
    sum.update((setup.build_flags().concat() + &setup.run_flags().concat()).as_bytes());
    sum.finalize()
}

fn input_file(number: usize) -> String {
    format!("inputs/{number}.bin")
}

/// The script only reads these lines, so a layer's name is never taken for a command.
fn row(run: &str, prefix: &Prefix, inputs: &[(&str, Encoded)], setup: &Setup) -> String {
    let own = (1..).zip(inputs).filter(|(_, (name, _))| prefix.inputs.iter().any(|own| own == name));
    let (files, formats): (Vec<_>, Vec<_>) =
        own.map(|(number, (name, input))| (format!("{name}:{}", input_file(number)), input.format.as_str())).unzip();
    let formats = if formats.iter().all(|it| *it == setup.usual_format()) { "-".into() } else { formats.join(",") };
    format!("{run} {} {} {formats} {}\n", prefix.body_bytes, files.join(","), console::printable(&prefix.last_layer))
}

/// Nothing from the model enters it but numbers.
fn script(id: u32, prefixes: &Prefixes, setup: &Setup) -> String {
    let head_bytes = prefixes.whole.head.len();
    include_str!("run.sh")
        .replace("@ID@", &id.to_string())
        .replace("@MODEL_BYTES@", &(head_bytes + prefixes.body.len()).to_string())
        .replace("@BODY_START@", &(head_bytes + 1).to_string())
        .replace("@BUILD_FLAGS@", &setup.build_flags().join(" "))
        .replace("@RUN_FLAGS@", &setup.run_flags().join(" "))
}
