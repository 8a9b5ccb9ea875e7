//! What the user may choose at import, and how that meets what the model declares.

use std::path::PathBuf;

use tenon_ir::{CustomLayers, Error, Result, Tensor, format_shape};

use crate::DeclaredTensor;

/// In both lists of shapes, a name of `None` means the only input.
#[derive(Default, Clone, Debug)]
pub struct ImportOptions {
    /// These override even the dimensions that the model fixes.
    pub shapes: Vec<(Option<String>, Vec<usize>)>,
    /// These only fill dimensions that the model and `shapes` leave open.
    pub shape_hints: Vec<(Option<String>, Vec<usize>)>,
    /// Tensors or layers at which to cut the model. Empty means the model's own outputs.
    pub outputs: Vec<String>,
    /// The data that inputs will be given. Used only for those that decide a shape, which are then fixed to it.
    pub value_hints: Vec<(Option<String>, Tensor)>,
    /// For formats that keep their weights in a second file.
    pub weights: Option<PathBuf>,
    /// Allows seeded weights if such a file is needed and not given.
    pub random_weights: bool,
    /// These take the place of the importer's own operators of the same name.
    pub custom_layers: CustomLayers,
}

impl ImportOptions {
    /// Checks `shapes` against all of a model's inputs. `only` names the input, if just one is imported.
    pub(crate) fn check_shapes(&self, inputs: &[DeclaredTensor], only: Option<&str>) -> Result<()> {
        let mut seen = Vec::new();
        let faults = self.shapes.iter().filter_map(|(name, shape)| {
            let Some(name) = name.as_deref().or(only) else {
                return Some(format!("the shape {} does not say which input it is for", format_shape(shape)));
            };
            let Some(input) = inputs.iter().find(|input| input.name == name) else {
                return Some(format!("a shape is given for `{name}`, which is not an input"));
            };
            if seen.contains(&name) {
                return Some(format!("two shapes are given for `{name}`"));
            }
            seen.push(name);
            let rank = input.shape.as_ref().map(Vec::len).filter(|&rank| rank != shape.len())?;
            Some(format!("`{name}` has {rank} dimensions, but the shape {} has {}", format_shape(shape), shape.len()))
        });
        Error::all(faults.map(|fault| Error::input("input.shape", fault))).map_err(|error| {
            let inputs: Vec<_> = inputs.iter().map(DeclaredTensor::describe).collect();
            error.help(format!("write `--shape NAME=1x3x224x224`; the inputs are: {}", inputs.join(", ")))
        })
    }

    pub(crate) fn shape_of(&self, input: &DeclaredTensor, only: Option<&str>) -> Result<Vec<usize>> {
        self.shape_suggesting(input, only, PictureGuess::default())
    }

    /// `guess` shapes only the example in the error.
    pub(crate) fn shape_suggesting(
        &self,
        input: &DeclaredTensor,
        only: Option<&str>,
        guess: PictureGuess,
    ) -> Result<Vec<usize>> {
        let find = |shapes: &[(Option<String>, Vec<usize>)]| {
            shapes.iter().find(|(name, _)| name.as_deref().or(only) == Some(&input.name)).map(|found| found.1.clone())
        };
        let hint = find(&self.shape_hints);
        let declared = || match (input.extents(), &hint) {
            (Some(extents), Some(hint)) if extents.len() == hint.len() => {
                Some(extents.iter().zip(hint).map(|(extent, &hint)| extent.unwrap_or(hint)).collect())
            }
            (Some(extents), _) => extents.into_iter().collect(),
            (None, _) => hint.clone(),
        };
        find(&self.shapes).or_else(declared).ok_or_else(|| open_shape(input, hint.as_deref(), guess))
    }
}

/// What the layers that read an input show of it, in case it is a picture.
#[derive(Clone, Copy, Default)]
pub(crate) struct PictureGuess {
    pub channels_last: bool,
    pub channels: Option<usize>,
}

/// Fills the open extents with usual ones.
fn example_shape(extents: &[Option<usize>], guess: PictureGuess) -> Vec<usize> {
    let channel_axis = match *extents {
        [_, _, _, _] if guess.channels_last => Some(3),
        [_, None, _, Some(1..=4)] | [_, Some(5..), Some(_), None] => Some(3),
        [_, _, _, _] | [_, _, _, _, _] => Some(1),
        _ => None,
    };
    let usual = |axis| match axis {
        0 => 1,
        _ if Some(axis) == channel_axis => guess.channels.unwrap_or(3),
        _ => 224,
    };
    extents.iter().enumerate().map(|(axis, extent)| extent.unwrap_or(usual(axis))).collect()
}

fn open_shape(input: &DeclaredTensor, hint: Option<&[usize]>, guess: PictureGuess) -> Error {
    let mut message = format!("the size of the input {} is not fixed", input.describe());
    if let Some(hint) = hint {
        message += &format!(", and the tensor given for it is {}, of another rank", format_shape(hint));
    }
    let example = example_shape(&input.extents().unwrap_or_else(|| vec![None; 4]), guess);
    Error::input("input.dynamic", message).help(format!(
        "give the size to build for, such as `--shape {}={}`",
        input.name,
        format_shape(&example)
    ))
}

/// The error for an `--output` that is none of the model's `names`.
pub(crate) fn unknown_output<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> Error {
    let mut ranked: Vec<_> = names.map(|name| (strsim::jaro_winkler(wanted, name), name)).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    ranked.dedup();
    let nearest: Vec<_> = ranked.iter().take(5).map(|(_, name)| format!("`{name}`")).collect();
    Error::input("output.name", format!("no tensor or layer is named `{wanted}`"))
        .help(format!("the nearest names are {}", nearest.join(", ")))
}
