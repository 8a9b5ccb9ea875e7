//! The layers of networks for phones: depthwise windows, and short sums on long rows.

use fastrand::Rng;
use rayon::prelude::*;
use tenon::Precision;
use tenon_ir::*;
use tenon_runtime::Work;

use crate::generator::{Generator, padded, random_tensor};
use crate::harness::Case;
use crate::{assert_covers, check_backend, count, instruction_sets};

pub fn activated(generator: &mut Generator, x: ValueId) -> ValueId {
    let options = [None, Some(Unary::Relu), Some(Unary::Silu), Some(Unary::Sigmoid), Some(Unary::HardSwish)];
    generator.pick(&options).map_or(x, |op| generator.node(Op::Unary(op), &[x]).unwrap())
}

pub fn convolution(
    generator: &mut Generator,
    x: ValueId,
    window: Window,
    groups: usize,
    outputs: usize,
) -> Option<ValueId> {
    let y = generator.filtered(x, window, groups, outputs)?;
    let y = activated(generator, y);
    if generator.graph.shape(y) != generator.graph.shape(x) || generator.random.usize(..3) > 0 {
        return Some(y);
    }
    generator.node(Op::Binary(Binary::Add), &[y, x]).map(|sum| activated(generator, sum))
}

/// Widens, filters each channel, and narrows again.
fn bottleneck(seed: u64) -> Option<Graph> {
    let mut random = Rng::with_seed(seed);
    let mut pick = |options: &[usize]| *random.choice(options).unwrap();
    let (narrow, wide) = (pick(&[1, 2, 3, 8, 10, 17]), pick(&[1, 3, 8, 16, 19, 35, 70, 137]));
    let shape =
        [pick(&[1, 1, 2]), narrow, pick(&[1, 2, 5, 8, 13]), pick(&[1, 4, 15, 53, if wide < 20 { 301 } else { 9 }])];
    let [kernel, stride, dilation] =
        [&[3, 3, 5, 7][..], &[1, 1, 2], &[1, 1, 1, 2, 3]].map(|from| [0; 2].map(|_| pick(from)));
    let reach = [0, 1].map(|axis| kernel[axis] / 2 * dilation[axis]);
    let [pad_before, pad_after] =
        [0; 2].map(|_| reach.map(|reach| pick(&[reach, reach, reach, reach, 0, 2 * reach + 1])));
    let first = [Window::new([1, 1]), padded(3)][pick(&[0, 0, 1])];

    let mut generator = Generator::new(random, shape);
    let x = generator.pictures[0];
    let y = convolution(&mut generator, x, first, 1, wide)?;
    let y = convolution(&mut generator, y, Window { kernel, stride, dilation, pad_before, pad_after }, wide, wide)?;
    let y = convolution(&mut generator, y, Window::new([1, 1]), 1, narrow)?;
    generator.pictures.push(y);
    Some(generator.finish())
}

/// Bottlenecks whose wide tensors are large enough to be kept from memory, their halves, and halves that end in a pool.
fn chained(seed: u64) -> Graph {
    // The input, the wide channels, the depthwise kernel and stride, and whether a layer comes before and after it.
    let (shape, wide, kernel, stride, [before, after]) = [
        ([1, 2, 61, 131], 35, 3, 1, [true, true]),
        ([2, 3, 50, 67], 41, 5, 2, [true, true]),
        ([1, 1, 171, 203], 8, 7, 1, [true, false]),
        ([3, 19, 37, 127], 19, 3, 1, [false, true]),
        ([1, 1, 49, 90], 64, 3, 2, [true, false]),
        ([2, 2, 54, 74], 35, 3, 1, [true, false]),
        ([1, 19, 200, 280], 19, 3, 2, [false, false]),
        // Its rows outgrow the second-level cache.
        ([1, 1, 49, 850], 32, 3, 2, [true, true]),
    ][seed as usize];

    let mut generator = Generator::new(Rng::with_seed(seed), shape);
    let x = generator.pictures[0];
    let y =
        if before { convolution(&mut generator, x, padded(1 + seed as usize % 2 * 2), 1, wide).unwrap() } else { x };
    let window = Window { stride: [stride; 2], ..padded(kernel) };
    let y = generator.filtered(y, window, wide, wide).unwrap();
    let y = activated(&mut generator, y);
    let y = if after { convolution(&mut generator, y, padded(1), 1, 2).unwrap() } else { y };
    let halving = Pool { kind: PoolKind::Max, window: Window { stride: [2; 2], ..Window::new([2; 2]) }, ceil: false };
    // A further layer keeps the pool's result channels-last.
    let pooled = [5, 6].contains(&seed).then(|| generator.node(Op::Pool(halving), &[y]).unwrap());
    let y = pooled.map_or(y, |y| convolution(&mut generator, y, padded(1), 1, 2).unwrap());
    let y = if seed == 0 { generator.node(Op::Binary(Binary::Add), &[y, x]).unwrap() } else { y };
    generator.pictures.push(y);
    generator.finish()
}

