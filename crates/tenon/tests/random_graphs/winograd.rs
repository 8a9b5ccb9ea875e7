//! Convolutions of stride 1, with the sizes at which the CPU takes each of Winograd's tiles.

use std::collections::BTreeSet;

use fastrand::Rng;
use rayon::prelude::*;
use tenon::Precision;
use tenon_ir::*;

use crate::generator::Generator;
use crate::harness::Case;
use crate::{assert_covers, check_backend, count, instruction_sets};

const KERNELS: [[usize; 2]; 9] = [[3, 3], [3, 1], [1, 3], [5, 5], [1, 5], [3, 5], [7, 1], [7, 7], [3, 3]];

fn convolution(mut generator: Generator, window: Window, groups: usize, outputs: usize) -> Graph {
    let x = generator.pictures[0];
    let mut y = generator.filtered(x, window, groups, outputs).unwrap();
    let has_residual = generator.graph.shape(y) == generator.graph.shape(x);
    for adds in [false, true] {
        y = if adds && has_residual { generator.node(Op::Binary(Binary::Add), &[y, x]).unwrap() } else { y };
        if let Some(activation) = generator.pick(&[None, None, Some(Unary::Relu), Some(Unary::Silu)]) {
            y = generator.node(Op::Unary(activation), &[y]).unwrap();
        }
    }
    generator.pictures.push(y);
    generator.finish()
}

fn awkward(seed: u64) -> Graph {
    let (mut random, kernel) = (Rng::with_seed(seed), KERNELS[seed as usize % KERNELS.len()]);
    let mut pick = |options: &[usize]| *random.choice(options).unwrap();
    let (groups, depth, batch) = (pick(&[1, 1, 2]), pick(&[4, 5, 16, 17, 33]), pick(&[1, 1, 2]));
    let (width, dilation) = (pick(&[depth, depth, 1, 24, 50]), [0; 2].map(|_| pick(&[1, 1, 1, 2, 3])));
    let reach = [0, 1].map(|axis| kernel[axis] / 2 * dilation[axis]);
    let [pad_before, pad_after] = if pick(&[0, 0, 1]) == 0 {
        [reach; 2]
    } else {
        [0; 2].map(|_| reach.map(|reach| pick(&[0, reach, reach + 2])))
    };
    let [height, breadth] = [0, 1].map(|axis| {
        (2 * reach[axis] + 1).saturating_sub(pad_before[axis] + pad_after[axis]) + pick(&[1, 5, 6, 11, 12, 13, 18])
    });
    let generator = Generator::new(Rng::with_seed(seed), [batch, groups * depth, height, breadth]);
    convolution(generator, Window { kernel, stride: [1; 2], dilation, pad_before, pad_after }, groups, groups * width)
}

/// Pictures that are fetched ahead, more channels than one product takes, and enough pixels for the largest tile.
fn large(seed: u64) -> Graph {
    let (shape, kernel) =
        [([1, 20, 109, 97], [3, 1]), ([1, 133, 6, 9], [3, 3]), ([1, 16, 59, 53], [3, 3])][seed as usize];
    let padding = kernel.map(|taps| taps / 2);
    let window = Window { pad_before: padding, pad_after: padding, ..Window::new(kernel) };
    convolution(Generator::new(Rng::with_seed(seed), shape), window, 1, shape[1])
}

#[test]
fn cpu_winograd_matches_the_reference() {
    let awkward = (0..count(90)).into_par_iter().map(|seed| Case::new(format!("filter {seed}"), awkward(seed)));
    let large = (0..3u64).into_par_iter().map(|seed| Case::new(format!("large filter {seed}"), large(seed)));
    let cases: Vec<_> = large.chain(awkward).collect();
    for set in instruction_sets() {
        let tactics = check_backend(&*tenon_cpu::backend(Some(set)), Precision::Fp32, &cases);
        let tiles: BTreeSet<_> = tactics.into_iter().filter(|name| name.contains("winograd")).collect();
        assert_covers(
            &tiles,
            &["fused", "staged", "2x2", "4x4", "6x6", "2x4", "2x1", "4x1", "6x1", "1x2", "1x4", "1x6"],
        );
    }
}
