//! INT8 layers at the limits of the CPU's shortcuts: products that overflow 16 bits, Winograd sums that wrap, and
//! weights and tuned choices that layers share.

use std::collections::BTreeSet;
use std::io::Write;

use fastrand::Rng;
use tenon_cpu::InstructionSet;
use tenon_ir::*;
use tenon_quant::Grids;
use tenon_runtime::tuning::{self, Tuner};
use tenon_runtime::{Chosen, Precision, TimingCache};

use crate::generator::Generator;
use crate::harness::Case;
use crate::instruction_sets;

const OUTPUTS: usize = 27;
/// Puts every input at the top of its grid.
const FULL: fn(usize, usize) -> f32 = |_, _| 1000.0;
const NOISE: fn(usize, usize) -> f32 = |_, _| 0.0;

/// A grid from `min` on, where the test's inputs reach `peak`.
fn grid(min: i16, peak: f32) -> Grid {
    Grid { step: 1.5 / peak, min, max: min + 255 }
}

/// Convolutions of one input, to which `pattern` is added by row and column. Outputs stay real, so that no error is
/// rounded away.
///
/// A layer has a grid, a window, and the share of its weights that are 127 or -128; the others are 0. Its first two
/// output channels have only one sign each.
fn layers(shape: [usize; 4], pattern: fn(usize, usize) -> f32, layers: &[(Grid, Window, f32)]) -> Graph {
    let mut generator = Generator::new(Rng::with_seed(shape[1] as u64), shape);
    let pattern = (0..shape[2] * shape[3]).map(|pixel| pattern(pixel / shape[3], pixel % shape[3])).collect();
    let pattern = generator.graph.add_constant("p", Tensor::new::<f32>(&[1, 1, shape[2], shape[3]], pattern).unwrap());
    let real = generator.node(Op::Binary(Binary::Add), &[generator.pictures[0], pattern]).unwrap();
    for &(grid, window, share) in layers {
        let x = generator.node(Op::Quantize(grid), &[real]).unwrap();
        let (random, terms) = (&mut generator.random, shape[1] * window.kernel[0] * window.kernel[1]);
        let weight = |index: usize| {
            let is_positive = if index < 2 * terms { index < terms } else { random.bool() };
            f32::from(random.f32() < share) * if is_positive { 1.0 } else { -1.0 }
        };
        let weights = (0..OUTPUTS * terms).map(weight).collect();
        let weights = Tensor::new::<f32>(&[OUTPUTS, shape[1], window.kernel[0], window.kernel[1]], weights).unwrap();
        let inputs = [x, generator.graph.add_constant("w", weights), generator.constant(&[OUTPUTS], 0.5)];
        let y = generator.node(Op::Conv(Conv { window, groups: 1 }), &inputs).unwrap();
        generator.pictures.push(y);
    }
    let mut graph = generator.finish();
    tenon_quant::use_integers(&mut graph, &|_, _| true, Grids::Symmetric).unwrap();
    // Only a quantised model brings -128.
    for data in graph.values.iter_mut().filter_map(|value| value.constant.as_mut()).filter(|it| it.dtype() == DType::I8)
    {
        let lowered = data.bytes().iter().map(|&byte| if byte as i8 == -127 { i8::MIN } else { byte as i8 }).collect();
        *data = Tensor::new::<i8>(data.shape(), lowered).unwrap();
    }
    assert!(graph.nodes.iter().all(Node::rounds_alike));
    graph
}

fn padded(kernel: [usize; 2]) -> Window {
    Window { pad_before: kernel.map(|n| n / 2), pad_after: kernel.map(|n| n / 2), ..Window::new(kernel) }
}

/// Returns the names of the tactics.
fn check(set: InstructionSet, graph: Graph) -> BTreeSet<String> {
    Case::quantised("extreme layers".into(), graph).check_every_tactic(&*tenon_cpu::backend(Some(set)), Precision::Int8)
}

fn has(tactics: &BTreeSet<String>, words: &str) -> bool {
    tactics.iter().any(|name| name.contains(words))
}

fn is_x86(set: InstructionSet) -> bool {
    [InstructionSet::Avx2, InstructionSet::Avx512].contains(&set)
}

#[test]
fn pairs_that_saturate_are_mended() {
    let strided = Window { stride: [2, 2], dilation: [1, 2], ..padded([3, 3]) };
    let shapes = [([2, 37, 9, 15], padded([1, 1])), ([1, 302, 7, 9], strided), ([1, 6, 12, 12], padded([5, 3]))];
    for set in instruction_sets() {
        // No pair is too large, a few are, and many are.
        for (peak, (shape, window)) in [127.0, 145.0, 1000.0].into_iter().flat_map(|peak| shapes.map(|it| (peak, it))) {
            let tactics = check(set, layers(shape, NOISE, &[(grid(0, peak), window, 1.0)]));
            assert_eq!(has(&tactics, "int8.checked"), is_x86(set));
        }
    }
}

/// With steps so coarse that the noise is rounded away.
const COARSE: Grid = Grid { step: 100.0, min: 0, max: 255 };

