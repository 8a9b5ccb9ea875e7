//! Builds layers that the DLA accepts, and searches for the cheapest way to build one that it refuses.
//!
//! A rewrite asks for the layers that it wants, and each of those is rewritten in turn if it must be. So rewrites
//! compose without knowing of each other. Each is first run as a trial, which adds up time but computes no weights.

use std::collections::HashMap;
use std::ops::Range;

use tenon_dla_rules::{Context, Layer};
use tenon_ir::{Binary, DType, Graph, LayerId, Node, Op, PoolKind, Tensor, TensorType, ValueId};

use super::filter::{Filter, Geometry};
use super::{conv, deconv, elementwise, half, layout, pool, resize};
use crate::estimate::layer_seconds;

/// Rewrites within rewrites. The deepest that is known to be of use is half of this.
const MAX_DEPTH: usize = 16;
/// For one layer. After so many, the search keeps the best way that it has.
const MAX_TRIALS: usize = 200_000;

/// `None` if the target offers no way.
pub type Made = Option<ValueId>;

/// One way to compute a tensor.
pub struct Way<'a> {
    /// In words for the user.
    pub what: &'static str,
    /// The seconds of earlier layers that it makes needless.
    pub saves: f64,
    build: Box<dyn Fn(&mut Net) -> Made + 'a>,
}

impl<'a> Way<'a> {
    pub fn new(what: &'static str, build: impl Fn(&mut Net) -> Made + 'a) -> Self {
        Self { what, saves: 0.0, build: Box::new(build) }
    }

    pub fn saving(self, saves: f64) -> Self {
        Self { saves, ..self }
    }
}

#[derive(Clone)]
pub struct Choice {
    pub way: usize,
    pub seconds: f64,
    result: TensorType,
}

/// What is known of a filter of one geometry on an input of one shape.
enum Known {
    Best(Choice),
    /// No way was found at this depth, or one is being looked for.
    NoneAt(usize),
}

/// A tensor that several rewrites read.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Shared {
    Band(ValueId, Range<usize>),
    /// The result of the convolution that gives this value, with those of its siblings.
    Siblings(ValueId),
    /// This value, which is in NHWC, in NCHW.
    Planar(ValueId),
}

pub struct Net {
    /// The original nodes, and then those of every rewrite.
    pub graph: Graph,
    pub cx: Context,
    /// The source layers to which new nodes belong.
    pub layers: Vec<LayerId>,
    /// The words of the ways that were taken.
    pub steps: Vec<&'static str>,
    shared: HashMap<Shared, ValueId>,
    known: HashMap<(Geometry, [usize; 4]), Known>,
    is_trial: bool,
    seconds: f64,
    depth: usize,
    trials: usize,
}

impl Net {
    pub fn new(graph: Graph, cx: Context) -> Self {
        let (layers, steps, shared, known) = Default::default();
        Self { graph, cx, layers, steps, shared, known, is_trial: false, seconds: 0.0, depth: 0, trials: 0 }
    }

    /// Rewrites only ever see tensors of four dimensions.
    pub fn picture(&self, x: ValueId) -> [usize; 4] {
        self.graph.shape(x).try_into().expect("the tensor is a picture")
    }

    pub fn extents(&self, x: ValueId) -> [usize; 2] {
        let [_, _, height, width] = self.picture(x);
        [height, width]
    }

    /// Adds an operator, or whatever must stand for it.
    pub fn op(&mut self, op: Op, inputs: &[ValueId]) -> Made {
        self.place(op.clone(), inputs).or_else(|| self.choose(&self.ways(&op, inputs)))
    }

    /// Adds an operator only if the DLA takes it as it is.
    pub fn place(&mut self, op: Op, inputs: &[ValueId]) -> Made {
        let y = self.force(op, inputs)?;
        let node = self.graph.nodes.last()?;
        if !accepts(&self.graph, node, &self.cx) {
            self.graph.nodes.pop();
            return None;
        }
        self.seconds += layer_seconds(&Layer::of_node(&self.graph, node), &self.cx);
        Some(y)
    }

    /// Adds an operator without asking the rules.
    pub fn force(&mut self, op: Op, inputs: &[ValueId]) -> Made {
        let name = self.name(op.name());
        self.graph.add_node(name, op, inputs, &self.layers).ok()
    }

