//! Which of a model's layers read which, seen through those that are folded.

use std::collections::HashMap;

use tenon_dla_rules::Layer;
use tenon_ir::{Graph, OperandForm};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// A position among the graph's inputs.
    Input(usize),
    Layer {
        position: usize,
        port: usize,
    },
}

/// Layers are named by their positions in the source. A folded one has no producers and no readers.
pub(super) struct Flow {
    pub producers: Vec<Vec<usize>>,
    pub readers: Vec<Vec<usize>>,
    /// For each of the graph's inputs.
    pub input_readers: Vec<Vec<usize>>,
    /// For each of the graph's results; `None` for a constant.
    pub results: Vec<Option<Origin>>,
}

impl Flow {
    pub fn new(graph: &Graph, parts: &[Vec<Layer>]) -> Self {
        let layers = &graph.source.layers;
        let (mut producers, mut readers) = (vec![Vec::new(); layers.len()], vec![Vec::new(); layers.len()]);
        let mut input_readers = vec![Vec::new(); graph.inputs.len()];
        // Caffe's layers may overwrite a name, so it means the latest tensor to bear it.
        let inputs = graph.inputs.iter().enumerate();
        let mut tensors: HashMap<_, _> = inputs.map(|(index, &id)| (&*graph[id].name, Origin::Input(index))).collect();
        let mut first_results = HashMap::new();

        for (position, layer) in layers.iter().enumerate() {
            // A layer with constant results, such as PriorBox, reads only the shapes of its inputs.
            let reads_values = layer.outputs.iter().any(|output| output.form == OperandForm::Tensor);
            let computed = layer.inputs.iter().filter(|input| reads_values && input.form == OperandForm::Tensor);
            let origins: Vec<_> = computed.filter_map(|input| tensors.get(&*input.name).copied()).collect();
            let is_folded = parts[position].is_empty();
            for &origin in origins.iter().filter(|_| !is_folded) {
                match origin {
                    Origin::Input(index) => add(&mut input_readers[index], position),
                    Origin::Layer { position: producer, .. } => {
                        add(&mut producers[position], producer);
                        add(&mut readers[producer], position);
                    }
                }
            }
            for (port, output) in layer.outputs.iter().enumerate().filter(|(_, it)| it.form == OperandForm::Tensor) {
                let passed = origins.get(port).or(origins.first()).copied();
                if let Some(origin) = if is_folded { passed } else { Some(Origin::Layer { position, port }) } {
                    tensors.insert(&output.name, origin);
                    first_results.entry(&*layer.name).or_insert(origin);
                }
            }
        }
        // `--output` may name a layer, or spell out TensorFlow's first port.
        let find = |name: &str| tensors.get(name).or(first_results.get(name.trim_end_matches(":0"))).copied();
        let results = graph.results().map(|(_, output)| find(&output.name)).collect();
        Self { producers, readers, input_readers, results }
    }

    pub fn is_result(&self, layer: usize) -> bool {
        self.results.iter().any(|origin| matches!(origin, Some(Origin::Layer { position, .. }) if *position == layer))
    }
}

fn add(layers: &mut Vec<usize>, layer: usize) {
    if !layers.contains(&layer) {
        layers.push(layer);
    }
}
