//! Seeded networks with awkward sizes. Values stay near 1, so that one tolerance suits them all.

use fastrand::Rng;
use tenon_ir::*;

const CHANNELS: [usize; 9] = [1, 3, 5, 8, 16, 17, 24, 33, 72];
const MAX_ELEMENTS: usize = 12_000;

pub struct Generator {
    pub random: Rng,
    pub graph: Graph,
    pub pictures: Vec<ValueId>,
}

pub fn random_tensor(random: &mut Rng, shape: &[usize], scale: f32) -> Tensor {
    let values = (0..shape.iter().product()).map(|_| (2.0 * random.f32() - 1.0) * scale).collect();
    Tensor::new::<f32>(shape, values).unwrap()
}

/// A square window that keeps the picture's size.
pub fn padded(kernel: usize) -> Window {
    Window { pad_before: [kernel / 2; 2], pad_after: [kernel / 2; 2], ..Window::new([kernel; 2]) }
}

/// A few random layers on one picture.
pub fn network(seed: u64) -> Graph {
    let mut random = Rng::with_seed(seed);
    let shape = [
        *random.choice(&[1, 1, 2, 3]).unwrap(),
        random.choice(CHANNELS).unwrap(),
        random.usize(1..12),
        random.usize(1..14),
    ];
    let mut generator = Generator::new(random, shape);
    generator.grow(Generator::layer);
    generator.finish()
}

/// One convolution that is large enough for the widest tiles, several blocks of weights and a split sum.
pub fn large_convolution(seed: u64) -> Graph {
    let (shape, outputs, kernel) =
        [([1, 136, 13, 11], 136, 3), ([2, 600, 5, 7], 72, 1), ([1, 3, 37, 29], 40, 5)][seed as usize % 3];
    let mut generator = Generator::new(Rng::with_seed(seed), shape);
    let window = padded(kernel);
    let x = generator.pictures[0];
    let y = generator
        .weighted(Op::Conv(Conv { window, groups: 1 }), x, [outputs, shape[1], kernel, kernel], outputs)
        .unwrap();
    let y = if outputs == shape[1] { generator.node(Op::Binary(Binary::Add), &[y, x]).unwrap() } else { y };
    let y = generator.node(Op::Unary(Unary::Relu), &[y]).unwrap();
    // An output is written in another layout than an inner tensor, so half the cases keep it inner.
    let pool = Pool { kind: PoolKind::Average, window: Window::new([1, 2]), ceil: false };
    let y = if seed.is_multiple_of(2) { generator.node(Op::Pool(pool), &[y]).unwrap() } else { y };
    generator.pictures.push(y);
    generator.finish()
}

pub const LARGE_PICTURES: u64 = 7;

/// One convolution with enough pixels for the GPU's copy engine, or for its blocks to take several tiles each.
pub fn large_picture(seed: u64) -> Graph {
    // The input, the output channels, the groups, and the window's kernel, stride and dilation.
    let (shape, outputs, groups, [kernel, stride, dilation]) = [
        ([2, 3, 301, 203], 8, 1, [[3, 3], [1, 1], [1, 1]]),
        ([3, 8, 130, 101], 56, 1, [[1, 1], [1, 1], [1, 1]]),
        ([2, 128, 33, 17], 56, 1, [[3, 2], [1, 1], [12, 2]]),
        ([2, 256, 21, 19], 144, 2, [[3, 2], [2, 3], [1, 1]]),
        ([1, 132, 37, 29], 132, 1, [[1, 1], [1, 1], [1, 1]]),
        ([1, 16, 20, 36], 20, 1, [[3, 3], [2, 2], [1, 1]]),
        ([2, 264, 31, 27], 264, 33, [[3, 3], [1, 1], [2, 1]]),
    ][seed as usize];
    let padding = [0, 1].map(|axis| kernel[axis] / 2 * dilation[axis]);
    let window = Window { kernel, stride, dilation, pad_before: padding, pad_after: padding };
    let (op, [first, second]) = match seed {
        5 => (Op::Deconv(Deconv { window, groups, output_padding: [1; 2] }), [shape[1], outputs]),
        _ => (Op::Conv(Conv { window, groups }), [outputs, shape[1] / groups]),
    };
    let mut generator = Generator::new(Rng::with_seed(seed), shape);
    let x = generator.pictures[0];
    let y = generator.weighted(op, x, [first, second, kernel[0], kernel[1]], outputs).unwrap();
    let y = if outputs == shape[1] { generator.node(Op::Binary(Binary::Add), &[y, x]).unwrap() } else { y };
    let pool = Pool { kind: PoolKind::Average, window: Window::new([2, 1]), ceil: false };
    let y = if seed.is_multiple_of(2) { generator.node(Op::Pool(pool), &[y]).unwrap() } else { y };
    generator.pictures.push(y);
    generator.finish()
}

