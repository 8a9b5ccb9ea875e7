//! SSD's default boxes, which depend only on shapes and so are constants.

use tenon_ir::{Error, Result, Tensor, ValueId, format_shape};

use crate::caffe::fields::Block;
use crate::caffe::layer::Layer;
use crate::caffe::malformed;
use crate::lower::Builder;
use crate::refusals::misfit;

/// The largest published detectors have some hundred thousand in all.
pub(super) const MAX_PRIORS: usize = 1 << 21;
pub(super) const MAX_SIZES: usize = 256;

/// The result is `[1, 2, 4 * priors]`: the corners as shares of the image, and then the variances.
pub(super) fn prior_box(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let params = layer.params("prior_box_param")?;
    let (sizes, variances) = (box_sizes(params)?, variances(params)?);
    let (clip, offset) = (params.flag("clip", false)?, params.float("offset")?.unwrap_or(0.5));
    let (stated_image, stated_step) = (pair(params, "img_size", "img")?, pair(params, "step", "step")?);

    let [cells, image] = layer.bottoms()?.map(|bottom| net.shape(bottom));
    let (&[_, _, rows, columns], &[_, _, height, width]) = (&cells[..], &image[..]) else {
        return Err(misfit(format!("{} and {} are not both pictures", format_shape(&cells), format_shape(&image))));
    };
    let count = rows * columns * sizes.len();
    if count > MAX_PRIORS {
        return Err(Error::input("limit.size", format!("{count} priors are more than the {MAX_PRIORS} allowed"))
            .help("use a smaller picture"));
    }
    let image = [0, 1].map(|axis| stated_image[axis].unwrap_or([width, height][axis] as f32));
    let step = [0, 1].map(|axis| stated_step[axis].unwrap_or(image[axis] / [columns, rows][axis] as f32));

    let mut values = Vec::with_capacity(8 * count);
    for cell in (0..rows).flat_map(|row| (0..columns).map(move |column| [column, row])) {
        for size in &sizes {
            for (axis, side) in [(0, -0.5), (1, -0.5), (0, 0.5), (1, 0.5)] {
                let corner = ((cell[axis] as f32 + offset) * step[axis] + side * size[axis]) / image[axis];
                values.push(if clip { corner.clamp(0.0, 1.0) } else { corner });
            }
        }
    }
    values.extend(variances.repeat(count));
    Ok(net.stored(&Tensor::new(&[1, 2, 4 * count], values)?))
}

/// The width and height of each box of a cell, in pixels.
fn box_sizes(params: Block) -> Result<Vec<[f32; 2]>> {
    let (smallest, largest) = (params.floats("min_size")?, params.floats("max_size")?);
    let (given, flip) = (params.floats("aspect_ratio")?, params.flag("flip", true)?);
    if smallest.is_empty() || !(largest.is_empty() || largest.len() == smallest.len()) {
        return Err(malformed("give at least one `min_size`, and either no `max_size` or one for each"));
    }
    if smallest.len().max(given.len()) > MAX_SIZES {
        return Err(malformed(format!("at most {MAX_SIZES} sizes and aspect ratios can be given")));
    }
    if !smallest.iter().chain(&largest).chain(&given).all(|number| number.is_finite() && *number > 0.0) {
        return Err(malformed("sizes and aspect ratios must be positive"));
    }
    let mut ratios = vec![1f32];
    for ratio in given {
        if ratios.iter().all(|known| (known - ratio).abs() >= 1e-6) {
            ratios.push(ratio);
            ratios.extend(flip.then_some(1.0 / ratio));
        }
    }
    let mut sizes = Vec::new();
    // Caffe drops the fractions of the sizes, such as SSD512's 35.84, and networks were trained with what is left.
    for (index, side) in smallest.into_iter().map(f32::trunc).enumerate() {
        sizes.push([side; 2]);
        sizes.extend(largest.get(index).map(|largest| [(side * largest.trunc()).sqrt(); 2]));
        sizes.extend(ratios[1..].iter().map(|ratio| [side * ratio.sqrt(), side / ratio.sqrt()]));
    }
    Ok(sizes)
}

fn variances(params: Block) -> Result<[f32; 4]> {
    match params.floats("variance")?[..] {
        [] => Ok([0.1; 4]),
        [all] => Ok([all; 4]),
        [a, b, c, d] => Ok([a, b, c, d]),
        _ => Err(malformed("give one `variance`, or four")),
    }
}

/// Width and height, written once under `name`, or as `{stem}_w` and `{stem}_h`. A 0 asks for the default.
fn pair(params: Block, name: &str, stem: &str) -> Result<[Option<f32>; 2]> {
    let (both, sides) =
        (params.float(name)?, [params.float(&format!("{stem}_w"))?, params.float(&format!("{stem}_h"))?]);
    let sides = sides.map(|side| side.or(both).filter(|&side| side != 0.0));
    match sides.iter().flatten().all(|side| side.is_finite() && *side > 0.0) {
        true => Ok(sides),
        false => Err(malformed(format!("`{name}` must be positive"))),
    }
}
