//! What a loadable holds, as the file states it. Nothing here depends on a configuration.

use serde::Serialize;
use tenon_ir::{DType, Error, Result, TensorType, count};
use tenon_loadable::{
    Activation, ConvMode, CpuBuffer, CpuFunction, CpuOperation, CpuTask, Cube, DataType, DlaTask, Interface, Layout,
    Loadable, Memory, Place, Precision, SdpOp, Stage, Task, TensorDesc, Work, memory_flags, pixel_format,
};

use crate::Port;

/// A submit list may repeat tasks, so the file's size does not bound this.
const MOST_OPERATIONS: usize = 1 << 20;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listing {
    /// Whether the descriptors have their layout from before April 2019, which NVIDIA's last firmware cannot run.
    pub has_old_layout: bool,
    /// In bind order.
    pub inputs: Vec<Binding>,
    pub outputs: Vec<Binding>,
    /// Task by task, in running order.
    pub operations: Vec<Operation>,
    #[doc(hidden)]
    pub memory: Vec<MemoryEntry>,
}

/// An input or output buffer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Binding {
    /// The shape is N, C, H, W. A name that is missing or repeated becomes `output1` or `name_1`.
    pub port: Port,
    /// `FEATURE`, `FEATURE_X8` for 8-byte atoms, or a pixel format such as `A8B8G8R8`.
    pub format: &'static str,
    /// Of the whole buffer, with its padding.
    pub bytes: u64,
    /// In bytes, like the next two.
    pub line_stride: u32,
    /// From one atom's channels to the next.
    pub surface_stride: u32,
    pub batch_stride: u32,
    /// A position in [`Listing::memory`].
    #[doc(hidden)]
    pub memory: usize,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Operation {
    pub task: u16,
    /// Within its task.
    pub index: usize,
    /// `CONV`, `SDP`, `PDP`, `CDP`, `RUBIK`, `BDMA` or `CPU`.
    pub engine: &'static str,
    /// In which it computes. BDMA and the CPU's operations have none.
    pub dtype: Option<DType>,
    /// Its settings, for people to read.
    pub summary: String,
    /// C, H, W. BDMA has no shapes.
    pub input: Option<[u16; 3]>,
    pub output: Option<[u16; 3]>,
    /// Positions in [`Listing::memory`]. What passes directly between engines is in none.
    #[doc(hidden)]
    pub reads: Vec<usize>,
    #[doc(hidden)]
    pub writes: Vec<usize>,
    /// For a convolution.
    #[doc(hidden)]
    pub banks: Option<Banks>,
}

/// How a convolution divides its buffer.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Banks {
    pub data: u8,
    pub weights: u8,
    pub entries_per_row: u16,
}

/// One allocation.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct MemoryEntry {
    /// `dram` or `sram`.
    pub domain: &'static str,
    pub bytes: u64,
    /// `input`, `output`, `descriptors`, `constants` or `scratch`.
    pub role: &'static str,
    /// The names of the blobs that fill it.
    pub contents: Vec<String>,
}

impl Listing {
    pub(super) fn of(file: &Loadable) -> Result<Self> {
        let mut listing = Self {
            has_old_layout: false,
            inputs: bindings(file, memory_flags::INPUT, "input")?,
            outputs: bindings(file, memory_flags::OUTPUT, "output")?,
            operations: Vec::new(),
            memory: file.memory.iter().map(|memory| memory_entry(file, memory)).collect(),
        };
        for task in file.schedule()? {
            let layout = if task.interface == Interface::Cpu {
                let CpuTask { operations, layout, .. } = CpuTask::decode(file, task)?;
                listing.operations.extend(operations.iter().enumerate().map(|(i, op)| on_cpu(file, task, i, op)));
                layout
            } else {
                let DlaTask { operations, layout, .. } = DlaTask::decode(file, task)?;
                listing.operations.extend(operations.iter().enumerate().map(|(i, op)| on_dla(file, task, i, &op.work)));
                layout
            };
            listing.has_old_layout |= layout == Layout::Old;
            if listing.operations.len() > MOST_OPERATIONS {
                return Err(Error::input("nvdla.bounds", format!("the tasks have over {MOST_OPERATIONS} operations")));
            }
        }
        Ok(listing)
    }
}

