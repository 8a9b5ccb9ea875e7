//! Seeded networks of the operators that compare, count and index. They start from whole numbers, which every
//! precision holds exactly, so that ties are real and fall the same way everywhere.

use fastrand::Rng;
use tenon_ir::*;

use crate::generator::Generator;

const TYPES: [DType; 9] =
    [DType::F32, DType::I8, DType::U8, DType::I16, DType::I32, DType::U32, DType::I64, DType::U64, DType::Bool];

pub fn network(seed: u64) -> Graph {
    let mut random = Rng::with_seed(seed);
    let shape = [random.usize(1..3), random.usize(1..6), 4, *random.choice(&[1, 7, 33, 150]).unwrap()];
    let mut g = Generator::new(random, shape);
    let (input, scale) = (g.pictures[0], g.graph.add_constant("scale", Tensor::new(&[], vec![4f32]).unwrap()));
    let scaled = g.node(Op::Binary(Binary::Mul), &[input, scale]).unwrap();
    let whole = g.node(Op::Unary(Unary::Round), &[scaled]).unwrap();
    let integers = g.node(Op::Cast(DType::I64), &[whole]).unwrap();
    // Each seed takes the next few cases, so that a few seeds cover them all.
    for case in seed * 5..seed * 5 + 5 {
        let dtype = g.pick(&TYPES);
        let x = g.node(Op::Cast(dtype), &[integers]).unwrap();
        let result = match case % 10 {
            0 | 1 => arithmetic(&mut g, x),
            2 => reduction(&mut g, x),
            3 => sort(&mut g, x),
            4 => gather(&mut g, x, integers),
            5 => scatter(&mut g, x, integers),
            6 => suppress(&mut g, whole),
            7 => roi_align(&mut g, scaled, integers),
            8 => function(&mut g, input),
            _ => running_sum(&mut g, x),
        };
        g.pictures.push(result.unwrap());
    }
    g.finish()
}

fn reversed(g: &mut Generator, x: ValueId) -> Option<ValueId> {
    let ranges = g.graph.shape(x).iter().map(|&len| SliceRange { start: len - 1, step: -1, len }).collect();
    g.node(Op::Slice { ranges }, &[x])
}

fn first(g: &mut Generator, x: ValueId, shape: &[usize]) -> Option<ValueId> {
    let (all, count) = (g.graph[x].ty.elements(), shape.iter().product::<usize>());
    let repeated =
        g.reshape(x, &[all]).and_then(|flat| g.node(Op::Expand { shape: vec![count.div_ceil(all), all] }, &[flat]))?;
    let flat = g.reshape(repeated, &[count.div_ceil(all) * all])?;
    g.node(Op::Slice { ranges: vec![SliceRange::new(0, count)] }, &[flat]).and_then(|part| g.reshape(part, shape))
}

fn arithmetic(g: &mut Generator, x: ValueId) -> Option<ValueId> {
    use Binary::*;
    let (y, is_float) = (reversed(g, x)?, g.graph[x].ty.dtype.is_float());
    let ops = [Add, Sub, Mul, Max, Min, Prelu, Div, Pow, Mod, Rem, And, Or, Xor, ShiftLeft, ShiftRight];
    let mut results = Vec::new();
    for _ in 0..3 {
        // Floats would divide by zero.
        let op = g.pick(&ops[..if is_float { 6 } else { ops.len() }]);
        results.push(g.node(Op::Binary(op), &[x, y])?);
    }
    let (compare, unary) = (
        g.pick(&[Equal, Less, LessOrEqual]),
        g.pick(&[Unary::Relu, Unary::Abs, Unary::Neg, Unary::Sign, Unary::Clip { min: -2.0, max: 3.0 }]),
    );
    let (condition, other) = (g.node(Op::Binary(compare), &[x, y])?, g.node(Op::Unary(unary), &[y])?);
    results.push(g.node(Op::Select, &[condition, x, other])?);
    g.node(Op::Concat { axis: 0 }, &results)
}

