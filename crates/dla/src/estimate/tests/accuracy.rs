//! The estimates against published measurements. Run with `--nocapture` for the figures of the manual.

use std::collections::BTreeSet;

use super::super::band;
use super::super::constants::{Constants, FITTED};
use super::fitting::{UNKNOWNS, fit};
use super::timings::{self, Row};

fn trusted_rows() -> Option<Vec<Row>> {
    timings::rows(|fields| fields["grade"] != "C")
}

/// Each row, with constants that were fitted without any row of its family.
fn held_out(rows: &[Row]) -> Vec<(&Row, Constants)> {
    let families: BTreeSet<_> = rows.iter().map(|row| &row.family).collect();
    let without = |family: &String| {
        let (own, others): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.family == *family);
        let constants = fit(&others);
        own.into_iter().map(move |row| (row, constants))
    };
    families.into_iter().flat_map(without).collect()
}

/// Prints the errors of some ratios of estimated to measured, and returns their median.
fn median_error(label: &str, ratios: impl IntoIterator<Item = f64>) -> f64 {
    let mut errors: Vec<_> = ratios.into_iter().map(|ratio| (ratio - 1.0).abs()).collect();
    errors.sort_by(f64::total_cmp);
    let count = errors.len();
    let median = errors[count / 2].midpoint(errors[(count - 1) / 2]);
    println!("{label}: {count} rows, median error {:.0}%, worst {:.0}%", median * 100.0, errors[count - 1] * 100.0);
    median
}

#[test]
fn networks_left_out_of_the_fit_are_estimated_well() {
    let Some(rows) = trusted_rows() else { return };
    let held_out = held_out(&rows);
    let ratios = |is_wanted: &dyn Fn(&Row) -> bool| -> Vec<f64> {
        held_out.iter().filter(|(row, _)| is_wanted(row)).map(|(row, constants)| row.time_ratio(constants)).collect()
    };
    for (row, constants) in &held_out {
        println!("row {} ({}): estimated / measured {:.2}", row.id, row.family, row.time_ratio(constants));
    }
    let families: BTreeSet<_> = rows.iter().map(|row| row.family.as_str()).collect();
    for required in ["resnet50", "resnet18", "resnet34-backbone", "googlenet", "ssd-mobilenet-v1", "yolov5s"] {
        assert!(families.contains(required), "{required}");
    }
    let of_family = |family| 1.0 + median_error(family, ratios(&|row| row.is_dla && row.family == family));
    let by_family: Vec<_> = families.into_iter().map(of_family).collect();

    assert!(median_error("DLA", ratios(&|row| row.is_dla)) <= 0.3);
    assert!(median_error("DLA, each family as one row", by_family) <= 0.3);
    assert!(median_error("GPU", ratios(&|row| !row.is_dla)) <= 0.3);
    let calm = held_out.iter().filter(|(row, _)| !row.is_contended);
    assert!(median_error("power", calm.clone().filter_map(|(row, constants)| row.power_ratio(constants))) <= 0.3);
    let energy = |(row, constants): &(&Row, _)| Some(row.power_ratio(constants)? * row.time_ratio(constants));
    assert!(median_error("energy", calm.filter_map(energy)) <= 0.5);

    for factor in [super::super::NARROW_BAND, super::super::WIDE_BAND] {
        let ratios = ratios(&|row| !row.is_contended && band(&row.board, &row.schedule) == factor);
        let inside = ratios.iter().filter(|ratio| (1.0 / factor..=factor).contains(ratio)).count();
        println!("the band of {factor} holds {inside} of {} rows", ratios.len());
        assert!(inside * 10 >= ratios.len() * 8);
    }
}

#[test]
fn shipped_constants_are_the_fit() {
    let Some(rows) = trusted_rows() else { return };
    let (mut fitted, mut shipped) = (fit(&rows.iter().collect::<Vec<_>>()), FITTED);
    let lines: Vec<_> = UNKNOWNS.iter().map(|(name, place, ..)| format!("{name}: {:.2e},", place(&mut fitted))).collect();
    for (name, place, ..) in UNKNOWNS {
        let drift = (*place(&mut shipped) / *place(&mut fitted) - 1.0).abs();
        assert!(drift < 0.02, "`{name}` has drifted; the fit gives\n{}", lines.join("\n"));
    }
}

/// These are in no fit. Xavier has too few measurements to be judged by them alone.
#[test]
fn the_rates_that_nvidia_expects_of_agx_xavier_lie_in_the_band() {
    let rows = timings::rows(|it| it["source"].starts_with("MLP") && it["device"] == "agx-xavier" && it["unit"] == "dla");
    let Some(rows) = rows else { return };
    median_error("Xavier's expected rates", rows.iter().map(|row| row.time_ratio(&FITTED)));
    for row in &rows {
        let (ratio, factor) = (row.time_ratio(&FITTED), band(&row.board, &row.schedule));
        println!("{} {ratio}", row.id);
        assert!((1.0 / factor..=factor).contains(&ratio), "row {}: {ratio}", row.id);
    }
}
