//! Ends a command that runs out of memory with an error and an exit status, where Rust would abort.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{self, Write};
use std::sync::{Mutex, OnceLock, PoisonError};

use tenon::Error;
use tenon_ir::limits::Limit;

/// What to print on the standard error and output. It is made beforehand, since nothing can be allocated by then.
static LAST_WORDS: OnceLock<[String; 2]> = OnceLock::new();

/// Until this is called a failure is passed on, since a Python program that only imports tenon is not ours to end.
pub fn exit_when_exhausted(is_json: bool) {
    let error = Error::input(Limit::MEMORY.code, "there is not enough memory for this command")
        .help("use a smaller batch or picture, or raise the process's memory limit");
    let document = if is_json { format!("{:#}\n", crate::describe_failure(&error).0) } else { String::new() };
    // The first use allocates its buffer.
    _ = io::stdout();
    _ = LAST_WORDS.set([format!("{error}\n"), document]);
}

fn checked(block: *mut u8) -> *mut u8 {
    static SPEAKING: Mutex<()> = Mutex::new(());
    if block.is_null()
        && let Some([text, document]) = LAST_WORDS.get()
    {
        let _alone = SPEAKING.lock().unwrap_or_else(PoisonError::into_inner);
        _ = io::stderr().write_all(text.as_bytes());
        _ = io::stdout().write_all(document.as_bytes());
        std::process::exit(2);
    }
    block
}

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: every call goes to the system's allocator unchanged, and `checked` neither allocates nor unwinds.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        checked(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        checked(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the same contract, and the block is the system's.
        checked(unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract, and the block is the system's.
        unsafe { System.dealloc(block, layout) }
    }
}
