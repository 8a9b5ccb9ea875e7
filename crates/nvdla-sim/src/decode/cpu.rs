//! Tasks for the host.

use tenon_ir::Result;
use tenon_loadable::{CpuBuffer, CpuFormat, CpuFunction, CpuOperation, CpuTask};

use super::{Decoded, Decoder, Kind, Unit};
use crate::memory::{Cube, Element, Size};
use crate::units::cpu::{Cpu, Function};

impl Decoder<'_> {
    pub fn cpu_task(&mut self, task: &CpuTask) -> Result<Vec<Decoded>> {
        let kind =
            |op: &CpuOperation| if matches!(op.function, CpuFunction::Power { .. }) { "power" } else { "softmax" };
        self.each(task.operations.iter(), kind, |this, operation| this.cpu(operation).map(Unit::Cpu))
    }

    fn cpu(&mut self, operation: &CpuOperation) -> Result<Cpu> {
        let CpuOperation { src, dst, .. } = operation;
        let (element, atom_channels) = match src.format {
            CpuFormat::Fp16 if dst.format == src.format => (Element::F16, 16),
            CpuFormat::Int8 if dst.format == src.format => (Element::I8, 32),
            CpuFormat::Int8Small if dst.format == src.format => (Element::I8, 8),
            _ => {
                return Err(self.error(
                    "nvdla.firmware",
                    format_args!("the runtime cannot go from {} to {}", src.format, dst.format),
                ));
            }
        };
        let size = Size { width: src.width.into(), height: src.height.into(), channels: src.channel.into() };
        if size.pixels() * size.channels == 0 {
            return Err(self.error("nvdla.geometry", format_args!("the input is {size}")));
        }
        let function = match operation.function {
            CpuFunction::Power { power, scale, shift } => Function::Power { power, scale, shift },
            CpuFunction::Softmax { .. } => Function::Softmax,
        };
        let is_softmax = matches!(function, Function::Softmax);
        if is_softmax && size.pixels() > 1 {
            self.complain(
                "nvdla.ignored",
                format!("the input is {size}, but the runtime takes it as one packed pixel"),
            );
        }
        let mut cube = |kind, role, buffer: &CpuBuffer| {
            let at = self.resolve(role, buffer.address, buffer.offset)?;
            let cube =
                Cube { at, ..Cube::packed(Size { width: 1, height: 1, ..size }, atom_channels, element.bytes()) };
            let (line_stride, surface_stride) = (buffer.line_stride as usize, buffer.surf_stride as usize);
            let cube = if is_softmax { cube } else { Cube { size, line_stride, surface_stride, ..cube } };
            self.access(kind, role, cube.span()).map(|()| cube)
        };
        Ok(Cpu {
            function,
            source: cube(Kind::Read, "input", src)?,
            destination: cube(Kind::Write, "output", dst)?,
            element,
            steps: [operation.input_scale, operation.output_scale],
        })
    }
}
