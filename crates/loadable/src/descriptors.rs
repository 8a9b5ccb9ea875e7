//! The structures that the firmware reads, with the field names of its `dla_interface.h`.
//!
//! Sizes, strides and dilations are true values, except the pooling window. Addresses are indices into the task's
//! address list. Each default is the neutral setting: nothing linked, nothing scaled, strides of 1.

use binrw::binrw;

use crate::codes::{
    Activation, AluType, ConvMode, Engine, Event, LutMethod, LutTable, OperandMode, Place, PoolMode, Precision,
    RubikMode, StageType, pixel_format,
};

/// An address, operation or LUT index that names nothing.
pub const NO_INDEX: i16 = -1;

/// For the flags that the firmware tests against zero.
fn is_set(flag: u8) -> bool {
    flag != 0
}

/// For those that it shifts into a register, or uses as an index, as they are.
fn bit(flag: u8) -> Result<bool, String> {
    if flag > 1 { Err(format!("a flag is {flag}, and must be 0 or 1")) } else { Ok(flag == 1) }
}

fn flag(set: &bool) -> u8 {
    u8::from(*set)
}

/// The head of a task, at its address 0.
#[binrw]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network {
    pub operation_desc_index: i16,
    pub surface_desc_index: i16,
    pub dependency_graph_index: i16,
    pub lut_data_index: i16,
    pub roi_array_index: i16,
    pub surface_index: i16,
    #[brw(pad_after = 2)]
    pub stat_list_index: i16,
    /// The first operation of each [`Engine`].
    pub op_head: [i16; 6],
    pub num_rois: u16,
    pub num_operations: u16,
    pub num_luts: u16,
    pub num_addresses: u16,
    pub input_layer: i16,
    #[br(map = is_set)]
    #[bw(map = flag)]
    #[brw(pad_after = 1)]
    pub dynamic_roi: bool,
}

impl Network {
    pub const SIZE: usize = 40;
    /// The longest address list that the driver takes.
    pub const MAX_ADDRESSES: usize = 6144;
}

impl Default for Network {
    fn default() -> Self {
        Self {
            operation_desc_index: NO_INDEX,
            surface_desc_index: NO_INDEX,
            dependency_graph_index: NO_INDEX,
            lut_data_index: NO_INDEX,
            roi_array_index: NO_INDEX,
            surface_index: NO_INDEX,
            stat_list_index: NO_INDEX,
            op_head: [NO_INDEX; 6],
            num_rois: 1,
            num_operations: 0,
            num_luts: 0,
            num_addresses: 0,
            input_layer: 0,
            dynamic_roi: false,
        }
    }
}

/// When `event` happens to the operation that holds the link, operation `index` has one thing less to wait for.
#[binrw]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub index: i16,
    #[brw(pad_after = 1)]
    pub event: Event,
}

impl Link {
    pub const NONE: Self = Self { index: NO_INDEX, event: Event::None };

    pub fn target(self) -> Option<usize> {
        usize::try_from(self.index).ok()
    }
}

impl Default for Link {
    fn default() -> Self {
        Self::NONE
    }
}

/// An operation's place in the dependency graph.
#[binrw]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub index: i16,
    pub roi_index: i8,
    pub op_type: Engine,
    /// How many links must fire before it starts.
    #[brw(pad_after = 3)]
    pub dependency_count: u8,
    /// By the consumer's [`Engine`]. The link to its own engine is also how the firmware finds that engine's next work.
    pub consumers: [Link; 6],
    /// The operation that feeds this one directly.
    pub fused_parent: Link,
}

impl Node {
    pub const SIZE: usize = 36;
}

/// The two forms of [`Cube`] in files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Layout {
    /// 32 bytes. The only form that is written.
    #[default]
    Current,
    /// Until April 2019: 28 bytes, with no `offset`.
    Old,
}

/// A tensor in memory, or on its way between two engines.
#[binrw]
#[br(import(layout: Layout))]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cube {
    pub place: Place,
    pub address: i16,
    #[br(if(layout == Layout::Current))]
    pub offset: u32,
    pub size: u32,
    pub width: u16,
    pub height: u16,
    #[brw(pad_after = 2)]
    pub channel: u16,
    pub line_stride: u32,
    pub surf_stride: u32,
    /// Only for RUBIK's planar side.
    pub plane_stride: u32,
}

