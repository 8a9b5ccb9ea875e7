//! `tenon run`: one inference, from files to files.

mod loadable;

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;
use tenon::{Error, Port, Precision, Result, Tensor};
use tenon_formats::pictures::Frame;
use tenon_formats::tensors::{self, FileKind};
use tenon_ir::{Scalar, format_shape};
use tenon_runtime::range;

use crate::classes::{ClassOptions, Classes};
use crate::describe::{self, Report};
use crate::inputs::{InputOptions, Inputs, tensor_type};
use crate::open::{self, MissingWeights, Opened};
use crate::options::EngineOptions;
use crate::{console, destination};

#[derive(Args)]
pub struct Run {
    /// An engine, an NVDLA loadable, or a model to build in memory
    engine: PathBuf,

    /// Save every output, under its name
    #[arg(long, value_name = "OUT.npz")]
    save: Option<PathBuf>,

    /// Save the inputs, the outputs and every tensor between the engine's steps, under their source names
    #[arg(long, value_name = "OUT.npz")]
    save_tensors: Option<PathBuf>,

    #[command(flatten)]
    inputs: InputOptions,

    #[command(flatten)]
    classes: ClassOptions,

    #[command(flatten)]
    options: EngineOptions,
}

impl Run {
    pub fn execute(&self) -> Result<Report> {
        if open::is_loadable(&self.engine)? {
            if self.save_tensors.is_some() {
                return Err(Error::input("option", "`--save-tensors` needs source names, and a loadable has none")
                    .help("use --save, or give the engine or the model"));
            }
            return self.simulate();
        }
        let (opened, inputs) = Opened::new(&self.engine, &self.options, &self.inputs, MissingWeights::Refuse)?;
        let given = all_given(&inputs)?;
        self.check_destinations(&inputs)?;
        let types: Vec<_> = given.iter().map(|(_, tensor)| tensor.ty().clone()).collect();
        let classes = self.classes.prepare(&types, &inputs.outputs, self.frame(&inputs)?)?;

        let engine = opened.into_engine(self.options.builder()?)?;
        if engine.info().precision == Precision::Fp16 {
            given.iter().for_each(|(name, tensor)| warn_of_range(name, tensor));
        }
        let mut context = engine.context()?;
        given.iter().try_for_each(|(name, tensor)| context.set_input(name, tensor))?;
        let time = context.run()?;
        let ports = &inputs.outputs;
        let outputs = ports.iter().map(|port| context.output(&port.name)).collect::<Result<Vec<_>>>()?;

        let mut report = Report::about(&engine);
        report.extend(json!({"compute_ms": describe::milliseconds(time)}));
        let Some(path) = &self.save_tensors else { return self.finish(report, &inputs, &outputs, classes) };
        let recording = engine.record(&Vec::from_iter(given.iter().map(|(_, tensor)| (*tensor).clone())))?;
        report.extend(json!({"tensors_file": path.to_string_lossy()}));
        let report = self.finish(report, &inputs, &outputs, classes)?;
        tensors::write_npz(path, &Vec::from_iter(recording.tensors())).map(|()| report)
    }

    /// Describes the outputs, and writes the files.
    fn finish(
        &self,
        mut report: Report,
        inputs: &Inputs,
        outputs: &[Tensor],
        classes: Option<Classes>,
    ) -> Result<Report> {
        let ports = &inputs.outputs;
        summarise(ports, outputs, &mut report);
        // The classes come first, because the values can still be refused there.
        if let Some(classes) = classes
            && let Some(position) = ports.iter().position(|port| port.name == classes.output)
        {
            classes.report(&outputs[position], inputs.stretched_from, &mut report)?;
        }
        if let Some(path) = &self.save {
            let arrays: Vec<_> = ports.iter().map(|port| port.name.as_str()).zip(outputs).collect();
            tensors::write_npz(path, &arrays)?;
            report.extend(json!({"file": path.to_string_lossy()}));
        }
        let saved: Vec<_> = self.destinations().map(|path| path.to_string_lossy()).collect();
        if !saved.is_empty() {
            report.line("");
            report.field("saved", saved.join(", "));
        }
        Ok(report)
    }

