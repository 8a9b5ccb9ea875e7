//! Attention and scaled normalisation as exporters write them, which some back ends run as one step each.

use fastrand::Rng;
use tenon::Precision;
use tenon_ir::*;
use tenon_runtime::Backend;

use crate::generator::{Generator, random_tensor};
use crate::harness::Case;

/// The batch, heads, queries and keys, and the sizes of a key and of a value.
const SIZES: [[usize; 6]; 12] = [
    [1, 2, 197, 197, 64, 64],
    [2, 3, 17, 65, 8, 24],
    [1, 1, 70, 300, 20, 7],
    [2, 1, 33, 129, 5, 33],
    [1, 2, 1, 520, 16, 16],
    [1, 4, 66, 64, 128, 128],
    [3, 2, 5, 1, 1, 2],
    [1, 1, 40, 140, 80, 40],
    [1, 5, 9, 20, 128, 72],
    [2, 2, 19, 70, 16, 24],
    [1, 3, 35, 35, 32, 32],
    [1, 1, 12, 12, 130, 4],
];
/// The seeds whose masks are booleans, and hide every key from some queries. The second selects among its scores.
const BOOLEAN: [u64; 2] = [9, 10];
pub const COUNT: u64 = SIZES.len() as u64;
/// The seed whose heads are too wide for fused attention on a GPU, so that its products remain steps there.
pub const TOO_WIDE: u64 = COUNT - 1;

/// A normalisation whose result holds the queries, keys and values of each head, and their attention.
pub fn network(seed: u64) -> Graph {
    let [batch, heads, queries, keys, depth, width] = SIZES[seed as usize];
    let (tokens, size, is_planar) = (queries.max(keys), 2 * depth + width, seed % 4 == 3);
    let shape = if is_planar { [batch, 1, heads * size, tokens] } else { [batch, 1, tokens, heads * size] };
    let mut net = Generator::new(Rng::with_seed(seed), shape);
    let mut build = || {
        // As after a dense layer, most of the tensors lie in FP16.
        let halves = net.node(Op::Cast(if seed == 2 { DType::F32 } else { DType::F16 }), &[net.pictures[0]])?;
        let x = net.node(Op::Cast(DType::F32), &[halves])?;
        let normalised = net.scaled_norm(x, if is_planar { 2 } else { 3 }, seed % 3 != 1)?;
        let (parts, order) = match is_planar {
            true => ([batch, heads, size, tokens], [0, 1, 3, 2]),
            false => ([batch, tokens, heads, size], [0, 2, 1, 3]),
        };
        let parted = net.reshape(normalised, &parts)?;
        let all = net.transpose(parted, &order)?;
        let [q, k, v] =
            [[queries, 0, depth], [keys, depth, depth], [keys, 2 * depth, width]].map(|[rows, first, len]| {
                let ranges =
                    [(0, batch), (0, heads), (0, rows), (first, len)].map(|(start, len)| SliceRange::new(start, len));
                net.node(Op::Slice { ranges: ranges.into() }, &[all])
            });
        let scores = net.scores(q?, k?, seed)?;
        let weights = if BOOLEAN.contains(&seed) {
            net.guarded_weights(scores, seed == BOOLEAN[1])?
        } else {
            let masked = net.masked(scores, k?, seed)?;
            net.node(Op::Softmax { axis: 3 }, &[masked])?
        };
        let mixed = match seed {
            // As networks on pictures write it.
            1 | 2 | 4 | 7 => {
                let weights = if seed < 4 { net.transpose(weights, &[0, 1, 3, 2])? } else { weights };
                let values = net.transpose(v?, &[0, 1, 3, 2])?;
                let columns = net.node(Op::MatMul { transpose_b: seed >= 4 }, &[values, weights])?;
                net.transpose(columns, &[0, 1, 3, 2])?
            }
            _ => net.node(Op::MatMul { transpose_b: false }, &[weights, v?])?,
        };
        // An output is written in FP32 and in its own layout.
        if seed % 2 == 1 {
            return Some(mixed);
        }
        let joined = net.transpose(mixed, &[0, 2, 1, 3])?;
        net.reshape(joined, &[batch, 1, queries, heads * width])
    };
    let output = build().unwrap();
    net.pictures.push(output);
    net.finish()
}

impl Generator {
    fn scaled_norm(&mut self, x: ValueId, axis: usize, is_layer_norm: bool) -> Option<ValueId> {
        let shape = [&[self.graph.shape(x)[axis]], &[1][..3 - axis]].concat();
        let (scale, shift) = (self.constant(&shape, 1.5), self.constant(&shape, 0.5));
        let normalised = self.node(Op::Normalize { axis, epsilon: 1e-5, centre: is_layer_norm }, &[x])?;
        let scaled = self.node(Op::Binary(Binary::Mul), &[scale, normalised])?;
        if is_layer_norm { self.node(Op::Binary(Binary::Add), &[scaled, shift]) } else { Some(scaled) }
    }

    fn by_number(&mut self, op: Binary, x: ValueId, number: f32) -> Option<ValueId> {
        let number = self.graph.add_constant("number", Tensor::new(&[], vec![number]).unwrap());
        self.node(Op::Binary(op), &[x, number])
    }

