//! Writes a scheduled program as one task of a loadable.
//!
//! Memory entries, address entries and the task's address indices share their numbers: the five lists of descriptors,
//! the constants, the scratch memory, the inputs and the outputs. Addresses for BDMA follow.

use tenon_ir::{Error, Result};
use tenon_loadable::{
    self as file, Address, BdmaOp, BdmaSurfaces, Blob, ConvSurfaces, DlaTask, Engine, Interface, Loadable, Memory,
    Network, Operation, RubikMode, RubikOp, SdpSurfaces, Submit, Surfaces, Task, TensorDesc, Transfer, Version,
    data_category, data_format, memory_flags, pixel_format, sub_interface,
};

use crate::cube::Cube;
use crate::hardware::Hardware;
use crate::lower::{Lowered, Port};
use crate::program::{Place, Program, Sdp, Work};
use crate::schedule::{Instance, Schedule};
use crate::{Binding, Compiled};

const CONSTANTS: usize = 5;
const SCRATCH: usize = 6;
const FIRST_PORT: usize = 7;
const PAGE: usize = 4096;
/// Links are signed 16-bit indices.
const MAX_OPERATIONS: usize = i16::MAX as usize;
/// NVIDIA's runtime maps each block by a size that is a signed 32-bit number.
const MAX_BYTES: usize = (1 << 31) - PAGE;
/// Half the address list is kept for BDMA, and a little more.
const MAX_PORTS: usize = 2000;

fn check_limit(what: &str, count: usize, limit: usize) -> Result<()> {
    match count <= limit {
        true => Ok(()),
        false => {
            Err(Error::input("nvdla.size", format!("the network needs {count} {what}, and a loadable holds {limit}"))
                .help("use a smaller batch or input, or put some layers on a fallback device"))
        }
    }
}

