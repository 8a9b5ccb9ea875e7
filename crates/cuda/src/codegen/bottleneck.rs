//! The ways to run a depthwise convolution together with its pointwise neighbours, with `bottleneck.cu`.

use std::borrow::Cow;
use std::fmt;

use tenon_ir::DType;
use tenon_runtime::{Convolution, Precision, Step, Work};

use super::product::HALF_MMA;
use super::source::{Source, pixel_alignment, unary};
use super::{Launch, bytes_of, memory_cycles, put_weight};
use crate::arch::Arch;

/// The rows and columns of a square, and so the channels of a band.
const SIDE: usize = 16;
/// Rows and columns, before they are evened out over the picture.
const TILES: [[usize; 2]; 6] = [[2, 4], [4, 4], [4, 8], [8, 8], [8, 16], [16, 16]];
const MAX_CLUSTER: usize = 8;
const MAX_WARPS: usize = 16;
/// For addresses, sums and pixels.
const SPARE_REGISTERS: usize = 40;

/// The layers of a joined step.
#[derive(Clone, Copy)]
pub(super) struct Bottleneck<'a> {
    arch: Arch,
    step: &'a Step,
    expansion: Option<&'a Convolution>,
    filter: &'a Convolution,
    projection: Option<&'a Convolution>,
}

impl<'a> Bottleneck<'a> {
    pub fn new(arch: Arch, step: &'a Step) -> Option<Self> {
        let in_fp16 = |part: &'a Step| match &part.work {
            Work::Conv(conv) if conv.precision == Precision::Fp16 && part.views().all(|view| view.grid.is_none()) => {
                (part.inputs[0].dtype == DType::F16 && conv.output_step == [1; 2]).then_some(&**conv)
            }
            _ => None,
        };
        let pointwise = |part: &'a Step| {
            let conv = in_fp16(part).filter(|conv| conv.groups == 1 && conv.input_step == [1; 2])?;
            let is_one_tap = conv.phases[0].iter().all(|axis| (axis.taps, axis.first_offset) == (1, 0));
            (is_one_tap && part.inputs[0].shape[2..] == part.output.shape[2..]).then_some(conv)
        };
        let depthwise = |part: &'a Step| {
            let has_taps = |conv: &Convolution| conv.phases[0].iter().all(|axis| axis.taps > 0);
            in_fp16(part).filter(|conv| conv.is_depthwise() && has_taps(conv) && !part.epilogue.residual)
        };
        let (expansion, filter, projection) = match &step.parts[..] {
            [first, second, third] => (Some(pointwise(first)?), depthwise(second)?, Some(pointwise(third)?)),
            [first, second] => match depthwise(first) {
                Some(filter) => (None, filter, Some(pointwise(second)?)),
                None => (Some(pointwise(first)?), depthwise(second)?, None),
            },
            _ => return None,
        };
        let input = &step.inputs[0];
        (pixel_alignment(input, input.shape[1]) >= 8).then_some(Self { arch, step, expansion, filter, projection })
    }

    fn bands(&self) -> usize {
        self.filter.groups.div_ceil(SIDE)
    }

    fn taps(&self) -> usize {
        self.filter.phases[0][0].taps * self.filter.phases[0][1].taps
    }

    fn depth_squares(&self) -> usize {
        self.expansion.map_or(0, |conv| conv.depth.div_ceil(SIDE))
    }

    fn width(&self) -> usize {
        self.projection.map_or(0, |conv| conv.width)
    }

    fn width_squares(&self) -> usize {
        self.width().div_ceil(SIDE)
    }

    /// For each band: the squares of the expansion, a diagonal for each tap, the squares of the projection, and two
    /// biases. The projection's bias comes last.
    fn pack(&self) -> Vec<u8> {
        // Tensor cores give a thread these four of a square's rows or columns.
        let held = |lane: usize, i: usize| lane % 4 * 2 + i / 2 * 8 + i % 2;
        let in_runs = |column: usize| column % 8 / 2 * 4 + column / 8 * 2 + column % 2;
        let [expansion, filter, projection] = [self.expansion, Some(self.filter), self.projection]
            .map(|conv| conv.map(|conv| (conv, conv.stored_weights(), conv.stored_bias())));
        let weight =
            |layer: &Option<(&Convolution, Cow<'_, [f32]>, _)>, group, tap, input: usize, output: usize| match layer {
                Some((conv, weights, _)) if group < conv.groups && input < conv.depth && output < conv.width => {
                    let start = conv.weight_start(group, &conv.phases[0], tap);
                    weights[start + input * conv.depth_stride + output * conv.width_stride]
                }
                _ => 0.0,
            };
        let mut bytes = Vec::new();
        let mut put = |dtype: DType, count: usize, number: &dyn Fn(usize) -> f32| {
            let start = bytes.len();
            bytes.resize(start + count * dtype.size(), 0);
            (0..count).for_each(|index| put_weight(&mut bytes[start..], dtype, index, number(index)));
        };
        // The square, row and column of a weight.
        let in_squares = |index: usize| (index / 256, held(index / 8, index % 4), index % 8 / 4 * 8 + index % 256 / 32);
        for band in 0..self.bands() {
            let hidden = |column| band * SIDE + if self.expansion.is_some() { in_runs(column) } else { column };
            put(DType::F16, self.depth_squares() * 256, &|index| {
                let (square, row, column) = in_squares(index);
                weight(&expansion, 0, 0, square * SIDE + row, hidden(column))
            });
            put(DType::F16, self.taps() * 128, &|index| {
                let (row, column) = (held(index / 4, index % 4), index % 4 / 2 * 8 + index % 128 / 16);
                if row == column { weight(&filter, hidden(column), index / 128, 0, 0) } else { 0.0 }
            });
            put(DType::F16, self.width_squares() * 256, &|index| {
                let (square, row, column) = in_squares(index);
                weight(&projection, 0, 0, hidden(row), square * SIDE + in_runs(column))
            });
            for layer in [&expansion, &filter] {
                let bias = layer.as_ref().map_or(&[][..], |(.., bias)| bias);
                put(DType::F32, SIDE, &|index| bias.get(hidden(held(index / 4, index % 4))).copied().unwrap_or(0.0));
            }
        }
        if let Some((.., bias)) = &projection {
            put(DType::F32, self.width_squares() * SIDE, &|index| bias.get(index).copied().unwrap_or(0.0));
        }
        bytes
    }
}

