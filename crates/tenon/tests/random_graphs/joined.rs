//! Runs of layers that Hopper does in one kernel: a depthwise convolution with its pointwise neighbours, and a
//! convolution with its pool.

use std::collections::BTreeSet;
use std::io::Write;

use fastrand::Rng;
use rayon::prelude::*;
use tenon::Precision;
use tenon_ir::*;
use tenon_runtime::{Backend, Role};

use crate::devices::skip;
use crate::generator::Generator;
use crate::harness::Case;
use crate::{assert_covers, check_backend, count};

/// A window's kernel, stride and dilation.
type Sizes = [[usize; 2]; 3];

/// The input, the hidden and the output channels, and the filter. With no hidden channels there is no expansion,
/// and with no output channels no projection.
const BOTTLENECKS: [([usize; 4], usize, usize, Sizes); 10] = [
    ([1, 24, 13, 11], 136, 24, [[3, 3], [1, 1], [1, 1]]),
    ([2, 16, 19, 18], 48, 21, [[3, 3], [2, 2], [1, 1]]),
    ([1, 72, 7, 7], 400, 72, [[3, 3], [1, 1], [1, 1]]),
    ([1, 13, 9, 5], 35, 13, [[5, 5], [1, 1], [1, 1]]),
    ([3, 8, 1, 6], 130, 170, [[3, 2], [1, 3], [1, 2]]),
    ([1, 32, 18, 21], 0, 16, [[3, 3], [1, 1], [1, 1]]),
    ([2, 77, 6, 9], 0, 77, [[3, 3], [1, 1], [2, 3]]),
    ([1, 40, 10, 17], 96, 0, [[5, 3], [2, 1], [1, 1]]),
    ([2, 5, 8, 9], 150, 0, [[3, 3], [1, 1], [1, 1]]),
    ([1, 20, 5, 4], 21, 0, [[2, 3], [1, 1], [1, 1]]),
];

/// The input, the output channels, the groups, and the window.
const POOLED: [([usize; 4], usize, usize, Sizes); 5] = [
    ([3, 64, 22, 18], 72, 1, [[3, 3], [1, 1], [1, 1]]),
    ([2, 256, 19, 14], 116, 2, [[1, 3], [2, 1], [1, 2]]),
    ([1, 3, 38, 70], 64, 1, [[3, 3], [1, 1], [1, 1]]),
    ([2, 520, 2, 6], 53, 1, [[3, 1], [1, 1], [1, 1]]),
    ([1, 16, 27, 44], 80, 1, [[3, 3], [2, 2], [1, 1]]),
];

fn convolve(generator: &mut Generator, x: ValueId, outputs: usize, groups: usize, sizes: Sizes) -> ValueId {
    let [kernel, stride, dilation] = sizes;
    let padding = [0, 1].map(|axis| kernel[axis] / 2 * dilation[axis]);
    let window = Window { kernel, stride, dilation, pad_before: padding, pad_after: padding };
    generator.filtered(x, window, groups, outputs).unwrap()
}

/// A sigmoid would show in padding that is not zeroed after it.
fn activate(generator: &mut Generator, x: ValueId) -> ValueId {
    let clip = Unary::Clip { min: -0.5, max: 0.75 };
    let activation = generator.pick(&[None, Some(Unary::Relu), Some(clip), Some(Unary::Silu), Some(Unary::Sigmoid)]);
    activation.map_or(x, |activation| generator.node(Op::Unary(activation), &[x]).unwrap())
}

/// An output has another layout and type than an inner tensor.
fn finish(mut generator: Generator, y: ValueId, is_inner: bool) -> Graph {
    let y = if is_inner { generator.node(Op::Softmax { axis: 3 }, &[y]).unwrap() } else { y };
    generator.pictures.push(y);
    generator.finish()
}

