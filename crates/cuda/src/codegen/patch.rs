//! The ways to run a convolution with `patch.cu`, which keeps the weights in shared memory and fetches each pixel once.

use std::fmt;

use tenon_ir::DType;
use tenon_runtime::PhaseAxis;

use super::Launch;
use super::product::{PixelsIn, Product, ROW_BYTES, WIDEST_TILE};
use super::source::alignment;

/// The kernel unrolls its phases and its products.
const MAX_PHASES: usize = 4;
const MAX_PRODUCTS: usize = 160;
/// For two groups of pixels on their way to the tensor cores, and for addresses.
const SPARE_REGISTERS: usize = 56;

/// One axis of a tile, and of the patch of the input under it.
#[derive(Clone, Copy, Debug)]
struct Side {
    positions: usize,
    /// The distance between the tile's positions, and between the patch's pixels.
    lattice: usize,
    tiles: usize,
    /// The offset of the patch's first pixel.
    first: isize,
    pixels: usize,
}

impl Side {
    fn new(product: &Product<'_>, axis: usize, positions: usize) -> Self {
        let (phases, step) = (&product.conv.phases, product.conv.input_step[axis]);
        let lattice = if phases.len() == 1 && step == 1 { phases[0][axis].offset_step } else { 1 };
        let reading = || phases.iter().map(|phase| phase[axis]).filter(|axis| axis.taps > 0);
        let first = reading().map(|axis| axis.first_offset).min().unwrap_or(0);
        let last = reading().map(|axis| axis.offset(axis.taps - 1)).max().unwrap_or(0);
        let tiles = lattice * phases[0][axis].positions.div_ceil(lattice * positions);
        Self {
            positions,
            lattice,
            tiles,
            first,
            pixels: (positions - 1) * step + (last - first) as usize / lattice + 1,
        }
    }
}

