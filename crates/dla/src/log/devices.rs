//! Weighs what a log says of each layer, to find the device on which it ended.

use super::builds::{Listing, Remark};
use super::{LineKind, Reading};
use crate::Placement;

/// The first device that a layer is given stays.
struct Devices(Vec<Option<Placement>>);

impl Devices {
    fn give(&mut self, layers: impl IntoIterator<Item = usize>, device: Placement) {
        layers.into_iter().for_each(|layer| _ = self.0[layer].get_or_insert(device));
    }
}

impl<'a> Reading<'a> {
    /// Takes the evidence from the strongest to the weakest.
    pub(super) fn devices(&self) -> Vec<Option<Placement>> {
        let (build, mut devices) = (self.build, Devices(vec![None; self.report.layers.len()]));
        let named = |listing: &Listing| self.layers(&self.names.within(listing.words));
        let subject = |remark: &Remark<'a>| self.layers(&self.subject(&remark.message));
        let of_kind = |kind| build.remarks.iter().filter(move |remark| remark.message.kind == kind);
        let (last, first): (Vec<_>, Vec<_>) = build.listings.iter().partition(|listing| listing.is_final);

        for device in [Placement::Dla, Placement::Gpu] {
            devices.give(last.iter().filter(|it| it.device == device).flat_map(|it| named(it)), device);
        }
        let late_fallbacks = of_kind(LineKind::Fallback).filter(|remark| remark.follows_placement);
        devices.give(of_kind(LineKind::Fatal).chain(late_fallbacks).flat_map(subject), Placement::Gpu);
        // A subgraph over the budget is named by its first layer alone. The others are those in no finished subgraph.
        let rest_was_dropped = build.lists_members && build.is_over_budget();
        for listing in first {
            devices.give(named(listing), if rest_was_dropped { Placement::Gpu } else { listing.device });
        }
        // Where the log lists the GPU's layers, a layer that was only warned about has been folded away.
        let is_unfolded = |&layer: &usize| self.report.layers[layer].device != Placement::Folded;
        let warned = || of_kind(LineKind::Fallback).flat_map(subject);
        devices.give(warned().filter(|layer| !build.has_placement() && is_unfolded(layer)), Placement::Gpu);
        devices.give(warned(), Placement::Folded);

        for listing in build.listings.iter().filter(|listing| listing.words.contains("...")) {
            let ends = named(listing);
            if let (Some(&first), Some(&last)) = (ends.iter().min(), ends.iter().max()) {
                devices.give((first..last).filter(is_unfolded), listing.device);
            }
        }
        let may_be_this_model = self.uses_names || self.mentions().next().is_none();
        if build.is_all_on_gpu() && may_be_this_model {
            devices.give((0..self.report.layers.len()).filter(is_unfolded), Placement::Gpu);
        } else if self.silence_means_dla() {
            devices.give((0..self.report.layers.len()).filter(is_unfolded), Placement::Dla);
        }
        devices.0
    }

    /// A whole build that warns of this model's layers has warned of all that fell back.
    pub(super) fn silence_means_dla(&self) -> bool {
        let build = self.build;
        self.uses_names && build.command.is_some() && build.passed && !build.has_placement() && !build.is_over_budget()
    }
}
