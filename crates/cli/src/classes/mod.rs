//! Reading an output as classes: the best few of a classifier, a segmentation mask, or detections.

pub mod detections;
pub mod labels;

use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args, ValueEnum};
use serde_json::{Value, json};
use tenon::{Error, Port, Result, Tensor};
use tenon_formats::pictures::{self, Channels, Frame};
use tenon_ir::{Scalar, TensorType, format_shape};

use crate::describe::{self, Report};
use crate::inputs::tensor_type;
use detections::DetectionOptions;

const DEFAULT_TOP: u32 = 5;

#[derive(Args)]
#[command(next_help_heading = "Classes", group = ArgGroup::new("reading").multiple(true))]
pub struct ClassOptions {
    /// Class names, one a line or as an SSD label map: print the top classes, or name those of --mask or --detections
    #[arg(long, value_name = "FILE", group = "reading")]
    pub labels: Option<PathBuf>,

    /// How many classes to print for each item of the batch [default: 5]
    #[arg(long, value_name = "K", group = "reading", value_parser = clap::value_parser!(u32).range(1..))]
    top: Option<u32>,

    /// Turn the top classes' scores into probabilities
    #[arg(long, group = "reading")]
    softmax: bool,

    /// Save each pixel's class as a colour, and print each class's share
    #[arg(long, value_name = "OUT.png", group = "reading", conflicts_with_all = ["top", "softmax"])]
    pub mask: Option<PathBuf>,

    /// Where the output keeps its classes; needed only if its shape leaves that open
    #[arg(long, value_name = "SIDE", requires = "mask")]
    mask_channels: Option<Side>,

    #[command(flatten)]
    pub detection: DetectionOptions,

    /// The output to read as classes, if there are several
    #[arg(long, value_name = "OUTPUT", requires = "reading")]
    from: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Side {
    First,
    Last,
}

/// The options, checked against the network's outputs.
pub struct Classes<'a> {
    options: &'a ClassOptions,
    pub output: String,
    /// `None` if the output holds class numbers rather than scores.
    count: Option<usize>,
    order: Channels,
    labels: Option<Vec<String>>,
    frame: Option<Frame>,
}

impl ClassOptions {
    /// `None` if no classes are asked for. `frame` is the picture that the network is given, if it is given only that.
    pub fn prepare(
        &self,
        inputs: &[TensorType],
        outputs: &[Port],
        frame: Option<Frame>,
    ) -> Result<Option<Classes<'_>>> {
        let lists_boxes = self.detection.are_given();
        if self.labels.is_none() && self.top.is_none() && !self.softmax && self.mask.is_none() && !lists_boxes {
            return Ok(None);
        }
        let port = self.choose(outputs)?;
        let order = match self.mask_channels {
            Some(Side::Last) => Channels::Last,
            None if self.mask.is_some() => {
                Channels::of_scores(&tensor_type(port), inputs).map_err(|error| error.layer(&port.name))?
            }
            _ => Channels::First,
        };
        let count = if lists_boxes {
            self.detection.check(port, frame.as_ref()).map(|()| None)?
        } else if self.mask.is_some() {
            pictures::mask_classes(&tensor_type(port), order).map_err(|error| error.layer(&port.name))?
        } else {
            Some(classifier_classes(port)?)
        };
        let labels = self.labels.as_deref().map(labels::read).transpose()?;
        let classes = Classes { options: self, output: port.name.clone(), count, order, labels, frame };
        match (&classes.labels, count) {
            (Some(labels), Some(count)) if labels.len() != count => Err(classes.miscount(&format!("{count} classes"))),
            _ => Ok(Some(classes)),
        }
    }

    fn choose<'a>(&self, outputs: &'a [Port]) -> Result<&'a Port> {
        let refuse = |message: String| {
            let names = describe::names(outputs.iter().map(|port| &port.name));
            Error::input("output.name", message).help(format!("choose one with `--from`; the outputs are: {names}"))
        };
        let lists: Vec<_> = outputs.iter().filter(|port| detections::has_rows(port)).collect();
        match (&self.from, outputs) {
            (None, [only]) => Ok(only),
            (None, _) if self.detection.are_given() && lists.len() == 1 => Ok(lists[0]),
            (None, _) => Err(refuse(format!("any of {} outputs could hold the classes", outputs.len()))),
            (Some(name), _) => {
                let found = outputs.iter().find(|port| port.name == *name);
                found.ok_or_else(|| refuse(format!("there is no output named `{name}`")))
            }
        }
    }
}

