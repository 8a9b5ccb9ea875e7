//! From the precisions that the flags permit, and the devices at hand, to an engine.

use tenon::int8::Scales;
use tenon::{Builder, DType, Device, Engine, Network, Precision, Result};

use super::dla::{self, Dla};
use super::flags::{Given, refusal};
use super::log::{Log, failed_build};
use crate::describe::Report;
use crate::open;
use crate::options::EngineOptions;

#[derive(Default)]
pub struct Recipe {
    pub fp16: bool,
    pub bf16: bool,
    pub int8: bool,
    /// Whether the model's own types decide instead.
    pub is_strongly_typed: bool,
    pub scales: Option<Scales>,
    /// Whether INT8 with no scales is allowed, which serves only for timing.
    pub may_invent_scales: bool,
    pub layer_precisions: Vec<(String, Precision)>,
    pub dla: Option<Dla>,
}

/// The settings that the environment gives.
pub fn usual_builder() -> Result<Builder> {
    Ok(EngineOptions::from_environment()?.cpu_builder())
}

/// tenon uses the first GPU that is visible, so another number must not pass where there is one.
pub fn check_gpu_number(given: &Given, flag: &'static str, log: &Log) -> Result<()> {
    match given.number(flag, 0..=u16::MAX)? {
        None | Some(0) => {}
        Some(number) if tenon_cuda::device_arch().is_ok() => {
            let help = format!("leave it out, and set CUDA_VISIBLE_DEVICES={number}");
            return Err(refusal(&format!("{flag}={number}"), "tenon uses the first GPU that is visible").help(help));
        }
        Some(_) => given.ignore(flag, "there is no GPU", log),
    }
    Ok(())
}

impl Recipe {
    /// The GPU or, with a word, the CPU in its place.
    fn host(&self, log: &Log) -> Device {
        let Err(absence) = tenon_cuda::device_arch() else { return Device::Cuda };
        let what = match &self.dla {
            None => "the engine is built for the CPU, and the times called GPU are the CPU's",
            Some(dla) if dla.allows_fallback || !dla.pins.is_empty() => "layers that miss the DLA run on the CPU",
            Some(_) => return Device::Cpu,
        };
        log.warning(&format!("no GPU can be used, so {what} ({})", absence.diagnostics()[0].message));
        Device::Cpu
    }

    /// Scripts list every layer of a file. Some, such as a Shape, are folded away here, and need no precision or device.
    pub fn forget_folded_layers(&mut self, network: &Network, log: &Log) {
        let graph = network.graph();
        let working: Vec<_> = graph.nodes.iter().flat_map(|node| graph.layer_names(node)).collect();
        let is_kept = |wanted: &str| {
            let is_meant = |name: &String| match wanted.split_once('*') {
                Some((start, end)) => name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
                None => name == wanted,
            };
            let is_folded = !working.iter().any(is_meant) && graph.source.layers.iter().any(|it| is_meant(&it.name));
            if is_folded {
                log.note(&format!(
                    "what is asked for `{wanted}` has no effect: it computes nothing when the engine runs"
                ));
            }
            !is_folded
        };
        self.layer_precisions.retain(|(layers, _)| is_kept(layers));
        self.dla.iter_mut().for_each(|dla| dla.pins.retain(|(layers, _)| is_kept(layers)));
    }

    pub fn uses_int8(&self) -> bool {
        self.int8 || self.layer_precisions.iter().any(|(_, own)| *own == Precision::Int8)
    }

    /// TensorRT chooses among the permitted precisions by timing. tenon takes the narrowest.
    fn precision(&self, network: &Network, device: Device, log: &Log) -> Precision {
        let bf16 = (self.bf16 && device == Device::Cpu).then_some(Precision::Bf16);
        if self.bf16 && bf16.is_none() {
            log.note(&format!("`--bf16` has no effect: tenon has no BF16 engines for the {device} device"));
        }
        let fp16 = self.fp16 || device == Device::Dla || (self.is_strongly_typed && is_written_in_fp16(network));
        let real = bf16.or(fp16.then_some(Precision::Fp16)).unwrap_or(Precision::Fp32);
        match (network.is_quantised(), device) {
            (true, Device::Dla) if self.int8 || self.is_strongly_typed => Precision::Int8,
            // The model's own Q/DQ layers say what is INT8, and this is the precision of the rest.
            (true, _) => real,
            (false, _) => {
                if self.int8 {
                    Precision::Int8
                } else {
                    real
                }
            }
        }
    }

    pub fn build(&self, builder: Builder, network: &Network, log: &Log) -> Result<Engine> {
        let host = self.host(log);
        let precision = self.precision(network, if self.dla.is_some() { Device::Dla } else { host }, log);
        let builder = builder.device(host).precision(precision).symmetric(true);
        let builder =
            self.scales.iter().cloned().fold(builder.placeholder_scales(self.may_invent_scales), Builder::scales);
        let builder =
            self.layer_precisions.iter().fold(builder, |builder, (layers, own)| builder.layer_precision(layers, *own));
        let build = |builder| open::showing_progress(builder).build(network);
        let Some(dla) = &self.dla else { return build(builder).map_err(failed_build) };

        let precision =
            if precision == Precision::Int8 { tenon::dla::Precision::Int8 } else { tenon::dla::Precision::Fp16 };
        let build_for_dla = || {
            dla.check_pools(network, precision, log)?;
            if dla.fits_first {
                dla.list_rewrites(network, precision, log)?;
            }
            build(dla.apply(builder, host)).map_err(|refusal| dla.suggest_fit(refusal, network, precision))
        };
        build_for_dla().map_err(failed_build)
    }
}

/// Whether every real tensor that a layer computes is FP16. Casts at the edges do not count.
fn is_written_in_fp16(network: &Network) -> bool {
    let layers = network.layers();
    let results =
        layers.iter().filter(|layer| !["Cast", "Constant"].contains(&layer.op.as_str())).flat_map(|it| &it.outputs);
    let mut real = results.map(|port| port.dtype).filter(|dtype| dtype.is_float()).peekable();
    real.peek().is_some() && real.all(|dtype| dtype == DType::F16)
}

/// Where and how an engine runs, and all that the library has to say of it.
pub fn describe(engine: &Engine, lists_placement: bool, log: &Log) {
    engine.notices().iter().for_each(|notice| log.notice(notice));
    engine.warnings().iter().for_each(|warning| log.warning(warning));
    log.report(|report| *report = Report::about(engine));
    engine.info().dla.iter().for_each(|dla| dla::explain(dla, lists_placement || log.is_verbose(), log));
    for step in &engine.info().steps {
        log.verbose(&format!("{}: {}", step.layers.join(" + "), crate::describe::kernel_text(step)));
    }
}
