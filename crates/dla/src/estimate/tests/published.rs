//! Timings that others measured on boards and published, by source. This project measured none of them.
//!
//! Each source is a repository on GitHub unless it says otherwise. Left out are timings in FP32, of whole applications,
//! and of models that were not published.

use tenon_dla_rules::Precision::{Fp16, Int8};

use super::networks::Network::{self, *};
use super::timing::{Row, Run, Unit};

const IMAGENET: [usize; 4] = [1, 3, 224, 224];

const AGX_ORIN: Run = Run {
    network: ResNet50,
    input: IMAGENET,
    target: "orin@8.5.2",
    module: "agx-orin",
    mode: "MAXN",
    precision: Int8,
    unit: Unit::Dla,
    cores: 1,
    is_sparse: false,
    has_fp16_head: false,
};

const AGX_XAVIER: Run = Run { target: "xavier@7.1.3", module: "agx-xavier", ..AGX_ORIN };

/// The measurements to which the constants are fitted.
pub fn measurements() -> Vec<Row> {
    [nvidia_detectors(), nvidia_yolov5(), quantization_guide(), googlenet(), turing_pi()]
        .into_iter()
        .flatten()
        .collect()
}

/// NVIDIA/Deep-Learning-Accelerator-SW: its README, and a user's runs of the same commands in its issue 29.
fn nvidia_detectors() -> Vec<Row> {
    const MODES: [&str; 4] = ["MAXN", "50W", "30W", "15W"];
    // Pictures a second: on one core at MAXN, then on two in each mode, with dense and with sparse weights.
    let rates: [(_, _, Option<u32>, &[u32], &[u32]); 6] = [
        (RetinaNetResNeXt50, [1, 3, 800, 800], Some(39), &[78, 72, 71, 36], &[102, 96, 95, 51]),
        (ResNet34Backbone, [1, 3, 768, 1280], None, &[285, 260, 255, 121], &[384, 360, 354, 176]),
        (RetinaNetResNet34, [1, 3, 768, 1280], Some(53), &[108, 98, 96, 45], &[143, 133, 131, 66]),
        (SsdResNet34, [1, 3, 1200, 1200], Some(41), &[83, 76, 74, 36], &[103, 97, 95, 49]),
        (ResNet50, [2, 3, 224, 224], Some(1008), &[2037, 1948, 1928, 1072], &[]),
        (SsdMobileNetV1, [2, 3, 300, 300], Some(1310), &[2664, 2506, 2472, 1313], &[]),
    ];
    let mut rows = Vec::new();
    for (network, input, one_core, dense, sparse) in rates {
        let run = Run { network, input, ..AGX_ORIN };
        rows.extend(one_core.map(|rate| run.at_rate(rate.into())));
        for (is_sparse, rates) in [(false, dense), (true, sparse)] {
            let in_mode = |(mode, &rate): (_, &u32)| Run { mode, cores: 2, is_sparse, ..run }.at_rate(rate.into());
            rows.extend(MODES.into_iter().zip(rates).map(in_mode));
        }
    }
    rows
}

/// NVIDIA-AI-IOT/cuDLA-samples.
fn nvidia_yolov5() -> Vec<Row> {
    let at_batch = |batch| {
        let (module, mode, input) = ("drive-orin", "default", [batch, 3, 672, 672]);
        Run { network: YoloV5s, input, target: "orin@8.6", module, mode, ..AGX_ORIN }
    };
    // The second has more of its head in FP16 than the estimate is told of.
    let mut rows = vec![at_batch(1).took(2.4), Run { has_fp16_head: true, ..at_batch(1) }.took(4.46)];
    let times =
        [(1, 3.82, 1.82), (2, 7.68, 2.91), (4, 15.17, 4.99), (8, 30.92, 9.19), (12, 46.71, 13.27), (16, 62.54, 16.87)];
    for (batch, dla, gpu) in times {
        rows.push(Run { has_fp16_head: true, ..at_batch(batch) }.took(dla));
        rows.push(Run { unit: Unit::Gpu, ..at_batch(batch) }.took(gpu));
    }
    rows
}

