//! The files that each release stored open in this one, and give the answers that they gave then.

mod answers;
mod coverage;
pub mod networks;
mod writing;

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use tenon::dla::Hardware;
use tenon::int8::Scales;
use tenon::nvdla::Loadable;
use tenon::{Builder, Device, Engine, EngineInfo, InstructionSet, Network, Precision, TimingCache};
use tenon_runtime::engine_file::{self, Disposable};
use xxhash_rust::xxh3::xxh3_128;

use crate::sandbox::Sandbox;
use crate::{devices, in_checkout, is_recording};
use answers::Answers;

/// The folder of each release. It first lets this release add its own files.
pub fn releases() -> Vec<PathBuf> {
    static WRITTEN: Once = Once::new();
    if is_recording() {
        WRITTEN.call_once(writing::write_missing);
    }
    let folders = fs::read_dir(in_checkout("tests/promises")).unwrap().map(|entry| entry.unwrap().path());
    folders.filter(|folder| folder.file_name().unwrap().to_str().unwrap().starts_with(char::is_numeric)).collect()
}

fn engines() -> Vec<PathBuf> {
    let files = releases().into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    let paths = files.map(|entry| entry.unwrap().path());
    let engines = Vec::from_iter(paths.filter(|path| path.extension().is_some_and(|it| it == "engine")));
    assert!(!engines.is_empty());
    engines
}

/// Where the durable and the disposable part lie.
fn parts(file: &[u8]) -> [Range<usize>; 2] {
    let [durable, disposable] = [24, 32].map(|at| u64::from_le_bytes(file[at..at + 8].try_into().unwrap()) as usize);
    [40..40 + durable, 40 + durable..40 + durable + disposable]
}

fn loader() -> Builder {
    Builder::new().threads(1).self_test(true).custom_layer(networks::CUSTOM, Arc::new(networks::ScaleAndSum))
}

/// With no GPU, the CPU runs the durable part of an engine for one.
fn load(mut file: Vec<u8>) -> tenon::Result<Engine> {
    let (mut durable, disposable) = engine_file::read(&file.clone().into())?;
    if durable.device == Device::Cuda
        && let Err(cause) = tenon_cuda::device_arch()
    {
        devices::skip("gpu", "running a stored engine on the GPU", &cause);
        (durable.device, file) = (Device::Cpu, Vec::new());
        engine_file::write(&mut file, &durable, &disposable.unwrap_or_else(Disposable::default)).unwrap();
    }
    loader().load_bytes(file)
}

#[track_caller]
fn load_and_check(file: Vec<u8>, path: &Path) -> Engine {
    let engine = load(file).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    Answers::of_engine(&engine).hold_to(path);
    engine
}

#[test]
fn every_engine_gives_its_answers_and_can_be_saved_again() {
    for path in engines() {
        let engine = load_and_check(fs::read(&path).unwrap(), &path);
        load_and_check(engine.to_bytes().unwrap(), &path);
    }
}

#[test]
fn an_engine_whose_plan_cannot_be_read_is_rebuilt() {
    let not_cbor = |part: &mut [u8]| part.fill(0xff);
    let other_fields = |part: &mut [u8]| {
        let key = part.windows(6).position(|bytes| bytes == b"\x65steps").unwrap();
        part[key + 1] = b'S';
    };
    let sandbox = Sandbox::new();
    for path in engines() {
        for spoil in [not_cbor, other_fields] {
            let mut file = fs::read(&path).unwrap();
            let ([_, disposable], end) = (parts(&file), file.len() - 16);
            spoil(&mut file[disposable]);
            let checksum = xxh3_128(&file[..end]).to_le_bytes();
            file[end..].copy_from_slice(&checksum);

            sandbox.write("spoilt.engine", &file);
            assert_eq!(EngineInfo::read(sandbox.path("spoilt.engine")).unwrap().release, "");
            let engine = load_and_check(file, &path);
            assert!(engine.notices().iter().any(|notice| notice.contains("rebuilt")), "{}", path.display());
            assert_eq!(engine.info().release, env!("CARGO_PKG_VERSION"));
        }
    }
}

#[test]
fn trtexec_keeps_the_formats_that_it_was_given() {
    for release in releases() {
        let sandbox = Sandbox::new();
        fs::copy(release.join("trtexec.engine"), sandbox.path("a.engine")).unwrap();
        sandbox.succeed("trtexec --loadEngine=a.engine --duration=0 --warmUp=0 --dumpRawBindingsToFile");
        // Three channels of FP16 are filled up to eight.
        assert_eq!(sandbox.read("x.input.1.3.8.8.fp16.raw").len(), 8 * 8 * 8 * 2);
    }
}

#[test]
fn every_loadable_gives_its_answers() {
    for path in releases().iter().map(|release| release.join("bare.nvdla")) {
        let builder = Builder::new().dla_target(Hardware::NvdlaFull).threads(1);
        Answers::of_loadable(&builder, &Loadable::load(&path).unwrap()).hold_to(&path);
    }
}

#[test]
fn every_calibration_cache_builds_the_engine_that_it_did() {
    for release in releases() {
        let network = Network::load(release.join("small.onnx")).unwrap();
        let [cache, table] = ["scales.cache", "scales.json"].map(|name| Scales::load(release.join(name)).unwrap());
        let (stored, _) = engine_file::read(&fs::read(release.join("int8.engine")).unwrap().into()).unwrap();
        assert_eq!([&cache, &table], [&Scales::from_iter(stored.scales); 2]);
        let engine = Builder::new().threads(1).precision(Precision::Int8).scales(cache).build(&network).unwrap();
        Answers::of_engine(&engine).hold_to(&release.join("int8.engine"));
    }
}

#[test]
fn every_timing_cache_is_kept_whole_and_its_problems_are_recognised() {
    for release in releases() {
        let (path, sandbox) = (release.join("timings.json"), Sandbox::new());
        let builder = Builder::new().threads(1).max_instruction_set(InstructionSet::Portable);
        let builder = builder.timing_cache(TimingCache::load(&path).unwrap());
        let engine = builder.build(&Network::load(release.join("small.onnx")).unwrap()).unwrap();
        Answers::of_engine(&engine).hold_to(&release.join("tuned.engine"));
        // Other kernels may have made a time useless, but the step must still be found.
        let notices = engine.notices();
        assert!(notices.iter().all(|notice| notice.contains("other kernels")), "{notices:?}");
        assert!(engine.info().tuned_steps + notices.len() > 0);

        engine.timing_cache().save(sandbox.path("again.json")).unwrap();
        let timings = |file: Vec<u8>| serde_json::from_slice::<serde_json::Value>(&file).unwrap()["timings"].take();
        assert_eq!(timings(sandbox.read("again.json")), timings(fs::read(path).unwrap()));
    }
}
