//! The program itself, with its usual limits, under a cap of 4 GiB and 10 seconds.

use std::fs::{self, File};
use std::thread;

use ciborium::Value;
use prost::encoding::encode_varint;
use tempfile::TempDir;

use crate::forms::{self, Form};
use crate::mutation::HOSTILE_NAME;
use crate::notation::{self, message};
use crate::seeds::{self, Seeds, onnx_function, onnx_node};
use crate::targets::open_graph_text;
use crate::worker::{self, Bounds, Outcome, TICK, Worker};

const CAP_MEBIBYTES: usize = 4096;
const TICKS: usize = 1000;
const DEEP: usize = 200_000;
/// One past the most elements that a tensor can have, the most, and a count that only the cap forbids.
const WIDE: [u64; 3] = [1 << 31, (1 << 31) - 1, 1 << 30];
const BUILD: &str = "build case -o engine --threads 1";

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        fs::write(folder.0.path().join("m.onnx"), &seeds::onnx()[0]).unwrap();
        fs::write(folder.0.path().join("m.prototxt"), &seeds::prototxt()[0]).unwrap();
        fs::write(folder.0.path().join("input.bin"), [0; 4 * 4 * 6 * 7]).unwrap();
        folder
    }

    /// Runs a command on a file named `case`. Returns the status and all that was printed.
    fn run(&self, arguments: &str, limits: &str, case: &[u8]) -> (i32, String) {
        let printed = self.0.path().join("printed");
        fs::write(self.0.path().join("case"), case).unwrap();
        let mut command = worker::capped(env!("CARGO_BIN_EXE_tenon"), CAP_MEBIBYTES);
        command.args(arguments.split(' ')).current_dir(self.0.path()).env("TENON_LIMITS", limits);
        let log = File::create(&printed).unwrap();
        let mut child = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        for _ in (0..TICKS * 5).take_while(|_| child.try_wait().unwrap().is_none()) {
            thread::sleep(TICK / 5);
        }
        _ = child.kill();
        (child.wait().unwrap().code().unwrap_or(-1), fs::read_to_string(printed).unwrap())
    }

    /// Returns whether it was refused.
    #[track_caller]
    fn ends_well(&self, arguments: &str, what: &str, case: &[u8]) -> bool {
        let (status, printed) = self.run(arguments, "", case);
        let has_cause = printed.contains("error[") && !printed.contains("error[internal]");
        let is_verdict = status == 1 && (arguments.starts_with("check") || arguments.starts_with("compare"));
        assert!(
            status == 0 || is_verdict || (status == 2 && has_cause),
            "{arguments}, {what}: {status} {printed:.600}"
        );
        status == 2
    }
}

/// Empty, truncated and bit-flipped copies.
fn damaged(whole: &[u8]) -> Vec<(String, Vec<u8>)> {
    let mut random = fastrand::Rng::with_seed(0);
    let cuts = [0, 1, 9, whole.len() / 2, whole.len() - 1].map(|end| (format!("cut to {end}"), whole[..end].into()));
    let flip = |_| {
        let (bit, mut copy) = (random.usize(..8 * whole.len()), whole.to_vec());
        copy[bit / 8] ^= 1 << (bit % 8);
        (format!("bit {bit} flipped"), copy)
    };
    cuts.into_iter().chain((0..8).map(flip)).collect()
}

/// Protobuf messages within each other, under `tags` in turn.
fn nested_messages(tags: &[u64]) -> Vec<u8> {
    let mut backwards = Vec::new();
    for tag in tags.iter().rev().cycle().take(DEEP * tags.len()) {
        let mut head = Vec::new();
        [tag << 3 | 2, backwards.len() as u64].into_iter().for_each(|number| encode_varint(number, &mut head));
        backwards.extend(head.into_iter().rev());
    }
    backwards.into_iter().rev().collect()
}

/// Copies in which every number that is `old` has become one of [`WIDE`].
fn widened(form: Form, file: &[u8], old: u64) -> Seeds {
    fn replace(node: &mut Value, old: u64, new: u64) {
        match node {
            Value::Map(fields) => fields.iter_mut().for_each(|(_, child)| replace(child, old, new)),
            Value::Array(items) => items.iter_mut().for_each(|item| replace(item, old, new)),
            _ if *node == Value::from(old) => *node = new.into(),
            _ => {}
        }
    }
    let widen = |new| {
        let mut tree = form.read(file);
        replace(&mut tree, old, new);
        Some(form.write(&tree)).filter(|wide| wide != file).expect("the file holds the number")
    };
    WIDE.map(widen).into()
}

