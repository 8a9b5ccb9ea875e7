//! trtexec with a DLA core.

use serde_json::json;

use super::{CLASSIFIER, with_models};

#[test]
fn cores_are_counted_as_each_flag_counts_them() {
    let sandbox = with_models();
    let line = |core: &str| format!("trtexec --deploy=net.prototxt --output=prob --fp16 --allowGPUFallback {core}");
    for (flag, core) in [("--useDLA=1", "core 0"), ("--useDLA=2", "core 1"), ("--useDLACore=1", "core 1")] {
        sandbox.succeed(&line(flag)).says(&[
            core,
            "xavier@",
            "`prob` is not running on DLA, and fell back to the CPU",
            "no GPU",
        ]);
    }
    sandbox.succeed(&line("--useDLA=1 --int8")).says(&["dla (xavier@8.5), int8", "placeholders"]);
    sandbox.succeed(&line("--useDLA=0")).says(&["asks for no DLA"]).never_says("xavier");
    sandbox.fails(&line("--useDLA=3"), 1, &["Cannot create DLA engine, 3 not available", "2 DLA cores", "from 1"]);
    sandbox.fails(&line("--useDLACore=2"), 1, &["Cannot create DLA engine, 2 not available", "2 DLA cores", "from 0"]);

    sandbox.trtexec("--onnx=relu.onnx --useDLACore=0 --allowGPUFallback --saveEngine=a.engine").says(&["orin@"]);
    sandbox.trtexec("--loadEngine=a.engine --useDLACore=1").says(&["core 1"]);
    sandbox.trtexec("--onnx=relu.onnx --useDLACore=0 --allowGPUFallback --target=xavier@7.1").says(&["xavier@7.1"]);
    sandbox.trtexec("--onnx=relu.onnx --saveEngine=cpu.engine");
    sandbox.fails("trtexec --loadEngine=cpu.engine --useDLACore=0", 2, &["was built for cpu"]);
}

#[test]
fn a_refusal_names_each_layer_and_what_fit_cures() {
    let sandbox = with_models();
    let refused = sandbox.fails(
        "trtexec --deploy=net.prototxt --useDLA=1",
        1,
        &["layer `prob`", "`--allowGPUFallback`", "could not build engine"],
    );
    refused.never_says("--fallback").never_says("fit`");
    sandbox.write("padded.prototxt", CLASSIFIER.replace("pad: 1", "pad: 20"));
    let line = "trtexec --deploy=padded.prototxt --output=conv1 --useDLA=1";
    sandbox.fails(line, 1, &["layer `conv1`", "20", "`fit` cures 1 layer (`conv1`)", "--adjustForDLA"]);
    sandbox.succeed(&format!("{line} --adjustForDLA")).says(&["rewrite[", "`conv1`"]).never_says("fell back");
}

#[test]
fn times_are_the_estimate_and_say_so() {
    let sandbox = with_models();
    let flags = "--deploy=net.prototxt --useDLACore=0 --allowGPUFallback --saveEngine=a.engine";
    let finished = sandbox.trtexec(&format!("{flags} --exportTimes=t --exportProfile=p"));
    let estimate = sandbox.json("inspect a.engine")["estimate"]["latency_ms"].as_f64().unwrap();
    assert!((finished.figure("Throughput: ") * estimate / 1e3 - 1.0).abs() < 1e-4);
    let timed = finished
        .stdout
        .lines()
        .skip_while(|line| !line.contains("Timing trace"))
        .filter(|line| line.contains(" ms") || line.contains("qps"));
    assert_eq!(timed.inspect(|line| assert!(line.ends_with(" [estimated]"), "{line}")).count(), 7);
    assert_eq!(sandbox.exported("t")[0]["estimated"], true);
    let profile = sandbox.exported("p");
    let layers = &profile.as_array().unwrap()[1..];
    assert_eq!(json!([layers[0]["name"], layers[1]["name"]]), json!(["{ForeignNode[conv1...ip]}", "prob"]));
    let total: f64 = layers.iter().map(|layer| layer["averageMs"].as_f64().unwrap()).sum();
    assert!((total / estimate - 1.0).abs() < 1e-6, "{total} and {estimate}");
    sandbox.succeed(&format!("trtexec {flags}")).says(&["). [estimated]\n"]);
}

#[test]
fn pins_pools_and_loadables() {
    let sandbox = with_models();
    let line = |flags: &str| format!("trtexec --deploy=net.prototxt --useDLACore=0 --buildOnly {flags}");
    sandbox.succeed(&line("--layerDeviceTypes=ip:GPU,prob:GPU")).says(&["`ip` is not running on DLA", "pinned"]);
    sandbox.fails(
        &line("--allowGPUFallback --layerDeviceTypes=prob:DLA"),
        1,
        &["layer `prob`", "`--layerDeviceTypes`"],
    );
    sandbox.succeed(&line("--output=ip --memPoolSize=dlaSRAM:0.7")).says(&["dlaSRAM of 512 KiB"]);
    sandbox.fails(&line("--output=ip --shapes=data:1x3x32x32 --memPoolSize=dlaLocalDRAM:4K"), 1, &["memory.local"]);
    sandbox.fails(&line("--buildDLAStandalone --saveEngine=a.nvdla"), 2, &["`--buildDLAStandalone` is refused"]);
    let standalone =
        line("--output=ip --target=nvdla-full --buildDLAStandalone --saveEngine=a.nvdla --inputIOFormats=hwc");
    sandbox.succeed(&standalone).says(&["`--inputIOFormats` has no effect", "strides"]);
    assert_eq!(sandbox.json("inspect a.nvdla")["kind"], "loadable");
}

/// A bundle's script packs its input in the DLA's layout, and names that only when it builds.
#[cfg(unix)]
#[test]
fn a_bundle_runs_with_this_trtexec() {
    let sandbox = with_models();
    sandbox.succeed("bundle net.prototxt --random-weights --shape 1x3x8x8 --output conv1 --target orin -o kit");
    let mut script = std::process::Command::new("sh");
    script.arg(sandbox.path("kit/run.sh")).env("TRTEXEC", sandbox.linked("trtexec").get_program());
    let status = script.env("CUDA_VISIBLE_DEVICES", "").output().unwrap().status;
    let log = String::from_utf8(sandbox.read("kit/results/whole/build.log")).unwrap();
    assert!(status.success() && log.contains("--inputIOFormats=fp16:chw16"), "{log}");
    let compared = sandbox.json("compare kit");
    assert!(compared["match"] == true && compared["notices"].to_string().contains("own trtexec"), "{compared}");
}