/// How the pixels and the hidden channels are shared out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slabs {
    /// Rows, then columns.
    tile: [usize; 2],
    /// In a slab.
    bands: usize,
    /// The warps that share a band's pixels.
    sharers: usize,
}

impl Slabs {
    pub(super) fn all(layers: &Bottleneck<'_>) -> Vec<Self> {
        let (picture, mut all) = (&layers.step.output.shape[2..], Vec::new());
        let sizes = match layers.projection {
            Some(_) => [1, 2, 4, MAX_CLUSTER].map(|slabs| layers.bands().div_ceil(slabs)),
            None => [8, 4, 2, 1].map(|most| evened(layers.bands(), most)),
        };
        for tile in TILES.map(|tile| [0, 1].map(|axis| evened(picture[axis], tile[axis]))) {
            for (bands, warps) in sizes.into_iter().flat_map(|bands| [(bands, MAX_WARPS / 2), (bands, MAX_WARPS)]) {
                let alone = Self { tile, bands, sharers: 1 };
                let way = Self { sharers: evened(alone.first_squares(layers), (warps / bands).max(1)), ..alone };
                if way.fits(layers) && !all.contains(&way) {
                    all.push(way);
                }
            }
        }
        all
    }

    fn fits(self, layers: &Bottleneck<'_>) -> bool {
        self.warps() <= MAX_WARPS && self.registers(layers) <= 255 && self.resident_blocks(layers) > 0
    }

    fn warps(self) -> usize {
        self.bands * self.sharers
    }

