use super::*;

fn line(op: &str, attributes: &[(&str, Attribute)]) -> Case {
    case(19, op, floats(&[1, 1, 3], &[1., 2., 3.]), attributes)
}

fn taps() -> Tensor {
    floats(&[1, 1, 2], &[1., 10.])
}

#[test]
fn conv_pads_the_side_that_the_model_names() {
    let conv = |attributes: &[_]| line("Conv", attributes).with(taps());
    conv(&[("auto_pad", text("VALID"))]).gives(&[1, 1, 2], &[21, 32]).becomes(&["reshape", "conv", "reshape"]);
    conv(&[("auto_pad", text("SAME_UPPER"))]).gives(&[1, 1, 3], &[21, 32, 3]);
    conv(&[("auto_pad", text("SAME_LOWER"))]).gives(&[1, 1, 3], &[10, 21, 32]);
    conv(&[("auto_pad", text("SAME_UPPER")), ("dilations", ints(&[2]))]).gives(&[1, 1, 3], &[20, 31, 2]);
    conv(&[("auto_pad", text("SAME_LOWER")), ("strides", ints(&[3]))]).gives(&[1, 1, 1], &[21]);
    let unequal = case(11, "Conv", floats(&[1, 1, 1, 1], &[5.]), &[("pads", ints(&[1, 0, 0, 2]))]);
    unequal.with(floats(&[1, 1, 1, 1], &[1.])).gives(&[1, 1, 2, 3], &[0, 0, 0, 5, 0, 0]).becomes(&["conv"]);
}

#[test]
fn groups_and_bias() {
    let grouped = |op| case(11, op, floats(&[1, 2, 1, 1], &[1., 2.]), &[("group", Int(2))]);
    let conv = grouped("Conv").with(floats(&[2, 1, 1, 1], &[3., 4.])).with(floats(&[2], &[10., 20.]));
    conv.gives(&[1, 2, 1, 1], &[13, 28]);
    grouped("ConvTranspose").with(ramp(&[2, 2, 1, 1])).gives(&[1, 4, 1, 1], &[0, 1, 4, 6]);
}

#[test]
fn conv_transpose_cuts_or_extends_to_the_stated_size() {
    let deconv = |attributes: &[_]| line("ConvTranspose", attributes).with(taps());
    deconv(&[]).gives(&[1, 1, 4], &[1, 12, 23, 30]);
    deconv(&[("pads", ints(&[2, 0]))]).gives(&[1, 1, 2], &[23, 30]);
    deconv(&[("auto_pad", text("SAME_UPPER"))]).gives(&[1, 1, 3], &[1, 12, 23]);
    deconv(&[("auto_pad", text("SAME_LOWER"))]).gives(&[1, 1, 3], &[12, 23, 30]);
    deconv(&[("output_shape", ints(&[3]))]).gives(&[1, 1, 3], &[12, 23, 30]);
    for extra in [("output_shape", ints(&[7])), ("output_shape", ints(&[1, 1, 7])), ("output_padding", ints(&[1]))] {
        deconv(&[("strides", ints(&[2])), extra]).gives(&[1, 1, 7], &[1, 10, 2, 20, 3, 30, 0]);
    }
    deconv(&[("strides", ints(&[3])), ("auto_pad", text("SAME_UPPER"))])
        .gives(&[1, 1, 9], &[1, 10, 0, 2, 20, 0, 3, 30, 0]);
}

#[test]
fn bad_windows_are_refused() {
    line("Conv", &[("strides", ints(&[0]))]).with(taps()).fails("at least 1");
    line("Conv", &[("pads", ints(&[1]))]).with(taps()).fails("padding [1]");
    line("Conv", &[("pads", ints(&[-1, 0]))]).with(taps()).fails("holds -1");
    line("Conv", &[("kernel_shape", ints(&[3]))]).with(taps()).fails("the weights are for 1x2");
    line("Conv", &[("group", Int(0))]).with(taps()).fails("channels");
    line("Conv", &[]).fails("input 2 is missing");
    line("MaxPool", &[]).fails("`kernel_shape` is missing");
    case(17, "Conv", ramp(&[1; 6]), &[]).with(ramp(&[1; 6])).fails("4 dimensions are not supported");
}

