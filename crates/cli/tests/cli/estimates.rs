//! The estimates that `check` prints.

use serde_json::Value;

use crate::sandbox::Sandbox;

const CHECK: &str = "check examples/road/road.onnx";

fn estimate(sandbox: &Sandbox, options: &str) -> Value {
    let finished = sandbox.run(&format!("{CHECK} {options} --json"));
    serde_json::from_str::<Value>(&finished.stdout).unwrap()["estimate"].take()
}

fn latency(figures: &Value) -> f64 {
    figures["latency_ms"].as_f64().unwrap()
}

#[test]
fn json_has_the_board_and_the_figures() {
    let estimate = estimate(&Sandbox::with_road(), "--target orin");
    assert_eq!([&estimate["module"], &estimate["power_mode"]], ["agx-orin", "MAXN"]);
    assert!(estimate["basis"].as_str().unwrap().contains("not tried on a board"));
    for figures in [&estimate, &estimate["two_cores"], &estimate["gpu"]] {
        let [least, most] = [0, 1].map(|end| figures["latency_band_ms"][end].as_f64().unwrap());
        assert!(0.0 < least && least < latency(figures) && latency(figures) < most);
        assert!(["pictures_per_second", "energy_mj"].iter().all(|name| figures[name].as_f64().unwrap() > 0.0));
    }
    let in_layers: f64 = estimate["layers"].as_array().unwrap().iter().map(latency).sum();
    assert!((in_layers + estimate["submission_ms"].as_f64().unwrap() - latency(&estimate)).abs() < 1e-9);
}

#[test]
fn options_choose_the_board() {
    let sandbox = Sandbox::with_road();
    let usual = latency(&estimate(&sandbox, "--target orin"));
    assert!(latency(&estimate(&sandbox, "--target orin --power-mode 15W")) > 1.5 * usual);
    let small = estimate(&sandbox, "--target orin --module orin-nx-8gb --sparse-weights");
    assert!(latency(&small) > usual && small["two_cores"].is_null() && small["sparse_weights"] == true);
}

#[test]
fn text_sets_the_gpu_beside_the_dla_and_int8_beside_fp16_on_orin() {
    let sandbox = Sandbox::with_road();
    for (options, shows_int8) in [("orin", true), ("orin --precision int8", false), ("xavier", false)] {
        let text = sandbox.run(&format!("{CHECK} --target {options}")).stdout;
        for words in ["estimated from published timings", "1 DLA core", "2 DLA cores", "GPU alone", "slowest"] {
            assert!(text.contains(words), "no `{words}` in: {text}");
        }
        assert_eq!(text.contains("in int8 "), shows_int8, "{text}");
    }
    let text = sandbox.run(&format!("{CHECK} --target xavier --all")).stdout;
    assert!(["limited by", "xavier-nx", "10W"].iter().all(|words| text.contains(words)), "{text}");
}

#[test]
fn an_unknown_board_is_refused_with_the_choices() {
    let sandbox = Sandbox::with_road();
    for (options, words) in [
        ("--module nano", ["`nano`", "`orin-nx`"]),
        ("--module xavier-nx", ["has the xavier chip", "`agx-orin`"]),
        ("--power-mode 10W", ["`10W`", "`15W`"]),
    ] {
        sandbox.refuse(&format!("{CHECK} --target orin {options}"), 2, &words);
    }
}
