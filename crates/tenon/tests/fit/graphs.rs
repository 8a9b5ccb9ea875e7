//! Seeded networks of several layers, in which rewrites meet each other and the layers that cannot fit.

use tenon::dla::{FitOptions, Precision, Target};
use tenon_ir::{Deconv, Op, SliceRange, ValueId};

use crate::harness::{Model, square};

fn layer(model: &mut Model, pictures: &[ValueId], random: &mut fastrand::Rng) -> Option<ValueId> {
    let x = pictures[random.usize(pictures.len().saturating_sub(3)..pictures.len())];
    let shape = model.graph.shape(x).to_vec();
    let [n, c, h, w] = shape[..] else { return None };
    let reshape = |model: &mut Model, x, shape: &[usize]| model.add(Op::Reshape { shape: shape.into() }, &[x]);
    let shuffle = |model: &mut Model, parts: &[usize], order: &[usize], to: &[usize]| {
        let parts = reshape(model, x, parts)?;
        let moved = model.add(Op::Transpose { order: order.into() }, &[parts])?;
        reshape(model, moved, to)
    };
    let like = Vec::from_iter(pictures.iter().copied().filter(|&other| model.graph.shape(other)[2..] == shape[2..]));
    let (other, outputs) = (like[random.usize(..like.len())], 4 * random.usize(1..=2));
    let mut pick = |ops: &str| random.choice(Vec::from_iter(ops.split(' '))).unwrap().to_owned();
    let activation = pick("relu hard_swish leaky_relu(slope:0.2) clip(min:-0.5,max:-0.1) softplus tanh");
    let (binary, kind) = (pick("add sub mul max"), pick("max average average_with_padding"));
    match random.u8(..16) {
        0 | 1 => model.conv(x, outputs, square(3, random.usize(1..=2), 1, 1), 1),
        2 => Some(model.pointwise(x, outputs)),
        3 if h <= 8 => model.deconv(x, 20, Deconv { window: square(4, 2, 1, 1), groups: 1, output_padding: [0; 2] }),
        4 => Some(model.op(&format!("unary({activation})"), &[x])),
        5 => {
            let constant = model.constant(&[c, 1, 1], 2.0);
            Some(model.op(&format!("binary({binary})"), &[x, constant]))
        }
        6 => (model.graph.shape(other) == shape).then(|| model.op(&format!("binary({binary})"), &[x, other])),
        7 => model.add(Op::Concat { axis: 1 }, &[x, other]),
        8 => {
            let start = random.usize(..c);
            let (channels, rows) = (SliceRange::new(start, random.usize(1..=c - start)), random.usize(..=1).min(h - 1));
            let ranges = vec![SliceRange::new(0, n), channels, SliceRange::new(rows, h - rows), SliceRange::new(0, w)];
            model.add(Op::Slice { ranges }, &[x])
        }
        9 => model.add(Op::Pad { before: vec![0, 0, 1, 1], after: vec![0, 0, 1, 1], value: 0.0 }, &[x]),
        10 => {
            let window = "(kernel:(3,3),pad_before:(1,1),pad_after:(1,1))";
            Some(model.op(&format!("pool(kind:{kind},window:{window})"), &[x]))
        }
        11 => shuffle(model, &[n, 2, c / 2, h, w], &[0, 2, 1, 3, 4], &shape),
        12 => shuffle(model, &[n, c, h / 2, 2, w / 2, 2], &[0, 3, 5, 1, 2, 4], &[n, 4 * c, h / 2, w / 2]),
        13 => shuffle(model, &[n, 2, 2, c / 4, h, w], &[0, 3, 4, 1, 5, 2], &[n, c / 4, 2 * h, 2 * w]),
        14 => {
            let flat = reshape(model, x, &[n, c * h * w])?;
            let hidden = model.dense(flat, 16);
            let hidden = model.op(&format!("unary({activation})"), &[hidden]);
            reshape(model, hidden, &[n, 4, 2, 2])
        }
        _ => reshape(model, x, &[n, c, w, h]),
    }
}

#[test]
fn any_network_is_fitted_or_split() {
    let count = std::env::var("TENON_TEST_LAYERS").map_or(300, |count| count.parse().unwrap());
    let (targets, mut whole, mut split) = (Vec::from_iter(Target::all()), 0, 0);
    for seed in 0..count {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let mut model = Model::new(&[random.usize(1..=2), 4, 8, 6]);
        let mut pictures = vec![model.x, model.pointwise(model.x, 4)];
        while pictures.len() < 14 {
            let y = layer(&mut model, &pictures[1..], &mut random);
            pictures.extend(y);
        }
        let outputs = [pictures[13], pictures[12], pictures[random.usize(1..14)]];
        let target = targets[seed % targets.len()];
        let fit = model.finish(&outputs).fit_with(target, Precision::Fp16, FitOptions::new().split(true));
        assert!(!fit.parts.is_empty(), "seed {seed}: there remain {:?}", fit.remaining);
        *if fit.fits { &mut whole } else { &mut split } += 1;
    }
    assert!(whole > count / 3 && split > count / 10, "{whole} fitted wholly, and {split} were split");
}
