//! Xavier and Orin, whose placement is predicted and whose values are approximated.

use tenon::dla::{Placement, Precision};
use tenon::{DType, Device, ErrorKind, LoadOptions, Network};

use crate::models::{Model, answer, blamed, dla, info, layer, layers_on};

fn padded_deconvolution() -> Model {
    Model::new(
        "%first = CONV %x %w %b
         %up = deconv(window:(kernel:(3,3),stride:(2,2),pad_before:(1,1),pad_after:(1,1))) %first %w %b
         %relu = unary(relu) %up
         %leaky = unary(leaky_relu(slope:0.1)) %relu
         %last = CONV %leaky %w %b",
    )
}

#[test]
fn placement_is_that_of_the_check() {
    for model in [padded_deconvolution(), Model::interrupted(), Model::plain()] {
        for target in ["xavier@6.0", "xavier", "orin"] {
            let engine = model.build(dla(target).fallback(Device::Cpu));
            let report = model.network.check(target.parse().unwrap(), Precision::Fp16).unwrap();
            for predicted in &report.layers {
                let expected = match predicted.device {
                    Placement::Dla => Some(Device::Dla),
                    Placement::Gpu => Some(Device::Cpu),
                    Placement::Folded => None,
                };
                assert_eq!(layer(&engine, &predicted.name).device, expected, "{target}: {}", predicted.name);
            }
            assert!(model.error(&engine) < 3e-3 && info(&engine).estimated_ms > 0.0);
            assert!(engine.notices().iter().any(|notice| notice.contains("approximation")));
        }
    }
}

#[test]
fn fitting_removes_the_need_for_a_fallback() {
    let model = padded_deconvolution();
    let error = model.refusal(dla("xavier@7.1"));
    assert!(error.kind() == ErrorKind::Unfit && blamed(&error).contains(&"up") && error.to_string().contains("--fit"));
    let engine = model.build(dla("xavier@7.1").fit(true));
    assert!(info(&engine).fitted && info(&engine).loadables.len() == 1 && model.error(&engine) < 3e-3);
    let rounded = model.build(dla("xavier@7.1").fit(true).precision(tenon::Precision::Int8).scales(model.scales()));
    assert!(model.error(&rounded) < 6e-2, "{}", model.error(&rounded));
}

#[test]
fn what_fitting_leaves_can_fall_back() {
    let model = Model::new(
        "%up = deconv(window:(kernel:(3,3),stride:(2,2),pad_before:(1,1),pad_after:(1,1))) %x %w %b
         %running = cumulative_sum(axis:2) %up
         %last = CONV %running %w %b",
    );
    assert_eq!(blamed(&model.refusal(dla("orin").fit(true))), ["running"]);
    let engine = model.build(dla("orin").fit(true).fallback(Device::Cpu));
    assert!(layers_on(&engine, Device::Cpu) == ["running"] && model.error(&engine) < 3e-3);
}

#[test]
fn the_cpu_stands_in_for_what_only_the_board_has() {
    let model = Model::new("%first = CONV %x %w %b\n%soft = softmax(axis:1) %first");
    let engine = model.build(dla("orin"));
    let soft = layer(&engine, "soft");
    assert!(
        soft.device == Some(Device::Dla)
            && soft.is_emulated
            && soft.reasons.iter().any(|it| it.rule == "layer.emulated")
    );
    assert!(!layer(&engine, "first").is_emulated && model.error(&engine) < 3e-3);
    assert_eq!(answer(&engine).cast(DType::F16).cast(DType::F32), answer(&engine));
}

#[test]
fn a_hazard_warns() {
    let model = Model::new(
        "%wide = const : f32[5,32,4,4]
         %bias = const : f32[32]
         %up = deconv(window:(kernel:(4,4),stride:(4,4))) %x %wide %bias",
    );
    let engine = model.build(dla("xavier@7.1"));
    assert!(
        engine.warnings().iter().any(|it| it.starts_with("hazard[") && it.contains("`up`")),
        "{:?}",
        engine.warnings()
    );
}

#[test]
fn several_shapes_are_refused() {
    let model = Model::plain();
    let network = Network::load_with(model.path("m.onnx"), &LoadOptions::new().batch_range(1, 1, 2)).unwrap();
    assert_eq!(dla("orin").build(&network).unwrap_err().diagnostics()[0].code, "input.shape");
}
