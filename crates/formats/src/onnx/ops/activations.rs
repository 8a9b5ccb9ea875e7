//! Activations that have parameters, or take several steps.

use tenon_ir::{Result, Unary, ValueId};

use super::{Builder, Node};

/// A function of one element, with at most two real attributes.
pub(in crate::onnx) struct Curve {
    /// Each attribute's name and default.
    pub parameters: &'static [(&'static str, f32)],
    pub formula: fn(&mut Builder, ValueId, [f32; 2]) -> Result<ValueId>,
}

impl Curve {
    pub fn lower(&self, node: &mut Node, net: &mut Builder) -> Result<ValueId> {
        let mut values = [0.0; 2];
        for (value, &(name, default)) in values.iter_mut().zip(self.parameters) {
            *value = node.attrs.take_float(name)?.unwrap_or(default);
        }
        (self.formula)(net, node.input(0)?, values)
    }
}

pub(super) const LEAKY_RELU: Curve =
    Curve { parameters: &[("alpha", 0.01)], formula: |net, x, [slope, _]| net.unary(Unary::LeakyRelu { slope }, x) };

pub(super) const HARD_SIGMOID: Curve = Curve {
    parameters: &[("alpha", 0.2), ("beta", 0.5)],
    formula: |net, x, [alpha, beta]| net.unary(Unary::HardSigmoid { alpha, beta }, x),
};

pub(super) const SWISH: Curve = Curve {
    parameters: &[("alpha", 1.0)],
    formula: |net, x, [alpha, _]| {
        if alpha == 1.0 {
            return net.unary(Unary::Silu, x);
        }
        let scaled = net.scale(x, alpha)?;
        let gate = net.unary(Unary::Sigmoid, scaled)?;
        net.mul(x, gate)
    },
};

pub(super) const ELU: Curve = Curve { parameters: &[("alpha", 1.0)], formula: |net, x, [alpha, _]| elu(net, x, alpha) };

pub(super) const SELU: Curve = Curve {
    parameters: &[("alpha", 1.673_263_2), ("gamma", 1.050_701)],
    formula: |net, x, [alpha, gamma]| elu(net, x, alpha).and_then(|bent| net.scale(bent, gamma)),
};

pub(super) const CELU: Curve = Curve {
    parameters: &[("alpha", 1.0)],
    formula: |net, x, [alpha, _]| {
        let scaled = net.div(x, alpha)?;
        saturate_negatives(net, x, scaled, alpha)
    },
};

pub(super) const THRESHOLDED_RELU: Curve = Curve {
    parameters: &[("alpha", 1.0)],
    formula: |net, x, [alpha, _]| net.greater(x, alpha).and_then(|above| net.select(above, x, 0.0)),
};

pub(super) const SHRINK: Curve = Curve {
    parameters: &[("bias", 0.0), ("lambd", 0.5)],
    formula: |net, x, [bias, threshold]| {
        let real = net.cast(x, tenon_ir::DType::F32)?;
        let (below, raised) = (net.less(real, -threshold)?, net.add(real, bias)?);
        let (above, lowered) = (net.greater(real, threshold)?, net.sub(real, bias)?);
        let upper = net.select(above, lowered, 0.0)?;
        let shrunk = net.select(below, raised, upper)?;
        net.cast(shrunk, net.dtype(x))
    },
};

pub(super) const SOFTSIGN: Curve = Curve {
    parameters: &[],
    formula: |net, x, _| {
        let size = net.unary(Unary::Abs, x)?;
        let divisor = net.add(size, 1.0)?;
        net.div(x, divisor)
    },
};

pub(super) const MISH: Curve = Curve {
    parameters: &[],
    formula: |net, x, _| {
        let soft = net.unary(Unary::Softplus, x)?;
        let gate = net.unary(Unary::Tanh, soft)?;
        net.mul(x, gate)
    },
};

/// This and the next are not operators, but recurrent layers may name them.
pub(super) const AFFINE: Curve = Curve {
    parameters: &[("alpha", 1.0), ("beta", 0.0)],
    formula: |net, x, [alpha, beta]| net.mul_add(x, alpha, beta),
};

pub(super) const SCALED_TANH: Curve = Curve {
    parameters: &[("alpha", 1.0), ("beta", 1.0)],
    formula: |net, x, [alpha, beta]| {
        let scaled = net.scale(x, beta)?;
        let bent = net.unary(Unary::Tanh, scaled)?;
        net.scale(bent, alpha)
    },
};

fn elu(net: &mut Builder, x: ValueId, alpha: f32) -> Result<ValueId> {
    saturate_negatives(net, x, x, alpha)
}

/// `x` where it is positive, and elsewhere `alpha * (exp(exponent) - 1)`.
fn saturate_negatives(net: &mut Builder, x: ValueId, exponent: ValueId, alpha: f32) -> Result<ValueId> {
    let (positive, power) = (net.greater(x, 0.0)?, net.unary(Unary::Exp, exponent)?);
    let tail = net.mul_add(power, alpha, -alpha)?;
    net.select(positive, x, tail)
}

pub(super) fn gelu(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (approximate, x) = (node.attrs.take_choice("approximate", &[("none", false), ("tanh", true)])?, node.input(0)?);
    if !approximate {
        return net.unary(Unary::Gelu, x);
    }
    // (1 + tanh(u)) / 2 is sigmoid(2u).
    let (slope, square) = ((8.0 / std::f32::consts::PI).sqrt(), net.mul(x, x)?);
    let factor = net.mul_add(square, 0.044715 * slope, slope)?;
    let argument = net.mul(x, factor)?;
    let gate = net.unary(Unary::Sigmoid, argument)?;
    net.mul(x, gate)
}
