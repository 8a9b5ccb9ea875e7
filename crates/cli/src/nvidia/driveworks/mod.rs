//! `tenon tensorRT_optimization`: builds, tests and saves an engine, with the flags of DriveWorks' optimiser.

mod table;
mod test_file;

use tenon::int8::Scales;
use tenon::{Error, Result};
use tenon_runtime::MAX_BATCH;

pub use table::TOOL;

use super::dla::{Core, Dla};
use super::flags::{Given, clash};
use super::interface::Interface;
use super::log::Log;
use super::model::Model;
use super::recipe::{self, Recipe};
use super::shapes::parse_shape;
use super::timing::{MAX_ITERATIONS, Pace, Trace};
use crate::destination;
use test_file::TestFile;

pub fn execute(given: &Given, log: &Log) -> Result<()> {
    log.info(&format!("This is tenon {}, and not DriveWorks", env!("CARGO_PKG_VERSION")));
    recipe::check_gpu_number(given, "cudaDevice", log)?;
    let (model, mut recipe) = (read_model(given, log)?, read_recipe(given, log)?);
    let cache = if recipe.int8 { given.path("calib") } else { None };
    let (out, test_path) = (
        if given.has("out") { given.destination("out") } else { Some("optimized.bin".into()) },
        given.path("testFile"),
    );
    let pace = Pace::counted(given.number("iterations", 0..=MAX_ITERATIONS)?.unwrap_or(10));
    given.ignore_unread("it is for another `--modelType`, or a flag that it needs is missing", log);

    destination::check_all(out.as_slice(), &[model.files()?, given.sources(&["out"])].concat())?;
    out.iter().try_for_each(|path| destination::spare_models(path))?;
    recipe.scales = cache.map(Scales::load).transpose()?;
    let network = model.load(log)?;
    let interface = Interface::of_model(&network, model.batches.is_some());
    let bindings = interface.bind(&network.shapes()[0], None)?;
    let tests = test_path.map(|path| TestFile::open(&path, &bindings)).transpose()?;

    let engine = recipe.build(interface.keep_in(recipe::usual_builder()?), &network, log)?;
    recipe::describe(&engine, false, log);
    bindings.list_samples(log);
    if pace.iterations > 0 {
        let trace = Trace::measure(&engine, &bindings.random_inputs(), &pace, log)?;
        log.info(&trace.average_line(&trace.runs, 99.0));
    }
    tests.iter().try_for_each(|tests| tests.run(&engine, &bindings, log))?;
    if let Some(out) = out {
        engine.save(&out)?;
        log.info(&format!("Saved the engine to {}; tenon can load it, and DriveWorks cannot", out.display()));
    }
    Ok(())
}

fn read_model(given: &Given, log: &Log) -> Result<Model> {
    let missing =
        |what: String| Error::input("usage", format!("{what} is missing")).help("see `tensorRT_optimization --help`");
    let flag = given.choice("modelType", &[("caffe", "prototxt"), ("uff", "uffFile"), ("onnx", "onnxFile")])?;
    let flag = flag.ok_or_else(|| missing("`--modelType`".into()))?;
    let path = given.path(flag).or_else(|| (flag == "onnxFile").then(|| given.path("onxxFile"))?);
    let mut model = Model { path: path.ok_or_else(|| missing(format!("`--{flag}`")))?, ..Model::default() };
    match flag {
        "prototxt" => (model.weights, model.outputs) = (given.path("caffemodel"), given.list("outputBlobs")),
        "uffFile" => (model.uff_inputs, model.outputs) = (read_inputs(given)?, given.list("outputBlobs")),
        _ => given.ignore("outputBlobs", "an ONNX model names its own outputs", log),
    }
    let (batch, is_explicit) = (given.number("batchSize", 1..=MAX_BATCH)?, given.is_on("explicitBatch")?);
    if batch.is_some() && is_explicit {
        given.ignore("explicitBatch", "`--batchSize` replaces the model's own batch", log);
    }
    model.batches = batch.or((!is_explicit && flag != "onnxFile").then_some(1)).map(|batch| [batch; 2]);
    Ok(model)
}

fn read_inputs(given: &Given) -> Result<Vec<(String, Vec<usize>)>> {
    let (names, shapes) = (given.list("inputBlobs"), given.list("inputDims"));
    if names.len() != shapes.len() {
        let message = format!("`--inputBlobs` lists {}, and `--inputDims` {}", names.len(), shapes.len());
        return Err(Error::input("usage", message)
            .help("give one shape for each input, as in `--inputBlobs=data --inputDims=3x480x640`"));
    }
    names.into_iter().zip(shapes).map(|(name, shape)| Ok((name, parse_shape("inputDims", &shape, 'x')?))).collect()
}

fn read_recipe(given: &Given, log: &Log) -> Result<Recipe> {
    let (is_safe, is_plain) = (given.is_on("useSafeDLA")?, given.is_on("useDLA")?);
    if is_safe && !is_plain {
        given.ignore("useDLA", "`--useSafeDLA` asks for the DLA", log);
    }
    let mut dla = Dla::read(given, (is_plain || is_safe).then_some(Core::FIRST), given.has("useDLA"), "xavier", log)?;
    if is_safe && dla.as_ref().is_some_and(|dla| dla.allows_fallback) {
        return Err(clash("useSafeDLA", "allowGPUFallback"));
    }
    if is_safe {
        log.note("`--useSafeDLA` only forbids fallback: nothing here is certified for safety, and inputs and outputs keep the model's formats");
    }
    dla.iter_mut().for_each(|dla| dla.fits_first = true);
    Ok(Recipe { fp16: given.is_on("half2")?, int8: given.is_on("int8")?, dla, ..Recipe::default() })
}