fn bindings(file: &Loadable, flag: u16, role: &str) -> Result<Vec<Binding>> {
    let mut bound: Vec<_> = file.memory.iter().enumerate().filter(|(_, memory)| memory.flags & flag != 0).collect();
    bound.sort_by_key(|(_, memory)| memory.bind_id);
    let mut bindings: Vec<Binding> = Vec::new();
    for (index, (memory, Memory { tensor_desc_id, .. })) in bound.into_iter().enumerate() {
        // Reading the file has checked that it exists.
        let tensor @ TensorDesc { n, c, h, w, .. } = &file.tensors[usize::from(*tensor_desc_id)];
        let mut name = tensor.name.clone();
        if name.is_empty() {
            name = format!("{role}{index}");
        }
        while bindings.iter().any(|earlier| earlier.port.name == name) {
            name = format!("{name}_{index}");
        }
        let refuse = |cause: String| Error::input("loadable.damaged", format!("the {role} `{name}` {cause}"));
        let dtype = match tensor.data_type {
            DataType::F32 => DType::F32,
            DataType::F16 => DType::F16,
            DataType::I16 => DType::I16,
            DataType::I8 => DType::I8,
            DataType::Unknown => return Err(refuse("has no element type".into())),
        };
        let shape: Option<Vec<_>> = [n, c, h, w].into_iter().map(|&extent| usize::try_from(extent).ok()).collect();
        let shape = shape.ok_or_else(|| refuse(format!("has the shape {n}x{c}x{h}x{w}")))?;
        bindings.push(Binding {
            port: Port::new(&name, &TensorType::new(dtype, shape)),
            format: pixel_format::name(tensor.pixel_format).unwrap_or("unknown"),
            bytes: tensor.size,
            line_stride: tensor.stride_1,
            surface_stride: tensor.stride_2,
            batch_stride: tensor.stride_3,
            memory,
        });
    }
    Ok(bindings)
}

fn memory_entry(file: &Loadable, memory: &Memory) -> MemoryEntry {
    let blobs: Vec<_> = file.contents(memory).map(|(_, blob)| blob).collect();
    let role = match blobs.first() {
        _ if memory.flags & memory_flags::INPUT != 0 => "input",
        _ if memory.flags & memory_flags::OUTPUT != 0 => "output",
        Some(blob) if blob.interface != Interface::None => "descriptors",
        Some(_) => "constants",
        None => "scratch",
    };
    let contents = blobs.iter().map(|blob| blob.name.clone()).collect();
    MemoryEntry { domain: memory.domain.name(), bytes: memory.size, role, contents }
}

/// The memory entries behind a task's addresses, each once. An address that leads nowhere is for the checks to report.
fn entries(file: &Loadable, task: &Task, addresses: impl IntoIterator<Item = i16>) -> Vec<usize> {
    let mut entries = Vec::new();
    for (address, _) in addresses.into_iter().filter_map(|index| file.resolve(task, index).ok()) {
        if !entries.contains(&address.mem_id.into()) {
            entries.push(address.mem_id.into());
        }
    }
    entries
}

fn on_cpu(file: &Loadable, task: &Task, index: usize, operation: &CpuOperation) -> Operation {
    let CpuOperation { function, src, dst, .. } = operation;
    let shape = |buffer: &CpuBuffer| Some([buffer.channel, buffer.height, buffer.width]);
    let summary = match function {
        CpuFunction::Power { power, scale, shift } => format!("({shift} + {scale} x) ^ {power}"),
        CpuFunction::Softmax { .. } => "softmax".into(),
    };
    let [reads, writes] = [src, dst].map(|buffer| entries(file, task, [buffer.address]));
    Operation {
        task: task.id,
        index,
        engine: "CPU",
        dtype: None,
        summary,
        input: shape(src),
        output: shape(dst),
        reads,
        writes,
        banks: None,
    }
}

fn on_dla(file: &Loadable, task: &Task, index: usize, work: &Work) -> Operation {
    let in_memory = |cubes: &[&Cube]| {
        entries(file, task, cubes.iter().filter(|cube| cube.place != Place::Direct).map(|cube| cube.address))
    };
    let (reads, writes) = match work {
        Work::Bdma(_, surfaces) => (
            entries(file, task, surfaces.transfers.iter().map(|transfer| transfer.source_address)),
            entries(file, task, surfaces.transfers.iter().map(|transfer| transfer.destination_address)),
        ),
        Work::Conv(_, surfaces) => (in_memory(&[&surfaces.src, &surfaces.weight]), Vec::new()),
        Work::Sdp(op, surfaces) => {
            let stages = [(&op.x1, &surfaces.x1), (&op.x2, &surfaces.x2), (&op.y, &surfaces.y)];
            let operands = stages.into_iter().filter(|(stage, _)| stage.reads_memory()).map(|(_, cube)| cube);
            (in_memory(&Vec::from_iter([&surfaces.src].into_iter().chain(operands))), in_memory(&[&surfaces.dst]))
        }
        Work::Pdp(_, ends) | Work::Cdp(_, ends) | Work::Rubik(_, ends) => {
            (in_memory(&[&ends.src]), in_memory(&[&ends.dst]))
        }
    };
    let banks = match work {
        Work::Conv(op, _) => {
            Some(Banks { data: op.data_bank, weights: op.weight_bank, entries_per_row: op.entry_per_slice })
        }
        _ => None,
    };
    let shape = |cube: &Cube| [cube.channel, cube.height, cube.width];
    let (input, output) = work.ends().map(|(src, dst)| (shape(src), shape(dst))).unzip();
    Operation {
        task: task.id,
        index,
        engine: work.engine().name(),
        dtype: dtype(work),
        summary: summary(work),
        input,
        output,
        reads,
        writes,
        banks,
    }
}

