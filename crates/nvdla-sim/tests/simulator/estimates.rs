//! The estimate against figures worked out by hand. At 1 GHz, a cycle is a nanosecond.

use tenon_loadable::{Config, Domain, Place, PoolMode, Precision};
use tenon_nvdla_sim::Simulator;

use crate::sketch::{Sketch, Window};

fn nanoseconds(simulator: &Simulator) -> Vec<u128> {
    simulator.estimate().iter().map(|time| time.as_nanos()).collect()
}

fn convolution(config: Config, precision: Precision, input: [usize; 3], kernels: usize, side: usize) -> Vec<u128> {
    let mut sketch = Sketch::new(config, precision, input);
    let sums = sketch.conv(sketch.input, kernels, Window::same(side), |_| 0);
    sketch.sdp_to_new(sums);
    sketch.serialise();
    nanoseconds(&sketch.simulator().unwrap())
}

#[test]
fn a_large_kernel_waits_for_the_multipliers() {
    // Pixels, taps, blocks of channels and groups of kernels.
    assert_eq!(convolution(Config::Full, Precision::Int8, [3, 16, 16], 33, 7), [256 * 49 * 2, 0]);
    assert_eq!(convolution(Config::Full, Precision::Fp16, [3, 16, 16], 33, 7), [256 * 49 * 3, 0]);
    assert_eq!(convolution(Config::Small, Precision::Int8, [9, 16, 16], 33, 7), [256 * 49 * 2 * 5, 0]);
}

#[test]
fn a_dense_layer_waits_for_its_weights() {
    // Weights, input and output, at 10 bytes a cycle, or at 8 on the narrow bus.
    assert_eq!(convolution(Config::Full, Precision::Int8, [256, 1, 1], 64, 1), [(256 * 64 + 256 + 64 + 5) / 10, 0]);
    assert_eq!(convolution(Config::Small, Precision::Int8, [256, 1, 1], 64, 1), [(256 * 64 + 256 + 64) / 8, 0]);
}

#[test]
fn small_pools_one_element_a_cycle() {
    let mut sketch = Sketch::new(Config::Small, Precision::Int8, [5, 10, 10]);
    sketch.pool(sketch.input, PoolMode::Max, Window::same(3));
    sketch.serialise();
    assert_eq!(nanoseconds(&sketch.simulator().unwrap()), [8 * 100]);
}

#[test]
fn sram_takes_traffic_off_dram() {
    let mut sketch = Sketch::new(Config::Full, Precision::Int8, [32, 10, 10]);
    sketch.sdp_to_new(sketch.input);
    sketch.serialise();
    assert_eq!(nanoseconds(&sketch.simulator().unwrap()), [2 * 3200 / 10]);

    sketch.sdp_at(0).1.dst.place = Place::Sram;
    let mut loadable = sketch.loadable();
    loadable.memory[sketch.output.address as usize].domain = Domain::Sram;
    assert_eq!(nanoseconds(&Simulator::new(&loadable.write().unwrap(), Config::Full).unwrap()), [3200 / 10]);
}
