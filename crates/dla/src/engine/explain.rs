//! Says where each of the model's layers runs and why, or refuses all that have nowhere to run.

use std::collections::{HashMap, HashSet};

use tenon_dla_rules::{Finding, Grade};
use tenon_ir::{Diagnostic, Error, ErrorKind, Result, count, list_names, some_names};
use tenon_runtime::Device;
use tenon_runtime::dla::{PlacedLayer, Reason};

use super::place::{Cause, Placed, Site};
use super::wishes::Wish;
use crate::Placement;
use crate::estimate::Board;

pub struct Explanation {
    pub layers: Vec<PlacedLayer>,
    /// For a board. Loadables have their own estimates.
    pub estimated_ms: Option<f64>,
    pub notices: Vec<String>,
    pub warnings: Vec<String>,
}

/// The rule as a diagnostic needs it, and the reason.
type Coded = (&'static str, Reason);

fn reason(rule: &'static str, grade: Grade, message: impl Into<String>, fix: Option<String>) -> Coded {
    (rule, Reason::new(rule, grade, message.into(), fix))
}

fn of_finding(Finding { rule, grade, message, nearest, fix, .. }: &Finding) -> Coded {
    let nearest = nearest.as_ref().map(|nearest| format!("; would pass with {nearest}")).unwrap_or_default();
    reason(rule, *grade, format!("{message}{nearest}"), Some((*fix).into()))
}

struct Member {
    position: usize,
    site: Site,
    loadable: Option<usize>,
}

impl Placed<'_> {
    pub fn explain(&self) -> Result<Explanation> {
        let (mut members, settings) = (self.members(), self.wishes.settings);
        let written = self.graph.source.layers.iter().map(|layer| (layer.name.clone(), layer.op.clone()));
        // An importer's own nodes are listed only if they are the cause of something.
        let nameless = self.graph.nodes.iter().zip(&self.causes).filter(|(node, cause)| {
            node.layers.is_empty() && cause.as_ref().is_some_and(|cause| !matches!(cause, Cause::Folded))
        });
        let nameless = nameless.map(|(node, _)| (self.graph.layer_name(node), node.op.name().to_owned()));

        let (mut layers, mut blockers, mut blocked) = (Vec::new(), Vec::new(), Vec::new());
        for (name, op) in written.chain(nameless) {
            let (mut layer, reasons) = self.explain_layer(&name, &members.remove(&name).unwrap_or_default());
            let is_pinned = settings.layer_devices.get(&name) == Some(&Device::Dla);
            let failures = reasons.iter().filter(|(_, reason)| reason.grade == Grade::Fails);
            for (rule, Reason { message, fix, .. }) in failures.filter(|_| is_pinned || settings.fallback.is_none()) {
                let blocker = Error::new(ErrorKind::Unfit, rule, message).layer(&name);
                blockers.push(fix.iter().fold(blocker, Error::help));
                blocked.push(name.clone());
            }
            (layer.name, layer.op, layer.reasons) = (name, op, reasons.into_iter().map(|coded| coded.1).collect());
            layers.push(layer);
        }
        blocked.dedup();
        Error::all(blockers.into_iter().chain((!blocked.is_empty()).then(|| self.verdict(&blocked))))?;
        let estimated_ms = self.estimate(&mut layers)?;
        Ok(Explanation { notices: self.notices(&layers), warnings: self.warnings(&layers), layers, estimated_ms })
    }

    /// By layer.
    fn members(&self) -> HashMap<String, Vec<Member>> {
        let (mut members, mut loadables) = (HashMap::<_, Vec<_>>::new(), 0..);
        for run in &self.runs {
            let loadable = if matches!(run.site, Site::Dla(_)) { loadables.next() } else { None };
            for &position in &run.nodes {
                for layer in self.graph.layer_names(&self.graph.nodes[position]) {
                    members.entry(layer).or_default().push(Member { position, site: run.site, loadable });
                }
            }
        }
        members
    }

    fn explain_layer(&self, name: &str, members: &[Member]) -> (PlacedLayer, Vec<Coded>) {
        let predicted = self.wishes.predicted(name);
        let mut reasons = Vec::from_iter(predicted.iter().flat_map(|layer| &layer.findings).map(of_finding));
        if matches!(self.wishes.of_layer(name), Some(Wish::Cpu | Wish::Cuda)) {
            reasons.clear();
        }
        reasons.extend(members.iter().flat_map(|member| self.reasons(name, member)));
        let mut seen = HashSet::new();
        reasons.retain(|(rule, _)| seen.insert(*rule));

        let working = || members.iter().filter(|it| !self.causes[it.position].as_ref().is_some_and(Cause::is_free));
        let host = working().find_map(|member| if let Site::Host(device) = member.site { Some(device) } else { None });
        let mut layer = PlacedLayer::default();
        layer.device = match predicted.map(|layer| layer.device) {
            Some(Placement::Folded) => None,
            Some(Placement::Gpu) => host.or(self.wishes.settings.fallback),
            Some(Placement::Dla) => host.or(Some(Device::Dla)),
            None => host.or(working().next().map(|_| Device::Dla)),
        };
        reasons
            .retain(|(rule, _)| *rule != "edge.conversion" || layer.device.is_none_or(|device| device == Device::Dla));
        if layer.device == Some(Device::Dla) {
            layer.is_emulated = members.iter().any(|member| matches!(member.site, Site::Emulated(_)));
            layer.loadable = members.iter().find_map(|member| member.loadable);
        }
        (layer, reasons)
    }

    fn reasons(&self, layer: &str, member: &Member) -> Vec<Coded> {
        let names = self.graph.layer_names(&self.graph.nodes[member.position]);
        let note = |rule, message: String| vec![reason(rule, Grade::Note, message, None)];
        let fused = |with: &String| note("layer.fused", format!("it is fused with `{with}`, and goes with it"));
        match &self.causes[member.position] {
            Some(Cause::Pinned(device)) if self.wishes.settings.layer_devices.contains_key(layer) => {
                note("layer.pinned", format!("it is pinned to {device}"))
            }
            Some(Cause::Pinned(_) | Cause::Rules) if self.wishes.of_layer(layer) == Some(Wish::Dla) => {
                let is_to_blame = |other: &&String| self.wishes.of_layer(other) > Some(Wish::Dla);
                names.iter().find(is_to_blame).map(fused).unwrap_or_default()
            }
            Some(Cause::Compiler(refusal)) => {
                let explain = |Diagnostic { code, message, layer: blamed, help, .. }: &Diagnostic| match blamed
                    .as_ref()
                    .filter(|blamed| names.contains(blamed))
                    .unwrap_or(&names[0])
                {
                    blamed if blamed != layer => fused(blamed),
                    _ if matches!(member.site, Site::Emulated(_)) => {
                        note("layer.emulated", format!("the open NVDLA cannot stand in for the board: {message}"))
                    }
                    _ => vec![reason(code, Grade::Fails, message, help.clone())],
                };
                refusal.diagnostics().iter().flat_map(explain).collect()
            }
            Some(Cause::Sibling) if names[0] != layer => fused(&names[0]),
            Some(Cause::Stranded) => {
                note("layer.stranded", "it only moves data between layers that run elsewhere".into())
            }
            Some(Cause::Conversion) => note(
                "edge.conversion",
                "it converts an input or output, which the host does outside the loadable".into(),
            ),
            None if self.unscaled.contains(&member.position) => {
                note("layer.unscaled", "it runs in FP16, since one of its tensors has no INT8 scale".into())
            }
            _ => Vec::new(),
        }
    }

    /// Ends the list of blockers, with the ways out that apply.
    fn verdict(&self, blocked: &[String]) -> Error {
        let settings = self.wishes.settings;
        let (layers, target) = (count(blocked.len(), "layer"), settings.target);
        if settings.fallback.is_some() {
            return Error::new(ErrorKind::Unfit, "dla.unfit", format!("{target} refuses {layers} pinned to it"))
                .help("pin fewer layers with `--layer-device`");
        }
        let mut ways = vec!["add `--fallback cpu` or `--fallback cuda`".to_owned()];
        ways.extend((target.board().is_some() && !settings.fitted).then(|| "try `--fit`".into()));
        let working: Vec<_> = self.runs.iter().filter(|run| !self.is_free(run)).collect();
        if let [body, tail] = working[..]
            && matches!((body.site, tail.site), (Site::Dla(_), Site::Host(_)))
            && let [only] = &body.graph(&self.graph).outputs[..]
            && let Some(last) = self.graph.producers()[only.value.0].and_then(|it| self.graph.nodes[it].layers.last())
        {
            ways.push(format!("end the network early with `--output {}`", self.graph.source.layers[last.0].name));
        }
        Error::new(ErrorKind::Unfit, "dla.unfit", format!("{target} refuses {layers}, and there is no fallback"))
            .help(ways.join("; or "))
    }

    fn estimate(&self, layers: &mut [PlacedLayer]) -> Result<Option<f64>> {
        let Some(report) = &self.wishes.report else { return Ok(None) };
        let estimate = report.estimate(Board::usual(report.target.chip()))?;
        let times: HashMap<_, _> = estimate.layers.iter().map(|layer| (&layer.name, layer.latency_ms)).collect();
        layers.iter_mut().for_each(|layer| layer.estimated_ms = times.get(&layer.name).copied());
        Ok(Some(estimate.one_core.latency_ms))
    }

    fn notices(&self, layers: &[PlacedLayer]) -> Vec<String> {
        let (target, mut notices) = (self.wishes.settings.target, Vec::new());
        if target.board().is_some() {
            notices.push(format!(
                "the values come from a simulation of the open NVDLA, and are only an approximation of {target}'s; the placement is predicted, and was not tried on a board"
            ));
        }
        let emulated: Vec<_> =
            layers.iter().filter(|layer| layer.is_emulated).map(|layer| layer.name.clone()).collect();
        if !emulated.is_empty() {
            let layers = list_names(&emulated, "layer");
            notices
                .push(format!("for {layers} on the board's DLA, the CPU stands in here, and rounds as the DLA would"));
        }
        let unscaled = layers.iter().filter(|layer| layer.reasons.iter().any(|reason| reason.rule == "layer.unscaled"));
        let unscaled: Vec<_> = unscaled.map(|layer| layer.name.clone()).collect();
        if !unscaled.is_empty() {
            notices.push(format!("for want of INT8 scales, the DLA runs {} in FP16", list_names(&unscaled, "layer")));
        }
        notices
    }

    /// One for each rule.
    fn warnings(&self, layers: &[PlacedLayer]) -> Vec<String> {
        let is_doubt = |reason: &&Reason| matches!(reason.grade, Grade::AtRisk | Grade::Hazard);
        let mut doubts: Vec<(&Reason, Vec<&String>)> = Vec::new();
        for layer in layers.iter().filter(|layer| layer.device == Some(Device::Dla)) {
            for reason in layer.reasons.iter().filter(is_doubt) {
                match doubts.iter_mut().find(|(first, _)| first.rule == reason.rule) {
                    Some((_, names)) => names.push(&layer.name),
                    None => doubts.push((reason, vec![&layer.name])),
                }
            }
        }
        let warn = |(Reason { rule, grade, message, .. }, names): (&Reason, Vec<&String>)| {
            let unseen =
                if *grade == Grade::Hazard { "; the simulation does not show the board's wrong values" } else { "" };
            format!("{grade}[{rule}]: {}: {message}{unseen}", some_names(names, 4))
        };
        let mut warnings: Vec<_> = doubts.into_iter().map(warn).collect();
        if layers.iter().all(|layer| layer.device != Some(Device::Dla)) {
            warnings.push("no layer runs on the DLA".into());
        }
        warnings
    }
}
