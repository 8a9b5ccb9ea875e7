//! Scrubs an ONNX model in its own terms, so that its nodes stay as they were written.

mod flow;
mod layers;
mod names;
mod roles;

use std::collections::BTreeSet;
use std::path::Path;

use bytes::Bytes;
use prost::Message;
use tenon_ir::{Result, Tensor};

use super::weights::Weights;
use super::{damaged, schema};
use crate::scrub::{Constant, Form, Renamed, Scrubber};
use flow::Slot;

struct OnnxForm {
    model: schema::Model,
    foreign: BTreeSet<String>,
}

pub(crate) fn open(path: &Path, keep: &[String]) -> Result<Scrubber> {
    let mut model = schema::Model::decode(crate::keep(path)?).map_err(damaged)?;
    let (flow, slots) = flow::walk(&mut model)?;
    let (roles, mut weights, mut constants) = (roles::Roles::of(&flow), Weights::new(path), Vec::new());
    for (slot, &value) in slots.into_iter().zip(&flow.constants) {
        let name = flow.names[value].clone();
        let data = match slot {
            Slot::Tensor(stored) => weights.load(stored).map_err(|error| error.layer(&name)),
            Slot::Float(number) => Tensor::new(&[], vec![*number]),
            Slot::Floats(numbers) => Tensor::new(&[numbers.len()], numbers.clone()),
            Slot::Ints(numbers) => Tensor::new(&[numbers.len()], numbers.clone()),
        }?;
        let kept = roles.reason_to_keep(value, &data);
        constants.push(Constant::new(name, data, kept, keep));
    }
    let links = layers::Links::new(&flow);
    let is_free = |index: usize| constants[index].is_free();
    let layers = links.weighted_layers(is_free);
    let quantised_biases = links.quantised_biases().into_iter().filter(|bias| is_free(bias.scale)).collect();
    let form = Box::new(OnnxForm { model, foreign: flow.foreign.clone() });
    Ok(Scrubber { form, constants, layers, quantised_biases, foreign_operators: flow.foreign })
}

impl Form for OnnxForm {
    fn encode(&self, values: &[Tensor], rename: bool) -> Result<(Vec<u8>, Vec<Renamed>)> {
        let mut model = self.model.clone();
        for (slot, data) in flow::walk(&mut model)?.1.into_iter().zip(values) {
            match slot {
                // Built afresh, so that no other field keeps the old values or the name of their file.
                Slot::Tensor(stored) => {
                    let schema::Tensor { name, dims, data_type, .. } = std::mem::take(stored);
                    let raw_data = Bytes::copy_from_slice(data.bytes());
                    *stored = schema::Tensor { name, dims, data_type, raw_data, ..Default::default() };
                }
                Slot::Float(number) => *number = data.to_f32()[0],
                Slot::Floats(numbers) => *numbers = data.to_f32().into_owned(),
                Slot::Ints(numbers) => *numbers = data.scalars().map(|number| number.int() as i64).collect(),
            }
        }
        let renamed = if rename { names::replace(&mut model, self.foreign.iter()) } else { Vec::new() };
        Ok((model.encode_to_vec(), renamed))
    }
}
