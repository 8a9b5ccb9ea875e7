//! Graphs of every kind, made one at a time so that any number fits in memory.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rayon::prelude::*;
use tenon::Precision;

use crate::devices::gpu;
use crate::harness::Case;
use crate::{count, discrete, generator, instruction_sets, integers};

/// The other tests take the seeds below this.
const FIRST_SEED: u64 = 1000;

/// Lines of equal or nearly equal elements that are normalised, and a GELU whose results are all tiny.
const HARD_SEEDS: [u64; 9] = [37955, 43918, 60717, 66978, 69924, 78939, 89458, 90024, 94674];

fn case(seed: u64) -> (Case, Precision) {
    match seed % 10 {
        0 => (Case::quantised(format!("INT8 network {seed}"), integers::network(seed)), Precision::Int8),
        1 => (Case::quantised(format!("mixed network {seed}"), integers::mixed_network(seed)), Precision::Int8),
        2 | 3 => (Case::new(format!("discrete network {seed}"), discrete::network(seed)), Precision::Fp32),
        _ => (Case::new(format!("network {seed}"), generator::network(seed)), Precision::Fp32),
    }
}

fn check_seeds(count: u64, check: impl Fn(usize, Case, Precision) + Sync) {
    let fails = |&seed: &u64| {
        let run = || {
            let (case, precision) = case(seed);
            check(seed as usize / 10, case, precision);
        };
        catch_unwind(AssertUnwindSafe(run)).is_err()
    };
    let seeds: Vec<u64> = match std::env::var("TENON_TEST_SEEDS") {
        Ok(seeds) => seeds.split(',').map(|seed| seed.trim().parse().unwrap()).collect(),
        Err(_) => (FIRST_SEED..FIRST_SEED + count).collect(),
    };
    let failed: Vec<_> = seeds.into_par_iter().filter(fails).collect();
    assert!(failed.is_empty(), "these seeds failed, and TENON_TEST_SEEDS tries them again: {failed:?}");
}

/// Each graph takes one instruction set in turn.
#[test]
fn cpu_matches_the_reference_on_many_graphs() {
    let backends: Vec<_> = instruction_sets().into_iter().map(|set| tenon_cpu::backend(Some(set))).collect();
    check_seeds(count(200), |turn, case, precision| {
        case.check_every_tactic(&*backends[turn % backends.len()], precision);
    });
}

#[test]
fn cpu_matches_the_reference_on_hard_graphs_with_every_instruction_set() {
    for (case, precision) in HARD_SEEDS.map(case) {
        for set in instruction_sets() {
            case.check_every_tactic(&*tenon_cpu::backend(Some(set)), precision);
        }
    }
}

/// Compiling takes most of the time, so each graph takes one round of tactics. Half the float graphs run in FP16.
#[test]
fn gpu_matches_the_reference_on_many_graphs() {
    let Some(arch) = gpu("running many graphs on the GPU") else { return };
    let backend = tenon_cuda::backend(&arch, Default::default()).unwrap();
    check_seeds(count(20), |turn, case, precision| {
        let precision = if precision == Precision::Fp32 && turn % 2 == 0 { Precision::Fp16 } else { precision };
        let one = |rounds: usize| turn / 2 % rounds..turn / 2 % rounds + 1;
        case.check_rounds(&*backend, precision, &case.plan(&*backend, precision), one);
    });
}
