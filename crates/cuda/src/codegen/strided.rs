//! Steps that take any strides: element-wise work, reductions and products of computed matrices.

use std::cmp::Reverse;

use tenon_ir::{Binary, Reduction};
use tenon_runtime::{Loop, Step, Work, merged_loops};

use super::Launch;
use super::source::{Source, alignment, binary, float, int_unary};

const THREADS: usize = 256;
/// Enough threads to hide the latency of memory on a large GPU.
const WANTED_THREADS: usize = 65_536;
/// The longest line that a warp's registers hold, with its scales and shifts.
const WARP_TERMS: usize = 1536;

fn count(loops: &[Loop]) -> usize {
    loops.iter().map(|level| level.extent).product()
}

pub(super) fn map<'a>(mut source: Source, step: &Step) -> Launch<'a> {
    let [a, b, c, out] = super::arguments(step);
    let views = [out, a, b, c];
    let mut strides = views.map(|view| view.strides.clone()).to_vec();
    let (is_gather, mut gather_stride) = (matches!(step.work, Work::Gather { .. }), 0);
    if let Work::Gather { axis } = step.work {
        let [of_data, of_indices] = step.gather_strides(axis);
        (strides[1], strides[2], strides[3], gather_stride) =
            (of_data, of_indices.clone(), of_indices, a.strides[axis]);
        source.define("GATHERED(index)", format_args!("wrapped<{}>(index) * {gather_stride}", a.shape[axis]));
    } else {
        source.define("GATHERED(index)", 0);
    }
    // One more operand counts positions along the axis of the runs.
    strides.push(vec![0; out.shape.len()]);
    let mut loops =
        merged_loops(&out.shape, &out.memory_order(), &strides.iter().map(Vec::as_slice).collect::<Vec<_>>());
    let inner =
        loops.pop_if(|inner| !is_gather || inner.strides[2] == 0).unwrap_or(Loop { extent: 1, strides: vec![0; 5] });
    let widest = 16 / views.map(|view| view.dtype.size()).into_iter().min().unwrap_or(1).max(2);
    let run = widest.min(inner.extent.next_power_of_two());

    for (operand, name) in ["OUT", "A", "B", "C"].into_iter().enumerate() {
        let starts =
            loops.iter().map(|level| level.strides[operand]).chain([views[operand].offset as isize, gather_stride]);
        source.ints([
            (format!("{name}_STRIDE"), inner.strides[operand]),
            (format!("{name}_ALIGN"), alignment(starts).min(run) as isize),
        ]);
    }
    let mut runs = Loop {
        extent: inner.extent.div_ceil(run),
        strides: inner.strides.iter().map(|stride| stride * run as isize).collect(),
    };
    runs.strides[4] = run as isize;
    loops.push(runs);
    if inner.strides[1].abs() > 1 {
        // In a transposition, a thread's run follows the output, and neighbouring threads follow the input.
        loops.sort_by_key(|level| Reverse(level.strides[1].unsigned_abs().wrapping_sub(1)));
    }
    source.locator("locate", &loops);
    source.ints([("THREADS", THREADS), ("SITES", count(&loops)), ("RUN", run), ("RUN_AXIS_EXTENT", inner.extent)]);
    let combined = match (&step.work, step.epilogue.after) {
        (Work::Binary(op), Some(_)) => format!("epilogue({}, 0.f)", binary(*op)),
        (Work::Binary(op), None) => binary(*op).into(),
        (Work::Select, _) => "x ? y : z".into(),
        (_, None) => "x".into(),
        (_, Some(op)) if !out.dtype.is_float() && out.grid.is_none() => int_unary(op, out.dtype),
        (_, Some(_)) => "epilogue(x, 0.f)".into(),
    };
    source.define("COMBINE(x, y, z)", format_args!("({combined})"));
    Launch::new(source.finish(&[include_str!("../../kernels/map.cu")]), count(&loops).div_ceil(THREADS), THREADS)
}

