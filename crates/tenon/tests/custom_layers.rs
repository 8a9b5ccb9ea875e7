//! An operator that the program supplies, between layers of tenon's own.

mod devices;

use std::fs;
use std::sync::Arc;

use tenon::{
    Builder, CudaKernel, CustomLayer, DType, Device, Engine, EngineInfo, ErrorKind, LayerBuffers, LayerCall,
    LayerError, LoadOptions, Network, Result, Tensor, TensorType,
};

/// Gives each row reversed and multiplied by `gain`, and each row's number.
struct Mirror {
    /// What its CUDA kernel adds by mistake, if it has a kernel.
    cuda_error: Option<f32>,
}

fn gain(call: &LayerCall) -> Result<f32, LayerError> {
    Ok(call.float("gain").ok_or("it needs a gain")?)
}

impl CustomLayer for Mirror {
    fn outputs(&self, call: &LayerCall) -> Result<Vec<TensorType>, LayerError> {
        gain(call)?;
        let input = &call.inputs()[0];
        Ok(vec![input.clone(), TensorType::new(DType::I32, &input.shape[..3])])
    }

    fn run(&self, call: &LayerCall, buffers: &mut LayerBuffers<'_>) -> Result<(), LayerError> {
        let (width, gain) = (call.inputs()[0].shape[3], gain(call)?);
        for (from, to) in buffers.input::<f32>(0)?.chunks(width).zip(buffers.output::<f32>(0)?.chunks_mut(width)) {
            to.iter_mut().zip(from.iter().rev()).for_each(|(to, from)| *to = gain * from);
        }
        buffers.output::<i32>(1)?.iter_mut().zip(0..).for_each(|(to, row)| *to = row);
        Ok(())
    }

    fn cuda(&self, call: &LayerCall) -> Option<CudaKernel> {
        let (input, gain, error) = (&call.inputs()[0], gain(call).ok()?, self.cuda_error?);
        let source = format!(
            "__device__ void layer(const float* x, float* y, int* rows) {{
                int row = blockIdx.x * blockDim.x;
                y[row + threadIdx.x] = {gain:?}f * x[row + blockDim.x - 1 - threadIdx.x] + {error:?}f;
                if (threadIdx.x == 0) rows[blockIdx.x] = blockIdx.x;
            }}"
        );
        Some(CudaKernel::new(source, input.elements() / input.shape[3], input.shape[3]))
    }
}

const SOUND: Mirror = Mirror { cuda_error: Some(0.0) };

fn network(parameters: &str, layer: Mirror) -> Result<Network> {
    let folder = tempfile::tempdir().unwrap();
    let model = folder.path().join("mirror.prototxt");
    let text = format!(
        r#"input: "x" input_shape {{ dim: 1 dim: 2 dim: 1 dim: 6 }}
        layer {{ name: "before" type: "Pooling" bottom: "x" top: "a" pooling_param {{ kernel_h: 1 kernel_w: 2 stride: 2 }} }}
        layer {{ name: "flip" type: "Mirror" bottom: "a" top: "b" top: "rows" {parameters} }}
        layer {{ name: "after" type: "ReLU" bottom: "b" top: "y" }}"#
    );
    fs::write(&model, text).unwrap();
    Network::load_with(model, &LoadOptions::new().random_weights(true).custom_layer("Mirror", Arc::new(layer)))
}

const GAIN: &str = "mirror_param { gain: -0.5 }";

#[test]
fn it_runs_on_every_device_and_is_asked_for_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("engine");
    for builder in devices::builders() {
        let fresh = builder.build(&network(GAIN, SOUND).unwrap()).unwrap();
        fresh.save(&path).unwrap();
        assert_eq!(EngineInfo::read(&path).unwrap().custom_layers, ["Mirror"]);
        let missing = Engine::load(&path).unwrap_err();
        assert_eq!(missing.diagnostics()[0].layer.as_deref(), Some("flip"));
        assert!(missing.to_string().contains("needs the custom layer `Mirror`"), "{missing}");

        for engine in [fresh, Builder::new().custom_layer("Mirror", Arc::new(SOUND)).load(&path).unwrap()] {
            let mut context = engine.context().unwrap();
            let x: Vec<f32> = (-8..4).map(|value| value as f32).collect();
            context.set_input("x", &Tensor::new(&[1, 2, 1, 6], x).unwrap()).unwrap();
            context.run().unwrap();
            let y = Tensor::new(&[1, 2, 1, 3], vec![1.5f32, 2.5, 3.5, 0.0, 0.0, 0.5]).unwrap();
            assert_eq!(tenon_reference::relative_error(&context.output("y").unwrap(), &y), 0.0);
            assert_eq!(context.output("rows").unwrap(), Tensor::new(&[1, 2, 1], vec![0i32, 1]).unwrap());
        }
    }
}

#[test]
fn its_own_refusal_reaches_the_user() {
    let refusal = network("", SOUND).unwrap_err().to_string();
    assert!(refusal.contains("flip") && refusal.contains("it needs a gain"), "{refusal}");
}

#[test]
fn a_gpu_build_compiles_its_kernel_or_says_that_it_has_none() {
    let builder = Builder::new().device(Device::Cuda).gpu_arch("sm_87").self_test(false);
    let refusal = builder.build(&network(GAIN, Mirror { cuda_error: None }).unwrap()).unwrap_err();
    assert_eq!(
        (refusal.diagnostics()[0].code, refusal.diagnostics()[0].layer.as_deref()),
        ("custom.cuda", Some("flip"))
    );
    match builder.build(&network(GAIN, SOUND).unwrap()) {
        Ok(engine) => assert!(engine.info().steps.iter().any(|step| step.kernel.starts_with("custom"))),
        Err(cause) if cause.diagnostics()[0].code == "cuda.nvrtc" => devices::skip("nvrtc", "a custom kernel", &cause),
        Err(cause) => panic!("{cause}"),
    }
}

#[test]
fn the_self_test_holds_its_kernel_to_its_cpu_code() {
    let Some(_) = devices::gpu("running a wrong custom kernel") else { return };
    let wrong = network(GAIN, Mirror { cuda_error: Some(0.25) }).unwrap();
    let error = Builder::new().device(Device::Cuda).build(&wrong).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}");
    assert!(error.to_string().contains("flip"), "{error}");
}
