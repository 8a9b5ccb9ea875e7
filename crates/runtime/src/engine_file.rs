//! The engine file. `docs/formats.md` describes the layout.
//!
//! The durable part is all that is needed to build the engine again, under named fields. The disposable part only
//! saves that work: a release that cannot read it, or finds it unsuitable, rebuilds it.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tenon_ir::{Demand, Error, Result, Tensor, ValueId, verify};
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use crate::self_test::Recipe;
use crate::{CompiledKernel, Device, LayerPrecisions, MAX_BATCH, Precision, StepInfo, Variant, dla};

pub const FORMAT_VERSION: u64 = 1;
const MAGIC: &[u8; 8] = b"\x89TENON\r\n";
/// The magic, then four numbers: the version, and the lengths of the file, the durable part and the disposable part.
const HEADER_BYTES: usize = 40;
const CHECKSUM_BYTES: usize = 16;
const WEIGHT_ALIGNMENT: usize = 64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Durable {
    /// Never empty.
    pub variants: Vec<Variant>,
    pub device: Device,
    pub precision: Precision,
    #[serde(default)]
    pub layer_precisions: LayerPrecisions,
    /// The INT8 step of each source tensor, unless the model has its own.
    #[serde(default)]
    pub scales: BTreeMap<String, f32>,
    /// Whether tensors that cannot be negative keep the signed grid of their scale.
    #[serde(default)]
    pub symmetric: bool,
    /// Whether `scales` were made up, so that the engine serves only for timing.
    #[serde(default)]
    pub placeholder_scales: bool,
    /// Present if the device is the DLA.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dla: Option<dla::Settings>,
    pub self_test: Recipe,
    /// Text that the program which built the engine keeps with it, by subject. It changes no run.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Disposable {
    /// The version of tenon that made the plan.
    pub release: String,
    pub target: String,
    /// For each variant.
    pub steps: Vec<Vec<StepInfo>>,
    /// How many of them have kernels that were chosen by timing. If any do, loading keeps the kernels named here.
    #[serde(default)]
    pub tuned_steps: usize,
    pub arena_bytes: usize,
    pub kernels: Vec<CompiledKernel>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dla: Option<dla::Layout>,
}

impl Disposable {
    pub fn of_this_release() -> Self {
        Self { release: env!("CARGO_PKG_VERSION").into(), ..Self::default() }
    }

    /// What its kernels were made for.
    pub fn kernel_target(&self) -> &str {
        self.dla.as_ref().and_then(|dla| dla.host_target.as_deref()).unwrap_or(&self.target)
    }

    /// Such as `avx2`, or `nvdla-full and avx2`.
    pub fn describe_targets(&self) -> String {
        match self.kernel_target() {
            host if host != self.target => format!("{} and {host}", self.target),
            only => only.into(),
        }
    }

    /// Whichever releases made them.
    pub fn has_same_plan(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|part| part.dla.as_ref().map(|dla| (&dla.host_target, &dla.compiled)));
        (&self.target, &self.steps, &self.kernels, own) == (&other.target, &other.steps, &other.kernels, others)
    }
}

#[derive(Serialize, Deserialize)]
struct Described<T> {
    engine: T,
    weights: Vec<StoredWeight>,
}

#[derive(Serialize, Deserialize)]
struct StoredWeight {
    variant: usize,
    value: ValueId,
    /// From the start of the weights. Equal weights have the same.
    offset: usize,
}

/// Whether these are the first bytes of an engine, whole or not.
pub fn is_engine(bytes: &[u8]) -> bool {
    !bytes.is_empty() && bytes.iter().zip(MAGIC).all(|(found, magic)| found == magic)
}

pub fn write(out: &mut impl Write, durable: &Durable, disposable: &Disposable) -> io::Result<()> {
    let (mut weights, mut data, mut weight_bytes) = (Vec::new(), Vec::new(), 0);
    let mut offsets = HashMap::new();
    for (variant, Variant { graph, .. }) in durable.variants.iter().enumerate() {
        for (id, value) in graph.values.iter().enumerate() {
            let Some(constant) = &value.constant else { continue };
            let offset = *offsets.entry(xxh3_128(constant.bytes())).or_insert_with(|| {
                let offset = weight_bytes;
                data.push(constant.bytes());
                weight_bytes += constant.bytes().len().next_multiple_of(WEIGHT_ALIGNMENT);
                offset
            });
            weights.push(StoredWeight { variant, value: ValueId(id), offset });
        }
    }
    let (durable, disposable) = (encode(&Described { engine: durable, weights })?, encode(disposable)?);
    let weights_start = (HEADER_BYTES + durable.len() + disposable.len()).next_multiple_of(WEIGHT_ALIGNMENT);
    let lengths = [weights_start + weight_bytes + CHECKSUM_BYTES, durable.len(), disposable.len()];
    let numbers = [FORMAT_VERSION].into_iter().chain(lengths.map(|length| length as u64)).flat_map(u64::to_le_bytes);
    let head: Vec<u8> = MAGIC.iter().copied().chain(numbers).chain(durable).chain(disposable).collect();

    let mut checksum = Xxh3::new();
    for part in [&head[..]].into_iter().chain(data) {
        let padding = &[0; WEIGHT_ALIGNMENT][..part.len().next_multiple_of(WEIGHT_ALIGNMENT) - part.len()];
        for bytes in [part, padding] {
            checksum.update(bytes);
            out.write_all(bytes)?;
        }
    }
    out.write_all(&checksum.digest128().to_le_bytes())
}

