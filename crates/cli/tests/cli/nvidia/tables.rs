//! Walks each tool's table of flags, as its help prints it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::{QUICK, raw, uff, with_models};
use crate::sandbox::Sandbox;

const WORK: &str = "Flags that work";
const NOTICE: &str = "Flags accepted with a notice";
const REFUSED: &str = "Flags that are refused";

/// Each name, and whether it needs a value.
fn listed(tool: &str, heading: &str) -> Vec<(String, bool)> {
    let help = Sandbox::new().succeed(&format!("{tool} --help")).stdout;
    let section = help.split_once(&format!("{heading}:\n")).unwrap().1.lines();
    let lines = section.take_while(|line| line.is_empty() || line.starts_with(' '));
    let flag = |line: &str| {
        let mut words = line.strip_prefix("      --")?.split(' ');
        Some((words.next()?.into(), words.next().is_some_and(|word| word.starts_with('<'))))
    };
    let flags: Vec<_> = lines.filter_map(flag).collect();
    assert!(!flags.is_empty(), "{tool} lists nothing under {heading}");
    flags
}

#[test]
fn the_manual_lists_the_same_flags() {
    for (tool, page) in [("trtexec", "trtexec.md"), ("tensorRT_optimization", "driveworks.md")] {
        let page = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(page)).unwrap();
        for heading in [WORK, NOTICE, REFUSED] {
            let section = page.split_once(&format!("## {heading}\n")).unwrap().1.split("\n## ").next().unwrap();
            let cells = section.lines().filter_map(|row| row.strip_prefix("| ")?.split(" | ").next());
            let flags = cells.flat_map(|cell| cell.split("`--").skip(1));
            let written: BTreeSet<_> = flags.map(|flag| flag.split(['=', '`']).next().unwrap().to_owned()).collect();
            assert_eq!(written, listed(tool, heading).into_iter().map(|flag| flag.0).collect(), "{tool}: {heading}");
        }
    }
}

#[test]
fn flags_that_do_not_work_are_named() {
    let sandbox = with_models();
    let tools = [
        ("trtexec", "--onnx=relu.onnx --skipInference"),
        ("tensorRT_optimization", "--modelType=onnx --onnxFile=relu.onnx"),
    ];
    for (tool, model) in tools {
        let line = |name: &str, needs_value: bool| match (name, needs_value) {
            ("sparsity", _) => format!("{tool} {model} --sparsity=enable"),
            _ => format!("{tool} {model} --{name}{}", if needs_value { "=1" } else { "" }),
        };
        for (name, needs_value) in listed(tool, NOTICE) {
            let finished = sandbox.succeed(&line(&name, needs_value));
            assert_eq!(finished.stderr.matches(&format!("`--{name}` has no effect: ")).count(), 1, "{name}");
        }
        for (name, needs_value) in listed(tool, REFUSED) {
            sandbox.fails(&line(&name, needs_value), 2, &[&format!("`--{name}` is refused: ")]);
        }
        sandbox.fails(&format!("{tool} {model} --int88"), 2, &["'--int88'", "'--int8'"]);
        sandbox.fails(&format!("--json {tool} {model}"), 2, &["'--json'"]);
    }
}