#[track_caller]
fn check_format(arguments: &str, sound: &[u8], deep: Seeds, wide: Seeds) {
    let folder = Folder::new();
    assert!(!folder.ends_well(arguments, "sound", sound), "{arguments} refuses a sound file");
    for (what, case) in damaged(sound) {
        folder.ends_well(arguments, &what, &case);
    }
    for (index, case) in deep.iter().enumerate() {
        folder.ends_well(arguments, &format!("deep {index}"), case);
    }
    for (index, case) in wide.iter().enumerate() {
        folder.ends_well(arguments, &format!("wide {index}"), case);
    }
}

/// The start of a file, and then groups within groups, which a reader must descend even to skip.
fn with_nested_groups(file: &[u8]) -> Vec<u8> {
    [file, &[15 << 3 | 3; DEEP]].concat()
}

fn chain(first: &str, next: &str) -> String {
    format!("{first}{}", next.repeat(DEEP))
}

#[test]
fn onnx() {
    let mut branches = notation::onnx_graph("Relu in(2)");
    branches.push((1, message([(5, message([(6, Value::Bytes(nested_messages(&[1, 5, 6])))]))])));
    let call =
        |depth: usize| onnx_function(&format!("F{depth}"), [onnx_node(&format!("F{}", depth + 1), &["x"], "y", [])]);
    let calls = notation::onnx_file(notation::onnx_graph("F0 in(2)"), 23, (0..DEEP).map(call).collect());
    let deep = vec![notation::onnx_file(branches, 23, Vec::new()), calls];
    let lines =
        ["Relu in(77)", "Expand in(1) [77]", "Range 0 77 1", "MaxPool in(1,1,3) kernel_shape=[77] pads=[76,76]"];
    let wide = lines.iter().flat_map(|line| widened(Form::Protobuf, &notation::onnx(line), 77)).collect();
    check_format(BUILD, &seeds::onnx()[0], deep, wide);
    for wide in widened(Form::Protobuf, &notation::onnx(lines[0]), 77) {
        assert!(Folder::new().ends_well("bench case --device reference", "wide", &wide));
    }
}

#[test]
fn a_branch_that_reads_its_own_result_is_the_files_fault() {
    let mut model = seeds::onnx().pop().unwrap();
    let results = Vec::from_iter((1..model.len()).filter(|&at| model[at - 1..=at] == *b"\x01r"));
    results.into_iter().for_each(|at| model[at] = b't');
    assert!(Folder::new().ends_well(BUILD, "shadowed", &model));
}

#[test]
fn a_wide_constant_is_not_folded() {
    let mask = notation::onnx("Dropout in(130000000) 0.5 outputs=2");
    let network = tenon::Network::from_bytes(mask, &Default::default()).unwrap();
    assert!(network.weight_bytes() < 1000, "{}", network.weight_bytes());
}

#[test]
fn graphdef_and_uff() {
    let (graphdef, uff) = (seeds::graphdef().remove(0), seeds::uff().remove(0));
    let wide = |file: Vec<u8>| widened(Form::Protobuf, &file, 77);
    check_format(BUILD, &graphdef, vec![with_nested_groups(&graphdef)], wide(notation::graphdef("Add in(77) w(77)")));
    check_format(BUILD, &uff, vec![with_nested_groups(&uff)], wide(notation::uff("Unary in(77) func=neg")));
}

#[test]
fn prototxt_and_caffemodel() {
    let dense = "input: 'a' input_shape { dim: [1, 1] }\n\
        layer { type: 'InnerProduct' bottom: 'a' top: 'y' inner_product_param { num_output: 77 } }";
    let (deep, wide) = (chain("", "layer { ").into(), widened(Form::Text, dense.as_bytes(), 77));
    check_format(&format!("{BUILD} --random-weights"), &seeds::prototxt()[0], vec![deep], wide);
    let weights = seeds::caffemodel().remove(0);
    let (deep, wide) = (with_nested_groups(&weights), widened(Form::Protobuf, &weights, 6));
    check_format("build m.prototxt --weights case -o engine", &weights, vec![deep], wide);
}

#[test]
fn long_chains_of_layers() {
    let in_place = "layer { type: 'TanH' bottom: 'a' top: 'a' }\n";
    let files = [
        notation::onnx(&chain("Neg in(2)", "; Neg $")),
        notation::graphdef(&chain("Neg in(2)", "; Neg $")),
        notation::uff(&chain("Unary in(2) func=neg", "; Unary $ func=neg")),
        chain("input: 'a' input_shape { dim: [1, 2] }\n", in_place).into(),
    ];
    // Unoptimised, building them whole takes nearly all of the 10 seconds. So they are only read and ordered whole.
    let (limits, expected) = if cfg!(debug_assertions) { ("nodes=10K", "error[limit.nodes]") } else { ("", "passed") };
    for file in files {
        let (status, printed) = Folder::new().run(BUILD, limits, &file);
        assert!([0, 2].contains(&status) && printed.contains(expected), "{status} {printed:.600}");
    }
}

