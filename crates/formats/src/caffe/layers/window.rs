//! Convolution, deconvolution and pooling.

use tenon_ir::{PoolKind, Reduction, Result, ValueId, format_shape};

use super::channels;
use crate::caffe::fields::Block;
use crate::caffe::layer::Layer;
use crate::caffe::malformed;
use crate::caffe::random::Fill;
use crate::lower::{Builder, Padding, Sliding};
use crate::refusals::{misfit, unsupported};

/// A measure of the window, written as a list under `name`, or as `{stem}_h` and `{stem}_w`.
fn measure(params: Block, name: &str, stem: &str, default: usize) -> Result<Vec<usize>> {
    let list = params.sizes(name)?;
    match [params.size(&format!("{stem}_h"))?, params.size(&format!("{stem}_w"))?] {
        [None, None] => Ok(if list.is_empty() { vec![default] } else { list }),
        sides if list.is_empty() => Ok(sides.map(|side| side.unwrap_or(default)).into()),
        _ => Err(malformed(format!("give `{name}`, or `{stem}_h` and `{stem}_w`, but not both"))),
    }
}

/// Kernel, stride, padding and dilation, each one number for all axes or one for each.
struct Measures([Vec<usize>; 4]);

impl Measures {
    fn read(params: Block, dilation: Vec<usize>) -> Result<Self> {
        let kernel = measure(params, "kernel_size", "kernel", 0)?;
        Ok(Self([kernel, measure(params, "stride", "stride", 1)?, measure(params, "pad", "pad", 0)?, dilation]))
    }

    fn over(self, shape: &[usize]) -> Result<(Sliding, Vec<usize>)> {
        let axes = shape.len().saturating_sub(2);
        let [kernel, stride, pad, dilation] = self.0.map(|list| if list.len() == 1 { list.repeat(axes) } else { list });
        if axes == 0 || [&kernel, &stride, &pad, &dilation].iter().any(|list| list.len() != axes) {
            return Err(misfit(format!("the window does not suit the dimensions of {}", format_shape(shape))));
        }
        if kernel.contains(&0) || stride.contains(&0) {
            return Err(malformed("`kernel_size` must be given, and it and `stride` must be at least 1"));
        }
        Ok((Sliding { kernel, stride, dilation, padding: Padding::Explicit(pad.repeat(2)) }, pad))
    }
}

pub(super) fn convolution(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let params = layer.params("convolution_param")?;
    params.discard(&["force_nd_im2col"]);
    let measures = Measures::read(params, measure(params, "dilation", "dilation", 1)?)?;
    let (outputs, groups) = (params.count("num_output")?, params.size("group")?);
    let has_bias = params.flag("bias_term", true)?;
    let is_bilinear = params.block("weight_filler")?.text("type")?.is_some_and(|kind| kind == "bilinear");
    if params.int("axis")?.is_some_and(|axis| axis != 1) {
        return Err(unsupported("the channels must be on `axis` 1"));
    }

    let x = layer.bottom()?;
    let ((sliding, _), inputs) = (measures.over(&net.shape(x))?, channels(net, x)?);
    let groups = groups.unwrap_or(if layer.written.op.contains("Depthwise") { inputs } else { 1 });
    if groups == 0 || inputs % groups != 0 || outputs % groups != 0 {
        return Err(misfit(format!("{inputs} input and {outputs} output channels do not split into {groups} groups")));
    }
    let is_transposed = layer.written.op == "Deconvolution";
    let planes = if is_transposed { [inputs, outputs / groups] } else { [outputs, inputs / groups] };
    // Only one tap in each stride of a deconvolution reaches a given pixel.
    let taps = sliding.kernel.iter().zip(&sliding.stride).map(|(&k, &s)| if is_transposed { k.div_ceil(s) } else { k });
    let fan_in = taps.fold(inputs / groups, usize::saturating_mul);
    let fill = if is_bilinear { Fill::Bilinear } else { Fill::Weights { fan_in } };
    let (shape, stored) = ([&planes, &sliding.kernel[..]].concat(), layer.weights.shapes(&layer.written.name));
    // Blobs are matched without their axes of 1, which would let a row of taps pass for a column.
    if let (Some(&[_, _, rows, columns]), &[height, width]) = (stored.first().map(Vec::as_slice), &shape[2..])
        && height != width
        && [rows, columns] == [width, height]
    {
        return Err(misfit(format!("the kernel is {height}x{width}, but the weights are for {rows}x{columns}"))
            .help("check `kernel_h` and `kernel_w` against the prototxt that the weights were trained with"));
    }
    let weights = layer.blob(net, "weights", &shape, fill)?;
    let bias = has_bias.then(|| layer.blob(net, "bias", &[outputs], Fill::BIAS)).transpose()?;
    match is_transposed {
        true => net.deconv([x, weights], bias, sliding, groups, &[], &[]),
        false => net.conv([x, weights], bias, sliding, groups),
    }
}

pub(super) fn pooling(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let params = layer.params("pooling_param")?;
    let kinds = [("MAX", Some(PoolKind::Max)), ("AVE", Some(PoolKind::AverageWithPadding)), ("STOCHASTIC", None)];
    let kind = params.choice("pool", 0, &kinds)?.unwrap_or(Some(PoolKind::Max));
    let kind = kind.ok_or_else(|| unsupported("STOCHASTIC pooling is not supported"))?;
    let (measures, is_global) = (Measures::read(params, vec![1])?, params.flag("global_pooling", false)?);
    // Caffe rounds the output's size up. It and two forks each have their own way to say otherwise.
    let ceil = params.choice("round_mode", 0, &[("CEIL", true), ("FLOOR", false)])?.unwrap_or(true)
        & params.flag("ceil_mode", true)?
        & !params.flag("torch_pooling", false)?;

    let x = layer.bottom()?;
    let shape = net.shape(x);
    if is_global {
        if measures.0[2].iter().any(|&pad| pad > 0) {
            return Err(malformed("global pooling takes no padding"));
        }
        let reduction = if kind == PoolKind::Max { Reduction::Max } else { Reduction::Mean };
        return net.reduce(reduction, x, &Vec::from_iter(2..shape.len()), true);
    }
    let (sliding, pad) = measures.over(&shape)?;
    let is_padded = pad.iter().any(|&pad| pad > 0);
    // With no padding, Caffe keeps a last window that starts beyond the picture, and fills it with -3e38 or NaN.
    let overshoots = |((&extent, &kernel), &stride): ((&usize, &usize), &usize)| {
        extent.saturating_sub(kernel).next_multiple_of(stride) >= extent
    };
    if ceil && !is_padded && shape[2..].iter().zip(&sliding.kernel).zip(&sliding.stride).any(overshoots) {
        return Err(misfit(format!("Caffe's last window lies wholly outside {}", format_shape(&shape)))
            .help("add `round_mode: FLOOR`, or use another size of input"));
    }
    // Without padding the two averages are one, and the plain kind is the one that other formats have.
    let kind = if kind != PoolKind::Max && !is_padded { PoolKind::Average } else { kind };
    net.pool(kind, x, &sliding, ceil)
}
