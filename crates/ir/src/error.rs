//! Errors that name the user's file and layer, the cause and a way out.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::printable;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whose fault an error is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file, an option or a tensor cannot be used as given.
    Input,
    /// The device, its driver or its compiler is missing or failed.
    Device,
    /// An engine's answers differ from the reference's.
    Mismatch,
    /// The device cannot run some of the layers, and they may not fall back.
    Unfit,
    /// A fault in tenon.
    Internal,
}

/// One finding.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnostic {
    /// A stable identifier such as `onnx.operator`.
    pub code: &'static str,
    pub message: String,
    pub file: Option<PathBuf>,
    /// The layer's name in the source model.
    pub layer: Option<String>,
    pub help: Option<String>,
}

impl Diagnostic {
    /// A bad setting is found where a limit is first checked, but is no fault of that file or layer.
    fn has_place(&self) -> bool {
        self.code != crate::limits::BAD_SETTING
    }
}

/// One or more findings that stopped the work.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    diagnostics: Vec<Diagnostic>,
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Never empty.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }
}

/// For tenon's own crates; not part of the stable interface.
#[doc(hidden)]
impl Error {
    pub fn new(kind: ErrorKind, code: &'static str, message: impl Into<String>) -> Self {
        let diagnostic = Diagnostic { code, message: message.into(), file: None, layer: None, help: None };
        Self { kind, diagnostics: vec![diagnostic] }
    }

    pub fn input(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Input, code, message)
    }

    pub fn device(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Device, code, message)
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, "internal", message).help("this is a fault in tenon; please report it")
    }

    /// Succeeds if there are no errors, and otherwise reports them all at once.
    pub fn all(errors: impl IntoIterator<Item = Self>) -> Result<()> {
        let joined = errors.into_iter().reduce(|mut first, next| {
            first.diagnostics.extend(next.diagnostics);
            first
        });
        joined.map_or(Ok(()), Err)
    }

    /// Like `layer` and `file`, this fills only what a more specific caller left blank.
    pub fn help(self, help: impl Into<String>) -> Self {
        self.fill(|diagnostic| Some(&mut diagnostic.help), help.into())
    }

    pub fn layer(self, name: impl Into<String>) -> Self {
        self.fill(|diagnostic| diagnostic.has_place().then_some(&mut diagnostic.layer), name.into())
    }

    pub fn file(self, path: &Path) -> Self {
        self.fill(|diagnostic| diagnostic.has_place().then_some(&mut diagnostic.file), path.to_owned())
    }

    fn fill<T: Clone>(mut self, field: fn(&mut Diagnostic) -> Option<&mut Option<T>>, value: T) -> Self {
        for slot in self.diagnostics.iter_mut().filter_map(field) {
            slot.get_or_insert_with(|| value.clone());
        }
        self
    }
}

/// Safe for a terminal, whatever names a file holds. The fields keep the names as they are.
impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error[{}]: ", self.code)?;
        if let Some(file) = &self.file {
            write!(f, "{}: ", printable(&file.to_string_lossy()))?;
        }
        if let Some(layer) = &self.layer {
            write!(f, "layer `{}`: ", printable(layer))?;
        }
        // tenon indents its own further lines; any other line break is part of a name.
        let lines = |text: &str| Vec::from_iter(text.split("\n  ").map(printable)).join("\n  ");
        f.write_str(&lines(&self.message))?;
        self.help.iter().try_for_each(|help| write!(f, "\n  help: {}", lines(help)))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.diagnostics.iter().map(Diagnostic::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Error {}
