//! Fits the constants to rows of timings: a robust loss on logarithms, minimised one constant at a time.

use super::super::constants::Constants;
use super::timing::Row;

/// A constant's name and place, its guess, and the most that physics allows.
pub type Unknown = (&'static str, fn(&mut Constants) -> &mut f64, f64, f64);

macro_rules! unknowns {
    ($($name:ident: $guess:expr, at most $most:expr;)*) => {
        /// Where a fit starts, and what a constant stays at when no row bears on it.
        const GUESS: Constants = Constants { $($name: $guess),* };
        pub const UNKNOWNS: &[Unknown] = &[$((stringify!($name), |all| &mut all.$name, $guess, $most)),*];
    };
}

unknowns! {
    array_share: 1.0, at most 1.0;
    sparse_speedup: 2.0, at most 2.0;
    orin_int8_element_gain: 4.0, at most 64.0;
    orin_fp16_element_gain: 1.0, at most 64.0;
    port_bytes: 16.0, at most 64.0;
    dram_share: 0.5, at most 1.0;
    pass_cycles: 5000.0, at most 1e6;
    subgraph_seconds: 1e-4, at most 1e-2;
    first_release_slowdown: 1.0, at most 10.0;
    gpu_array_share: 0.5, at most 1.0;
    gpu_dram_share: 0.5, at most 1.0;
    gpu_kernel_seconds: 1e-5, at most 1e-3;
    host_watts: 1.0, at most 20.0;
    orin_core_watts_per_ghz: 2.0, at most 20.0;
    orin_gpu_watts_per_tops: 0.5, at most 2.0;
}

/// Errors well above this count by their size and not by its square, so that one odd report cannot steer the fit.
const KNEE: f64 = 0.1;
/// The pull of each guess, as a share of one family's.
const GUESS_WEIGHT: f64 = 0.02;

fn loss(ratio: f64) -> f64 {
    ratio.ln().hypot(KNEE)
}

/// The GPU first, then the DLA, then power: each stage needs the one before it, and is not bent to suit the next.
pub fn fit(rows: &[&Row]) -> Constants {
    let usable = |test: fn(&Row) -> bool| rows.iter().copied().filter(|row| !row.is_contended() && test(row)).collect();
    let mut constants = GUESS;
    let (is_power, is_gpu) = (|name: &str| name.contains("watts"), |name: &str| name.starts_with("gpu"));
    descend(&mut constants, is_gpu, usable(|row| !row.is_dla()), Row::time_ratio);
    descend(&mut constants, |name| !is_gpu(name) && !is_power(name), usable(Row::is_dla), Row::time_ratio);
    descend(&mut constants, is_power, usable(|row| row.watts.is_some()), |row, all| row.power_ratio(all).unwrap());
    constants
}

/// Each family has the same weight, however many rows it has.
fn descend(
    constants: &mut Constants,
    is_free: impl Fn(&str) -> bool,
    rows: Vec<&Row>,
    ratio: fn(&Row, &Constants) -> f64,
) {
    let free: Vec<_> = UNKNOWNS.iter().filter(|unknown| is_free(unknown.0)).collect();
    let weight = |row: &&Row| 1.0 / rows.iter().filter(|other| other.family() == row.family()).count() as f64;
    let weights: Vec<_> = rows.iter().map(weight).collect();
    let total = |mut trial: Constants| {
        let pull: f64 = free.iter().map(|(_, place, guess, _)| (*place(&mut trial) / guess).ln().powi(2)).sum();
        let errors = rows.iter().zip(&weights).map(|(row, weight)| weight * loss(ratio(row, &trial)));
        errors.sum::<f64>() + GUESS_WEIGHT * pull
    };
    let (mut least, mut step) = (total(*constants), 1.5f64);
    while step > 1.002 {
        let before = least;
        for (_, place, _, most) in &free {
            for factor in [step, 1.0 / step] {
                let mut trial = *constants;
                *place(&mut trial) = (*place(&mut trial) * factor).min(*most);
                let found = total(trial);
                if found < least - 1e-9 {
                    (*constants, least) = (trial, found);
                }
            }
        }
        if least == before {
            step = step.sqrt();
        }
    }
}
