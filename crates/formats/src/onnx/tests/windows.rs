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
    case(17, "Conv", ramp(&[1; 5]), &[]).with(ramp(&[1; 5])).fails("3 dimensions are not supported");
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
fn other_resizes_are_refused_by_name() {
    let resize = |attributes: &[_]| case(19, "Resize", ramp(&[1, 1, 4, 4]), attributes).absent();
    let mapping = |name| [("coordinate_transformation_mode", text(name))];
    resize(&[("mode", text("cubic"))]).with(scales(2., 2.)).fails("`cubic`");
    resize(&mapping("tf_crop_and_resize")).with(scales(2., 2.)).fails("`tf_crop_and_resize`");
    resize(&mapping("half_pixel_symmetric")).with(scales(1.3, 2.)).fails("`half_pixel_symmetric`");
    let shifting = [&mapping("tf_half_pixel_for_nn")[..], &[("nearest_mode", text("ceil"))]].concat();
    resize(&shifting).with(scales(1., 2.)).fails("`tf_half_pixel_for_nn`");
    resize(&[("mode", text("linear")), ("antialias", Int(1))]).with(scales(0.5, 0.5)).fails("`antialias`");
    resize(&[]).with(floats(&[4], &[1., 2., 2., 1.])).fails("only height and width");
    resize(&[]).with(scales(f32::NAN, 1.)).fails("positive");
    resize(&[]).fails("exactly one of");
}
