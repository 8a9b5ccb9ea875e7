//! Shares the convolution buffer between data and weights, and cuts a picture into tiles that fit it.

use std::iter::successors;

use tenon_loadable::ConvOp;

use super::filter::Filter;
use super::weights;
use crate::axis::Axis;
use crate::cube::{Cube, Cut, Extents, pieces};
use crate::hardware::{Hardware, MAX_EXTENT};
use crate::pass::Sink;
use crate::program::{Program, Work};

/// Of the entries in a row, and of the rows that one operation releases: both fields have 12 bits.
const MAX_COUNT: usize = 4096;
const MAX_OUTPUT_PIXELS: usize = 1 << 21;
/// So many products of bytes cannot overflow the 32 bits in which SDP takes their sum, even with a bias.
const MAX_TERMS: usize = 1 << 15;
/// If not even this many pixels of one row fit, splitting the channels takes fewer operations.
const LEAST_TILE: usize = 16;
/// NVIDIA verified the hardware with at least this much room beside the group of kernels that is in use.
const LEAST_SPARE_BYTES: usize = 64;
/// What starting one more operation is reckoned to cost, in bytes fetched.
const START_COST: usize = 16384;

struct Tiling {
    /// Of the output.
    rows: usize,
    columns: usize,
    data_banks: usize,
    weight_banks: usize,
    /// Whether all the weights are in the buffer at once, so that later tiles need not fetch them.
    holds_weights: bool,
    /// In bytes fetched.
    cost: usize,
}

/// Buffer entries for one input row. A last one or two atoms of several pixels share an entry; three do not.
fn entries_per_row(hardware: Hardware, channels: usize, width: usize) -> usize {
    let (atoms, per_entry) =
        (channels.div_ceil(hardware.lanes), hardware.config.entry_bytes() / hardware.config.atom_bytes());
    let rest = atoms % per_entry;
    atoms / per_entry * width + if rest == 3 { width } else { (rest * width).div_ceil(per_entry) }
}

/// Whether this many rows take more than half the buffer.
pub(super) fn crowds_buffer(hardware: Hardware, [channels, height, width]: Extents, rows: usize) -> bool {
    let entries = hardware.config.banks() * hardware.config.entries_per_bank();
    2 * entries_per_row(hardware, channels, width) * rows.min(height) > entries
}

pub(super) fn can_tile(hardware: Hardware, inputs: Extents, axes: [Axis; 2], outputs: Extents) -> bool {
    tilings(hardware, inputs, axes, outputs).any(|tiling| tiling.columns >= outputs[2].min(LEAST_TILE))
}

fn tilings(hardware: Hardware, inputs: Extents, axes: [Axis; 2], outputs: Extents) -> impl Iterator<Item = Tiling> {
    let (config, [channels, height, width]) = (hardware.config, inputs);
    let kernel_bytes = channels * axes[0].taps * axes[1].taps * hardware.precision.bytes();
    let tiling = move |(columns, kernels): (usize, usize)| {
        let holds_weights = kernels >= outputs[0];
        // Streamed groups of kernels need not start at a whole entry.
        let spare = if holds_weights { 0 } else { config.entry_bytes().max(LEAST_SPARE_BYTES) };
        let weight_bytes = kernel_bytes * kernels.min(outputs[0]) + spare;
        let weight_banks = weight_bytes.div_ceil(config.entry_bytes() * config.entries_per_bank());
        let read_columns = axes[1].length(columns).min(width);
        let entries = entries_per_row(hardware, channels, read_columns);
        if channels.max(columns).max(read_columns) > MAX_EXTENT
            || entries > MAX_COUNT
            || (hardware.is_integer && kernel_bytes > MAX_TERMS)
        {
            return None;
        }
        let room = (config.banks().checked_sub(weight_banks)? * config.entries_per_bank() / entries).min(MAX_COUNT);
        let most = if room >= height { outputs[1] } else { room.checked_sub(axes[0].span())? / axes[0].stride + 1 };
        let down = outputs[1].div_ceil(most.min(MAX_OUTPUT_PIXELS / columns));
        let (rows, tiles) = (outputs[1].div_ceil(down), down * outputs[2].div_ceil(columns));
        let data = entries * axes[0].length(rows).min(height);
        let cost = tiles * (data * config.entry_bytes() + START_COST)
            + kernel_bytes * outputs[0] * if holds_weights { 1 } else { tiles };
        let data_banks = data.div_ceil(config.entries_per_bank());
        Some(Tiling { rows, columns, data_banks, weight_banks, holds_weights, cost })
    };
    // With room for two groups, one is fetched while the other is used.
    let resident = [outputs[0], 2 * hardware.lanes, hardware.lanes];
    let widths = successors(Some(outputs[2]), |&columns| (columns > 1).then(|| columns.div_ceil(2)));
    widths.flat_map(move |columns| resident.map(|kernels| (columns, kernels))).filter_map(tiling)
}