/// What each flag does is tested elsewhere. Here, none may be in the table and yet be left unread.
#[test]
fn every_working_flag_is_taken() {
    let sandbox = with_models();
    sandbox.write("net.uff", uff::segmenter());
    sandbox.write("x.raw", raw(&[1.0, -2.0, 3.0]));
    sandbox.write("y.raw", raw(&[1.0, 0.0, 3.0]));
    sandbox.write("test.bin", raw(&[1.0, -2.0, 3.0, 1.0, 0.0, 3.0]));
    sandbox.write("scale.prototxt", crate::caffe::SCALE);
    sandbox.write("scale.caffemodel", crate::caffe::scale_weights());
    let modern = [
        "--onnx=relu.onnx --minShapes=x:1x3 --optShapes=x:2x3 --maxShapes=x:4x3 --shapes=x:1x3 --stronglyTyped --device=0 \
         --inputIOFormats=fp32:chw --outputIOFormats=fp32:chw --saveEngine=a.engine --verbose",
        "--loadEngine=a.engine --shapes=x:1x3 --loadInputs=x:x.raw --loadRefOutputs=y:y.raw --atol=0 --rtol=0 --iterations=2 \
         --avgRuns=1 --percentile=50 --streams=2 --infStreams=2 --sleepTime=1 --idleTime=1 --noDataTransfers --dumpOutput \
         --dumpProfile --dumpLayerInfo --profilingVerbosity=detailed --dumpRawBindingsToFile --exportOutput=o --exportTimes=t \
         --exportProfile=p --exportLayerInfo=l",
        "--uff=net.uff --uffInput=image,8,12,3 --uffNHWC --output=conv2d_1 --batch=1 --maxBatch=2 --fp16 --best",
        "--deploy=net.prototxt --explicitBatch --int8 --calibOut=a.cache --engine=b.engine --dumpLayerTime --hostTime",
        "--deploy=net.prototxt --int8 --calib=a.cache --precisionConstraints=obey --layerPrecisions=ip:fp32 \
         --layerOutputTypes=ip:fp32",
        "--deploy=scale.prototxt --model=scale.caffemodel --half2 --useDLA=1 --allowGPUFallback",
        "--deploy=net.prototxt --useDLACore=1 --target=orin --layerDeviceTypes=prob:GPU --memPoolSize=dlaGlobalDRAM:64 \
         --reportCapabilityDLA",
        "--uff=net.uff --useDLACore=0 --adjustForDLA",
    ];
    let trtexec = modern.map(|flags| format!("{flags} {QUICK}")).into_iter().chain([
        "--deploy=net.prototxt --output=ip --target=nvdla-full --buildDLAStandalone --saveEngine=a.nvdla".into(),
        "--onnx=relu.onnx --buildOnly --skipInference".into(),
    ]);
    let driveworks = [
        "--modelType=caffe --prototxt=scale.prototxt --caffemodel=scale.caffemodel --batchSize=2 --half2=1 --cudaDevice=0",
        "--modelType=caffe --prototxt=net.prototxt --int8 --calib=a.cache --explicitBatch --verbose=1 --iterations=2",
        "--modelType=uff --uffFile=net.uff --inputBlobs=image --inputDims=3x8x12 --outputBlobs=truediv --useSafeDLA",
        "--modelType=onnx --onnxFile=relu.onnx --testFile=test.bin --out=c.engine",
        "--modelType=onnx --onxxFile=relu.onnx --useDLA --target=orin --allowGPUFallback",
    ];
    let tools = [("trtexec", Vec::from_iter(trtexec)), ("tensorRT_optimization", driveworks.map(String::from).into())];
    for (tool, lines) in tools {
        lines.iter().for_each(|line| _ = sandbox.succeed(&format!("{tool} {line}")).never_says("has no effect"));
        let words = lines.iter().flat_map(|line| line.split(' '));
        let used: BTreeSet<_> = words.map(|word| word[2..].split('=').next().unwrap()).collect();
        let unused: Vec<_> =
            listed(tool, WORK).into_iter().map(|flag| flag.0).filter(|it| !used.contains(&**it)).collect();
        // What `--bf16` does depends on the device, and has a test of its own.
        assert!(unused.iter().all(|name| name == "bf16"), "{tool}: {unused:?}");
    }
}

#[test]
fn a_flag_that_cannot_apply_says_so() {
    let sandbox = with_models();
    sandbox
        .succeed("trtexec --onnx=relu.onnx --saveEngine=a.engine --skipInference --exportTimes=t.json")
        .says(&["`--exportTimes` has no effect: nothing is run"]);
    sandbox
        .trtexec("--loadEngine=a.engine --fp16")
        .says(&["`--fp16` has no effect: the engine is built already", "fp32"]);
    for flag in [
        "--allowGPUFallback",
        "--calib=absent",
        "--layerPrecisions=y:fp16",
        "--model=absent",
        "--atol=1",
        "--useDLACore=-1",
        "--device=1",
        "--memPoolSize=workspace:16",
    ] {
        let name = flag.split('=').next().unwrap();
        sandbox.trtexec(&format!("--onnx=relu.onnx {flag}")).says(&[&format!("`{name}` has no effect: ")]);
    }
}

#[test]
fn a_flag_that_is_overridden_says_so() {
    let sandbox = with_models();
    sandbox
        .trtexec("--onnx=relu.onnx --streams=3 --infStreams=2")
        .says(&["`--streams` has no effect", "has 20 queries"]);
    let optimiser = "tensorRT_optimization --modelType=onnx --onnxFile=relu.onnx";
    sandbox.succeed(&format!("{optimiser} --explicitBatch=1 --batchSize=4")).says(&["`--explicitBatch` has no effect"]);
    for line in [&format!("{optimiser} --useDLA=0"), "trtexec --onnx=relu.onnx --useDLA=0"] {
        sandbox.succeed(&format!("{line} --target=orin")).says(&["`--target` has no effect"]).never_says("estimated");
    }
}