#[test]
fn graph_text() {
    worker::serve(open_graph_text);
    let mut worker = Worker::new(Bounds { limits: "", cap_mebibytes: CAP_MEBIBYTES, ticks: TICKS, runs: true });
    let nested = chain("%x = input : f32[2]\n%y = ", "integer(op:").into();
    // Each doubles the work of an evaluation that goes element by element.
    let sums = (0..DEEP / 10).map(|at| format!("%c{} = binary(max) %c{at} %c{at}\n", at + 1)).collect::<String>();
    let constants = format!("%c0 = const : f32[2]\n{sums}output \"y\" %c{}", DEEP / 10).into();
    let wide = ["input", "const"].map(|kind| format!("%x = {kind} : f32[77]\n%y = unary(neg) %x\noutput \"y\" %y"));
    let wide = wide.iter().flat_map(|text| widened(Form::Text, text.as_bytes(), 77));
    let cases = damaged(&seeds::graph_text()[0]).into_iter().map(|(_, case)| case).chain(wide).chain([nested]);
    let folder = Folder::new();
    let mut attempt = |case: Vec<u8>| {
        fs::write(folder.0.path().join("case"), case).unwrap();
        worker.try_file(&folder.0.path().join("case"))
    };
    cases.map(&mut attempt).for_each(|outcome| assert!(!matches!(outcome, Outcome::Fault(_)), "{outcome:?}"));
    assert_eq!(attempt(constants), Outcome::Accepted);
}

#[test]
fn engines() {
    let network = tenon::Network::from_bytes(notation::onnx("Neg in(77)"), &Default::default()).unwrap();
    let whole = tenon::Builder::new().build(&network).unwrap().to_bytes().unwrap();
    let Value::Map(parts) = Form::Engine.read(&whole) else { panic!("an engine is not read as a tree") };
    // A map whose one field is unknown, and holds lists within lists.
    let nested = [&[0xa1, 0x61, b'?'][..], &[0x81; DEEP], &[0]].concat();
    let deep = vec![forms::engine(&nested, &[], &[]), forms::engine(&forms::cbor(&parts[0].1), &nested, &[])];
    let bench = "bench case --seconds 0 --threads 1";
    check_format(bench, &whole, deep, widened(Form::Engine, &whole, 77));

    let folder = Folder::new();
    for (what, case) in damaged(&whole).into_iter().chain([("too long".into(), [&whole[..], &[0]].concat())]) {
        assert!([bench, "inspect case"].iter().all(|command| folder.ends_well(command, &what, &case)), "{what}");
    }
    let is_refused =
        |case| tenon::Builder::new().load_bytes(case).is_err_and(|it| it.kind() == tenon::ErrorKind::Input);
    let whole = seeds::engines().remove(0);
    for at in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 1 << (at % 8);
        assert!(is_refused(flipped) && is_refused(whole[..at].into()), "byte {at}");
    }
}

#[test]
fn loadables() {
    let sound = seeds::loadables().remove(0);
    // Nothing in a loadable nests, so the deep one is offsets that each lead to the next.
    let deep = [&[8, 0, 0, 0], &b"NVDA"[..], &[4, 0, 0, 0].repeat(DEEP)].concat();
    let widen = |wide: u64| {
        let mut tables = tenon_loadable::Loadable::read(&sound).unwrap();
        tables.memory.iter_mut().for_each(|memory| memory.size = wide << 8);
        for tensor in &mut tables.tensors {
            (tensor.w, tensor.size) = (wide as i32, wide << 8);
        }
        tables.write().unwrap()
    };
    check_format("bench case --target nvdla-full --seconds 0", &sound, vec![deep], WIDE.map(widen).into());
}

#[test]
fn caches() {
    let nested = || vec![chain("{\"t0\": ", "[").into(), chain("{\"timings\": ", "{\"a\": ").into()];
    for (sound, scale) in seeds::calibration_caches().into_iter().zip(["3c000000", "0.0078125"]) {
        let text = String::from_utf8(sound.clone()).unwrap();
        let wide = ["4f000000", "2147483648"].map(|wide| text.replace(scale, wide).into()).into();
        check_format("build m.onnx --calibration case -o engine", &sound, nested(), wide);
    }
    let sound = seeds::timing_caches().remove(0);
    check_format("build m.onnx --timing-cache case -o engine", &sound, nested(), widened(Form::Text, &sound, 1));
}

