//! Walks a model's layers, lowers each, and keeps the record of it as written.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use tenon_ir::{
    DType, Error, Graph, OperandForm, Output, OutputRole, Result, Source, SourceLayer, SourceOperand, TensorType,
    ValueId,
};

use super::layer::Layer;
use super::model::{Model, Written};
use super::schedule::{Origin, Schedule};
use super::weights::Weights;
use super::{FORMAT, layers, malformed};
use crate::lower::Builder;
use crate::refusals::{BLOCKED, Refusals, unsupported};
use crate::{DeclaredTensor, ImportOptions};

struct Importer<'a> {
    model: &'a Model,
    net: Builder,
    weights: Weights<'a>,
    /// A tensor that could not be imported has no entry.
    values: HashMap<Origin, ValueId>,
    /// For each tensor whose size depends on the data, the axis and its extent.
    counts: HashMap<Origin, (usize, ValueId)>,
    /// The names of the layers that have taken blobs from the file.
    weighted: HashSet<&'a str>,
}

pub(crate) fn import(model: &Model, _: &Path, options: &ImportOptions) -> Result<Graph> {
    let schedule = Schedule::new(model, &options.outputs);
    schedule.check()?;
    let mut importer = Importer {
        model,
        net: Builder::new(Source { format: FORMAT.into(), notices: model.notices.clone(), ..Source::default() }),
        weights: Weights::new(options)?,
        values: HashMap::new(),
        counts: HashMap::new(),
        weighted: HashSet::new(),
    };
    importer.net.supply(&options.custom_layers);
    let input_faults = importer.add_inputs(&schedule, options)?;
    let mut faults = Faults::default();
    for &position in &schedule.layers {
        if let Err(error) = importer.add_layer(position, &schedule.bottoms[position]) {
            faults.add(&model.layers[position], &error);
        }
    }
    let Importer { mut net, weights, values, counts, .. } = importer;
    let notice = weights.finish();
    Error::all(input_faults.into_iter().chain(faults.refusals.into_errors()))?;

    for (name, origin) in &schedule.outputs {
        let value = values.get(origin).copied();
        let value =
            value.ok_or_else(|| notice.clone().err().unwrap_or(Error::internal("an output was not imported")))?;
        net.output(name, value, net.dtype(value))?;
    }
    let mut graph = net.finish();
    graph.source.notices.extend(notice?);
    for (name, origin) in schedule.outputs {
        if let Some(&(axis, value)) = counts.get(&origin) {
            graph.outputs.push(Output { name, value, role: OutputRole::Count { axis } });
        }
    }
    Ok(graph)
}

impl Importer<'_> {
    /// Returns the faults of single inputs, after which the layers are still worth checking.
    fn add_inputs(&mut self, schedule: &Schedule, options: &ImportOptions) -> Result<Vec<Error>> {
        let kept: Vec<_> = schedule.inputs().map(|(origin, input)| (origin, &input.declared)).collect();
        let only = if let [(_, only)] = kept[..] { Some(only.name.as_str()) } else { None };
        options
            .check_shapes(&self.model.inputs.iter().map(|input| input.declared.clone()).collect::<Vec<_>>(), only)?;
        let mut add = |origin, declared: &DeclaredTensor| {
            let shape = options.shape_of(&resized(declared, options, only), only)?;
            self.values.insert(origin, self.net.input(&declared.name, TensorType::new(DType::F32, shape))?);
            Ok(())
        };
        Ok(kept.into_iter().filter_map(|(origin, declared)| add(origin, declared).err()).collect())
    }

    fn add_layer(&mut self, position: usize, origins: &[Option<Origin>]) -> Result<()> {
        let written = &self.model.layers[position];
        let supplied =
            self.net.is_supplied(&written.op).then_some(layers::Lowering::Many(|layer, net| layer.custom(net)));
        let lowering =
            supplied.or_else(|| layers::find(&written.op)).ok_or_else(|| unknown_type(self.model, written))?;
        let bottom = |(name, origin): (&String, &Option<Origin>)| match origin {
            None => Err(malformed(format!("the bottom `{name}` is not an input, or the top of an earlier layer"))),
            Some(origin) if self.counts.contains_key(origin) => {
                Err(unsupported(format!("the size of `{name}` depends on the data, so it can only be an output")))
            }
            Some(origin) => Ok(self.values.get(origin).copied()),
        };
        let bottoms = written.bottoms.iter().zip(origins).map(bottom).collect::<Result<Vec<_>>>()?;
        let fields = self.model.fields(written)?;
        let mut layer = Layer { written, fields, bottoms, weights: &mut self.weights, blobs: Vec::new(), count: None };

        let first_new = self.net.next_value();
        let (name, op) = (written.name.clone(), written.op.clone());
        self.net.begin_layer(SourceLayer { name, op, attributes: fields.attributes(), ..SourceLayer::default() });
        let tops = match lowering.apply(&mut layer, &mut self.net) {
            Err(error) if error.diagnostics()[0].code == BLOCKED => return fields.finish(),
            tops => tops?,
        };
        fields.finish()?;
        layer.weights.finish_layer(&written.name, layer.blobs.len())?;
        let has_stored = !layer.blobs.is_empty() && !layer.weights.shapes(&written.name).is_empty();
        if has_stored && !self.weighted.insert(&written.name) {
            return Err(malformed("an earlier layer with weights has the same name, so theirs cannot be told apart")
                .help("give each its own name, in the prototxt and in the caffemodel"));
        }
        if tops.len() != written.tops.len() {
            return Err(malformed(format!("the count of tops must be {}, not {}", tops.len(), written.tops.len())));
        }

        for (top, (name, &value)) in written.tops.iter().zip(&tops).enumerate() {
            // A layer that changes nothing gives back its bottom, which keeps its own name.
            if value >= first_new {
                self.net.rename(value, name);
            }
            self.values.insert(Origin::Top { layer: position, top }, value);
        }
        self.counts.extend(layer.count.map(|count| (Origin::Top { layer: position, top: 0 }, count)));
        let inputs = [operands(&self.net, &written.bottoms, &layer.all_bottoms()?), layer.blobs].concat();
        let outputs = operands(&self.net, &written.tops, &tops);
        let record = self.net.end_layer();
        (record.inputs, record.outputs) = (inputs, outputs);
        Ok(())
    }
}

