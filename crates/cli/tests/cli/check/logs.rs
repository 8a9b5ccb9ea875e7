//! `check --log`, on logs in the forms that TensorRT's releases print.

use serde_json::Value;

use super::net::Net;
use super::networks::{batch_norm, tutorial};
use super::{Checked, list, word, words};

/// `Conv_0`, `Relu_1`, `Exp_2`, `Conv_3`, `Relu_4`. The DLA lacks only the third.
fn net() -> Net {
    Net::new("1x3x32x32", |n, x| [n.relu(n.conv(n.op("Exp", &[n.relu(n.conv(x, 8, 3, 1))]), 8, 3, 1))])
}

#[track_caller]
fn read(net: &Net, target: &str, log: impl AsRef<[u8]>) -> Checked {
    let sandbox = net.sandbox();
    sandbox.write("board.log", log);
    Checked::new(&sandbox, &format!("m.onnx --target {target} --log board.log"))
}

fn on_board<'a>(checked: &'a Checked, device: &str) -> Vec<&'a str> {
    let layers = list(&checked.json["log"]["layers"]).iter();
    layers.filter(|layer| layer["board"] == device).map(|layer| word(&layer["name"])).collect()
}

fn lines(checked: &Checked) -> &[Value] {
    list(&checked.json["log"]["lines"])
}

const LOG_7: &str = "\
[W] [TRT] Default DLA is enabled but layer Exp_2 is not supported on DLA, falling back to GPU.
[I] [TRT] --------------- Layers running on DLA: 
[I] [TRT] {Conv_0,Relu_1}, {Conv_3,Relu_4}, 
[I] [TRT] --------------- Layers running on GPU: 
[I] [TRT] Exp_2, 
";

const LOG_8: &str = "\
&&&& RUNNING TensorRT.trtexec [TensorRT v8502] # trtexec --onnx=m.onnx --fp16 --useDLACore=0 --allowGPUFallback
[01/02/2024-03:04:05] [W] [TRT] Layer 'Exp_2' (UNARY): Unsupported on DLA. Switching this layer's device type to GPU.
[01/02/2024-03:04:05] [I] [TRT] ---------- Layers Running on DLA ----------
[01/02/2024-03:04:05] [I] [TRT] [DlaLayer] {ForeignNode[Conv_0...Relu_1]}
[01/02/2024-03:04:05] [I] [TRT] [DlaLayer] {ForeignNode[Conv_3...Relu_4]}
[01/02/2024-03:04:05] [I] [TRT] ---------- Layers Running on GPU ----------
[01/02/2024-03:04:05] [I] [TRT] [GpuLayer] UNARY: Exp_2
&&&& PASSED TensorRT.trtexec [TensorRT v8502]
";

const LOG_10: &str = "\
[V] [TRT] ---------- Layers Running on DLA ----------
[V] [TRT] [DlaLayer] Conv_0
[V] [TRT] [DlaLayer] Relu_1
[V] [TRT] [DlaLayer] Conv_3
[V] [TRT] [DlaLayer] Relu_4
[V] [TRT] ---------- Layers Running on GPU ----------
[V] [TRT] [GpuLayer] Exp_2
[V] [TRT] \tNumber of DLA node candidates offloaded : 2 out of 2
";

#[test]
fn each_releases_placement_is_read() {
    for (target, log) in [("xavier@7.1", LOG_7), ("orin@8.5", LOG_8), ("orin@10.3", LOG_10)] {
        let checked = read(&net(), target, log);
        assert_eq!(on_board(&checked, "dla"), ["Conv_0", "Relu_1", "Conv_3", "Relu_4"], "{target}");
        assert_eq!(on_board(&checked, "gpu"), ["Exp_2"]);
        let log = &checked.json["log"];
        assert!(log["agrees"] == true && log["dla_subgraphs"] == 2 && list(&log["notices"]).is_empty(), "{log}");
    }
}