    /// The ways to do without an operator.
    pub fn ways(&self, op: &Op, inputs: &[ValueId]) -> Vec<Way<'static>> {
        let is_picture = |x: &ValueId| self.graph[*x].ty.dtype == DType::F32 && self.graph.shape(*x).len() == 4;
        let is_filled = |x: &ValueId| self.graph[*x].ty.elements() > 0;
        let mut tensors = inputs.iter().filter(|&&x| self.graph.constant(x).is_none()).peekable();
        let reads_constant = !matches!(op, Op::Binary(_)) && self.graph.constant(inputs[0]).is_some();
        if reads_constant || tensors.peek().is_none() || !tensors.all(is_picture) || !inputs.iter().all(is_filled) {
            return Vec::new();
        }
        let x = inputs[0];
        match op {
            Op::Conv(_) | Op::Deconv(_) => match Filter::of(&self.graph, op, inputs) {
                Some(filter) => vec![Way::new("", move |net| net.filter(x, &filter))],
                None => Vec::new(),
            },
            Op::Pool(window) => pool::ways(self, x, *window),
            Op::Reduce { kind, axes } => pool::reduction_ways(x, *kind, axes),
            Op::Resize(resize) => resize::ways(self, x, *resize),
            Op::Unary(op) => elementwise::unary_ways(x, *op),
            Op::Binary(op) => elementwise::binary_ways(self, *op, x, inputs[1]),
            _ => layout::ways(self, op, inputs),
        }
    }

    /// Adds a convolution or a deconvolution, or whatever must stand for it.
    pub fn filter(&mut self, x: ValueId, filter: &Filter) -> Made {
        let filter = &filter.simplified(self.extents(x), &self.cx.limits);
        if let Some(y) = self.place_filter(x, filter) {
            return Some(y);
        }
        let ways = if filter.is_transposed { deconv::ways(self, x, filter) } else { conv::ways(self, x, filter) };
        let key = (filter.geometry, self.picture(x));
        let choice = match self.known.get(&key) {
            Some(Known::Best(choice)) => choice.clone(),
            Some(Known::NoneAt(depth)) if *depth <= self.depth => return None,
            _ => {
                self.known.insert(key, Known::NoneAt(self.depth));
                let choice = self.cheapest(&ways)?;
                self.known.insert(key, Known::Best(choice.clone()));
                choice
            }
        };
        self.take(&ways, choice)
    }

    pub fn accepts_filter(&self, x: ValueId, filter: &Filter) -> bool {
        filter.layer(self.picture(x)).is_some_and(|(_, layer)| self.cx.accepts(&layer))
    }

    /// Adds a filter only if the DLA takes it as it is.
    pub fn place_filter(&mut self, x: ValueId, filter: &Filter) -> Made {
        let (op, layer) = filter.layer(self.picture(x)).filter(|(_, layer)| self.cx.accepts(layer))?;
        self.seconds += layer_seconds(&layer, &self.cx);
        if self.is_trial {
            return Some(self.graph.add_value("", TensorType::new(DType::F32, layer.output)));
        }
        let [weights, bias] = filter.tensors(layer.input()[1])?;
        let weights = self.graph.add_constant(self.name("weights"), weights);
        let bias = self.graph.add_constant(self.name("bias"), bias);
        self.force(op, &[x, weights, bias])
    }

    pub fn choose(&mut self, ways: &[Way]) -> Made {
        let choice = self.cheapest(ways)?;
        self.take(ways, choice)
    }

    /// The first wins a tie.
    pub fn cheapest(&mut self, ways: &[Way]) -> Option<Choice> {
        self.trials = if self.depth == 0 { 0 } else { self.trials + ways.len() };
        if self.depth >= MAX_DEPTH || self.trials > MAX_TRIALS {
            return None;
        }
        let choices = ways.iter().enumerate().filter_map(|(index, way)| self.trial(index, way));
        choices.min_by(|a, b| (a.seconds - ways[a.way].saves).total_cmp(&(b.seconds - ways[b.way].saves)))
    }

    fn trial(&mut self, index: usize, way: &Way) -> Option<Choice> {
        let (values, nodes, layers) = (self.graph.values.len(), self.graph.nodes.len(), self.layers.clone());
        let before = (self.is_trial, self.seconds, self.depth);
        (self.is_trial, self.seconds, self.depth) = (true, 0.0, self.depth + 1);
        let made = (way.build)(self);
        let choice = made.map(|y| Choice { way: index, seconds: self.seconds, result: self.graph[y].ty.clone() });
        ((self.is_trial, self.seconds, self.depth), self.layers) = (before, layers);
        self.graph.values.truncate(values);
        self.graph.nodes.truncate(nodes);
        self.shared.retain(|_, value| value.0 < values);
        choice
    }

    pub fn take(&mut self, ways: &[Way], choice: Choice) -> Made {
        if self.is_trial {
            self.seconds += choice.seconds;
            return Some(self.graph.add_value("", choice.result));
        }
        let way = &ways[choice.way];
        if !way.what.is_empty() && !self.steps.contains(&way.what) {
            self.steps.push(way.what);
        }
        (way.build)(self)
    }

    /// Leaves out of the user's description the details of how a step is done.
    pub fn quietly(&mut self, build: impl FnOnce(&mut Self) -> Made) -> Made {
        let steps = self.steps.len();
        let made = build(self);
        self.steps.truncate(steps);
        made
    }

    /// Builds a tensor once, for all the rewrites that want it.
    pub fn share(&mut self, key: Shared, build: impl FnOnce(&mut Self) -> Made) -> Made {
        if let Some(&y) = self.shared.get(&key) {
            return Some(y);
        }
        let y = build(self)?;
        self.shared.insert(key, y);
        Some(y)
    }

    /// Builds nodes that belong to other source layers than the one being rewritten.
    pub fn on_behalf_of(&mut self, layers: &[LayerId], build: impl FnOnce(&mut Self) -> Made) -> Made {
        let own = std::mem::replace(&mut self.layers, layers.into());
        let made = build(self);
        self.layers = own;
        made
    }

    pub fn constant(&mut self, shape: &[usize], element: impl FnMut(usize) -> f32) -> Made {
        let data = Tensor::new(shape, (0..shape.iter().product()).map(element).collect()).ok()?;
        Some(self.graph.add_constant(self.name("constant"), data))
    }

    pub fn binary(&mut self, op: Binary, a: ValueId, b: ValueId) -> Made {
        self.op(Op::Binary(op), &[a, b])
    }

    pub fn with_number(&mut self, op: Binary, x: ValueId, number: f32) -> Made {
        let number = self.constant(&[1, 1, 1, 1], |_| number)?;
        self.binary(op, x, number)
    }

    /// `x * factor + shift`
    pub fn affine(&mut self, x: ValueId, factor: f32, shift: f32) -> Made {
        let x = if factor == 1.0 { x } else { half::multiply(self, x, &[1; 4], &[factor])? };
        if shift == 0.0 { Some(x) } else { self.with_number(Binary::Add, x, shift) }
    }

    /// Combines `x` with a constant that depends on the row and the column. The DLA needs it for every channel.
    pub fn with_map(&mut self, op: Binary, x: ValueId, element: impl Fn(usize, usize) -> f32) -> Made {
        let [_, channels, height, width] = self.picture(x);
        let map = self.constant(&[1, channels, height, width], |i| element(i / width % height, i % width))?;
        self.binary(op, x, map)
    }

    pub fn sum(&mut self, terms: Vec<ValueId>) -> Made {
        terms[1.min(terms.len())..].iter().try_fold(*terms.first()?, |sum, &term| self.binary(Binary::Add, sum, term))
    }

    /// Along the channels.
    pub fn concat(&mut self, parts: Vec<ValueId>) -> Made {
        if let [only] = parts[..] { Some(only) } else { self.place(Op::Concat { axis: 1 }, &parts) }
    }

    /// Gives a picture the shape of one of the original's values.
    pub fn restore(&mut self, y: ValueId, like: ValueId) -> Made {
        let shape = self.graph.shape(like).to_vec();
        if self.graph.shape(y) == shape { Some(y) } else { self.force(Op::Reshape { shape }, &[y]) }
    }

    fn name(&self, role: &str) -> String {
        match self.layers.first() {
            Some(layer) => format!("{}/{role}", self.graph.source.layers[layer.0].name),
            None => role.into(),
        }
    }
}

