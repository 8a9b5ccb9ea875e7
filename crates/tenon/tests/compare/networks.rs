//! Five small networks of well-known forms with seeded weights, in any of which one layer can be spoilt.

use fastrand::Rng;
use tenon::{DType, Network, Tensor, TensorType};
use tenon_ir::{Binary, Conv, Deconv, Graph, Op, Pool, PoolKind, Reduction, Unary, ValueId, Window};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Defect {
    /// From this share of the channels on.
    LostChannels(f32),
    LostTap(usize),
    /// One pixel of it goes from the near side to the far one.
    WrongPadding,
    WrongScale(f32),
    SwappedAxes,
}

/// A layer with weights.
pub struct Site {
    pub tensor: String,
    pub taps: usize,
    pub is_padded: bool,
    pub is_deconv: bool,
    pub channels: usize,
}

pub struct Net {
    graph: Graph,
    random: Rng,
    layers: usize,
    pub sites: Vec<Site>,
    defect: Option<(usize, Defect)>,
}

pub type Form = fn(&mut Net, ValueId) -> ValueId;
pub const FORMS: [(&str, Form); 5] =
    [("resnet", resnet), ("mobilenet", mobilenet), ("erfnet", erfnet), ("inception", inception), ("unet", unet)];
const SHAPE: [usize; 4] = [1, 3, 32, 32];

pub fn picture(seed: u64) -> Tensor {
    let mut random = Rng::with_seed(seed);
    Tensor::new(&SHAPE, (0..SHAPE.iter().product()).map(|_| 2.0 * random.f32() - 1.0).collect()).unwrap()
}

impl Net {
    /// `defect` has a position among the sites.
    pub fn new(form: Form, defect: Option<(usize, Defect)>) -> Self {
        let mut net = Self { graph: Graph::default(), random: Rng::with_seed(7), layers: 0, sites: Vec::new(), defect };
        let input = net.graph.add_input("image", TensorType::new(DType::F32, SHAPE)).unwrap();
        let output = form(&mut net, input);
        net.graph.add_output(net.graph[output].name.clone(), output);
        net
    }

