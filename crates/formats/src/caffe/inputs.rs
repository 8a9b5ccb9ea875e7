//! The ways in which a prototxt declares its inputs.

use tenon_ir::{DType, Result};

use super::fields::Block;
use super::model::Written;
use super::{malformed, malformed_at};
use crate::DeclaredTensor;

/// The layers whose tops are inputs.
pub(super) const OPERATORS: [&str; 8] =
    ["AnnotatedData", "Data", "DummyData", "HDF5Data", "ImageData", "Input", "MemoryData", "WindowData"];

pub(super) struct Input {
    pub declared: DeclaredTensor,
    /// A data layer also gives labels, which are not inputs unless something reads them.
    pub only_if_read: bool,
}

/// `None` is an open extent.
type Shape = Vec<Option<usize>>;

fn input(name: &str, shape: Option<&Shape>, only_if_read: bool) -> Input {
    let extent = |extent: &Option<usize>| extent.filter(|&n| n > 0).map_or("?".into(), |n| n.to_string());
    let shape = shape.map(|shape| shape.iter().map(extent).collect());
    Input { declared: DeclaredTensor { name: name.into(), dtype: Some(DType::F32), shape }, only_if_read }
}

/// Converters write -1 or 0 for an extent that they do not know.
fn extents(block: Block, name: &str) -> Result<Shape> {
    Ok(block.ints(name)?.into_iter().map(|extent| usize::try_from(extent).ok()).collect())
}

fn shapes(block: Block, name: &str) -> Result<Vec<Shape>> {
    let shape = |shape: Block| extents(shape, "dim").and_then(|extents| shape.finish().map(|()| extents));
    block.all(name).map(|field| shape(field.block()?)).collect()
}

/// `input`, with `input_shape`, four `input_dim` each, or no shape at all.
pub(super) fn of_network(root: Block) -> Result<Vec<Input>> {
    let (names, dims, mut shapes) = (root.texts("input")?, extents(root, "input_dim")?, shapes(root, "input_shape")?);
    shapes.extend(dims.chunks(4).map(Vec::from));
    if let Some(first) = root.all("input_dim").chain(root.all("input_shape")).next()
        && (shapes.len() != names.len() || dims.len() % 4 != 0)
    {
        return Err(malformed_at(first.line, "each `input` needs one `input_shape`, or four `input_dim`"));
    }
    Ok(names.iter().enumerate().map(|(index, name)| input(name, shapes.get(index), false)).collect())
}

pub(super) fn of_layer(layer: &Written, block: Block, notices: &mut Vec<String>) -> Result<Vec<Input>> {
    let shapes = match layer.op.as_str() {
        "Input" => {
            let shapes = shapes(block.block("input_param")?, "shape")?;
            block.finish()?;
            if shapes.len() > 1 && shapes.len() != layer.tops.len() {
                return Err(malformed_at(layer.line, "give one `shape` for all the tops, or one for each"));
            }
            if shapes.len() == 1 { vec![shapes[0].clone(); layer.tops.len()] } else { shapes }
        }
        "DummyData" => shapes(block.block("dummy_data_param")?, "shape")?,
        "MemoryData" => {
            let params = block.block("memory_data_param")?;
            vec![
                ["batch_size", "channels", "height", "width"]
                    .map(|name| params.size(name))
                    .into_iter()
                    .collect::<Result<_>>()?,
            ]
        }
        "HDF5Data" => Vec::new(),
        _ => vec![picture(block)?],
    };
    let transform = block.block("transform_param")?;
    if ["mean_value", "mean_file", "scale"].iter().any(|name| transform.all(name).next().is_some()) {
        notices.push(format!("the mean and scale of the data layer `{}` are not applied to the input", layer.name));
    }
    if layer.tops.is_empty() {
        return Err(malformed(format!("line {}: the layer has no `top`", layer.line)));
    }
    let tops = layer.tops.iter().enumerate();
    Ok(tops.map(|(index, name)| input(name, shapes.get(index), layer.op != "Input")).collect())
}

/// One picture from a database, whose size shows only in how it is cropped. The batch size is a matter of training.
fn picture(block: Block) -> Result<Shape> {
    let transform = block.block("transform_param")?;
    let (side, means) = (transform.size("crop_size")?, transform.floats("mean_value")?.len());
    Ok(vec![Some(1), (means > 1).then_some(means), side, side])
}
