//! Carries INT8 scales from a model to the parts that it was fitted into.

use std::collections::{HashMap, HashSet};

use tenon_formats::OnnxFile;
use tenon_ir::{Graph, Result, Scalar, Tensor};
use tenon_quant::{Method, Scales, source_tensors};
use tenon_runtime::Variant;
use tenon_runtime::self_test::seeded_tensor;

use super::Fit;
use crate::int8::{self, Calibrator};
use crate::{Network, Port};

/// The float network to fit, and its scales: those given, or those that its Q/DQ layers had.
pub(super) fn unquantised(network: &Network, given: Option<Scales>, opset: u32) -> Result<(Network, Option<Scales>)> {
    let graph = network.graph();
    match given {
        Some(_) if graph.is_quantised() => Err(int8::has_own_scales()),
        None if graph.is_quantised() => {
            let (plain, scales) = strip(graph, opset)?;
            Ok((alone(plain, network), Some(scales)))
        }
        None => Ok((network.clone(), None)),
        Some(scales) => {
            let scales = tenon_quant::by_tensor_name(graph, &scales);
            // This names the missing tensors, if the cache is another model's.
            tenon_quant::insert_roundings(&mut tenon_opt::optimise(graph)?, graph, &scales, &|_, _| true)
                .map_err(|error| error.help(int8::CALIBRATE))?;
            Ok((network.clone(), Some(scales)))
        }
    }
}

/// A quantised model with no roundings, and their scales.
pub(crate) fn strip(graph: &Graph, opset: u32) -> Result<(Graph, Scales)> {
    // Reading it back gives the source layers that TensorRT will see, and a name to every tensor.
    let (plain, scales) = tenon_quant::strip(graph);
    Ok((OnnxFile::preferring(&plain, opset)?.read()?, scales))
}

fn alone(graph: Graph, like: &Network) -> Network {
    like.with_variants(vec![Variant::new(graph)])
}

pub(super) fn carry(fit: &mut Fit, network: &Network, scales: &Scales) -> Result<()> {
    let scales = tenon_quant::spread(network.graph(), scales);
    let original: HashSet<_> = source_tensors(network.graph()).into_iter().map(|(name, _)| name).collect();
    for part in fit.parts.iter_mut().filter(|part| part.device == tenon_dla::Placement::Dla) {
        let (tensors, known) = (source_tensors(&part.graph), tenon_quant::spread(&part.graph, &scales));
        let added: Vec<_> = tensors
            .iter()
            .map(|(name, _)| name)
            .filter(|name| known.get(name).is_none() && !original.contains(*name))
            .collect();
        let estimated =
            if added.is_empty() { Vec::new() } else { estimate(&alone(part.graph.clone(), network), &known, &added)? };
        fit.estimated_scales.extend(estimated.iter().map(|(name, _)| name.clone()));
        let all = known.iter().map(|(name, scale)| (name.to_owned(), scale)).chain(estimated).collect();
        let shared = tenon_quant::share_for_dla(&part.graph, &all);
        fit.unscaled_tensors
            .extend(tensors.into_iter().map(|(name, _)| name).filter(|name| shared.get(name).is_none()));
        part.scales = Some(shared);
    }
    Ok(())
}

/// An added tensor, such as a partial sum, keeps the ratio of ranges that it has, on a seeded input, to the nearest
/// later tensor with a scale.
fn estimate(part: &Network, known: &Scales, added: &[&String]) -> Result<Vec<(String, f32)>> {
    let seeded = |(seed, Port { name, dtype, shape, .. }): (u64, Port)| {
        let (noise, range) = (
            seeded_tensor(&tenon_ir::TensorType::new(dtype, shape), seed),
            127.0 * f64::from(known.get(&name).unwrap_or(1.0 / 127.0)),
        );
        if dtype.is_float() {
            Tensor::from_fn(noise.ty().clone(), |index| Scalar::Float(noise.get(index).float() * range))
        } else {
            noise
        }
    };
    let mut calibrator = Calibrator::new(part)?;
    calibrator.add(&Vec::from_iter((0..).zip(part.inputs()).map(seeded)))?;
    let (seen, silent, graph) = (calibrator.scales(Method::MinMax)?, calibrator.silent_tensors(), part.graph());

    let (tensors, mut ratios) = (source_tensors(graph), vec![None; graph.values.len()]);
    for (name, id) in tensors.iter().filter(|(name, _)| !silent.contains(name)) {
        ratios[id.0] = ratios[id.0].or(known.get(name).zip(seen.get(name)).map(|(known, seen)| known / seen));
    }
    for node in graph.nodes.iter().rev() {
        let after = ratios[node.output.0];
        node.inputs.iter().for_each(|id| ratios[id.0] = ratios[id.0].or(after));
    }
    let ids: HashMap<_, _> = tensors.into_iter().collect();
    Ok(added.iter().filter_map(|&name| Some((name.clone(), seen.get(name)? * ratios[ids[name].0]?))).collect())
}
