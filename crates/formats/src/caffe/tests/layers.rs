//! The numbers and shapes that each layer gives.

use super::*;

#[test]
fn activations() {
    type Formula = fn(f32) -> f32;
    let cases: [(&str, &str, Formula); 16] = [
        ("AbsVal", "", f32::abs),
        ("BNLL", "", |x| x.exp().ln_1p()),
        ("Clip", "clip_param { min: -1 max: 2 }", |x| x.clamp(-1.0, 2.0)),
        ("Dropout", "dropout_param { dropout_ratio: 0.25 }", |x| x),
        ("Dropout", "dropout_param { dropout_ratio: 0.25 scale_train: false }", |x| 0.75 * x),
        ("ELU", "elu_param { alpha: 2 }", |x| if x > 0.0 { x } else { 2.0 * x.exp_m1() }),
        ("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }", |x| (0.5 * x + 1.0).exp2()),
        ("Log", "log_param { base: 10 scale: 2 shift: 9 }", |x| (2.0 * x + 9.0).log10()),
        ("Power", "power_param { power: 2 shift: 1 }", |x| (x + 1.0).powi(2)),
        ("Power", "power_param { power: 0.5 scale: 2 shift: 9 }", |x| (2.0 * x + 9.0).sqrt()),
        ("ReLU", "relu_param { negative_slope: 0.1 }", |x| x.max(0.1 * x)),
        ("ReLU6", "", |x| x.clamp(0.0, 6.0)),
        ("Sigmoid", "sigmoid_param { engine: CAFFE }", |x| 1.0 / (1.0 + (-x).exp())),
        ("Swish", "swish_param { beta: 2 }", |x| x / (1.0 + (-2.0 * x).exp())),
        ("TanH", "", f32::tanh),
        ("Threshold", "threshold_param { threshold: 0.5 }", |x| f32::from(x > 0.5)),
    ];
    let x = [-3.0, -0.5, 0.0, 0.5, 7.0];
    for (op, fields, formula) in cases {
        let y = run(&layer(&format!("y = {op} a"), fields), &[floats(&[1, 5], &x)], &[]);
        assert_holds(&y[0], &[1, 5], &x.map(formula));
    }
}

#[test]
fn layers_that_move_or_combine_elements() {
    let cases: [(&str, &str, &[usize], &[f32]); 13] = [
        ("Permute a", "permute_param { order: [0, 2] }", &[1, 3, 2], &[0., 3., 1., 4., 2., 5.]),
        ("Flatten a", "", &[1, 6], &[0., 1., 2., 3., 4., 5.]),
        ("Reshape a", "reshape_param { shape { dim: [0, -1, 1, 1] } }", &[1, 6, 1, 1], &[0., 1., 2., 3., 4., 5.]),
        ("Reshape a", "reshape_param { shape { dim: 1 } axis: -1 }", &[1, 2, 3, 1], &[0., 1., 2., 3., 4., 5.]),
        ("Tile a", "tile_param { axis: 2 tiles: 2 }", &[1, 2, 6], &[0., 1., 2., 0., 1., 2., 3., 4., 5., 3., 4., 5.]),
        ("Concat a a", "concat_param { concat_dim: 0 }", &[2, 2, 3], &[0., 1., 2., 3., 4., 5., 0., 1., 2., 3., 4., 5.]),
        ("Eltwise a a", "eltwise_param { coeff: [3, -1] }", &[1, 2, 3], &[0., 2., 4., 6., 8., 10.]),
        ("Eltwise a a a", "eltwise_param { operation: PROD }", &[1, 2, 3], &[0., 1., 8., 27., 64., 125.]),
        ("Scale a a", "scale_param { axis: 0 }", &[1, 2, 3], &[0., 1., 4., 9., 16., 25.]),
        ("Reduction a", "reduction_param { operation: SUMSQ axis: 2 coeff: 2 }", &[1, 2], &[10., 100.]),
        ("Reduction a", "reduction_param { operation: MEAN axis: 1 }", &[1], &[2.5]),
        ("ArgMax a", "argmax_param { top_k: 2 }", &[1, 1, 2], &[5., 4.]),
        ("MVN a", "mvn_param { normalize_variance: false }", &[1, 2, 3], &[-1., 0., 1., -1., 0., 1.]),
    ];
    for (call, fields, shape, values) in cases {
        assert_holds(&run(&layer(&format!("y = {call}"), fields), &[ramp(&[1, 2, 3])], &[])[0], shape, values);
    }
}

#[test]
fn slices_crops_and_shuffles() {
    let parts = run(&layer("y z = Slice a", "slice_param { slice_point: 1 }"), &[ramp(&[1, 3])], &[]);
    assert_holds(&parts[0], &[1, 1], &[0.]);
    assert_holds(&parts[1], &[1, 2], &[1., 2.]);
    let inputs = [ramp(&[1, 1, 3, 4]), ramp(&[1, 5, 1, 2])];
    assert_holds(
        &run(&layer("y = Crop a b", "crop_param { offset: [1, 2] }"), &inputs, &[])[0],
        &[1, 1, 1, 2],
        &[6., 7.],
    );
    let shuffle = layer("y = ShuffleChannel a", "shuffle_channel_param { group: 2 }");
    assert_holds(&run(&shuffle, &[ramp(&[1, 6, 1, 1])], &[])[0], &[1, 6, 1, 1], &[0., 3., 1., 4., 2., 5.]);
}

