//! Walks a model's nodes, lowers each, and keeps the record of it as written.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::path::Path;

use tenon_ir::{DType, Error, Graph, OperandForm, Result, Source, SourceLayer, SourceOperand, TensorType, ValueId};

use super::node::{Node, Operand, not_constant};
use super::schedule::Schedule;
use super::weights::{self, Weights};
use super::{FORMAT, declared, inputs, ops, proto};
use crate::ImportOptions;
use crate::lower::{Builder, depends_on_data};
use crate::refusals::{BLOCKED, Refusals, invalid, unsupported};

/// Before 7, broadcasting had other rules. A later opset than these may change what an operator means.
const OPSETS: RangeInclusive<i64> = 7..=29;

/// What a tensor's name stands for.
#[derive(Clone, Copy)]
struct Binding {
    value: ValueId,
    /// As the model has it; the value itself may be `f32` instead.
    dtype: DType,
    form: OperandForm,
}

struct Importer<'a> {
    net: Builder,
    opset: i64,
    weights: Weights<'a>,
    /// Loaded when first read.
    initializers: HashMap<&'a str, &'a proto::Tensor>,
    /// A tensor that could not be imported has no entry.
    bindings: HashMap<&'a str, Binding>,
    used: HashSet<&'a str>,
    refusals: Refusals,
}

pub(crate) fn import(model: &proto::Model, path: &Path, options: &ImportOptions) -> Result<Graph> {
    let opset = check_opset(model)?;
    let Schedule { outputs, nodes, used } = Schedule::new(&model.graph, &options.outputs)?;
    let source =
        Source { format: FORMAT.into(), producer: model.producer(), opset: model.opset(), ..Source::default() };
    let mut importer = Importer {
        net: Builder::new(source),
        opset,
        weights: Weights::new(path),
        initializers: model.graph.initializers.iter().map(|tensor| (tensor.name.as_str(), tensor)).collect(),
        bindings: HashMap::new(),
        used,
        refusals: Refusals::default(),
    };
    importer.net.supply(&options.custom_layers);
    let input_faults = importer.add_inputs(&model.graph, options)?;
    importer.add_layers(nodes);
    Error::all(input_faults.into_iter().chain(std::mem::take(&mut importer.refusals).into_errors()))?;
    for name in outputs {
        // No layer was refused, and only a branch's layers are taken in the order written.
        let unordered = || invalid(format!("`{name}` needs a branch that reads a tensor before it is computed"));
        let binding = importer.resolve(name)?.ok_or_else(unordered)?;
        // A layer's side results, such as a normalisation's statistics, can have another float type than its input.
        let stated =
            model.graph.outputs.iter().find(|output| output.name == name).and_then(|info| declared(info).dtype);
        let dtype = stated.filter(|dtype| dtype.is_float() && binding.dtype.is_float()).unwrap_or(binding.dtype);
        importer.net.output(name, binding.value, dtype)?;
    }
    Ok(importer.net.finish())
}

fn check_opset(model: &proto::Model) -> Result<i64> {
    // The first files named no opset. One that names only other domains has no node that depends on it.
    let opset = model.opset().unwrap_or(if model.opsets.is_empty() { 1 } else { *OPSETS.end() });
    let (first, last) = OPSETS.into_inner();
    match OPSETS.contains(&opset) {
        true => Ok(opset),
        false => Err(Error::input("onnx.opset", format!("opset {opset} is not supported, only {first} to {last}"))
            .help("export the model with one of those, or convert it with `onnx.version_converter`")),
    }
}

impl<'a> Importer<'a> {
    /// Returns the faults of single inputs, after which the layers are still worth checking.
    fn add_inputs(&mut self, graph: &'a proto::Graph, options: &ImportOptions) -> Result<Vec<Error>> {
        // An uncut model keeps the inputs that it ignores, because its callers pass them.
        let is_kept = |input: &&proto::ValueInfo| options.outputs.is_empty() || self.used.contains(input.name.as_str());
        let kept: Vec<_> = inputs(graph).filter(is_kept).collect();
        let only = if let [only] = kept[..] { Some(only.name.as_str()) } else { None };
        options.check_shapes(&inputs(graph).map(declared).collect::<Vec<_>>(), only)?;
        Ok(kept.into_iter().filter_map(|input| self.add_input(input, options, only).err()).collect())
    }

