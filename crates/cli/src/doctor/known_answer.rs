//! A small network whose answer is known exactly: its numbers are small and whole, so no precision or order of
//! summing rounds them.

use tenon::{Builder, Error, ErrorKind, Network, Result, Tensor};
use tenon_formats::OnnxFile;
use tenon_ir::text;

const CHANNELS: usize = 16;
const FILTERS: usize = 32;
const KERNEL: usize = 3;
const SIDE: usize = 12;
const OUTPUT_SIDE: usize = SIDE - KERNEL + 1;

pub struct KnownAnswer {
    network: Network,
    input: Tensor,
    expected: Vec<f32>,
    /// The network's weights are mapped from a file in it.
    _folder: tempfile::TempDir,
}

impl KnownAnswer {
    pub fn new() -> Result<Self> {
        let mut random = fastrand::Rng::with_seed(0);
        let mut numbers = |count| Vec::from_iter((0..count).map(|_| f32::from(random.i8(-2..=2))));
        let (input, bias) = (numbers(CHANNELS * SIDE * SIDE), numbers(FILTERS));
        let weights = numbers(FILTERS * CHANNELS * KERNEL * KERNEL);
        let spell = |numbers: &[f32]| Vec::from_iter(numbers.iter().map(f32::to_string)).join(" ");
        let graph = text::parse(&format!(
            "%x = input : f32[1,{CHANNELS},{SIDE},{SIDE}]
             %w = const {} : f32[{FILTERS},{CHANNELS},{KERNEL},{KERNEL}]
             %b = const {} : f32[{FILTERS}]
             %sums = conv(window:(kernel:({KERNEL},{KERNEL}))) %x %w %b
             %y = unary(relu) %sums
             output \"y\" %y",
            spell(&weights),
            spell(&bias),
        ))?;
        let folder = crate::destination::private_folder()?;
        let path = folder.path().join("test.onnx");
        OnnxFile::new(&graph, None)?.save(&path)?;
        Ok(Self {
            network: Network::load(&path)?,
            expected: answer(&input, &weights, &bias),
            input: Tensor::new(&[1, CHANNELS, SIDE, SIDE], input)?,
            _folder: folder,
        })
    }

    pub fn run(&self, builder: &Builder) -> Result<()> {
        let outputs = builder.build(&self.network)?.context()?.infer(std::slice::from_ref(&self.input))?;
        let (actual, total) = (outputs[0].to_f32(), self.expected.len());
        match self.expected.iter().enumerate().filter(|&(index, expected)| actual.get(index) != Some(expected)).count()
        {
            0 => Ok(()),
            wrong => {
                Err(Error::new(ErrorKind::Mismatch, "doctor.answer", format!("{wrong} of {total} values are wrong")))
            }
        }
    }
}

fn answer(input: &[f32], weights: &[f32], bias: &[f32]) -> Vec<f32> {
    let mut answer = Vec::new();
    for (filter, bias) in weights.chunks(CHANNELS * KERNEL * KERNEL).zip(bias) {
        for (y, x) in (0..OUTPUT_SIDE).flat_map(|y| (0..OUTPUT_SIDE).map(move |x| (y, x))) {
            let products = filter.iter().enumerate().map(|(tap, weight)| {
                let (channel, row, column) = (tap / (KERNEL * KERNEL), tap / KERNEL % KERNEL, tap % KERNEL);
                weight * input[(channel * SIDE + y + row) * SIDE + x + column]
            });
            answer.push((products.sum::<f32>() + bias).max(0.0));
        }
    }
    answer
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_value_fails_the_run() {
        let mut test = KnownAnswer::new().unwrap();
        test.run(&Builder::new()).unwrap();
        test.expected[70] += 1.0;
        assert_eq!(test.run(&Builder::new()).unwrap_err().diagnostics()[0].message, "1 of 3200 values are wrong");
    }
}