/// The kernel works out a 32-bit offset even for a pixel in the padding.
fn offsets_fit(product: &Product<'_>, sides: [Side; 2]) -> bool {
    let input = &product.step.inputs[0];
    let reach = |axis: usize| {
        let Side { positions, lattice, tiles, first, pixels } = sides[axis];
        let farthest = first.unsigned_abs() + tiles * positions * product.conv.input_step[axis] + pixels * lattice;
        farthest as f64 * input.strides[2 + axis].unsigned_abs() as f64
    };
    input.span().len() as f64 + reach(0) + reach(1) <= i32::MAX.into()
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Patching {
    /// Rows, then columns.
    sides: [Side; 2],
    channels: usize,
    /// Of 64 pixels, in a worker's tile.
    squares: usize,
    workers: usize,
    /// The patches that each worker holds.
    buffers: usize,
}

impl Patching {
    pub(super) fn all(product: &Product<'_>) -> Vec<Self> {
        let conv = product.conv;
        let skips_pixels = |axis: usize| conv.phases[0][axis].taps < conv.input_step[axis];
        if !product.suits_workers()
            || copy_bytes(product) < 4
            || conv.phases.len() > MAX_PHASES
            || (0..2).any(skips_pixels)
            || (product.pools() && conv.phases[0].iter().any(|axis| axis.offset_step > 1))
        {
            return Vec::new();
        }
        let mut widths: Vec<_> = (1..=8).map(|panels| conv.width.div_ceil(panels).next_multiple_of(16)).collect();
        widths.dedup();
        widths.retain(|&channels| channels <= WIDEST_TILE && channels >= conv.width.min(64));
        // A patch that is converted waits in registers, and not in a second buffer.
        let most_buffers = if product.converts() { 1 } else { 3 };
        let mut all = Vec::new();
        for squares in [1, 2, 4].into_iter().filter(|squares| squares * quarters(product) <= MAX_PRODUCTS) {
            let sides = best_sides(product, 64 * squares);
            if !offsets_fit(product, sides) {
                continue;
            }
            for &channels in &widths {
                let deepest = |workers| {
                    let mut depths =
                        (1..=most_buffers).rev().map(|buffers| Self { sides, channels, squares, workers, buffers });
                    depths.find(|patching| patching.fits(product))
                };
                all.extend([6, 4, 3, 2].into_iter().filter_map(deepest).take(2));
            }
        }
        all
    }

    /// In a multiprocessor's registers, of which the workers share 512 for each thread, and in its shared memory.
    fn fits(self, product: &Product<'_>) -> bool {
        let mut held = product.held_registers(self.squares, self.channels) << usize::from(in_pairs(product));
        if product.converts() {
            let [rows, columns] = self.sides.map(|side| side.pixels);
            held += product.conv.depth * rows.div_ceil((128 / columns).max(1)) * columns.div_ceil(128);
        }
        held + SPARE_REGISTERS <= (512 / self.workers).min(255)
            && self.shared_bytes(product) <= product.arch.shared_bytes()
    }

    fn shared_bytes(self, product: &Product<'_>) -> usize {
        let patches = self.workers * self.buffers * patch_bytes(product, self.sides);
        self.channels * (all_steps(product) * ROW_BYTES + 2 * size_of::<f32>()) + patches
    }

    fn tiles(self, product: &Product<'_>) -> usize {
        product.step.output.shape[0] * self.sides[0].tiles * self.sides[1].tiles
    }

    pub(super) fn cycles(self, product: &Product<'_>) -> f64 {
        let (multiprocessors, panels) = (product.arch.multiprocessors(), product.panels(self.channels));
        let tiles = self.tiles(product).div_ceil((multiprocessors / panels).max(1));
        // Below 64 channels, reading shared memory takes longer than multiplying.
        let multiply = (self.squares * quarters(product) * (self.channels / 2).max(16 + self.channels / 4)) as f64;
        let fetch = (self.sides[0].pixels * self.sides[1].pixels * product.tap_bytes()) as f64 / 24.0;
        let rounding = if product.dtype == DType::I8 { 1.4 } else { 1.0 };
        let finish = (self.squares * self.channels * product.conv.phases.len()) as f64 * 1.3 * rounding;
        let start = 1870.0 + (all_steps(product) * self.channels * ROW_BYTES) as f64 / 150.0;
        let throughput = 0.88 * multiply + fetch + finish;
        let latency = 155.0 + 220.0 / self.buffers as f64 + 0.5 * (multiply + finish);
        let block = start + tiles as f64 * throughput + tiles.div_ceil(self.workers) as f64 * latency;
        product.with_memory(panels.div_ceil(multiprocessors) as f64 * block, true)
    }

    pub(super) fn launch(self, product: Product<'_>) -> Launch<'_> {
        let mut source = product.source(self.channels);
        for (side, axis) in self.sides.into_iter().zip(["Y", "X"]) {
            let sizes =
                [("TILE", side.positions), ("TILES", side.tiles), ("LATTICE", side.lattice), ("PATCH", side.pixels)];
            source.ints(sizes.map(|(name, size)| (format!("{name}_{axis}"), size)));
            source.ints([(format!("FIRST_{axis}"), side.first)]);
        }
        source.ints([
            ("SQUARES", self.squares),
            ("WORKERS", self.workers),
            ("BUFFERS", self.buffers),
            ("ALL_STEPS", all_steps(&product)),
            ("PIXEL_BYTES", pixel_bytes(&product)),
            ("PATCH_ROW_BYTES", row_bytes(&product, self.sides[1])),
            ("PATCH_BYTES", patch_bytes(&product, self.sides)),
        ]);
        source.flag("IN_PAIRS", in_pairs(&product));
        product.define_wgmma(&mut source, self.channels, PixelsIn::Registers);
        let files = [include_str!("../../kernels/workers.cu"), include_str!("../../kernels/patch.cu")];
        let panels = product.panels(self.channels);
        let size = [self.tiles(&product) * panels, 128 * self.workers, self.shared_bytes(&product)];
        Launch { staying_in_teams_of: Some(panels), ..product.launch(source, files, size) }
    }
}

/// The rectangle of at most `area` positions that covers the picture with the least fetching and multiplying.
fn best_sides(product: &Product<'_>, area: usize) -> [Side; 2] {
    // Memory moves in sectors, so it suits long rows, and a planar output most of all.
    let is_channels_last = product.step.output.is_channels_last();
    let row_cost = if is_channels_last { 64 } else { 64 * product.conv.width };
    let cost = |[down, across]: &[Side; 2]| {
        let fetched = down.pixels * (across.pixels * pixel_bytes(product) + 64);
        let covered = area * (2 * pixel_bytes(product) + 2 * product.conv.width) + down.positions * row_cost;
        down.tiles * across.tiles * (fetched + covered)
    };
    // It holds whole windows of a pool.
    let window = 1 + usize::from(product.pools());
    let sides = |columns: usize| {
        let (rows, tallest) =
            (product.conv.phases[0][0].positions, Side::new(product, 0, area / columns / window * window));
        [Side::new(product, 0, rows.div_ceil(tallest.tiles).next_multiple_of(window)), Side::new(product, 1, columns)]
    };
    let starts_sectors = |columns: &usize| {
        is_channels_last || columns.is_multiple_of(8) || *columns == product.conv.phases[0][1].positions
    };
    (window..=area / window)
        .step_by(window)
        .filter(starts_sectors)
        .map(sides)
        .min_by_key(cost)
        .expect("a tile has pixels")
}

fn copy_bytes(product: &Product<'_>) -> usize {
    product.copy * product.dtype.size()
}

fn all_steps(product: &Product<'_>) -> usize {
    product.conv.phases.iter().map(|phase| product.steps(phase)).sum()
}

/// The instructions that make one square's sums.
fn quarters(product: &Product<'_>) -> usize {
    product.conv.phases.iter().map(|phase| product.sum_bytes(phase).div_ceil(ROW_BYTES / 4)).sum()
}

/// An odd number of chunks puts any eight neighbours in different banks.
fn pixel_bytes(product: &Product<'_>) -> usize {
    product.tap_bytes() | if copy_bytes(product) == 16 { 16 } else { 0 }
}

/// Padded so that the banks carry on from the end of one of the tile's rows to the start of the next.
fn row_bytes(product: &Product<'_>, across: Side) -> usize {
    let (step, pixel) = (product.conv.input_step, pixel_bytes(product));
    let least = (across.pixels.next_multiple_of(step[1]) * pixel).next_multiple_of(16);
    let tile_row = across.positions * pixel * if copy_bytes(product) == 16 { 1 } else { step[1] };
    (least..least + 128).step_by(16).find(|bytes| bytes * step[0] % 128 == tile_row % 128).unwrap_or(least)
}

fn patch_bytes(product: &Product<'_>, [down, across]: [Side; 2]) -> usize {
    down.pixels * row_bytes(product, across)
}

/// Whether each two phases fill alternate elements of a planar output's rows. Alone, each would write half sectors.
fn in_pairs(product: &Product<'_>) -> bool {
    let (output, is_half) =
        (&product.step.output, |axis: PhaseAxis| 2 * axis.positions == product.step.output.shape[3]);
    product.conv.output_step[1] == 2
        && product.conv.phases.iter().all(|phase| is_half(phase[1]))
        && output.strides[3] == 1
        && alignment(output.strides[..3].iter().copied().chain([output.offset as isize])) >= 2
}

impl fmt::Display for Patching {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sides: [down, across], channels, squares, workers, buffers } = self;
        let (rows, columns, pixels) = (down.positions, across.positions, 64 * squares);
        write!(f, "patch.{pixels}x{channels}.{rows}by{columns}.workers{workers}.stages{buffers}")
    }
}
