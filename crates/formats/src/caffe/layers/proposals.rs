//! TensorRT's RPROI, which joins Faster R-CNN's choice of regions to their pooling.

use tenon_ir::{Binary, Error, Op, Reduction, Result, SliceRange, Suppress, Tensor, Unary, ValueId, format_shape};

use super::affine;
use super::detection::{LOWEST_SCORE, take};
use super::priors::{MAX_PRIORS, MAX_SIZES};
use super::regions::Bins;
use crate::caffe::fields::Block;
use crate::caffe::layer::Layer;
use crate::caffe::malformed;
use crate::lower::Builder;
use crate::refusals::misfit;

/// As in TensorRT, a box that is too small is ranked last, and not dropped.
const SMALL_BOX_SCORE: f32 = LOWEST_SCORE / 2.0;

/// The tops are the regions, `[images, 1, n, 4]` with zeros for those not found, and their features,
/// `[images * n, channels, rows, columns]`, which is a batch for the layers that follow.
pub(super) fn rproi(layer: &mut Layer, net: &mut Builder) -> Result<Vec<ValueId>> {
    let (params, bins) = (layer.params("region_proposal_param")?, Bins::read(layer)?);
    let number = |name| params.float(name)?.ok_or_else(|| malformed(format!("`{name}` is missing")));
    let (stride, smallest) = (params.count("feature_stride")? as f32, number("min_box_size")?);
    let (candidates, count) = (params.count("prenms_top")?, params.count("nms_max_out")?);
    let (max_overlap, sizes) = (number("iou_threshold")?, anchor_sizes(params, stride)?);

    let bottoms @ [scores, offsets, map, info] = layer.bottoms()?;
    let [images, rows, columns] = measure(net, bottoms, sizes.len(), count)?;
    let places = sizes.len() * rows * columns;
    let scores = net.slice(scores, [(1, SliceRange::new(sizes.len(), sizes.len()))])?;
    let scores = net.reshape(scores, vec![images, 1, places])?;
    let offsets =
        net.shuffle(offsets, &[images, sizes.len(), 4, rows * columns], &[0, 1, 3, 2], &[images, places, 4])?;
    // Each image's height, width and scale.
    let info = net.reshape(info, vec![images, 1, 3])?;
    let (sides, scale) = (SliceRange { start: 1, step: -1, len: 2 }, SliceRange::new(2, 1));
    let (sides, scale) = (net.slice(info, [(2, sides)])?, net.slice(info, [(2, scale)])?);

    let [low, high] = decode(net, offsets, sides, &sizes, [rows, columns], stride)?;
    // Boxes include their last pixel, so sizes and overlaps count to the one after it.
    let beyond = affine(net, high, 1.0, 1.0)?;
    let extents = net.binary(Binary::Sub, beyond, low)?;
    let shorter = net.reduce(Reduction::Min, extents, &[2], true)?;
    let (shorter, smallest) = (net.reshape(shorter, vec![images, 1, places])?, net.scale(scale, smallest)?);
    let (is_small, penalty) = (net.binary(Binary::Less, shorter, smallest)?, net.scalar(SMALL_BOX_SCORE, scores));
    let scores = net.emit(Op::Select, &[is_small, penalty, scores])?;
    let areas = net.concat(&[low, beyond], 2)?;
    let areas = net.unsqueeze(areas, &[1])?;
    let rule = Suppress { min_score: LOWEST_SCORE, candidates: candidates.min(places), max_overlap, count };
    let kept = net.emit(Op::Suppress(rule), &[areas, scores])?;

    let boxes = net.concat(&[low, high], 2)?;
    let boxes = net.unsqueeze(boxes, &[1])?;
    let (regions, none) = (take(net, boxes, kept)?, net.constant(&Tensor::new(&[], vec![-1i64])?));
    let (is_used, zero) = (net.binary(Binary::Less, none, kept)?, net.scalar(0.0, regions));
    let is_used = net.unsqueeze(is_used, &[3])?;
    let regions = net.emit(Op::Select, &[is_used, regions, zero])?;

    let owners = Tensor::new(&[images * count, 1], (0..images * count).map(|at| (at / count) as i64).collect())?;
    let (owners, corners) = (net.constant(&owners), net.flatten(regions, 3)?);
    Ok(vec![regions, bins.pool(net, map, owners, corners)?])
}

