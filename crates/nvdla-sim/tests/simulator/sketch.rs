//! Small loadables, written by hand with none of the compiler's code.

use tenon_loadable::*;
use tenon_nvdla_sim::{Settings, Simulator};

/// The descriptors take the first addresses.
const DESCRIPTORS: usize = 5;

#[derive(Clone)]
pub struct Sketch {
    pub config: Config,
    pub precision: Precision,
    pub task: DlaTask,
    /// Each is a memory entry, at the address of the same number.
    pub buffers: Vec<Buffer>,
    pub input: Cube,
    pub output: Cube,
}

#[derive(Clone, Default)]
pub struct Buffer {
    pub size: usize,
    pub contents: Vec<u8>,
}

/// A square kernel.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub side: usize,
    pub stride: usize,
    pub dilation: usize,
    pub pad: usize,
}

impl Window {
    pub fn same(side: usize) -> Self {
        Self { side, stride: 1, dilation: 1, pad: side / 2 }
    }

    pub fn outputs(self, inputs: u16) -> usize {
        (usize::from(inputs) + 2 * self.pad - (self.side - 1) * self.dilation - 1) / self.stride + 1
    }
}

pub fn shape(cube: &Cube) -> [usize; 3] {
    [cube.channel, cube.height, cube.width].map(usize::from)
}

pub fn direct(cube: Cube) -> Cube {
    Cube { place: Place::Direct, address: NO_INDEX, ..cube }
}

impl Sketch {
    pub fn new(config: Config, precision: Precision, input: [usize; 3]) -> Self {
        let buffers = vec![Buffer::default(); DESCRIPTORS];
        let none = Cube::default();
        let mut sketch = Self { config, precision, task: DlaTask::default(), buffers, input: none, output: none };
        sketch.input = sketch.cube(input);
        sketch
    }

    fn layout(&self, [channels, height, width]: [usize; 3]) -> Cube {
        let line = width * self.config.atom_bytes();
        Cube {
            size: (channels.div_ceil(self.config.atom_channels(self.precision)) * height * line) as u32,
            width: width as u16,
            height: height as u16,
            channel: channels as u16,
            line_stride: line as u32,
            surf_stride: (height * line) as u32,
            ..Cube::default()
        }
    }

    /// In a buffer of its own. The newest is the output.
    pub fn cube(&mut self, shape: [usize; 3]) -> Cube {
        self.output = Cube { address: self.buffers.len() as i16, ..self.layout(shape) };
        self.buffers.push(Buffer { size: self.output.size as usize, contents: Vec::new() });
        self.output
    }

    pub fn constant(&mut self, mut contents: Vec<u8>) -> Cube {
        contents.resize(contents.len().next_multiple_of(self.config.entry_bytes()), 0);
        let cube = Cube { address: self.buffers.len() as i16, size: contents.len() as u32, ..Cube::default() };
        self.buffers.push(Buffer { size: contents.len(), contents });
        cube
    }

    pub fn push(&mut self, work: Work) {
        self.task.operations.push(Operation { node: Node { op_type: work.engine(), ..Node::default() }, work });
    }

