//! Checks a whole graph, whether it came from an importer, a pass or an engine file.

use std::collections::HashSet;

use crate::{Custom, DType, Epilogue, Error, Graph, Node, Op, Output, OutputRole, Result, TensorType, ValueId, infer};

/// Reports every fault. Code that is given a verified graph may index it without further checks.
pub fn verify(graph: &Graph) -> Result<()> {
    check_references(graph)?;
    check_unpacking(graph)?;
    let mut faults = Vec::new();
    let mut defined: Vec<bool> = graph.values.iter().map(|value| value.constant.is_some()).collect();
    let mut define = |id: ValueId, reads: &[ValueId]| {
        if let Some(&missing) = reads.iter().find(|read| !defined[read.0]) {
            return Err(fault(format!("`{}` is read before it is computed", graph[missing].name)));
        }
        match std::mem::replace(&mut defined[id.0], true) {
            true => Err(fault(format!("`{}` is defined twice", graph[id].name))),
            false => Ok(()),
        }
    };
    faults.extend(graph.inputs.iter().filter_map(|&id| define(id, &[]).err()));
    for node in &graph.nodes {
        let checked = define(node.output, &node.inputs).and_then(|()| check_node(graph, node));
        faults.extend(checked.err().map(|error| error.layer(graph.layer_name(node))));
    }
    for output in graph.outputs.iter().filter(|output| !defined[output.value.0]) {
        faults.push(fault(format!("nothing computes the output `{}`", output.name)));
    }
    faults.extend(repeated("input", graph.inputs.iter().map(|&id| &graph[id].name)));
    faults.extend(repeated("output", graph.results().map(|(_, output)| &output.name)));
    for output in graph.outputs.iter().filter(|output| !suits_role(graph, output)) {
        faults.push(fault(format!("`{}` cannot serve as {:?}", graph[output.value].name, output.role)));
    }
    if graph.results().next().is_none() {
        faults.push(fault("the network has no outputs".into()));
    }
    Error::all(faults)
}

fn suits_role(graph: &Graph, output: &Output) -> bool {
    let ty = &graph[output.value].ty;
    match output.role {
        OutputRole::Result => true,
        OutputRole::Count { axis } => {
            let counted =
                |(_, result): (_, &Output)| result.name == output.name && axis < graph.shape(result.value).len();
            ty.elements() == 1 && !ty.dtype.is_float() && graph.results().any(counted)
        }
        OutputRole::Check { .. } => ty.elements() == 1 && ty.dtype == DType::Bool,
    }
}

fn fault(message: String) -> Error {
    Error::input("graph", message)
}

fn repeated<'a>(role: &str, mut names: impl Iterator<Item = &'a String>) -> Option<Error> {
    let mut seen = HashSet::new();
    names.find(|name| !seen.insert(*name)).map(|name| fault(format!("two {role}s are named `{name}`")))
}

fn check_references(graph: &Graph) -> Result<()> {
    let of_nodes = graph.nodes.iter().flat_map(|node| node.inputs.iter().chain([&node.output]));
    let mut values = of_nodes.chain(&graph.inputs).chain(graph.outputs.iter().map(|output| &output.value));
    let mut layers = graph.nodes.iter().flat_map(|node| &node.layers);
    if values.any(|id| id.0 >= graph.values.len()) || layers.any(|id| id.0 >= graph.source.layers.len()) {
        return Err(fault("a node refers to a value or layer that does not exist".into()));
    }
    let operands = graph.source.layers.iter().flat_map(|layer| layer.inputs.iter().chain(&layer.outputs));
    operands.filter_map(|operand| operand.ty.as_ref()).try_for_each(TensorType::check_limits)?;
    for value in &graph.values {
        value.ty.check_limits()?;
        if value.constant.as_ref().is_some_and(|data| *data.ty() != value.ty) {
            return Err(fault(format!("the data of `{}` is not {}", value.name, value.ty)));
        }
    }
    Ok(())
}

/// Back ends take an unpacked tensor as a view, so it must be exactly one of a custom layer's outputs.
fn check_unpacking(graph: &Graph) -> Result<()> {
    let producers = graph.producers();
    for node in &graph.nodes {
        let Op::Unpack { start, ty } = &node.op else { continue };
        let source = node.inputs.first().and_then(|id| producers[id.0]).map(|position| &graph.nodes[position].op);
        let is_output = |custom: &Custom| {
            let mut outputs = Custom::places(custom.outputs()).zip(custom.outputs());
            custom.check().is_ok() && outputs.any(|(place, own)| (place.start, own) == (*start, ty))
        };
        if !matches!(source, Some(Op::Custom(custom)) if is_output(custom)) {
            return Err(fault(format!("`{}` is not an output of a custom layer", graph[node.output].name)));
        }
    }
    Ok(())
}

fn check_node(graph: &Graph, node: &Node) -> Result<()> {
    let (declared, inferred) = (&graph[node.output].ty, infer(&node.op, &graph.types(node.operands()))?);
    if *declared != inferred {
        return Err(fault(format!("the result is {inferred}, but is declared as {declared}")));
    }
    let epilogue = Epilogue { grid: None, ..node.epilogue };
    let grid_fits =
        node.epilogue.grid.is_none_or(|grid| grid.is_valid() && node.takes_grid() && inferred.dtype == DType::F32);
    let residual_fits = match node.residual() {
        Some(residual) => graph[residual].ty == inferred && node.is_weighted(),
        None => epilogue.before.is_none(),
    };
    match grid_fits && (epilogue.is_empty() || (node.takes_epilogue() && inferred.dtype.is_float() && residual_fits)) {
        true => Ok(()),
        false => Err(fault(format!("{} cannot have this epilogue", node.op.name()))),
    }
}
