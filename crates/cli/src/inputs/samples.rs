//! Many inputs, from `--data`: folders of pictures or arrays. One file at a time is in memory.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use clap::Args;
use tenon::{Error, LoadOptions, Port, Result, Tensor};
use tenon_formats::pictures::{self, Preprocess};
use tenon_formats::tensors::{self, FileKind};
use tenon_ir::{TensorType, format_shape};

use super::{Data, PictureOptions, Source, Sources, arrays, position, tensor_type, warn_of_lost_levels, with_type_of};
use crate::classes::detections::has_rows;
use crate::console;

#[derive(Args)]
#[command(next_help_heading = "Inputs")]
pub struct DataOptions {
    /// Folders or files of samples: pictures, .npy files, or .npz files with an array for each input
    #[arg(long, value_name = "DIR|FILE", num_args = 1..)]
    data: Vec<PathBuf>,

    #[command(flatten)]
    pictures: PictureOptions,
}

pub struct Samples {
    /// Never empty. In the order of their names.
    pub files: Vec<PathBuf>,
    preprocess: Preprocess,
    /// A picture can only feed a network of one input, so one check serves all.
    has_checked_levels: Cell<bool>,
}

/// A tensor for every input.
struct Batch {
    tensors: Vec<Tensor>,
    /// How many along the first axis are samples. The rest only fill it up.
    items: usize,
}

/// The position of an input whose first axis is a batch of several. It may be channels or frames, so an output must
/// show that batch too, as its own first axis or in rows of detections.
fn batched_input(inputs: &[Port], outputs: &[Port]) -> Option<usize> {
    inputs.iter().position(|input| {
        let ([batch @ (2..), _, ..], is_picture) = (&input.shape[..], input.shape.len() >= 4) else { return false };
        outputs.iter().any(|output| match &output.shape[..] {
            [1, 1, _, _] => is_picture && has_rows(output),
            [first] => is_picture && first == batch,
            shape => shape.first() == Some(batch),
        })
    })
}

/// How many samples one run takes.
pub fn batch_size(inputs: &[Port], outputs: &[Port]) -> usize {
    batched_input(inputs, outputs).map_or(1, |input| inputs[input].shape[0])
}

