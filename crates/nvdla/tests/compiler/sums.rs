//! In INT8, a sum of a large and a small tensor before a batch norm.

use tenon_ir::{Tensor, text};
use tenon_loadable::Engine;

use crate::harness::{Scales, TARGETS, check, compile, count, distance, largest, length, simulate};
use crate::rewrites::compiled;

/// Only the first channel of `%large` is large, and the norm magnifies the others 50 times.
#[test]
fn the_small_term_is_not_rounded_away() {
    let start = "%large = input : f32[1,2,9,9]\n%x = input : f32[1,2,9,9]\n%w = const 1 0 0 1 : f32[2,2,1,1]
        %b = const 0 0 : f32[2]\n%gain = const 0.5 50 : f32[2,1,1]\n%shift = const 0.1 -0.2 : f32[2,1,1]
        %slope = const 0.25 0.5 : f32[2,1,1]";
    let end = "%scaled = binary(mul) %sum %gain\n%norm = binary(add) %scaled %shift\n%y = binary(prelu) %norm %slope";
    let wave = |at: u8| (f32::from(at) * 0.7).sin();
    let large = Vec::from_iter((0..162).map(|at| if at < 81 { 2.0 * wave(at) } else { 0.0 }));
    let small = Vec::from_iter((0..162).map(|at| 0.02 * wave(at / 2)));
    let inputs = [large, small].map(|numbers| Tensor::new(&[1, 2, 9, 9], numbers).unwrap());
    let peaks =
        [("large", 2.0), ("x", 0.02), ("small", 0.02), ("sum", 2.0), ("scaled", 1.0), ("norm", 1.2), ("y", 1.2)];
    let scales: Scales = peaks.into_iter().map(|(name, peak)| (name.into(), peak / 127.0)).collect();
    for sum in [
        "%sum = binary(add) %large %x",
        "%sum = binary(add) %x %large",
        "%small = conv(window:(kernel:(1,1))) %x %w %b\n%sum = binary(add) %small %large",
    ] {
        let graph = text::parse(&format!("{start}\n{sum}\n{end}\noutput \"y\" %y")).unwrap();
        let exact = tenon_reference::run(&graph, &inputs).unwrap()[0].to_f32().into_owned();
        assert!(largest(&exact) <= 1.2);
        for (config, _) in TARGETS.into_iter().filter(|(_, is_integer)| *is_integer) {
            let loadable = compile(&graph, config, Some(scales.clone())).unwrap();
            let error = distance(&simulate("unequal", &loadable, config, &inputs).unwrap()[0], &exact) / length(&exact);
            assert!(error < 0.02, "{sum} is off by {error} on {config}");
        }
    }
}

#[test]
fn any_shape_and_any_layers_after_the_norm() {
    let endings = [
        "%y = binary(sub) %shift %scaled",
        "%norm = binary(add) %scaled %shift\n%y = unary(sigmoid) %norm",
        "%y = binary(add) %scaled %x",
        "%norm = binary(add) %scaled %shift\n%positive = unary(relu) %norm
         %y = pool(kind:average,window:(kernel:(1,1),pad_after:(0,0))) %positive",
    ];
    let shapes = [[1, 3, 5, 4], [2, 70, 3, 7], [1, 40, 1, 1], [1, 33, 130, 40]];
    for (index, [images, channels, height, width]) in shapes.into_iter().enumerate() {
        for (number, ending) in endings.into_iter().enumerate() {
            let factor = [0.2, 0.03, 1e-3, 1e-6][(index + number) % 4];
            let lines = [
                &format!("%x = input : f32[{images},{channels},{height},{width}]"),
                &format!("%z = input : f32[{images},{channels},{height},{width}]"),
                &format!("%gain = const : f32[{channels},1,1]\n%shift = const : f32[{channels},1,1]"),
                &format!("%factor = const {factor} : f32[]\n%small = binary(mul) %z %factor"),
                "%sum = binary(add) %x %small\n%scaled = binary(mul) %sum %gain",
                ending,
            ];
            let [half, rest @ ..] = compiled(&format!("unequal_{index}_{number}"), &lines);
            assert!(count(&half, Engine::Conv) == 0 && rest.iter().all(|one| count(one, Engine::Conv) > 0));
        }
    }
}

#[test]
fn terms_that_cancel_give_zero_on_a_far_finer_grid() {
    let model = "%x = input : f32[1,3,4,4]\n%difference = binary(sub) %x %x\n%relu = unary(relu) %difference
        %y = pool(kind:average_with_padding,window:(kernel:(2,2))) %relu\noutput \"y\" %y";
    check("cancelling", &text::parse(model).unwrap()).unwrap();
}
