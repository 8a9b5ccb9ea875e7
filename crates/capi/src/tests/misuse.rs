//! Null, bad arguments and panics give errors, and leave the objects sound.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use tenon::{CustomLayer, DType, Definition, LayerBuffers, LayerCall, LayerError, Op, TensorType};

use super::*;
use crate::dla::*;
use crate::streams::*;

const NULL: Text = Text::NULL;

/// For a result that a failing call need not write.
macro_rules! out {
    () => {
        Some(&mut MaybeUninit::uninit())
    };
}

#[test]
fn each_null_is_refused_by_name() {
    let (mut options, mut builder, shape) = (options(), builder(&[]), Shape::new(&PICTURE));
    let network = &road(&options);
    let engine = &build(&builder, network);
    let (context, word, orin, fp16) = (&mut context(engine), text(c"image"), text(c"orin"), text(c"fp16"));
    context.inner.input_bytes_mut("image").unwrap();
    ok(tenon_context_run(Some(context), None));
    let refusals = unsafe {
        [
            ("options", tenon_options_new(None)),
            ("options", tenon_options_shape(None, word, Some(&shape))),
            ("shape", tenon_options_shape(Some(&mut options), word, None)),
            ("options", tenon_options_batch(None, 1, 1, 1)),
            ("options", tenon_options_output(None, word)),
            ("name", tenon_options_output(Some(&mut options), NULL)),
            ("options", tenon_options_weights(None, word)),
            ("path", tenon_options_weights(Some(&mut options), NULL)),
            ("options", tenon_options_random_weights(None)),
            ("path", tenon_network_load(NULL, None, out!())),
            ("network", tenon_network_load(word, None, None)),
            ("data", tenon_network_load_bytes(null(), 1, None, out!())),
            ("network", tenon_network_describe(None, out!())),
            ("json", tenon_network_describe(Some(network), None)),
            ("network", tenon_network_check(None, orin, fp16, out!())),
            ("target", tenon_network_check(Some(network), NULL, fp16, out!())),
            ("precision", tenon_network_check(Some(network), orin, NULL, out!())),
            ("network", tenon_network_fit(None, orin, fp16, NULL, 0, NULL, out!())),
            ("target", tenon_network_fit(Some(network), NULL, fp16, NULL, 0, NULL, out!())),
            ("json", tenon_network_fit(Some(network), orin, fp16, NULL, 0, NULL, None)),
            ("builder", tenon_builder_new(None)),
            ("builder", tenon_builder_set(None, text(c"precision"), fp16)),
            ("setting", tenon_builder_set(Some(&mut builder), NULL, fp16)),
            ("builder", tenon_builder_set_layer(None, word, text(c"precision"), fp16)),
            ("layers", tenon_builder_set_layer(Some(&mut builder), NULL, text(c"precision"), fp16)),
            ("value", tenon_builder_set_layer(Some(&mut builder), word, text(c"precision"), NULL)),
            ("builder", tenon_builder_on_progress(None, None, null_mut())),
            ("builder", tenon_builder_dla_placement(None, Some(network), out!())),
            ("network", tenon_builder_dla_placement(Some(&builder), None, out!())),
            ("builder", tenon_engine_build(None, Some(network), out!())),
            ("network", tenon_engine_build(Some(&builder), None, out!())),
            ("engine", tenon_engine_build(Some(&builder), Some(network), None)),
            ("path", tenon_engine_load(None, NULL, out!())),
            ("data", tenon_engine_load_bytes(None, null(), 1, out!())),
            ("engine", tenon_engine_save(None, word)),
            ("path", tenon_engine_save(Some(engine), NULL)),
            ("engine", tenon_engine_save_timing_cache(None, word)),
            ("engine", tenon_engine_describe(None, out!())),
            ("engine", tenon_context_new(None, out!())),
            ("context", tenon_context_new(Some(engine), None)),
            ("context", tenon_context_counts(None, None, None)),
            ("context", tenon_context_input(None, 0, out!())),
            ("port", tenon_context_input(Some(context), 0, None)),
            ("port", tenon_context_output(Some(context), 0, None)),
            ("context", tenon_context_set_shapes(None, &shape, 1)),
            ("shapes", tenon_context_set_shapes(Some(context), null(), 1)),
            ("context", tenon_context_set_input(None, word, F32, None, null(), 0)),
            ("name", tenon_context_set_input(Some(context), NULL, F32, None, null(), 0)),
            ("data", tenon_context_set_input(Some(context), word, F32, None, null(), 4)),
            ("data", tenon_context_input_memory(Some(context), word, None, None)),
            ("context", tenon_context_run(None, None)),
            ("context", tenon_context_read_output(None, word, null_mut(), 0, None)),
            ("data", tenon_context_read_output(Some(context), text(c"scores"), null_mut(), 1 << 20, None)),
            ("name", tenon_context_output_memory(Some(context), NULL, out!(), None)),
            ("context", tenon_context_profile(None, 1, out!())),
            ("context", tenon_context_enqueue(None, null(), 0, null(), 0, null_mut())),
            ("inputs", tenon_context_enqueue(Some(context), null(), 1, null(), 0, null_mut())),
            ("outputs", tenon_context_enqueue(Some(context), null(), 0, null(), 1, null_mut())),
            ("context", tenon_context_wait(None, null_mut(), 0)),
            ("shapes", tenon_context_wait(Some(context), null_mut(), 1)),
        ]
    };
    refusals.into_iter().for_each(|(name, status)| refused(status, &format!("`{name}` is null")));
    for (setting, _) in SETTINGS {
        refused(tenon_builder_set(Some(&mut builder), text(&path(setting)), NULL), "`value` is null");
    }
    assert!(tenon_error_diagnostic(None, 0).is_none());
}

