//! Seeded networks of everything that the compiler takes, with awkward sizes.

use fastrand::Rng;
use tenon_ir::{
    Binary, Conv, DType, Deconv, Filter, Graph, Lrn, Mapping, Op, Pool, PoolKind, Reduction, Resize, SliceRange,
    Tensor, TensorType, Unary, ValueId, Window, infer,
};

const CHANNELS: [usize; 10] = [1, 3, 5, 8, 13, 16, 17, 32, 33, 70];
/// The reference takes its time.
const MAX_ELEMENTS: usize = 12_000;
const MAX_MULTIPLY_ADDS: usize = 600_000;

struct Generator {
    graph: Graph,
    random: Rng,
    pictures: Vec<ValueId>,
}

pub fn network(seed: u64) -> Graph {
    let mut own = Generator { graph: Graph::default(), random: Rng::with_seed(seed), pictures: Vec::new() };
    let shape = loop {
        let shape = [own.pick([1, 1, 1, 2, 3]), own.pick(CHANNELS), own.extent(), own.extent()];
        if shape.iter().product::<usize>() <= MAX_ELEMENTS / 2 {
            break shape;
        }
    };
    own.input(&shape);
    let layers = own.random.usize(1..8);
    while own.graph.nodes.len() < layers {
        let x = if own.random.u8(..4) > 0 { own.pictures[own.pictures.len() - 1] } else { own.any() };
        let picture = own.layer(x).filter(|&id| own.graph.shape(id).len() == 4);
        own.pictures.extend(picture);
    }
    let (uses, Generator { mut graph, mut random, .. }) = (own.graph.use_counts(), own);
    for id in graph.nodes.iter().map(|node| node.output).collect::<Vec<_>>() {
        if uses[id.0] == 0 || random.u8(..8) == 0 {
            graph.add_output(graph[id].name.clone(), id);
        }
    }
    graph
}

impl Generator {
    fn pick<T, const N: usize>(&mut self, items: [T; N]) -> T {
        self.random.choice(items).unwrap()
    }

    fn extent(&mut self) -> usize {
        self.pick([1, 2, 3, 4, 5, 7, 9, 12, 19, 41])
    }

    fn any(&mut self) -> ValueId {
        self.pictures[self.random.usize(..self.pictures.len())]
    }

    fn input(&mut self, shape: &[usize]) -> ValueId {
        let name = format!("x{}", self.graph.inputs.len());
        let id = self.graph.add_input(name, TensorType::new(DType::F32, shape)).unwrap();
        self.pictures.push(id);
        id
    }

    fn constant(&mut self, shape: &[usize], low: f32, high: f32) -> ValueId {
        let numbers: Vec<_> = (0..shape.iter().product()).map(|_| low + self.random.f32() * (high - low)).collect();
        self.graph.add_constant(format!("c{}", self.graph.values.len()), Tensor::new(shape, numbers).unwrap())
    }

    /// Adds nothing if the operator does not suit its inputs, or would take too long.
    fn add(&mut self, op: Op, inputs: &[ValueId]) -> Option<ValueId> {
        let elements = infer(&op, &self.graph.types(inputs)).ok()?.elements();
        let terms = match &op {
            Op::Conv(_) | Op::Deconv(_) => self.graph[inputs[1]].ty.elements() / self.graph[inputs[2]].ty.elements(),
            Op::Pool(pool) => pool.window.kernel.iter().product(),
            _ => 1,
        };
        let is_small = (1..=MAX_ELEMENTS).contains(&elements) && elements * terms <= MAX_MULTIPLY_ADDS;
        is_small.then(|| self.graph.add_node(format!("t{}", self.graph.nodes.len()), op, inputs, &[]).unwrap())
    }

