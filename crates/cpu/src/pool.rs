//! Threads that share the tasks of one step, and wake within a microsecond while a network is running.
//!
//! The caller works too. Each thread starts on its own share, so that it tends to find the previous step's results
//! in its own cache, and then takes from the others. The caller never waits for a worker that has not joined in,
//! so a worker that the system has descheduled costs nothing.
#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::simd::end_streams;

/// Long enough to bridge the gap between two runs, and short enough not to starve other processes.
const SPIN: Duration = Duration::from_micros(300);
/// Tasks are claimed in about this many batches per thread.
const CLAIMS_PER_THREAD: usize = 32;

/// Of a copy. Less is not worth waking a thread for.
const BYTES_PER_TASK: usize = 256 << 10;

/// The state word: the job's number, whether it can be joined, and how many workers are in it.
const JOB_SHIFT: u32 = 32;
const OPEN: u64 = 1 << 31;
const WORKERS: u64 = OPEN - 1;

struct Job<'a> {
    tasks: usize,
    run: &'a (dyn Fn(usize, usize) + Sync),
}

#[repr(align(128))]
#[derive(Default)]
struct OwnLine<T>(T);

#[derive(Default)]
struct Shared {
    state: OwnLine<AtomicU64>,
    job: AtomicPtr<()>,
    /// The next task of each thread's share.
    cursors: Vec<OwnLine<AtomicUsize>>,
    stopping: AtomicBool,
}

pub(crate) struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    /// A forked child has none of the workers, and so does all the work itself.
    process: u32,
}

impl Pool {
    pub fn new(threads: usize) -> io::Result<Self> {
        let cursors = (0..threads.max(1)).map(|_| OwnLine::default()).collect();
        let shared = Arc::new(Shared { cursors, ..Shared::default() });
        let mut pool = Self { shared, workers: Vec::new(), process: std::process::id() };
        for index in 1..threads {
            let shared = Arc::clone(&pool.shared);
            pool.workers
                .push(thread::Builder::new().name(format!("tenon-{index}")).spawn(move || shared.serve(index))?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.shared.cursors.len()
    }

    /// Calls `run` once for each of `0..tasks`, with the number of the thread that it is on, and returns when all have finished.
    pub fn run(&mut self, tasks: usize, run: &(dyn Fn(usize, usize) + Sync)) {
        if tasks <= 1 || self.workers.is_empty() {
            (0..tasks).for_each(|task| run(task, 0));
            return end_streams();
        }
        let (shared, job) = (&*self.shared, Job { tasks, run });
        for (thread, cursor) in shared.cursors.iter().enumerate() {
            cursor.0.store(tasks * thread / shared.cursors.len(), Relaxed);
        }
        shared.job.store(std::ptr::from_ref(&job).cast_mut().cast(), Relaxed);
        let _closes_even_on_panic = Closer(shared);
        shared.state.0.fetch_add((1 << JOB_SHIFT) | OPEN, Release);
        self.workers.iter().for_each(|worker| worker.thread().unpark());
        shared.work(&job, 0);
    }

    /// Copies between slices of one length.
    pub fn copy(&mut self, to: &mut [u8], from: &[u8]) {
        assert_eq!(to.len(), from.len());
        let start = AtomicPtr::new(to.as_mut_ptr());
        self.run(from.len().div_ceil(BYTES_PER_TASK), &|task, _| {
            let first = task * BYTES_PER_TASK;
            let part = &from[first..from.len().min(first + BYTES_PER_TASK)];
            // SAFETY: `to` is borrowed exclusively, and each task has its own part of it.
            unsafe { start.load(Relaxed).add(first).copy_from_nonoverlapping(part.as_ptr(), part.len()) };
        });
    }
}

struct Closer<'a>(&'a Shared);

impl Drop for Closer<'_> {
    fn drop(&mut self) {
        let state = &self.0.state.0;
        state.fetch_and(!OPEN, AcqRel);
        let mut spins = 0u32;
        while state.load(Acquire) & WORKERS != 0 {
            spins = spins.saturating_add(1);
            if spins > 4096 { thread::yield_now() } else { std::hint::spin_loop() }
        }
    }
}

/// Ends the process if a worker panics, since its tasks would be left undone without anyone knowing.
struct AbortOnPanic;

impl Drop for AbortOnPanic {
    fn drop(&mut self) {
        if thread::panicking() {
            std::process::abort();
        }
    }
}

impl Shared {
    fn work(&self, job: &Job<'_>, thread: usize) {
        let threads = self.cursors.len();
        let batch = (job.tasks / (threads * CLAIMS_PER_THREAD)).max(1);
        for share in (thread..threads).chain(0..thread) {
            let (cursor, end) = (&self.cursors[share].0, job.tasks * (share + 1) / threads);
            while cursor.load(Relaxed) < end {
                let first = cursor.fetch_add(batch, Relaxed);
                (first..end.min(first + batch)).for_each(|task| (job.run)(task, thread));
            }
        }
        end_streams();
    }

    fn serve(&self, thread: usize) {
        let _guard = AbortOnPanic;
        let (mut served, mut idle_since, mut spins) = (0, Instant::now(), 0u32);
        while !self.stopping.load(Acquire) {
            let state = self.state.0.load(Relaxed);
            if state & OPEN != 0 && state >> JOB_SHIFT != served {
                if self.state.0.compare_exchange_weak(state, state + 1, Acquire, Relaxed).is_ok() {
                    // SAFETY: this worker joined while the job was open, and `Closer` keeps the job alive until it leaves.
                    self.work(unsafe { &*self.job.load(Relaxed).cast::<Job<'_>>() }, thread);
                    self.state.0.fetch_sub(1, Release);
                    (served, idle_since) = (state >> JOB_SHIFT, Instant::now());
                }
                continue;
            }
            spins = spins.wrapping_add(1);
            if spins.is_multiple_of(64) && idle_since.elapsed() > SPIN {
                thread::park();
                idle_since = Instant::now();
            }
            std::hint::spin_loop();
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            return self.workers.drain(..).for_each(std::mem::forget);
        }
        self.shared.stopping.store(true, Release);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            _ = worker.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_whether_workers_are_spinning_or_asleep() {
        for threads in [1, 2, 5] {
            let mut pool = Pool::new(threads).unwrap();
            for tasks in (0..300).chain([10_000]) {
                if tasks % 100 == 0 {
                    thread::sleep(SPIN * 4);
                }
                let counts: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
                pool.run(tasks, &|task, _| _ = counts[task].fetch_add(1, Relaxed));
                assert!(counts.iter().all(|count| count.load(Relaxed) == 1), "{tasks} tasks on {threads} threads");
            }
        }
    }

    #[test]
    fn a_copy_reaches_every_byte_and_no_other() {
        let mut pool = Pool::new(3).unwrap();
        for length in [0, 1, BYTES_PER_TASK, 5 * BYTES_PER_TASK + 7] {
            let (from, mut to) = (Vec::from_iter((0..length).map(|at| (at % 251) as u8)), vec![255; length + 1]);
            pool.copy(&mut to[..length], &from);
            assert!(to == [from, vec![255]].concat(), "{length} bytes");
        }
    }
}
