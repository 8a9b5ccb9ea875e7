//! Walks a model's nodes, lowers each, and keeps the record of it as written.

use std::collections::{HashMap, HashSet};

use tenon_ir::{
    DType, Error, Graph, OperandForm, Result, SliceRange, Source, SourceLayer, SourceOperand, TensorType, ValueId,
};

use super::call::{Call, Lowering, Operand};
use super::layout::{Laid, Layout, Net};
use super::model::{Format, Model};
use super::node::{Contents, Edge, Node};
use super::schedule::Schedule;
use crate::ImportOptions;
use crate::options::PictureGuess;
use crate::refusals::{Refusals, invalid, unsupported};

/// Their results have as many channels as their weights say, or none.
const FORGETS_CHANNELS: [&str; 6] =
    ["Conv2D", "Conv2DBackpropInput", "DepthwiseConv2dNative", "MatMul", "Shape", "Size"];

/// One result of a node.
#[derive(Clone)]
enum Slot {
    /// `dtype` is as the model has it; the value itself may be `f32` instead.
    Numbers {
        x: Laid,
        dtype: DType,
        form: OperandForm,
    },
    Text(String),
    /// The side of a `Switch` that is not taken.
    Untaken,
}

struct Importer<'a> {
    net: Net,
    format: &'static Format,
    /// The types of the inputs, and whether each is a picture with its channels last.
    inputs: HashMap<&'a str, (TensorType, bool)>,
    /// A node that could not be imported is in neither of these.
    results: HashMap<&'a str, Vec<Slot>>,
    untaken: HashSet<&'a str>,
    /// The nodes whose count of channels comes from the user's shape for an input.
    chosen_channels: HashSet<&'a str>,
}

pub(crate) fn import(model: &Model, options: &ImportOptions) -> Result<Graph> {
    let schedule = Schedule::new(model, &options.outputs)?;
    let mut importer = Importer {
        net: Net::new(Source { format: model.format.name.into(), ..Source::default() }),
        format: model.format,
        inputs: HashMap::new(),
        results: HashMap::new(),
        untaken: HashSet::new(),
        chosen_channels: HashSet::new(),
    };
    importer.net.supply(&options.custom_layers);
    let input_faults = importer.type_inputs(model, &schedule, options)?;
    let mut refusals = Refusals::default();
    for &node in &schedule.nodes {
        if let Err(error) = importer.add_node(node) {
            refusals.add(&node.name, &node.op, &error);
        }
    }
    Error::all(input_faults.into_iter().chain(refusals.into_errors()))?;
    let is_guess = options.outputs.is_empty() && model.marked.is_empty();
    let outputs = if is_guess { importer.refine(schedule.outputs) } else { schedule.outputs };
    outputs.iter().try_for_each(|(name, edge)| importer.add_output(name, edge))?;
    Ok(importer.net.into_graph())
}

fn unknown_operator(op: &str) -> Error {
    let refuse = |message: &str| Error::input("tensorflow.operator", message);
    match op {
        "RandomUniform" => refuse("the graph draws random numbers, as one does that was frozen with dropout on")
            .help("freeze it again for inference, with `training=False` or `is_training=False`"),
        "If" | "StatelessIf" | "PartitionedCall" | "StatefulPartitionedCall" => {
            refuse("calls of functions are not supported")
                .help("freeze the graph with `convert_variables_to_constants_v2`, which inlines them")
        }
        _ if op.starts_with('_') => refuse("this is a plugin, or an operator that the UFF converter did not know")
            .help("give the frozen graph that it came from, supply a custom layer, or cut with `--output NAME`"),
        _ => refuse("this operator is not supported"),
    }
}

impl<'a> Importer<'a> {
    /// Returns the faults of single inputs, after which the layers are still worth checking.
    fn type_inputs(&mut self, model: &Model, schedule: &Schedule<'a>, options: &ImportOptions) -> Result<Vec<Error>> {
        let kept: Vec<_> = schedule.nodes.iter().filter_map(|node| node.declared.as_ref()).collect();
        let only = if let [only] = kept[..] { Some(only.name.as_str()) } else { None };
        options.check_shapes(&model.nodes.iter().filter_map(|node| node.declared.clone()).collect::<Vec<_>>(), only)?;
        let pictures = schedule.channels_last_inputs(model);
        let mut faults = Vec::new();
        for input in kept {
            let untyped = || {
                Error::input("input.type", format!("the input `{}` is not a tensor of numbers", input.name))
                    .help("export the model with plain tensors of numbers as its inputs")
            };
            let channels_last = pictures.contains(input.name.as_str());
            let guess = PictureGuess { channels_last, channels: schedule.filtered_channels(&input.name) };
            let shape = |dtype| Ok(TensorType::new(dtype, options.shape_suggesting(input, only, guess)?));
            match input.dtype.ok_or_else(untyped).and_then(shape) {
                Ok(ty) => {
                    let axis = if channels_last { ty.shape.len().saturating_sub(1) } else { 1 };
                    let declared = input.extents().and_then(|extents| *extents.get(axis)?);
                    if declared != ty.shape.get(axis).copied() {
                        self.chosen_channels.insert(&input.name);
                    }
                    self.inputs.insert(&input.name, (ty, channels_last));
                }
                Err(fault) => faults.push(fault),
            }
        }
        Ok(faults)
    }

