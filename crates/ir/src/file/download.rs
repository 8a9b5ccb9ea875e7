//! Recognises what a failed download leaves in place of a file.

use crate::{Error, Result};

/// The code of the error for a Git LFS pointer or a web page.
pub const FAILED_DOWNLOAD: &str = "file.download";

/// These turn up under the name of any kind of file, and would pass for a list of labels or for raw numbers.
pub(super) fn refuse_failed_download(bytes: &[u8]) -> Result<()> {
    let head = &bytes[..bytes.len().min(256)];
    let head = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head).trim_ascii_start();
    let begins = |text: &str| head.get(..text.len()).is_some_and(|start| start.eq_ignore_ascii_case(text.as_bytes()));
    if begins("version https://git-lfs.github.com/spec/") {
        Err(Error::input(FAILED_DOWNLOAD, "is only a Git LFS pointer to the real file")
            .help("run `git lfs install` and `git lfs pull` in its repository"))
    } else if ["<!doctype html", "<html>", "<html "].into_iter().any(begins) {
        Err(Error::input(FAILED_DOWNLOAD, "is a web page, and not the file that the page offers")
            .help("download it again by the page's Raw or Download link"))
    } else {
        Ok(())
    }
}
