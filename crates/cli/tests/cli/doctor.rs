//! `tenon doctor`, on this machine and on file trees in the form of a Jetson's.
#![cfg(unix)]

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

struct Board(Sandbox);

const COMPILER: &str = "usr/lib/aarch64-linux-gnu/tegra/libnvdla_compiler.so";

impl Board {
    /// A healthy one.
    fn new(compatible: &str, l4t: &str, kernel: &str, tensorrt: &str) -> Self {
        let (board, (major, revision)) = (Self(Sandbox::new()), l4t.split_once('.').unwrap());
        board.put("proc/device-tree/model", "NVIDIA Jetson Developer Kit\0");
        board.put("proc/device-tree/compatible", compatible);
        board.put(
            "etc/nv_tegra_release",
            &format!("# R{major} (release), REVISION: {revision}, GCID: 1, EABI: aarch64\n"),
        );
        board.put("proc/sys/kernel/osrelease", &format!("{kernel}-tegra\n"));
        board.put(&format!("lib/modules/{kernel}-tegra/modules.dep"), "");
        board.install(&[
            ("libnvinfer-dev", "1.0-1"),
            (&format!("libnvinfer{}", tensorrt.split('.').next().unwrap()), &format!("{tensorrt}-1+cuda")),
            ("nvidia-l4t-core", &format!("{l4t}-20230101000000")),
            ("nvidia-l4t-kernel", &format!("{kernel}-tegra-{l4t}-20230101000000")),
        ]);
        board.put(COMPILER, "library");
        board.put("var/lib/nvpmodel/status", "pmode:0000 fmode:quiet");
        board.put(
            "etc/nvpmodel.conf",
            "# < POWER_MODEL ID=2 NAME=example >\n< POWER_MODEL ID=0 NAME=MAXN >\n< POWER_MODEL ID=2 NAME=MODE_15W >\n",
        );
        (0..2).for_each(|core| board.node(core, 0o660));
        board.put("etc/group", &format!("video:x:{}:\n", board.owner().1));
        board.log_in(true);
        board
    }

    fn xavier() -> Self {
        Self::new("nvidia,p3509-0000+p3668-0000\0nvidia,tegra194\0", "32.4.3", "4.9.140", "7.1.3")
    }

    fn orin(part: &str) -> Self {
        Self::new(&format!("nvidia,p3768-0000+{part}\0nvidia,tegra234\0"), "36.4.4", "5.15.148", "10.3.0.30")
    }

    fn put(&self, name: &str, text: &str) {
        fs::create_dir_all(self.0.path(name).parent().unwrap()).unwrap();
        self.0.write(name, text);
    }

    fn remove(&self, name: &str) {
        fs::remove_file(self.0.path(name)).unwrap();
    }

    /// They come first, and so hide those of the same name.
    fn install(&self, packages: &[(&str, &str)]) {
        let entry = |(name, version): &(&str, &str)| {
            format!("Package: {name}\nStatus: hold ok installed\nVersion: {version}\n\n")
        };
        let old = fs::read_to_string(self.0.path("var/lib/dpkg/status")).unwrap_or_default();
        self.put("var/lib/dpkg/status", &(packages.iter().map(entry).collect::<String>() + &old));
    }

    fn node(&self, core: u32, mode: u32) {
        let name = format!("dev/nvhost-ctrl-nvdla{core}");
        self.put(&name, "");
        fs::set_permissions(self.0.path(&name), fs::Permissions::from_mode(mode)).unwrap();
    }

    fn owner(&self) -> (u32, u32) {
        self.0.path("dev/nvhost-ctrl-nvdla0").metadata().map(|node| (node.uid(), node.gid())).unwrap()
    }

    /// As a user who does not own the nodes.
    fn log_in(&self, is_in_their_group: bool) {
        let (owner, group) = self.owner();
        let [user, own_group] = [owner, group].map(|id| format!("\t{}", id + 1).repeat(4));
        let groups = if is_in_their_group { group.to_string() } else { String::new() };
        self.put("proc/self/status", &format!("Name:\tcat\nUid:{user}\nGid:{own_group}\nGroups:\t{groups}\n"));
    }

    /// Checks the exit status and the findings' codes, and that the text has each of `words`.
    #[track_caller]
    fn expect(&self, status: i32, codes: &[&str], words: &[&str]) -> Value {
        let (text, json) = (self.0.run("doctor --root ."), self.0.run("doctor --root . --json"));
        assert_eq!([text.status, json.status], [Some(status); 2], "{}{}", text.stdout, text.stderr);
        let mut report: Value = serde_json::from_str(&json.stdout).unwrap();
        let findings = report["findings"].as_array().unwrap();
        assert_eq!(Vec::from_iter(findings.iter().map(|finding| finding["code"].as_str().unwrap())), codes);
        assert!(
            findings
                .iter()
                .all(|finding| text.stdout.contains(&format!("remedy: {}", finding["remedy"].as_str().unwrap())))
        );
        words.iter().for_each(|word| assert!(text.stdout.contains(word), "no `{word}` in: {}", text.stdout));
        assert_eq!(report["healthy"], status == 0);
        report["jetson"].take()
    }
}

