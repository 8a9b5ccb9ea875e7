//! Builds small networks, fits them, and judges the written files without relying on the fit's own proof.

use std::collections::HashMap;

use tenon::dla::{Fit, FitOptions, Placement, Precision, Target};
use tenon::{Builder, Network, Tensor};
use tenon_ir::{Conv, DType, Deconv, Graph, Op, TensorType, ValueId, Window, text};
use tenon_reference::relative_error;

/// A network with one input, `x`.
pub struct Model {
    pub graph: Graph,
    pub x: ValueId,
    random: fastrand::Rng,
}

impl Model {
    pub fn new(shape: &[usize]) -> Self {
        let mut graph = Graph::default();
        let x = graph.add_input("x", TensorType::new(DType::F32, shape)).unwrap();
        Self { graph, x, random: fastrand::Rng::with_seed(7) }
    }

    /// Seeded values from `-reach` to `reach`.
    pub fn constant(&mut self, shape: &[usize], reach: f32) -> ValueId {
        let values = (0..shape.iter().product()).map(|_: usize| (self.random.f32() * 2.0 - 1.0) * reach).collect();
        self.graph.add_constant("constant", Tensor::new(shape, values).unwrap())
    }

    pub fn number(&mut self, number: f32) -> ValueId {
        self.graph.add_constant("number", Tensor::new(&[], vec![number]).unwrap())
    }

    /// `None` if the inputs do not suit the operator.
    pub fn add(&mut self, op: Op, inputs: &[ValueId]) -> Option<ValueId> {
        self.graph.add_node(format!("{}_{}", op.name(), self.graph.nodes.len()), op, inputs, &[]).ok()
    }

    /// An operator in the text form.
    #[track_caller]
    pub fn op(&mut self, op: &str, inputs: &[ValueId]) -> ValueId {
        let declare = |(index, &x): (usize, &ValueId)| format!("%x{index} = input : {}\n", self.graph[x].ty);
        let declared: String = inputs.iter().enumerate().map(declare).collect();
        let operands: String = (0..inputs.len()).map(|index| format!(" %x{index}")).collect();
        let graph = text::parse(&format!("{declared}%y = {op}{operands}\noutput \"y\" %y")).unwrap();
        self.add(graph.nodes[0].op.clone(), inputs).unwrap()
    }

    pub fn conv(&mut self, x: ValueId, outputs: usize, window: Window, groups: usize) -> Option<ValueId> {
        let shape = [outputs, self.graph.shape(x)[1] / groups, window.kernel[0], window.kernel[1]];
        let weights = self.constant(&shape, (shape[1..].iter().product::<usize>() as f32).sqrt().recip());
        let bias = self.constant(&[outputs], 0.1);
        self.add(Op::Conv(Conv { window, groups }), &[x, weights, bias])
    }

    pub fn pointwise(&mut self, x: ValueId, outputs: usize) -> ValueId {
        self.conv(x, outputs, Window::new([1, 1]), 1).unwrap()
    }

    pub fn deconv(&mut self, x: ValueId, outputs: usize, deconv: Deconv) -> Option<ValueId> {
        let [rows, columns] = deconv.window.kernel;
        let weights = self.constant(&[self.graph.shape(x)[1], outputs / deconv.groups, rows, columns], 0.5);
        let bias = self.constant(&[outputs], 0.1);
        self.add(Op::Deconv(deconv), &[x, weights, bias])
    }

    pub fn dense(&mut self, x: ValueId, outputs: usize) -> ValueId {
        let length = self.graph.shape(x)[1];
        let (weights, bias) = (self.constant(&[outputs, length], 0.1), self.constant(&[outputs], 0.1));
        self.op("matmul(transpose_b:true)", &[x, weights, bias])
    }

    /// Goes through an ONNX file, as a user's model does.
    pub fn finish(mut self, outputs: &[ValueId]) -> Case {
        outputs.iter().enumerate().for_each(|(index, &y)| self.graph.add_output(format!("y{index}"), y));
        let folder = tempfile::tempdir().unwrap();
        tenon_formats::export_onnx(&self.graph, &folder.path().join("model.onnx"), None).unwrap();
        Case { network: Network::load(folder.path().join("model.onnx")).unwrap(), graph: self.graph, folder }
    }
}

