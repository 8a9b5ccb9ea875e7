//! Writes an ONNX network layer by layer. Layers are named as PyTorch once named them: `Conv_0`, `Relu_1`.

use std::cell::RefCell;
use std::fs::File;

use prost::encoding::float;

use super::Checked;
use crate::onnx::{field, number};
use crate::sandbox::Sandbox;

const FLOAT: u64 = 1;
const INT64: u64 = 7;
/// All the weights are the start of one sparse file, so that a large network costs nothing to write.
const ZEROS: &str = "zeros";

#[derive(Clone, Copy)]
pub struct Tensor {
    id: usize,
    pub channels: usize,
}

#[derive(Default)]
struct Draft {
    graph: Vec<u8>,
    tensors: usize,
    layers: usize,
    largest_weights: usize,
}

pub struct Net {
    draft: RefCell<Draft>,
    pub opset: u64,
}

impl Tensor {
    fn name(self) -> String {
        format!("t{}", self.id)
    }

    pub fn with_channels(self, channels: usize) -> Self {
        Self { channels, ..self }
    }
}

/// Such as `pads=1,1,1,1`, `axes=2,` or `mode=linear`.
fn attribute(text: &str) -> Vec<u8> {
    let (name, value) = text.split_once('=').unwrap();
    let int = |tag, text: &str| number(tag, text.parse::<i64>().unwrap() as u64);
    let (kind, value) = match (value.parse::<i64>(), value.parse::<f32>()) {
        (Ok(_), _) => (2, int(3, value)),
        (_, Ok(real)) => {
            let mut encoded = Vec::new();
            float::encode(2, &real, &mut encoded);
            (1, encoded)
        }
        _ if value.contains(',') => (7, value.split_terminator(',').flat_map(|item| int(8, item)).collect()),
        _ => (3, field(4, value)),
    };
    field(5, [field(1, name), value, number(20, kind)].concat())
}

impl Net {
    /// `shape` is that of the one input, such as `Nx3x8x8`.
    pub fn new<const N: usize>(shape: &str, build: impl FnOnce(&Self, Tensor) -> [Tensor; N]) -> Self {
        let net = Self { draft: RefCell::default(), opset: 17 };
        for output in build(&net, net.input(shape)) {
            net.draft.borrow_mut().graph.extend(field(12, field(1, output.name())));
        }
        net
    }

    /// Holds the network as `m.onnx`.
    pub fn sandbox(&self) -> Sandbox {
        let (sandbox, draft) = (Sandbox::new(), self.draft.borrow());
        sandbox.write("m.onnx", [number(1, 8), field(7, &*draft.graph), field(8, number(2, self.opset))].concat());
        File::create(sandbox.path(ZEROS)).unwrap().set_len(4 * draft.largest_weights as u64).unwrap();
        sandbox
    }

    /// `target` may be followed by other options.
    #[track_caller]
    pub(super) fn check(&self, target: &str) -> Checked {
        Checked::new(&self.sandbox(), &format!("m.onnx --target {target}"))
    }

    fn add(&self, tag: u32, name_tag: u32, body: Vec<u8>, channels: usize) -> Tensor {
        let mut draft = self.draft.borrow_mut();
        let tensor = Tensor { id: draft.tensors, channels };
        draft.tensors += 1;
        draft.graph.extend(field(tag, [field(name_tag, tensor.name()), body].concat()));
        tensor
    }

    pub fn input(&self, shape: &str) -> Tensor {
        let extent = |extent: &str| field(1, extent.parse().map_or_else(|_| field(2, extent), |size| number(1, size)));
        let ty = [number(1, FLOAT), field(2, shape.split('x').flat_map(extent).collect::<Vec<_>>())].concat();
        self.add(11, 1, field(2, field(1, ty)), shape.split('x').nth(1).unwrap().parse().unwrap())
    }

    fn constant(&self, dtype: u64, shape: &[usize], data: Vec<u8>) -> Tensor {
        let extents = shape.iter().flat_map(|&extent| number(1, extent as u64)).collect();
        self.add(5, 8, [extents, number(2, dtype), data].concat(), 0)
    }

