//! Networks too large for the generator, each of which needs one way of fitting the hardware.

use tenon_ir::text;
use tenon_loadable::{Engine, Event, Loadable, Work};
use tenon_nvdla::Compiled;

use crate::harness::{check, count, decode};

/// For nv_full in FP16, and for the three configurations in INT8. `%y` is the output.
pub fn compiled(name: &str, lines: &[&str]) -> [Compiled; 4] {
    let graph = text::parse(&format!("{}\noutput \"y\" %y", lines.join("\n"))).unwrap();
    check(name, &graph).unwrap_or_else(|cause| panic!("{cause}"))
}

pub fn conv(name: &str, input: [usize; 3], kernels: usize, [rows, columns]: [usize; 2], window: &str) -> [Compiled; 4] {
    let [channels, height, width] = input;
    compiled(
        name,
        &[
            &format!("%x = input : f32[1,{channels},{height},{width}]"),
            &format!("%w = const : f32[{kernels},{channels},{rows},{columns}]"),
            &format!("%b = const : f32[{kernels}]"),
            &format!("%y = conv(window:(kernel:({rows},{columns}),{window})) %x %w %b"),
        ],
    )
}

pub fn convolutions(compiled: &Compiled) -> Vec<tenon_loadable::ConvOp> {
    let of =
        |operation: tenon_loadable::Operation| if let Work::Conv(op, _) = operation.work { Some(op) } else { None };
    decode(compiled).operations.into_iter().filter_map(of).collect()
}

#[test]
fn tall_pictures_are_cut_by_height_and_keep_their_weights() {
    for one in conv("tall", [20, 300, 70], 3, [3, 3], "stride:(2,1),pad_before:(1,1),pad_after:(1,1)") {
        let ops = convolutions(&one);
        assert!(ops.len() > 1 && ops[0].skip_weight_rls && ops[1].weight_reuse);
    }
}

#[test]
fn wide_pictures_are_cut_by_width() {
    for one in conv("wide", [17, 3, 9000], 2, [3, 2], "pad_before:(0,1)") {
        assert!(convolutions(&one).iter().all(|op| op.input_width_csc < 9000));
    }
}

#[test]
fn many_kernels_are_streamed() {
    for one in conv("streamed", [600, 2, 2], 1000, [1, 1], "stride:(2,1)") {
        assert_eq!(count(&one, Engine::Conv), 1);
    }
}

#[test]
fn kernels_larger_than_the_buffer_are_summed_in_parts() {
    for (name, input) in [("parts", [400, 8, 9]), ("dense_parts", [400, 7, 7])] {
        assert!(conv(name, input, 40, [7, 7], "").iter().all(|one| count(one, Engine::Conv) > 2));
    }
    conv("deep", [8300, 1, 1], 5, [1, 1], "");
    conv("broad", [3, 1, 2], 8300, [1, 1], "");
}

#[test]
fn strides_dilations_kernels_and_pads_beyond_the_registers() {
    conv("stride", [5, 30, 31], 7, [3, 3], "stride:(9,11),pad_before:(1,1)");
    conv("dilation", [5, 50, 45], 3, [3, 3], "dilation:(36,36),pad_before:(36,36),pad_after:(36,36)");
    conv("kernel", [2, 36, 37], 3, [35, 34], "");
    conv("padding", [3, 9, 9], 4, [11, 11], "stride:(4,4),pad_before:(100,100),pad_after:(100,100)");
    conv("span", [2, 200, 200], 2, [7, 7], "stride:(2,2),dilation:(32,32)");
    conv("rows_apart", [200, 40, 48], 2, [3, 3], "dilation:(12,12),pad_before:(12,12),pad_after:(12,12)");
}

#[test]
fn wide_and_large_pools() {
    for (name, shape, op) in [
        (
            "pool_wide",
            "1,9,6,700",
            "pool(kind:max,window:(kernel:(3,3),stride:(1,2),pad_before:(1,1),pad_after:(1,1)))",
        ),
        ("mean_wide", "1,9,9,300", "pool(kind:average,window:(kernel:(3,3),pad_before:(1,1),pad_after:(1,1)))"),
        ("max_13", "1,20,19,19", "pool(kind:max,window:(kernel:(13,13),pad_before:(6,6),pad_after:(6,6)))"),
        ("mean_global", "2,20,70,300", "reduce(kind:mean,axes:[2,3])"),
        ("max_global", "1,20,70,300", "reduce(kind:max,axes:[2,3])"),
    ] {
        compiled(name, &[&format!("%x = input : f32[{shape}]"), &format!("%y = {op} %x")]);
    }
}

#[test]
fn deconvolution_uses_rubik_where_there_is_one() {
    let lines = [
        "%x = input : f32[1,20,9,11]",
        "%w = const : f32[20,35,4,4]",
        "%b = const : f32[35]",
        "%y = deconv(window:(kernel:(4,4),stride:(2,2),pad_before:(1,1),pad_after:(1,1))) %x %w %b",
    ];
    assert_eq!(compiled("deconv", &lines).map(|one| count(&one, Engine::Rubik)), [1, 1, 0, 0]);
}

const BLOCK: [&str; 8] = [
    "%x = input : f32[1,32,8,8]",
    "%w = const : f32[32,32,1,1]",
    "%b = const : f32[32]",
    "%s = const : f32[32,1,1]",
    "%conv = conv(window:(kernel:(1,1))) %x %w %b",
    "%scaled = binary(mul) %conv %s",
    "%sum = binary(add) %scaled %x",
    "%block = unary(relu) %sum",
];

#[test]
fn a_residual_block_is_one_convolution_and_one_pass() {
    let lines = [&BLOCK[..], &["%y = reshape(shape:[1,32,64,1]) %block"]].concat();
    assert_eq!(compiled("residual", &lines).map(|one| one.operations.len()), [2; 4]);
}

