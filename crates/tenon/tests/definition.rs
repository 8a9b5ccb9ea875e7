//! Networks that are defined layer by layer: their answers, their faults, and that they serve as imported ones do.

use std::sync::Arc;

use tenon::dla::{self, FitOptions, Grade, Hardware, Placement};
use tenon::int8::{Calibrator, Method};
use tenon::{
    Builder, CustomLayer, DType, Definition, Device, Element, Error, ErrorKind, LayerBuffers, LayerCall, LayerError,
    LoadOptions, Network, Op, Precision, Result, Tensor, TensorType, Value,
};
use tenon_reference::relative_error;

const PICTURE: [usize; 4] = [1, 3, 16, 16];

fn tensor<T: Element>(shape: &[usize], values: &[T]) -> Tensor {
    Tensor::new(shape, values.to_vec()).unwrap()
}

fn reals(shape: &[usize], values: &[f32]) -> Tensor {
    tensor(shape, values)
}

fn noise(shape: &[usize], seed: u64) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed);
    Tensor::new(shape, (0..shape.iter().product()).map(|_| random.f32() - 0.5).collect()).unwrap()
}

fn run(builder: &Builder, network: &Network, input: &Tensor) -> Tensor {
    builder.build(network).unwrap().context().unwrap().infer(std::slice::from_ref(input)).unwrap().remove(0)
}

/// A residual block and a decoder. Xavier's DLA refuses the padding of `up`.
fn segmenter() -> Result<Definition> {
    let mut net = Definition::new();
    let image = net.input("image", DType::F32, &PICTURE)?;
    let conv = Op::conv(image, noise(&[8, 3, 3, 3], 1), Some(noise(&[8], 2))).stride(&[2, 2]).padding(&[1, 1]);
    let down = net.add("down", conv)?;
    let [scale, bias, mean] = [3, 4, 5].map(|seed| noise(&[8], seed));
    let normal = net.add("normal", Op::batch_norm(down, scale, bias, mean, reals(&[8], &[0.5; 8])))?;
    let active = net.add("active", Op::new("Relu", &[normal]))?;
    let wide = Op::conv(active, noise(&[8, 8, 3, 3], 6), None).dilation(&[2, 2]).padding(&[2, 2]);
    let wide = net.add("wide", wide)?;
    let sum = net.add("sum", Op::new("Add", &[wide, active]))?;
    let up = net.add("up", Op::deconv(sum, noise(&[8, 4, 4, 4], 7), None).stride(&[2, 2]).padding(&[1, 1]))?;
    net.output(up)?;
    Ok(net)
}

fn network() -> Network {
    segmenter().unwrap().finish().unwrap()
}

fn xavier() -> Builder {
    Builder::new().device(Device::Dla).dla_target("xavier".parse::<Hardware>().unwrap())
}