fn dtype(work: &Work) -> Option<DType> {
    let precision = match work {
        Work::Bdma(..) => return None,
        Work::Conv(op, _) => op.out_precision,
        Work::Sdp(op, _) => op.src_precision,
        Work::Pdp(op, _) => op.precision,
        Work::Cdp(op, _) => op.in_precision,
        Work::Rubik(op, _) => op.precision,
    };
    Some(match precision {
        Precision::Int8 => DType::I8,
        Precision::Int16 => DType::I16,
        Precision::Fp16 => DType::F16,
    })
}

/// Pairs are height by width, and settings that change nothing are left out.
fn summary(work: &Work) -> String {
    let pair = |name: &str, y: u8, x: u8| ((y, x) != (1, 1)).then(|| format!("{name} {y}x{x}"));
    let pads = |pads: [u8; 4]| (pads != [0; 4]).then(|| format!("pads {}", pads.map(|pad| pad.to_string()).join("/")));
    let flag = |is_set: bool, text: &str| is_set.then(|| text.to_owned());
    let parts = match work {
        Work::Conv(op, _) => vec![
            Some(format!("{} kernel {}x{}", op.out_precision, op.kernel_height_csc, op.kernel_width_csc)),
            pair("stride", op.conv_stride_y, op.conv_stride_x),
            pair("dilation", op.dilation_y, op.dilation_x),
            pads([op.pad_y_top, op.pad_x_left, op.pad_y_bottom, op.pad_x_right]),
            pixel_format::name(op.data_format).filter(|_| op.data_format != pixel_format::FEATURE).map(String::from),
            flag(op.conv_mode == ConvMode::Winograd, "Winograd"),
            flag(op.compressed_weights, "compressed"),
            flag(op.weight_reuse, "reuses weights"),
            flag(op.data_reuse, "reuses data"),
            (op.batch > 1).then(|| format!("batch {}", op.batch)),
        ],
        Work::Sdp(SdpOp { src_precision, dst_precision, x1, x2, y, .. }, _) => vec![
            Some(match src_precision == dst_precision {
                true => src_precision.to_string(),
                false => format!("{src_precision} to {dst_precision}"),
            }),
            stage("X1", x1),
            stage("X2", x2),
            stage("Y", y),
        ],
        Work::Pdp(op, _) => {
            let [height, width] = [op.pool_height, op.pool_width].map(|side| u16::from(side) + 1);
            vec![
                Some(format!("{} {} {height}x{width}", op.precision, op.pool_mode)),
                pair("stride", op.stride_y, op.stride_x),
                pads([op.pad_top, op.pad_left, op.pad_bottom, op.pad_right]),
                (op.split_num > 1).then(|| format!("{} strips", op.split_num)),
            ]
        }
        Work::Cdp(op, _) if op.bypass_sqsum => vec![Some(format!("{} table", op.in_precision))],
        Work::Cdp(op, _) => vec![Some(format!("{} over {} channels", op.in_precision, op.local_size))],
        Work::Rubik(op, _) => {
            vec![Some(format!("{} {}", op.precision, op.mode)), pair("stride", op.stride_y.max(1), op.stride_x.max(1))]
        }
        Work::Bdma(_, surfaces) => vec![Some(count(surfaces.transfers.len(), "transfer"))],
    };
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

fn stage(name: &str, stage: &Stage) -> Option<String> {
    let (alu, multiplier) = (stage.kind.uses_alu(), stage.kind.uses_multiplier());
    let mut steps = [alu.then_some(stage.alu_type.name()), multiplier.then_some("multiply")];
    if name == "Y" {
        steps.reverse();
    }
    let mode = (alu || multiplier).then_some(stage.mode.name());
    let activation = (stage.act != Activation::None).then_some(stage.act.name());
    let words: Vec<_> = [Some(name)].into_iter().chain(steps).chain([mode, activation]).flatten().collect();
    (stage.enable && words.len() > 1).then(|| words.join(" "))
}
