//! What every command says about an engine.

use serde_json::json;
use tenon::{Engine, EngineInfo};

use super::{Report, bytes, step};
use crate::placement;

impl Report {
    /// Starts with where and how the engine runs.
    pub fn about(engine: &Engine) -> Self {
        let mut report = Self::new();
        report.target(engine.info());
        let test = engine.passed_self_test();
        report.extend(json!({
            "self_test": test.map(|test| {
                json!({"tensors": test.tensors, "elements": test.elements, "worst_error": test.worst_error})
            }),
            "notices": engine.notices(),
        }));
        if engine.info().dla.is_some() {
            report.extend(json!({"warnings": engine.warnings()}));
        }
        report
    }

    pub fn target(&mut self, info: &EngineInfo) {
        let EngineInfo { device, precision, target, .. } = info;
        self.extend(json!({"device": device, "precision": precision, "target": target}));
        match target.is_empty() || *target == device.to_string() {
            true => self.field("target", format!("{device}, {precision}")),
            false => self.field("target", format!("{device} ({target}), {precision}")),
        }
        info.dla.iter().for_each(|dla| placement::summarise(self, dla));
        let own: serde_json::Map<_, _> =
            info.layer_precisions.iter().map(|(layer, own)| (layer.clone(), json!(own))).collect();
        if !own.is_empty() {
            self.field(
                "mixed",
                format!(
                    "a precision of their own for {}",
                    tenon_ir::list_names(&Vec::from_iter(own.keys().cloned()), "layer")
                ),
            );
        }
        if info.placeholder_scales {
            self.field("scales", "placeholders, for timing only");
        }
        self.extend(json!({"layer_precisions": own, "placeholder_scales": info.placeholder_scales}));
    }

    /// The interface, steps and sizes of an engine.
    pub fn plan(&mut self, info: &EngineInfo) {
        self.shapes(&info.shapes);
        let steps: Vec<_> = info.steps.iter().map(step).collect();
        self.extend(json!({"weight_bytes": info.weight_bytes, "arena_bytes": info.arena_bytes, "steps": steps}));
        self.extend(json!({"tuned_steps": info.tuned_steps}));
        self.field("weights", bytes(info.weight_bytes));
        if !info.steps.is_empty() {
            self.field("memory", format!("{} per context", bytes(info.arena_bytes)));
            self.field(
                "steps",
                match info.steps.iter().filter(|step| step.tensor_cores).count() {
                    0 => info.steps.len().to_string(),
                    count => format!("{}, {count} on tensor cores", info.steps.len()),
                },
            );
        }
        if info.tuned_steps > 0 {
            self.field("tuned", tenon_ir::count(info.tuned_steps, "step"));
        }
    }
}
