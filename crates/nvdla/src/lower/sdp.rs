//! Gives a pass its numbers: FP16 operands, or the integers, shifts and units that stand for the same reals.

use tenon_loadable::{Activation, AluType, OperandMode, Precision, SdpOp, StageType};

use crate::cube::{Cube, Cut, pieces};
use crate::hardware::{MAX_EXTENT, converter, half_bits, multiplier, shift_for};
use crate::pass::{Alu, Operand, Sink, Stage, of_channel};
use crate::program::{Program, Sdp, Work};
use crate::steps::largest;
use crate::tables::{self, Units};

/// Values are scaled to at most this many units, which leaves a 32-bit lane room for a product with a byte.
const FULL_SCALE: f64 = (1 << 23) as f64;
const LARGEST_OPERAND: f64 = i16::MAX as f64;
const LARGEST_SHIFT: u8 = 47;

/// What the integers on their way through SDP stand for.
#[derive(Clone)]
pub(crate) struct Integers {
    /// The real number of a 1: for each channel, or for all.
    pub units: Vec<f64>,
    /// The integer of a real 0, likewise. The first sum takes it away.
    pub zeros: Vec<f64>,
    /// No real magnitude exceeds this.
    pub bound: f64,
}

/// The most that an operand can move a magnitude to, or by.
fn reach(alu: Alu, operand: &Operand) -> f64 {
    f64::from(match (operand, alu) {
        (Operand::Numbers(numbers), Alu::Sum) => largest(numbers.iter().copied()),
        (Operand::Numbers(numbers), Alu::Max) => largest(numbers.iter().map(|number| number.max(0.0))),
        (Operand::Numbers(numbers), Alu::Min) => largest(numbers.iter().map(|number| number.min(0.0))),
        (Operand::Gate(cube) | Operand::Elements(cube), _) => cube.bound(),
    })
}

fn multipliers(ratios: &[f64]) -> (Vec<i16>, u8) {
    let shift = shift_for(ratios.iter().fold(0.0, |most, ratio| ratio.abs().max(most)), LARGEST_SHIFT);
    (ratios.iter().map(|&ratio| multiplier(ratio, shift)).collect(), shift)
}

impl Integers {
    pub fn stored(cube: Cube) -> Self {
        Self { units: vec![cube.step.into()], zeros: vec![cube.zero.into()], bound: cube.bound().into() }
    }

    fn with_units(&self, numbers: &[f32], combine: fn(f64, f64) -> f64) -> Vec<f64> {
        let channels = 0..numbers.len().max(self.units.len());
        channels.map(|channel| combine(of_channel(numbers, channel).into(), of_channel(&self.units, channel))).collect()
    }

    /// The ALU's constants, if it has any, and how far its operand is shifted left.
    fn meet(&mut self, alu: Alu, operand: &Operand) -> (Vec<i16>, u8) {
        self.bound += reach(alu, operand);
        match operand {
            Operand::Numbers(numbers) => {
                let mut exact = self.with_units(numbers, |number, unit| number / unit);
                let zeros = std::mem::replace(&mut self.zeros, vec![0.0]);
                exact.iter_mut().enumerate().for_each(|(channel, own)| *own -= of_channel(&zeros, channel));
                let most = exact.iter().fold(0.0, |most, own| own.abs().max(most));
                let shift = (most / LARGEST_OPERAND).log2().ceil().clamp(0.0, 16.0);
                (exact.iter().map(|own| (own / shift.exp2()).round() as i16).collect(), shift as u8)
            }
            Operand::Gate(cube) | Operand::Elements(cube) => {
                (Vec::new(), (f64::from(cube.step) / self.units[0]).log2().round() as u8)
            }
        }
    }

