//! The parts of a feature pyramid: sums over large pictures, gates with a shortcut, and resizes with a residual.

use fastrand::Rng;
use rayon::prelude::*;
use tenon::Precision;
use tenon_ir::*;
use tenon_runtime::Work;

use crate::generator::Generator;
use crate::harness::Case;
use crate::mobile::convolution;
use crate::{assert_covers, check_backend, count, instruction_sets};

/// Two levels, of which the finer has a gate. Some of the tensors are planar, being the network's own.
pub fn case(seed: u64) -> Case {
    let mut random = Rng::with_seed(seed);
    let (channels, size) = (*random.choice(&[1, 5, 16, 33]).unwrap(), [random.usize(2..9), random.usize(2..80)]);
    let shape = [random.usize(1..3), channels, size[0], size[1]];
    let mut generator = Generator::new(random, shape);
    let (x, pointwise) = (generator.pictures[0], Window::new([1, 1]));
    let binary = |generator: &mut Generator, op, mut operands: [ValueId; 2]| {
        generator.random.shuffle(&mut operands);
        generator.node(Op::Binary(op), &operands).unwrap()
    };
    let fine = if seed.is_multiple_of(3) { x } else { convolution(&mut generator, x, pointwise, 1, channels).unwrap() };
    let means = generator.node(Op::Reduce { kind: Reduction::Mean, axes: vec![2, 3] }, &[fine]).unwrap();
    let gate = convolution(&mut generator, means, pointwise, 1, channels).unwrap();
    let gated = binary(&mut generator, Binary::Mul, [fine, gate]);
    let gated = binary(&mut generator, Binary::Add, [gated, fine]);
    let coarse = convolution(&mut generator, x, Window { stride: [2; 2], ..pointwise }, 1, channels).unwrap();
    let (scale, filter) = ([2.0; 2], generator.pick(&[Filter::Floor, Filter::Linear]));
    let resize = Resize { size, scale, mapping: Mapping::Asymmetric, filter };
    let resized = generator.node(Op::Resize(resize), &[coarse]).unwrap();
    let y = binary(&mut generator, Binary::Add, [gated, resized]);
    let y = if seed.is_multiple_of(2) { y } else { convolution(&mut generator, y, pointwise, 1, 3).unwrap() };
    generator.pictures.push(y);
    Case::new(format!("pyramid {seed}"), generator.finish())
}

#[test]
fn cpu_matches_the_reference_on_pyramids_in_fewer_steps() {
    let cases: Vec<_> = (0..count(36)).into_par_iter().map(case).collect();
    for set in instruction_sets() {
        check_backend(&*tenon_cpu::backend(Some(set)), Precision::Fp32, &cases);
    }
    for (seed, case) in cases.iter().enumerate() {
        let steps = &case.plan(&*tenon_cpu::backend(None), Precision::Fp32).steps;
        let is_fused = steps.iter().any(|step| step.kind() == "resize" && step.epilogue.residual);
        assert!(is_fused || seed.is_multiple_of(3), "{}", case.name);
        let product = steps.iter().position(|step| matches!(step.work, Work::Binary(Binary::Mul))).unwrap();
        assert!(matches!(steps[product - 1].work, Work::Binary(Binary::Add)), "{}", case.name);
    }
}

#[test]
fn coordinates_that_are_added_to_a_resized_flow_stay_in_fp32() {
    let mut generator = Generator::new(Rng::with_seed(1), [1, 2, 3, 4]);
    let resize = Resize { size: [6, 8], scale: [2.0; 2], mapping: Mapping::Asymmetric, filter: Filter::Linear };
    let flow = generator.node(Op::Resize(resize), &[generator.pictures[0]]).unwrap();
    let beyond_fp16 = generator.constant(&[1, 2, 6, 8], 1e6);
    let y = generator.node(Op::Binary(Binary::Add), &[flow, beyond_fp16]).unwrap();
    generator.pictures.push(y);
    Case::new("flow".into(), generator.finish()).check_every_tactic(&*tenon_cpu::backend(None), Precision::Fp16);
}

#[test]
fn cpu_matches_the_reference_on_sums_over_large_pictures() {
    for (seed, (images, channels, kind)) in
        (0..).zip([(1, 2, Reduction::Mean), (2, 17, Reduction::Sum), (3, 70, Reduction::Mean)])
    {
        let mut generator = Generator::new(Rng::with_seed(seed), [images, 2, 37, 29]);
        let x = generator.pictures[0];
        let y = convolution(&mut generator, x, Window::new([1, 1]), 1, channels).unwrap();
        let y = generator.node(Op::Reduce { kind, axes: vec![2, 3] }, &[y]).unwrap();
        generator.pictures.push(y);
        let case = Case::new(format!("large sum {seed}"), generator.finish());
        for set in instruction_sets() {
            assert_covers(&case.check_every_tactic(&*tenon_cpu::backend(Some(set)), Precision::Fp32), &["totals"]);
        }
    }
}