/// yyshin-katech/embedded-ai-quantization-guide. Power is the whole board's.
fn quantization_guide() -> Vec<Row> {
    const IDLE_WATTS: f64 = 7.6;
    let dla = Run { target: "orin@10.3", ..AGX_ORIN };
    let [mixed, gpu, busy] = [Unit::Both, Unit::Gpu, Unit::BothWithBusyGpu].map(|unit| Run { unit, ..dla });
    let with_power = [
        (mixed, 1.27832, 15.19),
        (Run { precision: Fp16, ..mixed }, 17.7344, 15.69),
        (Run { mode: "50W", ..mixed }, 1.31665, 14.29),
        (Run { cores: 2, ..mixed }, 1.47363, 20.46),
        (gpu, 1.01318, 29.7),
        (Run { precision: Fp16, ..gpu }, 1.0293, 36.2),
        (Run { mode: "50W", ..gpu }, 1.43555, 19.34),
    ];
    let mut rows = Vec::from(with_power.map(|(run, time, watts)| run.took(time).drawing(watts - IDLE_WATTS)));
    rows.extend([busy.took(4.74609), Run { cores: 2, ..busy }.took(5.04688)]);

    // The builder timed the body with several formats at its edges, which the estimate does not tell apart.
    let body = Run { network: ResNet50Body, ..dla };
    rows.extend([1.08323, 1.27815, 1.37053, 1.1336, 1.4196].map(|time| body.took(time)));
    rows.extend([17.4681, 17.405, 17.5524].map(|time| Run { precision: Fp16, ..body }.took(time)));
    for (precision, head, detr_mixed, detr_gpu) in
        [(Int8, 0.0991634, 78.4756, 9.42871), (Fp16, 0.162423, 398.64, 13.2754)]
    {
        rows.push(Run { network: ResNet50Head, input: [1, 2048, 1, 1], precision, ..dla }.took(head));
        let detr = Run { network: Detr, input: [1, 3, 800, 1066], precision, ..mixed };
        rows.extend([detr.took(detr_mixed), Run { unit: Unit::Gpu, ..detr }.took(detr_gpu)]);
    }
    rows
}

/// ismetdagli/HaX-CoNN; and, for TensorRT 5.0, a thread in NVIDIA's developer forum.
fn googlenet() -> Vec<Row> {
    let orin = Run { network: GoogLeNet, ..AGX_ORIN };
    let mut rows = vec![orin.took(1.032), Run { unit: Unit::Both, ..orin }.took(1.109)];
    for (target, mixed, gpu) in [("xavier@7.1.3", 3.6564, 1.95913), ("xavier@5.0", 7.43, 2.3)] {
        let on = |unit| Run { network: GoogLeNet, target, precision: Fp16, unit, ..AGX_XAVIER };
        rows.extend([on(Unit::Both).took(mixed), on(Unit::Gpu).took(gpu)]);
    }
    rows
}

