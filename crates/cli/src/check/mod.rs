//! `tenon check`: which layers reach the DLA, and why the others miss it.

mod estimate;
mod findings;
mod log;
mod open_hardware;
pub mod page;
pub mod text;

use std::path::PathBuf;

use clap::Args;
use serde_json::json;
use tenon::dla::{Hardware, Precision, Target};
use tenon::{Error, Network, Result};
use tenon_formats::RANDOM_WEIGHTS_NOTICE;

use crate::describe::Report;
use crate::html::HtmlOptions;
use crate::options::ModelOptions;
use crate::{console, dla_options, open};

/// Which DLA a model is meant for.
#[derive(Args)]
#[command(next_help_heading = "DLA")]
pub struct TargetOptions {
    /// xavier or orin, with a TensorRT release if it is not 8.5 or 10.3: xavier@7.1, orin@8.6.12; to check, also nvdla-full, -large or -small
    #[arg(long, value_name = "TARGET")]
    target: String,

    /// Take the TensorRT release from this JetPack, such as 4.4
    #[arg(long, value_name = "VERSION")]
    jetpack: Option<String>,

    /// fp16 or int8; the DLA has no FP32 [default: fp16; int8 where there is no other, and for fit if there are scales]
    #[arg(long)]
    precision: Option<String>,

    /// Set a memory pool as trtexec's --memPoolSize does, such as dlaGlobalDRAM:256 (repeatable)
    #[arg(long = "memory-pool", value_name = "POOL:MIB", value_delimiter = ',')]
    pools: Vec<String>,
}

impl TargetOptions {
    pub fn target(&self) -> Result<Hardware> {
        match dla_options::hardware(&self.target, self.jetpack.as_deref())? {
            Hardware::Board(board) => {
                self.pools.iter().try_fold(board, |board, pool| board.with_pool(pool)).map(Hardware::from)
            }
            open if self.pools.is_empty() => Ok(open),
            open => Err(only_for_boards("`--memory-pool` applies", open)),
        }
    }

    pub fn precision(&self, default: Precision) -> Result<Precision> {
        self.precision.as_deref().map_or(Ok(default), str::parse)
    }
}

fn only_for_boards(options_apply: &str, target: Hardware) -> Error {
    Error::input("option", format!("{options_apply} only to xavier and orin, and the target is {target}"))
        .help("leave that out")
}

#[derive(Args)]
pub struct Check {
    /// The model file
    model: PathBuf,

    /// Explain a board's build log of this model, or a returned bundle's, and compare it with the prediction
    #[arg(long, value_name = "trtexec.log")]
    log: Option<PathBuf>,

    /// List every layer and finding, and the layout of each input and output
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    html: HtmlOptions,

    #[command(flatten)]
    dla: TargetOptions,

    #[command(flatten)]
    board: estimate::BoardOptions,

    #[command(flatten)]
    options: ModelOptions,
}

impl Check {
    pub fn execute(&self) -> Result<Report> {
        let target = self.dla.target()?;
        self.html.check(&self.model, &self.options, self.log.clone())?;
        match target.board() {
            Some(board) => self.check_board(board),
            None if self.log.is_some() || self.board.is_given() => {
                Err(only_for_boards("`--log` and the options for estimates apply", target))
            }
            None => self.check_open_hardware(target),
        }
    }

    /// With the notices that concern a check.
    fn load(&self) -> Result<(Network, Vec<String>)> {
        open::refuse_engine(&self.model, "check the model that it was made of")?;
        let network = Network::load_with(&self.model, &self.options.load_options().random_weights(true))?;
        if network.shapes().len() > 1 {
            return Err(Error::input("input.shape", "several shapes were given, but the DLA takes only one")
                .help("check each shape in turn"));
        }
        // No rule reads a weight.
        let notices = network.notices().iter().filter(|it| *it != RANDOM_WEIGHTS_NOTICE).cloned().collect();
        Ok((network, notices))
    }

    fn check_open_hardware(&self, target: Hardware) -> Result<Report> {
        let precision = match self.dla.precision(if target.has_fp16() { Precision::Fp16 } else { Precision::Int8 })? {
            Precision::Int8 => tenon::Precision::Int8,
            _ => tenon::Precision::Fp16,
        };
        let (network, notices) = self.load()?;
        notices.iter().for_each(|notice| console::note(notice));
        let (mut report, engine) = open_hardware::check(&network, target, precision, self.all)?;
        report.extend(json!({"notices": notices}));
        self.html.write(&self.model, &report, || tenon_report::check_compiled(&engine))?;
        Ok(report)
    }

    fn check_board(&self, target: Target) -> Result<Report> {
        let (precision, module) = (self.dla.precision(Precision::Fp16)?, self.board.board(target.chip())?);
        let (network, mut notices) = self.load()?;
        let placement = network.check(target, precision)?;
        let board = self.log.as_deref().map(|path| log::read(path, &network, &placement)).transpose()?;
        if target.since(11, 1) {
            notices
                .push(format!("{target} is strongly typed, so this holds only if the file itself is in {precision}"));
        }
        notices.iter().for_each(|notice| console::note(notice));

        let mut report = Report::new();
        report.extend(json!(placement));
        report.extend(json!({"basis": tenon::dla::BASIS, "notices": notices}));
        report.is_negative = !placement.fits;
        text::describe(&mut report, &placement, self.all);
        estimate::add(&mut report, &network, &placement, module, self.all)?;
        text::verdict(&mut report, &placement);
        let page = || Ok(tenon_report::check(&network, &placement, &placement.estimate(module)?, board.as_ref()));
        self.html.write(&self.model, &report, page)?;
        if let Some(board) = board {
            report.extend(json!({"log": board}));
            report.is_negative |= board.shows_trouble();
            log::describe(&mut report, &board, &placement, self.all);
        }
        Ok(report)
    }
}
