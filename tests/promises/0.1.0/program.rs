//! A program against the Rust API of 0.1.0. It never changes, and every later release must compile and pass it.

use std::ffi::c_void;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tenon::compare::Recording;
use tenon::dla::{self, Board, Chip, FitOptions, Grade, Hardware, Placement, Target};
use tenon::int8::{Calibrator, Method, Scales};
use tenon::nvdla::Loadable;
use tenon::{
    Builder, Context, CudaKernel, CustomLayer, DType, Definition, Device, Engine, EngineInfo, Error, ErrorKind,
    LayerBuffers, LayerCall, LayerError, LoadOptions, Network, Op, Port, Precision, Result, ShapeSet, Tensor,
    TensorType, TimingCache,
};

/// `y = max(2x + 1, 0)`, on two channels.
fn network(options: &LoadOptions) -> Result<Network> {
    let mut net = Definition::new();
    let x = net.input("x", DType::F32, &[1, 2, 1, 2])?;
    let weights = Tensor::new(&[2, 2, 1, 1], vec![2f32, 0.0, 0.0, 2.0])?;
    let conv = net.add("conv", Op::conv(x, weights, Some(Tensor::new(&[2], vec![1f32; 2])?)).stride(&[1, 1]))?;
    let y = net.add("y", Op::new("Relu", &[conv]))?;
    net.output(y)?;
    net.finish_with(options)
}

const X: [f32; 4] = [-1.0, 0.0, 0.5, 1.0];
const Y: [f32; 4] = [0.0, 1.0, 2.0, 3.0];

fn input() -> Result<[Tensor; 1]> {
    Ok([Tensor::new(&[1, 2, 1, 2], X.to_vec())?])
}

fn is_right(output: &Tensor) -> bool {
    output.to_f32().iter().zip(Y).all(|(found, expected)| (found - expected).abs() < 0.05)
}

fn runs_right(builder: &Builder, network: &Network) -> Result<bool> {
    Ok(is_right(&builder.build(network)?.context()?.infer(&input()?)?[0]))
}

fn scratch(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("program-0.1.0-{name}"))
}

#[test]
fn it_builds_saves_loads_and_runs() -> Result<()> {
    network(&LoadOptions::new())?.save_onnx(scratch("m.onnx"), Some(13))?;
    let options = LoadOptions::new().shape(None, &[1, 2, 1, 2]).batch_range(1, 1, 2).output("y");
    let (network, reports) = (Network::load_with(scratch("m.onnx"), &options)?, Arc::new(AtomicUsize::new(0)));
    assert_eq!(Vec::from_iter(network.layers().into_iter().map(|layer| layer.op)), ["Conv", "Relu"]);

    let counter = Arc::clone(&reports);
    let builder = Builder::new().device(Device::Cpu).precision(Precision::Fp32).threads(2);
    let builder = builder.on_progress(move |progress| _ = counter.fetch_max(progress.total, Ordering::Relaxed));
    builder.build(&network)?.save(scratch("m.engine"))?;
    assert!(reports.load(Ordering::Relaxed) > 0);

    let EngineInfo { device, inputs, shapes, .. } = EngineInfo::read(scratch("m.engine"))?;
    let Port { name, dtype, shape, .. } = &inputs[0];
    assert_eq!(
        (device, &**name, *dtype, &shape[..], shapes.len()),
        (Device::Cpu, "x", DType::F32, &[1, 2, 1, 2][..], 2)
    );

    let engine = builder.load_bytes(Engine::load(scratch("m.engine"))?.to_bytes()?)?;
    assert!(engine.self_test()?.tensors > 0);
    let mut context = engine.context()?;
    context.set_input("x", &Tensor::new(&[2, 2, 1, 2], X.repeat(2))?)?;
    context.run()?;
    assert_eq!(context.output("y")?.values::<f32>().as_deref(), Some(&Y.repeat(2)[..]));

    context.set_shapes(&[&[1, 2, 1, 2]])?;
    let bytes: Vec<u8> = X.into_iter().flat_map(f32::to_le_bytes).collect();
    context.input_bytes_mut("x")?.copy_from_slice(Tensor::from_bytes(DType::F32, &[4], bytes)?.bytes());
    assert!(context.profile_steps(1)?.iter().any(|time| time.step.layers.contains(&"conv".into())));
    assert_eq!(context.output_bytes("y")?, Y.map(f32::to_le_bytes).as_flattened());
    Ok(())
}