    /// `weight` takes the kernel, channel, row and column. Returns the link to SDP.
    pub fn conv(
        &mut self,
        src: Cube,
        kernels: usize,
        window: Window,
        mut weight: impl FnMut([usize; 4]) -> i16,
    ) -> Cube {
        let (config, precision, [channels, height, width]) = (self.config, self.precision, shape(&src));
        let (group, block) = (config.atomic_kernels(precision), config.atomic_channels());
        let mut bytes = Vec::new();
        for first_kernel in (0..kernels).step_by(group) {
            for first_channel in (0..channels).step_by(block) {
                for tap in 0..window.side * window.side {
                    for kernel in first_kernel..kernels.min(first_kernel + group) {
                        for channel in first_channel..channels.min(first_channel + block) {
                            let weight = weight([kernel, channel, tap / window.side, tap % window.side]);
                            bytes.extend(&weight.to_le_bytes()[..precision.bytes()]);
                        }
                    }
                }
            }
        }
        let (atoms, per_entry) =
            (channels.div_ceil(config.atom_channels(precision)), config.entry_bytes() / config.atom_bytes());
        let rest = if atoms % per_entry == 3 { width } else { (atoms % per_entry * width).div_ceil(per_entry) };
        let entries = atoms / per_entry * width + rest;
        let data_bank = (entries * height).div_ceil(config.entries_per_bank());
        let dst = direct(self.layout([kernels, window.outputs(src.height), window.outputs(src.width)]));
        let [side, stride, dilation, pad] =
            [window.side, window.stride, window.dilation, window.pad].map(|value| value as u8);
        let op = ConvOp {
            entry_per_slice: entries as u16,
            data_bank: data_bank as u8,
            weight_bank: config.banks().saturating_sub(data_bank) as u8,
            release: src.height,
            input_width_csc: src.width,
            input_height_csc: src.height,
            input_channel_csc: src.channel,
            kernel_width_csc: side.into(),
            kernel_height_csc: side.into(),
            kernel_channel_csc: src.channel,
            input_width_cmac: dst.width,
            input_height_cmac: dst.height,
            bytes_per_kernel: (bytes.len() / kernels) as u32,
            conv_stride_x: stride,
            conv_stride_y: stride,
            pad_x_left: pad,
            pad_x_right: pad,
            pad_y_top: pad,
            pad_y_bottom: pad,
            dilation_x: dilation,
            dilation_y: dilation,
            in_precision: precision,
            out_precision: precision,
            ..ConvOp::default()
        };
        let weight = self.constant(bytes);
        self.push(Work::Conv(op, ConvSurfaces { weight, src, dst, ..ConvSurfaces::default() }));
        dst
    }

    /// Passes values through, until it is edited.
    pub fn sdp(&mut self, src: Cube, dst: Cube) {
        let op = SdpOp { src_precision: self.precision, dst_precision: self.precision, ..SdpOp::default() };
        self.push(Work::Sdp(op, SdpSurfaces { src, dst, ..SdpSurfaces::default() }));
    }

    pub fn sdp_to_new(&mut self, src: Cube) -> Cube {
        let dst = self.cube(shape(&src));
        self.sdp(src, dst);
        dst
    }

    pub fn pool(&mut self, src: Cube, pool_mode: PoolMode, window: Window) -> Cube {
        let dst = self.cube([src.channel.into(), window.outputs(src.height), window.outputs(src.width)]);
        let [less_one, stride, pad] = [window.side - 1, window.stride, window.pad].map(|value| value as u8);
        let op = PdpOp {
            pool_mode,
            pool_width: less_one,
            pool_height: less_one,
            stride_x: stride,
            stride_y: stride,
            pad_left: pad,
            pad_right: pad,
            pad_top: pad,
            pad_bottom: pad,
            precision: self.precision,
            ..PdpOp::default()
        };
        self.push(Work::Pdp(op, Surfaces { src, dst }));
        dst
    }

    pub fn conv_at(&mut self, index: usize) -> (&mut ConvOp, &mut ConvSurfaces) {
        let Work::Conv(op, surfaces) = &mut self.task.operations[index].work else { panic!("not a convolution") };
        (op, surfaces)
    }

    pub fn sdp_at(&mut self, index: usize) -> (&mut SdpOp, &mut SdpSurfaces) {
        let Work::Sdp(op, surfaces) = &mut self.task.operations[index].work else { panic!("not an SDP operation") };
        (op, surfaces)
    }

    pub fn pdp_at(&mut self, index: usize) -> (&mut PdpOp, &mut Surfaces) {
        let Work::Pdp(op, surfaces) = &mut self.task.operations[index].work else { panic!("not a pooling") };
        (op, surfaces)
    }

    pub fn node(&mut self, index: usize) -> &mut Node {
        &mut self.task.operations[index].node
    }

    /// Sets, or with `Event::None` removes, the link from one operation to another's engine, and keeps the counts right.
    pub fn link(&mut self, from: usize, to: usize, event: Event) {
        let engine = self.node(to).op_type as usize;
        let link = if event == Event::None { Link::NONE } else { Link { index: to as i16, event } };
        if let Some(old) = std::mem::replace(&mut self.node(from).consumers[engine], link).target() {
            self.node(old).dependency_count -= 1;
        }
        self.node(to).dependency_count += u8::from(event != Event::None);
    }

