//! The tensors of one run, under their source names, and which values of a graph they are.

mod json;
mod raw;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use tenon_formats::tensors::{self, FileKind};
use tenon_ir::{
    DType, Error, Graph, Op, Result, Scalar, Tensor, TensorType, ValueId, file, format_shape, list_names, some_names,
};
use tenon_quant::Scales;
use tenon_runtime::Precision;

use crate::Values;
use raw::Raw;
pub use raw::RawLayout;

/// Ends the name of a tensor's INT8 copy.
pub(crate) const ROUNDED: &str = "/int8";

#[derive(Clone, Debug)]
enum Data {
    Tensor(Tensor),
    Raw(Raw),
}

#[derive(Clone, Debug)]
struct Entry {
    /// `None` means the network's only output.
    name: Option<String>,
    data: Data,
    file: Option<PathBuf>,
}

impl Entry {
    fn blame(&self, error: Error) -> Error {
        self.file.iter().fold(error, |error, path| error.file(path))
    }
}

/// The tensors of one run of a network, by tenon or by anything else, under their source names.
#[derive(Clone, Debug, Default)]
pub struct Recording {
    entries: Vec<Entry>,
    precision: Precision,
    scales: Scales,
    layout: Option<RawLayout>,
    notices: Vec<String>,
}

impl Recording {
    /// Empty, and in FP32.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tensor, in place of any of that name.
    pub fn tensor(mut self, name: &str, tensor: Tensor) -> Self {
        self.entries.retain(|entry| entry.name.as_deref() != Some(name));
        self.entries.push(Entry { name: Some(name.into()), data: Data::Tensor(tensor), file: None });
        self
    }

    /// Adds the tensors of a `.npz` or `.npy` file, of trtexec's or Polygraphy's JSON, of a raw file, or of a folder of
    /// `.npy` and `.raw` files. `name` is for a file that holds one tensor, or picks one from a file of several.
    pub fn file<'a>(mut self, name: impl Into<Option<&'a str>>, path: impl AsRef<Path>) -> Result<Self> {
        let (name, path) = (name.into(), path.as_ref());
        let mut found =
            if path.is_dir() { self.read_folder(path) } else { self.read(path) }.map_err(|error| error.file(path))?;
        match (name, &mut found[..]) {
            (Some(name), [only]) => only.name = Some(name.into()),
            (Some(name), _) => found.retain(|entry| entry.name.as_deref() == Some(name)),
            _ => {}
        }
        if found.is_empty() {
            let what = name.map_or("tensors".into(), |name| format!("tensor named `{name}`"));
            return Err(refusal(format!("holds no {what}"))
                .file(path)
                .help("give tensors saved under their names in the model"));
        }
        self.entries.extend(found);
        Ok(self)
    }

    /// The precision in which the run was made, which sets what rounding can explain.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// The scales of an INT8 run. They give bytes their values, and tell saturation from a fault.
    pub fn scales(self, scales: Scales) -> Self {
        Self { scales, ..self }
    }

    /// How raw files are laid out. Without it, their sizes decide.
    pub fn layout(self, layout: RawLayout) -> Self {
        Self { layout: Some(layout), ..self }
    }

    /// The tensors that have a name and a shape, in their order. Raw files have neither until they meet a network.
    pub fn tensors(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.entries.iter().filter_map(|entry| match &entry.data {
            Data::Tensor(tensor) => Some((entry.name.as_deref()?, tensor)),
            Data::Raw(_) => None,
        })
    }

    fn read(&mut self, path: &Path) -> Result<Vec<Entry>> {
        let entry = |name, data| Entry { name, data, file: Some(path.into()) };
        let named = |all: Vec<(String, Tensor)>| {
            all.into_iter().map(|(name, it)| entry(Some(name), Data::Tensor(it))).collect()
        };
        if let Some((name, raw)) = Raw::from_trtexec(path)? {
            return Ok(vec![entry(Some(name), Data::Raw(raw))]);
        }
        Ok(match tensors::sniff(path)? {
            FileKind::Npz => named(tensors::read_npz(path)?),
            FileKind::Npy => vec![entry(None, Data::Tensor(tensors::read_npy(path)?))],
            FileKind::Picture => {
                return Err(refusal("is a picture, and not a network's tensors").help("give it with --input"));
            }
            FileKind::Raw => match json::parse(&file::read(path)?, path, &mut self.notices)? {
                Some(all) => named(all),
                None => vec![entry(None, Data::Raw(Raw::plain(path)?))],
            },
        })
    }

    fn read_folder(&mut self, folder: &Path) -> Result<Vec<Entry>> {
        let list = || folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>();
        let mut paths =
            list().map_err(|cause| refusal(format!("cannot be read: {cause}")).help("check its permissions"))?;
        paths.retain(|path| {
            let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
            // macOS leaves a `._NAME` beside each file that it copies.
            let is_attributes = path.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b"._");
            (extension == "raw" || extension == "npy") && !is_attributes
        });
        paths.sort();
        let mut found = Vec::new();
        for path in paths {
            let stem = path.file_stem().map(|stem| stem.to_string_lossy().into_owned());
            let entries = self.read(&path).map_err(|error| error.file(&path))?;
            found.extend(entries.into_iter().map(|entry| Entry { name: entry.name.or(stem.clone()), ..entry }));
        }
        Ok(found)
    }
}

