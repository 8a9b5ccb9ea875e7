//! Engines that hold several shapes, or a range of batch sizes.

mod devices;

use std::fs;
use std::path::Path;

use tenon::{Builder, Context, Engine, EngineInfo, LoadOptions, Network, Precision, Result, Tensor};
use tenon_runtime::{Chosen, align_taps, lower, range};

const ROAD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/road/road.onnx");

fn run(context: &mut Context, shape: &[usize]) -> Tensor {
    let mut random = fastrand::Rng::with_seed(3);
    let values: Vec<f32> = (0..shape.iter().product()).map(|_| 255.0 * random.f32()).collect();
    let (input, output) = (context.shapes().inputs[0].name.clone(), context.shapes().outputs[0].name.clone());
    context.set_input(&input, &Tensor::new(shape, values).unwrap()).unwrap();
    context.run().unwrap();
    context.output(&output).unwrap()
}

/// Holds an engine, after saving and loading, to engines that were built for one shape each.
fn assert_serves(model: &Path, options: &LoadOptions, shapes: &[&[usize]]) -> EngineInfo {
    let folder = tempfile::tempdir().unwrap();
    let (path, network) = (folder.path().join("engine"), Network::load_with(model, options).unwrap());
    for builder in devices::builders() {
        builder.build(&network).unwrap().save(&path).unwrap();
        let engine = Engine::load(&path).unwrap();
        let mut context = engine.context().unwrap();
        for shape in shapes {
            let alone = Network::load_with(model, &LoadOptions::new().random_weights(true).shape(None, shape));
            let expected = run(&mut Builder::new().build(&alone.unwrap()).unwrap().context().unwrap(), shape);
            let error = tenon_reference::relative_error(&run(&mut context, shape), &expected);
            assert!(error <= engine.info().precision.tolerance(), "{engine:?} is off by {error} at {shape:?}");
        }
    }
    EngineInfo::read(&path).unwrap()
}

fn road(options: LoadOptions) -> Result<Network> {
    Network::load_with(ROAD, &options)
}

#[test]
fn one_context_goes_back_and_forth_between_shapes() {
    let (small, large) = (&[1, 3, 16, 24][..], &[2, 3, 32, 16][..]);
    let options = LoadOptions::new().shape(None, small).shape("image", large);
    let info = assert_serves(Path::new(ROAD), &options, &[large, small, large]);
    assert_eq!(info.describe_shapes(0), "1x3x16x24 or 2x3x32x16");
}

#[test]
fn a_batch_without_a_plan_is_padded_to_the_next() {
    let options = LoadOptions::new().shape(None, &[1, 3, 16, 16]).batch_range(1, 2, 7);
    let shapes = [7, 3, 5, 1, 6].map(|batch| [batch, 3, 16, 16]);
    let info = assert_serves(Path::new(ROAD), &options, &shapes.each_ref().map(|shape| &shape[..]));
    let mut served: Vec<_> = info.shapes.iter().map(|set| (set.inputs[0].shape[0], set.padded_to)).collect();
    served.sort();
    assert_eq!(served, [(1, None), (2, None), (3, Some(4)), (4, None), (5, Some(7)), (6, Some(7)), (7, None)]);
    assert_eq!((info.inputs[0].shape[0], &*info.describe_shapes(0)), (2, "1..7x3x16x16"));
}

#[test]
fn a_network_that_mixes_its_samples_is_never_padded() {
    let folder = tempfile::tempdir().unwrap();
    let model = folder.path().join("across.prototxt");
    let text = r#"input: "x" input_shape { dim: 1 dim: 5 }
        layer { name: "small" type: "Power" bottom: "x" top: "small" power_param { scale: 0.01 } }
        layer { name: "y" type: "Softmax" bottom: "small" top: "y" softmax_param { axis: 0 } }"#;
    fs::write(&model, text).unwrap();
    let options = LoadOptions::new().random_weights(true);
    let info = assert_serves(&model, &options.clone().batch_range(1, 1, 4), &[&[3, 5], &[4, 5]]);
    assert!(info.shapes.iter().all(|set| set.padded_to.is_none()));
    let refusal = Network::load_with(&model, &options.batch_range(1, 1, 500)).unwrap_err();
    assert_eq!(refusal.diagnostics()[0].code, "limit.shapes");
}

#[test]
fn shapes_share_one_copy_of_the_weights() {
    let one = LoadOptions::new().shape(None, &[1, 3, 16, 16]);
    let (single, several) = (road(one.clone()).unwrap(), road(one.shape(None, &[4, 3, 32, 32])).unwrap());
    assert!(several.weight_bytes() < single.weight_bytes() + 1024);

    let (backend, mut pool) = (tenon_cpu::backend(None), tenon_runtime::ConstantPool::default());
    let mut plans = [[1, 3, 16, 16], [4, 3, 32, 32]].map(|shape| {
        let options = tenon_formats::ImportOptions { shapes: vec![(None, shape.into())], ..Default::default() };
        let mut graph = tenon_opt::optimise(&tenon_formats::import(Path::new(ROAD), &options).unwrap()).unwrap();
        pool.share(&mut graph);
        lower(&graph, backend.layouts(Precision::Fp32), &range::shifts(&graph, &[]), &Default::default()).unwrap()
    });
    align_taps(&mut plans);
    let plans = plans.map(Chosen::best);
    let packed = |plans: &[Chosen]| backend.load(plans, &[]).unwrap().weight_bytes();
    assert!(packed(&plans[..1]) > single.weight_bytes() / 2);
    assert_eq!(packed(&plans), packed(&plans[..1]));
}

#[test]
fn other_shapes_and_disordered_ranges_are_refused() {
    let options = LoadOptions::new().shape(None, &[1, 3, 16, 16]);
    let network = road(options.clone().batch_range(2, 2, 4)).unwrap();
    let mut context = Builder::new().build(&network).unwrap().context().unwrap();
    let error = context.set_input("image", &Tensor::new(&[1, 3, 16, 16], vec![0f32; 768]).unwrap()).unwrap_err();
    assert!(error.to_string().contains("takes 2..4x3x16x16, but was given 1x3x16x16"), "{error}");
    for (min, opt, max) in [(0, 1, 1), (2, 1, 4), (1, 5, 4), (1, 1, usize::MAX)] {
        assert_eq!(road(options.clone().batch_range(min, opt, max)).unwrap_err().diagnostics()[0].code, "option");
    }
}