/// A classifier has a batch, unless its rank is 1, and then at most one extent that is not 1.
fn classifier_classes(Port { name, shape, .. }: &Port) -> Result<usize> {
    let item = if shape.len() > 1 { &shape[1..] } else { shape };
    if !shape.contains(&0) && item.iter().filter(|&&extent| extent > 1).count() <= 1 {
        return Ok(item.iter().product());
    }
    let message = format!("the output `{name}` is {}, not one score per class", format_shape(shape));
    Err(Error::input("classes.shape", message)
        .help("for a segmentation network, add `--mask OUT.png`; for an SSD, `--detections`"))
}

impl Classes<'_> {
    /// `picture_size` is the height and width to which a mask is enlarged.
    pub fn report(&self, scores: &Tensor, picture_size: Option<[usize; 2]>, report: &mut Report) -> Result<()> {
        match &self.options.mask {
            Some(path) => self.save_mask(path, scores, picture_size, report),
            None if self.options.detection.are_given() => self.list_detections(scores, report),
            None => {
                self.rank(scores, report);
                Ok(())
            }
        }
    }

    fn rank(&self, scores: &Tensor, report: &mut Report) {
        let batch = if scores.shape().len() > 1 { scores.shape()[0] } else { 1 };
        let scores: Vec<_> = scores.scalars().map(Scalar::float).collect();
        let best = |scores: &[f64]| {
            let scores = if self.options.softmax { softmax(scores) } else { scores.to_vec() };
            let mut ranked: Vec<_> = scores.into_iter().enumerate().filter(|(_, score)| !score.is_nan()).collect();
            ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
            ranked.truncate(self.options.top.unwrap_or(DEFAULT_TOP) as usize);
            ranked
        };
        let items: Vec<_> = scores.chunks(scores.len() / batch).map(best).collect();

        let rows = items.iter().enumerate().flat_map(|(item, ranked)| {
            ranked.iter().map(move |&(class, score)| {
                [item.to_string(), class.to_string(), describe::number(score), self.label_text(class)]
            })
        });
        report.table([">item", ">class", ">score", self.label_heading()], rows);
        let entry =
            |&(class, score): &(usize, f64)| json!({"class": class, "label": self.label(class), "score": score});
        let items: Vec<Value> = items.iter().map(|ranked| ranked.iter().map(entry).collect()).collect();
        report.extend(json!({"top": {"output": self.output, "items": items}}));
    }

    fn save_mask(&self, path: &Path, scores: &Tensor, size: Option<[usize; 2]>, report: &mut Report) -> Result<()> {
        if self.count.is_none()
            && let Some(highest) = scores.scalars().map(Scalar::int).max()
        {
            self.check_has_label(highest)?;
        }
        let shares = pictures::write_mask(path, scores, self.order, size)?;

        let row = |&(class, share): &(usize, f64)| {
            [class.to_string(), format!("{:.2}%", 100.0 * share), self.label_text(class)]
        };
        report.table([">class", ">share", self.label_heading()], shares.iter().map(row));
        let entry =
            |&(class, share): &(usize, f64)| json!({"class": class, "label": self.label(class), "share": share});
        let classes: Vec<_> = shares.iter().map(entry).collect();
        report.extend(json!({"mask": {"output": self.output, "file": path.to_string_lossy(), "classes": classes}}));
        Ok(())
    }

    fn check_has_label(&self, highest: i128) -> Result<()> {
        match self.labels.as_ref().is_some_and(|labels| highest >= labels.len() as i128) {
            true => Err(self.miscount(&format!("classes up to number {highest}"))),
            false => Ok(()),
        }
    }

    fn label(&self, class: usize) -> Option<&String> {
        self.labels.as_ref()?.get(class)
    }

    fn label_text(&self, class: usize) -> String {
        self.label(class).cloned().unwrap_or_default()
    }

    fn label_heading(&self) -> &'static str {
        if self.labels.is_some() { "label" } else { "" }
    }

    fn miscount(&self, classes: &str) -> Error {
        let count = self.labels.as_ref().map_or(0, Vec::len);
        let message = format!("there are {count} labels, but the output `{}` has {classes}", self.output);
        let error = Error::input("labels.count", message)
            .help("give one name a line for every class, including any background, with no heading or blank lines");
        self.options.labels.iter().fold(error, |error, path| error.file(path))
    }
}

fn softmax(scores: &[f64]) -> Vec<f64> {
    let highest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let total: f64 = scores.iter().map(|score| (score - highest).exp()).sum();
    scores.iter().map(|score| (score - highest).exp() / total).collect()
}
