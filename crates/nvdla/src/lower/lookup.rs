//! CDP's work: normalisation across channels, and table functions where SDP has no table.

use tenon_ir::{Lrn, Unary};
use tenon_loadable::CdpOp;

use crate::cube::{Cube, Cut, pieces};
use crate::hardware::{MAX_EXTENT, converter};
use crate::pass::{Operand, Pass, Sink};
use crate::program::{Program, Work};
use crate::tables::{self, Units};

impl Program {
    pub fn normalise(&mut self, source: Cube, lrn: &Lrn, result: Cube) {
        let summing = CdpOp { local_size: lrn.size as u8, ..CdpOp::default() };
        if self.hardware.is_integer {
            let (step, peak) = (f64::from(source.step), f64::from(lrn.bias.powf(-lrn.beta)));
            let units = Units { input: step * step, output: peak / f64::from(i16::MAX) };
            let (lut_index, out_cvt) = (
                self.table(tables::normalisation(lrn, units)),
                converter(units.output * step / f64::from(result.step)),
            );
            return self.lookup(CdpOp { lut_index, out_cvt, ..summing }, source, result);
        }
        let mut looked_up = source;
        for (table, bypass_sqsum) in tables::normalisation_by_octaves(lrn).into_iter().zip([false, true]) {
            let (lut_index, next) = (self.table(table), self.scratch(source.extents(), 1.0));
            self.lookup(CdpOp { lut_index, bypass_sqsum, bypass_out_mul: true, ..summing }, looked_up, next);
            looked_up = next;
        }
        self.process(source, &Sink { cube: result, pass: Pass::scaling(false, Operand::Elements(looked_up)) });
    }

    /// In INT8 only.
    pub fn tabulate(&mut self, source: Cube, function: Unary, result: Cube) {
        let units = Units { input: source.step.into(), output: result.step.into() };
        let lut_index = self.table(tables::byte_by_byte(function, units));
        self.lookup(CdpOp { lut_index, bypass_sqsum: true, bypass_out_mul: true, ..CdpOp::default() }, source, result);
    }

    fn lookup(&mut self, op: CdpOp, source: Cube, result: Cube) {
        let (precision, extents) = (self.hardware.precision, source.extents());
        let Some(axis) = (0..3).find(|&axis| extents[axis] > MAX_EXTENT) else {
            let op = CdpOp { in_precision: precision, out_precision: precision, ..op };
            return self.push(Work::Lookup { op, source, result });
        };
        for cut in pieces(extents[axis], MAX_EXTENT).map(|piece| Cut::along(axis, piece)) {
            self.lookup(op, source.cut(&cut), result.cut(&cut));
        }
    }
}
