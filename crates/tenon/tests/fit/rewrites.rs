//! Each rewrite, on the layer for which it was made.

use tenon::dla::{Cure, FitOptions};
use tenon_ir::{Deconv, ValueId, Window};

use crate::harness::{Case, Model, operators, square};

const OLD: &str = "xavier@7.1";
const NEW: &str = "orin@10.3";

pub fn case(shape: &[usize], build: impl FnOnce(&mut Model, ValueId) -> ValueId) -> Case {
    let mut model = Model::new(shape);
    let x = model.x;
    let y = build(&mut model, x);
    model.finish(&[y])
}

fn conv(shape: &[usize], outputs: usize, window: Window) -> Case {
    case(shape, |model, x| model.conv(x, outputs, window, 1).unwrap())
}

fn deconv(shape: &[usize], outputs: usize, window: Window, groups: usize, output_padding: usize) -> Case {
    let deconv = Deconv { window, groups, output_padding: [output_padding; 2] };
    case(shape, |model, x| model.deconv(x, outputs, deconv).unwrap())
}

/// One operator after another.
fn chain(shape: &[usize], ops: &str) -> Case {
    case(shape, |model, x| ops.split_whitespace().fold(x, |x, op| model.op(op, &[x])))
}

#[test]
fn a_convolution_over_the_buffer_is_split() {
    let head = conv(&[1, 256, 2, 1024], 2, square(1, 1, 1, 0)).is_cured("orin@8.6.12", "input channels");
    assert_eq!(operators(&head), "Slice Conv Slice Conv Add");
    conv(&[1, 512, 4, 160], 8, square(3, 1, 1, 1)).is_cured("orin@8.5", "split by");
    conv(&[1, 16, 9, 3000], 16, square(7, 1, 1, 3)).is_cured(OLD, "kernel rows");
    conv(&[1, 16, 3, 8192], 2, square(3, 1, 1, 1)).is_cured(NEW, "width");
}

#[test]
fn erfnets_dilation_of_16_is_kept() {
    let window = Window { dilation: [16, 1], pad_before: [16, 0], pad_after: [16, 0], ..Window::new([3, 1]) };
    let block = conv(&[1, 128, 40, 80], 16, window);
    for target in ["xavier@5.0", "xavier@6.0", OLD, NEW] {
        block.is_cured(target, "split");
    }
}

#[test]
fn windows_over_a_limit_are_taken_apart() {
    let blur = Window { pad_before: [0, 16], pad_after: [0, 16], ..Window::new([1, 33]) };
    for target in ["xavier@6.0", OLD, NEW] {
        conv(&[1, 3, 20, 16], 4, square(11, 4, 1, 100)).is_cured(target, "pad or crop");
        case(&[1, 3, 4, 50], |model, x| model.conv(x, 3, blur, 3).unwrap()).is_cured(target, "kernel columns");
        let patches = conv(&[1, 3, 56, 56], 384, square(14, 14, 1, 0)).is_cured(target, "blocks of pixels");
        assert!(patches.operations.after < 2 * patches.operations.before);
    }
    conv(&[1, 2, 80, 80], 2, square(3, 1, 36, 36)).is_cured(NEW, "");
    conv(&[1, 2, 20, 20], 2, square(3, 1, 36, 36)).is_cured(NEW, "read only padding");
}

#[test]
fn too_many_channels_are_computed_in_bands() {
    let wide = case(&[1, 4, 3, 3], |model, x| {
        let (wide, slopes) = (model.pointwise(x, 9000), model.constant(&[9000, 1, 1], 1.0));
        let wide = model.op("binary(prelu)", &[wide, slopes]);
        let wide = model.conv(wide, 9000, square(1, 1, 1, 0), 9000).unwrap();
        model.pointwise(wide, 4)
    });
    wide.is_cured(OLD, "bands");
    wide.is_cured(NEW, "bands");
    // With no Slice, no layer can read a row that overflows the buffer.
    let head = case(&[1, 8, 2, 1024], |model, x| {
        let wide = model.pointwise(x, 256);
        let wide = model.op("unary(relu)", &[wide]);
        model.pointwise(wide, 2)
    });
    head.is_cured(OLD, "bands");
}