#[test]
fn every_form_of_line_finds_its_layer_under_every_prefix() {
    let forms = [
        ("fallback", "Default DLA is enabled but layer @ is not running on DLA, falling back to GPU."),
        ("fallback", "Default DLA is enabled but layer @ is not supported on DLA, falling back to GPU."),
        ("fallback", "DLA only supports FP16 and Int8 precision type. Switching @ device type to GPU."),
        ("fallback", "DLA supports only 8 subgraphs per DLA core. Switching to GPU for layer @"),
        ("fallback", "Layer '@' (UNARY): Unsupported on DLA. Switching this layer's device type to GPU."),
        ("fallback", "Validation failed for DLA layer: @. Switching to GPU fallback."),
        ("fatal", "Default DLA is enabled but layer @ is not running on DLA and falling back to GPU is not enabled."),
        ("fatal", "Internal DLA error for layer @. Use allowGPUFallback() to enable GPU fallback."),
        ("fatal", "Error Code 2: Internal Error (Layer '@' is not supported on DLA but GPU fallback is not enabled.)"),
        ("fatal", "DLA validation failed for layer: @"),
        ("info", "Splitting DLA subgraph at: @ because DLA validation failed for this layer."),
        ("reason", "@: Concatenation on DLA requires at least two inputs."),
        ("reason", "DLA Layer @ does not support dynamic shapes in any dimension."),
        ("reason", "@: DLA only supports concatenation on the C dimension."),
        ("reason", "@: DLA only supports slicing 4 dimensional tensors."),
        ("reason", "@: DLA cores do not support AVG Reduce operation."),
        ("reason", "@: MatMul is unsupported on DLA, relax constraints or use Convolution layer instead."),
        ("reason", "@: Unary operation: EXP is not supported on DLA."),
        ("reason", "Input tensor has less than 4 dimensions for @. At least one shuffle layer will be inserted."),
        ("reason", "@: CBUF validation failed."),
    ];
    let twice = "[2024-01-02 03:04:05] [01/02/2024-03:04:05] [W] [TRT] ";
    for prefix in ["", "WARNING: ", "INFO: [TRT]: ", "[01/02/2024-03:04:05] [TRT] [W] ", twice, "app.cpp:12 trt> "] {
        let log: String = forms.iter().map(|(_, form)| format!("{prefix}{}\n", form.replace('@', "Exp_2"))).collect();
        let checked = read(&net(), "orin", log);
        assert_eq!(lines(&checked).len(), forms.len());
        for (line, (kind, _)) in lines(&checked).iter().zip(forms) {
            assert_eq!((word(&line["kind"]), words(&line["layers"])), (kind, vec!["Exp_2"]), "{line}");
            assert!(kind == "info" || word(&line["explanation"]).contains("no Exp"), "{line}");
        }
    }
}

#[test]
fn lines_that_name_no_layer_are_explained_too() {
    for (kind, text) in [
        ("fatal", "Misc Error in buildSingleLayer: 1 (Unable to process layer.)"),
        ("fatal", "DLA Compilation failed"),
        ("info", "setDefaultDeviceType was called but no layer in the network can run on DLA."),
        ("info", "Segmenting subgraph due to mismatched batch size. Current layer has batch size: 2"),
        ("info", "DLA Softmax optimization is enabled"),
        ("reason", "This version of DLA does not support reshape layers directly connected to Slice or Concat"),
        ("reason", "[W] [TRT] The DLA has a complaint of a new kind"),
    ] {
        let checked = read(&net(), "orin", text);
        assert!(matches!(lines(&checked), [line] if line["kind"] == kind), "{text}");
        assert_eq!(checked.json["log"]["build_failed"], kind == "fatal");
    }
}

#[test]
fn a_warning_is_not_a_placement() {
    let warn =
        |name| format!("[W] [TRT] Layer '{name}' (SHUFFLE): Unsupported on DLA. Switching this layer's device\n");
    let placement = "\
        [I] [TRT] ---------- Layers Running on DLA ----------
        [I] [TRT] [DlaLayer] {ForeignNode[Conv_0...Relu_11]}
        [I] [TRT] [DlaLayer] {ForeignNode[Gemm_14 + t1 + (Unnamed Layer* 19) [Shuffle]]}
        [I] [TRT] ---------- Layers Running on GPU ----------
        [I] [TRT] [GpuLayer] REDUCE: GlobalAveragePool_12
        [I] [TRT] [GpuLayer] SHUFFLE: reshape_after_Gemm_14";
    let log = ["GlobalAveragePool_12", "Flatten_13", "t1", "ONNXTRT_Broadcast"].map(warn).concat() + placement;
    let checked = read(&tutorial(batch_norm, "GlobalAveragePool"), "orin", log);
    assert_eq!((on_board(&checked, "gpu"), on_board(&checked, "dla").len()), (vec!["GlobalAveragePool_12"], 13));
    assert!(lines(&checked)[1..].iter().all(|line| word(&line["explanation"]).contains("folded")));
    assert_eq!(checked.json["log"]["agrees"], true);
}

