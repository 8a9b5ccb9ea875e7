//! Look-up tables, and CDP, which is built around one.

use std::sync::Arc;

use tenon_ir::Result;
use tenon_loadable as file;
use tenon_loadable::{CdpOp, LutMethod, LutTable, Surfaces};

use super::{Decoder, Kind};
use crate::memory::Element;
use crate::units::cdp::Cdp;
use crate::units::integer::{Converter, sign_extend};
use crate::units::lut::{Lut, Owner, Priorities, Slope, Spacing, Table};

impl Decoder<'_> {
    pub(super) fn lut(&mut self, luts: &[file::Lut], index: i16, element: Element, owner: Owner) -> Result<Arc<Lut>> {
        let float = element == Element::F16;
        let lut = usize::try_from(index).ok().and_then(|index| luts.get(index)).ok_or_else(|| {
            self.error(
                "nvdla.bounds",
                format_args!("it looks values up in LUT {index}, and the task has {}", luts.len()),
            )
        })?;
        // The width of the registers for a table's two ends, and how much of that the arithmetic has.
        let bits = if owner == Owner::Cdp { 38 } else { 32 };
        let used = if (owner, element) == (Owner::Cdp, Element::I8) { 22 } else { bits };
        let mut table = |entries: &[i16], spacing, bounds: [u64; 2], slopes: [file::Slope; 2]| {
            let [start, end] = bounds.map(|bound| {
                // A negative bound may come extended with its sign, or with zeros.
                let bound = if bound >> bits == 0 { sign_extend(bound as i64, bits) } else { bound as i64 };
                if float { bound } else { self.signed("a table's start or end", bound.clamp(-1 << 62, 1 << 62), used) }
            });
            let [below, above] = slopes.map(|slope| Slope {
                scale: slope.scale,
                shift: if float { 0 } else { self.signed("a slope's shift", slope.shift, 5) as i8 },
            });
            let spacing = match spacing {
                Spacing::Linear(shift) if !float && owner == Owner::Cdp => {
                    Spacing::Linear(self.signed("a table's index shift", shift, 6) as i8)
                }
                other => other,
            };
            Table { entries: entries.to_vec(), spacing, start, end, below, above }
        };
        let spacing = match lut.method {
            LutMethod::Exponential => Spacing::Exponential(lut.le_offset),
            LutMethod::Linear => Spacing::Linear(lut.le_offset),
        };
        let lo_spacing = Spacing::Linear(lut.lo_shift);
        let tables = [
            table(&lut.le_table, spacing, [lut.le_start, lut.le_end], [lut.le_underflow, lut.le_overflow]),
            table(&lut.lo_table, lo_spacing, [lut.lo_start, lut.lo_end], [lut.lo_underflow, lut.lo_overflow]),
        ];
        let [underflow, overflow, tie] =
            [lut.underflow_priority, lut.overflow_priority, lut.hybrid_priority].map(|table| table == LutTable::Lo);
        Ok(Arc::new(Lut::new(&tables, Priorities { underflow, overflow, tie }, owner)))
    }

    pub(super) fn cdp(&mut self, op: &CdpOp, surfaces: &Surfaces, luts: &[file::Lut]) -> Result<Cdp> {
        self.firmware_demands(op.in_precision == op.out_precision, "one precision for input and output")?;
        let element = self.element(op.in_precision)?;
        let size = self.size("input", &surfaces.src);
        self.expect_size("output", &surfaces.dst, size);
        let source = self.cube("input", &surfaces.src, size, element)?;
        let destination = self.cube("output", &surfaces.dst, size, element)?;
        self.access(Kind::Read, "input", source.span())?;
        self.access(Kind::Write, "output", destination.span())?;
        if !op.bypass_sqsum && ![3, 5, 7, 9].contains(&op.local_size) {
            self.complain(
                "nvdla.field",
                format!("`local_size` is {}, and its register holds 3, 5, 7 or 9", op.local_size),
            );
        }
        let reach = ((i32::from(op.local_size) - 1) / 2 - 1).rem_euclid(4) as usize + 1;
        let [input_converter, output_converter] = match element {
            Element::F16 => [Converter::IDENTITY; 2],
            Element::I8 => {
                [self.fixed_converter("in_cvt", op.in_cvt, 8, 5), self.fixed_converter("out_cvt", op.out_cvt, 25, 6)]
            }
            Element::I16 => {
                [self.fixed_converter("in_cvt", op.in_cvt, 16, 5), self.fixed_converter("out_cvt", op.out_cvt, 32, 6)]
            }
        };
        Ok(Cdp {
            source,
            destination,
            element,
            input_converter,
            output_converter,
            reach: (!op.bypass_sqsum).then_some(reach),
            multiply: !op.bypass_out_mul,
            lut: self.lut(luts, op.lut_index, element, Owner::Cdp)?,
        })
    }
}