    fn slot(&self, edge: &Edge) -> Option<&Slot> {
        match self.untaken.contains(edge.node.as_str()) {
            true => Some(&Slot::Untaken),
            false => self.results.get(edge.node.as_str())?.get(edge.port),
        }
    }

    fn is_untaken(&self, edge: &Edge) -> bool {
        matches!(self.slot(edge), Some(Slot::Untaken))
    }

    fn add_node(&mut self, node: &'a Node) -> Result<()> {
        let taken: Vec<_> = node.inputs.iter().filter(|edge| !self.is_untaken(edge)).collect();
        let runs = match node.op.as_str() {
            "Merge" => !taken.is_empty(),
            _ => taken.len() == node.inputs.len() && !node.controls.iter().any(|name| self.untaken.contains(&**name)),
        };
        if !runs {
            self.untaken.insert(&node.name);
            return Ok(());
        }
        let supplied = self.net.is_supplied(&node.op).then_some(Lowering::Many(|call, net| call.custom(net)));
        let lowering = supplied.or_else(|| self.format.find(&node.op)).ok_or_else(|| unknown_operator(&node.op))?;
        let is_blocked = taken.iter().any(|edge| !self.results.contains_key(edge.node.as_str()));
        if is_blocked || (node.declared.is_some() && !self.inputs.contains_key(node.name.as_str())) {
            return Ok(());
        }
        let operands = taken.iter().map(|edge| self.operand(edge)).collect::<Result<_>>()?;
        let mut call = Call::new(node, self.format.is_annotation, operands);
        call.has_chosen_channels = taken.iter().any(|edge| self.chosen_channels.contains(edge.node.as_str()));
        if call.has_chosen_channels && !FORGETS_CHANNELS.contains(&node.op.as_str()) {
            self.chosen_channels.insert(&node.name);
        }
        let inputs: Vec<_> = node.inputs.iter().map(|edge| self.record(edge)).collect();
        let real_dtype =
            inputs.iter().filter_map(|input| Some(input.ty.as_ref()?.dtype)).find(|dtype| dtype.is_float());

        let first_new = self.net.next_value();
        let (name, op, attributes) = (node.name.clone(), node.op.clone(), node.attributes.clone());
        self.net.begin_layer(SourceLayer { name, op, attributes, inputs, outputs: Vec::new() });
        let slots = match (&node.contents, node.op.as_str()) {
            _ if node.declared.is_some() => self.input(&mut call),
            (Some(contents), _) => contents.clone().and_then(|contents| self.constant(&mut call, contents)),
            (None, "Switch") => self.switch(&mut call),
            _ => lowering.apply(&mut call, &mut self.net).and_then(|results| {
                let real_dtype = call.result_dtype.or(real_dtype).unwrap_or(DType::F32);
                let bind = |(port, x)| self.bind(Edge { node: node.name.clone(), port }, x, real_dtype, first_new);
                results.into_iter().enumerate().map(bind).collect()
            }),
        };
        self.net.layer.0 += 1;
        let slots: Vec<Slot> = slots?;
        call.finish()?;
        let ports = 0..slots.len();
        self.results.insert(&node.name, slots);
        let outputs = ports.map(|port| self.record(&Edge { node: node.name.clone(), port })).collect();
        self.net.end_layer().outputs = outputs;
        Ok(())
    }

    fn bind(&mut self, edge: Edge, mut x: Laid, real_dtype: DType, first_new: ValueId) -> Result<Slot> {
        let mut form = OperandForm::Tensor;
        // Lowerings read constants element by element, so these stay in the file's order.
        if self.net.data(x.value).is_some() {
            x = self.net.arrange(x, Layout::plain(x.rank()))?;
            form = OperandForm::Folded;
        }
        // A layer that changes nothing gives back its input, which keeps its own name.
        if x.value >= first_new {
            self.net.rename(x.value, &edge.to_string());
        }
        let dtype = self.net.dtype(x.value);
        Ok(Slot::Numbers { x, dtype: if dtype.is_float() { real_dtype } else { dtype }, form })
    }