/// Hi5808/turing-pi-2-5-cluster. It states no clock, and its TensorRT was a preview of 11.4. Power is the module's.
fn turing_pi() -> Vec<Row> {
    const IDLE_WATTS: f64 = 8.25;
    let dla = Run { target: "orin@11.4.1", module: "orin-nx", mode: "MAXN_SUPER", precision: Fp16, ..AGX_ORIN };
    let stack = Run { network: EightConvolutions, input: [1, 64, 56, 56], ..dla };
    let resnet = Run { network: ResNet18, unit: Unit::BothWithGpuAdds, ..dla };
    // Milliseconds and watts, on one core and on two.
    let with_power = [
        (stack, [(1.592, 15.21), (1.763, 20.27)]),
        (Run { unit: Unit::BothWithGpuAdds, ..stack }, [(1.866, 15.5), (2.293, 19.64)]),
        (resnet, [(7.89, 15.05), (9.86, 19.11)]),
        (Run { unit: Unit::BothWithQuantizeLayers, precision: Int8, ..resnet }, [(4.09, 13.4), (7.91, 15.06)]),
    ];
    let mut rows = vec![Run { unit: Unit::Gpu, ..resnet }.took(0.734).drawing(22.47 - IDLE_WATTS)];
    for (run, figures) in with_power {
        let on_cores =
            |((time, watts), cores): ((_, f64), _)| Run { cores, ..run }.took(time).drawing(watts - IDLE_WATTS);
        rows.extend(figures.into_iter().zip(1..).map(on_cores));
    }
    let single_layers = [
        (Dense(8192), [1, 5120, 1, 1], 1.7738, 0.8428),
        (Dense(6400), [1, 5120, 1, 1], 1.4313, 0.6569),
        (Dense(5120), [1, 6400, 1, 1], 1.4008, 0.6646),
        (Softmax, [1, 64, 1, 128], 0.0981, 0.008),
    ];
    for (network, input, on_dla, on_gpu) in single_layers {
        let run = Run { network, input, ..dla };
        rows.extend([run.took(on_dla), Run { unit: Unit::Gpu, ..run }.took(on_gpu)]);
    }
    rows
}

/// NVIDIA's configurations in mlcommons/inference_results_v0.5, v1.1 and v2.0: rates that it expected, not results.
pub fn expected_of_xavier(unit: Unit) -> Vec<Row> {
    // The picture's width; then the batch and the pictures a second, on one DLA core and on the GPU.
    let rates = [
        (ResNet50, 224, (32, 396.0), (64, 1478.33)),
        (MobileNetV1, 224, (32, 632.0), (512, 5635.33)),
        (SsdResNet34, 1200, (1, 10.0), (2, 35.1243)),
        (SsdMobileNetV1, 300, (32, 335.0), (128, 2250.0)),
    ];
    let row = |(network, width, on_dla, on_gpu)| {
        let (batch, rate) = if unit == Unit::Gpu { on_gpu } else { on_dla };
        Run { network, input: [batch, 3, width, width], unit, ..AGX_XAVIER }.at_rate(rate)
    };
    rates.map(row).into()
}

/// branes-ai/graphs. The formats at the edges are not stated, and are taken to be TensorRT's default.
pub fn single_convolutions() -> Vec<Row> {
    // Channels in and out, kernel, stride, groups and the input's width; then milliseconds in FP16 and in INT8.
    let times = [
        ([3, 64, 3, 1, 1, 224], 2.426, 0.449),
        ([64, 64, 3, 1, 1, 56], 0.477, 0.172),
        ([64, 128, 3, 2, 1, 56], 0.451, 0.171),
        ([128, 256, 3, 2, 1, 28], 0.419, 0.169),
        ([256, 512, 3, 2, 1, 14], 0.674, 0.193),
        ([64, 256, 1, 1, 1, 56], 0.481, 0.271),
        ([256, 64, 1, 1, 1, 56], 0.473, 0.249),
        ([512, 2048, 1, 1, 1, 7], 0.641, 0.192),
        ([32, 64, 5, 1, 1, 112], 2.101, 0.347),
        ([32, 32, 3, 1, 32, 112], 0.615, 0.269),
        ([64, 64, 3, 2, 64, 56], 0.240, 0.162),
        ([128, 128, 3, 1, 128, 28], 0.241, 0.181),
        ([256, 256, 5, 1, 256, 14], 0.345, 0.178),
        ([512, 512, 3, 1, 512, 7], 0.236, 0.167),
    ];
    let in_both = |([depth, channels, kernel, stride, groups, width], fp16, int8): ([usize; 6], f64, f64)| {
        let network = Network::Convolution { channels, kernel, stride, groups };
        let run = Run { network, input: [1, depth, width, width], unit: Unit::DlaWithFp32Edges, ..AGX_ORIN };
        [Run { precision: Fp16, ..run }.took(fp16), run.took(int8)]
    };
    times.into_iter().flat_map(in_both).collect()
}
