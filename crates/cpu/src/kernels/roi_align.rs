//! Pools samples of regions, one row of bins per task. Vectors run along the channels.

use tenon_runtime::{Plan, Step};

use super::typed::Array;
use super::{Kernel, Memory, Picture};
use crate::simd::{Simd, math};

pub(super) struct RoiAlign<S> {
    s: S,
    align: tenon_ir::RoiAlign,
    input: Picture,
    output: Picture,
    boxes: (Array, [isize; 2]),
    images: (Array, isize),
}

/// A bin along one axis.
struct Span {
    start: f32,
    size: f32,
    samples: usize,
    extent: usize,
}

impl Span {
    /// Each sample has two taps: a position and its weight.
    #[inline(always)]
    fn tap(&self, tap: usize) -> (isize, f32) {
        let position = self.start + ((tap / 2) as f32 + 0.5) * self.size / self.samples as f32;
        if !(position >= -1.0 && position <= self.extent as f32) {
            return (0, 0.0);
        }
        let position = position.clamp(0.0, (self.extent - 1) as f32);
        let (pixel, weight) =
            if tap % 2 == 1 { (position.ceil(), position.fract()) } else { (position, 1.0 - position.fract()) };
        ((pixel as usize).min(self.extent - 1) as isize, weight)
    }
}

impl<S: Simd> RoiAlign<S> {
    pub fn new(s: S, plan: &Plan, step: &Step, align: tenon_ir::RoiAlign) -> Self {
        let (boxes, images) = (&step.inputs[1], &step.inputs[2]);
        Self {
            s,
            align,
            input: Picture::new(plan, &step.inputs[0]),
            output: Picture::new(plan, &step.output),
            boxes: (Array::new(plan, boxes), [boxes.strides[0], boxes.strides[1]]),
            images: (Array::new(plan, images), images.strides[0]),
        }
    }

    fn span(&self, corners: [f32; 4], axis: usize, bin: usize) -> Span {
        let align = self.align;
        let [low, high] = [1 - axis, 3 - axis].map(|k| corners[k] * align.scale - 0.5 * f32::from(align.half_pixel));
        let size = (high - low).max(if align.half_pixel { f32::NEG_INFINITY } else { 1.0 }) / align.size[axis] as f32;
        let samples =
            if align.samples > 0 { align.samples } else { (size.ceil() as usize).min(tenon_ir::RoiAlign::MAX_SAMPLES) };
        Span { start: low + bin as f32 * size, size, samples, extent: self.input.shape[2 + axis] }
    }

    #[inline(always)]
    unsafe fn row(&self, region: usize, y: usize, memory: Memory) {
        let (s, channels, (boxes, [per_box, per_corner])) = (self.s, self.input.shape[1], self.boxes);
        // SAFETY: the region exists, its image is wrapped into the batch, and taps are clamped into the picture.
        unsafe {
            let corners =
                [0, 1, 2, 3].map(|k| boxes.get(memory, region as isize * per_box + k * per_corner).float() as f32);
            let image = self.images.0.index(memory, region as isize * self.images.1, self.input.shape[0]) as usize;
            let rows = self.span(corners, 0, y);
            for x in 0..self.align.size[1] {
                let columns = self.span(corners, 1, x);
                let samples = rows.samples * columns.samples;
                for channel in (0..channels).step_by(S::LANES) {
                    let lanes = S::LANES.min(channels - channel);
                    let mut total = s.splat(if self.align.max && samples > 0 { f32::NEG_INFINITY } else { 0.0 });
                    for tap in 0..4 * samples {
                        let (row, column) =
                            (rows.tap(tap / (2 * columns.samples)), columns.tap(tap % (2 * columns.samples)));
                        let pixel = s.load_first(self.input.pixel(memory, image, row.0, column.0).add(channel), lanes);
                        let term = s.mul(pixel, s.splat(row.1 * column.1));
                        total = if self.align.max { math::max(s, term, total) } else { s.add(term, total) };
                    }
                    let (divisor, stride) = (
                        if self.align.max { 1 } else { samples.max(1) },
                        self.output.strides[1] / size_of::<f32>() as isize,
                    );
                    let output =
                        self.output.pixel(memory, region, y as isize, x as isize).offset(channel as isize * stride);
                    s.store_strided(output, stride, s.div(total, s.splat(divisor as f32)), lanes);
                }
            }
        }
    }
}

impl<S: Simd> Kernel for RoiAlign<S> {
    fn tasks(&self) -> usize {
        self.output.shape[0] * self.align.size[0]
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        self.s.enter(
            #[inline(always)]
            // SAFETY: passed on from the caller.
            || unsafe { self.row(task / self.align.size[0], task % self.align.size[0], memory) },
        );
    }
}
