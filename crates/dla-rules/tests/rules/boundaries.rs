//! Every rule, on both sides of each of its boundaries. What passes always comes first.

use std::collections::BTreeSet;

use tenon_dla_rules::{
    Chip, Context, EdgeFacts, Fill, Finding, Grade, IoFormat, Kind, Layer, NetworkFacts, Operand, Precision,
    SubgraphFacts, rules,
};
use tenon_ir::{Binary, DType, Filter, Mapping, PoolKind, Reduction, Unary, Window};

use crate::context;
use crate::layers::*;

const MIB: usize = 1 << 20;

trait Subject {
    fn findings(&self, cx: &Context) -> Vec<Finding>;
}

impl Subject for Layer {
    fn findings(&self, cx: &Context) -> Vec<Finding> {
        cx.judge(self)
    }
}

impl Subject for SubgraphFacts {
    fn findings(&self, cx: &Context) -> Vec<Finding> {
        cx.judge_subgraph(self)
    }
}

impl Subject for NetworkFacts {
    fn findings(&self, cx: &Context) -> Vec<Finding> {
        cx.judge_network(self)
    }
}

impl Subject for EdgeFacts<'_> {
    fn findings(&self, cx: &Context) -> Vec<Finding> {
        cx.judge_edge(*self)
    }
}

