//! Imports a model at each shape and batch size that was asked for.

use std::collections::BTreeSet;

use tenon_formats::{DeclaredTensor, ImportOptions};
use tenon_ir::{Error, Graph, Result};
use tenon_runtime::{ConstantPool, MAX_BATCH, Padding, Variant};

use crate::Port;
use crate::origin::{Origin, in_file};

/// Each has a plan, and on a GPU kernels, of its own.
const MAX_VARIANTS: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Batches {
    pub min: usize,
    pub opt: usize,
    pub max: usize,
}

/// Never empty. The first is for the first shapes given, at the usual batch size.
pub(crate) fn import(origin: &Origin<'_>, options: &ImportOptions, batches: Option<Batches>) -> Result<Vec<Variant>> {
    if batches.is_none() && options.shapes.len() <= 1 {
        return Ok(vec![Variant::new(origin.import(options)?)]);
    }
    let declared = origin.declared_inputs()?;
    let mut importer = Importer { origin, declared: &declared, pool: ConstantPool::default(), variants: Vec::new() };
    let import_set = |set: &ImportOptions| match batches {
        Some(batches) => importer.add_batches(set, batches),
        None => importer.read(set).and_then(|graph| importer.add(Variant::new(graph))),
    };
    let imported = options.shape_sets(&declared).and_then(|sets| sets.iter().try_for_each(import_set));
    imported.map_err(|error| in_file(error, origin.path()))?;
    Ok(importer.variants)
}

struct Importer<'a> {
    origin: &'a Origin<'a>,
    declared: &'a [DeclaredTensor],
    pool: ConstantPool,
    variants: Vec<Variant>,
}

impl Importer<'_> {
    fn read(&mut self, options: &ImportOptions) -> Result<Graph> {
        let mut graph = self.origin.import(options)?;
        self.pool.share(&mut graph);
        Ok(graph)
    }

    fn add(&mut self, variant: Variant) -> Result<()> {
        let signature = |graph: &Graph| {
            [Port::inputs(graph), Port::outputs(graph)]
                .map(|ports| ports.into_iter().map(|port| (port.name, port.dtype)).collect::<Vec<_>>())
        };
        if self.variants.first().is_some_and(|first| signature(&first.graph) != signature(&variant.graph)) {
            return Err(Error::input("input.shape", "the model has other inputs or outputs at one of the shapes")
                .help("build an engine for each shape"));
        }
        if self.variants.iter().all(|known| Port::inputs(&known.graph) != Port::inputs(&variant.graph)) {
            self.variants.push(variant);
        }
        if self.variants.len() > MAX_VARIANTS { Err(too_many("the shapes and batch sizes")) } else { Ok(()) }
    }

    /// The ends of the range, the usual size and the powers of two get plans, and serve the sizes below them if they can.
    fn add_batches(&mut self, set: &ImportOptions, Batches { min, opt, max }: Batches) -> Result<()> {
        if !(1 <= min && min <= opt && opt <= max && max <= MAX_BATCH) {
            return Err(Error::input(
                "option",
                format!("the batch sizes {min}, {opt} and {max} are out of order or range"),
            )
            .help(format!("give the smallest, the usual and the largest, from 1 to {MAX_BATCH}")));
        }
        let powers = (0..=max.ilog2()).map(|exponent| 1 << exponent).filter(|&size| size > min);
        let planned: BTreeSet<usize> = powers.chain([min, opt, max]).collect();
        let at = |this: &mut Self, batch| this.read(&set.with_batch(this.declared, batch));
        for batch in [opt].into_iter().chain(planned.iter().copied().filter(|&size| size != opt)) {
            let smallest = planned.range(..batch).next_back().map_or(batch, |below| below + 1);
            let mut variant = Variant::new(at(self, batch)?);
            if smallest < batch {
                variant.padding = padding(&at(self, smallest)?, &variant.graph, smallest, batch);
            }
            let unserved = if variant.padding.is_some() { batch..batch } else { smallest..batch };
            if !unserved.is_empty() && max - min >= MAX_VARIANTS {
                return Err(too_many("this network's samples cannot be shown to be independent, so its batch sizes"));
            }
            self.add(variant)?;
            for size in unserved {
                at(self, size).and_then(|graph| self.add(Variant::new(graph)))?;
            }
        }
        Ok(())
    }
}

fn padding(small: &Graph, large: &Graph, smallest: usize, batch: usize) -> Option<Padding> {
    let batched = |ports: fn(&Graph) -> Vec<Port>| {
        let in_proportion = |(part, whole): (&Port, &Port)| match part.shape == whole.shape {
            true => Some(false),
            false => (part.shape.first()? * batch == whole.shape.first()? * smallest).then_some(true),
        };
        ports(small).iter().zip(&ports(large)).map(in_proportion).collect::<Option<Vec<_>>>()
    };
    let padding = Padding { smallest, batch, inputs: batched(Port::inputs)?, results: batched(Port::outputs)? };
    (padding.suits(large) && tenon_opt::can_pad(small, large)).then_some(padding)
}

fn too_many(subject: &str) -> Error {
    Error::input("limit.shapes", format!("{subject} need more than {MAX_VARIANTS} plans"))
        .help("ask for fewer shapes or a narrower range, or build several engines")
}