/// On the `COARSE` grid: `USUAL`, but for a rare pixel, which has one of `rare` in turn.
fn with_rare<const USUAL: u8>(y: usize, x: usize, rare: &[u8]) -> f32 {
    let pixel = y * 15 + x;
    COARSE.step * f32::from(if pixel % 29 == 3 { rare[pixel / 29 % rare.len()] } else { USUAL })
}

#[test]
fn words_that_wrap_around_are_mended() {
    // Weights of -128 overflow 16 bits from 33 on in eight products, from 65 in four, and from 129 in two.
    let patterns: [fn(usize, usize) -> f32; 4] = [
        |y, x| with_rare::<30>(y, x, &[31, 32, 33, 34]),
        |y, x| with_rare::<30>(y, x, &[65, 128, 129, 254, 255]),
        |y, x| with_rare::<33>(y, x, &[63, 64, 65, 66, 129, 255]),
        |y, x| with_rare::<65>(y, x, &[128, 129, 255]),
    ];
    let strided = Window { stride: [2, 1], dilation: [1, 2], ..padded([3, 3]) };
    let shapes = [([2, 48, 13, 15], padded([1, 1])), ([1, 302, 12, 15], strided), ([1, 16, 12, 15], padded([5, 3]))];
    for set in instruction_sets() {
        for (shape, window) in shapes {
            let exact = patterns.map(|pattern| layers(shape, pattern, &[(COARSE, window, 1.0)]));
            // Here the limits differ from run to run, and only some runs are halved.
            let noisy = [(75.0, 1.0), (110.0, 0.3), (255.0, 0.04)]
                .map(|(peak, share)| layers(shape, NOISE, &[(grid(0, peak), window, share)]));
            for graph in exact.into_iter().chain(noisy) {
                assert_eq!(has(&check(set, graph), "int8.checked"), is_x86(set));
            }
        }
    }
}

#[test]
fn a_task_heeds_the_limits_of_its_last_panel() {
    // With so many pixels, a task takes all the panels. Only the last output's sums can overflow.
    let (depth, width) = (16, 80);
    let mut generator = Generator::new(Rng::with_seed(0), [1, depth, 44, 45]);
    let x = generator.node(Op::Quantize(grid(0, 127.0)), &[generator.pictures[0]]).unwrap();
    let weights = (0..width * depth).map(|index| f32::from(index % depth == 0 || index / depth == width - 1)).collect();
    let weights = Tensor::new::<f32>(&[width, depth, 1, 1], weights).unwrap();
    let inputs = [x, generator.graph.add_constant("w", weights), generator.constant(&[width], 0.5)];
    let y = generator.node(Op::Conv(Conv { window: padded([1, 1]), groups: 1 }), &inputs).unwrap();
    generator.pictures.push(y);
    let mut graph = generator.finish();
    tenon_quant::use_integers(&mut graph, &|_, _| true, Grids::Symmetric).unwrap();
    assert!(graph.nodes.iter().all(Node::rounds_alike));
    for set in instruction_sets() {
        assert_eq!(has(&check(set, graph.clone()), "int8.checked"), is_x86(set));
    }
}

/// Layers whose depths are whole runs, from one block to several, and whose widths need several tables of limits.
fn deep_layer(seed: u64) -> Option<Graph> {
    let mut random = Rng::with_seed(seed);
    let (depth, side) = if seed.is_multiple_of(6) { (3120, 3) } else { (16 * random.usize(1..6), random.usize(5..12)) };
    let mut generator = Generator::new(random, [1, depth, side, side + 2]);
    let input = Grid { max: generator.pick(&[127, 255]), ..grid(0, generator.pick(&[90.0, 130.0, 170.0])) };
    let x = generator.node(Op::Quantize(input), &[generator.pictures[0]])?;
    let (kernel, width) = (generator.pick(&[1, 3]), generator.pick(&[32, 150, 272]));
    let y = if seed % 3 == 1 { generator.deconv(x) } else { generator.filtered(x, padded([1, kernel]), 1, width) }?;
    // On the finest grid, most outputs are beyond 32 bits.
    let output = Grid { step: generator.pick(&[0.02, 1e-12]), ..grid(generator.pick(&[0, -128]), 1.0) };
    let y = generator.node(Op::Quantize(output), &[y])?;
    generator.pictures.push(y);
    let mut graph = generator.finish();
    tenon_quant::use_integers(&mut graph, &|_, _| true, Grids::Symmetric).unwrap();
    Some(graph)
}

#[test]
fn deep_and_wide_layers_give_the_reference_integers() {
    let graphs = Vec::from_iter((0..36).filter_map(deep_layer));
    assert!(graphs.len() > 30 && graphs.iter().flat_map(|graph| &graph.nodes).all(Node::rounds_alike));
    for set in instruction_sets() {
        let tactics = BTreeSet::from_iter(graphs.iter().flat_map(|graph| check(set, graph.clone())));
        assert_eq!(has(&tactics, "deconv.int8.checked"), is_x86(set));
    }
}