impl Program {
    /// The filter must suit the registers, and [`can_tile`] must hold.
    pub(super) fn convolve_tiles(&mut self, source: Cube, filter: Filter, sink: &Sink) {
        let (hardware, outputs, [down, across]) = (self.hardware, sink.cube.extents(), filter.axes);
        let best = tilings(hardware, source.extents(), filter.axes, outputs).min_by_key(|tiling| tiling.cost);
        let tiling = best.expect("`can_tile` found one");
        let mut tiles = Vec::new();
        for rows in pieces(outputs[1], tiling.rows) {
            for columns in pieces(outputs[2], tiling.columns) {
                let axes = [down.skip(rows.start), across.skip(columns.start)];
                let sink = sink.cut(&Cut::Rows(rows.clone().into())).cut(&Cut::Columns(columns));
                match sink.has_scattered_pixel() {
                    true => self.convolve(source, Filter { axes, ..filter }, &sink),
                    false => tiles.push((axes, sink)),
                }
            }
        }
        let packed = weights::pack(hardware, source, filter, sink);
        let start = self.constant(&packed.bytes);
        for (index, (axes, sink)) in tiles.iter().enumerate() {
            let (rows, columns) =
                (axes[0].reach(sink.cube.height, source.height), axes[1].reach(sink.cube.width, source.width));
            let source = source.along(1, rows.inside).along(2, columns.inside);
            let op = ConvOp {
                weight_reuse: tiling.holds_weights && index > 0,
                skip_weight_rls: tiling.holds_weights && index + 1 < tiles.len(),
                entry_per_slice: entries_per_row(hardware, source.channels, source.width) as u16,
                data_bank: tiling.data_banks as u8,
                weight_bank: tiling.weight_banks as u8,
                release: source.height as u16,
                input_width_csc: source.width as u16,
                input_height_csc: source.height as u16,
                input_channel_csc: source.channels as u16,
                kernel_width_csc: across.taps as u16,
                kernel_height_csc: down.taps as u16,
                kernel_channel_csc: source.channels as u16,
                input_width_cmac: sink.cube.width as u16,
                input_height_cmac: sink.cube.height as u16,
                bytes_per_kernel: (source.channels * down.taps * across.taps * hardware.precision.bytes()) as u32,
                conv_stride_x: across.stride as u8,
                conv_stride_y: down.stride as u8,
                pad_x_left: columns.before as u8,
                pad_x_right: columns.after as u8,
                pad_y_top: rows.before as u8,
                pad_y_bottom: rows.after as u8,
                dilation_x: across.dilation as u8,
                dilation_y: down.dilation as u8,
                pad_val: source.zero.into(),
                in_precision: hardware.precision,
                out_precision: hardware.precision,
                ..ConvOp::default()
            };
            let sdp = self.sdp(packed.sums.clone(), sink);
            self.push(Work::Conv { op, weights: start..start + packed.bytes.len(), source, sdp });
        }
    }
}