    /// The multiplier's constants, if it has any, and the right shift. Constants also set the unit for the `next` ALU.
    fn multiply(
        &mut self,
        factor: &Operand,
        prelu: bool,
        next: Option<&(Alu, Operand)>,
        result: Cube,
    ) -> (Vec<i16>, u8) {
        // The output converter states the result's zero in this unit, in 32 bits.
        let least = f64::from(result.step) / FULL_SCALE;
        let factors = match factor {
            Operand::Numbers(factors) => factors,
            Operand::Gate(cube) | Operand::Elements(cube) => {
                let unit = self.units[0] * f64::from(cube.step);
                let shift = (least / unit).log2().ceil().clamp(0.0, LARGEST_SHIFT.into());
                (self.units, self.bound) = (vec![unit * shift.exp2()], self.bound * f64::from(cube.bound()));
                return (Vec::new(), shift as u8);
            }
        };
        let most = f64::from(largest(factors.iter().copied()));
        if prelu {
            self.bound *= most.max(1.0);
            return multipliers(&factors.iter().map(|&slope| slope.into()).collect::<Vec<_>>());
        }
        self.bound *= most;
        let products = self.with_units(factors, |factor, unit| factor * unit);
        let roomy = (self.bound + next.map_or(0.0, |(alu, operand)| reach(*alu, operand))) / FULL_SCALE;
        let finest = products.iter().fold(roomy.max(least), |unit, own| unit.max(own.abs() / LARGEST_OPERAND));
        // An operand from memory can only be shifted, so its step must be the unit times a power of two.
        let step = next.and_then(|(_, operand)| operand.cube()).map(|cube| f64::from(cube.step));
        let unit = step.map_or(finest, |step| step / (step / finest).log2().floor().max(0.0).exp2());
        self.units = vec![unit];
        multipliers(&products.iter().map(|product| product / unit).collect::<Vec<_>>())
    }
}

impl Program {
    /// From memory to memory.
    pub fn process(&mut self, source: Cube, sink: &Sink) {
        let extents = source.extents();
        let split = match (0..3).find(|&axis| extents[axis] > MAX_EXTENT) {
            Some(axis) => Some((axis, MAX_EXTENT)),
            None => (source.is_scattered_pixel() || sink.has_scattered_pixel()).then_some((0, source.lanes)),
        };
        let Some((axis, size)) = split else {
            let sink = Sink { cube: sink.cube, pass: sink.pass.clone().between(source, sink.cube) };
            let sdp = self.sdp(self.hardware.is_integer.then(|| Integers::stored(source)), &sink);
            return self.push(Work::Sdp { source, sdp });
        };
        for cut in pieces(extents[axis], size).map(|piece| Cut::along(axis, piece)) {
            self.process(source.cut(&cut), &sink.cut(&cut));
        }
    }

    /// `integers` is `None` in FP16.
    pub fn sdp(&mut self, mut integers: Option<Integers>, Sink { cube: result, pass }: &Sink) -> Sdp {
        let precision = self.hardware.precision;
        let mut op = SdpOp { src_precision: precision, dst_precision: precision, ..SdpOp::default() };
        let mut operands = [None; 2];
        for (index, registers) in [&mut op.x1, &mut op.x2].into_iter().enumerate().take(pass.stages.len()) {
            let next = pass.stages.get(index + 1).and_then(|next| next.alu.as_ref());
            (*registers, operands[index]) = self.stage(&pass.stages[index], next, integers.as_mut(), *result);
        }
        let (step, mut unit) = (f64::from(result.step), integers.map(|integers| integers.units[0]));
        if let Some(function) = pass.table {
            // Entries saturate at twice the result's range, and at least a few intervals of the table from 0.
            let units = unit.map(|input| Units { input, output: (2.0 * 127.0 * step + 0.25) / LARGEST_OPERAND });
            op.lut_index = self.table(tables::activation(function, units));
            op.y = tenon_loadable::Stage { enable: true, act: Activation::Lut, precision, ..op.y };
            unit = units.map(|units| units.output);
        }
        if let Some(unit) = unit {
            op.out_cvt = converter(unit / step);
            op.out_cvt.offset = (-f64::from(result.zero) * step / unit).round() as i32;
        }
        Sdp { op, operands, result: *result }
    }

