//! Steps that trade pixels for channels or for images.

use tenon_ir::{Result, SliceRange, format_shape};

use super::pad;
use crate::lower::{Padding, Sliding};
use crate::refusals::misfit;
use crate::tensorflow::layout::{Laid, Layout, Net, Origin, Spread};

pub fn depth_to_space(net: &mut Net, x: Laid, block: usize) -> Result<Laid> {
    let shape = net.shape(x.value);
    let (n, c, h, w) = (shape[0], shape[1] / (block * block).max(1), shape[2], shape[3]);
    if block == 0 || c * block * block != shape[1] {
        return Err(misfit(format!("{} channels do not fill blocks of {block}x{block}", shape[1])));
    }
    let parts = [n, block, block, c, h, w];
    Ok(x.with(net.shuffle(x.value, &parts, &[0, 3, 4, 1, 5, 2], &[n, c, h * block, w * block])?))
}

pub fn space_to_depth(net: &mut Net, x: Laid, block: usize) -> Result<Laid> {
    let shape = net.shape(x.value);
    let counts = count_blocks(&shape[2..], &[block; 2])?;
    let (n, c, h, w) = (shape[0], shape[1], counts[0], counts[1]);
    let parts = [n, c, h, block, w, block];
    Ok(x.with(net.shuffle(x.value, &parts, &[0, 3, 5, 1, 2, 4], &[n, c.saturating_mul(block * block), h, w])?))
}

fn count_blocks(size: &[usize], block: &[usize]) -> Result<Vec<usize>> {
    match size.iter().zip(block).all(|(&extent, &side)| side > 0 && extent > 0 && extent % side == 0) {
        true => Ok(size.iter().zip(block).map(|(extent, side)| extent / side).collect()),
        false => Err(misfit(format!("{} pixels do not fill blocks of {}", format_shape(size), format_shape(block)))),
    }
}

/// Brings the channels of a tensor with `axes` spatial axes ahead of those.
fn channels_first(net: &mut Net, x: Laid, axes: usize) -> Result<Laid> {
    if axes == 0 || x.rank() != axes + 2 {
        return Err(misfit(format!("blocks of {axes} dimensions do not suit {}", format_shape(&net.extents(x)))));
    }
    net.arrange(x, [0].into_iter().chain(2..axes + 2).chain([1]).collect())
}

pub fn space_to_batch(net: &mut Net, x: Laid, block: &[usize], margins: &[[usize; 2]]) -> Result<Laid> {
    let (axes, picture) = (block.len(), channels_first(net, x, block.len())?);
    let padded = pad(net, picture, &[&[[0; 2]], margins, &[[0; 2]]].concat(), 0.0)?.value;
    let shape = net.shape(padded);
    let counts = count_blocks(&shape[2..], block)?;
    let parts: Vec<_> = shape[..2].iter().copied().chain((0..axes).flat_map(|i| [counts[i], block[i]])).collect();
    let order: Vec<_> = (0..axes).map(|i| 3 + 2 * i).chain([0, 1]).chain((0..axes).map(|i| 2 + 2 * i)).collect();
    let images = shape[0] * block.iter().product::<usize>();
    let value = net.shuffle(padded, &parts, &order, &[&[images, shape[1]], &counts[..]].concat())?;
    if let (Ok(block), Ok(margins)) = (block.try_into(), margins.try_into()) {
        net.origins.insert(value, Origin::Spread(Spread { picture, block, margins }));
    }
    Ok(picture.with(value))
}

pub fn batch_to_space(net: &mut Net, x: Laid, block: &[usize], crops: &[[usize; 2]]) -> Result<Laid> {
    let (axes, x) = (block.len(), channels_first(net, x, block.len())?);
    let mut crops = crops.to_vec();
    let whole = match net.origins.get(&x.value) {
        // Together, the three layers are one dilated convolution, and what is cropped need not be padded.
        Some(&Origin::Convolved { spread, weights, groups, layer })
            if spread.block == block && x.layout == Layout::NHWC =>
        {
            let mut pads = vec![0; 4];
            for (axis, side) in [(0, 0), (1, 0), (0, 1), (1, 1)] {
                pads[axis + 2 * side] = spread.margins[axis][side].saturating_sub(crops[axis][side]);
                crops[axis][side] = crops[axis][side].saturating_sub(spread.margins[axis][side]);
            }
            let padding = Padding::Explicit(pads);
            let sliding = Sliding { kernel: Vec::new(), stride: Vec::new(), dilation: block.into(), padding };
            let value = net.conv([spread.picture.value, weights], None, sliding, groups)?;
            net.credits.insert(value, layer);
            value
        }
        _ => {
            let shape = net.shape(x.value);
            let pixels = block.iter().fold(1usize, |product, &side| product.saturating_mul(side));
            if pixels == 0 || !shape[0].is_multiple_of(pixels) {
                return Err(misfit(format!("{} images do not fill blocks of {}", shape[0], format_shape(block))));
            }
            let parts = [block, &[shape[0] / pixels], &shape[1..]].concat();
            let order: Vec<_> = [axes, axes + 1].into_iter().chain((0..axes).flat_map(|i| [axes + 2 + i, i])).collect();
            let size = (0..axes).map(|i| shape[2 + i] * block[i]);
            let result: Vec<_> = [shape[0] / pixels, shape[1]].into_iter().chain(size).collect();
            net.shuffle(x.value, &parts, &order, &result)?
        }
    };
    let mut cuts = Vec::new();
    for (axis, (extent, [before, after])) in net.shape(whole).into_iter().skip(2).zip(crops).enumerate() {
        let too_much = || misfit(format!("{before} and {after} pixels cannot be cropped from {extent}"));
        cuts.push((axis + 2, SliceRange::new(before, extent.checked_sub(before + after).ok_or_else(too_much)?)));
    }
    Ok(x.with(net.slice(whole, cuts)?))
}