impl Generator {
    pub fn new(random: Rng, shape: [usize; 4]) -> Self {
        let mut graph = Graph::default();
        let input = graph.add_input("input", TensorType::new(DType::F32, shape)).unwrap();
        Self { random, graph, pictures: vec![input] }
    }

    pub fn grow(&mut self, layer: fn(&mut Self, ValueId) -> Option<ValueId>) {
        while self.pictures.len() < 6 {
            let (x, nodes) = (self.recent(), self.graph.nodes.len());
            match layer(self, x) {
                Some(y) if self.graph[y].ty.elements() <= MAX_ELEMENTS => self.pictures.push(y),
                _ => self.graph.nodes.truncate(nodes),
            }
        }
    }

    pub fn finish(mut self) -> Graph {
        let uses = self.graph.use_counts();
        for &picture in &self.pictures[1..] {
            if uses[picture.0] == 0 || self.random.usize(..6) == 0 {
                self.graph.add_output(format!("output{}", self.graph.outputs.len()), picture);
            }
        }
        self.graph.remove_dead_code();
        verify(&self.graph).unwrap();
        self.graph
    }

    pub fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.random.usize(..options.len())]
    }

    fn recent(&mut self) -> ValueId {
        let back = self.pick(&[0, 0, 0, 1, 2]);
        self.pictures[self.pictures.len().saturating_sub(1 + back)]
    }

    fn shape(&self, x: ValueId) -> [usize; 4] {
        self.graph.shape(x).try_into().unwrap()
    }

    pub fn node(&mut self, op: Op, inputs: &[ValueId]) -> Option<ValueId> {
        self.graph.add_node(format!("{}{}", op.name(), self.graph.values.len()), op, inputs, &[]).ok()
    }

    pub fn filtered(&mut self, x: ValueId, window: Window, groups: usize, outputs: usize) -> Option<ValueId> {
        let weights = [outputs, self.graph.shape(x)[1] / groups, window.kernel[0], window.kernel[1]];
        self.weighted(Op::Conv(Conv { window, groups }), x, weights, outputs)
    }

    /// A convolution and a ReLU.
    pub fn rectified(&mut self, x: ValueId, window: Window, groups: usize, outputs: usize) -> ValueId {
        let y = self.filtered(x, window, groups, outputs).unwrap();
        self.node(Op::Unary(Unary::Relu), &[y]).unwrap()
    }

    pub fn constant(&mut self, shape: &[usize], scale: f32) -> ValueId {
        self.graph.add_constant("c", random_tensor(&mut self.random, shape, scale))
    }

    pub fn reshape(&mut self, x: ValueId, shape: &[usize]) -> Option<ValueId> {
        self.node(Op::Reshape { shape: shape.into() }, &[x])
    }

    pub fn transpose(&mut self, x: ValueId, order: &[usize]) -> Option<ValueId> {
        self.node(Op::Transpose { order: order.into() }, &[x])
    }

    fn layer(&mut self, x: ValueId) -> Option<ValueId> {
        let y = match self.random.usize(..26) {
            0..=4 => self.conv(x),
            5..=6 => self.deconv(x),
            7 => self.residual_block(x),
            8..=9 => self.pool(x),
            10 => self.resize(x),
            11 => self.lrn(x),
            12 => self.dense(x),
            13 => self.attention(x),
            14 | 24 | 25 => self.reduce(x),
            15..=16 => self.binary(x),
            17..=18 => self.concat(x),
            19 => self.slice(x),
            20 => self.shuffle(x),
            21 => self.pad(x),
            22 => self.gather(x),
            _ => self.exact(x),
        }?;
        if self.random.bool() { self.activation(y) } else { Some(y) }
    }

    fn activation(&mut self, x: ValueId) -> Option<ValueId> {
        use Unary::*;
        let (clip, leaky, hard) =
            (Clip { min: -0.5, max: 0.75 }, LeakyRelu { slope: 0.1 }, HardSigmoid { alpha: 0.2, beta: 0.5 });
        match self.pick(&[
            Relu, Relu, Relu, clip, leaky, hard, Sigmoid, Silu, HardSwish, Tanh, Exp, Sqrt, Abs, Neg, Gelu, Erf,
            Softplus,
        ]) {
            Silu => self.node(Op::Unary(Sigmoid), &[x]).and_then(|gate| self.node(Op::Binary(Binary::Mul), &[x, gate])),
            op @ (Exp | Sqrt) => self.node(Op::Unary(Sigmoid), &[x]).and_then(|x| self.node(Op::Unary(op), &[x])),
            op => self.node(Op::Unary(op), &[x]),
        }
    }

    pub fn window(&mut self) -> Window {
        let mut pair = |options: &[usize]| [self.pick(options), self.pick(options)];
        let (kernel, stride, dilation) = (pair(&[1, 1, 2, 3, 3, 5]), pair(&[1, 1, 1, 2, 3]), pair(&[1, 1, 1, 2, 16]));
        let mut padding = || {
            [0, 1].map(|axis| self.pick(&[0, 1, kernel[axis] / 2 * dilation[axis], kernel[axis] / 2 * dilation[axis]]))
        };
        Window { kernel, stride, dilation, pad_before: padding(), pad_after: padding() }
    }

    /// Groups, and the output channels in each.
    fn grouping(&mut self, channels: usize) -> (usize, usize) {
        let divisors: Vec<_> = (1..=channels).filter(|groups| channels.is_multiple_of(*groups)).collect();
        match self.random.usize(..5) {
            0 => (channels, 1),
            1 => (self.pick(&divisors), self.pick(&[1, 2, 5, 8])),
            _ => (1, self.pick(&CHANNELS)),
        }
    }

    pub fn weighted(&mut self, op: Op, x: ValueId, shape: [usize; 4], outputs: usize) -> Option<ValueId> {
        let terms = shape.iter().product::<usize>() / outputs;
        let inputs = [x, self.constant(&shape, (4.0 / terms as f32).sqrt()), self.constant(&[outputs], 0.5)];
        let mut y = self.node(op, &inputs)?;
        if self.random.usize(..3) == 0 {
            for op in [Binary::Mul, self.pick(&[Binary::Add, Binary::Sub])] {
                let per_channel = self.constant(&[outputs, 1, 1], 1.5);
                y = self.node(Op::Binary(op), &[y, per_channel])?;
            }
        }
        Some(y)
    }

    pub fn conv(&mut self, x: ValueId) -> Option<ValueId> {
        let (channels, window) = (self.shape(x)[1], self.window());
        let (groups, width) = self.grouping(channels);
        let weights = [groups * width, channels / groups, window.kernel[0], window.kernel[1]];
        self.weighted(Op::Conv(Conv { window, groups }), x, weights, groups * width)
    }

    pub fn deconv(&mut self, x: ValueId) -> Option<ValueId> {
        let (channels, window) = (self.shape(x)[1], self.window());
        let ((groups, width), output_padding) =
            (self.grouping(channels), window.stride.map(|stride| self.random.usize(..stride)));
        let weights = [channels, width, window.kernel[0], window.kernel[1]];
        self.weighted(Op::Deconv(Deconv { window, groups, output_padding }), x, weights, groups * width)
    }

    pub fn residual_block(&mut self, x: ValueId) -> Option<ValueId> {
        let (channels, reach) = (self.shape(x)[1], [self.pick(&[1, 2, 16]); 2]);
        let (window, groups) = (
            Window { dilation: reach, pad_before: reach, pad_after: reach, ..Window::new([3, 3]) },
            self.pick(&[1, channels]),
        );
        let op = if self.random.bool() {
            Op::Conv(Conv { window, groups })
        } else {
            Op::Deconv(Deconv { window, groups, output_padding: [0; 2] })
        };
        let y = self.weighted(op, x, [channels, channels / groups, 3, 3], channels)?;
        let y = if self.random.bool() { self.activation(y)? } else { y };
        self.node(Op::Binary(Binary::Add), &[x, y])
    }

    pub fn pool(&mut self, x: ValueId) -> Option<ValueId> {
        let [.., height, width] = self.shape(x);
        let window = if self.random.usize(..6) == 0 { Window::new([height, width]) } else { self.window() };
        let kind = self.pick(&[PoolKind::Max, PoolKind::Max, PoolKind::Average, PoolKind::AverageWithPadding]);
        let ceil = self.random.bool();
        self.node(Op::Pool(Pool { kind, window, ceil }), &[x])
    }

    pub fn resize(&mut self, x: ValueId) -> Option<ValueId> {
        use {Filter::*, Mapping::*};
        let (shape, scale) = (self.shape(x), [(); 2].map(|()| self.pick(&[0.5, 1.0, 1.5, 2.0, 2.3, 7.0])));
        let size = [0, 1].map(|axis| (shape[2 + axis] as f32 * scale[axis]) as usize);
        let mapping = self.pick(&[HalfPixel, PytorchHalfPixel, TensorflowHalfPixel, AlignCorners, Asymmetric]);
        let filter = self.pick(&[Linear, Linear, Linear, Floor, Ceil, RoundHalfDown, RoundHalfUp]);
        self.node(Op::Resize(Resize { size, scale, mapping, filter }), &[x])
    }

    fn lrn(&mut self, x: ValueId) -> Option<ValueId> {
        let lrn = Lrn { size: self.pick(&[1, 4, 5, 41]), alpha: 2.0, beta: self.pick(&[0.75, 0.5, 0.6]), bias: 1.5 };
        self.node(Op::Lrn(lrn), &[x])
    }

    pub fn dense(&mut self, x: ValueId) -> Option<ValueId> {
        let ([n, c, h, w], outputs, transpose_b) = (self.shape(x), self.pick(&CHANNELS), self.random.bool());
        let (x, depth) = match self.random.usize(..3) {
            0 => (self.reshape(x, &[n, 1, 1, c * h * w])?, c * h * w),
            1 => (self.transpose(x, &[0, 2, 3, 1])?, c),
            _ => (x, w),
        };
        let weights =
            self.constant(&if transpose_b { [outputs, depth] } else { [depth, outputs] }, (4.0 / depth as f32).sqrt());
        let (y, bias) = (self.node(Op::MatMul { transpose_b }, &[x, weights])?, self.constant(&[outputs], 0.5));
        self.node(Op::Binary(Binary::Add), &[bias, y])
    }

    fn attention(&mut self, x: ValueId) -> Option<ValueId> {
        let [n, c, h, w] = self.shape(x);
        let rows = self.reshape(x, &[n, c, h * w])?;
        let rows = if h * w < 200 && self.random.bool() { self.transpose(rows, &[0, 2, 1])? } else { rows };
        let (bounded, scale) = (self.node(Op::Unary(Unary::Tanh), &[rows])?, self.constant(&[], 0.2));
        let keys = self.node(Op::Binary(Binary::Mul), &[bounded, scale])?;
        let scores = self.node(Op::MatMul { transpose_b: true }, &[bounded, keys])?;
        let weights = self.node(Op::Softmax { axis: 2 }, &[scores])?;
        let y = self.node(Op::MatMul { transpose_b: false }, &[weights, rows])?;
        self.reshape(y, &[n, c, h, w])
    }

    fn reduce(&mut self, x: ValueId) -> Option<ValueId> {
        let (axis, kind) =
            (self.random.usize(..4), self.pick(&[Reduction::Sum, Reduction::Mean, Reduction::Max, Reduction::Min]));
        match self.random.usize(..3) {
            0 => return self.node(Op::Softmax { axis }, &[x]),
            1 => {
                let centre = self.shape(x)[axis] > 4 && self.random.bool();
                return self.node(Op::Normalize { axis, epsilon: 0.1, centre }, &[x]);
            }
            _ => {}
        }
        // Positive terms cannot cancel.
        let (x, axes) = (
            self.node(Op::Unary(Unary::Sigmoid), &[x])?,
            (0..4).filter(|&i| i == axis || self.random.bool()).collect(),
        );
        let y = self.node(Op::Reduce { kind, axes }, &[x])?;
        self.node(Op::Unary(Unary::Sqrt), &[y])
    }

    fn binary(&mut self, x: ValueId) -> Option<ValueId> {
        use Binary::*;
        let (op, broadcast) =
            (self.pick(&[Add, Sub, Mul, Div, Max, Min, Prelu]), self.shape(x).map(|extent| self.pick(&[1, extent])));
        let other = match self.random.usize(..3) {
            0 => self.pictures[self.random.usize(..self.pictures.len())],
            1 => self.node(Op::Reduce { kind: Reduction::Max, axes: vec![2, 3] }, &[x])?,
            _ => self.constant(&broadcast[usize::from(broadcast[0] == 1)..], 1.0),
        };
        let other = self.node(Op::Unary(if op == Div { Unary::Sigmoid } else { Unary::HardSwish }), &[other])?;
        self.node(Op::Binary(op), &[x, other])
    }

    pub fn concat(&mut self, x: ValueId) -> Option<ValueId> {
        let (shape, axis) = (self.shape(x), self.pick(&[1, 1, 1, 0, 2, 3]));
        let mut parts = Vec::new();
        for _ in 0..self.random.usize(2..4) {
            let width = if axis == 1 { self.pick(&CHANNELS) } else { shape[1] };
            let (pointwise, cut) = (Op::Conv(Conv { window: Window::new([1, 1]), groups: 1 }), shape[axis] / 2);
            match self.random.usize(..6) {
                0 => parts.push(x),
                1 => parts.push(self.recent()),
                2 => {
                    for range in [SliceRange::new(0, cut), SliceRange::new(cut, shape[axis] - cut)] {
                        let ranges =
                            (0..4).map(|i| if i == axis { range } else { SliceRange::new(0, shape[i]) }).collect();
                        parts.push(self.node(Op::Slice { ranges }, &[x])?);
                    }
                }
                _ => parts.push(self.weighted(pointwise, x, [width, shape[1], 1, 1], width)?),
            }
        }
        self.node(Op::Concat { axis }, &parts)
    }

    pub fn slice(&mut self, x: ValueId) -> Option<ValueId> {
        let shape = self.shape(x);
        let range = |extent: usize| {
            let (skipped, step) = (self.random.usize(..extent.div_ceil(2)), self.pick(&[1isize, 1, 1, 2, -1]));
            let len = (extent - skipped).div_ceil(step.unsigned_abs());
            SliceRange { start: if step > 0 { skipped } else { extent - 1 - skipped }, step, len }
        };
        let ranges = shape.map(range).into();
        self.node(Op::Slice { ranges }, &[x])
    }

    fn shuffle(&mut self, x: ValueId) -> Option<ValueId> {
        let ([n, c, h, w], mut order) = (self.shape(x), [0, 1, 2, 3]);
        self.random.shuffle(&mut order[1..]);
        match (2..=c).find(|groups| c.is_multiple_of(*groups)).filter(|_| self.random.bool()) {
            Some(groups) => {
                let y = self.reshape(x, &[n, groups, c / groups, h, w])?;
                self.transpose(y, &[0, 2, 1, 3, 4]).and_then(|y| self.reshape(y, &[n, c, h, w]))
            }
            None if h == 1 => self.node(Op::Expand { shape: vec![n, c, 3, w] }, &[x]),
            None => self.transpose(x, &order),
        }
    }

    fn pad(&mut self, x: ValueId) -> Option<ValueId> {
        let (first_axis, value) = (self.pick(&[1, 2, 2]), self.pick(&[0.0, 0.0, 0.5]));
        let [before, after] =
            [(); 2].map(|()| (0..4).map(|axis| if axis < first_axis { 0 } else { self.random.usize(..3) }).collect());
        let y = self.node(Op::Pad { before, after, value }, &[x])?;
        match self.random.usize(..3) {
            0 => self.conv(y),
            1 => self.pool(y),
            _ => Some(y),
        }
    }

    fn gather(&mut self, x: ValueId) -> Option<ValueId> {
        let (axis, count) = (self.random.usize(..4), self.random.usize(1..6));
        let extent = self.shape(x)[axis] as i64;
        let indices = Tensor::new(&[count], (0..count).map(|_| self.random.i64(-extent..extent)).collect()).unwrap();
        let indices = self.graph.add_constant("indices", indices);
        self.node(Op::Gather { axis }, &[x, indices])
    }

    /// Rounding operators, on the input only: after inexact arithmetic, a value near a step could fall either way.
    fn exact(&mut self, x: ValueId) -> Option<ValueId> {
        (x == self.pictures[0]).then_some(())?;
        let (op, dtype) = (
            self.pick(&[Unary::Floor, Unary::Ceil]),
            self.pick(&[DType::I8, DType::I64, DType::F16, DType::BF16, DType::F64, DType::Bool]),
        );
        let y = self.node(Op::Unary(op), &[x])?;
        let y = self.node(Op::Cast(dtype), &[y])?;
        self.transpose(y, &[0, 1, 3, 2]).and_then(|y| self.node(Op::Cast(DType::F32), &[y]))
    }
}