#[test]
fn arg_max_takes_the_later_of_a_tie() {
    let y = run(&layer("y = ArgMax a", "argmax_param { axis: 1 }"), &[floats(&[1, 4], &[1., 7., 7., 2.])], &[]);
    assert_holds(&y[0], &[1, 1], &[2.]);
}

#[test]
fn pooling_rounds_up_and_averages_only_as_far_as_the_padding() {
    let pool = |fields: &str, width: usize| {
        let fields = format!("pooling_param {{ kernel_h: 1 stride: 2 {fields} }}");
        run(&layer("y = Pooling a", &fields), &[ramp(&[1, 1, 1, width])], &[]).remove(0)
    };
    assert_holds(&pool("kernel_w: 2", 5), &[1, 1, 1, 3], &[1., 3., 4.]);
    assert_holds(&pool("kernel_w: 2 round_mode: FLOOR", 5), &[1, 1, 1, 2], &[1., 3.]);
    assert_holds(&pool("kernel_w: 2 pool: AVE", 5), &[1, 1, 1, 3], &[0.5, 2.5, 4.]);
    assert_holds(&pool("kernel_w: 3 pad_w: 1 pool: AVE", 4), &[1, 1, 1, 3], &[1. / 3., 2., 1.5]);
    // A third window would start in the padding.
    assert_holds(&pool("kernel_w: 2 pad_w: 1", 3), &[1, 1, 1, 2], &[0., 2.]);
    let global = layer("y = Pooling a", "pooling_param { pool: AVE global_pooling: true }");
    assert_holds(&run(&global, &[ramp(&[1, 2, 2, 2])], &[])[0], &[1, 2, 1, 1], &[1.5, 5.5]);
}

#[test]
fn layers_with_weights() {
    let pair = |a, b| floats(&[2], &[a, b]);
    let check = |op: &str, fields: &str, blobs: &[Tensor], shape: &[usize], values: &[f32]| {
        let x = floats(&[1, 2, 1, 2], &[3., -6., 4., 8.]);
        assert_holds(&run(&layer(&format!("y = {op} a"), fields), &[x], blobs)[0], shape, values);
    };
    let same = &[1, 2, 1, 2];
    check("PReLU", "", &[pair(0.5, 9.)], same, &[3., -3., 4., 8.]);
    check("Bias", "bias_param { axis: 3 }", &[pair(1., 2.)], same, &[4., -4., 5., 10.]);
    check("Scale", "scale_param { bias_term: true }", &[pair(2., 3.), pair(1., 0.)], same, &[7., -11., 12., 24.]);
    // The stored sums are twice the mean and the variance.
    let sums = [pair(2., 4.), pair(8., 32.), floats(&[1], &[2.])];
    check("BatchNorm", "batch_norm_param { eps: 0 }", &sums, same, &[1., -3.5, 0.5, 1.5]);
    let by_pixel = "norm_param { across_spatial: false channel_shared: false }";
    check("Normalize", by_pixel, &[pair(10., 20.)], same, &[6., -6., 16., 16.]);
    check("Normalize", "", &[floats(&[1], &[125f32.sqrt()])], same, &[3., -6., 4., 8.]);
    check(
        "InnerProduct",
        "inner_product_param { num_output: 2 }",
        &[ramp(&[2, 4]), pair(1., 2.)],
        &[1, 2],
        &[27., 64.],
    );
    let transposed = "inner_product_param { num_output: 2 transpose: true bias_term: false }";
    check("InnerProduct", transposed, &[ramp(&[4, 2])], &[1, 2], &[52., 61.]);
    let window = "convolution_param { num_output: 2 group: 2 kernel_size: [1, 2] bias_term: false }";
    check("Convolution", window, &[ramp(&[2, 1, 1, 2])], &[1, 2, 1, 1], &[-6., 32.]);
    check("Deconvolution", window, &[ramp(&[2, 1, 1, 2])], &[1, 2, 1, 3], &[0., 3., -6., 8., 28., 24.]);
}

#[test]
fn a_bilinear_deconvolution_needs_no_stored_weights() {
    let fields = "convolution_param { num_output: 1 kernel_size: 4 stride: 2 pad: 1 bias_term: false \
        weight_filler { type: 'bilinear' } }";
    let y = run(&layer("y = Deconvolution a", fields), &[floats(&[1, 1, 1, 2], &[16., 32.])], &[]);
    assert_holds(&y[0], &[1, 1, 2, 4], &[9., 15., 21., 18.].repeat(2));
}

#[test]
fn a_layer_that_its_own_phase_keeps_in_training_is_refused() {
    let net = |op: &str, fields| import_alone(input("x", &[1, 2]) + &layer(&format!("y = {op} x"), fields));
    assert_refused(net("Dropout", "phase: TRAIN"), &["`y`", "as in training"]);
    assert_refused(net("BatchNorm", "phase: TRAIN"), &["`y`", "as in training"]);
    net("BatchNorm", "phase: TRAIN batch_norm_param { use_global_stats: false }").unwrap();
    net("Dropout", "phase: TEST").unwrap();
    net("ReLU", "phase: TRAIN").unwrap();
}
