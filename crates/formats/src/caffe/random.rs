//! Weights for a network that has none, the same on every machine.

use tenon_ir::limits::{self, Limit};
use tenon_ir::{DType, Result, Tensor, TensorType};

/// What a blob holds if no file gives it.
#[derive(Clone, Copy)]
pub(super) enum Fill {
    /// Weights of sums of this many terms. Their variance is its reciprocal, so that no layer amplifies: the doubled
    /// variance that suits training would overflow FP16 in a deep residual network.
    Weights {
        fan_in: usize,
    },
    Between(f32, f32),
    /// The kernel with which a deconvolution interpolates.
    Bilinear,
}

impl Fill {
    pub const BIAS: Self = Self::Between(-0.1, 0.1);
    pub const FACTOR: Self = Self::Between(0.9, 1.1);
}

pub(super) struct Generator {
    /// A few lines of text can ask for any amount.
    bytes_made: usize,
}

impl Generator {
    pub fn new() -> Self {
        Self { bytes_made: 0 }
    }

    /// Seeded by the layer's name, so that a layer keeps its weights when the network is cut or edited.
    pub fn tensor(&mut self, layer: &str, index: usize, shape: &[usize], fill: Fill) -> Result<Tensor> {
        let ty = TensorType::new(DType::F32, shape);
        ty.check_limits()?;
        Limit::EXPANSION.check(self.bytes_made + ty.bytes(), format_args!("with {ty}, the generated weights"))?;
        limits::check_memory(ty.bytes(), &ty)?;
        self.bytes_made += ty.bytes();
        let (low, high) = match fill {
            Fill::Weights { fan_in } => {
                let bound = (3.0 / fan_in.max(1) as f32).sqrt();
                (-bound, bound)
            }
            Fill::Between(low, high) => (low, high),
            Fill::Bilinear => return Tensor::new(shape, bilinear(shape)),
        };
        let seed =
            layer.bytes().fold(index as u64, |seed, byte| fastrand::Rng::with_seed(seed ^ u64::from(byte)).u64(..));
        let mut random = fastrand::Rng::with_seed(seed);
        let unit = 1.0 / (1 << 24) as f32;
        Tensor::new(
            shape,
            (0..ty.elements()).map(|_| low + (high - low) * unit * (random.u32(..) >> 8) as f32).collect(),
        )
    }
}

/// `shape` is that of filters: two axes of channels, and then the kernel.
fn bilinear(shape: &[usize]) -> Vec<f32> {
    let spread = |kernel: Vec<f32>, &side: &usize| {
        let tap = move |at: usize| 1.0 - (at as f32 - (side - 1) as f32 / 2.0).abs() / side.div_ceil(2) as f32;
        kernel.into_iter().flat_map(|weight| (0..side).map(move |at| weight * tap(at))).collect()
    };
    shape[2..].iter().fold(vec![1.0], spread).repeat(shape[0] * shape[1])
}