#[test]
fn pools() {
    let pool = |op, more: &[_]| line(op, &[&[("kernel_shape", ints(&[2])), ("strides", ints(&[2]))], more].concat());
    pool("MaxPool", &[("storage_order", Int(0))]).gives(&[1, 1, 1], &[2]);
    pool("MaxPool", &[("ceil_mode", Int(1))]).gives(&[1, 1, 2], &[2, 3]);
    pool("AveragePool", &[("auto_pad", text("SAME_LOWER"))]).gives(&[1, 1, 2], &[1., 2.5]);
    pool("AveragePool", &[("pads", ints(&[1, 0])), ("count_include_pad", Int(1))]).gives(&[1, 1, 2], &[0.5, 2.5]);
    case(17, "GlobalAveragePool", ramp(&[1, 2, 2, 2]), &[]).gives(&[1, 2, 1, 1], &[1.5, 5.5]).becomes(&["reduce"]);
    line("GlobalMaxPool", &[]).gives(&[1, 1, 1], &[3]);
}

#[test]
fn lrn() {
    let attributes = [("size", Int(3)), ("alpha", Float(3.)), ("beta", Float(1.)), ("bias", Float(5.))];
    case(13, "LRN", floats(&[1, 2, 1, 1], &[1., 2.]), &attributes).gives(&[1, 2, 1, 1], &[0.1, 0.2]);
}

fn scales(height: f32, width: f32) -> Tensor {
    floats(&[4], &[1., 1., height, width])
}

#[test]
fn resize_before_opset_11() {
    let attributes = [("mode", text("linear")), ("scales", Attribute::Floats(vec![1., 1., 1., 2.]))];
    case(7, "Upsample", ramp(&[1, 1, 1, 2]), &attributes).gives(&[1, 1, 1, 4], &[0., 0.5, 1., 1.]);
    case(9, "Upsample", ramp(&[1, 1, 1, 2]), &[]).with(scales(1., 2.5)).gives(&[1, 1, 1, 5], &[0, 0, 0, 1, 1]);
    let mixed = case(10, "Resize", ramp(&[1, 1, 4, 2]), &[]).with(scales(0.6, 1.5));
    mixed.gives(&[1, 1, 2, 3], &[0, 0, 1, 4, 4, 5]);
}

#[test]
fn resize_by_scales_or_sizes() {
    let resize = |attributes: &[_]| case(19, "Resize", ramp(&[1, 1, 1, 2]), attributes).absent();
    let (linear, corners) = (("mode", text("linear")), ("coordinate_transformation_mode", text("align_corners")));
    resize(std::slice::from_ref(&linear)).with(scales(1., 2.)).gives(&[1, 1, 1, 4], &[0., 0.25, 0.75, 1.]);
    resize(&[linear, corners]).with(floats(&[0], &[])).with(list(&[1, 1, 1, 3])).gives(&[1, 1, 1, 3], &[0., 0.5, 1.]);
    resize(&[("axes", ints(&[-1]))]).absent().with(list(&[3])).gives(&[1, 1, 1, 3], &[0, 0, 1]);
    let keeping = [("axes", ints(&[2, 3])), ("keep_aspect_ratio_policy", text("not_larger"))];
    resize(&keeping).absent().with(list(&[9, 4])).gives(&[1, 1, 2, 4], &[0, 0, 1, 1, 0, 0, 1, 1]);
    resize(&[]).with(scales(1., 1.)).becomes(&[]);
    case(13, "Resize", ramp(&[1, 2, 1]), &[])
        .absent()
        .with(floats(&[3], &[1., 1., 2.]))
        .gives(&[1, 2, 2], &[0, 0, 1, 1]);
}

#[test]
fn resizes_that_have_no_kernel_become_look_ups() {
    let resize = |attributes: &[_]| case(19, "Resize", ramp(&[4]), attributes);
    let (linear, mapping) = (|| ("mode", text("linear")), |name| ("coordinate_transformation_mode", text(name)));
    let by = |scale| floats(&[1], &[scale]);
    resize(&[("mode", text("cubic"))]).absent().with(by(0.5)).gives(&[2], &[0.40625, 2.59375]);
    resize(&[linear(), ("antialias", Int(1))]).absent().with(by(0.5)).gives(&[2], &[0.625, 2.375]);
    let crop = resize(&[linear(), mapping("tf_crop_and_resize"), ("extrapolation_value", Float(9.))]);
    crop.with(floats(&[2], &[0.5, 1.5])).absent().with(list(&[3])).gives(&[3], &[1.5, 3., 9.]);
    resize(&[mapping("tf_crop_and_resize")]).with(floats(&[2], &[0., 1.])).with(by(0.6)).fails("ambiguous");
    resize(&[]).absent().with(by(f32::NAN)).fails("positive");
    resize(&[]).fails("exactly one of");
}

