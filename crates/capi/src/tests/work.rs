//! Sound calls give what the Rust interface gives.

use std::ffi::c_void;
use std::fs;
use std::io::Write;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering};

use cudarc::driver::result::{self as cuda, stream::StreamKind};
use serde_json::json;
use tenon::int8::{Calibrator, Method};
use tenon::{DType, Definition, Op, Precision, Tensor};

use super::*;
use crate::dla::*;
use crate::streams::*;

fn pictures(batch: usize) -> Tensor {
    let values = (0..batch * 3 * 32 * 64).map(|index| (index * 37 % 251) as f32);
    Tensor::new(&[batch, 3, 32, 64], values.collect()).unwrap()
}

fn expected(engine: &Engine, input: &Tensor) -> Tensor {
    engine.context().unwrap().infer(std::slice::from_ref(input)).unwrap().remove(0)
}

fn infer(context: &mut NamedContext, input: &Tensor) -> Tensor {
    let [from, to] = [tenon_context_input, tenon_context_output].map(|port| result(|out| port(Some(context), 0, out)));
    let [from, to] = [from, to].map(|port| (unsafe { CStr::from_ptr(port.name) }.to_owned(), port.dtype));
    let (shape, bytes) = (Shape::new(input.shape()), input.bytes());
    ok(unsafe {
        tenon_context_set_input(Some(context), text(&from.0), from.1, Some(&shape), bytes.as_ptr().cast(), bytes.len())
    });
    assert!(result(|out| tenon_context_run(Some(context), out)) > 0.0);
    let mut data = vec![0u8; result(|out| tenon_context_output(Some(context), 0, out)).bytes];
    let (start, room) = (data.as_mut_ptr().cast(), data.len());
    let shape = result(|out| unsafe { tenon_context_read_output(Some(context), text(&to.0), start, room, out) });
    let (dtype, shape) = (crate::tensor::dtype(to.1).unwrap(), shape.get().unwrap());
    data.truncate(shape.iter().product::<usize>() * dtype.size());
    Tensor::from_bytes(dtype, shape, data).unwrap()
}

#[test]
fn engines_from_files_and_memory_give_the_same_bits_at_each_batch() {
    let (folder, model, mut options) = (tempfile::tempdir().unwrap(), fs::read(ROAD).unwrap(), options());
    ok(tenon_options_batch(Some(&mut options), 1, 1, 4));
    let network =
        made(|out| unsafe { tenon_network_load_bytes(model.as_ptr().cast(), model.len(), Some(&options), out) });
    let (fresh, file) = (build(&builder(&[(c"threads", c"2")]), &network), folder.path().join("road.engine"));
    ok(tenon_engine_save(Some(&fresh), text(&path(&file))));
    let saved = fs::read(&file).unwrap();
    let loaded = made(|out| tenon_engine_load(None, text(&path(&file)), out));
    let copied = made(|out| unsafe { tenon_engine_load_bytes(None, saved.as_ptr().cast(), saved.len(), out) });
    let described = json(|out| tenon_engine_describe(Some(&copied), out));
    assert_eq!(described["outputs"], json!([{"name": "scores", "dtype": "f32", "shape": [1, 5, 32, 64]}]));
    assert_eq!((described["shapes"].as_array().unwrap().len(), fresh.threads()), (4, 2));
    for mut context in [loaded, copied].map(|engine| context(&engine)) {
        for input in [1, 3].map(pictures) {
            assert_eq!(infer(&mut context, &input), expected(&fresh, &input));
        }
    }
}

#[test]
fn its_own_memory_needs_no_copy_and_can_be_profiled() {
    let mut options = options();
    ok(tenon_options_shape(Some(&mut options), text(c"image"), Some(&Shape::new(&[2, 3, 32, 64]))));
    let (engine, input) = (build(&builder(&[]), &road(&options)), pictures(2));
    let (mut context, mut bytes) = (context(&engine), MaybeUninit::uninit());
    ok(unsafe { tenon_context_set_shapes(Some(&mut context), &Shape::new(input.shape()), 1) });
    let memory = result(|out| tenon_context_input_memory(Some(&mut context), text(c"image"), out, Some(&mut bytes)));
    unsafe { std::slice::from_raw_parts_mut(memory.cast::<u8>(), bytes.assume_init()) }.copy_from_slice(input.bytes());
    ok(tenon_context_run(Some(&mut context), None));
    let memory = result(|out| tenon_context_output_memory(Some(&context), text(c"scores"), out, Some(&mut bytes)));
    assert!(
        unsafe { std::slice::from_raw_parts(memory.cast::<u8>(), bytes.assume_init()) }
            == expected(&engine, &input).bytes()
    );

    let profile = json(|out| tenon_context_profile(Some(&mut context), 2, out));
    let layers = profile["steps"].as_array().unwrap().iter().map(|step| step["layers"].clone());
    assert_eq!(Vec::from_iter(layers), Vec::from_iter(context.inner.steps().iter().map(|step| json!(step.layers))));
}

