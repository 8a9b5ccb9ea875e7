//! Every pass, back end and tactic against the reference, on seeded random graphs.
//!
//! `TENON_TEST_GRAPHS` sets how many graphs are tried, and `TENON_TEST_ISA` the one instruction set of the tests
//! that would take each in turn.

mod branches;
#[path = "../devices/mod.rs"]
mod devices;
mod discrete;
mod export;
mod extremes;
mod generator;
mod halves;
mod harness;
mod huge;
mod integers;
mod joined;
mod long_rows;
mod many;
mod mobile;
mod preactivated;
mod products;
mod pyramids;
mod stacked;
mod transformers;
mod winograd;

use std::collections::BTreeSet;
use std::io::Write;

use devices::{gpu, skip};
use harness::Case;
use rayon::prelude::*;
use tenon::{InstructionSet, Precision};
use tenon_runtime::{Backend, Chosen};

const KINDS: [&str; 18] = [
    "conv",
    "deconv",
    "dense",
    "pool",
    "resize",
    "lrn",
    "matmul",
    "softmax",
    "reduce",
    "copy",
    "elementwise",
    "gather",
    "scatter",
    "roi_align",
    "normalize",
    "cumulative_sum",
    "sort",
    "suppress",
];

const INTEGER_KINDS: [&str; 7] =
    ["conv.int8", "deconv.int8", "dense.int8", "pool.int8", "copy.int8", "elementwise.int8", "conv.int8.depthwise"];

/// The kinds of kernel that only Hopper has.
fn hopper_kinds(arch: &str, precision: Precision) -> &'static [&'static str] {
    match (arch, precision) {
        ("sm_90", Precision::Fp16) => &["patch", "shared", "turns"],
        ("sm_90", Precision::Int8) => &["int8.wgmma.patch", "int8.wgmma.stream"],
        _ => &[],
    }
}

fn transformer_kinds(arch: &str, precision: Precision) -> &'static [&'static str] {
    match precision {
        Precision::Fp16 if !arch.starts_with("sm_7") => &[
            "normalize.warp",
            "attention.mma.128x64",
            "attention.mma.64x64",
            "attention.mma.32x128",
            "attention.mma.32x256",
        ],
        _ => &["normalize.warp"],
    }
}

fn count(default: u64) -> u64 {
    std::env::var("TENON_TEST_GRAPHS").map_or(default, |count| count.parse().unwrap())
}

fn instruction_sets() -> Vec<InstructionSet> {
    let mut sets = InstructionSet::available();
    if let Ok(name) = std::env::var("TENON_TEST_ISA") {
        sets.retain(|set| set.to_string() == name);
        assert!(!sets.is_empty(), "this CPU has no {name}");
    }
    sets
}

fn integer_cases(default_count: u64) -> Vec<Case> {
    let case = |name: &'static str, make: fn(u64) -> tenon_ir::Graph, count: u64| {
        (0..count).into_par_iter().map(move |seed| Case::quantised(format!("{name} {seed}"), make(seed)))
    };
    let large = case("large INT8 convolution", integers::large_convolution, 6);
    let mixed = case("mixed network", integers::mixed_network, count(default_count) / 3);
    large.chain(case("INT8 network", integers::network, count(default_count))).chain(mixed).collect()
}

fn cases(default_count: u64) -> Vec<Case> {
    let count = count(default_count);
    let small = (0..count).into_par_iter().map(|seed| Case::new(format!("network {seed}"), generator::network(seed)));
    let large = (0..6)
        .into_par_iter()
        .map(|seed| Case::new(format!("large convolution {seed}"), generator::large_convolution(seed)));
    let discrete = (0..count.div_ceil(3))
        .into_par_iter()
        .map(|seed| Case::new(format!("discrete network {seed}"), discrete::network(seed)));
    let stuffed = [1, 8].map(|groups| Case::new(format!("stuffed window {groups}"), mobile::stuffed(groups, None)));
    large.chain(small).chain(discrete).chain(stuffed).chain([transformer(transformers::TOO_WIDE)]).collect()
}

fn transformer(seed: u64) -> Case {
    Case::new(format!("transformer {seed}"), transformers::network(seed))
}

fn transformer_cases() -> Vec<Case> {
    (0..transformers::COUNT).into_par_iter().map(transformer).collect()
}

fn large_picture(seed: u64, precision: Precision) -> Case {
    match precision {
        Precision::Int8 => Case::quantised(format!("large INT8 picture {seed}"), integers::large_picture(seed)),
        _ => Case::new(format!("large picture {seed}"), generator::large_picture(seed)),
    }
}

