//! Builds a graph as an ONNX importer would leave it, with weights of zero.

use tenon_dla_rules::{Precision, Target};
use tenon_ir::{
    Binary, Conv, DType, Filter, Graph, LayerId, Mapping, Op, OperandForm, Pool, PoolKind, Reduction, Resize,
    SourceLayer, SourceOperand, Tensor, TensorType, Unary, ValueId, Window,
};

use crate::Report;

pub struct Net {
    graph: Graph,
    /// Operators that a report says ran on the GPU, though the rules accept them.
    refused: &'static [&'static str],
    /// Puts QuantizeLinear and DequantizeLinear in front of each convolution.
    pub is_quantized: bool,
}

fn window(kernel: usize, stride: usize, pad: usize) -> Window {
    Window { stride: [stride; 2], pad_before: [pad; 2], pad_after: [pad; 2], ..Window::new([kernel; 2]) }
}

impl Net {
    pub fn new(shape: &[usize], refused: &'static [&'static str]) -> (Self, ValueId) {
        let mut graph = Graph::default();
        graph.source.format = "onnx".into();
        let input = graph.add_input("input", TensorType::new(DType::F32, shape)).unwrap();
        (Self { graph, refused, is_quantized: false }, input)
    }

    pub fn check(mut self, target: Target, precision: Precision) -> Report {
        let (uses, results) = (self.graph.use_counts(), self.graph.nodes.iter().map(|node| node.output));
        for value in results.filter(|value| uses[value.0] == 0).collect::<Vec<_>>() {
            self.graph.add_output(self.graph[value].name.clone(), value);
        }
        crate::check(&self.graph, target, precision)
    }

    pub fn shape(&self, x: ValueId) -> Vec<usize> {
        self.graph.shape(x).into()
    }

    pub fn layer(&mut self, written: &str, op: Op, inputs: &[ValueId]) -> ValueId {
        let id = LayerId(self.graph.source.layers.len());
        let name = format!("{written}_{}", id.0);
        let output = self.graph.add_node(&name, op, inputs, &[id]).unwrap();
        let operand = |&value: &ValueId| SourceOperand {
            name: self.graph[value].name.clone(),
            form: if self.graph.constant(value).is_some() { OperandForm::Constant } else { OperandForm::Tensor },
            ty: Some(self.graph[value].ty.clone()),
        };
        let (inputs, outputs) = (inputs.iter().map(operand).collect(), vec![operand(&output)]);
        let op = if self.refused.contains(&written) { "Plugin" } else { written }.into();
        self.graph.source.layers.push(SourceLayer { name, op, inputs, outputs, ..Default::default() });
        output
    }

    pub fn weights(&mut self, shape: &[usize]) -> ValueId {
        let zeros = vec![0u8; 4 * shape.iter().product::<usize>()];
        self.graph.add_constant("weights", Tensor::from_bytes(DType::F32, shape, zeros).unwrap())
    }

    /// `geometry` is the kernel, the stride, the padding and the groups.
    pub fn conv_with(&mut self, mut x: ValueId, channels: usize, geometry: [usize; 4]) -> ValueId {
        let [kernel, stride, pad, groups] = geometry;
        if self.is_quantized {
            x = self.layer("QuantizeLinear", Op::Unary(Unary::Round), &[x]);
            x = self.layer("DequantizeLinear", Op::Unary(Unary::Round), &[x]);
        }
        let weights = self.weights(&[channels, self.shape(x)[1] / groups, kernel, kernel]);
        let bias = self.weights(&[channels]);
        self.layer("Conv", Op::Conv(Conv { window: window(kernel, stride, pad), groups }), &[x, weights, bias])
    }

    pub fn conv(&mut self, x: ValueId, channels: usize, kernel: usize, stride: usize) -> ValueId {
        self.conv_with(x, channels, [kernel, stride, (kernel - 1) / 2, 1])
    }

    pub fn conv_relu(&mut self, x: ValueId, channels: usize, kernel: usize, stride: usize) -> ValueId {
        let x = self.conv(x, channels, kernel, stride);
        self.relu(x)
    }

    pub fn conv_silu(&mut self, x: ValueId, channels: usize, kernel: usize, stride: usize) -> ValueId {
        let x = self.conv(x, channels, kernel, stride);
        let gate = self.layer("Sigmoid", Op::Unary(Unary::Sigmoid), &[x]);
        self.layer("Mul", Op::Binary(Binary::Mul), &[x, gate])
    }

    pub fn relu(&mut self, x: ValueId) -> ValueId {
        self.layer("Relu", Op::Unary(Unary::Relu), &[x])
    }

    pub fn add(&mut self, a: ValueId, b: ValueId) -> ValueId {
        self.layer("Add", Op::Binary(Binary::Add), &[a, b])
    }

    pub fn concat(&mut self, inputs: &[ValueId]) -> ValueId {
        self.layer("Concat", Op::Concat { axis: 1 }, inputs)
    }

    pub fn max_pool(&mut self, x: ValueId, kernel: usize, stride: usize) -> ValueId {
        let pool = Pool { kind: PoolKind::Max, window: window(kernel, stride, kernel / 2), ceil: false };
        self.layer("MaxPool", Op::Pool(pool), &[x])
    }

    /// Over the whole picture, in the form that the DLA accepts.
    pub fn average_pool(&mut self, x: ValueId) -> ValueId {
        let pool = Pool { kind: PoolKind::Average, window: window(self.shape(x)[2], 1, 0), ceil: false };
        self.layer("AveragePool", Op::Pool(pool), &[x])
    }

    pub fn global_average_pool(&mut self, x: ValueId) -> ValueId {
        self.layer("GlobalAveragePool", Op::Reduce { kind: Reduction::Mean, axes: vec![2, 3] }, &[x])
    }

    pub fn double(&mut self, x: ValueId) -> ValueId {
        let size = [2, 3].map(|axis| 2 * self.shape(x)[axis]);
        let resize = Resize { size, scale: [2.0; 2], mapping: Mapping::Asymmetric, filter: Filter::Floor };
        self.layer("Resize", Op::Resize(resize), &[x])
    }

    pub fn reshape(&mut self, x: ValueId, shape: &[usize]) -> ValueId {
        self.layer("Reshape", Op::Reshape { shape: shape.into() }, &[x])
    }

    pub fn transpose(&mut self, x: ValueId, order: &[usize]) -> ValueId {
        self.layer("Transpose", Op::Transpose { order: order.into() }, &[x])
    }

    pub fn product(&mut self, a: ValueId, b: ValueId) -> ValueId {
        self.layer("MatMul", Op::MatMul { transpose_b: false }, &[a, b])
    }

    pub fn dense(&mut self, x: ValueId, outputs: usize) -> ValueId {
        let weights = self.weights(&[*self.shape(x).last().unwrap(), outputs]);
        self.product(x, weights)
    }

    pub fn softmax(&mut self, x: ValueId, axis: usize) -> ValueId {
        self.layer("Softmax", Op::Softmax { axis }, &[x])
    }
}
