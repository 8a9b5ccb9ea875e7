//! RNN, GRU and LSTM, unrolled over the sequence. A state is `[1, batch, hidden]`.

use tenon_ir::{Binary, DType, Op, Result, Unary, ValueId};

use super::activations::{AFFINE, SCALED_TANH};
use super::{Builder, Lowering, Node};
use crate::refusals::{invalid, unsupported};

/// Each step is a dozen nodes.
const MAX_STEPS: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::onnx) enum Cell {
    Plain,
    Gru,
    Lstm,
}

type Activation = Box<dyn Fn(&mut Builder, ValueId) -> Result<ValueId>>;

/// One direction of a layer.
struct Pass<'a> {
    hidden: usize,
    activations: &'a [Activation],
    clip: Option<f32>,
    /// GRU's `linear_before_reset`, or LSTM's `input_forget`.
    variant: bool,
    /// `[1, hidden, gates * hidden]`. With three dimensions it is no dense layer, which each step would pack anew.
    recurrence: ValueId,
    recurrence_bias: Option<ValueId>,
    peepholes: Option<ValueId>,
}

pub(super) fn unroll(cell: Cell, node: &mut Node, net: &mut Builder) -> Result<Vec<ValueId>> {
    let choices: [(_, &[bool]); 3] = [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let backwards = node.attrs.take_choice("direction", &choices)?;
    let (gates, usual, variant): (_, &[_], _) = match cell {
        Cell::Plain => (1, &["Tanh"], false),
        Cell::Gru => (3, &["Sigmoid", "Tanh"], node.attrs.take_flag("linear_before_reset", false)?),
        Cell::Lstm => (4, &["Sigmoid", "Tanh", "Tanh"], node.attrs.take_flag("input_forget", false)?),
    };
    let (directions, activations) = (backwards.len(), activations(node, &usual.repeat(backwards.len()))?);
    let (clip, stated) = (node.attrs.take_float("clip")?, node.attrs.take_int("hidden_size")?);
    let batch_first = node.attrs.take_flag("layout", false)?;
    let swap = |net: &mut Builder, x| if batch_first { net.transpose(x, vec![1, 0, 2]) } else { Ok(x) };

    let x = swap(net, node.input(0)?)?;
    let ([steps, batch, features], [.., hidden]) = (net.extents(x)?, net.extents::<3>(node.input(2)?)?);
    if stated.is_some_and(|stated| stated != hidden as i64) {
        return Err(invalid(format!("`hidden_size` is not that of the weights, {hidden}")));
    }
    if !(1..=MAX_STEPS).contains(&steps) {
        return Err(unsupported(format!("the sequence has {steps} steps, and only 1 to {MAX_STEPS} are supported"))
            .help("run it in pieces, and pass the state from one to the next"));
    }
    let width = gates * hidden;
    let weights = net.shaped(node.input(1)?, &[directions, width, features])?;
    let recurrence = net.shaped(node.input(2)?, &[directions, width, hidden])?;
    let biases = node.optional(3)?.map(|biases| net.shaped(biases, &[directions, 2 * width])).transpose()?;
    let lengths = node.optional(4)?.map(|lengths| net.reshape(lengths, vec![batch, 1])).transpose()?;
    if let Some(lengths) = lengths {
        let (above, below) = (net.at_least(lengths, 0)?, net.at_most(lengths, steps)?);
        let inside = net.and(above, below)?;
        net.require(inside, format!("a sequence's length is not between 0 and {steps}"))?;
    }
    let peepholes = if cell == Cell::Lstm { node.optional(7)? } else { None };
    let peepholes = peepholes.map(|peepholes| net.shaped(peepholes, &[directions, 3 * hidden])).transpose()?;
    let mut initial = Vec::new();
    for index in 5..if cell == Cell::Lstm { 7 } else { 6 } {
        let state = match node.optional(index)? {
            Some(given) => swap(net, given)?,
            None => net.filled(0.0, DType::F32, vec![directions, batch, hidden])?,
        };
        initial.push(net.shaped(state, &[directions, batch, hidden])?);
    }

    let (mut sequences, mut finals) = (Vec::new(), vec![Vec::new(); initial.len()]);
    for (direction, &backwards) in backwards.iter().enumerate() {
        let own = |net: &mut Builder, all: Option<ValueId>| all.map(|all| net.pick(all, 0, direction)).transpose();
        let (weights, recurrence) = (net.pick(weights, 0, direction)?, net.part(recurrence, 0, direction, 1)?);
        let biases = own(net, biases)?.map(|biases| net.split(biases, 0, &[width; 2])).transpose()?;
        let pass = Pass {
            hidden,
            activations: &activations[direction * usual.len()..],
            clip,
            variant,
            recurrence: net.transpose(recurrence, vec![0, 2, 1])?,
            recurrence_bias: biases.as_ref().map(|biases| biases[1]),
            peepholes: own(net, peepholes)?,
        };
        // What the inputs contribute does not depend on the state, so all steps share one product.
        let fed = net.emit(Op::MatMul { transpose_b: true }, &[x, weights])?;
        let fed = biases.map_or(Ok(fed), |biases| net.add(fed, biases[0]))?;
        let mut state = initial.iter().map(|&all| net.part(all, 0, direction, 1)).collect::<Result<Vec<_>>>()?;
        let sequence = pass.run(net, cell, fed, &mut state, lengths, backwards)?;
        sequences.push(net.unsqueeze(sequence, &[1])?);
        finals.iter_mut().zip(state).for_each(|(all, last)| all.push(last));
    }
    let sequences = net.concat(&sequences, 1)?;
    let mut results = vec![if batch_first { net.transpose(sequences, vec![2, 0, 1, 3])? } else { sequences }];
    for states in finals {
        let mut joined = net.concat(&states, 0)?;
        // As in ONNX Runtime, an empty sequence gives zeros, and not the state that it was given.
        if let Some(lengths) = lengths {
            let has_run = net.greater(lengths, 0)?;
            joined = net.select(has_run, joined, 0.0)?;
        }
        results.push(swap(net, joined)?);
    }
    Ok(results)
}

/// Each activation that has an alpha or a beta takes the next from the layer's lists.
fn activations(node: &mut Node, usual: &[&str]) -> Result<Vec<Activation>> {
    let names =
        node.attrs.take_texts("activations")?.unwrap_or_else(|| usual.iter().map(|&name| name.into()).collect());
    if names.len() < usual.len() {
        return Err(invalid(format!("{} activations are named, but {} are needed", names.len(), usual.len())));
    }
    let mut list = |name| node.attrs.take_floats(name).map(|values| values.unwrap_or_default().into_iter());
    let mut lists = [list("activation_alpha")?, list("activation_beta")?];
    let activation = |name: &String| -> Result<Activation> {
        let known = super::OPERATORS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        let curve = match (name.to_ascii_lowercase().as_str(), known) {
            ("affine", _) => &AFFINE,
            ("scaledtanh", _) => &SCALED_TANH,
            (_, Some(&(_, Lowering::Bend(curve)))) => curve,
            (_, Some(&(_, Lowering::Map(op)))) => return Ok(Box::new(move |net, x| net.unary(op, x))),
            _ => return Err(unsupported(format!("the activation `{name}` is not supported"))),
        };
        let values = [0, 1].map(|i| curve.parameters.get(i).map_or(0.0, |usual| lists[i].next().unwrap_or(usual.1)));
        Ok(Box::new(move |net, x| (curve.formula)(net, x, values)))
    };
    names.iter().map(activation).collect()
}

impl Pass<'_> {
    /// Returns the hidden state after each step. Past its length, a sequence keeps its state and gives zeros.
    fn run(
        &self,
        net: &mut Builder,
        cell: Cell,
        fed: ValueId,
        state: &mut Vec<ValueId>,
        lengths: Option<ValueId>,
        backwards: bool,
    ) -> Result<ValueId> {
        let steps = net.shape(fed)[0];
        // A GRU multiplies by the last third of the recurrence separately.
        let cuts = if cell == Cell::Gru { vec![2 * self.hidden, self.hidden] } else { vec![net.shape(fed)[2]] };
        let recurrences = net.split(self.recurrence, 2, &cuts)?;
        let biases = self.recurrence_bias.map(|bias| net.split(bias, 0, &cuts)).transpose()?;
        let recur = |net: &mut Builder, hidden: ValueId, cut: usize| {
            let product = net.matmul(hidden, recurrences[cut])?;
            biases.as_ref().map_or(Ok(product), |biases| net.add(product, biases[cut]))
        };
        let mut outputs = vec![fed; steps];
        for step in (0..steps).map(|step| if backwards { steps - 1 - step } else { step }) {
            let fed = net.part(fed, 0, step, 1)?;
            let (fed, recurred) = (net.split(fed, 2, &cuts)?, recur(net, state[0], 0)?);
            let sums = net.add(fed[0], recurred)?;
            let mut next = match cell {
                Cell::Plain => vec![self.activate(net, 0, sums)?],
                Cell::Gru => vec![self.gru(net, sums, fed[1], state[0], |net, hidden| recur(net, hidden, 1))?],
                Cell::Lstm => self.lstm(net, sums, state[1])?,
            };
            outputs[step] = next[0];
            if let Some(lengths) = lengths {
                let is_running = net.greater(lengths, step)?;
                outputs[step] = net.select(is_running, next[0], 0.0)?;
                for (new, &old) in next.iter_mut().zip(state.iter()) {
                    *new = net.select(is_running, *new, old)?;
                }
            }
            *state = next;
        }
        net.concat(&outputs, 0)
    }

    fn activate(&self, net: &mut Builder, which: usize, x: ValueId) -> Result<ValueId> {
        let x = self.clip.map_or(Ok(x), |max| net.unary(Unary::Clip { min: -max, max }, x))?;
        self.activations[which](net, x)
    }

    fn gru(
        &self,
        net: &mut Builder,
        sums: ValueId,
        fed: ValueId,
        hidden: ValueId,
        recur: impl Fn(&mut Builder, ValueId) -> Result<ValueId>,
    ) -> Result<ValueId> {
        let gates = self.activate(net, 0, sums)?;
        let (update, reset) = (net.part(gates, 2, 0, self.hidden)?, net.part(gates, 2, self.hidden, self.hidden)?);
        let recurred = match self.variant {
            true => recur(net, hidden).and_then(|recurred| net.mul(reset, recurred))?,
            false => net.mul(reset, hidden).and_then(|kept| recur(net, kept))?,
        };
        let sum = net.add(fed, recurred)?;
        let candidate = self.activate(net, 1, sum)?;
        let change = net.sub(hidden, candidate)?;
        net.mul_add(update, change, candidate)
    }

    /// Returns the hidden state and the memory. The gates are in the order input, output, forget, cell.
    fn lstm(&self, net: &mut Builder, sums: ValueId, memory: ValueId) -> Result<Vec<ValueId>> {
        let sums = net.split(sums, 2, &[self.hidden; 4])?;
        let gate = |net: &mut Builder, index: usize, memory: ValueId| {
            let peephole = self.peepholes.map(|all| net.part(all, 0, index * self.hidden, self.hidden)).transpose()?;
            let sum = peephole.map_or(Ok(sums[index]), |peephole| net.mul_add(memory, peephole, sums[index]))?;
            self.activate(net, 0, sum)
        };
        let input = gate(net, 0, memory)?;
        let forget = if self.variant { net.mul_add(input, -1.0, 1.0)? } else { gate(net, 2, memory)? };
        let candidate = self.activate(net, 1, sums[3])?;
        let kept = net.mul(forget, memory)?;
        let memory = net.mul_add(input, candidate, kept)?;
        // As in ONNX Runtime, the memory is not clipped.
        let (output, squashed) = (gate(net, 1, memory)?, self.activations[2](net, memory)?);
        Ok(vec![net.binary(Binary::Mul, output, squashed)?, memory])
    }
}