#[test]
fn each_usual_layer_gives_the_answer_worked_by_hand() {
    let x = reals(&[1, 1, 2, 2], &[1.0, 2.0, 3.0, 4.0]);
    let one = |value| reals(&[1], &[value]);
    let check = |layer: &dyn Fn(&mut Definition, Value) -> Op, shape: &[usize], values: &[f32]| {
        let mut net = Definition::new();
        let input = net.input("x", DType::F32, x.shape()).unwrap();
        let op = layer(&mut net, input);
        let y = net.add("y", op.clone()).unwrap();
        net.output(y).unwrap();
        let found = run(&Builder::new(), &net.finish().unwrap(), &x);
        assert_eq!([&net.port(y).unwrap().shape[..], found.shape()], [shape; 2], "{op:?}");
        assert!(relative_error(&found, &reals(shape, values)) < 1e-5, "{op:?} gives {found:?}");
    };
    let row = || reals(&[1, 1, 1, 2], &[1.0, 10.0]);
    check(&|_, x| Op::conv(x, row(), Some(one(0.5))), &[1, 1, 2, 1], &[21.5, 43.5]);
    check(&|_, x| Op::conv(x, row(), None).padding(&[0, 1]).stride(&[2, 1]), &[1, 1, 1, 3], &[10.0, 21.0, 2.0]);
    check(&|_, x| Op::conv(x, row(), None).padding(&[0, 1]).dilation(&[1, 2]), &[1, 1, 2, 2], &[20.0, 1.0, 40.0, 3.0]);
    check(&|_, x| Op::deconv(x, row(), None), &[1, 1, 2, 3], &[1.0, 12.0, 20.0, 3.0, 34.0, 40.0]);
    check(&|_, x| Op::max_pool(x, &[2, 1]), &[1, 1, 1, 2], &[3.0, 4.0]);
    check(&|_, x| Op::average_pool(x, &[1, 2]), &[1, 1, 2, 1], &[1.5, 3.5]);
    let norm = |x| Op::batch_norm(x, one(6.0), one(10.0), one(1.0), one(4.0)).float("epsilon", 0.0);
    check(&|_, x| norm(x), &[1, 1, 2, 2], &[10.0, 13.0, 16.0, 19.0]);
    check(&|_, x| Op::concat(&[x, x], -1), &[1, 1, 2, 4], &[1.0, 2.0, 1.0, 2.0, 3.0, 4.0, 3.0, 4.0]);
    check(&|_, x| Op::softmax(x, 2), &[1, 1, 2, 2], &[0.119_203, 0.119_203, 0.880_797, 0.880_797]);
    check(&|_, x| Op::transpose(x, &[3, 0, 1, 2]), &[2, 1, 1, 2], &[1.0, 3.0, 2.0, 4.0]);
    check(&|_, x| Op::resize_nearest(x, [1.0, 2.0]), &[1, 1, 2, 4], &[1.0, 1.0, 2.0, 2.0, 3.0, 3.0, 4.0, 4.0]);
    check(&|_, x| Op::resize_linear(x, [2.0, 1.0]), &[1, 1, 4, 2], &[1.0, 2.0, 1.5, 2.5, 2.5, 3.5, 3.0, 4.0]);
    let reshaped = |net: &mut Definition, x, shape: &[i64]| net.add("reshaped", Op::reshape(x, shape)).unwrap();
    let weights = || reals(&[2, 4], &[1.0, 1.0, 1.0, 1.0, 0.0, 1.0, 0.0, -1.0]);
    check(&|net, x| Op::dense(reshaped(net, x, &[0, -1]), weights(), None), &[1, 2], &[10.0, -2.0]);
    let rows = || reals(&[2, 1, 1, 2], &[1.0, 10.0, 1.0, -1.0]);
    check(&|net, x| Op::conv(reshaped(net, x, &[1, 2, 1, 2]), rows(), None).groups(2), &[1, 2, 1, 1], &[21.0, -1.0]);
}

#[test]
fn shapes_can_be_computed_and_sizes_can_depend_on_data() -> Result<()> {
    let mut net = Definition::new();
    let (x, like) = (net.input("x", DType::F16, &[6])?, net.input("like", DType::I32, &[2, 3])?);
    let shape = net.add("shape", Op::new("Shape", &[like]))?;
    let matrix = net.add("matrix", Op::new("Reshape", &[x]).input(shape))?;
    assert_eq!((net.port(matrix)?.dtype, net.port(matrix)?.shape), (DType::F16, vec![2, 3]));
    let columns = net.add_with_outputs("column", Op::new("Split", &[like]).int("axis", 1), 3)?;
    let places = net.add("places", Op::new("NonZero", &[columns[2]]))?;
    [matrix, columns[1], places].into_iter().try_for_each(|value| net.output(value))?;

    let mut context = Builder::new().build(&net.finish()?)?.context()?;
    context.input_bytes_mut("x")?.fill(0);
    context.set_input("like", &tensor(&[2, 3], &[1, 2, 0, 4, 5, 6]))?;
    context.run()?;
    assert_eq!(context.output("column:1")?, tensor(&[2, 1], &[2, 5]));
    assert_eq!(context.output("places")?, tensor(&[2, 1], &[1i64, 0]));
    assert_eq!([net.port(places)?.shape, context.output_shape("places")?], [[2, 2], [2, 1]]);
    Ok(())
}

