//! A builder's settings, in the words of the command line. New ones then need no new symbol.

use std::ffi::{c_char, c_void};
use std::str::FromStr;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned};
use tenon::dla::Hardware;
use tenon::int8::Scales;
use tenon::{Builder, Error, Progress, Result, TimingCache};

use crate::arguments::{Out, Text, c_string, create, required};
use crate::error::{Status, free, guard};

pub type Report = Option<unsafe extern "C" fn(*mut c_void, *const c_char, usize, usize)>;

type Apply = fn(Builder, Text) -> Result<Builder>;

pub const SETTINGS: &[(&str, Apply)] = &[
    ("calibration", |builder, value| Ok(builder.scales(Scales::load(value.path("value")?)?))),
    ("device", |builder, value| Ok(builder.device(named(value, "a device")?))),
    ("dla-core", |builder, value| Ok(builder.dla_core(number(value)?))),
    ("exact", |builder, value| Ok(builder.exact(switch(value)?))),
    ("fallback", |builder, value| Ok(builder.fallback(named(value, "a device")?))),
    ("fit", |builder, value| Ok(builder.fit(switch(value)?))),
    ("gpu-arch", |builder, value| Ok(builder.gpu_arch(value.get("value")?))),
    ("kernel-cache", |builder, value| Ok(builder.kernel_cache(value.path("value")?))),
    ("nvrtc", |builder, value| Ok(builder.nvrtc(value.path("value")?))),
    ("precision", |builder, value| Ok(builder.precision(named(value, "a precision")?))),
    ("self-test", |builder, value| Ok(builder.self_test(switch(value)?))),
    ("symmetric", |builder, value| Ok(builder.symmetric(switch(value)?))),
    ("target", |builder, value| Ok(builder.dla_target(value.get("value")?.parse::<Hardware>()?))),
    ("threads", |builder, value| Ok(builder.threads(number(value)?))),
    ("timing-cache", |builder, value| Ok(builder.timing_cache(TimingCache::load(value.path("value")?)?))),
    ("tune", |builder, value| Ok(builder.tune(switch(value)?))),
];

/// By the name that engine files hold, which is the command line's too.
fn named<T: DeserializeOwned>(value: Text, what: &str) -> Result<T> {
    let text = value.get("value")?;
    T::deserialize(StrDeserializer::<de::value::Error>::new(text))
        .map_err(|choices| Error::input("option", format!("`{text}` is not {what}")).help(choices.to_string()))
}

fn number(value: Text) -> Result<usize> {
    parsed(value, "a count", "write a whole number that is not negative")
}

fn switch(value: Text) -> Result<bool> {
    parsed(value, "a switch's position", "write `true` or `false`")
}

fn parsed<T: FromStr>(value: Text, what: &str, help: &str) -> Result<T> {
    let text = value.get("value")?;
    text.parse().map_err(|_| Error::input("option", format!("`{text}` is not {what}")).help(help))
}

fn unknown(setting: &str, known: &[&str]) -> Error {
    Error::input("option", format!("there is no setting `{setting}`")).help(format!("there are: {}", known.join(", ")))
}

fn change(builder: Option<&mut Builder>, changed: impl FnOnce(Builder) -> Result<Builder>) -> Result<()> {
    let builder = required(builder, "builder")?;
    *builder = changed(builder.clone())?;
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_builder_new(builder: Out<Option<Box<Builder>>>) -> Status {
    guard(|| create(builder, "builder", || Ok(Builder::new())))
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_builder_free(builder: Option<Box<Builder>>) {
    free(builder);
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_builder_set(builder: Option<&mut Builder>, setting: Text, value: Text) -> Status {
    guard(|| {
        change(builder, |builder| {
            let setting = setting.get("setting")?;
            match SETTINGS.iter().find(|(name, _)| *name == setting) {
                Some((_, apply)) => apply(builder, value),
                None => Err(unknown(setting, &Vec::from_iter(SETTINGS.iter().map(|(name, _)| *name)))),
            }
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_builder_set_layer(
    builder: Option<&mut Builder>,
    layers: Text,
    setting: Text,
    value: Text,
) -> Status {
    guard(|| {
        change(builder, |builder| match (layers.get("layers")?, setting.get("setting")?) {
            (layers, "device") => Ok(builder.layer_device(layers, named(value, "a device")?)),
            (layers, "precision") => Ok(builder.layer_precision(layers, named(value, "a precision")?)),
            (_, other) => Err(unknown(other, &["device", "precision"])),
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_builder_on_progress(
    builder: Option<&mut Builder>,
    report: Report,
    user: *mut c_void,
) -> Status {
    // A number may cross threads, and the header says that this one will.
    let user = user.expose_provenance();
    let forward = move |Progress { stage, done, total, .. }| {
        if let Some(report) = report {
            // SAFETY: the header asks for a function that any thread may call while the builder lives.
            unsafe { report(std::ptr::with_exposed_provenance_mut(user), c_string(stage).as_ptr(), done, total) };
        }
    };
    guard(|| change(builder, |builder| Ok(builder.on_progress(forward))))
}