/// For tenon's own crates; not part of the stable interface.
#[doc(hidden)]
impl Recording {
    /// Names what a run of `planned` showed. `results` are its outputs as the user sees them.
    pub fn of_run(original: &Graph, planned: &Graph, values: &Values, results: &[Tensor]) -> Self {
        let values = &without_early_roundings(original, planned, values);
        let by_name = planned
            .nodes
            .iter()
            .filter_map(|node| Some((planned[node.output].name.strip_suffix(ROUNDED)?, values.get(&node.output)?)));
        let rounded: HashMap<_, _> = by_name.collect();
        let outputs: HashMap<_, _> = original.results().map(|(_, output)| &output.name).zip(results).collect();
        let entry = |(name, id): (String, ValueId)| {
            let copy = || rounded.get(original[id].name.as_str()).copied().filter(|it| *it.ty() == original[id].ty);
            let tensor = outputs.get(&name).copied().or(values.get(&id)).or_else(copy)?;
            Some(Entry { name: Some(name), data: Data::Tensor(tensor.clone()), file: None })
        };
        Self { entries: names(original).into_iter().filter_map(entry).collect(), ..Self::default() }
    }

    pub fn rounding(&self) -> (Precision, &Scales) {
        (self.precision, &self.scales)
    }

    /// The run's own copy of an input.
    pub fn input(&self, name: &str, ty: &TensorType) -> Result<Tensor> {
        let entry =
            self.entries.iter().find(|entry| entry.name.as_deref().is_some_and(|given| is_spelling(given, name)));
        let entry = entry.ok_or_else(|| {
            Error::input("input.missing", format!("nothing is given for the input `{name}`"))
                .help(format!("add `--input {name}=FILE`, with the very data that the other side was given"))
        })?;
        self.fit(name, ty, None, &entry.data).map_err(|error| entry.blame(error))
    }

