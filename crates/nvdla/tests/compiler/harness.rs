//! Runs a graph on every configuration, and judges the results.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

use half::f16;
use tenon_ir::{DType, Graph, Op, Result, Tensor, text};
use tenon_loadable::{Config, DlaTask, Engine, Loadable};
use tenon_nvdla::{Compiled, Compiler, Options};
use tenon_nvdla_sim::{Settings, Simulator};

pub type Scales = BTreeMap<String, f32>;

/// Each configuration, and whether it is used in INT8.
pub const TARGETS: [(Config, bool); 4] =
    [(Config::Full, false), (Config::Full, true), (Config::Large, true), (Config::Small, true)];

pub fn compile(graph: &Graph, config: Config, scales: Option<Scales>) -> Result<Compiled> {
    let compiler = Compiler::new(graph, &Options { config, scales })?;
    compiler.compile(compiler.graph())
}

pub fn decode(compiled: &Compiled) -> DlaTask {
    let loadable = Loadable::read(&compiled.loadable).unwrap();
    DlaTask::decode(&loadable, &loadable.tasks[0]).unwrap()
}

pub fn count(compiled: &Compiled, engine: Engine) -> usize {
    decode(compiled).operations.iter().filter(|operation| operation.node.op_type == engine).count()
}

/// Runs twice, so that the second run finds the first one's data in memory.
///
/// If `TENON_TEST_SAVE` names a folder, the loadable and its raw buffers go there, to be tried on hardware.
pub fn simulate(name: &str, compiled: &Compiled, config: Config, inputs: &[Tensor]) -> Result<Vec<Vec<f32>>> {
    let folder = env::var_os("TENON_TEST_SAVE");
    let simulator = Simulator::new(&compiled.loadable, config)?;
    let is_integer = simulator.outputs()[0].strides[0] == 1;
    let save = |ending: &str, bytes: &[u8]| {
        let file = format!("{name}.{config}.{}.{ending}", if is_integer { "int8" } else { "fp16" });
        folder.iter().for_each(|folder| fs::write(Path::new(folder).join(&file), bytes).unwrap());
    };
    save("nvdla", &compiled.loadable);
    let mut machine = simulator.machine(Settings { exact: folder.is_some(), threads: 1 });
    for sign in [-1.0, 1.0] {
        for (index, (port, input)) in simulator.inputs().iter().zip(inputs).enumerate() {
            let steps: Vec<_> = input.to_f32().iter().map(|real| sign * real / compiled.inputs[index].step).collect();
            let plain: Vec<_> = match is_integer {
                true => steps.iter().map(|steps| steps.round() as i8 as u8).collect(),
                false => steps.iter().flat_map(|&steps| f16::from_f32(steps).to_le_bytes()).collect(),
            };
            port.pack(&plain, machine.input_mut(index));
            save(&format!("in{index}.bin"), machine.input_mut(index));
        }
        machine.run()?;
    }
    let read = |(index, port): (usize, &tenon_nvdla_sim::Port)| {
        let (mut plain, step) = (vec![0; port.plain_size()], compiled.outputs[index].step);
        port.unpack(machine.output(index), &mut plain);
        save(&format!("out{index}.bin"), machine.output(index));
        match is_integer {
            true => plain.iter().map(|&byte| f32::from(byte as i8) * step).collect(),
            false => plain.as_chunks().0.iter().map(|&bytes| f16::from_le_bytes(bytes).to_f32() * step).collect(),
        }
    };
    Ok(simulator.outputs().iter().enumerate().map(read).collect())
}

pub fn largest(numbers: &[f32]) -> f32 {
    numbers.iter().fold(0.0, |largest, number| number.abs().max(largest))
}

fn norm(numbers: impl Iterator<Item = f32>) -> f32 {
    numbers.map(|number| f64::from(number).powi(2)).sum::<f64>().sqrt() as f32
}

pub fn distance(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    norm(a.iter().zip(b).map(|(a, b)| a - b))
}

pub fn length(numbers: &[f32]) -> f32 {
    norm(numbers.iter().copied())
}

