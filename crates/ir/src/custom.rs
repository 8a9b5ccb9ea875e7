//! Operators that a program supplies itself.
//!
//! A node has one result, so a custom layer's outputs lie side by side in one array of bytes, from which
//! [`crate::Op::Unpack`] nodes take them. Its inputs are handed over in the same way.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Attribute, DType, Element, Error, Graph, Op, Result, TensorType};

/// Of inputs, and of outputs. A fixed number lets a run hand them over without allocating.
const MAX_OPERANDS: usize = 16;
const OPERAND_ALIGNMENT: usize = 64;

/// Why a custom layer refuses. tenon adds the file and the layer's name.
pub type LayerError = Box<dyn std::error::Error + Send + Sync>;

/// An operator that tenon does not have. Its answers must depend only on its attributes and inputs.
pub trait CustomLayer: Send + Sync {
    /// The type and shape of each output.
    fn outputs(&self, call: &LayerCall) -> Result<Vec<TensorType>, LayerError>;

    /// Writes every element of every output. This defines the layer: the self-test holds its CUDA kernel to it.
    fn run(&self, call: &LayerCall, buffers: &mut LayerBuffers<'_>) -> Result<(), LayerError>;

    /// Without a kernel, a build for a GPU is refused.
    fn cuda(&self, _call: &LayerCall) -> Option<CudaKernel> {
        None
    }
}

/// One use of a custom operator in a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LayerCall {
    operator: String,
    attributes: BTreeMap<String, Attribute>,
    inputs: Vec<TensorType>,
}

/// Each accessor gives `None` if the attribute is absent or of another kind.
impl LayerCall {
    pub fn inputs(&self) -> &[TensorType] {
        &self.inputs
    }

    pub fn attribute_names(&self) -> impl Iterator<Item = &str> {
        self.attributes.keys().map(String::as_str)
    }

    /// One whole number is a list of one.
    pub fn ints(&self, name: &str) -> Option<&[i64]> {
        match self.attributes.get(name)? {
            Attribute::Int(one) => Some(std::slice::from_ref(one)),
            Attribute::Ints(list) => Some(list),
            _ => None,
        }
    }

    /// One number, real or whole.
    pub fn float(&self, name: &str) -> Option<f32> {
        match self.attributes.get(name)? {
            Attribute::Float(real) => Some(*real),
            Attribute::Int(whole) => Some(*whole as f32),
            _ => None,
        }
    }

    /// One real number is a list of one.
    pub fn floats(&self, name: &str) -> Option<&[f32]> {
        match self.attributes.get(name)? {
            Attribute::Float(one) => Some(std::slice::from_ref(one)),
            Attribute::Floats(list) => Some(list),
            _ => None,
        }
    }

    /// One text is a list of one.
    pub fn texts(&self, name: &str) -> Option<&[String]> {
        match self.attributes.get(name)? {
            Attribute::Text(one) => Some(std::slice::from_ref(one)),
            Attribute::Texts(list) => Some(list),
            _ => None,
        }
    }
}

/// A custom layer's tensors: row-major, with real inputs as `f32` whatever the model's type and the engine's precision.
pub struct LayerBuffers<'a> {
    inputs: [Option<(DType, &'a [u8])>; MAX_OPERANDS],
    outputs: [Option<(DType, &'a mut [u8])>; MAX_OPERANDS],
}

impl<'a> LayerBuffers<'a> {
    /// Booleans are read as `u8`.
    pub fn input<T: Element>(&self, index: usize) -> Result<&'a [T], LayerError> {
        let (dtype, bytes) = self.inputs.get(index).copied().flatten().ok_or_else(|| format!("no input {index}"))?;
        check_element::<T>("input", index, dtype).map(|()| bytemuck::cast_slice(bytes))
    }

    /// Each output can be taken once. Booleans are written as `u8`, 0 or 1.
    pub fn output<T: Element>(&mut self, index: usize) -> Result<&'a mut [T], LayerError> {
        let taken = self.outputs.get_mut(index).and_then(Option::take);
        let (dtype, bytes) = taken.ok_or_else(|| format!("no output {index}, or it was taken before"))?;
        check_element::<T>("output", index, dtype).map(|()| bytemuck::cast_slice_mut(bytes))
    }
}

fn check_element<T: Element>(role: &str, index: usize, dtype: DType) -> Result<(), LayerError> {
    match T::DTYPE == if dtype == DType::Bool { DType::U8 } else { dtype } {
        true => Ok(()),
        false => Err(format!("{role} {index} holds {dtype} elements, not {}", T::DTYPE).into()),
    }
}

/// A custom layer for the GPU, compiled when the engine is built and stored in it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CudaKernel {
    pub source: String,
    pub blocks: usize,
    pub threads: usize,
}

impl CudaKernel {
    /// `source` defines `__device__ void layer(..)`, which takes a `const` pointer for each input and then a pointer
    /// for each output, and is called by `blocks` blocks of `threads` threads. It can include no headers, so 16-bit
    /// floats come as `unsigned short`.
    pub fn new(source: impl Into<String>, blocks: usize, threads: usize) -> Self {
        Self { source: source.into(), blocks, threads }
    }
}