    fn add_input(&mut self, input: &'a proto::ValueInfo, options: &ImportOptions, only: Option<&str>) -> Result<()> {
        let refuse = |cause: &str| {
            Error::input("input.type", format!("the input `{}`: {cause}", input.name))
                .help("export the model with plain tensors of numbers as its inputs")
        };
        let tensor = input.ty.tensor.as_ref().ok_or_else(|| refuse("only tensors are supported"))?;
        let dtype = weights::dtype(tensor.data_type.into()).map_err(|error| refuse(&error.diagnostics()[0].message))?;
        let shape = options.shape_of(&declared(input), only)?;
        let value = self.net.input(&input.name, TensorType::new(dtype, shape))?;
        if let Some((_, data)) =
            options.value_hints.iter().find(|(name, _)| name.as_deref().or(only) == Some(&input.name))
        {
            self.net.hint(value, &input.name, data);
        }
        self.bindings.insert(&input.name, Binding { value, dtype, form: OperandForm::Tensor });
        Ok(())
    }

    fn resolve(&mut self, name: &'a str) -> Result<Option<Binding>> {
        if let Some(stored) = self.initializers.remove(name) {
            let tensor = self.weights.load(stored)?;
            let value = self.net.stored(&tensor);
            self.net.rename(value, name);
            self.bindings.insert(name, Binding { value, dtype: tensor.dtype(), form: OperandForm::Constant });
        }
        Ok(self.bindings.get(name).copied())
    }

    fn add_layers(&mut self, nodes: impl IntoIterator<Item = &'a proto::Node>) {
        for node in nodes {
            if let Err(error) = self.add_layer(node)
                && error.diagnostics()[0].code != BLOCKED
            {
                self.refusals.add(node.layer_name(), &node.operator(), &error);
            }
        }
    }

    fn add_layer(&mut self, written: &'a proto::Node) -> Result<()> {
        let op = written.operator();
        let lowering = if self.net.is_supplied(&op) { ops::Lowering::Custom } else { ops::find(&op)? };
        let ops::Lowering::Branch = lowering else { return self.lower(written, op, lowering) };
        self.add_branch(written)
    }