pub(super) fn reduce<'a>(mut source: Source, step: &Step) -> Launch<'a> {
    let (input, output) = (&step.inputs[0], &step.output);
    let (reduced, kept): (Vec<_>, Vec<_>) = input.memory_order().into_iter().partition(|&axis| step.reduces(axis));
    let strides: Vec<_> = [output].into_iter().chain(&step.inputs).map(|view| &view.strides[..]).collect();
    let [terms, results] = [reduced, kept].map(|axes| merged_loops(&input.shape, &axes, &strides));
    let interleave = results.last().is_some_and(|inner| inner.strides[1] == 1);
    let wanted = if interleave { (WANTED_THREADS / count(&results)).min(THREADS / 8) } else { THREADS };
    let team = wanted.min(count(&terms).div_ceil(4)).next_power_of_two();

    source.locator("locate_term", &terms);
    source.locator("locate_result", &results);
    source.ints([("THREADS", THREADS), ("TEAM", team), ("TERMS", count(&terms)), ("RESULTS", count(&results))]);
    source.flag("TEAMS_INTERLEAVE", interleave);
    source.flag("SCALED", step.inputs.len() > 1);
    let mut op = Binary::Add;
    if let Work::Reduce(kind) = step.work {
        op = kind.operator();
        source.flag("MEAN", kind == Reduction::Mean);
        // A term that is counted twice changes no extreme, whatever its type.
        source.define(
            "IDENTITY",
            match op {
                Binary::Add => "0",
                Binary::Mul => "1",
                _ => "term(0)",
            },
        );
    } else if let Work::Normalize { epsilon, centre, .. } = step.work {
        source.flag("CENTRE", centre);
        source.define("EPSILON", float(epsilon));
    }
    source.define("COMBINE(x, y)", binary(op));

    Launch::new(
        source.finish(&[include_str!("../../kernels/reduce.cu")]),
        count(&results).div_ceil(THREADS / team),
        THREADS,
    )
}

/// Whether a normalisation suits `normalize.cu`.
pub(super) fn fits_warp(step: &Step, axis: usize) -> bool {
    step.inputs.len() > 1 && step.inputs[0].is_contiguous_along(axis) && step.output.shape[axis] <= WARP_TERMS
}

pub(super) fn normalize_in_warps<'a>(
    mut source: Source,
    step: &Step,
    axis: usize,
    epsilon: f32,
    centre: bool,
) -> Launch<'a> {
    const WARPS: usize = 2;
    let [a, b, c, out] = super::arguments(step);
    let (views, others): (_, Vec<_>) =
        ([out, a, b, c], a.memory_order().into_iter().filter(|&own| own != axis).collect());
    let lines = merged_loops(&a.shape, &others, &views.map(|view| &view.strides[..]));
    for (operand, name) in ["OUT", "A", "B", "C"].into_iter().enumerate() {
        let starts = lines.iter().map(|level| level.strides[operand]).chain([views[operand].offset as isize, 8]);
        source.ints([
            (format!("{name}_STRIDE"), views[operand].strides[axis]),
            (format!("{name}_ALIGN"), alignment(starts) as isize),
        ]);
    }
    source.locator("locate", &lines);
    source.ints([("THREADS", 32 * WARPS), ("LINES", count(&lines)), ("TERMS", a.shape[axis])]);
    source.flag("CENTRE", centre);
    source.define("EPSILON", float(epsilon));
    Launch::new(source.finish(&[include_str!("../../kernels/normalize.cu")]), count(&lines).div_ceil(WARPS), 32 * WARPS)
}

pub(super) fn matmul<'a>(mut source: Source, step: &Step) -> Launch<'a> {
    const TILE: usize = 64;
    let (views, shape) = ([&step.output, &step.inputs[0], &step.inputs[1]], &step.output.shape);
    let (row, column) = (shape.len() - 2, shape.len() - 1);
    let batch = merged_loops(shape, &(0..row).collect::<Vec<_>>(), &views.map(|view| &view.strides[..]));
    source.locator("locate", &batch);
    source.ints([("THREADS", THREADS), ("M", shape[row]), ("N", shape[column]), ("K", step.inputs[0].shape[column])]);
    for (name, view) in ["OUT", "A", "B"].into_iter().zip(views) {
        source.ints([(format!("{name}_ROW"), view.strides[row]), (format!("{name}_COLUMN"), view.strides[column])]);
    }
    let blocks = count(&batch) * shape[row].div_ceil(TILE) * shape[column].div_ceil(TILE);
    Launch::new(source.finish(&[include_str!("../../kernels/matmul.cu")]), blocks, THREADS)
}
