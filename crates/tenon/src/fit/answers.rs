//! Runs the original network and the chain of parts on the CPU, and compares their outputs.

use std::collections::HashMap;

use tenon_dla::fit::{Plan, TOLERANCE};
use tenon_ir::{Error, ErrorKind, Graph, Op, Result, Tensor, Unary};
use tenon_reference::relative_error;
use tenon_runtime::Variant;
use tenon_runtime::self_test::seeded_tensor;

use super::Part;
use crate::{Builder, Network, Port};

/// Where an output is no larger than rounding errors are, a relative error says nothing.
const NEGLIGIBLE: f32 = 1e-6;

type Tensors = HashMap<String, Tensor>;

/// Returns the largest error, and the tensors that the original does not keep finite. Fails if the rewrites are exact
/// and that error is above the tolerance.
///
/// A ranking or a rounding turns the smallest difference into a large one. So where an output depends on one, the
/// tensors that the parts hand on are compared too, and they decide. They are also compared where an output is not finite.
pub(super) fn compare(
    network: &Network,
    plan: &Plan,
    parts: &[Part],
    is_exact: bool,
    notices: &mut Vec<String>,
) -> Result<(f64, Vec<String>)> {
    let mut original = network.graph().clone();
    let jumps = jumps(&original);
    let seeded = |(seed, &id)| (original[id].name.clone(), seeded_tensor(&original[id].ty, seed));
    let mut actual: Tensors = (1..).zip(&original.inputs).map(seeded).collect();
    let (results, mut expected) = (original.results().count(), run(network, &original, &actual)?);
    if original.results().any(|(_, output)| jumps[output.value.0]) || !expected.values().all(is_finite) {
        for (_, output) in plan.pieces.iter().flat_map(|piece| piece.graph.results()) {
            let is_new = original.outputs.iter().all(|known| known.name != output.name);
            if is_new && jumps.get(output.value.0) == Some(&false) {
                original.add_output(&output.name, output.value);
            }
        }
    }
    let has_probes = original.results().count() > results;
    if has_probes {
        expected = run(network, &original, &actual)?;
    }
    for part in parts {
        let outputs = run(network, &part.graph, &actual)?;
        actual.extend(outputs);
    }

    let (mut worst, mut non_finite) = (0f64, Vec::new());
    for (_, output) in original.results() {
        let name = &output.name;
        if let Some((new, old)) = actual.get_mut(name).zip(expected.get_mut(name))
            && !is_finite(old)
            && new.shape() == old.shape()
        {
            notices.push(keep_finite(name, new, old)?);
            non_finite.push(name.clone());
        }
        let error = actual.get(name).map_or(f64::INFINITY, |actual| relative_error(actual, &expected[name]));
        if error > TOLERANCE && has_probes && jumps[output.value.0] {
            notices.push(format!("`{name}` differs on the test input, as it ranks or rounds values that nearly tie"));
        } else if error > TOLERANCE && [&actual, &expected].iter().all(|it| it.get(name).is_some_and(is_negligible)) {
            notices.push(format!("`{name}` is within {NEGLIGIBLE:.0e} of 0 on the test input, both before and after"));
        } else if error.is_infinite() || (is_exact && error > TOLERANCE) {
            let message =
                format!("after fitting, `{name}` is off by {error:.1e} on the CPU, which is above {TOLERANCE:.0e}");
            return Err(Error::new(ErrorKind::Mismatch, "fit.proof", message)
                .help("nothing was written; `--output NAME` cuts the model before the layer that is so sensitive"));
        } else {
            worst = worst.max(error);
        }
    }
    Ok((worst, non_finite))
}

fn is_finite(tensor: &Tensor) -> bool {
    tensor.to_f32().iter().all(|value| value.is_finite())
}

/// Drops the elements that cannot be compared, and says so. A rewrite's weights of 0 may spread a NaN further.
fn keep_finite(name: &str, actual: &mut Tensor, expected: &mut Tensor) -> Result<String> {
    let pairs = Vec::from_iter(actual.to_f32().iter().copied().zip(expected.to_f32().iter().copied()));
    let (all, finite) = (pairs.len(), pairs.iter().filter(|(_, old)| old.is_finite()).count());
    let (new, old): (Vec<_>, Vec<_>) =
        pairs.into_iter().filter(|(new, old)| new.is_finite() && old.is_finite()).unzip();
    let compared = old.len();
    (*actual, *expected) = (Tensor::new(&[compared], new)?, Tensor::new(&[compared], old)?);
    let spread = match finite - compared {
        0 => String::new(),
        more => format!(", and {more} more are after fitting"),
    };
    let rest =
        if compared == 0 { "it was not compared".into() } else { format!("only the other {compared} were compared") };
    Ok(format!(
        "for test inputs from 0 to 1, {} of the {all} values of the model's own `{name}` are NaN or infinite{spread}, so {rest}; compare it on your own data",
        all - finite
    ))
}

fn is_negligible(tensor: &Tensor) -> bool {
    tensor.to_f32().iter().all(|value| value.abs() <= NEGLIGIBLE)
}

/// For each value, whether it depends on a step that is not continuous.
fn jumps(graph: &Graph) -> Vec<bool> {
    let mut jumps = vec![false; graph.values.len()];
    for node in &graph.nodes {
        let is_float = |value| graph[value].ty.dtype.is_float();
        let rounds = matches!(node.op, Op::Unary(Unary::Floor | Unary::Ceil | Unary::Round | Unary::Sign));
        let decides = is_float(node.inputs[0]) && !is_float(node.output);
        jumps[node.output.0] = rounds || decides || node.inputs.iter().any(|input| jumps[input.0]);
    }
    jumps
}

fn run(like: &Network, graph: &Graph, tensors: &Tensors) -> Result<Tensors> {
    let network = like.with_variants(vec![Variant::new(graph.clone())]);
    let mut context = Builder::new().self_test(false).build(&network)?.context()?;
    for Port { name, .. } in network.inputs() {
        let tensor = tensors.get(&name).ok_or_else(|| Error::internal(format!("no earlier part gives `{name}`")))?;
        context.set_input(&name, tensor)?;
    }
    context.run()?;
    network.outputs().into_iter().map(|Port { name, .. }| Ok((name.clone(), context.output(&name)?))).collect()
}
