//! A scale for each tensor, and the two files that hold them: TensorRT's calibration cache and NVDLA's table.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tenon_ir::{Error, Result, file};

/// TensorRT takes a cache for the DLA only from this calibrator, whatever method chose the numbers.
const HEADER: &str = "TRT-8600-EntropyCalibration2";

/// The INT8 scale of each tensor, by its name in the model. A tensor's range is 127 times its scale.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scales(BTreeMap<String, f32>);

#[derive(Serialize, Deserialize)]
struct TableEntry {
    scale: f64,
    #[serde(default)]
    min: f64,
    #[serde(default)]
    max: f64,
    #[serde(default)]
    offset: f64,
}

fn malformed(message: String) -> Error {
    Error::input("int8.cache", message)
        .help("give a TensorRT calibration cache or an NVDLA table; `tenon calibrate` makes both")
}

fn is_header(line: &str) -> bool {
    line == "1" || (line.starts_with("TRT-") && !line.contains(':'))
}

impl Scales {
    /// Reads a TensorRT calibration cache or an NVDLA JSON table.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let bytes = file::read(path.as_ref())?;
        let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        let parsed = match text.trim_start() {
            _ if is_malformed || text.contains('\0') => Err(malformed(format!("it is not {} text", encoding.name()))),
            table if table.starts_with('{') => Self::parse_table(table),
            _ => Self::parse_cache(&text),
        };
        parsed.map_err(|error| error.file(path.as_ref()))
    }

    /// Whether a file begins as a cache or a table does.
    #[doc(hidden)]
    pub fn is_in(path: &Path) -> Result<bool> {
        let bytes = file::read(path)?;
        let (start, ..) = encoding_rs::UTF_8.decode(&bytes[..bytes.len().min(4096)]);
        let first = start.trim_start().split(['\n', '\r']).next().unwrap_or_default().trim_end();
        Ok(is_header(first) || (first.starts_with('{') && start.contains("\"scale\"")))
    }

    fn parse_cache(text: &str) -> Result<Self> {
        let lines = (1..).zip(text.lines().flat_map(|line| line.trim_end().split('\r')));
        let mut lines = lines.filter(|(_, line)| !line.trim().is_empty());
        if !lines.next().is_some_and(|(_, line)| is_header(line.trim())) {
            return Err(malformed(format!("the first line is not a header such as `{HEADER}`")));
        }
        let mut scales = Self::default();
        for (number, line) in lines {
            let entry =
                line.rsplit_once(':').and_then(|(name, bits)| Some((name, u32::from_str_radix(bits.trim(), 16).ok()?)));
            let (name, bits) = entry.ok_or_else(|| malformed(format!("line {number} is not `NAME: HEX`")))?;
            // No real scale is so small that its bits take fewer than 8 digits, but a file cut short leaves one.
            if (1..1 << 28).contains(&bits) {
                return Err(malformed(format!("line {number} ends early, so the file may be truncated")));
            }
            scales.add(name, f32::from_bits(bits))?;
        }
        Ok(scales)
    }

    fn parse_table(text: &str) -> Result<Self> {
        let table: BTreeMap<String, TableEntry> =
            serde_json::from_str(text).map_err(|cause| malformed(format!("it is not a table of scales: {cause}")))?;
        let mut scales = Self::default();
        for (name, entry) in table {
            if entry.offset != 0.0 {
                return Err(malformed(format!("`{name}` has an offset, but a table's ranges must be symmetric")));
            }
            scales.add(&name, entry.scale as f32)?;
        }
        Ok(scales)
    }

    fn add(&mut self, name: &str, scale: f32) -> Result<()> {
        match self.0.insert(name.into(), scale) {
            _ if scale.is_nan() || scale < 0.0 => Err(malformed(format!("the scale of `{name}` is {scale}"))),
            Some(other) if other != scale => Err(malformed(format!("`{name}` has two scales, {other} and {scale}"))),
            _ => Ok(()),
        }
    }

    /// Writes an NVDLA table if the name ends in `.json`, and otherwise a TensorRT cache.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        if file::has_extension(path, "json") {
            let entry = |scale: f32| TableEntry { scale: scale.into(), min: 0.0, max: 0.0, offset: 0.0 };
            let table: BTreeMap<_, _> = self.iter().map(|(name, scale)| (name, entry(scale))).collect();
            return file::write_atomically(path, |out| Ok(serde_json::to_writer_pretty(out, &table)?));
        }
        if let Some(name) = self.0.keys().find(|name| name.contains(['\n', '\r', '\0'])) {
            let message = format!("a cache cannot hold the name `{name}`, which is not one line of text");
            return Err(Error::input("int8.cache", message).file(path).help("end the file's name with .json"));
        }
        file::write_atomically(path, |out| {
            writeln!(out, "{HEADER}")?;
            self.iter().try_for_each(|(name, scale)| writeln!(out, "{name}: {:x}", scale.to_bits()))
        })
    }

    pub fn get(&self, tensor: &str) -> Option<f32> {
        self.0.get(tensor).copied()
    }

    /// In the order of the names.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, f32)> {
        self.0.iter().map(|(name, scale)| (name.as_str(), *scale))
    }
}

/// Of two scales for one name, the later counts.
impl<S: Into<String>> FromIterator<(S, f32)> for Scales {
    fn from_iter<I: IntoIterator<Item = (S, f32)>>(scales: I) -> Self {
        Self(scales.into_iter().map(|(name, scale)| (name.into(), scale)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(bytes: impl AsRef<[u8]>) -> Result<Scales> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        Scales::load(&file)
    }

    #[test]
    fn both_files_read_back_exactly() {
        let scales = Scales::from_iter([("input:0", 1.0 / 127.0), ("(Unnamed ITensor* 3)", 2.5e-7), ("größe", 0.0)]);
        let folder = tempfile::tempdir().unwrap();
        for path in ["a.cache", "a.json"].map(|name| folder.path().join(name)) {
            scales.save(&path).unwrap();
            assert!(Scales::is_in(&path).unwrap());
            assert_eq!(Scales::load(&path).unwrap(), scales);
        }
        assert!(std::fs::read_to_string(folder.path().join("a.cache")).unwrap().contains("\ninput:0: 3c010204\n"));
    }

    #[test]
    fn a_cache_may_be_saved_by_any_editor() {
        let text = "1\nb c: 3c010204\nd: 3F800000\n";
        let utf16: Vec<_> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let forms = [text.replace('\n', " \r\n\r\n"), text.replace('\n', "\r"), format!("\u{feff}{}", text.trim())];
        for bytes in forms.map(String::into_bytes).into_iter().chain([utf16]) {
            assert_eq!(load(bytes).unwrap(), Scales::from_iter([("b c", 1.0 / 127.0), ("d", 1.0)]));
        }
    }

    #[test]
    fn a_damaged_file_is_refused_with_the_cause() {
        for (text, cause) in [
            ("", "header"),
            ("a: 3c010204", "header"),
            ("1\na: 3c010204\nb: 0.5", "line 3 is not"),
            ("1\na: 3c01", "truncated"),
            ("1\na: 7fc00000", "is NaN"),
            ("1\na: 3c010204\na: 3f800000", "two scales"),
            (r#"{"a": {"scale": 1, "offset": 3}}"#, "offset"),
            (r#"{"a": {"min": 1}}"#, "scale"),
        ] {
            assert!(load(text).unwrap_err().diagnostics()[0].message.contains(cause), "{text}");
        }
    }
}
