//! From `--input` arguments to the tensors that an engine takes.

mod bindings;
mod choice;
pub mod samples;

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use tenon::{DType, Error, LoadOptions, Port, Result, ShapeSet, Tensor};
use tenon_formats::DeclaredTensor;
use tenon_formats::pictures::{self, Preprocess, Resize};
use tenon_formats::tensors::{self, FileKind};
use tenon_ir::TensorType;

use crate::{console, describe};

/// A quantised model's own mean and scale keep more than this.
const FEWEST_LEVELS: usize = 192;

#[derive(Args)]
#[command(next_help_heading = "Inputs")]
pub struct InputOptions {
    /// A .npy or .npz file, a picture, or raw elements; NAME is needed only if there are several inputs (repeatable)
    #[arg(long = "input", value_name = "[NAME=]FILE")]
    inputs: Vec<String>,

    #[command(flatten)]
    pub pictures: PictureOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Inputs")]
pub struct PictureOptions {
    /// Subtract this from a picture's pixels, which run from 0 to 255: one number, or one per channel
    #[arg(long, value_name = "M[,M,M]", value_delimiter = ',', allow_hyphen_values = true, value_parser = parse_number)]
    mean: Option<Vec<f32>>,

    /// Then multiply them by this, such as 1/255: one number, or one per channel
    #[arg(long, value_name = "S[,S,S]", value_delimiter = ',', allow_hyphen_values = true, value_parser = parse_number)]
    scale: Option<Vec<f32>>,

    /// Order a picture's channels blue, green, red; --mean and --scale are then in that order
    #[arg(long)]
    bgr: bool,

    /// How a picture is brought to the input's size [default: stretch]
    #[arg(long, value_name = "HOW")]
    resize: Option<ResizeName>,
}

#[derive(Clone, Copy, ValueEnum)]
enum ResizeName {
    Stretch,
    Crop,
    Letterbox,
    None,
}

fn parse_number(text: &str) -> Result<f32, &'static str> {
    let (above, below) = text.split_once('/').unwrap_or((text, "1"));
    match (above.trim().parse::<f64>(), below.trim().parse::<f64>()) {
        (Ok(above), Ok(below)) if below.is_finite() && ((above / below) as f32).is_finite() => {
            Ok((above / below) as f32)
        }
        _ => Err("write a finite number or fraction, such as 127.5 or 1/255"),
    }
}

enum Data {
    Tensor(Tensor),
    /// Its height and width. Like a raw buffer, it is read once the input's type is known.
    Picture([usize; 2]),
    /// Its size in bytes.
    Raw(u64),
}

struct Source {
    /// `None` means the only input.
    name: Option<String>,
    path: PathBuf,
    data: Data,
}

/// The files that were given, before the shapes of the inputs are settled.
pub struct Sources {
    sources: Vec<Source>,
    preprocess: Preprocess,
}

pub struct Inputs {
    /// Every input of the network, with its tensor if one was given.
    pub tensors: Vec<(Port, Option<Tensor>)>,
    /// The outputs that inputs of these shapes give.
    pub outputs: Vec<Port>,
    pub paths: Vec<PathBuf>,
    /// The height and width that all the pictures have, if they were stretched over their inputs.
    pub stretched_from: Option<[usize; 2]>,
}

impl InputOptions {
    pub fn is_given(&self) -> bool {
        !self.inputs.is_empty()
    }

    /// The files, before the network's inputs are known.
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.inputs.iter().map(|argument| split_argument(argument, &[]).1.into())
    }

    /// `names` are those of the network's inputs.
    pub fn read(&self, names: &[&str]) -> Result<Sources> {
        let mut sources = Vec::new();
        for argument in &self.inputs {
            let (name, path) = split_argument(argument, names);
            let mut add = |name, data| sources.push(Source { name, path: path.into(), data });
            let owned = name.map(String::from);
            match tensors::sniff(path)? {
                FileKind::Npy => add(owned, Data::Tensor(tensors::read_npy(path)?)),
                FileKind::Picture => add(owned, Data::Picture(pictures::picture_size(path)?)),
                FileKind::Raw => add(owned, Data::Raw(path.metadata().map_or(0, |file| file.len()))),
                FileKind::Npz => {
                    arrays(path, name, names)?.into_iter().for_each(|(name, array)| add(name, Data::Tensor(array)));
                }
            }
        }
        self.pictures.check_use(sources.iter().any(|source| matches!(source.data, Data::Picture(_))))?;
        Ok(Sources { sources, preprocess: self.pictures.preprocess() })
    }
}

