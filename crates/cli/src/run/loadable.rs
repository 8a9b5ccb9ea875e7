//! `tenon run` for a bare loadable.

use std::time::Duration;

use serde_json::json;
use tenon::{Error, Result};

use super::{Run, missing};
use crate::describe::{self, Report};
use crate::inputs::{Inputs, tensor_type};
use crate::loadable;

impl Run {
    pub(super) fn simulate(&self) -> Result<Report> {
        let (file, mut simulation) = loadable::open(&self.engine, &self.options)?;
        let listing = file.listing();
        let (sources, given) = self.inputs.fill(listing, &mut simulation)?;
        // Some test loadables carry their own input.
        let absent = listing.inputs.iter().zip(given).filter(|(_, is_given)| !is_given).map(|(binding, _)| binding);
        let absent = absent.filter(|binding| listing.memory[binding.memory].contents.is_empty());
        Error::all(absent.map(|binding| missing(&binding.port)))?;

        let [ports, outputs] = loadable::ports(listing);
        let types: Vec<_> = ports.iter().map(tensor_type).collect();
        let inputs: Inputs = sources.into_inputs(ports.into_iter().map(|port| (port, None)).collect(), outputs);
        self.check_destinations(&inputs)?;
        let frame = if self.classes.detection.are_given() { self.frame(&inputs)? } else { None };
        let classes = self.classes.prepare(&types, &inputs.outputs, frame)?;

        let outcome = simulation.run();
        let outputs = (0..inputs.outputs.len()).map(|index| simulation.output(index)).collect::<Result<Vec<_>>>()?;
        let mut report = loadable::report(listing, &simulation, self.options.dla.exact, &outcome.complaints);
        report.extend(json!({"compute_ms": describe::milliseconds(outcome.times.iter().sum::<Duration>())}));
        self.finish(report, &inputs, &outputs, classes)
    }
}
