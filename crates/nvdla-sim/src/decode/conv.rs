//! Convolutions, and their use of the buffer.

use tenon_ir::Result;
use tenon_loadable::{Config, ConvMode, ConvOp, ConvSurfaces, DlaTask, Engine, Work, pixel_format as format};

use super::{Decoded, Decoder, Kind, SIDE_BITS};
use crate::memory::{Element, Size, Span};
use crate::units::conv::{Conv, Input, Kernels, Source};
use crate::units::integer::Converter;

/// The accumulator has 48 bits, and delivers 32.
const MOST_SHIFT: usize = 16;
pub(crate) struct PixelLayout {
    pub channels: usize,
    element: Element,
    order: [usize; 4],
}

/// `None` for the formats with packed 10-bit fields or with two planes.
pub(crate) fn pixel_layout(code: u8) -> Option<PixelLayout> {
    let (channels, element) = match code {
        format::R8 => (1, Element::I8),
        format::R10..=format::R16_I => (1, Element::I16),
        format::R16_F => (1, Element::F16),
        format::A16B16G16R16_F | format::A16Y16U16V16_F => (4, Element::F16),
        format::A16B16G16R16 | format::X16B16G16R16 | format::A16Y16U16V16 | format::V16U16Y16A16 => (4, Element::I16),
        format::A8B8G8R8..=format::R8G8B8X8 | format::A8Y8U8V8 | format::V8U8Y8A8 => (4, Element::I8),
        _ => return None,
    };
    // A name lists the highest bits first, and the kernels see R, G, B, A or Y, U, V, A.
    let order = match code {
        format::A8R8G8B8 | format::X8R8G8B8 | format::A8Y8U8V8 | format::A16Y16U16V16 | format::A16Y16U16V16_F => {
            [2, 1, 0, 3]
        }
        format::B8G8R8A8 | format::B8G8R8X8 | format::V8U8Y8A8 | format::V16U16Y16A16 => [1, 2, 3, 0],
        format::R8G8B8A8 | format::R8G8B8X8 => [3, 2, 1, 0],
        _ => [0, 1, 2, 3],
    };
    Some(PixelLayout { channels, element, order })
}

