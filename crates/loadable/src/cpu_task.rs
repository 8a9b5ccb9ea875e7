//! A task that NVIDIA's runtime computes on the processor, from its `emu_interface.h`.

use binrw::{binread, binrw};
use tenon_ir::Result;

use crate::record::{append, read};
use crate::{CpuFormat, Layout, Loadable, Task};

/// The network descriptor and each buffer descriptor are padded to this.
const SLOT: usize = 256;
const OPERATION_SIZE: usize = 24;
const OLD_OPERATION_SIZE: usize = 16;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CpuTask {
    pub network: CpuNetwork,
    pub operations: Vec<CpuOperation>,
    /// The form in which the descriptors were found.
    pub layout: Layout,
}

#[binrw]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuNetwork {
    pub operation_desc_index: i16,
    pub operation_buffer_desc_index: i16,
    pub num_operations: u16,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CpuOperation {
    pub function: CpuFunction,
    /// The step of an INT8 input. The old layout has no scales, and reads as 1.
    pub input_scale: f32,
    pub output_scale: f32,
    pub src: CpuBuffer,
    pub dst: CpuBuffer,
}

#[binrw]
#[br(import(code: u8))]
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CpuFunction {
    /// `(shift + scale * x) ^ power`.
    #[br(pre_assert(code == 0))]
    Power { power: f32, scale: f32, shift: f32 },
    #[br(pre_assert(code == 1))]
    Softmax { axis: u8 },
}

#[binrw]
#[br(import(layout: Layout))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuBuffer {
    pub address: i16,
    #[br(if(layout == Layout::Current))]
    pub offset: u32,
    pub size: u32,
    /// The old layout gave FP16 the code that INT16 has now.
    #[br(map = |format| match (layout, format) { (Layout::Old, CpuFormat::Int16) => CpuFormat::Fp16, _ => format })]
    pub format: CpuFormat,
    pub width: u16,
    pub height: u16,
    pub channel: u16,
    pub line_stride: u32,
    pub surf_stride: u32,
}

/// The bytes that belong at address 0 and at the addresses that the [`CpuNetwork`] names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuBlobs {
    pub network: Vec<u8>,
    pub operations: Vec<u8>,
    pub buffers: Vec<u8>,
}

#[binread]
#[br(import(layout: Layout))]
struct Descriptor {
    #[br(temp, assert(code < 2, format!("there is no CPU function with the code {code}")))]
    code: u8,
    #[br(if(layout == Layout::Current, [1.0; 2]), pad_before = if layout == Layout::Current { 3 } else { 0 })]
    scales: [f32; 2],
    #[br(args(code))]
    function: CpuFunction,
}

impl CpuTask {
    pub fn decode(loadable: &Loadable, task: &Task) -> Result<Self> {
        let head = loadable.initial_bytes(task, 0, size_of::<CpuNetwork>(), "the network descriptor")?;
        let network: CpuNetwork = read(&head, SLOT, 0, "network descriptor", ())?;
        let count = usize::from(network.num_operations);
        // Both layouts carry the same stamp, but the old list is shorter.
        let listed = loadable.blob_at(task, network.operation_desc_index).map(|blob| blob.data.len());
        let (layout, size) = match listed {
            Some(bytes) if bytes < count * OPERATION_SIZE => (Layout::Old, OLD_OPERATION_SIZE),
            _ => (Layout::Current, OPERATION_SIZE),
        };
        let list = |index, size, what| loadable.initial_bytes(task, index, size, what);
        let descriptors = list(network.operation_desc_index, count * size, "the operation list")?;
        let buffers = list(network.operation_buffer_desc_index, count * 2 * SLOT, "the buffer list")?;
        let operation = |index| {
            let Descriptor { scales: [input_scale, output_scale], function } =
                read(&descriptors, size, index, "CPU operation", (layout,))?;
            let buffer = |index| read(&buffers, SLOT, index, "CPU buffer", (layout,));
            Ok(CpuOperation {
                function,
                input_scale,
                output_scale,
                src: buffer(2 * index)?,
                dst: buffer(2 * index + 1)?,
            })
        };
        Ok(Self { network, operations: (0..count).map(operation).collect::<Result<_>>()?, layout })
    }

    /// Writes every field as it stands, in the current layout.
    pub fn encode(&self) -> CpuBlobs {
        let mut blobs = CpuBlobs::default();
        append(&mut blobs.network, SLOT, &self.network);
        for CpuOperation { function, input_scale, output_scale, src, dst } in &self.operations {
            let code = u32::from(matches!(function, CpuFunction::Softmax { .. }));
            append(&mut blobs.operations, OPERATION_SIZE, &(code, *input_scale, *output_scale, *function));
            append(&mut blobs.buffers, SLOT, src);
            append(&mut blobs.buffers, SLOT, dst);
        }
        blobs
    }
}
