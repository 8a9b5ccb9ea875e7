//! `--shapes` and its kin, `--batch`, and the choice among an engine's shapes.

use tenon::{Error, LoadOptions, Result, ShapeSet};
use tenon_formats::DeclaredTensor;
use tenon_ir::format_shape;
use tenon_runtime::MAX_BATCH;

use super::flags::{Given, bad_value, clash};
use super::log::Log;

/// In a range where each batch needs a plan of its own.
const MAX_LISTED_BATCHES: usize = 32;

type Named = Vec<(String, Vec<usize>)>;

pub fn parse_shape(flag: &str, text: &str, separator: char) -> Result<Vec<usize>> {
    let extents = text.split(separator).map(|extent| extent.parse().ok().filter(|&extent| extent > 0));
    let extents = if text == "scalar" { Some(Vec::new()) } else { extents.collect() };
    extents
        .ok_or_else(|| bad_value(flag, text, &format!("write positive whole numbers, with `{separator}` between them")))
}

fn read(given: &Given, flag: &'static str) -> Result<Named> {
    let mut named = Named::new();
    for (name, shape) in given.pairs(flag)? {
        named.retain(|(earlier, _)| *earlier != name);
        named.push((name, parse_shape(flag, &shape, 'x')?));
    }
    Ok(named)
}

fn find<'a>(named: &'a Named, input: &str) -> Option<&'a Vec<usize>> {
    named.iter().find(|(name, _)| name == input).map(|(_, shape)| shape)
}

/// What to run.
pub struct Wanted {
    shapes: Named,
    pub batch: Option<usize>,
}

impl Wanted {
    pub fn read(given: &Given) -> Result<Self> {
        let shaping = ["shapes", "minShapes", "optShapes", "maxShapes", "explicitBatch"];
        let first_of = |flags: &[&'static str]| flags.iter().copied().find(|flag| given.has(flag));
        if let (Some(batch), Some(shapes)) = (first_of(&["batch", "maxBatch"]), first_of(&shaping)) {
            return Err(clash(batch, shapes));
        }
        Ok(Self { shapes: read(given, "shapes")?, batch: given.number("batch", 1..=MAX_BATCH)? })
    }

    /// The first of `sets` that suits.
    pub fn choose(&self, sets: &[ShapeSet]) -> Result<ShapeSet> {
        let suits = |set: &&ShapeSet| {
            let has = |(name, shape): &(String, _)| set.inputs.iter().any(|it| it.name == *name && it.shape == *shape);
            self.shapes.iter().all(has) && self.batch.is_none_or(|batch| leading_extent(set) == batch)
        };
        sets.iter().find(suits).cloned().ok_or_else(|| {
            let asked = self.shapes.iter().map(|(name, shape)| format!("{name}:{}", format_shape(shape)));
            let asked: Vec<_> = asked.chain(self.batch.map(|batch| format!("a batch of {batch}"))).collect();
            let inputs = sets[0].inputs.iter().enumerate();
            let held: Vec<_> =
                inputs.map(|(at, port)| format!("{}:{}", port.name, ShapeSet::describe(sets, at))).collect();
            Error::input("input.shape", format!("the engine takes {}, and not {}", held.join(", "), asked.join(", ")))
                .help("run one of its shapes, or build it again for this one")
        })
    }
}

pub fn leading_extent(set: &ShapeSet) -> usize {
    set.inputs.first().and_then(|port| port.shape.first().copied()).unwrap_or(1)
}

/// What to build for: each input's name, and its usual, smallest, largest and present shapes.
#[derive(Default)]
pub struct Profile(Vec<(String, [Vec<usize>; 4])>);

impl Profile {
    pub fn read(given: &Given, wanted: &Wanted) -> Result<Self> {
        let (min, opt, max) = (read(given, "minShapes")?, read(given, "optShapes")?, read(given, "maxShapes")?);
        let mut profile = Self::default();
        for (name, _) in opt.iter().chain(&wanted.shapes).chain(&min).chain(&max) {
            if profile.has(name) {
                continue;
            }
            let refuse = |cause: &str| Error::input("input.shape", format!("for the input `{name}`, {cause}"));
            let run = find(&wanted.shapes, name);
            let [min, opt, max] = match (find(&min, name), find(&opt, name), find(&max, name), run) {
                (Some(min), Some(opt), Some(max), _) => [min, opt, max],
                (None, Some(only), None, _) | (None, None, None, Some(only)) => [only; 3],
                _ => {
                    return Err(refuse("only part of a range is given")
                        .help("give `--minShapes`, `--optShapes` and `--maxShapes` together, or only `--optShapes`"));
                }
            };
            let run = run.unwrap_or(opt);
            let is_below =
                |low: &[usize], high: &[usize]| low.len() == high.len() && low.iter().zip(high).all(|(a, b)| a <= b);
            if let Some(outside) = [opt, run].into_iter().find(|shape| !is_below(min, shape) || !is_below(shape, max)) {
                let [outside, min, max] = [outside, min, max].map(|shape| format_shape(shape));
                return Err(refuse(&format!("{outside} is not between {min} and {max}"))
                    .help("keep `--optShapes` and `--shapes` between `--minShapes` and `--maxShapes`"));
            }
            profile.0.push((name.clone(), [opt, min, max, run].map(Vec::clone)));
        }
        Ok(profile)
    }

