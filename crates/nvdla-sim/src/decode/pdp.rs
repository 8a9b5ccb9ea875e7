//! Pooling, and its strips.

use std::ops::Range;

use tenon_ir::Result;
use tenon_loadable::{PdpOp, Place, PoolMode, Surfaces};

use super::{Decoder, Kind};
use crate::memory::{Element, Size};
use crate::units::pdp::{Method, Pdp, Strip};

/// The firmware's reciprocals of 1 to 8: integers with 16 bits of fraction, then FP17.
const RECIPROCALS: [[u32; 8]; 2] = [
    [0x10000, 0x8000, 0x5555, 0x4000, 0x3333, 0x2aaa, 0x2492, 0x2000],
    [0x7c00, 0x7800, 0x7555, 0x7400, 0x7266, 0x7155, 0x7092, 0x7000],
];
const MOST_STRIPS: u8 = 64;
/// In every configuration: the buffer shrinks with the atom. NVIDIA's compiler and C-model take it to be larger on nv_small.
const LINE_BUFFER_COLUMNS: usize = 128;

impl Decoder<'_> {
    pub(super) fn pdp(&mut self, op: &PdpOp, surfaces: &Surfaces) -> Result<Pdp> {
        let element = self.element(op.precision)?;
        let linked = surfaces.src.place == Place::Direct;
        let window = [op.pool_width, op.pool_height].map(|less_one| usize::from(less_one) + 1);
        let strides = [op.stride_x, op.stride_y].map(usize::from);
        for (what, [across, down]) in [("window", window), ("stride", strides)] {
            let met = (1..=8).contains(&across) && (1..=8).contains(&down);
            self.firmware_demands(met, format_args!("a {what} of 1 to 8, not {down}x{across}"))?;
        }
        let (count, most) = (op.split_num, if linked { 1 } else { MOST_STRIPS });
        self.firmware_demands((1..=most).contains(&count), format_args!("a `split_num` of 1 to {most}, not {count}"))?;
        self.firmware_demands(element != Element::F16 || op.padding_value == [0; 7], "a pad value of 0 in FP16")?;

        let size = self.size("input", &surfaces.src);
        let output = Size { channels: size.channels, ..self.size("output", &surfaces.dst) };
        self.expect_size("output", &surfaces.dst, output);
        let source = (!linked).then(|| self.cube("input", &surfaces.src, size, element)).transpose()?;
        source.map(|cube| self.access(Kind::Read, "input", cube.span())).transpose()?;
        let destination = self.cube("output", &surfaces.dst, output, element)?;
        self.access(Kind::Write, "output", destination.span())?;

        let across = self.strips(op, [size.width, output.width], window[0], strides[0]);
        let pads = [self.unsigned("pad_top", op.pad_top, 3), self.unsigned("pad_bottom", op.pad_bottom, 3)];
        let down = [Strip { start: 0, inputs: size.height as isize, outputs: output.height, pads }];
        self.check_line_buffer(&across, window[1].div_ceil(strides[1]));
        let method = match op.pool_mode {
            PoolMode::Average => Method::Average,
            PoolMode::Max => Method::Max,
            PoolMode::Min => Method::Min,
        };
        let is_padded = [op.pad_left, op.pad_right, op.pad_top, op.pad_bottom] != [0; 4];
        Ok(Pdp {
            size,
            source,
            destination,
            element,
            method,
            columns: self.windows("columns", &across, [size.width, output.width], window[0], strides[0])?,
            rows: self.windows("rows", &down, [size.height, output.height], window[1], strides[1])?,
            window,
            reciprocals: window.map(|side| RECIPROCALS[usize::from(element == Element::F16)][side - 1]),
            padding: if method == Method::Average && is_padded { self.padding(op, element) } else { [0; 8] },
        })
    }

    fn strips(&mut self, op: &PdpOp, [input, output]: [usize; 2], window: usize, stride: usize) -> Vec<Strip> {
        let pads = [self.unsigned("pad_left", op.pad_left, 3), self.unsigned("pad_right", op.pad_right, 3)];
        if op.split_num == 1 {
            return vec![Strip { start: 0, inputs: input as isize, outputs: output, pads }];
        }
        let mut widths = |field, [first, middle, last]: [u16; 3]| {
            [first, if op.split_num > 2 { middle } else { 1 }, last].map(|width| self.count(field, width.max(1), 10))
        };
        let inputs =
            widths("partial_in_width", [op.partial_in_width_first, op.partial_in_width_mid, op.partial_in_width_last]);
        let outputs = widths("partial_width", [op.partial_width_first, op.partial_width_mid, op.partial_width_last]);
        Strip::split(op.split_num.into(), inputs, outputs, window as isize - stride as isize, pads)
    }

    /// The buffer is cut into 1, 2, 4 or 8 lines, one for each output row that is open.
    fn check_line_buffer(&mut self, strips: &[Strip], open_rows: usize) {
        let most = LINE_BUFFER_COLUMNS / open_rows.next_power_of_two();
        if let Some(widest) = strips.iter().map(|strip| strip.outputs).max().filter(|&widest| widest > most) {
            self.complain(
                "nvdla.buffer",
                format!("a strip has {widest} output columns, and the line buffer holds {most}"),
            );
        }
    }

    fn windows(
        &mut self,
        axis: &str,
        strips: &[Strip],
        [input, output]: [usize; 2],
        window: usize,
        stride: usize,
    ) -> Result<Vec<Range<u16>>> {
        let mut windows = Vec::new();
        for strip in strips {
            // The engine makes every window that fits, and its writer waits for the stated number.
            let padded = strip.inputs.max(0) as usize + strip.pads[0] + strip.pads[1];
            let made = padded.checked_sub(window).map_or(0, |room| room / stride + 1);
            if made != strip.outputs {
                let stated = strip.outputs;
                self.complain("nvdla.geometry", format!("{padded} padded {axis} give {made} windows, not {stated}"));
            }
            let (start, due) =
                (strip.start - strip.pads[0] as isize, (windows.len() * stride) as isize - strips[0].pads[0] as isize);
            if start != due {
                self.complain(
                    "nvdla.geometry",
                    format!("a strip starts at column {start}, and its first window at {due}"),
                );
            }
            windows.extend(strip.windows(window, stride));
        }
        if windows.len() != output {
            return Err(
                self.error("nvdla.geometry", format_args!("the strips give {} {axis}, not {output}", windows.len()))
            );
        }
        if windows.iter().any(|window| window.is_empty() || usize::from(window.end) > input) {
            return Err(self.error("nvdla.geometry", format_args!("a window lies outside the input's {input} {axis}")));
        }
        Ok(windows)
    }

    fn padding(&mut self, op: &PdpOp, element: Element) -> [i32; 8] {
        let bits = 8 * element.bytes() as u32;
        let single = self.signed("padding_value", op.padding_value[0], bits) as i32;
        let mut padding = [0; 8];
        for (cells, &sum) in (1..).zip(&op.padding_value) {
            padding[cells] = crate::units::integer::sign_extend(sum.into(), bits + 3) as i32;
        }
        if (0..).zip(padding).any(|(cells, sum)| sum != cells * single) {
            self.complain(
                "nvdla.geometry",
                format!("`padding_value` is {:?}, not 1 to 7 times one value", op.padding_value),
            );
        }
        padding
    }
}