    /// The picture, if that is all that the network is given.
    fn frame(&self, inputs: &Inputs) -> Result<Option<Frame>> {
        match (&inputs.paths[..], &inputs.tensors[..]) {
            ([path], [(port, _)]) if matches!(tensors::sniff(path)?, FileKind::Picture) => {
                Frame::new(path, &tensor_type(port), self.inputs.pictures.preprocess().resize).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn destinations(&self) -> impl Iterator<Item = &Path> {
        [&self.classes.mask, &self.classes.detection.draw, &self.save, &self.save_tensors]
            .into_iter()
            .filter_map(Option::as_deref)
    }

    fn check_destinations(&self, inputs: &Inputs) -> Result<()> {
        let network = open::files(&self.engine, &self.options.model)?;
        let read = inputs.paths.iter().chain(&self.classes.labels).chain(&self.options.calibration).chain(&network);
        let written = Vec::from_iter(self.destinations().map(PathBuf::from));
        destination::check_all(&written, &Vec::from_iter(read.cloned()))?;
        self.save.iter().try_for_each(|path| destination::check_extension(path, "--save", "npz"))?;
        self.save_tensors.iter().try_for_each(|path| destination::check_extension(path, "--save-tensors", "npz"))?;
        self.classes.mask.iter().try_for_each(|path| destination::check_extension(path, "--mask", "png"))
    }
}

fn missing(Port { name, dtype, shape, .. }: &Port) -> Error {
    Error::input("input.missing", format!("nothing is given for the input `{name}`"))
        .help(format!("add `--input {name}=FILE`, with {dtype} {}", format_shape(shape)))
}

fn all_given(inputs: &Inputs) -> Result<Vec<(&str, &Tensor)>> {
    Error::all(inputs.tensors.iter().filter(|(_, tensor)| tensor.is_none()).map(|(port, _)| missing(port)))?;
    Ok(inputs.tensors.iter().filter_map(|(port, tensor)| Some((port.name.as_str(), tensor.as_ref()?))).collect())
}

/// An overflow inside a network can leave its outputs finite, and wrong.
fn warn_of_range(name: &str, input: &Tensor) {
    if let Some(peak) = range::beyond_headroom(input) {
        console::warning(&format!(
            "the input `{name}` reaches {peak:.0}, but FP16's range was checked on inputs from 0 to 1, so a layer may \
             overflow unseen; compare with fp32 using `tenon eval`"
        ));
    }
}

struct Statistics {
    /// The minimum, maximum and mean of the finite elements, if there are any.
    finite: [Option<f64>; 3],
    nan: usize,
    infinite: usize,
}

impl Statistics {
    fn of(tensor: &Tensor) -> Self {
        let (mut min, mut max, mut sum) = (f64::INFINITY, f64::NEG_INFINITY, 0.0);
        let (mut finite, mut nan, mut infinite) = (0usize, 0, 0);
        for value in tensor.scalars().map(Scalar::float) {
            match value {
                _ if value.is_nan() => nan += 1,
                _ if value.is_infinite() => infinite += 1,
                _ => (min, max, sum, finite) = (min.min(value), max.max(value), sum + value, finite + 1),
            }
        }
        Self { finite: [min, max, sum / finite as f64].map(|figure| (finite > 0).then_some(figure)), nan, infinite }
    }
}

fn summarise(ports: &[Port], outputs: &[Tensor], report: &mut Report) {
    let (mut rows, mut entries) = (Vec::new(), Vec::new());
    for (Port { name, dtype, .. }, tensor) in ports.iter().zip(outputs) {
        // The port's shape is only a bound if the size depends on the data.
        let shape = tensor.shape();
        let Statistics { finite, nan, infinite } = Statistics::of(tensor);
        if nan + infinite > 0 {
            let count = tensor.scalars().len();
            console::warning(&format!("the output `{name}` has {nan} NaN and {infinite} infinite of {count} values"));
        }
        let [min, max, mean] = finite;
        entries.push(json!({
            "name": name, "dtype": dtype, "shape": shape,
            "min": min, "max": max, "mean": mean, "nan": nan, "infinite": infinite,
        }));
        let [min, max, mean] = finite.map(|figure| figure.map_or("-".into(), describe::number));
        rows.push([name.clone(), dtype.to_string(), format_shape(shape), min, max, mean]);
    }
    report.table(["output", "type", "shape", ">min", ">max", ">mean"], rows);
    report.extend(json!({"outputs": entries}));
}
