//! Seeded layers on both sides of every limit, on every target. `TENON_TEST_LAYERS` sets how many of each kind.

use std::collections::BTreeSet;

use tenon::dla::{FitOptions, Grade, Precision, Target};
use tenon_dla_rules::Limits;
use tenon_dla_rules::buffer::{Banks, Demand};
use tenon_ir::{
    Binary, Deconv, Filter, Lrn, Mapping, Op, Pool, PoolKind, Reduction, Resize, SliceRange, Unary, ValueId, Window,
};

use crate::harness::Model;

struct Draw {
    random: fastrand::Rng,
    limits: Limits,
    precision: Precision,
}

type Drawn = Option<(Model, ValueId)>;

impl Draw {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    fn up_to(&mut self, most: usize) -> usize {
        self.random.usize(1..=most)
    }

    /// At a limit, just over it, or well over it.
    fn around(&mut self, limit: usize) -> usize {
        self.pick(&[limit, limit + 1, limit + 1, limit + 2, 2 * limit, 3 * limit - 3])
    }

    /// A small window, with one or two of its measures near these limits: kernel, stride, dilation and padding.
    fn window(&mut self, limits: [usize; 4]) -> Window {
        let mut window = Window::new([1, 1]);
        for axis in 0..2 {
            (window.kernel[axis], window.stride[axis]) = (self.up_to(4), self.up_to(3));
            window.pad_before[axis] = self.random.usize(..window.kernel[axis]);
            window.pad_after[axis] = self.random.usize(..window.kernel[axis]);
        }
        for _ in 0..self.up_to(2) {
            let (measure, axes) = (self.random.usize(..4), self.pick(&[0..1, 1..2, 0..2]));
            let (value, sides) = (self.around(limits[measure]), self.up_to(3));
            for axis in axes {
                match measure {
                    0 => window.kernel[axis] = value.max(1),
                    1 => window.stride[axis] = value.max(1),
                    2 => window.dilation[axis] = value.max(1),
                    _ => {
                        (window.pad_before[axis], window.pad_after[axis]) = (value * (sides & 1), value * (sides >> 1))
                    }
                }
            }
        }
        window
    }

    /// An input over which the window has a few positions.
    fn under(&mut self, window: &Window, channels: usize) -> Model {
        let [height, width] = [0, 1].map(|axis| {
            let covered = window.span(axis) + self.random.usize(..3 * window.stride[axis] + 2);
            covered.saturating_sub(window.pad_before[axis] + window.pad_after[axis]).max(self.up_to(4))
        });
        Model::new(&[self.up_to(2), channels, height, width])
    }

    fn small(&mut self) -> Model {
        Model::new(&[self.up_to(2), self.pick(&[1, 3, 20]), self.up_to(6), self.up_to(6)])
    }

    fn conv(&mut self) -> Drawn {
        let Limits { conv_kernel, conv_stride, conv_dilation, conv_padding, .. } = self.limits;
        let window = self.window([conv_kernel, conv_stride, conv_dilation.unwrap_or(32), conv_padding]);
        if window.span(0).max(window.span(1)) > 300 {
            return None;
        }
        let (groups, depth) = (self.pick(&[1, 1, 2]), self.up_to(2));
        let mut model = self.under(&window, groups * depth);
        let y = model.conv(model.x, groups * self.up_to(2), window, groups)?;
        Some((model, y))
    }

    fn buffer(&mut self) -> Drawn {
        let (rows, dilation) = self.pick(&[(1, 1), (3, 1), (3, 4), (3, 12), (7, 1)]);
        let padding = [rows / 2 * dilation, 1];
        let window =
            Window { dilation: [dilation, 1], pad_before: padding, pad_after: padding, ..Window::new([rows, 3]) };
        let (channels, count) =
            (self.pick(&[16, 64, 200, 512]), self.pick(&[Banks::published as fn(_) -> _, Banks::strict]));
        let widest = Demand::new(channels, 8192, &window, self.precision).most_width(count)?;
        let width = self.pick(&[widest, widest + 1, widest + 4, widest * 3 / 2]).min(8192);
        let mut model = Model::new(&[1, channels, dilation + 1, width]);
        let (outputs, groups) = self.pick(&[(2, 1), (2, 1), (4, 2), (channels, channels)]);
        let y = model.conv(model.x, outputs, window, groups)?;
        Some((model, y))
    }

