//! Building, saving and loading engines.

use std::ffi::{c_char, c_void};

use serde_json::{Value, json};
use tenon::dla::DlaInfo;
use tenon::{Engine, Network, ShapeSet};

use crate::arguments::{Out, Text, array, copied, create, create_json, required};
use crate::builder::Builder;
use crate::error::{Status, free, guard};
use crate::workers::with_workers;

#[unsafe(no_mangle)]
pub extern "C" fn tenon_engine_build(
    builder: Option<&Builder>,
    network: Option<&Network>,
    engine: Out<Option<Box<Engine>>>,
) -> Status {
    guard(|| {
        create(engine, "engine", || {
            let (builder, network) = (required(builder, "builder")?, required(network, "network")?);
            with_workers(|| builder.resolve().build(network))
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_engine_load(builder: Option<&Builder>, path: Text, engine: Out<Option<Box<Engine>>>) -> Status {
    guard(|| {
        create(engine, "engine", || {
            let path = path.path("path")?;
            with_workers(|| builder.map(Builder::resolve).unwrap_or_default().load(path))
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_engine_load_bytes(
    builder: Option<&Builder>,
    data: *const c_void,
    bytes: usize,
    engine: Out<Option<Box<Engine>>>,
) -> Status {
    guard(|| {
        create(engine, "engine", || {
            // SAFETY: the header asks for that many bytes.
            let contents = copied(unsafe { array(data.cast(), bytes, "data") }?)?;
            with_workers(|| builder.map(Builder::resolve).unwrap_or_default().load_bytes(contents))
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_engine_free(engine: Option<Box<Engine>>) {
    free(engine);
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_engine_save(engine: Option<&Engine>, path: Text) -> Status {
    guard(|| required(engine, "engine")?.save(path.path("path")?))
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_engine_save_timing_cache(engine: Option<&Engine>, path: Text) -> Status {
    guard(|| required(engine, "engine")?.timing_cache().save(path.path("path")?))
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_engine_describe(engine: Option<&Engine>, json: Out<*mut c_char>) -> Status {
    let shapes = |set: &ShapeSet| json!({"inputs": set.inputs, "outputs": set.outputs});
    guard(|| {
        create_json(json, || {
            let engine = required(engine, "engine")?;
            let info = engine.info();
            Ok(json!({
                "device": info.device,
                "precision": info.precision,
                "target": info.target,
                "inputs": info.inputs,
                "outputs": info.outputs,
                "shapes": Vec::from_iter(info.shapes.iter().map(shapes)),
                "weight_bytes": info.weight_bytes,
                "arena_bytes": info.arena_bytes,
                "notices": engine.notices(),
                "warnings": engine.warnings(),
                "dla": info.dla.as_ref().map(describe_dla),
            }))
        })
    })
}

fn describe_dla(DlaInfo { target, core, estimated_ms, layers, .. }: &DlaInfo) -> Value {
    json!({"core": core, "cores": target.cores(), "estimated_ms": estimated_ms, "layers": layers})
}
