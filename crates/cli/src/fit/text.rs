//! The outcome of a fit as text, with repeats grouped so that a large network reads in one screen.

use std::path::{Path, PathBuf};

use tenon::Port;
use tenon::dla::{BASIS, Change, Cure, Fit, Part, Placement, Precision, Rewrite};
use tenon_ir::{count, some_names};
use tenon_report::words::{command, large};

use crate::check::page::group;
use crate::describe::{self, Report, two_digits};

/// How many names or messages stand for the rest.
const FEW: usize = 3;

pub fn describe(report: &mut Report, fit: &Fit, paths: &[PathBuf], may_split: bool, in_full: bool) {
    let shown = if in_full { usize::MAX } else { FEW };
    report.field("target", format!("{}, {}; {BASIS}", fit.target, fit.precision));
    // Where nothing is written, what stands in the way matters more than what does not.
    if in_full || !paths.is_empty() {
        list_rewrites(report, fit, in_full);
    }
    remaining(report, fit, shown);
    report.line("");
    if let Some(error) = fit.error {
        totals(report, fit, error);
        fit.parts.iter().zip(paths).for_each(|(it, path)| part(report, it, path, paths.len() > 1, shown));
    }
    verdict(report, fit, may_split);
}

pub fn list_rewrites(report: &mut Report, fit: &Fit, in_full: bool) {
    let shown = if in_full { usize::MAX } else { FEW };
    for same in group(fit.rewrites.iter().enumerate(), |&(index, it)| (&it.rules, &it.steps, in_full.then_some(index)))
    {
        rewrites(report, &Vec::from_iter(same.into_iter().map(|(_, rewrite)| rewrite)), shown);
    }
}

fn rewrites(report: &mut Report, same: &[&Rewrite], shown: usize) {
    let Rewrite { rules, steps, exact, samples, .. } = same[0];
    let label = if *exact { "rewrite" } else { "approximate" };
    let reason = if rules.is_empty() { String::new() } else { format!("[{}]", rules.join(", ")) };
    report.line("");
    report.line(&format!("{label}{reason}: {}", some_names(same.iter().flat_map(|it| &it.layers), shown)));
    report.line(&format!("  {}", steps.join("; ")));
    if *samples == 0 {
        return;
    }
    let sum = |figure: fn(&Rewrite) -> [f64; 2]| {
        let total = |side: usize| same.iter().map(|rewrite| figure(rewrite)[side]).sum();
        Change { before: total(0), after: total(1) }
    };
    let operations = sum(|it| [it.operations.before as f64, it.operations.after as f64]);
    let time = sum(|it| [it.estimated_ms.before, it.estimated_ms.after]);
    let mut cost = format!("  {} operations, an estimated {} ms", change(operations, large), change(time, two_digits));
    if !exact {
        cost += &format!("; off by {:.1e} on the reference", same.iter().map(|it| it.error).fold(0.0, f64::max));
    }
    report.line(&cost);
}

fn remaining(report: &mut Report, fit: &Fit, shown: usize) {
    let findings = fit.remaining.iter().flat_map(|layer| layer.findings.iter().map(|finding| (&layer.name, finding)));
    for same_rule in group(findings, |(_, finding)| (finding.rule, finding.cure)) {
        let finding = same_rule[0].1;
        let cure = match finding.cure {
            Cure::Approximate => "--approximate cures this, with other values",
            _ => "no rewrite cures this",
        };
        report.line("");
        report.line(&format!("remains[{}]: {cure}", finding.rule));
        let by_message = group(same_rule, |(_, finding)| &finding.message);
        for same in by_message.iter().take(shown) {
            report.line(&format!("  {}: {}", some_names(same.iter().map(|it| it.0), shown), same[0].1.message));
        }
        if let Some(others) = by_message.get(shown..).filter(|others| !others.is_empty()) {
            let names = some_names(others.iter().flatten().map(|it| it.0), shown);
            report.line(&format!("  also {names} (--all lists them)"));
        }
        if fit.parts.is_empty() && finding.cure == Cure::None {
            report.line(&format!("  help: {}", finding.fix));
        }
    }
}

