//! Every flag of DriveWorks' optimiser, and what becomes of it.

use crate::nvidia::tool::Era::Any;
use crate::nvidia::tool::Fate::{Notice, Refused, Works};
use crate::nvidia::tool::{Flag, Tool};

#[rustfmt::skip]
const FLAGS: &[Flag] = &[
    Flag("modelType=caffe|uff|onnx", Any, Works, "which of the next flags give the model"),
    Flag("prototxt=FILE", Any, Works, "a Caffe model"),
    Flag("caffemodel=FILE", Any, Works, "its weights; without them, seeded random ones"),
    Flag("uffFile=FILE", Any, Works, "a UFF model, or a frozen GraphDef"),
    Flag("inputBlobs=NAME,...", Any, Works, "its inputs"),
    Flag("inputDims=CxHxW,...", Any, Works, "their shapes"),
    Flag("onnxFile=FILE", Any, Works, "an ONNX model"),
    Flag("onxxFile=FILE", Any, Works, "the same, as NVIDIA's manual once spelt it"),
    Flag("outputBlobs=NAME,...", Any, Works, "where a Caffe or UFF model ends"),
    Flag("batchSize=N", Any, Works, "the batch (1, or an ONNX model's own)"),
    Flag("explicitBatch", Any, Works, "the model keeps its own batch"),
    Flag("out=FILE", Any, Works, "the engine, in tenon's format (optimized.bin)"),
    Flag("half2", Any, Works, "permits FP16"),
    Flag("int8", Any, Works, "permits INT8, which needs a cache or a Q/DQ model"),
    Flag("calib=FILE", Any, Works, "a calibration cache"),
    Flag("cudaDevice=N", Any, Works, "the GPU, which must be 0; choose another with CUDA_VISIBLE_DEVICES"),
    Flag("useDLA", Any, Works, "rewrites the model as `tenon fit` does, and builds for the DLA"),
    Flag("useSafeDLA", Any, Works, "the same, and allows no fallback; nothing is certified for safety"),
    Flag("target=TARGET", Any, Works, "tenon's own: whose DLA that is, such as xavier@5.1 or orin (xavier)"),
    Flag("allowGPUFallback", Any, Works, "tenon's own: layers that the DLA refuses run on the GPU, or on the CPU if there is none"),
    Flag("testFile=FILE", Any, Works, "FP32 inputs and the outputs that they must give"),
    Flag("iterations=N", Any, Works, "the runs to time (10)"),
    Flag("verbose", Any, Works, "lists every rewrite and kernel, and where every layer runs"),

    Flag("winograd", Any, Notice, "tenon's cost model decides where Winograd's method is used, and never for the DLA"),
    Flag("workspaceSize=MB", Any, Notice, "tenon plans its own memory"),
    Flag("useGraph", Any, Notice, "on a GPU, tenon always runs a CUDA graph"),

    Flag("dlaLayerConfig=FILE", Any, Refused, "its schema is not public; add `--allowGPUFallback`, or pin layers with `tenon build --layer-device`"),
    Flag("precisionConfig=FILE", Any, Refused, "its schema is not public; use `tenon build --layer-precision`, and put the scales in the cache"),
    Flag("pluginConfig=FILE", Any, Refused, "DriveWorks' plugins cannot be loaded; tenon has SSD's layers itself, and takes custom ones through its API"),
];

pub static TOOL: Tool = Tool {
    name: "tensorRT_optimization",
    about: "Build and test an engine with the flags of DriveWorks' tensorRT_optimization",
    flags: FLAGS,
    switches_take_values: true,
    wording: &[
        ("`--fallback cpu` or `--fallback cuda`", "`--allowGPUFallback`"),
        ("--calibration CACHE", "--int8 --calib=CACHE"),
        ("--precision int8", "--int8"),
        ("--precision fp16", "--half2=1"),
        ("--weights", "--caffemodel"),
        ("`--output ", "`--outputBlobs="),
    ],
};
