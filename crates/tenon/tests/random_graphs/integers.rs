//! Seeded INT8 networks, made only of layers whose integers are the same on every device.
//!
//! Half have powers of two for scales and weights on such a grid, so that many results are ties. Many scales are too
//! small for their tensors, so that results saturate.

use fastrand::Rng;
use tenon_ir::*;
use tenon_quant::{Grids, Scales};

use crate::generator::{self, Generator};

impl Generator {
    /// A depthwise convolution between two others, as in MobileNet.
    fn separable(&mut self, x: ValueId) -> Option<ValueId> {
        let (channels, mut y) = (self.pick(&[4, 24, 72]), x);
        let (window, point) = (self.window(), Window::new([1, 1]));
        for (window, groups, outputs) in [(point, 1, channels), (window, channels, channels), (point, 1, 5)] {
            y = self.filtered(y, window, groups, outputs)?;
            y = self.node(Op::Unary(Unary::Relu), &[y])?;
        }
        Some(y)
    }

    fn straight_layer(&mut self, x: ValueId) -> Option<ValueId> {
        let y = match self.random.usize(..16) {
            0..=4 => self.conv(x),
            5 => self.deconv(x),
            6..=7 => self.residual_block(x),
            8..=9 => self.pool(x),
            10 => self.dense(x),
            11 => self.concat(x),
            12 => self.slice(x),
            13 => self.node(Op::Reduce { kind: Reduction::Mean, axes: vec![2, 3] }, &[x]),
            14 => self.resize(x),
            _ => {
                let pool = Pool { kind: PoolKind::Max, window: Window::new([1, 1]), ceil: false };
                self.node(Op::Pool(pool), &[x]).and_then(|y| self.node(Op::Binary(Binary::Add), &[x, y]))
            }
        }?;
        let activations =
            [Unary::Relu, Unary::Relu, Unary::Clip { min: -0.5, max: 0.75 }, Unary::LeakyRelu { slope: 0.25 }];
        let activation = Op::Unary(self.pick(&activations));
        if self.random.bool() { self.node(activation, &[y]) } else { Some(y) }
    }
}

fn float_network(seed: u64) -> Graph {
    let mut random = Rng::with_seed(seed);
    let side = if seed % 8 == 7 { 17 } else { 1 };
    let shape = [
        random.usize(1..3),
        *random.choice(&[1, 3, 5, 16, 17, 33, 64]).unwrap(),
        side + random.usize(..10),
        side + random.usize(..12),
    ];
    let mut generator = Generator::new(random, shape);
    if side > 1 {
        let mean = Op::Reduce { kind: Reduction::Mean, axes: vec![2, 3] };
        let mean = generator.conv(generator.pictures[0]).and_then(|x| generator.node(mean, &[x]));
        generator.pictures.extend(mean);
    }
    if seed % 8 == 4 {
        let separable = generator.separable(generator.pictures[0]);
        generator.pictures.extend(separable);
    }
    generator.grow(Generator::straight_layer);
    generator.finish()
}

/// Any layers, with scales from a cache. Only the self-test can judge these, since a curve may round either way.
pub fn mixed_network(seed: u64) -> Graph {
    quantised(generator::network(seed), seed, false)
}

pub fn network(seed: u64) -> Graph {
    let attempts = (0..).map(|attempt| quantised(float_network(seed + 1024 * attempt), seed, seed % 4 >= 2));
    attempts.into_iter().find(|graph| graph.nodes.iter().all(Node::rounds_alike)).unwrap()
}

pub fn large_convolution(seed: u64) -> Graph {
    quantised(generator::large_convolution(seed), seed, seed >= 3)
}

pub fn large_picture(seed: u64) -> Graph {
    quantised(generator::large_picture(seed), seed, false)
}

pub fn quantised(mut original: Graph, seed: u64, has_offsets: bool) -> Graph {
    let (mut random, has_ties) = (Rng::with_seed(seed), seed.is_multiple_of(2));
    let weights: Vec<_> = original
        .nodes
        .iter()
        .filter(|node| node.is_weighted() && has_ties)
        .flat_map(|node| &node.inputs[1..])
        .copied()
        .collect();
    for id in weights {
        // The largest weights make the step 1/128, and the others are few multiples of it.
        let Some(data) = original.constant(id) else { continue };
        let coarse = data
            .to_f32()
            .iter()
            .map(|x| if x.abs() > 0.4 { 127.0 / 128.0 * x.signum() } else { (x * 8.0).round() / 8.0 })
            .collect();
        original.values[id.0].constant = Some(Tensor::new::<f32>(data.shape(), coarse).unwrap());
    }
    let mut scale = || if has_ties { 2f32.powi(-random.i32(4..8)) } else { 0.005 + 0.03 * random.f32() };
    let scales: Scales = original.values.iter().map(|value| (&value.name, scale())).collect();
    let mut graph = tenon_opt::optimise(&original).unwrap();
    tenon_quant::insert_roundings(&mut graph, &original, &scales, &|_, _| true).unwrap();
    let (grids, nodes) = (graph.grids(), std::mem::take(&mut graph.nodes));
    for mut node in nodes {
        // As in a quantised model, which also rounds before a pool whose result stays real.
        if matches!(node.op, Op::Pool(_) | Op::Reduce { kind: Reduction::Mean, .. })
            && grids[node.inputs[0].0].is_none()
        {
            node.inputs[0] =
                graph.add_node("rounded", Op::Quantize(Grid::symmetric(scale())), &node.inputs[..1], &[]).unwrap();
        }
        graph.nodes.push(node);
    }
    for node in &mut graph.nodes {
        if let (Op::Quantize(grid), true) = (&mut node.op, has_offsets) {
            grid.min = *random.choice(&[0, 0, -3, -128, -200]).unwrap();
            grid.max = grid.min + 255;
        }
    }
    let grids = if has_offsets || seed.is_multiple_of(3) { Grids::Symmetric } else { Grids::Refined };
    tenon_quant::use_integers(&mut graph, &|_, _| true, grids).unwrap();
    graph
}
