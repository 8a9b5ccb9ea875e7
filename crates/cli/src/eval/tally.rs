//! How far one output agrees with FP32's, by a measure that suits its shape.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tenon::{Port, Result, Tensor};
use tenon_formats::pictures::{Channels, pixel_classes};
use tenon_reference::Distance;

use crate::classes::detections::{DEFAULT_THRESHOLD, has_rows, read_rows};
use crate::inputs::tensor_type;

const MIN_OVERLAP: f32 = 0.5;

#[derive(Clone)]
enum Measure {
    Classes {
        count: usize,
        same: usize,
        items: usize,
    },
    /// For each class, its pixels in both masks and in either.
    Mask(Channels, BTreeMap<usize, [usize; 2]>),
    Boxes {
        matched: usize,
        expected: usize,
        found: usize,
    },
    None,
}

#[derive(Clone)]
pub struct Tally {
    name: String,
    distance: Distance,
    measure: Measure,
    /// The shape of one sample's part, if the output has a part for each of several.
    item: Option<Vec<usize>>,
}

/// The tensor as it would be for a batch of 1, if its first axis is a larger batch.
fn one_item(port: &Port, batch: usize) -> Option<Port> {
    let mut item = port.clone();
    *item.shape.first_mut().filter(|first| **first == batch && batch > 1 && port.counted_axis().is_none())? = 1;
    Some(item)
}

/// If the output is a row of scores for each item of the batch.
pub fn class_count(port: &Port, batch: usize) -> Option<usize> {
    scores_in_row(port).filter(|count| port.shape.iter().product::<usize>() == batch * count)
}

fn scores_in_row(port: &Port) -> Option<usize> {
    let scores = port.shape.get(usize::from(port.shape.len() > 1)..)?;
    let count = scores.iter().product();
    (port.dtype.is_float() && count > 1 && scores.contains(&count)).then_some(count)
}

/// How many classes come before `class`. Of equal scores the first wins, and NaN never does.
pub fn rank(scores: &[f32], class: usize) -> usize {
    let beats =
        |(other, score): &(usize, &f32)| **score > scores[class] || (**score == scores[class] && *other < class);
    if scores[class].is_nan() { usize::MAX } else { scores.iter().enumerate().filter(beats).count() }
}

fn overlap(a: [f32; 4], b: [f32; 4]) -> f32 {
    let area = |[left, top, right, bottom]: [f32; 4]| (right - left).max(0.0) * (bottom - top).max(0.0);
    let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
    if a == b { 1.0 } else { shared / (area(a) + area(b) - shared) }
}

impl Tally {
    pub fn new(port: &Port, inputs: &[Port], batch: usize) -> Self {
        let item = one_item(port, batch);
        let port = item.as_ref().unwrap_or(port);
        let inputs: Vec<_> = inputs.iter().map(|it| tensor_type(one_item(it, batch).as_ref().unwrap_or(it))).collect();
        let order = Channels::of_scores(&tensor_type(port), &inputs);
        let mask = order.map_or(Measure::None, |order| Measure::Mask(order, BTreeMap::new()));
        let measure = match (&port.shape[..], scores_in_row(port)) {
            ([1, 1, _, _], _) if has_rows(port) => Measure::Boxes { matched: 0, expected: 0, found: 0 },
            (_, Some(count)) => Measure::Classes { count, same: 0, items: 0 },
            ([1, _, _, _], _) => mask,
            ([1, _, _], _) if !port.dtype.is_float() => mask,
            _ => Measure::None,
        };
        Self { name: port.name.clone(), distance: Distance::default(), measure, item: item.map(|item| item.shape) }
    }

    /// Only the first `items` of the batch count.
    pub fn add(&mut self, actual: &Tensor, exact: &Tensor, items: usize) -> Result<()> {
        let Some(shape) = self.item.clone() else { return self.add_whole(actual, exact, items) };
        let part = |tensor: &Tensor, at: usize| {
            let size = shape.iter().product::<usize>() * tensor.dtype().size();
            Tensor::from_bytes(tensor.dtype(), &shape, tensor.bytes()[at * size..][..size].to_vec())
        };
        (0..items).try_for_each(|at| self.add_whole(&part(actual, at)?, &part(exact, at)?, items))
    }

    fn add_whole(&mut self, actual: &Tensor, exact: &Tensor, samples: usize) -> Result<()> {
        self.distance.add(actual, exact);
        match &mut self.measure {
            Measure::Classes { count, same, items } => {
                for (actual, exact) in actual.to_f32().chunks(*count).zip(exact.to_f32().chunks(*count)) {
                    let best = (0..*count).rev().max_by(|&a, &b| exact[a].total_cmp(&exact[b])).unwrap_or(0);
                    (*same, *items) = (*same + usize::from(rank(actual, best) == 0), *items + 1);
                }
            }
            Measure::Mask(order, pixels) => {
                for (actual, exact) in pixel_classes(actual, *order)?.into_iter().zip(pixel_classes(exact, *order)?) {
                    pixels.entry(exact).or_default()[1] += 1;
                    pixels.entry(actual).or_default()[usize::from(actual != exact)] += 1;
                }
            }
            Measure::Boxes { matched, expected, found } => {
                let read = |tensor| {
                    let rows = read_rows(tensor, &self.name, DEFAULT_THRESHOLD);
                    rows.map(|rows| Vec::from_iter(rows.into_iter().filter(|row| row.item < samples)))
                };
                let (mut boxes, wanted) = (read(actual)?, read(exact)?);
                (*expected, *found) = (*expected + wanted.len(), *found + boxes.len());
                for wanted in wanted {
                    let twin = boxes.iter().position(|own| {
                        (own.item, own.class) == (wanted.item, wanted.class)
                            && overlap(own.corners, wanted.corners) >= MIN_OVERLAP
                    });
                    *matched += usize::from(twin.map(|twin| boxes.remove(twin)).is_some());
                }
            }
            Measure::None => {}
        }
        Ok(())
    }

    /// A row of the table, from the output's name on, and the JSON.
    pub fn summary(&self) -> ([String; 3], Value) {
        let (text, mut document) = match &self.measure {
            Measure::Classes { same, items, .. } => {
                (format!("the same top class for {same} of {items}"), json!({"same_top": same, "items": items}))
            }
            Measure::Mask(_, pixels) => {
                let ious: Vec<_> =
                    pixels.iter().map(|(class, [both, either])| (class, *both as f64 / *either as f64)).collect();
                let mean = ious.iter().map(|(_, iou)| iou).sum::<f64>() / ious.len() as f64;
                let worst = ious
                    .iter()
                    .min_by(|a, b| a.1.total_cmp(&b.1))
                    .map(|(class, iou)| format!(", and {iou:.3} for class {class}"));
                let ious: Vec<_> = ious.iter().map(|(class, iou)| json!({"class": class, "iou": iou})).collect();
                (
                    format!("mask IoU {mean:.3} on average{}", worst.unwrap_or_default()),
                    json!({"mean_iou": mean, "classes": ious}),
                )
            }
            Measure::Boxes { matched, expected, found } => (
                format!("{matched} of {expected} boxes matched, and {} more found", found - matched),
                json!({"matched_boxes": matched, "expected_boxes": expected, "found_boxes": found}),
            ),
            Measure::None => ("-".into(), json!({})),
        };
        (document["name"], document["error"]) = (self.name.as_str().into(), self.distance.relative().into());
        ([self.name.clone(), format!("{:.2e}", self.distance.relative()), text], document)
    }
}
