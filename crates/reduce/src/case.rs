//! A network with the inputs on which it is tried.

use tenon_compare::Compute;
use tenon_ir::{Graph, Op, OutputRole, Result, Tensor, Unary, ValueId, results};

#[derive(Clone)]
pub struct Case {
    pub graph: Graph,
    /// One for each of the graph's inputs.
    pub inputs: Vec<Tensor>,
}

impl Case {
    pub fn new(graph: &Graph, inputs: Vec<Tensor>) -> Result<Self> {
        let mut graph = tenon_opt::fold_constants(graph)?;
        // ONNX has no operator for these.
        graph.outputs.retain(|output| !matches!(output.role, OutputRole::Check { .. }));
        graph.remove_dead_code();
        Ok(Self { graph, inputs })
    }

    /// A test that cannot reach its board may end just as it does for the fault. Of these trivial models, with their
    /// different operators, a real fault spares at least one.
    pub fn controls() -> Result<Vec<Self>> {
        let trivial = |operator| {
            let (mut graph, input) = (Graph::default(), Tensor::new(&[1, 1, 2, 2], vec![0.25f32, 0.5, 0.75, 1.0])?);
            let x = graph.add_input("x", input.ty().clone())?;
            let y = graph.add_node("y", Op::Unary(operator), &[x], &[])?;
            graph.add_output("y", y);
            Ok(Self { graph, inputs: vec![input] })
        };
        [Unary::Relu, Unary::Sigmoid].map(trivial).into_iter().collect()
    }

    /// Without the nodes and inputs on which no output depends.
    pub(crate) fn pruned(mut self) -> Self {
        self.graph.remove_dead_code();
        let uses = self.graph.use_counts();
        let read = self.graph.inputs.into_iter().zip(self.inputs).filter(|(id, _)| uses[id.0] > 0);
        (self.graph.inputs, self.inputs) = read.unzip();
        self
    }

    /// What these values are when the network runs.
    pub(crate) fn values(&self, wanted: &[ValueId], compute: Compute<'_>) -> Result<Vec<Tensor>> {
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let mut probe = self.clone();
        probe.graph.outputs.clear();
        wanted.iter().for_each(|&id| probe.graph.add_output(id.0.to_string(), id));
        let probe = probe.pruned();
        compute(&probe.graph, &probe.inputs, false)
    }

    /// The results as a user sees them.
    pub(crate) fn expected(&self, compute: Compute<'_>, is_checked: bool) -> Result<Vec<Tensor>> {
        let outputs = compute(&self.graph, &self.inputs, is_checked)?;
        let result = |(index, _)| results::trimmed(&self.graph, index, |index| outputs[index].bytes());
        Ok(self.graph.results().map(result).collect())
    }

    /// The numbers in its weights and inputs.
    pub fn elements(&self) -> usize {
        let constants = self.graph.values.iter().filter_map(|value| value.constant.as_ref());
        constants.chain(&self.inputs).map(|tensor| tensor.ty().elements()).sum()
    }
}
