//! Zeroed, page-aligned memory, on huge pages where the system gives them.

use memmap2::MmapMut;
use tenon_ir::limits::Limit;
use tenon_ir::{Error, Result};

const HUGE_PAGE: usize = 2 << 20;

pub(crate) struct Pages {
    map: MmapMut,
    start: usize,
    bytes: usize,
}

impl Pages {
    pub fn new(bytes: usize) -> Result<Self> {
        // Only whole, aligned huge pages are given. Slack that is never touched costs no memory.
        let alignment = if bytes >= HUGE_PAGE { HUGE_PAGE } else { 1 };
        let map = MmapMut::map_anon(bytes.saturating_add(alignment)).map_err(|cause| {
            Error::input(Limit::MEMORY.code, format!("{} MiB of memory cannot be had: {cause}", bytes >> 20))
                .help("use a smaller batch or picture")
        })?;
        let start = map.as_ptr().align_offset(alignment);
        #[cfg(target_os = "linux")]
        // A refusal only costs speed.
        let _ = map.advise_range(memmap2::Advice::HugePage, start, bytes);
        Ok(Self { map, start, bytes })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map[self.start..][..self.bytes]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.map[self.start..][..self.bytes]
    }
}
