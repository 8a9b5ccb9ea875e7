//! From descriptors to what the registers would hold, checking each operation by itself.

mod conv;
mod copies;
mod cpu;
mod lookup;
mod pdp;
mod sdp;

use std::fmt::Display;

pub(crate) use conv::pixel_layout;
use tenon_ir::{Error, Result};
use tenon_loadable as file;
use tenon_loadable::{Config, DlaTask, Domain, Loadable, Place, Precision, Task, Work};

use crate::memory::{Address, Cube, Element, Size, Span};
use crate::units::integer::sign_extend;
use crate::units::{bdma::Bdma, cdp::Cdp, conv::Conv, cpu::Cpu, pdp::Pdp, rubik::Rubik, sdp::Sdp};

/// The width of the registers for a cube's sides.
const SIDE_BITS: u32 = 13;
/// A source may repeat its lines, with a stride of zero, and so be larger than its memory. This bounds the work.
const MOST_CUBE_BYTES: usize = 1 << 30;
const PAGE: u64 = 4096;

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "the large kinds are the common ones")]
pub(crate) enum Unit {
    Conv(Conv),
    Sdp(Sdp),
    Pdp(Pdp),
    Cdp(Cdp),
    Rubik(Rubik),
    Bdma(Bdma),
    Cpu(Cpu),
}

impl Unit {
    /// What it takes directly from the engine before it.
    pub fn linked_input(&self) -> Option<(Size, Element)> {
        match self {
            Self::Sdp(sdp) if sdp.source.is_none() => Some((sdp.size, sdp.input)),
            Self::Pdp(pdp) if pdp.source.is_none() => Some((pdp.size, pdp.element)),
            _ => None,
        }
    }

    /// What it hands directly to the engine after it.
    pub fn linked_output(&self) -> Option<(Size, Element)> {
        match self {
            Self::Conv(conv) => Some((conv.output, conv.kernels.element)),
            Self::Sdp(sdp) if sdp.destination.is_none() => Some((sdp.size, sdp.output)),
            _ => None,
        }
    }
}

pub(crate) struct Decoded {
    /// Such as `operation 3 (SDP)`.
    pub name: String,
    pub unit: Unit,
    pub accesses: Vec<Access>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    pub span: Span,
    pub kind: Kind,
    /// Such as `input`.
    pub role: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Read,
    /// Has an event of its own.
    ReadWeights,
    /// Each element is read just before the same operation overwrites it.
    ReadInPlace,
    /// Not read, but taken from the buffer, where an earlier convolution left it.
    Reuse {
        fetched_by: usize,
    },
    Write,
}

impl Kind {
    pub fn writes(self) -> bool {
        self == Self::Write
    }
}

pub(crate) struct Decoder<'a> {
    loadable: &'a Loadable,
    task: &'a Task,
    config: Config,
    prefix: &'a str,
    complaints: &'a mut Vec<Error>,
    /// Of the operation in hand.
    name: String,
    accesses: Vec<Access>,
}

impl<'a> Decoder<'a> {
    pub fn new(
        loadable: &'a Loadable,
        task: &'a Task,
        config: Config,
        prefix: &'a str,
        complaints: &'a mut Vec<Error>,
    ) -> Self {
        Self { loadable, task, config, prefix, complaints, name: format!("task {}", task.id), accesses: Vec::new() }
    }

    pub fn dla_task(&mut self, task: &DlaTask) -> Result<Vec<Decoded>> {
        if task.network.dynamic_roi || task.network.num_rois > 1 {
            return Err(self.unmodelled("regions of interest"));
        }
        if task.network.num_rois == 0 && !task.operations.is_empty() {
            return Err(self.error("nvdla.deadlock", "with `num_rois` 0, the firmware counts no operation as finished"));
        }
        let mut decoded =
            self.each(task.operations.iter().map(|operation| &operation.work), Work::engine, |this, work| {
                Ok(match work {
                    Work::Conv(op, surfaces) => Unit::Conv(this.conv(op, surfaces)?),
                    Work::Sdp(op, surfaces) => Unit::Sdp(this.sdp(op, surfaces, &task.luts)?),
                    Work::Pdp(op, surfaces) => Unit::Pdp(this.pdp(op, surfaces)?),
                    Work::Cdp(op, surfaces) => Unit::Cdp(this.cdp(op, surfaces, &task.luts)?),
                    Work::Rubik(op, surfaces) => Unit::Rubik(this.rubik(op, surfaces)?),
                    Work::Bdma(_, surfaces) => Unit::Bdma(this.bdma(surfaces)?),
                })
            })?;
        self.follow_reuse(task, &mut decoded)?;
        Ok(decoded)
    }