    fn deconv(&mut self) -> Drawn {
        let Limits { deconv_kernel, deconv_stride, deconv_padding, .. } = self.limits;
        let mut window = self.window([deconv_kernel, deconv_stride, 1, deconv_padding.max(1)]);
        if self.random.u8(..5) == 0 {
            let side = self.pick(&[2, 4, 22, 23, 32]);
            window = Window { stride: [side; 2], ..Window::new([side; 2]) };
        }
        let output_padding = window.stride.map(|stride| self.pick(&[0, 0, stride - 1]));
        let (groups, outputs) = self.pick(&[(1, 1), (1, 2), (1, 16), (1, 17), (2, 4), (2, 34)]);
        let mut model = Model::new(&[1, groups * self.up_to(2), self.up_to(5), self.up_to(5)]);
        let y = model.deconv(model.x, outputs, Deconv { window, groups, output_padding })?;
        Some((model, y))
    }

    fn pool(&mut self) -> Drawn {
        let Limits { pool_window, pool_stride, pool_padding, .. } = self.limits;
        let mut window = Window { dilation: [1, 1], ..self.window([pool_window, pool_stride, 1, pool_padding]) };
        window.kernel = [0, 1].map(|it| window.kernel[it].max(window.pad_before[it].max(window.pad_after[it]) + 1));
        let kind = self.pick(&[PoolKind::Max, PoolKind::Average, PoolKind::AverageWithPadding]);
        let mut model = self.under(&window, 2);
        let y = model.add(Op::Pool(Pool { kind, window, ceil: self.random.bool() }), &[model.x])?;
        Some((model, y))
    }

    fn reduction(&mut self) -> Drawn {
        let [height, width] = [(); 2].map(|()| self.pick(&[1, 7, 8, 9, 13, 20, 65]));
        let kind = self.pick(&[Reduction::Mean, Reduction::Sum, Reduction::Max, Reduction::Min]);
        let axes = self.pick(&[&[2, 3][..], &[2, 3], &[2], &[3], &[1], &[1, 2, 3]]).into();
        let mut model = Model::new(&[self.up_to(2), 3, height, width]);
        let y = model.add(Op::Reduce { kind, axes }, &[model.x])?;
        Some((model, y))
    }

    fn resize(&mut self) -> Drawn {
        let filter = self.pick(&[Filter::Linear, Filter::Linear, Filter::Floor, Filter::Ceil, Filter::RoundHalfUp]);
        let mapping = self.pick(&[Mapping::HalfPixel, Mapping::HalfPixel, Mapping::Asymmetric, Mapping::AlignCorners]);
        let limit = if filter == Filter::Linear { 4 } else { 32 };
        let scale = [(); 2].map(|()| self.pick(&[0.5, 1.0, 2.0, 2.0, 2.5, limit as f32, limit as f32 + 1.0, 16.0]));
        let extents = [(); 2].map(|()| self.pick(&[2, 4]));
        let size = [0, 1].map(|axis| (extents[axis] as f32 * scale[axis]) as usize);
        let mut model = Model::new(&[1, self.pick(&[2, 18]), extents[0], extents[1]]);
        let y = model.add(Op::Resize(Resize { size, scale, mapping, filter }), &[model.x])?;
        Some((model, y))
    }

    fn activation(&mut self) -> Drawn {
        let (min, max) = (self.pick(&[0.0, 0.0, -1.0, f32::MIN]), self.pick(&[0.5, 1.0, 6.0, 127.0, 128.0, f32::MAX]));
        let (clip, slope) = (Unary::Clip { min, max }, self.pick(&[0.1, -0.5, 2.0]));
        let hard = Unary::HardSigmoid { alpha: 0.2, beta: 0.5 };
        let simple = self.pick(&[Unary::Relu, Unary::Abs, Unary::Neg, Unary::Silu, Unary::Sin, Unary::Exp]);
        let op = self.pick(&[clip, clip, clip, Unary::LeakyRelu { slope }, hard, Unary::HardSwish, simple, simple]);
        let mut model = self.small();
        let y = model.add(Op::Unary(op), &[model.x])?;
        Some((model, y))
    }

