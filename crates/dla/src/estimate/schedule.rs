//! Joins a network's layers into the passes that the DLA makes over memory, and the kernels that the GPU runs.

use std::collections::BTreeMap;

use tenon_dla_rules::{Context, Kind, Layer, Precision};

use super::work::{Work, is_free_on_dla};
use crate::{LayerReport, Placement, Report};

#[derive(Clone, Debug)]
pub(super) struct Pass {
    /// The position in the report of its first layer.
    pub layer: usize,
    /// `None` on the GPU.
    pub subgraph: Option<usize>,
    pub precision: Precision,
    pub work: Work,
    /// Whether a layer that works on single elements can still join it.
    is_open: bool,
    /// The DLA's pipeline has one port for a second tensor.
    has_second_tensor: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Schedule {
    pub passes: Vec<Pass>,
    pub subgraphs: usize,
}

impl Pass {
    /// A kernel that nothing can join.
    pub fn on_gpu(layer: usize, precision: Precision, work: Work) -> Self {
        Self { layer, subgraph: None, precision, work, is_open: false, has_second_tensor: false }
    }
}

impl Schedule {
    /// With each layer where the report places it.
    pub fn placed(report: &Report) -> Self {
        Self::mixed(report, |_| report.precision)
    }

    pub fn mixed(report: &Report, precision: impl Fn(&LayerReport) -> Precision) -> Self {
        let mut passes = passes(report, |layer| layer.subgraph.filter(|_| layer.device == Placement::Dla), precision);
        passes.extend(conversions(report));
        passes.sort_by_key(|pass| pass.layer);
        Self { passes, subgraphs: report.dla_subgraphs }
    }

    pub fn on_gpu(report: &Report) -> Self {
        Self { passes: passes(report, |_| None, |_| report.precision), subgraphs: 0 }
    }
}

fn passes(
    report: &Report,
    subgraph_of: impl Fn(&LayerReport) -> Option<usize>,
    precision_of: impl Fn(&LayerReport) -> Precision,
) -> Vec<Pass> {
    let mut readers = vec![Vec::new(); report.layers.len()];
    for layer in &report.layers {
        layer.producers.iter().for_each(|&producer| readers[producer].push(layer));
    }
    let mut passes: Vec<Pass> = Vec::new();
    // For each layer, the pass that ends with it.
    let mut ends: Vec<Option<usize>> = Vec::new();
    for (position, layer) in report.layers.iter().enumerate() {
        let (subgraph, cx) = (subgraph_of(layer), Context::new(report.target, precision_of(layer)));
        // A GPU kernel can keep a value in a register for several readers, as `x * sigmoid(x)` needs.
        let is_private = |producer: &&usize| match &readers[**producer][..] {
            [_] => true,
            several => subgraph.is_none() && several.iter().all(|reader| reader.parts.iter().all(is_pointwise)),
        };
        let mut last = layer.producers.iter().max().filter(is_private).and_then(|&producer| ends[producer]);
        for (index, part) in layer.parts.iter().enumerate() {
            if if subgraph.is_some() { is_free_on_dla(part, &cx) } else { is_free_on_gpu(part) } {
                last = None;
                continue;
            }
            let work = Work::of(part, index == 0 && layer.producers.is_empty(), &cx);
            let has_second_tensor = subgraph.is_some() && part.inputs.iter().filter(|it| !it.is_constant).count() > 1;
            let can_join = |pass: &&mut Pass| {
                (pass.subgraph, pass.precision) == (subgraph, cx.precision)
                    && pass.is_open
                    && is_pointwise(part)
                    && !(pass.has_second_tensor && has_second_tensor)
            };
            if let Some(pass) = last.map(|last| &mut passes[last]).filter(can_join) {
                pass.work.fuse(work);
                pass.has_second_tensor |= has_second_tensor;
            } else {
                let is_open = is_pointwise(part) || work.multiply_adds > 0.0;
                last = Some(passes.len());
                passes.push(Pass {
                    layer: position,
                    subgraph,
                    precision: cx.precision,
                    work,
                    is_open,
                    has_second_tensor,
                });
            }
        }
        ends.push(last);
    }
    passes
}

/// One for each result that crosses between the DLA and the GPU, counted with the first GPU layer that touches it.
fn conversions(report: &Report) -> Vec<Pass> {
    let cx = Context::new(report.target, report.precision);
    let mut crossings = BTreeMap::new();
    for (position, layer) in report.layers.iter().enumerate() {
        for &producer in &layer.producers {
            match (report.layers[producer].device, layer.device) {
                (Placement::Dla, Placement::Gpu) => _ = crossings.entry(producer).or_insert(position),
                (Placement::Gpu, Placement::Dla) => _ = crossings.insert(producer, producer),
                _ => {}
            }
        }
    }
    let conversion = |(producer, gpu_layer): (usize, usize)| {
        let work = Work::conversion(&report.layers[producer].parts.last()?.output, cx.precision.bytes(), &cx);
        Some(Pass::on_gpu(gpu_layer, cx.precision, work))
    };
    crossings.into_iter().filter_map(conversion).collect()
}

fn is_pointwise(part: &Layer) -> bool {
    matches!(
        part.kind,
        Kind::Unary(_) | Kind::Scale { .. } | Kind::Elementwise(_) | Kind::Pow(_) | Kind::Comparison { .. }
    )
}

/// A layer with no computed input, such as a table of prior boxes, is worked out once.
fn is_free_on_gpu(part: &Layer) -> bool {
    matches!(part.kind, Kind::Concat { axis: 0 | 1 } | Kind::Reshape { .. })
        || part.inputs.iter().all(|input| input.is_constant)
}
