//! A task for the hardware, decoded from memory and encoded into it.

use tenon_ir::{Error, Result};

use crate::descriptors::*;
use crate::record::{append, read};
use crate::{Engine, Loadable, Task, Version};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DlaTask {
    pub network: Network,
    pub operations: Vec<Operation>,
    pub luts: Vec<Lut>,
    /// The form in which the cubes were found.
    pub layout: Layout,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operation {
    pub node: Node,
    pub work: Work,
}

/// An operation's descriptor and surfaces.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Work {
    Bdma(BdmaOp, BdmaSurfaces),
    Conv(ConvOp, ConvSurfaces),
    Sdp(SdpOp, SdpSurfaces),
    Pdp(PdpOp, Surfaces),
    Cdp(CdpOp, Surfaces),
    Rubik(RubikOp, Surfaces),
}

/// The bytes that belong at address 0 and at the addresses that the [`Network`] names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DlaBlobs {
    pub network: Vec<u8>,
    pub dependency_graph: Vec<u8>,
    pub operations: Vec<u8>,
    pub surfaces: Vec<u8>,
    pub luts: Vec<u8>,
}

impl Operation {
    /// Bytes in the operation list.
    pub const DESCRIPTOR_SIZE: usize = 116;
    /// Bytes in the surface list.
    pub const SURFACES_SIZE: usize = 644;
}

impl Work {
    pub fn engine(&self) -> Engine {
        match self {
            Self::Bdma(..) => Engine::Bdma,
            Self::Conv(..) => Engine::Conv,
            Self::Sdp(..) => Engine::Sdp,
            Self::Pdp(..) => Engine::Pdp,
            Self::Cdp(..) => Engine::Cdp,
            Self::Rubik(..) => Engine::Rubik,
        }
    }

    /// The main input and the output. BDMA has no cubes.
    pub fn ends(&self) -> Option<(&Cube, &Cube)> {
        match self {
            Self::Bdma(..) => None,
            Self::Conv(_, surfaces) => Some((&surfaces.src, &surfaces.dst)),
            Self::Sdp(_, surfaces) => Some((&surfaces.src, &surfaces.dst)),
            Self::Pdp(_, surfaces) | Self::Cdp(_, surfaces) | Self::Rubik(_, surfaces) => {
                Some((&surfaces.src, &surfaces.dst))
            }
        }
    }
}

impl DlaTask {
    /// Reads the task as the firmware would find it in freshly loaded memory.
    pub fn decode(loadable: &Loadable, task: &Task) -> Result<Self> {
        let head = loadable.initial_bytes(task, 0, Network::SIZE, "the network descriptor")?;
        let network: Network = read(&head, Network::SIZE, 0, "network descriptor", ())?;
        let count = usize::from(network.num_operations);
        let list = |index, size, what| loadable.initial_bytes(task, index, size, what);
        let graph = list(network.dependency_graph_index, count * Node::SIZE, "the dependency graph")?;
        let descriptors = list(network.operation_desc_index, count * Operation::DESCRIPTOR_SIZE, "the operation list")?;
        let surfaces = list(network.surface_desc_index, count * Operation::SURFACES_SIZE, "the surface list")?;
        let lut_count = usize::from(network.num_luts);
        let luts = list(network.lut_data_index, lut_count * Lut::SIZE, "the LUT list")?;
        let layout = layout_of(loadable, task, network.surface_desc_index);

        let operation = |index| {
            let node: Node = read(&graph, Node::SIZE, index, "dependency node", ())?;
            macro_rules! work {
                ($variant:path, $args:expr) => {
                    $variant(
                        read(&descriptors, Operation::DESCRIPTOR_SIZE, index, "operation", ())?,
                        read(&surfaces, Operation::SURFACES_SIZE, index, "the surfaces of operation", $args)?,
                    )
                };
            }
            let work = match node.op_type {
                Engine::Bdma => work!(Work::Bdma, ()),
                Engine::Conv => work!(Work::Conv, (layout,)),
                Engine::Sdp => work!(Work::Sdp, (layout,)),
                Engine::Pdp => work!(Work::Pdp, (layout,)),
                Engine::Cdp => work!(Work::Cdp, (layout,)),
                Engine::Rubik => work!(Work::Rubik, (layout,)),
            };
            Ok(Operation { node, work })
        };
        Ok(Self {
            network,
            operations: (0..count).map(operation).collect::<Result<_>>()?,
            luts: (0..lut_count).map(|index| read(&luts, Lut::SIZE, index, "LUT", ())).collect::<Result<_>>()?,
            layout,
        })
    }

    /// Writes every field as it stands, counts and links included, in the current layout.
    pub fn encode(&self) -> Result<DlaBlobs> {
        let mut blobs = DlaBlobs::default();
        append(&mut blobs.network, Network::SIZE, &self.network);
        for Operation { node, work } in &self.operations {
            append(&mut blobs.dependency_graph, Node::SIZE, node);
            macro_rules! put {
                ($descriptor:expr, $surfaces:expr) => {{
                    append(&mut blobs.operations, Operation::DESCRIPTOR_SIZE, $descriptor);
                    append(&mut blobs.surfaces, Operation::SURFACES_SIZE, $surfaces);
                }};
            }
            match work {
                Work::Bdma(_, surfaces) if surfaces.transfers.len() > BdmaSurfaces::MAX_TRANSFERS => {
                    return Err(Error::internal(format!("one BDMA operation has {} copies", surfaces.transfers.len())));
                }
                Work::Bdma(descriptor, surfaces) => put!(descriptor, surfaces),
                Work::Conv(descriptor, surfaces) => put!(descriptor, surfaces),
                Work::Sdp(descriptor, surfaces) => put!(descriptor, surfaces),
                Work::Pdp(descriptor, surfaces) => put!(descriptor, surfaces),
                Work::Cdp(descriptor, surfaces) => put!(descriptor, surfaces),
                Work::Rubik(descriptor, surfaces) => put!(descriptor, surfaces),
            }
        }
        self.luts.iter().for_each(|lut| append(&mut blobs.luts, Lut::SIZE, lut));
        Ok(blobs)
    }
}

/// Only the stamp on the surface list's blob tells the layouts apart. NVIDIA's old files say 0.10 or 0.11, and
/// ONNC, which kept the old layout, writes its own version, 1.3.
fn layout_of(loadable: &Loadable, task: &Task, surface_list: i16) -> Layout {
    match loadable.blob_at(task, surface_list).map(|blob| blob.version) {
        Some(Version { major: 0, minor: 12.., .. }) | None => Layout::Current,
        Some(_) => Layout::Old,
    }
}