impl Default for Cube {
    fn default() -> Self {
        Self {
            place: Place::Dram,
            address: NO_INDEX,
            offset: 0,
            size: 0,
            width: 0,
            height: 0,
            channel: 0,
            line_stride: 0,
            surf_stride: 0,
            plane_stride: 0,
        }
    }
}

/// `(x - offset) * scale`, shifted right by `truncate`.
#[binrw]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Converter {
    pub scale: i16,
    pub truncate: u8,
    #[br(map = is_set)]
    #[bw(map = flag)]
    pub enable: bool,
    pub offset: i32,
}

impl Default for Converter {
    fn default() -> Self {
        Self { scale: 1, truncate: 0, enable: false, offset: 0 }
    }
}

#[binrw]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConvOp {
    pub conv_mode: ConvMode,
    #[br(try_map = bit)]
    #[bw(map = flag)]
    pub data_reuse: bool,
    #[br(try_map = bit)]
    #[bw(map = flag)]
    pub weight_reuse: bool,
    #[br(try_map = bit)]
    #[bw(map = flag)]
    pub skip_data_rls: bool,
    #[br(try_map = bit)]
    #[bw(map = flag)]
    #[brw(pad_after = 1)]
    pub skip_weight_rls: bool,
    /// Buffer entries for one input row.
    pub entry_per_slice: u16,
    /// One of [`pixel_format`].
    pub data_format: u8,
    pub pixel_mapping: u8,
    #[brw(pad_after = 8)]
    pub fetch_grain: u16,
    pub batch: u8,
    /// The firmware's `weight_format`.
    #[br(try_map = bit)]
    #[bw(map = flag)]
    pub compressed_weights: bool,
    pub data_bank: u8,
    pub weight_bank: u8,
    pub batch_stride: u32,
    pub post_extension: u8,
    /// The firmware's `pixel_override`.
    #[br(try_map = bit)]
    #[bw(map = flag)]
    pub signed_pixels: bool,
    /// Input rows that leave the buffer afterwards.
    pub release: u16,
    pub input_width_csc: u16,
    pub input_height_csc: u16,
    pub input_channel_csc: u16,
    pub kernel_width_csc: u16,
    pub kernel_height_csc: u16,
    pub kernel_channel_csc: u16,
    /// Despite the name, the output's width.
    pub input_width_cmac: u16,
    /// Despite the name, the output's height.
    pub input_height_cmac: u16,
    pub bytes_per_kernel: u32,
    pub mean_ry: i16,
    pub mean_gu: i16,
    pub mean_bv: i16,
    pub mean_ax: i16,
    /// The firmware's `mean_format`.
    #[br(try_map = bit)]
    #[bw(map = flag)]
    pub use_mean: bool,
    pub conv_stride_x: u8,
    pub conv_stride_y: u8,
    pub pad_x_left: u8,
    pub pad_x_right: u8,
    pub pad_y_top: u8,
    pub pad_y_bottom: u8,
    pub dilation_x: u8,
    #[brw(pad_after = 2)]
    pub dilation_y: u8,
    pub pra_truncate: u8,
    pub in_precision: Precision,
    pub out_precision: Precision,
    pub pad_val: i16,
    pub in_cvt: Converter,
    /// Only `truncate` may differ from the default.
    pub out_cvt: Converter,
}

impl Default for ConvOp {
    fn default() -> Self {
        Self {
            conv_mode: ConvMode::Direct,
            data_reuse: false,
            weight_reuse: false,
            skip_data_rls: false,
            skip_weight_rls: false,
            entry_per_slice: 0,
            data_format: pixel_format::FEATURE,
            pixel_mapping: 0,
            fetch_grain: 1,
            batch: 1,
            compressed_weights: false,
            data_bank: 0,
            weight_bank: 0,
            batch_stride: 0,
            post_extension: 0,
            signed_pixels: false,
            release: 0,
            input_width_csc: 0,
            input_height_csc: 0,
            input_channel_csc: 0,
            kernel_width_csc: 0,
            kernel_height_csc: 0,
            kernel_channel_csc: 0,
            input_width_cmac: 0,
            input_height_cmac: 0,
            bytes_per_kernel: 0,
            mean_ry: 0,
            mean_gu: 0,
            mean_bv: 0,
            mean_ax: 0,
            use_mean: false,
            conv_stride_x: 1,
            conv_stride_y: 1,
            pad_x_left: 0,
            pad_x_right: 0,
            pad_y_top: 0,
            pad_y_bottom: 0,
            dilation_x: 1,
            dilation_y: 1,
            pra_truncate: 0,
            in_precision: Precision::Int8,
            out_precision: Precision::Int8,
            pad_val: 0,
            in_cvt: Converter::default(),
            out_cvt: Converter::default(),
        }
    }
}

