//! The two operations that NVIDIA's runtime computes on the host, in FP32.

use half::f16;

use crate::memory::{Cube, Element, Memory};

#[derive(Clone, Debug)]
pub struct Cpu {
    pub function: Function,
    pub source: Cube,
    pub destination: Cube,
    /// I8 or F16.
    pub element: Element,
    /// What one INT8 step is worth in the source, then in the destination.
    pub steps: [f32; 2],
}

#[derive(Clone, Copy, Debug)]
pub enum Function {
    Power {
        power: f32,
        scale: f32,
        shift: f32,
    },
    /// Over the whole cube, which is one pixel.
    Softmax,
}

fn offsets(cube: Cube) -> impl Iterator<Item = usize> {
    let width = cube.size.width;
    (0..cube.size.channels)
        .flat_map(move |channel| (0..cube.size.pixels()).map(move |at| cube.offset(channel, at / width, at % width)))
}

fn through_half(value: f32) -> f32 {
    f16::from_f32(value).to_f32()
}

impl Cpu {
    pub fn run(&self, memory: &mut Memory) {
        let from = memory.at(self.source.at);
        let read = |at: usize| match self.element {
            Element::I8 => f32::from(from[at] as i8) * self.steps[0],
            _ => f16::from_le_bytes([from[at], from[at + 1]]).to_f32(),
        };
        let mut values: Vec<_> = offsets(self.source).map(read).collect();
        match self.function {
            Function::Power { power, scale, shift } => {
                values.iter_mut().for_each(|x| *x = libm::powf(shift + scale * *x, power));
            }
            Function::Softmax => {
                let largest = values.iter().copied().map(through_half).fold(f32::NEG_INFINITY, f32::max);
                values.iter_mut().for_each(|x| *x = libm::expf(through_half(*x) - largest));
                let sum: f32 = values.iter().sum();
                values.iter_mut().for_each(|x| *x = through_half(*x / sum));
            }
        }
        let to = memory.at_mut(self.destination.at);
        for (at, value) in offsets(self.destination).zip(values) {
            match self.element {
                Element::I8 => to[at] = (value / self.steps[1]) as i8 as u8,
                _ => to[at..at + 2].copy_from_slice(&f16::from_f32(value).to_le_bytes()),
            }
        }
    }
}
