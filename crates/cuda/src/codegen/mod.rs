//! Turns a step into CUDA source, launch dimensions and packed constants. Only numbers enter the source, never names.

pub(crate) mod attention;
mod bottleneck;
pub(crate) mod custom;
mod lines;
mod patch;
mod pixels;
mod product;
mod source;
mod stream;
mod strided;
mod tiling;

use half::f16;
use tenon_ir::{DType, Result};
use tenon_runtime::{Precision, Step, Tactic, View, Work};

use crate::arch::Arch;
use crate::driver::{Dimensions, Gather};
use attention::Team;
use bottleneck::{Bottleneck, Slabs};
use patch::Patching;
use pixels::Strip;
use product::Product;
use stream::Streaming;
use tiling::{Core, Tiling};

/// So much stays in an H100's second-level cache.
const CACHED_BYTES: f64 = (32 << 20) as f64;

pub(crate) struct Launch<'a> {
    pub source: String,
    pub size: Dimensions,
    /// If blocks stay for many tiles, there need be only one on each multiprocessor, but in whole teams of this many.
    pub staying_in_teams_of: Option<usize>,
    /// If the copy engine fetches the first input.
    pub gather: Option<Gather>,
    /// Called only when the engine is loaded.
    pub constants: Box<dyn Fn() -> Vec<u8> + Send + Sync + 'a>,
}

impl<'a> Launch<'a> {
    fn new(source: String, blocks: usize, threads: usize) -> Self {
        let size = Dimensions { blocks, threads, shared_bytes: 0 };
        Self { source, size, staying_in_teams_of: None, gather: None, constants: Box::new(Vec::new) }
    }

    fn with_constants(self, pack: impl Fn() -> Vec<u8> + Send + Sync + 'a) -> Self {
        Self { constants: Box::new(pack), ..self }
    }