#[test]
fn deconvolutions_are_made_plain() {
    for target in [OLD, "xavier@8.2", NEW] {
        deconv(&[1, 8, 5, 6], 8, square(4, 2, 1, 1), 1, 0).is_cured(target, "");
        deconv(&[1, 8, 5, 6], 8, square(3, 2, 1, 1), 1, 1).is_cured(target, "");
        deconv(&[1, 8, 5, 6], 8, square(2, 2, 1, 0), 8, 0).is_cured(target, "groups");
        deconv(&[1, 8, 5, 6], 8, square(3, 2, 2, 0), 1, 0).is_cured(target, "dilation");
        deconv(&[1, 21, 3, 4], 21, square(63, 32, 1, 0), 21, 0).is_cured(target, "");
    }
    let hazard = deconv(&[1, 3, 4, 4], 32, square(4, 4, 1, 0), 1, 0).is_cured(OLD, "output channels");
    assert_eq!(operators(&hazard), "ConvTranspose ConvTranspose Concat");
    assert_eq!(hazard.operations.after, hazard.operations.before);
}

#[test]
fn pools_and_means_become_small_windows() {
    let global = |side| chain(&[1, 8, side, side], "reduce(kind:mean,axes:[2,3])");
    assert_eq!(operators(&global(7).is_cured(NEW, "window")), "AveragePool");
    assert_eq!(operators(&global(56).is_cured(OLD, "smaller pools")), "AveragePool AveragePool");
    global(65).is_cured(OLD, "window");
    chain(&[1, 8, 13, 13], "reduce(kind:max,axes:[2,3])").is_cured(OLD, "smaller pools");
    let pyramid = chain(&[1, 8, 20, 20], "pool(kind:max,window:(kernel:(13,13),pad_before:(6,6),pad_after:(6,6)))");
    assert_eq!(operators(&pyramid.is_cured(NEW, "smaller pools")), "MaxPool MaxPool");
    chain(&[1, 8, 9, 9], "pool(kind:average,window:(kernel:(3,3),pad_before:(1,1),pad_after:(1,1)))").is_cured(OLD, "");
}

#[test]
fn a_classifier_stays_in_four_dimensions() {
    let classifier = case(&[2, 8, 6, 6], |model, x| {
        let flat = model.op("reshape(shape:[2,288])", &[x]);
        let hidden = model.dense(flat, 32);
        let hidden = model.op("unary(relu)", &[hidden]);
        model.dense(hidden, 10)
    });
    let fit = classifier.is_cured(OLD, "as a convolution");
    assert_eq!(operators(&fit), "Conv Relu Conv Flatten");
    assert_eq!(fit.parts[0].fallback_reasons(), ["the GPU reshapes 2x10x1x1 into 2x10 at the edge"]);
    let command = "trtexec --onnx=a.onnx --fp16 --useDLACore=0 --inputIOFormats=fp16:chw16 --outputIOFormats=fp32:chw \
                   --allowGPUFallback --saveEngine=a.engine";
    assert_eq!(fit.parts[0].trtexec("a.onnx").join(" "), command);
}

#[test]
fn a_squeeze_block_with_hard_activations_fits() {
    let block = case(&[1, 16, 14, 14], |model, x| {
        let x = model.op("unary(hard_swish)", &[x]);
        let mean = model.op("reduce(kind:mean,axes:[2,3])", &[x]);
        let flat = model.op("reshape(shape:[1,16])", &[mean]);
        let gate = model.dense(flat, 16);
        let gate = model.op("unary(hard_sigmoid(alpha:0.2,beta:0.5))", &[gate]);
        let gate = model.op("reshape(shape:[1,16,1,1])", &[gate]);
        model.op("binary(mul)", &[x, gate])
    });
    for target in ["xavier@6.0", OLD, NEW] {
        assert!(block.is_cured(target, "clip").parts[0].fallback_reasons().is_empty());
    }
}

#[test]
fn arithmetic_with_constants_becomes_products_and_sums() {
    for (op, number, words, expected) in
        [("sub", 3.0, "negated", "Add"), ("div", 255.0, "reciprocal", "Mul"), ("pow", 3.0, "itself", "Mul Mul")]
    {
        let layer = case(&[1, 3, 4, 4], |model, x| {
            let number = model.number(number);
            model.op(&format!("binary({op})"), &[x, number])
        });
        assert_eq!(operators(&layer.is_cured(OLD, words)), expected);
    }
    assert_eq!(operators(&chain(&[1, 3, 4, 4], "unary(leaky_relu(slope:0.1))").is_cured(OLD, "multiple")), "Mul Max");
}

