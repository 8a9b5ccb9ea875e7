//! Writes `docs/operators.md` from the importers' tables and the back ends' answers, and fails if the file differs.
//!
//! `TENON_TEST_BLESS=1` replaces the file instead.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use tenon_ir::{Graph, text};
use tenon_runtime::{Backend, Chosen, Precision, describe_steps, lower, range};

const INTRODUCTION: &str = "\
# Operators

This page is generated from the code, by `TENON_TEST_BLESS=1 cargo test -p tenon --test operator_table`.

An importer lowers its format's operators to a few core operators, which the back ends run. So no back end depends on
the format. The limits on attributes are under [ONNX](onnx.md), [Caffe](caffe.md) and [TensorFlow and UFF](tensorflow.md).
`tenon inspect MODEL` lists whatever blocks a model, and `tenon check` says what a DLA takes.
";

const BACK_ENDS: &str = "
## Core operators by back end

A cell gives the element types that the back end takes. Floats are of any width in the model, and are computed in the
engine's precision. Integers are signed or unsigned, of 8 to 64 bits. Not every function of `unary`, `binary` and
`reduce` is defined for every type. `reshape`, `transpose`, `slice` and `expand` usually take no time, since the next
kernel reads through them. A [custom layer](onnx.md#custom-layers) runs on the back ends for which its program implements it.

| Operator | `reference` | `cpu` | `cuda` |
|---|---|---|---|
";

const TYPES: [(&str, &[&str]); 3] = [
    ("floats", &["f32"]),
    ("integers", &["i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"]),
    ("booleans", &["bool"]),
];

/// Each operand's name and definition. `T` is the element type under trial.
const OPERANDS: &[(&str, &str)] = &[
    ("%picture", "input : T[1,2,4,4]"),
    ("%matrix", "input : T[2,2]"),
    ("%boxes", "input : T[2,4]"),
    ("%candidates", "input : T[1,1,2,4]"),
    ("%scores", "input : T[1,1,2]"),
    ("%flags", "input : bool[2,2]"),
    ("%indices", "input : i64[2]"),
    ("%weights", "const 1 1 1 1 : T[2,2,1,1]"),
    ("%bias", "const 1 1 : T[2]"),
];

/// A use of each core operator.
const SAMPLES: &[&str] = &[
    "arg_sort(axis:1,count:2,descending:true) %matrix",
    "binary(max) %matrix %matrix",
    "cast(f64) %matrix",
    "concat(axis:0) %matrix %matrix",
    "conv(window:(kernel:(1,1))) %picture %weights %bias",
    "cumulative_sum(axis:1) %matrix",
    "deconv(window:(kernel:(1,1),stride:(2,2))) %picture %weights %bias",
    "expand(shape:[3,2,2]) %matrix",
    "gather(axis:0) %matrix %indices",
    "lrn(size:3,alpha:1.0,beta:0.75,bias:1.0) %picture",
    "matmul(transpose_b:false) %matrix %matrix",
    "normalize(axis:1,epsilon:0.001,centre:true) %matrix",
    "pad(before:[1,0],after:[0,1],value:0.0) %matrix",
    "pool(kind:max,window:(kernel:(2,2))) %picture",
    "quantize(step:0.5,min:-128,max:127) %matrix",
    "reduce(kind:max,axes:[1]) %matrix",
    "reshape(shape:[4]) %matrix",
    "resize(size:(8,8),scale:(2.0,2.0),mapping:asymmetric,filter:floor) %picture",
    "roi_align(size:(2,2),samples:1,scale:1.0,half_pixel:true,max:false) %picture %boxes %indices",
    "scatter(combine:None) %matrix %indices %matrix",
    "select %flags %matrix %matrix",
    "slice(ranges:[(start:0,step:1,len:1),(start:0,step:1,len:2)]) %matrix",
    "softmax(axis:1) %matrix",
    "suppress(min_score:0.0,candidates:2,max_overlap:0.5,count:2) %candidates %scores",
    "transpose(order:[1,0]) %matrix",
    "unary(abs) %matrix",
];

/// The two halves of a custom layer, and the INT8 form of other operators.
const UNSAMPLED: [&str; 3] = ["custom", "unpack", "integer"];

fn name(sample: &str) -> &str {
    sample.split(['(', ' ']).next().unwrap()
}

/// `None` if the operator is not defined for the type.
fn graph(sample: &str, dtype: &str) -> Option<Graph> {
    let used = OPERANDS.iter().filter(|(operand, _)| sample.split(' ').any(|word| word == *operand));
    let operands: String = used.map(|(name, body)| format!("{name} = {}\n", body.replace('T', dtype))).collect();
    let parsed = text::parse(&format!("{operands}%y = {sample}\noutput \"y\" %y"));
    if dtype == "f32" { Some(parsed.unwrap()) } else { parsed.ok() }
}

fn runs(backend: &dyn Backend, graph: &Graph) -> bool {
    [Precision::Fp32, Precision::Fp16].into_iter().all(|precision| {
        let plan = lower(graph, backend.layouts(precision), &range::shifts(graph, &[]), &Default::default());
        plan.and_then(|plan| describe_steps(backend, &Chosen::best(plan))).is_ok()
    })
}

fn cell(sample: &str, takes: impl Fn(&Graph) -> bool) -> String {
    let words = TYPES.iter().flat_map(|(family, dtypes)| {
        let is_taken = |dtype: &&str| graph(sample, dtype).is_some_and(|graph| takes(&graph));
        let taken: Vec<_> = dtypes.iter().copied().filter(is_taken).collect();
        if taken.len() == dtypes.len() { vec![*family] } else { taken }
    });
    let words: Vec<_> = words.collect();
    if words.is_empty() { "none".into() } else { words.join(", ") }
}

fn page() -> String {
    let mut page =
        format!("{INTRODUCTION}\n## Source operators by format\n\n| Format | Count | Operators |\n|---|---|---|\n");
    for (format, operators) in tenon_formats::operators() {
        page += &format!("| `{format}` | {} | {} |\n", operators.len(), operators.join(", "));
    }
    page += BACK_ENDS;
    let backends = [tenon_cpu::backend(None), tenon_cuda::backend("sm_87", Default::default()).unwrap()];
    for sample in SAMPLES {
        let [cpu, cuda] = backends.each_ref().map(|backend| cell(sample, |graph| runs(&**backend, graph)));
        // The reference defines every operator, so it takes whatever the verifier does.
        page += &format!("| `{}` | {} | {cpu} | {cuda} |\n", name(sample), cell(sample, |_| true));
    }
    page
}

#[test]
fn every_core_operator_has_a_sample() {
    // The parser's complaint is the one place that lists an enum's variants.
    let complaint = text::parse("%y = unknown").unwrap_err().to_string();
    let listed = complaint.split_once("expected one of").unwrap_or_else(|| panic!("{complaint}")).1;
    let known: BTreeSet<_> = listed.lines().next().unwrap().split('`').skip(1).step_by(2).collect();
    assert_eq!(known, SAMPLES.iter().copied().map(name).chain(UNSAMPLED).collect(), "add a line to SAMPLES");
}

#[test]
fn the_manual_is_current() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/operators.md");
    if std::env::var_os("TENON_TEST_BLESS").is_some() {
        fs::write(&path, page()).unwrap();
    }
    let stored = fs::read_to_string(&path).unwrap().replace("\r\n", "\n");
    assert!(stored == page(), "docs/operators.md is stale; run this test with TENON_TEST_BLESS=1");
}