#[binrw]
#[br(import(layout: Layout))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ConvSurfaces {
    #[br(args(layout))]
    pub weight: Cube,
    /// The mask of compressed weights.
    #[br(args(layout))]
    pub wmb: Cube,
    /// The group sizes of compressed weights.
    #[br(args(layout))]
    pub wgs: Cube,
    #[br(args(layout))]
    pub src: Cube,
    /// Its channels are the number of kernels.
    #[br(args(layout))]
    pub dst: Cube,
    pub offset_u: i64,
    pub in_line_uv_stride: u32,
}

/// One of SDP's three stages.
#[binrw]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stage {
    #[br(try_map = bit)]
    #[bw(map = flag)]
    pub enable: bool,
    pub alu_type: AluType,
    pub kind: StageType,
    pub mode: OperandMode,
    pub act: Activation,
    /// Shifts the ALU's operand left.
    pub shift_value: u8,
    /// Shifts the product right.
    pub truncate: u8,
    /// Of the operands in memory.
    pub precision: Precision,
    pub alu_operand: i32,
    pub mul_operand: i32,
    /// Only in the Y stage, like `mul_cvt`.
    pub alu_cvt: Converter,
    pub mul_cvt: Converter,
}

impl Stage {
    pub fn reads_memory(&self) -> bool {
        self.enable && self.kind != StageType::None && self.mode != OperandMode::PerLayer
    }
}

#[binrw]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SdpOp {
    pub src_precision: Precision,
    pub dst_precision: Precision,
    pub lut_index: i16,
    pub out_cvt: Converter,
    pub conv_mode: ConvMode,
    #[brw(pad_after = 2)]
    pub batch_num: u8,
    pub batch_stride: u32,
    pub x1: Stage,
    pub x2: Stage,
    pub y: Stage,
}

impl Default for SdpOp {
    fn default() -> Self {
        Self {
            src_precision: Precision::Int8,
            dst_precision: Precision::Int8,
            lut_index: NO_INDEX,
            out_cvt: Converter::default(),
            conv_mode: ConvMode::Direct,
            batch_num: 1,
            batch_stride: 0,
            x1: Stage::default(),
            x2: Stage::default(),
            y: Stage::default(),
        }
    }
}

#[binrw]
#[br(import(layout: Layout))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SdpSurfaces {
    #[br(args(layout))]
    pub src: Cube,
    #[br(args(layout))]
    pub x1: Cube,
    #[br(args(layout))]
    pub x2: Cube,
    #[br(args(layout))]
    pub y: Cube,
    #[br(args(layout))]
    pub dst: Cube,
}

#[binrw]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PdpOp {
    pub partial_in_width_first: u16,
    pub partial_in_width_mid: u16,
    pub partial_in_width_last: u16,
    pub partial_width_first: u16,
    pub partial_width_mid: u16,
    pub partial_width_last: u16,
    /// The number of vertical strips; 1 for none.
    pub split_num: u8,
    pub pool_mode: PoolMode,
    /// The window's width **minus 1**.
    pub pool_width: u8,
    /// The window's height **minus 1**.
    pub pool_height: u8,
    pub stride_x: u8,
    pub stride_y: u8,
    pub pad_left: u8,
    pub pad_right: u8,
    pub pad_top: u8,
    pub pad_bottom: u8,
    #[brw(pad_after = 1)]
    pub precision: Precision,
    /// One to seven times the value of a padded cell.
    pub padding_value: [i32; 7],
}

impl Default for PdpOp {
    fn default() -> Self {
        Self {
            partial_in_width_first: 0,
            partial_in_width_mid: 0,
            partial_in_width_last: 0,
            partial_width_first: 0,
            partial_width_mid: 0,
            partial_width_last: 0,
            split_num: 1,
            pool_mode: PoolMode::Average,
            pool_width: 0,
            pool_height: 0,
            stride_x: 1,
            stride_y: 1,
            pad_left: 0,
            pad_right: 0,
            pad_top: 0,
            pad_bottom: 0,
            precision: Precision::Int8,
            padding_value: [0; 7],
        }
    }
}

