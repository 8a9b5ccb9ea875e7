//! Subgraphs, their cuts and budgets, and the network's edges.

use super::net::Net;
use super::networks::*;
use super::{list, rules};

/// NVIDIA's DLA tutorial. The 5 rests on `subgraph.lone-dense`, which was made to match this very log.
#[test]
fn the_tutorials_classifiers_have_5_2_and_1_subgraphs() {
    let target = "orin@8.4 --precision int8";
    let grouped = tutorial(group_norm, "GlobalAveragePool").check(target);
    let batched = tutorial(batch_norm, "GlobalAveragePool").check(target);
    let pooled = tutorial(batch_norm, "AveragePool kernel_shape=2,2").check(target);
    assert_eq!([&grouped, &batched, &pooled].map(|checked| checked.subgraphs()), [5, 2, 1], "{}", grouped.text);
    assert_eq!(grouped.on("gpu").iter().filter(|name| name.starts_with("InstanceNormalization")).count(), 4);
    assert_eq!((batched.on("gpu"), batched.cuts()), (vec!["GlobalAveragePool_12"], vec![vec!["GlobalAveragePool_12"]]));
    assert_eq!(
        (&grouped.layer("Gemm_34")["device"], &batched.layer("Gemm_14")["subgraph"]),
        (&"gpu".into(), &2.into())
    );
    pooled.assert_is_one_loadable();
    assert_eq!(rules(&pooled.json["edges"][1]), ["edge.format", "edge.reshape"]);
    pooled.says(&["`Conv_0` to `Gemm_14`", "32x10x1x1 into 32x10", "--allowGPUFallback"]);
}

/// A Caffe port of YOLOv3.
#[test]
fn layers_past_the_budget_go_to_the_gpu_and_the_cuts_are_blamed() {
    let chain = |length, activation: &str| {
        Net::new("1x16x32x32", |n, x| [(0..length).fold(x, |x, _| n.op(activation, &[n.conv(x, 16, 3, 1)]))])
    };
    let over = |checked: &super::Checked| checked.blockers().into_iter().filter(|it| it.ends_with("budget")).count();
    let old = chain(10, "LeakyRelu").check("xavier@6.0");
    assert_eq!((old.subgraphs(), over(&old), old.on("gpu").len()), (8, 2, 12));
    assert_eq!(old.finding("Conv_16", "subgraph.budget")["cure"], "exact");
    assert_eq!(chain(10, "Exp").check("xavier@6.0").finding("Conv_16", "subgraph.budget")["cure"], "none");
    assert!(old.cuts().len() == 9 && old.cuts().iter().all(|cut| cut.len() == 1 && cut[0].starts_with("LeakyRelu")));
    old.says(&["only 8 subgraphs", "cut by `LeakyRelu_1`"]);
    for (length, target, subgraphs, lost) in [(8, "xavier@6.0", 8, 0), (16, "orin", 16, 0), (17, "orin", 16, 1)] {
        let checked = chain(length, "Exp").check(target);
        assert_eq!((checked.subgraphs(), over(&checked)), (subgraphs, lost));
    }

    let lone = Net::new("1x16x8x8", |n, x| [n.relu(n.concat(&[n.relu(x)]))]).check("xavier@6.0");
    assert_eq!(lone.blockers(), ["Concat_1 fails concat.inputs"]);
    lone.says(&["remove the layer"]);
}

/// TensorRT issues 2752 and 4165.
#[test]
fn a_cut_is_named_with_its_cause() {
    let checked =
        Net::new("1x3x32x32", |n, x| [n.conv(n.op("Erf", &[n.conv(x, 8, 3, 1)]), 8, 3, 1)]).check("orin@8.4.11");
    assert_eq!((checked.subgraphs(), checked.cuts()), (2, vec![vec!["Erf_1"]]));
    checked.says(&["cut by `Erf_1`", "has no Erf", "--split"]);
}

