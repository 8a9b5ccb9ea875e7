//! Fits a network to a DLA, and proves the result on the very bytes that will be written.

mod answers;
mod findings;
mod scales;
mod trtexec;

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use tenon_dla::estimate::{Board, network_seconds};
use tenon_dla::fit::{Change, Piece, Rewrite, Search};
use tenon_dla::{Placement, Report};
use tenon_dla_rules::{Context, Finding, Precision, Target};
use tenon_formats::OnnxFile;
use tenon_ir::{Error, Graph, Result};
use tenon_runtime::Variant;

pub(crate) use scales::strip;

use crate::int8::Scales;
use crate::origin::in_file;
use crate::{Network, Port};

/// What [`Network::fit`] may do besides exact rewrites.
#[derive(Clone, Debug, Default)]
pub struct FitOptions {
    scales: Option<Scales>,
    split: bool,
    approximate: bool,
}

impl FitOptions {
    pub fn new() -> Self {
        Self::default()
    }

    /// INT8 scales to carry to the parts. A quantised model has its own.
    pub fn scales(self, scales: Scales) -> Self {
        Self { scales: Some(scales), ..self }
    }

    /// Allows several parts, so that layers which the DLA cannot have run between and around its own.
    pub fn split(self, split: bool) -> Self {
        Self { split, ..self }
    }

    /// Allows rewrites that change the values, for layers that no exact one cures.
    pub fn approximate(self, approximate: bool) -> Self {
        Self { approximate, ..self }
    }
}

/// The outcome of [`Network::fit`]. Its serialised form is the JSON of `tenon fit`. No part was tried on a board.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Fit {
    pub target: Target,
    pub precision: Precision,
    /// The whole network passes the check, as one part.
    pub fits: bool,
    pub rewrites: Vec<Rewrite>,
    /// The layers that stay off the DLA.
    pub remaining: Vec<Obstacle>,
    /// In running order. Each reads the network's inputs and the outputs of earlier parts, by name.
    /// Empty if the fitting could not be finished.
    #[serde(skip)]
    pub parts: Vec<Part>,
    /// Two for each multiply-add, and one for each tap of a pool or element of a function.
    pub operations: Change<u64>,
    /// Estimated for one run on the chip's usual module, with the layers that miss the DLA on the GPU.
    /// `None` if there are no parts.
    pub estimated_ms: Option<Change<f64>>,
    /// Of the multiply-adds of the model's convolutions and deconvolutions, the share that the parts put on the DLA.
    pub convolution_share: f64,
    /// The largest relative L2 error of an output, on the CPU engine with a seeded input. `None` if there are no parts.
    pub error: Option<f64>,
    /// Tensors that the model itself makes NaN or infinite on that input. `error` leaves those elements out.
    pub non_finite_tensors: Vec<String>,
    /// Tensors that the rewrites added, whose INT8 scales were estimated from their neighbours'.
    pub estimated_scales: Vec<String>,
    /// Tensors for which the parts' scales have none. TensorRT runs their layers in FP16, unless it fuses them away.
    pub unscaled_tensors: Vec<String>,
    /// What a user should be told.
    pub notices: Vec<String>,
    /// The files that it was made from.
    #[serde(skip)]
    sources: Vec<PathBuf>,
}

/// One of the model's layers that stays off the DLA.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Obstacle {
    pub name: String,
    /// In the spelling of the model's format.
    pub op: String,
    /// Their `cure` is `approximate` where [`FitOptions::approximate`] would help, and otherwise `none`.
    pub findings: Vec<Finding>,
}

/// One ONNX file.
#[derive(Clone)]
#[non_exhaustive]
pub struct Part {
    /// `Dla`, or `Gpu` for a part that may run anywhere else.
    pub device: Placement,
    pub opset: u32,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// The check of this file.
    pub report: Report,
    /// For a DLA part of a quantised model, or if scales were given. They obey the DLA's sharing rules.
    pub scales: Option<Scales>,
    file: OnnxFile,
    /// As read back from the file, where that can be.
    pub(crate) graph: Graph,
}

impl fmt::Debug for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut part = f.debug_struct("Part");
        part.field("device", &self.device).field("inputs", &self.inputs).field("outputs", &self.outputs);
        part.finish_non_exhaustive()
    }
}

