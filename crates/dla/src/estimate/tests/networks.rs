//! The networks of the published timings, described from their papers, with batch normalisation folded.

use tenon_ir::{Lrn, Op, ValueId};

use super::net::Net;

#[derive(Clone, Copy)]
enum Block {
    Basic,
    Bottleneck,
    /// ResNeXt's, with 32 groups.
    Grouped,
}

const RESNET_18: &[usize] = &[2, 2, 2, 2];
const RESNET_34_AND_50: &[usize] = &[3, 4, 6, 3];
const STRIDES: &[usize] = &[1, 2, 2, 2];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Network {
    ResNet18,
    ResNet50,
    ResNet50Body,
    ResNet50Head,
    Detr,
    ResNet34Backbone,
    RetinaNetResNet34,
    SsdResNet34,
    RetinaNetResNeXt50,
    MobileNetV1,
    SsdMobileNetV1,
    GoogLeNet,
    YoloV5s,
    EightConvolutions,
    Convolution { channels: usize, kernel: usize, stride: usize, groups: usize },
    Dense(usize),
    Softmax,
}

impl Network {
    /// Networks that share a backbone are left out of a fit together, or each would be judged by its near copy.
    pub fn family(self) -> &'static str {
        match self {
            Self::ResNet18 => "ResNet-18",
            Self::ResNet50 | Self::ResNet50Body | Self::ResNet50Head | Self::Detr => "ResNet-50",
            Self::ResNet34Backbone | Self::RetinaNetResNet34 | Self::SsdResNet34 => "ResNet-34 backbone",
            Self::RetinaNetResNeXt50 => "RetinaNet ResNeXt-50",
            Self::MobileNetV1 | Self::SsdMobileNetV1 => "SSD-MobileNetV1",
            Self::GoogLeNet => "GoogLeNet",
            Self::YoloV5s => "YOLOv5s",
            Self::EightConvolutions | Self::Convolution { .. } => "convolutions",
            Self::Dense(_) => "dense layers",
            Self::Softmax => "softmax",
        }
    }

    /// A classifier is as PyTorch exports it, unless `is_prepared` says that its head was rewritten for the DLA.
    pub fn describe(self, is_prepared: bool, net: &mut Net, x: ValueId) {
        match self {
            Self::ResNet18 => {
                let stages = resnet(net, x, Block::Basic, RESNET_18, STRIDES);
                // Its source counts 9 subgraphs for 8 additions, so the head made no cut.
                classifier(net, stages[3], true);
            }
            Self::ResNet50 => {
                let stages = resnet(net, x, Block::Bottleneck, RESNET_34_AND_50, STRIDES);
                classifier(net, stages[3], is_prepared);
            }
            Self::ResNet50Body => _ = resnet(net, x, Block::Bottleneck, RESNET_34_AND_50, STRIDES),
            Self::ResNet50Head => _ = net.conv(x, 1000, 1, 1),
            Self::Detr => detr(net, x),
            Self::ResNet34Backbone => _ = resnet(net, x, Block::Basic, RESNET_34_AND_50, STRIDES),
            Self::RetinaNetResNet34 => retinanet(net, x, Block::Basic, 80),
            Self::SsdResNet34 => ssd_resnet34(net, x),
            Self::RetinaNetResNeXt50 => retinanet(net, x, Block::Grouped, 264),
            Self::MobileNetV1 => {
                let [_, features] = mobilenet(net, x);
                classifier(net, features, true);
            }
            Self::SsdMobileNetV1 => ssd_mobilenet(net, x),
            Self::GoogLeNet => googlenet(net, x, is_prepared),
            Self::YoloV5s => yolov5s(net, x),
            Self::EightConvolutions => {
                let y = (0..8).fold(x, |y, _| net.conv_relu(y, 64, 3, 1));
                if !is_prepared {
                    net.add(y, x);
                }
            }
            Self::Convolution { channels, kernel, stride, groups } => {
                net.conv_with(x, channels, [kernel, stride, kernel / 2, groups]);
            }
            Self::Dense(outputs) => _ = net.conv(x, outputs, 1, 1),
            Self::Softmax => _ = net.softmax(x, 3),
        }
    }
}

/// The result of each stage.
fn resnet(net: &mut Net, x: ValueId, block: Block, depths: &[usize], strides: &[usize]) -> Vec<ValueId> {
    let stem = net.conv_relu(x, 64, 7, 2);
    let mut x = net.max_pool(stem, 3, 2);
    let stage = |(stage, (&depth, &stride)): (usize, (&usize, &usize))| {
        for index in 0..depth {
            x = residual(net, x, block, 64 << stage, if index == 0 { stride } else { 1 });
        }
        x
    };
    depths.iter().zip(strides).enumerate().map(stage).collect()
}

