//! SSD's DetectionOutput: decodes boxes, suppresses overlaps in each class, and keeps the best of each image.
//!
//! Suppression leaves a fixed number of slots for each image and class, of which some are empty. Each slot gets its
//! row of the output, and the rest is a choice among rows. Positions stay integers, which FP16 would round.

use tenon_ir::{Binary, DType, Op, Reduction, Result, SliceRange, Suppress, Tensor, Unary, ValueId, format_shape};

use crate::caffe::layer::Layer;
use crate::caffe::malformed;
use crate::lower::Builder;
use crate::refusals::{misfit, unsupported};

/// Image, label, score and two corners.
const ROW: usize = 7;
/// Below any score, and finite in FP16.
pub(super) const LOWEST_SCORE: f32 = -65504.0;
const MAX_LABELS: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Coding {
    Corner,
    CentreSize,
    CornerSize,
}

struct Settings {
    classes: usize,
    background: i64,
    shares_boxes: bool,
    coding: Coding,
    applies_variances: bool,
    min_score: f32,
    max_overlap: f32,
    top_k: Option<usize>,
    keep_top_k: Option<usize>,
    /// TensorRT's form, which has `keep_count` as a second top.
    is_padded: bool,
}

impl Settings {
    fn read(layer: &Layer) -> Result<Self> {
        let params = layer.params("detection_output_param")?;
        params.discard(&["save_output_param", "visualize", "visualize_threshold", "save_file"]);
        let (nms, is_padded) = (params.block("nms_param")?, layer.written.tops.len() > 1);
        // TensorRT ignores it.
        if nms.float("eta")?.is_some_and(|eta| eta != 1.0) && !is_padded {
            return Err(unsupported("an `eta` other than 1 is not supported"));
        }
        let limit = |name: &str, count: Option<i64>| match count {
            Some(0) => Err(malformed(format!("a `{name}` of 0 keeps nothing; -1 keeps all"))),
            _ => Ok(count.and_then(|count| usize::try_from(count).ok())),
        };
        let codings =
            [("CORNER", Coding::Corner), ("CENTER_SIZE", Coding::CentreSize), ("CORNER_SIZE", Coding::CornerSize)];
        Ok(Self {
            classes: params.count("num_classes")?,
            background: params.int("background_label_id")?.unwrap_or(0),
            shares_boxes: params.flag("share_location", true)?,
            coding: params.choice("code_type", 1, &codings)?.unwrap_or(Coding::Corner),
            applies_variances: !params.flag("variance_encoded_in_target", false)?,
            min_score: params.float("confidence_threshold")?.unwrap_or(LOWEST_SCORE).max(LOWEST_SCORE),
            max_overlap: nms.float("nms_threshold")?.unwrap_or(0.3),
            top_k: limit("top_k", nms.int("top_k")?)?,
            keep_top_k: limit("keep_top_k", params.int("keep_top_k")?)?,
            is_padded,
        })
    }
}

/// What suppression leaves. All are `[images, labels, slots, _]`.
struct Slots {
    rows: ValueId,
    scores: ValueId,
    is_used: ValueId,
}

pub(super) fn detection_output(layer: &mut Layer, net: &mut Builder) -> Result<Vec<ValueId>> {
    let settings = Settings::read(layer)?;
    let bottoms @ [offsets, scores, priors] = layer.bottoms()?;
    let (images, count) = measure(net, &settings, bottoms)?;
    let labels: Vec<_> = (0..settings.classes as i64).filter(|&label| label != settings.background).collect();
    if labels.is_empty() {
        return Err(malformed("there is no class but the background"));
    }

    let scores = by_label(net, scores, [images, count, settings.classes, 1], &labels)?;
    let scores = net.reshape(scores, vec![images, labels.len(), count])?;
    let offsets = match settings.shares_boxes {
        true => net.reshape(offsets, vec![images, 1, count, 4])?,
        false => by_label(net, offsets, [images, count, settings.classes, 4], &labels)?,
    };
    let boxes = decode(net, &settings, offsets, priors)?;
    let slots = suppress(net, &settings, boxes, scores, &labels)?;
    let best = best_slots(net, &settings, &slots)?;
    if settings.is_padded {
        return padded(net, &settings, &slots, best);
    }
    let (rows, count) = trimmed(net, &slots, best)?;
    layer.count = Some((2, count));
    Ok(vec![rows])
}

