//! The numbers that no data sheet gives, fitted to published measurements.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Constants {
    /// The share of cycles in which a busy multiplier array does work.
    pub array_share: f64,
    /// How much faster the array is on 2:4 weights.
    pub sparse_speedup: f64,
    /// The rates of Orin's units for pooling and single elements, over those of Xavier.
    pub orin_int8_element_gain: f64,
    pub orin_fp16_element_gain: f64,
    /// What one core can read or write in a cycle of the memory's clock.
    pub port_bytes: f64,
    /// The share of the memory's peak rate that the DLA's cores reach together.
    pub dram_share: f64,
    /// Programming the units for one pass, and filling their pipeline.
    pub pass_cycles: f64,
    /// Submitting one subgraph and waiting for its end.
    pub subgraph_seconds: f64,
    /// How much slower the passes are with TensorRT 5.
    pub first_release_slowdown: f64,

    /// The share of the tensor cores' peak rate.
    pub gpu_array_share: f64,
    pub gpu_dram_share: f64,
    pub gpu_kernel_seconds: f64,

    /// What the CPU and the memory draw above idle while any network runs.
    pub host_watts: f64,
    pub orin_core_watts_per_ghz: f64,
    pub orin_gpu_watts_per_tops: f64,
}

/// The test `shipped_constants_are_the_fit` prints these.
pub(super) const FITTED: Constants = Constants {
    array_share: 1.0,
    sparse_speedup: 1.46,
    orin_int8_element_gain: 9.23,
    orin_fp16_element_gain: 1.29,
    port_bytes: 17.0,
    dram_share: 0.484,
    pass_cycles: 13300.0,
    subgraph_seconds: 8.48e-5,
    first_release_slowdown: 2.52,
    gpu_array_share: 0.393,
    gpu_dram_share: 1.0,
    gpu_kernel_seconds: 7.91e-6,
    host_watts: 1.3,
    orin_core_watts_per_ghz: 4.5,
    orin_gpu_watts_per_tops: 0.283,
};