    /// Mostly ordinary, and now and then beyond a register.
    fn window(&mut self, widest: usize) -> Window {
        let mut window = Window::new([1, 1]);
        for axis in 0..2 {
            window.kernel[axis] = self.pick([1, 1, 2, 3, 3, 3, 4, 5, 9, widest]);
            window.stride[axis] = self.pick([1, 1, 1, 1, 2, 2, 3, 4, 9]);
            window.dilation[axis] = self.pick([1, 1, 1, 1, 1, 1, 2, 3, 33]);
            let half = window.span(axis) / 2;
            window.pad_before[axis] = self.pick([0, 0, half, half, half, 1, 4]);
            window.pad_after[axis] = self.pick([0, 0, half, half, half, 1, 2]);
        }
        window
    }

    fn layer(&mut self, x: ValueId) -> Option<ValueId> {
        let shape @ [_, channels, height, width] = self.graph.shape(x).try_into().unwrap();
        match self.random.u8(..24) {
            0..5 => self.weighted(x, false),
            5..7 => self.weighted(x, true),
            7..10 => {
                let window = Window { dilation: [1; 2], ..self.window(20) };
                let kind = self.pick([PoolKind::Max, PoolKind::Max, PoolKind::Average, PoolKind::AverageWithPadding]);
                let ceil = self.random.bool();
                self.add(Op::Pool(Pool { kind, window, ceil }), &[x])
            }
            10..13 => {
                let unary = self.pick([
                    Unary::Relu,
                    Unary::Relu,
                    Unary::Clip { min: 0.0, max: 1.5 },
                    Unary::Clip { min: -0.7, max: 0.9 },
                    Unary::LeakyRelu { slope: 0.1 },
                    Unary::Abs,
                    Unary::Neg,
                    Unary::Sigmoid,
                    Unary::Tanh,
                    Unary::Silu,
                    Unary::HardSwish,
                    Unary::HardSigmoid { alpha: 0.2, beta: 0.5 },
                    Unary::Gelu,
                    Unary::Softplus,
                ]);
                self.add(Op::Unary(unary), &[x])
            }
            13..17 => self.binary(x, shape),
            17..19 => self.concat(x, shape),
            19..21 => self.select(x, shape),
            21 => {
                let kind =
                    self.pick([Reduction::Mean, Reduction::Mean, Reduction::Sum, Reduction::Max, Reduction::Min]);
                let axes = self.pick([vec![2, 3], vec![2, 3], vec![2], vec![3]]);
                self.add(Op::Reduce { kind, axes }, &[x])
            }
            22 => {
                let (size, alpha, bias) =
                    (self.pick([3, 5, 7, 9]), self.pick([1e-4, 0.05, 1.0]), self.pick([1.0, 2.0]));
                self.add(Op::Lrn(Lrn { size, alpha, beta: 0.75, bias }), &[x])
            }
            _ => match self.random.u8(..3) {
                0 => self.add(Op::Reshape { shape: vec![shape[0], channels, width, height] }, &[x]),
                1 if channels * height * width <= 400 => self.add(Op::Transpose { order: vec![0, 3, 1, 2] }, &[x]),
                _ => {
                    let (depth, outputs, transpose_b) =
                        (channels * height * width, self.pick(CHANNELS), self.random.bool());
                    let (flat, size) =
                        (self.add(Op::Reshape { shape: vec![shape[0], depth] }, &[x])?, (depth as f32).powf(-0.5));
                    let weights =
                        self.constant(&if transpose_b { [outputs, depth] } else { [depth, outputs] }, -size, size);
                    let bias = self.constant(&[outputs], -0.5, 0.5);
                    self.add(Op::MatMul { transpose_b }, &[flat, weights, bias])
                }
            },
        }
    }

    fn weighted(&mut self, x: ValueId, spreads: bool) -> Option<ValueId> {
        let (channels, window) = (self.graph.shape(x)[1], self.window(34));
        let groups = Some(self.pick([1, 1, 1, 2, 3, channels])).filter(|&own| channels.is_multiple_of(own))?;
        let width =
            if groups == channels { self.pick([1, 1, 2, 5]) } else { self.pick([channels / groups, 3, 16, 21, 40]) };
        let ([rows, columns], depth) = (window.kernel, channels / groups);
        let size = 2.0 / ((depth * rows * columns) as f32).sqrt();
        let (op, shape) = match spreads {
            true => {
                let output_padding = window.stride.map(|stride| self.random.usize(..stride));
                (Op::Deconv(Deconv { window, groups, output_padding }), [channels, width, rows, columns])
            }
            false => (Op::Conv(Conv { window, groups }), [groups * width, depth, rows, columns]),
        };
        let (weights, bias) = (self.constant(&shape, -size, size), self.constant(&[groups * width], -0.5, 0.5));
        self.add(op, &[x, weights, bias])
    }