    /// The tensors as values of `graph`, and what the user should know of those that are not.
    pub fn bind(&self, graph: &Graph) -> Result<(Values, Vec<String>)> {
        let (names, mut values, mut notices) = (names(graph), Values::new(), self.notices.clone());
        let (mut unknown, mut misfits, counted) = (Vec::new(), Vec::new(), graph.counted_axes());
        for entry in &self.entries {
            let about = |error| entry.blame(error);
            let Some((name, id)) = find(graph, &names, entry.name.as_deref()).map_err(about)? else {
                unknown.extend(entry.name.clone());
                continue;
            };
            let is_port = graph.inputs.contains(id) || graph.results().any(|(_, output)| output.value == *id);
            match self.fit(name, &graph[*id].ty, counted.get(name.as_str()).copied(), &entry.data) {
                Ok(tensor) => _ = values.insert(*id, tensor),
                Err(error) if is_port || matches!(entry.data, Data::Raw(_)) => return Err(about(error)),
                Err(_) => misfits.push(name.clone()),
            }
        }
        if !graph.nodes.iter().any(|node| values.contains_key(&node.output)) {
            let given: Vec<_> = self.entries.iter().filter_map(|entry| entry.name.clone()).collect();
            let outputs = some_names(graph.results().map(|(_, output)| &output.name), 4);
            let error =
                refusal(format!("none of the tensors ({}) is one that the network computes", some_names(&given, 4)))
                    .help(format!("save them under their names in the model, such as {outputs}, or give NAME=FILE"));
            return Err(self.entries.iter().fold(error, |error, entry| entry.blame(error)));
        }
        let results = graph.results().map(|(_, output)| output);
        let absent: Vec<_> = results.filter(|it| !values.contains_key(&it.value)).map(|it| it.name.clone()).collect();
        for (names, noun, cause) in [
            (unknown, "tensor", "the network computes no real tensor of that name at run time"),
            (misfits, "tensor", "the shape or type is not the network's"),
            (absent, "output", "the other side does not give it"),
        ] {
            notices.extend(
                (!names.is_empty()).then(|| format!("not compared, since {cause}: {}", list_names(&names, noun))),
            );
        }
        let has_raw_file = self.entries.iter().any(|entry| matches!(entry.data, Data::Raw(_)));
        if let (Some(layout), false) = (self.layout, has_raw_file) {
            notices.push(format!("the layout {layout} is not used, since it is for raw files, and none is given"));
        }
        Ok((values, notices))
    }

    /// A file may hold fewer along the `counted` axis than there is room for.
    fn unpack(&self, raw: &Raw, name: &str, ty: &TensorType, counted: Option<usize>) -> Result<Tensor> {
        let unpack = |ty: &TensorType| raw.unpack(name, ty, self.precision, self.layout);
        let shorter = counted.and_then(|axis| ty.shortened(axis, raw.elements(ty.dtype))).filter(|it| it != ty);
        match (unpack(ty), shorter.and_then(|ty| unpack(&ty).ok())) {
            (Ok(whole), Some(short)) => {
                Err(refusal(format!("it could be `{name}` as {} or as {}", whole.ty(), short.ty()))
                    .help("give a .npy file, or name it as trtexec does, with its type"))
            }
            (whole, short) => short.map_or(whole, Ok),
        }
    }

    /// Gives a tensor the type and shape of its value, but for an axis whose size depends on the data.
    fn fit(&self, name: &str, ty: &TensorType, counted: Option<usize>, data: &Data) -> Result<Tensor> {
        let mut tensor = match data {
            Data::Tensor(tensor) => tensor.clone(),
            Data::Raw(raw) => self.unpack(raw, name, ty, counted)?,
        };
        if tensor.dtype() == DType::I8 && ty.dtype.is_float() {
            let scale = self.scales.get(name).ok_or_else(|| {
                refusal(format!("`{name}` is given as bytes, and its scale is not known"))
                    .help("add --calibration CACHE")
            })?;
            tensor = Tensor::new(tensor.shape(), tensor.to_f32().iter().map(|byte| byte * scale).collect())?;
        }
        let shape = counted.and_then(|axis| ty.shortened(axis, tensor.ty().elements())).unwrap_or(ty.clone()).shape;
        // TensorRT drops the batch and adds axes of 1, and a flat list has no shape to disagree with.
        let long = |shape: &[usize]| Vec::from_iter(shape.iter().copied().filter(|&extent| extent != 1));
        let is_flat = tensor.shape() == [shape.iter().product::<usize>()];
        if long(tensor.shape()) == long(&shape) || is_flat {
            return Ok(converted(&tensor.reshaped(&shape)?, ty.dtype));
        }
        if let [batch, channels, rows, columns] = shape[..]
            && long(tensor.shape()) == long(&[batch, rows, columns, channels])
        {
            let plane = rows * columns;
            let element = |at: usize| {
                tensor.get((at / (channels * plane) * plane + at % plane) * channels + at / plane % channels)
            };
            return Ok(Tensor::from_fn(TensorType::new(ty.dtype, shape), element));
        }
        let [given, wanted] = [tensor.shape(), &ty.shape].map(format_shape);
        Err(refusal(format!("`{name}` is {given} here, and {wanted} in the network"))
            .help("give the shapes of that run with --shape"))
    }
}

