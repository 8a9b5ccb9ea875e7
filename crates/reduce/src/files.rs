//! A case on disk.

use std::path::{Path, PathBuf};

use tenon_formats::{OnnxFile, tensors};
use tenon_ir::{Graph, Result, Tensor, verify};

use crate::{Case, Reducer};

/// The newest opset that is written unasked, which old boards still read.
const USUAL_OPSET: u32 = 13;

pub struct Files {
    pub model: PathBuf,
    /// An `.npz` file with an array for each input, under its name.
    pub input: PathBuf,
    /// The same for the outputs.
    pub expected: PathBuf,
}

impl Files {
    pub fn beside(model: &Path) -> Self {
        let [input, expected] = ["input.npz", "expected.npz"].map(|extension| model.with_extension(extension));
        Self { model: model.into(), input, expected }
    }
}

/// A case that is ready to be written.
#[derive(Clone)]
pub(crate) struct Sample {
    pub case: Case,
    pub expected: Vec<Tensor>,
    model: OnnxFile,
}

impl Sample {
    pub fn new(case: Case, reducer: &Reducer<'_>, is_checked: bool) -> Result<Self> {
        verify(&case.graph)?;
        let model = export(case.graph.clone(), reducer.opset)?;
        Ok(Self { expected: case.expected(reducer.compute, is_checked)?, model, case })
    }

    pub fn save(&self, files: &Files) -> Result<()> {
        let graph = &self.case.graph;
        let inputs = graph.inputs.iter().map(|&id| graph[id].name.as_str()).zip(&self.case.inputs);
        let outputs = graph.results().map(|(_, output)| output.name.as_str()).zip(&self.expected);
        tensors::write_npz(&files.input, &Vec::from_iter(inputs))?;
        tensors::write_npz(&files.expected, &Vec::from_iter(outputs))?;
        self.model.save(&files.model)
    }

    /// The ways in which the outputs could upset a comparison by themselves: a value is not finite, one is beyond
    /// FP16, or an output is zero everywhere, so that no error is small beside it.
    pub fn hazards(&self) -> [bool; 3] {
        const FP16_MAX: f32 = 65504.0;
        let reals = self.expected.iter().filter(|tensor| tensor.dtype().is_float());
        let reals: Vec<_> = reals.map(Tensor::to_f32).collect();
        let any = |holds: fn(f32) -> bool| reals.iter().any(|values| values.iter().copied().any(holds));
        let has_blank = reals.iter().any(|values| values.iter().all(|&x| x == 0.0));
        [any(|x| !x.is_finite()), any(|x| x.abs() > FP16_MAX), has_blank]
    }
}

fn export(mut graph: Graph, opset: Option<u32>) -> Result<OnnxFile> {
    tenon_quant::spell_out_weights(&mut graph, true)?;
    let own = graph.source.opset.filter(|_| graph.source.format == "onnx").and_then(|opset| opset.try_into().ok());
    match opset {
        Some(_) => OnnxFile::new(&graph, opset),
        None => OnnxFile::preferring(&graph, own.unwrap_or(USUAL_OPSET)),
    }
}
