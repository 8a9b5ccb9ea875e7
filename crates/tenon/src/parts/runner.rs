//! Runs the parts of an engine one after another.

use std::time::Duration;

use tenon_dla::engine::{Session, Values};
use tenon_ir::{Result, Tensor};

use super::{Part, run_host};
use crate::{Context, Engine};

enum Stage {
    Dla(Box<Session>),
    Host(Engine, Context),
}

/// The memory of each part, for one variant.
pub(crate) struct PartsRunner {
    engine: Engine,
    variant: usize,
    stages: Vec<Stage>,
}

impl PartsRunner {
    /// `None` unless the engine is for a DLA.
    pub fn new(engine: &Engine, variant: usize) -> Result<Option<Self>> {
        let Some(chain) = engine.chains().get(variant) else { return Ok(None) };
        let stage = |part: &Part| match part {
            Part::Dla { loadable, .. } => Ok(Stage::Dla(loadable.session(chain.info.exact, engine.threads()).into())),
            Part::Host { engine, .. } => Ok(Stage::Host(engine.clone(), engine.context()?)),
        };
        let stages = chain.parts.iter().map(stage).collect::<Result<_>>()?;
        Ok(Some(Self { engine: engine.clone(), variant, stages }))
    }

    /// Returns every tensor that passes between the parts.
    pub fn trace(&mut self, inputs: Vec<Tensor>) -> Result<Values> {
        let graph = &self.engine.chains()[self.variant].graph;
        let mut values: Values = graph.inputs.iter().copied().zip(inputs).collect();
        for stage in &mut self.stages {
            values.extend(match stage {
                Stage::Dla(session) => session.run(&values)?,
                Stage::Host(engine, context) => run_host(engine, context, &values)?,
            });
        }
        Ok(values)
    }

    /// Returns every output of the graph, counts and checks included.
    pub fn run(&mut self, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let (values, graph) = (self.trace(inputs)?, &self.engine.chains()[self.variant].graph);
        let output = |value| graph.constant(value).unwrap_or_else(|| &values[&value]).clone();
        Ok(graph.outputs.iter().map(|it| output(it.value)).collect())
    }

    /// Of each step, on the inputs of the last run.
    pub fn profile(&mut self) -> Result<Vec<Duration>> {
        let profile = |stage: &mut Stage| match stage {
            Stage::Dla(session) => session.profile(),
            Stage::Host(_, context) => context.profile(),
        };
        Ok(self.stages.iter_mut().map(profile).collect::<Result<Vec<_>>>()?.concat())
    }
}
