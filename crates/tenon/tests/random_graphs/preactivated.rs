//! Depthwise layers after an activation of their own, whose input is also needed as it was.

use fastrand::Rng;
use rayon::prelude::*;
use tenon::Precision;
use tenon_ir::*;
use tenon_runtime::Step;

use crate::generator::{Generator, padded};
use crate::harness::Case;
use crate::instruction_sets;

#[derive(Clone, Copy, Debug)]
enum Ending {
    Nothing,
    Pointwise,
    Halving,
}

#[derive(Clone, Copy, Debug)]
struct Block {
    /// No row is a whole number of vectors.
    shape: [usize; 4],
    /// The part of an axis that the activation reads.
    slice: Option<(usize, SliceRange)>,
    activation: Unary,
    window: Window,
    ending: Ending,
}

impl Block {
    fn usual() -> Self {
        let (shape, window) = ([1, 7, 171, 221], padded(3));
        Self { shape, slice: None, activation: Unary::Relu, window, ending: Ending::Pointwise }
    }

    fn graph(self) -> Graph {
        let ([images, channels, height, width], point) = (self.shape, Window::new([1, 1]));
        let mut generator = Generator::new(Rng::with_seed(1), [images, 1, height, width]);
        let mut x = generator.filtered(generator.pictures[0], point, 1, channels).unwrap();
        let shortcut = generator.rectified(x, point, 1, 1);
        if let Some((axis, range)) = self.slice {
            let mut ranges = Vec::from(self.shape.map(|len| SliceRange::new(0, len)));
            ranges[axis] = range;
            x = generator.node(Op::Slice { ranges }, &[x]).unwrap();
        }
        let (channels, y) = (generator.graph.shape(x)[1], generator.node(Op::Unary(self.activation), &[x]).unwrap());
        let y = generator.filtered(y, self.window, channels, channels).unwrap();
        let halves = Window { stride: [2; 2], ..Window::new([2; 2]) };
        let y = match self.ending {
            Ending::Halving => {
                generator.node(Op::Pool(Pool { kind: PoolKind::Max, window: halves, ceil: false }), &[y]).unwrap()
            }
            Ending::Pointwise => generator.filtered(y, point, 1, channels).unwrap(),
            Ending::Nothing => y,
        };
        let is_alike = generator.graph.shape(y) == generator.graph.shape(x);
        let y = if is_alike { generator.node(Op::Binary(Binary::Add), &[y, x]).unwrap() } else { y };
        let y = generator.rectified(y, point, 1, 1);
        generator.pictures.extend([y, shortcut]);
        generator.finish()
    }

    /// `parts` are those of the chain that starts with the activation, if one should.
    fn check(self, parts: Option<usize>) {
        let case = Case::new(format!("{self:?}"), self.graph());
        for set in instruction_sets() {
            let backend = tenon_cpu::backend(Some(set));
            let plan = case.plan(&*backend, Precision::Fp32);
            let chain = plan.steps.iter().find(|step| step.parts.first().is_some_and(Step::activates));
            assert_eq!(chain.map(|step| step.parts.len()), parts, "{self:?} on {set}");
            case.check_rounds(&*backend, Precision::Fp32, &plan, |_| 0..1);
        }
    }
}

#[test]
fn cpu_matches_the_reference_on_chains_that_start_with_a_clip() {
    let (usual, upside_down) = (Block::usual(), SliceRange { start: 170, step: -1, len: 171 });
    // The padding must stay 0, which this clip would not leave.
    let (activation, strided) = (Unary::Clip { min: 0.25, max: 0.5 }, Window { stride: [2; 2], ..padded(5) });
    let blocks = [
        (usual, 3),
        (Block { slice: Some((2, upside_down)), ..usual }, 3),
        (Block { shape: [2, 9, 101, 147], activation, ending: Ending::Nothing, ..usual }, 2),
        (Block { shape: [3, 5, 85, 211], activation, window: strided, ..usual }, 3),
        (Block { shape: [1, 7, 172, 222], ending: Ending::Halving, ..usual }, 3),
    ];
    blocks.into_par_iter().for_each(|(block, parts)| block.check(Some(parts)));
}

#[test]
fn cpu_keeps_an_activation_apart_if_it_is_costly_or_its_rows_do_not_suit() {
    let (usual, mirrored) = (Block::usual(), SliceRange { start: 220, step: -1, len: 221 });
    let blocks = [
        Block { activation: Unary::Sigmoid, ..usual },
        Block { shape: [1, 8, 171, 221], slice: Some((1, SliceRange::new(1, 7))), ..usual },
        Block { slice: Some((3, mirrored)), ..usual },
        Block { shape: [1, 7, 12_601, 3], ..usual },
    ];
    blocks.into_par_iter().for_each(|block| block.check(None));
}