    /// Imports the layers of the branch that an `If` takes, as if they stood in its place.
    fn add_branch(&mut self, written: &'a proto::Node) -> Result<()> {
        let [name] = &written.inputs[..] else { return Err(invalid("it takes one input")) };
        let condition = match self.operand(name)? {
            Operand::Ready(value, ..) => value,
            Operand::Absent => return Err(invalid("the condition is missing")),
            Operand::Blocked => return Ok(()),
        };
        let (layer, inputs) = (written.layer_name().into(), self.record(&written.inputs));
        self.net.begin_layer(SourceLayer {
            name: layer,
            op: "If".into(),
            attributes: Default::default(),
            inputs,
            outputs: Vec::new(),
        });
        let condition = self.net.pin(condition)?.unwrap_or(condition);
        self.net.end_layer();
        let wanted = match self.net.data(condition).ok_or_else(|| not_constant(name))? {
            data if data.ty().elements() != 1 => return Err(invalid("the condition must have one element")),
            data if data.get(0).int() != 0 => "then_branch",
            _ => "else_branch",
        };
        let branch = written.attributes.iter().find(|attribute| attribute.name == wanted);
        let branch = branch.and_then(|attribute| attribute.graph.as_deref());
        let branch = branch.filter(|graph| graph.inputs.is_empty() && graph.outputs.len() == written.outputs.len());
        let branch = branch.ok_or_else(|| invalid(format!("`{wanted}` is missing, or does not suit the layer")))?;

        // The branch's names are its own, even where the graph around it has them too.
        let own =
            branch.nodes.iter().flat_map(|node| &node.outputs).chain(branch.initializers.iter().map(|data| &data.name));
        let hide = |name: &'a String| {
            (name.as_str(), self.bindings.remove(name.as_str()), self.initializers.remove(name.as_str()))
        };
        let hidden: Vec<_> = own.map(hide).collect();
        self.initializers.extend(branch.initializers.iter().map(|data| (data.name.as_str(), data)));
        self.used.extend(branch.nodes.iter().flat_map(proto::Node::reads));
        self.used.extend(branch.outputs.iter().map(|output| output.name.as_str()));
        self.add_layers(&branch.nodes);
        let results = branch.outputs.iter().map(|output| self.resolve(&output.name)).collect::<Result<Vec<_>>>()?;
        for (name, binding, stored) in hidden.into_iter().rev() {
            self.bindings.remove(name);
            self.initializers.remove(name);
            self.bindings.extend(binding.map(|binding| (name, binding)));
            self.initializers.extend(stored.map(|stored| (name, stored)));
        }
        let named = written.outputs.iter().zip(results).filter(|(name, _)| !name.is_empty());
        self.bindings.extend(named.filter_map(|(name, result)| Some((name.as_str(), result?))));
        Ok(())
    }

    fn lower(&mut self, written: &'a proto::Node, op: String, lowering: ops::Lowering) -> Result<()> {
        let mut operands: Vec<_> = written.inputs.iter().map(|name| self.operand(name)).collect::<Result<_>>()?;
        let is_counted = |operand: &Operand| matches!(operand, Operand::Ready(x, ..) if self.net.count(*x).is_some());
        if operands.iter().any(is_counted) && !lowering.takes_counts(&op) {
            return Err(depends_on_data());
        }
        let (mut node, attributes) = Node::new(written, self.opset, operands.clone(), &mut self.weights)?;
        let (name, inputs) = (written.layer_name().into(), self.record(&written.inputs));

        let first_new = self.net.next_value();
        self.net.begin_layer(SourceLayer { name, op, attributes, inputs, outputs: Vec::new() });
        // A lowering that lacks a constant starts again, if the hints about the inputs provide it.
        let results = loop {
            let attempt = lowering.apply(&mut node, &mut self.net);
            let Some(Operand::Ready(value, _, data)) = node.wanted.map(|index| &mut operands[index]) else {
                break attempt?;
            };
            let Some(pinned) = self.net.pin(*value)? else { break attempt? };
            (*value, *data) = (pinned, self.net.data(pinned).cloned());
            node = Node::new(written, self.opset, operands.clone(), &mut self.weights)?.0;
        };
        let real_dtype = node.result_dtype.or_else(|| self.first_real_dtype(written)).unwrap_or(DType::F32);
        node.finish()?;

        let mut extra = written.outputs.iter().enumerate().skip(results.len());
        if let Some((index, _)) = extra.find(|(_, name)| self.used.contains(name.as_str())) {
            return Err(unsupported(format!("output {} is used, but is not supported", index + 1)));
        }
        for (name, value) in written.outputs.iter().zip(results).filter(|(name, _)| !name.is_empty()) {
            // A layer that changes nothing gives back its input, which keeps its own name.
            if value >= first_new {
                self.net.rename(value, name);
            }
            let dtype = if self.net.dtype(value).is_float() { real_dtype } else { self.net.dtype(value) };
            let form = match self.net.data(value) {
                None => OperandForm::Tensor,
                Some(_) if written.op_type == "Constant" => OperandForm::Constant,
                Some(_) => OperandForm::Folded,
            };
            self.bindings.insert(name, Binding { value, dtype, form });
        }
        self.net.end_layer().outputs = self.record(&written.outputs);
        Ok(())
    }

    fn operand(&mut self, name: &'a str) -> Result<Operand> {
        if name.is_empty() {
            return Ok(Operand::Absent);
        }
        let ready = |binding: Binding, net: &Builder| {
            Operand::Ready(binding.value, binding.dtype, net.data(binding.value).cloned())
        };
        Ok(self.resolve(name)?.map_or(Operand::Blocked, |binding| ready(binding, &self.net)))
    }

    fn first_real_dtype(&self, node: &proto::Node) -> Option<DType> {
        let mut bindings = node.inputs.iter().filter_map(|name| self.bindings.get(name.as_str()));
        bindings.find(|binding| binding.dtype.is_float()).map(|binding| binding.dtype)
    }

    fn record(&self, names: &[String]) -> Vec<SourceOperand> {
        let operand = |name: &String| {
            let binding = self.bindings.get(name.as_str());
            SourceOperand {
                name: name.clone(),
                form: binding.map_or(OperandForm::Absent, |binding| binding.form),
                ty: binding.map(|binding| TensorType::new(binding.dtype, self.net.shape(binding.value))),
            }
        };
        names.iter().map(operand).collect()
    }
}
