//! Gathers the layers that cannot be imported, so that one run reports them all.

use std::collections::HashMap;

use tenon_ir::{Diagnostic, Error};

use crate::EXPORT_AGAIN;

/// The layer is legal in its format, but tenon cannot compute it.
pub(crate) fn unsupported(message: impl Into<String>) -> Error {
    Error::input("layer.unsupported", message)
}

/// The layer breaks its format's rules, whatever the size of its inputs.
pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::input("layer.invalid", message).help(EXPORT_AGAIN)
}

/// The layer does not suit the shapes that reach it.
pub(crate) fn misfit(message: impl Into<String>) -> Error {
    Error::input("shape", message)
}

/// The code of [`blocked`]. The user never sees it.
pub(crate) const BLOCKED: &str = "layer.blocked";

/// The layer's input or weights are missing, for a reason that is reported elsewhere.
pub(crate) fn blocked() -> Error {
    Error::input(BLOCKED, "an input could not be imported")
}

const LAYERS_NAMED: usize = 5;

/// Layers that have the same operator and fault.
struct Group {
    op: String,
    fault: Diagnostic,
    layers: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Refusals {
    groups: Vec<Group>,
    positions: HashMap<(String, String), usize>,
}

impl Refusals {
    pub fn add(&mut self, layer: &str, op: &str, error: &Error) {
        for fault in error.diagnostics() {
            let position = *self.positions.entry((op.into(), fault.message.clone())).or_insert(self.groups.len());
            if position == self.groups.len() {
                self.groups.push(Group { op: op.into(), fault: fault.clone(), layers: Vec::new() });
            }
            self.groups[position].layers.push(layer.into());
        }
    }

    /// One error per group, in the order in which they first appear.
    pub fn into_errors(self) -> impl Iterator<Item = Error> {
        self.groups.into_iter().map(Group::into_error)
    }
}

impl Group {
    fn into_error(self) -> Error {
        let Self { op, fault, layers } = self;
        let mut message = format!("{op}: {}", fault.message);
        if layers.len() > 1 {
            let named: Vec<_> = layers.iter().take(LAYERS_NAMED).map(|layer| format!("`{layer}`")).collect();
            message += &format!("\n  in {} layers: {}", layers.len(), named.join(", "));
            if layers.len() > named.len() {
                message += &format!(" and {} more", layers.len() - named.len());
            }
        }
        let usual_help = match fault.code {
            "shape" => "check that the model was made for this size of input, which `--shape` sets",
            _ => "export the model without it, or cut the model before it with `--output NAME`",
        };
        Error::input(fault.code, message).layer(&layers[0]).help(fault.help.unwrap_or_else(|| usual_help.into()))
    }
}