    /// The folder holds its file.
    pub fn network(&self) -> (Network, tempfile::TempDir) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("m.onnx");
        tenon_formats::export_onnx(&self.graph, &path, None).unwrap();
        (Network::load(path).unwrap(), folder)
    }

    fn op(&mut self, op: Op, inputs: &[ValueId]) -> ValueId {
        self.layers += 1;
        self.graph.add_node(format!("{}{}", op.name(), self.layers), op, inputs, &[]).unwrap()
    }

    fn draw(&mut self, count: usize, middle: f32, spread: f32) -> Vec<f32> {
        (0..count).map(|_| middle + spread * (2.0 * self.random.f32() - 1.0)).collect()
    }

    fn constant(&mut self, shape: &[usize], values: Vec<f32>) -> ValueId {
        self.graph.add_constant(format!("w{}", self.graph.values.len()), Tensor::new(shape, values).unwrap())
    }

    fn channels(&self, x: ValueId) -> usize {
        self.graph.shape(x)[1]
    }

    fn weighted(&mut self, x: ValueId, channels: usize, mut window: Window, groups: usize, is_deconv: bool) -> ValueId {
        let (depth, [rows, columns]) = (self.channels(x) / groups, window.kernel);
        let (taps, is_padded) = (rows * columns, window.pad_before != [0; 2]);
        let shape = if is_deconv { [depth, channels, rows, columns] } else { [channels, depth, rows, columns] };
        let terms = depth * taps / if is_deconv { 4 } else { 1 };
        let mut weights = self.draw(shape.iter().product(), 0.0, (5.0 / terms as f32).sqrt());
        let mut bias = self.draw(channels, 0.05, 0.1);
        let defect = self.defect.filter(|(site, _)| *site == self.sites.len()).map(|(_, defect)| defect);
        match defect {
            Some(Defect::LostChannels(share)) => {
                let first = (share * channels as f32).round() as usize;
                let channel = |at: usize| if is_deconv { at / taps % channels } else { at / taps / depth };
                (0..weights.len()).filter(|&at| channel(at) >= first).for_each(|at| weights[at] = 0.0);
                bias[first..].fill(0.0);
            }
            Some(Defect::LostTap(tap)) => weights.iter_mut().skip(tap).step_by(taps).for_each(|weight| *weight = 0.0),
            Some(Defect::WrongScale(factor)) => weights.iter_mut().chain(&mut bias).for_each(|it| *it *= factor),
            Some(Defect::WrongPadding) => {
                let axis = usize::from(window.pad_before[0] == 0);
                window.pad_before[axis] -= 1;
                window.pad_after[axis] += 1;
            }
            Some(Defect::SwappedAxes) | None => {}
        }
        let op = match is_deconv {
            true => Op::Deconv(Deconv { window, groups, output_padding: [usize::from(is_padded); 2] }),
            false => Op::Conv(Conv { window, groups }),
        };
        let (weights, bias) = (self.constant(&shape, weights), self.constant(&[channels], bias));
        let mut y = self.op(op, &[x, weights, bias]);
        let tensor = self.graph[y].name.clone();
        if defect == Some(Defect::SwappedAxes) {
            // As if the layer itself wrote it so.
            self.graph.values[y.0].name = "unswapped".into();
            y = self.graph.add_node(&tensor, Op::Transpose { order: vec![0, 1, 3, 2] }, &[y], &[]).unwrap();
        }
        self.sites.push(Site { tensor, taps, is_padded, is_deconv, channels });
        y
    }

    fn conv(&mut self, x: ValueId, channels: usize, side: usize, stride: usize) -> ValueId {
        self.weighted(x, channels, padded([side; 2], stride, 1), 1, false)
    }

    fn norm(&mut self, x: ValueId) -> ValueId {
        let shape = [1, self.channels(x), 1, 1];
        let (factors, terms) = (self.draw(shape[1], 0.9, 0.3), self.draw(shape[1], 0.0, 0.1));
        let (factors, terms) = (self.constant(&shape, factors), self.constant(&shape, terms));
        let x = self.op(Op::Binary(Binary::Mul), &[x, factors]);
        self.add(x, terms)
    }

    fn relu(&mut self, x: ValueId) -> ValueId {
        self.op(Op::Unary(Unary::Relu), &[x])
    }

    fn add(&mut self, x: ValueId, y: ValueId) -> ValueId {
        self.op(Op::Binary(Binary::Add), &[x, y])
    }

    fn norm_relu(&mut self, x: ValueId) -> ValueId {
        let x = self.norm(x);
        self.relu(x)
    }

    fn unit(&mut self, x: ValueId, channels: usize, side: usize, stride: usize) -> ValueId {
        let x = self.conv(x, channels, side, stride);
        self.norm_relu(x)
    }

    fn pool(&mut self, x: ValueId, window: Window) -> ValueId {
        self.op(Op::Pool(Pool { kind: PoolKind::Max, window, ceil: false }), &[x])
    }

    fn concat(&mut self, parts: &[ValueId]) -> ValueId {
        self.op(Op::Concat { axis: 1 }, parts)
    }

    fn classify(&mut self, x: ValueId) -> ValueId {
        let x = self.conv(x, 10, 1, 1);
        let x = self.op(Op::Reduce { kind: Reduction::Mean, axes: vec![2, 3] }, &[x]);
        self.op(Op::Softmax { axis: 1 }, &[x])
    }
}

fn padded(kernel: [usize; 2], stride: usize, dilation: usize) -> Window {
    let pad = kernel.map(|side| side / 2 * dilation);
    let dilation = kernel.map(|side| if side > 1 { dilation } else { 1 });
    Window { kernel, stride: [stride; 2], dilation, pad_before: pad, pad_after: pad }
}

fn halving() -> Window {
    Window { stride: [2; 2], ..Window::new([2; 2]) }
}

