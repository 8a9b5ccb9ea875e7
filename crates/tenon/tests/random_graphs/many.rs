//! Graphs of every kind, made one at a time so that any number fits in memory. Each takes one instruction set in turn.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rayon::prelude::*;
use tenon::{InstructionSet, Precision};

use crate::harness::Case;
use crate::{count, discrete, generator, integers};

/// The other tests take the seeds below this.
const FIRST_SEED: u64 = 1000;

fn case(seed: u64) -> (Case, Precision) {
    match seed % 10 {
        0 => (Case::quantised(format!("INT8 network {seed}"), integers::network(seed)), Precision::Int8),
        1 => (Case::quantised(format!("mixed network {seed}"), integers::mixed_network(seed)), Precision::Int8),
        2 | 3 => (Case::new(format!("discrete network {seed}"), discrete::network(seed)), Precision::Fp32),
        _ => (Case::new(format!("network {seed}"), generator::network(seed)), Precision::Fp32),
    }
}

#[test]
fn cpu_matches_the_reference_on_many_graphs() {
    let backends: Vec<_> = InstructionSet::available().into_iter().map(|set| tenon_cpu::backend(Some(set))).collect();
    let fails = |&seed: &u64| {
        let check = || {
            let (case, precision) = case(seed);
            case.check_every_tactic(&*backends[seed as usize / 10 % backends.len()], precision)
        };
        catch_unwind(AssertUnwindSafe(check)).is_err()
    };
    let failed: Vec<_> = (FIRST_SEED..FIRST_SEED + count(200)).into_par_iter().filter(fails).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}
