//! Times every tactic of every step, to check the cost models that rank them. A tool for tenon's developers.
//!
//!     cargo run --release --example tactics -- cpu|cuda [int8] MODEL... > times.tsv

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tenon::{Precision, Result};
use tenon_runtime::{Backend, Chosen, Work, lower, tuning::Tuner};

/// The cost models are trusted to put the winner among this many.
const MAX_TACTICS: usize = 14;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (backend, precision) = match arguments.first().map(String::as_str) {
        Some("cuda") => (tenon_cuda::backend(&tenon_cuda::device_arch()?, Default::default())?, Precision::Fp16),
        _ => (tenon_cpu::backend(None), Precision::Fp32),
    };
    let is_int8 = arguments.get(1).is_some_and(|word| word == "int8");
    let (precision, models) =
        (if is_int8 { Precision::Int8 } else { precision }, arguments.iter().skip(1 + usize::from(is_int8)));
    println!("model\tstep\tinput\toutput\ttaps\tresidual\trank\ttactic\tmicroseconds");
    models.into_iter().try_for_each(|model| sweep(&*backend, precision, Path::new(model)))
}

fn sweep(backend: &dyn Backend, precision: Precision, model: &Path) -> Result<()> {
    let original = tenon_formats::import(model, &Default::default())?;
    let mut graph = tenon_opt::optimise(&original)?;
    if precision == Precision::Int8 {
        let scales = tenon_quant::source_tensors(&original).into_iter().map(|(name, _)| (name, 0.03)).collect();
        tenon_quant::insert_roundings(&mut graph, &original, &scales, &|_, _| true)?;
        tenon_quant::use_integers(&mut graph, &|_, _| true, tenon_quant::Grids::Refined)?;
    }
    let plan = Arc::new(lower(
        &graph,
        backend.layouts(precision),
        &tenon_runtime::range::shifts(&graph, &[]),
        &Default::default(),
    )?);
    let tactics = plan.steps.iter().map(|step| backend.tactics(step)).collect::<Result<Vec<_>>>()?;
    let mut tuner = Tuner::new(backend, std::thread::available_parallelism().map_or(1, usize::from), &|_| {});
    let chosen = |choices| Chosen { plan: Arc::clone(&plan), choices };

    let (name, mut best) =
        (model.file_stem().unwrap_or_default().display(), vec![(Duration::MAX, 0); plan.steps.len()]);
    for rank in 0..tactics.iter().map(Vec::len).max().unwrap_or(0).min(MAX_TACTICS) {
        let choices: Vec<_> = tactics.iter().map(|options| if rank < options.len() { rank } else { 0 }).collect();
        let profile = tuner.profile(&chosen(choices))?;
        for (index, step) in plan.steps.iter().enumerate().filter(|(index, _)| rank < tactics[*index].len()) {
            let time = profile[index];
            let taps =
                if let Work::Conv(conv) = &step.work { conv.phases[0][0].taps * conv.phases[0][1].taps } else { 0 };
            let (input, output, residual) = (&step.inputs[0].shape, &step.output.shape, step.epilogue.residual);
            let (tactic, microseconds) = (&tactics[index][rank].name, time.as_secs_f64() * 1e6);
            println!("{name}\t{index}\t{input:?}\t{output:?}\t{taps}\t{residual}\t{rank}\t{tactic}\t{microseconds:.2}");
            best[index] = best[index].min((time, rank));
        }
    }
    for (label, choices) in
        [("ranked first", vec![0; best.len()]), ("fastest", best.iter().map(|best| best.1).collect())]
    {
        let mut executor = tuner.start(&chosen(choices))?;
        let time = (0..20).map(|_| executor.run()).collect::<Result<Vec<_>>>()?.into_iter().min().unwrap_or_default();
        eprintln!("{name}: {time:.3?} with the tactics {label}");
    }
    Ok(())
}
