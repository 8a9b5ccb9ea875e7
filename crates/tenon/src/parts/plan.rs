//! From the durable part of a DLA engine to its chains.

use std::sync::Arc;

use tenon_dla::engine::{Explanation, Loadable, Placed, Run, Site};
use tenon_ir::{Graph, Result};
use tenon_runtime::dla::{Layout, Settings, Summary};
use tenon_runtime::engine_file::{Disposable, Durable};
use tenon_runtime::{Device, Progress, StepInfo, Variant};

use super::{Chain, Part};
use crate::engine::Planned;
use crate::info::DlaInfo;
use crate::{Builder, Engine};

impl Builder {
    /// Compiles only the loadables and kernels that `stored` lacks.
    pub(crate) fn plan_parts(
        &self,
        durable: &Durable,
        settings: &Settings,
        gpu_arch: Option<&str>,
        stored: &Disposable,
    ) -> Result<(Planned, Disposable)> {
        let (mut planned, mut layout) = (Planned::default(), Layout::default());
        let mut disposable = Disposable { target: settings.target.to_string(), ..Disposable::of_this_release() };
        let reusable = stored.dla.as_ref().filter(|_| stored.release == disposable.release);
        for Variant { graph: original, .. } in &durable.variants {
            let placed = Placed::new(original, durable, settings)?;
            let explanation = placed.explain()?;
            let part = |(done, run): (usize, &Run)| {
                self.report(Progress::new("compiling for the DLA", done, placed.runs.len()));
                let graph = run.graph(&placed.graph);
                let (graph, device) = match run.site {
                    Site::Dla(precision) => {
                        let compiler = Arc::clone(placed.compiler(precision));
                        let reused = reusable.and_then(|layout| Loadable::reuse(&graph, &compiler, &layout.compiled));
                        let loadable = reused.map_or_else(|| Loadable::compile(&graph, &compiler), Ok)?;
                        return Ok(Part::Dla { graph: graph.into(), loadable, compiler });
                    }
                    Site::Emulated(precision) => (placed.compiler(precision).with_roundings(&graph)?, Device::Cpu),
                    Site::Host(device) => (graph, device),
                };
                Ok(Part::Host {
                    engine: self.host_engine(graph, device, gpu_arch, stored)?,
                    is_free: placed.is_free(run),
                })
            };
            let parts: Vec<_> = placed.runs.iter().enumerate().map(part).collect::<Result<_>>()?;

            let compiled = parts.iter().filter_map(Part::loadable).map(|(_, loadable)| loadable.stored());
            layout.compiled.extend(compiled.clone().cloned());
            add_new(&mut planned.notices, explanation.notices.iter().chain(compiled.flat_map(|it| &it.notices)));
            add_new(&mut planned.warnings, &explanation.warnings);
            store_hosts(&parts, &mut disposable, &mut layout);
            disposable.steps.push(parts.iter().flat_map(Part::steps).cloned().collect());
            let summary = summarise(&parts, explanation);
            if planned.chains.is_empty() {
                layout.summary = summary.clone();
            }
            planned.chains.push(Chain { graph: placed.graph, parts, info: DlaInfo::new(settings, summary) });
        }
        Ok((planned, Disposable { dla: Some(layout), ..disposable }))
    }

    /// In FP32, and not tested.
    pub(super) fn host_engine(
        &self,
        graph: Graph,
        device: Device,
        gpu_arch: Option<&str>,
        stored: &Disposable,
    ) -> Result<Engine> {
        let durable = Durable { variants: vec![Variant::new(graph)], device, ..Durable::default() };
        let (planned, disposable) = self.plan(&durable, gpu_arch, stored)?;
        Ok(Engine::new(durable, disposable, planned, Vec::new(), self.thread_count()))
    }
}

impl Part {
    pub(super) fn loadable(&self) -> Option<(&Graph, &Loadable)> {
        if let Self::Dla { graph, loadable, .. } = self { Some((graph, loadable)) } else { None }
    }

    fn steps(&self) -> &[StepInfo] {
        match self {
            Self::Dla { loadable, .. } => loadable.steps(),
            Self::Host { engine, .. } => engine.steps(0),
        }
    }
}

fn add_new<'a, T: Clone + PartialEq + 'a>(known: &mut Vec<T>, more: impl IntoIterator<Item = &'a T>) {
    for item in more {
        if !known.contains(item) {
            known.push(item.clone());
        }
    }
}

/// Adds the kernels and the memory of one variant's parts.
fn store_hosts(parts: &[Part], disposable: &mut Disposable, layout: &mut Layout) {
    let mut memory = 0;
    for part in parts {
        match part {
            Part::Dla { loadable, .. } => memory += loadable.memory_bytes(),
            Part::Host { engine, .. } => {
                memory += engine.info().arena_bytes;
                add_new(&mut disposable.kernels, engine.kernels());
                if layout.host_target.is_none() || engine.info().device == Device::Cuda {
                    layout.host_target = Some(engine.info().target.clone());
                }
            }
        }
    }
    disposable.arena_bytes = disposable.arena_bytes.max(memory);
}

fn summarise(parts: &[Part], Explanation { mut layers, estimated_ms, .. }: Explanation) -> Summary {
    let loadables = parts.iter().filter_map(Part::loadable);
    let estimated_ms = estimated_ms.unwrap_or_else(|| {
        let steps = loadables.clone().flat_map(|(_, loadable)| loadable.steps().iter().zip(loadable.estimate()));
        steps.fold(0.0, |total, (step, time)| {
            let ms = time.as_secs_f64() * 1e3;
            if let Some(layer) = layers.iter_mut().find(|layer| layer.name == step.layers[0]) {
                *layer.estimated_ms.get_or_insert(0.0) += ms;
            }
            total + ms
        })
    });
    Summary { layers, loadables: loadables.map(|(graph, loadable)| loadable.info(graph)).collect(), estimated_ms }
}
