//! From a network and a builder's settings to the durable part of a DLA engine.

use std::collections::{HashMap, HashSet};

use tenon_dla::Placement;
use tenon_dla_rules::{Hardware, Target};
use tenon_ir::{Error, Graph, LayerId, Node, Output, Result, ValueId, count, verify};
use tenon_runtime::dla::Settings;
use tenon_runtime::engine_file::Durable;
use tenon_runtime::{Device, Precision, Variant};

use crate::fit::{FitOptions, Part};
use crate::int8::{self, Scales};
use crate::precisions::match_layers;
use crate::{Builder, Network, fit};

/// The first with all the operators that a quantised model can leave behind.
const PLAIN_OPSET: u32 = 13;

impl Builder {
    pub(crate) fn durable_for_dla(
        &self,
        network: &Network,
        target: Hardware,
        given: Option<Scales>,
    ) -> Result<Durable> {
        let precision =
            self.precision.unwrap_or(if network.is_quantised() { Precision::Int8 } else { Precision::Fp16 });
        if precision == Precision::Fp16 && !target.has_fp16() {
            return Err(Error::input("option.precision", format!("{target} computes only in INT8, and has no FP16")).help(
                "make scales with `tenon calibrate`, and give `--calibration CACHE`; for `bench` and `check`, `--precision int8` is enough",
            ));
        }
        if target.board().is_some() && network.shapes().len() > 1 {
            return Err(Error::input(
                "input.shape",
                format!("several shapes or batch sizes were given, but the DLA of {target} takes only one"),
            )
            .help("build an engine for each"));
        }
        let uses_int8 =
            precision == Precision::Int8 || self.layer_precisions.iter().any(|own| own.1 == Precision::Int8);
        let (mut network, own_scales) = self.without_roundings(network, target)?;
        let (is_quantised, mut fitted) = (own_scales.is_some(), false);
        let mut scales = own_scales.filter(|_| uses_int8).or(given);
        if let Some(board) = target.board().filter(|_| self.dla.fit) {
            match fitted_graph(&network, board, precision, scales.clone())? {
                Some((graph, carried)) => (network.variants, scales, fitted) = (vec![Variant::new(graph)], carried, true),
                None => network.variants[0].graph.source.notices.push(
                    "fitting could not be finished, so the layers are placed as they were; `tenon fit --split` says why".into(),
                ),
            }
        }

        let graph = network.graph();
        let (layer_precisions, layer_devices) =
            (self.resolve_precisions(graph)?, match_layers(graph, &self.dla.layer_devices)?);
        if let Some(scales) = scales.as_ref().filter(|_| !is_quantised && !fitted) {
            // Another model's cache is a mistake, and no reason to fall back.
            let needs_scale = |graph: &Graph, node: &Node| {
                let is_pinned_off =
                    |layer: &String| layer_devices.get(layer).is_some_and(|&device| device != Device::Dla);
                layer_precisions.of(graph, node, precision) == Precision::Int8
                    && !graph.layer_names(node).iter().any(is_pinned_off)
            };
            tenon_quant::insert_roundings(&mut tenon_opt::optimise(graph)?, graph, scales, &needs_scale)
                .map_err(int8::suggest_mixing)?;
        }
        let (scales, placeholder_scales) = self.resolve_scales(graph, scales, precision, &layer_precisions)?;
        let (core, fallback, exact) = (self.dla.core.unwrap_or(0), self.dla.fallback, self.dla.exact);
        Ok(Durable {
            variants: network.variants,
            device: Device::Dla,
            precision,
            layer_precisions,
            scales,
            placeholder_scales,
            dla: Some(Settings { target, core, fallback, layer_devices, exact, fitted }),
            ..Durable::default()
        })
    }

    /// The DLA has no Q/DQ layers, so those of a quantised model become scales.
    fn without_roundings(&self, network: &Network, target: Hardware) -> Result<(Network, Option<Scales>)> {
        if !network.is_quantised() {
            return Ok((network.clone(), None));
        }
        if self.scales.is_some() {
            return Err(int8::has_own_scales());
        }
        let opset = target.board().map_or(PLAIN_OPSET, |board| board.limits().opset);
        let (mut plain, mut all) = (network.clone(), Vec::new());
        for Variant { graph, .. } in &mut plain.variants {
            let scales;
            (*graph, scales) = fit::strip(graph, opset)?;
            all.extend(tenon_quant::spread(graph, &scales).iter().map(|(name, scale)| (name.to_owned(), scale)));
            graph
                .source
                .notices
                .push("the model's Q/DQ layers were turned into signed scales, as the DLA needs".into());
        }
        Ok((plain, Some(all.into_iter().collect())))
    }
}

