//! The structure of well-known networks, at their real sizes.

use super::net::{Net, Tensor};

const POOL: &str = "MaxPool kernel_shape=3,3 strides=2,2 pads=1,1,1,1";

/// The last three stages of ResNet-50, or with 32 groups of ResNeXt-50.
pub fn resnet50(n: &Net, x: Tensor, groups: usize) -> [Tensor; 3] {
    let mut x = n.op(POOL, &[n.relu(n.conv(x, 64, 7, 2))]);
    let [_, stages @ ..] = [(256, 3, 1), (512, 4, 2), (1024, 6, 2), (2048, 3, 2)].map(|(channels, blocks, stride)| {
        let width = if groups > 1 { channels / 2 } else { channels / 4 };
        for block in 0..blocks {
            let stride = if block == 0 { stride } else { 1 };
            let y = n.relu(n.grouped(n.relu(n.conv(x, width, 1, 1)), width, 3, stride, groups));
            let y = n.conv(y, channels, 1, 1);
            x = n.relu(n.op("Add", &[y, if block == 0 { n.conv(x, channels, 1, stride) } else { x }]));
        }
        x
    });
    stages
}

/// As PyTorch exports it.
pub fn resnet50_classifier() -> Net {
    Net::new("1x3x224x224", |n, x| {
        [n.dense(n.op("Flatten", &[n.op("GlobalAveragePool", &[resnet50(n, x, 1)[2]])]), 1000)]
    })
}

fn ssd_heads(n: &Net, mut maps: Vec<Tensor>, extras: &[usize], classes: usize) -> [Tensor; 6] {
    for &channels in extras {
        maps.push(n.relu(n.conv(n.relu(n.conv(maps[maps.len() - 1], channels / 2, 1, 1)), channels, 3, 2)));
    }
    std::array::from_fn(|level| n.conv(maps[level], 6 * (classes + 4), 3, 1))
}

pub fn ssd_mobilenet(n: &Net, x: Tensor) -> [Tensor; 6] {
    let clip = |x| n.op("Clip", &[x, n.scalar(0.0), n.scalar(6.0)]);
    let mut x = clip(n.conv(x, 32, 3, 2));
    let stages = [(64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2)].map(|(channels, blocks, stride)| {
        for block in 0..blocks {
            let spread = clip(n.grouped(x, x.channels, 3, if block == 0 { stride } else { 1 }, x.channels));
            x = clip(n.conv(spread, channels, 1, 1));
        }
        x
    });
    ssd_heads(n, stages[3..].into(), &[512, 256, 256, 128], 91)
}

pub fn ssd_resnet34(n: &Net, x: Tensor) -> [Tensor; 6] {
    let mut x = n.op(POOL, &[n.relu(n.conv(x, 64, 7, 2))]);
    for (channels, blocks, stride) in [(64, 3, 1), (128, 4, 2), (256, 6, 1)] {
        for block in 0..blocks {
            let y = n.conv(n.relu(n.conv(x, channels, 3, if block == 0 { stride } else { 1 })), channels, 3, 1);
            x = n.relu(n.op("Add", &[y, if x.channels == channels { x } else { n.conv(x, channels, 1, stride) }]));
        }
    }
    ssd_heads(n, vec![x], &[512, 512, 256, 256, 256], 81)
}

pub fn retinanet(n: &Net, x: Tensor) -> [Tensor; 10] {
    let [fine, middle, top] = resnet50(n, x, 32).map(|stage| n.conv(stage, 256, 1, 1));
    let middle = n.op("Add", &[middle, n.double(top)]);
    let fine = n.op("Add", &[fine, n.double(middle)]);
    let mut levels = [fine, middle, top].map(|level| n.conv(level, 256, 3, 1)).to_vec();
    levels.push(n.conv(levels[2], 256, 3, 2));
    levels.push(n.conv(n.relu(levels[3]), 256, 3, 2));
    std::array::from_fn(|head| {
        let tower = (0..4).fold(levels[head / 2], |x, _| n.relu(n.conv(x, 256, 3, 1)));
        n.conv(tower, 9 * [264, 4][head % 2], 3, 1)
    })
}

fn silu_conv(n: &Net, x: Tensor, channels: usize, side: usize, stride: usize) -> Tensor {
    let y = n.conv(x, channels, side, stride);
    n.op("Mul", &[y, n.op("Sigmoid", &[y])])
}