pub fn bottleneck(seed: u64) -> Case {
    let (shape, hidden, outputs, filter) = BOTTLENECKS[seed as usize % BOTTLENECKS.len()];
    let mut generator = Generator::new(Rng::with_seed(seed), shape);
    let x = generator.pictures[0];
    let mut y = x;
    if hidden > 0 {
        y = convolve(&mut generator, y, hidden, 1, [[1; 2]; 3]);
        y = activate(&mut generator, y);
    }
    let channels = generator.graph.shape(y)[1];
    y = convolve(&mut generator, y, channels, channels, filter);
    y = activate(&mut generator, y);
    if outputs > 0 {
        y = convolve(&mut generator, y, outputs, 1, [[1; 2]; 3]);
        y = activate(&mut generator, y);
        y = if outputs == shape[1] { generator.node(Op::Binary(Binary::Add), &[y, x]).unwrap() } else { y };
    }
    let is_inner = (seed + seed / BOTTLENECKS.len() as u64).is_multiple_of(2);
    Case::new(format!("bottleneck {seed}"), finish(generator, y, is_inner))
}

pub fn pooled(seed: u64) -> Case {
    let (shape, outputs, groups, sizes) = POOLED[seed as usize];
    let mut generator = Generator::new(Rng::with_seed(seed), shape);
    let x = generator.pictures[0];
    let y = convolve(&mut generator, x, outputs, groups, sizes);
    let y = activate(&mut generator, y);
    let pool = Pool { kind: PoolKind::Max, window: Window { stride: [2; 2], ..Window::new([2; 2]) }, ceil: false };
    let y = generator.node(Op::Pool(pool), &[y]).unwrap();
    Case::new(format!("pooled convolution {seed}"), finish(generator, y, true))
}

fn cases() -> Vec<Case> {
    let bottlenecks = (0..count(BOTTLENECKS.len() as u64)).into_par_iter().map(bottleneck);
    (0..POOLED.len() as u64).into_par_iter().map(pooled).chain(bottlenecks).collect()
}

fn backend(arch: &str) -> Box<dyn Backend> {
    tenon_cuda::backend(arch, Default::default()).unwrap()
}

#[test]
fn only_hopper_joins_steps_and_checks_read_only_what_is_stored() {
    let mut lengths = BTreeSet::new();
    for case in cases() {
        let plan = case.plan(&*backend("sm_90"), Precision::Fp16);
        let joined: Vec<_> = plan.steps.iter().filter(|step| !step.parts.is_empty()).collect();
        assert_eq!(joined.len(), 1, "{}", case.name);
        lengths.insert(joined[0].parts.len());
        assert!(plan.checkpoints.is_sorted_by_key(|point| point.steps_done));
        for point in plan.checkpoints.iter().filter(|point| plan.buffers[point.view.buffer].role == Role::Scratch) {
            let last = &plan.steps[point.steps_done - 1];
            assert!(last.output == point.view || last.workspace.as_ref() == Some(&point.view), "{}", case.name);
        }
        for (backend, precision) in [
            (backend("sm_90"), Precision::Fp32),
            (backend("sm_87"), Precision::Fp16),
            (tenon_cpu::backend(None), Precision::Fp16),
        ] {
            assert!(case.plan(&*backend, precision).steps.iter().all(|step| step.parts.is_empty()));
        }
    }
    assert_eq!(lengths, [2, 3].into());
}

#[test]
fn gpu_matches_the_reference_on_joined_steps() {
    if let Err(cause) = tenon_cuda::can_run("sm_90") {
        return skip("hopper", "running the CUDA kernels for joined steps", &cause);
    }
    let cases = cases();
    let tactics = check_backend(&*backend("sm_90"), Precision::Fp16, &cases);
    assert_covers(&tactics, &["bottleneck", "pooled.wgmma.64x64", "pooled.wgmma.patch", "pooled.wgmma.stream"]);
    writeln!(std::io::stderr(), "sm_90 fp16: {} joined runs, {} tactics", cases.len(), tactics.len()).unwrap();
}