#[test]
fn disagreements_are_shown_both_ways() {
    let log = LOG_10.replace("[DlaLayer] Conv_3", "[DlaLayer] Exp_2").replace("[GpuLayer] Exp_2", "[GpuLayer] Conv_3");
    let checked = read(&net(), "orin", log.replace("2 out of 2", "3 out of 3"));
    assert_eq!((list(&checked.json["log"]["disagreements"]).len(), &checked.json["log"]["agrees"]), (2, &false.into()));
    checked.says(&["`Exp_2`: predicted gpu, but the board has dla", "`Conv_3`: predicted dla", "the board has 3"]);
}

#[test]
fn a_failure_on_the_board_exits_1_though_the_network_is_predicted_to_fit() {
    let sandbox = Net::new("1x3x32x32", |n, x| [n.conv(x, 8, 3, 1)]).sandbox();
    sandbox.write("bad.log", "Internal DLA error for layer Conv_0. Use allowGPUFallback() to enable GPU fallback.");
    let failed = sandbox.run("check m.onnx --target xavier@6.0 --log bad.log");
    assert!(failed.status == Some(1) && failed.stdout.contains("predicted to fit, but the build failed"));
    sandbox.write("good.log", "Layers running on DLA: \n{Conv_0}, \nLayers running on GPU: \n\n");
    sandbox.succeed("check m.onnx --target xavier@7.1 --log good.log");
}

#[test]
fn unnamed_layers_are_matched_by_position_with_a_warning() {
    let log = "Internal DLA error for layer (Unnamed Layer* 3) [Convolution]. Use allowGPUFallback() to enable";
    let checked = read(&net(), "xavier@6.0", log);
    assert_eq!(on_board(&checked, "gpu"), ["Conv_3"]);
    checked.says(&["which is a guess"]);
}

#[test]
fn a_log_of_something_else_is_noticed() {
    read(&net(), "orin@10.3 --precision int8", LOG_8).says(&["from TensorRT 8.5", "the build was in fp16"]);
    read(&net(), "orin@8.5", LOG_8.replace('_', "-")).says(&["none of this model's layers"]);
    read(&net(), "orin@8.5", LOG_8.replace("--useDLACore=0", "")).says(&["not given --useDLACore"]);
    let both = read(&net(), "orin@8.5", LOG_8.to_string() + &LOG_8.replace('_', "-"));
    both.says(&["2 builds; number 1"]);
    let sandbox = net().sandbox();
    sandbox.write("notes.txt", "nothing of the kind");
    sandbox.refuse("check m.onnx --target orin --log notes.txt", 2, &["notes.txt", "no line of it"]);
    sandbox.refuse("check m.onnx --target orin --log absent.log", 2, &["absent.log", "cannot be read"]);
}

#[test]
fn a_log_reads_the_same_however_it_was_saved() {
    for log in [LOG_7, LOG_8] {
        let expected = read(&net(), "orin@8.5", log).json;
        let utf16 = Vec::from_iter(format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes));
        let coloured = log.lines().map(|line| format!("\x1b[0;33m{line}\x1b[0m\n")).collect::<String>();
        let texts = [
            log.replace('\n', "\r\n"),
            log.replace('\n', "\r"),
            log.replace(' ', "\u{a0}"),
            format!("\u{feff}{log}"),
            coloured,
        ];
        for saved in texts.map(String::into_bytes).into_iter().chain([utf16, [log.as_bytes(), b"\xff\0"].concat()]) {
            assert_eq!(read(&net(), "orin@8.5", saved).json, expected);
        }
    }
}

#[test]
fn a_build_with_nothing_on_the_dla_disagrees() {
    let net = Net::new("1x3x32x32", |n, x| [n.relu(n.conv(x, 8, 3, 1))]);
    for log in [
        "[W] [TRT] setDefaultDeviceType was called but no layer in the network can run on DLA.",
        "[V] [TRT] Number of DLA node candidates offloaded : 0 out of 1",
        "[TRT] --- Layers Running on DLA ---\n[TRT] --- Layers Running on GPU ---\n[TRT] [GpuLayer] Conv_0",
    ] {
        let checked = read(&net, "orin", log);
        assert_eq!(on_board(&checked, "gpu"), ["Conv_0", "Relu_1"], "{log}");
        checked.says(&["predicted dla, but the board has gpu", "the board has 0"]);
        let sandbox = net.sandbox();
        sandbox.write("board.log", log);
        assert_eq!(sandbox.run("check m.onnx --target orin --log board.log").status, Some(1));
    }
}
