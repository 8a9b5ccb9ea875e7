//! Element-wise steps, reductions, running sums and scatters on any element type, one element at a time.
//! Networks use these on indices and masks, which are small beside their pictures.

use tenon_ir::{Binary, DType, Reduction, Scalar, Unary};
use tenon_runtime::{Plan, Step, View, Work};

use super::grid::{Axis, Grid};
use super::{Kernel, Memory};

const ELEMENTS_PER_TASK: usize = 2048;

/// A view of any type, whose elements are named by their offsets from its first.
#[derive(Clone, Copy)]
pub(super) struct Array {
    address: usize,
    dtype: DType,
}

impl Array {
    pub fn new(plan: &Plan, view: &View) -> Self {
        Self { address: plan.address(view), dtype: view.dtype }
    }

    #[inline(always)]
    pub fn pointer(self, memory: Memory, offset: isize) -> *mut u8 {
        memory.arena.wrapping_add(self.address).wrapping_offset(offset * self.dtype.size() as isize)
    }

    /// # Safety
    /// The element must belong to the view, and no other thread may be writing it.
    #[inline(always)]
    pub unsafe fn get(self, memory: Memory, offset: isize) -> Scalar {
        // SAFETY: as the caller promises.
        Scalar::read(
            self.dtype,
            unsafe { std::slice::from_raw_parts(self.pointer(memory, offset), self.dtype.size()) },
            0,
        )
    }

    /// # Safety
    /// The element must belong to the view, and no other thread may be using it.
    #[inline(always)]
    pub unsafe fn set(self, memory: Memory, offset: isize, value: Scalar) {
        // SAFETY: as the caller promises.
        value.write(
            self.dtype,
            unsafe { std::slice::from_raw_parts_mut(self.pointer(memory, offset), self.dtype.size()) },
            0,
        );
    }

    /// An index, wrapped around an axis of this extent.
    ///
    /// # Safety
    /// As for `get`.
    #[inline(always)]
    pub unsafe fn index(self, memory: Memory, offset: isize, extent: usize) -> isize {
        // SAFETY: passed on from the caller.
        let index = unsafe { self.get(memory, offset) }.int();
        (if (0..extent as i128).contains(&index) { index } else { index.rem_euclid(extent as i128) }) as isize
    }
}

/// For the operators that have no vector form.
pub(crate) fn float_binary(op: Binary, a: f32, b: f32) -> f32 {
    match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Max | Binary::Min if a.is_nan() || b.is_nan() => f32::NAN,
        Binary::Max => a.max(b),
        Binary::Min => a.min(b),
        Binary::Prelu => a.max(0.0) + if a >= 0.0 { 0.0 } else { a * b },
        Binary::Pow if b == 2.0 => a * a,
        Binary::Pow => a.powf(b),
        Binary::Rem => a % b,
        Binary::Mod => a % b + if (a % b) * b.signum() < 0.0 { b } else { 0.0 },
        Binary::Equal => f32::from(a == b),
        Binary::Less => f32::from(a < b),
        Binary::LessOrEqual => f32::from(a <= b),
        Binary::And | Binary::Or | Binary::Xor | Binary::ShiftLeft | Binary::ShiftRight => f32::NAN,
    }
}

fn power(mut base: i128, exponent: i128) -> i128 {
    let (mut result, mut bits) = (i128::from(exponent >= 0 || base.abs() == 1), exponent.unsigned_abs());
    while bits > 0 {
        result = if bits & 1 == 1 { result.wrapping_mul(base) } else { result };
        (base, bits) = (base.wrapping_mul(base), bits >> 1);
    }
    result
}

#[inline]
fn binary(op: Binary, a: Scalar, b: Scalar) -> Scalar {
    let (Scalar::Int(a), Scalar::Int(b)) = (a, b) else {
        return Scalar::Float(float_binary(op, a.float() as f32, b.float() as f32).into());
    };
    Scalar::Int(match op {
        Binary::Div | Binary::Rem | Binary::Mod if b == 0 => 0,
        Binary::Add => a.wrapping_add(b),
        Binary::Sub => a.wrapping_sub(b),
        Binary::Prelu if a >= 0 => a,
        Binary::Mul | Binary::Prelu => a.wrapping_mul(b),
        Binary::Div => a / b,
        Binary::Rem => a % b,
        Binary::Mod => (a * b.signum()).rem_euclid(b) * b.signum(),
        Binary::Max => a.max(b),
        Binary::Min => a.min(b),
        Binary::Pow => power(a, b),
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::ShiftLeft => a << b.abs().min(64),
        Binary::ShiftRight => a >> b.abs().min(64),
        Binary::Equal => i128::from(a == b),
        Binary::Less => i128::from(a < b),
        Binary::LessOrEqual => i128::from(a <= b),
    })
}

