//! A board's log beside the prediction, as text.

use std::path::Path;

use tenon::dla::{self, LineKind, LogReport, Placement};
use tenon::{Network, Result};
use tenon_ir::{count, file, some_names};

use super::page::{Page, group};
use crate::bundle::Returned;
use crate::describe::Report;

const FEW_NAMES: usize = 3;
const FEW_EXPLANATIONS: usize = 8;
/// Two lines hold this much.
const QUOTED_CHARACTERS: usize = 180;

/// `path` is a log, or a bundle that holds one.
pub fn read(path: &Path, network: &Network, placement: &dla::Report) -> Result<LogReport> {
    let compare = |log: &Path| network.compare_log(placement, &read_text(log)?).map_err(|error| error.file(log));
    if !path.is_dir() {
        return compare(path);
    }
    let bundle = Returned::open(path)?;
    let mut board = compare(&bundle.log_for(network)?)?;
    // The script knows that no engine came of it, even if trtexec was killed before it could say so.
    if let Some(failure) = bundle.build_failure().filter(|_| !board.build_failed) {
        (board.build_failed, board.agrees) = (true, board.agrees.filter(|agrees| !agrees));
        board.notices.push(failure);
    }
    Ok(board)
}

/// A console leaves colours in a log, and a web page no-break spaces. Stray bytes spoil only the lines that they are in.
fn read_text(path: &Path) -> Result<String> {
    let bytes = file::read(path).map_err(|error| error.help("check the file's path and permissions"))?;
    Ok(anstream::adapter::strip_str(&encoding_rs::UTF_8.decode(&bytes).0).to_string().replace('\u{a0}', " "))
}

pub fn describe(report: &mut Report, board: &LogReport, placement: &dla::Report, in_full: bool) {
    let (names, explanations) = if in_full { (usize::MAX, usize::MAX) } else { (FEW_NAMES, FEW_EXPLANATIONS) };
    let mut page = Page::default();
    page.gap();
    page.field("board", summary(board));
    board.notices.iter().for_each(|notice| page.field("note", notice));

    let mut alike = group(&board.lines, |&line| (&line.explanation, in_full.then_some(line.line)));
    if !in_full {
        alike.sort_by_key(|lines| (lines[0].kind != LineKind::Fatal, lines[0].kind == LineKind::Info));
    }
    for lines in alike.iter().take(explanations) {
        let more = if lines.len() > 1 { format!(" (and {} like it)", lines.len() - 1) } else { String::new() };
        let text = match lines[0].text.char_indices().nth(QUOTED_CHARACTERS).filter(|_| !in_full) {
            Some((end, _)) => format!("{} ...", &lines[0].text[..end]),
            None => lines[0].text.clone(),
        };
        page.field(&format!("line {}", lines[0].line), format!("{}{more}", text.replace('\t', " ")));
        let layers = group(lines.iter().flat_map(|line| &line.layers), |&name| name);
        match some_names(layers.iter().map(|same| same[0]), names) {
            layers if layers.is_empty() => page.field("  means", &lines[0].explanation),
            layers => page.field("  means", format!("{layers}: {}", lines[0].explanation)),
        }
    }
    if alike.len() > explanations {
        let rest = alike[explanations..].iter().map(Vec::len).sum();
        page.field("", format!("{} not shown; --all lists them", count(rest, "line")));
    }
    disagreements(&mut page, board, placement, names);
    page.add_to(report);
}

fn summary(board: &LogReport) -> String {
    let on = |device| board.layers.iter().filter(|layer| layer.board == device).count();
    let subgraphs = board.dla_subgraphs.map(|number| format!(" in {}", count(number, "subgraph"))).unwrap_or_default();
    match (board.build_failed, on(Placement::Dla), on(Placement::Gpu)) {
        (true, _, 0) => "the build failed".into(),
        (true, _, refused) => format!("the build failed, with {} refused", count(refused, "layer")),
        (false, 0, 0) => "the log places none of the model's layers".into(),
        (false, 0, on_gpu) if subgraphs.is_empty() => format!("the log shows {} on the GPU", count(on_gpu, "layer")),
        (false, on_dla, on_gpu) => format!("the log shows {on_dla} on the DLA{subgraphs}, {on_gpu} on the GPU"),
    }
}

fn disagreements(page: &mut Page, board: &LogReport, placement: &dla::Report, shown: usize) {
    for layers in group(&board.disagreements, |layer| layer.board) {
        let (names, first) = (some_names(layers.iter().map(|layer| &layer.name), shown), layers[0]);
        page.field("disagrees", format!("{names}: predicted {}, but the board has {}", first.predicted, first.board));
    }
    if let Some(seen) = board.dla_subgraphs.filter(|&seen| seen != placement.dla_subgraphs) {
        let predicted = count(placement.dla_subgraphs, "subgraph");
        page.field("disagrees", format!("predicted {predicted}, but the board has {seen}"));
    }
    if board.build_failed && placement.fits {
        page.field("disagrees", "predicted to fit, but the build failed");
    }
    if board.agrees == Some(true) {
        page.field("agrees", format!("on the {} that the log places", count(board.layers.len(), "layer")));
    }
}
