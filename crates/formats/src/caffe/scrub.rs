//! Scrubs a caffemodel. The new one has the blobs of the prototxt's layers, and nothing else.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use prost::Message;
use tenon_ir::{DType, Error, Result, Tensor};

use super::model::{Model, Written};
use super::proto::{BlobHeader, Layer, Net, PackedFloats};
use super::weights;
use crate::scrub::plain::is_plain;
use crate::scrub::{Constant, Form, Reason, Renamed, Scrubber, WeightedLayer};

/// Each layer's name, with the shapes of its blobs in the form that the trained file has.
struct CaffeForm(Vec<(String, Vec<BlobHeader>)>);

pub(crate) fn open(model: &Model, path: &Path, keep: &[String]) -> Result<Scrubber> {
    let (mut stored, mut constants, mut form, mut ranges) =
        (weights::read(path)?, Vec::new(), Vec::new(), HashMap::new());
    for Written { name, .. } in &model.layers {
        let Some(blobs) = stored.remove(name) else { continue };
        let (first, mut headers) = (constants.len(), Vec::new());
        for (number, blob) in (1..).zip(&blobs) {
            let (header, data) = read_blob(blob).map_err(|cause| {
                Error::input("caffe.damaged", format!("blob {number} {cause}")).layer(name).help("copy the file again")
            })?;
            let values = data.to_f32();
            let is_untrained = values.iter().all(|&value| value == values[0])
                && values.iter().take(1).all(|&value| is_plain(value.into(), DType::F32));
            constants.push(Constant::new(
                format!("{name}.{number}"),
                data.clone(),
                is_untrained.then_some(Reason::Formula),
                keep,
            ));
            headers.push(header);
        }
        ranges.insert(name, first..constants.len());
        form.push((name.clone(), headers));
    }
    if form.is_empty() {
        return Err(Error::input("caffe.weights", "it has weights for none of the prototxt's layers")
            .help("check that the weights were trained with this prototxt"));
    }
    let layers = weighted_layers(model, ranges, &constants);
    let form = Box::new(CaffeForm(form));
    Ok(Scrubber { form, constants, layers, foreign_operators: BTreeSet::new(), quantised_biases: Vec::new() })
}

/// An error is the end of a sentence about the blob.
fn read_blob(blob: &Bytes) -> Result<(BlobHeader, Tensor), String> {
    let damaged = |cause| format!("is damaged: {cause}");
    // Old files pad shapes with ones, which would hide the axis of the channels.
    let extents = weights::dimensions(blob).map_err(damaged)?.into_iter().filter(|&extent| extent != 1);
    let shape = extents.map(usize::try_from).collect::<Result<Vec<_>, _>>().map_err(|_| "has a negative extent")?;
    Ok((BlobHeader::decode(blob.clone()).map_err(damaged)?, weights::decode(blob, &shape)?))
}

/// `blobs` has the positions of each layer's constants.
fn weighted_layers(
    model: &Model,
    mut blobs: HashMap<&String, Range<usize>>,
    constants: &[Constant],
) -> Vec<WeightedLayer> {
    let (mut layers, mut sources) = (Vec::new(), HashMap::<&String, BTreeSet<usize>>::new());
    for Written { name, op, bottoms, tops, .. } in &model.layers {
        let forgets_size = matches!(op.as_str(), "Sigmoid" | "TanH" | "Softmax" | "Normalize" | "MVN" | "PriorBox");
        let read = bottoms.iter().filter(|_| !forgets_size).filter_map(|bottom| sources.get(bottom));
        let mut reaching: BTreeSet<_> = read.flatten().copied().collect();
        let is_linear = op.to_lowercase().contains("convolution") || matches!(op.as_str(), "InnerProduct" | "Scale");
        if let (true, [_], [top]) = (is_linear, &bottoms[..], &tops[..])
            && let Some(mut own) = blobs.remove(name)
            && let Some(weights) = own.next().filter(|&weights| constants[weights].is_free())
        {
            let is_blob = model.layers.iter().any(|layer| layer.tops.contains(name));
            let output = if is_blob || bottoms.contains(top) { name } else { top }.clone();
            let (sources, bias) = (Vec::from_iter(reaching), own.next().filter(|&bias| constants[bias].is_free()));
            reaching = BTreeSet::from([layers.len()]);
            layers.push(WeightedLayer { cut: name.clone(), output, sources, weights, bias, statistics: None });
        }
        sources.extend(tops.iter().map(|top| (top, reaching.clone())));
    }
    layers
}

impl Form for CaffeForm {
    fn encode(&self, values: &[Tensor], _: bool) -> Result<(Vec<u8>, Vec<Renamed>)> {
        let mut values = values.iter();
        let blob = |(header, data): (&BlobHeader, &Tensor)| {
            let floats = PackedFloats { runs: vec![Bytes::copy_from_slice(data.bytes())] };
            Bytes::from([header.encode_to_vec(), floats.encode_to_vec()].concat())
        };
        let layer = |(name, headers): &(String, Vec<BlobHeader>)| Layer {
            name: name.clone().into(),
            blobs: headers.iter().zip(&mut values).map(blob).collect(),
        };
        Ok((Net { layers: self.0.iter().map(layer).collect(), v1_layers: Vec::new() }.encode_to_vec(), Vec::new()))
    }
}
