//! Sorting and non-maximum suppression, one line per task, in that line's part of the step's workspace.

use tenon_ir::{Scalar, Suppress};
use tenon_runtime::{Plan, Step, Work};

use super::grid::Axis;
use super::typed::Array;
use super::{Kernel, Memory};

/// A key that orders as the element should, then its position, which breaks ties.
type Entry = [u64; 2];

pub(super) struct Sort {
    /// Operands are the output, the sorted values, and the boxes if there are any.
    lines: Vec<Axis>,
    arrays: [Array; 3],
    /// Along a line, for each operand.
    steps: [isize; 3],
    corner_step: isize,
    workspace: Array,
    extent: usize,
    count: usize,
    descending: bool,
    is_signed: bool,
    rule: Option<Suppress>,
}

impl Sort {
    pub fn new(plan: &Plan, step: &Step) -> Self {
        let (axis, descending, rule) = match step.work {
            Work::ArgSort { axis, descending } => (axis, descending, None),
            Work::Suppress(rule) => (2, true, Some(rule)),
            _ => unreachable!("only these steps sort"),
        };
        let views = [&step.output, &step.inputs[0], &step.inputs[step.inputs.len() - 1]];
        let others: Vec<_> = (0..step.output.shape.len()).filter(|&other| other != axis).collect();
        Self {
            lines: Axis::merge(&step.output.shape, &others, &views.map(|view| &view.strides[..])),
            arrays: views.map(|view| Array::new(plan, view)),
            steps: views.map(|view| view.strides[axis]),
            corner_step: views[2].strides.get(3).copied().unwrap_or(0),
            workspace: Array::new(plan, step.workspace.as_ref().expect("the planner gives these steps a workspace")),
            extent: views[1].shape[axis],
            count: step.output.shape[axis],
            descending,
            is_signed: views[1].dtype != tenon_ir::DType::U64,
            rule,
        }
    }

    fn key(&self, value: Scalar) -> u64 {
        let rising = match value {
            Scalar::Int(x) => x as u64 ^ (u64::from(self.is_signed) << 63),
            Scalar::Float(x) if x.is_nan() => u64::MAX,
            Scalar::Float(x) if x < 0.0 => !x.to_bits(),
            Scalar::Float(x) => x.to_bits() | (1 << 63),
        };
        if self.descending { !rising } else { rising }
    }
}

fn overlaps(a: [f32; 4], b: [f32; 4], limit: f32) -> bool {
    let area = |r: [f32; 4]| (r[2] - r[0]) * (r[3] - r[1]);
    let shared = (a[2].min(b[2]) - a[0].max(b[0])).max(0.0) * (a[3].min(b[3]) - a[1].max(b[1])).max(0.0);
    (if shared > 0.0 { shared / (area(a) + area(b) - shared) } else { 0.0 }) > limit
}

impl Kernel for Sort {
    fn tasks(&self) -> usize {
        Axis::count(&self.lines)
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let (at, [output, values, boxes]) = (Axis::offsets(&self.lines, task), self.arrays);
        let along = |operand: usize, position: usize| at[operand] + position as isize * self.steps[operand];
        // SAFETY: positions are below the line's extent, and each line has that many entries of the workspace.
        unsafe {
            let first = self.workspace.pointer(memory, 0).cast::<Entry>().add(task * self.extent);
            let (entries, mut len) = (std::slice::from_raw_parts_mut(first, self.extent), 0);
            for position in 0..self.extent {
                let value = values.get(memory, along(1, position));
                entries[len] = [self.key(value), position as u64];
                len += usize::from(self.rule.is_none_or(|rule| value.float() > rule.min_score.into()));
            }
            let wanted = self.rule.map_or(self.count, |rule| rule.candidates).min(len);
            if wanted < len {
                entries[..len].select_nth_unstable(wanted);
            }
            entries[..wanted].sort_unstable();

            let mut kept = wanted;
            if let Some(rule) = self.rule {
                let corners = |entry: &Entry| {
                    let [a, b, c, d] = [0, 1, 2, 3].map(|k| {
                        *boxes.pointer(memory, along(2, entry[1] as usize) + k * self.corner_step).cast::<f32>()
                    });
                    [a.min(c), b.min(d), a.max(c), b.max(d)]
                };
                kept = 0;
                for candidate in 0..wanted {
                    let own = corners(&entries[candidate]);
                    if kept < self.count
                        && !entries[..kept].iter().any(|other| overlaps(own, corners(other), rule.max_overlap))
                    {
                        entries.swap(kept, candidate);
                        kept += 1;
                    }
                }
            }
            for rank in 0..self.count {
                output.set(
                    memory,
                    along(0, rank),
                    Scalar::Int(entries[..kept].get(rank).map_or(-1, |entry| entry[1].into())),
                );
            }
        }
    }
}