pub(crate) fn write(Lowered { mut program, inputs, outputs, notices }: Lowered) -> Result<Compiled> {
    let constants = std::mem::take(&mut program.constants);
    let count = program.jobs.iter().map(|job| job.images * if let Work::Conv { .. } = job.work { 2 } else { 1 });
    check_limit("operations", count.sum(), MAX_OPERATIONS)?;
    check_limit("inputs and outputs", inputs.len() + outputs.len(), MAX_PORTS)?;
    let schedule = Schedule::new(&program);
    let port_bytes = |port: &Port| port.cube.bytes() * port.images;
    let sizes = inputs.iter().chain(&outputs).map(port_bytes).chain([schedule.arena.end()]);
    check_limit("bytes in one block of memory", sizes.max().unwrap_or(0), MAX_BYTES)?;

    let first_extra = FIRST_PORT + inputs.len() + outputs.len();
    let mut describer = Describer { program: &program, first_extra, extra: Vec::new() };
    let (mut works, mut operations) = (Vec::new(), Vec::new());
    for instance in &schedule.instances {
        works.extend(describer.describe(instance));
        operations.resize(works.len(), instance.job.layers.clone());
    }
    let head =
        |engine| schedule.nodes.iter().find(|node| node.op_type == engine).map_or(file::NO_INDEX, |node| node.index);
    let network = Network {
        dependency_graph_index: 1,
        operation_desc_index: 2,
        surface_desc_index: 3,
        lut_data_index: 4,
        op_head: Engine::ALL.map(head),
        num_operations: works.len() as u16,
        num_luts: program.tables.len() as u16,
        num_addresses: (first_extra + describer.extra.len()) as u16,
        ..Network::default()
    };
    let listed = schedule.nodes.iter().zip(works).map(|(&node, work)| Operation { node, work }).collect();
    let lists = DlaTask { network, operations: listed, luts: program.tables.clone(), ..DlaTask::default() }.encode()?;

    // The firmware counts down in the dependency graph, and NVIDIA's runtime knows by this name to load it again.
    let blobs = [
        Blob::descriptors("task-0-addr0", sub_interface::NETWORK, lists.network),
        Blob::descriptors("task-0-dep_graph", sub_interface::DEPENDENCY_GRAPH, lists.dependency_graph),
        Blob::descriptors("task-0-op_list", sub_interface::OPERATIONS, lists.operations),
        Blob::descriptors("task-0-surf_list", sub_interface::SURFACES, lists.surfaces),
        Blob::descriptors("task-0-lut_list", sub_interface::LUTS, lists.luts),
        Blob::new("constants", constants),
    ];
    let mut loadable = Loadable { version: Version::LOADABLE, ..Loadable::default() };
    for blob in blobs {
        let memory = add_memory(&mut loadable, blob.data.len().max(1).next_multiple_of(PAGE));
        if !blob.data.is_empty() {
            (memory.contents, memory.offsets) = (vec![blob.name.clone()], vec![0]);
            memory.flags |= memory_flags::FILL;
            loadable.blobs.push(blob);
        }
    }
    add_memory(&mut loadable, schedule.arena.end().max(1).next_multiple_of(PAGE));
    for (ports, flag) in [(&inputs, memory_flags::INPUT), (&outputs, memory_flags::OUTPUT)] {
        for (bind_id, port) in ports.iter().enumerate() {
            let id = loadable.tensors.len() as u16;
            let memory = add_memory(&mut loadable, port_bytes(port));
            (memory.flags, memory.bind_id, memory.tensor_desc_id) = (memory.flags | flag, bind_id as u16, id);
            let tensor =
                TensorDesc { id, mem_id: memory.id, size: memory.size, ..describe_port(program.hardware, port) };
            loadable.tensors.push(tensor);
        }
    }
    for (memory, offset, size) in describer.extra {
        let id = loadable.addresses.len() as u16;
        loadable.addresses.push(Address { id, mem_id: memory as u16, offset: offset as u64, size: size as u64 });
    }
    let addresses = loadable.addresses.iter().map(|address| address.id).collect();
    loadable.tasks.push(Task { interface: Interface::Dla, instance: -1, addresses, ..Task::default() });
    loadable.submits.push(Submit { id: 0, task_ids: vec![0] });
    let bindings =
        |ports: &[Port]| ports.iter().map(|port| Binding { value: port.value, step: port.cube.step }).collect();
    Ok(Compiled {
        loadable: loadable.write()?,
        inputs: bindings(&inputs),
        outputs: bindings(&outputs),
        operations,
        notices,
    })
}

fn add_memory(loadable: &mut Loadable, size: usize) -> &mut Memory {
    let (id, size) = (loadable.memory.len() as u16, size as u64);
    loadable.addresses.push(Address { id, mem_id: id, offset: 0, size });
    loadable.memory.push(Memory {
        id,
        flags: memory_flags::ALLOCATE,
        size,
        alignment: PAGE as u32,
        ..Memory::default()
    });
    &mut loadable.memory[usize::from(id)]
}

fn describe_port(hardware: Hardware, Port { name, images, cube, .. }: &Port) -> TensorDesc {
    TensorDesc {
        name: name.clone(),
        data_format: data_format::NCXHWX,
        data_type: hardware.precision.into(),
        data_category: data_category::FEATURE,
        pixel_format: if cube.atom == 8 { pixel_format::FEATURE_X8 } else { pixel_format::FEATURE },
        n: *images as i32,
        c: cube.channels as i32,
        h: cube.height as i32,
        w: cube.width as i32,
        stride_0: hardware.precision.bytes() as u32,
        stride_1: cube.line as u32,
        stride_2: cube.surface as u32,
        stride_3: cube.bytes() as u32,
        ..TensorDesc::default()
    }
}

struct Describer<'a> {
    program: &'a Program,
    first_extra: usize,
    /// The memory entry, offset and size of each address that BDMA needs.
    extra: Vec<(usize, usize, usize)>,
}

