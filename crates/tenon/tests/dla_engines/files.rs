//! Engine files, and bare loadables.

use std::fs;
use std::path::Path;

use tenon::{Builder, Device, Engine, EngineInfo, ErrorKind, LoadOptions, Network, Precision};
use tenon_reference::relative_error;
use tenon_runtime::engine_file::{self, Disposable};

use crate::devices::skip;
use crate::models::{Model, answer, blamed, dla, info, input, layers_on};

fn edit(path: &Path, change: impl FnOnce(&mut Disposable)) {
    let (durable, disposable) = engine_file::read(&fs::read(path).unwrap().into()).unwrap();
    let (mut disposable, mut bytes) = (disposable.unwrap(), Vec::new());
    change(&mut disposable);
    engine_file::write(&mut bytes, &durable, &disposable).unwrap();
    fs::write(path, bytes).unwrap();
}

fn is_rebuilt(engine: &Engine) -> bool {
    engine.notices().iter().any(|notice| notice.contains("rebuilt"))
}

#[test]
fn an_engine_keeps_its_bits_and_repeats_its_bytes() {
    let model = Model::interrupted();
    let int8 = dla("nvdla-small").precision(Precision::Int8).scales(model.scales());
    for builder in [dla("nvdla-full").exact(true), int8, dla("orin").dla_core(1).fit(true)] {
        let (builder, paths) = (builder.fallback(Device::Cpu), ["a.engine", "b.engine"].map(|name| model.path(name)));
        let built = model.build(builder.clone().threads(1));
        built.save(&paths[0]).unwrap();
        model.build(builder.threads(2)).save(&paths[1]).unwrap();
        assert!(fs::read(&paths[0]).unwrap() == fs::read(&paths[1]).unwrap());

        let loaded = Builder::new().self_test(true).load(&paths[0]).unwrap();
        assert_eq!((answer(&loaded), loaded.info(), loaded.notices()), (answer(&built), built.info(), built.notices()));
        assert_eq!(EngineInfo::read(&paths[0]).unwrap(), *built.info());
    }
}

#[test]
fn a_gpu_fallback_is_stored_with_its_kernels() {
    let (model, gpu) = (Model::interrupted(), tenon_cuda::device_arch());
    let builder = dla("nvdla-full").fallback(Device::Cuda).gpu_arch(gpu.as_deref().unwrap_or("sm_87"));
    let built = match builder.build(&model.network) {
        Err(cause) if cause.kind() == ErrorKind::Device => return skip("nvrtc", "a GPU fallback", &cause),
        built => built.unwrap(),
    };
    assert_eq!(layers_on(&built, Device::Cuda), ["left", "right"]);
    built.save(model.path("m.engine")).unwrap();
    edit(&model.path("m.engine"), |stored| assert!(!stored.kernels.is_empty()));
    if let Err(cause) = gpu {
        return skip("gpu", "running a GPU fallback", &cause);
    }
    let loaded = Engine::load(model.path("m.engine")).unwrap();
    assert!(!is_rebuilt(&loaded) && answer(&loaded) == answer(&built) && model.error(&loaded) < 3e-3);
}

#[test]
fn the_core_and_exactness_can_be_chosen_when_loading() {
    let (model, path) = (Model::plain(), tempfile::NamedTempFile::new().unwrap().into_temp_path());
    model.build(dla("xavier")).save(&path).unwrap();
    let loaded = Builder::new().dla_core(1).exact(true).load(&path).unwrap();
    assert_eq!((info(&loaded).core, answer(&loaded)), (1, answer(&model.build(dla("xavier").exact(true)))));
    assert_eq!(Builder::new().dla_core(2).load(&path).unwrap_err().diagnostics()[0].code, "option.dla-core");
}

