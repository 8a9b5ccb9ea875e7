//! Steps that take any strides: element-wise work, reductions and products of computed matrices.

use std::cmp::Reverse;

use tenon_ir::{Binary, Reduction};
use tenon_runtime::{Loop, Step, Work, merged_loops};

use super::Launch;
use super::source::{Source, alignment, binary};

const THREADS: usize = 256;
/// Enough threads to hide the latency of memory on a large GPU.
const WANTED_THREADS: usize = 65_536;

fn count(loops: &[Loop]) -> usize {
    loops.iter().map(|level| level.extent).product()
}

pub(super) fn map<'a>(mut source: Source, step: &'a Step) -> Launch<'a> {
    let views = [&step.output, &step.inputs[0], &step.inputs[step.inputs.len() - 1]];
    let [out, mut a, mut b] = views.map(|view| view.strides.clone());
    // Two more operands count positions: along the axis of the runs, and along that of a gather.
    let (along_run, mut along_gather, mut gather_stride, mut table) =
        (vec![0; out.len()], vec![0; out.len()], 0, &[][..]);
    if let Work::Gather { axis, indices } = &step.work {
        (gather_stride, a[*axis], b[*axis], along_gather[*axis], table) = (a[*axis], 0, 0, 1, indices);
    }
    let mut loops =
        merged_loops(&step.output.shape, &step.output.memory_order(), &[&out, &a, &b, &along_run, &along_gather]);
    let inner = loops.pop_if(|inner| inner.strides[4] == 0).unwrap_or(Loop { extent: 1, strides: vec![0; 5] });
    let widest = 16 / views.map(|view| view.dtype.size()).into_iter().min().unwrap_or(1).max(2);
    let run = widest.min(inner.extent.next_power_of_two());

    for (operand, name) in ["OUT", "A", "B"].into_iter().enumerate() {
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
    runs.strides[3] = run as isize;
    loops.push(runs);
    if inner.strides[1].abs() > 1 {
        // In a transposition, a thread's run follows the output, and neighbouring threads follow the input.
        loops.sort_by_key(|level| Reverse(level.strides[1].unsigned_abs().wrapping_sub(1)));
    }
    source.locator("locate", &loops);
    source.ints([("THREADS", THREADS), ("SITES", count(&loops)), ("RUN", run), ("RUN_AXIS_EXTENT", inner.extent)]);
    source.ints([("GATHER_STRIDE", gather_stride)]);
    let combined = match step.work {
        Work::Binary(op) => format!("epilogue({}, 0.f)", binary(op)),
        // Without going through `f32`, which would round large integers.
        _ if step.epilogue.is_empty() => "x".into(),
        _ => "epilogue(x, 0.f)".into(),
    };
    source.define("COMBINE(x, y)", combined);
    Launch::new(source.finish(&[include_str!("../../kernels/map.cu")]), count(&loops).div_ceil(THREADS), THREADS)
        .with_constants(move || table.iter().flat_map(|&index| (index as u32).to_le_bytes()).collect())
}

/// `kind` is `None` for softmax.
pub(super) fn reduce<'a>(
    mut source: Source,
    step: &Step,
    kind: Option<Reduction>,
    is_reduced: impl Fn(usize) -> bool,
) -> Launch<'a> {
    let (input, output) = (&step.inputs[0], &step.output);
    let (reduced, kept): (Vec<_>, Vec<_>) = input.memory_order().into_iter().partition(|&axis| is_reduced(axis));
    let [terms, results] =
        [reduced, kept].map(|axes| merged_loops(&input.shape, &axes, &[&output.strides, &input.strides]));
    let interleave = results.last().is_some_and(|inner| inner.strides[1] == 1);
    let wanted = if interleave { (WANTED_THREADS / count(&results)).min(THREADS / 8) } else { THREADS };
    let team = wanted.min(count(&terms).div_ceil(4)).next_power_of_two();

    source.locator("locate_term", &terms);
    source.locator("locate_result", &results);
    source.ints([("THREADS", THREADS), ("TEAM", team), ("TERMS", count(&terms)), ("RESULTS", count(&results))]);
    source.flag("TEAMS_INTERLEAVE", interleave);
    source.flag("SOFTMAX", kind.is_none());
    source.flag("MEAN", kind == Some(Reduction::Mean));
    let (op, identity) = match kind {
        Some(Reduction::Sum | Reduction::Mean) => (Binary::Add, "0.f"),
        Some(Reduction::Max) | None => (Binary::Max, "-INFINITE"),
        Some(Reduction::Product) => (Binary::Mul, "1.f"),
        Some(Reduction::Min) => (Binary::Min, "INFINITE"),
    };
    source.define("COMBINE(x, y)", binary(op));
    source.define("IDENTITY", identity);
    Launch::new(
        source.finish(&[include_str!("../../kernels/reduce.cu")]),
        count(&results).div_ceil(THREADS / team),
        THREADS,
    )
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