fn assert_covers(tactics: &BTreeSet<String>, words: &[&str]) {
    for word in words {
        assert!(
            tactics.iter().any(|name| format!(".{name}.").contains(&format!(".{word}."))),
            "no case used {word}: {tactics:?}"
        );
    }
}

fn check_backend(backend: &dyn Backend, precision: Precision, cases: &[Case]) -> BTreeSet<String> {
    cases.par_iter().with_max_len(1).flat_map_iter(|case| case.check_every_tactic(backend, precision)).collect()
}

#[test]
fn passes_keep_the_answers_and_text_reads_back() {
    cases(300).par_iter().for_each(Case::check_passes_and_text);
}

#[test]
fn cpu_matches_the_reference() {
    let mut cases = cases(300);
    // A CPU fuses the products of every transformer.
    cases.push(products::case(0));
    for set in instruction_sets() {
        let backend = tenon_cpu::backend(Some(set));
        assert_eq!(backend.target(), set.to_string());
        let tactics = check_backend(&*backend, Precision::Fp32, &cases);
        assert_covers(&tactics, &KINDS);
        assert_covers(&tactics, &["direct", "depthwise"]);
    }
    check_backend(&*tenon_cpu::backend(None), Precision::Fp16, &cases);
}

#[test]
fn cpu_gives_the_reference_integers() {
    let cases = integer_cases(150);
    for set in instruction_sets() {
        let tactics = check_backend(&*tenon_cpu::backend(Some(set)), Precision::Int8, &cases);
        assert_covers(&tactics, &INTEGER_KINDS);
        let families: BTreeSet<_> = tactics
            .iter()
            .filter_map(|name| {
                name.strip_prefix("conv.int8.")?.split('.').rfind(|word| !word.starts_with(char::is_numeric))
            })
            .collect();
        writeln!(std::io::stderr(), "{set} int8: {} graphs, with {families:?}", cases.len()).unwrap();
    }
    check_backend(&*tenon_cpu::backend(None), Precision::Fp16, &cases);
}

#[test]
fn gpu_gives_the_reference_integers() {
    let Some(own) = gpu("running the CUDA kernels for INT8") else { return };
    let mut cases = integer_cases(30);
    cases.insert(0, extremes::tied_with_other_scales());
    let older = ["sm_87", "sm_75"].into_iter().filter(|arch| *arch != own && tenon_cuda::can_run(arch).is_ok());
    for arch in [&*own].into_iter().chain(older) {
        let tactics = check_backend(&*tenon_cuda::backend(arch, Default::default()).unwrap(), Precision::Int8, &cases);
        assert_covers(&tactics, &INTEGER_KINDS);
        writeln!(std::io::stderr(), "{arch} int8: {} graphs, {} tactics", cases.len(), tactics.len()).unwrap();
    }
    check_backend(
        &*tenon_cuda::backend(&own, Default::default()).unwrap(),
        Precision::Fp16,
        &cases[cases.len() * 3 / 4..],
    );
}

/// Older families run too, from their PTX. Xavier's is built as `sm_75`, which NVRTC 13 still knows.
#[test]
fn gpu_matches_the_reference() {
    let Some(own) = gpu("running the CUDA kernels") else { return };
    let cases = cases(40);
    let older = ["sm_87", "sm_75"].into_iter().filter(|arch| *arch != own && tenon_cuda::can_run(arch).is_ok());
    for (arch, precision) in [(&*own, Precision::Fp16), (&*own, Precision::Fp32)]
        .into_iter()
        .chain(older.map(|arch| (arch, Precision::Fp16)))
    {
        let tactics = check_backend(&*tenon_cuda::backend(arch, Default::default()).unwrap(), precision, &cases);
        assert_covers(&tactics, &KINDS);
        writeln!(std::io::stderr(), "{arch} {precision}: {} graphs, {} tactics", cases.len(), tactics.len()).unwrap();
    }
}

#[test]
fn gpu_matches_the_reference_on_large_pictures() {
    let Some(own) = gpu("running the CUDA kernels on large pictures") else { return };
    let backend = tenon_cuda::backend(&own, Default::default()).unwrap();
    [Precision::Fp16, Precision::Int8].into_par_iter().for_each(|precision| {
        let cases: Vec<_> =
            (0..generator::LARGE_PICTURES).into_par_iter().map(|seed| large_picture(seed, precision)).collect();
        let tactics = check_backend(&*backend, precision, &cases);
        assert_covers(&tactics, hopper_kinds(&own, precision));
        writeln!(std::io::stderr(), "{own} {precision}: {} large pictures, {} tactics", cases.len(), tactics.len())
            .unwrap();
    });
}