#[test]
fn a_bad_argument_is_explained_and_changes_nothing() {
    let (mut options, mut builder) = (options(), builder(&[(c"precision", c"fp16")]));
    let mut set = |name, value| tenon_builder_set(Some(&mut builder), text(name), text(value));
    refused(set(c"presicion", c"fp32"), "precision, self-test");
    refused(set(c"precision", c"half"), "`fp16`");
    refused(set(c"threads", c"-1"), "not negative");
    refused(set(c"fit", c"yes"), "`true` or `false`");
    refused(set(c"target", c"nano"), "nano");
    refused(set(c"device", c"\xff"), "not UTF-8");
    refused(set(c"calibration", c""), "is empty");
    refused(tenon_builder_set_layer(Some(&mut builder), text(c"*"), text(c"threads"), text(c"1")), "device, precision");
    refused(tenon_options_shape(Some(&mut options), NULL, Some(&Shape { rank: 9, ..Shape::new(&[]) })), "not 9");
    let network = &road(&options);
    let engine = build(&builder, network);
    assert_eq!(engine.info().precision, tenon::Precision::Fp16);

    let (orin, fp16) = (text(c"orin"), text(c"fp16"));
    refused(tenon_network_check(Some(network), orin, text(c"fp32"), out!()), "fp16");
    refused(tenon_network_fit(Some(network), orin, fp16, NULL, 4, NULL, out!()), "0x4");
    ok(tenon_options_batch(Some(&mut options), 1, 1, 2));
    refused(tenon_network_check(Some(&road(&options)), orin, fp16, out!()), "only one");

    let (context, mut memory) = (&mut context(&engine), vec![0f32; 3 * 32 * 64]);
    let (data, bytes, image, scores) = (memory.as_mut_ptr().cast(), 4 * memory.len(), text(c"image"), text(c"scores"));
    refused(tenon_context_run(Some(context), None), "has not been set");
    refused(tenon_context_input(Some(context), 1, out!()), "no input 1");
    refused(tenon_context_output(Some(context), usize::MAX, out!()), "no output");
    unsafe {
        refused(tenon_engine_load_bytes(None, data, bytes, out!()), "engine");
        refused(tenon_network_load_bytes(null(), 0, None, out!()), "empty");
        refused(tenon_context_set_input(Some(context), scores, F32, None, data, bytes), "the inputs are: `image`");
        refused(tenon_context_set_input(Some(context), image, 0, None, data, bytes), "0 is not an element type");
        refused(tenon_context_set_input(Some(context), image, F32 + 1, None, data, bytes), "given f16");
        refused(tenon_context_set_input(Some(context), image, F32, None, data, bytes - 1), "24576 bytes");
        refused(tenon_context_set_input(Some(context), image, F32, None, data, usize::MAX), "more than memory");
        refused(tenon_context_set_shapes(Some(context), &Shape::new(&[usize::MAX; 4]), 1), "takes 1x3x32x64");
        refused(tenon_context_set_shapes(Some(context), null(), 0), "0 shapes for 1 input");
        refused(tenon_context_read_output(Some(context), scores, data, bytes, None), "until a run");
        ok(tenon_context_set_input(Some(context), image, F32, None, data, bytes));
        ok(tenon_context_run(Some(context), None));
        refused(tenon_context_read_output(Some(context), scores, data, bytes, None), "40960 bytes");
        refused(tenon_context_enqueue(Some(context), &data.cast_const(), 1, &data, 1, null_mut()), "cpu device");
        refused(tenon_context_wait(Some(context), null_mut(), 0), "not enqueued");
        refused(tenon_context_wait(Some(context), [Shape::new(&[]); 2].as_mut_ptr(), 2), "room for 2");
    }
    refused(tenon_context_profile(Some(context), 0, out!()), "at least one run");
}

