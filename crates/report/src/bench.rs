//! The page of a benchmark: latency, and where the time goes.

use serde::Deserialize;
use tenon::nvdla::{Estimate, Listing};
use tenon::{Context, Device, Engine, StepInfo};
use tenon_ir::count;

use crate::Page;
use crate::check::{device_class, hardware_figure, place_compiled};
use crate::parts::{Basis, Cell, Figure, Table, Tone, Verdict};
use crate::view::{Class, Node, View};
use crate::words::{self, milliseconds, significant};

const SLOWEST_SHOWN: usize = 10;
const SIMULATED: &str = "What the simulator took on the host. It says nothing of the hardware's speed.";

/// What was measured, under its names in the JSON of `tenon bench`.
#[derive(Debug, Deserialize)]
pub struct Timings {
    pub runs: usize,
    pub median_ms: f64,
    pub compute_ms: f64,
    pub min_ms: f64,
    pub p90_ms: f64,
    pub p99_ms: f64,
    pub max_ms: f64,
    /// A loadable has none.
    pub images_per_second: Option<f64>,
    /// One for each step.
    pub profile: Vec<StepTime>,
}

#[derive(Debug, Deserialize)]
pub struct StepTime {
    pub ms: f64,
}

/// `context` is the one that was timed.
pub fn bench(engine: &Engine, context: &Context, timings: &Timings) -> Page {
    let (info, shapes) = (engine.info(), context.shapes());
    let mut view = View::new(engine.written_layers(shapes), shapes.outputs.iter().map(|port| &port.name));
    let steps: Vec<_> = context.steps().iter().zip(timings.profile.iter().map(|step| step.ms)).collect();
    let mut page = Page { command: "bench", setting: setting(engine), ..Page::default() };
    let (basis, caption) = match context.dla() {
        Some(dla) => {
            page.charts.push(place_compiled(&mut view, dla));
            page.issues = view.issues().collect();
            page.verdict = simulated_verdict(dla.estimated_ms, timings);
            page.figures = vec![hardware_figure(dla), simulation_figure(timings)];
            (Basis::Simulated, SIMULATED)
        }
        None => {
            // A layer with no step of its own was folded away, or only changes a view. The reference has no steps.
            let running = match steps.is_empty() {
                true => Vec::from_iter(view.layers.iter().copied().filter(|&at| view.nodes[at].is_drawn)),
                false => steps.iter().flat_map(|(step, _)| view.find_all(&step.layers)).collect(),
            };
            for at in running {
                if view.nodes[at].class != Class::Port {
                    view.nodes[at].class = device_class(info.device);
                }
            }
            (page.verdict, page.figures) = (measured_verdict(timings), measured_figures(timings));
            (Basis::Measured, "Each step timed by itself. Layers that are fused count with the first of them.")
        }
    };
    let times = steps.iter().map(|&(step, ms)| (&**step.layers.first().unwrap_or(&step.kernel), ms));
    page.charts.push(view.time(times, basis, caption));
    steps.iter().for_each(|(step, _)| add_kernel(&mut view, step));
    page.tables.push(slowest_table(&view, steps, basis));
    let scales = info.placeholder_scales.then(|| "the INT8 scales are placeholders, for timing only".into());
    Page { views: vec![view], ..page }.notices(engine.warnings().iter().cloned().chain(scales))
}

/// A bare loadable names no layers, so its operations are listed and not drawn.
pub fn bench_loadable(listing: &Listing, estimate: &Estimate, timings: &Timings) -> Page {
    let mut view = View::default();
    let names = Vec::from_iter(listing.operations.iter().map(|it| format!("{}.{} {}", it.task, it.index, it.engine)));
    for (name, operation) in names.iter().zip(&listing.operations) {
        let class = if operation.engine == "CPU" { Class::Cpu } else { Class::Dla };
        let shape = operation.output.map(|shape| tenon_ir::format_shape(&shape.map(usize::from))).unwrap_or_default();
        let facts = vec![("Settings", operation.summary.clone())];
        view.add_layer(Node {
            name: name.clone(),
            op: operation.engine.into(),
            shape,
            class,
            facts,
            ..Node::default()
        });
    }
    let names = || names.iter().map(String::as_str);
    let hardware_ms = || estimate.times.iter().map(|time| time.as_secs_f64() * 1e3);
    let (total, clock) = (hardware_ms().sum(), format!("a best case, at {} MHz", estimate.clock_hz / 1e6));
    let latency = Figure::new("Latency", milliseconds(total, Basis::Estimated), clock).basis(Basis::Estimated);
    Page {
        command: "bench",
        setting: vec!["NVDLA loadable".into()],
        verdict: simulated_verdict(total, timings),
        figures: vec![latency, simulation_figure(timings)],
        charts: vec![
            view.time(names().zip(hardware_ms()), Basis::Estimated, "On the hardware, from the descriptors."),
            view.time(names().zip(timings.profile.iter().map(|step| step.ms)), Basis::Simulated, SIMULATED),
        ],
        views: vec![view],
        ..Page::default()
    }
}