/// What a folder holds at any depth, but for hidden files such as the `._name.jpg` that macOS leaves.
fn walk(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    let shown =
        entries.filter_entry(|entry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let entries: Vec<_> =
        shown.collect::<Result<_, _>>().map_err(|cause| Error::input("file.read", cause.to_string()).file(folder))?;
    Ok(entries.into_iter().filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect())
}

impl DataOptions {
    pub fn is_given(&self) -> bool {
        !self.data.is_empty()
    }

    /// `None` if there is no `--data`.
    pub fn find_any(&self) -> Result<Option<Samples>> {
        if self.is_given() { self.find().map(Some) } else { self.pictures.check_use(false).map(|()| None) }
    }

    pub fn find(&self) -> Result<Samples> {
        let (mut files, mut skipped, mut has_picture) = (Vec::new(), Vec::new(), false);
        for given in &self.data {
            for path in if given.is_dir() { walk(given)? } else { vec![given.clone()] } {
                match tensors::sniff(&path)? {
                    FileKind::Raw if tenon_ir::file::has_extension(&path, "txt") => {}
                    FileKind::Raw => skipped.push(path.to_string_lossy().into_owned()),
                    kind => {
                        has_picture |= matches!(kind, FileKind::Picture);
                        files.push(path);
                    }
                }
            }
        }
        if files.is_empty() {
            return Err(Error::input("data.empty", "no sample was found")
                .help("give `--data` a folder of PNG, JPEG, PNM, .npy or .npz files"));
        }
        if !skipped.is_empty() {
            console::note(&format!(
                "left out {}, as neither pictures nor arrays",
                tenon_ir::list_names(&skipped, "file")
            ));
        }
        self.pictures.check_use(has_picture)?;
        Ok(Samples { files, preprocess: self.pictures.preprocess(), has_checked_levels: Cell::new(false) })
    }
}

fn sources(path: &Path, names: &[&str]) -> Result<Vec<Source>> {
    let found = match tensors::sniff(path)? {
        FileKind::Npy => vec![(None, Data::Tensor(tensors::read_npy(path)?))],
        FileKind::Npz => {
            arrays(path, None, names)?.into_iter().map(|(name, array)| (name, Data::Tensor(array))).collect()
        }
        FileKind::Picture | FileKind::Raw => vec![(None, Data::Picture(pictures::picture_size(path)?))],
    };
    Ok(found.into_iter().map(|(name, data)| Source { name, path: path.into(), data }).collect())
}

/// An array is one sample, one without its batch of 1, or any number of items along the first axis. Items that do not
/// fill a last batch are completed with the first ones.
fn split(array: &Tensor, port: &Port) -> Result<Vec<Tensor>> {
    let array = &with_type_of(array, port)?;
    let (shape, bytes) = (array.shape(), array.bytes());
    match port.shape.split_first() {
        _ if shape == port.shape => Ok(vec![array.clone()]),
        Some((1, item)) if shape == item => Ok(vec![array.reshaped(&port.shape)?]),
        Some((_, item)) if shape.get(1..) == Some(item) && !bytes.is_empty() => {
            let size = port.bytes();
            let batch = |start: usize| {
                bytes[start..].iter().chain(bytes.iter().cycle()).take(size).copied().collect::<Vec<_>>()
            };
            (0..bytes.len())
                .step_by(size.max(1))
                .map(|start| Tensor::from_bytes(port.dtype, &port.shape, batch(start)))
                .collect()
        }
        _ => Err(Error::input(
            "input.shape",
            format!(
                "the input `{}` takes {}, but the array is {}",
                port.name,
                format_shape(&port.shape),
                format_shape(shape)
            ),
        )
        .help("all samples must have one shape; `--shape` sets it")),
    }
}

impl Samples {
    /// Lets the first file settle the dimensions that the model leaves open. An open batch becomes 1.
    pub fn hint_shapes(&self, options: LoadOptions, model: &Path) -> Result<LoadOptions> {
        let declared = tenon_formats::outline(model)?.inputs;
        let mut sources =
            sources(&self.files[0], &declared.iter().map(|input| input.name.as_str()).collect::<Vec<_>>())?;
        for Source { name, data, .. } in &mut sources {
            let input = declared.iter().find(|input| name.as_ref().is_none_or(|name| *name == input.name));
            if let (Data::Tensor(array), Some(rank)) =
                (&*data, input.and_then(|input| Some(input.shape.as_ref()?.len())))
                && rank > 1
                && let Some(item) = array.shape().len().checked_sub(rank - 1).map(|skipped| &array.shape()[skipped..])
            {
                let one = TensorType::new(array.dtype(), [&[1], item].concat());
                *data = Data::Tensor(Tensor::from_fn(one.clone(), |index| {
                    if index < array.ty().elements() { array.get(index) } else { tenon_ir::Scalar::Int(0) }
                }));
            }
        }
        Ok(Sources { sources, preprocess: self.preprocess.clone() }.hint_shapes(options, &declared))
    }

    fn read(&self, path: &Path, ports: &[Port], batched: Option<usize>) -> Result<Vec<Batch>> {
        let read = || {
            let (mut given, mut items) = (vec![Vec::new(); ports.len()], 1);
            let room = batched.map_or(1, |input| ports[input].shape[0]);
            for Source { name, data, .. } in
                sources(path, &ports.iter().map(|port| port.name.as_str()).collect::<Vec<_>>())?
            {
                let index = position(ports, name.as_deref()).map_err(|error| {
                    error.help("save each sample as an .npz file, with its arrays named after the inputs")
                })?;
                let port = &ports[index];
                let ty = tensor_type(port);
                given[index] = match data {
                    Data::Tensor(array) => {
                        if batched == Some(index) {
                            items = (array.ty().elements() * room).checked_div(ty.elements()).unwrap_or(1);
                        }
                        split(&array, port)?
                    }
                    _ => {
                        if !self.has_checked_levels.replace(true) {
                            warn_of_lost_levels(&self.preprocess, port);
                        }
                        vec![pictures::read_picture(path, &ty, &self.preprocess)?]
                    }
                };
            }
            let count = given.iter().map(Vec::len).max().unwrap_or(0);
            match ports.iter().zip(&given).find(|(_, tensors)| tensors.len() != count) {
                Some((port, tensors)) => Err(Error::input(
                    "input.missing",
                    format!("it has {} samples for the input `{}`, and {count} for another", tensors.len(), port.name),
                )),
                None => {
                    let batch = |at: usize| Batch {
                        tensors: given.iter().map(|tensors| tensors[at].clone()).collect(),
                        items: items.saturating_sub(at * room).clamp(1, room),
                    };
                    Ok((0..count).map(batch).collect())
                }
            }
        };
        read().map_err(|error| error.file(path))
    }

    /// Visits every batch with the number of samples in it, under a progress bar, and returns the number of all.
    pub fn for_each(
        &self,
        stage: &'static str,
        [inputs, outputs]: [&[Port]; 2],
        mut visit: impl FnMut(&Path, &[Tensor], usize) -> Result<()>,
    ) -> Result<usize> {
        let (bar, mut count) = (console::progress_bar(stage, self.files.len() as u64), 0);
        let batched = batched_input(inputs, outputs);
        for path in &self.files {
            for Batch { tensors, items } in self.read(path, inputs, batched)? {
                visit(path, &tensors, items).map_err(|error| error.file(path))?;
                count += items;
            }
            bar.inc(1);
        }
        Ok(count)
    }

    /// At most `count` samples, from files that are evenly spread.
    pub fn few(&self, count: usize, ports: &[Port]) -> Result<Vec<Vec<Tensor>>> {
        let (mut found, files) = (Vec::new(), self.files.len().min(count));
        for index in 0..files {
            let batches = self.read(&self.files[index * self.files.len() / files], ports, None)?;
            found.extend(batches.into_iter().take(count / files).map(|batch| batch.tensors));
        }
        Ok(found)
    }
}