fn residual(net: &mut Net, x: ValueId, block: Block, width: usize, stride: usize) -> ValueId {
    let mut bottleneck = |inner, groups| {
        let y = net.conv_relu(x, inner, 1, 1);
        let y = net.conv_with(y, inner, [3, stride, 1, groups]);
        let y = net.relu(y);
        net.conv(y, 4 * width, 1, 1)
    };
    let y = match block {
        Block::Bottleneck => bottleneck(width, 1),
        Block::Grouped => bottleneck(2 * width, 32),
        Block::Basic => {
            let y = net.conv_relu(x, width, 3, stride);
            net.conv(y, width, 3, 1)
        }
    };
    let shortcut = if net.shape(x) == net.shape(y) { x } else { net.conv(x, net.shape(y)[1], 1, stride) };
    let sum = net.add(y, shortcut);
    net.relu(sum)
}

fn classifier(net: &mut Net, x: ValueId, is_prepared: bool) -> ValueId {
    if is_prepared {
        let pooled = net.average_pool(x);
        return net.conv(pooled, 1000, 1, 1);
    }
    let pooled = net.global_average_pool(x);
    let flat = net.reshape(pooled, &net.shape(x)[..2]);
    net.dense(flat, 1000)
}

fn retinanet(net: &mut Net, x: ValueId, block: Block, classes: usize) {
    let stages = resnet(net, x, block, RESNET_34_AND_50, STRIDES);
    let mut merged = net.conv(stages[3], 256, 1, 1);
    let mut levels = vec![net.conv(merged, 256, 3, 1)];
    for stage in [stages[2], stages[1]] {
        let (above, lateral) = (net.double(merged), net.conv(stage, 256, 1, 1));
        merged = net.add(above, lateral);
        levels.push(net.conv(merged, 256, 3, 1));
    }
    let sixth = net.conv_relu(levels[0], 256, 3, 2);
    levels.extend([sixth, net.conv(sixth, 256, 3, 2)]);
    for level in levels {
        for values in [classes, 4] {
            let tower = (0..4).fold(level, |y, _| net.conv_relu(y, 256, 3, 1));
            net.conv(tower, 9 * values, 3, 1);
        }
    }
}

/// MLPerf's: three stages, of which the last keeps its size, and heads with a stride of 3.
fn ssd_resnet34(net: &mut Net, x: ValueId) {
    let mut levels = vec![resnet(net, x, Block::Basic, RESNET_34_AND_50, &[1, 2, 1])[2]];
    for (inner, stride, pad) in [(256, 2, 1), (256, 2, 1), (128, 2, 1), (128, 2, 0), (128, 1, 0)] {
        let y = net.conv_relu(levels[levels.len() - 1], inner, 1, 1);
        let y = net.conv_with(y, 2 * inner, [3, stride, pad, 1]);
        levels.push(net.relu(y));
    }
    for (level, anchors) in levels.into_iter().zip([4, 6, 6, 6, 4, 4]) {
        net.conv(level, anchors * 4, 3, 3);
        net.conv(level, anchors * 81, 3, 3);
    }
}

/// The results at a sixteenth and a thirty-second of the picture's size.
fn mobilenet(net: &mut Net, x: ValueId) -> [ValueId; 2] {
    let stem = net.conv_relu(x, 32, 3, 2);
    let mut separable = |x, &(channels, stride): &(usize, usize)| {
        let depth = net.shape(x)[1];
        let y = net.conv_with(x, depth, [3, stride, 1, depth]);
        let y = net.relu(y);
        net.conv_relu(y, channels, 1, 1)
    };
    let early = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2)];
    let sixteenth = early.iter().chain(&[(512, 1); 5]).fold(stem, &mut separable);
    [sixteenth, [(1024, 2), (1024, 1)].iter().fold(sixteenth, separable)]
}

fn ssd_mobilenet(net: &mut Net, x: ValueId) {
    let mut levels = mobilenet(net, x).to_vec();
    for inner in [256, 128, 128, 64] {
        let y = net.conv_relu(levels[levels.len() - 1], inner, 1, 1);
        levels.push(net.conv_relu(y, 2 * inner, 3, 2));
    }
    for (level, anchors) in levels.into_iter().zip([3, 6, 6, 6, 6, 6]) {
        net.conv(level, anchors * 4, 1, 1);
        net.conv(level, anchors * 91, 1, 1);
    }
}

/// Caffe's. Prepared, it ends before the softmax.
fn googlenet(net: &mut Net, x: ValueId, is_prepared: bool) {
    const STAGES: [&[[usize; 6]]; 3] = [
        &[[64, 96, 128, 16, 32, 32], [128, 128, 192, 32, 96, 64]],
        &[
            [192, 96, 208, 16, 48, 64],
            [160, 112, 224, 24, 64, 64],
            [128, 128, 256, 24, 64, 64],
            [112, 144, 288, 32, 64, 64],
            [256, 160, 320, 32, 128, 128],
        ],
        &[[256, 160, 320, 32, 128, 128], [384, 192, 384, 48, 128, 128]],
    ];
    let lrn = Op::Lrn(Lrn { size: 5, alpha: 1e-4, beta: 0.75, bias: 1.0 });
    let mut x = net.conv_relu(x, 64, 7, 2);
    x = net.max_pool(x, 3, 2);
    x = net.layer("LRN", lrn.clone(), &[x]);
    x = net.conv_relu(x, 64, 1, 1);
    x = net.conv_relu(x, 192, 3, 1);
    x = net.layer("LRN", lrn, &[x]);
    for stage in STAGES {
        x = net.max_pool(x, 3, 2);
        for &[ones, before_threes, threes, before_fives, fives, after_pool] in stage {
            let [a, b, c] = [ones, before_threes, before_fives].map(|channels| net.conv_relu(x, channels, 1, 1));
            let d = net.max_pool(x, 3, 1);
            let [b, c, d] = [(b, threes, 3), (c, fives, 5), (d, after_pool, 1)]
                .map(|(y, channels, kernel)| net.conv_relu(y, channels, kernel, 1));
            x = net.concat(&[a, b, c, d]);
        }
    }
    let scores = classifier(net, x, true);
    if !is_prepared {
        net.softmax(scores, 1);
    }
}

