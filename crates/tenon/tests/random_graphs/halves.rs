//! The CPU's kernels on pairs of 16-bit floats: with its own instructions, and with the software that stands in for them.

use std::io::Write;

use rayon::prelude::*;
use tenon::{InstructionSet, Precision};

use crate::harness::Case;
use crate::{assert_covers, cases, check_backend, generator, instruction_sets, transformer};

#[expect(clippy::explicit_write, reason = "the test harness hides what `eprintln` prints")]
fn check(precision: Precision, sets: &[InstructionSet], cases: &[Case]) {
    for &set in sets {
        let tactics = check_backend(&*tenon_cpu::backend(Some(set)), precision, cases);
        let family = if tenon_cpu::has_arithmetic(Some(set), precision) { "pairs" } else { "imitated" };
        let words = ["conv", "deconv", "dense"].map(|kind| format!("{kind}.{precision}.{family}"));
        assert_covers(&tactics, &words.each_ref().map(String::as_str));
    }
    if !sets.iter().any(|&set| tenon_cpu::has_arithmetic(Some(set), precision)) {
        writeln!(std::io::stderr(), "SKIPPED the instructions for {precision}: no instruction set that ran has them")
            .unwrap();
    }
}

#[test]
fn cpu_matches_the_reference_in_bf16() {
    let mut cases = cases(150);
    // Pictures that are fetched ahead, groups, and a deconvolution.
    let picture = |seed| Case::new(format!("large picture {seed}"), generator::large_picture(seed));
    cases.par_extend([1, 3, 5].into_par_iter().map(picture));
    cases.push(transformer(1));
    check(Precision::Bf16, &instruction_sets(), &cases);
}

#[test]
fn cpu_matches_the_reference_with_short_sums_in_fp16() {
    let mut sets = instruction_sets();
    sets.retain(|&set| set == InstructionSet::Portable || tenon_cpu::has_arithmetic(Some(set), Precision::Fp16));
    let mut cases = cases(300);
    // Software takes seconds over each of the largest, and the others have several blocks too.
    cases.drain(..3);
    check(Precision::Fp16, &sets, &cases);
}