/// Whether the DLA takes a node as it is written to ONNX, where some averages need a Pad and dense layers reshapes.
pub fn accepts(graph: &Graph, node: &Node, cx: &Context) -> bool {
    let needs_other_layers = match node.op {
        Op::Pool(window) if window.kind == PoolKind::AverageWithPadding => {
            pool::with_overhang(window, graph.shape(node.inputs[0]), graph.shape(node.output)) != window.window
        }
        Op::MatMul { .. } => true,
        _ => false,
    };
    !needs_other_layers && cx.accepts(&Layer::of_node(graph, node))
}

/// Cuts `0..total` into as few even ranges as have at most `most` items, each a multiple of `unit` where that can be.
pub fn ranges(total: usize, most: usize, unit: usize) -> Vec<Range<usize>> {
    let unit = if most >= unit { unit } else { 1 };
    let size = total.div_ceil(total.div_ceil(most / unit * unit)).next_multiple_of(unit);
    (0..total).step_by(size).map(|start| start..total.min(start + size)).collect()
}

/// Those above 1, in rising order.
pub fn divisors(number: usize) -> impl DoubleEndedIterator<Item = usize> {
    (2..=number).filter(move |&divisor| number.is_multiple_of(divisor))
}

/// Whether no prime factor is above `most`.
pub fn is_product_of_steps(number: usize, most: usize) -> bool {
    number <= most || divisors(number).next().is_some_and(|it| it <= most && is_product_of_steps(number / it, most))
}
