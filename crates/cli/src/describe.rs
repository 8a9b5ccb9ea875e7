//! The text and JSON that several commands share.

mod engine;

use std::time::Duration;

use comfy_table::{CellAlignment, Table};
use serde_json::{Value, json};
use tenon::{Error, Port, ShapeSet, StepInfo};
use tenon_ir::format_shape;

use crate::console::printable;

/// What a command found, in both forms. Text enters only through methods that make it safe for a terminal.
pub struct Report {
    pub json: Value,
    pub text: String,
    /// The command did its work and the answer is no, so it exits 1.
    pub is_negative: bool,
}

impl Report {
    pub fn new() -> Self {
        Self { json: json!({}), text: String::new(), is_negative: false }
    }

    /// Adds the fields of a JSON object.
    pub fn extend(&mut self, fields: Value) {
        if let (Value::Object(document), Value::Object(fields)) = (&mut self.json, fields) {
            document.extend(fields);
        }
    }

    pub fn line(&mut self, line: &str) {
        self.text += &printable(line);
        self.text.push('\n');
    }

    pub fn field(&mut self, label: &str, value: impl AsRef<str>) {
        self.line(&format!("{label:<11}{}", value.as_ref()));
    }

    /// A heading that starts with `>` is that of a column of numbers, which is aligned to the right.
    pub fn table<const N: usize>(&mut self, headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
        let mut table = Table::new();
        table.load_style(comfy_table::presets::NOTHING);
        table.set_header(headings.map(|heading| heading.trim_start_matches('>')));
        table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
        for (column, heading) in table.column_iter_mut().zip(headings) {
            column.set_padding((0, 2));
            if heading.starts_with('>') {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        self.line("");
        table.lines().for_each(|line| self.line(line.trim_end()));
    }

    pub fn ports(&mut self, inputs: &[Port], outputs: &[Port]) {
        for (role, ports) in [("input", inputs), ("output", outputs)] {
            ports.iter().for_each(|port| self.field(role, port_text(port)));
            self.json[format!("{role}s")] = ports.iter().map(port).collect();
        }
    }

    /// The ports at the first of `sets`, and then what else the inputs can be.
    pub fn shapes(&mut self, sets: &[ShapeSet]) {
        self.ports(&sets[0].inputs, &sets[0].outputs);
        for (index, input) in sets[0].inputs.iter().enumerate().filter(|_| sets.len() > 1) {
            self.field("shapes", format!("{}: {}", input.name, ShapeSet::describe(sets, index)));
        }
        let entry = |set: &ShapeSet| {
            let [inputs, outputs] = [&set.inputs, &set.outputs].map(|ports| ports.iter().map(port).collect::<Value>());
            json!({"inputs": inputs, "outputs": outputs, "padded_to": set.padded_to})
        };
        self.json["shapes"] = sets.iter().map(entry).collect();
    }
}

pub fn port(port: &Port) -> Value {
    json!({"name": port.name, "dtype": port.dtype, "shape": port.shape})
}

pub fn port_text(port: &Port) -> String {
    format!("{}: {} {}", port.name, port.dtype, format_shape(&port.shape))
}

pub fn step(step: &StepInfo) -> Value {
    let StepInfo { layers, kernel, tensor_cores, multiply_adds, .. } = step;
    json!({"layers": layers, "kernel": kernel, "tensor_cores": tensor_cores, "multiply_adds": multiply_adds})
}

pub fn kernel_text(step: &StepInfo) -> String {
    format!("{}{}", step.kernel, if step.tensor_cores { " (tensor cores)" } else { "" })
}

pub fn diagnostic(found: &tenon::Diagnostic) -> Value {
    let file = found.file.as_ref().map(|path| path.to_string_lossy());
    json!({"code": found.code, "message": found.message, "file": file, "layer": found.layer, "help": found.help})
}

pub fn diagnostics(error: &Error) -> Value {
    error.diagnostics().iter().map(diagnostic).collect()
}

pub fn names<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    tenon_ir::some_names(names, usize::MAX)
}

pub fn bytes(count: usize) -> String {
    indicatif::DecimalBytes(count as u64).to_string()
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

/// Four decimals, or an exponent where those would hide the value.
pub fn number(value: f64) -> String {
    if value == 0.0 || (1e-3..1e7).contains(&value.abs()) { format!("{value:.4}") } else { format!("{value:.3e}") }
}

/// For an estimate, where more would claim a precision that none has.
pub fn two_digits(value: f64) -> String {
    tenon_report::words::significant(value, 2)
}