/// `None` if fitting puts nothing on the DLA.
fn fitted_graph(
    network: &Network,
    board: Target,
    precision: Precision,
    scales: Option<Scales>,
) -> Result<Option<(Graph, Option<Scales>)>> {
    let precision =
        if precision == Precision::Int8 { tenon_dla_rules::Precision::Int8 } else { tenon_dla_rules::Precision::Fp16 };
    let options = scales.iter().cloned().fold(FitOptions::new().split(true), FitOptions::scales);
    let fit = network.fit(board, precision, options)?;
    if fit.parts.is_empty() {
        return Ok(None);
    }
    let mut graph = join(network.graph(), &fit.parts)?;
    graph.source.notices = network.notices().into();
    graph.source.notices.push(format!(
        "fitting made {}, and layers are listed as it left them; `tenon fit` gives the details, and the file for the board",
        count(fit.rewrites.len(), "rewrite")
    ));
    let carried = fit.parts.iter().flat_map(|part| &part.scales).flat_map(Scales::iter);
    Ok(Some((graph, scales.as_ref().map(|given| given.iter().chain(carried).collect()))))
}

/// Makes one network, with the inputs and outputs of `original`, from parts that chain by name.
fn join(original: &Graph, parts: &[Part]) -> Result<Graph> {
    let (mut whole, mut known) = (Graph::default(), HashMap::new());
    for &id in &original.inputs {
        known.insert(original[id].name.clone(), whole.add_input(&original[id].name, original[id].ty.clone())?);
    }
    let missing = |name: &str| Error::internal(format!("no part of the fitted network gives `{name}`"));
    let for_dla = parts.iter().filter(|part| part.device == Placement::Dla);
    let on_dla: HashSet<_> = for_dla.flat_map(|part| &part.graph.source.layers).map(|layer| &layer.name).collect();
    for Part { graph: part, device, .. } in parts {
        let mut ids = Vec::from_iter((whole.values.len()..).take(part.values.len()).map(ValueId));
        whole.values.extend_from_slice(&part.values);
        for &input in &part.inputs {
            ids[input.0] = *known.get(&part[input].name).ok_or_else(|| missing(&part[input].name))?;
        }
        // A part that could not be read back from its file still lists all the model's layers.
        let lists_all = part.source.layers == original.source.layers;
        let mut layers = HashMap::new();
        for (position, layer) in part.source.layers.iter().enumerate() {
            if !lists_all || part.nodes.iter().any(|node| node.layers.contains(&LayerId(position))) {
                layers.insert(LayerId(position), LayerId(whole.source.layers.len()));
                let mut layer = layer.clone();
                // A layer's reshape can be left outside its part. Under the same name, it would take the layer off the DLA.
                if *device != Placement::Dla && on_dla.contains(&layer.name) {
                    layer.name = format!("{}/{}", layer.name, layer.op);
                }
                whole.source.layers.push(layer);
            }
        }
        whole.nodes.extend(part.nodes.iter().map(|node| Node {
            inputs: node.inputs.iter().map(|input| ids[input.0]).collect(),
            output: ids[node.output.0],
            layers: node.layers.iter().map(|layer| layers[layer]).collect(),
            ..node.clone()
        }));
        known.extend(part.results().map(|(_, output)| (output.name.clone(), ids[output.value.0])));
        whole.outputs.extend(part.outputs.iter().map(|output| Output { value: ids[output.value.0], ..output.clone() }));
        whole.source.opset = whole.source.opset.or(part.source.opset);
    }
    whole.source.format = "onnx".into();
    let place = |output: &Output| original.results().position(|(_, own)| own.name == output.name);
    whole.outputs.retain(|output| place(output).is_some() || output.role != Default::default());
    whole.outputs.sort_by_key(place);
    whole.remove_dead_code();
    verify(&whole).map_err(|faults| Error::internal(format!("joining the fitted parts broke the graph:\n{faults}")))?;
    Ok(whole)
}