/// The custom layers that a program has supplied, by operator.
#[derive(Clone, Default)]
pub struct CustomLayers(pub BTreeMap<String, Arc<dyn CustomLayer>>);

impl fmt::Debug for CustomLayers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl CustomLayers {
    /// Gives each custom node of a stored graph its implementation, or names all that are missing.
    pub fn bind(&self, graph: &mut Graph) -> Result<()> {
        let mut faults = Vec::new();
        for index in 0..graph.nodes.len() {
            let Op::Custom(stored) = &graph.nodes[index].op else { continue };
            let LayerCall { operator, attributes, inputs } = stored.call.clone();
            let bound = self.0.get(&operator).ok_or_else(|| stored.missing());
            match bound.and_then(|layer| Custom::new(&operator, attributes, inputs, layer)) {
                Ok(bound) if bound == **stored => graph.nodes[index].op = Op::Custom(bound.into()),
                other => {
                    let changed = format!("`{operator}` gives other outputs than when the engine was built");
                    let fault = other.err().unwrap_or_else(|| Error::input("custom.layer", changed));
                    faults.push(fault.layer(graph.layer_name(&graph.nodes[index])));
                }
            }
        }
        Error::all(faults)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Custom {
    call: LayerCall,
    outputs: Vec<TensorType>,
    #[serde(skip)]
    layer: Option<Arc<dyn CustomLayer>>,
}

impl Custom {
    pub fn new(
        operator: &str,
        attributes: BTreeMap<String, Attribute>,
        inputs: Vec<TensorType>,
        layer: &Arc<dyn CustomLayer>,
    ) -> Result<Self> {
        let call = LayerCall { operator: operator.into(), attributes, inputs };
        let outputs = layer.outputs(&call).map_err(|cause| refusal(operator, &cause))?;
        let custom = Self { call, outputs, layer: Some(Arc::clone(layer)) };
        custom.check().map(|()| custom)
    }

    pub(crate) fn check(&self) -> Result<()> {
        if [self.inputs(), self.outputs()].iter().any(|types| !(1..=MAX_OPERANDS).contains(&types.len())) {
            let message = format!("a custom layer has from 1 to {MAX_OPERANDS} inputs, and as many outputs");
            return Err(Error::input("limit.custom", message));
        }
        self.inputs().iter().chain(self.outputs()).try_for_each(TensorType::check_limits)?;
        Self::packed(self.inputs()).check_limits()
    }

    pub fn operator(&self) -> &str {
        &self.call.operator
    }

    pub fn inputs(&self) -> &[TensorType] {
        &self.call.inputs
    }

    pub fn outputs(&self) -> &[TensorType] {
        &self.outputs
    }

    /// The bytes that each tensor takes when they lie side by side.
    pub fn places(types: &[TensorType]) -> impl Iterator<Item = Range<usize>> {
        types.iter().scan(0, |next, ty| {
            let start = std::mem::replace(next, *next + ty.bytes().next_multiple_of(OPERAND_ALIGNMENT));
            Some(start..start + ty.bytes())
        })
    }

    /// The array that holds them all. Never empty.
    pub fn packed(types: &[TensorType]) -> TensorType {
        TensorType::new(DType::U8, [Self::places(types).last().map_or(0, |last| last.end).max(1)])
    }

    /// Both arrays are [`Self::packed`], and aligned for any element.
    pub fn run(&self, inputs: &[u8], mut outputs: &mut [u8]) -> Result<()> {
        let mut buffers = LayerBuffers { inputs: Default::default(), outputs: Default::default() };
        for ((slot, ty), place) in buffers.inputs.iter_mut().zip(self.inputs()).zip(Self::places(self.inputs())) {
            *slot = Some((ty.dtype, &inputs[place]));
        }
        let mut taken = 0;
        for ((slot, ty), place) in buffers.outputs.iter_mut().zip(&self.outputs).zip(Self::places(&self.outputs)) {
            let padded = outputs.split_off_mut(..place.end - taken).expect("the array is packed");
            *slot = Some((ty.dtype, &mut padded[place.start - taken..]));
            taken = place.end;
        }
        let layer = self.layer.as_ref().ok_or_else(|| self.missing())?;
        layer.run(&self.call, &mut buffers).map_err(|cause| refusal(self.operator(), &cause))?;
        match buffers.outputs.iter().position(Option::is_some) {
            Some(index) => Err(refusal(self.operator(), &format!("it did not write output {index}").into())),
            None => Ok(()),
        }
    }

    pub fn cuda(&self) -> Option<CudaKernel> {
        self.layer.as_ref()?.cuda(&self.call)
    }

    fn missing(&self) -> Error {
        Error::input("custom.missing", format!("the engine needs the custom layer `{}`", self.operator()))
            .help("load it from a program that supplies the layer through `Builder::custom_layer`")
    }
}

fn refusal(operator: &str, cause: &LayerError) -> Error {
    Error::input("custom.layer", format!("the custom layer `{operator}` failed: {cause}"))
        .help("see the program that supplies the layer")
}

impl PartialEq for Custom {
    fn eq(&self, other: &Self) -> bool {
        (&self.call, &self.outputs) == (&other.call, &other.outputs)
    }
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Custom").field("call", &self.call).field("outputs", &self.outputs).finish_non_exhaustive()
    }
}