/// Every value of the graph. Whatever the DLA would store passes through `disturb`.
fn evaluate(graph: &Graph, inputs: &[Tensor], disturb: &mut dyn FnMut(Tensor) -> Tensor) -> Vec<Option<Tensor>> {
    let mut values: Vec<_> = graph.values.iter().map(|value| value.constant.clone()).collect();
    graph.inputs.iter().zip(inputs).for_each(|(id, input)| values[id.0] = Some(disturb(input.clone())));
    for node in &graph.nodes {
        let mut operands: Vec<_> = node.inputs.iter().map(|id| values[id.0].clone().unwrap()).collect();
        for (position, operand) in operands.iter_mut().enumerate() {
            let is_picture =
                matches!(node.op, Op::Binary(_) | Op::Concat { .. }) && graph.constant(node.inputs[position]).is_some();
            if is_picture || (node.is_weighted() && position == 1) {
                *operand = disturb(operand.clone());
            }
        }
        let result = tenon_reference::evaluate(node, &operands.iter().collect::<Vec<_>>(), &graph[node.output].ty);
        values[node.output.0] = Some(disturb(result.unwrap()));
    }
    values
}

fn step(tensor: &Tensor) -> f32 {
    largest(&tensor.to_f32()).max(1e-6) / 127.0
}

/// FP16 must be within 1% of the reference. What INT8 may be off by depends on the network, so it is measured: on the
/// reference, with every tensor moved by up to half its step. The compiler may be three times as far off, and a step more.
pub fn check(name: &str, graph: &Graph) -> std::result::Result<[Compiled; 4], String> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut seeded = |shape: &[usize]| {
        Tensor::new(shape, (0..shape.iter().product()).map(|_| random.f32() * 4.0 - 1.5).collect::<Vec<f32>>()).unwrap()
    };
    let inputs: Vec<_> = graph.inputs.iter().map(|&id| seeded(graph.shape(id))).collect();
    let exact = evaluate(graph, &inputs, &mut |tensor| tensor);
    let named =
        graph.values.iter().zip(&exact).filter(|(value, _)| value.constant.is_none() && value.ty.dtype == DType::F32);
    let scales: Scales = named.filter_map(|(value, exact)| Some((value.name.clone(), step(exact.as_ref()?)))).collect();
    let mut dither = |tensor: Tensor| {
        let step = step(&tensor);
        Tensor::new(tensor.shape(), tensor.to_f32().iter().map(|x| x + (random.f32() - 0.5) * step).collect()).unwrap()
    };
    // One trial says little about a small output.
    let is_small = graph.outputs.iter().any(|output| graph[output.value].ty.elements() < 50);
    let trials: Vec<_> = (0..if is_small { 4 } else { 1 }).map(|_| evaluate(graph, &inputs, &mut dither)).collect();
    let run = |(config, is_integer): (Config, bool)| {
        let compiled = compile(graph, config, is_integer.then(|| scales.clone())).map_err(|error| error.to_string())?;
        let results = simulate(name, &compiled, config, &inputs).map_err(|error| error.to_string())?;
        for ((output, actual), binding) in graph.outputs.iter().zip(results).zip(&compiled.outputs) {
            let numbers = |all: &[Option<Tensor>]| all[output.value.0].as_ref().unwrap().to_f32().into_owned();
            let exact = numbers(&exact);
            let noise = trials.iter().map(|trial| distance(&numbers(trial), &exact)).fold(0.0, f32::max);
            let allowed = match is_integer {
                true => 3.0 * noise + binding.step * (exact.len() as f32).sqrt(),
                // Where terms cancel, no arithmetic is within 1% of the rest. FP16 has three more bits than INT8.
                false => (1e-2 * length(&exact)).max(noise / 4.0),
            };
            let error = distance(&actual, &exact);
            if error.is_nan() || error > allowed {
                return Err(format!(
                    "`{}` is off by {error}, where {allowed} is allowed, of {}",
                    output.name,
                    length(&exact)
                ));
            }
        }
        Ok(compiled)
    };
    let describe = |target, cause| format!("{name} on {target:?}: {cause}\n{}", text::print(graph, 1));
    let all = TARGETS.into_iter().map(|target| run(target).map_err(|cause| describe(target, cause)));
    Ok(all.collect::<std::result::Result<Vec<_>, _>>()?.try_into().unwrap())
}
