//! The layers and inputs that a prototxt has when it is deployed.

use tenon_ir::Result;

use super::fields::{Block, Field};
use super::inputs::{self, Input};
use super::{layers, malformed, malformed_at};

pub(crate) struct Model {
    fields: Vec<Field>,
    pub(super) inputs: Vec<Input>,
    /// Those that compute, in the file's order.
    pub(super) layers: Vec<Written>,
    /// Those that belong to another phase or stage.
    pub(super) inactive: Vec<Written>,
    pub(super) notices: Vec<String>,
}

pub(super) struct Written {
    pub name: String,
    /// In today's spelling, even if the file has the V1 one.
    pub op: String,
    pub line: usize,
    pub bottoms: Vec<String>,
    pub tops: Vec<String>,
    /// Among the file's outermost fields.
    position: usize,
}

/// What a layer of any type may say about training.
const TRAINING_FIELDS: [&str; 9] = [
    "param",
    "blobs_lr",
    "weight_decay",
    "blob_share_mode",
    "loss_weight",
    "loss_param",
    "propagate_down",
    "transform_param",
    "engine",
];

impl Model {
    pub(super) fn new(fields: Vec<Field>) -> Result<Self> {
        let root = Block(&fields);
        root.discard(&["name", "force_backward", "debug_info"]);
        let state = State::new(root.block("state")?)?;
        let mut inputs = inputs::of_network(root)?;
        let (mut layers, mut inactive, mut notices, mut scoring) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for position in 0..fields.len() {
            let one = Block(&fields[position..=position]);
            let Some(field) = one.all("layer").chain(one.all("layers")).next() else { continue };
            let block = field.block()?;
            let mut layer = Written::new(block, field.line, position)?;
            let name = layer.name.clone();
            if !state.admits(block).map_err(|error| error.layer(&name))? {
                inactive.push(layer);
            } else if inputs::OPERATORS.contains(&layer.op.as_str()) {
                inputs.extend(inputs::of_layer(&layer, block, &mut notices).map_err(|error| error.layer(&name))?);
            } else if layer.op == "SoftmaxWithLoss" {
                notices.push(format!("the SoftmaxWithLoss layer `{name}` gives probabilities, not a loss"));
                layer.bottoms.truncate(1);
                layer.tops.resize(1, name);
                layers.push(layer);
            } else if ["loss", "accuracy"].iter().any(|ending| layer.op.to_lowercase().ends_with(ending)) {
                scoring.push(format!("`{name}`"));
            } else {
                layers.push(layer);
            }
        }
        root.finish_shallow()?;
        if layers.is_empty() {
            return Err(malformed("the prototxt has no layers that compute anything in the TEST phase"));
        }
        if !scoring.is_empty() {
            notices.push(format!("layers that score the training are left out: {}", scoring.join(", ")));
        }
        Ok(Self { fields, inputs, layers, inactive, notices })
    }

    pub(super) fn fields(&self, layer: &Written) -> Result<Block<'_>> {
        self.fields[layer.position].block()
    }
}

impl Written {
    fn new(block: Block, line: usize, position: usize) -> Result<Self> {
        if block.all("layer").next().is_some() {
            return Err(malformed_at(
                line,
                "a `layer` inside a layer: a `}` is missing, or this is the syntax of 2013, \
                which Caffe's `upgrade_net_proto_text` converts",
            ));
        }
        block.discard(&TRAINING_FIELDS);
        let (bottoms, tops) = (block.texts("bottom")?, block.texts("top")?);
        let name = block.text("name")?.or_else(|| tops.first().cloned()).unwrap_or_default();
        let op = block.text("type")?.ok_or_else(|| malformed_at(line, "the layer has no `type`").layer(&name))?;
        Ok(Self { name, op: modern_spelling(op), line, bottoms, tops, position })
    }
}

/// V1 writes `INNER_PRODUCT` for `InnerProduct`.
fn modern_spelling(op: String) -> String {
    let plain = if op == "SOFTMAX_LOSS" { "SOFTMAXWITHLOSS".into() } else { op.replace('_', "") };
    layers::operators().into_iter().find(|known| known.to_uppercase() == plain).map_or(op, String::from)
}

/// Whether each is the one for use.
pub(super) const PHASES: [(&str, bool); 2] = [("TRAIN", false), ("TEST", true)];

/// What `include` and `exclude` rules are tested against. The phase is always TEST.
struct State {
    level: i64,
    stages: Vec<String>,
}

impl State {
    fn new(block: Block) -> Result<Self> {
        block.discard(&["phase"]);
        let (level, stages) = (block.int("level")?.unwrap_or(0), block.texts("stage")?);
        block.finish()?;
        // Files that hold the networks for training and for use together call the second `deploy`.
        Ok(Self { level, stages: if stages.is_empty() { vec!["deploy".into()] } else { stages } })
    }

    fn admits(&self, layer: Block) -> Result<bool> {
        layer.discard(&["phase"]);
        let matches = |name| layer.all(name).map(|rule| self.meets(rule.block()?)).collect::<Result<Vec<_>>>();
        let (included, excluded) = (matches("include")?, matches("exclude")?);
        Ok((included.is_empty() || included.contains(&true)) && !excluded.contains(&true))
    }

    fn meets(&self, rule: Block) -> Result<bool> {
        let conditions = [
            rule.choice("phase", 0, &PHASES)?.unwrap_or(true),
            rule.int("min_level")?.is_none_or(|level| self.level >= level),
            rule.int("max_level")?.is_none_or(|level| self.level <= level),
            rule.texts("stage")?.iter().all(|stage| self.stages.contains(stage)),
            !rule.texts("not_stage")?.iter().any(|stage| self.stages.contains(stage)),
        ];
        rule.finish().map(|()| !conditions.contains(&false))
    }
}