#[test]
fn a_fault_is_named_at_once_and_changes_nothing() {
    let mut net = Definition::new();
    let x = net.input("x", DType::F32, &PICTURE).unwrap();
    let foreign = Definition::new().input("x", DType::F32, &PICTURE).unwrap();
    let conv = |channels| Op::conv(x, noise(&[4, channels, 3, 3], 0), None);
    for (name, op, words) in [
        ("y", conv(5), "f32[1,3,16,16], f32[4,5,3,3]"),
        ("y", conv(3).stride(&[0, 1]), "at least 1"),
        ("y", conv(3).stride(&[1, 1, 1]), "2 spatial dimensions"),
        ("y", conv(3).padding(&[usize::MAX; 2]), "Conv"),
        ("y", conv(3).dilation(&[1 << 40; 2]), "Conv"),
        ("y", conv(3).groups(0), "Conv"),
        ("y", conv(3).int("stride", 2), "`stride` is not understood"),
        ("y", conv(3).float("group", 1.0), "must be an integer"),
        ("y", Op::new("Rectify", &[x]), "custom_layer"),
        ("y", Op::new("Add", &[x]), "input 2 is missing"),
        ("y", Op::new("Relu", &[x, x]), "not understood"),
        ("y", Op::concat(&[], 0), "given are: none"),
        ("y", Op::new("If", &[x]), "If"),
        ("y", Op::new("Relu", &[foreign]), "another definition"),
        ("x", conv(3), "`x` is taken"),
        ("", conv(3), "cannot be empty"),
    ] {
        let error = net.add(name, op).unwrap_err();
        let (text, first) = (error.to_string(), &error.diagnostics()[0]);
        assert_eq!(
            (error.kind(), first.layer.as_deref(), &first.file),
            (ErrorKind::Input, Some(name), &None),
            "{text}"
        );
        assert!(text.contains(words) && !text.contains("export"), "{text}");
    }
    let code = |error: Error| error.diagnostics()[0].code;
    assert_eq!(net.add_with_outputs("y", conv(3), 0).map_err(code), Err("definition.output"));
    assert_eq!(net.add_with_outputs("y", conv(3), 2).map_err(code), Err("layer.unsupported"));
    assert_eq!(net.input("huge", DType::F32, &[usize::MAX, 2]).map_err(code), Err("limit.size"));
    assert_eq!(net.output(foreign).map_err(code), Err("definition.value"));
    assert_eq!(net.finish().map_err(code).err(), Some("definition.output"));

    let y = net.add("y", conv(3)).unwrap();
    net.output(y).unwrap();
    let network = net.finish().unwrap();
    assert_eq!((network.inputs().len(), network.layers().len()), (1, 1));
    let later = Builder::new().precision(Precision::Int8).build(&network).unwrap_err();
    assert_eq!(later.diagnostics()[0].file, None);
}

#[test]
fn its_onnx_file_gives_the_same_answers_and_the_same_check() {
    let (defined, folder, input) = (network(), tempfile::tempdir().unwrap(), noise(&PICTURE, 0));
    let path = folder.path().join("defined.onnx");
    defined.save_onnx(&path, Some(11)).unwrap();
    let read = Network::load(&path).unwrap();
    assert_eq!((defined.inputs(), defined.outputs()), (read.inputs(), read.outputs()));
    assert!(relative_error(&run(&Builder::new(), &defined, &input), &run(&Builder::new(), &read, &input)) < 1e-6);

    let [own, theirs] =
        [defined, read].map(|it| it.check("xavier@7.1".parse().unwrap(), dla::Precision::Fp16).unwrap());
    assert_eq!(Vec::from_iter(own.all_findings()), Vec::from_iter(theirs.all_findings()));
    let refused = own.layers.iter().filter(|layer| layer.device == Placement::Gpu);
    assert_eq!(Vec::from_iter(refused.map(|layer| &layer.name)), ["up"]);
}

#[test]
fn it_is_fitted_and_the_result_builds_for_the_dla() {
    let (network, input) = (network(), noise(&PICTURE, 0));
    assert_eq!(xavier().build(&network).unwrap_err().kind(), ErrorKind::Unfit);
    let fit = network.fit("xavier".parse().unwrap(), dla::Precision::Fp16, FitOptions::new()).unwrap();
    assert!(fit.fits && !fit.rewrites.is_empty());
    let error =
        relative_error(&run(&xavier(), &fit.parts[0].network(), &input), &run(&Builder::new(), &network, &input));
    assert!(0.0 < error && error < 1e-2, "{error}");
}

#[test]
fn it_is_calibrated_and_takes_precisions_by_layer() {
    let (network, input) = (network(), noise(&PICTURE, 0));
    let mut calibrator = Calibrator::new(&network).unwrap();
    (0..4).for_each(|seed| calibrator.add(&[noise(&PICTURE, seed)]).unwrap());
    let int8 = Builder::new().precision(Precision::Int8).scales(calibrator.scales(Method::default()).unwrap());
    let mixed = int8.clone().layer_precision("up", Precision::Fp32).layer_precision("wide", Precision::Fp32);
    let exact = run(&Builder::new(), &network, &input);
    let [all, some] = [int8, mixed].map(|builder| relative_error(&run(&builder, &network, &input), &exact));
    assert!(1e-4 < some && some < all && all < 0.05, "{some} {all}");
}

#[test]
fn it_is_finished_at_other_shapes_and_outputs() -> Result<()> {
    let options = LoadOptions::new().shape("image", &[1, 3, 8, 12]).batch_range(1, 1, 4).output("sum");
    let mut context = Builder::new().build(&segmenter()?.finish_with(&options)?)?.context()?;
    assert_eq!(context.infer(&[noise(&[3, 3, 8, 12], 0)])?[0].shape(), [3, 8, 4, 6]);
    assert_eq!(context.output_shape("sum")?, [3, 8, 4, 6]);
    Ok(())
}