    fn arithmetic(&mut self) -> Drawn {
        let mut model = self.small();
        let (x, shape) = (model.x, model.graph.shape(model.x).to_vec());
        let op =
            self.pick(&[Binary::Add, Binary::Sub, Binary::Mul, Binary::Div, Binary::Min, Binary::Prelu, Binary::Pow]);
        let operand = match self.random.u8(..4) {
            _ if op == Binary::Pow => model.number(self.pick(&[2.0, 3.0, 5.0, 6.0, -2.0])),
            0 if op != Binary::Div => model.pointwise(x, self.pick(&[1, shape[1]])),
            _ => {
                let broadcast: Vec<_> = shape[1..].iter().map(|&extent| self.pick(&[1, extent])).collect();
                model.constant(&broadcast, 2.0)
            }
        };
        let is_swapped = op == Binary::Sub && self.random.bool();
        let y = model.add(Op::Binary(op), &if is_swapped { [operand, x] } else { [x, operand] })?;
        Some((model, y))
    }

    fn layout(&mut self) -> Drawn {
        let mut model = Model::new(&[self.up_to(2), 5, self.pick(&[5, 70]), self.pick(&[5, 70])]);
        let (x, shape) = (model.x, model.graph.shape(model.x).to_vec());
        let y = match self.random.u8(..7) {
            0..3 => {
                let range = |(axis, &extent): (usize, &usize)| {
                    let (start, step) = (self.random.usize(..extent), self.pick(&[1, 1, 1, 2, 9]));
                    let cut = SliceRange { start, step, len: self.up_to((extent - start).div_ceil(step as usize)) };
                    if self.random.u8(..if axis == 0 { 8 } else { 2 }) == 0 { cut } else { SliceRange::new(0, extent) }
                };
                model.add(Op::Slice { ranges: shape.iter().enumerate().map(range).collect() }, &[x])
            }
            3..5 => {
                let [before, after] =
                    [(); 2].map(|()| vec![0, self.pick(&[0, 0, 2]), self.pick(&[0, 1, 40]), self.pick(&[0, 3, 32])]);
                model.add(Op::Pad { before, after, value: self.pick(&[0.0, 0.0, 1.5]) }, &[x])
            }
            5 => model.add(Op::Concat { axis: self.up_to(2) }, &vec![x; self.up_to(2)]),
            _ => {
                let rows = model
                    .add(Op::Slice { ranges: shape.iter().map(|&it| SliceRange::new(0, it.min(5))).collect() }, &[x])?;
                model.add(
                    Op::Reshape {
                        shape: self.pick(&[vec![shape[0], 125], vec![shape[0], 25, 5, 1], vec![shape[0], 125, 1, 1]]),
                    },
                    &[rows],
                )
            }
        }?;
        let y = model.add(Op::Unary(Unary::Tanh), &[y])?;
        Some((model, y))
    }

    fn dense(&mut self) -> Drawn {
        let (side, wide) = (self.around(self.limits.conv_kernel), self.pick(&[8192, 8193, 9000]));
        let (shape, hidden) = self.pick(&[([2, 3, side, 2], 5), ([1, 2, 1, 1], wide), ([1, 512, 7, 7], 3)]);
        let mut model = Model::new(&shape);
        let flat = model.add(Op::Reshape { shape: vec![shape[0], shape[1..].iter().product()] }, &[model.x])?;
        let hidden = model.dense(flat, hidden);
        let hidden = model.op("unary(relu)", &[hidden]);
        let y = model.dense(hidden, 4);
        Some((model, y))
    }

    /// The limits that no rewrite can get round.
    fn lasting(&mut self) -> Drawn {
        let over = self.random.usize(..2);
        let (shape, op) = self.pick(&[
            ([self.limits.batch + over, 1, 1, 1], Op::Unary(Unary::Relu)),
            ([1, 1, 1, self.limits.extent + over], Op::Unary(Unary::Relu)),
            ([1, self.limits.softmax_map_axis + over, 1, 2], Op::Softmax { axis: 1 }),
            ([1, 12, 2, 2], Op::Lrn(Lrn { size: 9 + 2 * over, alpha: 0.1, beta: 0.75, bias: 1.0 })),
        ]);
        let mut model = Model::new(&shape);
        let y = model.add(op, &[model.x])?;
        Some((model, y))
    }
}