impl Decoder<'_> {
    pub(super) fn conv(&mut self, op: &ConvOp, surfaces: &ConvSurfaces) -> Result<Conv> {
        let config = self.config;
        self.refuse_if(op.conv_mode == ConvMode::Winograd, config.has_winograd(), "Winograd convolution")?;
        self.refuse_if(op.compressed_weights, config.has_weight_compression(), "compressed weights")?;
        let batch = self.count("batch", op.batch, 5);
        self.refuse_if(batch > 1, config.has_batches(), "batches within one operation")?;
        self.firmware_demands((op.out_cvt.scale, op.out_cvt.offset) == (1, 0), "`out_cvt` with scale 1 and offset 0")?;
        let output = self.size("output", &surfaces.dst);
        let is_packed = surfaces.dst.line_stride as usize == config.atom_bytes();
        self.firmware_demands(
            output.pixels() > 1 || is_packed,
            "a line stride of one atom for an output of one pixel",
        )?;
        self.count("output pixels", output.pixels() as i64, 21);

        let element = self.element(op.out_precision)?;
        let input = self.conv_input(op, surfaces, element)?;
        let is_image = matches!(input.source, Source::Image { .. });
        let kernels = Kernels {
            at: self.address("weight array", &surfaces.weight)?,
            element,
            count: output.channels,
            size: Size {
                width: self.count("kernel_width_csc", op.kernel_width_csc, 5),
                height: self.count("kernel_height_csc", op.kernel_height_csc, 5),
                channels: self.count("kernel_channel_csc", op.kernel_channel_csc, SIDE_BITS),
            },
            group_kernels: config.atomic_kernels(op.out_precision),
            block_channels: config.atomic_channels(),
            rows_per_step: if is_image { 1 << self.unsigned("post_extension", op.post_extension, 2) } else { 1 },
        };
        let mut conv = Conv {
            window: [self.window_width(&input, &kernels)?, kernels.size.height],
            input,
            kernels,
            weights: None,
            output,
            strides: [
                self.count("conv_stride_x", op.conv_stride_x, 3),
                self.count("conv_stride_y", op.conv_stride_y, 3),
            ],
            dilations: [self.count("dilation_x", op.dilation_x, 5), self.count("dilation_y", op.dilation_y, 5)],
            pads: [self.unsigned("pad_x_left", op.pad_x_left, 5), self.unsigned("pad_y_top", op.pad_y_top, 5)],
            right_shift: self.unsigned("out_cvt.truncate", op.out_cvt.truncate, 5) as u32,
        };
        if is_image && std::mem::replace(&mut conv.dilations, [1, 1]) != [1, 1] {
            self.complain("nvdla.ignored", "image input has no dilation");
        }
        if conv.right_shift as usize > MOST_SHIFT {
            self.complain(
                "nvdla.field",
                format!("`out_cvt.truncate` is {}, and {MOST_SHIFT} is the most", conv.right_shift),
            );
        }
        let padded_width = self.check_geometry(op, &conv)?;
        self.check_buffer(op, &conv, padded_width);
        self.check_weights(op, surfaces, &conv.kernels)?;
        Ok(conv)
    }

    fn conv_input(&mut self, op: &ConvOp, surfaces: &ConvSurfaces, arithmetic: Element) -> Result<Input> {
        let (element, size) = (self.element(op.in_precision)?, self.size("input", &surfaces.src));
        self.firmware_demands(op.data_format <= format::FEATURE, "a known `data_format`")?;
        self.firmware_demands(op.pixel_mapping == 0, "`pixel_mapping` 0")?;
        let is_image = op.data_format != format::FEATURE;
        let source = if is_image {
            let name = format::name(op.data_format).unwrap_or_default();
            let layout =
                pixel_layout(op.data_format).ok_or_else(|| self.unmodelled(format!("the pixel format {name}")))?;
            if (layout.channels, layout.element) != (size.channels, element) {
                let cause = format_args!("{name} pixels do not have {} channels of {element}", size.channels);
                return Err(self.error("nvdla.geometry", cause));
            }
            let line_stride = self.aligned("input", "line stride", surfaces.src.line_stride as usize);
            if line_stride < size.width * size.channels * element.bytes() {
                self.complain("nvdla.geometry", format!("the image's line stride, {line_stride}, is less than a line"));
            }
            Source::Image { at: self.address("input", &surfaces.src)?, size, line_stride, order: layout.order }
        } else {
            Source::Feature(self.cube("input", &surfaces.src, size, element)?)
        };
        if element != arithmetic && (!op.in_cvt.enable || element == Element::F16) {
            let cause = format_args!("the input is {element}, and nothing converts it to {arithmetic}");
            return Err(self.error("nvdla.geometry", cause));
        }
        let converters = op.in_cvt.enable.then(|| {
            let shift = self.unsigned("in_cvt.truncate", op.in_cvt.truncate, 6) as u32;
            let offsets = match is_image && op.use_mean {
                true => [op.mean_ry, op.mean_gu, op.mean_bv, op.mean_ax].map(i32::from),
                false => [self.signed("in_cvt.offset", op.in_cvt.offset, 16) as i32; 4],
            };
            offsets.map(|offset| Converter { offset, scale: op.in_cvt.scale, shift })
        });
        if arithmetic == Element::I8 {
            self.signed("pad_val", op.pad_val, 8);
        }
        let input =
            Input { source, element, unsigned: is_image && !op.signed_pixels, converters, pad_value: op.pad_val };
        self.access(Kind::Read, "input", input.span())?;
        Ok(input)
    }

    /// In pixels. With image input, the registers describe a kernel's row as one pixel of many channels.
    fn window_width(&self, input: &Input, kernels: &Kernels) -> Result<usize> {
        let (channels, Kernels { size, rows_per_step, block_channels, .. }) = (input.size().channels, *kernels);
        let cause = match input.source {
            Source::Feature(_) if size.channels == channels => return Ok(size.width),
            Source::Image { .. }
                if rows_per_step > 4 || (rows_per_step > 1 && rows_per_step * size.channels > block_channels) =>
            {
                format!("`post_extension` merges {rows_per_step} rows of {} values, which is too many", size.channels)
            }
            Source::Image { .. } if size.width == 1 && size.channels % channels == 0 => {
                return Ok(size.channels / channels);
            }
            _ => format!("kernels of {size} do not suit an input of {channels} channels"),
        };
        Err(self.error("nvdla.geometry", cause))
    }

    /// Returns the input's width with its pads.
    fn check_geometry(&mut self, op: &ConvOp, conv: &Conv) -> Result<usize> {
        let (input, needed) = (conv.input.size(), conv.padded());
        let width = conv.pads[0] + input.width + self.unsigned("pad_x_right", op.pad_x_right, 6);
        let height = conv.pads[1] + input.height + self.unsigned("pad_y_bottom", op.pad_y_bottom, 6);
        self.check_volume("padded input", needed.pixels() * needed.channels * size_of::<f32>())?;
        if needed.width > width || needed.height > height {
            let padded = Size { width, height, ..input };
            let cause =
                format!("an output of {} needs an input of {needed}, and it is {padded} with its pads", conv.output);
            self.complain("nvdla.geometry", cause);
        }
        let is_image = matches!(conv.input.source, Source::Image { .. });
        let copies = [
            ("input_width_csc", op.input_width_csc, (!is_image).then_some(input.width)),
            ("input_height_csc", op.input_height_csc, Some(input.height)),
            ("input_channel_csc", op.input_channel_csc, Some(input.channels)),
            ("input_width_cmac", op.input_width_cmac, Some(conv.output.width)),
            ("input_height_cmac", op.input_height_cmac, Some(conv.output.height)),
        ];
        for (field, stated, actual) in copies {
            if let Some(actual) = actual.filter(|&actual| actual != usize::from(stated)) {
                self.complain("nvdla.geometry", format!("`{field}` is {stated}, and the cubes say {actual}"));
            }
        }
        Ok(width)
    }

    fn check_buffer(&mut self, op: &ConvOp, conv: &Conv, padded_width: usize) {
        let (config, input) = (self.config, conv.input.size());
        let pixel_bytes = input.channels * conv.kernels.element.bytes();
        let (entries, is_packed) = match &conv.input.source {
            Source::Image { .. } => ((padded_width * pixel_bytes).div_ceil(config.entry_bytes()), true),
            Source::Feature(cube) => {
                // The atoms left over from whole entries share entries with their neighbours', in halves or quarters.
                let (atoms, per_entry) =
                    (pixel_bytes.div_ceil(config.atom_bytes()), config.entry_bytes() / config.atom_bytes());
                let rest = if atoms % per_entry == 0 { 0 } else { (atoms % per_entry).next_power_of_two() };
                let entries = atoms / per_entry * input.width + (rest * input.width).div_ceil(per_entry);
                (entries, cube.line_stride == input.width * cube.atom_bytes())
            }
        };
        self.count("entry_per_slice", op.entry_per_slice, if config == Config::Full { 12 } else { 14 });
        if usize::from(op.entry_per_slice) != entries {
            let stated = op.entry_per_slice;
            self.complain(
                "nvdla.entries",
                format!("`entry_per_slice` is {stated}, and a row takes {entries} on {config}"),
            );
        }
        let (data, weights, banks) = (usize::from(op.data_bank), usize::from(op.weight_bank), config.banks());
        if data + weights > banks {
            self.complain(
                "nvdla.buffer",
                format!("{data} data and {weights} weight banks exceed the {banks} of {config}"),
            );
        }
        let needed = (entries * input.height).div_ceil(config.entries_per_bank());
        if needed > data {
            let rows = input.height;
            self.complain(
                "nvdla.buffer",
                format!("{rows} rows of {entries} entries need {needed} banks, and have {data}"),
            );
        }
        for (field, rows) in [("release", op.release), ("fetch_grain", op.fetch_grain)] {
            if self.count(field, rows, 12) > input.height && rows > 0 {
                self.complain(
                    "nvdla.geometry",
                    format!("`{field}` is {rows}, and the input has {} rows", input.height),
                );
            }
        }
        if op.fetch_grain > 1 && !is_packed {
            self.complain("nvdla.packed", format!("`fetch_grain` is {}, which needs packed lines", op.fetch_grain));
        }
    }

    fn check_weights(&mut self, op: &ConvOp, surfaces: &ConvSurfaces, kernels: &Kernels) -> Result<()> {
        let (config, bytes) = (self.config, kernels.bytes());
        self.access(Kind::ReadWeights, "weight array", Span::dense(kernels.at, bytes))?;
        let kernel_bytes = bytes / kernels.count;
        self.count("bytes_per_kernel", op.bytes_per_kernel, 18);
        if op.bytes_per_kernel as usize != kernel_bytes {
            let stated = op.bytes_per_kernel;
            self.complain("nvdla.geometry", format!("`bytes_per_kernel` is {stated}, and a kernel has {kernel_bytes}"));
        }
        // Too few bytes starve the sequencer, and entries beyond the last kernel are never released.
        let (stated, padded) = (surfaces.weight.size as usize, bytes.next_multiple_of(config.entry_bytes()));
        if stated != padded {
            self.complain(
                "nvdla.entries",
                format!("the weights' size is {stated}, and they take {padded} when padded"),
            );
        }
        // Groups stream through the banks, and one may start in the middle of an entry.
        let held = if op.skip_weight_rls { bytes } else { kernels.group_kernels * kernel_bytes };
        let entries =
            |start: usize| bytes.min(start + held).div_ceil(config.entry_bytes()) - start / config.entry_bytes();
        let needed = (0..bytes).step_by(held).map(entries).max().unwrap_or(0).div_ceil(config.entries_per_bank());
        if needed > op.weight_bank.into() {
            let what = if op.skip_weight_rls { "keeping all the weights" } else { "one group of kernels" };
            self.complain("nvdla.buffer", format!("{what} needs {needed} banks, and has {}", op.weight_bank));
        }
        Ok(())
    }

    /// A convolution may skip a fetch if the one before it kept the same thing in the same banks. The hardware then
    /// disregards its addresses, so they must agree.
    pub(super) fn follow_reuse(&mut self, task: &DlaTask, decoded: &mut [Decoded]) -> Result<()> {
        let mut before: Option<(usize, &ConvOp)> = None;
        for index in crate::order::queue(task, decoded, Engine::Conv)? {
            let Work::Conv(op, _) = &task.operations[index].work else { continue };
            self.name.clone_from(&decoded[index].name);
            let alike = |other: &ConvOp| {
                let setting = |op: &ConvOp| (op.data_bank, op.weight_bank, op.data_format == format::FEATURE);
                setting(op) == setting(other)
            };
            // A convolution's accesses are its input and its weights, in that order.
            for slot in (0..2).filter(|&slot| [op.data_reuse, op.weight_reuse][slot]) {
                let own = decoded[index].accesses[slot];
                let kept =
                    before.filter(|(_, other)| [other.skip_data_rls, other.skip_weight_rls][slot] && alike(other));
                match kept.map(|(other, _)| (other, decoded[other].accesses[slot])) {
                    Some((other, kept)) if kept.span == own.span => {
                        let fetched_by = if let Kind::Reuse { fetched_by } = kept.kind { fetched_by } else { other };
                        decoded[index].accesses[slot].kind = Kind::Reuse { fetched_by };
                    }
                    Some((other, _)) => {
                        let cause = format!("it reuses the {} of {}, not its own", own.role, decoded[other].name);
                        self.complain("nvdla.reuse", cause);
                    }
                    None => {
                        let cause =
                            format!("it reuses the {}, which no convolution has just kept in the same banks", own.role);
                        self.complain("nvdla.reuse", cause);
                    }
                }
            }
            before = Some((index, op));
        }
        Ok(())
    }
}