#[test]
fn it_calibrates_tunes_and_compares() -> Result<()> {
    let network = network(&LoadOptions::new())?;
    let mut calibrator = Calibrator::new(&network)?;
    calibrator.add(&input()?)?;
    calibrator.scales(Method::MinMax)?.save(scratch("m.cache"))?;
    let scales = Scales::load(scratch("m.cache"))?;
    assert_eq!(scales.get("x"), Some(1.0 / 127.0));
    assert!(runs_right(&Builder::new().precision(Precision::Int8).scales(scales), &network)?);
    assert!(runs_right(&Builder::new().layer_precision("c*", Precision::Fp16), &network)?);

    let tuned = Builder::new().threads(1).tune(true).build(&network)?;
    tuned.timing_cache().save(scratch("m.json"))?;
    assert!(runs_right(&Builder::new().timing_cache(TimingCache::load(scratch("m.json"))?), &network)?);

    assert!(tuned.compare(&input()?)?.matches());
    let wrong = Recording::new().tensor("y", Tensor::new(&[1, 2, 1, 2], vec![9f32; 4])?).precision(Precision::Fp32);
    assert_eq!(network.compare_with(&input()?, &wrong)?.first_bad_layer(), Some("conv"));
    Ok(())
}

#[test]
fn it_checks_fits_and_simulates() -> Result<()> {
    let (network, target) = (network(&LoadOptions::new())?, "orin@8.6.12".parse::<Target>()?);
    let report = network.check(target, dla::Precision::Fp16)?;
    assert!(report.fits && report.layers[0].device == Placement::Dla);
    assert!(report.all_findings().all(|finding| finding.grade == Grade::Note));
    assert!(report.estimate(Board::usual(Chip::Orin))?.one_core.latency_ms > 0.0);
    let fit = network.fit(target, dla::Precision::Fp16, FitOptions::new().split(true))?;
    assert!(fit.fits && runs_right(&Builder::new(), &fit.parts[0].network())?);

    let builder = Builder::new().device(Device::Dla).dla_target("nvdla-full".parse::<Hardware>()?);
    assert!(builder.can_run_on_dla(&network, "conv")?.can_run);
    assert!(runs_right(&builder.clone().dla_target(target).fallback(Device::Cpu), &network)?);
    builder.build(&network)?.save_loadable(scratch("m.nvdla"))?;
    let mut simulation = builder.simulate(&Loadable::load(scratch("m.nvdla"))?)?;
    let halves = [0xbc00u16, 0, 0x3800, 0x3c00].map(u16::to_le_bytes).concat();
    simulation.set_input(0, &Tensor::from_bytes(DType::F16, &[1, 2, 1, 2], halves)?)?;
    assert!(simulation.run().complaints.is_empty() && is_right(&simulation.output(0)?));
    Ok(())
}

struct Shift;

impl CustomLayer for Shift {
    fn outputs(&self, call: &LayerCall) -> Result<Vec<TensorType>, LayerError> {
        Ok(vec![TensorType { dtype: DType::F32, shape: call.inputs()[0].shape.clone() }])
    }

    fn run(&self, call: &LayerCall, buffers: &mut LayerBuffers<'_>) -> Result<(), LayerError> {
        let by = call.float("by").ok_or("it has no `by`")?;
        buffers.output::<f32>(0)?.iter_mut().zip(buffers.input::<f32>(0)?).for_each(|(y, x)| *y = x + by);
        Ok(())
    }

    fn cuda(&self, _: &LayerCall) -> Option<CudaKernel> {
        Some(CudaKernel::new("__device__ void layer(const float* x, float* y) { *y = *x + 2; }", 1, 1))
    }
}

#[test]
fn it_supplies_a_layer_and_reads_errors() -> Result<()> {
    let mut net = Definition::new();
    net.custom_layer("my.Shift", Arc::new(Shift))?;
    let x = net.input("x", DType::F32, &[1])?;
    let y = net.add("y", Op::new("my.Shift", &[x]).float("by", 2.0))?;
    net.output(y)?;
    let file = Builder::new().build(&net.finish()?)?.to_bytes()?;

    let error = Builder::new().load_bytes(file.clone()).unwrap_err();
    let found = &error.diagnostics()[0];
    assert_eq!((error.kind(), found.code, found.layer.as_deref()), (ErrorKind::Input, "custom.missing", Some("y")));
    let engine = Builder::new().custom_layer("my.Shift", Arc::new(Shift)).load_bytes(file)?;
    assert_eq!(*engine.context()?.infer(&[Tensor::new(&[1], vec![1f32])?])?[0].to_f32(), [3.0]);
    Ok(())
}

/// What only the compiler checks.
const _: () = {
    const fn shared<T: Send + Sync + 'static>() {}
    const fn sent<T: Send + 'static>() {}
    shared::<(Builder, Definition, Engine, EngineInfo, Error, LoadOptions, Network, Op, Tensor, TimingCache)>();
    shared::<(Scales, Recording, tenon::compare::Comparison, dla::Report, dla::Fit, dla::Estimate, Loadable)>();
    sent::<(Context, Calibrator, tenon::nvdla::Simulation)>();
    type Enqueue = unsafe fn(&mut Context, &ShapeSet, &[u64], &[u64], *mut c_void) -> Result<()>;
    let _: Enqueue = Context::enqueue;
};
