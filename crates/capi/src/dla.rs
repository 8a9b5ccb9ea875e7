//! Checking and fitting a network for a DLA. The documents have the fields of the commands'.

use std::ffi::{c_char, c_uint};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tenon::dla::{BASIS, Board, FitOptions, Part};
use tenon::int8::Scales;
use tenon::{Error, Network};
use tenon_formats::RANDOM_WEIGHTS_NOTICE;

use crate::arguments::{Out, Text, bad_argument, create_json, required};
use crate::builder::Builder;
use crate::error::{Status, guard};
use crate::workers::with_workers;

pub const FIT_SPLIT: c_uint = 1;
pub const FIT_APPROXIMATE: c_uint = 2;

#[unsafe(no_mangle)]
pub extern "C" fn tenon_network_check(
    network: Option<&Network>,
    target: Text,
    precision: Text,
    json: Out<*mut c_char>,
) -> Status {
    guard(|| {
        create_json(json, || {
            let network = required(network, "network")?;
            let (target, precision) = (target.get("target")?.parse()?, precision.get("precision")?.parse()?);
            if network.shapes().len() > 1 {
                return Err(Error::input("input.shape", "several shapes were given, but the DLA takes only one")
                    .help("check each shape in turn"));
            }
            let report = with_workers(|| network.check(target, precision))?;
            // No rule reads a weight.
            let mut notices =
                Vec::from_iter(network.notices().iter().filter(|it| *it != RANDOM_WEIGHTS_NOTICE).cloned());
            notices.extend(target.since(11, 1).then(|| {
                format!("{target} is strongly typed, so this holds only if the file itself is in {precision}")
            }));
            let mut document = json!(report);
            document["basis"] = json!(BASIS);
            document["notices"] = json!(notices);
            document["estimate"] = json!(report.estimate(Board::usual(target.chip()))?);
            Ok(document)
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_network_fit(
    network: Option<&Network>,
    target: Text,
    precision: Text,
    calibration_path: Text,
    flags: c_uint,
    onnx_path: Text,
    json: Out<*mut c_char>,
) -> Status {
    guard(|| {
        create_json(json, || {
            let (network, path) = (required(network, "network")?, onnx_path.optional_path("onnx_path")?);
            let (target, precision) = (target.get("target")?.parse()?, precision.get("precision")?.parse()?);
            if flags & !(FIT_SPLIT | FIT_APPROXIMATE) != 0 {
                return Err(bad_argument(format!("the flags {flags:#x} are not known")));
            }
            let cache = calibration_path.optional_path("calibration_path")?;
            let scales = cache.map(Scales::load).transpose()?;
            let options = FitOptions::new().split(flags & FIT_SPLIT != 0).approximate(flags & FIT_APPROXIMATE != 0);
            let options = scales.into_iter().fold(options, FitOptions::scales);
            let mut fit = with_workers(|| network.fit(target, precision, options))?;
            cache.iter().for_each(|cache| fit.protect(cache));
            let files = match path.filter(|_| !fit.parts.is_empty()) {
                Some(path) => fit.save(path).map(|()| fit.paths(path))?,
                None => Vec::new(),
            };
            let part = |(index, part)| describe_part(part, files.get(index).map(PathBuf::as_path));
            let mut document = json!(fit);
            document["basis"] = json!(BASIS);
            document["parts"] = fit.parts.iter().enumerate().map(part).collect();
            Ok(document)
        })
    })
}

fn describe_part(part: &Part, file: Option<&Path>) -> Value {
    let cache = file.filter(|_| part.scales.is_some()).map(|file| file.with_extension("cache"));
    json!({
        "file": file.map(Path::to_string_lossy),
        "cache": cache.as_deref().map(Path::to_string_lossy),
        "device": part.device,
        "opset": part.opset,
        "inputs": part.inputs,
        "outputs": part.outputs,
        "trtexec": file.map(|file| part.trtexec(file)),
        "fallback_reasons": part.fallback_reasons(),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_builder_dla_placement(
    builder: Option<&Builder>,
    network: Option<&Network>,
    json: Out<*mut c_char>,
) -> Status {
    guard(|| {
        create_json(json, || {
            let (builder, network) = (required(builder, "builder")?, required(network, "network")?);
            Ok(json!({"layers": with_workers(|| builder.resolve().dla_placement(network))?}))
        })
    })
}