#[test]
fn an_output_whose_size_depends_on_the_data_is_trimmed() {
    let mut net = Definition::new();
    let x = net.input("x", DType::I32, &[2, 2]).unwrap();
    let places = net.add("places", Op::new("NonZero", &[x])).unwrap();
    net.output(places).unwrap();
    let mut context = context(&build(&builder(&[]), &net.finish().unwrap()));
    let found = infer(&mut context, &Tensor::new(&[2, 2], vec![0, 7, 7, 0]).unwrap());
    assert_eq!(found, Tensor::new(&[2, 2], vec![0i64, 1, 1, 0]).unwrap());
}

#[test]
fn settings_reach_the_engine_and_progress_the_caller() {
    unsafe extern "C" fn count(user: *mut c_void, stage: *const c_char, done: usize, total: usize) {
        let is_sound = read(stage).is_some_and(|stage| !stage.is_empty()) && done <= total;
        unsafe { &*user.cast::<AtomicUsize>() }.fetch_add(is_sound.into(), Ordering::Relaxed);
    }
    let (folder, network, calls) = (tempfile::tempdir().unwrap(), road(&options()), AtomicUsize::new(0));
    let cache = folder.path().join("road.cache");
    save_scales(&network, &cache);
    let mut builder = builder(&[(c"precision", c"int8"), (c"calibration", &path(&cache))]);
    let described = json(|out| tenon_network_describe(Some(&network), out));
    let first = described["layers"].as_array().unwrap().iter().find(|layer| layer["op"] == "Conv").unwrap()["name"]
        .as_str()
        .unwrap();
    ok(tenon_builder_set_layer(Some(&mut builder), text(&path(first)), text(c"precision"), text(c"fp32")));
    ok(unsafe { tenon_builder_on_progress(Some(&mut builder), Some(count), (&raw const calls).cast_mut().cast()) });
    let info = build(&builder, &network).info().clone();
    assert_eq!((info.precision, info.layer_precisions), (Precision::Int8, vec![(first.into(), Precision::Fp32)]));
    assert!(calls.load(Ordering::Relaxed) > 0);

    let (engine, times) =
        (build(&self::builder(&[(c"self-test", c"false")]), &network), path(folder.path().join("times")));
    assert!(engine.passed_self_test().is_none());
    ok(tenon_engine_save_timing_cache(Some(&engine), text(&times)));
    ok(tenon_builder_set(Some(&mut builder), text(c"timing-cache"), text(&times)));
}

fn save_scales(network: &Network, cache: &Path) {
    let mut calibrator = Calibrator::new(network).unwrap();
    calibrator.add(&[pictures(1)]).unwrap();
    calibrator.scales(Method::MinMax).unwrap().save(cache).unwrap();
}

#[test]
fn settings_imply_what_they_do_on_the_command_line() {
    let (folder, network) = (tempfile::tempdir().unwrap(), road(&options()));
    let cache = folder.path().join("road.cache");
    save_scales(&network, &cache);
    let built = |settings: &[(&CStr, &CStr)]| {
        let engine = build(&builder(&[settings, &[(c"self-test", c"false")]].concat()), &network);
        format!("{} {}", engine.info().device, engine.info().precision)
    };
    assert_eq!(built(&[(c"calibration", &path(&cache))]), "cpu int8");
    assert_eq!(built(&[(c"target", c"orin"), (c"fallback", c"cpu")]), "dla fp16");
    assert_eq!(built(&[(c"precision", c"bf16"), (c"fallback", c"cpu"), (c"fallback", c"none")]), "cpu bf16");
    let contrary = builder(&[(c"device", c"cpu"), (c"target", c"orin")]);
    refused(tenon_engine_build(Some(&contrary), Some(&network), Some(&mut MaybeUninit::uninit())), "the cpu device");
}

