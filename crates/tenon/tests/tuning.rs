//! Choosing kernels by their times. The device's clock is simulated, so that the right choices are known.

mod devices;

use std::fs;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tenon::{Builder, Device, Engine, InstructionSet, Network, Precision, Result, TimingCache};
use tenon_ir::text;
use tenon_runtime::tuning::Tuner;
use tenon_runtime::{Backend, Chosen, CompiledKernel, Executor, Layouts, Program, Report, Step, Tactic, lower};

const GRAPH: &str = "%x = input : f32[1,48,9,11]
    %w = const : f32[48,48,3,3]
    %b = const : f32[48]
    %first = conv(window:(kernel:(3,3))) %x %w %b
    %second = conv(window:(kernel:(3,3))) %first %w %b
    output \"y\" %second";

/// The microseconds of a step with the tactic at each place in its list: alone, and within a whole run.
type Clock = fn(usize) -> [u64; 2];
const SECOND_IS_FASTEST: Clock = |choice| if choice == 1 { [5, 5] } else { [9, 9] };

struct Simulated(Box<dyn Backend>, Clock);

impl Backend for Simulated {
    fn target(&self) -> String {
        self.0.target()
    }

    fn layouts(&self, precision: Precision) -> Layouts {
        self.0.layouts(precision)
    }

    fn tactics(&self, step: &Step) -> Result<Vec<Tactic>> {
        self.0.tactics(step)
    }

    fn code_hashes(&self, step: &Step) -> Result<Vec<u64>> {
        self.0.code_hashes(step)
    }

    fn compile(&self, _: &[Chosen], _: &[CompiledKernel], _: Report<'_>) -> Result<Vec<CompiledKernel>> {
        Ok(Vec::new())
    }

    fn load(&self, plans: &[Chosen], _: &[CompiledKernel]) -> Result<Arc<dyn Program>> {
        let Chosen { plan, choices } = &plans[0];
        let times = choices.iter().map(|&choice| self.1(choice).map(Duration::from_micros)).collect();
        Ok(Arc::new(Timed { times, input: vec![0; plan.byte_range(&plan.inputs[0]).len()] }))
    }
}

#[derive(Clone)]
struct Timed {
    times: Vec<[Duration; 2]>,
    input: Vec<u8>,
}

impl Program for Timed {
    fn executor(self: Arc<Self>, _: usize) -> Result<Box<dyn Executor>> {
        Ok(Box::new((*self).clone()))
    }

    fn weight_bytes(&self) -> usize {
        0
    }
}

impl Executor for Timed {
    fn input_mut(&mut self, _: usize) -> &mut [u8] {
        &mut self.input
    }

    fn run(&mut self) -> Result<Duration> {
        Ok(self.times.iter().map(|[_, within]| within).sum())
    }

    fn profile(&mut self) -> Result<Vec<Duration>> {
        Ok(self.times.iter().map(|[alone, _]| *alone).collect())
    }

    fn select(&mut self, _: usize) -> Result<()> {
        unreachable!()
    }

    fn output(&self, _: usize) -> &[u8] {
        unreachable!()
    }

    fn run_step(&mut self, _: usize) -> Result<()> {
        unreachable!()
    }

    fn read_arena(&mut self, _: Range<usize>) -> Result<Vec<u8>> {
        unreachable!()
    }

    fn write_arena(&mut self, _: usize, _: &[u8]) -> Result<()> {
        unreachable!()
    }
}

fn network() -> Network {
    let folder = tempfile::tempdir().unwrap();
    tenon_formats::export_onnx(&text::parse(GRAPH).unwrap(), &folder.path().join("m.onnx"), None).unwrap();
    Network::load(folder.path().join("m.onnx")).unwrap()
}

/// Also returns the name of each step's second tactic, or of its only one.
fn tune(backend: Box<dyn Backend>, clock: Clock) -> (TimingCache, Vec<String>) {
    let (backend, graph, mut cache) = (Simulated(backend, clock), text::parse(GRAPH).unwrap(), TimingCache::default());
    let plan =
        lower(&graph, backend.layouts(Precision::Fp32), &vec![0; graph.values.len()], &Default::default()).unwrap();
    let second = |step| backend.tactics(step).unwrap().into_iter().take(2).next_back().unwrap().name;
    let seconds = plan.steps.iter().map(second).collect();
    Tuner::new(&backend, 1, &|_| {}).tune(&Chosen::best(plan), &mut cache).unwrap();
    (cache, seconds)
}