/// Remembers which rules were seen on both sides, and with which grade.
#[derive(Default)]
struct Audit(BTreeSet<(&'static str, Grade)>);

impl Audit {
    #[track_caller]
    fn sides(&mut self, rule: &str, passing: Vec<Finding>, breaking: Vec<Finding>) {
        assert!(passing.iter().all(|finding| finding.rule != rule), "{rule} is too strict: {passing:#?}");
        let Some(finding) = breaking.iter().find(|finding| finding.rule == rule) else { panic!("{rule} is too lax") };
        assert!(!finding.message.is_empty() && !finding.fix.is_empty());
        self.0.insert((finding.rule, finding.grade));
    }

    /// A boundary between two subjects on one target.
    #[track_caller]
    fn limit<S: Subject>(&mut self, rule: &str, target: &str, subjects: [S; 2]) {
        let [passing, breaking] = subjects.map(|subject| subject.findings(&context(target)));
        self.sides(rule, passing, breaking);
    }

    /// A boundary between two targets for one subject.
    #[track_caller]
    fn targets(&mut self, rule: &str, targets: [&str; 2], subject: impl Subject) {
        let [passing, breaking] = targets.map(|target| subject.findings(&context(target)));
        self.sides(rule, passing, breaking);
    }
}

#[test]
fn every_rule_is_tested_on_both_sides() {
    let mut audit = Audit::default();
    let families = [tensors, convolutions, deconvolutions, pools, functions, operations, normalisers, resizes];
    families.into_iter().for_each(|family| family(&mut audit));
    [layouts, int8, subgraphs, networks].into_iter().for_each(|family| family(&mut audit));

    let untested: Vec<_> = rules().filter(|rule| !audit.0.contains(&(rule.id, rule.grade))).map(|it| it.id).collect();
    assert!(untested.is_empty(), "{untested:?}");
    assert_eq!(audit.0.len(), rules().count(), "two rules have one id");
    let graded = |grade| audit.0.iter().filter(|it| it.1 == grade).map(|it| it.0).collect::<Vec<_>>();
    assert_eq!(graded(Grade::Hazard), ["deconv.wrong-values", "pool.wrong-values"]);
    for note in ["conv.buffer-full", "network.opset", "network.release", "softmax.approximate"] {
        assert!(graded(Grade::Note).contains(&note), "{note}");
    }
    assert!(graded(Grade::AtRisk).contains(&"conv.buffer-group"));
}

fn tensors(audit: &mut Audit) {
    audit.limit("layer.operator", "orin", [relu(&PICTURE), plain(Kind::Other("Gather".into()))]);
    audit.limit("layer.quantized", "orin int8", [relu(&PICTURE), plain(Kind::Quantized)]);
    let of_type = |dtype| Layer { inputs: vec![Operand { dtype, ..Operand::tensor(PICTURE) }], ..relu(&PICTURE) };
    audit.limit("tensor.type", "orin", [DType::F16, DType::I32].map(of_type));
    audit.limit("tensor.rank", "orin", [relu(&[1, 8, 8, 1]), relu(&[1, 8, 8])]);
    for shape in [|n| [1, n, 1, 1], |n| [1, 1, n, 1], |n| [1, 1, 1, n]] as [fn(usize) -> [usize; 4]; 3] {
        audit.limit("tensor.size", "orin", [8192, 8193].map(|extent| relu(&shape(extent))));
    }
    let giving = |channels| Layer { output: vec![1, channels, 40, 40], ..conv(kernel(1, 1)) };
    audit.limit("tensor.size", "xavier@5.0", [8192, 8193].map(giving));
    audit.limit("tensor.batch", "xavier@8.2", [32, 33].map(|batch| relu(&[batch, 1, 1, 1])));
    audit.limit("tensor.batch", "xavier@8.4", [4096, 4097].map(|batch| relu(&[batch, 1, 1, 1])));
    audit.limit("tensor.batch", "xavier@5.0", [relu(&[4, 8, 1, 1, 1]), relu(&[3, 11, 1, 1, 1])]);
}

fn convolutions(audit: &mut Audit) {
    let mut computed = conv(kernel(3, 3));
    computed.inputs[1].is_constant = false;
    audit.limit("conv.weights", "orin", [conv(kernel(3, 3)), computed]);
    for (target, side, padding) in [("xavier@5.0", 16, 15), ("xavier@7.0", 16, 15), ("xavier@7.1", 32, 31)] {
        audit.limit("conv.kernel", target, [side, side + 1].map(|side| conv(kernel(side, 1))));
        audit.limit("conv.kernel", target, [side, side + 1].map(|side| conv(kernel(1, side))));
        audit.limit("dense.kernel", target, [side, side + 1].map(|side| dense([1, 4, side, side])));
        audit.limit("conv.stride", target, [8, 9].map(|stride| conv(strided(1, stride))));
        audit.limit("conv.padding", target, [padding, padding + 1].map(|amount| conv(padded(3, amount, 0))));
        audit.limit("conv.padding", target, [padding, padding + 1].map(|amount| conv(padded(3, 0, amount))));
    }
    audit.limit("conv.padding-span", "orin", [2, 3].map(|amount| conv(padded(3, amount, amount))));
    audit.limit("conv.padding-span", "orin", [8, 9].map(|pad| conv(Window { dilation: [4; 2], ..padded(3, pad, 0) })));
    audit.targets("conv.padding-span", ["xavier@7.0", "xavier@7.1"], conv(padded(1, 1, 1)));
    audit.limit("conv.dilation", "orin", [32, 33].map(|dilation| conv(dilated(1, dilation))));
    audit.targets("conv.dilation", ["xavier@7.0", "xavier@7.1"], conv(dilated(33, 1)));

    let erfnet = |dilation| conv_over(128, 80, Window { dilation: [dilation, 1], ..kernel(3, 1) });
    audit.limit("conv.buffer", "xavier@6.0", [11, 12].map(erfnet));
    audit.targets("conv.buffer", ["xavier@6.0 int8", "xavier@6.0"], erfnet(15));
    audit.limit("conv.buffer", "orin", [960, 961].map(|width| conv_over(256, width, kernel(1, 1))));
    audit.limit("conv.buffer", "orin", [2048, 2049].map(|channels| dense([1, channels, 8, 8])));
    audit.limit("conv.buffer-group", "orin", [117, 118].map(|width| conv_over(512, width, kernel(3, 3))));
    audit.limit("conv.buffer-group", "orin", [dense([1, 512, 7, 7]), conv_over(512, 7, kernel(7, 7))]);
    audit.limit("conv.buffer-full", "xavier@6.0", [10, 11].map(erfnet));
    audit.limit("conv.buffer-full", "xavier@6.0", [12, 11].map(erfnet));
    audit.limit("dense.operands", "orin", [dense([1, 64, 1, 1]), pair(Kind::MatMul)]);
}

fn deconvolutions(audit: &mut Audit) {
    for (target, side, stride, padding) in [("xavier@7.0", 16, 8, 15), ("xavier@7.1", 32, 32, 0)] {
        audit.limit("deconv.kernel", target, [side, side + 1].map(|side| deconv(kernel(2, side))));
        audit.limit("deconv.stride", target, [stride, stride + 1].map(|stride| deconv(strided(stride, 2))));
        audit.limit("deconv.padding", target, [padding, padding + 1].map(|pad| deconv(padded(16, pad, pad))));
        let extended = |amount| deconv_with(tiling(2), |deconv| deconv.output_padding = [0, amount]);
        audit.limit("deconv.uneven", target, [0, 1].map(extended));
    }
    for length in [64, 96, 128] {
        audit.limit("deconv.kernel", "orin", [deconv(kernel(1, length)), deconv(kernel(2, length))]);
        audit.limit("deconv.stride", "orin", [deconv(strided(length, 1)), deconv(strided(length + 1, 1))]);
    }
    audit.targets("deconv.kernel", ["xavier@7.1", "xavier@7.0"], deconv(kernel(64, 1)));
    audit.limit("deconv.uneven", "xavier@6.0", [deconv(padded(3, 1, 1)), deconv(padded(3, 1, 0))]);
    audit.limit("deconv.stride-kernel", "xavier@8.2", [deconv(tiling(3)), deconv(kernel(3, 3))]);
    for other in ["xavier@8.0", "xavier@8.4"] {
        audit.targets("deconv.stride-kernel", [other, "xavier@8.2"], deconv(kernel(3, 3)));
    }
    let grouped = |groups| deconv_with(tiling(2), |deconv| deconv.groups = groups);
    audit.limit("deconv.groups", "orin", [1, 2].map(grouped));
    audit.targets("deconv.groups", ["xavier@7.0", "xavier@7.1"], grouped(2));
    audit.limit("deconv.dilation", "orin", [1, 2].map(|dilation| deconv(dilated(1, dilation))));
    audit.limit("deconv.square", "orin", [22, 23].map(|side| deconv(tiling(side))));
    audit.limit("deconv.square", "orin", [deconv(kernel(32, 32)), deconv(tiling(32))]);

    let wide = |stride, channels| Layer { output: vec![1, channels, 80, 80], ..deconv(tiling(stride)) };
    audit.limit("deconv.wrong-values", "xavier@7.1", [wide(4, 16), wide(4, 17)]);
    audit.limit("deconv.wrong-values", "xavier@5.0", [wide(1, 32), wide(2, 32)]);
    audit.targets("deconv.wrong-values", ["xavier@8.0", "xavier@7.2"], wide(4, 32));
}

fn pools(audit: &mut Audit) {
    let max = |window| pool(PoolKind::Max, window);
    audit.limit("pool.window", "orin", [8, 9].map(|side| max(kernel(1, side))));
    audit.limit("pool.window", "orin", [1, 2].map(|dilation| max(dilated(dilation, 1))));
    audit.limit("pool.stride", "orin", [16, 17].map(|stride| max(strided(stride, 1))));
    audit.limit("pool.padding", "xavier@7.0", [7, 8].map(|amount| max(padded(8, amount, amount))));
    audit.limit("pool.padding", "xavier@7.0", [15, 16].map(|amount| max(padded(8, 0, amount))));
    audit.limit("pool.padding", "xavier@7.1", [7, 8].map(|amount| max(padded(8, 0, amount))));

    let average = |amount| pool(PoolKind::Average, padded(3, amount, amount));
    for (rule, target) in [("pool.average-padding", "xavier@8.0"), ("pool.wrong-values", "xavier@7.1")] {
        audit.limit(rule, target, [0, 1].map(average));
        audit.limit(rule, target, [pool(PoolKind::AverageWithPadding, padded(3, 1, 1)), average(1)]);
        let rounded = |side| Layer { output: vec![1, 16, side, side], ..pool(PoolKind::Average, tiling(3)) };
        audit.limit(rule, target, [13, 14].map(rounded));
    }
    audit.targets("pool.average-padding", ["xavier@7.2", "xavier@8.0"], average(1));
    audit.targets("pool.average-padding", ["orin@8.5", "xavier@8.5"], average(1));
    audit.targets("pool.wrong-values", ["xavier@7.0", "xavier@7.1"], average(1));
    audit.targets("pool.wrong-values", ["xavier@8.0", "xavier@7.2"], average(1));

    let reduce = |kind, axis| plain(Kind::Reduce { kind, axes: vec![axis] });
    audit.limit("reduce.kind", "orin", [Reduction::Max, Reduction::Mean].map(|kind| reduce(kind, 2)));
    audit.targets("reduce.kind", ["orin@8.6.12", "orin@8.6.11"], reduce(Reduction::Max, 2));
    audit.limit("reduce.axes", "orin", [1, 0].map(|axis| reduce(Reduction::Max, axis)));
}

fn functions(audit: &mut Audit) {
    use Unary::*;
    for op in [Relu, Sigmoid, Tanh] {
        audit.limit("activation.kind", "xavier@5.0", [op, Exp].map(unary));
    }
    for op in [HardSwish, HardSigmoid { alpha: 0.2, beta: 0.5 }, Erf, Log, Sqrt, Softplus, Neg] {
        audit.limit("activation.kind", "orin@11.4.1", [Relu, op].map(unary));
    }
    let clip = |min, max| unary(Clip { min, max });
    audit.targets("activation.kind", ["xavier@7.1", "xavier@7.0"], clip(0.0, 6.0));
    for op in [LeakyRelu { slope: 0.1 }, Abs] {
        audit.targets("activation.kind", ["xavier@8.4", "xavier@8.2"], unary(op));
    }
    for op in [Sin, Cos, Atan, Atanh] {
        audit.targets("activation.kind", ["orin@8.6.12", "orin@8.6.11"], unary(op));
    }
    audit.limit("activation.clip", "orin", [clip(0.0, 127.0), clip(0.0, 127.5)]);
    audit.limit("activation.clip", "orin", [clip(0.0, 1.0), clip(0.0, 0.9)]);
    audit.limit("activation.clip", "orin", [clip(0.0, 6.0), clip(-1.0, 6.0)]);
    audit.targets("activation.trigonometry", ["orin int8", "orin"], unary(Sin));
    audit.limit("activation.trigonometry", "orin int8", [Cos, Atan].map(unary));
    audit.limit("activation.slope", "orin", [by_constant(Kind::Elementwise(Binary::Prelu)), binary(Binary::Prelu)]);
    audit.limit("scale.power", "orin", [1.0, 2.0].map(|power| plain(Kind::Scale { power })));
}

fn operations(audit: &mut Audit) {
    use Binary::*;
    for op in [Add, Mul, Max, Min] {
        audit.limit("elementwise.kind", "xavier@5.1", [op, Mod].map(binary));
    }
    let compare = |op, is_cast_at_once| pair(Kind::Comparison { op, is_cast_at_once });
    audit.targets("elementwise.kind", ["xavier@8.2", "xavier@8.0"], binary(Sub));
    audit.targets("elementwise.kind", ["xavier@8.4", "xavier@8.2"], by_constant(Kind::Elementwise(Prelu)));
    audit.targets("elementwise.kind", ["orin@8.5", "orin@8.4"], compare(Equal, true));
    for late in [binary(Div), by_constant(Kind::Pow(Some(2.0))), compare(Less, true)] {
        audit.targets("elementwise.kind", ["orin@8.6.12", "orin@8.6.11"], late);
    }
    let times = |operand| with(plain(Kind::Elementwise(Mul)), operand);
    audit.limit("elementwise.broadcast", "orin", [[1, 16, 1, 1], [1, 1, 40, 40]].map(Operand::tensor).map(times));
    audit.limit("elementwise.broadcast", "orin", [[1, 1, 1, 1], [1, 16, 1, 40]].map(Operand::constant).map(times));
    let batched = |operand| with(on(Kind::Elementwise(Mul), &[2, 16, 4, 4]), operand);
    let per_channel = [Operand::constant([16, 1, 1]), Operand::tensor([1, 16, 1, 1])];
    audit.limit("elementwise.broadcast", "orin", per_channel.map(batched));
    audit.targets("elementwise.int8-only", ["orin int8", "orin"], binary(Div));
    for exponents in [[Some(5.0), Some(5.5)], [Some(-5.0), Some(-6.0)], [Some(2.0), None]] {
        audit.limit("elementwise.exponent", "orin int8", exponents.map(|exponent| by_constant(Kind::Pow(exponent))));
    }
    audit.limit("elementwise.comparison", "orin int8", [true, false].map(|is_cast| compare(Equal, is_cast)));
    audit.targets("elementwise.comparison", ["orin int8", "orin"], compare(Equal, true));
    audit.limit("elementwise.min", "orin", [Max, Min].map(binary));
    audit.limit("elementwise.constant", "orin", [binary(Mul), by_constant(Kind::Elementwise(Mul))]);
}

fn normalisers(audit: &mut Audit) {
    let softmax = |shape: [usize; 4]| on(Kind::Softmax { axis: 1 }, &shape);
    audit.targets("softmax.chip", ["orin@8.5", "xavier@8.5"], softmax([1, 10, 1, 1]));
    audit.limit("softmax.axis", "orin", [[1, 1024, 2, 1], [1, 1025, 2, 1]].map(softmax));
    audit.limit("softmax.axis", "orin", [[2, 8192, 1, 1], [1, 8192, 1, 2]].map(softmax));
    audit.limit("softmax.axis", "orin", [3, 0].map(|axis| plain(Kind::Softmax { axis })));
    audit.limit("softmax.early", "orin@8.4", [[1, 10, 1, 1], [2, 10, 1, 1]].map(softmax));
    audit.targets("softmax.early", ["orin@8.5", "orin@8.4"], softmax(PICTURE));
    audit.limit("softmax.approximate", "orin", [[4, 10, 1, 1], [1, 10, 2, 1]].map(softmax));
    for windows in [[3, 1], [5, 4], [7, 8], [9, 11]] {
        audit.limit("lrn.window", "orin", windows.map(|window| plain(Kind::Lrn { window, across_channels: true })));
    }
    audit.limit(
        "lrn.window",
        "orin",
        [true, false].map(|across_channels| plain(Kind::Lrn { window: 5, across_channels })),
    );
}

fn resizes(audit: &mut Audit) {
    use {Filter::*, Mapping::*};
    let nearest = |scale| resize(Floor, Asymmetric, scale, false);
    audit.targets("resize.release", ["xavier@8.2", "xavier@8.0"], nearest(2.0));
    audit.limit("resize.size", "orin", [false, true].map(|by_size| resize(Floor, Asymmetric, 2.0, by_size)));
    for scales in [[32.0, 33.0], [1.0, 0.5], [2.0, 2.5]] {
        audit.limit("resize.scale", "xavier@8.2", scales.map(nearest));
    }
    audit.limit("resize.scale", "orin", [4.0, 5.0].map(|scale| resize(Linear, HalfPixel, scale, false)));
    let doubling = |(filter, mapping)| resize(filter, mapping, 2.0, false);
    for filter in [Linear, RoundHalfUp, RoundHalfDown] {
        audit.targets("resize.mode", ["xavier@8.4", "xavier@8.2"], doubling((filter, HalfPixel)));
        audit.limit("resize.mode", "orin", [(filter, HalfPixel), (filter, AlignCorners)].map(doubling));
        audit.limit("resize.mode", "orin", [(Floor, Asymmetric), (filter, Asymmetric)].map(doubling));
    }
}

fn layouts(audit: &mut Audit) {
    audit.limit("concat.inputs", "orin", [pair(Kind::Concat { axis: 1 }), plain(Kind::Concat { axis: 1 })]);
    for other in [0, 2, 3] {
        audit.limit("concat.axis", "orin", [1, other].map(|axis| pair(Kind::Concat { axis })));
    }
    audit.targets("slice.release", ["xavier@8.4", "xavier@8.2"], slice(&PICTURE, 1, 1));
    audit.limit("slice.shape", "orin", [1, 0].map(|axis| slice(&[4, 4, 4, 4], axis, 1)));
    audit.limit("slice.shape", "orin", [slice(&[1, 4, 84, 1], 1, 1), slice(&[1, 4, 84], 1, 1)]);
    audit.limit("slice.stride", "orin", [1, 2].map(|step| slice(&PICTURE, 2, step)));
    for fill in [Fill::Zero, Fill::Wrap] {
        audit.targets("pad.mode", ["orin@10.7", "orin@10.3"], plain(Kind::Pad(fill)));
        audit.limit("pad.mode", "orin@10.7", [fill, Fill::Other].map(|fill| plain(Kind::Pad(fill))));
    }
    let regrouped = || reshape(&[1, 64, 20, 20]);
    audit.targets("shuffle.release", ["orin@8.5", "orin@8.4"], regrouped());
    for output in [&[1, 25600][..], &[1, 16, 1600], &[1, 2, 8, 40, 40], &[2, 8, 40, 40]] {
        audit.limit("shuffle.shape", "orin", [regrouped(), reshape(output)]);
    }
    audit.limit("shuffle.shape", "orin", [[0, 1, 3, 2], [1, 0, 2, 3]].map(|it| plain(Kind::Transpose(it.into()))));
    let beside = Layer { kind: Kind::Reshape { beside_slice_or_concat: true }, ..regrouped() };
    audit.limit("shuffle.neighbour", "orin", [regrouped(), beside]);
}

fn busy() -> NetworkFacts {
    NetworkFacts { dla_layers: 1, ..Default::default() }
}

fn int8(audit: &mut Audit) {
    audit.targets("int8.release", ["xavier@5.1 int8", "xavier@5.0 int8"], relu(&PICTURE));
    audit.targets("int8.release", ["xavier@5.0", "xavier@5.0 int8"], relu(&PICTURE));
    for layer in [pool(PoolKind::Max, tiling(2)), binary(Binary::Add), pair(Kind::Concat { axis: 1 })] {
        audit.limit("int8.shared-scale", "orin int8", [conv(kernel(1, 1)), layer.clone()]);
        audit.targets("int8.shared-scale", ["orin", "orin int8"], layer);
    }
    audit.limit("int8.as-fp16", "orin int8", [Unary::Relu, Unary::Sigmoid].map(unary));
    audit.targets("int8.scales", ["orin", "orin int8"], busy());
}

fn subgraphs(audit: &mut Audit) {
    let none = SubgraphFacts::default();
    for (target, budget) in [("xavier@5.0", 8), ("xavier@8.4", 8), ("xavier@8.5", 16), ("orin", 16)] {
        audit.limit("subgraph.budget", target, [budget, budget + 1].map(|number| SubgraphFacts { number, ..none }));
    }
    let lone_dense = |number| SubgraphFacts { number, is_lone_dense: true, ..none };
    audit.limit("subgraph.lone-dense", "orin@8.4", [5, 6].map(lone_dense));
    audit.limit("subgraph.lone-dense", "orin@8.4", [SubgraphFacts { number: 6, ..none }, lone_dense(6)]);
    audit.targets("subgraph.lone-dense", ["orin@8.5", "orin@8.4"], lone_dense(6));
    audit.limit("subgraph.batch", "orin", [1, 2].map(|batch| SubgraphFacts { batch, batch_before: Some(1), ..none }));
    let totalling = |bytes| SubgraphFacts { uncut_bytes: Some(bytes), ..none };
    audit.limit("subgraph.size", "xavier@7.1", [1024 * MIB - 1, 1024 * MIB].map(totalling));
    audit.targets("subgraph.size", ["xavier@7.0", "xavier@7.1"], totalling(1024 * MIB));
    audit.limit("memory.local", "orin", [0, 1].map(|over| SubgraphFacts { live_bytes: 1024 * MIB + over, ..none }));
    let weighing = |weight_bytes| SubgraphFacts { weight_bytes, ..none };
    audit.limit("memory.global", "orin", [512 * MIB, 512 * MIB + 1].map(weighing));
    audit.targets("memory.global", ["xavier@8.2", "xavier@8.4"], weighing(600 * MIB));
    for (chip, sizes) in [("orin", ["1", "2"]), ("xavier", ["4", "8"]), ("orin", ["1", "512K"])] {
        let with_sram = |size| context(chip).target.with_pool(&format!("dlaSRAM:{size}")).unwrap();
        let [passing, breaking] = sizes.map(|size| busy().findings(&Context::new(with_sram(size), Precision::Fp16)));
        audit.sides("memory.sram", passing, breaking);
    }
}

fn networks(audit: &mut Audit) {
    let bindings = [IoFormat::Chw16.bind(PICTURE, Chip::Orin, Precision::Fp16)];
    let (format, conversion) = (EdgeFacts::Format(&bindings), EdgeFacts::Conversion("u8 to f32"));
    let reshape = EdgeFacts::Reshape { from: &[1, 10, 1, 1], to: &[1, 10] };
    audit.limit("edge.format", "orin", [reshape, format]);
    audit.limit("edge.reshape", "orin", [conversion, reshape]);
    audit.limit("edge.conversion", "orin", [format, conversion]);

    audit.limit("network.empty", "orin", [1, 0].map(|dla_layers| NetworkFacts { dla_layers, gpu_layers: 1, ..busy() }));
    let of_opset = |opset| NetworkFacts { opset: Some(opset), ..busy() };
    let xavier = [("5.0", 7), ("5.1", 9), ("6.0", 9), ("7.0", 11), ("7.2", 11), ("8.0", 13), ("8.2", 13), ("8.4", 17)];
    for (release, highest) in xavier {
        audit.limit("network.opset", &format!("xavier@{release}"), [highest, highest + 1].map(of_opset));
    }
    audit.limit("network.opset", "orin@8.6.12", [17, 18].map(of_opset));
    audit.limit("network.opset", "orin@10.0", [20, 21].map(of_opset));
    audit.limit("network.opset", "orin@10.0", [9, 8].map(of_opset));
    audit.targets("network.opset", ["orin@8.6", "orin@10.0"], of_opset(8));
    let open_batch = NetworkFacts { open_inputs: vec!["x".into()], ..busy() };
    let open_picture = NetworkFacts { open_pictures: vec!["x".into()], ..open_batch.clone() };
    audit.limit("network.dynamic", "orin", [busy(), open_batch.clone()]);
    audit.limit("network.wildcard", "orin", [open_batch, open_picture]);
    audit.targets("network.release", ["orin@10.3", "orin@10.4"], busy());
    audit.targets("network.speed", ["orin int8", "orin"], busy());
    audit.targets("network.speed", ["xavier", "orin"], busy());
}