#[test]
fn the_placement_is_known_without_a_build() {
    let network = network();
    let open = xavier().dla_target(Hardware::NvdlaFull);
    for builder in [xavier(), xavier().layer_device("down", Device::Cpu), open] {
        let built = builder.clone().fallback(Device::Cpu).self_test(false).build(&network).unwrap();
        let summary = |layer: &dla::PlacedLayer| (layer.name.clone(), layer.device, layer.reasons.clone());
        let [asked, made] = [&builder.dla_placement(&network).unwrap(), &built.info().dla.as_ref().unwrap().layers];
        assert_eq!(Vec::from_iter(asked.iter().map(summary)), Vec::from_iter(made.iter().map(summary)));
    }
    for builder in [xavier(), xavier().precision(Precision::Int8), xavier().layer_device("*", Device::Dla)] {
        let [wide, up] = ["wide", "up"].map(|layer| builder.can_run_on_dla(&network, layer).unwrap());
        assert!(wide.can_run && !up.can_run);
        assert!(up.reasons.iter().any(|it| it.grade == Grade::Fails && it.message.contains("padding")), "{up:?}");
    }
    assert_eq!(xavier().can_run_on_dla(&network, "upp").unwrap_err().diagnostics()[0].code, "option.layer");
    assert!(Builder::new().dla_placement(&network).unwrap_err().to_string().contains("needs a target"));
}

#[test]
fn an_index_from_the_end_survives_an_opset_that_has_none() -> Result<()> {
    let (mut net, folder) = (Definition::new(), tempfile::tempdir().unwrap());
    let (table, index) = (net.constant("table", reals(&[3], &[1.0, 2.0, 3.0]))?, net.input("index", DType::I64, &[1])?);
    let entry = net.add("entry", Op::new("Gather", &[table, index]))?;
    net.output(entry)?;
    for (opset, wraps) in [(10, true), (11, false)] {
        let path = folder.path().join(format!("{opset}.onnx"));
        net.finish()?.save_onnx(&path, Some(opset))?;
        assert_eq!(Network::load(path)?.layers().iter().any(|layer| layer.op == "Mod"), wraps);
    }
    Ok(())
}

struct Offset;

impl CustomLayer for Offset {
    fn outputs(&self, call: &LayerCall) -> Result<Vec<TensorType>, LayerError> {
        call.floats("by").zip(call.texts("unit")).ok_or("it needs an amount and a unit")?;
        Ok(call.inputs().into())
    }

    fn run(&self, call: &LayerCall, buffers: &mut LayerBuffers<'_>) -> Result<(), LayerError> {
        let sums = buffers.input::<f32>(0)?.iter().zip(call.floats("by").unwrap()).map(|(x, by)| x + by);
        buffers.output::<f32>(0)?.iter_mut().zip(sums).for_each(|(y, sum)| *y = sum);
        Ok(())
    }
}

#[test]
fn it_can_hold_a_custom_layer() -> Result<()> {
    let mut net = Definition::new();
    net.custom_layer("my.Offset", Arc::new(Offset))?;
    assert!(net.custom_layer("my.Offset", Arc::new(Offset)).is_err());
    let (x, ten) = (net.input("x", DType::F32, &[2])?, net.constant("ten", reals(&[], &[10.0]))?);
    let offset = Op::new("my.Offset", &[x]).floats("by", &[1.0, 2.0]);
    assert!(net.add("moved", offset.clone()).unwrap_err().to_string().contains("needs an amount"));
    let moved = net.add("moved", offset.texts("unit", &["mm"]))?;
    let y = net.add("y", Op::new("Sub", &[ten, moved]))?;
    net.output(y)?;
    assert_eq!(run(&Builder::new(), &net.finish()?, &reals(&[2], &[3.0, 4.0])), reals(&[2], &[6.0, 4.0]));
    Ok(())
}

#[test]
fn compare_expects_the_nans_of_zero_weights() {
    let mut net = Definition::new();
    let image = net.input("image", DType::F32, &[1, 1, 3, 3]).unwrap();
    let corners = reals(&[1, 1, 3, 3], &[1.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 1.0]);
    let sum = net.add("corners", Op::conv(image, corners, None).padding(&[1, 1])).unwrap();
    net.output(sum).unwrap();
    let (network, mut pixels) = (net.finish().unwrap(), [1.0; 9]);
    pixels[4] = f32::INFINITY;
    let (inputs, reference) = ([reals(&[1, 1, 3, 3], &pixels)], Builder::new().device(Device::Reference));
    let recording = reference.build(&network).unwrap().record(&inputs).unwrap();
    assert!(recording.tensors().any(|(_, tensor)| tensor.to_f32()[4].is_nan()));
    assert_eq!(network.compare_with(&inputs, &recording).unwrap().fault, None);
}
