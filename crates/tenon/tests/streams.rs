//! GPU engines as applications use them: on their own memory and streams, several at once, and again and again.
#![allow(unsafe_code)]

mod devices;

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::result::{self as cuda, stream::StreamKind};
use tenon::{Builder, Context, Device, Engine, LoadOptions, Network, Port, Precision, ShapeSet, Tensor, TensorType};
use tenon_ir::text;
use tenon_runtime::self_test::seeded_tensor;
use tenon_runtime::{Binding, Chosen, lower};

const ROAD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/road/road.onnx");
const GUARD: [u8; 64] = [0xa5; 64];

fn on_gpu(what: &str, network: &Network) -> Option<Engine> {
    devices::gpu(what)?;
    Some(Builder::new().device(Device::Cuda).precision(Precision::Fp16).build(network).unwrap())
}

fn road(options: LoadOptions) -> Network {
    Network::load_with(ROAD, &options.shape(None, &[1, 3, 64, 128])).unwrap()
}

fn seeded(port: &Port, seed: u64) -> Tensor {
    seeded_tensor(&TensorType::new(port.dtype, port.shape.clone()), seed)
}

/// An application's memory, followed by guard bytes. It is never freed.
#[derive(Clone, Copy)]
struct Memory {
    address: u64,
    bytes: usize,
}

impl Memory {
    fn holding(data: &[u8], is_on_host: bool) -> Self {
        let guarded = [data, &GUARD].concat();
        // SAFETY: an engine has made the context current, and the memory has room for what is copied.
        let address = unsafe {
            if is_on_host {
                let pinned = cuda::malloc_host(guarded.len(), 0).unwrap();
                pinned.cast::<u8>().copy_from(guarded.as_ptr(), guarded.len());
                pinned as u64
            } else {
                let address = cuda::malloc_sync(guarded.len()).unwrap();
                // The driver refuses to wait for the whole context while another test records a graph.
                cuda::memcpy_htod_sync(address, &guarded).and_then(|()| cuda::stream::synchronize(null_mut())).unwrap();
                address
            }
        };
        Self { address, bytes: data.len() }
    }

    /// Device memory that starts this many bytes after an aligned address.
    fn shifted(data: &[u8], shift: usize) -> Self {
        let whole = Self::holding(&[&vec![0; shift], data].concat(), false);
        Self { address: whole.address + shift as u64, bytes: data.len() }
    }

    fn read(self) -> Vec<u8> {
        let mut data = vec![0u8; self.bytes + GUARD.len()];
        // SAFETY: both sides have this length.
        unsafe { cudarc::driver::sys::cuMemcpy(data.as_mut_ptr() as u64, self.address, data.len()) }.result().unwrap();
        assert_eq!(data.split_off(self.bytes), GUARD);
        data
    }
}

/// A run of a network with one input and one output.
struct Job {
    shapes: ShapeSet,
    memory: [Memory; 2],
    expected: Tensor,
}

impl Job {
    fn new(context: &mut Context, shapes: &ShapeSet, seed: u64, is_on_host: bool) -> Self {
        let input = seeded(&shapes.inputs[0], seed);
        let expected = context.infer(std::slice::from_ref(&input)).unwrap().remove(0);
        let memory = [input.bytes(), &vec![0; expected.bytes().len()]].map(|data| Memory::holding(data, is_on_host));
        Self { shapes: shapes.clone(), memory, expected }
    }

    fn enqueue(&self, context: &mut Context, stream: *mut c_void) {
        let [input, output] = self.memory.map(|memory| [memory.address]);
        // SAFETY: the memory is the job's own, and neither it nor the stream is ever freed.
        unsafe { context.enqueue(&self.shapes, &input, &output, stream) }.unwrap();
    }

    fn check(&self) {
        assert!(self.memory[1].read() == self.expected.bytes());
    }
}

fn new_stream() -> *mut c_void {
    cuda::stream::create(StreamKind::NonBlocking).unwrap().cast()
}