impl PictureOptions {
    fn check_use(&self, has_picture: bool) -> Result<()> {
        let flags = [
            ("--mean", self.mean.is_some()),
            ("--scale", self.scale.is_some()),
            ("--bgr", self.bgr),
            ("--resize", self.resize.is_some()),
        ];
        if let Some((flag, _)) = flags.iter().find(|(_, is_given)| *is_given)
            && !has_picture
        {
            return Err(Error::input("option", format!("`{flag}` applies to pictures, but no input is a picture"))
                .help("leave it out: tensors are used as they are"));
        }
        Ok(())
    }

    pub fn preprocess(&self) -> Preprocess {
        let default = Preprocess::default();
        Preprocess {
            bgr: self.bgr,
            mean: self.mean.clone().unwrap_or(default.mean),
            scale: self.scale.clone().unwrap_or(default.scale),
            resize: match self.resize {
                Some(ResizeName::Stretch) | None => Resize::Stretch,
                Some(ResizeName::Crop) => Resize::Crop,
                Some(ResizeName::Letterbox) => Resize::Letterbox,
                Some(ResizeName::None) => Resize::None,
            },
        }
    }
}

/// Both names and paths may hold `=`, so the network's names and the files that exist decide where to split.
pub fn split_argument<'a>(argument: &'a str, names: &[&str]) -> (Option<&'a str>, &'a Path) {
    let splits = || argument.rmatch_indices('=').map(|(at, _)| (&argument[..at], Path::new(&argument[at + 1..])));
    let split = splits().find(|(name, _)| names.contains(name)).or_else(|| {
        // A misspelt name is reported as that, and not as a missing file.
        splits().find(|(_, path)| !Path::new(argument).exists() && path.exists())
    });
    split.map_or((None, Path::new(argument)), |(name, path)| (Some(name), path))
}

/// The arrays that an archive gives, each with the name of its input.
fn arrays(path: &Path, wanted: Option<&str>, names: &[&str]) -> Result<Vec<(Option<String>, Tensor)>> {
    let mut arrays = tensors::read_npz(path)?;
    let refuse = |message: String| {
        Err(Error::input("input.name", message).file(path).help("name the arrays after the inputs in `numpy.savez`"))
    };
    match (wanted, &arrays[..]) {
        (_, []) => refuse("the archive is empty".into()),
        (Some(_), [_]) => Ok(vec![(wanted.map(String::from), arrays.remove(0).1)]),
        (None, [(name, _)]) if !names.contains(&name.as_str()) => Ok(vec![(None, arrays.remove(0).1)]),
        (None, _) => Ok(arrays.into_iter().map(|(name, array)| (Some(name), array)).collect()),
        (Some(wanted), _) => match arrays.iter().find(|(name, _)| name == wanted) {
            Some((name, array)) => Ok(vec![(Some(name.clone()), array.clone())]),
            None => {
                let found = describe::names(arrays.iter().map(|(name, _)| name));
                refuse(format!("the archive has no array named `{wanted}`, only {found}"))
            }
        },
    }
}

impl Sources {
    /// Lets the data settle the dimensions that a model leaves open, and the values of inputs that decide a shape.
    pub fn hint_shapes(&self, options: LoadOptions, declared: &[DeclaredTensor]) -> LoadOptions {
        self.sources.iter().fold(options, |options, Source { name, data, .. }| {
            let input = match (name, declared) {
                (None, [only]) => Some(only),
                _ => declared.iter().find(|input| Some(&input.name) == name.as_ref()),
            };
            let options = match data {
                Data::Tensor(tensor) => options.value_hint(name.as_deref(), tensor),
                _ => options,
            };
            let hint = match data {
                Data::Tensor(tensor) => Some(tensor.shape().to_vec()),
                Data::Picture(size) => input.and_then(|input| picture_shape(input.shape.as_ref()?, *size)),
                Data::Raw(_) => None,
            };
            hint.into_iter().fold(options, |options, hint| options.shape_hint(name.as_deref(), &hint))
        })
    }

    /// `sets` are the shapes that the network can take.
    pub fn bind(self, sets: Vec<ShapeSet>) -> Result<Inputs> {
        let ShapeSet { inputs: ports, outputs, .. } = choice::choose(sets, &self.sources)?;
        let mut tensors: Vec<_> = ports.iter().map(|port| (port.clone(), None)).collect();
        for source in &self.sources {
            let bind = |tensors: &mut [(Port, Option<Tensor>)]| {
                let (port, slot) = &mut tensors[position(&ports, source.name.as_deref())?];
                match slot.replace(self.tensor(source, port)?) {
                    None => Ok(()),
                    Some(_) => Err(given_twice(port)),
                }
            };
            bind(&mut tensors).map_err(|error| error.file(&source.path))?;
        }
        Ok(self.into_inputs(tensors, outputs))
    }

