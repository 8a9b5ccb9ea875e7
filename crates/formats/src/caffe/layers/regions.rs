//! Fast R-CNN's pooling: the maximum over each bin of each region.
//!
//! Bins have sizes that only the run knows. So the maxima of all windows whose sides are powers of two are tabulated,
//! and each bin is covered by four such windows, one in each of its corners.

use tenon_ir::{Binary, DType, Op, Result, Tensor, Unary, ValueId, format_shape};

use super::affine;
use crate::caffe::layer::Layer;
use crate::lower::Builder;
use crate::refusals::{misfit, unsupported};

const MAX_BINS: usize = 256;
/// The tables of positions grow with a side.
const MAX_SIDE: usize = 1 << 14;
/// A region may reach this many cells beyond the map, which is far more than any picture allows.
const SLACK: usize = 256;

pub(super) struct Bins {
    /// Rows and columns.
    counts: [usize; 2],
    /// From the picture's pixels to the map's cells.
    scale: f32,
}

pub(super) fn roi_pooling(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let bins = Bins::read(layer)?;
    let [map, regions] = layer.bottoms()?;
    let rows = net.flatten(regions, net.rank(regions).min(1))?;
    let parts = net.split(rows, 1, &[1, 4])?;
    let images = net.cast(parts[0], DType::I64)?;
    let images = net.checked_positions(images, net.extents::<4>(map)?[0])?;
    bins.pool(net, map, images, parts[1])
}

impl Bins {
    pub fn read(layer: &Layer) -> Result<Self> {
        let params = layer.params("roi_pooling_param")?;
        let counts = [params.count("pooled_h")?, params.count("pooled_w")?];
        if counts.iter().any(|&count| count > MAX_BINS) {
            return Err(unsupported(format!("a region can have at most {MAX_BINS} bins along each side")));
        }
        Ok(Self { counts, scale: params.float("spatial_scale")?.unwrap_or(1.0) })
    }

    /// `images` is `i64` `[n, 1]`, and `corners` is `[n, 4]`. The result is `[n, channels, rows, columns]`.
    pub fn pool(&self, net: &mut Builder, map: ValueId, images: ValueId, corners: ValueId) -> Result<ValueId> {
        let &[_, _, height, width] = &net.shape(map)[..] else {
            return Err(misfit(format!("the feature map {} is not a picture", format_shape(&net.shape(map)))));
        };
        if height.max(width) > MAX_SIDE {
            return Err(unsupported(format!("a feature map can have at most {MAX_SIDE} cells along each side")));
        }
        let table = net.transpose(map, vec![0, 2, 3, 1])?;
        let table = window_maxima(net, table, 2)?;
        let table = window_maxima(net, table, 1)?;
        let (table_height, table_width) = (net.shape(table)[1], net.shape(table)[2]);
        let table = net.flatten(table, 3)?;

        // Halves round away from zero.
        let (sizes, signs) = (net.unary(Unary::Abs, corners)?, net.unary(Unary::Sign, corners)?);
        let cells = affine(net, sizes, self.scale, 0.5)?;
        let cells = net.unary(Unary::Floor, cells)?;
        let cells = net.mul(cells, signs)?;
        let cells = net.cast(cells, DType::I64)?;
        let sides = net.split(cells, 1, &[1; 4])?;
        let regions = net.shape(cells)[0];
        let rows = cover(net, [sides[1], sides[3]], height, &[regions, self.counts[0], 1])?;
        let columns = cover(net, [sides[0], sides[2]], width, &[regions, 1, self.counts[1]])?;
        let first_row = with(net, Binary::Mul, images, table_height)?;
        let first_row = net.reshape(first_row, vec![regions, 1, 1])?;

        let mut best = None;
        for row in rows.windows {
            let row = net.binary(Binary::Add, first_row, row)?;
            let start = with(net, Binary::Mul, row, table_width)?;
            for column in columns.windows {
                let position = net.binary(Binary::Add, start, column)?;
                let maxima = net.gather(table, position, 0)?;
                best = Some(best.map_or(Ok(maxima), |best| net.binary(Binary::Max, best, maxima))?);
            }
        }
        let best = best.expect("there are four windows");
        let (is_used, zero) = (net.binary(Binary::And, rows.is_used, columns.is_used)?, net.scalar(0.0, best));
        let is_used = net.unsqueeze(is_used, &[3])?;
        let pooled = net.emit(Op::Select, &[is_used, best, zero])?;
        net.transpose(pooled, vec![0, 3, 1, 2])
    }
}

