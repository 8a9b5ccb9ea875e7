//! Whether the running kernel belongs to the release. The GPU's and DLA's drivers are in the one, and the libraries
//! that call them in the other.

use super::releases::{L4t, leading_version};
use super::tree::Tree;
use super::{Findings, Grade};

/// From this release on, NVIDIA's drivers are built apart from the kernel, which may be the user's own.
const FIRST_WITH_ANY_KERNEL: u32 = 36;

/// Returns the running kernel's release.
pub fn examine(tree: &Tree, l4t: Option<L4t>, findings: &mut Findings) -> Option<String> {
    let running = tree.text("proc/sys/kernel/osrelease").filter(|release| !release.is_empty());
    // Such as `5.10.120-tegra-35.4.1-20230801124926`.
    let package = tree.package(|name| name == "nvidia-l4t-kernel").and_then(|version| version.split_once("-tegra-"));
    if let (Some(l4t), Some(made_for)) = (l4t, package.and_then(|(_, rest)| L4t::parse(rest)))
        && made_for != l4t
    {
        findings.add(
            Grade::Fault,
            "kernel.package",
            format!("the installed kernel is that of L4T {made_for}, but the system is L4T {l4t}"),
            format!("install the nvidia-l4t-kernel packages of {l4t} (`apt-mark showhold` shows any that are held back) and reboot, or flash the board again"),
        );
    }
    let running = running?;
    let version = leading_version(&running);
    if let Some(l4t) = l4t {
        let series = l4t.kernel_series().filter(|series| !version.starts_with(&format!("{series}.")));
        if let Some(expected) = series.or(package.map(|(packaged, _)| packaged).filter(|&packaged| packaged != version))
        {
            let has_own_drivers = l4t.0[0] >= FIRST_WITH_ANY_KERNEL && has_nvidia_modules(tree, &running);
            findings.add(
                if has_own_drivers { Grade::Note } else { Grade::Fault },
                "kernel.release",
                format!("the running kernel is {running}, but L4T {l4t} goes with {expected}"),
                format!("reboot if it was just updated; else check the LINUX line of /boot/extlinux/extlinux.conf, and build any kernel of your own from the sources of L4T {l4t}"),
            );
        }
    }
    // A container has no modules at all.
    let installed = tree.list("lib/modules");
    if !installed.is_empty() && !installed.contains(&running) {
        findings.add(
            Grade::Fault,
            "kernel.modules",
            format!("/lib/modules has nothing for the running kernel, {running}; it has {}", installed.join(", ")),
            "boot the kernel that those modules belong to, or install this kernel's modules and run `sudo depmod`",
        );
    }
    Some(running)
}

fn has_nvidia_modules(tree: &Tree, kernel: &str) -> bool {
    tree.text(&format!("lib/modules/{kernel}/modules.dep")).is_some_and(|modules| modules.contains("nvgpu.ko"))
}
