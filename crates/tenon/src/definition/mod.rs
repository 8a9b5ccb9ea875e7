//! A network that a program defines layer by layer.

mod op;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tenon_formats::{Draft, DraftLayer};
use tenon_ir::{CustomLayer, CustomLayers, DType, Diagnostic, Error, ErrorKind, Result, Tensor, TensorType};

pub use op::Op;
use op::Operand;

use crate::origin::Origin;
use crate::{LoadOptions, Network, Port};

/// More outputs of one layer than this are a mistake rather than a wish.
const MAX_OUTPUTS: usize = 1 << 16;

/// A tensor of one [`Definition`]: an input, a constant, or the result of a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    definition: u64,
    index: usize,
}

/// A network in the making. Each layer is checked as it is added, and a call that fails changes nothing.
///
/// The finished [`Network`] is like one that was read from an ONNX file with the same layers.
///
/// ```
/// use tenon::{Builder, DType, Definition, Op, Tensor};
///
/// # fn main() -> tenon::Result<()> {
/// let mut net = Definition::new();
/// let image = net.input("image", DType::F32, &[1, 1, 2, 2])?;
/// let weights = Tensor::new(&[1, 1, 3, 3], vec![1f32; 9])?;
/// let sums = net.add("sums", Op::conv(image, weights, None).padding(&[1, 1]))?;
/// assert_eq!(net.port(sums)?.shape, [1, 1, 2, 2]);
/// let capped = net.add("capped", Op::new("Min", &[sums]).constant(Tensor::new(&[], vec![6f32])?))?;
/// net.output(capped)?;
///
/// let mut context = Builder::new().build(&net.finish()?)?.context()?;
/// let outputs = context.infer(&[Tensor::new(&[1, 1, 2, 2], vec![1f32, 2.0, 3.0, 4.0])?])?;
/// assert_eq!(*outputs[0].to_f32(), [6.0; 4]);
/// # Ok(())
/// # }
/// ```
pub struct Definition {
    /// Tells its values from those of another.
    identity: u64,
    draft: Draft,
    /// By [`Value::index`].
    names: Vec<String>,
    custom_layers: CustomLayers,
}

impl Default for Definition {
    fn default() -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let identity = MADE.fetch_add(1, Ordering::Relaxed);
        Self { identity, draft: Draft::default(), names: Vec::new(), custom_layers: CustomLayers::default() }
    }
}

impl Definition {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn input(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Result<Value> {
        self.draft.add_input(name, TensorType::new(dtype, shape))?;
        Ok(self.value(name.into()))
    }

    /// For a constant that several layers read, or that is a layer's first input. Otherwise [`Op::constant`] is shorter.
    pub fn constant(&mut self, name: &str, data: Tensor) -> Result<Value> {
        self.draft.add_constant(name, data)?;
        Ok(self.value(name.into()))
    }

    /// Supplies an operator, for [`Op::new`] to name. Fails if that name was supplied before.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use tenon::{Builder, CustomLayer, DType, Definition, LayerBuffers, LayerCall, LayerError, Op, Tensor, TensorType};
    ///
    /// struct Reverse;
    ///
    /// impl CustomLayer for Reverse {
    ///     fn outputs(&self, call: &LayerCall) -> Result<Vec<TensorType>, LayerError> {
    ///         Ok(vec![call.inputs()[0].clone()])
    ///     }
    ///
    ///     fn run(&self, _: &LayerCall, buffers: &mut LayerBuffers<'_>) -> Result<(), LayerError> {
    ///         let output = buffers.output::<f32>(0)?;
    ///         output.copy_from_slice(buffers.input(0)?);
    ///         output.reverse();
    ///         Ok(())
    ///     }
    /// }
    ///
    /// # fn main() -> tenon::Result<()> {
    /// let mut net = Definition::new();
    /// net.custom_layer("my.Reverse", Arc::new(Reverse))?;
    /// let x = net.input("x", DType::F32, &[3])?;
    /// let y = net.add("y", Op::new("my.Reverse", &[x]))?;
    /// net.output(y)?;
    /// let mut context = Builder::new().build(&net.finish()?)?.context()?;
    /// assert_eq!(*context.infer(&[Tensor::new(&[3], vec![1f32, 2.0, 3.0])?])?[0].to_f32(), [3.0, 2.0, 1.0]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn custom_layer(&mut self, operator: &str, layer: Arc<dyn CustomLayer>) -> Result<()> {
        if self.custom_layers.0.contains_key(operator) {
            return Err(Error::input("definition.name", format!("the custom layer `{operator}` is supplied already"))
                .help("give each implementation a name of its own"));
        }
        self.custom_layers.0.insert(operator.into(), layer);
        Ok(())
    }

