//! RUBIK and BDMA, which only move bytes.

use tenon_ir::Result;
use tenon_loadable as file;
use tenon_loadable::{BdmaSurfaces, RubikMode, RubikOp, Surfaces};

use super::{Decoder, Kind, SIDE_BITS};
use crate::memory::{Element, Repeat, Size, Span};
use crate::units::bdma::Bdma;
use crate::units::rubik::Rubik;

const PLANE_ALIGNMENT: usize = 64;

impl Decoder<'_> {
    pub(super) fn rubik(&mut self, op: &RubikOp, Surfaces { src, dst }: &Surfaces) -> Result<Rubik> {
        self.require(self.config.has_rubik(), "RUBIK engine")?;
        let element = self.element(op.precision)?;
        let size = self.size("input", src);
        let rubik = match op.mode {
            RubikMode::Contract => {
                let strides @ [across, down] =
                    [self.count("stride_x", op.stride_x, 5), self.count("stride_y", op.stride_y, 5)];
                let channels = self.count("output channels", dst.channel, SIDE_BITS);
                let output = Size { width: size.width * across, height: size.height * down, channels };
                self.count("output width", output.width as i64, SIDE_BITS);
                self.expect_size("output", dst, output);
                let destination = self.cube("output", dst, output, element)?;
                let read =
                    Size { channels: across * down * destination.surfaces() * destination.atom_channels, ..size };
                Rubik::Contract { source: self.cube("input", src, read, element)?, destination, strides }
            }
            RubikMode::Split => {
                self.expect_size("output", dst, size);
                Rubik::Split {
                    source: self.cube("input", src, size, element)?,
                    planes: self.planes("output", dst, size, element)?,
                }
            }
            RubikMode::Merge => {
                let met = src.plane_stride != 0 && src.plane_stride.is_multiple_of(32);
                self.firmware_demands(met, "a plane stride that is a positive multiple of 32")?;
                self.expect_size("output", dst, size);
                Rubik::Merge {
                    planes: self.planes("input", src, size, element)?,
                    destination: self.cube("output", dst, size, element)?,
                }
            }
        };
        self.access(Kind::Read, "input", rubik.source())?;
        self.access(Kind::Write, "output", rubik.destination())?;
        Ok(rubik)
    }

    fn planes(&mut self, role: &str, cube: &file::Cube, size: Size, element: Element) -> Result<Span> {
        let at = self.address(role, cube)?;
        for (what, bytes) in [("offset", at.offset), ("line stride", cube.line_stride as usize)] {
            if !bytes.is_multiple_of(PLANE_ALIGNMENT) {
                let cause = format!("the planar {role}'s {what} is {bytes}, not a multiple of {PLANE_ALIGNMENT}");
                self.complain("nvdla.alignment", cause);
            }
        }
        Ok(Span {
            at,
            line_bytes: (size.width * element.bytes()).next_multiple_of(self.config.atom_bytes()),
            lines: Repeat { count: size.height, stride: self.aligned(role, "line stride", cube.line_stride as usize) },
            surfaces: Repeat {
                count: size.channels,
                stride: self.aligned(role, "plane stride", cube.plane_stride as usize),
            },
        })
    }

    pub(super) fn bdma(&mut self, surfaces: &BdmaSurfaces) -> Result<Bdma> {
        self.require(self.config.has_bdma(), "BDMA engine")?;
        if surfaces.transfers.is_empty() {
            let cause = "with no transfers it raises no interrupt, so the firmware may never see it finish";
            self.complain("nvdla.deadlock", cause);
        }
        let mut transfers = Vec::new();
        for transfer in &surfaces.transfers {
            let (line_size, lines, repeats) = (transfer.line_size, transfer.line_repeat, transfer.surface_repeat);
            self.firmware_demands(line_size > 0 && line_size.is_multiple_of(32), "lines of whole 32-byte units")?;
            self.firmware_demands(
                [lines, repeats].iter().all(|count| (1..=8192).contains(count)),
                "1 to 8192 lines and surfaces",
            )?;
            let line_bytes = 32 * self.count("32-byte units in a line", line_size / 32, 13);
            let mut side = |kind, role, domain, address, line: u32, surface: u32| {
                let met = line >= line_size && u64::from(surface) >= u64::from(line) * u64::from(lines);
                self.firmware_demands(met, format_args!("strides that keep the {role}'s lines and surfaces apart"))?;
                let span = Span {
                    at: self.address_in(domain, role, address, 0)?,
                    line_bytes,
                    lines: Repeat { count: lines as usize, stride: self.aligned(role, "line stride", line as usize) },
                    surfaces: Repeat {
                        count: repeats as usize,
                        stride: self.aligned(role, "surface stride", surface as usize),
                    },
                };
                self.access(kind, role, span).map(|()| span)
            };
            let file::Transfer { source_address, source_line, source_surface, .. } = *transfer;
            let file::Transfer { destination_address, destination_line, destination_surface, .. } = *transfer;
            transfers.push((
                side(Kind::Read, "input", surfaces.source_type, source_address, source_line, source_surface)?,
                side(
                    Kind::Write,
                    "output",
                    surfaces.destination_type,
                    destination_address,
                    destination_line,
                    destination_surface,
                )?,
            ));
        }
        Ok(Bdma { transfers })
    }
}
