//! A Jetson, as its files describe it.

use serde_json::json;
use tenon::dla::{Chip, Release, Target};

use super::nodes::{self, Node};
use super::releases::{L4t, leading_version};
use super::tree::Tree;
use super::{Findings, Grade, kernel};
use crate::describe::Report;

/// A part number's start, the module, and its DLA cores. The device tree's own name for a board does not tell these apart.
const MODULES: [(&str, &str, u32); 8] = [
    ("p2888", "AGX Xavier", 2),
    ("p3668", "Xavier NX", 2),
    ("p3701", "AGX Orin", 2),
    ("p3767-0000", "Orin NX 16GB", 2),
    ("p3767-0001", "Orin NX 8GB", 1),
    ("p3767-0003", "Orin Nano 8GB", 0),
    ("p3767-0004", "Orin Nano 4GB", 0),
    ("p3767-0005", "Orin Nano 8GB", 0),
];
const LIBRARIES: &str = "usr/lib/aarch64-linux-gnu";

pub struct Jetson {
    board: Option<String>,
    module: Option<&'static str>,
    l4t: Option<L4t>,
    jetpack: Option<String>,
    tensorrt: Option<String>,
    kernel: Option<String>,
    nodes: Vec<Node>,
    power: Option<PowerMode>,
    pub target: Option<Target>,
    /// Those of its DLA, if the module is known.
    pub cores: Option<usize>,
}

struct PowerMode {
    id: u32,
    name: Option<String>,
}

impl Jetson {
    /// `None` on any other machine.
    pub(super) fn examine(tree: &Tree, findings: &mut Findings) -> Option<Self> {
        let compatible = tree.device_tree("compatible").unwrap_or_default();
        if !compatible.contains("nvidia,tegra") && !tree.path("etc/nv_tegra_release").exists() {
            return None;
        }
        let board = tree.device_tree("model");
        let identity = format!("{compatible} {}", tree.device_tree("nvidia,dtsfilename").unwrap_or_default());
        let module = MODULES.iter().find(|(part, ..)| identity.contains(part));
        let chips = [("tegra194", Chip::Xavier), ("tegra23", Chip::Orin)];
        let chip = chips.into_iter().find(|(name, _)| compatible.contains(name)).map(|(_, chip)| chip);
        let is_nano = board.as_ref().is_some_and(|board| board.contains("Orin Nano"));
        let lacks_dla = is_nano || (chip.is_none() && !compatible.is_empty());
        let known_cores = module.map(|&(.., cores)| cores).or(lacks_dla.then_some(0));
        let cores = known_cores.or(chip.map(|_| 1));

        let l4t = examine_release(tree, findings);
        let packaged = tree.package(|name| name == "nvidia-jetpack").map(leading_version);
        let mut jetson = Self {
            board,
            module: module.map(|&(_, name, _)| name),
            l4t,
            jetpack: l4t.and_then(L4t::jetpack).or(packaged).map(String::from),
            tensorrt: tensorrt(tree),
            kernel: kernel::examine(tree, l4t, findings),
            nodes: nodes::examine(tree, cores, findings),
            power: examine_power(tree, findings),
            target: None,
            cores: known_cores.map(|cores| cores as usize),
        };
        match (cores, chip) {
            (Some(0), _) => findings.add(
                Grade::Note,
                "dla.absent",
                "this module has no DLA",
                "use the GPU; AGX Xavier, Xavier NX, AGX Orin and Orin NX have a DLA",
            ),
            (_, None) => findings.add(
                Grade::Note,
                "jetson.module",
                "the device tree cannot be read, so the module and its target are unknown",
                "run this outside any container",
            ),
            (_, Some(chip)) => jetson.target = jetson.examine_tensorrt(tree, chip, findings),
        }
        Some(jetson)
    }

    fn examine_tensorrt(&self, tree: &Tree, chip: Chip, findings: &mut Findings) -> Option<Target> {
        let shipped = self.jetpack.as_ref().map(|jetpack| Target::with_jetpack(&chip.to_string(), jetpack));
        let Some(release) = self.tensorrt.as_deref().and_then(Release::parse) else {
            let message = "TensorRT is not installed, and only it can program this DLA";
            findings.add(Grade::Note, "tensorrt.absent", message, "run `sudo apt install nvidia-jetpack`");
            return shipped?.ok();
        };
        // A container's image holds an empty file in its place.
        let holds_compiler = |folder: &&str| {
            tree.path(&format!("{LIBRARIES}/{folder}/libnvdla_compiler.so")).metadata().is_ok_and(|file| file.len() > 0)
        };
        let Ok(target) = Target::new(chip, release) else {
            let message = format!("TensorRT {release} cannot use the DLA of {chip}");
            let remedy = match chip {
                Chip::Xavier => "flash JetPack 5.1",
                _ => "use JetPack 6 with its own TensorRT, or on an AGX Orin JetPack 7.2.2 or later",
            };
            findings.add(Grade::Fault, "tensorrt.dla", message, remedy);
            return None;
        };
        if self.l4t.is_some_and(|l4t| (32..=36).contains(&l4t.0[0])) && !["tegra", "nvidia"].iter().any(holds_compiler)
        {
            findings.add(
                Grade::Fault,
                "dla.compiler",
                "libnvdla_compiler.so, which TensorRT loads, is missing or empty",
                "on JetPack 6, install `nvidia-l4t-dla-compiler` in the version of `nvidia-l4t-core`; start a container with `--runtime nvidia`",
            );
        }
        if let Some(Ok(shipped)) = shipped
            && shipped.release() != target.release()
        {
            findings.add(
                Grade::Note,
                "tensorrt.release",
                format!("TensorRT is {release}, but this JetPack comes with {}", shipped.release()),
                "if the DLA fails, go back to JetPack's own with `sudo apt install nvidia-tensorrt`",
            );
        }
        Some(target)
    }

