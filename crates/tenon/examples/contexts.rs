//! Runs an engine in one to four contexts at once. On a GPU, one's transfers then overlap another's kernels.
//!
//!     cargo run --release --example contexts -- ENGINE

use std::time::{Duration, Instant};

use tenon::{Context, Engine, Result};

const DURATION: Duration = Duration::from_millis(500);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let engine = Engine::load(std::env::args_os().nth(1).ok_or("give an engine")?)?;
    let mut contexts = Vec::new();
    for count in 1..=4 {
        let mut context = engine.context()?;
        for port in &engine.info().inputs {
            context.input_bytes_mut(&port.name)?.fill(0);
        }
        contexts.push(context);
        let total: Result<f64> = std::thread::scope(|scope| {
            let threads: Vec<_> = contexts.iter_mut().map(|context| scope.spawn(|| runs_per_second(context))).collect();
            threads.into_iter().map(|thread| thread.join().expect("runs do not panic")).sum()
        });
        println!("{count} at once: {:.0} runs per second", total?);
    }
    Ok(())
}

fn runs_per_second(context: &mut Context) -> Result<f64> {
    let (start, mut runs) = (Instant::now(), 0.0);
    while start.elapsed() < DURATION {
        context.run()?;
        runs += 1.0;
    }
    Ok(runs / start.elapsed().as_secs_f64())
}