    /// The registers of a stage, and what it reads from memory.
    fn stage(
        &mut self,
        stage: &Stage,
        next: Option<&(Alu, Operand)>,
        mut integers: Option<&mut Integers>,
        result: Cube,
    ) -> (tenon_loadable::Stage, Option<Cube>) {
        let halves = |operand: &Operand| match operand {
            Operand::Numbers(numbers) => (numbers.iter().copied().map(half_bits).collect(), 0),
            _ => (Vec::new(), 0),
        };
        let (terms, shift_value) = match (&stage.alu, &mut integers) {
            (Some((alu, operand)), Some(integers)) => integers.meet(*alu, operand),
            (alu, _) => alu.as_ref().map(|(_, operand)| halves(operand)).unwrap_or_default(),
        };
        let (factors, truncate) = match (&stage.factor, integers) {
            (Some(factor), Some(integers)) => integers.multiply(factor, stage.prelu, next, result),
            (factor, _) => factor.as_ref().map(halves).unwrap_or_default(),
        };
        let mut registers = tenon_loadable::Stage {
            enable: true,
            alu_type: match stage.alu {
                Some((Alu::Max, _)) => AluType::Max,
                Some((Alu::Min, _)) => AluType::Min,
                _ => AluType::Sum,
            },
            kind: match (&stage.alu, &stage.factor) {
                (None, None) => StageType::None,
                (None, Some(_)) => StageType::Multiply,
                (Some(_), None) => StageType::Alu,
                (Some(_), Some(_)) => StageType::Both,
            },
            act: match (stage.relu, stage.prelu) {
                (true, _) => Activation::Relu,
                (_, true) => Activation::Prelu,
                _ => Activation::None,
            },
            shift_value,
            truncate,
            precision: self.hardware.precision,
            ..tenon_loadable::Stage::default()
        };
        let memory = match stage.alu.as_ref().map(|(_, operand)| operand).or(stage.factor.as_ref()) {
            Some(Operand::Elements(cube)) if cube.height * cube.width > 1 => Some((OperandMode::PerElement, *cube)),
            // For a single pixel, the hardware allows only this mode.
            Some(Operand::Gate(cube) | Operand::Elements(cube)) => Some((OperandMode::PerChannel, *cube)),
            _ if terms.len().max(factors.len()) > 1 => {
                registers.precision = if self.hardware.is_integer { Precision::Int16 } else { Precision::Fp16 };
                Some((OperandMode::PerChannel, self.channel_operands([&terms, &factors], result.channels)))
            }
            _ => {
                [registers.alu_operand, registers.mul_operand] =
                    [terms, factors].map(|numbers| numbers.first().map_or(0, |&number| number.into()));
                None
            }
        };
        registers.mode = memory.map_or(OperandMode::PerLayer, |(mode, _)| mode);
        (registers, memory.map(|(_, cube)| cube))
    }

    /// Each channel has its ALU operand and then its factor, as far as the stage uses them.
    fn channel_operands(&mut self, lists: [&[i16]; 2], channels: usize) -> Cube {
        let (lists, lanes): (Vec<_>, _) =
            (lists.into_iter().filter(|list| !list.is_empty()).collect(), self.hardware.lanes);
        let of = |channel: usize| lists.iter().flat_map(move |list| of_channel(list, channel).to_le_bytes());
        let bytes: Vec<_> = (0..channels.next_multiple_of(lanes)).flat_map(of).collect();
        let cube = self.constant_cube(&bytes, 1, [channels, 1, 1], 1.0);
        Cube { atom: lanes * lists.len() * size_of::<i16>(), ..cube }.packed([channels, 1, 1])
    }
}