/// The numbers of images and of priors.
fn measure(net: &Builder, settings: &Settings, bottoms: [ValueId; 3]) -> Result<(usize, usize)> {
    let shapes @ [_, scores, priors] = &bottoms.map(|bottom| net.shape(bottom));
    let [in_offsets, in_scores, in_priors] = shapes.each_ref().map(|shape| shape.iter().product::<usize>());
    let (images, count) = (scores.first().copied().unwrap_or(0), in_priors / 8);
    let (places, classes) = (images * count, settings.classes);
    let fits = places > 0
        && priors.starts_with(&[1, 2])
        && in_scores == places.saturating_mul(classes)
        && in_offsets == 4 * if settings.shares_boxes { places } else { in_scores };
    if !fits {
        let [offsets, scores, priors] = shapes.each_ref().map(|shape| format_shape(shape));
        return Err(misfit(format!(
            "locations of {offsets} and scores of {scores} do not suit {classes} classes and {count} priors ({priors})"
        ))
        .help("check `num_classes`, the order of the bottoms, and each PriorBox against its convolutions"));
    }
    if images * classes > MAX_LABELS {
        return Err(unsupported(format!("{images} images of {classes} classes are more than {MAX_LABELS} in all")));
    }
    Ok((images, count))
}

/// From `[images, priors, classes, _]` to `[images, labels, priors, _]`.
fn by_label(net: &mut Builder, x: ValueId, shape: [usize; 4], labels: &[i64]) -> Result<ValueId> {
    let x = net.reshape(x, shape.into())?;
    let x = net.transpose(x, vec![0, 2, 1, 3])?;
    if labels.is_sorted_by(|a, b| a + 1 == *b) {
        return net.slice(x, [(1, SliceRange::new(labels[0] as usize, labels.len()))]);
    }
    let labels = net.constant(&Tensor::new(&[labels.len()], labels.to_vec())?);
    net.gather(x, labels, 1)
}

/// From offsets to corners, both `[images, labels or 1, priors, 4]`. Work on the priors alone is folded.
fn decode(net: &mut Builder, settings: &Settings, offsets: ValueId, priors: ValueId) -> Result<ValueId> {
    // A box is two pairs: two corners, or a centre and a size.
    let pairs = |net: &mut Builder, x| net.split(x, net.rank(x) - 2, &[1, 1]).map(|parts| (parts[0], parts[1]));
    let shape = net.shape(offsets);
    let offsets = net.reshape(offsets, vec![shape[0], shape[1], shape[2], 2, 2])?;
    let planes = net.reshape(priors, vec![2, shape[2], 2, 2])?;
    let planes = net.split(planes, 0, &[1, 1])?;
    let (corners, mut variances) = (planes[0], planes[1]);
    if !settings.applies_variances {
        variances = net.constant(&Tensor::new(&[2, 2], vec![1f32; 4])?);
    }
    let (low, high) = pairs(net, corners)?;
    let size = net.binary(Binary::Sub, high, low)?;

    let (origin, moves) = if settings.coding == Coding::CentreSize {
        let ((shift, growth), (shift_unit, growth_unit)) = (pairs(net, offsets)?, pairs(net, variances)?);
        let sum = net.binary(Binary::Add, low, high)?;
        let (middle, shift_unit) = (net.scale(sum, 0.5)?, net.binary(Binary::Mul, shift_unit, size)?);
        let shift = net.binary(Binary::Mul, shift, shift_unit)?;
        let growth = net.binary(Binary::Mul, growth, growth_unit)?;
        let (growth, spokes) = (net.unary(Unary::Exp, growth)?, net.binary(Binary::Sub, corners, middle)?);
        (net.binary(Binary::Add, shift, middle)?, net.binary(Binary::Mul, growth, spokes)?)
    } else {
        let unit =
            if settings.coding == Coding::Corner { variances } else { net.binary(Binary::Mul, variances, size)? };
        (corners, net.binary(Binary::Mul, offsets, unit)?)
    };
    let boxes = net.binary(Binary::Add, moves, origin)?;
    net.reshape(boxes, shape)
}

/// Takes rows of `x`, which is `[.., n, width]`. `positions` count within each `n`, and has the leading axes of `x`.
pub(super) fn take(net: &mut Builder, x: ValueId, positions: ValueId) -> Result<ValueId> {
    let shape = net.shape(x);
    let (leading, &[n, width]) = shape.split_last_chunk().expect("there are rows");
    let positions = counted_through(net, positions, leading, n)?;
    let rows = net.reshape_open(x, &[None, Some(width)])?;
    net.gather(rows, positions, 0)
}

/// From positions within each of the `leading` groups of `n`, to positions among all.
fn counted_through(net: &mut Builder, positions: ValueId, leading: &[usize], n: usize) -> Result<ValueId> {
    let groups: usize = leading.iter().product();
    if groups == 1 {
        return Ok(positions);
    }
    let starts = Tensor::new(&[leading, &[1]].concat(), (0..groups).map(|group| (group * n) as i64).collect())?;
    let starts = net.constant(&starts);
    net.binary(Binary::Add, positions, starts)
}

/// To Caffe, a box whose corners have crossed overlaps nothing, where the operator would turn it round.
fn without_inverted(net: &mut Builder, boxes: ValueId) -> Result<ValueId> {
    let corners = net.split(boxes, 3, &[2, 2])?;
    let high = net.max(corners[0], corners[1])?;
    net.concat(&[corners[0], high], 3)
}