fn encode(part: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    ciborium::into_writer(part, &mut bytes).map_err(io::Error::other)?;
    Ok(bytes)
}

/// Checks every byte and verifies the graph. The disposable part is `None` if this release cannot read it.
pub fn read(file: &Bytes) -> Result<(Durable, Option<Disposable>)> {
    let [version, durable_bytes, disposable_bytes] = check_envelope(file)?;
    if version != FORMAT_VERSION as usize {
        let message = format!("the engine has format version {version}, and this release reads up to {FORMAT_VERSION}");
        return Err(
            Error::input("engine.version", message).help("upgrade tenon, or build the engine again from its model")
        );
    }
    let body = file.slice(..file.len() - CHECKSUM_BYTES);
    let section = |start: usize, bytes: usize| match start.checked_add(bytes) {
        Some(end) if end <= body.len() => Ok(body.slice(start..end)),
        _ => Err(damaged("a section lies outside the file")),
    };
    let described = ciborium::from_reader(&section(HEADER_BYTES, durable_bytes)?[..]);
    let Described::<Durable> { engine: mut durable, weights } = described.map_err(|cause| {
        Error::input("engine.version", format!("this release cannot read the network in the engine: {cause}"))
            .help("upgrade tenon, or build the engine again from its model")
    })?;
    let disposable = ciborium::from_reader(&section(HEADER_BYTES + durable_bytes, disposable_bytes)?[..]).ok();

    let weights_start = (HEADER_BYTES + durable_bytes + disposable_bytes).next_multiple_of(WEIGHT_ALIGNMENT);
    for weight in weights {
        let value = durable.variants.get_mut(weight.variant).and_then(|own| own.graph.values.get_mut(weight.value.0));
        let value = value.ok_or_else(|| damaged("a weight has no tensor"))?;
        value.ty.check_limits()?;
        let data = section(weights_start.saturating_add(weight.offset), value.ty.bytes())?;
        value.constant = Some(Tensor::from_bytes(value.ty.dtype, &value.ty.shape, data)?);
    }
    check_variants(&durable.variants)?;
    let is_sound = |dla: &dla::Settings| dla.fallback.is_none_or(Device::can_host);
    if durable.dla.as_ref().map(is_sound) != (durable.device == Device::Dla).then_some(true) {
        return Err(damaged("its device and its DLA do not belong together"));
    }
    if durable.device.lacks().iter().any(|&precision| durable.layer_precisions.uses(precision, durable.precision)) {
        return Err(damaged("its device and its precision do not belong together"));
    }
    Ok((durable, disposable))
}

fn check_variants(variants: &[Variant]) -> Result<()> {
    let ports = |Variant { graph, .. }: &Variant| {
        let port = |name: &String, id: ValueId| (name.clone(), graph[id].ty.dtype);
        let inputs: Vec<_> = graph.inputs.iter().map(|&id| port(&graph[id].name, id)).collect();
        (inputs, Vec::from_iter(graph.results().map(|(_, output)| port(&output.name, output.value))))
    };
    let first = variants.first().ok_or_else(|| damaged("it holds no network"))?;
    if variants.len() > MAX_BATCH {
        return Err(damaged("it holds more shapes than any engine can"));
    }
    for variant in variants {
        verify(&variant.graph)?;
        Demand::check(&variant.graph)?;
        if ports(variant) != ports(first) || variant.padding.as_ref().is_some_and(|own| !own.suits(&variant.graph)) {
            return Err(damaged("its shapes do not belong together"));
        }
    }
    Ok(())
}

/// The magic, the file's length and the checksum keep their places in every version, so damage is told from novelty.
fn check_envelope(file: &[u8]) -> Result<[usize; 3]> {
    if !is_engine(file) {
        return Err(Error::input("engine.format", "this is not a tenon engine").help("make one with `tenon build`"));
    }
    if file.len() < HEADER_BYTES + CHECKSUM_BYTES {
        return Err(damaged(format!("it is truncated to {} bytes", file.len())));
    }
    let (numbers, _) = file[MAGIC.len()..HEADER_BYTES].as_chunks();
    let [version, length, durable, disposable] = [0, 1, 2, 3].map(|i| u64::from_le_bytes(numbers[i]) as usize);
    if file.len() != length {
        let fault = if file.len() < length { "truncated" } else { "too long" };
        return Err(damaged(format!("it is {fault}, with {} bytes instead of {length}", file.len())));
    }
    let (body, checksum) = file.split_at(length - CHECKSUM_BYTES);
    match xxh3_128(body).to_le_bytes() == checksum {
        true => Ok([version, durable, disposable]),
        false => Err(damaged("its checksum does not match")),
    }
}

fn damaged(cause: impl AsRef<str>) -> Error {
    Error::input("engine.damaged", format!("the engine is damaged: {}", cause.as_ref()))
        .help("copy it again, or build it again from its model")
}