    /// Decodes every operation, so that one error lists all that cannot run.
    fn each<T: Copy, K: Display>(
        &mut self,
        operations: impl Iterator<Item = T>,
        kind: impl Fn(T) -> K,
        decode: impl Fn(&mut Self, T) -> Result<Unit>,
    ) -> Result<Vec<Decoded>> {
        let (mut decoded, mut errors) = (Vec::new(), Vec::new());
        for (index, operation) in operations.enumerate() {
            self.name = format!("{}operation {index} ({})", self.prefix, kind(operation));
            let unit = decode(self, operation);
            let accesses = std::mem::take(&mut self.accesses);
            match unit {
                Ok(unit) => decoded.push(Decoded { name: self.name.clone(), unit, accesses }),
                Err(error) => errors.push(error),
            }
        }
        Error::all(errors).map(|()| decoded)
    }

    fn error(&self, code: &'static str, cause: impl Display) -> Error {
        Error::input(code, format!("{}: {cause}", self.name))
    }

    fn complain(&mut self, code: &'static str, cause: impl Display) {
        self.complaints.push(self.error(code, cause));
    }

    fn unmodelled(&self, feature: impl Display) -> Error {
        self.error("nvdla.unmodelled", format_args!("the simulator does not model {feature}"))
    }

    fn require(&self, present: bool, feature: impl Display) -> Result<()> {
        let error = || self.error("nvdla.config", format_args!("{} has no {feature}", self.config));
        present.then_some(()).ok_or_else(|| error().help("check that the loadable was compiled for this target"))
    }

    /// For a feature that only some configurations have, and that none is simulated with.
    fn refuse_if(&self, used: bool, present: bool, feature: &str) -> Result<()> {
        if used { self.require(present, feature).and(Err(self.unmodelled(feature))) } else { Ok(()) }
    }

    fn firmware_demands(&self, met: bool, demand: impl Display) -> Result<()> {
        met.then_some(()).ok_or_else(|| self.error("nvdla.firmware", format_args!("the firmware demands {demand}")))
    }

    fn element(&self, precision: Precision) -> Result<Element> {
        self.require(self.config.supports(precision), format_args!("{precision} arithmetic"))?;
        Ok(precision.into())
    }

    /// Returns what the register makes of `value`, whose range starts at `least`.
    fn fit(&mut self, field: &str, value: i64, least: i64, bits: u32) -> i64 {
        let held = ((value - least) & ((1 << bits) - 1)) + least;
        if held != value {
            let most = least + (1 << bits) - 1;
            self.complain("nvdla.field", format!("`{field}` is {value}, and its register holds {least} to {most}"));
        }
        held
    }

    /// For a register that holds the value less one.
    fn count(&mut self, field: &str, value: impl Into<i64>, bits: u32) -> usize {
        self.fit(field, value.into(), 1, bits) as usize
    }

    fn unsigned(&mut self, field: &str, value: impl Into<i64>, bits: u32) -> usize {
        self.fit(field, value.into(), 0, bits) as usize
    }

    fn signed(&mut self, field: &str, value: impl Into<i64>, bits: u32) -> i64 {
        sign_extend(self.fit(field, value.into(), -(1 << (bits - 1)), bits), bits)
    }

    fn size(&mut self, role: &str, cube: &file::Cube) -> Size {
        let mut side = |name, value: u16| self.count(&format!("{role} {name}"), value, SIDE_BITS);
        Size {
            width: side("width", cube.width),
            height: side("height", cube.height),
            channels: side("channels", cube.channel),
        }
    }

