//! Corrects what `fit` can do about a finding, where that depends on other layers.

use tenon_dla_rules::{Cure, Kind};

use super::flow::Flow;
use crate::{Cut, LayerReport};

pub(super) fn refine(flow: &Flow, cuts: &[Cut], layers: &mut [LayerReport]) {
    // A flattened picture need never exist if only dense layers read it.
    for position in 0..layers.len() {
        let is_dense = |&reader: &usize| layers[reader].parts.iter().all(|part| part.kind == Kind::Dense);
        let is_reshape = matches!(&layers[position].parts[..], [only] if matches!(only.kind, Kind::Reshape { .. }));
        if is_reshape && !flow.is_result(position) && flow.readers[position].iter().all(is_dense) {
            set(&mut layers[position], "tensor.size", Cure::Exact);
        }
    }
    let cuts_for_good = |layer: &LayerReport| {
        layer.cure() != Some(Cure::Exact) && cuts.iter().any(|cut| cut.layers.contains(&layer.name))
    };
    if layers.iter().any(cuts_for_good) {
        layers.iter_mut().for_each(|layer| set(layer, "subgraph.budget", Cure::None));
    }
}

fn set(layer: &mut LayerReport, rule: &str, cure: Cure) {
    layer.findings.iter_mut().filter(|finding| finding.rule == rule).for_each(|finding| finding.cure = cure);
}
