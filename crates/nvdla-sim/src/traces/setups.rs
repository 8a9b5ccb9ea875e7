//! From registers to the units' settings. The traces are all of integers, with feature input.

use std::sync::Arc;

use tenon_loadable::{Config, Precision};

use super::address;
use super::registers::Registers;
use crate::memory::{Cube, Element, Size};
use crate::units::Job;
use crate::units::cdp::Cdp;
use crate::units::conv::{Conv, Input, Kernels, Source};
use crate::units::integer::{Converter, sign_extend};
use crate::units::lut::{Lut, Owner, Priorities, Slope, Spacing, Table};
use crate::units::pdp::{Method, Pdp, Strip};
use crate::units::sdp::{Alu, Operand, Sdp, Stage, Stream};

/// One unit's registers.
#[derive(Clone, Copy)]
struct Unit<'a> {
    registers: &'a Registers,
    config: Config,
    name: &'a str,
}

impl<'a> Unit<'a> {
    fn other(self, name: &'a str) -> Self {
        Self { name, ..self }
    }

    fn get(self, field: &str) -> usize {
        self.registers.get(self.name, field)
    }

    fn is(self, field: &str) -> bool {
        self.get(field) != 0
    }

    fn count(self, field: &str) -> usize {
        self.get(field) + 1
    }

    fn signed(self, field: &str) -> i64 {
        self.registers.signed(self.name, field)
    }

    fn bytes(self, field: &str) -> usize {
        self.registers.bytes(self.name, field)
    }

    fn element(self, field: &str) -> Element {
        [Element::I8, Element::I16][self.get(field)]
    }

    fn size(self, prefix: &str) -> Size {
        let [width, height, channels] =
            ["WIDTH", "HEIGHT", "CHANNEL"].map(|side| self.count(&format!("{prefix}{side}")));
        Size { width, height, channels }
    }

    fn cube_in(self, [at, line, surface]: [&str; 3], size: Size, element: Element) -> Cube {
        Cube {
            at: address(self.bytes(at) as u64),
            size,
            line_stride: self.bytes(line),
            surface_stride: self.bytes(surface),
            atom_channels: self.config.atom_bytes() / element.bytes(),
            channel_bytes: element.bytes(),
        }
    }

    fn cube(self, prefix: &str, size: Size, element: Element) -> Cube {
        let fields = ["BASE_ADDR_LOW", "LINE_STRIDE", "SURFACE_STRIDE"].map(|field| format!("{prefix}_{field}"));
        self.cube_in(fields.each_ref().map(String::as_str), size, element)
    }

    fn converter(self, prefix: &str, shift: &str) -> Converter {
        Converter {
            offset: self.signed(&format!("{prefix}_OFFSET")) as i32,
            scale: self.signed(&format!("{prefix}_SCALE")) as i16,
            shift: self.get(&format!("{prefix}_{shift}")) as u32,
        }
    }
}

pub fn job(registers: &Registers, config: Config) -> Option<Job> {
    let enabled = |name| Some(Unit { registers, config, name }).filter(|unit| unit.is("OP_EN"));
    let pdp = enabled("PDP").map(pdp);
    match enabled("SDP") {
        Some(unit) => Some(Job::Sdp { conv: enabled("CDMA").map(conv), sdp: sdp(unit), pdp }),
        None => pdp.map(Job::Pdp).or_else(|| enabled("CDP").map(cdp).map(Job::Cdp)),
    }
}