#[test]
fn gpu_matches_the_reference_on_transformers() {
    let Some(own) = gpu("running the CUDA kernels for transformers") else { return };
    let (cases, orin) = (transformer_cases(), tenon_cuda::can_run("sm_87").is_ok().then_some("sm_87"));
    let in_fp16 = [&*own].into_iter().chain(orin).map(|arch| (arch, Precision::Fp16));
    for (arch, precision) in in_fp16.chain([(&*own, Precision::Fp32)]) {
        let tactics = check_backend(&*tenon_cuda::backend(arch, Default::default()).unwrap(), precision, &cases);
        assert_covers(&tactics, transformer_kinds(arch, precision));
        writeln!(std::io::stderr(), "{arch} {precision}: {} transformers, {tactics:?}", cases.len()).unwrap();
    }
}

#[test]
fn cpu_matches_the_reference_on_transformers() {
    let cases = transformer_cases();
    cases.par_iter().for_each(Case::check_passes_and_text);
    for set in instruction_sets() {
        let tactics = check_backend(&*tenon_cpu::backend(Some(set)), Precision::Fp32, &cases);
        assert_covers(&tactics, &["attention", "normalize"]);
    }
}

#[test]
fn a_write_beside_any_buffer_is_noticed() {
    Case::new("guarded".into(), generator::large_convolution(2)).check_guards(&*tenon_cpu::backend(None));
}

#[test]
fn every_cuda_kernel_family_compiles() {
    let (mut floats, mut integers) = (cases(40), integer_cases(30));
    floats.push(large_picture(3, Precision::Fp16));
    floats.splice(..0, [transformer(0), pyramids::case(1)]);
    floats.extend([joined::pooled(0), joined::bottleneck(0)]);
    integers.push(large_picture(3, Precision::Int8));
    for (arch, core, on_bytes) in
        [("sm_72", "quadmma", "int8.dp4a"), ("sm_87", "mma", "int8.mma"), ("sm_90", "wgmma", "int8.wgmma")]
    {
        let (backend, mut seen) = (tenon_cuda::backend(arch, Default::default()).unwrap(), BTreeSet::new());
        for (precision, cases) in [(Precision::Fp16, &floats), (Precision::Fp32, &floats), (Precision::Int8, &integers)]
        {
            // One step for each word of a tactic's name that has not been compiled yet.
            let (mut plan, mut words) = ((*cases[0].plan(&*backend, precision)).clone(), BTreeSet::new());
            let mut choices = Vec::new();
            plan.steps.clear();
            for step in cases.iter().flat_map(|case| case.plan(&*backend, precision).steps.clone()) {
                for (choice, tactic) in backend.tactics(&step).unwrap().into_iter().enumerate() {
                    let known = words.len();
                    let is_integer = tactic.name.contains("int8");
                    if step.kind() == "attention" {
                        words.insert(tactic.name.clone());
                    } else if is_integer == (precision == Precision::Int8) {
                        words.extend(tactic.name.split('.').map(String::from));
                    }
                    if words.len() > known {
                        plan.steps.push(step.clone());
                        choices.push(choice);
                        seen.insert(tactic.name);
                    }
                }
            }
            match backend.compile(&[Chosen { plan: plan.into(), choices }], &[], &|_| {}) {
                Ok(kernels) => assert!(
                    kernels
                        .iter()
                        .all(|kernel| kernel.binary.starts_with(b"\x7fELF") && kernel.portable.contains(arch))
                ),
                Err(cause) if cause.diagnostics()[0].code == "cuda.nvrtc" => {
                    skip("nvrtc", &format!("compiling the CUDA kernels for {arch}"), &cause);
                    break;
                }
                Err(cause) => panic!("{arch} {precision}: {cause}"),
            }
            assert_covers(&seen, &KINDS);
            assert_covers(&seen, &[if precision == Precision::Int8 { on_bytes } else { core }, "depthwise"]);
            assert_covers(&seen, hopper_kinds(arch, precision));
            assert_covers(&seen, if arch == "sm_90" { &["pooled", "bottleneck"] } else { &[] });
            assert_covers(&seen, transformer_kinds(arch, precision));
        }
    }
}
