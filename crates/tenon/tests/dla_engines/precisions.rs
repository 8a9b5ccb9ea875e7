//! INT8, mixed precision, and FP16's range.

use tenon::int8::Scales;
use tenon::{Device, ErrorKind, Network, Precision};

use crate::models::{Model, answer, blamed, dla, info, layers_on};

#[test]
fn int8_runs_on_every_configuration() {
    let model = Model::plain();
    for target in ["nvdla-full", "nvdla-large", "nvdla-small", "orin"] {
        let engine = model.build(dla(target).precision(Precision::Int8).scales(model.scales()));
        let error = model.error(&engine);
        assert!((1e-3..5e-2).contains(&error), "{target}: an error of {error} is not INT8's");
        let step = info(&engine).loadables[0].outputs[0].step;
        assert!(answer(&engine).to_f32().iter().all(|x| (x / step - (x / step).round()).abs() < 1e-3));
    }
}

#[test]
fn a_quantised_model_brings_its_own_scales() {
    let model = Model::plain();
    model.network.save_quantised_onnx(model.path("qdq.onnx"), None, &model.scales()).unwrap();
    let quantised = Network::load(model.path("qdq.onnx")).unwrap();
    // The model does not round its last result.
    for target in ["nvdla-full", "orin"] {
        let engine = dla(target).build(&quantised).unwrap_or_else(|error| panic!("{target}: {error}"));
        let precisions: Vec<_> = info(&engine).loadables.iter().map(|loadable| loadable.precision).collect();
        assert_eq!(precisions, [Precision::Int8, Precision::Fp16]);
        assert!(engine.notices().iter().any(|notice| notice.contains("(`last`) in FP16")));
        assert!(model.error(&engine) < 5e-2, "{target}: {}", model.error(&engine));
    }
    assert_eq!(blamed(&dla("nvdla-small").build(&quantised).unwrap_err()), ["last"]);
    let engine = dla("nvdla-small").fallback(Device::Cpu).build(&quantised).unwrap();
    assert!(layers_on(&engine, Device::Cpu) == ["last"] && model.error(&engine) < 5e-2);
    assert!(model.error(&dla("nvdla-full").precision(Precision::Fp16).build(&quantised).unwrap()) < 2e-2);
    assert!(dla("nvdla-small").scales(model.scales()).build(&quantised).is_err());
}

#[test]
fn placeholders_serve_for_timing_and_a_strange_cache_is_refused() {
    let (model, builder) = (Model::plain(), dla("nvdla-small").precision(Precision::Int8).fallback(Device::Cpu));
    let engine = model.build(builder.clone().placeholder_scales(true));
    assert!(engine.info().placeholder_scales && layers_on(&engine, Device::Cpu).is_empty());
    let error = model.refusal(builder.scales(Scales::from_iter([("another", 0.1)])));
    assert_eq!((error.kind(), error.diagnostics()[0].code), (ErrorKind::Input, "int8.scales"));
}

#[test]
fn a_layer_may_have_a_precision_of_its_own() {
    let model = Model::plain();
    let mixed =
        |target, own| dla(target).precision(Precision::Int8).scales(model.scales()).layer_precision("last", own);
    let engine = model.build(mixed("nvdla-full", Precision::Fp16));
    let precisions: Vec<_> = info(&engine).loadables.iter().map(|loadable| loadable.precision).collect();
    assert!(precisions == [Precision::Int8, Precision::Fp16] && model.error(&engine) < 5e-2);
    for (target, own) in [("nvdla-small", Precision::Fp16), ("nvdla-full", Precision::Fp32), ("orin", Precision::Fp32)]
    {
        assert_eq!(blamed(&model.refusal(mixed(target, own))), ["last"]);
        assert_eq!(layers_on(&model.build(mixed(target, own).fallback(Device::Cpu)), Device::Cpu), ["last"]);
    }
}

#[test]
fn the_self_test_names_the_layer_that_overflows() {
    let model = Model::new(
        "%gain = const 3000 : f32[1]
         %first = CONV %x %w %b
         %relu = unary(relu) %first
         %large = binary(mul) %relu %gain
         %square = binary(mul) %large %large
         %pool = pool(kind:max,window:(kernel:(2,2))) %square",
    );
    let error = model.refusal(dla("nvdla-full"));
    assert_eq!((error.diagnostics()[0].code, blamed(&error)), ("self-test.overflow", vec!["square"]), "{error}");
}

#[test]
fn the_self_test_passes_the_tail_of_a_table_with_a_warning() {
    let model = Model::new("%offset = const 9 : f32[1]\n%low = binary(sub) %x %offset\n%tiny = unary(sigmoid) %low");
    let engine = model.build(dla("nvdla-full"));
    assert!(engine.passed_self_test().unwrap().worst_error > 1e-2 && engine.warnings()[0].contains("rounding alone"));
    assert!(Model::plain().build(dla("nvdla-full")).warnings().is_empty());
}

#[test]
fn the_self_test_passes_a_network_whose_terms_cancel() {
    let model = Model::new(
        "%offset = const 300 : f32[1]
         %first = CONV %x %w %b
         %raised = binary(add) %first %offset
         %pool = pool(kind:max,window:(kernel:(2,2))) %raised
         %lowered = binary(sub) %pool %offset",
    );
    assert!(model.build(dla("nvdla-full")).passed_self_test().unwrap().worst_error > 1e-2);
}
