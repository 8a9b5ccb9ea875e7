//! Branches that a GPU merges, or runs side by side.

use std::io::Write;

use fastrand::Rng;
use rayon::prelude::*;
use tenon::Precision;
use tenon_ir::*;
use tenon_runtime::{Layouts, Plan, View};

use crate::devices::gpu;
use crate::generator::{self, Generator, padded};
use crate::harness::Case;
use crate::{check_backend, count, discrete, pyramids};

fn layer(generator: &mut Generator, x: ValueId, kernel: usize, outputs: usize) -> ValueId {
    generator.rectified(x, padded(kernel), 1, outputs)
}

/// Blocks of branches of unequal depth, which meet in a concatenation.
fn inception(seed: u64) -> Case {
    let mut random = Rng::with_seed(seed);
    let shape = [random.usize(1..3), *random.choice(&[3, 16, 17]).unwrap(), random.usize(1..12), random.usize(1..20)];
    let mut generator = Generator::new(random, shape);
    let mut x = generator.pictures[0];
    for _ in 0..2 {
        let branch = |depth: usize| {
            (0..depth).fold(x, |y, level| {
                let kernel = if level == 0 { 1 } else { generator.pick(&[1, 3]) };
                let outputs = generator.pick(if level == 0 { &[8, 8, 16, 24, 5] } else { &[5, 8, 17] });
                layer(&mut generator, y, kernel, outputs)
            })
        };
        let branches = [1, 2, 3, 2].map(branch);
        x = generator.node(Op::Concat { axis: 1 }, &branches).unwrap();
    }
    generator.pictures.push(x);
    Case::new(format!("inception {seed}"), generator.finish())
}

/// No step of a wave may touch a byte of the arena that another writes.
fn assert_waves_are_independent(plan: &Plan, name: &str) {
    let bytes = |view: &View| {
        let (start, size) = (plan.buffers[view.buffer].start, view.dtype.size());
        let firsts = (0..view.elements()).map(|index| start + view.locate(index) * size);
        Vec::from_iter(firsts.flat_map(|first| first..first + size))
    };
    for wave in plan.steps.chunk_by(|_, step| step.is_beside_previous).filter(|wave| wave.len() > 1) {
        let mut writers = vec![None; plan.arena_bytes];
        for (index, step) in wave.iter().enumerate() {
            step.workspace.iter().chain([&step.output]).flat_map(bytes).for_each(|at| writers[at] = Some(index));
        }
        for (index, step) in wave.iter().enumerate() {
            assert!(step.views().flat_map(bytes).all(|at| writers[at].is_none_or(|writer| writer == index)), "{name}");
        }
    }
}

/// The planner's part needs no GPU: the CPU runs the same merged layers in the same order, one at a time.
#[test]
fn cpu_matches_the_reference_on_merged_and_reordered_steps() {
    let backend = tenon_cpu::backend(None);
    let plain = backend.layouts(Precision::Fp32);
    let layouts = Layouts { merges_siblings: true, overlaps: Some(|_| true), ..plain };
    let check = |seed: u64| {
        let case = match seed % 3 {
            0 => inception(seed),
            1 => Case::new(format!("network {seed}"), generator::network(seed)),
            _ => Case::new(format!("discrete network {seed}"), discrete::network(seed)),
        };
        let (plan, before) = (case.plan_with(layouts), case.plan_with(plain).steps.len());
        assert_waves_are_independent(&plan, &case.name);
        case.check_rounds(&*backend, Precision::Fp32, &plan, |_| 0..1);
        let followers = plan.steps.iter().filter(|step| step.is_beside_previous).count();
        [before - plan.steps.len(), followers]
    };
    let counts: Vec<_> = (0..count(150)).into_par_iter().map(check).collect();
    let [merged, followers] = [0, 1].map(|kind| counts.iter().filter(|counts| counts[kind] > 0).count());
    assert!(merged > counts.len() / 4 && followers > counts.len() / 2, "{merged} {followers}");
}

#[test]
fn gpu_matches_the_reference_on_branches() {
    let Some(own) = gpu("running branches side by side") else { return };
    let backend = tenon_cuda::backend(&own, Default::default()).unwrap();
    let cases: Vec<_> =
        (0..count(4)).into_par_iter().flat_map(|seed| [inception(seed), pyramids::case(seed)]).collect();
    let tactics = check_backend(&*backend, Precision::Fp16, &cases);
    writeln!(std::io::stderr(), "{own} fp16: {} branching graphs, {} tactics", cases.len(), tactics.len()).unwrap();
}