/// The surfaces of PDP, CDP and RUBIK.
#[binrw]
#[br(import(layout: Layout))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Surfaces {
    #[br(args(layout))]
    pub src: Cube,
    #[br(args(layout))]
    pub dst: Cube,
}

#[binrw]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CdpOp {
    pub in_precision: Precision,
    pub out_precision: Precision,
    pub lut_index: i16,
    pub in_cvt: Converter,
    pub out_cvt: Converter,
    /// 3, 5, 7 or 9 channels.
    pub local_size: u8,
    #[br(map = is_set)]
    #[bw(map = flag)]
    pub bypass_sqsum: bool,
    #[br(map = is_set)]
    #[bw(map = flag)]
    #[brw(pad_after = 1)]
    pub bypass_out_mul: bool,
}

impl Default for CdpOp {
    fn default() -> Self {
        Self {
            in_precision: Precision::Int8,
            out_precision: Precision::Int8,
            lut_index: NO_INDEX,
            in_cvt: Converter::default(),
            out_cvt: Converter::default(),
            local_size: 3,
            bypass_sqsum: false,
            bypass_out_mul: false,
        }
    }
}

#[binrw]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RubikOp {
    pub mode: RubikMode,
    pub precision: Precision,
    pub stride_x: u8,
    pub stride_y: u8,
}

#[binrw]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BdmaOp {
    /// The firmware goes by the surfaces' own count.
    #[brw(pad_after = 2)]
    pub num_transfers: u16,
}

/// A copy of `surface_repeat` times `line_repeat` lines. The other numbers are bytes.
#[binrw]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transfer {
    pub source_address: i16,
    pub destination_address: i16,
    pub line_size: u32,
    pub line_repeat: u32,
    pub source_line: u32,
    pub destination_line: u32,
    pub surface_repeat: u32,
    pub source_surface: u32,
    pub destination_surface: u32,
}

#[binrw]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BdmaSurfaces {
    pub source_type: crate::Domain,
    pub destination_type: crate::Domain,
    #[bw(calc = transfers.len() as u16)]
    count: u16,
    /// At most [`Self::MAX_TRANSFERS`].
    #[br(count = count)]
    pub transfers: Vec<Transfer>,
}

impl BdmaSurfaces {
    pub const MAX_TRANSFERS: usize = 20;
}

/// How a table goes on beyond one end: `scale` shifted right by `shift`. In FP16, `scale` holds the slope's bits.
#[binrw]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slope {
    pub scale: i16,
    #[brw(pad_after = 1)]
    pub shift: i8,
}

/// The pair of tables of SDP or CDP. In FP16, the entries are FP16 bits and the starts and ends FP32 bits.
#[binrw]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lut {
    pub le_table: [i16; 65],
    pub lo_table: [i16; 257],
    /// The exponent of the first entry or the index's shift, by `method`.
    #[brw(pad_after = 1)]
    pub le_offset: i8,
    #[brw(pad_after = 1)]
    pub lo_shift: i8,
    pub le_start: u64,
    pub le_end: u64,
    pub lo_start: u64,
    pub lo_end: u64,
    pub le_underflow: Slope,
    pub le_overflow: Slope,
    pub lo_underflow: Slope,
    pub lo_overflow: Slope,
    pub hybrid_priority: LutTable,
    pub underflow_priority: LutTable,
    pub overflow_priority: LutTable,
    pub method: LutMethod,
}

impl Lut {
    pub const SIZE: usize = 700;
}

impl Default for Lut {
    fn default() -> Self {
        Self {
            le_table: [0; 65],
            lo_table: [0; 257],
            le_offset: 0,
            lo_shift: 0,
            le_start: 0,
            le_end: 0,
            lo_start: 0,
            lo_end: 0,
            le_underflow: Slope::default(),
            le_overflow: Slope::default(),
            lo_underflow: Slope::default(),
            lo_overflow: Slope::default(),
            hybrid_priority: LutTable::Le,
            underflow_priority: LutTable::Le,
            overflow_priority: LutTable::Le,
            method: LutMethod::Exponential,
        }
    }
}