impl Describer<'_> {
    fn describe(&mut self, instance: &Instance) -> Vec<file::Work> {
        let program = self.program;
        let place = |cube: &Cube| place(program, instance, cube);
        let ends = |source, result| Surfaces { src: place(source), dst: place(result) };
        let sdp_from = |src: file::Cube, sdp: &Sdp| {
            let [x1, x2] = sdp.operands.map(|operand| operand.as_ref().map(place).unwrap_or_default());
            file::Work::Sdp(sdp.op, SdpSurfaces { src, x1, x2, dst: place(&sdp.result), ..SdpSurfaces::default() })
        };
        match &instance.job.work {
            Work::Conv { op, weights, source, sdp } => {
                let sums = shape(&sdp.result.packed(sdp.result.extents()));
                let dst = file::Cube { place: file::Place::Direct, ..sums };
                let weight = file::Cube {
                    address: CONSTANTS as i16,
                    offset: weights.start as u32,
                    size: weights.len() as u32,
                    width: op.kernel_width_csc,
                    height: op.kernel_height_csc,
                    channel: op.kernel_channel_csc,
                    ..file::Cube::default()
                };
                let surfaces = ConvSurfaces { weight, src: place(source), dst, ..ConvSurfaces::default() };
                vec![file::Work::Conv(*op, surfaces), sdp_from(dst, sdp)]
            }
            Work::Sdp { source, sdp } => vec![sdp_from(place(source), sdp)],
            Work::Pool { op, source, result } => vec![file::Work::Pdp(*op, ends(source, result))],
            Work::Lookup { op, source, result } => vec![file::Work::Cdp(*op, ends(source, result))],
            Work::Contract { stride, source, result } => {
                let ([stride_y, stride_x], precision) = (stride.map(|own| own as u8), program.hardware.precision);
                let op = RubikOp { mode: RubikMode::Contract, precision, stride_x, stride_y };
                vec![file::Work::Rubik(op, ends(source, result))]
            }
            Work::Copy { source, result } => {
                let transfer = Transfer {
                    source_address: self.address(place(source)),
                    destination_address: self.address(place(result)),
                    line_size: (source.width * source.atom) as u32,
                    line_repeat: source.height as u32,
                    source_line: source.line as u32,
                    destination_line: result.line as u32,
                    surface_repeat: source.surfaces() as u32,
                    source_surface: source.surface as u32,
                    destination_surface: result.surface as u32,
                };
                let surfaces = BdmaSurfaces { transfers: vec![transfer], ..BdmaSurfaces::default() };
                vec![file::Work::Bdma(BdmaOp { num_transfers: 1 }, surfaces)]
            }
        }
    }

    fn address(&mut self, cube: file::Cube) -> i16 {
        self.extra.push((cube.address as usize, cube.offset as usize, cube.size as usize));
        (self.first_extra + self.extra.len() - 1) as i16
    }
}

fn shape(cube: &Cube) -> file::Cube {
    // A single pixel is stated as packed, even where its strides are never used.
    let is_one_pixel = (cube.height, cube.width) == (1, 1) && !cube.is_scattered_pixel();
    let cube = if is_one_pixel { cube.packed(cube.extents()) } else { *cube };
    file::Cube {
        size: cube.bytes() as u32,
        width: cube.width as u16,
        height: cube.height as u16,
        channel: cube.channels as u16,
        line_stride: cube.line as u32,
        surf_stride: cube.surface as u32,
        ..file::Cube::default()
    }
}

fn place(program: &Program, instance: &Instance, cube: &Cube) -> file::Cube {
    let buffer = program.buffers[cube.buffer];
    let (address, start) = match buffer.place {
        Place::Constants(start) => (CONSTANTS, start + instance.image * buffer.bytes),
        Place::Port(port) => (FIRST_PORT + port, instance.image * buffer.bytes),
        Place::Scratch => (SCRATCH, instance.scratch.iter().find(|own| own.0 == cube.buffer).map_or(0, |own| own.1)),
    };
    file::Cube { address: address as i16, offset: (start + cube.offset) as u32, ..shape(cube) }
}
