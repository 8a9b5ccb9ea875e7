//! Judges what a board left in the folder of `tenon bundle`.

use std::path::Path;

use serde_json::json;
use tenon::compare::{Comparison, Recording};
use tenon::{Error, Result, Tensor};
use tenon_ir::count;

use super::{Compare, Side, given_or_seeded};
use crate::bundle::{Manifest, Returned};
use crate::describe::Report;
use crate::inputs::{Inputs, tensor_type};
use crate::open::{MissingWeights, Opened};

impl Compare {
    /// The folder, if it is given alone or is what a model is set against.
    pub(super) fn bundle(&self) -> Option<&Path> {
        match &self.against[..] {
            _ if self.engine.is_dir() => Some(&self.engine),
            [only] => Some(Path::new(only)).filter(|folder| Manifest::is_in(folder)),
            _ => None,
        }
    }

    /// The steps are always those of the bundle's own model, which is what the board built.
    pub(super) fn with_bundle(&self, folder: &Path) -> Result<(Report, Side, Comparison)> {
        let is_alone = self.engine.is_dir();
        if is_alone && (self.options.has_build_options() || self.inputs.is_given() || !self.against.is_empty()) {
            return Err(Error::input("option", "a bundle holds its own model, inputs and precision")
                .file(folder)
                .help("give the folder alone, or a model with `--against` and the folder"));
        }
        let returned = Returned::open(folder)?;
        let (network, inputs) = returned.network()?;
        let (mut report, own) = if is_alone { (Report::new(), None) } else { self.own_side(&returned, &inputs)? };
        let (runs, Manifest { device, precision, .. }) = (returned.runs(), &returned.manifest);
        report.field(
            "against",
            format!("{} ({device}, {precision}), from the runs: {}", folder.display(), runs.join(", ")),
        );
        if let Some(own) = own.filter(|own| !own.matches()) {
            return Ok((report, Side::Engine, own));
        }

        let mut comparison = network.compare_with(&inputs, &returned.recording()?)?;
        if comparison.matches() {
            returned.check_longest_ran()?;
        }
        comparison.notices.extend(returned.notices());
        let next = comparison.fault.as_ref().and_then(|fault| returned.next_prefix(&network, &fault.suspects));
        let versions = returned.versions();
        for label in ["module", "l4t", "tensorrt", "kernel", "power"] {
            versions.get(label).and_then(|fact| fact.as_str()).into_iter().for_each(|fact| report.field(label, fact));
        }
        report.extend(json!({"bundle": {"runs": runs, "next_prefix": next, "versions": versions}}));
        Ok((report, Side::Against, comparison))
    }

    /// Checks that the model or engine computes what the bundle expects. An engine's own steps are judged too.
    fn own_side(&self, returned: &Returned, bundled: &[Tensor]) -> Result<(Report, Option<Comparison>)> {
        let Manifest { source_inputs, precision, .. } = &returned.manifest;
        if self.options.precision.iter().any(|stated| stated != precision) {
            let error = Error::input("option", format!("the bundle was run in {precision}"));
            return Err(error.file(&returned.folder).help("leave out `--precision`"));
        }
        let (options, builds) = self.own_options()?;
        let named: Vec<_> = source_inputs.iter().cloned().zip(bundled.iter().cloned()).collect();
        let (opened, mut inputs) =
            Opened::with_hints(&self.engine, &options, &self.inputs, MissingWeights::Refuse, &named)?;
        let expected = returned.expected()?;
        if inputs.outputs.len() != expected.len() {
            return Err(returned.of_another_model(&format!("it has {}", count(expected.len(), "output"))));
        }
        take_inputs(&mut inputs, &named, returned)?;
        let outputs = inputs.outputs.iter().zip(expected);
        let expected = outputs.fold(Recording::new(), |all, (port, tensor)| all.tensor(&port.name, tensor));
        let inputs = given_or_seeded(&inputs);
        let (report, same, own) = match opened {
            Opened::Model(network) if !builds => {
                let rounding = if network.is_quantised() { *precision } else { Default::default() };
                (Report::new(), network.compare_with(&inputs, &expected.precision(rounding)), None)
            }
            opened => {
                let engine = self.build(opened, &options)?;
                let same = engine.compare_with(&inputs, &expected.precision(engine.info().precision));
                (Report::about(&engine), same, Some(engine.compare(&inputs)?))
            }
        };
        match same {
            Ok(same) if same.matches() => Ok((report, own)),
            Err(error) if error.diagnostics()[0].code != "compare.against" => Err(error),
            _ => Err(returned.of_another_model("the outputs that it expects are not this one's")),
        }
    }
}

/// Gives each input the bundle's data, which any `--input` must equal. `bundled` go by the source's names.
fn take_inputs(inputs: &mut Inputs, bundled: &[(String, Tensor)], returned: &Returned) -> Result<()> {
    // The bundle's own model may name them otherwise, and lacks those that the source ignores.
    let is_by_position = inputs.tensors.len() == bundled.len();
    for (at, (name, tensor)) in bundled.iter().enumerate() {
        let mut all = inputs.tensors.iter_mut();
        let found = if is_by_position { all.nth(at) } else { all.find(|(port, _)| port.name == *name) };
        let (port, given) = found.ok_or_else(|| returned.of_another_model(&format!("it has the input `{name}`")))?;
        if *tensor.ty() != tensor_type(port) {
            return Err(returned.of_another_model(&format!("its `{name}` is {}", tensor.ty())));
        }
        if given.replace(tensor.clone()).is_some_and(|given| given.bytes() != tensor.bytes()) {
            let error = Error::input("option", format!("the bundle was run on other data for `{name}`"));
            return Err(error.file(&returned.folder).help("leave out `--input`"));
        }
    }
    Ok(())
}
