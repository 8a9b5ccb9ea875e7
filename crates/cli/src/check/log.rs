//! A board's log beside the prediction, as text.

use tenon::dla::{self, LogReport, Placement};

use super::text::{count, group, some_names};
use crate::describe::Report;

const FEW_NAMES: usize = 3;
const FEW_EXPLANATIONS: usize = 12;

pub fn describe(report: &mut Report, board: &LogReport, placement: &dla::Report, in_full: bool) {
    let (names, explanations) = if in_full { (usize::MAX, usize::MAX) } else { (FEW_NAMES, FEW_EXPLANATIONS) };
    let on = |device| board.layers.iter().filter(|layer| layer.board == device).count();
    let subgraphs = board.dla_subgraphs.map(|number| format!(" in {}", count(number, "subgraph"))).unwrap_or_default();
    let outcome = if board.build_failed { "refused; the build failed" } else { "on the GPU" };
    report.line("");
    report.field(
        "board",
        format!("the log shows {} on the DLA{subgraphs}, {} {outcome}", on(Placement::Dla), on(Placement::Gpu)),
    );
    board.notices.iter().for_each(|notice| report.field("note", notice));

    let mut alike = group(&board.lines, |&line| (&line.explanation, in_full.then_some(line.line)));
    alike.sort_by_key(|lines| lines[0].kind != dla::LineKind::Fatal && !in_full);
    for lines in alike.iter().take(explanations) {
        let more = if lines.len() > 1 { format!(" (and {} like it)", lines.len() - 1) } else { String::new() };
        report.field(&format!("line {}", lines[0].line), format!("{}{more}", lines[0].text));
        let layers = group(lines.iter().flat_map(|line| &line.layers), |&name| name);
        match some_names(layers.iter().map(|same| same[0]), names) {
            layers if layers.is_empty() => report.field("", &lines[0].explanation),
            layers => report.field("", format!("{layers}: {}", lines[0].explanation)),
        }
    }
    if alike.len() > explanations {
        let rest = alike[explanations..].iter().map(Vec::len).sum();
        report.field("", format!("{} not shown (--all lists them)", count(rest, "line")));
    }
    disagreements(report, board, placement, names);
}

fn disagreements(report: &mut Report, board: &LogReport, placement: &dla::Report, shown: usize) {
    let of_layers = group(&board.disagreements, |layer| layer.board).into_iter().map(|layers| {
        let names = some_names(layers.iter().map(|layer| &layer.name), shown);
        format!("{names}: predicted {}, but the board has {}", layers[0].predicted, layers[0].board)
    });
    let mut differences: Vec<_> = of_layers.collect();
    if let Some(seen) = board.dla_subgraphs.filter(|&seen| seen != placement.dla_subgraphs) {
        differences.push(format!("predicted {}, but the board has {seen}", count(placement.dla_subgraphs, "subgraph")));
    }
    if board.build_failed && placement.fits {
        differences.push("predicted to fit, but the build failed".into());
    }
    differences.iter().for_each(|difference| report.field("disagrees", difference));
    if differences.is_empty() && !board.layers.is_empty() {
        report.field("agrees", format!("on the {} that the log places", count(board.layers.len(), "layer")));
    }
}
