//! The tensors that a cache can name.

use std::collections::{HashMap, HashSet};

use tenon_ir::{Graph, OperandForm, ValueId};

use crate::Scales;

/// The inputs and the computed real tensors of a graph before any pass, under their source names, first to last.
///
/// Of Caffe's layers that work in place, the last has the name. A layer that changes nothing gives its input another.
pub fn source_tensors(graph: &Graph) -> Vec<(String, ValueId)> {
    let computed = graph.nodes.iter().map(|node| node.output).filter(|&id| graph[id].ty.dtype.is_float());
    let all: Vec<_> = graph.inputs.iter().copied().chain(computed).collect();
    let mut values: HashMap<_, _> = all.iter().map(|&id| (graph[id].name.as_str(), id)).collect();
    let own = if graph.source.layers.is_empty() { &all } else { &graph.inputs };
    let mut names: Vec<_> = own.iter().map(|&id| graph[id].name.as_str()).collect();
    for layer in &graph.source.layers {
        let input = layer.inputs.iter().find(|input| input.form == OperandForm::Tensor);
        for output in layer.outputs.iter().filter(|output| output.form == OperandForm::Tensor) {
            let is_real = output.ty.as_ref().is_some_and(|ty| ty.dtype.is_float());
            if let Some(&same) =
                input.filter(|input| is_real && input.ty == output.ty).and_then(|input| values.get(input.name.as_str()))
            {
                values.entry(&output.name).or_insert(same);
            }
            names.push(&output.name);
        }
    }
    for (_, output) in graph.results().filter(|(_, output)| all.contains(&output.value)) {
        values.entry(&output.name).or_insert(output.value);
        names.push(&output.name);
    }
    let mut seen = HashSet::new();
    names
        .into_iter()
        .filter(|name| seen.insert(*name))
        .filter_map(|name| Some((name.into(), *values.get(name)?)))
        .collect()
}

/// The scales under the names of `graph`'s tensors, if they go by its layers, as NVDLA's own tables do.
///
/// The two differ where Caffe's layers work in place: `conv1` may be a layer's result, or that of the ReLU after it.
pub fn by_tensor_name(graph: &Graph, scales: &Scales) -> Scales {
    let layers = &graph.source.layers;
    let tensors: HashSet<_> =
        layers.iter().flat_map(|layer| layer.inputs.iter().chain(&layer.outputs)).map(|it| &it.name).collect();
    let named = layers
        .iter()
        .filter(|layer| layer.outputs.len() == 1)
        .filter_map(|layer| Some((layer, scales.get(&layer.name)?)));
    match named.clone().any(|(layer, _)| !tensors.contains(&layer.name)) {
        true => scales.iter().chain(named.map(|(layer, scale)| (layer.outputs[0].name.as_str(), scale))).collect(),
        false => scales.clone(),
    }
}
