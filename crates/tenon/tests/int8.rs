//! Calibration, mixed precision and Q/DQ, through the public API.

use fastrand::Rng;
use tenon::int8::{Calibrator, Method, Scales};
use tenon::{Builder, Device, Engine, EngineInfo, Network, Precision, Tensor};
use tenon_ir::{Conv, DType, Graph, Op, Pool, PoolKind, TensorType, Unary, ValueId, Window};
use tenon_reference::relative_error;

const CHANNELS: usize = 16;
const SHAPE: [usize; 4] = [1, CHANNELS, 9, 9];

/// Ten convolutions. `large` and `small` meet in a concatenation, and `mix` undoes the factor between them.
fn branches(factor: f32, folder: &tempfile::TempDir) -> Network {
    let (mut graph, mut random) = (Graph::default(), Rng::with_seed(3));
    let mut conv = |graph: &mut Graph, name: &str, x: ValueId, gain: &dyn Fn(usize) -> f32| {
        let depth = graph.shape(x)[1];
        let weights =
            (0..CHANNELS * depth).map(|i| (2.0 * random.f32() - 1.0) * (6.0 / depth as f32).sqrt() * gain(i % depth));
        let weights = graph.add_constant("w", Tensor::new(&[CHANNELS, depth, 1, 1], weights.collect()).unwrap());
        let bias = graph.add_constant("b", Tensor::new(&[CHANNELS], vec![0.05f32; CHANNELS]).unwrap());
        let y =
            graph.add_node(name, Op::Conv(Conv { window: Window::new([1, 1]), groups: 1 }), &[x, weights, bias], &[]);
        graph.add_node(format!("{name}_relu"), Op::Unary(Unary::Relu), &[y.unwrap()], &[]).unwrap()
    };
    let mut x = graph.add_input("x", TensorType::new(DType::F32, SHAPE)).unwrap();
    for name in ["stem1", "stem2", "stem3"] {
        x = conv(&mut graph, name, x, &|_| 1.0);
    }
    let pool = Pool { kind: PoolKind::Average, window: Window::new([2, 2]), ceil: false };
    x = graph.add_node("pool", Op::Pool(pool), &[x], &[]).unwrap();
    let parts = [conv(&mut graph, "large", x, &|_| factor), conv(&mut graph, "small", x, &|_| 1.0)];
    x = graph.add_node("joined", Op::Concat { axis: 1 }, &parts, &[]).unwrap();
    x = conv(&mut graph, "mix", x, &|input| if input < CHANNELS { 1.0 / factor } else { 1.0 });
    for name in ["head1", "head2", "head3", "head4"] {
        x = conv(&mut graph, name, x, &|_| 1.0);
    }
    graph.add_output("head4_relu", x);
    tenon_formats::export_onnx(&graph, &folder.path().join("branches.onnx"), None).unwrap();
    Network::load(folder.path().join("branches.onnx")).unwrap()
}

fn sample(seed: u64) -> Vec<Tensor> {
    let mut random = Rng::with_seed(seed);
    vec![Tensor::new(&SHAPE, (0..SHAPE.iter().product()).map(|_| 2.0 * random.f32() - 1.0).collect()).unwrap()]
}

fn calibrated(network: &Network) -> Scales {
    let mut calibrator = Calibrator::new(network).unwrap();
    (0..16).for_each(|seed| calibrator.add(&sample(seed)).unwrap());
    calibrator.scales(Method::default()).unwrap()
}

fn int8(network: &Network) -> Builder {
    Builder::new().precision(Precision::Int8).scales(calibrated(network))
}

/// On an input that calibration did not see.
fn answer(engine: &Engine) -> Tensor {
    let mut context = engine.context().unwrap();
    context.set_input("x", &sample(99)[0]).unwrap();
    context.run().unwrap();
    context.output("head4_relu").unwrap()
}

fn integer_layers(engine: &Engine) -> usize {
    engine.info().steps.iter().filter(|step| step.kernel.starts_with("conv.int8")).count()
}

#[test]
fn a_branch_a_hundred_times_larger_ruins_plain_int8_and_one_layer_cures_it() {
    let folder = tempfile::tempdir().unwrap();
    let network = branches(100.0, &folder);
    let exact = answer(&Builder::new().build(&network).unwrap());
    assert!(relative_error(&answer(&int8(&network).build(&network).unwrap()), &exact) > 0.2);

    let (builder, choice) = int8(&network).meet_budget(&network, 0.05, &Vec::from_iter((0..4).map(sample))).unwrap();
    let kept: Vec<_> = choice.layers.iter().filter(|cost| cost.is_kept).map(|cost| &cost.layer).collect();
    assert!(
        kept == ["mix"] && choice.layers.len() == 10 && choice.error <= 0.05 && choice.plain_error > 0.2,
        "{choice:?}"
    );
    let engine = builder.build(&network).unwrap();
    assert!(integer_layers(&engine) == 9 && relative_error(&answer(&engine), &exact) <= 0.05);
}

#[test]
fn bytes_run_from_end_to_end_and_every_form_of_the_engine_gives_the_same_bits() {
    let folder = tempfile::tempdir().unwrap();
    let (network, path) = (branches(1.0, &folder), folder.path().join("int8.engine"));
    let engine = int8(&network).build(&network).unwrap();
    // One copy on the way in and one on the way out, the pool, and the ten convolutions.
    assert_eq!((engine.info().steps.len(), integer_layers(&engine), engine.notices()), (13, 10, &[][..]));
    engine.save(&path).unwrap();
    assert_eq!(answer(&Builder::new().threads(3).self_test(true).load(&path).unwrap()), answer(&engine));
    assert_eq!(answer(&int8(&network).device(Device::Reference).build(&network).unwrap()), answer(&engine));
}