fn suppress(net: &mut Builder, settings: &Settings, boxes: ValueId, scores: ValueId, labels: &[i64]) -> Result<Slots> {
    let (images, priors) = (net.shape(scores)[0], net.shape(scores)[2]);
    let candidates = settings.top_k.map_or(priors, |top_k| top_k.min(priors));
    let count = settings.keep_top_k.map_or(candidates, |keep| keep.min(candidates));
    let Settings { min_score, max_overlap, .. } = *settings;
    let areas = if settings.coding == Coding::CentreSize { boxes } else { without_inverted(net, boxes)? };
    let kept = net.emit(Op::Suppress(Suppress { min_score, candidates, max_overlap, count }), &[areas, scores])?;
    let none = net.constant(&Tensor::new(&[], vec![-1i64])?);
    let is_used = net.binary(Binary::Less, none, kept)?;
    let is_used = net.unsqueeze(is_used, &[3])?;

    // An empty slot reads some other box, which is never shown.
    let scores = net.unsqueeze(scores, &[3])?;
    let (scores, mut boxes) = (take(net, scores, kept)?, take(net, boxes, kept)?);
    if settings.is_padded {
        boxes = net.unary(Unary::Clip { min: 0.0, max: 1.0 }, boxes)?;
    }
    let heads = (0..images).flat_map(|image| labels.iter().flat_map(move |&label| [image as f32, label as f32]));
    let heads = net.constant(&Tensor::new(&[images, labels.len(), 1, 2], heads.collect())?);
    let heads = net.expand(heads, vec![images, labels.len(), count, 2])?;
    Ok(Slots { rows: net.concat(&[heads, scores, boxes], 3)?, scores, is_used })
}

/// `[images, n]`: the best slots of each image by falling score, empty ones last, counted through all images.
fn best_slots(net: &mut Builder, settings: &Settings, slots: &Slots) -> Result<ValueId> {
    let lowest = net.scalar((settings.min_score - 1.0).max(LOWEST_SCORE), slots.scores);
    let keys = net.emit(Op::Select, &[slots.is_used, slots.scores, lowest])?;
    let keys = net.flatten(keys, 1)?;
    let (images, each) = (net.shape(keys)[0], net.shape(keys)[1]);
    let count = settings.keep_top_k.map_or(each, |keep| keep.min(each));
    let best = net.emit(Op::ArgSort { axis: 1, count, descending: true }, &[keys])?;
    counted_through(net, best, &[images], each)
}

/// The values of `x` in the `chosen` slots.
fn pick(net: &mut Builder, x: ValueId, chosen: ValueId) -> Result<ValueId> {
    let rows = net.flatten(x, 3)?;
    net.gather(rows, chosen, 0)
}

fn count_true(net: &mut Builder, flags: ValueId, axis: usize) -> Result<ValueId> {
    let ones = net.cast(flags, DType::I32)?;
    net.reduce(Reduction::Sum, ones, &[axis], true)
}

/// TensorRT's outputs: `keep_top_k` rows for each image, best first, and how many of them are detections.
fn padded(net: &mut Builder, settings: &Settings, slots: &Slots, best: ValueId) -> Result<Vec<ValueId>> {
    let (images, found) = (net.shape(best)[0], net.shape(best)[1]);
    let (rows, is_used) = (pick(net, slots.rows, best)?, pick(net, slots.is_used, best)?);
    let blanks = (0..images).flat_map(|image| [image as f32, -1.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
    let blanks = net.constant(&Tensor::new(&[images, 1, ROW], blanks.collect())?);
    let mut rows = net.emit(Op::Select, &[is_used, rows, blanks])?;
    if let Some(keep) = settings.keep_top_k.filter(|&keep| keep > found) {
        let rest = net.expand(blanks, vec![images, keep - found, ROW])?;
        rows = net.concat(&[rows, rest], 1)?;
    }
    let counts = count_true(net, is_used, 1)?;
    Ok(vec![net.unsqueeze(rows, &[1])?, net.unsqueeze(counts, &[1])?])
}

/// Caffe's output, and its count of rows. They go by image, label and falling score, which is the order of the slots.
fn trimmed(net: &mut Builder, slots: &Slots, best: ValueId) -> Result<(ValueId, ValueId)> {
    let best = net.reshape_open(best, &[None])?;
    let count = net.shape(best)[0];
    let is_used = pick(net, slots.is_used, best)?;
    let is_used = net.reshape(is_used, vec![count])?;
    let last = net.constant(&Tensor::new(&[], vec![i64::from(i32::MAX)])?);
    let keys = net.emit(Op::Select, &[is_used, best, last])?;
    let order = net.emit(Op::ArgSort { axis: 0, count, descending: false }, &[keys])?;
    let ordered = net.gather(best, order, 0)?;
    let rows = pick(net, slots.rows, ordered)?;
    Ok((net.reshape(rows, vec![1, 1, count, ROW])?, count_true(net, is_used, 0)?))
}
