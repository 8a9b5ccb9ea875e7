//! What one trip through SDP can do: two stages, each an ALU, a multiplier and a ReLU, and then a table.

use tenon_ir::Unary;

use crate::cube::{Cube, Cut};
use crate::hardware::{LARGEST_HALF, LEAST_HALF};
use crate::steps::largest;

#[derive(Clone, Debug)]
pub(crate) enum Operand {
    /// One real number, or one for each channel.
    Numbers(Vec<f32>),
    /// A single pixel in memory, which serves for every pixel.
    Gate(Cube),
    Elements(Cube),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Alu {
    Max,
    Min,
    Sum,
}

/// Element-wise work on real numbers.
#[derive(Clone, Debug)]
pub(crate) enum Step {
    Alu(Alu, Operand),
    Scale(Operand),
    /// Multiplies only what is negative.
    Prelu(Vec<f32>),
    Relu,
    Table(Unary),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Stage {
    pub alu: Option<(Alu, Operand)>,
    pub factor: Option<Operand>,
    pub prelu: bool,
    pub relu: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Pass {
    pub stages: Vec<Stage>,
    pub table: Option<Unary>,
    is_integer: bool,
}

/// The item of a channel in a list that has one for each channel, or one for all.
pub(crate) fn of_channel<T: Copy>(items: &[T], channel: usize) -> T {
    items[channel.min(items.len() - 1)]
}

fn combine(a: &[f32], b: &[f32], op: fn(f32, f32) -> f32) -> Vec<f32> {
    (0..a.len().max(b.len())).map(|channel| op(of_channel(a, channel), of_channel(b, channel))).collect()
}

impl Operand {
    pub fn number(number: f32) -> Self {
        Self::Numbers(vec![number])
    }

    pub fn cube(&self) -> Option<Cube> {
        match self {
            Self::Numbers(_) => None,
            Self::Gate(cube) | Self::Elements(cube) => Some(*cube),
        }
    }

    fn cut(&mut self, cut: &Cut) {
        match (self, cut) {
            (Self::Numbers(numbers), Cut::Channels(range)) if numbers.len() > 1 => {
                *numbers = numbers[range.clone()].into();
            }
            (Self::Gate(cube), Cut::Channels(_)) | (Self::Elements(cube), _) => *cube = cube.cut(cut),
            _ => {}
        }
    }
}

impl Stage {
    /// A stage has one memory port, which gives the ALU and the multiplier their operands in one array.
    fn can_multiply_by(&self, factor: &Operand) -> bool {
        let shares = |(_, own): &(Alu, Operand)| own.cube().is_none() && factor.cube().is_none();
        self.factor.is_none() && self.alu.as_ref().is_none_or(shares)
    }
}

impl Pass {
    pub fn new(is_integer: bool) -> Self {
        Self { stages: Vec::new(), table: None, is_integer }
    }

    pub fn scaling(is_integer: bool, factor: Operand) -> Self {
        Self { stages: vec![Stage { factor: Some(factor), ..Stage::default() }], ..Self::new(is_integer) }
    }

    /// For the sums of a convolution. In integers, the first multiplier gives all channels one unit.
    pub fn with_bias(is_integer: bool, bias: Vec<f32>) -> Self {
        let (alu, factor) = (Some((Alu::Sum, Operand::Numbers(bias))), is_integer.then(|| Operand::number(1.0)));
        Self { stages: vec![Stage { alu, factor, ..Stage::default() }], ..Self::new(is_integer) }
    }

    /// Of a pass that [`Self::with_bias`] began.
    pub fn bias(&self) -> &[f32] {
        match self.stages.first().and_then(|stage| stage.alu.as_ref()) {
            Some((Alu::Sum, Operand::Numbers(bias))) => bias,
            _ => &[0.0],
        }
    }

    /// This pass and then the steps, if there is room for them.
    pub fn then(&self, steps: &[Step]) -> Option<Self> {
        let mut pass = self.clone();
        for step in merge_affine(steps) {
            let size = |numbers: &[f32]| largest(numbers.iter().copied());
            pass = match &step {
                _ if self.is_integer => pass.push(step)?,
                // FP16 holds the root of a factor that it cannot hold itself.
                Step::Scale(Operand::Numbers(factors))
                    if size(factors) > 0.0 && !(LEAST_HALF..=LARGEST_HALF).contains(&size(factors)) =>
                {
                    let root = Some(size(factors).sqrt()).filter(|&root| root <= LARGEST_HALF)?;
                    let rest = Operand::Numbers(factors.iter().map(|factor| factor / root).collect());
                    pass.push(Step::Scale(Operand::number(root)))?.push(Step::Scale(rest))?
                }
                Step::Alu(Alu::Sum, Operand::Numbers(terms)) if size(terms) > LARGEST_HALF => return None,
                _ => pass.push(step)?,
            };
        }
        Some(pass)
    }

    /// Makes room to move the zero. Only copies and single products read a source whose zero is not 0.
    pub fn between(mut self, source: Cube, result: Cube) -> Self {
        let is_scaled = |stage: &Stage| matches!(stage.factor, Some(Operand::Numbers(_))) && !stage.prelu;
        if (source.zero, result.zero) != (0, 0)
            && !self.stages.iter().any(is_scaled)
            && self.free_unit().is_none()
            && self.stages.len() < 2
        {
            self.stages.push(Stage { factor: Some(Operand::number(1.0)), ..Stage::default() });
        }
        if source.zero != 0 {
            debug_assert!(self.stages[0].alu.is_none());
            self.stages[0].alu = Some((Alu::Sum, Operand::number(0.0)));
        }
        self
    }

    fn push(mut self, step: Step) -> Option<Self> {
        if self.table.is_some() {
            return None;
        }
        let prelu = matches!(step, Step::Prelu(_));
        match step {
            Step::Alu(alu, operand) => {
                if self.is_integer && (alu == Alu::Sum || operand.cube().is_some()) {
                    self.free_unit()?;
                } else if self.is_integer {
                    // A limit can do with any unit, but is more exact in a fine one.
                    self.free_unit();
                }
                self.stages.push(Stage { alu: Some((alu, operand)), ..Stage::default() });
            }
            Step::Scale(factor) => self.multiply(factor, prelu),
            Step::Prelu(slopes) => self.multiply(Operand::Numbers(slopes), prelu),
            Step::Relu => self.last_stage(|stage| !stage.prelu).relu = true,
            Step::Table(function) => self.table = Some(function),
        }
        (self.stages.len() <= 2).then_some(self)
    }

    fn multiply(&mut self, factor: Operand, prelu: bool) {
        let stage = self.last_stage(|stage| !stage.relu && stage.can_multiply_by(&factor));
        (stage.factor, stage.prelu) = (Some(factor), prelu);
    }

    /// Integers can meet an operand only in its unit, so a constant multiplier before it must be free to choose that.
    fn free_unit(&mut self) -> Option<()> {
        let (stage, one) = (self.last_stage(|_| true), Operand::number(1.0));
        if stage.can_multiply_by(&one) {
            stage.factor = Some(one);
        }
        (matches!(stage.factor, Some(Operand::Numbers(_))) && !stage.prelu).then_some(())
    }

    fn last_stage(&mut self, has_room: impl Fn(&Stage) -> bool) -> &mut Stage {
        if !self.stages.last().is_some_and(has_room) {
            self.stages.push(Stage::default());
        }
        let last = self.stages.len() - 1;
        &mut self.stages[last]
    }

    pub fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.stages.iter().flat_map(|stage| stage.alu.iter().map(|(_, operand)| operand).chain(&stage.factor))
    }
}

/// Makes each run of constant sums and products one product and one sum.
fn merge_affine(steps: &[Step]) -> Vec<Step> {
    let is_affine =
        |step: &Step| matches!(step, Step::Alu(Alu::Sum, Operand::Numbers(_)) | Step::Scale(Operand::Numbers(_)));
    let mut merged = Vec::new();
    for run in steps.chunk_by(|a, b| is_affine(a) && is_affine(b)) {
        if run.len() == 1 {
            merged.extend_from_slice(run);
            continue;
        }
        let (mut scale, mut shift) = (vec![1.0], vec![0.0]);
        for step in run {
            match step {
                Step::Scale(Operand::Numbers(factors)) => {
                    [scale, shift] = [&scale, &shift].map(|own| combine(own, factors, |a, b| a * b));
                }
                Step::Alu(_, Operand::Numbers(terms)) => shift = combine(&shift, terms, |a, b| a + b),
                _ => {}
            }
        }
        merged.push(Step::Scale(Operand::Numbers(scale)));
        merged.extend(shift.iter().any(|&term| term != 0.0).then_some(Step::Alu(Alu::Sum, Operand::Numbers(shift))));
    }
    merged
}

/// Where results go, and what is done to them on the way.
#[derive(Clone, Debug)]
pub(crate) struct Sink {
    pub cube: Cube,
    pub pass: Pass,
}

impl Sink {
    pub fn cut(&self, cut: &Cut) -> Self {
        let mut pass = self.pass.clone();
        for stage in &mut pass.stages {
            stage.alu.iter_mut().map(|(_, operand)| operand).chain(&mut stage.factor).for_each(|own| own.cut(cut));
        }
        Self { cube: self.cube.cut(cut), pass }
    }

    pub fn has_scattered_pixel(&self) -> bool {
        self.pass.operands().filter_map(Operand::cube).chain([self.cube]).any(Cube::is_scattered_pixel)
    }
}

impl Step {
    pub fn reads_picture(&self) -> bool {
        matches!(self, Self::Alu(_, Operand::Elements(_)) | Self::Scale(Operand::Elements(_)))
    }
}
