//! A run allocates nothing. This is a program of its own, because it counts for the whole process.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tenon::{Builder, Network};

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
    let network = Network::load(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/road/road.onnx")).unwrap();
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