    pub fn into_inputs(self, tensors: Vec<(Port, Option<Tensor>)>, outputs: Vec<Port>) -> Inputs {
        let mut sizes = self.sources.iter().filter_map(|source| match source.data {
            Data::Picture(size) if self.preprocess.resize == Resize::Stretch => Some(size),
            _ => None,
        });
        let stretched_from = sizes.next().filter(|first| sizes.all(|size| size == *first));
        Inputs { tensors, outputs, stretched_from, paths: self.sources.into_iter().map(|source| source.path).collect() }
    }

    fn tensor(&self, source: &Source, port: &Port) -> Result<Tensor> {
        let ty = tensor_type(port);
        match &source.data {
            Data::Picture(_) => {
                warn_of_lost_levels(&self.preprocess, port);
                pictures::read_picture(&source.path, &ty, &self.preprocess)
            }
            Data::Raw(_) => tensors::read_raw(&source.path, &ty),
            Data::Tensor(tensor) => with_type_of(tensor, port),
        }
    }
}

pub fn tensor_type(port: &Port) -> TensorType {
    TensorType::new(port.dtype, port.shape.clone())
}

/// A float model's `--scale 1/255` leaves an input of integers nearly black.
fn warn_of_lost_levels(preprocess: &Preprocess, Port { name, dtype, .. }: &Port) {
    if !dtype.is_float()
        && let kept @ ..FEWEST_LEVELS = preprocess.levels_kept(*dtype)
    {
        console::warning(&format!(
            "the input `{name}` takes {dtype}, in which only {kept} of a picture's 256 levels remain; check `--mean` and `--scale`"
        ));
    }
}

/// A context checks this too, but only after the build, and without knowing the file.
fn with_type_of(tensor: &Tensor, Port { name, dtype, .. }: &Port) -> Result<Tensor> {
    if can_give(tensor, *dtype) {
        return Ok(narrow(tensor, name, *dtype));
    }
    let message = format!("the input `{name}` takes {dtype} elements, but was given {}", tensor.dtype());
    Err(Error::input("input.type", message).help(format!("convert the data to {dtype}, as with NumPy's `astype`")))
}

/// NumPy makes `float64` unless it is told otherwise, so that type says nothing of the user's intent.
pub fn can_give(array: &Tensor, dtype: DType) -> bool {
    array.dtype() == dtype || (array.dtype() == DType::F64 && dtype.is_float())
}

/// Floats are rounded to the input's type. Integers are left alone, since only the user knows their scale.
pub fn narrow(tensor: &Tensor, name: &str, dtype: DType) -> Tensor {
    if tensor.dtype() == dtype || !(tensor.dtype().is_float() && dtype.is_float()) {
        return tensor.clone();
    }
    let narrow = tensor.cast(dtype);
    let pairs = tensor.scalars().zip(narrow.scalars());
    let lost = pairs.filter(|(wide, narrow)| wide.float().is_finite() && !narrow.float().is_finite()).count();
    if lost > 0 {
        console::warning(&format!("{lost} of the values for `{name}` are beyond {dtype}, and became infinite"));
    }
    narrow
}

fn given_twice(port: &Port) -> Error {
    Error::input("input.name", format!("the input `{}` is given twice", port.name))
        .help("give each input once; a batch goes in one .npy file")
}

fn position(ports: &[Port], name: Option<&str>) -> Result<usize> {
    let refuse = |message: String| {
        let names = describe::names(ports.iter().map(|port| &port.name));
        Error::input("input.name", message).help(format!("write `--input NAME=FILE`; the inputs are: {names}"))
    };
    match name {
        None if ports.len() == 1 => Ok(0),
        None => Err(refuse(format!("the network has {} inputs, and none is named for this file", ports.len()))),
        Some(name) => {
            let found = ports.iter().position(|port| port.name == name);
            found.ok_or_else(|| refuse(format!("there is no input named `{name}`")))
        }
    }
}

/// A batch of one picture, if `declared` shows where the channels are and leaves both or neither of the sides open.
fn picture_shape(declared: &[String], [height, width]: [usize; 2]) -> Option<Vec<usize>> {
    let extents: Vec<Option<usize>> = declared.iter().map(|extent| extent.parse().ok()).collect();
    let (batch, picture) = extents.split_last_chunk::<3>().filter(|(batch, _)| batch.len() <= 1)?;
    let picture = match *picture {
        [Some(channels @ (1 | 3)), h, w] if h.is_some() == w.is_some() => [channels, height, width],
        [h, w, Some(channels @ (1 | 3))] if h.is_some() == w.is_some() => [height, width, channels],
        _ => return None,
    };
    Some(batch.iter().map(|_| 1).chain(picture).collect())
}