#[test]
fn refusals_on_parallel_branches_make_one_cut() {
    let net = Net::new("1x8x8x8", |n, x| {
        let y = n.relu(x);
        [n.concat(&[n.relu(n.op("Exp", &[y])), n.relu(n.op("Erf", &[y])), n.conv(y, 8, 1, 1)])]
    });
    let checked = net.check("orin");
    assert_eq!((checked.subgraphs(), checked.cuts()), (2, vec![vec!["Exp_1", "Erf_3"]]));
}

#[test]
fn each_batch_size_has_its_own_subgraph() {
    let checked = Net::new("1x8x8x8", |n, x| [n.relu(x), n.relu(n.input("2x8x8x8"))]).check("orin");
    assert_eq!((checked.subgraphs(), rules(checked.layer("Relu_1"))), (2, vec!["subgraph.batch"]));
}

#[test]
fn a_subgraph_is_cut_when_its_tensors_reach_a_gibibyte() {
    // Each tensor takes 256 MiB.
    let chain = |length| Net::new("8x16x1024x1024", |n, x| [(0..length).fold(x, |x, _| n.conv(x, 16, 1, 1))]);
    chain(4).check("orin").assert_is_one_loadable();
    let long = chain(5).check("orin");
    assert_eq!((long.subgraphs(), long.blockers()), (2, vec!["Conv_4 at-risk subgraph.size".into()]));
}

#[test]
fn a_subgraph_that_overflows_a_pool_is_refused() {
    // The weights take 2 MiB, and so does the inner tensor.
    let net = Net::new("1x512x32x32", |n, x| [n.conv(n.conv(x, 1024, 1, 1), 511, 1, 1)]);
    net.check("orin --memory-pool dlaGlobalDRAM:4,dlaLocalDRAM:2").assert_is_one_loadable();
    for (pool, rule) in [("dlaGlobalDRAM:1", "memory.global"), ("dlaLocalDRAM:1", "memory.local")] {
        let checked = net.check(&format!("orin --memory-pool {pool}"));
        assert_eq!(checked.blockers(), [0, 1].map(|layer| format!("Conv_{layer} fails {rule}")));
    }
}

/// TensorRT issue 3438, and issue 16 of the cuDLA samples.
#[test]
fn each_edge_has_its_conversion_and_the_formats_that_remove_it() {
    let checked = Net::new("1x3x672x672", |n, x| [n.conv(x, 16, 3, 1)]).check("orin --all");
    checked.assert_is_one_loadable();
    let formats = |edge: usize| {
        assert_eq!(rules(&checked.json["edges"][edge]), ["edge.format"]);
        Vec::from_iter(list(&checked.json["edges"][edge]["bindings"]).iter().map(|it| super::word(&it["format"])))
    };
    assert_eq!((formats(0), formats(1)), (vec!["chw16", "dla_linear", "dla_hwc4"], vec!["chw16", "dla_linear"]));
    let picture = &checked.json["edges"][0]["bindings"][0];
    assert_eq!((&picture["bytes"], &picture["padding_bytes"]), (&14_450_688.into(), &11_741_184.into()));
    checked.says(&["the GPU converts", "fp16:chw16", "14450688 bytes"]);
}

#[test]
fn a_unit_reshape_is_folded_only_at_an_edge() {
    let squeeze = |n: &Net, x| n.op("Squeeze", &[x, n.ints(&[2, 3])]);
    let last = Net::new("1x8x1x1", |n, x| [squeeze(n, n.conv(x, 8, 1, 1))]).check("xavier@7.1");
    last.assert_is_one_loadable();
    assert_eq!((last.on("folded"), rules(last.layer("Squeeze_1"))), (vec!["Squeeze_1"], vec!["edge.reshape"]));
    last.says(&["give the model's input or output 4 dimensions"]);
    let inner = Net::new("1x8x1x1", |n, x| [n.relu(squeeze(n, n.conv(x, 8, 1, 1)))]).check("xavier@7.1");
    assert_eq!(inner.on("gpu"), ["Squeeze_1", "Relu_2"]);
    let flattening = Net::new("1x8x2x2", |n, x| [n.op("Flatten", &[n.relu(x)])]).check("orin");
    assert_eq!(flattening.blockers(), ["Flatten_1 fails shuffle.shape"]);
}