    pub fn has(&self, input: &str) -> bool {
        self.0.iter().any(|(name, _)| name == input)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The smallest, usual and largest batch, if the inputs that vary share them and nothing else varies.
    fn batches(&self) -> Option<[usize; 3]> {
        let of_input = |[opt, min, max, _]: &[Vec<usize>; 4]| {
            Some([*min.first()?, *opt.first()?, *max.first()?]).filter(|_| min[1..] == max[1..] && min[0] < max[0])
        };
        let mut varying = self.0.iter().map(|(_, shapes)| shapes).filter(|[_, min, max, _]| min != max).map(of_input);
        let first = varying.next()??;
        varying.all(|own| own == Some(first)).then_some(first)
    }

    /// Whether [`LoadOptions::batch_range`] would change just the inputs that vary.
    fn suits_batch_range(&self, declared: &[DeclaredTensor]) -> bool {
        let is_open = |input: &DeclaredTensor| {
            input.shape.as_ref().is_none_or(|shape| shape.first().is_some_and(|first| first.parse::<usize>().is_err()))
        };
        let is_batched = |name: &str| {
            !declared.iter().any(is_open) || declared.iter().find(|input| input.name == name).is_none_or(is_open)
        };
        self.0.iter().all(|(name, [_, min, max, _])| is_batched(name) == (min != max))
    }

    pub fn apply(&self, options: LoadOptions, declared: &[DeclaredTensor], log: &Log) -> LoadOptions {
        let at = |options: LoadOptions, position: usize| {
            self.0.iter().fold(options, |options, (name, shapes)| options.shape(name.as_str(), &shapes[position]))
        };
        if self.0.iter().all(|(_, [_, min, max, _])| min == max) {
            return at(options, 0);
        }
        let at_batch = |options: LoadOptions, batch: usize| {
            self.0.iter().fold(options, |options, (name, [opt, min, max, _])| {
                options.shape(name.as_str(), &if min == max { opt.clone() } else { [&[batch], &opt[1..]].concat() })
            })
        };
        let cause = match self.batches() {
            Some([min, opt, max]) if self.suits_batch_range(declared) => {
                return at(options, 0).batch_range(min, opt, max);
            }
            Some([min, opt, max]) if max - min < MAX_LISTED_BATCHES => {
                return [opt].into_iter().chain((min..=max).filter(|&batch| batch != opt)).fold(options, at_batch);
            }
            Some(_) => format!("only some inputs follow the batch, which has over {MAX_LISTED_BATCHES} sizes"),
            None => "more than one batch size varies, or more than the batch".into(),
        };
        log.warning(&format!(
            "{cause}, so the engine takes only the shapes that `--minShapes`, `--optShapes`, `--maxShapes` and \
             `--shapes` name, and none between them"
        ));
        (0..4).fold(options, at)
    }
}
