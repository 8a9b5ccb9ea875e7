//! Which tensor each bottom means, and which layers the outputs need.
//!
//! A layer that works in place gives its name to a new tensor, so a name means its latest writer so far.

use std::collections::{HashMap, HashSet};

use tenon_ir::{Error, Result};

use super::inputs::Input;
use super::model::Model;
use crate::options::unknown_output;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Origin {
    Input(usize),
    Top { layer: usize, top: usize },
}

pub(super) struct Schedule<'a> {
    model: &'a Model,
    is_cut: bool,
    /// For each layer. `None` is a name that nothing before it gives.
    pub bottoms: Vec<Vec<Option<Origin>>>,
    pub outputs: Vec<(String, Origin)>,
    /// The positions of the layers to import.
    pub layers: Vec<usize>,
    needed: HashSet<Origin>,
    unknown: Vec<&'a str>,
}

impl<'a> Schedule<'a> {
    /// With no `cuts`, the outputs are the tops that nothing reads.
    pub fn new(model: &'a Model, cuts: &'a [String]) -> Self {
        let inputs = model.inputs.iter().enumerate();
        let mut latest: HashMap<_, _> = inputs.map(|(i, input)| (&input.declared.name, Origin::Input(i))).collect();
        let (mut bottoms, mut tops) = (Vec::<Vec<_>>::new(), Vec::new());
        for (layer, written) in model.layers.iter().enumerate() {
            bottoms.push(written.bottoms.iter().map(|name| latest.get(name).copied()).collect());
            for (top, name) in written.tops.iter().enumerate() {
                latest.insert(name, Origin::Top { layer, top });
                tops.push((name, Origin::Top { layer, top }));
            }
        }

        let (mut outputs, mut unknown) = (Vec::new(), Vec::new());
        if cuts.is_empty() {
            let read: HashSet<_> = bottoms.iter().flatten().flatten().collect();
            let unread = tops.iter().filter(|(name, origin)| latest[name] == *origin && !read.contains(origin));
            outputs.extend(unread.map(|&(name, origin)| (name.clone(), origin)));
        }
        for cut in cuts {
            if let Some(&origin) = latest.get(cut) {
                outputs.push((cut.clone(), origin));
            } else if let Some(layer) = model.layers.iter().position(|layer| layer.name == *cut) {
                let written = &model.layers[layer];
                // Several layers that work in place share one top, so only their own names tell them apart.
                let name = |top: &String| if written.bottoms.contains(top) { cut.clone() } else { top.clone() };
                outputs.extend(written.tops.iter().enumerate().map(|(top, n)| (name(n), Origin::Top { layer, top })));
            } else {
                unknown.push(cut.as_str());
            }
        }
        let mut seen = HashSet::new();
        outputs.retain(|(name, _)| seen.insert(name.clone()));

        let (mut needed, mut layers) = (outputs.iter().map(|output| output.1).collect::<HashSet<_>>(), Vec::new());
        for (layer, written) in model.layers.iter().enumerate().rev() {
            // A layer with no top is a mistake, which must not pass for a shorter network.
            let is_stray = cuts.is_empty() && written.tops.is_empty() && written.op != "Silence";
            if is_stray || (0..written.tops.len()).any(|top| needed.contains(&Origin::Top { layer, top })) {
                needed.extend(bottoms[layer].iter().flatten());
                layers.push(layer);
            }
        }
        layers.reverse();
        Self { model, is_cut: !cuts.is_empty(), bottoms, outputs, layers, needed, unknown }
    }

    /// Fails if a cut names nothing.
    pub fn check(&self) -> Result<()> {
        let names = || self.model.layers.iter().flat_map(|layer| layer.tops.iter().chain([&layer.name]));
        Error::all(self.unknown.iter().map(|wanted| unknown_output(wanted, names().map(String::as_str))))
    }

    /// An uncut model keeps the inputs that it ignores, because its callers pass them.
    pub fn inputs(&self) -> impl Iterator<Item = (Origin, &'a Input)> {
        let all = self.model.inputs.iter().enumerate().map(|(index, input)| (Origin::Input(index), input));
        all.filter(|(origin, input)| self.needed.contains(origin) || !(self.is_cut || input.only_if_read))
    }
}