    fn input(&mut self, call: &mut Call) -> Result<Vec<Slot>> {
        call.attributes.discard(&["dtype", "shape"]);
        let (ty, is_picture) = self.inputs[call.node.name.as_str()].clone();
        let (dtype, value) = (ty.dtype, self.net.input(&call.node.name, ty)?);
        let mut x = self.net.laid(value);
        // Turning a picture at once keeps the transpose ahead of any preprocessing, at the edge of the graph.
        if is_picture && x.rank() == 4 {
            x = self.net.arrange(x, Layout::NHWC)?;
        }
        Ok(vec![Slot::Numbers { x, dtype, form: OperandForm::Tensor }])
    }

    fn constant(&mut self, call: &mut Call, contents: Contents) -> Result<Vec<Slot>> {
        call.attributes.discard(&["dtype", "shape", "value", "values"]);
        let net = &mut self.net;
        let (value, dtype) = match contents {
            Contents::Text(text) => return Ok(vec![Slot::Text(text)]),
            Contents::Whole(tensor) => (net.stored(&tensor), tensor.dtype()),
            // The builder fills it only if that is cheap, so a few bytes cannot demand much memory.
            Contents::Abridged { head, shape } => {
                let (given, first) = (head.ty().elements(), net.stored(&head));
                let last = net.slice(first, [(0, SliceRange::new(given - 1, 1))])?;
                let rest = net.expand(last, vec![shape.iter().product::<usize>() - given])?;
                let whole = net.concat(&[first, rest], 0)?;
                (net.reshape(whole, shape)?, head.dtype())
            }
        };
        net.rename(value, &call.node.name);
        Ok(vec![Slot::Numbers { x: net.laid(value), dtype, form: OperandForm::Constant }])
    }

    fn switch(&mut self, call: &mut Call) -> Result<Vec<Slot>> {
        call.operand(1)?;
        let condition = call.int(1).map_err(|_| {
            unsupported("its condition is not known at build time")
                .help("freeze the graph with a constant condition, such as `is_training=False`")
        })?;
        let mut slots = vec![Slot::Untaken; 2];
        slots[usize::from(condition != 0)] = self.slot(&call.node.inputs[0]).cloned().unwrap_or(Slot::Untaken);
        Ok(slots)
    }

    fn operand(&self, edge: &Edge) -> Result<Operand> {
        match self.slot(edge) {
            Some(Slot::Numbers { x, .. }) => Ok(Operand::Numbers(*x, self.net.data(x.value).cloned())),
            Some(Slot::Text(text)) => Ok(Operand::Text(text.clone())),
            _ => Err(invalid(format!("it reads `{edge}`, a result that does not exist or is not supported"))),
        }
    }

    fn record(&self, edge: &Edge) -> SourceOperand {
        let (form, ty) = match self.slot(edge) {
            Some(&Slot::Numbers { x, dtype, form }) => (form, Some(TensorType::new(dtype, self.net.extents(x)))),
            _ => (OperandForm::Absent, None),
        };
        SourceOperand { name: edge.to_string(), form, ty }
    }

    /// From the nodes that nothing reads, to all their results that depend on an input.
    fn refine(&self, unread: Vec<(String, Edge)>) -> Vec<(String, Edge)> {
        let mut outputs = Vec::new();
        for (name, _) in &unread {
            for (port, slot) in self.results.get(name.as_str()).into_iter().flatten().enumerate() {
                if let Slot::Numbers { form: OperandForm::Tensor, .. } = slot {
                    let edge = Edge { node: name.clone(), port };
                    outputs.push((edge.to_string(), edge));
                }
            }
        }
        if outputs.is_empty() { unread } else { outputs }
    }

    fn add_output(&mut self, name: &str, edge: &Edge) -> Result<()> {
        let Some(&Slot::Numbers { x, dtype, .. }) = self.slot(edge) else {
            let cause = if self.is_untaken(edge) { "is in a branch that never runs" } else { "holds no numbers" };
            return Err(Error::input("output.name", format!("`{name}` {cause}")).help("choose another `--output`"));
        };
        let first_new = self.net.next_value();
        let value = self.net.plain(x)?;
        if value >= first_new {
            self.net.rename(x.value, &format!("{name}/channels_first"));
            self.net.rename(value, name);
        }
        self.net.output(name, value, dtype)
    }
}