/// A model's own rounding of a concatenation is planned before it, so what that holds is the rounding's result.
fn without_early_roundings(original: &Graph, planned: &Graph, values: &Values) -> Values {
    let (mut values, stated, grids) = (values.clone(), original.grids(), planned.grids());
    let joined = original.nodes.iter().filter(|node| matches!(node.op, Op::Concat { .. })).map(|node| node.output);
    for id in joined.filter(|id| stated[id.0].is_none() && grids[id.0].is_some() && original.is_quantised()) {
        let rounding = original.nodes.iter().find(|node| matches!(node.op, Op::Quantize(_)) && node.inputs == [id]);
        let tensor = values.remove(&id);
        values.extend(rounding.map(|node| node.output).zip(tensor));
    }
    values
}

/// TensorRT's `keep_count` holds integers, but is declared as floats and so reads as a tiny one.
fn converted(tensor: &Tensor, dtype: DType) -> Tensor {
    match tensor.values::<f32>().filter(|values| !dtype.is_float() && values.iter().any(|x| x.is_subnormal())) {
        Some(values) => {
            Tensor::from_fn(TensorType::new(dtype, tensor.shape()), |at| Scalar::Int(values[at].to_bits().into()))
        }
        None => tensor.cast(dtype),
    }
}

fn refusal(message: impl Into<String>) -> Error {
    Error::input("compare.against", message)
}

/// The inputs, the real tensors and the results.
fn names(graph: &Graph) -> Vec<(String, ValueId)> {
    let mut names = tenon_quant::source_tensors(graph);
    for (_, output) in graph.results() {
        names.retain(|(name, _)| *name != output.name);
        names.push((output.name.clone(), output.value));
    }
    names
}

fn find<'a>(
    graph: &Graph,
    names: &'a [(String, ValueId)],
    given: Option<&str>,
) -> Result<Option<&'a (String, ValueId)>> {
    let outputs: Vec<_> = graph.results().map(|(_, output)| &output.name).collect();
    let given = match (given, &outputs[..]) {
        (Some(given), _) => given,
        (None, [only]) => only.as_str(),
        (None, _) => {
            return Err(refusal("does not say which tensor it holds")
                .help(format!("give NAME=FILE; the outputs are {}", some_names(outputs, 8))));
        }
    };
    if let Some(exact) = names.iter().find(|(name, _)| name == given) {
        return Ok(Some(exact));
    }
    let mut alike = names.iter().filter(|(name, _)| is_spelling(given, name));
    Ok(alike.next().filter(|_| alike.next().is_none()))
}

/// A file's name cannot hold every character, and TensorFlow's first port goes with or without `:0`.
fn is_spelling(given: &str, name: &str) -> bool {
    let is_alike = |given: &str, name: &str| {
        let is_same = |(a, b): (u8, u8)| a == b || (a == b'_' && !b.is_ascii_alphanumeric());
        given.len() == name.len() && given.bytes().zip(name.bytes()).all(is_same)
    };
    is_alike(given, name) || is_alike(given.trim_end_matches(":0"), name.trim_end_matches(":0"))
}
