//! A run allocates nothing, and memory stays flat under load. This is a program of its own, because it counts for the
//! whole process. `TENON_TEST_RUNS` sets the size of the load.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{env, fs, thread};

use tenon::{Builder, Context, Engine, LoadOptions, Network, Tensor};

const ROAD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/road/road.onnx");
const THREADS: usize = 8;
const RUNS_PER_CONTEXT: usize = 10;

static ALONE: Mutex<()> = Mutex::new(());

struct Counting(AtomicUsize);

// SAFETY: both methods pass their arguments on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(1, Relaxed);
        // SAFETY: passed on from the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: passed on from the caller.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting(AtomicUsize::new(0));

#[test]
fn a_run_allocates_nothing() {
    let _alone = ALONE.lock();
    let network = Network::load(ROAD).unwrap();
    let mut context = Builder::new().threads(2).build(&network).unwrap().context().unwrap();
    let mut allocations_of_a_run = || {
        let before = ALLOCATOR.0.load(Relaxed);
        context.input_bytes_mut("image").unwrap().fill(0x42);
        context.run().unwrap();
        assert!(!context.output_bytes("scores").unwrap().is_empty());
        ALLOCATOR.0.load(Relaxed) - before
    };
    // Threads allocate as they start, which may still be going on.
    assert_eq!((0..3).map(|_| allocations_of_a_run()).min(), Some(0));
}

fn scores(context: &mut Context, picture: &Tensor) -> Vec<u8> {
    context.set_input("image", picture).unwrap();
    context.run().unwrap();
    context.output_bytes("scores").unwrap().to_vec()
}

fn resident_kib() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

/// Each thread has its own picture, and makes a new context now and then.
fn run_side_by_side(engine: &Engine, cases: &[(Tensor, Vec<u8>)], runs: usize) {
    thread::scope(|scope| {
        for (picture, expected) in cases {
            scope.spawn(move || {
                for _ in 0..runs.div_ceil(THREADS * RUNS_PER_CONTEXT) {
                    let mut context = engine.context().unwrap();
                    (0..RUNS_PER_CONTEXT).for_each(|_| assert!(scores(&mut context, picture) == *expected));
                }
            });
        }
    });
}

#[test]
fn eight_threads_get_the_same_bits_from_one_engine_in_flat_memory() {
    let _alone = ALONE.lock();
    let runs = env::var("TENON_TEST_RUNS").map_or(800, |runs| runs.parse().unwrap());
    let shape = [1, 3, 8, 16];
    let network = Network::load_with(ROAD, &LoadOptions::new().shape(None, &shape)).unwrap();
    let engine = Builder::new().threads(2).build(&network).unwrap();
    let mut random = fastrand::Rng::with_seed(0);
    let case = |_| {
        let pixels: Vec<f32> = (0..shape.iter().product()).map(|_| 255.0 * random.f32()).collect();
        let picture = Tensor::new(&shape, pixels).unwrap();
        let expected = scores(&mut engine.context().unwrap(), &picture);
        (picture, expected)
    };
    let cases: Vec<_> = (0..THREADS).map(case).collect();
    assert!(cases[0].1 != cases[1].1);

    // The allocator's pools and the threads' stacks fill first.
    run_side_by_side(&engine, &cases, runs / 5);
    let before = resident_kib();
    run_side_by_side(&engine, &cases, runs);
    let after = resident_kib();
    eprintln!("{runs} runs: {before} KiB before, {after} KiB after");
    assert!(after < before + 4096, "memory grew from {before} to {after} KiB");
}