fn kernels(engine: &Engine) -> Vec<String> {
    engine.info().steps.iter().map(|step| step.kernel.clone()).collect()
}

fn bytes(engine: &Engine) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    engine.save(file.path()).unwrap();
    fs::read(file.path()).unwrap()
}

#[test]
fn the_fastest_kernels_are_taken_and_survive_saving() {
    let (cache, fastest) = tune(tenon_cpu::backend(None), SECOND_IS_FASTEST);
    let engine = Builder::new().timing_cache(cache.clone()).build(&network()).unwrap();
    assert_eq!((kernels(&engine), engine.info().tuned_steps, engine.notices()), (fastest.clone(), 2, &[][..]));
    assert_ne!(kernels(&Builder::new().build(&network()).unwrap()), fastest);

    // Nothing is left to time.
    let again = Builder::new().timing_cache(cache.clone()).tune(true).threads(3).build(&network()).unwrap();
    assert!(bytes(&again) == bytes(&engine) && *again.timing_cache() == cache);

    let file = tempfile::NamedTempFile::new().unwrap();
    engine.save(file.path()).unwrap();
    let loaded = Engine::load(file.path()).unwrap();
    assert!(bytes(&loaded) == bytes(&engine) && loaded.notices().is_empty());
    if engine.info().target != "portable" {
        let moved = Builder::new().max_instruction_set(InstructionSet::Portable).load(file.path()).unwrap();
        assert!(moved.info().tuned_steps == 0 && moved.notices().iter().any(|notice| notice.contains("tuning")));
    }
}

#[test]
fn a_kernel_that_gains_little_or_slows_the_whole_run_is_not_taken() {
    let usual = kernels(&Builder::new().build(&network()).unwrap());
    let clocks: [Clock; 2] =
        [|choice| [100 - choice.min(1) as u64; 2], |choice| if choice == 1 { [5, 12] } else { [9, 9] }];
    for clock in clocks {
        let (cache, _) = tune(tenon_cpu::backend(None), clock);
        assert_eq!(kernels(&Builder::new().timing_cache(cache).build(&network()).unwrap()), usual);
    }
}

#[test]
fn merging_keeps_the_faster_choice_in_either_order() {
    let [(slow, _), (fast, _)] = [|_| [7, 7], SECOND_IS_FASTEST].map(|clock| tune(tenon_cpu::backend(None), clock));
    assert_ne!(slow, fast);
    for (mut first, second) in [(slow.clone(), &fast), (fast.clone(), &slow)] {
        first.merge(second);
        assert_eq!(first, fast);
    }
}

#[test]
fn a_cache_serves_a_gpu_that_is_absent_and_kept_kernels_change_no_byte() {
    let (cache, fastest) = tune(tenon_cuda::backend("sm_87", Default::default()).unwrap(), SECOND_IS_FASTEST);
    let builder = Builder::new().device(Device::Cuda).gpu_arch("sm_87").self_test(false).timing_cache(cache);
    let engine = match builder.build(&network()) {
        Err(cause) if cause.diagnostics()[0].code == "cuda.nvrtc" => {
            return devices::skip("nvrtc", "building for sm_87", &cause);
        }
        engine => engine.unwrap(),
    };
    assert_eq!(kernels(&engine), fastest);

    let folder = tempfile::tempdir().unwrap();
    let assert_same =
        |place| assert!(bytes(&builder.clone().kernel_cache(place).build(&network()).unwrap()) == bytes(&engine));
    let files = || fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path());
    assert_same(folder.path().to_owned());
    let kept: Vec<_> = files().map(|path| (fs::read(&path).unwrap(), path)).collect();
    fs::write(&kept[0].1, "damaged").unwrap();
    assert_same(folder.path().to_owned());
    assert!(kept.len() > 1 && kept.iter().all(|(whole, path)| fs::read(path).unwrap() == *whole));
    assert_same(kept[0].1.join("not a folder"));
}

#[test]
fn tuning_on_each_device_here_gives_an_engine_that_its_cache_repeats() {
    for builder in devices::builders().into_iter().rev().skip(1) {
        let tuned = builder.clone().tune(true).build(&network()).unwrap();
        let repeated = builder.timing_cache(tuned.timing_cache().clone()).build(&network()).unwrap();
        assert!(tuned.info().tuned_steps == 2 && bytes(&tuned) == bytes(&repeated));
    }
}