fn setting(engine: &Engine) -> Vec<String> {
    let info = engine.info();
    let threads = (info.device == Device::Cpu).then(|| count(engine.threads(), "thread"));
    let mut setting = vec![info.device.to_string(), info.target.clone(), info.precision.to_string()];
    setting.dedup();
    setting.into_iter().filter(|word| !word.is_empty()).chain(threads).collect()
}

fn measured_verdict(timings: &Timings) -> Verdict {
    let title = format!("{} a run", milliseconds(timings.median_ms, Basis::Measured));
    let detail = format!("The median of {}, from host to host.", count(timings.runs, "run"));
    Verdict::new(Tone::Neutral, title, detail, "Measured on the machine that made this report.")
}

fn simulated_verdict(hardware_ms: f64, timings: &Timings) -> Verdict {
    let title = format!("An estimated {} a run", milliseconds(hardware_ms, Basis::Estimated));
    let detail = format!("The DLA was simulated, in {}.", count(timings.runs, "run"));
    Verdict::new(Tone::Neutral, title, detail, "The hardware's time is an estimate, not tried on hardware.")
}

fn measured_figures(timings: &Timings) -> Vec<Figure> {
    let [device, min, p90, p99, max] =
        [timings.compute_ms, timings.min_ms, timings.p90_ms, timings.p99_ms, timings.max_ms]
            .map(|time| milliseconds(time, Basis::Measured));
    let rate = timings.images_per_second.map(|rate| Figure::new("Throughput", significant(rate, 3), "images a second"));
    let times = [
        Figure::new("On the device", device, "the median, without copies"),
        Figure::new("90th percentile", p90, format!("the fastest run took {min}")),
        Figure::new("99th percentile", p99, format!("the slowest run took {max}")),
    ];
    rate.into_iter().chain(times).map(|figure| figure.basis(Basis::Measured)).collect()
}

fn simulation_figure(timings: &Timings) -> Figure {
    let time = milliseconds(timings.median_ms, Basis::Simulated);
    Figure::new("Time to simulate", time, "the median, on the host").basis(Basis::Simulated)
}

fn add_kernel(view: &mut View, step: &StepInfo) {
    for (index, at) in view.find_all(&step.layers).into_iter().enumerate() {
        let cores = if step.tensor_cores { " (tensor cores)" } else { "" };
        view.nodes[at].facts.push(match index {
            0 => ("Kernel", format!("{}{cores}", step.kernel)),
            _ => ("Fused into", step.layers[0].clone()),
        });
    }
}

fn slowest_table(view: &View, mut steps: Vec<(&StepInfo, f64)>, basis: Basis) -> Table {
    let total = steps.iter().map(|(_, ms)| ms).sum();
    steps.sort_by(|a, b| b.1.total_cmp(&a.1));
    let row = |(step, ms): (&StepInfo, f64)| {
        let rate = (step.multiply_adds > 0 && ms > 0.0).then(|| significant(2e-6 * step.multiply_adds as f64 / ms, 3));
        let [time, share, rate] =
            [milliseconds(ms, basis), words::share(ms, total), rate.unwrap_or_default()].map(Cell::Text);
        [view.cell(&step.layers), Cell::Code(step.kernel.clone()), time, share, rate]
    };
    let rows = steps.into_iter().take(SLOWEST_SHOWN).map(row);
    Table::new("Slowest steps", Some(basis), ["Layers", "Kernel", ">Time", ">Share", ">GFLOP/s"], rows)
}
