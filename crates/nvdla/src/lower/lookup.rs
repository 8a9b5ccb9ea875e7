//! CDP's work: normalisation across channels, and table functions where SDP has no table.

use tenon_ir::{Lrn, Unary};
use tenon_loadable::{CdpOp, Converter};

use crate::cube::{Cube, Cut, pieces};
use crate::hardware::{MAX_EXTENT, converter};
use crate::program::{Program, Work};
use crate::tables::{self, Units};

impl Program {
    pub fn normalise(&mut self, source: Cube, lrn: &Lrn, result: Cube) {
        let (step, peak) = (f64::from(source.step), f64::from(lrn.bias.powf(-lrn.beta)));
        let units = self.hardware.is_integer.then(|| Units { input: step * step, output: peak / f64::from(i16::MAX) });
        let op = CdpOp {
            lut_index: self.table(tables::normalisation(lrn, units)),
            out_cvt: units
                .map_or(Converter::default(), |units| converter(units.output * step / f64::from(result.step))),
            local_size: lrn.size as u8,
            ..CdpOp::default()
        };
        self.lookup(op, source, result);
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