fn resnet(n: &mut Net, x: ValueId) -> ValueId {
    let mut x = n.unit(x, 16, 5, 2);
    for (channels, stride) in [(32, 1), (32, 1), (64, 2), (64, 1)] {
        let y = n.unit(x, channels / 2, 1, 1);
        let y = n.unit(y, channels / 2, 3, stride);
        let y = n.conv(y, channels, 1, 1);
        let y = n.norm(y);
        let shortcut = if n.channels(x) == channels { x } else { n.conv(x, channels, 1, stride) };
        let sum = n.add(y, shortcut);
        x = n.relu(sum);
    }
    n.classify(x)
}

fn mobilenet(n: &mut Net, x: ValueId) -> ValueId {
    let mut x = n.unit(x, 8, 3, 2);
    for (channels, stride) in [(8, 1), (16, 2), (16, 1), (24, 1), (24, 1)] {
        let wide = 3 * n.channels(x);
        let y = n.unit(x, wide, 1, 1);
        let y = n.weighted(y, wide, padded([3; 2], stride, 1), wide, false);
        let y = n.norm(y);
        let y = n.op(Op::Unary(Unary::Clip { min: 0.0, max: 6.0 }), &[y]);
        let y = n.conv(y, channels, 1, 1);
        x = if n.channels(x) == channels { n.add(x, y) } else { y };
    }
    n.classify(x)
}

/// Every kind of block at its real width, with fewer repeats.
pub fn erfnet(n: &mut Net, x: ValueId) -> ValueId {
    let down = |n: &mut Net, x, channels: usize| {
        let parts = [n.conv(x, channels - n.channels(x), 3, 2), n.pool(x, halving())];
        let x = n.concat(&parts);
        n.norm_relu(x)
    };
    let block = |n: &mut Net, x, dilation| {
        let mut y = x;
        for (step, (kernel, dilation)) in
            [([3, 1], 1), ([1, 3], 1), ([3, 1], dilation), ([1, 3], dilation)].into_iter().enumerate()
        {
            y = n.weighted(y, n.channels(x), padded(kernel, 1, dilation), 1, false);
            y = if step % 2 == 1 { n.norm(y) } else { y };
            y = if step == 3 { n.add(y, x) } else { y };
            y = n.relu(y);
        }
        y
    };
    let up = |n: &mut Net, x, channels| {
        let x = n.weighted(x, channels, padded([3; 2], 2, 1), 1, true);
        n.norm_relu(x)
    };
    let x = down(n, x, 16);
    let x = down(n, x, 64);
    let x = block(n, x, 1);
    let x = down(n, x, 128);
    let x = block(n, x, 2);
    let x = up(n, x, 64);
    let x = block(n, x, 1);
    let x = up(n, x, 16);
    let x = block(n, x, 1);
    n.weighted(x, 20, halving(), 1, true)
}

fn inception(n: &mut Net, x: ValueId) -> ValueId {
    let mut x = n.unit(x, 16, 3, 2);
    for stage in 0..2 {
        let (a, b, pooled) = (n.unit(x, 12, 1, 1), n.unit(x, 8, 1, 1), n.pool(x, padded([3; 2], 1, 1)));
        let parts = [n.unit(x, 8, 1, 1), n.unit(a, 16, 3, 1), n.unit(b, 8, 5, 1), n.unit(pooled, 8, 1, 1)];
        x = n.concat(&parts);
        x = if stage == 0 { n.pool(x, halving()) } else { x };
    }
    n.classify(x)
}

fn unet(n: &mut Net, x: ValueId) -> ValueId {
    let (mut x, mut skips) = (n.unit(x, 8, 3, 1), Vec::new());
    for channels in [16, 32] {
        skips.push(x);
        let pooled = n.pool(x, halving());
        x = n.unit(pooled, channels, 3, 1);
    }
    for skip in skips.into_iter().rev() {
        let parts = [n.weighted(x, n.channels(skip), halving(), 1, true), skip];
        let joined = n.concat(&parts);
        x = n.unit(joined, n.channels(skip), 3, 1);
    }
    let x = n.conv(x, 4, 1, 1);
    n.op(Op::Unary(Unary::Sigmoid), &[x])
}
