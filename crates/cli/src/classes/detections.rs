//! Reading an output as SSD's detections: rows of item, class, score and two corners.

use std::path::PathBuf;

use clap::Args;
use serde_json::{Value, json};
use tenon::{Error, Port, Result, Tensor};
use tenon_formats::pictures::{Frame, Mark};
use tenon_ir::format_shape;

use super::Classes;
use crate::describe::{self, Report};

const ROW: usize = 7;
pub const DEFAULT_THRESHOLD: f32 = 0.5;
const OTHER_READINGS: [&str; 3] = ["top", "softmax", "mask"];

#[derive(Args)]
pub struct DetectionOptions {
    /// Print the boxes that an SSD network found, best first
    #[arg(long, group = "reading", conflicts_with_all = OTHER_READINGS)]
    detections: bool,

    /// The lowest score to print or draw; implies --detections [default: 0.5]
    #[arg(long, value_name = "SCORE", group = "reading", conflicts_with_all = OTHER_READINGS, value_parser = parse_score)]
    threshold: Option<f32>,

    /// Save the input picture, with the boxes drawn on it, under this name; implies --detections
    #[arg(long, value_name = "PICTURE", group = "reading", conflicts_with_all = OTHER_READINGS)]
    pub draw: Option<PathBuf>,
}

fn parse_score(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|score| (0.0..=1.0).contains(score)).ok_or("write a number from 0 to 1, such as 0.25")
}

impl DetectionOptions {
    pub fn are_given(&self) -> bool {
        self.detections || self.threshold.is_some() || self.draw.is_some()
    }

    pub fn check(&self, port: &Port, frame: Option<&Frame>) -> Result<()> {
        if !has_rows(port) {
            let Port { name, dtype, shape, .. } = port;
            let message = format!("the output `{name}` is {dtype} {}, not rows of {ROW} floats", format_shape(shape));
            return Err(Error::input("detections.shape", message).help("use the output of a DetectionOutput layer"));
        }
        match (&self.draw, frame) {
            (Some(path), Some(_)) => Frame::check_format(path),
            (Some(_), None) => Err(Error::input("option", "`--draw` needs a picture as the network's only input")
                .help("give one with `--input`, or use `--detections` to print the boxes")),
            (None, _) => Ok(()),
        }
    }
}

pub fn has_rows(port: &Port) -> bool {
    port.dtype.is_float() && matches!(port.shape[..], [.., _, ROW])
}

pub struct Detection {
    pub item: usize,
    pub class: usize,
    pub score: f32,
    /// Left, top, right and bottom, as shares of the network's input.
    pub corners: [f32; 4],
}

/// By item, and then best first. Padding, whose class is -1, is left out.
pub fn read_rows(rows: &Tensor, output: &str, threshold: f32) -> Result<Vec<Detection>> {
    let mut found = Vec::new();
    for (index, &[item, class, score, corners @ ..]) in rows.to_f32().as_chunks::<ROW>().0.iter().enumerate() {
        if class == -1.0 {
            continue;
        }
        if ![item, class].iter().all(|number| *number >= 0.0 && number.fract() == 0.0) {
            let message = format!("row {index} of `{output}` starts with {item} and {class}, not an item and a class");
            return Err(Error::input("detections.row", message).help("use the output of a DetectionOutput layer"));
        }
        if score >= threshold {
            found.push(Detection { item: item as usize, class: class as usize, score, corners });
        }
    }
    found.sort_by(|a, b| a.item.cmp(&b.item).then(b.score.total_cmp(&a.score)));
    Ok(found)
}

impl Classes<'_> {
    pub(super) fn list_detections(&self, rows: &Tensor, report: &mut Report) -> Result<()> {
        let DetectionOptions { threshold, draw, .. } = &self.options.detection;
        let threshold = threshold.unwrap_or(DEFAULT_THRESHOLD);
        let found = read_rows(rows, &self.output, threshold)?;
        if let Some(highest) = found.iter().map(|found| found.class).max() {
            self.check_has_label(highest as i128)?;
        }
        let pixels = |found: &Detection| self.frame.as_ref().map(|frame| frame.to_pixels(found.corners));

        if let (Some(path), Some(frame)) = (draw, &self.frame) {
            let mark = |found: &Detection| {
                let name = self.label(found.class).cloned().unwrap_or_else(|| found.class.to_string());
                Mark { corners: found.corners, class: found.class, caption: format!("{name} {:.2}", found.score) }
            };
            // Every item of the batch is the same picture. The best box comes last, and so lies on top.
            frame.draw(path, found.iter().rev().filter(|found| found.item == 0).map(mark))?;
        }

        let row = |found: &Detection| {
            let [left, top, right, bottom] = match pixels(found) {
                Some(pixels) => pixels.map(|pixel| format!("{pixel:.1}")),
                None => found.corners.map(|share| format!("{share:.4}")),
            };
            let (item, class, score) = (found.item, found.class, describe::number(found.score.into()));
            [item.to_string(), class.to_string(), score, left, top, right, bottom, self.label_text(class)]
        };
        if found.is_empty() {
            report.line("");
            report.line(&format!("No detection scores {threshold} or more; --threshold sets that."));
        } else {
            let headings = [">item", ">class", ">score", ">left", ">top", ">right", ">bottom", self.label_heading()];
            report.table(headings, found.iter().map(row));
        }
        let entry = |found: &Detection| {
            json!({
                "item": found.item, "class": found.class, "label": self.label(found.class), "score": found.score,
                "box": found.corners, "pixels": pixels(found),
            })
        };
        let (boxes, file) =
            (found.iter().map(entry).collect::<Value>(), draw.as_ref().map(|path| path.to_string_lossy()));
        report.extend(json!({"detections": {"output": self.output, "file": file, "boxes": boxes}}));
        Ok(())
    }
}
