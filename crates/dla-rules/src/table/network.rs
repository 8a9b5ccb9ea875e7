//! Rules about subgraphs, the network's edges, and the network as a whole.

use tenon_ir::format_shape;

use super::*;
use crate::{Binding, Chip, EdgeFacts, Pools, Precision};

const LESS_MEMORY: &str = "use a smaller batch or picture, or cut the network in two";
const NOT_OFFLOADED: Certainty = Certainty::Unconfirmed("the subgraph is taken to move to the GPU");

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "subgraph.budget",
        sentence: |cx| {
            let losers = if cx.limits.keeps_largest_subgraphs { "those with the fewest layers" } else { "later ones" };
            format!("A core takes {} subgraphs; {losers} go to the GPU.", cx.limits.subgraphs)
        },
        source: "public logs from Xavier and Orin; TensorRT's developer guide",
        certainty: |cx| match cx.target.release().major {
            8 => Certainty::Unconfirmed("logs show 8 up to 7.x and 16 in 10.3; the guide to 8.4 says 4 at once"),
            _ => Certainty::Observed,
        },
        fix: "cure the layers that cause the cuts",
        test: Test::Subgraph(|facts, cx| {
            let limit = cx.limits.subgraphs;
            when(facts.number > limit, || format!("the DLA could run it, but a core takes only {limit} subgraphs"))
        }),
        ..REFUSAL
    },
    Rule {
        id: "subgraph.lone-dense",
        applies: |cx| cx.limits.subgraphs_before_lone_dense.is_some(),
        sentence: |cx| {
            let limit = any_of(cx.limits.subgraphs_before_lone_dense);
            format!("After {limit} subgraphs, a dense layer that would be alone in another stays on the GPU.")
        },
        source: "NVIDIA's Jetson DLA tutorial",
        certainty: |_| Certainty::Unconfirmed("made to match one log, which gives no cause"),
        fix: "cure the layers that cause the cuts",
        test: Test::Subgraph(|facts, cx| {
            let limit = cx.limits.subgraphs_before_lone_dense?;
            when(facts.is_lone_dense && facts.number > limit, || {
                format!("after {limit} subgraphs, this release was seen to leave a lone dense layer on the GPU")
            })
        }),
        ..REFUSAL
    },
    Rule {
        id: "subgraph.batch",
        sentence: |_| "A subgraph has one batch size.".into(),
        source: GUIDE,
        certainty: |cx| stated_from(cx, 10, 0, "seen only in 10.3"),
        fix: "give all the inputs the same batch",
        test: Test::Subgraph(|facts, _| {
            let before = facts.batch_before?;
            when(before != facts.batch, || {
                format!("a batch of {} after one of {before} starts a subgraph", facts.batch)
            })
        }),
        ..NOTE
    },
    Rule {
        id: "subgraph.size",
        grade: Grade::AtRisk,
        applies: |cx| cx.limits.subgraph_bytes.is_some(),
        sentence: |cx| {
            let limit = any_of(cx.limits.subgraph_bytes.map(mebibytes));
            format!("The tensors inside a subgraph total under {limit}; with fallback on, it is cut to fit.")
        },
        certainty: |_| Certainty::Unconfirmed("tensors that could share memory are all counted"),
        fix: LESS_MEMORY,
        cure: Cure::None,
        test: Test::Subgraph(|facts, cx| {
            let (bytes, limit) = (facts.uncut_bytes?, cx.limits.subgraph_bytes?);
            when(bytes > limit, || {
                let [total, limit] = [bytes, limit].map(mebibytes);
                format!("the subgraph's tensors total {total}, not under {limit}; it is cut here, which needs fallback")
            })
        }),
        ..REFUSAL
    },
    Rule {
        id: "memory.local",
        applies: |cx| cx.limits.has_pools,
        sentence: |cx| {
            format!("A subgraph's live tensors fit dlaLocalDRAM, {}.", mebibytes(cx.target.pools().local_dram))
        },
        certainty: |_| NOT_OFFLOADED,
        fix: "enlarge the pool with --memPoolSize, or use a smaller batch",
        cure: Cure::None,
        test: Test::Subgraph(|facts, cx| {
            overflow("tensors", facts.live_bytes, "dlaLocalDRAM", cx.target.pools().local_dram)
        }),
        ..REFUSAL
    },
    Rule {
        id: "memory.global",
        applies: |cx| cx.limits.has_pools,
        sentence: |cx| format!("A subgraph's weights fit dlaGlobalDRAM, {}.", mebibytes(cx.target.pools().global_dram)),
        certainty: |_| NOT_OFFLOADED,
        fix: "enlarge the pool with --memPoolSize, or build in INT8",
        cure: Cure::None,
        test: Test::Subgraph(|facts, cx| {
            overflow("weights", facts.weight_bytes, "dlaGlobalDRAM", cx.target.pools().global_dram)
        }),
        ..REFUSAL
    },
    Rule {
        id: "memory.sram",
        applies: |cx| cx.limits.has_pools,
        sentence: |cx| {
            let limit = mebibytes(cx.limits.sram_bytes);
            format!("dlaSRAM is at most the chip's {limit}. What does not fit it spills to DRAM, and still builds.")
        },
        source: "TensorRT's headers; NVIDIA's DLA FAQ",
        fix: "leave dlaSRAM as it is",
        test: Test::Network(|_, cx| {
            let (pool, limit) = (cx.target.pools().sram, cx.limits.sram_bytes);
            let size = mebibytes(pool);
            when(pool > limit, || format!("dlaSRAM is {size}, but the chip has only {}", mebibytes(limit)))
                .or(when(pool < Pools::default().sram, || {
                    format!("with a dlaSRAM of {size}, more tensors spill to DRAM, which is slower")
                }))
        }),
        ..NOTE
    },
    Rule {
        id: "edge.format",
        sentence: |cx| match cx.target.since(8, 0) {
            true => "Inputs and outputs are chw16, chw32 or dla_linear; a picture that feeds a convolution may be \
                     dla_hwc4. The GPU converts any other format."
                .into(),
            false => "Inputs and outputs are chw16 or chw32; a picture that feeds a convolution of up to 4 groups may \
                      be chw4. The GPU converts any other format."
                .into(),
        },
        fix: "name one of those in trtexec's --inputIOFormats or --outputIOFormats",
        test: Test::Edge(|facts, _| {
            let EdgeFacts::Format(bindings) = facts else { return None };
            let formats = any_of(bindings.iter().map(Binding::spelling));
            Some(Breach::new(format!("the GPU converts it, unless it is bound as {formats}")))
        }),
        ..NOTE
    },
    Rule {
        id: "edge.reshape",
        sentence: |_| "Adding or dropping dimensions of 1 at an edge moves no data, but is a GPU layer.".into(),
        source: "NVIDIA's Jetson DLA tutorial",
        certainty: |_| Certainty::Observed,
        fix: "pass --allowGPUFallback, or give the model's input or output 4 dimensions",
        test: Test::Edge(|facts, _| {
            let EdgeFacts::Reshape { from, to } = facts else { return None };
            Some(Breach::new(format!("the GPU reshapes {} into {} at the edge", format_shape(from), format_shape(to))))
        }),
        ..NOTE
    },
    Rule {
        id: "edge.conversion",
        sentence: |_| "A change of type or of channel order at an edge runs on the GPU.".into(),
        source: "TensorRT issue 3438",
        certainty: |_| Certainty::Observed,
        fix: "pass --allowGPUFallback, or give the model NCHW floats at its edges",
        test: Test::Edge(|facts, _| {
            let EdgeFacts::Conversion(change) = facts else { return None };
            Some(Breach::new(format!("the GPU converts {change} at the edge")))
        }),
        ..NOTE
    },
    Rule {
        id: "network.empty",
        grade: Grade::Fails,
        sentence: |_| "TensorRT only warns when no layer reaches the DLA.".into(),
        source: "TensorRT issue 2318",
        certainty: |_| Certainty::Observed,
        fix: "see the findings of the layers",
        test: Test::Network(|facts, _| {
            when(facts.dla_layers == 0 && facts.gpu_layers > 0, || {
                "NO layer runs on the DLA; with fallback on, TensorRT only warns of that".into()
            })
        }),
        ..NOTE
    },
    Rule {
        id: "network.opset",
        sentence: |cx| format!("The ONNX parser knows opsets {}.", opsets(cx)),
        source: "onnx-tensorrt's list of operators",
        certainty: |cx| match cx.target.since(10, 3) {
            true => Certainty::Unconfirmed("stated for 10.0 and 10.1"),
            false => stated_from(cx, 7, 0, "recalled for releases before 7.0"),
        },
        fix: "export the model at an opset that the parser knows",
        cure: Cure::Exact,
        test: Test::Network(|facts, cx| {
            let opset = facts.opset?;
            let nearest = opset.clamp(cx.limits.lowest_opset.unwrap_or(0).into(), cx.limits.opset.into());
            let breach = when(nearest != opset, || {
                format!("the model has opset {opset}, but this release's parser knows those {}", opsets(cx))
            });
            Some(breach?.nearest(format!("opset {nearest}")))
        }),
        ..NOTE
    },
    Rule {
        id: "network.dynamic",
        sentence: |_| "Shapes are fixed: a profile's min, opt and max are equal.".into(),
        certainty: |cx| stated_from(cx, 7, 0, "stated from 7.0 on"),
        fix: "export the model with fixed sizes",
        cure: Cure::Exact,
        test: Test::Network(|facts, _| {
            when(!facts.open_inputs.is_empty(), || {
                format!("the file leaves the size of {} open; it was judged as if fixed", quoted(&facts.open_inputs))
            })
        }),
        ..NOTE
    },
    Rule {
        id: "network.wildcard",
        sentence: |_| "Only an input's first dimension may be left open in the file.".into(),
        source: "TensorRT's headers; TensorRT issue 4413",
        certainty: |cx| stated_from(cx, 7, 1, "stated from 7.1 on"),
        fix: "export the model with fixed sizes",
        cure: Cure::Exact,
        test: Test::Network(|facts, _| {
            when(!facts.open_pictures.is_empty(), || {
                let inputs = quoted(&facts.open_pictures);
                format!("more than the batch of {inputs} is open, which has failed builds even with --shapes")
            })
        }),
        ..NOTE
    },
    Rule {
        id: "network.release",
        sentence: |_| "A release that is not listed takes the rules of the nearest earlier one.".into(),
        source: "none",
        certainty: |_| Certainty::Unconfirmed("no source covers that release on this chip"),
        fix: "compare with the board's log, using --log",
        test: Test::Network(|_, cx| {
            let (asked, used) = (cx.target.asked_release(), cx.target.release());
            when(asked != used, || format!("the rules of TensorRT {asked} are not known, so those of {used} are used"))
        }),
        ..NOTE
    },
    Rule {
        id: "network.speed",
        applies: |cx| cx.target.chip() == Chip::Orin && cx.precision == Precision::Fp16,
        sentence: |_| "FP16 is several times slower than INT8.".into(),
        source: "a public build of YOLO11",
        certainty: |_| Certainty::Observed,
        fix: "build in INT8",
        test: Test::Network(|facts, _| {
            when(facts.dla_layers > 0, || "Orin's DLA is several times slower in FP16 than in INT8".into())
        }),
        ..NOTE
    },
];

fn opsets(cx: &Context) -> String {
    match cx.limits.lowest_opset {
        Some(lowest) => format!("from {lowest} to {}", cx.limits.opset),
        None => format!("up to {}", cx.limits.opset),
    }
}

fn quoted(names: &[String]) -> String {
    names.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

fn mebibytes(bytes: usize) -> String {
    if bytes < 1 << 20 {
        format!("{} KiB", bytes.div_ceil(1 << 10))
    } else {
        format!("{} MiB", bytes.div_ceil(1 << 20))
    }
}

fn overflow(what: &str, bytes: usize, pool: &str, limit: usize) -> Option<Breach> {
    let breach = when(bytes > limit, || {
        format!("its subgraph's {what} take {}, but {pool} is {}", mebibytes(bytes), mebibytes(limit))
    });
    Some(breach?.nearest(format!("a pool of {}", mebibytes(bytes.next_power_of_two()))))
}
