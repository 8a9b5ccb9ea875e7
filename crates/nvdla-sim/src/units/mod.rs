//! The engines' arithmetic. Each takes the values that its registers would hold, already checked.

pub mod bdma;
pub mod cdp;
pub mod conv;
pub mod cpu;
pub mod float;
pub mod integer;
pub mod lut;
pub mod pdp;
pub mod rubik;
pub mod sdp;
mod tile;

use crate::memory::{Address, Cube, Memory};

/// Operations that run as one, because they are linked directly and not through memory.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "the large kind is the common one")]
pub(crate) enum Job {
    Sdp { conv: Option<conv::Conv>, sdp: sdp::Sdp, pdp: Option<pdp::Pdp> },
    Pdp(pdp::Pdp),
    Cdp(cdp::Cdp),
    Rubik(rubik::Rubik),
    Bdma(bdma::Bdma),
    Cpu(cpu::Cpu),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Mode {
    /// Whether FP16 convolutions round as the hardware does.
    pub exact: bool,
    /// Whether the caller is on a thread pool that may be used.
    pub parallel: bool,
}

impl Job {
    pub fn run(&self, memory: &mut Memory, mode: Mode) {
        match self {
            Self::Sdp { conv, sdp, pdp } => {
                let tiles = match conv {
                    Some(conv) => conv.run(sdp, memory, mode),
                    None => sdp.run(memory, mode),
                };
                if let Some(cube) = &sdp.destination {
                    tiles.store(cube, memory.at_mut(cube.at));
                } else if let Some(pdp) = pdp {
                    let cube = Cube::packed(sdp.size, pdp.destination.atom_channels, sdp.output.bytes());
                    let mut link = Memory::default();
                    link.push(vec![0; cube.span().extent()]);
                    tiles.store(&cube, link.at_mut(Address::default()));
                    pdp.run(&cube, &link, mode).store(&pdp.destination, memory.at_mut(pdp.destination.at));
                }
            }
            Self::Pdp(pdp) => {
                if let Some(source) = &pdp.source {
                    pdp.run(source, memory, mode).store(&pdp.destination, memory.at_mut(pdp.destination.at));
                }
            }
            Self::Cdp(cdp) => cdp.run(memory, mode).store(&cdp.destination, memory.at_mut(cdp.destination.at)),
            Self::Rubik(rubik) => rubik.run(memory),
            Self::Bdma(bdma) => bdma.run(memory),
            Self::Cpu(cpu) => cpu.run(memory),
        }
    }
}

/// Compiles `work` for each instruction set, and runs the best that this processor has.
/// Only code that is inlined into the closure gains from it.
#[inline(always)]
fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(work)
}