#[test]
fn logs() {
    let start = "[TRT] Layers running on DLA:\n[TRT] ";
    let deep = ["{ForeignNode[", "(Unnamed Layer* ", "(Unnamed Layer* 1) [", "n0 ", "n0, ", ": "]
        .map(|part| chain(start, part).into())
        .into();
    let sound = seeds::logs().remove(0);
    check_format("check m.onnx --target orin --log case", &sound, deep, widened(Form::Text, &sound, 2));
}

#[test]
fn tensor_dumps() {
    let compare = "compare m.onnx --input input.bin --against case";
    let [array, archive, trtexec, polygraphy, raw] = seeds::dumps().try_into().unwrap();
    let with_header =
        |header: String| [&b"\x93NUMPY\x02\x00"[..], &(header.len() as u32).to_le_bytes(), header.as_bytes()].concat();
    let of_shape = |wide| with_header(format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({wide},), }}\n"));
    check_format(compare, &array, vec![with_header(chain("{'descr': ", "["))], WIDE.map(of_shape).into());
    let wide = WIDE.map(|wide| format!("[{{\"name\": \"n2\", \"dimensions\": \"{wide}\", \"values\": [0]}}]").into());
    check_format(compare, &trtexec, vec![chain("[{\"values\": ", "[").into()], wide.into());
    check_format(compare, &polygraphy, vec![chain("{\"lst\": ", "[").into()], Vec::new());
    [archive, raw].iter().for_each(|sound| check_format(compare, sound, Vec::new(), Vec::new()));
}

#[test]
fn each_limit_names_itself_and_a_setting_that_lifts_it() {
    let (folder, onnx) = (Folder::new(), seeds::onnx());
    let (nested, picture) = (onnx.last().unwrap(), [&b"P5 7 6 255\n"[..], &[0; 42]].concat());
    fs::write(folder.0.path().join("grey.pgm"), picture).unwrap();
    for (limit, arguments, case) in [
        ("tensor=1K", BUILD, &onnx[0]),
        ("memory=1K", BUILD, &onnx[0]),
        ("nodes=2", BUILD, &onnx[0]),
        ("work=12K", BUILD, &onnx[0]),
        ("nesting=1", BUILD, nested),
        ("expansion=1K", "build case --random-weights -o engine", &seeds::prototxt()[0]),
        ("pixels=41", "run case --input grey.pgm", &notation::onnx("Neg in(1,1,6,7)")),
    ] {
        let (status, printed) = folder.run(arguments, limit, case);
        let name = limit.split('=').next().unwrap();
        assert!(status == 2 && printed.contains(&format!("error[limit.{name}]")), "{limit}: {printed}");
        let advice = printed.split("`TENON_LIMITS=").nth(1).and_then(|rest| rest.split('`').next()).unwrap();
        let (status, printed) = folder.run(arguments, advice, case);
        assert_eq!(status, 0, "{advice}: {printed}");
    }
}

#[test]
fn a_loadable_past_the_memory_limit_is_no_internal_error() {
    // A loadable pads one channel to sixteen, so only it is too large.
    let build = "build case --target nvdla-full -o engine";
    let (status, printed) = Folder::new().run(build, "memory=100K", &notation::onnx("Relu in(1,1,64,64)"));
    assert!(status == 2 && printed.contains("error[limit.memory]") && printed.contains("the loadable"), "{printed}");
}

#[test]
fn names_stay_text_on_a_terminal() {
    let named = |op| {
        let mut graph = notation::onnx_graph("Neg in(1,2,3,4)");
        graph.extend([(1, onnx_node(op, &["n0"], HOSTILE_NAME, [])), (12, message([(1, HOSTILE_NAME.into())]))]);
        notation::onnx_file(graph, 17, Vec::new())
    };
    let (folder, fit) = (Folder::new(), "fit case --target orin -o fitted.onnx");
    let cases = ["inspect case --layers", "check case --target orin --all", "bench case --seconds 0 --json", fit];
    for (arguments, op) in cases.map(|arguments| (arguments, "Sign")).into_iter().chain([(BUILD, HOSTILE_NAME)]) {
        let (_, printed) = folder.run(arguments, "", &named(op));
        assert!(printed.contains("[2J") && !printed.contains("\nerror: "), "{arguments}: {printed}");
        assert!(!printed.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r']), "{arguments}: {printed:?}");
    }
    let error = tenon::Network::from_bytes(named(HOSTILE_NAME), &Default::default()).unwrap_err();
    assert_eq!(error.diagnostics()[0].layer.as_deref(), Some(HOSTILE_NAME));
    assert!(!error.to_string().contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r']), "{error:?}");
}
