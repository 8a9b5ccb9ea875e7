//! All the steps of a network side by side in one graph, in which each reads known tensors and not the step before.

use std::collections::HashMap;

use tenon_ir::{Graph, Op, Output, OutputRole, Result, Tensor, ValueId, results};

use crate::{Compute, Values};

#[derive(Clone)]
pub struct Cut {
    /// The whole network's values keep their numbers.
    pub graph: Graph,
    pub inputs: Vec<Tensor>,
    /// For each input that was added, the value that it stands for.
    pub origins: HashMap<ValueId, ValueId>,
}

impl Cut {
    /// `known` has the network's inputs. With `trims`, results are cut down to their counts, as a user sees them.
    pub fn new(whole: &Graph, known: &Values, wanted: &[ValueId], trims: bool) -> Result<Self> {
        let mut graph = Graph { nodes: Vec::new(), outputs: Vec::new(), ..whole.clone() };
        let (grids, mut stand_ins, mut origins) = (whole.grids(), HashMap::new(), HashMap::new());
        for node in &whole.nodes {
            let (id, mut node) = (node.output, node.clone());
            node.inputs.iter_mut().for_each(|input| *input = *stand_ins.get(input).unwrap_or(input));
            graph.nodes.push(node);
            if known.get(&id).is_some_and(|tensor| *tensor.ty() == whole[id].ty) {
                let mut stand_in = graph.add_input(format!("{}#{}", whole[id].name, id.0), whole[id].ty.clone())?;
                origins.insert(stand_in, id);
                // Only a tensor that is known to lie on a grid is planned as bytes.
                if let Some(grid) = grids[id.0] {
                    stand_in = graph.add_node(&whole[id].name, Op::Quantize(grid), &[stand_in], &[])?;
                }
                stand_ins.insert(id, stand_in);
            }
        }
        for &id in wanted {
            graph.add_output(id.0.to_string(), id);
            let result = whole.results().map(|(_, result)| result).find(|result| trims && result.value == id);
            let is_its_count = |output: &&Output| {
                matches!(output.role, OutputRole::Count { .. }) && result.is_some_and(|it| it.name == output.name)
            };
            let counts = whole.outputs.iter().filter(is_its_count);
            graph.outputs.extend(counts.map(|count| Output { name: id.0.to_string(), ..count.clone() }));
        }
        graph.remove_dead_code();
        let uses = graph.use_counts();
        graph.inputs.retain(|id| uses[id.0] > 0);
        let inputs = graph.inputs.iter().map(|id| known[origins.get(id).unwrap_or(id)].clone()).collect();
        Ok(Self { graph, inputs, origins })
    }

    /// One tensor for each value that was wanted.
    pub fn run(&self, compute: Compute<'_>, is_checked: bool) -> Result<Vec<Tensor>> {
        if self.graph.outputs.is_empty() {
            return Ok(Vec::new());
        }
        let outputs = compute(&self.graph, &self.inputs, is_checked)?;
        let has_counts = self.graph.results().count() < outputs.len();
        let result = |index: usize| match has_counts {
            true => results::trimmed(&self.graph, index, |index| outputs[index].bytes()),
            false => outputs[index].clone(),
        };
        Ok(self.graph.results().map(|(index, _)| result(index)).collect())
    }
}
