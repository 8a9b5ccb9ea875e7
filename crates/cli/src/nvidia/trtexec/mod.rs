//! `tenon trtexec`: builds or loads an engine, times it, and reports as NVIDIA's tool does.

mod building;
mod inference;
mod layers;
mod precisions;
mod profile;
mod source;
mod summary;
mod table;
mod tensors;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::time::Instant;

use serde_json::Value;
use tenon::Result;
use tenon_ir::file;

pub use table::TOOL;

use super::flags::{Given, refusal};
use super::log::{Log, Style, figure};
use super::recipe;
use super::shapes::{Wanted, leading_extent};
use super::tool::Era;
use crate::destination;
use inference::Inference;
use layers::LayerInfo;
use source::Source;

pub const OLDEST_NAME: &str = "giexec";

/// The flags that name a file to write.
const DESTINATIONS: [&str; 7] =
    ["saveEngine", "engine", "calibOut", "exportOutput", "exportTimes", "exportProfile", "exportLayerInfo"];

/// Old if any flag was gone by 6.0, or if a Caffe or UFF model comes with no flag from then on.
/// This looks only at the words, so that a command line which cannot be parsed has a style too.
pub fn style(program: &str, arguments: &[OsString]) -> Style {
    let flag = |word: &OsString| TOOL.find(word.to_str()?.strip_prefix("--")?.split('=').next()?);
    let flags: Vec<_> = arguments.iter().filter_map(flag).collect();
    let has_era = |era| flags.iter().any(|flag| flag.1 == era);
    let has_any = |names: &[&str]| flags.iter().any(|flag| names.contains(&flag.name()));
    if program == OLDEST_NAME || has_any(&["hostTime"]) {
        Style::Giexec
    } else if has_era(Era::Old) || (has_any(&["deploy", "uff"]) && !has_era(Era::Modern)) {
        Style::Plain
    } else {
        Style::Modern
    }
}

pub fn execute(given: &Given, log: &Log) -> Result<()> {
    log.info(&format!("This is tenon {}{}", env!("CARGO_PKG_VERSION"), tenon::dla::NOT_TENSORRT));
    if given.choice("sparsity", &[("disable", false), ("enable", false), ("force", true)])? == Some(true) {
        return Err(refusal("sparsity=force", "it would overwrite the weights, and tenon has no sparse kernels"));
    }
    recipe::check_gpu_number(given, "device", log)?;
    let is_standalone = given.has("buildDLAStandalone") && !given.has("loadEngine");
    let is_skipped = given.is_on("buildOnly")? | given.is_on("skipInference")? | is_standalone;
    let inference = (!is_skipped).then(|| Inference::read(given, log)).transpose()?;
    let (layer_info, wanted, start) = (LayerInfo::read(given)?, Wanted::read(given)?, Instant::now());

    // Every mistake in a file or a flag is reported before the long work.
    let (mut source, mut interface) = Source::read(given, &wanted, log)?;
    let mut sets = source.shapes();
    if interface.has_implicit_batch {
        // `--batch` defaults to 1, whatever the engine was built with.
        sets.sort_by_key(|set| leading_extent(set) != 1);
    }
    let shapes = wanted.choose(&sets)?;
    if is_standalone {
        let reason = "a loadable has the hardware's own layout, which is printed when it is saved";
        ["inputIOFormats", "outputIOFormats"].into_iter().for_each(|flag| given.ignore(flag, reason, log));
    } else {
        tensors::set_formats(given, &shapes, source.building(), &mut interface)?;
    }
    let lists_placement = source.dla().is_some() && given.is_on("reportCapabilityDLA")?;
    let reason = match (source.building(), is_skipped) {
        (None, false) => "the engine is built already, or a flag that this one needs is missing",
        (None, true) => "nothing is built, and nothing is run",
        (Some(_), true) => "nothing is run, or a flag that this one needs is missing",
        (Some(_), false) => "a flag that this one needs is missing",
    };
    given.ignore_unread(reason, log);
    let bindings = interface.bind(&shapes, source.dla())?;
    bindings.notice().into_iter().for_each(|notice| source.add_notice(notice));
    let data = inference.as_ref().map(|inference| inference.data(&bindings)).transpose()?;
    let (mut read, mut written) = source.files();
    read.extend(given.sources(&DESTINATIONS));
    written.extend(inference.iter().flat_map(|it| it.destinations(&bindings)).chain(layer_info.export.clone()));
    destination::check_all(&written, &read)?;
    written.iter().try_for_each(|path| destination::spare_models(path))?;

    let mut builder = interface.keep_in(recipe::usual_builder()?);
    if let Some(streams) = inference.as_ref().map(|inference| inference.pace.streams).filter(|&streams| streams > 1) {
        builder = builder.threads((std::thread::available_parallelism().map_or(1, usize::from) / streams).max(1));
    }
    let verb = if source.building().is_some() { "built" } else { "loaded" };
    let sample = || data.as_ref().map_or_else(|| bindings.random_inputs(), |data| data.inputs.clone());
    let engine = source.into_engine(builder, sample, log)?;
    recipe::describe(&engine, lists_placement, log);
    log.info(&format!("Engine {verb} in {} sec.", figure(start.elapsed().as_secs_f64())));
    if !is_standalone {
        tensors::describe(&bindings, log);
    }
    layer_info.report(&engine, &bindings, log)?;
    match inference.zip(data) {
        Some((inference, data)) => inference.run(&engine, &bindings, &data, &read, interface.has_implicit_batch, log),
        None => {
            log.info("Skipped inference");
            Ok(())
        }
    }
}

/// A JSON array with an item on each line, since some scripts read it so.
fn export_array(path: &Path, items: impl IntoIterator<Item = Value>) -> Result<()> {
    file::write_atomically(path, |out| {
        writeln!(out, "[")?;
        for (index, item) in items.into_iter().enumerate() {
            writeln!(out, "{} {item}", if index == 0 { ' ' } else { ',' })?;
        }
        writeln!(out, "]")
    })
}
