//! `--testFile`: FP32 values of all the inputs and then all the outputs, any number of times.

use std::path::{Path, PathBuf};

use tenon::{DType, Device, Engine, Error, ErrorKind, Precision, Result, Tensor};
use tenon_ir::{count, file, format_shape};

use crate::nvidia::binding::Binding;
use crate::nvidia::interface::Bindings;
use crate::nvidia::log::Log;

const DLA_TOLERANCE: f64 = 1e-2;
/// No bound holds for every network in INT8. This one tells rounding from scales that do not suit.
const INT8_TOLERANCE: f64 = 1e-1;

pub struct TestFile {
    path: PathBuf,
    values: Tensor,
    tests: usize,
}

fn elements(binding: &Binding) -> usize {
    binding.shape().iter().product()
}

impl TestFile {
    pub fn open(path: &Path, bindings: &Bindings) -> Result<Self> {
        let (bytes, all) = (file::read(path)?, bindings.inputs.iter().chain(&bindings.outputs));
        let test_bytes = size_of::<f32>() * all.clone().map(elements).sum::<usize>();
        if bytes.is_empty() || !bytes.len().is_multiple_of(test_bytes) {
            let parts =
                Vec::from_iter(all.map(|it| format!("`{}` {}", it.name(), format_shape(it.shape())))).join(", ");
            return Err(Error::input(
                "test.size",
                format!("has {} bytes, but each test takes {test_bytes}", bytes.len()),
            )
            .file(path)
            .help(format!("write these as FP32 with no header, once for each test: {parts}")));
        }
        let tests = bytes.len() / test_bytes;
        let values = Tensor::from_bytes(DType::F32, &[bytes.len() / size_of::<f32>()], bytes)
            .map_err(|error| error.file(path))?;
        Ok(Self { path: path.into(), values, tests })
    }

    /// Judges the relative L2 error of each output.
    pub fn run(&self, engine: &Engine, bindings: &Bindings, log: &Log) -> Result<()> {
        let (info, mut context, mut start) = (engine.info(), engine.context()?, 0);
        let tolerance = match (info.precision, info.device) {
            _ if engine.written_graph(&info.shapes[0]).is_quantised() => INT8_TOLERANCE,
            (Precision::Int8, _) => INT8_TOLERANCE,
            (_, Device::Dla) => DLA_TOLERANCE,
            (precision, _) => precision.tolerance(),
        };
        let mut next = |binding: &Binding| {
            let tensor = binding.to_model(|index| self.values.get(start + index));
            start += elements(binding);
            tensor
        };
        let mut failed = 0;
        for test in 0..self.tests {
            let outputs = context.infer(&Vec::from_iter(bindings.inputs.iter().map(&mut next)))?;
            let mut passes = true;
            for (binding, found) in bindings.outputs.iter().zip(&outputs) {
                let mut distance = tenon_reference::Distance::default();
                distance.add(found, &next(binding));
                let (error, name) = (distance.relative(), binding.name());
                let verdict = if error <= tolerance { "passed" } else { "FAILED" };
                log.info(&format!("Test {test}, output \"{name}\": {verdict}, with a relative error of {error:.1e} ({tolerance:.0e} is allowed)"));
                passes &= error <= tolerance;
            }
            failed += usize::from(!passes);
        }
        let message = format!("{failed} of {} failed, so the engine was not saved", count(self.tests, "test"));
        let mismatch = Error::new(ErrorKind::Mismatch, "test.mismatch", message).file(&self.path);
        Error::all((failed > 0).then(|| mismatch.help("`tenon compare` finds the first layer that differs")))
    }
}