#[test]
fn volumes() {
    let (x, deep) = (|| ramp(&[1, 1, 3, 1, 2]), || floats(&[1, 1, 2, 1, 1], &[1., 10.]));
    let conv = case(17, "Conv", x(), &[("pads", ints(&[1, 0, 0, 0, 0, 0])), ("strides", ints(&[2, 1, 1]))]);
    conv.with(deep()).gives(&[1, 1, 2, 1, 2], &[0, 10, 42, 53]);
    case(17, "ConvTranspose", x(), &[]).with(deep()).gives(&[1, 1, 4, 1, 2], &[0, 1, 2, 13, 24, 35, 40, 50]);
    case(17, "AveragePool", x(), &[("kernel_shape", ints(&[2, 1, 2]))]).gives(&[1, 1, 2, 1, 1], &[1.5, 3.5]);
}

#[test]
fn weights_may_be_computed() {
    for (op, expected) in [("Conv", &[21., 32.][..]), ("ConvTranspose", &[1., 12., 23., 30.])] {
        let Case { net, x } = line(op, &[]);
        let net = net.input("w", DType::F32, "1,1,2").last(|node| node.inputs.push("w".into()));
        assert_eq!(net.run(&[x, taps()]), [floats(&[1, 1, expected.len()], expected)]);
    }
}

#[test]
fn unpooling_puts_the_maxima_back() {
    let window = [("kernel_shape", ints(&[1, 2])), ("strides", ints(&[1, 2]))];
    let net = Net::new(12).input("x", DType::F32, "1,2,1,2").node("p at = MaxPool x", &window);
    let results = net.node("y = MaxUnpool p at", &window).output("at").run(&[floats(&[1, 2, 1, 2], &[1., 2., 4., 3.])]);
    assert_eq!(results, [floats(&[1, 2, 1, 2], &[0., 2., 4., 0.]), list(&[1, 2]).reshaped(&[1, 2, 1, 1]).unwrap()]);
}

#[test]
fn overlapping_patches_add_up() {
    let fold = |width| case(18, "Col2Im", ramp(&[1, 2, 2]), &[]).with(list(&[1, width])).with(list(&[1, 2]));
    fold(3).gives(&[1, 1, 1, 3], &[0, 3, 3]);
    fold(4).fails("2 patches of 2 do not suit 1x3 windows");
}

#[test]
fn samples_beyond_the_picture_follow_the_padding_mode() {
    for (mode, beyond) in [("zeros", 0.), ("border", 4.), ("reflection", 2.)] {
        let attributes = [("padding_mode", text(mode)), ("align_corners", Int(1))];
        let sample = case(20, "GridSample", floats(&[1, 1, 1, 2], &[2., 4.]), &attributes);
        sample.with(floats(&[1, 1, 2, 2], &[0., 0., 3., 0.])).gives(&[1, 1, 1, 2], &[3., beyond]);
    }
}

#[test]
fn roi_align_moves_by_half_a_pixel_from_opset_16() {
    let align = |opset| case(opset, "RoiAlign", ramp(&[1, 1, 1, 4]), &[]).with(floats(&[1, 4], &[1., 0., 2., 1.]));
    align(10).with(list(&[0])).gives(&[1, 1, 1, 1], &[1.5]);
    align(16).with(list(&[0])).gives(&[1, 1, 1, 1], &[1]);
    align(16).with(list(&[1])).fails("index 1 is outside");
}

#[test]
fn a_sample_outside_is_zero_whatever_the_edge_holds() {
    for mode in ["linear", "nearest", "cubic"] {
        let sample = case(20, "GridSample", floats(&[1, 1, 1, 2], &[f32::INFINITY, f32::NAN]), &[("mode", text(mode))]);
        sample.with(floats(&[1, 1, 2, 2], &[-9., 0., 9., 0.])).gives(&[1, 1, 1, 2], &[0, 0]);
    }
}

#[test]
fn automatic_padding_never_crops() {
    let same = [("auto_pad", text("SAME_UPPER")), ("strides", ints(&[3])), ("kernel_shape", ints(&[1]))];
    line("MaxPool", &same).gives(&[1, 1, 1], &[1]);
    line("Conv", &same).with(floats(&[1, 1, 1], &[1.])).gives(&[1, 1, 1], &[1]);
}
