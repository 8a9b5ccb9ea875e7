//! The flags that make an engine from a model.

use std::path::PathBuf;

use tenon::int8::{Method, Scales};
use tenon::{Builder, Engine, Error, Network, Result, Tensor};
use tenon_runtime::MAX_BATCH;

use super::precisions;
use crate::nvidia::dla::{Core, Dla};
use crate::nvidia::flags::{Given, bad_value, choose, clash, refusal};
use crate::nvidia::interface::Interface;
use crate::nvidia::log::{Log, Style, failed_build};
use crate::nvidia::model::Model;
use crate::nvidia::recipe::Recipe;
use crate::nvidia::shapes::{Profile, Wanted, parse_shape};
use crate::{destination, placement};

/// The old tool reads this unasked.
const USUAL_CACHE: &str = "CalibrationTable";

pub struct Building {
    pub network: Network,
    pub recipe: Recipe,
    pub sources: Vec<PathBuf>,
    engine_file: Option<PathBuf>,
    cache_file: Option<PathBuf>,
    is_standalone: bool,
}

impl Building {
    /// `None` if no model is given.
    pub fn read(given: &Given, wanted: &Wanted, core: Option<Core>, log: &Log) -> Result<Option<(Self, Interface)>> {
        let mut models = ["onnx", "deploy", "uff"].into_iter().filter_map(|flag| Some((flag, given.path(flag)?)));
        let Some((format, path)) = models.next() else { return Ok(None) };
        if let Some((other, _)) = models.next() {
            return Err(clash(format, other));
        }
        let is_old = log.style != Style::Modern || format != "onnx";
        let mut recipe = precisions::read(given, log)?;
        recipe.dla = read_dla(given, core, if is_old { "xavier" } else { "orin" }, log)?;
        let model = read_model(given, format, path, wanted, recipe.dla.as_ref(), log)?;

        let (mut cache, mut cache_file) = (None::<PathBuf>, None);
        if recipe.uses_int8() {
            let usual = Some(PathBuf::from(USUAL_CACHE)).filter(|path| log.style != Style::Modern && path.is_file());
            (cache, cache_file) = (given.path("calib").or(usual), given.destination("calibOut"));
            let is_read =
                |path: &mut PathBuf| cache.as_ref().is_some_and(|cache| destination::is_same_place(cache, path));
            if cache_file.take_if(is_read).is_some() {
                given.ignore("calibOut", "that cache is read, and stays as it is; remove it to calibrate again", log);
            }
        } else {
            ["calib", "calibOut"].into_iter().for_each(|flag| given.ignore(flag, "`--int8` is not given", log));
        }
        cache.iter().for_each(|path| log.info(&format!("The INT8 scales are those of {}", path.display())));
        recipe.scales = cache.as_ref().map(Scales::load).transpose()?;

        let (engine_file, is_standalone) =
            (given.destination("saveEngine").or(given.destination("engine")), given.is_on("buildDLAStandalone")?);
        if is_standalone {
            check_standalone(recipe.dla.as_ref(), is_saved(given))?;
        }
        let sources = model.files()?.into_iter().chain(cache).collect();
        let network = model.load(log)?;
        recipe.forget_folded_layers(&network, log);
        let interface = Interface::of_model(&network, model.batches.is_some());
        Ok(Some((Self { network, recipe, sources, engine_file, cache_file, is_standalone }, interface)))
    }

    pub fn destinations(&self) -> Vec<PathBuf> {
        self.engine_file.iter().chain(&self.cache_file).cloned().collect()
    }

    pub fn invents_scales(&self) -> bool {
        self.recipe.uses_int8()
            && self.recipe.scales.is_none()
            && self.cache_file.is_none()
            && !self.network.is_quantised()
    }

    pub fn build(mut self, builder: Builder, sample: impl FnOnce() -> Vec<Tensor>, log: &Log) -> Result<Engine> {
        if self.cache_file.is_some() && self.recipe.scales.is_none() {
            log.warning("the scales come from this run's one input, which is random unless it was loaded; `tenon calibrate` takes real samples");
            let calibrate = || {
                let mut calibrator = builder.calibrator(&self.network)?;
                calibrator.add(&sample())?;
                calibrator.scales(Method::default())
            };
            self.recipe.scales = Some(calibrate().map_err(failed_build)?);
        }
        let engine = self.recipe.build(builder, &self.network, log)?;
        if let Some(path) = &self.engine_file {
            if self.is_standalone {
                engine.save_loadable(path)?;
                let loadables = engine.info().dla.iter().flat_map(|dla| &dla.loadables);
                loadables.for_each(|loadable| log.report(|report| placement::bindings(report, loadable)));
                log.info(&format!("Saved an NVDLA loadable to {}", path.display()));
            } else {
                engine.save(path)?;
                log.info(&format!("Saved the engine to {}; tenon can load it, and TensorRT cannot", path.display()));
            }
        }
        self.cache_file.iter().zip(&self.recipe.scales).try_for_each(|(path, scales)| scales.save(path))?;
        Ok(engine)
    }
}