#[test]
fn device_memory_on_the_callers_stream_gives_the_same_bits_at_every_batch() {
    let Some(engine) = on_gpu("running on a stream", &road(LoadOptions::new().batch_range(1, 1, 4))) else { return };
    let (mut context, stream) = (engine.context().unwrap(), new_stream());
    assert!(engine.info().shapes.iter().any(|shapes| shapes.padded_to.is_some()));
    let jobs: Vec<_> = engine.info().shapes.iter().map(|shapes| Job::new(&mut context, shapes, 1, false)).collect();
    for job in &jobs {
        job.enqueue(&mut context, stream);
        // SAFETY: the stream is live.
        unsafe { cuda::stream::synchronize(stream.cast()) }.unwrap();
        job.check();
        assert_eq!(context.wait().unwrap(), [job.expected.shape()]);
        assert!(context.output("scores").is_err() && context.run().is_err());
    }
    let refuse = |context: &mut Context, inputs: &[u64]| {
        // SAFETY: both calls are refused before any address is used.
        unsafe { context.enqueue(&jobs[0].shapes, inputs, &[jobs[0].memory[1].address], stream) }
            .unwrap_err()
            .to_string()
    };
    assert!(refuse(&mut context, &[]).contains("1 input") && refuse(&mut context, &[0]).contains("null"));
}

#[test]
fn runs_in_flight_on_several_contexts_and_streams_do_not_disturb_each_other() {
    let Some(engine) = on_gpu("several runs in flight", &road(LoadOptions::new())) else { return };
    let mut contexts = [(); 3].map(|()| engine.context().unwrap());
    // Each context's kernels are pointed elsewhere while its earlier runs are still queued.
    let jobs: Vec<_> =
        (0..60).map(|seed| Job::new(&mut contexts[0], &engine.info().shapes[0], seed, seed % 5 < 2)).collect();
    assert!(jobs[0].expected != jobs[1].expected);
    // Each context meets each stream in turn, with nothing but its own ordering between its runs.
    let streams = [new_stream(), new_stream(), new_stream(), null_mut()];
    for (index, job) in jobs.iter().enumerate() {
        job.enqueue(&mut contexts[index % 3], streams[index % 4]);
    }
    let [mut first, mut second, third] = contexts;
    assert!(first.infer(&[seeded(&engine.info().inputs[0], 1)]).unwrap()[0] == jobs[1].expected);
    second.wait().unwrap();
    drop(third);
    jobs.iter().for_each(Job::check);

    std::thread::scope(|scope| {
        for (seed, Job { shapes, expected, .. }) in (0..4).zip(&jobs) {
            let (mut context, input) = (engine.context().unwrap(), [seeded(&shapes.inputs[0], seed)]);
            scope.spawn(move || (0..100).for_each(|_| assert!(context.infer(&input).unwrap()[0] == *expected)));
        }
    });
}

