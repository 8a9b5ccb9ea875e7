//! Faster R-CNN's layers.

use super::*;

#[test]
fn roi_pooling_takes_the_maximum_of_each_bin() {
    let ([height, width], bins, scale) = ([9, 13], [2, 3], 0.25);
    let mut random = fastrand::Rng::with_seed(1);
    let map: Vec<_> = (0..2 * height * width).map(|_| random.f32() - 0.5).collect();
    let mut region = || {
        let (left, top) = (random.u8(..56), random.u8(..40));
        [random.u8(..2), left, top, left + random.u8(..60), top + random.u8(..40)].map(f32::from)
    };
    let regions: Vec<_> = (0..50).map(|_| region()).collect();

    let mut expected = Vec::new();
    for &[image, left, top, right, bottom] in &regions {
        let cells = |first: f32, last: f32, bin: usize, bins: usize, extent: usize| {
            let (first, last) = ((first * scale).round(), (last * scale).round());
            let size = (last - first + 1.0) / bins as f32;
            let edge = |offset: f32| ((first + offset) as usize).min(extent);
            edge((bin as f32 * size).floor())..edge(((bin + 1) as f32 * size).ceil())
        };
        for bin in 0..bins[0] * bins[1] {
            let rows = cells(top, bottom, bin / bins[1], bins[0], height);
            let columns = cells(left, right, bin % bins[1], bins[1], width);
            let places = rows.flat_map(|y| columns.clone().map(move |x| (image as usize * height + y) * width + x));
            expected.push(places.map(|place| map[place]).reduce(f32::max).unwrap_or(0.0));
        }
    }
    let pooling = layer("y = ROIPooling a b", "roi_pooling_param { pooled_h: 2 pooled_w: 3 spatial_scale: 0.25 }");
    let inputs = [floats(&[2, 1, height, width], &map), floats(&[50, 5], &regions.concat())];
    assert_holds(&run(&pooling, &inputs, &[])[0], &[50, 1, 2, 3], &expected);
}

#[test]
fn rproi_decodes_suppresses_and_pools() {
    let fields = "roi_pooling_param { pooled_h: 1 pooled_w: 1 spatial_scale: 0.0625 } \
        region_proposal_param { feature_stride: 16 prenms_top: 10 nms_max_out: 3 iou_threshold: 0.7 min_box_size: 4 \
        anchor_ratio_count: 1 anchor_ratio: 1 anchor_scale_count: 1 anchor_scale: 1 }";
    // The first cell's box is moved onto the second's, which scores higher.
    let inputs = [
        floats(&[1, 2, 1, 3], &[0., 0., 0., 0.7, 0.8, 0.9]),
        floats(&[1, 4, 1, 3], &[1., 0., 0., 0., 0., 0., 0., 0., 0., 0., 0., 0.]),
        floats(&[1, 1, 1, 3], &[1., 5., 3.]),
        floats(&[1, 3], &[16., 48., 1.]),
    ];
    let outputs = run(&layer("y pooled = RPROI a b c d", fields), &inputs, &[]);
    assert_holds(&outputs[0], &[1, 1, 3, 4], &[31.5, 0., 47., 15., 15.5, 0., 31.5, 15., 0., 0., 0., 0.]);
    assert_holds(&outputs[1], &[3, 1, 1, 1], &[3., 5., 1.]);
}

#[test]
fn regions_beyond_the_map_are_pooled_as_in_caffe_or_fail_the_run() {
    let pooling = layer("y = ROIPooling a b", "roi_pooling_param { pooled_h: 1 pooled_w: 2 }");
    let graph = import_alone(input("a", &[1, 1, 1, 4]) + &input("b", &[1, 5]) + &pooling).unwrap();
    let pool = |region: [f32; 5]| tenon_reference::run(&graph, &[ramp(&[1, 1, 1, 4]), floats(&[1, 5], &region)]);
    assert_holds(&pool([0., -0.5, 0., 2., 0.]).unwrap()[0], &[1, 1, 1, 2], &[0., 2.]);
    for (region, cause) in [([1., 0., 0., 2., 0.], "index is outside"), ([0., -900., 0., 2., 0.], "spans more than")] {
        assert!(pool(region).unwrap_err().to_string().contains(cause));
    }
}

#[test]
fn a_feature_map_too_wide_for_the_tables_is_refused() {
    let pooling = layer("y = ROIPooling a b", "roi_pooling_param { pooled_h: 1 pooled_w: 1 }");
    assert_refused(import_alone(input("a", &[1, 1, 1, 1 << 24]) + &input("b", &[1, 5]) + &pooling), &["16384 cells"]);
}
