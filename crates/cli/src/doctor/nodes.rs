//! The DLA's device nodes, and whether the user may open them. They are never opened, since that wakes the hardware.

use std::fs::Metadata;

use super::tree::Tree;
use super::{Findings, Grade};

/// The core's number follows. Older releases also have a node without `ctrl`.
const PREFIXES: [&str; 2] = ["nvhost-ctrl-nvdla", "nvhost-nvdla"];
const READ_AND_WRITE: u32 = 0o6;

pub struct Node {
    pub path: String,
    pub core: u32,
    pub mode: u32,
    pub group: String,
    /// `None` if the files do not say who the user is.
    pub is_usable: Option<bool>,
}

struct User {
    id: u32,
    groups: Vec<u32>,
}

impl User {
    fn read(tree: &Tree) -> Option<Self> {
        let status = tree.text("proc/self/status")?;
        let numbers = |key| -> Option<Vec<u32>> {
            let line = status.lines().find_map(|line| line.strip_prefix(key))?;
            line.split_whitespace().map(|number| number.parse().ok()).collect()
        };
        // Of the four numbers, the last is the one that counts for files.
        let (id, group) = (*numbers("Uid:")?.last()?, *numbers("Gid:")?.last()?);
        Some(Self { id, groups: [vec![group], numbers("Groups:").unwrap_or_default()].concat() })
    }

    fn may_use(&self, [owner, group, mode]: [u32; 3]) -> bool {
        let shift = match (self.id == owner, self.groups.contains(&group)) {
            (true, _) => 6,
            (false, true) => 3,
            (false, false) => 0,
        };
        self.id == 0 || mode >> shift & READ_AND_WRITE == READ_AND_WRITE
    }
}

#[cfg(unix)]
fn owner_group_and_mode(file: &Metadata) -> Option<[u32; 3]> {
    use std::os::unix::fs::MetadataExt;
    Some([file.uid(), file.gid(), file.mode() & 0o777])
}

#[cfg(not(unix))]
fn owner_group_and_mode(_: &Metadata) -> Option<[u32; 3]> {
    None
}

fn group_name(tree: &Tree, id: u32) -> String {
    let (groups, id) = (tree.text("etc/group").unwrap_or_default(), id.to_string());
    let line = groups.lines().find(|line| line.split(':').nth(2) == Some(&id));
    line.and_then(|line| line.split(':').next()).map_or(id, String::from)
}

/// `cores` is how many the module should have, if that is known.
pub fn examine(tree: &Tree, cores: Option<u32>, findings: &mut Findings) -> Vec<Node> {
    let user = User::read(tree);
    let node = |name: String| {
        let core = PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix))?.parse().ok()?;
        let access @ [_, group, mode] = owner_group_and_mode(&tree.path("dev").join(&name).metadata().ok()?)?;
        let is_usable = user.as_ref().map(|user| user.may_use(access));
        Some(Node { path: format!("/dev/{name}"), core, mode, group: group_name(tree, group), is_usable })
    };
    let nodes: Vec<_> = tree.list("dev").into_iter().filter_map(node).collect();

    let paths = (0..cores.unwrap_or(0)).map(|core| format!("/dev/{}{core}", PREFIXES[0]));
    let missing: Vec<_> = paths.filter(|path| nodes.iter().all(|node| node.path != *path)).collect();
    if !missing.is_empty() {
        let remedy = match tree.path(".dockerenv").exists() || tree.path("run/.containerenv").exists() {
            true => format!("start the container with `--runtime nvidia --device {}`", missing.join(" --device ")),
            false => "see why the driver did not start with `sudo dmesg | grep -i nvdla`; the kernel and device tree must be those of this release and module".into(),
        };
        findings.add(Grade::Fault, "dla.node", format!("the DLA has no {}", missing.join(" or ")), remedy);
    }

    let closed: Vec<_> = nodes.iter().filter(|node| node.is_usable == Some(false)).collect();
    if let Some(Node { group, mode, .. }) = closed.first() {
        let paths = closed.iter().map(|node| node.path.as_str()).collect::<Vec<_>>().join(" ");
        let remedy = match mode >> 3 & READ_AND_WRITE == READ_AND_WRITE && group != "root" {
            true => format!("run `sudo usermod -aG {group} $USER`, and log in again"),
            false => format!(
                "run `sudo chgrp video {paths}` and `sudo chmod 660 {paths}`, and be in the group `video`; a udev rule makes that last"
            ),
        };
        let message = format!("this user may not open {paths} (mode {mode:o}, group {group})");
        findings.add(Grade::Fault, "dla.permission", message, remedy);
    }
    nodes
}
