//! Which of a network's shapes the given files ask for.

use tenon::{Error, Port, Result, ShapeSet};
use tenon_ir::format_shape;

use super::{Data, Source, position};

/// The first of `sets` that suits the sources.
pub(super) fn choose(mut sets: Vec<ShapeSet>, sources: &[Source]) -> Result<ShapeSet> {
    let index = |source: &Source| position(&sets[0].inputs, source.name.as_deref()).map_err(|e| e.file(&source.path));
    let indices = sources.iter().map(index).collect::<Result<Vec<_>>>()?;
    let given = || sources.iter().zip(indices.iter().copied());

    let count = sets.len();
    for (source, input) in given() {
        if sets.iter().any(|set| suits(source, &set.inputs[input])) {
            sets.retain(|set| suits(source, &set.inputs[input]));
        } else if let Data::Tensor(tensor) = &source.data {
            return Err(misshapen(&sets, input, tensor.shape(), sets.len() < count).file(&source.path));
        }
    }
    for (source, input) in given().filter(|(source, _)| matches!(source.data, Data::Raw(_))) {
        let first = &sets[0].inputs[input];
        // A file that suits none is refused when it is read.
        if suits(source, first) && sets.iter().any(|set| set.inputs[input] != *first) {
            let message = format!("these raw elements could be {}", ShapeSet::describe(&sets, input));
            return Err(Error::input("input.shape", message).file(&source.path).help("choose with `--shape`"));
        }
    }

    // A picture is resized and repeated to fill any shape, so the best is that which needs least of either.
    let cost = |set: &ShapeSet| {
        let pictures = given().filter_map(|(source, input)| match source.data {
            Data::Picture(size) => Some((size, &set.inputs[input].shape)),
            _ => None,
        });
        pictures.fold((0, 0), |(resized, copies), (size, shape)| {
            let is_resized = !shape.windows(2).any(|sides| sides == size);
            (resized + usize::from(is_resized), copies + if shape.len() == 4 { shape[0] } else { 1 })
        })
    };
    sets.into_iter().min_by_key(cost).ok_or_else(|| Error::internal("a network has no shapes"))
}

fn suits(source: &Source, port: &Port) -> bool {
    match &source.data {
        Data::Tensor(tensor) => tensor.shape() == port.shape,
        Data::Raw(bytes) => *bytes == (port.shape.iter().product::<usize>() * port.dtype.size()) as u64,
        Data::Picture(_) => true,
    }
}

fn misshapen(sets: &[ShapeSet], input: usize, shape: &[usize], is_narrowed: bool) -> Error {
    let (Port { name, shape: first, .. }, given) = (&sets[0].inputs[input], format_shape(shape));
    let (wanted, reason) = (ShapeSet::describe(sets, input), if is_narrowed { " beside the other inputs" } else { "" });
    let help = match shape.len() == first.len() {
        true => format!("give it data of such a shape, or build from the model with `--shape {name}={given}`"),
        false => "give it data of such a shape".into(),
    };
    Error::input("input.shape", format!("the input `{name}` takes {wanted}{reason}, but was given {given}")).help(help)
}