fn reduction(g: &mut Generator, x: ValueId) -> Option<ValueId> {
    let axis = g.random.usize(..4);
    let (kind, axes) = match g.pick(&[Reduction::Sum, Reduction::Max, Reduction::Min, Reduction::Product]) {
        Reduction::Product => (Reduction::Product, vec![2]),
        kind => (kind, (0..4).filter(|&i| i == axis || g.random.bool()).collect()),
    };
    g.node(Op::Reduce { kind, axes }, &[x])
}

fn running_sum(g: &mut Generator, x: ValueId) -> Option<ValueId> {
    let axis = g.random.usize(..4);
    g.node(Op::CumulativeSum { axis }, &[x])
}

fn sort(g: &mut Generator, x: ValueId) -> Option<ValueId> {
    let (axis, descending) = (g.pick(&[1, 2, 3, 3, 3]), g.random.bool());
    let extent = g.graph.shape(x)[axis];
    let count = g.pick(&[1, extent.div_ceil(2), extent]);
    g.node(Op::ArgSort { axis, count, descending }, &[x])
}

fn gather(g: &mut Generator, x: ValueId, integers: ValueId) -> Option<ValueId> {
    let (shape, axis) = (g.pick(&[&[][..], &[5], &[2, 3]]), g.random.usize(..4));
    let indices = first(g, integers, shape)?;
    g.node(Op::Gather { axis }, &[x, indices])
}

fn scatter(g: &mut Generator, x: ValueId, integers: ValueId) -> Option<ValueId> {
    let (columns, combine) = (g.pick(&[1, 5]), g.pick(&[None, Some(Binary::Add), Some(Binary::Max)]));
    let other = reversed(g, x)?;
    let inputs = [first(g, x, &[9, columns])?, first(g, integers, &[7])?, first(g, other, &[7, columns])?];
    g.node(Op::Scatter { combine }, &inputs)
}

fn suppress(g: &mut Generator, whole: ValueId) -> Option<ValueId> {
    let (n, own) = (g.pick(&[1, 20, 300]), g.pick(&[1, 3]));
    let other = reversed(g, whole)?;
    let inputs = [first(g, whole, &[2, own, n, 4])?, first(g, other, &[2, 3, n])?];
    let rule = Suppress {
        min_score: g.pick(&[-9.0, 1.0]),
        candidates: g.pick(&[10, 1000]),
        max_overlap: g.pick(&[0.0, 0.25, 0.5]),
        count: g.pick(&[3, 40]),
    };
    g.node(Op::Suppress(rule), &inputs)
}

fn roi_align(g: &mut Generator, scaled: ValueId, integers: ValueId) -> Option<ValueId> {
    let sizes = g.node(Op::Unary(Unary::Abs), &[scaled])?;
    let inputs = [g.pictures[0], first(g, sizes, &[6, 4])?, first(g, integers, &[6])?];
    let align = RoiAlign {
        size: [2, 3],
        samples: g.pick(&[0, 2]),
        scale: g.pick(&[0.5, 1.0]),
        half_pixel: g.random.bool(),
        max: g.random.bool(),
    };
    g.node(Op::RoiAlign(align), &inputs)
}

fn function(g: &mut Generator, input: ValueId) -> Option<ValueId> {
    use Unary::*;
    // Between 0 and 1, which is in every domain but one.
    let (x, mut results) = (g.node(Op::Unary(Sigmoid), &[input])?, Vec::new());
    let above_one = g.node(Op::Unary(Exp), &[x])?;
    for _ in 0..3 {
        let op = g.pick(&[Log, Erf, Gelu, Softplus, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh]);
        results.push(g.node(Op::Unary(op), &[if op == Acosh { above_one } else { x }])?);
    }
    let (op, divisor) = (
        g.pick(&[Binary::Mod, Binary::Rem]),
        g.graph.add_constant("divisor", Tensor::new(&[], vec![-0.375f32]).unwrap()),
    );
    results.extend([g.node(Op::Binary(Binary::Pow), &[x, input])?, g.node(Op::Binary(op), &[input, divisor])?]);
    g.node(Op::Concat { axis: 0 }, &results)
}
