//! Steps that work through a line in order: running sums, scatters, sorting and suppression.

use tenon_runtime::{Step, Work, merged_loops};

use super::Launch;
use super::source::{Source, binary, float};

const ORDER: &str = include_str!("../../kernels/order.cu");
const SERIAL: &str = include_str!("../../kernels/serial.cu");
const SORT: &str = include_str!("../../kernels/sort.cu");
/// Up to this many comparisons, one thread sorts a line sooner than a block could.
const SHORT_SORT: usize = 1024;

pub(super) fn launch<'a>(mut source: Source, step: &Step, axis: usize) -> Launch<'a> {
    let views = [&step.output, &step.inputs[0], &step.inputs[step.inputs.len() - 1]];
    let others: Vec<_> = views[0].memory_order().into_iter().filter(|&other| other != axis).collect();
    let loops = merged_loops(&step.output.shape, &others, &views.map(|view| &view.strides[..]));
    let (lines, extent, count) =
        (loops.iter().map(|level| level.extent).product::<usize>(), views[1].shape[axis], views[0].shape[axis]);
    source.locator("locate", &loops);
    source.ints([("LINES", lines), ("EXTENT", extent), ("COUNT", count)]);
    source.ints(["OUT_STEP", "A_STEP", "B_STEP"].into_iter().zip(views.map(|view| view.strides[axis])));
    source.flag("DESCENDING", !matches!(step.work, Work::ArgSort { descending: false, .. }));
    let block_per_line = match step.work {
        Work::Scatter(combine) => {
            source.define("SCATTER", 1);
            source.define("COMBINE(x, y)", combine.map_or("y", binary));
            false
        }
        Work::ArgSort { .. } => {
            source.define("SORT", 1);
            source.define("QUALIFIES(x)", true);
            extent * count > SHORT_SORT
        }
        Work::Suppress(rule) => {
            source.define("QUALIFIES(x)", format_args!("(x > {})", float(rule.min_score)));
            source.define("MAX_OVERLAP", float(rule.max_overlap));
            source.ints([("CANDIDATES", rule.candidates.min(extent) as isize), ("CORNER_STEP", views[2].strides[3])]);
            true
        }
        _ => {
            source.define("Total", if step.output.dtype.is_float() { "f64" } else { "u64" });
            false
        }
    };
    let threads = if block_per_line { (extent / 2).next_power_of_two().clamp(32, 1024) } else { 128 };
    source.ints([("THREADS", threads)]);
    let (kernel, blocks) = if block_per_line { (SORT, lines) } else { (SERIAL, lines.div_ceil(threads)) };
    Launch::new(source.finish(&[ORDER, kernel]), blocks, threads)
}
