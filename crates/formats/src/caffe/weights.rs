//! Where a layer's blobs come from: a caffemodel, or a seeded generator.

use std::collections::HashMap;
use std::path::Path;

use bytes::Bytes;
use prost::Message;
use tenon_ir::{DType, Error, Result, Tensor, format_shape};

use super::proto::{BlobHeader, Net, Numbers, PackedFloats};
use super::random::{Fill, Generator};
use crate::ImportOptions;
use crate::refusals::blocked;

pub(super) struct Weights<'a> {
    /// The file, and the undecoded blobs of each layer that has any.
    stored: Option<(&'a Path, HashMap<String, Vec<Bytes>>)>,
    allows_random: bool,
    generator: Generator,
    /// Whether a layer asked for a blob when there was no file.
    were_missed: bool,
}

impl<'a> Weights<'a> {
    pub fn new(options: &'a ImportOptions) -> Result<Self> {
        let open = |path: &'a Path| read(path).map(|layers| (path, layers)).map_err(|error| error.file(path));
        let stored = options.weights.as_deref().map(open).transpose()?;
        Ok(Self { stored, allows_random: options.random_weights, generator: Generator::new(), were_missed: false })
    }

    /// The blob at `index` of a layer, which must have `shape`.
    pub fn blob(&mut self, layer: &str, index: usize, shape: &[usize], fill: Fill) -> Result<Tensor> {
        let Some((path, layers)) = &self.stored else {
            if matches!(fill, Fill::Bilinear) {
                return self.generator.tensor(layer, index, shape, fill);
            }
            self.were_missed = true;
            return if self.allows_random { self.generator.tensor(layer, index, shape, fill) } else { Err(blocked()) };
        };
        match (layers.get(layer), fill) {
            // Upsampling is often added to a network after its training, and Caffe then fills it in.
            (None, Fill::Bilinear) => self.generator.tensor(layer, index, shape, fill),
            (None, _) => Err(mismatch(format!("{} has no weights for a layer of this name", path.display()))),
            (Some(blobs), _) => match blobs.get(index) {
                Some(blob) => decode(blob, shape)
                    .map_err(|cause| mismatch(format!("blob {} in {} {cause}", index + 1, path.display()))),
                None => Err(miscount(path, blobs.len(), "more")),
            },
        }
    }

    /// The shapes that the file states for a layer's blobs. A damaged one fails when it is taken.
    pub fn shapes(&self, layer: &str) -> Vec<Vec<usize>> {
        let blobs = self.stored.iter().filter_map(|(_, layers)| layers.get(layer)).flatten();
        blobs.map(|blob| dimensions(blob).unwrap_or_default().into_iter().map(|n| n as usize).collect()).collect()
    }

    /// Fails if the file has blobs for the layer beyond the first `taken`, such as a bias that would be lost.
    pub fn finish_layer(&self, layer: &str, taken: usize) -> Result<()> {
        let Some((path, layers)) = &self.stored else { return Ok(()) };
        match layers.get(layer) {
            // A layer with no blobs may share its name with one that has some.
            Some(blobs) if taken > 0 && blobs.len() > taken => Err(miscount(path, blobs.len(), &taken.to_string())),
            _ => Ok(()),
        }
    }

    /// The notice that the user must see, or the error if weights were needed and there are none.
    pub fn finish(&self) -> Result<Option<String>> {
        match (self.were_missed, self.allows_random) {
            (false, _) => Ok(None),
            (true, true) => Ok(Some(crate::RANDOM_WEIGHTS_NOTICE.into())),
            (true, false) => Err(Error::input("caffe.weights", "a prototxt holds no weights, and none were given")
                .help("add `--weights FILE.caffemodel`, or `--random-weights` if the results do not matter")),
        }
    }
}

fn mismatch(message: String) -> Error {
    Error::input("caffe.weights", message)
        .help("check that the weights were trained with this prototxt, and for this size of input")
}

fn miscount(path: &Path, found: usize, wanted: &str) -> Error {
    mismatch(format!("the layer's blob count in {} is {found}, but the prototxt needs {wanted}", path.display()))
}

pub(super) fn read(path: &Path) -> Result<HashMap<String, Vec<Bytes>>> {
    let refuse = |cause: String| {
        Error::input("caffe.damaged", format!("this is not a whole caffemodel: {cause}"))
            .help("give `--weights` the binary file that training wrote, or copy it again")
    };
    let net = Net::decode(crate::keep(path)?).map_err(|cause| refuse(cause.to_string()))?;
    if net.layers.is_empty() && net.v1_layers.is_empty() {
        return Err(refuse("it has no layers".into()));
    }
    let old = net.v1_layers.into_iter().map(|layer| (layer.name, layer.blobs));
    let all = old.chain(net.layers.into_iter().map(|layer| (layer.name, layer.blobs)));
    let weighted = all.filter(|(_, blobs)| !blobs.is_empty());
    Ok(weighted.map(|(name, blobs)| (String::from_utf8_lossy(&name).into_owned(), blobs)).collect())
}

pub(super) fn dimensions(blob: &Bytes) -> Result<Vec<i64>, prost::DecodeError> {
    let BlobHeader { num, channels, height, width, shape } = BlobHeader::decode(blob.clone())?;
    Ok(shape.map_or_else(|| [num, channels, height, width].into_iter().flatten().collect(), |shape| shape.dims))
}

/// An error is the end of a sentence about the blob.
pub(super) fn decode(blob: &Bytes, shape: &[usize]) -> Result<Tensor, String> {
    let damaged = |cause| format!("is damaged: {cause}");
    let dims = dimensions(blob).map_err(damaged)?;
    // Old files pad every shape to four dimensions, and converters differ in where they put the ones.
    if !dims.iter().copied().filter(|&n| n != 1).eq(shape.iter().map(|&n| n as i64).filter(|&n| n != 1)) {
        let dims: Vec<_> = dims.iter().map(i64::to_string).collect();
        return Err(format!("is {}, but the layer needs {}", dims.join("x"), format_shape(shape)));
    }
    let tensor = match PackedFloats::decode(blob.clone()) {
        Ok(PackedFloats { mut runs }) if runs.len() == 1 => Tensor::from_bytes(DType::F32, shape, runs.remove(0)),
        _ => {
            let Numbers { mut floats, doubles } = Numbers::decode(blob.clone()).map_err(damaged)?;
            floats.extend(doubles.into_iter().map(|number| number as f32));
            Tensor::new(shape, floats)
        }
    };
    tensor.map_err(|_| format!("does not hold the 32-bit or 64-bit floats of its shape, {}", format_shape(shape)))
}