/// Release 6 and later, up to the three convolutions of the head.
fn yolov5s(net: &mut Net, x: ValueId) {
    let mut x = net.conv_silu(x, 32, 6, 2);
    let [_, eighth, sixteenth, last] = [(64, 1), (128, 2), (256, 3), (512, 1)].map(|(channels, depth)| {
        x = net.conv_silu(x, channels, 3, 2);
        x = cross_stage(net, x, channels, depth, true);
        x
    });
    let mut pyramid = vec![net.conv_silu(last, 256, 1, 1)];
    (0..3).for_each(|level| pyramid.push(net.max_pool(pyramid[level], 5, 1)));
    x = net.concat(&pyramid);
    x = net.conv_silu(x, 512, 1, 1);

    let [coarse, middle] = [(sixteenth, 256), (eighth, 128)].map(|(skip, channels)| {
        let lateral = net.conv_silu(x, channels, 1, 1);
        x = net.double(lateral);
        x = net.concat(&[x, skip]);
        x = cross_stage(net, x, channels, 1, false);
        lateral
    });
    net.conv(x, 255, 1, 1);
    for (skip, channels) in [(middle, 128), (coarse, 256)] {
        x = net.conv_silu(x, channels, 3, 2);
        x = net.concat(&[x, skip]);
        x = cross_stage(net, x, 2 * channels, 1, false);
        net.conv(x, 255, 1, 1);
    }
}

fn cross_stage(net: &mut Net, x: ValueId, channels: usize, depth: usize, has_shortcuts: bool) -> ValueId {
    let mut deep = net.conv_silu(x, channels / 2, 1, 1);
    for _ in 0..depth {
        let y = net.conv_silu(deep, channels / 2, 1, 1);
        let y = net.conv_silu(y, channels / 2, 3, 1);
        deep = if has_shortcuts { net.add(deep, y) } else { y };
    }
    let shallow = net.conv_silu(x, channels / 2, 1, 1);
    let both = net.concat(&[deep, shallow]);
    net.conv_silu(both, channels, 1, 1)
}

/// The export that was timed made 16 subgraphs. This one makes fewer, so its timings on the DLA are badly missed.
fn detr(net: &mut Net, x: ValueId) {
    let features = resnet(net, x, Block::Bottleneck, RESNET_34_AND_50, STRIDES)[3];
    let mut memory = net.conv(features, 256, 1, 1);
    memory = net.reshape(memory, &[1, 256, net.shape(memory)[2..].iter().product()]);
    memory = net.transpose(memory, &[0, 2, 1]);
    for _ in 0..6 {
        memory = attention(net, memory, memory);
        memory = feed_forward(net, memory);
    }
    let mut queries = net.weights(&[1, 100, 256]);
    for _ in 0..6 {
        queries = attention(net, queries, queries);
        queries = attention(net, queries, memory);
        queries = feed_forward(net, queries);
    }
    net.dense(queries, 92);
}

fn attention(net: &mut Net, x: ValueId, memory: ValueId) -> ValueId {
    let [queries, keys, values] = [(x, [1, 0, 2]), (memory, [1, 2, 0]), (memory, [1, 0, 2])].map(|(y, order)| {
        let y = net.dense(y, 256);
        let heads = net.reshape(y, &[net.shape(y)[1], 8, 32]);
        net.transpose(heads, &order)
    });
    let mut y = net.product(queries, keys);
    y = net.softmax(y, 2);
    y = net.product(y, values);
    y = net.transpose(y, &[1, 0, 2]);
    y = net.reshape(y, &net.shape(x));
    project_add_normalize(net, x, y)
}

fn feed_forward(net: &mut Net, x: ValueId) -> ValueId {
    let y = net.dense(x, 2048);
    let y = net.relu(y);
    project_add_normalize(net, x, y)
}

fn project_add_normalize(net: &mut Net, x: ValueId, y: ValueId) -> ValueId {
    let y = net.dense(y, 256);
    let sum = net.add(x, y);
    net.layer("LayerNormalization", Op::Normalize { axis: 2, epsilon: 1e-5, centre: true }, &[sum])
}