/// The arena's own ports are filled with a mark, which a copy would overwrite and a kernel would read as NaN.
#[test]
fn kernels_use_aligned_device_memory_as_it_lies_and_the_rest_is_copied() {
    let Some(arch) = devices::gpu("runs with no copy") else {
        return;
    };
    let backend = tenon_cuda::backend(&arch, Default::default()).unwrap();
    // The input has two readers, and the output two writers. In FP16, Hopper's copy engine reads the input.
    let graph = text::parse(
        "%x = input : f16[1,8192,128]
         %r = cast(f32) %x
         %w = const : f32[128,128]
         %h = matmul(transpose_b:false) %r %w
         %p = softmax(axis:2) %r
         %y = concat(axis:1) %h %p
         output \"y\" %y",
    );
    let graph = tenon_opt::optimise(&graph.unwrap()).unwrap();
    let plan = lower(&graph, backend.layouts(Precision::Fp16), &vec![0; graph.values.len()], &Default::default());
    let mut chosen = Chosen::best(plan.unwrap());
    let (plan, mut gathers) = (chosen.plan.clone(), false);
    for (step, choice) in plan.steps.iter().zip(&mut chosen.choices) {
        let streamed = backend.tactics(step).unwrap().iter().position(|tactic| tactic.name.contains("stream"));
        gathers |= streamed.is_some() && step.inputs[0].buffer == plan.inputs[0].buffer;
        *choice = streamed.unwrap_or(0);
    }
    assert_eq!(gathers, arch == "sm_90");
    let plans = [chosen];
    let program = backend.load(&plans, &backend.compile(&plans, &[], &|_| {}).unwrap()).unwrap();
    let (mut executor, stream) = (program.executor(1).unwrap(), new_stream());
    let ports = [&plan.inputs[0], &plan.outputs[0]].map(|view| plan.byte_range(view));

    let aligned = |data: &[u8]| Memory::shifted(data, 0);
    let [just_aligned, misaligned] = [16, 4].map(|shift| move |data: &[u8]| Memory::shifted(data, shift));
    let pinned = |data: &[u8]| Memory::holding(data, true);
    // Each with whether it is copied.
    type Kind<'a> = (&'a dyn Fn(&[u8]) -> Memory, bool);
    let kinds: [Kind<'_>; 4] = [(&aligned, false), (&misaligned, true), (&just_aligned, false), (&pinned, true)];
    for (seed, pair) in kinds.iter().flat_map(|input| kinds.iter().map(move |output| [input, output])).enumerate() {
        let input = seeded_tensor(&graph[graph.inputs[0]].ty, seed as u64);
        executor.input_mut(0).copy_from_slice(input.bytes());
        executor.run().unwrap();
        let expected = executor.output(0).to_vec();
        ports.iter().for_each(|port| executor.write_arena(port.start, &vec![0xff; port.len()]).unwrap());

        let memory = [pair[0].0(input.bytes()), pair[1].0(&vec![0; expected.len()])];
        let [from, to] = memory.map(|Memory { address, bytes }| [Binding { port: 0, address, bytes }]);
        let streams = executor.streams().unwrap();
        // SAFETY: neither the memory nor the stream is ever freed.
        unsafe { streams.enqueue(&from, &to, stream) }.and_then(|()| streams.wait(&[])).unwrap();
        assert!(memory[0].read() == input.bytes() && memory[1].read() == expected, "pair {seed}");
        let copied = ports.clone().map(|port| executor.read_arena(port).unwrap().iter().any(|&byte| byte != 0xff));
        assert_eq!(copied, pair.map(|kind| kind.1), "pair {seed}");
    }
}

#[test]
fn an_output_may_take_the_place_of_its_input() {
    let network = exported(
        "%x = input : f32[700,900]
         %y = transpose(order:[1,0]) %x
         output \"y\" %y",
    );
    let Some(engine) = on_gpu("running in place", &network) else { return };
    let mut context = engine.context().unwrap();
    let job = Job::new(&mut context, &engine.info().shapes[0], 1, false);
    let job = Job { memory: [job.memory[0]; 2], ..job };
    job.enqueue(&mut context, new_stream());
    context.wait().unwrap();
    job.check();
}

fn exported(source: &str) -> Network {
    let file = tempfile::NamedTempFile::new().unwrap();
    tenon_formats::export_onnx(&text::parse(source).unwrap(), file.path(), None).unwrap();
    Network::load(file.path()).unwrap()
}

/// `Gather(i, i)` and `NonZero(i)` of two indices, as ONNX's own bytes: the exporter writes neither checks nor counts.
fn checked_and_counted() -> Network {
    let field =
        |number: u8, parts: &[&[u8]]| [vec![number << 3 | 2, parts.concat().len() as u8], parts.concat()].concat();
    let two_i64 = field(1, &[&[8, 7], &field(2, &[&field(1, &[&[8, 2]])])]);
    let (i, [y, z]) = (field(1, &[b"i"]), [b"y", b"z"].map(|name| field(2, &[name])));
    let nodes = [field(1, &[&i, &i, &y, &field(4, &[b"Gather"])]), field(1, &[&i, &z, &field(4, &[b"NonZero"])])];
    let outputs = [b"y", b"z"].map(|name| field(12, &[&field(1, &[name])]));
    let graph = field(7, &[&nodes.concat(), &field(11, &[&i, &field(2, &[&two_i64])]), &outputs.concat()]);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, [&[8, 8], &graph[..], &field(8, &[&[16, 17]])].concat()).unwrap();
    Network::load(file.path()).unwrap()
}