    fn slabs(self, layers: &Bottleneck<'_>) -> usize {
        layers.bands().div_ceil(self.bands)
    }

    /// The blocks that add up their sums.
    fn cluster(self, layers: &Bottleneck<'_>) -> usize {
        layers.projection.map_or(1, |_| self.slabs(layers))
    }

    fn tiles(self, layers: &Bottleneck<'_>) -> [usize; 2] {
        [0, 1].map(|axis| layers.step.output.shape[2 + axis].div_ceil(self.tile[axis]))
    }

    fn blocks(self, layers: &Bottleneck<'_>) -> usize {
        layers.step.output.shape[0] * self.tiles(layers).iter().product::<usize>() * self.slabs(layers)
    }

    fn patch(self, Bottleneck { filter, .. }: &Bottleneck<'_>) -> [usize; 2] {
        let reach = filter.phases[0].map(|axis| (axis.taps - 1) * axis.offset_step);
        [0, 1].map(|axis| (self.tile[axis] - 1) * filter.input_step[axis] + reach[axis] + 1)
    }

    /// Of pixels, in the first stage.
    fn first_squares(self, layers: &Bottleneck<'_>) -> usize {
        squares(if layers.expansion.is_some() { self.patch(layers) } else { self.tile })
    }

    /// The projection's squares of channels for each warp.
    fn own_squares(self, layers: &Bottleneck<'_>) -> usize {
        layers.width_squares().div_ceil(self.warps())
    }

    /// The runs of 4 channels of the output that a block finishes.
    fn own_items(self, layers: &Bottleneck<'_>) -> usize {
        (self.tile[0] * self.tile[1] * layers.width().div_ceil(4)).div_ceil(self.slabs(layers))
    }

    fn registers(self, layers: &Bottleneck<'_>) -> usize {
        let weights = 4 * (layers.depth_squares() + self.own_squares(layers) * self.bands) + 2 * layers.taps() + 8;
        let turns = self.own_items(layers).div_ceil(32 * self.warps());
        (weights + turns * if layers.step.epilogue.residual { 6 } else { 4 } + SPARE_REGISTERS).next_multiple_of(8)
    }

    /// Where the hidden patch, the filter's results and the projection's sums start, and where they end.
    fn shared_layout(self, layers: &Bottleneck<'_>) -> [usize; 4] {
        let bytes = |pixels, squares_across: usize| squares(pixels) * SIDE * (32 * squares_across + 16);
        let hidden = layers.expansion.map_or(0, |_| bytes(self.patch(layers), layers.depth_squares()));
        let filtered = hidden + bytes(self.patch(layers), self.bands);
        let sums = filtered + layers.projection.map_or(0, |_| bytes(self.tile, self.bands));
        [hidden, filtered, sums, sums + 16 * (self.slabs(layers) * self.own_items(layers) + 1)]
    }

    /// Each quarter of a multiprocessor has registers for its own warps.
    fn resident_blocks(self, layers: &Bottleneck<'_>) -> usize {
        let by_memory = (layers.arch.shared_bytes() + 1024) / (self.shared_layout(layers)[3] + 1024);
        by_memory.min(512 / self.registers(layers) * 4 / self.warps()).min(8)
    }

