//! The releases of Jetson Linux (L4T), and what goes with each.

use std::fmt;

use super::tree::Tree;

#[derive(Clone, Copy, PartialEq)]
pub struct L4t(pub [u32; 3]);

const JETPACKS: &[([u32; 3], &str)] = &[
    ([31, 1, 0], "4.1.1"),
    ([32, 1, 0], "4.2"),
    ([32, 2, 0], "4.2.1"),
    ([32, 2, 1], "4.2.2"),
    ([32, 2, 3], "4.2.3"),
    ([32, 3, 1], "4.3"),
    ([32, 4, 2], "4.4"),
    ([32, 4, 3], "4.4"),
    ([32, 4, 4], "4.4.1"),
    ([32, 5, 0], "4.5"),
    ([32, 5, 1], "4.5.1"),
    ([32, 5, 2], "4.5.1"),
    ([32, 6, 1], "4.6"),
    ([32, 7, 1], "4.6.1"),
    ([32, 7, 2], "4.6.2"),
    ([32, 7, 3], "4.6.3"),
    ([32, 7, 4], "4.6.4"),
    ([32, 7, 5], "4.6.5"),
    ([32, 7, 6], "4.6.6"),
    ([34, 1, 0], "5.0"),
    ([34, 1, 1], "5.0.1"),
    ([35, 1, 0], "5.0.2"),
    ([35, 2, 1], "5.1"),
    ([35, 3, 1], "5.1.1"),
    ([35, 4, 1], "5.1.2"),
    ([35, 5, 0], "5.1.3"),
    ([35, 6, 0], "5.1.4"),
    ([35, 6, 1], "5.1.5"),
    ([35, 6, 2], "5.1.5"),
    ([36, 2, 0], "6.0"),
    ([36, 3, 0], "6.0"),
    ([36, 4, 0], "6.1"),
    ([36, 4, 3], "6.2"),
    ([36, 4, 4], "6.2.1"),
    ([36, 4, 7], "6.2.1"),
    ([38, 2, 0], "7.0"),
    ([38, 2, 1], "7.0"),
    ([38, 2, 2], "7.0"),
    ([39, 2, 0], "7.2"),
    ([39, 2, 1], "7.2.1"),
];

impl L4t {
    /// From text that starts like `35.4.1-20230801124926`.
    pub fn parse(text: &str) -> Option<Self> {
        let numbers = leading_version(text).split('.').map(|number| number.parse().ok());
        match *numbers.collect::<Option<Vec<_>>>()? {
            [major, minor] => Some(Self([major, minor, 0])),
            [major, minor, patch] => Some(Self([major, minor, patch])),
            _ => None,
        }
    }

    /// The file starts like `# R35 (release), REVISION: 4.1, GCID: ...`.
    pub fn of_release_file(tree: &Tree) -> Option<Self> {
        let text = tree.text("etc/nv_tegra_release")?;
        let (major, revision) = (leading_version(text.strip_prefix("# R")?), text.split_once("REVISION: ")?.1);
        Self::parse(&format!("{major}.{revision}"))
    }

    pub fn jetpack(self) -> Option<&'static str> {
        JETPACKS.iter().find(|(release, _)| *release == self.0).map(|(_, jetpack)| *jetpack)
    }

    /// The series of Linux that NVIDIA ships with it.
    pub fn kernel_series(self) -> Option<&'static str> {
        match self.0[0] {
            31 | 32 => Some("4.9"),
            34 | 35 => Some("5.10"),
            36 => Some("5.15"),
            _ => None,
        }
    }
}

impl fmt::Display for L4t {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.0;
        write!(f, "{major}.{minor}.{patch}")
    }
}

/// The digits and dots at the start.
pub fn leading_version(text: &str) -> &str {
    text.split(|character: char| !character.is_ascii_digit() && character != '.').next().unwrap_or_default()
}