fn conv(cdma: Unit) -> Conv {
    let csc = cdma.other("CSC");
    assert!(!["CONV_MODE", "DATAIN_FORMAT", "WEIGHT_FORMAT", "BATCHES"].iter().any(|field| cdma.is(field)));
    let (stored, element) = (cdma.element("IN_PRECISION"), cdma.element("PROC_PRECISION"));
    let cube = cdma.cube_in(["DATAIN_ADDR_LOW_0", "LINE_STRIDE", "SURF_STRIDE"], cdma.size("DATAIN_"), stored);
    let window = ["WEIGHT_WIDTH_EXT", "WEIGHT_HEIGHT_EXT"].map(|field| csc.count(field));
    Conv {
        input: Input {
            source: Source::Feature(cube),
            element: stored,
            unsigned: false,
            converters: cdma.is("CVT_EN").then(|| [cdma.converter("CVT", "TRUNCATE"); 4]),
            pad_value: csc.signed("PAD_VALUE") as i16,
        },
        kernels: Kernels {
            at: address(cdma.bytes("WEIGHT_ADDR_LOW") as u64),
            element,
            count: csc.count("WEIGHT_KERNEL"),
            size: Size { width: window[0], height: window[1], channels: csc.count("WEIGHT_CHANNEL_EXT") },
            group_kernels: cdma.config.atomic_kernels(Precision::Int8) / element.bytes(),
            block_channels: cdma.config.atomic_channels(),
            rows_per_step: 1,
        },
        weights: None,
        output: csc.size("DATAOUT_"),
        window,
        strides: ["CONV_X_STRIDE_EXT", "CONV_Y_STRIDE_EXT"].map(|field| csc.count(field)),
        dilations: ["X_DILATION_EXT", "Y_DILATION_EXT"].map(|field| csc.count(field)),
        pads: ["PAD_LEFT", "PAD_TOP"].map(|field| csc.get(field)),
        right_shift: cdma.other("CACC").get("CLIP_TRUNCATE") as u32,
    }
}

fn sdp(sdp: Unit) -> Sdp {
    let (size, input, output) = (sdp.size(""), sdp.element("PROC_PRECISION"), sdp.element("OUT_PRECISION"));
    let packed =
        |cube: Cube| if size.pixels() == 1 { Cube { surface_stride: cube.atom_bytes(), ..cube } } else { cube };
    let y = stage(sdp, "EW", "ERDMA");
    Sdp {
        size,
        source: (!sdp.is("FLYING_MODE")).then(|| packed(sdp.other("SDP_RDMA").cube("SRC", size, input))),
        destination: (!sdp.is("OUTPUT_DST")).then(|| packed(sdp.cube("DST", size, output))),
        input,
        output,
        x: [stage(sdp, "BS", "BRDMA"), stage(sdp, "BN", "NRDMA")],
        lut: (y.is_some() && !sdp.is("EW_LUT_BYPASS")).then(|| lut(sdp)),
        y,
        converter: sdp.converter("CVT", "SHIFT"),
    }
}

fn stage(sdp: Unit, name: &str, reader: &str) -> Option<Stage> {
    let (is_y, rdma) = (name == "EW", sdp.other("SDP_RDMA"));
    let get = |field: &str| sdp.get(&format!("{name}_{field}"));
    let operand = |half: &str| {
        let converts = is_y && get(&format!("{half}_CVT_BYPASS")) == 0;
        (get(&format!("{half}_BYPASS")) == 0).then(|| match get(&format!("{half}_SRC")) {
            0 => Operand::Register(sdp.signed(&format!("{name}_{half}_OPERAND")) as i32),
            _ if converts => Operand::Streamed(sdp.converter(&format!("{name}_{half}_CVT"), "TRUNCATE")),
            _ => Operand::Streamed(Converter::IDENTITY),
        })
    };
    let stream = || {
        let get = |field: &str| rdma.get(&format!("{reader}_DATA_{field}"));
        let parts = if get("USE") == 2 { 2 } else { 1 };
        let cube = rdma.cube(name, sdp.size(""), sdp.element("PROC_PRECISION"));
        let cube = Cube { channel_bytes: parts << get("SIZE"), ..cube };
        let per_channel =
            Cube { size: Size { width: 1, height: 1, ..cube.size }, surface_stride: cube.atom_bytes(), ..cube };
        Stream { cube: if get("MODE") == 0 { per_channel } else { cube }, parts }
    };
    (get("BYPASS") == 0).then(|| {
        let (alu, multiplier) = (operand("ALU"), operand("MUL"));
        Stage {
            stream: [alu, multiplier].iter().any(|operand| matches!(operand, Some(Operand::Streamed(_)))).then(stream),
            alu: alu.map(|operand| ([Alu::Max, Alu::Min, Alu::Sum][get("ALU_ALGO")], operand)),
            multiplier,
            left_shift: if is_y { 0 } else { get("ALU_SHIFT_VALUE") as u32 },
            right_shift: if is_y { get("TRUNCATE") } else { get("MUL_SHIFT_VALUE") % 64 } as u32,
            prelu: get("MUL_PRELU") == 1,
            relu: !is_y && get("RELU_BYPASS") == 0,
        }
    })
}

