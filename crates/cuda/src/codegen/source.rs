//! Writes the constants and small functions that specialise a kernel's file for one step.

use std::fmt::Display;

use tenon_ir::{Binary, DType, Unary};
use tenon_runtime::{Loop, Phase, Step, View};

use crate::arch::Arch;

pub(super) struct Source {
    pub arch: Arch,
    text: String,
}

/// Exact, and valid for infinities too.
pub(super) fn float(value: f32) -> String {
    format!("__uint_as_float({:#x}u)", value.to_bits())
}

/// The largest power of two, up to 16, that divides all the numbers.
pub(super) fn alignment(numbers: impl IntoIterator<Item = isize>) -> usize {
    1 << numbers.into_iter().fold(16, |all, number| all | number).trailing_zeros()
}

/// In elements, of each pixel's first channel and of each group's, if a group has `group_size` channels.
pub(super) fn pixel_alignment(view: &View, group_size: usize) -> usize {
    let group_step = if group_size < view.shape[1] { group_size } else { 0 };
    alignment([view.offset as isize, view.strides[0], view.strides[2], view.strides[3], group_step as isize])
}

/// As PTX spells it, for bytes.
pub(super) fn input_sign(step: &Step) -> char {
    if step.inputs[0].dtype == DType::U8 { 'u' } else { 's' }
}

/// An expression in `x`.
pub(super) fn unary(op: Option<Unary>) -> String {
    match op {
        None => "x".into(),
        Some(Unary::Relu) => "larger(x, 0.f)".into(),
        Some(Unary::Clip { min, max }) => format!("clip(x, {}, {})", float(min), float(max)),
        Some(Unary::LeakyRelu { slope }) => format!("leaky(x, {})", float(slope)),
        Some(Unary::Sigmoid) => "sigmoid(x)".into(),
        Some(Unary::Silu) => "x * sigmoid(x)".into(),
        Some(Unary::HardSigmoid { alpha, beta }) => format!("clip(x * {} + {}, 0.f, 1.f)", float(alpha), float(beta)),
        Some(Unary::HardSwish) => "x * clip(x * (1.f / 6.f) + 0.5f, 0.f, 1.f)".into(),
        Some(Unary::Tanh) => "tanhf(x)".into(),
        Some(Unary::Exp) => "expf(x)".into(),
        Some(Unary::Sqrt) => "sqrtf(x)".into(),
        Some(Unary::Abs) => "fabsf(x)".into(),
        Some(Unary::Neg) => "-x".into(),
        Some(Unary::Floor) => "floorf(x)".into(),
        Some(Unary::Ceil) => "ceilf(x)".into(),
        Some(Unary::Round) => "rintf(x)".into(),
        Some(Unary::Sign) => "sign(x)".into(),
        Some(Unary::Gelu) => "0.5f * x * erfcf(-0.70710678f * x)".into(),
        Some(Unary::Softplus) => "(x > 20.f ? x : log1pf(expf(x)))".into(),
        Some(
            op @ (Unary::Log
            | Unary::Erf
            | Unary::Sin
            | Unary::Cos
            | Unary::Tan
            | Unary::Asin
            | Unary::Acos
            | Unary::Atan
            | Unary::Sinh
            | Unary::Cosh
            | Unary::Asinh
            | Unary::Acosh
            | Unary::Atanh),
        ) => format!("{op:?}f(x)").to_lowercase(),
    }
}

/// An expression in the 64-bit integer `x`.
pub(super) fn int_unary(op: Unary, dtype: DType) -> String {
    let bound = |bound: f32| {
        if dtype == DType::U64 { format!("{}ull", bound as u64) } else { format!("i64({}ull)", bound as i64 as u64) }
    };
    match op {
        Unary::Relu => format!("larger(x, {})", bound(0.0)),
        Unary::Clip { min, max } => format!("smaller(larger(x, {}), {})", bound(min), bound(max)),
        Unary::Abs => "magnitude(x)".into(),
        _ => unary(Some(op)),
    }
}

/// An expression in `x` and `y`.
pub(super) fn binary(op: Binary) -> &'static str {
    match op {
        Binary::Add => "x + y",
        Binary::Sub => "x - y",
        Binary::Mul => "x * y",
        Binary::Div => "quotient(x, y)",
        Binary::Max => "larger(x, y)",
        Binary::Min => "smaller(x, y)",
        Binary::Prelu => "leaky(x, y)",
        Binary::Pow => "power(x, y)",
        Binary::Mod => "modulo(x, y)",
        Binary::Rem => "rest(x, y)",
        Binary::And => "x & y",
        Binary::Or => "x | y",
        Binary::Xor => "x ^ y",
        Binary::ShiftLeft => "shift_left(x, y)",
        Binary::ShiftRight => "shift_right(x, y)",
        Binary::Equal => "int(x == y)",
        Binary::Less => "int(x < y)",
        Binary::LessOrEqual => "int(x <= y)",
    }
}