    pub fn weights(&self, shape: &[usize]) -> Tensor {
        let largest = self.draft.borrow().largest_weights.max(shape.iter().product());
        self.draft.borrow_mut().largest_weights = largest;
        let location = field(13, [field(1, "location"), field(2, ZEROS)].concat());
        self.constant(FLOAT, shape, [location, number(14, 1)].concat())
    }

    pub fn scalar(&self, value: f32) -> Tensor {
        self.constant(FLOAT, &[], field(9, value.to_le_bytes()))
    }

    pub fn floats(&self, values: &[f32]) -> Tensor {
        self.constant(FLOAT, &[values.len()], field(9, Vec::from_iter(values.iter().flat_map(|it| it.to_le_bytes()))))
    }

    pub fn ints(&self, values: &[i64]) -> Tensor {
        self.constant(INT64, &[values.len()], field(9, Vec::from_iter(values.iter().flat_map(|it| it.to_le_bytes()))))
    }

    /// `call` is an operator and its attributes. The results are taken to have the channels of the first input.
    pub fn ops<const N: usize>(&self, call: &str, inputs: &[Tensor]) -> [Tensor; N] {
        let (mut words, mut draft) = (call.split(' '), self.draft.borrow_mut());
        let op = words.next().unwrap();
        let outputs = std::array::from_fn(|port| Tensor { id: draft.tensors + port, ..inputs[0] });
        let mut node = [field(3, format!("{op}_{}", draft.layers)), field(4, op)].concat();
        node.extend(inputs.iter().flat_map(|input| field(1, input.name())));
        node.extend(outputs.iter().flat_map(|output| field(2, output.name())));
        node.extend(words.flat_map(attribute));
        draft.graph.extend(field(1, node));
        draft.tensors += N;
        draft.layers += 1;
        outputs
    }

    pub fn op(&self, call: &str, inputs: &[Tensor]) -> Tensor {
        self.ops::<1>(call, inputs)[0]
    }

    pub fn grouped(&self, x: Tensor, channels: usize, side: usize, stride: usize, groups: usize) -> Tensor {
        let call = format!("Conv strides={stride},{stride} pads={0},{0},{0},{0} group={groups}", (side - 1) / 2);
        let weights = self.weights(&[channels, x.channels / groups, side, side]);
        self.op(&call, &[x, weights, self.weights(&[channels])]).with_channels(channels)
    }

    /// Padded to keep the size at stride 1.
    pub fn conv(&self, x: Tensor, channels: usize, side: usize, stride: usize) -> Tensor {
        self.grouped(x, channels, side, stride, 1)
    }

    pub fn deconv(&self, x: Tensor, channels: usize, side: usize, stride: usize, pad: usize) -> Tensor {
        let call = format!("ConvTranspose strides={stride},{stride} pads={pad},{pad},{pad},{pad}");
        self.op(&call, &[x, self.weights(&[x.channels, channels, side, side])]).with_channels(channels)
    }

    pub fn dense(&self, x: Tensor, width: usize) -> Tensor {
        self.op("Gemm transB=1", &[x, self.weights(&[width, x.channels]), self.weights(&[width])]).with_channels(width)
    }

    pub fn relu(&self, x: Tensor) -> Tensor {
        self.op("Relu", &[x])
    }

    pub fn reshape(&self, x: Tensor, shape: &[i64]) -> Tensor {
        self.op("Reshape", &[x, self.ints(shape)])
    }

    pub fn concat(&self, parts: &[Tensor]) -> Tensor {
        self.op("Concat axis=1", parts).with_channels(parts.iter().map(|part| part.channels).sum())
    }

    pub fn halves(&self, x: Tensor) -> [Tensor; 2] {
        self.ops("Split axis=1", &[x]).map(|half| half.with_channels(x.channels / 2))
    }

    pub fn resize(&self, x: Tensor, modes: &str, scale: f32) -> Tensor {
        self.op(&format!("Resize {modes}"), &[x, self.floats(&[]), self.floats(&[1.0, 1.0, scale, scale])])
    }

    pub fn double(&self, x: Tensor) -> Tensor {
        self.resize(x, "mode=nearest nearest_mode=floor coordinate_transformation_mode=asymmetric", 2.0)
    }
}