/// The width and height of each anchor of a cell.
fn anchor_sizes(params: Block, stride: f32) -> Result<Vec<[f32; 2]>> {
    let list = |name: &str| {
        let (numbers, count) = (params.floats(name)?, params.count(&format!("{name}_count"))?);
        match numbers.len() == count && count <= MAX_SIZES && numbers.iter().all(|n| n.is_finite() && *n > 0.0) {
            true => Ok(numbers),
            false => {
                Err(malformed(format!("give as many positive `{name}` as `{name}_count` says, up to {MAX_SIZES}")))
            }
        }
    };
    let (ratios, scales) = (list("anchor_ratio")?, list("anchor_scale")?);
    let scaled = |ratio: f32| {
        let width = (stride * stride / ratio).sqrt().round();
        scales.iter().map(move |scale| [width * scale, (width * ratio).round() * scale])
    };
    Ok(ratios.into_iter().flat_map(scaled).collect())
}

/// The numbers of images, rows and columns.
fn measure(net: &Builder, bottoms: [ValueId; 4], anchors: usize, count: usize) -> Result<[usize; 3]> {
    let shapes @ [scores, offsets, map, info] = &bottoms.map(|bottom| net.shape(bottom));
    if let &[images, _, rows, columns] = &map[..]
        && *scores == [images, 2 * anchors, rows, columns]
        && *offsets == [images, 4 * anchors, rows, columns]
        && info.iter().product::<usize>() == 3 * images
    {
        if (anchors * rows * columns).max(images * count) > MAX_PRIORS {
            return Err(Error::input("limit.size", format!("at most {MAX_PRIORS} anchors or regions are allowed"))
                .help("use a smaller picture, or a lower `nms_max_out`"));
        }
        return Ok([images, rows, columns]);
    }
    let shapes = shapes.each_ref().map(|shape| format_shape(shape)).join(", ");
    Err(misfit(format!("{shapes} are not the scores, offsets, features and image sizes of {anchors} anchors a cell")))
}

/// The boxes' two corners, each `[images, places, 2]`, kept inside pictures whose widths and heights are `sides`.
fn decode(
    net: &mut Builder,
    offsets: ValueId,
    sides: ValueId,
    sizes: &[[f32; 2]],
    [rows, columns]: [usize; 2],
    stride: f32,
) -> Result<[ValueId; 2]> {
    let (cells, shape) = (rows * columns, [sizes.len() * rows * columns, 2]);
    let centre = |cell: usize| [cell % columns, cell / columns].map(|at| at as f32 * stride + (stride - 1.0) / 2.0);
    let centres = (0..cells).flat_map(centre).collect::<Vec<_>>().repeat(sizes.len());
    let centres = net.stored(&Tensor::new(&shape, centres)?);
    let sizes = net.stored(&Tensor::new(&shape, sizes.iter().flat_map(|size| size.repeat(cells)).collect())?);

    let parts = net.split(offsets, 2, &[2, 2])?;
    let (shift, growth) = (net.binary(Binary::Mul, parts[0], sizes)?, net.unary(Unary::Exp, parts[1])?);
    let (middle, halves) = (net.binary(Binary::Add, shift, centres)?, net.scale(sizes, 0.5)?);
    let (reach, last) = (net.binary(Binary::Mul, growth, halves)?, affine(net, sides, 1.0, -1.0)?);
    let mut corner = |op| {
        let corner = net.binary(op, middle, reach)?;
        let corner = net.unary(Unary::Relu, corner)?;
        net.binary(Binary::Min, corner, last)
    };
    Ok([corner(Binary::Sub)?, corner(Binary::Add)?])
}