#[test]
fn every_device_here_gives_the_known_answer() {
    let sandbox = Sandbox::new();
    let report: Value = serde_json::from_str(&sandbox.run("doctor --json").stdout).unwrap();
    let runs = report["runs"].as_array().unwrap();
    assert!(runs.iter().all(|run| run["passed"] == true), "{report}");
    let targets =
        |device| Value::from_iter(runs.iter().filter(|run| run["device"] == device).map(|run| run["target"].clone()));
    assert_eq!(targets("cpu"), report["cpu"]["instruction_sets"]);
    assert_eq!((targets("dla"), &report["gpu"]), (json!(["nvdla-full"]), &Value::Null));

    let misled = sandbox.run("doctor --nvrtc missing/libnvrtc.so");
    assert!(misled.status == Some(1) && misled.stdout.contains("fault[gpu.nvrtc]"), "{}", misled.stdout);
    sandbox.refuse("doctor --root .", 2, &["no files of a Jetson"]);
}

#[test]
fn healthy_boards_are_described_with_a_target_that_check_takes() {
    let jetson = Board::xavier().expect(0, &[], &["--target xavier@7.1"]);
    let facts = ["module", "l4t", "jetpack", "tensorrt", "kernel"].map(|key| jetson[key].as_str().unwrap());
    assert_eq!(facts, ["Xavier NX", "32.4.3", "4.4", "7.1.3", "4.9.140-tegra"]);
    assert_eq!(jetson["power_mode"], json!({"id": 0, "name": "MAXN"}));
    let node = json!({"path": "/dev/nvhost-ctrl-nvdla1", "core": 1, "mode": "660", "group": "video", "usable": true});
    assert_eq!(jetson["dla_nodes"][1], node);

    let orin = Board::orin("p3701-0005");
    orin.put("etc/nv_tegra_release", "\u{feff}# R36 (release), REVISION: 4.4, GCID: 1\r\n# KERNEL_VARIANT: oot\r\n");
    let target = orin.expect(0, &[], &["AGX Orin", "6.2.1"])["target"].take();
    assert_eq!(target, "orin@10.3");
    orin.0.write("m.onnx", crate::onnx::relu("1x16x8x8"));
    orin.0.succeed(&format!("check m.onnx --target {}", target.as_str().unwrap()));
}

#[test]
fn a_kernel_of_another_release_is_a_fault() {
    let board = Board::xavier();
    board.put("proc/sys/kernel/osrelease", "4.9.108-tegra\n");
    board.expect(1, &["kernel.release", "kernel.modules"], &["4.9.108", "goes with 4.9.140", "extlinux.conf"]);

    // These two releases have the same version of Linux, so only the package tells them apart.
    let board = Board::xavier();
    board.install(&[("nvidia-l4t-kernel", "4.9.140-tegra-32.3.1-20191209225816")]);
    board.expect(1, &["kernel.package"], &["L4T 32.3.1", "L4T 32.4.3"]);

    let board = Board::xavier();
    board.install(&[("nvidia-l4t-core", "32.5.0-20210115145440")]);
    board.expect(1, &["l4t.mixed"], &["32.5.0"]);

    let board = Board::orin("p3701-0000");
    board.put("proc/sys/kernel/osrelease", "6.6.1-own\n");
    board.put("lib/modules/6.6.1-own/modules.dep", "");
    board.expect(1, &["kernel.release"], &["goes with 5.15"]);
    board.put("lib/modules/6.6.1-own/modules.dep", "updates/nvgpu.ko:\n");
    board.expect(0, &["kernel.release"], &[]);
}

#[test]
fn nodes_that_are_missing_or_closed_have_their_own_remedies() {
    let board = Board::xavier();
    board.log_in(false);
    board.expect(1, &["dla.permission"], &["usermod -aG video"]);
    board.log_in(true);
    board.node(1, 0o600);
    board.expect(1, &["dla.permission"], &["chmod 660 /dev/nvhost-ctrl-nvdla1"]);
    board.remove("dev/nvhost-ctrl-nvdla1");
    board.expect(1, &["dla.node"], &["nvdla1", "dmesg"]);
    board.put(".dockerenv", "");
    board.put(COMPILER, "");
    board.expect(1, &["dla.node", "dla.compiler"], &["--device /dev/nvhost-ctrl-nvdla1"]);
}

#[test]
fn modules_with_fewer_cores_are_healthy() {
    let small = Board::orin("p3767-0001");
    small.remove("dev/nvhost-ctrl-nvdla1");
    small.put("var/lib/nvpmodel/status", "pmode:0002");
    small.expect(0, &["power.mode"], &["Orin NX 8GB", "MODE_15W", "nvpmodel -m 0"]);

    let nano = Board::orin("p3767-0005");
    (0..2).for_each(|core| nano.remove(&format!("dev/nvhost-ctrl-nvdla{core}")));
    assert_eq!(nano.expect(0, &["dla.absent"], &["Orin Nano"])["target"], Value::Null);
}

#[test]
fn tensorrt_decides_the_target() {
    let board = Board::orin("p3701-0000");
    board.install(&[("libnvinfer10", "10.7.0.23-1+cuda12.6")]);
    board.expect(0, &["tensorrt.release"], &["--target orin@10.7"]);
    board.install(&[("libnvinfer10", "10.16.2.1-1+cuda13.2")]);
    board.expect(1, &["tensorrt.dla"], &["10.16"]);
    board.put("var/lib/dpkg/status", "Package: libnvinfer10\nStatus: deinstall ok config-files\nVersion: 10.7.0\n");
    board.expect(0, &["tensorrt.absent"], &["--target orin@10.3"]);
    board.put("usr/lib/aarch64-linux-gnu/libnvinfer.so.10.3.0", "");
    board.expect(0, &[], &["10.3.0"]);
    board.put("etc/nv_tegra_release", "# R");
    board.remove("proc/device-tree/compatible");
    board.expect(0, &["l4t.unknown", "jetson.module"], &[]);
}
