//! The command that builds a part on the board.

use std::collections::HashSet;
use std::path::Path;

use tenon_dla::{Direction, Edge, Placement};
use tenon_dla_rules::{Binding, Finding, IoFormat, Pools, Precision, Target};
use tenon_ir::DType;

use super::Part;

fn needs_gpu(finding: &Finding) -> bool {
    matches!(finding.rule, "edge.reshape" | "edge.conversion")
}

/// What the user must do where no flag of the command can set the precision.
pub(super) fn typing_notice(target: Target, precision: Precision) -> Option<String> {
    let int8 = match precision {
        Precision::Int8 => "; this trtexec reads no calibration cache either, so that build will be in FP16, not INT8",
        _ => "",
    };
    target.since(11, 1).then(|| {
        format!("{target} is strongly typed, and what is written is FP32, which the DLA lacks: before you build, convert each file for the DLA to FP16, inputs and outputs too, for example with `convert_float_to_float16` of Python's onnxconverter-common{int8}")
    })
}

impl Part {
    /// The words of the `trtexec` command that builds this part from `file`, with the DLA's own formats at its edges.
    pub fn trtexec(&self, file: impl AsRef<Path>) -> Vec<String> {
        let (file, target) = (file.as_ref(), self.report.target);
        let mut words = vec!["trtexec".into(), format!("--onnx={}", file.display())];
        // From 11.1 on, a network's types are its file's, and no flag sets them.
        if !target.since(11, 1) {
            words.push("--fp16".into());
            if self.device == Placement::Dla && self.report.precision == Precision::Int8 {
                words.extend(["--int8".into(), format!("--calib={}", file.with_extension("cache").display())]);
            }
        }
        if self.device == Placement::Dla {
            words.push("--useDLACore=0".into());
            if target.since(6, 0) {
                words.push(format!("--inputIOFormats={}", self.formats(Direction::Input)));
                words.push(format!("--outputIOFormats={}", self.formats(Direction::Output)));
            }
            words.extend(pool_sizes(target.pools()).filter(|_| target.limits().has_pools));
            words.extend((!self.fallback_reasons().is_empty()).then(|| "--allowGPUFallback".into()));
        }
        let save = if target.since(5, 1) { "--saveEngine" } else { "--engine" };
        words.push(format!("{save}={}", file.with_extension("engine").display()));
        words
    }

    /// Why the command for a part on the DLA has `--allowGPUFallback`. Empty if it has not.
    pub fn fallback_reasons(&self) -> Vec<String> {
        let findings = self.report.all_findings().filter(|finding| needs_gpu(finding));
        let mut reasons: Vec<_> = findings.map(|finding| finding.message.clone()).collect();
        if !self.report.target.since(6, 0) {
            reasons
                .push("this trtexec cannot name the DLA's formats, so the GPU converts the inputs and outputs".into());
        }
        let mut seen = HashSet::new();
        reasons.retain(|reason| self.device == Placement::Dla && seen.insert(reason.clone()));
        reasons
    }

    fn formats(&self, direction: Direction) -> String {
        let ports = if direction == Direction::Input { &self.inputs } else { &self.outputs };
        let edges = self.report.edges.iter().filter(|edge| edge.direction == direction);
        let spell = |(edge, dtype): (&Edge, DType)| {
            let (ty, format) = match self.binding(edge) {
                Some(binding) => (binding.precision.to_string(), binding.format.name()),
                None => (trtexec_type(dtype).into(), "chw"),
            };
            if self.report.target.since(11, 3) { format.into() } else { format!("{ty}:{format}") }
        };
        edges.zip(ports.iter().map(|port| port.dtype)).map(spell).collect::<Vec<_>>().join(",")
    }

    /// A picture's own format, or else the native one. `None` if the GPU stands between the DLA and this tensor.
    fn binding<'a>(&self, edge: &'a Edge) -> Option<&'a Binding> {
        let is_at_edge =
            |layer: &tenon_ir::SourceLayer| layer.inputs.iter().chain(&layer.outputs).any(|it| it.name == edge.name);
        let mut layers = self.graph.source.layers.iter().zip(&self.report.layers);
        let is_converted = layers.any(|(layer, judged)| judged.findings.iter().any(needs_gpu) && is_at_edge(layer));
        let picture = edge.bindings.iter().find(|it| matches!(it.format, IoFormat::DlaHwc4 | IoFormat::Chw4));
        picture.or(edge.bindings.first()).filter(|_| !is_converted && !edge.findings.iter().any(needs_gpu))
    }
}

fn trtexec_type(dtype: DType) -> &'static str {
    match dtype {
        DType::F16 => "fp16",
        DType::I8 => "int8",
        DType::U8 => "uint8",
        _ if dtype.is_float() => "fp32",
        _ => "int32",
    }
}

fn pool_sizes(pools: Pools) -> Option<String> {
    let sizes = |pools: Pools| [pools.sram, pools.local_dram, pools.global_dram];
    let named = ["dlaSRAM", "dlaLocalDRAM", "dlaGlobalDRAM"].into_iter().zip(sizes(pools)).zip(sizes(Pools::default()));
    let changed = named.filter(|((_, bytes), usual)| bytes != usual);
    let changed: Vec<_> =
        changed.map(|((name, bytes), _)| format!("{name}:{}", bytes as f64 / f64::from(1 << 20))).collect();
    (!changed.is_empty()).then(|| format!("--memPoolSize={}", changed.join(",")))
}
