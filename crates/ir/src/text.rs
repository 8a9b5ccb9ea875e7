//! The text form of a graph, for tests and bug reports. It leaves out the source layers.
//!
//! ```text
//! %x = input : f32[1,3,8,8]
//! %w = const : f32[4,3,1,1]              ; no data given: seeded values
//! %b = const 0.5 0 0 -1 : f32[4]
//! %y = conv(window:(kernel:(1,1))) %x %w %b then relu : f32[1,4,8,8]
//! output "scores" %y
//! ```
//!
//! Words are separated by spaces. Operators are written in RON. A node's type may be left out.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use ron::extensions::Extensions;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::limits::Limit;
use crate::{
    DType, Demand, Error, Graph, Node, Output, OutputRole, Result, Scalar, Tensor, TensorType, ValueId, verify,
};

/// Writes the data of constants with at most `max_elements` elements. With all of it, [`parse`] gives the graph back.
pub fn print(graph: &Graph, max_elements: usize) -> String {
    let names = unique_names(graph);
    let mut text = String::new();
    let mut define = |id: ValueId, body: String| writeln!(text, "{} = {body} : {}", names[id.0], graph[id].ty);
    let constants = (0..graph.values.len()).filter_map(|id| Some((ValueId(id), graph.values[id].constant.as_ref()?)));
    let definitions = (graph.inputs.iter().map(|&id| (id, "input".into())))
        .chain(constants.map(|(id, data)| (id, print_constant(data, max_elements))))
        .chain(graph.nodes.iter().map(|node| (node.output, print_node(node, &names))));
    definitions.for_each(|(id, body)| define(id, body).expect("writing to a string cannot fail"));
    for Output { name, value, role } in &graph.outputs {
        let role = match role {
            OutputRole::Result => String::new(),
            OutputRole::Check { message } => format!(" {}", spell(&OutputRole::Check { message: word(message) })),
            OutputRole::Count { .. } => format!(" {}", spell(role)),
        };
        text += &format!("output \"{}\" {}{role}\n", word(name), names[value.0]);
    }
    text
}

/// An operator or activation as one word.
pub fn spell(item: &impl Serialize) -> String {
    notation().to_string(item).expect("operators hold only numbers and lists")
}

fn notation() -> ron::Options {
    ron::Options::default().with_default_extension(Extensions::UNWRAP_VARIANT_NEWTYPES)
}

fn word(name: &str) -> String {
    name.replace(|c: char| c.is_whitespace() || c.is_control() || c == ';' || c == '"', "_")
}

fn unique_names(graph: &Graph) -> Vec<String> {
    let mut taken = HashSet::new();
    let name = |(id, value): (usize, &crate::Value)| {
        let mut name = format!("%{}", word(&value.name));
        while !taken.insert(name.clone()) {
            name += &format!("#{id}");
        }
        name
    };
    graph.values.iter().enumerate().map(name).collect()
}

fn print_constant(data: &Tensor, max_elements: usize) -> String {
    let shown = data.scalars().filter(|_| data.ty().elements() <= max_elements).map(|value| match value {
        Scalar::Float(value) if data.dtype() == DType::F64 => format!(" {value}"),
        Scalar::Float(value) => format!(" {}", value as f32),
        Scalar::Int(value) => format!(" {value}"),
    });
    std::iter::once("const".into()).chain(shown).collect()
}

fn print_node(node: &Node, names: &[String]) -> String {
    let mut words = vec![spell(&node.op)];
    words.extend(node.operands().iter().map(|id| names[id.0].clone()));
    words.extend(node.epilogue.before.map(|unary| format!("then {}", spell(&unary))));
    words.extend(node.residual().map(|id| format!("plus {}", names[id.0])));
    words.extend(node.epilogue.after.map(|unary| format!("then {}", spell(&unary))));
    words.extend(node.epilogue.grid.map(|grid| format!("on {}", spell(&grid))));
    words.join(" ")
}

/// Reads and verifies a graph.
pub fn parse(text: &str) -> Result<Graph> {
    let mut parser = Parser::default();
    for (index, line) in text.lines().enumerate() {
        let words: Vec<_> = line.split(';').next().unwrap_or_default().split_whitespace().collect();
        parser.line(&words).map_err(|cause| Error::input("text", format!("line {}: {cause}", index + 1)))?;
    }
    verify(&parser.graph)?;
    Demand::check(&parser.graph).map(|()| parser.graph)
}

#[derive(Default)]
struct Parser<'a> {
    graph: Graph,
    names: HashMap<&'a str, ValueId>,
    constant_bytes: usize,
}