fn lut(unit: Unit) -> Arc<Lut> {
    let is_cdp = unit.name == "CDP";
    let table = |name: &str, entries| {
        let signed = |field: &str| unit.signed(&format!("LUT_{name}_{field}"));
        let [start, end] = ["START", "END"].map(|end| match is_cdp {
            true => signed(&format!("{end}_HIGH")) << 32 | signed(&format!("{end}_LOW")) & 0xffff_ffff,
            false => signed(end),
        });
        let [below, above] = ["UFLOW", "OFLOW"].map(|side| Slope {
            scale: signed(&format!("SLOPE_{side}_SCALE")) as i16,
            shift: signed(&format!("SLOPE_{side}_SHIFT")) as i8,
        });
        let spacing = match name == "LE" && !unit.is("LUT_LE_FUNCTION") {
            true => Spacing::Exponential(signed("INDEX_OFFSET") as i8),
            false => Spacing::Linear(signed("INDEX_SELECT") as i8),
        };
        Table { entries, spacing, start, end, below, above }
    };
    let [le, lo] = unit.registers.tables(unit.name);
    let [underflow, overflow, tie] = ["UFLOW", "OFLOW", "HYBRID"].map(|case| unit.is(&format!("LUT_{case}_PRIORITY")));
    let owner = if is_cdp { Owner::Cdp } else { Owner::Sdp };
    Arc::new(Lut::new(&[table("LE", le), table("LO", lo)], Priorities { underflow, overflow, tie }, owner))
}

fn pdp(pdp: Unit) -> Pdp {
    let (size, output, element) = (pdp.size("CUBE_IN_"), pdp.size("CUBE_OUT_"), pdp.element("INPUT_DATA"));
    let [window, strides] =
        ["KERNEL", "KERNEL_STRIDE"].map(|what| ["WIDTH", "HEIGHT"].map(|side| pdp.count(&format!("{what}_{side}"))));
    let [inputs, outputs] = ["IN", "OUT"]
        .map(|side| ["FIRST", "MID", "LAST"].map(|strip| pdp.count(&format!("PARTIAL_WIDTH_{side}_{strip}"))));
    let pads = ["PAD_LEFT", "PAD_RIGHT"].map(|field| pdp.get(field));
    let across = match pdp.count("SPLIT_NUM") {
        1 => vec![Strip { start: 0, inputs: size.width as isize, outputs: output.width, pads }],
        count => Strip::split(count, inputs, outputs, window[0] as isize - strides[0] as isize, pads),
    };
    let pads = ["PAD_TOP", "PAD_BOTTOM"].map(|field| pdp.get(field));
    let down = Strip { start: 0, inputs: size.height as isize, outputs: output.height, pads };
    let padding =
        |cells| sign_extend(pdp.signed(&format!("PAD_VALUE_{cells}X")), 8 * element.bytes() as u32 + 3) as i32;
    Pdp {
        size,
        // Here, unlike in SDP, the bit is set for memory.
        source: pdp.is("FLYING_MODE").then(|| pdp.other("PDP_RDMA").cube("SRC", size, element)),
        destination: pdp.cube("DST", output, element),
        element,
        method: [Method::Average, Method::Max, Method::Min][pdp.get("POOLING_METHOD")],
        columns: across.into_iter().flat_map(|strip| strip.windows(window[0], strides[0])).collect(),
        rows: down.windows(window[1], strides[1]).collect(),
        window,
        reciprocals: ["RECIP_KERNEL_WIDTH", "RECIP_KERNEL_HEIGHT"].map(|field| pdp.get(field) as u32),
        padding: std::array::from_fn(|cells| if cells == 0 { 0 } else { padding(cells) }),
    }
}

fn cdp(cdp: Unit) -> Cdp {
    let (rdma, element) = (cdp.other("CDP_RDMA"), cdp.element("INPUT_DATA_TYPE"));
    assert_eq!(element, Element::I8);
    let converter = |prefix, offset_bits| {
        let converter = cdp.converter(prefix, "SHIFTER");
        Converter { offset: sign_extend(converter.offset.into(), offset_bits) as i32, ..converter }
    };
    Cdp {
        source: rdma.cube("SRC", rdma.size(""), element),
        destination: cdp.cube("DST", rdma.size(""), element),
        element,
        input_converter: converter("DATIN", 8),
        output_converter: converter("DATOUT", 25),
        reach: (!cdp.is("SQSUM_BYPASS")).then(|| cdp.count("NORMALZ_LEN")),
        multiply: !cdp.is("MUL_BYPASS"),
        lut: lut(cdp),
    }
}