#[test]
fn a_fit_never_replaces_what_it_was_made_from() {
    let folder = tempfile::tempdir().unwrap();
    let [model, cache] = ["road.onnx", "out.cache"].map(|name| folder.path().join(name));
    fs::copy(ROAD, &model).unwrap();
    let network = made(|out| tenon_network_load(text(&path(&model)), Some(&options()), out));
    save_scales(&network, &cache);
    let contents = || [&model, &cache].map(|file| fs::read(file).unwrap());
    let (before, scales) = (contents(), path(&cache));
    for (name, words) in [("out.onnx", "made from"), ("./road.onnx", "made from"), ("new.cache", "this one file")] {
        let (file, mut slot) = (path(folder.path().join(name)), MaybeUninit::uninit());
        let (orin, int8) = (text(c"orin"), text(c"int8"));
        refused(
            tenon_network_fit(Some(&network), orin, int8, text(&scales), FIT_SPLIT, text(&file), Some(&mut slot)),
            words,
        );
        assert!(contents() == before && fs::read_dir(&folder).unwrap().count() == 2, "{name}");
    }
}

#[test]
fn an_engine_of_tensorrt_is_explained() {
    let (folder, contents) = (tempfile::tempdir().unwrap(), [&b"ftrt"[..], &[0; 64]].concat());
    let file = folder.path().join("a.trt");
    fs::write(&file, &contents).unwrap();
    let (data, bytes) = (contents.as_ptr().cast(), contents.len());
    for status in [
        tenon_engine_load(None, text(&path(&file)), Some(&mut MaybeUninit::uninit())),
        unsafe { tenon_engine_load_bytes(None, data, bytes, Some(&mut MaybeUninit::uninit())) },
        tenon_network_load(text(&path(&file)), None, Some(&mut MaybeUninit::uninit())),
    ] {
        refused(status, "this is a TensorRT engine");
    }
}

#[test]
fn a_caffe_model_is_cut_and_given_weights() {
    let (folder, mut options) = (tempfile::tempdir().unwrap(), made(|out| tenon_options_new(out)));
    let model = folder.path().join("net.prototxt");
    let layers = r#"input: "x" input_shape { dim: 1 dim: 2 }
        layer { name: "a" type: "InnerProduct" bottom: "x" top: "a" inner_product_param { num_output: 3 } }
        layer { name: "b" type: "Softmax" bottom: "a" top: "b" }"#;
    fs::write(&model, layers).unwrap();
    let load = |options: &LoadOptions, out: Out<_>| tenon_network_load(text(&path(&model)), Some(options), out);
    refused(load(&options, Some(&mut MaybeUninit::uninit())), "weights");
    ok(tenon_options_random_weights(Some(&mut options)));
    ok(tenon_options_output(Some(&mut options), text(c"a")));
    let described = json(|out| tenon_network_describe(Some(&made(|out| load(&options, out))), out));
    assert!(described["outputs"][0]["name"] == "a" && described["notices"][0].as_str().unwrap().contains("random"));
    ok(tenon_options_weights(Some(&mut options), text(&path(folder.path().join("absent.caffemodel")))));
    refused(load(&options, Some(&mut MaybeUninit::uninit())), "absent.caffemodel");
}

