//! From `--input` arguments to a loadable's buffers.

use std::path::Path;

use tenon::nvdla::{Binding, Listing, Simulation};
use tenon::{DType, Error, Result, Tensor, TensorType};
use tenon_formats::pictures::{self, Preprocess};
use tenon_ir::{Scalar, file};

use super::{Data, InputOptions, Source, Sources, given_twice, narrow, position};
use crate::{console, loadable};

/// The formats whose pixels are red, green, blue and a fourth value, in that order in memory.
const RGB_FORMATS: [&str; 5] = ["A8B8G8R8", "X8B8G8R8", "A16B16G16R16", "X16B16G16R16", "A16B16G16R16_F"];

impl InputOptions {
    /// Returns the files, and whether each input was given one.
    pub fn fill(&self, listing: &Listing, simulation: &mut Simulation) -> Result<(Sources, Vec<bool>)> {
        let [ports, _] = loadable::ports(listing);
        let sources = self.read(&Vec::from_iter(ports.iter().map(|port| port.name.as_str())))?;
        let mut given = vec![false; ports.len()];
        for Source { name, path, data } in &sources.sources {
            let mut fill = || {
                if ports.is_empty() {
                    return Err(Error::input("input.name", "the loadable takes no input").help("leave out `--input`"));
                }
                let index = position(&ports, name.as_deref())?;
                if std::mem::replace(&mut given[index], true) {
                    return Err(given_twice(&ports[index]));
                }
                let binding = &listing.inputs[index];
                match data {
                    Data::Raw(_) => simulation.set_raw_input(index, &file::read(path)?),
                    Data::Tensor(tensor) => {
                        simulation.set_input(index, &narrow(tensor, &binding.port.name, binding.port.dtype))
                    }
                    Data::Picture(_) => simulation.set_input(index, &picture(path, binding, &sources.preprocess)?),
                }
            };
            fill().map_err(|error| error.file(path))?;
        }
        Ok((sources, given))
    }
}

fn picture(path: &Path, Binding { port, format, .. }: &Binding, preprocess: &Preprocess) -> Result<Tensor> {
    let [batch, channels, height, width] = port.shape[..] else { return Err(Error::internal("a binding is not NCHW")) };
    let filled = match channels {
        1 => 1,
        3 if format.starts_with("FEATURE") => 3,
        3 | 4 if RGB_FORMATS.contains(format) => 3,
        _ => {
            let message = format!("the input `{}` has {channels} channels in the format {format}", port.name);
            return Err(Error::input("picture.shape", message).help("give it as a .npy file or a raw buffer"));
        }
    };
    let levels = pictures::read_picture(path, &TensorType::new(DType::F32, [filled, height, width]), preprocess)?;
    let levels = levels.to_f32();
    let level = |index: usize| levels.get(index % (channels * height * width)).map_or(0.0, |&level| f64::from(level));
    let shape = [batch, channels, height, width];
    if port.dtype.is_float() {
        let wide = Tensor::from_fn(TensorType::new(DType::F32, shape), |index| Scalar::Float(level(index)));
        return Ok(narrow(&wide, &port.name, port.dtype));
    }
    let (most, mut clipped) = (f64::from((1u32 << (8 * port.dtype.size() - 1)) - 1), 0);
    let tensor = Tensor::from_fn(TensorType::new(port.dtype, shape), |index| {
        let rounded = level(index).round_ties_even();
        let kept = rounded.clamp(-most - 1.0, most);
        clipped += usize::from(kept != rounded);
        Scalar::Int(kept as i128)
    });
    if clipped > 0 {
        console::warning(&format!(
            "{clipped} of the picture's values are beyond {}, and were clipped; check that `--scale` includes one over the \
             step of the input `{}`",
            port.dtype, port.name
        ));
    }
    Ok(tensor)
}
