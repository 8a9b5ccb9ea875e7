//! Depthwise 3x3 windows on rows that are long enough for floats to slide along, and for bytes to be taken in wide pixels.

use fastrand::Rng;
use rayon::prelude::*;
use tenon::Precision;
use tenon_ir::*;

use crate::generator::{Generator, padded};
use crate::harness::Case;
use crate::{assert_covers, check_backend, instruction_sets, integers};

const COUNT: u64 = 12;

fn network(seed: u64) -> Graph {
    let (mut random, channels) = (Rng::with_seed(seed), [16, 32, 48, 8][seed as usize % 4]);
    let shape = [random.usize(1..3), 3, random.usize(3..6), [19, 41, 71][seed as usize % 3]];
    let mut generator = Generator::new(random, shape);
    let [pad_before, pad_after] = [0; 2].map(|_| [0; 2].map(|_| generator.pick(&[1, 1, 0, 3])));
    let (x, point) = (generator.pictures[0], Window::new([1, 1]));
    let y = generator.rectified(x, point, 1, channels);
    let y = generator.rectified(y, Window { pad_before, pad_after, ..padded(3) }, channels, channels);
    let y = generator.rectified(y, point, 1, 3);
    generator.pictures.push(y);
    generator.finish()
}

#[test]
fn cpu_matches_the_reference_on_long_depthwise_rows() {
    let both = |seed| {
        let (name, quantised) = (format!("long rows {seed}"), integers::quantised(network(seed), seed, false));
        (Case::new(name.clone(), network(seed)), Case::quantised(name, quantised))
    };
    let (floats, bytes): (Vec<_>, Vec<_>) = (0..COUNT).into_par_iter().map(both).unzip();
    for set in instruction_sets() {
        let backend = tenon_cpu::backend(Some(set));
        assert_covers(&check_backend(&*backend, Precision::Fp32, &floats), &["rows"]);
        assert_covers(&check_backend(&*backend, Precision::Int8, &bytes), &["conv.int8.depthwise", "copy.int8"]);
    }
}

/// It is large enough to be fetched ahead, which here is backwards.
#[test]
fn cpu_matches_the_reference_on_a_flipped_picture() {
    let (mut generator, point) = (Generator::new(Rng::with_seed(1), [1, 1, 161, 160]), Window::new([1, 1]));
    let x = generator.pictures[0];
    let y = generator.rectified(x, point, 1, 16);
    let mut ranges = Vec::from_iter(generator.graph.shape(y).iter().map(|&len| SliceRange::new(0, len)));
    ranges[2] = SliceRange { start: 160, step: -1, len: 161 };
    let y = generator.node(Op::Slice { ranges }, &[y]).unwrap();
    let filtered = generator.rectified(y, padded(3), 16, 16);
    let y = generator.node(Op::Binary(Binary::Mul), &[filtered, y]).unwrap();
    let y = generator.rectified(y, point, 1, 1);
    generator.pictures.push(y);
    let (case, backend) = (Case::new("flipped".into(), generator.finish()), tenon_cpu::backend(None));
    let plan = case.plan(&*backend, Precision::Fp32);
    assert!(plan.steps.iter().any(|step| step.kind() == "conv" && step.inputs[0].strides[2] < 0));
    case.check_rounds(&*backend, Precision::Fp32, &plan, |_| 0..1);
}

#[test]
fn a_pointwise_layer_that_keeps_its_width_goes_with_the_next_depthwise_one() {
    let parts = |between: usize| {
        let mut generator = Generator::new(Rng::with_seed(1), [1, 16, 200, 200]);
        let mut y = generator.pictures[0];
        for channels in [32, between] {
            y = generator.rectified(y, Window::new([1, 1]), 1, channels);
            y = generator.rectified(y, padded(3), channels, channels);
        }
        generator.pictures.push(y);
        let graph = tenon_opt::optimise(&generator.finish()).unwrap();
        let layouts = tenon_cpu::backend(None).layouts(Precision::Fp32);
        let plan = tenon_runtime::lower(&graph, layouts, &vec![0; graph.values.len()], &Default::default()).unwrap();
        Vec::from_iter(plan.steps.iter().map(|step| step.parts.len()).filter(|&parts| parts > 0))
    };
    assert_eq!([parts(32), parts(16)], [vec![2, 2], vec![3]]);
}