fn is_saved(given: &Given) -> bool {
    given.has("saveEngine") || given.has("engine")
}

fn read_model(
    given: &Given,
    format: &str,
    path: PathBuf,
    wanted: &Wanted,
    dla: Option<&Dla>,
    log: &Log,
) -> Result<Model> {
    let mut model =
        Model { path, outputs: given.list("output"), profile: Profile::read(given, wanted)?, ..Model::default() };
    if format == "deploy" {
        model.weights = given.path("model");
    }
    if format == "uff" {
        model.is_nhwc = given.is_on("uffNHWC")?;
        for text in given.texts("uffInput") {
            let (name, shape) = text.split_once(',').ok_or_else(|| bad_value("uffInput", &text, "write NAME,C,H,W"))?;
            model.uff_inputs.push((name.into(), parse_shape("uffInput", shape, ',')?));
        }
    }
    let most = given.number("maxBatch", wanted.batch.unwrap_or(1)..=MAX_BATCH)?;
    let is_explicit = given.is_on("explicitBatch")? || format == "onnx" || !model.profile.is_empty();
    if is_explicit && wanted.batch.or(most).is_none() {
        return Ok(model);
    }
    let usual = wanted.batch.unwrap_or(1);
    model.batches = Some([usual, most.unwrap_or(usual)]);
    // Only a later run can ask for a smaller batch.
    model.prefers_range =
        dla.is_none_or(|dla| dla.target.board().is_none()) && is_saved(given) && !given.has("buildDLAStandalone");
    if let Some(most) = most.filter(|&most| most > usual && dla.is_some_and(|dla| dla.target.board().is_some())) {
        let only = wanted.batch.unwrap_or(most);
        log.warning(&format!("whatever `--maxBatch` says, an engine for this DLA takes one batch size, here {only}"));
        model.batches = Some([only; 2]);
    }
    Ok(model)
}

fn read_dla(given: &Given, core: Option<Core>, usual: &str, log: &Log) -> Result<Option<Dla>> {
    let pin = |(layer, device): (String, String)| {
        Ok((layer, choose("layerDeviceTypes", &device, &[("DLA", true), ("GPU", false)])?))
    };
    let mut pins = given.pairs("layerDeviceTypes")?.into_iter().map(pin).collect::<Result<Vec<_>>>()?;
    pins.sort_by_key(|(layer, _)| layer != "*");
    let mut dla = Dla::read(given, core, given.has("useDLA") || given.has("useDLACore"), usual, log)?;
    for (pool, size) in given.pairs("memPoolSize")? {
        let pools = [
            ("workspace", false),
            ("tacticSharedMem", false),
            ("dlaSRAM", true),
            ("dlaLocalDRAM", true),
            ("dlaGlobalDRAM", true),
        ];
        match (choose("memPoolSize", &pool, &pools)?, &mut dla) {
            (true, Some(dla)) => dla.set_pool(&pool, &size)?,
            _ => given.ignore("memPoolSize", &format!("this engine has no pool {pool}"), log),
        }
    }
    let Some(mut dla) = dla else {
        if pins.iter().any(|(_, is_on_dla)| *is_on_dla) {
            return Err(Error::input("usage", "`--layerDeviceTypes` names the DLA, but no core is given")
                .help("add `--useDLACore=0`"));
        }
        for flag in ["allowGPUFallback", "layerDeviceTypes", "adjustForDLA", "reportCapabilityDLA"] {
            given.ignore(flag, "no DLA core is given", log);
        }
        return Ok(None);
    };
    (dla.pins, dla.fits_first) = (pins, given.is_on("adjustForDLA")?);
    let needs_formats = log.style == Style::Modern && dla.target.board().is_some_and(|board| board.since(8, 2));
    if needs_formats && !dla.allows_fallback && !(given.has("inputIOFormats") && given.has("outputIOFormats")) {
        log.note("with no fallback, NVIDIA's trtexec also needs the DLA's formats in `--inputIOFormats` and `--outputIOFormats`; `tenon fit` prints them");
    }
    Ok(Some(dla))
}

fn check_standalone(dla: Option<&Dla>, is_saved: bool) -> Result<()> {
    if dla.is_some_and(|dla| dla.allows_fallback) {
        return Err(clash("buildDLAStandalone", "allowGPUFallback"));
    }
    if dla.is_none_or(|dla| dla.target.board().is_some()) {
        let reason =
            "tenon's loadables run only on open NVDLA hardware, and only NVIDIA's compiler can make one for a board";
        return Err(
            refusal("buildDLAStandalone", reason).help("add `--target=nvdla-full`, `nvdla-large` or `nvdla-small`")
        );
    }
    Error::all(
        (!is_saved).then(|| {
            Error::input("usage", "`--buildDLAStandalone` has nowhere to save").help("add `--saveEngine=FILE`")
        }),
    )
}