    /// Makes each chain of directly linked operations wait until the one before it has completed.
    pub fn serialise(&mut self) {
        let (mut latest, mut finished) = ([None; 6], None);
        for index in 0..self.task.operations.len() {
            let work = &self.task.operations[index].work;
            let engine = work.engine() as usize;
            let [receives, sends] =
                work.ends().map_or([false; 2], |(src, dst)| [src, dst].map(|cube| cube.place == Place::Direct));
            match latest[engine].replace(index) {
                Some(before) => self.link(before, index, Event::Completed),
                None => self.task.network.op_head[engine] = index as i16,
            }
            finished.into_iter().for_each(|before| self.link(before, index, Event::Completed));
            if receives {
                self.link(index - 1, index, Event::Programmed);
                self.node(index).fused_parent = Link { index: index as i16 - 1, event: Event::Enabled };
                self.node(index - 1).dependency_count += 1;
            }
            finished = if sends { finished } else { Some(index) };
        }
    }

    pub fn loadable(&self) -> Loadable {
        let mut task = self.task.clone();
        task.network = Network {
            dependency_graph_index: 1,
            operation_desc_index: 2,
            surface_desc_index: 3,
            lut_data_index: 4,
            num_operations: task.operations.len() as u16,
            num_luts: task.luts.len() as u16,
            ..task.network
        };
        let DlaBlobs { network, dependency_graph, operations, surfaces, luts } = task.encode().unwrap();
        self.holding(Interface::Dla, [network, dependency_graph, operations, surfaces, luts])
    }

    pub fn holding(&self, interface: Interface, descriptors: [Vec<u8>; DESCRIPTORS]) -> Loadable {
        let mut buffers = self.buffers.clone();
        buffers.splice(..DESCRIPTORS, descriptors.map(|contents| Buffer { size: contents.len(), contents }));
        let addresses = (0..buffers.len() as u16).collect();
        let mut loadable = Loadable {
            version: Version::LOADABLE,
            tasks: vec![Task { interface, instance: -1, addresses, ..Task::default() }],
            submits: vec![Submit { id: 0, task_ids: vec![0] }],
            ..Loadable::default()
        };
        for (id, Buffer { size, contents }) in (0..).zip(buffers) {
            let (name, size) = (if id == 1 { "dep_graph".into() } else { format!("blob-{id}") }, size as u64);
            let flags = memory_flags::ALLOCATE | memory_flags::FILL;
            loadable.memory.push(Memory {
                id,
                flags,
                size,
                contents: vec![name.clone()],
                offsets: vec![0],
                ..Memory::default()
            });
            loadable.addresses.push(Address { id, mem_id: id, offset: 0, size });
            loadable.blobs.push(Blob::descriptors(name, sub_interface::NONE, contents));
        }
        for (id, (flag, cube)) in (0..).zip([(memory_flags::INPUT, self.input), (memory_flags::OUTPUT, self.output)]) {
            let memory = &mut loadable.memory[cube.address as usize];
            (memory.flags, memory.tensor_desc_id) = (memory.flags | flag, id);
            loadable.tensors.push(TensorDesc {
                id,
                mem_id: memory.id,
                size: memory.size,
                data_type: self.precision.into(),
                pixel_format: pixel_format::FEATURE,
                n: 1,
                c: cube.channel.into(),
                h: cube.height.into(),
                w: cube.width.into(),
                stride_1: cube.line_stride,
                stride_2: cube.surf_stride,
                ..TensorDesc::default()
            });
        }
        loadable
    }

    pub fn simulator(&self) -> tenon_ir::Result<Simulator> {
        Simulator::new(&self.loadable().write().unwrap(), self.config)
    }

    pub fn run(&self, input: &[i16], settings: Settings) -> Vec<i16> {
        run(&self.simulator().unwrap(), input, settings)
    }
}

/// Elements, or their bits, in C, H, W order. There must be no complaint.
pub fn run(simulator: &Simulator, input: &[i16], settings: Settings) -> Vec<i16> {
    let (mut machine, from, to) = (simulator.machine(settings), &simulator.inputs()[0], &simulator.outputs()[0]);
    let input: Vec<_> =
        input.iter().flat_map(|word| word.to_le_bytes().into_iter().take(from.element.bytes())).collect();
    from.pack(&input, machine.input_mut(0));
    machine.run().unwrap_or_else(|error| panic!("{error}"));
    let mut output = vec![0; to.plain_size()];
    to.unpack(machine.output(0), &mut output);
    let word =
        |bytes: &[u8]| if let [low, high] = *bytes { i16::from_le_bytes([low, high]) } else { (bytes[0] as i8).into() };
    output.chunks(to.element.bytes()).map(word).collect()
}