#[test]
fn padding_and_constants_go_into_a_convolution() {
    let block = case(&[1, 3, 8, 8], |model, x| {
        let x = model.op("pad(before:[0,0,0,1],after:[0,0,1,2],value:0)", &[x]);
        let y = model.conv(x, 4, square(3, 2, 1, 0), 1).unwrap();
        let (divisor, shift) = (model.number(7.0), model.constant(&[4, 1, 1], 1.0));
        let y = model.op("binary(div)", &[y, divisor]);
        model.op("binary(add)", &[shift, y])
    });
    assert_eq!(operators(&block.is_cured(OLD, "fold the constant")), "Conv");
    let pooled = "pad(before:[0,0,1,1],after:[0,0,1,1],value:0) pool(kind:average,window:(kernel:(3,3),stride:(2,2)))";
    assert_eq!(operators(&chain(&[1, 3, 8, 8], pooled).is_cured(NEW, "padding before it")), "AveragePool");
    chain(&[1, 3, 8, 8], "pad(before:[0,1,2,0],after:[0,0,40,3],value:0)").is_cured(OLD, "pad by a convolution");
}

#[test]
fn shuffles_become_fixed_weights() {
    let channels = "reshape(shape:[2,2,4,4,6]) transpose(order:[0,2,1,3,4]) reshape(shape:[2,8,4,6])";
    let to_space = "reshape(shape:[2,2,2,2,4,6]) transpose(order:[0,1,4,2,5,3]) reshape(shape:[2,2,8,12])";
    let to_depth = "reshape(shape:[2,8,2,2,3,2]) transpose(order:[0,3,5,1,2,4]) reshape(shape:[2,32,2,3])";
    for target in [OLD, NEW] {
        for (ops, words, expected) in [
            (channels, "reorder the channels", "Conv"),
            (to_space, "channels into pixels", "ConvTranspose"),
            (to_depth, "pixels into channels", "Conv"),
        ] {
            assert_eq!(operators(&chain(&[2, 8, 4, 6], ops).is_cured(target, words)), expected);
        }
    }
}

fn slice(ranges: [[usize; 3]; 4]) -> String {
    let ranges = ranges.map(|[start, step, len]| format!("(start:{start},step:{step},len:{len})"));
    format!("slice(ranges:[{}])", ranges.join(","))
}

#[test]
fn slices_become_fixed_weights() {
    let half = slice([[0, 1, 1], [4, 1, 4], [0, 1, 6], [0, 1, 6]]);
    assert_eq!(operators(&chain(&[1, 8, 6, 6], &half).is_cured(OLD, "select")), "Conv");

    let stem = case(&[1, 3, 16, 16], |model, x| {
        let phase = |[row, column]: [usize; 2]| slice([[0, 1, 1], [0, 1, 3], [row, 2, 8], [column, 2, 8]]);
        let phases = [[0, 0], [1, 0], [0, 1], [1, 1]].map(|corner| model.op(&phase(corner), &[x]));
        let joined = model.op("concat(axis:1)", &phases);
        model.conv(joined, 8, square(3, 1, 1, 1), 1).unwrap()
    });
    for target in [OLD, NEW] {
        assert_eq!(operators(&stem.is_cured(target, "into its weights")), "Conv");
    }
}

#[test]
fn a_concatenation_of_one_input_is_dropped() {
    assert_eq!(
        operators(&chain(&[1, 3, 4, 4], "unary(relu) concat(axis:1) unary(tanh)").is_cured(OLD, "remove")),
        "Relu Tanh"
    );
}

#[test]
fn sibling_heads_are_merged() {
    let mut model = Model::new(&[1, 512, 19, 19]);
    let heads = [4, 3].map(|outputs| model.conv(model.x, outputs, square(3, 1, 1, 1), 1).unwrap());
    assert_eq!(operators(&model.finish(&heads).is_rewritten(NEW, "sibling")), "Conv Slice Slice");
    let joined = case(&[1, 64, 8, 8], |model, x| {
        let heads = [4, 3].map(|outputs| model.pointwise(x, outputs));
        model.op("concat(axis:1)", &heads)
    });
    assert_eq!(operators(&joined.is_rewritten(OLD, "merge")), "Conv");
}

fn resize(scale: usize, mode: &str) -> Case {
    let size = 3 * scale;
    chain(&[1, 2, 3, 3], &format!("resize(size:({size},{size}),scale:({scale},{scale}),{mode})"))
}

#[test]
fn resizes_keep_their_values() {
    let (nearest, linear) = ("mapping:asymmetric,filter:floor", "mapping:half_pixel,filter:linear");
    resize(64, nearest).is_cured(NEW, "");
    assert_eq!(operators(&resize(2, nearest).is_cured(OLD, "deconvolution")), "ConvTranspose");
    resize(16, linear).is_cured(NEW, "deconvolution");
    resize(2, linear).is_cured(OLD, "deconvolution");
    resize(2, "mapping:asymmetric,filter:linear").is_cured("xavier@8.2", "deconvolution");
}