    /// Sharp enough that a few keys take most of the weight.
    fn scores(&mut self, queries: ValueId, keys: ValueId, seed: u64) -> Option<ValueId> {
        let scale = 2.5 / (self.graph.shape(keys)[3] as f32).sqrt();
        if seed.is_multiple_of(3) {
            let keys = self.transpose(keys, &[0, 1, 3, 2])?;
            let [queries, keys] = [queries, keys].map(|x| self.by_number(Binary::Mul, x, scale.sqrt()));
            return self.node(Op::MatMul { transpose_b: false }, &[queries?, keys?]);
        }
        let product = self.node(Op::MatMul { transpose_b: true }, &[queries, keys])?;
        let (op, number) = if seed % 3 == 1 { (Binary::Div, scale.recip()) } else { (Binary::Mul, -scale) };
        self.by_number(op, product, number)
    }

    /// As PyTorch writes attention with a boolean mask.
    fn guarded_weights(&mut self, scores: ValueId, selects: bool) -> Option<ValueId> {
        let [_, _, rows, columns] = self.graph.shape(scores).try_into().ok()?;
        let is_seen = |index: usize| Scalar::Int((index % columns < index / columns % 5 * 7).into());
        let is_seen =
            self.graph.add_constant("seen", Tensor::from_fn(TensorType::new(DType::Bool, [rows, columns]), is_seen));
        let [zero, hidden, no] =
            [(0.0, DType::F32), (f32::NEG_INFINITY, DType::F32), (0.0, DType::Bool)].map(|(number, dtype)| {
                self.graph.add_constant("number", Tensor::new(&[], vec![number]).unwrap().cast(dtype))
            });
        let mut masked = self.node(Op::Select, &[is_seen, if selects { scores } else { zero }, hidden])?;
        if !selects {
            masked = self.node(Op::Binary(Binary::Add), &[scores, masked])?;
        }
        let weights = self.node(Op::Softmax { axis: 3 }, &[masked])?;
        let is_number = self.node(Op::Binary(Binary::Equal), &[weights, weights])?;
        let is_nan = self.node(Op::Binary(Binary::Equal), &[is_number, no])?;
        self.node(Op::Select, &[is_nan, zero, weights])
    }

    fn masked(&mut self, scores: ValueId, keys: ValueId, seed: u64) -> Option<ValueId> {
        let [batch, heads, rows, columns] = self.graph.shape(scores).try_into().ok()?;
        let mask = match seed % 5 {
            0 => return Some(scores),
            1 => {
                let ranges = [batch, heads, columns, 1].map(|len| SliceRange::new(0, len));
                let computed = self.node(Op::Slice { ranges: ranges.into() }, &[keys])?;
                self.transpose(computed, &[0, 1, 3, 2])?
            }
            kind => {
                // Some queries see none of the first keys, and some see none of the last.
                let (hidden, mut terms) = (if kind == 3 { f32::MIN } else { f32::NEG_INFINITY }, Vec::new());
                for row in 0..rows {
                    let seen = [columns * 3 / 4..columns, 0..row % columns + 1, 0..columns][row % 3].clone();
                    let biases = random_tensor(&mut self.random, &[columns], 1.0).to_f32().into_owned();
                    terms.extend((0..columns).map(|key| if seen.contains(&key) { biases[key] } else { hidden }));
                }
                self.graph.add_constant("mask", Tensor::new(&[rows, columns], terms).unwrap())
            }
        };
        self.node(Op::Binary(Binary::Add), &[mask, scores])
    }
}

fn kinds(graph: Graph, backend: &dyn Backend, precision: Precision) -> Vec<&'static str> {
    Case::new(String::new(), graph).plan(backend, precision).steps.iter().map(|step| step.kind()).collect()
}

#[test]
fn attention_is_one_step_only_where_a_kernel_can_run_it() {
    let [hopper, xavier] = ["sm_90", "sm_72"].map(|arch| tenon_cuda::backend(arch, Default::default()).unwrap());
    let cpu = tenon_cpu::backend(None);
    for seed in [0, 1, 3, 4] {
        for (backend, precision) in [(&hopper, Precision::Fp16), (&cpu, Precision::Fp32)] {
            let mut kinds = kinds(network(seed), &**backend, precision);
            kinds.retain(|kind| *kind != "copy");
            assert_eq!(kinds, ["normalize", "attention"], "{seed}");
        }
    }
    for seed in BOOLEAN {
        for (backend, precision) in [(&hopper, Precision::Fp16), (&cpu, Precision::Fp32)] {
            assert!(kinds(network(seed), &**backend, precision).contains(&"attention"), "{seed}");
        }
    }
    let mut watched = network(0);
    let weights = watched.nodes.iter().find(|node| matches!(node.op, Op::Softmax { .. })).unwrap().output;
    watched.add_output("weights", weights);
    for (graph, backend, precision) in [
        (watched.clone(), &cpu, Precision::Fp32),
        (watched, &hopper, Precision::Fp16),
        (network(TOO_WIDE), &hopper, Precision::Fp16),
        (network(1), &hopper, Precision::Fp32),
        (network(1), &xavier, Precision::Fp16),
    ] {
        assert!(kinds(graph, &**backend, precision).contains(&"softmax"));
    }
}