    /// Adds a layer. Its result has its name, which no other layer, input or constant may have.
    pub fn add(&mut self, name: &str, op: Op) -> Result<Value> {
        Ok(self.add_with_outputs(name, op, 1)?[0])
    }

    /// Adds a layer with several results, such as a Split. They are named `name`, `name:1`, `name:2` and so on.
    pub fn add_with_outputs(&mut self, name: &str, op: Op, outputs: usize) -> Result<Vec<Value>> {
        if !(1..=MAX_OUTPUTS).contains(&outputs) {
            let message = format!("a layer has from 1 to {MAX_OUTPUTS} outputs, not {outputs}");
            return Err(Error::input("definition.output", message).layer(name).help("ask for those that you need"));
        }
        let (mut inputs, mut constants, mut types) = (Vec::new(), Vec::new(), Vec::new());
        for (position, operand) in op.operands.into_iter().enumerate() {
            let (input, ty) = match operand {
                Operand::Absent => (String::new(), "none".into()),
                Operand::Value(value) => {
                    let input = self.name(value).map_err(|error| error.layer(name))?;
                    (input.into(), self.draft.ty(input).to_string())
                }
                Operand::Constant(data) => {
                    let (input, ty) = (format!("{name}/input{position}"), data.ty().to_string());
                    constants.push((input.clone(), data));
                    (input, ty)
                }
            };
            inputs.push(input);
            types.push(ty);
        }
        let further = (1..outputs).map(|position| format!("{name}:{position}"));
        let outputs: Vec<_> = [name.into()].into_iter().chain(further).collect();
        let (operator, attributes) = (op.operator.as_str(), &op.attributes);
        let layer = DraftLayer { name, operator, attributes, inputs, outputs: outputs.clone(), constants };
        self.draft.add_layer(layer, &self.custom_layers).map_err(|error| advise(error, name, operator, &types))?;
        Ok(outputs.into_iter().map(|output| self.value(output)).collect())
    }

    /// Makes a tensor an output of the network, under its own name. Layers that no output needs are dropped.
    pub fn output(&mut self, value: Value) -> Result<()> {
        let name = self.name(value)?.to_owned();
        self.draft.add_output(&name);
        Ok(())
    }

    /// A tensor's name, type and shape. Where the size depends on the data, the shape is its bound.
    pub fn port(&self, value: Value) -> Result<Port> {
        self.name(value).map(|name| Port::new(name, self.draft.ty(name)))
    }

    /// The network as it stands. More layers can be added afterwards, and do not change it.
    pub fn finish(&self) -> Result<Network> {
        self.finish_with(&LoadOptions::new())
    }

    /// As [`Self::finish`], at other shapes or batch sizes, or cut at other outputs.
    pub fn finish_with(&self, options: &LoadOptions) -> Result<Network> {
        let supply = |options: LoadOptions, (operator, layer): (&String, _)| options.custom_layer(operator, layer);
        let layers = self.custom_layers.0.iter().map(|(operator, layer)| (operator, Arc::clone(layer)));
        Network::read(&Origin::Draft(&self.draft), &layers.fold(options.clone(), supply))
    }

    fn value(&mut self, name: String) -> Value {
        self.names.push(name);
        Value { definition: self.identity, index: self.names.len() - 1 }
    }

    fn name(&self, value: Value) -> Result<&str> {
        match value.definition == self.identity {
            true => Ok(&self.names[value.index]),
            false => Err(Error::input("definition.value", "the value belongs to another definition")
                .help("use the values that this definition returned")),
        }
    }
}

/// The importer's advice is for someone who has a file, and can export it again.
fn advise(error: Error, layer: &str, operator: &str, input_types: &[String]) -> Error {
    let advised = |Diagnostic { code, message, help, .. }: &Diagnostic| {
        let help = match (*code, help) {
            ("definition.name" | "custom.layer", Some(help)) => help.clone(),
            ("onnx.operator", _) => {
                "use one of ONNX's that tenon imports, or supply it with `Definition::custom_layer`".into()
            }
            _ => format!(
                "see what ONNX's {operator} takes at opset {}; the inputs given are: {}",
                Draft::OPSET,
                if input_types.is_empty() { "none".into() } else { input_types.join(", ") }
            ),
        };
        Error::input(code, message).layer(layer).help(help)
    };
    match error.kind() {
        ErrorKind::Input => Error::all(error.diagnostics().iter().map(advised)).err().unwrap_or(error),
        _ => error,
    }
}