#[test]
fn what_the_dla_refuses_is_explained_and_fitted() {
    let (folder, network) = (tempfile::tempdir().unwrap(), road(&options()));
    let check = |network: &Network| json(|out| tenon_network_check(Some(network), text(c"xavier"), text(c"fp16"), out));
    let off = |document: &Value, device: &str| {
        let layers = document["layers"].as_array().unwrap().iter().filter(|layer| layer["device"] == device);
        Vec::from_iter(layers.map(|layer| layer["name"].as_str().unwrap().to_owned()))
    };
    let (before, mut builder) = (check(&network), builder(&[(c"device", c"dla"), (c"target", c"xavier")]));
    let refusals = off(&before, "gpu");
    assert!(before["fits"] == false && !refusals.is_empty() && before["estimate"]["latency_ms"].is_f64());
    assert_eq!(off(&json(|out| tenon_builder_dla_placement(Some(&builder), Some(&network), out)), "cpu"), refusals);

    let error = tenon_engine_build(Some(&builder), Some(&network), Some(&mut MaybeUninit::uninit()));
    let diagnostics = (0..).map_while(|index| tenon_error_diagnostic(error.as_deref(), index));
    let mut blamed = Vec::from_iter(diagnostics.filter_map(|found| read(found.layer)));
    blamed.dedup();
    assert_eq!((tenon_error_kind(error.as_deref()), &blamed), (ERROR_UNFIT, &refusals));

    for (name, value) in [(c"fallback", c"cpu"), (c"dla-core", c"1"), (c"self-test", c"false")] {
        ok(tenon_builder_set(Some(&mut builder), text(name), text(value)));
    }
    let engine = build(&builder, &network);
    let dla = &json(|out| tenon_engine_describe(Some(&engine), out))["dla"];
    assert_eq!((&dla["core"], &dla["cores"], off(dla, "cpu")), (&json!(1), &json!(2), refusals));
    assert_eq!(infer(&mut context(&engine), &pictures(1)), expected(&engine, &pictures(1)));

    let file = path(folder.path().join("fitted.onnx"));
    let fit =
        json(|out| tenon_network_fit(Some(&network), text(c"xavier"), text(c"fp16"), Text::NULL, 0, text(&file), out));
    assert_eq!((&fit["fits"], fit["parts"][0]["file"].as_str()), (&json!(true), file.to_str().ok()));
    assert_eq!(check(&made(|out| tenon_network_load(text(&file), None, out)))["fits"], true);
}

#[test]
fn a_network_that_cannot_fit_is_no_error_and_can_be_split() {
    let mut net = Definition::new();
    let x = net.input("x", DType::F32, &[1, 4, 8, 8]).unwrap();
    let y = net.add("conv", Op::conv(x, Tensor::new(&[4, 4, 1, 1], vec![0.5f32; 16]).unwrap(), None)).unwrap();
    let y = net.add("floor", Op::new("Floor", &[y])).unwrap();
    net.output(y).unwrap();
    let (folder, network) = (tempfile::tempdir().unwrap(), net.finish().unwrap());
    let file = path(folder.path().join("net.onnx"));
    for (flags, file, parts, written) in
        [(0, text(&file), 0, 0), (FIT_SPLIT, Text::NULL, 2, 0), (FIT_SPLIT, text(&file), 2, 2)]
    {
        let fit =
            json(|out| tenon_network_fit(Some(&network), text(c"xavier"), text(c"fp16"), Text::NULL, flags, file, out));
        assert_eq!((fit["parts"].as_array().unwrap().len(), fs::read_dir(&folder).unwrap().count()), (parts, written));
        assert_eq!(fit["remaining"][0]["name"], "floor");
    }
}

#[test]
fn device_pointers_on_a_stream_give_the_same_bits() {
    let (builder, network) = (builder(&[(c"device", c"cuda")]), road(&options()));
    if let Err(cause) = tenon_cuda::device_arch() {
        assert!(!std::env::var("TENON_TEST_REQUIRE").is_ok_and(|required| required.contains("gpu")), "{cause}");
        let error = tenon_engine_build(Some(&builder), Some(&network), Some(&mut MaybeUninit::uninit()));
        assert_eq!(tenon_error_kind(error.as_deref()), ERROR_DEVICE);
        // Past the test runner's capture, so that it is seen.
        return writeln!(std::io::stderr(), "SKIPPED a stream from C: {}", cause.diagnostics()[0].message).unwrap();
    }
    let (mut context, input) = (context(&build(&builder, &network)), pictures(1));
    // This run also makes the device's context current on this thread.
    let wanted = infer(&mut context, &input);
    let (mut found, mut shape) = (vec![0u8; wanted.bytes().len()], Shape::new(&[]));
    unsafe {
        let [from, to] = [input.bytes().len(), found.len()].map(|bytes| cuda::malloc_sync(bytes).unwrap());
        cuda::memcpy_htod_sync(from, input.bytes()).and_then(|()| cuda::ctx::synchronize()).unwrap();
        for stream in [cuda::stream::create(StreamKind::NonBlocking).unwrap().cast(), null_mut()] {
            cuda::memset_d8_sync(to, 0, found.len()).and_then(|()| cuda::ctx::synchronize()).unwrap();
            ok(tenon_context_enqueue(Some(&mut context), &(from as *const c_void), 1, &(to as *mut c_void), 1, stream));
            ok(tenon_context_wait(Some(&mut context), &mut shape, 1));
            cuda::memcpy_dtoh_sync(&mut found, to).unwrap();
            assert!(found == wanted.bytes() && shape.get().unwrap() == wanted.shape());
        }
    }
}
