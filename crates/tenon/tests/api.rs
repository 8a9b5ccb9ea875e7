//! The promises of the public interface, on the example network.

use std::fs;
use std::path::{Path, PathBuf};

use tenon::{Builder, Engine, EngineInfo, ErrorKind, InstructionSet, LoadOptions, Network, Tensor};

fn network() -> Network {
    let model = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/road/road.onnx");
    Network::load_with(model, &LoadOptions::new().shape(None, &[1, 3, 32, 64])).unwrap()
}

fn scores(engine: &Engine, seed: u64) -> Tensor {
    let (mut context, mut random) = (engine.context().unwrap(), fastrand::Rng::with_seed(seed));
    let pixels: Vec<f32> = (0..3 * 32 * 64).map(|_| 255.0 * random.f32()).collect();
    context.set_input("image", &Tensor::new(&[1, 3, 32, 64], pixels).unwrap()).unwrap();
    context.run().unwrap();
    context.output("scores").unwrap()
}

fn saved(engine: &Engine) -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("road.engine");
    engine.save(&path).unwrap();
    (folder, path)
}

#[test]
fn neither_threads_nor_saving_change_a_bit() {
    let fresh = Builder::new().threads(1).build(&network()).unwrap();
    let (_folder, path) = saved(&fresh);
    for threads in [2, 7] {
        let builder = Builder::new().threads(threads);
        let loaded = builder.load(&path).unwrap();
        assert_eq!((scores(&loaded, 0), loaded.notices()), (scores(&fresh, 0), &[][..]));
        for engine in [loaded, builder.build(&network()).unwrap()] {
            assert!(fs::read(&saved(&engine).1).unwrap() == fs::read(&path).unwrap());
        }
    }
}

#[test]
fn contexts_on_several_threads_do_not_disturb_each_other() {
    let engine = &Builder::new().build(&network()).unwrap();
    let alone: Vec<_> = (0..4).map(|seed| scores(engine, seed)).collect();
    assert_ne!(alone[0], alone[1]);
    std::thread::scope(|scope| {
        for (seed, expected) in (0..).zip(&alone) {
            scope.spawn(move || (0..10).for_each(|_| assert_eq!(scores(engine, seed), *expected)));
        }
    });
}

#[test]
fn a_plan_for_another_machine_is_rebuilt_with_a_notice() {
    let (_folder, path) =
        saved(&Builder::new().max_instruction_set(InstructionSet::Portable).build(&network()).unwrap());
    assert_eq!(EngineInfo::read(&path).unwrap().target, "portable");
    let (loaded, best) =
        (Builder::new().self_test(true).load(&path).unwrap(), InstructionSet::available().pop().unwrap());
    assert_eq!(loaded.info().target, best.to_string());
    assert_eq!(loaded.notices().iter().any(|notice| notice.contains("rebuilt")), best != InstructionSet::Portable);
    assert!(loaded.passed_self_test().unwrap().tensors > 20);
}

#[test]
fn any_damage_is_refused() {
    let (_folder, path) = saved(&Builder::new().build(&network()).unwrap());
    let (whole, mut random) = (fs::read(&path).unwrap(), fastrand::Rng::with_seed(1));
    for position in (0..48).chain((0..100).map(|_| random.usize(..whole.len()))).chain([whole.len() - 1]) {
        let mut flipped = whole.clone();
        flipped[position] ^= 0x10;
        for damaged in [&flipped[..], &whole[..position]] {
            fs::write(&path, damaged).unwrap();
            let error = Engine::load(&path).unwrap_err();
            assert_eq!((error.kind(), error.diagnostics()[0].file.as_ref()), (ErrorKind::Input, Some(&path)));
        }
    }
}

#[test]
fn a_context_refuses_to_be_misused() {
    let mut context = Builder::new().build(&network()).unwrap().context().unwrap();
    let code = |error: tenon::Error| error.diagnostics()[0].code;
    let zeros = |shape: &[usize]| Tensor::new(shape, vec![0u8; shape.iter().product()]).unwrap();
    assert_eq!(context.output("scores").map_err(code), Err("output.missing"));
    assert_eq!(context.set_input("picture", &zeros(&[1])).map_err(code), Err("name"));
    assert_eq!(context.set_input("image", &zeros(&[1, 32, 64, 3])).map_err(code), Err("input.shape"));
    assert_eq!(context.set_input("image", &zeros(&[1, 3, 32, 64])).map_err(code), Err("input.type"));
    assert_eq!(context.run().map_err(code), Err("input.missing"));
}

#[test]
fn models_and_engines_in_memory_are_those_of_their_files() {
    let model = fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/road/road.onnx")).unwrap();
    let options = LoadOptions::new().shape(None, &[1, 3, 32, 64]);
    let damaged = Network::from_bytes(model[..model.len() / 2].into(), &options).unwrap_err();
    let engine = Builder::new().build(&Network::from_bytes(model, &options).unwrap()).unwrap();
    let bytes = engine.to_bytes().unwrap();
    assert!(bytes == fs::read(&saved(&Builder::new().build(&network()).unwrap()).1).unwrap());
    for error in [damaged, Builder::new().load_bytes(bytes[..bytes.len() - 1].into()).unwrap_err()] {
        assert_eq!((error.kind(), &error.diagnostics()[0].file), (ErrorKind::Input, &None));
    }
    assert_eq!(scores(&Builder::new().load_bytes(bytes).unwrap(), 0), scores(&engine, 0));
}

/// Bindings for other languages move these between threads.
#[test]
fn work_can_be_handed_to_another_thread() {
    let (network, builder) = (network(), Builder::new());
    let (calibrator, definition) = (builder.calibrator(&network).unwrap(), tenon::Definition::new());
    let mut context = builder.build(&network).unwrap().context().unwrap();
    let work = move || {
        drop((network, builder, calibrator, definition));
        context.input_bytes_mut("image").unwrap().fill(0);
        (context.profile_steps(0).is_err(), context.profile_steps(2).unwrap().len() == context.steps().len())
    };
    assert_eq!(std::thread::spawn(work).join().unwrap(), (true, true));
}