    /// Blocks on one multiprocessor add up the first part, and overlap the second. The constants were fitted to an
    /// H100's times for single tactics, which they give to about a tenth.
    pub(super) fn cycles(self, layers: &Bottleneck<'_>) -> f64 {
        let cluster = self.cluster(layers);
        // A cluster must lie within one group of multiprocessors, so large ones leave some idle.
        let usable = layers.arch.multiprocessors() * if cluster > 2 { 10 } else { 11 } / 11;
        let per_multiprocessor = self.blocks(layers).div_ceil(usable);
        let waves = per_multiprocessor.div_ceil(self.resident_blocks(layers));
        let (patch, tile, depth) = (squares(self.patch(layers)), squares(self.tile), layers.depth_squares());
        let (expanded, copied) = if depth > 0 { (patch, patch * depth) } else { (0, patch * self.bands) };
        let (sent, peers) = if cluster > 1 { (tile * layers.width_squares(), cluster) } else { (0, 0) };

        let per_band = 8.3 * (expanded * (depth + 1)) as f64 + 3.7 * (tile * layers.taps()) as f64;
        let throughput = (70 * self.warps() + 6 * copied + 56 * sent) as f64 + self.bands as f64 * per_band;
        let per_warp = 202 * expanded.div_ceil(self.sharers) + 26 * tile.div_ceil(self.sharers) * layers.taps();
        let latency = (36 * peers + per_warp + 138 * copied / self.warps()) as f64;
        let own = 1600.0 + per_multiprocessor as f64 * throughput + waves as f64 * latency;
        own.max(memory_cycles(layers.step.inputs.iter().chain([&layers.step.output]).map(bytes_of).sum()))
    }

    pub(super) fn launch(self, layers: Bottleneck<'_>) -> Launch<'_> {
        let Bottleneck { arch, step, expansion, filter, projection } = layers;
        let (mut source, [hidden, filtered, sums, shared_bytes]) =
            (Source::new(arch, step), self.shared_layout(&layers));
        let filtering = &step.parts[usize::from(expansion.is_some())];
        source.pictures(step, step.inputs[0].shape[1], step.output.shape[1]);
        source.picture("Filtered", &filtering.output, filter.groups);
        source.phases(&filter.phases, [filter.input_step, filter.output_step], |_| 0);
        for (name, sizes) in [("TILE", self.tile), ("TILES", self.tiles(&layers)), ("PATCH", self.patch(&layers))] {
            source.ints([(format!("{name}_Y"), sizes[0]), (format!("{name}_X"), sizes[1])]);
        }
        // Without a projection, its sizes only have to compile.
        source.ints([
            ("DEPTH", step.inputs[0].shape[1]),
            ("HIDDEN", filter.groups),
            ("WIDTH", layers.width().max(1)),
            ("DEPTH_SQUARES", layers.depth_squares()),
            ("WIDTH_SQUARES", layers.width_squares()),
            ("OWN_SQUARES", self.own_squares(&layers).max(1)),
            ("WARPS_ACROSS", evened(layers.width_squares().max(1), self.warps())),
            ("SLABS", self.slabs(&layers)),
            ("BANDS", self.bands),
            ("SHARERS", self.sharers),
            ("RESIDENT_BLOCKS", self.resident_blocks(&layers)),
            ("HIDDEN_START", hidden),
            ("FILTERED_START", filtered),
            ("SUMS_START", sums),
        ]);
        source.flag("EXPANDS", expansion.is_some());
        source.flag("PROJECTS", projection.is_some());
        for (name, part) in [("after_expansion", &step.parts[0]), ("after_filter", filtering)] {
            source.line(format_args!("INLINE f32 {name}(f32 x) {{ return {}; }}", unary(part.epilogue.after)));
        }
        source.define("CLUSTER", if self.cluster(&layers) > 1 { "__cluster_dims__(SLABS, 1, 1)" } else { "" });
        source.define("MMA", HALF_MMA);
        source.line("typedef f16 Term;");
        let text = source.finish(&[
            include_str!("../../kernels/background.cu"),
            include_str!("../../kernels/residual.cu"),
            include_str!("../../kernels/bottleneck.cu"),
        ]);
        let mut launch = Launch::new(text, self.blocks(&layers), 32 * self.warps());
        launch.size.shared_bytes = shared_bytes;
        launch.with_constants(move || layers.pack())
    }
}

/// The least size that covers `all` in as few pieces as `most` does.
fn evened(all: usize, most: usize) -> usize {
    all.div_ceil(all.div_ceil(most))
}

fn squares([rows, columns]: [usize; 2]) -> usize {
    (rows * columns).div_ceil(SIDE)
}

impl fmt::Display for Slabs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "mma.{}by{}x{}.warps{}", self.tile[0], self.tile[1], SIDE * self.bands, self.warps())
    }
}