/// Each of the rules in `cured` must be broken by some layer that then fits, and some layer must pass as it is.
/// Only the rules in `lasting` may remain.
fn sweep(kind: fn(&mut Draw) -> Drawn, cured: &str, lasting: &str) {
    let count = std::env::var("TENON_TEST_LAYERS").map_or(150, |count| count.parse().unwrap());
    let (targets, lasting) = (Vec::from_iter(Target::all()), BTreeSet::from_iter(lasting.split_whitespace()));
    let (mut were_cured, mut remained, mut passed) = (BTreeSet::new(), BTreeSet::new(), 0);
    for seed in 0..count {
        let target = targets[seed % targets.len()];
        let precision = if seed % 5 == 4 && target.limits().has_int8 { Precision::Int8 } else { Precision::Fp16 };
        let random = fastrand::Rng::with_seed(seed as u64);
        let Some((model, y)) = kind(&mut Draw { random, limits: target.limits(), precision }) else { continue };
        let case = model.finish(&[y]);
        let before = case.network.check(target, precision).unwrap();
        let fit = case.fit_with(target, precision, FitOptions::new());
        assert!(fit.fits || !before.fits, "seed {seed}: a network that fitted no longer does: {:?}", fit.remaining);
        passed += usize::from(before.fits);
        let broken = before.all_findings().filter(|finding| finding.grade != Grade::Note && fit.fits);
        were_cured.extend(broken.map(|finding| finding.rule));
        for finding in fit.remaining.iter().flat_map(|layer| &layer.findings) {
            assert!(lasting.contains(finding.rule), "on {target}, {finding:?} remains of\n{}", case.network.to_text());
            remained.insert(finding.rule);
        }
    }
    let missed: Vec<_> = cured.split_whitespace().filter(|rule| !were_cured.contains(rule)).collect();
    assert!(missed.is_empty(), "no layer that broke {missed:?} was cured; cured {were_cured:?}; remained {remained:?}");
    assert_eq!(remained.is_empty(), lasting.is_empty());
    assert!(passed > 0 || cured.contains("tensor.rank"), "no layer was within the limits");
}

#[test]
fn convolutions() {
    sweep(Draw::conv, "conv.kernel conv.stride conv.padding conv.padding-span conv.dilation", "");
}

#[test]
fn convolutions_at_the_buffers_limit() {
    sweep(Draw::buffer, "conv.buffer conv.buffer-group", "conv.buffer");
}

#[test]
fn deconvolutions() {
    let cured = "deconv.kernel deconv.stride deconv.padding deconv.uneven deconv.stride-kernel deconv.groups \
                 deconv.dilation deconv.square deconv.wrong-values";
    sweep(Draw::deconv, cured, "");
}

#[test]
fn pools() {
    sweep(Draw::pool, "pool.window pool.stride pool.padding pool.average-padding pool.wrong-values", "");
}

#[test]
fn reductions() {
    sweep(Draw::reduction, "reduce.kind", "reduce.kind");
}

#[test]
fn resizes() {
    sweep(
        Draw::resize,
        "resize.release resize.scale resize.mode resize.size",
        "resize.release resize.scale resize.mode resize.size",
    );
}

#[test]
fn activations() {
    sweep(Draw::activation, "activation.kind activation.clip", "activation.kind activation.trigonometry");
}

#[test]
fn arithmetic() {
    let cured = "elementwise.kind elementwise.broadcast elementwise.int8-only elementwise.exponent";
    sweep(Draw::arithmetic, cured, "activation.slope elementwise.broadcast elementwise.int8-only elementwise.kind");
}

#[test]
fn layouts() {
    sweep(
        Draw::layout,
        "slice.release slice.stride pad.mode concat.inputs shuffle.neighbour",
        "concat.axis slice.release slice.shape slice.stride shuffle.release",
    );
}

#[test]
fn dense_layers() {
    sweep(Draw::dense, "tensor.rank tensor.size shuffle.release shuffle.shape", "");
}

#[test]
fn limits_with_no_cure() {
    sweep(Draw::lasting, "", "tensor.batch tensor.size softmax.chip softmax.axis softmax.early lrn.window");
}