#[test]
fn widened_copies_hold_odd_depths_and_their_padding() {
    let wide_pads = Window { pad_before: [0, 6], pad_after: [1, 4], stride: [1, 3], ..Window::new([2, 4]) };
    let windows = [Window { stride: [2, 2], ..padded([7, 7]) }, wide_pads, padded([3, 1])];
    for set in sets_with_words() {
        for (depth, min) in [(3, 0), (3, -128), (1, -255), (17, -128), (6, -20)] {
            let all = windows.map(|window| (grid(min, 255.0), window, 1.0));
            assert!(has(&check(set, layers([2, depth, 9, 11], NOISE, &all)), "int8.words"));
        }
    }
}

#[expect(clippy::explicit_write, reason = "the test harness hides what `eprintln` prints")]
fn sets_with_words() -> Vec<InstructionSet> {
    let mut sets = instruction_sets();
    sets.retain(|set| [InstructionSet::Portable, InstructionSet::Avx2].contains(set));
    if sets.is_empty() {
        writeln!(std::io::stderr(), "SKIPPED products of words: the chosen instruction set has none").unwrap();
    }
    sets
}

#[test]
fn winograd_takes_only_sums_that_it_can_divide() {
    for set in sets_with_words() {
        let tactics = |depth| check(set, layers([1, depth, 16, 16], FULL, &[(grid(0, 255.0), padded([3, 3]), 1.0)]));
        // The most channels of 9 times 128 times 255 that stay below 2^25 and 2^27.
        for (depth, tile) in [(114, "int8.winograd.4x4"), (456, "int8.winograd.4x2")] {
            let [within, beyond] = [depth, depth + 1].map(tactics);
            assert!(has(&within, tile) && !has(&beyond, tile) && has(&beyond, "winograd"), "{within:?} {beyond:?}");
        }
    }
}

#[test]
fn winograd_holds_the_largest_transformed_inputs() {
    // The signs of the first point's 4, 0, -5, 0, 1, in tiles that start one pixel before the picture.
    let pattern = |y: usize, x: usize| if (y % 4 == 1) == (x % 4 == 1) { 1000.0 } else { -1000.0 };
    let windows = [padded([3, 3]), padded([1, 3]), padded([3, 1]), Window { dilation: [2, 3], ..padded([3, 3]) }];
    for set in sets_with_words() {
        for (min, window) in [0, -128, -255].into_iter().flat_map(|min| windows.map(|window| (min, window))) {
            let tactics = check(set, layers([1, 35, 16, 15], pattern, &[(grid(min, 255.0), window, 1.0)]));
            assert!(has(&tactics, if window == windows[0] { "int8.winograd.4x4" } else { "int8.winograd" }));
        }
    }
}

/// The second of two layers takes the first one's weights.
fn tied(depth: usize, both: [(Grid, Window, f32); 2]) -> Graph {
    let mut graph = layers([1, depth, 8, 8], NOISE, &both);
    let mut weighted = graph.nodes.iter_mut().filter(|node| matches!(node.op, Op::Integer(_)));
    let (first, second) = (weighted.next().unwrap(), weighted.next().unwrap());
    second.inputs[1..3].copy_from_slice(&first.inputs[1..3]);
    graph
}

pub fn tied_with_other_scales() -> Case {
    Case::quantised("tied weights".into(), tied(20, [100.0, 200.0].map(|peak| (grid(0, peak), padded([3, 3]), 1.0))))
}

#[test]
fn layers_with_tied_weights_keep_their_own_multipliers() {
    for set in instruction_sets() {
        tied_with_other_scales().check_every_tactic(&*tenon_cpu::backend(Some(set)), Precision::Int8);
    }
}

#[test]
fn layers_with_tied_weights_join_their_taps_each_as_it_can() {
    let windows = [padded([3, 3]), Window { dilation: [1, 2], ..padded([3, 3]) }];
    for set in sets_with_words() {
        check(set, tied(3, windows.map(|window| (grid(-128, 127.0), window, 1.0))));
    }
}

#[test]
fn layers_of_one_shape_share_a_tuned_choice_only_if_they_have_the_same_tactics() {
    let backend = tenon_cpu::backend(Some(InstructionSet::Portable));
    let chosen = |shares: &[f32]| {
        let all = Vec::from_iter(shares.iter().map(|&share| (grid(0, 255.0), padded([3, 3]), share)));
        let case = Case::quantised("alike".into(), layers([1, 116, 16, 16], NOISE, &all));
        Chosen::best((*case.plan(&*backend, Precision::Int8)).clone())
    };
    let mut cache = TimingCache::default();
    Tuner::new(&*backend, 1, &|_| {}).tune(&chosen(&[0.5]), &mut cache).unwrap();
    let found = |shares: &[f32]| tuning::apply(&*backend, &mut [chosen(shares)], &cache).unwrap().found;
    assert_eq!([found(&[0.5, 0.5]), found(&[0.5, 1.0])], [2, 1]);
}