    pub fn source_hash(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(self.source.as_bytes())
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Choice {
    Tiled(Tiling),
    Patched(Patching),
    Streamed(Streaming),
    /// For a depthwise convolution that is joined to its pointwise neighbours.
    Bottleneck(Slabs),
    /// For depthwise convolution and pooling.
    Strip(Strip),
    Attending(Team),
    /// A normalisation with one warp for each line.
    Warp,
    /// The one kernel that is made for this kind of step.
    Special,
}

/// The best comes first.
pub(crate) fn choices(arch: Arch, step: &Step) -> Vec<Choice> {
    match &step.work {
        Work::Conv(conv) if !conv.is_depthwise() || !step.parts.is_empty() => {
            estimates(arch, step).into_iter().map(|(_, choice)| choice).collect()
        }
        Work::Conv(_) | Work::Pool(_) => Strip::ranked(arch, step).into_iter().map(Choice::Strip).collect(),
        Work::Attention { .. } => Team::ranked(arch, step).into_iter().map(Choice::Attending).collect(),
        &Work::Normalize { axis, .. } if strided::fits_warp(step, axis) => vec![Choice::Warp, Choice::Special],
        _ => vec![Choice::Special],
    }
}

/// The ways to run a step on tensor cores, each with its time in cycles, the quickest first.
fn estimates(arch: Arch, step: &Step) -> Vec<(f64, Choice)> {
    let mut all = Vec::new();
    if let Some(layers) = &Bottleneck::new(arch, step) {
        all.extend(Slabs::all(layers).into_iter().map(|way| (way.cycles(layers), Choice::Bottleneck(way))));
    } else if let Work::Conv(conv) = &step.work
        && !conv.is_depthwise()
        && let product = &Product::new(arch, step, conv)
        && (step.parts.is_empty() || product.can_pool())
    {
        all.extend(Tiling::all(product).into_iter().map(|way| (way.cycles(product), Choice::Tiled(way))));
        all.extend(Patching::all(product).into_iter().map(|way| (way.cycles(product), Choice::Patched(way))));
        all.extend(Streaming::all(product).into_iter().map(|way| (way.cycles(product), Choice::Streamed(way))));
    }
    all.sort_by(|a, b| a.0.total_cmp(&b.0));
    all
}

/// Whether a step has a kernel that should be quicker than those of its parts together, by more than a near tie.
pub(crate) fn gains_by_joining(arch: Arch, step: &Step) -> bool {
    let quickest = |step| estimates(arch, step).first().map(|(cycles, _)| *cycles);
    let alone = |part| quickest(part).unwrap_or_else(|| pixels::window_cycles(part));
    quickest(step).is_some_and(|joined| joined < 0.98 * step.parts.iter().map(alone).sum::<f64>())
}

/// A larger step fills the GPU by itself, and its tensors would only stay longer in the arena. Two custom layers might
/// share a variable.
pub(crate) fn gains_by_overlapping(step: &Step) -> bool {
    !matches!(step.work, Work::Custom(_)) && step.views().map(bytes_of).sum::<f64>() <= CACHED_BYTES
}

impl Choice {
    /// Whether 32 bits can number its threads. A deconvolution has up to four times as many as it has results.
    pub fn can_number_threads(self, step: &Step) -> bool {
        let (Self::Strip(strip), Work::Conv(conv)) = (self, &step.work) else { return true };
        strip.threads(step, conv.phases[0].map(|axis| axis.positions), conv.phases.len()) <= u32::MAX as usize
    }

    pub fn tactic(self, step: &Step) -> Tactic {
        let (kind, bytes) = (step.kind(), if step.inputs[0].grid.is_some() { ".int8" } else { "" });
        let pooled = if step.parts.is_empty() { "" } else { ".pooled" };
        let (name, tensor_cores) = match self {
            Self::Bottleneck(way) => (format!("{kind}.bottleneck.{way}"), true),
            Self::Tiled(way) => (format!("{kind}{bytes}{pooled}.{way}"), way.core != Core::Fma),
            Self::Patched(way) => (format!("{kind}{bytes}{pooled}.wgmma.{way}"), true),
            Self::Streamed(way) => (format!("{kind}{bytes}{pooled}.wgmma.{way}"), true),
            Self::Strip(Strip { rows, channels }) => (format!("{}.{rows}x{channels}", step.special_name()), false),
            Self::Attending(team) => (format!("{kind}.{team}"), true),
            Self::Warp => (format!("{kind}.warp"), false),
            Self::Special => (step.special_name(), false),
        };
        Tactic { name, tensor_cores }
    }
}

pub(crate) fn launch(arch: Arch, step: &Step, choice: Choice) -> Result<Launch<'_>> {
    let source = source::Source::new(arch, step);
    Ok(match (&step.work, choice) {
        (Work::Custom(custom), _) => custom::launch(arch, custom)?,
        (_, Choice::Bottleneck(way)) => way.launch(Bottleneck::new(arch, step).expect("it had this choice")),
        (Work::Conv(conv), Choice::Tiled(way)) => way.launch(Product::new(arch, step, conv)),
        (Work::Conv(conv), Choice::Patched(way)) => way.launch(Product::new(arch, step, conv)),
        (Work::Conv(conv), Choice::Streamed(way)) => way.launch(Product::new(arch, step, conv)),
        (Work::Conv(conv), Choice::Strip(strip)) => pixels::depthwise(source, step, conv, strip),
        (Work::Pool(pool), Choice::Strip(strip)) => pixels::pool(source, step, pool, strip),
        (Work::Attention { scale }, Choice::Attending(team)) => team.launch(source, step, *scale),
        (&Work::Normalize { axis, epsilon, centre }, Choice::Warp) => {
            strided::normalize_in_warps(source, step, axis, epsilon, centre)
        }
        (Work::Conv(_) | Work::Pool(_) | Work::Attention { .. }, _) => {
            unreachable!("`choices` gives these steps no other")
        }
        (Work::Resize(resize), _) => pixels::resize(source, step, resize),
        (Work::Lrn(lrn), _) => pixels::lrn(source, step, lrn),
        (Work::MatMul, _) => strided::matmul(source, step),
        (Work::RoiAlign(align), _) => pixels::roi_align(source, step, align),
        (Work::Softmax { .. } | Work::Normalize { .. } | Work::Reduce(_), _) => strided::reduce(source, step),
        (Work::Copy | Work::Binary(_) | Work::Select | Work::Gather { .. }, _) => strided::map(source, step),
        (Work::CumulativeSum { axis } | Work::ArgSort { axis, .. }, _) => lines::launch(source, step, *axis),
        (Work::Scatter(_), _) => lines::launch(source, step, 0),
        (Work::Suppress(_), _) => lines::launch(source, step, 2),
    })
}

/// The views that a kernel is given, the output last. A step with fewer inputs repeats its last.
pub(crate) fn arguments(step: &Step) -> [&View; 4] {
    let input = |index: usize| &step.inputs[index.min(step.inputs.len() - 1)];
    [input(0), input(1), step.workspace.as_ref().unwrap_or(input(2)), &step.output]
}

fn bytes_of(view: &View) -> f64 {
    (view.elements() * view.dtype.size()) as f64
}

/// To move this many bytes.
fn memory_cycles(bytes: f64) -> f64 {
    bytes / if bytes > CACHED_BYTES { 1740.0 } else { 3250.0 }
}

fn weight_dtype(step: &Step) -> DType {
    match &step.work {
        _ if step.inputs[0].grid.is_some() => DType::I8,
        Work::Conv(conv) if conv.precision == Precision::Fp16 => DType::F16,
        _ => DType::F32,
    }
}

/// Writes weight `index` of an array of `i8`, `f16` or `f32`.
#[inline]
fn put_weight(bytes: &mut [u8], dtype: DType, index: usize, weight: f32) {
    match dtype {
        DType::I8 => bytes[index] = weight as i8 as u8,
        DType::F16 => bytes[2 * index..][..2].copy_from_slice(&f16::from_f32(weight).to_le_bytes()),
        _ => bytes[4 * index..][..4].copy_from_slice(&weight.to_le_bytes()),
    }
}
