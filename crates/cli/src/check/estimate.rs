//! The estimates of `tenon check`: the options that choose a board, and the figures as text.

use clap::Args;
use serde_json::json;
use tenon::dla::{self, Board, Chip, Estimate, Figures, LayerTime, Precision};
use tenon::{Network, Result};

use crate::describe::{Report, two_digits};

/// How many of the slowest layers are named.
const FEW: usize = 3;

#[derive(Args)]
#[command(next_help_heading = "Estimates")]
pub struct BoardOptions {
    /// agx-xavier, xavier-nx, agx-orin, orin-nx, orin-nx-8gb or drive-orin [default: the chip's AGX module]
    #[arg(long, value_name = "NAME")]
    module: Option<String>,

    /// The module's power mode, such as 15W; --all lists them [default: the first listed]
    #[arg(long, value_name = "MODE")]
    power_mode: Option<String>,

    /// Estimate for weights pruned to 2:4 sparsity, by which Orin's DLA gains in int8
    #[arg(long)]
    sparse_weights: bool,
}

impl BoardOptions {
    pub fn is_given(&self) -> bool {
        self.module.is_some() || self.power_mode.is_some() || self.sparse_weights
    }

    pub fn board(&self, chip: Chip) -> Result<Board> {
        let board = Board::find(chip, self.module.as_deref(), self.power_mode.as_deref())?;
        Ok(board.with_sparse_weights(self.sparse_weights))
    }
}

pub fn add(report: &mut Report, network: &Network, placement: &dla::Report, board: Board, in_full: bool) -> Result<()> {
    let estimate = placement.estimate(board)?;
    report.extend(json!({"estimate": estimate}));
    if in_full {
        tabulate(report, placement, &estimate)?;
    }
    // FP16 is the default, and so much slower on Orin that nobody should choose it unawares.
    let is_slow = (placement.target.chip(), placement.precision) == (Chip::Orin, Precision::Fp16);
    let in_int8 = is_slow.then(|| network.check(placement.target, Precision::Int8)?.estimate(board)).transpose()?;
    summarise(report, placement, &estimate, in_int8.as_ref());
    Ok(())
}

fn summarise(report: &mut Report, placement: &dla::Report, estimate: &Estimate, in_int8: Option<&Estimate>) {
    let Estimate { board, basis, batch, .. } = estimate;
    let sparse = if board.sparse_weights { ", sparse weights" } else { "" };
    report.field("estimate", format!("{} at {}, batch {batch}{sparse}; {basis}", board.module, board.power_mode));

    let helper = if placement.count(dla::Placement::Gpu) > 0 { " and GPU" } else { "" };
    let uses_dla = placement.dla_subgraphs > 0;
    let rows = [
        (format!("1 DLA core{helper}"), Some(estimate.one_core).filter(|_| uses_dla)),
        (format!("2 DLA cores{helper}"), estimate.two_cores),
        ("GPU alone".into(), Some(estimate.gpu)),
        ("1 DLA core in int8".into(), in_int8.map(|estimate| estimate.one_core).filter(|_| uses_dla)),
    ];
    let rows: Vec<_> = rows.into_iter().filter_map(|(label, figures)| Some(row(label, figures?))).collect();
    let [label, latency, band, rate, energy] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    for [a, b, c, d, e] in rows {
        report.field("", format!("{a:label$}  {b:>latency$} {c:band$}  {d:>rate$}  {e:>energy$}"));
    }
    if uses_dla {
        report.field("slowest", slowest(estimate));
    }
}

/// Every layer's time, and the network on every board with the target's chip.
fn tabulate(report: &mut Report, placement: &dla::Report, estimate: &Estimate) -> Result<()> {
    let layer_row = |layer: &LayerTime| {
        let (time, share) = (two_digits(layer.latency_ms), share(layer.latency_ms, estimate));
        [layer.name.clone(), layer.device.to_string(), time, share, layer.limited_by.to_string()]
    };
    report.table(["layer", "device", ">estimated ms", ">share", "limited by"], estimate.layers.iter().map(layer_row));

    let board_row = |board: Board| {
        let Estimate { one_core, two_cores, gpu, .. } =
            placement.estimate(board.with_sparse_weights(estimate.board.sparse_weights))?;
        Ok([
            board.module.into(),
            board.power_mode.into(),
            two_digits(one_core.latency_ms),
            two_digits(one_core.pictures_per_second),
            two_cores.map_or("-".into(), |figures| two_digits(figures.pictures_per_second)),
            two_digits(one_core.energy_mj),
            two_digits(gpu.latency_ms),
            two_digits(gpu.energy_mj),
        ])
    };
    let rows = Board::all(placement.target.chip()).map(board_row).collect::<Result<Vec<_>>>()?;
    let headings = ["module", "mode", ">estimated ms", ">pictures/s", ">on 2 cores", ">mJ", ">GPU ms", ">GPU mJ"];
    report.table(headings, rows);
    report.line("");
    Ok(())
}

fn row(label: String, figures: Figures) -> [String; 5] {
    let [least, most] = figures.latency_band_ms.map(two_digits);
    [
        label,
        format!("{} ms", two_digits(figures.latency_ms)),
        format!("({least} to {most})"),
        format!("{} pictures/s", two_digits(figures.pictures_per_second)),
        format!("{} mJ/picture", two_digits(figures.energy_mj)),
    ]
}

fn slowest(estimate: &Estimate) -> String {
    let layers = estimate.layers.iter().map(|layer| (layer.latency_ms, format!("`{}`", layer.name)));
    let mut parts: Vec<_> = layers.chain([(estimate.submission_ms, "starting the DLA".into())]).collect();
    parts.sort_by(|a, b| b.0.total_cmp(&a.0));
    let named = parts.iter().take(FEW).map(|(time, name)| format!("{name} {}", share(*time, estimate)));
    named.collect::<Vec<_>>().join(", ")
}

fn share(milliseconds: f64, estimate: &Estimate) -> String {
    format!("{:.0}%", milliseconds / estimate.one_core.latency_ms * 100.0)
}
