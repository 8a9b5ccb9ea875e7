//! Where the user, and a board's rules, want each layer, before the compiler is asked.

use std::collections::HashMap;

use tenon_dla_rules::Target;
use tenon_ir::{Graph, Node};
use tenon_runtime::dla::Settings;
use tenon_runtime::engine_file::Durable;
use tenon_runtime::{Device, Precision};

use crate::check::check_with_pins;
use crate::{LayerReport, Placement, Report};

/// Of layers that are fused, the one furthest from the DLA decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Wish {
    Dla,
    /// By a board's rules.
    Refused,
    Cpu,
    Cuda,
}

pub(super) struct Wishes<'a> {
    pub settings: &'a Settings,
    /// For a board, in the engine's precision.
    pub report: Option<Report>,
    /// For a board, each layer in its own precision.
    predicted: HashMap<String, LayerReport>,
}

impl<'a> Wishes<'a> {
    pub fn new(graph: &Graph, durable: &Durable, settings: &'a Settings) -> Self {
        let precision_of = |name: &str| durable.layer_precisions.0.get(name).copied().unwrap_or(durable.precision);
        let is_pinned_off = |name: &str| {
            settings.layer_devices.get(name).is_some_and(|&device| device != Device::Dla)
                || precision_of(name) == Precision::Fp32
        };
        let check = |target: Target, precision| {
            let own = match precision {
                Precision::Int8 => tenon_dla_rules::Precision::Int8,
                _ => tenon_dla_rules::Precision::Fp16,
            };
            check_with_pins(graph, target, own, Vec::new(), &is_pinned_off)
        };
        let report = settings.target.board().map(|target| check(target, durable.precision));
        let mut layers = report.iter().flat_map(|report| report.layers.clone()).collect::<Vec<_>>();
        let other = if durable.precision == Precision::Int8 { Precision::Fp16 } else { Precision::Int8 };
        if let Some(target) =
            settings.target.board().filter(|_| durable.layer_precisions.uses(other, durable.precision))
        {
            layers.extend(check(target, other).layers.into_iter().filter(|layer| precision_of(&layer.name) == other));
        }
        Self { settings, report, predicted: layers.into_iter().map(|layer| (layer.name.clone(), layer)).collect() }
    }

    pub fn predicted(&self, layer: &str) -> Option<&LayerReport> {
        self.predicted.get(layer)
    }

    /// `None` if a board folds the layer, which may then run wherever it is convenient.
    pub fn of_layer(&self, layer: &str) -> Option<Wish> {
        match (self.settings.layer_devices.get(layer), self.predicted(layer).map(|layer| layer.device)) {
            (Some(Device::Cpu), _) => Some(Wish::Cpu),
            (Some(Device::Cuda), _) => Some(Wish::Cuda),
            _ if self.report.is_none() => Some(Wish::Dla),
            (_, Some(Placement::Dla)) => Some(Wish::Dla),
            (_, Some(Placement::Gpu)) => Some(Wish::Refused),
            (_, Some(Placement::Folded) | None) => None,
        }
    }

    pub fn of(&self, graph: &Graph, node: &Node) -> Option<Wish> {
        graph.layer_names(node).iter().filter_map(|layer| self.of_layer(layer)).max()
    }
}