fn with(net: &mut Builder, op: Binary, x: ValueId, number: usize) -> Result<ValueId> {
    let number = net.constant(&Tensor::new(&[], vec![number as i64])?);
    net.binary(op, x, number)
}

fn clamp(net: &mut Builder, x: ValueId, greatest: usize) -> Result<ValueId> {
    let raised = with(net, Binary::Max, x, 0)?;
    with(net, Binary::Min, raised, greatest)
}

fn look_up(net: &mut Builder, shape: &[usize], table: impl Iterator<Item = usize>, at: ValueId) -> Result<ValueId> {
    let table = net.constant(&Tensor::new(shape, table.map(|entry| entry as i64).collect())?);
    net.gather(table, at, 0)
}

/// Along `axis`: `x`, then the maxima of the 2 cells that start at each cell, then those of 4, and so on.
fn window_maxima(net: &mut Builder, x: ValueId, axis: usize) -> Result<ValueId> {
    let extent = net.shape(x)[axis];
    let mut levels = vec![x];
    for level in 0..extent.max(1).ilog2() as usize {
        let later = (0..extent).map(|cell| (cell + (1 << level)).min(extent - 1) as i64);
        let later = net.constant(&Tensor::new(&[extent], later.collect())?);
        let shifted = net.gather(levels[level], later, axis)?;
        levels.push(net.binary(Binary::Max, levels[level], shifted)?);
    }
    net.concat(&levels, axis)
}

/// The bins along one side of the regions.
struct Cover {
    /// Where [`window_maxima`] has the two windows that together cover each bin.
    windows: [ValueId; 2],
    /// False where a bin lies outside the map.
    is_used: ValueId,
}

/// `first` and `last` are the regions' cells, `[n, 1]`. The results have `shape`, which holds `n` and the bins.
fn cover(net: &mut Builder, [first, last]: [ValueId; 2], extent: usize, shape: &[usize]) -> Result<Cover> {
    let (bins, longest) = (shape[1] * shape[2], extent + SLACK);
    let span = net.binary(Binary::Sub, last, first)?;
    let is_tabulated = net.less(span, longest)?;
    net.require(is_tabulated, format!("a region spans more than {longest} cells of a map of {extent}"))?;
    let span = clamp(net, span, longest - 1)?;
    let span = net.squeeze(span, &[1])?;
    // Caffe finds the edges in `f32`, whose rounding now and then adds a cell. A table gives the same in any precision.
    let mut edge = |step: usize, round: fn(f32) -> f32| {
        let edges = |length| (0..bins).map(move |bin| round((bin + step) as f32 * (length as f32 / bins as f32)));
        let offsets = look_up(net, &[longest, bins], (1..=longest).flat_map(edges).map(|edge| edge as usize), span)?;
        let cells = net.binary(Binary::Add, offsets, first)?;
        let cells = clamp(net, cells, extent)?;
        net.reshape(cells, shape.into())
    };
    let (start, end) = (edge(0, f32::floor)?, edge(1, f32::ceil)?);

    let length = net.binary(Binary::Sub, end, start)?;
    let levels = || (0..=extent).map(|length| length.max(1).ilog2() as usize);
    let level_start = look_up(net, &[extent + 1], levels().map(|level| level * extent), length)?;
    let side = look_up(net, &[extent + 1], levels().map(|level| 1 << level), length)?;
    let second = net.binary(Binary::Sub, end, side)?;
    let windows = [net.binary(Binary::Add, level_start, start)?, net.binary(Binary::Add, level_start, second)?];
    Ok(Cover { windows, is_used: net.binary(Binary::Less, start, end)? })
}
