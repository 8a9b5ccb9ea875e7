//! How a user names a target.

use tenon_dla_rules::{Limits, Target};
use tenon_ir::Result;

fn release(target: Result<Target>) -> String {
    target.unwrap().release().to_string()
}

#[track_caller]
fn assert_refused(target: Result<Target>, cause: &str) {
    let error = target.unwrap_err();
    assert!(error.to_string().contains(cause) && error.diagnostics()[0].help.is_some(), "{error}");
}

#[test]
fn a_release_takes_its_own_rules_or_the_nearest_earlier() {
    for (name, expected) in [
        ("xavier", "8.5"),
        ("orin", "10.3"),
        ("Xavier@7.1.3", "7.1"),
        ("orin@8.5.2.2", "8.5"),
        ("orin@8.6", "8.6.2"),
        ("orin@8.6.1", "8.6.2"),
        ("orin@8.6.12", "8.6.12"),
        ("orin@8.6.13", "8.6.12"),
        ("xavier@8.1", "8.0"),
        ("orin@9.0", "8.6.12"),
        ("orin@10.6", "10.3"),
        ("orin@11.4", "11.4.1"),
    ] {
        assert_eq!(release(name.parse()), expected, "{name}");
    }
}

#[test]
fn the_first_release_has_the_limits_of_the_second() {
    let [first, second] = ["xavier@5.0", "xavier@5.1"].map(|name| name.parse::<Target>().unwrap().limits());
    assert_eq!(Limits { opset: second.opset, has_int8: true, ..first }, second);
}

#[test]
fn a_jetpack_gives_its_release() {
    let xavier = [("4.1.1", "5.0"), ("4.2.2", "5.1"), ("4.3", "6.0"), ("4.4", "7.1"), ("4.5.1", "7.1"), ("4.6", "8.0")];
    for (jetpack, expected) in xavier.into_iter().chain([("4.6.1", "8.2"), ("5.0.1", "8.4"), ("5.1.1", "8.5")]) {
        assert_eq!(release(Target::with_jetpack("xavier", jetpack)), expected, "{jetpack}");
    }
    for (jetpack, expected) in [("5.1", "8.5"), ("6.0", "8.6.2"), ("6.2.1", "10.3"), ("7.2.2", "11.4.1")] {
        assert_eq!(release(Target::with_jetpack("orin", jetpack)), expected, "{jetpack}");
    }
}

#[test]
fn what_has_no_dla_is_refused_with_the_reason() {
    assert_refused("orin-nano".parse(), "no DLA");
    assert_refused("tx2".parse(), "not a chip");
    assert_refused("xavier@4.0".parse(), "5.0 or later");
    assert_refused("orin@8.2".parse(), "8.4 or later");
    assert_refused("orin@10.8".parse(), "no DLA support");
    assert_refused("orin@".parse(), "not a release");
    assert_refused("orin@8.x".parse(), "not a release");
    assert_refused(Target::with_jetpack("xavier", "6.0"), "does not run on xavier");
    assert_refused(Target::with_jetpack("orin", "4.6"), "does not run on orin");
    assert_refused(Target::with_jetpack("orin", "7.0"), "no DLA support");
    assert_refused(Target::with_jetpack("orin@8.5", "5.1"), "already names a release");
    assert_refused(Target::with_jetpack("orin", "latest"), "not a JetPack");
}

#[test]
fn a_pool_is_a_power_of_two_from_4_kib() {
    let pool = |target: &str, setting| target.parse::<Target>().unwrap().with_pool(setting);
    assert_eq!(pool("orin", "dlaSRAM:4K").unwrap().pools().sram, 4096);
    assert_eq!(pool("orin", "dlaSRAM:0.5").unwrap().pools().sram, 512 << 10);
    assert_eq!(pool("xavier@8.4", "dlaLocalDRAM:2G").unwrap().pools().local_dram, 2 << 30);
    for setting in ["dlaSRAM:2K", "dlaGlobalDRAM:100", "dlaGlobalDRAM:-4", "dlaGlobalDRAM:inf"] {
        assert_refused(pool("orin", setting), "power of two");
    }
    assert_refused(pool("orin", "workspace:64"), "the pools are");
    assert_refused(pool("xavier@8.2", "dlaSRAM:1"), "no memory pools");
}