#[test]
fn a_failure_has_its_diagnostics_and_a_null_result() {
    let folder = tempfile::tempdir().unwrap();
    let (absent, mut slot) = (folder.path().join("absent.onnx"), MaybeUninit::<Option<Box<Network>>>::uninit());
    unsafe { slot.as_mut_ptr().write_bytes(0xff, 1) };
    let error = tenon_network_load(text(&path(&absent)), None, Some(&mut slot));
    assert!(unsafe { slot.as_ptr().cast::<*const Network>().read() }.is_null());
    let found = tenon_error_diagnostic(error.as_deref(), 0).unwrap();
    assert_eq!(
        [found.code, found.file, found.layer].map(read),
        [Some("file.read"), absent.to_str(), None].map(|it| it.map(String::from))
    );
    assert!([found.message, found.help].iter().all(|&part| message(&error).contains(&read(part).unwrap())));
    assert!(tenon_error_diagnostic(error.as_deref(), 1).is_none());
}

struct Panics;

impl CustomLayer for Panics {
    fn outputs(&self, call: &LayerCall) -> Result<Vec<TensorType>, LayerError> {
        Ok(call.inputs().into())
    }

    fn run(&self, call: &LayerCall, _: &mut LayerBuffers<'_>) -> Result<(), LayerError> {
        panic!("planted\0in {}", call.inputs()[0])
    }
}

#[test]
fn a_panic_in_a_build_or_a_run_becomes_an_error() {
    let mut net = Definition::new();
    net.custom_layer("Panics", Arc::new(Panics)).unwrap();
    let x = net.input("x", DType::F32, &[2]).unwrap();
    let y = net.add("y", Op::new("Panics", &[x])).unwrap();
    net.output(y).unwrap();
    let network = net.finish().unwrap();
    let mut context = context(&build(&builder(&[(c"self-test", c"false")]), &network));
    ok(tenon_context_input_memory(Some(&mut context), text(c"x"), out!(), None));
    for error in
        [tenon_engine_build(Some(&builder(&[])), Some(&network), out!()), tenon_context_run(Some(&mut context), None)]
    {
        assert_eq!(tenon_error_kind(error.as_deref()), ERROR_INTERNAL);
        assert!(message(&error).contains("in f32[2]"), "{}", message(&error));
    }
}
