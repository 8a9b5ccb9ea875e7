//! What must hold of the estimates whatever the constants are fitted to.

use tenon_dla_rules::Precision::{Fp16, Int8};
use tenon_dla_rules::{Chip, Context, Kind, Layer, Operand, Precision};
use tenon_ir::{Conv, Window};

use super::super::{Board, Bottleneck, Estimate, layer_seconds, network_seconds};
use super::net::Net;
use super::networks::Network;
use crate::{Placement, Report};

fn check(network: Network, input: [usize; 4], target: &str, precision: Precision) -> Report {
    let (mut net, x) = Net::new(&input, &[]);
    network.describe(true, &mut net, x);
    net.check(target.parse().unwrap(), precision)
}

fn resnet(target: &str, precision: Precision) -> Report {
    check(Network::ResNet50, [1, 3, 224, 224], target, precision)
}

fn usual(report: &Report) -> Estimate {
    report.estimate(Board::usual(report.target.chip())).unwrap()
}

fn is_near(a: f64, b: f64) -> bool {
    (a / b - 1.0).abs() < 1e-9
}

#[test]
fn orin_is_slower_than_its_gpu_and_frugal_only_in_int8() {
    let [int8, fp16] = [Int8, Fp16].map(|precision| usual(&resnet("orin", precision)));
    assert!(int8.one_core.latency_ms > int8.gpu.latency_ms && int8.one_core.energy_mj < int8.gpu.energy_mj);
    assert!(fp16.one_core.latency_ms > 8.0 * int8.one_core.latency_ms);
    assert!(fp16.one_core.energy_mj > fp16.gpu.energy_mj);
}

#[test]
fn xavier_loses_less_by_fp16() {
    let [int8, fp16] = [Int8, Fp16].map(|precision| usual(&resnet("xavier", precision)).one_core.latency_ms);
    assert!((1.3..=2.0).contains(&(fp16 / int8)), "{fp16} {int8}");
}

#[test]
fn the_figures_agree_with_each_other_on_every_board() {
    for (target, chip) in [("xavier", Chip::Xavier), ("orin", Chip::Orin)] {
        let report = check(Network::ResNet18, [4, 3, 224, 224], target, Int8);
        for board in Board::all(chip) {
            let Estimate { batch, one_core, two_cores, submission_ms, layers, .. } = report.estimate(board).unwrap();
            assert_eq!((batch, two_cores.is_some()), (4, board.dla_cores == 2));
            assert!(is_near(one_core.pictures_per_second * one_core.latency_ms, 4000.0));
            assert!(is_near(layers.iter().map(|it| it.latency_ms).sum::<f64>() + submission_ms, one_core.latency_ms));
            let [least, most] = one_core.latency_band_ms;
            assert!(least < one_core.latency_ms && one_core.latency_ms < most);
            let gain = two_cores.map(|two| two.pictures_per_second / one_core.pictures_per_second);
            assert!(gain.is_none_or(|gain| 1.0 < gain && gain <= 2.0), "{board:?}");
        }
        assert!(is_near(network_seconds(&report) * 1e3, usual(&report).one_core.latency_ms));
    }
}

#[test]
fn a_lower_power_mode_is_slower() {
    let report = resnet("xavier", Fp16);
    let in_mode = |mode| report.estimate(Board::find(Chip::Xavier, None, Some(mode)).unwrap()).unwrap();
    let estimates = ["MAXN", "MODE_30W", "15w", "10 W"].map(in_mode);
    assert!(estimates.is_sorted_by(|a, b| a.one_core.latency_ms < b.one_core.latency_ms));
    assert!(estimates.is_sorted_by(|a, b| a.gpu.latency_ms < b.gpu.latency_ms));
}

#[test]
fn only_orin_in_int8_gains_by_sparse_weights() {
    for (target, precision, gains) in [("orin", Int8, true), ("orin", Fp16, false), ("xavier", Int8, false)] {
        let report = resnet(target, precision);
        let sparse = report.estimate(Board::usual(report.target.chip()).with_sparse_weights(true)).unwrap();
        assert_eq!(sparse.one_core.latency_ms < usual(&report).one_core.latency_ms, gains, "{target} {precision}");
    }
}

#[test]
fn cuts_cost_time_and_waste_the_second_core() {
    let [whole, cut] = [&[][..], &["Add"]].map(|refused| {
        let (mut net, x) = Net::new(&[1, 3, 224, 224], refused);
        Network::ResNet18.describe(true, &mut net, x);
        usual(&net.check("orin".parse().unwrap(), Int8))
    });
    let gain = |it: &Estimate| it.two_cores.unwrap().pictures_per_second / it.one_core.pictures_per_second;
    assert!(cut.one_core.latency_ms > 1.5 * whole.one_core.latency_ms && gain(&cut) < gain(&whole));
    assert_eq!(cut.layers.iter().filter(|layer| layer.device == Placement::Gpu).count(), 8);
}

#[test]
fn with_nothing_on_the_dla_the_estimate_is_that_of_the_gpu() {
    let estimate = usual(&check(Network::Softmax, [1, 8, 8, 8], "xavier", Fp16));
    assert!(estimate.two_cores.is_none() && is_near(estimate.one_core.latency_ms, estimate.gpu.latency_ms));
}

#[test]
fn each_layer_names_its_limit() {
    let convolution = |channels, kernel| Network::Convolution { channels, kernel, stride: 1, groups: 1 };
    let cases = [
        (convolution(256, 3), [1, 256, 40, 40], Bottleneck::Compute),
        (Network::Dense(4096), [1, 4096, 1, 1], Bottleneck::Memory),
        (convolution(8, 1), [1, 8, 2, 2], Bottleneck::Overhead),
    ];
    for (network, input, limit) in cases {
        assert_eq!(usual(&check(network, input, "xavier", Fp16)).layers[0].limited_by, limit);
    }
}

#[test]
fn a_part_filled_array_costs_as_much_as_a_full_one() {
    let [part, full, over] = [49, 64, 65].map(|channels| {
        let layer = Layer {
            kind: Kind::Conv(Conv { window: Window::new([5, 5]), groups: 1 }),
            inputs: vec![Operand::tensor([1, channels, 68, 68]), Operand::constant([64, channels, 5, 5])],
            output: vec![1, 64, 64, 64],
        };
        layer_seconds(&layer, &Context::new("xavier".parse().unwrap(), Fp16))
    });
    assert!(is_near(part, full) && over > 1.8 * full);
}

#[test]
fn a_board_of_the_other_chip_is_refused() {
    let error = resnet("orin", Int8).estimate(Board::usual(Chip::Xavier)).unwrap_err();
    assert!(error.to_string().contains("`agx-xavier` has the xavier chip"));
}