    fn binary(&mut self, x: ValueId, shape @ [n, c, h, w]: [usize; 4]) -> Option<ValueId> {
        let op = self.pick([
            Binary::Add,
            Binary::Add,
            Binary::Sub,
            Binary::Mul,
            Binary::Max,
            Binary::Min,
            Binary::Div,
            Binary::Prelu,
        ]);
        let form = self.pick([vec![], vec![c, 1, 1], vec![c, 1, 1], vec![1, c, h, w], vec![h, 1], shape.into()]);
        let other = match (op, self.random.u8(..4)) {
            (Binary::Prelu, _) => self.constant(&[c, 1, 1], -0.3, 1.3),
            (Binary::Div, _) => self.constant(&form, 0.5, 2.0),
            (_, 0) => self.constant(&form, -1.0, 1.5),
            (_, 1) => {
                let shape = self.pick([shape, [n, c, 1, 1], [n, 1, h, w]]);
                self.input(&shape)
            }
            _ => self.any(),
        };
        let swaps = !matches!(op, Binary::Prelu | Binary::Div) && self.random.bool();
        self.add(Op::Binary(op), &if swaps { [other, x] } else { [x, other] })
    }

    fn concat(&mut self, x: ValueId, shape: [usize; 4]) -> Option<ValueId> {
        let (axis, mut parts) = (self.pick([1, 1, 1, 2, 3]), vec![x]);
        for _ in 0..self.random.usize(1..3) {
            let (other, mut own) = (self.any(), shape);
            own[axis] = self.graph.shape(other)[axis];
            let part = match self.random.u8(..4) {
                _ if self.graph.shape(other) == own => other,
                0 => self.constant(&own, -1.0, 1.0),
                _ => self.input(&own),
            };
            parts.insert(self.random.usize(..=parts.len()), part);
        }
        self.add(Op::Concat { axis }, &parts)
    }

    fn select(&mut self, x: ValueId, shape: [usize; 4]) -> Option<ValueId> {
        match self.random.u8(..5) {
            0 | 1 => {
                let mut ranges = shape.map(|extent| SliceRange::new(0, extent));
                for range in ranges.iter_mut().skip(1) {
                    let (start, step) =
                        (self.pick([0, 0, 1, 2, 8, 16, 32]) % range.len, self.pick([1, 1, 1, 1, 2, 3, -1]));
                    let most = if step < 0 { start + 1 } else { (range.len - start).div_ceil(step as usize) };
                    *range = SliceRange { start, step, len: self.pick([most, most, most.div_ceil(2)]) };
                }
                self.add(Op::Slice { ranges: ranges.into() }, &[x])
            }
            2 => {
                let mut amounts = || vec![0, self.pick([0, 0, 3, 16]), self.random.usize(..3), self.random.usize(..3)];
                let (before, after, value) = (amounts(), amounts(), self.pick([0.0, 0.0, 0.75]));
                self.add(Op::Pad { before, after, value }, &[x])
            }
            _ => {
                let scale = [(); 2].map(|()| self.pick([2.0, 2.0, 3.0, 1.5, 0.5, 1.0, 2.3]));
                let size = [0, 1].map(|axis| (shape[2 + axis] as f32 * scale[axis]) as usize);
                let mapping = self.pick([Mapping::Asymmetric, Mapping::HalfPixel, Mapping::AlignCorners]);
                let filter = self.pick([Filter::Floor, Filter::RoundHalfDown, Filter::Ceil]);
                self.add(Op::Resize(Resize { size, scale, mapping, filter }), &[x])
            }
        }
    }
}