#[test]
fn waiting_gives_true_shapes_and_tells_of_an_index_out_of_range() {
    let Some(engine) = on_gpu("checks on a stream", &checked_and_counted()) else { return };
    let mut context = engine.context().unwrap();
    let mut run = |indices: [i64; 2]| {
        let input = Memory::holding(indices.map(i64::to_le_bytes).as_flattened(), false).address;
        let outputs = [(); 2].map(|()| Memory::holding(&[0; 16], false).address);
        // SAFETY: the memory is never freed.
        unsafe { context.enqueue(&engine.info().shapes[0], &[input], &outputs, null_mut()) }.unwrap();
        context.wait()
    };
    assert_eq!(run([0, 1]).unwrap(), [vec![2], vec![1, 1]]);
    assert_eq!(run([1, 2]).unwrap_err().diagnostics()[0].code, "run.check");
    assert_eq!(run([1, 1]).unwrap(), [vec![2], vec![1, 2]]);
}

#[test]
fn a_thousand_runs_give_the_same_bits() {
    let attention = exported(
        "%x = input : f32[2,150,768]
         %w = const : f32[768,64]
         %h = matmul(transpose_b:false) %x %w
         %n = normalize(axis:2,epsilon:0.001,centre:true) %h
         %s = matmul(transpose_b:true) %n %h
         %p = softmax(axis:2) %s
         %y = matmul(transpose_b:false) %p %n
         output \"y\" %y",
    );
    for network in [road(LoadOptions::new()), attention] {
        let Some(engine) = on_gpu("repeating a run on the GPU", &network) else { return };
        let (mut context, inputs) =
            (engine.context().unwrap(), [0, 1].map(|seed| [seeded(&engine.info().inputs[0], seed)]));
        // Two inputs take turns, so that what one run leaves behind cannot stand in for the next one's work.
        let firsts = inputs.each_ref().map(|input| context.infer(input).unwrap());
        assert!(firsts[0] != firsts[1]);
        (0..1000).for_each(|run| assert!(context.infer(&inputs[run % 2]).unwrap() == firsts[run % 2], "run {run}"));
    }
}

#[test]
fn an_application_keeps_its_own_cuda_context() {
    use cudarc::driver::sys;
    let Some(engine) = on_gpu("running beside another CUDA context", &road(LoadOptions::new())) else { return };
    let input = [seeded(&engine.info().inputs[0], 1)];
    let expected = engine.context().unwrap().infer(&input).unwrap();
    let mut own = null_mut();
    // SAFETY: the pointer is to a local, and the context is never destroyed.
    unsafe { sys::cuCtxCreate_v2(&mut own, 0, 0) }.result().unwrap();
    assert!(engine.context().unwrap().infer(&input).unwrap() == expected);
    drop(engine);
    assert_eq!(cuda::ctx::get_current().unwrap(), Some(own));
}

#[test]
fn a_stream_in_a_capture_is_refused_and_nothing_is_disturbed() {
    // The global mode would also forbid what other tests' threads do.
    use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    let network = road(LoadOptions::new().batch_range(1, 1, 2));
    let Some(engine) = on_gpu("running on a captured stream", &network) else { return };
    let (mut context, stream) = (engine.context().unwrap(), new_stream());
    let [earlier, refused] = [0, 1].map(|set| Job::new(&mut context, &engine.info().shapes[set], 1, false));
    earlier.enqueue(&mut context, stream);
    let [input, output] = refused.memory.map(|memory| [memory.address]);
    // SAFETY: the stream and the memory are never freed.
    let outcome = unsafe {
        cuda::stream::begin_capture(stream.cast(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).unwrap();
        let outcome = context.enqueue(&refused.shapes, &input, &output, stream);
        cuda::stream::end_capture(stream.cast()).unwrap();
        outcome
    };
    assert_eq!(outcome.unwrap_err().diagnostics()[0].code, "cuda.stream");
    context.wait().unwrap();
    earlier.check();
}

#[test]
fn a_cpu_engine_refuses_a_stream() {
    let engine = Builder::new().build(&road(LoadOptions::new())).unwrap();
    let mut context = engine.context().unwrap();
    // SAFETY: the call is refused before any address is used.
    let error = unsafe { context.enqueue(&engine.info().shapes[0], &[8], &[8], null_mut()) }.unwrap_err();
    assert!(error.to_string().contains("cpu") && context.wait().is_err());
}