impl Part {
    fn new(piece: &Piece, cx: &Context, notices: &mut Vec<String>) -> Result<Self> {
        let file = OnnxFile::preferring(&piece.graph, cx.limits.opset)?;
        let graph = match file.read() {
            // A part for the GPU is for another runtime, so tenon need not be able to read it.
            Err(error) if !piece.is_for_dla => {
                let layer = error.diagnostics()[0].layer.as_deref().unwrap_or_default();
                notices.push(format!("tenon cannot itself run the file that holds `{layer}`, so that part was proved before it was written; ONNX Runtime can run it"));
                piece.graph.clone()
            }
            read => read?,
        };
        let report = tenon_dla::check(&graph, cx.target, cx.precision);
        let device = if piece.is_for_dla { Placement::Dla } else { Placement::Gpu };
        let (inputs, outputs) = (Port::inputs(&graph), Port::outputs(&graph));
        Ok(Self { device, opset: file.opset, inputs, outputs, report, scales: None, file, graph })
    }

    /// The part as a network, to build, check or compare without saving it first.
    pub fn network(&self) -> Network {
        Network {
            variants: vec![Variant::new(self.graph.clone())],
            path: PathBuf::new(),
            files: Vec::new(),
            declared_inputs: Vec::new(),
        }
    }

    fn is_refused(&self) -> bool {
        self.device == Placement::Dla && !self.report.fits
    }

    fn milliseconds(&self) -> Result<f64> {
        Ok(match self.device {
            Placement::Dla => network_seconds(&self.report) * 1e3,
            _ => self.report.estimate(Board::usual(self.report.target.chip()))?.gpu.latency_ms,
        })
    }
}

impl Fit {
    /// Where [`Self::save`] puts each part: one at `path`, and several at names such as `NAME.2.gpu.onnx` beside it.
    pub fn paths(&self, path: impl AsRef<Path>) -> Vec<PathBuf> {
        let numbered = |(index, part): (usize, &Part)| match self.parts.len() {
            1 => path.as_ref().into(),
            _ => path.as_ref().with_extension(format!("{}.{}.onnx", index + 1, part.device)),
        };
        self.parts.iter().enumerate().map(numbered).collect()
    }

    /// Adds a file that [`Self::save`] must not replace, such as the cache that the scales were read from.
    pub fn protect(&mut self, path: impl AsRef<Path>) {
        self.sources.extend(std::path::absolute(path));
    }

    /// Writes the parts, and beside each its scales as `NAME.cache`. It fails, and writes nothing, if there are no parts,
    /// or if it would replace the model, its weights or a file given to [`Self::protect`].
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        if self.parts.is_empty() {
            return Err(Error::input("fit.unfinished", "the network does not fit, so there is nothing to write")
                .help("see the layers that remain, or allow a split"));
        }
        for (part, path) in self.parts.iter().zip(self.paths(&path)) {
            let cache = part.scales.as_ref().map(|_| path.with_extension("cache"));
            let refuse = |path: &Path, cause: &str| {
                Err(Error::input("file.write", format!("cannot be written: {cause}"))
                    .file(path)
                    .help("choose another name"))
            };
            if cache.as_ref() == Some(&path) {
                return refuse(&path, "the model and its scales would go to this one file");
            }
            if let Some(source) = cache.iter().chain([&path]).find(|path| self.was_made_from(path)) {
                return refuse(source, "the fit was made from that file");
            }
        }
        self.parts.iter().zip(self.paths(path)).try_for_each(|(part, path)| {
            part.file.save(&path)?;
            part.scales.iter().try_for_each(|scales| scales.save(path.with_extension("cache")))
        })
    }

    fn was_made_from(&self, path: &Path) -> bool {
        let Ok(target) = path.canonicalize() else { return false };
        self.sources.iter().any(|source| source.canonicalize().is_ok_and(|source| source == target))
    }
}

