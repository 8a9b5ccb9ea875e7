//! A builder's settings, in the words of the command line. New ones then need no new symbol.

use std::ffi::{c_char, c_void};
use std::path::PathBuf;
use std::str::FromStr;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned};
use tenon::dla::Hardware;
use tenon::int8::Scales;
use tenon::{Device, Error, Precision, Progress, Result, TimingCache};

use crate::arguments::{Out, Text, c_string, create, required};
use crate::error::{Status, free, guard};

pub type Report = Option<unsafe extern "C" fn(*mut c_void, *const c_char, usize, usize)>;

/// The settings that imply another, or can be turned off again, are kept apart, so that their order does not matter.
#[derive(Clone, Default)]
pub struct Builder {
    rest: tenon::Builder,
    device: Option<Device>,
    precision: Option<Precision>,
    target: Option<Hardware>,
    scales: Option<Scales>,
    fallback: Option<Device>,
    kernel_cache: Option<PathBuf>,
}

impl Builder {
    pub fn resolve(&self) -> tenon::Builder {
        let Self { rest, device, precision, target, scales, fallback, kernel_cache } = self.clone();
        let builder = rest.device(device.or(target.map(|_| Device::Dla)).unwrap_or_default());
        let precision = precision.or(scales.as_ref().map(|_| Precision::Int8));
        let builder = precision.into_iter().fold(builder, tenon::Builder::precision);
        let builder = target.into_iter().fold(builder, tenon::Builder::dla_target);
        let builder = scales.into_iter().fold(builder, tenon::Builder::scales);
        let builder = fallback.into_iter().fold(builder, tenon::Builder::fallback);
        kernel_cache.into_iter().fold(builder, tenon::Builder::kernel_cache)
    }

    fn with<T>(self, set: impl FnOnce(tenon::Builder, T) -> tenon::Builder, value: T) -> Result<Self> {
        Ok(Self { rest: set(self.rest, value), ..self })
    }
}

type Apply = fn(Builder, Text) -> Result<Builder>;

pub const SETTINGS: &[(&str, Apply)] = &[
    ("calibration", |builder, value| Ok(Builder { scales: Some(Scales::load(value.path("value")?)?), ..builder })),
    ("device", |builder, value| Ok(Builder { device: Some(named(value, "a device")?), ..builder })),
    ("dla-core", |builder, value| builder.with(tenon::Builder::dla_core, number(value)?)),
    ("exact", |builder, value| builder.with(tenon::Builder::exact, switch(value)?)),
    ("fallback", |builder, value| {
        let fallback = (value.get("value")? != "none").then(|| named(value, "a device")).transpose()?;
        Ok(Builder { fallback, ..builder })
    }),
    ("fit", |builder, value| builder.with(tenon::Builder::fit, switch(value)?)),
    ("gpu-arch", |builder, value| builder.with(tenon::Builder::gpu_arch, value.get("value")?)),
    ("kernel-cache", |builder, value| {
        let kernel_cache = Some(PathBuf::from(value.path("value")?)).filter(|folder| folder != "off");
        Ok(Builder { kernel_cache, ..builder })
    }),
    ("nvrtc", |builder, value| builder.with(tenon::Builder::nvrtc, value.path("value")?)),
    ("precision", |builder, value| Ok(Builder { precision: Some(named(value, "a precision")?), ..builder })),
    ("self-test", |builder, value| builder.with(tenon::Builder::self_test, switch(value)?)),
    ("symmetric", |builder, value| builder.with(tenon::Builder::symmetric, switch(value)?)),
    ("target", |builder, value| Ok(Builder { target: Some(value.get("value")?.parse()?), ..builder })),
    ("threads", |builder, value| builder.with(tenon::Builder::threads, number(value)?)),
    ("timing-cache", |builder, value| {
        builder.with(tenon::Builder::timing_cache, TimingCache::load(value.path("value")?)?)
    }),
    ("tune", |builder, value| builder.with(tenon::Builder::tune, switch(value)?)),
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
    guard(|| create(builder, "builder", || Ok(Builder::default())))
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
            (layers, "device") => builder.with(|it, own| it.layer_device(layers, own), named(value, "a device")?),
            (layers, "precision") => {
                builder.with(|it, own| it.layer_precision(layers, own), named(value, "a precision")?)
            }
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
    guard(|| change(builder, |builder| builder.with(tenon::Builder::on_progress, forward)))
}