fn int_unary(op: Option<Unary>, x: i128) -> i128 {
    match op {
        Some(Unary::Relu) => x.max(0),
        Some(Unary::Clip { min, max }) => (max as i128).min(x.max(min as i128)),
        Some(Unary::Abs) => x.abs(),
        Some(Unary::Neg) => -x,
        Some(Unary::Sign) => x.signum(),
        _ => x,
    }
}

pub(super) struct Typed {
    work: Work,
    activation: Option<Unary>,
    /// Over the positions that a task owns: elements, results of a reduction, or lines.
    grid: Grid,
    /// What is walked at each of them.
    inner: Vec<Axis>,
    /// The output, then the inputs; the last is repeated to fill the list.
    arrays: [Array; 4],
    /// Of a scatter's output: its rows, and the stride between them.
    rows: (usize, isize),
}

impl Typed {
    pub fn new(plan: &Plan, step: &Step) -> Self {
        let (output, last) = (&step.output, step.inputs.len() - 1);
        let views = [output, &step.inputs[0], &step.inputs[last.min(1)], &step.inputs[last]];
        let (main, mut strides) = (&step.inputs[0], views.map(|view| view.strides.clone()));
        let is_inner = |&axis: &usize| match step.work {
            Work::Reduce(_) => output.shape[axis] == 1,
            Work::CumulativeSum { axis: along } => axis == along,
            Work::Scatter(_) => axis == 0,
            _ => false,
        };
        let mut rows = (0, 0);
        if let Work::Scatter(_) = step.work {
            rows = (output.shape[0], std::mem::take(&mut strides[0][0]));
        }
        let (inner, outer): (Vec<_>, Vec<_>) = output.memory_order().into_iter().partition(is_inner);
        let [inner, outer] =
            [inner, outer].map(|axes| Axis::merge(&main.shape, &axes, &strides.each_ref().map(Vec::as_slice)));
        let grid = Grid::new(outer, (ELEMENTS_PER_TASK / Axis::count(&inner).max(1)).max(1));
        Self {
            work: step.work.clone(),
            activation: step.epilogue.after,
            grid,
            inner,
            arrays: views.map(|view| Array::new(plan, view)),
            rows,
        }
    }

    #[inline(always)]
    unsafe fn position(&self, memory: Memory, at: [isize; 4]) {
        let ([output, a, b, c], count) = (self.arrays, Axis::count(&self.inner));
        let walk = (0..count).map(|index| Axis::offsets(&self.inner, index));
        // SAFETY: `at` and the walk come from the views' own strides, and a scatter's row is wrapped into its output.
        unsafe {
            match self.work {
                Work::Binary(op) => output.set(memory, at[0], binary(op, a.get(memory, at[1]), b.get(memory, at[2]))),
                Work::Select if a.get(memory, at[1]).int() != 0 => output.set(memory, at[0], b.get(memory, at[2])),
                Work::Select => output.set(memory, at[0], c.get(memory, at[3])),
                Work::Reduce(kind) => {
                    let total =
                        walk.map(|step| a.get(memory, at[1] + step[1])).reduce(|x, y| binary(kind.operator(), x, y));
                    let divisor = Scalar::Int(if kind == Reduction::Mean { count as i128 } else { 1 });
                    output.set(memory, at[0], binary(Binary::Div, total.unwrap_or(Scalar::Int(0)), divisor));
                }
                Work::CumulativeSum { .. } => {
                    let mut total = Scalar::Int(0);
                    for step in walk {
                        total = match a.get(memory, at[1] + step[1]) {
                            Scalar::Float(x) => Scalar::Float(total.float() + x),
                            x => binary(Binary::Add, total, x),
                        };
                        output.set(memory, at[0] + step[0], total);
                    }
                }
                Work::Scatter(combine) => {
                    for step in walk {
                        let to = at[0] + b.index(memory, at[2] + step[2], self.rows.0) * self.rows.1;
                        let update = a.get(memory, at[1] + step[1]);
                        output.set(memory, to, combine.map_or(update, |op| binary(op, output.get(memory, to), update)));
                    }
                }
                _ => output.set(memory, at[0], Scalar::Int(int_unary(self.activation, a.get(memory, at[1]).int()))),
            }
        }
    }
}

impl Kernel for Typed {
    fn tasks(&self) -> usize {
        self.grid.tasks()
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let patch = self.grid.patch(task);
        for (row, column) in patch.positions() {
            // SAFETY: the patch lies inside the views.
            unsafe { self.position(memory, [0, 1, 2, 3].map(|operand| patch.offset(operand, row, column))) };
        }
    }
}