    pub fn describe(&self, report: &mut Report) {
        let (l4t, target) = (self.l4t.map(|l4t| l4t.to_string()), self.target.map(|target| target.to_string()));
        let power = self.power.as_ref();
        let power_text = power.map(|mode| format!("mode {} ({})", mode.id, mode.name.as_deref().unwrap_or("unnamed")));
        for (label, value) in [
            ("board", self.board.as_deref()),
            ("module", self.module),
            ("l4t", l4t.as_deref()),
            ("jetpack", self.jetpack.as_deref()),
            ("tensorrt", self.tensorrt.as_deref()),
            ("kernel", self.kernel.as_deref()),
            ("power", power_text.as_deref()),
        ] {
            report.field(label, value.unwrap_or("unknown"));
        }
        let mut nodes = Vec::new();
        for Node { path, core, mode, group, is_usable } in &self.nodes {
            let mode = format!("{mode:03o}");
            report.field("dla", format!("{path}, mode {mode}, group {group}"));
            nodes.push(json!({"path": path, "core": core, "mode": mode, "group": group, "usable": is_usable}));
        }
        report.field("target", target.as_ref().map_or("none".into(), |target| format!("use `--target {target}`")));
        report.extend(json!({"jetson": {
            "board": self.board, "module": self.module, "l4t": l4t, "jetpack": self.jetpack, "tensorrt": self.tensorrt,
            "kernel": self.kernel, "power_mode": power.map(|mode| json!({"id": mode.id, "name": mode.name})),
            "dla_nodes": nodes, "target": target,
        }}));
    }
}

fn examine_release(tree: &Tree, findings: &mut Findings) -> Option<L4t> {
    let (stated, packaged) =
        (L4t::of_release_file(tree), tree.package(|name| name == "nvidia-l4t-core").and_then(L4t::parse));
    match (stated, packaged) {
        (Some(stated), Some(packaged)) if stated != packaged => findings.add(
            Grade::Fault,
            "l4t.mixed",
            format!("/etc/nv_tegra_release says L4T {stated}, but the package nvidia-l4t-core is {packaged}"),
            "finish the update with `sudo apt dist-upgrade` and reboot, or flash the board again",
        ),
        (None, None) => findings.add(
            Grade::Note,
            "l4t.unknown",
            "/etc/nv_tegra_release names no release, so the kernel cannot be checked against it",
            "run this outside any container, or install `nvidia-l4t-core` again",
        ),
        _ => {}
    }
    stated.or(packaged)
}

/// From the package, such as `libnvinfer8`, or else from the library's full name.
fn tensorrt(tree: &Tree) -> Option<String> {
    let is_library = |name: &str| name.strip_prefix("libnvinfer").is_some_and(|major| major.parse::<u32>().is_ok());
    let files = tree.list(LIBRARIES);
    let named = files.iter().filter_map(|name| name.strip_prefix("libnvinfer.so.")).max_by_key(|version| version.len());
    tree.package(is_library).or(named).map(|version| leading_version(version).into())
}

/// The status is like `pmode:0002 fmode:quiet`, and each mode starts like `< POWER_MODEL ID=2 NAME=MODE_15W >`.
fn examine_power(tree: &Tree, findings: &mut Findings) -> Option<PowerMode> {
    let id = leading_version(tree.text("var/lib/nvpmodel/status")?.split_once("pmode:")?.1).parse().ok()?;
    let settings = tree.text("etc/nvpmodel.conf").unwrap_or_default();
    let mode = |line: &str| {
        let line = line.trim_start().strip_prefix('<')?.trim_start().strip_prefix("POWER_MODEL")?;
        let field = |key| line.split([' ', '\t', '>']).find_map(|word| word.strip_prefix(key));
        Some((field("ID=")?.parse::<u32>().ok()?, field("NAME=")?.to_owned()))
    };
    let modes: Vec<_> = settings.lines().filter_map(mode).collect();
    let name = modes.iter().find(|mode| mode.0 == id).map(|mode| mode.1.clone());
    if let (Some(name), Some((fastest, fastest_name))) = (&name, modes.iter().find(|mode| mode.1.contains("MAXN")))
        && !name.contains("MAXN")
    {
        findings.add(
            Grade::Note,
            "power.mode",
            format!("the power mode {name} limits the clocks"),
            format!("for the best times, if the supply and cooling allow, choose {fastest_name} with `sudo nvpmodel -m {fastest}`, then run `sudo jetson_clocks`"),
        );
    }
    Some(PowerMode { id, name })
}