impl Network {
    /// Rewrites the network until the DLA takes it, with the same inputs, outputs and answers.
    ///
    /// Each rewrite is compared with what it replaces on the reference, and the parts with this network on the CPU.
    /// A difference is an error of kind [`crate::ErrorKind::Mismatch`]. A network that cannot fit is not an error.
    ///
    /// ```
    /// use tenon::Network;
    /// use tenon::dla::{FitOptions, Precision};
    ///
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/road/road.onnx");
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("road_dla.onnx");
    /// let fit = Network::load(model)?.fit("xavier@7.1".parse()?, Precision::Fp16, FitOptions::new())?;
    /// assert!(fit.fits);
    /// fit.save(&path)?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn fit(&self, target: Target, precision: Precision, options: FitOptions) -> Result<Fit> {
        if self.shapes().len() > 1 {
            return Err(Error::input("input.shape", "several shapes were given, but the DLA takes only one")
                .help("fit the model once for each shape"));
        }
        let (cx, mut options) = (Context::new(target, precision), options);
        let attempt = || {
            let (network, scales) = scales::unquantised(self, options.scales.take(), cx.limits.opset)?;
            let mut fit = fit(&network, &cx, options)?;
            scales.iter().try_for_each(|scales| scales::carry(&mut fit, &network, scales))?;
            let external = self.files.first().and_then(|model| tenon_formats::external_files(model).ok());
            fit.sources = [self.files.clone(), external.unwrap_or_default()].concat();
            if self.is_quantised() {
                fit.notices.push(
                    "the model's Q/DQ layers were turned into scales; the proof is against the model without them, so use the file in INT8 with its cache"
                        .into(),
                );
            }
            Ok(fit)
        };
        attempt().map_err(|error: Error| in_file(error, &self.path))
    }
}

fn fit(network: &Network, cx: &Context, options: FitOptions) -> Result<Fit> {
    let (target, precision) = (cx.target, cx.precision);
    let before = network.check(target, precision)?;
    let search = Search::new(network.graph(), cx.clone(), options.approximate);
    let mut plan = search.whole()?;
    let mut remaining = findings::uncured(&before, &plan, &search.approximable());
    let mut notices = network.notices().to_vec();

    let mut parts = if remaining.is_empty() { vec![Part::new(&plan.pieces[0], cx, &mut notices)?] } else { Vec::new() };
    let fits = parts.iter().any(|whole| whole.report.fits);
    let mut add_refused = |parts: &[Part]| {
        for obstacle in parts.iter().filter(|it| it.is_refused()).flat_map(|it| findings::refused(&before, &it.report))
        {
            if remaining.iter().all(|known| known.name != obstacle.name) {
                remaining.push(obstacle);
            }
        }
    };
    add_refused(&parts);
    if !fits && options.split {
        plan = search.split()?;
        parts = plan.pieces.iter().map(|piece| Part::new(piece, cx, &mut notices)).collect::<Result<_>>()?;
        add_refused(&parts);
    }
    if parts.iter().any(Part::is_refused) || parts.iter().all(|part| part.device != Placement::Dla) {
        parts.clear();
    }
    let rewrites = findings::with_rules(search.prove(&plan)?, &before, &remaining, &plan);

    let after = parts.iter().map(Part::milliseconds).sum::<Result<_>>()?;
    let estimated_ms = (!parts.is_empty()).then(|| Change { before: network_seconds(&before) * 1e3, after });
    let too_new = parts.iter().enumerate().filter(|(_, part)| part.opset > cx.limits.opset);
    notices.extend(too_new.map(|(index, part)| {
        let (number, opset, most) = (index + 1, part.opset, cx.limits.opset);
        format!("part {number} needs opset {opset}, but this TensorRT parses only {most}; run it with another runtime")
    }));
    let is_exact = rewrites.iter().all(|rewrite| rewrite.exact);
    let compare = || answers::compare(network, &plan, &parts, is_exact, &mut notices);
    let (error, non_finite_tensors) = (!parts.is_empty()).then(compare).transpose()?.unzip();
    if !parts.is_empty() {
        notices.extend(plan.beyond_fp16.iter().map(|layer| {
            format!("the rewrite of `{layer}` needs constants outside FP16's normal range (6.1e-5 to 65504), so it may lose accuracy or overflow on the DLA; rescale that layer in the model")
        }));
        notices.extend(trtexec::typing_notice(target, precision));
    }
    let (operations, convolution_share) =
        (plan.operations, if parts.is_empty() { 0.0 } else { plan.convolution_share });
    Ok(Fit {
        target,
        precision,
        fits,
        rewrites,
        remaining,
        parts,
        operations,
        estimated_ms,
        convolution_share,
        error,
        non_finite_tensors: non_finite_tensors.unwrap_or_default(),
        estimated_scales: Vec::new(),
        unscaled_tensors: Vec::new(),
        notices,
        sources: Vec::new(),
    })
}