impl Source {
    /// Starts with what every kernel has: the operands' types and the epilogue.
    pub fn new(arch: Arch, step: &Step) -> Self {
        let mut source = Self {
            arch,
            text: format!(
                "// For {arch}.\n{}{}",
                include_str!("../../kernels/common.cu"),
                include_str!("../../kernels/arithmetic.cu")
            ),
        };
        for (name, view) in ["A", "B", "C", "Out"].into_iter().zip(super::arguments(step)) {
            let dtype = match view.grid {
                Some(grid) => {
                    let [step, inverse] = [grid.step, grid.inverse()].map(f32::to_bits);
                    format!(
                        "Byte<{}, {}, {}, {}, {step:#x}u, {inverse:#x}u>",
                        view.dtype,
                        view.zero(),
                        grid.min,
                        grid.max
                    )
                }
                None if view.dtype == DType::Bool => "boolean".into(),
                None => view.dtype.to_string(),
            };
            source.line(format_args!("typedef {dtype} {name};"));
        }
        // Rounding to a grid that starts at 0 does a ReLU's work.
        let is_implied = |after: &Unary| *after == Unary::Relu && step.output.grid.is_some_and(|grid| grid.min == 0);
        let (before, after) =
            (unary(step.epilogue.before), unary(step.epilogue.after.filter(|after| !is_implied(after))));
        source.define("INTEGERS", u8::from(step.inputs[0].grid.is_some()));
        source.line(format_args!("typedef {} Sum;", if step.inputs[0].grid.is_some() { "i32" } else { "f32" }));
        source.define("INPUT_SIGN", format_args!(r#""{}""#, input_sign(step)));
        source.flag("RESIDUAL", step.epilogue.residual);
        source.line(format_args!(
            "INLINE f32 epilogue(f32 x, f32 r) {{ x = {before}; if (RESIDUAL) x += r; return {after}; }}"
        ));
        source
    }

    pub fn line(&mut self, line: impl Display) {
        self.text += &format!("{line}\n");
    }

    pub fn ints<T: Display>(&mut self, constants: impl IntoIterator<Item = (impl Display, T)>) {
        constants.into_iter().for_each(|(name, value)| self.line(format_args!("constexpr int {name} = {value};")));
    }

    pub fn flag(&mut self, name: &str, value: bool) {
        self.line(format_args!("constexpr bool {name} = {value};"));
    }

    pub fn define(&mut self, name: &str, value: impl Display) {
        self.line(format_args!("#define {name} {value}"));
    }

    /// Defines `Input`, `Residual` and `Output`, for groups of `depth` input and `width` output channels.
    pub fn pictures(&mut self, step: &Step, depth: usize, width: usize) {
        let residual = if step.epilogue.residual { &step.inputs[1] } else { &step.output };
        self.picture("Input", &step.inputs[0], depth);
        self.picture("Residual", residual, width);
        self.picture("Output", &step.output, width);
        self.ints([("IMAGES", step.output.shape[0])]);
    }

    pub fn picture(&mut self, name: &str, view: &View, group_size: usize) {
        let ([.., height, width], [image, channel, row, column]) = (&view.shape[..], &view.strides[..]) else {
            unreachable!("the planner gives these steps pictures");
        };
        let alignment = pixel_alignment(view, group_size);
        self.line(format_args!(
            "typedef Picture<{height}, {width}, {image}, {channel}, {row}, {column}, {alignment}> {name};"
        ));
    }

    /// Defines `phase_at` and the steps between positions. `weights` measures a phase's weights in the kernel's unit.
    pub fn phases(
        &mut self,
        phases: &[Phase],
        [input_step, output_step]: [[usize; 2]; 2],
        weights: impl Fn(&Phase) -> usize,
    ) {
        let mut first_weight = 0;
        let entry = |phase: &Phase| {
            let [y, x] = phase.map(|a| {
                format!("{{{}, {}, {}, {}, {}}}", a.origin, a.positions, a.taps, a.first_offset, a.offset_step)
            });
            let entry = format!("Phase{{{y}, {x}, {first_weight}}}");
            first_weight += weights(phase);
            entry
        };
        let entries: Vec<_> = phases.iter().map(entry).collect();
        if entries.len() <= 4 {
            // As a choice among constants, whatever the phases have in common stays a constant.
            let earlier: String =
                entries.iter().enumerate().skip(1).map(|(i, entry)| format!("i == {i} ? {entry} : ")).collect();
            self.line(format_args!("INLINE constexpr Phase phase_at(int i) {{ return {earlier}{}; }}", entries[0]));
        } else {
            self.line(format_args!("__device__ const Phase PHASES[] = {{{}}};", entries.join(",\n")));
            self.line("INLINE Phase phase_at(int i) { return PHASES[i]; }");
        }
        self.ints([("PHASE_COUNT", phases.len()), ("INPUT_STEP_Y", input_step[0]), ("INPUT_STEP_X", input_step[1])]);
        self.ints([("OUTPUT_STEP_Y", output_step[0]), ("OUTPUT_STEP_X", output_step[1])]);
    }

    /// Defines a function from a position in a loop nest to each operand's offset there.
    pub fn locator(&mut self, name: &str, loops: &[Loop]) {
        self.line(format_args!("INLINE Offsets {name}(u32 index) {{\n    Offsets at = {{}};"));
        for Loop { extent, strides } in loops.iter().rev() {
            for (operand, stride) in strides.iter().enumerate().filter(|(_, stride)| **stride != 0) {
                self.line(format_args!("    at.of[{operand}] += int(index % {extent}u) * {stride};"));
            }
            self.line(format_args!("    index /= {extent}u;"));
        }
        self.line("    return at;\n}");
    }

    pub fn finish(self, files: &[&str]) -> String {
        self.text + &files.concat()
    }
}