#[test]
fn branches_overlap_and_write_into_their_concatenation() {
    let rest = [
        "%pooled = pool(kind:max,window:(kernel:(3,3),pad_before:(1,1),pad_after:(1,1))) %x",
        "%y = concat(axis:1) %block %pooled %x",
    ];
    let [half, ..] = compiled("branches", &[&BLOCK[..], &rest].concat());
    let nodes: Vec<_> = decode(&half).operations.iter().map(|operation| operation.node).collect();
    assert_eq!(
        nodes.iter().map(|node| node.op_type).collect::<Vec<_>>(),
        [Engine::Conv, Engine::Sdp, Engine::Pdp, Engine::Bdma]
    );
    assert!(nodes.iter().flat_map(|node| node.consumers).all(|link| link.event != Event::Completed));
}

#[test]
fn memory_is_reused() {
    let memory = |layers: usize| {
        let layer = |index| format!("%t{} = pool(kind:max,window:(kernel:(2,1),pad_after:(1,0))) %t{index}", index + 1);
        let lines: Vec<_> = (0..layers).map(layer).collect();
        let lines = ["%t0 = input : f32[2,32,16,16]", &lines.join("\n"), &format!("%y = unary(neg) %t{layers}")];
        let [half, ..] = compiled("chain", &lines);
        let loadable = Loadable::read(&half.loadable).unwrap();
        loadable.memory.iter().filter(|memory| memory.contents.is_empty()).map(|memory| memory.size).sum::<u64>()
    };
    assert_eq!(memory(12), memory(2));
}

#[test]
fn table_functions_go_on_beyond_their_tables() {
    for function in ["sigmoid", "tanh", "silu", "hard_swish", "gelu", "softplus"] {
        for factor in ["0.01", "40"] {
            let (scale, last) = (format!("%s = const {factor} : f32[]"), format!("%y = unary({function}) %scaled"));
            let lines = ["%x = input : f32[1,5,9,9]", &scale, "%scaled = binary(mul) %x %s", &last];
            compiled(&format!("{function}_{factor}"), &lines);
        }
    }
}

#[test]
fn normalisation_is_right_at_every_magnitude() {
    for factor in ["1", "100", "2000", "20000"] {
        let scale = format!("%s = const {factor} : f32[]");
        let last = "%y = lrn(size:5,alpha:0.0001,beta:0.75,bias:1) %scaled";
        compiled(
            &format!("lrn_{factor}"),
            &["%x = input : f32[1,21,5,5]", &scale, "%scaled = binary(mul) %x %s", last],
        );
    }
}

#[test]
fn a_branch_that_is_almost_zero_can_be_added() {
    for operands in ["%x %dead", "%dead %x"] {
        let dead = "%s = const 2e-5 : f32[]\n%dead = binary(mul) %x %s\noutput \"dead\" %dead";
        let graph = format!("%x = input : f32[1,5,4,4]\n{dead}\n%y = binary(add) {operands}\noutput \"y\" %y");
        check("dead", &text::parse(&graph).unwrap()).unwrap_or_else(|cause| panic!("{cause}"));
    }
}

#[test]
fn what_cannot_be_negative_gets_all_256_values() {
    let last = "%y = conv(window:(kernel:(1,1),pad_before:(1,0))) %block %w %b";
    let [half, rest @ ..] = compiled("unsigned", &[&BLOCK[..], &[last]].concat());
    assert!(convolutions(&half).iter().all(|op| op.pad_val == 0));
    assert!(rest.iter().all(|one| convolutions(one).iter().map(|op| op.pad_val).eq([0, -128])));
}

#[test]
fn long_means_keep_what_is_below_their_inputs_step() {
    for shape in ["1,40,33,33", "1,9,112,100", "1,3,5,200"] {
        let centred = "%offset = const 0.5 : f32[]\n%centred = binary(sub) %x %offset";
        compiled(
            &format!("mean_{}", shape.replace(',', "_")),
            &[&format!("%x = input : f32[{shape}]"), centred, "%y = reduce(kind:mean,axes:[2,3]) %centred"],
        );
    }
    let small = "%s = const 0.01 : f32[]\n%small = binary(mul) %x %s";
    compiled("long_sum", &["%x = input : f32[1,2,300,300]", small, "%y = reduce(kind:sum,axes:[2,3]) %small"]);
}

#[test]
fn factors_beyond_fp16_are_applied_in_two_steps() {
    let (input, last) = ("%x = input : f32[1,5,4,4]", "%y = binary(div) %between %b");
    for [a, b] in [["0.01", "1e-5"], ["1e4", "1e7"]] {
        let first = format!("%a = const {a} : f32[]\n%b = const {b} : f32[]\n%between = binary(mul) %x %a");
        compiled(&format!("factor_{a}").replace('.', "_"), &[input, &first, "output \"between\" %between", last]);
    }
}

#[test]
fn a_tensor_can_be_broadcast_to_more_axes() {
    compiled("rank", &["%x = input : f32[1,8]", "%c = const : f32[1,3,2,8]", "%y = binary(sub) %x %c"]);
}

#[test]
fn no_sum_overflows_32_bits() {
    let lines = [
        "%x = input : f32[1,4096,6,6]",
        "%one = const 1 : f32[]\n%w = expand(shape:[1,4096,6,6]) %one\n%b = const 0 : f32[1]",
        "%level = unary(clip(min:-4,max:-3)) %x\noutput \"level\" %level\n%small = const 0.001 : f32[]\n%v = binary(mul) %w %small",
        "%y = conv(window:(kernel:(6,6))) %level %v %b",
    ];
    compiled("overflow", &lines);
}