#[test]
fn a_q_dq_model_runs_in_integers_and_converts_again() {
    let folder = tempfile::tempdir().unwrap();
    let (network, paths) = (branches(1.0, &folder), ["a.onnx", "b.onnx"].map(|name| folder.path().join(name)));
    let expected = answer(&int8(&network).symmetric(true).build(&network).unwrap());
    network.save_quantised_onnx(&paths[0], None, &calibrated(&network)).unwrap();
    Network::load(&paths[0]).unwrap().save_onnx(&paths[1], None).unwrap();
    for quantised in paths.map(|path| Network::load(path).unwrap()) {
        let engine = Builder::new().build(&quantised).unwrap();
        assert!(integer_layers(&engine) == 10 && relative_error(&answer(&engine), &expected) < 1e-3);
        assert!(int8(&network).build(&quantised).unwrap_err().to_string().contains("its own scales"));
    }
}

#[test]
fn no_range_is_invented() {
    let folder = tempfile::tempdir().unwrap();
    let (network, path) = (branches(1.0, &folder), folder.path().join("timing.engine"));
    let builder = Builder::new().precision(Precision::Int8);
    assert!(builder.build(&network).unwrap_err().to_string().contains("tenon calibrate"));

    let partial =
        builder.clone().scales(calibrated(&network).iter().filter(|(name, _)| !name.starts_with("head2")).collect());
    assert!(partial.build(&network).unwrap_err().to_string().contains("1 tensor (`head2_relu`)"));
    assert_eq!(integer_layers(&partial.layer_precision("head[34]", Precision::Fp16).build(&network).unwrap()), 8);

    builder.placeholder_scales(true).build(&network).unwrap().save(&path).unwrap();
    assert!(EngineInfo::read(&path).unwrap().placeholder_scales);
    assert!(Engine::load(&path).unwrap().notices()[0].contains("placeholders"));
}

#[test]
fn for_the_dla_pools_and_concatenations_share_the_largest_scale() {
    let network = branches(100.0, &tempfile::tempdir().unwrap());
    let own = calibrated(&network);
    let shared = network.share_scales_for_dla(&own);
    for family in [&["stem3_relu", "pool"][..], &["large_relu", "small_relu", "joined"], &["mix_relu"]] {
        let largest = family.iter().map(|name| own.get(name).unwrap()).fold(0.0, f32::max);
        assert!(family.iter().all(|name| shared.get(name) == Some(largest)), "{family:?}");
    }
}

#[test]
fn one_layer_can_stay_in_fp32_within_fp16() {
    let network = branches(1.0, &tempfile::tempdir().unwrap());
    let half = Builder::new().precision(Precision::Fp16);
    let exact = answer(&Builder::new().build(&network).unwrap());
    assert_ne!(answer(&half.build(&network).unwrap()), exact);
    assert_eq!(answer(&half.clone().layer_precision("*", Precision::Fp32).build(&network).unwrap()), exact);
    assert!(
        half.layer_precision("tail*", Precision::Fp32).build(&network).unwrap_err().to_string().contains("`tail*`")
    );
}

#[test]
fn bf16_rounds_says_so_survives_a_file_and_is_only_for_the_cpu() {
    let folder = tempfile::tempdir().unwrap();
    let (network, path) = (branches(1.0, &folder), folder.path().join("bf16.engine"));
    let builder = Builder::new().precision(Precision::Bf16).max_instruction_set(tenon::InstructionSet::Avx2);
    let (engine, exact) = (builder.build(&network).unwrap(), Builder::new().build(&network).unwrap());
    let error = relative_error(&answer(&engine), &answer(&exact));
    assert!((1e-4..3e-2).contains(&error), "{error}");
    let by_layer = builder.clone().precision(Precision::Fp32).layer_precision("*", Precision::Bf16);
    for engine in [&engine, &by_layer.build(&network).unwrap()] {
        assert!(engine.notices().iter().any(|notice| notice.contains("without AVX-512 BF16")));
    }

    engine.save(&path).unwrap();
    let loaded = Builder::new().max_instruction_set(tenon::InstructionSet::Avx2).self_test(true).load(&path).unwrap();
    assert_eq!((loaded.info().precision, answer(&loaded)), (Precision::Bf16, answer(&engine)));
    assert_eq!(engine.compare(&sample(99)).unwrap().fault, None);

    for device in [Device::Reference, Device::Cuda, Device::Dla] {
        for builder in [builder.clone(), Builder::new().layer_precision("*", Precision::Bf16)] {
            let refusal = builder.device(device).build(&network).unwrap_err().to_string();
            assert!(refusal.contains(&format!("the {device} device does not compute in bf16")), "{refusal}");
        }
    }
}

#[test]
fn tensors_after_a_relu_are_more_exact_unless_kept_symmetric() {
    let network = branches(1.0, &tempfile::tempdir().unwrap());
    let exact = answer(&Builder::new().build(&network).unwrap());
    let error =
        |symmetric| relative_error(&answer(&int8(&network).symmetric(symmetric).build(&network).unwrap()), &exact);
    assert!(error(false) < 0.9 * error(true), "{} {}", error(false), error(true));
}
