//! Every flag of giexec and trtexec, and what becomes of it.

use crate::nvidia::flags::Era::{Any, Modern, Old};
use crate::nvidia::flags::Fate::{Notice, Refused, Works};
use crate::nvidia::flags::{Flag, Tool};

const NO_TIMING: &str = "tenon chooses kernels by a cost model; `tenon build --tune` times them";
const NO_PLUGINS: &str =
    "TensorRT's plugins cannot be loaded; tenon has SSD's layers itself, and takes custom ones through its API";
const OWN_MEMORY: &str = "tenon plans its own memory";
const OWN_TRANSFERS: &str = "tenon chooses how to copy and to wait";

#[rustfmt::skip]
const FLAGS: &[Flag] = &[
    Flag("onnx=FILE", Any, Works, "an ONNX model"),
    Flag("deploy=FILE", Any, Works, "a Caffe prototxt"),
    Flag("model=FILE", Any, Works, "its weights; without them, seeded random ones"),
    Flag("uff=FILE", Any, Works, "a UFF model, or a frozen GraphDef"),
    Flag("uffInput=NAME,C,H,W", Any, Works, "an input of that model; repeatable"),
    Flag("uffNHWC", Modern, Works, "those inputs are given as H,W,C, and hold their channels last"),
    Flag("output=NAME,...", Any, Works, "where the model ends; repeatable"),
    Flag("batch=N", Any, Works, "the batch, in place of the model's own (1 for Caffe and UFF)"),
    Flag("maxBatch=N", Modern, Works, "the engine takes any batch up to this"),
    Flag("explicitBatch", Modern, Works, "a Caffe or UFF model keeps its own batch"),
    Flag("shapes=NAME:SHAPE,...", Modern, Works, "the shapes to run, and to build for if no others are given"),
    Flag("minShapes=NAME:SHAPE,...", Modern, Works, "the smallest shapes"),
    Flag("optShapes=NAME:SHAPE,...", Modern, Works, "the usual shapes"),
    Flag("maxShapes=NAME:SHAPE,...", Modern, Works, "the largest shapes"),
    Flag("inputIOFormats=TYPE:FORMAT,...", Modern, Works, "how the files of the inputs are laid out"),
    Flag("outputIOFormats=TYPE:FORMAT,...", Modern, Works, "the same for the outputs"),

    Flag("fp16", Any, Works, "permits FP16"),
    Flag("half2", Old, Works, "the same"),
    Flag("bf16", Modern, Works, "permits BF16"),
    Flag("int8", Any, Works, "permits INT8; with no scales, the times hold and the outputs mean nothing"),
    Flag("best", Modern, Works, "permits FP16 and INT8"),
    Flag("stronglyTyped", Modern, Works, "takes the precision from the model's types"),
    Flag("calib=FILE", Any, Works, "a calibration cache to read"),
    Flag("calibOut=FILE", Old, Works, "a calibration cache to write"),
    Flag("precisionConstraints=none|prefer|obey", Modern, Works, "whether the next two flags apply"),
    Flag("layerPrecisions=LAYER:TYPE,...", Modern, Works, "precisions for single layers; * stands for the others"),
    Flag("layerOutputTypes=LAYER:TYPE,...", Modern, Works, "the same: a layer's output is stored in its precision"),

    Flag("device=N", Any, Works, "the GPU, which must be 0; choose another with CUDA_VISIBLE_DEVICES"),
    Flag("useDLA=N", Old, Works, "a DLA core, counted from 1"),
    Flag("useDLACore=N", Any, Works, "a DLA core, counted from 0"),
    Flag("target=TARGET", Any, Works, "tenon's own: whose DLA that is, such as xavier@7.1, orin or nvdla-full"),
    Flag("allowGPUFallback", Any, Works, "layers that the DLA refuses run on the GPU, or on the CPU if there is none"),
    Flag("layerDeviceTypes=LAYER:DEVICE,...", Modern, Works, "pins layers to the GPU or the DLA"),
    Flag("memPoolSize=POOL:MIB,...", Modern, Works, "the DLA's pools, which the network must fit"),
    Flag("adjustForDLA", Modern, Works, "first rewrites the model as `tenon fit` does"),
    Flag("reportCapabilityDLA", Modern, Works, "lists where every layer runs"),
    Flag("buildDLAStandalone", Modern, Works, "saves a bare loadable, for an nvdla target"),

    Flag("saveEngine=FILE", Any, Works, "saves the engine, in tenon's format"),
    Flag("loadEngine=FILE", Any, Works, "runs such an engine"),
    Flag("engine=FILE", Old, Works, "is saved if a model is given, and otherwise loaded"),
    Flag("buildOnly", Modern, Works, "stops before inference"),
    Flag("skipInference", Modern, Works, "the same"),

    Flag("loadInputs=NAME:FILE,...", Modern, Works, "raw or .npy files; other inputs are seeded random values"),
    Flag("loadRefOutputs=NAME:FILE,...", Modern, Works, "such files, which the outputs must match"),
    Flag("atol=X", Modern, Works, "the absolute error that an element may have (0.00001)"),
    Flag("rtol=X", Modern, Works, "or else the relative one (0.00001)"),
    Flag("iterations=N", Any, Works, "the fewest runs, or in the old style the lines of times (10)"),
    Flag("avgRuns=N", Any, Works, "the runs in each line of times (10)"),
    Flag("warmUp=MS", Modern, Works, "how long to run before timing (200)"),
    Flag("duration=S", Modern, Works, "how long to time at least (3)"),
    Flag("percentile=P,...", Any, Works, "those to report (90,95,99; in the old style 99)"),
    Flag("streams=N", Modern, Works, "contexts that run at once (1)"),
    Flag("infStreams=N", Modern, Works, "the same"),
    Flag("sleepTime=MS", Modern, Works, "a pause before the first run"),
    Flag("idleTime=MS", Modern, Works, "a pause between runs"),
    Flag("noDataTransfers", Modern, Works, "leaves the copies to and from the GPU out of the latency"),
    Flag("hostTime", Old, Works, "giexec's one time is the host's, and not the device's"),

    Flag("verbose", Any, Works, "also lists the kernels, and where every layer runs"),
    Flag("dumpOutput", Any, Works, "prints the outputs"),
    Flag("dumpProfile", Modern, Works, "prints the time of each layer"),
    Flag("dumpLayerTime", Old, Works, "the same"),
    Flag("dumpLayerInfo", Modern, Works, "prints the engine's layers"),
    Flag("profilingVerbosity=layer_names_only|detailed|none", Modern, Works, "how much is said of those"),
    Flag("dumpRawBindingsToFile", Modern, Works, "writes each input and output to the working directory"),
    Flag("exportOutput=FILE", Modern, Works, "the outputs, as JSON"),
    Flag("exportTimes=FILE", Modern, Works, "the times of each run, as JSON"),
    Flag("exportProfile=FILE", Modern, Works, "the time of each layer, as JSON"),
    Flag("exportLayerInfo=FILE", Modern, Works, "the engine's layers, as JSON"),

    Flag("workspace=MIB", Any, Notice, OWN_MEMORY),
    Flag("useManagedMemory", Modern, Notice, OWN_MEMORY),
    Flag("persistentCacheRatio=X", Modern, Notice, OWN_MEMORY),
    Flag("noTF32", Modern, Notice, "tenon never uses TF32"),
    Flag("sparsity=disable|enable", Modern, Notice, "tenon has no sparse kernels"),
    Flag("directIO", Modern, Notice, "tenon converts inputs and outputs wherever their formats need it"),
    Flag("useSpinWait", Any, Notice, OWN_TRANSFERS),
    Flag("exposeDMA", Modern, Notice, OWN_TRANSFERS),
    Flag("useCudaGraph", Modern, Notice, "on a GPU, tenon always runs a CUDA graph"),
    Flag("threads", Modern, Notice, "each stream always has its own thread"),
    Flag("maxAuxStreams=N", Modern, Notice, "tenon decides how a run uses the GPU's streams"),
    Flag("separateProfileRun", Modern, Notice, "layers are always timed in runs of their own"),
    Flag("minTiming=N", Modern, Notice, NO_TIMING),
    Flag("avgTiming=N", Modern, Notice, NO_TIMING),
    Flag("timingCacheFile=FILE", Modern, Notice, NO_TIMING),
    Flag("noBuilderCache", Modern, Notice, NO_TIMING),
    Flag("heuristic", Modern, Notice, NO_TIMING),
    Flag("builderOptimizationLevel=N", Modern, Notice, NO_TIMING),
    Flag("tacticSources=LIST", Modern, Notice, "all of tenon's kernels are its own"),
    Flag("preview=LIST", Modern, Notice, "those features are TensorRT's"),
    Flag("nvtxMode=MODE", Modern, Notice, "tenon writes no NVTX ranges"),
    Flag("refit", Modern, Notice, "to change the weights, build again"),

    Flag("plugins=FILE", Any, Refused, NO_PLUGINS),
    Flag("staticPlugins=FILE", Modern, Refused, NO_PLUGINS),
    Flag("dynamicPlugins=FILE", Modern, Refused, NO_PLUGINS),
    Flag("safe", Any, Refused, "tenon has no runtime that is certified for safety"),
];

pub static TOOL: Tool = Tool {
    name: "trtexec",
    about: "Build, run and time a network with the flags of NVIDIA's trtexec or giexec",
    flags: FLAGS,
    switches_take_values: false,
    wording: &[
        ("`--fallback cpu` or `--fallback cuda`", "`--allowGPUFallback`"),
        ("; or try `--fit`", ""),
        ("--layer-device", "--layerDeviceTypes"),
        ("--layer-precision NAME=fp16", "--precisionConstraints=obey --layerPrecisions=NAME:fp16"),
        ("--calibration CACHE", "--int8 --calib=CACHE"),
        ("--precision int8", "--int8"),
        ("--precision fp16", "--fp16"),
        ("--weights", "--model"),
        ("`--output ", "`--output="),
    ],
};