#[test]
fn cpu_matches_the_reference_on_chains() {
    (0..8).into_par_iter().for_each(|seed| {
        let case = Case::new(format!("chain {seed}"), chained(seed));
        for set in instruction_sets() {
            let tactics = case.check_every_tactic(&*tenon_cpu::backend(Some(set)), Precision::Fp32);
            assert_covers(&tactics, &[if [0, 1, 5, 7].contains(&seed) { "chain.3" } else { "chain.2" }]);
        }
    });
}

#[test]
fn a_camera_frame_keeps_its_chains() {
    let mut generator = Generator::new(Rng::with_seed(1), [1, 16, 540, 960]);
    let (x, window) = (generator.pictures[0], Window { stride: [2; 2], ..Window::new([3, 3]) });
    let y = convolution(&mut generator, x, Window::new([1, 1]), 1, 96).unwrap();
    let y = convolution(&mut generator, y, window, 96, 96).unwrap();
    let y = convolution(&mut generator, y, Window::new([1, 1]), 1, 24).unwrap();
    generator.pictures.push(y);
    let (graph, layouts) =
        (tenon_opt::optimise(&generator.finish()).unwrap(), tenon_cpu::backend(None).layouts(Precision::Fp32));
    let plan = tenon_runtime::lower(&graph, layouts, &vec![0; graph.values.len()], &Default::default()).unwrap();
    assert!(plan.steps.iter().any(|step| step.parts.len() == 3));
}

/// A 7x5 window in which only every third row and second column is not zero, apart from any `stray` weight.
pub fn stuffed(groups: usize, stray: Option<usize>) -> Graph {
    let mut generator = Generator::new(Rng::with_seed(1), [1, 8, 11, 12]);
    let shape = [8, 8 / groups, 7, 5];
    let mut weights = random_tensor(&mut generator.random, &shape, 0.3).to_f32().to_vec();
    for (index, weight) in weights.iter_mut().enumerate() {
        let is_tap = (index / 5 % 7).is_multiple_of(3) && (index % 5).is_multiple_of(2);
        *weight = if is_tap || stray == Some(index) { *weight } else { 0.0 };
    }
    let weights = generator.graph.add_constant("weights", Tensor::new(&shape, weights).unwrap());
    let (inputs, padding) = ([generator.pictures[0], weights, generator.constant(&[8], 0.5)], [3, 2]);
    let window = Window { pad_before: padding, pad_after: padding, ..Window::new([7, 5]) };
    let y = generator.node(Op::Conv(Conv { window, groups }), &inputs).unwrap();
    generator.pictures.push(y);
    generator.finish()
}

#[test]
fn cpu_matches_the_reference_on_mobile_layers() {
    let case = |seed| Some(Case::new(format!("bottleneck {seed}"), bottleneck(seed)?));
    let cases: Vec<_> = (0..count(150)).into_par_iter().filter_map(case).collect();
    for set in instruction_sets() {
        assert_covers(&check_backend(&*tenon_cpu::backend(Some(set)), Precision::Fp32, &cases), &["rows", "strips"]);
    }
}

#[test]
fn zeros_between_taps_cost_nothing_and_a_stray_weight_is_kept() {
    let backend = tenon_cpu::backend(None);
    for (stray, expected) in [(None, [3, 3]), (Some(7 * 35 + 1), [3, 5]), (Some(7 * 35 + 5), [7, 3])] {
        for groups in [1, 8] {
            let case = Case::new(format!("stuffed window, {groups} groups, {stray:?}"), stuffed(groups, stray));
            case.check_every_tactic(&*backend, Precision::Fp32);
            let taps = case.plan(&*backend, Precision::Fp32).steps.iter().find_map(|step| match &step.work {
                Work::Conv(conv) => Some(conv.phases[0].map(|axis| axis.taps)),
                _ => None,
            });
            assert_eq!(taps, Some(expected));
        }
    }
}
