//! Mutates seeds, and the mutants that got somewhere, until the cases or the time run out.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::Path;
use std::time::Instant;
use std::{env, fs, thread};

use fastrand::Rng;
use tenon::Result;

use crate::forms::Form;
use crate::mutation::Mutator;
use crate::worker::{self, Bounds, Outcome, Worker};

/// Low limits keep honest work short, so that only a fault takes long or much memory.
const TIGHT: Bounds = Bounds {
    limits: "tensor=2M,memory=100M,nodes=5K,work=2M,expansion=10M",
    cap_mebibytes: 1024,
    ticks: 1000,
    runs: true,
};
/// What those refuse is still imported, placed and planned, since huge shapes are where arithmetic overflows.
const ROOMY: Bounds = Bounds { limits: "memory=20M,nodes=5K,expansion=10M", cap_mebibytes: 4096, runs: false, ..TIGHT };
const QUICK_CASES: usize = 300;
const KEPT_MUTANTS: usize = 2000;
const LARGEST_KEPT_BYTES: usize = 1 << 16;

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|number| number.parse().unwrap())
}

/// A message without its names and numbers. With no coverage to go by, a new one shows that new code was reached.
fn gist(message: &str) -> String {
    let location = message.strip_prefix("panicked at ").and_then(|rest| rest.split("\\n").next());
    let words =
        || message.split('`').step_by(2).flat_map(str::chars).filter(char::is_ascii_lowercase).take(60).collect();
    location.map_or_else(words, String::from)
}

/// `open` takes a file as far as it goes, and must accept every seed.
pub fn fuzz(form: Form, seeds: fn() -> Vec<Vec<u8>>, open: fn(&Path) -> Result<()>) {
    worker::serve(open);
    if let Some(path) = env::var_os("TENON_FUZZ_REPLAY") {
        return open(Path::new(&path)).unwrap_or_else(|refusal| _ = writeln!(io::stderr(), "{refusal}"));
    }
    let (name, seeds) = (thread::current().name().unwrap().replace("targets::", ""), seeds());
    let (folder, mut tight, mut roomy) = (tempfile::tempdir().unwrap(), Worker::new(TIGHT), Worker::new(ROOMY));
    let mut attempt = |bytes: &[u8]| {
        let path = folder.path().join("case");
        // Some file systems write a file out when it is truncated.
        _ = fs::remove_file(&path);
        fs::write(&path, bytes).unwrap();
        match tight.try_file(&path) {
            Outcome::Refused(cause) if cause.starts_with("limit.tensor") || cause.starts_with("limit.work") => {
                Some(roomy.try_file(&path)).filter(|it| *it != Outcome::Accepted).unwrap_or(Outcome::Refused(cause))
            }
            outcome => outcome,
        }
    };
    let outcomes = seeds.iter().map(|seed| attempt(seed)).enumerate();
    assert_eq!(Vec::from_iter(outcomes.filter(|(_, outcome)| *outcome != Outcome::Accepted)), [], "seeds of {name}");

    let (seed, seconds) = (setting("TENON_FUZZ_SEED").unwrap_or(0), setting("TENON_FUZZ_SECONDS"));
    let (mutator, mut random, start) = (Mutator::new(form, &seeds), Rng::with_seed(seed), Instant::now());
    let (mut kept, mut seen, mut faults) = (Vec::<Vec<u8>>::new(), HashSet::new(), Vec::new());
    let (mut cases, mut accepted) = (0, 0);
    while seconds.map_or(cases < QUICK_CASES, |seconds| start.elapsed().as_secs() < seconds) {
        let parents = if kept.is_empty() || random.bool() { &seeds } else { &kept };
        let mutant = mutator.mutate(&parents[random.usize(..parents.len())], &mut random);
        if seeds.contains(&mutant) {
            continue;
        }
        cases += 1;
        let is_promising = match attempt(&mutant) {
            Outcome::Accepted => {
                accepted += 1;
                true
            }
            Outcome::Refused(cause) => seen.insert(gist(&cause)),
            Outcome::Fault(cause) => {
                if seen.insert(gist(&cause)) {
                    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{seed}-{cases}"));
                    fs::create_dir_all(env!("CARGO_TARGET_TMPDIR")).and_then(|()| fs::write(&path, &mutant)).unwrap();
                    faults.push(format!("{}: {cause}", path.display()));
                }
                false
            }
        };
        if is_promising && mutant.len() <= LARGEST_KEPT_BYTES {
            if kept.len() == KEPT_MUTANTS {
                kept.swap_remove(random.usize(..KEPT_MUTANTS));
            }
            kept.push(mutant);
        }
    }
    if let Some(seconds) = seconds {
        let kinds = seen.len() - faults.len();
        _ = writeln!(
            io::stderr(),
            "{name}: {cases} cases in {seconds} s, {accepted} accepted, {kinds} kinds of refusal"
        );
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
    assert!(accepted > 0, "none of {cases} mutants of {name} got as far as a run");
}
