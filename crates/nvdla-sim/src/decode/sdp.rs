//! SDP operations.

use tenon_ir::Result;
use tenon_loadable as file;
use tenon_loadable::{Activation, AluType, ConvMode, OperandMode, Place, SdpOp, SdpSurfaces, StageType};

use super::{Access, Decoder, Kind};
use crate::memory::{Cube, Element, Size, Span};
use crate::units::float;
use crate::units::integer::Converter;
use crate::units::lut::Owner;
use crate::units::sdp::{Alu, Operand, Sdp, Stage, Stream};

/// What a stage needs to know of its operation.
struct Setting {
    size: Size,
    /// The type whose atoms the operands follow.
    arithmetic: Element,
    destination: Option<Cube>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Slot {
    X1,
    X2,
    Y,
}

impl Slot {
    fn field(self, field: &str) -> String {
        format!("{}.{field}", ["x1", "x2", "y"][self as usize])
    }

    fn role(self) -> &'static str {
        ["X1 operand", "X2 operand", "Y operand"][self as usize]
    }
}

impl Decoder<'_> {
    pub(super) fn sdp(&mut self, op: &SdpOp, surfaces: &SdpSurfaces, luts: &[file::Lut]) -> Result<Sdp> {
        let config = self.config;
        self.refuse_if(op.conv_mode == ConvMode::Winograd, config.has_winograd(), "Winograd convolution")?;
        let batch = self.count("batch_num", op.batch_num, 5);
        self.refuse_if(batch > 1, config.has_batches(), "batches within one operation")?;
        self.require(!op.y.enable || config.has_y_stage(), "Y stage or LUT in SDP")?;
        let (input, output) = (self.element(op.src_precision)?, self.element(op.dst_precision)?);
        let [linked_in, linked_out] = [surfaces.src, surfaces.dst].map(|cube| cube.place == Place::Direct);
        let narrows = input != Element::I8 && output == Element::I8;
        if (narrows && (input == Element::F16 || linked_in)) || (linked_out && input.bytes() != output.bytes()) {
            return Err(
                self.unmodelled(format_args!("this change from {input} to {output}, which the hardware garbles"))
            );
        }
        let size = self.size("input", &surfaces.src);
        self.check_volume("input", size.pixels() * size.channels)?;
        self.expect_size("output", &surfaces.dst, size);

        // An INT8 atom widens into two, even if the second is all filler.
        let written =
            if input == Element::I8 { size.channels.next_multiple_of(config.atom_bytes()) } else { size.channels };
        let destination = (!linked_out).then(|| {
            let cube = self.sdp_cube("output", &surfaces.dst, size, output)?;
            let cube = if input.bytes() < output.bytes() {
                Cube { size: Size { channels: written, ..size }, ..cube }
            } else {
                cube
            };
            self.access(Kind::Write, "output", cube.span()).map(|()| cube)
        });
        let arithmetic = if narrows { Element::I8 } else { input };
        let setting = Setting { size, arithmetic, destination: destination.transpose()? };
        let source = (!linked_in).then(|| {
            let cube = self.sdp_cube("input", &surfaces.src, size, input)?;
            self.sdp_read("input", cube, &setting).map(|()| cube)
        });
        let source = source.transpose()?;
        let x = [
            self.stage(Slot::X1, &op.x1, &surfaces.x1, &setting)?,
            self.stage(Slot::X2, &op.x2, &surfaces.x2, &setting)?,
        ];
        let y = self.stage(Slot::Y, &op.y, &surfaces.y, &setting)?;
        let wakes_reader = [op.x1, op.x2, op.y].iter().any(|stage| stage.enable && stage.mode != OperandMode::PerLayer);
        if wakes_reader && self.accesses.iter().all(|access| access.kind.writes()) {
            let cause =
                "a stage with no operands is not set per layer, so the firmware starts a reader with nothing to read";
            self.complain("nvdla.firmware", cause);
        }
        let float = input == Element::F16;
        let lut = (op.y.enable && op.y.act == Activation::Lut).then(|| self.lut(luts, op.lut_index, input, Owner::Sdp));
        let converter = if float { Converter::IDENTITY } else { self.fixed_converter("out_cvt", op.out_cvt, 32, 6) };
        Ok(Sdp {
            size,
            source,
            destination: setting.destination,
            input,
            output,
            x,
            y,
            lut: lut.transpose()?,
            converter,
        })
    }

    /// For a converter that cannot be switched off.
    pub(super) fn fixed_converter(
        &mut self,
        field: &str,
        from: file::Converter,
        offset_bits: u32,
        shift_bits: u32,
    ) -> Converter {
        let converter = Converter {
            offset: self.signed(&format!("{field}.offset"), from.offset, offset_bits) as i32,
            scale: from.scale,
            shift: self.unsigned(&format!("{field}.truncate"), from.truncate, shift_bits) as u32,
        };
        if !from.enable && converter != Converter::IDENTITY {
            self.complain(
                "nvdla.ignored",
                format!("`{field}` is not enabled, but the hardware applies it all the same"),
            );
        }
        converter
    }

    fn sdp_cube(&mut self, role: &str, cube: &file::Cube, size: Size, element: Element) -> Result<Cube> {
        let cube = self.cube(role, cube, size, element)?;
        Ok(if size.pixels() == 1 { self.packed(role, cube) } else { cube })
    }

    /// SDP moves the atoms of a single pixel in one piece, and NVIDIA's C-model stops unless the stride agrees.
    fn packed(&mut self, role: &str, cube: Cube) -> Cube {
        let (stride, atom) = (cube.surface_stride, cube.atom_bytes());
        if stride != atom {
            self.complain(
                "nvdla.packed",
                format!("with one pixel, the {role}'s surface stride must be {atom}, not {stride}"),
            );
        }
        Cube { surface_stride: atom, ..cube }
    }

    fn sdp_read(&mut self, role: &'static str, cube: Cube, setting: &Setting) -> Result<()> {
        self.access(if setting.destination == Some(cube) { Kind::ReadInPlace } else { Kind::Read }, role, cube.span())
    }

    fn stage(
        &mut self,
        slot: Slot,
        stage: &file::Stage,
        cube: &file::Cube,
        setting: &Setting,
    ) -> Result<Option<Stage>> {
        if !stage.enable {
            return Ok(None);
        }
        let (is_y, float) = (slot == Slot::Y, setting.arithmetic == Element::F16);
        let lacks = match stage.act {
            Activation::Relu => is_y,
            Activation::Lut => !is_y,
            Activation::Prelu => !stage.kind.uses_multiplier(),
            Activation::None => false,
        };
        if lacks {
            self.complain(
                "nvdla.ignored",
                format!("`{}` is {}, which this stage ignores", slot.field("act"), stage.act),
            );
        }
        let streamed = stage.kind != StageType::None && stage.mode != OperandMode::PerLayer;
        let stream = streamed.then(|| self.stream(slot, stage, cube, setting)).transpose()?;
        let mut operand = |name: &str, value: i32, converter: file::Converter| match (streamed, is_y) {
            (true, true) if converter.enable && !float => {
                Operand::Streamed(self.fixed_converter(&slot.field(&format!("{name}_cvt")), converter, 32, 6))
            }
            (true, _) => Operand::Streamed(Converter::IDENTITY),
            (false, true) => Operand::Register(value),
            (false, false) if float => {
                // FP16 bits may come extended with their sign, or with zeros.
                let bits = if i16::try_from(value).is_ok() { value & 0xffff } else { value };
                let half = self.unsigned(&slot.field(&format!("{name}_operand")), bits, 16);
                Operand::Register(float::widen(half as u16).to_bits() as i32)
            }
            (false, false) => Operand::Register(self.signed(&slot.field(&format!("{name}_operand")), value, 16) as i32),
        };
        let alu_operand = stage.kind.uses_alu().then(|| operand("alu", stage.alu_operand, stage.alu_cvt));
        let multiplier = stage.kind.uses_multiplier().then(|| operand("mul", stage.mul_operand, stage.mul_cvt));
        let alu = match (alu_operand, stage.alu_type) {
            (None, _) => None,
            (Some(_), AluType::Equal) => {
                return Err(self.unmodelled("the comparison mode, which only sets a status bit"));
            }
            (Some(operand), AluType::Max) => Some((Alu::Max, operand)),
            (Some(operand), AluType::Min) => Some((Alu::Min, operand)),
            (Some(operand), AluType::Sum) => Some((Alu::Sum, operand)),
        };
        let shifts_left = alu.is_some() && !is_y && !float;
        Ok(Some(Stage {
            alu,
            multiplier,
            stream,
            left_shift: if shifts_left {
                self.unsigned(&slot.field("shift_value"), stage.shift_value, 6) as u32
            } else {
                0
            },
            right_shift: if float {
                0
            } else {
                self.unsigned(&slot.field("truncate"), stage.truncate, if is_y { 10 } else { 6 }) as u32
            },
            prelu: stage.act == Activation::Prelu,
            relu: stage.act == Activation::Relu && !is_y,
        }))
    }

    fn stream(&mut self, slot: Slot, stage: &file::Stage, cube: &file::Cube, setting: &Setting) -> Result<Stream> {
        let (role, arithmetic) = (slot.role(), setting.arithmetic);
        if stage.precision.bytes() < arithmetic.bytes() && (slot != Slot::X1 || arithmetic == Element::F16) {
            return Err(
                self.error("nvdla.geometry", format_args!("the {role} has one byte, and {arithmetic} needs two"))
            );
        }
        let parts = if stage.kind == StageType::Both { 2 } else { 1 };
        let per_channel = stage.mode == OperandMode::PerChannel;
        let mut stream = Cube {
            at: self.address(role, cube)?,
            size: if per_channel { Size { width: 1, height: 1, ..setting.size } } else { setting.size },
            line_stride: cube.line_stride as usize,
            surface_stride: cube.surf_stride as usize,
            atom_channels: self.config.atom_bytes() / arithmetic.bytes(),
            channel_bytes: parts * stage.precision.bytes(),
        };
        if setting.size.pixels() == 1 {
            stream = self.packed(role, stream);
        }
        if per_channel {
            // The fetch is of whole atoms, but what it finds beyond the last channel reaches only fillers.
            stream.surface_stride = stream.atom_bytes();
            self.check_bounds(role, Span::dense(stream.at, stream.size.channels * stream.channel_bytes))?;
            self.accesses.push(Access { span: stream.span(), kind: Kind::Read, role });
        } else {
            stream.line_stride = self.aligned(role, "line stride", stream.line_stride);
            stream.surface_stride = self.aligned(role, "surface stride", stream.surface_stride);
            self.sdp_read(role, stream, setting)?;
        }
        Ok(Stream { cube: stream, parts })
    }
}