/// The same kernel, stride, dilation and padding along both axes.
pub fn square(kernel: usize, stride: usize, dilation: usize, padding: usize) -> Window {
    let padding = [padding; 2];
    Window {
        kernel: [kernel; 2],
        stride: [stride; 2],
        dilation: [dilation; 2],
        pad_before: padding,
        pad_after: padding,
    }
}

pub struct Case {
    pub network: Network,
    graph: Graph,
    folder: tempfile::TempDir,
}

impl Case {
    /// Asserts all that holds of any fit: what it wrote is equal and passes, or else it says what remains.
    #[track_caller]
    pub fn fit_with(&self, target: Target, precision: Precision, options: FitOptions) -> Fit {
        let about = format!("on {target} in {precision}:\n{}", text::print(&self.graph, 0));
        let fit = self.network.fit(target, precision, options).unwrap_or_else(|error| panic!("{error} {about}"));
        let path = self.folder.path().join("fitted.onnx");
        assert_eq!(fit.fits, fit.remaining.is_empty(), "{about}");
        assert!(fit.remaining.iter().all(|layer| !layer.findings.is_empty()), "{about}");
        if fit.parts.is_empty() {
            assert!(!fit.fits && fit.save(&path).is_err(), "{about}");
            return fit;
        }
        fit.save(&path).unwrap();

        let mut random = fastrand::Rng::with_seed(3);
        let ty = &self.graph[self.graph.inputs[0]].ty;
        let x = Tensor::new(&ty.shape, (0..ty.elements()).map(|_| random.f32() * 16.0 - 8.0).collect()).unwrap();
        let mut actual = HashMap::from([("x".to_owned(), x)]);
        let expected = run(&self.network, &actual);
        for (part, path) in fit.parts.iter().zip(fit.paths(&path)) {
            let written = Network::load(path).unwrap();
            if part.device == Placement::Dla {
                assert!(written.check(target, precision).unwrap().fits, "{about}");
                assert!(part.opset <= target.limits().opset, "{about}");
            }
            if fit.fits {
                assert_eq!([written.inputs(), written.outputs()], [self.network.inputs(), self.network.outputs()]);
            }
            actual.extend(run(&written, &actual));
        }
        for (name, expected) in expected.iter().filter(|_| fit.rewrites.iter().all(|rewrite| rewrite.exact)) {
            let error = relative_error(&actual[name], expected);
            assert!(error <= 1e-4, "`{name}` is off by {error} {about}");
        }
        fit
    }

    #[track_caller]
    pub fn fit(&self, target: &str, options: FitOptions) -> Fit {
        self.fit_with(target.parse().unwrap(), Precision::Fp16, options)
    }

    /// Asserts that the target refuses the network, and that a fit cures it by a step with these words.
    #[track_caller]
    pub fn is_cured(&self, target: &str, words: &str) -> Fit {
        assert!(!self.network.check(target.parse().unwrap(), Precision::Fp16).unwrap().fits, "{target} takes it");
        self.is_rewritten(target, words)
    }

    #[track_caller]
    pub fn is_rewritten(&self, target: &str, words: &str) -> Fit {
        let fit = self.fit(target, FitOptions::new());
        assert!(fit.fits, "on {target}, there remain {:?}", fit.remaining);
        let steps: Vec<_> = fit.rewrites.iter().flat_map(|rewrite| &rewrite.steps).collect();
        assert!(steps.iter().any(|step| step.contains(words)), "on {target}, no `{words}` in {steps:?}");
        fit
    }
}

fn run(network: &Network, tensors: &HashMap<String, Tensor>) -> HashMap<String, Tensor> {
    let mut context = Builder::new().self_test(false).threads(1).build(network).unwrap().context().unwrap();
    network.inputs().iter().for_each(|port| context.set_input(&port.name, &tensors[&port.name]).unwrap());
    context.run().unwrap();
    network.outputs().into_iter().map(|port| (port.name.clone(), context.output(&port.name).unwrap())).collect()
}

/// The operators of a fit's first part, in running order.
pub fn operators(fit: &Fit) -> String {
    fit.parts[0].report.layers.iter().map(|layer| layer.op.as_str()).collect::<Vec<_>>().join(" ")
}
