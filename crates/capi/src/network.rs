//! Reading a model.

use std::ffi::{c_char, c_void};

use serde_json::json;
use tenon::{Layer, LoadOptions, Network, Result};

use crate::arguments::{Out, Text, array, copied, create, create_json, required};
use crate::error::{Status, free, guard};
use crate::tensor::Shape;
use crate::workers::with_workers;

fn change(options: Option<&mut LoadOptions>, changed: impl FnOnce(LoadOptions) -> Result<LoadOptions>) -> Result<()> {
    let options = required(options, "options")?;
    *options = changed(options.clone())?;
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_options_new(options: Out<Option<Box<LoadOptions>>>) -> Status {
    guard(|| create(options, "options", || Ok(LoadOptions::new())))
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_options_free(options: Option<Box<LoadOptions>>) {
    free(options);
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_options_shape(options: Option<&mut LoadOptions>, input: Text, shape: Option<&Shape>) -> Status {
    guard(|| change(options, |it| Ok(it.shape(input.optional("input")?, required(shape, "shape")?.get()?))))
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_options_batch(
    options: Option<&mut LoadOptions>,
    least: usize,
    usual: usize,
    most: usize,
) -> Status {
    guard(|| change(options, |it| Ok(it.batch_range(least, usual, most))))
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_options_output(options: Option<&mut LoadOptions>, name: Text) -> Status {
    guard(|| change(options, |it| Ok(it.output(name.get("name")?))))
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_options_weights(options: Option<&mut LoadOptions>, path: Text) -> Status {
    guard(|| change(options, |it| Ok(it.weights(path.path("path")?))))
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_options_random_weights(options: Option<&mut LoadOptions>) -> Status {
    guard(|| change(options, |it| Ok(it.random_weights(true))))
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_network_load(
    path: Text,
    options: Option<&LoadOptions>,
    network: Out<Option<Box<Network>>>,
) -> Status {
    guard(|| {
        create(network, "network", || {
            let path = path.path("path")?;
            with_workers(|| Network::load_with(path, options.unwrap_or(&LoadOptions::new())))
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_network_load_bytes(
    data: *const c_void,
    bytes: usize,
    options: Option<&LoadOptions>,
    network: Out<Option<Box<Network>>>,
) -> Status {
    guard(|| {
        create(network, "network", || {
            // SAFETY: the header asks for that many bytes.
            let contents = copied(unsafe { array(data.cast(), bytes, "data") }?)?;
            with_workers(|| Network::from_bytes(contents, options.unwrap_or(&LoadOptions::new())))
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_network_free(network: Option<Box<Network>>) {
    free(network);
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_network_describe(network: Option<&Network>, json: Out<*mut c_char>) -> Status {
    guard(|| {
        create_json(json, || {
            let network = required(network, "network")?;
            let layer = |layer: Layer| json!({"name": layer.name, "op": layer.op, "outputs": layer.outputs});
            Ok(json!({
                "inputs": network.inputs(),
                "outputs": network.outputs(),
                "layers": Vec::from_iter(network.layers().into_iter().map(layer)),
                "notices": network.notices(),
            }))
        })
    })
}
