//! The estimates against published measurements. Run with `--nocapture` for the figures of the manual.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use super::super::constants::{Constants, FITTED};
use super::super::{NARROW_BAND, WIDE_BAND};
use super::fitting::{UNKNOWNS, fit};
use super::networks::Network;
use super::published;
use super::timing::{Row, Unit};

static ROWS: LazyLock<Vec<Row>> = LazyLock::new(published::measurements);

/// Each row, with constants that were fitted without any row of its family.
static HELD_OUT: LazyLock<Vec<(&Row, Constants)>> = LazyLock::new(|| {
    let without = |family| {
        let (own, others): (Vec<_>, Vec<_>) = ROWS.iter().partition(|row| row.family() == family);
        let constants = fit(&others);
        own.into_iter().map(move |row| (row, constants))
    };
    families().into_iter().flat_map(without).collect()
});

fn families() -> BTreeSet<&'static str> {
    ROWS.iter().map(Row::family).collect()
}

fn time_ratios(is_wanted: impl Fn(&Row) -> bool) -> Vec<f64> {
    HELD_OUT.iter().filter(|(row, _)| is_wanted(row)).map(|(row, constants)| row.time_ratio(constants)).collect()
}

/// Prints the errors of some ratios of estimated to measured, and returns their median.
fn median_error(label: &str, ratios: impl IntoIterator<Item = f64>) -> f64 {
    let mut errors: Vec<_> = ratios.into_iter().map(|ratio| (ratio - 1.0).abs()).collect();
    errors.sort_by(f64::total_cmp);
    let count = errors.len();
    let median = errors[count / 2].midpoint(errors[(count - 1) / 2]);
    println!("| {label} | {count} | {:.0}% | {:.0}% |", median * 100.0, errors[count - 1] * 100.0);
    median
}

#[test]
fn networks_left_out_of_the_fit_have_a_median_error_of_at_most_30_percent() {
    let of_family = |family| 1.0 + median_error(family, time_ratios(|row| row.is_dla() && row.family() == family));
    let by_family: Vec<_> = families().into_iter().map(of_family).collect();
    let error = median_error("all on the DLA", time_ratios(Row::is_dla));
    assert!(error <= 0.3);
    let claim = format!("the median error is {:.0}%", error * 100.0);
    assert!(include_str!("../../../../../docs/estimates.md").contains(&claim), "the manual must say that {claim}");
    // Half of the rows are from one source, which must not carry the result alone.
    assert!(median_error("each family as one row", by_family) <= 0.3);
    assert!(median_error("all on the GPU", time_ratios(|row| !row.is_dla())) <= 0.3);
}

#[test]
fn their_power_and_energy_are_near() {
    let power = |(row, constants): &(&Row, _)| row.power_ratio(constants);
    assert!(median_error("power", HELD_OUT.iter().filter_map(power)) <= 0.3);
    let energy = |(row, constants): &(&Row, _)| Some(row.power_ratio(constants)? * row.time_ratio(constants));
    assert!(median_error("energy", HELD_OUT.iter().filter_map(energy)) <= 0.5);
}

#[test]
fn each_band_holds_four_fifths_of_them() {
    for band in [NARROW_BAND, WIDE_BAND] {
        let ratios = time_ratios(|row| !row.is_contended() && row.band() == band);
        let inside = ratios.iter().filter(|ratio| (1.0 / band..=band).contains(ratio)).count();
        println!("the band of {band} holds {inside} of {} rows", ratios.len());
        assert!(inside > 0 && inside * 5 >= ratios.len() * 4);
    }
}

#[test]
fn shipped_constants_are_the_fit() {
    let (mut fitted, mut shipped) = (fit(&ROWS.iter().collect::<Vec<_>>()), FITTED);
    let lines: Vec<_> =
        UNKNOWNS.iter().map(|(name, place, ..)| format!("{name}: {:.2e},", place(&mut fitted))).collect();
    for (name, place, ..) in UNKNOWNS {
        let drift = (*place(&mut shipped) / *place(&mut fitted) - 1.0).abs();
        assert!(drift < 0.02, "`{name}` has drifted; the fit gives\n{}", lines.join("\n"));
    }
}

/// Xavier has too few measurements to be judged by them alone, and whole networks say little about one layer.
#[test]
fn timings_that_are_in_no_fit_lie_in_the_wide_band() {
    let sets = [
        ("Xavier's DLA", published::expected_of_xavier(Unit::Both)),
        ("Xavier's GPU", published::expected_of_xavier(Unit::Gpu)),
        ("single convolutions", published::single_convolutions()),
    ];
    for (label, rows) in sets {
        let ratios: Vec<_> = rows.iter().map(|row| row.time_ratio(&FITTED)).collect();
        median_error(label, ratios.iter().copied());
        let inside = ratios.iter().filter(|ratio| (1.0 / WIDE_BAND..=WIDE_BAND).contains(ratio)).count();
        println!("the wide band holds {inside} of {ratios:.2?}");
        assert!(inside * 5 >= ratios.len() * 4, "{label}: {ratios:.2?}");
    }
}

#[test]
fn the_networks_are_those_that_were_timed() {
    let known_giga_multiply_adds = [
        (Network::ResNet18, 1.81),
        (Network::ResNet50, 4.09),
        (Network::ResNet34Backbone, 71.7),
        (Network::SsdResNet34, 216.0),
        (Network::GoogLeNet, 1.58),
        (Network::SsdMobileNetV1, 1.24),
        (Network::YoloV5s, 9.1),
    ];
    for (network, known) in known_giga_multiply_adds {
        let row = ROWS.iter().find(|row| row.run.network == network && row.is_dla()).unwrap();
        let counted: f64 = row.schedule.passes.iter().map(|pass| pass.work.multiply_adds).sum();
        assert!((counted / row.run.input[0] as f64 / 1e9 / known - 1.0).abs() < 0.02, "{network:?}: {counted}");
    }
    let reported_subgraphs = [
        (Network::ResNet50, Unit::Both, 2),
        (Network::ResNet18, Unit::BothWithGpuAdds, 9),
        (Network::ResNet18, Unit::BothWithQuantizeLayers, 16),
    ];
    for (network, unit, reported) in reported_subgraphs {
        let row = ROWS.iter().find(|row| (row.run.network, row.run.unit) == (network, unit)).unwrap();
        assert_eq!(row.schedule.subgraphs, reported, "{network:?}");
    }
}