impl<'a> Parser<'a> {
    fn line(&mut self, words: &[&'a str]) -> Result<(), String> {
        let (name, body, ty) = match *words {
            [] => return Ok(()),
            ["output", name, value, ref role @ ..] if role.len() <= 1 => {
                let role = role.first().map_or(Ok(OutputRole::Result), |role| read(role))?;
                let output = Output { name: name.trim_matches('"').into(), value: self.value(value)?, role };
                self.graph.outputs.push(output);
                return Ok(());
            }
            [name, "=", ref body @ .., ":", ty] => (name, body, Some(parse_type(ty)?)),
            [name, "=", ref body @ ..] => (name, body, None),
            _ => return Err("expected `%name = ...` or `output \"name\" %value`".into()),
        };
        let bare = name.strip_prefix('%').ok_or("a value's name starts with %")?;
        let id = match (body, ty) {
            (["input"], Some(ty)) => self.graph.add_input(bare, ty).map_err(cause)?,
            (["const", data @ ..], Some(ty)) => {
                self.constant_bytes += ty.bytes();
                Limit::EXPANSION.check(self.constant_bytes, "the constants").map_err(cause)?;
                let seed = self.graph.values.len();
                self.graph.add_constant(bare, parse_constant(data, ty, seed)?)
            }
            ([] | ["input" | "const", ..], _) => {
                return Err("expected an operator, or an input or constant with a type".into());
            }
            ([op, rest @ ..], ty) => self.node(bare, op, rest, ty)?,
        };
        self.names.insert(name, id).map_or(Ok(()), |_| Err(format!("{name} is defined twice")))
    }

    fn value(&self, name: &str) -> Result<ValueId, String> {
        self.names.get(name).copied().ok_or_else(|| format!("{name} is not defined"))
    }

    fn node(&mut self, name: &str, op: &str, rest: &[&str], ty: Option<TensorType>) -> Result<ValueId, String> {
        let (operands, suffixes) = rest.split_at(rest.iter().take_while(|word| word.starts_with('%')).count());
        let inputs = operands.iter().map(|name| self.value(name)).collect::<Result<Vec<_>, _>>()?;
        let id = self.graph.add_node(name, read(op)?, &inputs, &[]).map_err(cause)?;
        let mut node = self.graph.nodes.pop().expect("the node was just added");
        for suffix in suffixes.chunks(2) {
            match suffix {
                ["then", unary] if node.epilogue.after.is_none() => node.epilogue.after = Some(read(unary)?),
                ["plus", residual] if !node.epilogue.residual => {
                    node.inputs.push(self.value(residual)?);
                    node.epilogue =
                        crate::Epilogue { before: node.epilogue.after, residual: true, ..Default::default() };
                }
                ["on", grid] => node.epilogue.grid = Some(read(grid)?),
                _ => return Err(format!("unexpected `{}`", suffix.join(" "))),
            }
        }
        self.graph.nodes.push(node);
        if let Some(ty) = ty {
            self.graph.values[id.0].ty = ty;
        }
        Ok(id)
    }
}

fn cause(error: Error) -> String {
    error.diagnostics()[0].message.clone()
}

fn read<T: DeserializeOwned>(word: &str) -> Result<T, String> {
    notation().from_str(word).map_err(|error| format!("`{word}`: {}", error.code))
}

fn parse_type(word: &str) -> Result<TensorType, String> {
    let parse = || {
        let (dtype, extents) = word.strip_suffix(']')?.split_once('[')?;
        let dtype = DType::ALL.into_iter().find(|known| known.to_string() == dtype)?;
        let shape: Option<Vec<_>> = extents.split_terminator(',').map(|extent| extent.parse().ok()).collect();
        Some(TensorType::new(dtype, shape?))
    };
    let ty = parse().ok_or_else(|| format!("`{word}` is not a type such as f32[1,3,8,8]"))?;
    ty.check_limits().map_err(cause).map(|()| ty)
}

fn parse_constant(words: &[&str], ty: TensorType, seed: usize) -> Result<Tensor, String> {
    if words.is_empty() {
        return Ok(Tensor::from_fn(ty, |index| Scalar::Float(((index * index + 31 * seed) as f64).sin())));
    }
    let number = |word: &&str| match ty.dtype.is_float() {
        true => word.parse().ok().map(Scalar::Float),
        false => word.parse().ok().map(Scalar::Int),
    };
    match words.iter().map(number).collect::<Option<Vec<_>>>() {
        Some(values) if values.len() == ty.elements() => Ok(Tensor::from_fn(ty, |index| values[index])),
        _ => Err(format!("expected {} numbers of type {}", ty.elements(), ty.dtype)),
    }
}