fn totals(report: &mut Report, fit: &Fit, error: f64) {
    let operations = Change { before: fit.operations.before as f64, after: fit.operations.after as f64 };
    let growth = (operations.after - operations.before) / operations.before.max(1.0) * 100.0;
    report.field("operations", format!("{} ({growth:+.1}%)", change(operations, large)));
    if let Some(Change { before, after }) = fit.estimated_ms {
        report.field(
            "estimate",
            format!("{} ms a run; {} ms before, with GPU fallback", two_digits(after), two_digits(before)),
        );
    }
    let compared = |exact| fit.rewrites.iter().filter(|it| it.samples > 0 && it.exact == exact).count();
    let checked = if fit.fits { "the check passes" } else { "each DLA part passes the check" };
    let rewrites = match compared(true) {
        0 => String::new(),
        exact => format!("{} equal on the reference; ", count(exact, "rewrite")),
    };
    let outputs = match compared(false) {
        0 if error == 0.0 => "outputs identical on the CPU".into(),
        0 => format!("outputs equal on the CPU (error {error:.1e})"),
        _ => format!("outputs CHANGED by {error:.1e} on a seeded input"),
    };
    let gaps = match &fit.non_finite_tensors[..] {
        [] => String::new(),
        names => format!(", but NOT compared where the model's {} is not finite", some_names(names, FEW)),
    };
    report.field("proof", format!("{rewrites}{outputs}{gaps}; {checked}"));
}

fn part(report: &mut Report, part: &Part, path: &Path, is_one_of_several: bool, shown: usize) {
    let bytes = describe::bytes(path.metadata().map_or(0, |file| file.len() as usize));
    let saved = format!("{} ({bytes}), opset {}", path.display(), part.opset);
    if is_one_of_several {
        let names = |ports: &[Port]| some_names(ports.iter().map(|port| &port.name), shown);
        let place = if part.device == Placement::Dla { "the DLA" } else { "the GPU or CPU" };
        let layers = count(part.report.layers.len() - part.report.count(Placement::Folded), "layer");
        report.line("");
        report.field("saved", format!("{saved}: {layers} for {place}"));
        report.field("", format!("{} -> {}", names(&part.inputs), names(&part.outputs)));
    } else {
        report.field("saved", saved);
    }
    report.field("build", command(part.trtexec(path)));
    for reason in part.fallback_reasons().iter().take(shown) {
        report.field("", format!("--allowGPUFallback is there because {reason}"));
    }
    if part.device != Placement::Dla {
        return;
    }
    if part.report.target.since(11, 1) {
        report.field("", "first convert this FP32 file to FP16: no flag of this trtexec sets the precision");
    }
    if let Some((cache, scales)) = super::cache(part, path).zip(part.scales.as_ref()) {
        report.field("scales", format!("{}, for {}", cache.display(), count(scales.iter().len(), "tensor")));
    } else if part.report.precision == Precision::Int8 {
        report.field("", "calibrate this file, not the original: the rewrites add tensors");
    }
    if part.fallback_reasons().is_empty() && part.report.all_findings().any(|it| it.rule == "elementwise.constant") {
        report.field("", "if TensorRT names a constant, add --allowGPUFallback; no layer then runs on the GPU");
    }
}

fn verdict(report: &mut Report, fit: &Fit, may_split: bool) {
    let lists = [
        (
            "estimated",
            &fit.estimated_scales,
            "were added, with scales from their neighbours; `tenon calibrate` measures them",
        ),
        ("unscaled", &fit.unscaled_tensors, "have no scale; TensorRT runs their layers in FP16 unless it fuses them"),
    ];
    for (label, names, fate) in lists.into_iter().filter(|(_, names, _)| !names.is_empty()) {
        report.field(label, format!("{} {fate}", tenon_ir::list_names(names, "tensor")));
    }
    let remaining = count(fit.remaining.len(), "layer");
    if fit.fits {
        let verdict = if fit.rewrites.is_empty() { "fits, with no rewrite" } else { "fits" };
        let condition = if fit.target.since(11, 1) { ", once the file is converted to FP16" } else { "" };
        return report.field("verdict", format!("{verdict}{condition}"));
    }
    if fit.parts.is_empty() {
        let cured = fit.rewrites.iter().filter(|it| !it.rules.is_empty()).count();
        if cured > 0 {
            report.field("found", format!("{} for the other layers (--all lists them)", count(cured, "rewrite")));
        }
        report.field("verdict", format!("does not fit: {remaining} in the way; nothing was written"));
        if !may_split {
            report.field("help", "--split writes the rest for the DLA; --output NAME ends the network earlier");
        }
        return;
    }
    // Rounded down, so that 100% means all.
    let (share, parts) = ((fit.convolution_share * 1e3).floor() / 10.0, fit.parts.len());
    report.line("");
    report.field("verdict", format!("split in {parts}: the DLA has {share}% of the convolutions' multiply-adds"));
}

fn change(change: Change<f64>, spell: fn(f64) -> String) -> String {
    format!("{} -> {}", spell(change.before), spell(change.after))
}