/// In Caffe a declared shape is only a default: a network takes the size of the array that it is given.
fn resized(declared: &DeclaredTensor, options: &ImportOptions, only: Option<&str>) -> DeclaredTensor {
    let given = options.value_hints.iter().find(|(name, _)| name.as_deref().or(only) == Some(&declared.name));
    let shape = given.map(|(_, array)| array.shape().iter().map(usize::to_string).collect::<Vec<_>>());
    let shape = shape.filter(|shape| declared.shape.as_ref().is_some_and(|own| own.len() == shape.len()));
    DeclaredTensor { shape: shape.or_else(|| declared.shape.clone()), ..declared.clone() }
}

fn operands(net: &Builder, names: &[String], values: &[ValueId]) -> Vec<SourceOperand> {
    let operand = |(name, &value): (&String, &ValueId)| SourceOperand {
        name: name.clone(),
        form: if net.data(value).is_some() { OperandForm::Folded } else { OperandForm::Tensor },
        ty: Some(TensorType::new(net.dtype(value), net.shape(value))),
    };
    names.iter().zip(values).map(operand).collect()
}

fn unknown_type(model: &Model, written: &Written) -> Error {
    if written.op == "IPlugin" {
        return unsupported("the layer's meaning is in the application that it was written for, not in the file")
            .help("use the prototxt as it was before it was edited for TensorRT 3");
    }
    let (known, mut others) = (layers::operators(), BTreeMap::<_, Vec<_>>::new());
    for layer in model.inactive.iter().filter(|layer| !known.contains(&layer.op.as_str())) {
        others.entry(&layer.op).or_default().push(format!("`{}`", layer.name));
    }
    let mut help = String::from("cut the model before it with `--output NAME`");
    if !others.is_empty() {
        help += "\n  also unsupported, but left out because they are for another phase or stage:";
        others.iter().for_each(|(op, names)| help += &format!("\n    {op}: {}", names.join(", ")));
    }
    unsupported("this layer type is not supported").help(help)
}

/// Groups equal faults under the line of the first.
#[derive(Default)]
struct Faults {
    refusals: Refusals,
    first_lines: HashMap<(String, String), String>,
}

impl Faults {
    fn add(&mut self, layer: &Written, error: &Error) {
        for fault in error.diagnostics() {
            let located = fault.message.strip_prefix("line ").and_then(|rest| rest.split_once(": "));
            let (line, cause) = located.map_or((layer.line.to_string(), &*fault.message), |(n, rest)| (n.into(), rest));
            let line = self.first_lines.entry((layer.op.clone(), cause.into())).or_insert(line);
            let error = Error::input(fault.code, format!("line {line}: {cause}"));
            self.refusals.add(&layer.name, &layer.op, &fault.help.iter().fold(error, |error, help| error.help(help)));
        }
    }
}
