//! An engine that is partly on a DLA: a chain of loadables, and of engines for the layers between them.

mod network;
mod options;
mod plan;
mod query;
mod runner;
mod standalone;

use std::sync::Arc;

use tenon_dla::engine::{Compiler, Loadable, Tester, Values};
use tenon_ir::{Graph, Result, ValueId};
use tenon_runtime::engine_file::Durable;
use tenon_runtime::self_test::SelfTest;
use tenon_runtime::{Device, Progress, Report};

pub(crate) use options::{DlaOptions, check_core};
pub use query::Support;
pub(crate) use runner::PartsRunner;

use crate::info::DlaInfo;
use crate::{Builder, Context, Engine};

/// One variant of an engine.
pub(crate) struct Chain {
    /// After the passes, which may have made an output a constant.
    graph: Graph,
    /// In running order.
    parts: Vec<Part>,
    pub info: DlaInfo,
}

enum Part {
    Dla {
        graph: Box<Graph>,
        loadable: Loadable,
        compiler: Arc<Compiler>,
    },
    /// `is_free` if it only reshapes and converts.
    Host {
        engine: Engine,
        is_free: bool,
    },
}

impl Chain {
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub fn self_test(&self, durable: &Durable, variant: usize, threads: usize, report: Report<'_>) -> Result<SelfTest> {
        let (Some(settings), original) = (&durable.dla, &durable.variants[variant].graph) else {
            return Ok(SelfTest::default());
        };
        let compute = |graph: &Graph, inputs: &Values, is_checked: bool| {
            let engine =
                Builder::new().threads(threads).host_engine(graph.clone(), Device::Cpu, None, &Default::default())?;
            if is_checked {
                engine.self_test()?;
            }
            run_host(&engine, &mut engine.context()?, inputs)
        };
        let mut passed = SelfTest::default();
        for (done, part) in self.parts.iter().enumerate() {
            report(Progress::new("testing against the reference", done, self.parts.len()));
            passed.add(match part {
                Part::Host { engine, .. } => engine.self_test()?,
                Part::Dla { graph, loadable, compiler } => {
                    let tester = Tester {
                        original,
                        compiler,
                        seed: durable.self_test.seed,
                        threads,
                        exact: settings.exact,
                        compute: &compute,
                        compile: &|piece| Loadable::compile(piece, compiler),
                    };
                    tester.test(graph, loadable)?
                }
            });
        }
        Ok(passed)
    }
}

/// The engine of a part has the whole network's value numbers.
fn run_host(engine: &Engine, context: &mut Context, values: &Values) -> Result<Values> {
    let graph = engine.original(0);
    let inputs: Vec<_> = graph.inputs.iter().map(|id: &ValueId| values[id].clone()).collect();
    Ok(graph.outputs.iter().map(|output| output.value).zip(context.infer(&inputs)?).collect())
}