/// YOLOv5's block, or with `splits` that of YOLOv8 and YOLO11.
fn yolo_block(n: &Net, x: Tensor, channels: usize, depth: usize, splits: bool) -> Tensor {
    let half = channels / 2;
    let mut parts = match splits {
        true => n.halves(silu_conv(n, x, channels, 1, 1)).to_vec(),
        false => vec![silu_conv(n, x, half, 1, 1), silu_conv(n, x, half, 1, 1)],
    };
    for _ in 0..depth {
        let last = if splits { parts[parts.len() - 1] } else { parts.remove(1) };
        let y = silu_conv(n, silu_conv(n, last, half, if splits { 3 } else { 1 }, 1), half, 3, 1);
        parts.push(n.op("Add", &[last, y]));
    }
    silu_conv(n, n.concat(&parts), channels, 1, 1)
}

/// Up to the raw maps of the three heads. `attend` acts on the smallest map.
fn yolo(n: &Net, stem: Tensor, splits: bool, head: usize, attend: impl Fn(Tensor) -> Tensor) -> [Tensor; 3] {
    let (mut x, block) = (stem, |x, channels, depth| yolo_block(n, x, channels, depth, splits));
    let [_, fine, middle, top] = [1, 2, 3, 1].map(|depth| {
        x = block(silu_conv(n, x, 2 * x.channels, 3, 2), 2 * x.channels, depth);
        x
    });
    let mut pooled = vec![silu_conv(n, top, top.channels / 2, 1, 1)];
    (0..3).for_each(|last| pooled.push(n.op("MaxPool kernel_shape=5,5 pads=2,2,2,2", &[pooled[last]])));
    let top = attend(silu_conv(n, n.concat(&pooled), top.channels, 1, 1));
    let join = |from, skip: Tensor| block(n.concat(&[from, skip]), skip.channels, 1);
    let middle = join(n.double(top), middle);
    let fine = join(n.double(middle), fine);
    let middle = join(silu_conv(n, fine, fine.channels, 3, 2), middle);
    let top = join(silu_conv(n, middle, middle.channels, 3, 2), top);
    [fine, middle, top].map(|level| n.conv(level, head, 1, 1))
}

pub fn yolov5s(n: &Net, x: Tensor) -> [Tensor; 3] {
    yolo(n, silu_conv(n, x, 32, 6, 2), false, 255, |top| top)
}

pub fn yolo_nano(n: &Net, x: Tensor, attend: impl Fn(Tensor) -> Tensor) -> [Tensor; 3] {
    yolo(n, silu_conv(n, x, 16, 3, 2), true, 144, attend)
}

/// Turns YOLOv8's maps for a picture of 640x640 into 8400 boxes.
pub fn yolo_decoder(n: &Net, maps: [Tensor; 3]) -> Tensor {
    let rows = |x, from, to| n.op("Slice", &[x, n.ints(&[from]), n.ints(&[to]), n.ints(&[1])]);
    let all = n.op("Concat axis=2", &maps.map(|map| n.reshape(map, &[1, 144, -1])));
    let bins = n.op("Transpose perm=0,2,1,3", &[n.reshape(rows(all, 0, 64), &[1, 4, 16, -1])]);
    let sides = n.reshape(n.conv(n.op("Softmax axis=1", &[bins]).with_channels(16), 1, 1, 1), &[1, 4, -1]);
    let centres = n.op("Div", &[n.op("Add", &[rows(sides, 0, 2), rows(sides, 2, 4)]), n.scalar(2.0)]);
    n.concat(&[centres, n.op("Sigmoid", &[rows(all, 64, 144)])])
}

/// The classifier of NVIDIA's DLA tutorial.
pub fn tutorial(normalise: impl Fn(&Net, Tensor) -> Tensor, pool: &str) -> Net {
    Net::new("32x3x32x32", |n, x| {
        let stage = |x, channels| n.relu(normalise(n, n.conv(x, channels, 3, 2)));
        [n.dense(n.op("Flatten", &[n.op(pool, &[[64, 128, 256, 512].into_iter().fold(x, stage)])]), 10)]
    })
}

pub fn batch_norm(n: &Net, x: Tensor) -> Tensor {
    let [scale, bias, mean, variance] = [(); 4].map(|()| n.weights(&[x.channels]));
    n.op("BatchNormalization", &[x, scale, bias, mean, variance])
}

/// As PyTorch exports it.
pub fn group_norm(n: &Net, x: Tensor) -> Tensor {
    let normal = n.op("InstanceNormalization", &[n.reshape(x, &[0, 8, -1]), n.weights(&[8]), n.weights(&[8])]);
    let scaled = n.op("Mul", &[n.op("Reshape", &[normal, n.op("Shape", &[x])]), n.weights(&[x.channels, 1, 1])]);
    n.op("Add", &[scaled, n.weights(&[x.channels, 1, 1])])
}
