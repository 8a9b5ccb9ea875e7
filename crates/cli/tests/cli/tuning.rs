//! `build --tune` and `--timing-cache`.

use serde_json::Value;

use crate::sandbox::Sandbox;

const BUILD: &str = "build examples/road/road.onnx --shape 1x3x16x32 --threads 1 --no-self-test";

fn timings(sandbox: &Sandbox, name: &str) -> usize {
    serde_json::from_slice::<Value>(&sandbox.read(name)).unwrap()["timings"].as_array().unwrap().len()
}

#[test]
fn a_cache_repeats_a_tuned_build_and_grows_by_merging() {
    let sandbox = Sandbox::with_road();
    let tuned = sandbox.json(&format!("{BUILD} --tune --timing-cache one.json -o tuned.engine"));
    let written = sandbox.read("one.json");
    let repeated = sandbox.succeed(&format!("{BUILD} --timing-cache one.json -o repeated.engine"));
    assert!(sandbox.read("tuned.engine") == sandbox.read("repeated.engine") && sandbox.read("one.json") == written);
    assert!(tuned["tuned_steps"].as_u64() > Some(0) && repeated.stdout.contains("tuned") && repeated.stderr.is_empty());
    assert_eq!(sandbox.json("inspect tuned.engine")["tuned_steps"], tuned["tuned_steps"]);

    let larger = BUILD.replace("1x3x16x32", "2x3x16x32");
    assert!(sandbox.succeed(&format!("{larger} --timing-cache one.json -o x.engine")).stderr.contains("has no"));
    sandbox.succeed(&format!("{larger} --tune --timing-cache both.json --timing-cache one.json -o x.engine"));
    assert!(timings(&sandbox, "both.json") > timings(&sandbox, "one.json") && sandbox.read("one.json") == written);
    sandbox.succeed(&format!("{BUILD} --timing-cache both.json -o repeated.engine"));
    assert!(sandbox.read("tuned.engine") == sandbox.read("repeated.engine"));

    let written = String::from_utf8(written).unwrap();
    sandbox.write("notepad.json", format!("\u{feff}{}", written.replace('\n', "\r\n")));
    sandbox.succeed(&format!("{BUILD} --timing-cache notepad.json -o repeated.engine"));
    assert!(sandbox.read("tuned.engine") == sandbox.read("repeated.engine"));

    sandbox.write("stale.json", written.replace("\"kernels\": \"", "\"kernels\": \"0"));
    let stale = sandbox.succeed(&format!("{BUILD} --timing-cache stale.json -o stale.engine"));
    sandbox.succeed(&format!("{BUILD} -o plain.engine"));
    assert!(stale.stderr.contains("other kernels") && sandbox.read("stale.engine") == sandbox.read("plain.engine"));
}

#[test]
fn bad_caches_and_devices_are_refused() {
    let sandbox = Sandbox::with_road();
    sandbox.write("cut.json", r#"{"format": "tenon-timing-cache", "version": 1, "timings": [{"device": "#);
    sandbox.write("newer.json", r#"{"format": "tenon-timing-cache", "version": 2, "timings": {}}"#);
    sandbox.write("other.json", r#"{"format": "notes", "version": 1, "timings": []}"#);
    for (options, status, word) in [
        ("--timing-cache cut.json", 2, "cut.json"),
        ("--tune --timing-cache other.json", 2, "other.json"),
        ("--timing-cache newer.json", 2, "version 2"),
        ("--timing-cache absent.json", 2, "--tune"),
        ("--tune --timing-cache ./x.engine", 2, "both"),
        ("--tune --timing-cache examples/road/road.onnx", 2, "reads that file"),
        ("--tune --device reference", 2, "no choice"),
        ("--tune --gpu-arch sm_87", 3, "tune on that GPU"),
    ] {
        sandbox.refuse(&format!("{BUILD} -o x.engine {options}"), status, &[word]);
    }
}