#[test]
fn loadables_that_do_not_suit_are_compiled_again() {
    let model = Model::plain();
    let (built, path) = (model.build(dla("nvdla-full")), model.path("m.engine"));
    let changes: [fn(&mut Disposable); 5] = [
        |stored| *stored = Disposable::default(),
        |stored| stored.dla.as_mut().unwrap().compiled[0].source_hash += 1,
        |stored| stored.dla.as_mut().unwrap().compiled[0].bytes.truncate(100),
        |stored| stored.dla.as_mut().unwrap().compiled[0].outputs[0].0.0 = 1 << 20,
        |stored| {
            let bytes = &mut stored.dla.as_mut().unwrap().compiled[0].bytes;
            let mut loadable = tenon_loadable::Loadable::read(bytes).unwrap();
            // The sum of these sizes overflows.
            loadable.memory.iter_mut().filter(|entry| entry.contents.is_empty()).for_each(|entry| entry.size = 1 << 63);
            *bytes = loadable.write().unwrap();
        },
    ];
    for change in changes {
        built.save(&path).unwrap();
        edit(&path, change);
        let loaded = Engine::load(&path).unwrap();
        assert!(is_rebuilt(&loaded) && answer(&loaded) == answer(&built));
    }
}

#[test]
fn a_stored_loadable_is_used_and_tested() {
    let model = Model::plain();
    for builder in [dla("nvdla-full"), dla("nvdla-small").precision(Precision::Int8).scales(model.scales())] {
        let (built, path) = (model.build(builder), model.path("m.engine"));
        built.save(&path).unwrap();
        edit(&path, |stored| stored.dla.as_mut().unwrap().compiled[0].outputs[0].1 *= 1.25);
        let loaded = Engine::load(&path).unwrap();
        assert!(!is_rebuilt(&loaded) && answer(&loaded) != answer(&built));
        let error = loaded.self_test().unwrap_err();
        assert_eq!((error.kind(), blamed(&error)), (ErrorKind::Mismatch, vec!["first"]), "{error}");
    }
}

#[test]
fn one_engine_takes_several_shapes_and_batches() {
    let model = Model::plain();
    let options = LoadOptions::new().shape(None, &[1, 5, 9, 7]).shape(None, &[1, 5, 4, 12]).batch_range(1, 1, 4);
    let network = Network::load_with(model.path("m.onnx"), &options).unwrap();
    dla("nvdla-full").layer_device("pool", Device::Cpu).build(&network).unwrap().save(model.path("m.engine")).unwrap();
    let engine = Engine::load(model.path("m.engine")).unwrap();
    let [mut simulated, mut exact] =
        [&engine, &Builder::new().build(&network).unwrap()].map(|it| it.context().unwrap());
    for shape in [[3, 5, 4, 12], [1, 5, 9, 7], [4, 5, 9, 7]] {
        let [actual, expected] = [&mut simulated, &mut exact].map(|it| it.infer(&[input(&shape, 2)]).unwrap());
        assert!(relative_error(&actual[0], &expected[0]) < 3e-3, "{shape:?}");
    }
    assert!(!is_rebuilt(&engine) && simulated.dla().unwrap().estimated_ms > info(&engine).estimated_ms);
    assert_eq!(engine.save_loadable(model.path("m.nvdla")).unwrap_err().diagnostics()[0].code, "input.shape");
}

#[test]
fn only_a_whole_network_is_saved_as_a_loadable() {
    let (model, path) = (Model::interrupted(), Model::plain().path("never.nvdla"));
    let error = model.build(dla("nvdla-full").fallback(Device::Cpu)).save_loadable(&path).unwrap_err();
    assert!(error.kind() == ErrorKind::Unfit && error.to_string().contains("`left`, `right`"), "{error}");
    let twice = Model::new("%y = unary(relu) %x\noutput \"again\" %y").build(dla("nvdla-full"));
    assert!(twice.save_loadable(&path).unwrap_err().to_string().contains("bound only once"));
    for builder in [dla("orin"), Builder::new()] {
        assert_eq!(
            Model::plain().build(builder).save_loadable(&path).unwrap_err().diagnostics()[0].code,
            "option.standalone"
        );
    }
}

#[test]
fn a_file_that_asks_a_dla_for_bf16_is_damaged() {
    let sound = Model::plain().build(dla("nvdla-full")).to_bytes().unwrap();
    let ((mut durable, disposable), mut bytes) = (engine_file::read(&sound.into()).unwrap(), Vec::new());
    durable.precision = Precision::Bf16;
    engine_file::write(&mut bytes, &durable, &disposable.unwrap()).unwrap();
    let error = Builder::new().load_bytes(bytes).err().unwrap();
    assert!(error.kind() == ErrorKind::Input && error.to_string().contains("its precision"), "{error}");
}
