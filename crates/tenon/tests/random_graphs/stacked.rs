//! Layers with so few outputs that several pixels share a vector.

use fastrand::Rng;
use rayon::prelude::*;
use tenon::Precision;
use tenon_ir::*;

use crate::generator::Generator;
use crate::harness::Case;
use crate::mobile::{activated, convolution};
use crate::{assert_covers, check_backend, count, instruction_sets};

/// A layer with few outputs, on rows that several stacks divide.
fn narrow(seed: u64) -> Option<Graph> {
    let mut random = Rng::with_seed(seed);
    let mut pick = |options: &[usize]| *random.choice(options).unwrap();
    let (outputs, spreads) = (pick(&[1, 2, 3, 5, 8, 12, 24]), pick(&[0, 1]) == 1);
    let shape = [pick(&[1, 2]), pick(&[1, 3, 8, outputs]), pick(&[1, 2, 5]), pick(&[1, 2, 6, 15, 60, 120])];
    let [kernel, stride, dilation] =
        [&[1, 2, 3, 3, 4, 5][..], &[1, 2, 2, 3], &[1, 1, 1, 2]].map(|from| [0; 2].map(|_| pick(from)));
    let padding = |axis: usize| ((kernel[axis] - 1) * dilation[axis] + 1).saturating_sub(stride[axis]);
    let pad_before = [0, 1].map(|axis| pick(&[0, padding(axis) / 2, padding(axis)]));
    let window = Window { kernel, stride, dilation, pad_before, pad_after: [0, 1].map(|i| padding(i) - pad_before[i]) };

    let mut generator = Generator::new(random, shape);
    let x = generator.pictures[0];
    let layer = |generator: &mut Generator| match spreads {
        true => {
            let op = Op::Deconv(Deconv { window, groups: 1, output_padding: [0; 2] });
            generator.weighted(op, x, [shape[1], outputs, kernel[0], kernel[1]], outputs)
        }
        false => convolution(generator, x, window, 1, outputs),
    };
    // The first is the second's residual. A further layer keeps the sum channels-last.
    let terms = [layer(&mut generator)?, layer(&mut generator)?];
    let y = generator.node(Op::Binary(Binary::Add), &terms)?;
    let y = activated(&mut generator, y);
    let y = convolution(&mut generator, y, Window::new([1, 1]), 1, 2)?;
    generator.pictures.push(y);
    Some(generator.finish())
}

#[test]
fn cpu_matches_the_reference_on_stacked_pixels() {
    let case = |seed| Some(Case::new(format!("narrow layer {seed}"), narrow(seed)?));
    let cases: Vec<_> = (0..count(150)).into_par_iter().filter_map(case).collect();
    for set in instruction_sets() {
        let tactics = check_backend(&*tenon_cpu::backend(Some(set)), Precision::Fp32, &cases);
        assert_covers(&tactics, &["conv.stacked", "deconv.stacked.2", "deconv.stacked.3"]);
    }
}

/// A stack's weights lie otherwise at each stride and dilation.
#[test]
fn layers_that_share_weights_keep_their_own_stacks() {
    let mut generator = Generator::new(Rng::with_seed(1), [1, 3, 2, 1536]);
    let inputs = [generator.pictures[0], generator.constant(&[2, 3, 1, 5], 0.3), generator.constant(&[2], 0.5)];
    let layers = [(1, 1), (2, 1), (1, 2)].map(|(stride, dilation)| {
        let (stride, pad_before, dilation) = ([1, stride], [0, 4 * dilation], [1, dilation]);
        let window = Window { stride, dilation, pad_before, ..Window::new([1, 5]) };
        generator.node(Op::Conv(Conv { window, groups: 1 }), &inputs).unwrap()
    });
    let joined = generator.node(Op::Concat { axis: 3 }, &layers).unwrap();
    let y = convolution(&mut generator, joined, Window::new([1, 1]), 1, 2).unwrap();
    generator.pictures.push(y);
    let case = Case::new("shared weights".into(), generator.finish());
    for set in instruction_sets() {
        assert_covers(&case.check_every_tactic(&*tenon_cpu::backend(Some(set)), Precision::Fp32), &["stacked"]);
    }
}
