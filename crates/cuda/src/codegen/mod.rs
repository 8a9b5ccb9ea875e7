//! Turns a step into CUDA source, launch dimensions and packed constants. Only numbers enter the source, never names.

mod conv;
pub(crate) mod custom;
mod lines;
mod pixels;
mod source;
mod strided;
mod tiling;

use half::f16;
use tenon_ir::{DType, Result};
use tenon_runtime::{Step, Tactic, View, Work};

use crate::arch::Arch;
use crate::driver::Dimensions;
use tiling::{Core, Tiling};

pub(crate) struct Launch<'a> {
    pub source: String,
    pub size: Dimensions,
    /// Called only when the engine is loaded.
    pub constants: Box<dyn Fn() -> Vec<u8> + Send + Sync + 'a>,
}

impl<'a> Launch<'a> {
    fn new(source: String, blocks: usize, threads: usize) -> Self {
        Self { source, size: Dimensions { blocks, threads, shared_bytes: 0 }, constants: Box::new(Vec::new) }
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
    /// The one kernel that is made for this kind of step.
    Special,
}

/// The best comes first.
pub(crate) fn choices(arch: Arch, step: &Step) -> Vec<Choice> {
    match &step.work {
        Work::Conv(conv) if !conv.is_depthwise() => {
            Tiling::ranked(arch, step, conv).into_iter().map(Choice::Tiled).collect()
        }
        _ => vec![Choice::Special],
    }
}

impl Choice {
    pub fn tactic(self, step: &Step) -> Tactic {
        let name = match self {
            Self::Tiled(tiling) => format!("{}.{tiling}", step.kind()),
            Self::Special => step.special_name(),
        };
        Tactic { name, tensor_cores: matches!(self, Self::Tiled(tiling) if tiling.core != Core::Fma) }
    }
}

pub(crate) fn launch(arch: Arch, step: &Step, choice: Choice) -> Result<Launch<'_>> {
    let source = source::Source::new(arch, step);
    Ok(match (&step.work, choice) {
        (Work::Custom(custom), _) => custom::launch(arch, custom)?,
        (Work::Conv(conv), Choice::Tiled(tiling)) => conv::launch(source, arch, step, conv, tiling),
        (Work::Conv(conv), Choice::Special) => pixels::depthwise(source, step, conv),
        (Work::Pool(pool), _) => pixels::pool(source, step, pool),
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

fn weight_dtype(step: &Step) -> DType {
    if step.inputs[0].grid.is_some() { DType::I8 } else { step.inputs[0].dtype }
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
