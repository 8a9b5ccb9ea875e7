//! What a stored file took and gave, kept beside it as `NAME.answers`, in JSON.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tenon::nvdla::Loadable;
use tenon::{Builder, Device, Engine, Port, Precision, ShapeSet, Tensor};

use super::networks::ramp;

#[derive(Serialize, Deserialize)]
pub struct Answers {
    /// Of real outputs, in the relative L2 norm. Kernels and passes may change, so the bits need not stay.
    tolerance: f64,
    /// One for each set of shapes. Each input holds a [`ramp`].
    runs: Vec<Run>,
}

#[derive(Serialize, Deserialize)]
struct Run {
    inputs: Vec<String>,
    outputs: Vec<(String, Vec<f32>)>,
}

fn input(port: &Port) -> Tensor {
    ramp(&port.shape).cast(port.dtype)
}

impl Run {
    fn new(inputs: &[Port], outputs: &[Port], results: &[Tensor]) -> Self {
        let output = |(port, it): (&Port, &Tensor)| (format!("{} {}", port.name, it.ty()), it.to_f32().into_owned());
        Self {
            inputs: inputs.iter().map(|port| format!("{} {}", port.name, input(port).ty())).collect(),
            outputs: outputs.iter().zip(results).map(output).collect(),
        }
    }

    fn ports(&self) -> Vec<&String> {
        self.inputs.iter().chain(self.outputs.iter().map(|(port, _)| port)).collect()
    }
}

impl Answers {
    pub fn of_engine(engine: &Engine) -> Self {
        let (info, mut context) = (engine.info(), engine.context().unwrap());
        let run = |ShapeSet { inputs, outputs, .. }: &ShapeSet| {
            Run::new(inputs, outputs, &context.infer(&Vec::from_iter(inputs.iter().map(input))).unwrap())
        };
        let tolerance = match (info.device, info.precision) {
            (Device::Dla, Precision::Fp16) => 1e-2,
            (Device::Dla, _) => 5e-2,
            (_, precision) => precision.tolerance(),
        };
        Self { tolerance, runs: info.shapes.iter().map(run).collect() }
    }

    pub fn of_loadable(builder: &Builder, loadable: &Loadable) -> Self {
        let (listing, mut simulation) = (loadable.listing(), builder.simulate(loadable).unwrap());
        let [inputs, outputs] = [&listing.inputs, &listing.outputs].map(|side| [side[0].port.clone()]);
        simulation.set_input(0, &input(&inputs[0])).unwrap();
        assert_eq!(simulation.run().complaints, []);
        Self { tolerance: 1e-2, runs: vec![Run::new(&inputs, &outputs, &[simulation.output(0).unwrap()])] }
    }

    pub fn save_beside(&self, file: &Path) {
        fs::write(file.with_extension("answers"), serde_json::to_string(self).unwrap() + "\n").unwrap();
    }

    #[track_caller]
    pub fn hold_to(&self, file: &Path) {
        let then: Self = serde_json::from_slice(&fs::read(file.with_extension("answers")).unwrap()).unwrap();
        let [ports, ports_then] = [self, &then].map(|it| Vec::from_iter(it.runs.iter().map(Run::ports)));
        assert_eq!(ports, ports_then, "{}", file.display());
        let [outputs, outputs_then] = [self, &then].map(|it| it.runs.iter().flat_map(|run| &run.outputs));
        for ((port, values), (_, values_then)) in outputs.zip(outputs_then) {
            let [actual, expected] = [values, values_then].map(|it| Tensor::new(&[it.len()], it.clone()).unwrap());
            let error = tenon_reference::relative_error(&actual, &expected);
            assert!(error <= then.tolerance, "{}: {port} is off by {error:e}", file.display());
        }
    }
}