    /// The registers have no bits for a fraction of an atom.
    fn aligned(&mut self, role: &str, what: &str, bytes: usize) -> usize {
        let atom = self.config.atom_bytes();
        if !bytes.is_multiple_of(atom) {
            self.complain("nvdla.alignment", format!("the {role}'s {what} is {bytes}, not a multiple of {atom}"));
        }
        bytes - bytes % atom
    }

    /// Where an address index and an offset point, in whichever memory.
    fn resolve(&self, role: &str, index: i16, offset: u32) -> Result<Address> {
        let (address, _) = (self.loadable.resolve(self.task, index)).map_err(|_| {
            self.error("nvdla.bounds", format_args!("the {role} is at address {index}, which the task lacks"))
        })?;
        let offset = usize::try_from(address.offset.saturating_add(offset.into())).unwrap_or(usize::MAX);
        Ok(Address { entry: address.mem_id.into(), offset })
    }

    fn address_in(&mut self, domain: Domain, role: &str, index: i16, offset: u32) -> Result<Address> {
        self.require(domain == Domain::Dram || self.config.has_sram(), "SRAM")?;
        let at = self.resolve(role, index, offset)?;
        let actual = self.loadable.memory[at.entry].domain;
        if actual != domain {
            let entry = at.entry;
            self.complain(
                "nvdla.bounds",
                format!("the {role} is sought in {domain}, but memory entry {entry} is in {actual}"),
            );
        }
        Ok(Address { offset: self.aligned(role, "offset", at.offset), ..at })
    }

    fn address(&mut self, role: &str, cube: &file::Cube) -> Result<Address> {
        self.firmware_demands(cube.place != Place::Direct, format_args!("that the {role} is in memory"))?;
        let domain = if cube.place == Place::Sram { Domain::Sram } else { Domain::Dram };
        self.address_in(domain, role, cube.address, cube.offset)
    }

    /// A feature cube. The engines take one size for all their cubes, so it is given.
    fn cube(&mut self, role: &str, cube: &file::Cube, size: Size, element: Element) -> Result<Cube> {
        Ok(Cube {
            at: self.address(role, cube)?,
            size,
            line_stride: self.aligned(role, "line stride", cube.line_stride as usize),
            surface_stride: self.aligned(role, "surface stride", cube.surf_stride as usize),
            atom_channels: self.config.atom_bytes() / element.bytes(),
            channel_bytes: element.bytes(),
        })
    }

    /// For a size that the descriptor states, and the engine works out for itself.
    fn expect_size(&mut self, role: &str, cube: &file::Cube, size: Size) {
        let stated = Size { width: cube.width.into(), height: cube.height.into(), channels: cube.channel.into() };
        if stated != size {
            self.complain(
                "nvdla.geometry",
                format!("the {role} is said to be {stated}, but the engine takes it as {size}"),
            );
        }
    }

    /// The driver allocates whole pages, so an access that stays within the last one can still be simulated.
    fn check_bounds(&mut self, role: &str, span: Span) -> Result<()> {
        let (entry, end) = (span.at.entry, span.at.offset.saturating_add(span.extent()));
        let size = self.loadable.memory[entry].size.min(isize::MAX as u64);
        if end as u64 > size {
            let cause = format!("the {role} ends at byte {end} of memory entry {entry}, which has {size}");
            if end as u64 > size.next_multiple_of(PAGE) {
                return Err(self.error("nvdla.bounds", cause));
            }
            self.complain("nvdla.bounds", cause);
        }
        self.check_volume(role, span.bytes())
    }

    fn check_volume(&self, role: &str, bytes: usize) -> Result<()> {
        if bytes > MOST_CUBE_BYTES {
            let cause = format_args!("the {role} takes {bytes} bytes, and the simulator allows {MOST_CUBE_BYTES}");
            return Err(self.error("nvdla.bounds", cause));
        }
        Ok(())
    }

    fn access(&mut self, kind: Kind, role: &'static str, span: Span) -> Result<()> {
        self.check_bounds(role, span)?;
        if kind.writes() && span.bytes() > span.extent() {
            return Err(self.error("nvdla.geometry", format_args!("the {role}'s strides make it overlap itself")));
        }
        self.accesses.push(Access { span, kind, role });
        Ok(())
    }
}
