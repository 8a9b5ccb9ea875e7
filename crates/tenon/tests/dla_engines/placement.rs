//! Which layers reach the open NVDLA, and what happens to the others.

use tenon::dla::Grade;
use tenon::{Builder, Device, ErrorKind, Precision};

use crate::models::{Model, answer, blamed, dla, info, layer, layers_on};

#[test]
fn a_plain_network_is_one_loadable() {
    let model = Model::plain();
    for exact in [false, true] {
        let engine = model.build(dla("nvdla-full").exact(exact).threads(1));
        assert_eq!((engine.info().precision, info(&engine).loadables.len()), (Precision::Fp16, 1));
        assert_eq!(layers_on(&engine, Device::Dla), ["first", "relu", "second", "sum", "pool", "last"]);
        let error = model.error(&engine);
        assert!((1e-5..3e-3).contains(&error), "an error of {error} is not FP16's");
        assert_eq!(answer(&engine), answer(&model.build(dla("nvdla-full").exact(exact).threads(3))));
        assert!(engine.passed_self_test().unwrap().elements > 0);
    }
}

#[test]
fn without_a_fallback_one_error_lists_every_blocker() {
    let error = Model::interrupted().refusal(dla("nvdla-full"));
    assert_eq!((error.kind(), blamed(&error)), (ErrorKind::Unfit, vec!["left", "right"]), "{error}");
    assert!(error.to_string().contains("--fallback"));
}

#[test]
fn parallel_fallbacks_cost_only_one_more_loadable() {
    let model = Model::interrupted();
    let engine = model.build(dla("nvdla-full").fallback(Device::Cpu));
    assert_eq!(layers_on(&engine, Device::Cpu), ["left", "right"]);
    let loadables = ["stem", "deeper", "mixed", "sum"].map(|name| layer(&engine, name).loadable);
    assert_eq!((loadables, info(&engine).loadables.len()), ([0, 0, 1, 1].map(Some), 2));
    assert_eq!(layer(&engine, "left").reasons[0].grade, Grade::Fails);
    assert!(model.error(&engine) < 3e-3);

    let mut context = engine.context().unwrap();
    context.infer(&[crate::models::input(&[1, 5, 9, 7], 1)]).unwrap();
    assert_eq!(context.profile().unwrap().len(), context.steps().len());
    let total: f64 = info(&engine).layers.iter().filter_map(|layer| layer.estimated_ms).sum();
    assert!(total > 0.0 && (total - info(&engine).estimated_ms).abs() < 1e-9);
    assert_eq!(layer(&engine, "left").estimated_ms, None);
}

#[test]
fn constants_and_arithmetic_with_them_never_fall_back() {
    let model = Model::new(
        "%mean = const 0.1 0.2 0.3 0.4 0.5 : f32[5,1,1]
         %deviation = const 0.5 2 -3 1.5 0.7 : f32[5,1,1]
         %table = const : f32[1,5,9,7]
         %centred = binary(sub) %x %mean
         %scaled = binary(div) %centred %deviation
         %conv = CONV %scaled %w %b
         %relu = unary(relu) %conv
         %flipped = binary(sub) %half %relu
         %doubled = binary(div) %flipped %half
         %shifted = binary(sub) %doubled %table
         %joined = concat(axis:1) %shifted %table",
    );
    assert!(model.error(&model.build(dla("nvdla-full"))) < 3e-3);
    for target in ["nvdla-full", "nvdla-large", "nvdla-small"] {
        let error = model.error(&model.build(dla(target).precision(Precision::Int8).scales(model.scales())));
        assert!(error < 5e-2, "{target}: {error}");
    }
}

#[test]
fn conversions_at_the_edges_need_no_fallback() {
    let model = Model::new(
        "%first = CONV %x %w %b
         %channels_last = transpose(order:[0,2,3,1]) %first
         %rows = reshape(shape:[63,5]) %channels_last",
    );
    let engine = model.build(dla("nvdla-full"));
    assert!(layers_on(&engine, Device::Cpu).is_empty() && model.error(&engine) < 3e-3);
}

#[test]
fn a_layer_that_only_moves_data_gets_no_loadable_of_its_own() {
    let model =
        Model::new("%first = CONV %x %w %b\n%soft = softmax(axis:3) %first\n%twice = concat(axis:1) %soft %soft");
    let engine = model.build(dla("nvdla-full").fallback(Device::Cpu));
    assert_eq!((layers_on(&engine, Device::Cpu), info(&engine).loadables.len()), (vec!["soft", "twice"], 1));
    assert_eq!(layer(&engine, "twice").reasons[0].rule, "layer.stranded");
    assert_eq!(blamed(&model.refusal(dla("nvdla-full"))), ["soft"]);
}

#[test]
fn pins_override_the_placement() {
    let model = Model::plain();
    let engine = model.build(dla("nvdla-full").layer_device("[rs]*", Device::Cpu).layer_device("second", Device::Dla));
    assert_eq!((layers_on(&engine, Device::Cpu), info(&engine).loadables.len()), (vec!["relu", "sum"], 3));
    assert_eq!(layer(&engine, "relu").reasons[0].rule, "layer.pinned");
    assert!(model.error(&engine) < 3e-3);

    let nothing = model.build(dla("nvdla-full").layer_device("*", Device::Cpu));
    assert!(model.error(&nothing) < 1e-5 && nothing.warnings()[0].contains("no layer"));
    let error = Model::interrupted().refusal(dla("nvdla-full").fallback(Device::Cpu).layer_device("left", Device::Dla));
    assert_eq!((error.kind(), blamed(&error)), (ErrorKind::Unfit, vec!["left"]));
}

#[test]
fn options_that_cannot_hold_are_refused() {
    let model = Model::plain();
    for (builder, words) in [
        (Builder::new().device(Device::Dla), "needs a target"),
        (Builder::new().fallback(Device::Cpu), "for the cpu device"),
        (dla("nvdla-full").dla_core(1), "has 1 core"),
        (dla("orin").dla_core(2), "has 2 cores"),
        (dla("nvdla-full").fallback(Device::Reference), "reference"),
        (dla("nvdla-full").precision(Precision::Fp32), "fp32"),
        (dla("nvdla-small"), "only in INT8"),
        (dla("nvdla-large").precision(Precision::Int8), "tenon calibrate"),
        (dla("nvdla-full").fit(true), "by itself"),
        (dla("nvdla-full").layer_device("absent", Device::Cpu), "`absent`"),
    ] {
        let error = model.refusal(builder);
        assert!(error.kind() == ErrorKind::Input && error.to_string().contains(words), "no `{words}` in: {error}");
    }
}
