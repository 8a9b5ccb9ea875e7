//! Resizing, whose operator changed more often than any other.

use tenon_ir::{DType, Filter, Graph, Mapping, Op, Resize, Result, Tensor, ValueId};

use super::proto::{floats, text};
use super::writer::{Wire, Writer};

pub fn resize(w: &Writer, resize: &Resize, x: ValueId) -> Result<Wire> {
    let named = if w.opset >= 11 { modern(w, resize, x)? } else { upsample(w, resize, x)? };
    named.map_or_else(|| by_look_up(w, resize, x), Ok)
}

/// Whether a runtime that is given only the scales arrives at the size, in whichever precision it multiplies.
fn scales_give_size(Resize { size, scale, .. }: &Resize, from: &[usize]) -> bool {
    (0..2).all(|axis| {
        let product = from[axis] as f64 * f64::from(scale[axis]);
        product as usize == size[axis] && product as f32 as usize == size[axis]
    })
}

fn scales(w: &Writer, resize: &Resize) -> Result<Wire> {
    Ok(w.constant("scales", Tensor::new(&[4], [[1.0; 2], resize.scale].concat())?))
}

fn modern(w: &Writer, resize: &Resize, x: ValueId) -> Result<Option<Wire>> {
    let (leading, from) = w.shape(x).split_at(2);
    let mapping = match resize.mapping {
        Mapping::HalfPixel => "half_pixel",
        Mapping::PytorchHalfPixel => "pytorch_half_pixel",
        Mapping::AlignCorners => "align_corners",
        Mapping::Asymmetric => "asymmetric",
        // Only opsets 11 and 12 name this one, and ONNX Runtime does not always follow their definition.
        Mapping::TensorflowHalfPixel => return Ok(None),
    };
    let nearest = |rounding| vec![text("mode", "nearest"), text("nearest_mode", rounding)];
    let mut attributes = match resize.filter {
        Filter::Linear => vec![text("mode", "linear")],
        Filter::Floor => nearest("floor"),
        Filter::Ceil => nearest("ceil"),
        Filter::RoundHalfDown => nearest("round_prefer_floor"),
        Filter::RoundHalfUp => nearest("round_prefer_ceil"),
    };
    attributes.push(text("coordinate_transformation_mode", mapping));
    let unused = || if w.opset >= 13 { Wire::Absent } else { w.filled("unused", DType::F32, &[0], 0.0) };
    let is_ratio = (0..2).all(|axis| resize.scale[axis] == resize.size[axis] as f32 / from[axis] as f32);
    // Whole scales say the same as sizes, and a DLA takes only scales.
    let is_whole = is_ratio && resize.scale.iter().all(|scale| scale.fract() == 0.0);
    let inputs = if is_whole {
        vec![x.into(), unused(), scales(w, resize)?]
    } else if is_ratio || resize.mapping == Mapping::AlignCorners {
        vec![x.into(), unused(), unused(), w.list("sizes", &[leading, &resize.size].concat())]
    } else if scales_give_size(resize, from) && from != resize.size {
        vec![x.into(), unused(), scales(w, resize)?]
    } else {
        return Ok(None);
    };
    Ok(Some(w.op("Resize", &inputs, attributes)))
}

/// The older operators only enlarge, with one mapping. Other mappings often read the same pixels.
fn upsample(w: &Writer, resize: &Resize, x: ValueId) -> Result<Option<Wire>> {
    let from = &w.shape(x)[2..];
    let (mode, filter) =
        if resize.filter == Filter::Linear { ("linear", Filter::Linear) } else { ("nearest", Filter::Floor) };
    let old = Resize { mapping: Mapping::Asymmetric, filter, ..*resize };
    for (axis, &extent) in from.iter().enumerate() {
        if resize.scale[axis] < 1.0 || sources(resize, axis, extent)? != sources(&old, axis, extent)? {
            return Ok(None);
        }
    }
    let mode = text("mode", mode);
    Ok(match w.opset {
        _ if !scales_give_size(resize, from) => None,
        ..=8 => Some(w.op("Upsample", &[x.into()], [mode, floats("scales", &[[1.0; 2], resize.scale].concat())])),
        9 => Some(w.op("Upsample", &[x.into(), scales(w, resize)?], [mode])),
        _ => Some(w.op("Resize", &[x.into(), scales(w, resize)?], [mode])),
    })
}

/// Gathers the rows and then the columns that each result reads, which every opset can do.
fn by_look_up(w: &Writer, resize: &Resize, x: ValueId) -> Result<Wire> {
    let mut result = x.into();
    for axis in 0..2 {
        let sources = sources(resize, axis, w.shape(x)[2 + axis])?;
        let pick = |round: fn(f32) -> f32| {
            w.gather(result, w.integers("indices", &[sources.len()], |i| round(sources[i]) as i64), 2 + axis)
        };
        let below = pick(f32::floor);
        result = if sources.iter().all(|source| source.fract() == 0.0) {
            below
        } else {
            let shape = &[sources.len(), 1][..2 - axis];
            let shares = Tensor::new(shape, sources.iter().map(|source| source.fract()).collect())?.cast(w.dtype(x));
            let rise = w.plain("Sub", &[pick(f32::ceil), below]);
            w.plain("Add", &[below, w.plain("Mul", &[rise, w.constant("shares", shares)])])
        };
    }
    Ok(result)
}

/// Where each result lies in the input along one axis, found by resizing a ramp.
fn sources(resize: &Resize, axis: usize, extent: usize) -> Result<Vec<f32>> {
    let mut graph = Graph::default();
    let ramp = graph.add_constant("ramp", Tensor::new(&[1, 1, 1, extent], (0..extent).map(|x| x as f32).collect())?);
    let row = Resize { size: [1, resize.size[axis]], scale: [1.0, resize.scale[axis]], ..*resize };
    let resized = graph.add_node("resized", Op::Resize(row), &[ramp], &[])?;
    graph.add_output("resized", resized);
    Ok(tenon_reference::run(&graph, &[])?[0].to_f32().into())
}