#[test]
fn values_change_only_when_that_is_allowed() {
    let gelu = chain(&[1, 3, 8, 8], "unary(gelu)");
    for (case, errors) in [(resize(2, "mapping:align_corners,filter:linear"), 1e-2..0.5), (gelu, 1e-6..1e-3)] {
        let refused = case.fit(NEW, FitOptions::new());
        assert!(!refused.fits && refused.remaining[0].findings[0].cure == Cure::Approximate);
        let fit = case.fit(NEW, FitOptions::new().approximate(true));
        let changed = fit.rewrites.iter().find(|rewrite| !rewrite.exact).unwrap();
        assert!(fit.fits && errors.contains(&fit.error.unwrap()) && errors.contains(&changed.error), "{fit:?}");
    }
}

#[test]
fn a_network_that_fits_is_left_alone() {
    let fit = conv(&[1, 3, 8, 8], 4, square(3, 1, 1, 1)).fit(NEW, FitOptions::new().split(true));
    assert!(fit.fits && fit.rewrites.is_empty() && fit.parts.len() == 1);
    assert_eq!(fit.operations.before, fit.operations.after);
}

#[test]
fn an_output_that_cancels_to_nothing_does_not_fail_the_proof() {
    let excess = case(&[1, 3, 8, 8], |model, x| {
        let x = model.pointwise(x, 3);
        let clipped = model.op("unary(clip(min:-2,max:3))", &[x]);
        model.op("binary(sub)", &[x, clipped])
    });
    let fit = excess.fit(NEW, FitOptions::new());
    assert!(fit.fits && fit.notices[0].contains("within 1e-6 of 0"), "{fit:?}");
}

const TO_NHWC: &str = "transpose(order:[0,2,3,1])";

#[test]
fn heads_with_the_channels_last_lose_their_transpose() {
    for ops in [
        "reshape(shape:[2,120])",
        "unary(relu) reshape(shape:[2,120])",
        "reduce(kind:mean,axes:[1,2]) reshape(shape:[2,4])",
        "reduce(kind:max,axes:[1,2]) reshape(shape:[2,4]) unary(tanh)",
    ] {
        let head = case(&[2, 3, 5, 6], |model, x| {
            let x = model.pointwise(x, 4);
            let flat = [TO_NHWC].into_iter().chain(ops.split(' ')).fold(x, |x, op| model.op(op, &[x]));
            let (logits, shift) = (model.dense(flat, 10), model.constant(&[10], 1.0));
            model.op("binary(add)", &[logits, shift])
        });
        assert!(!operators(&head.is_cured(OLD, "")).contains("Transpose"), "{ops}");
        head.is_rewritten(NEW, "");
    }
    chain(&[2, 3, 5, 6], &format!("unary(relu) {TO_NHWC} reduce(kind:mean,axes:[1,2]) reshape(shape:[2,3])"))
        .is_cured(OLD, "channels first");
}

#[test]
fn products_of_each_pixel_become_convolutions() {
    let block = case(&[2, 4, 5, 6], |model, x| {
        let x = model.pointwise(x, 4);
        let x = model.op(TO_NHWC, &[x]);
        let [wide, narrow, map] = [&[4, 8][..], &[4, 8], &[5, 6, 8]].map(|shape| model.constant(shape, 1.0));
        let y = model.op("matmul(transpose_b:false)", &[x, wide]);
        let y = model.op("binary(add)", &[y, map]);
        let y = model.op("unary(relu)", &[y]);
        let y = model.op("matmul(transpose_b:true)", &[y, narrow]);
        let y = model.op("binary(add)", &[y, x]);
        let y = model.op("transpose(order:[0,3,1,2])", &[y]);
        model.pointwise(y, 4)
    });
    for target in [OLD, NEW] {
        assert_eq!(operators(&block.is_cured(target, "channels first")), "Conv Conv Add Relu Conv Add Conv");
    }
}

#[test]
fn running_sums_and_dilated_maxima_are_built_from_other_layers() {
    for target in [OLD, NEW] {
        assert_eq!(operators(&chain(&[2, 5, 4, 4], "cumulative_sum(axis:1)").is_cured(target, "sum the")), "Conv");
        chain(&[2, 3, 11, 12], "pool(kind:max,window:(kernel:(3,2),stride:(1,2),dilation:(2,3)))")
            .is_cured(target, "shifted copies");
    }
}

#[test]
fn a_large_last_flatten_takes_two_steps() {
    let fit = chain(&[2, 3, 20, 22], "unary(relu) reshape(shape:[2,1320])").is_cured(OLD, "flatten it");
    assert_eq!(operators(&fit), "Relu Conv Conv Flatten");
}
