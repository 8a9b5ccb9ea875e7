//! The type of each operator's result, and the rules that its inputs must meet.

use crate::{
    Conv, Custom, DType, Deconv, Error, Integer, MAX_ELEMENTS, Op, Pool, PoolKind, Reduction, Result, RoiAlign,
    SliceRange, TensorType, Unary, Window, format_shape,
};

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(Error::input("shape", format!($($message)*)));
        }
    };
}

/// The type that `op` gives. Every operator and input that passes can be run by the reference interpreter.
pub fn infer(op: &Op, inputs: &[&TensorType]) -> Result<TensorType> {
    if let Op::Custom(custom) = op {
        custom.check()?;
        require!(custom.inputs().iter().eq(inputs.iter().copied()), "the inputs are not those that it was made for");
        let packed = Custom::packed(custom.outputs());
        return packed.check_limits().map(|()| packed);
    }
    if let Op::Integer(integer) = op {
        return integer_type(integer, inputs);
    }
    if let Op::Quantize(grid) = op {
        require!(grid.is_valid(), "a scale of {:e} is out of range", grid.step);
        require!(inputs.iter().all(|ty| ty.dtype == DType::F32), "only f32 can be quantised");
    }
    let arity = match op {
        Op::Conv(_) | Op::Deconv(_) | Op::Scatter { .. } | Op::Select | Op::RoiAlign(_) => 3,
        Op::MatMul { .. } => inputs.len().clamp(2, 3),
        Op::Binary(_) | Op::Gather { .. } | Op::Suppress(_) => 2,
        Op::Concat { .. } => inputs.len().max(1),
        _ => 1,
    };
    require!(inputs.len() == arity, "{} takes {arity} inputs, not {}", op.name(), inputs.len());
    let dtype = result_dtype(op, inputs)?;
    let shapes: Vec<&[usize]> = inputs.iter().map(|ty| ty.shape.as_slice()).collect();

    let ty = TensorType::new(dtype, result_shape(op, &shapes)?);
    ty.check_limits()?;
    Ok(ty)
}

fn integer_type(Integer { op, grid, multipliers }: &Integer, inputs: &[&TensorType]) -> Result<TensorType> {
    require!(!matches!(op, Op::Integer(_) | Op::Custom(_)), "{} cannot sum in integers", op.name());
    let dtypes = inputs.iter().map(|ty| ty.dtype);
    require!(dtypes.zip([DType::F32, DType::I8, DType::F32]).all(|(a, b)| a == b), "the weights must be i8");
    let reals: Vec<_> = inputs.iter().map(|ty| TensorType::new(DType::F32, ty.shape.clone())).collect();
    let ty = infer(op, &reals.iter().collect::<Vec<_>>())?;
    let (channels, terms, limit) = match (op, inputs) {
        (Op::Conv(_) | Op::Deconv(_) | Op::MatMul { .. }, [_, weights, bias]) => {
            (bias.elements(), weights.elements() / bias.elements().max(1), Integer::MAX_PRODUCTS)
        }
        (Op::Pool(Pool { kind: PoolKind::Max, .. }), _) => (1, 1, 1),
        (Op::Pool(pool), _) => (1, pool.window.kernel.iter().product(), Integer::MAX_TERMS),
        (Op::Reduce { kind: Reduction::Sum, axes }, [x]) => {
            (1, axes.iter().map(|&axis| x.shape[axis]).product(), Integer::MAX_TERMS)
        }
        _ => return Err(Error::input("shape", format!("{} cannot sum in integers", op.name()))),
    };
    require!(!matches!(op, Op::Pool(_)) || multipliers[..] == [grid.step], "a pool keeps its input's scale");
    require!(terms <= limit, "a sum of {terms} terms is longer than the {limit} that 32 bits hold");
    require!(grid.is_valid() && multipliers.len() == channels, "the scales do not suit {channels} channels");
    Ok(ty)
}

fn result_dtype(op: &Op, inputs: &[&TensorType]) -> Result<DType> {
    let mut dtypes: Vec<_> = inputs.iter().map(|ty| ty.dtype).collect();
    let steering = match op {
        Op::Select => Some(dtypes.remove(0)),
        Op::Gather { .. } | Op::Scatter { .. } => Some(dtypes.remove(1)),
        Op::RoiAlign(_) => Some(dtypes.remove(2)),
        _ => None,
    };
    if let Some(steering) = steering {
        require!(*op != Op::Select || steering == DType::Bool, "a condition must be boolean, not {steering}");
        require!(!steering.is_float(), "indices must be integers, not {steering}");
    }
    let first = dtypes[0];
    for other in dtypes {
        require!(other == first, "the inputs mix {first} and {other} elements");
    }
    let needs_floats = match op {
        Op::Unary(unary) => !matches!(unary, Unary::Relu | Unary::Clip { .. } | Unary::Abs | Unary::Neg | Unary::Sign),
        Op::Conv(_) | Op::Deconv(_) | Op::Pool(_) | Op::Resize(_) | Op::Lrn(_) => true,
        Op::MatMul { .. } | Op::Softmax { .. } | Op::Normalize { .. } | Op::Suppress(_) | Op::RoiAlign(_) => true,
        _ => false,
    };
    require!(first.is_float() || !needs_floats, "{} needs floating-point elements, not {first}", op.name());
    if let Op::Binary(binary) | Op::Scatter { combine: Some(binary) } = op {
        require!(!first.is_float() || !binary.is_bitwise(), "{binary:?} needs integers or booleans, not {first}");
    }
    Ok(match op {
        Op::Cast(to) => *to,
        Op::Unpack { ty, .. } => ty.dtype,
        Op::Binary(binary) if binary.compares() => DType::Bool,
        Op::ArgSort { .. } | Op::Suppress(_) => DType::I64,
        _ => first,
    })
}

fn result_shape(op: &Op, inputs: &[&[usize]]) -> Result<Vec<usize>> {
    let x = inputs[0];
    let check_axis = |axis: usize| {
        require!(axis < x.len(), "axis {axis} is outside the shape {}", format_shape(x));
        Ok(())
    };
    Ok(match op {
        Op::Conv(conv) => conv_shape(conv, inputs)?,
        Op::Deconv(deconv) => deconv_shape(deconv, inputs)?,
        Op::Pool(pool) => pool_shape(pool, x)?,
        Op::Resize(resize) => {
            let [batch, channels, ..] = picture(x)?;
            require!(resize.scale.iter().all(|s| s.is_finite() && *s > 0.0), "scales must be positive");
            require!(!resize.size.contains(&0), "the resized picture would be empty");
            vec![batch, channels, resize.size[0], resize.size[1]]
        }
        Op::Lrn(lrn) => {
            require!((1..=MAX_ELEMENTS).contains(&lrn.size), "a window of {} channels is out of range", lrn.size);
            picture(x)?.into()
        }
        Op::MatMul { transpose_b } => {
            let shape = matmul_shape(x, inputs[1], *transpose_b)?;
            let columns = &shape[shape.len() - 1..];
            require!(
                inputs.get(2).is_none_or(|bias| *bias == columns),
                "the bias does not suit {} columns",
                columns[0]
            );
            shape
        }
        Op::Softmax { axis } | Op::Normalize { axis, .. } | Op::CumulativeSum { axis } => {
            check_axis(*axis).map(|()| x.into())?
        }
        Op::Reduce { axes, .. } => {
            axes.iter().try_for_each(|&axis| check_axis(axis))?;
            require!(axes.is_sorted_by(|a, b| a < b), "the axes {axes:?} repeat or are out of order");
            require!(axes.iter().all(|&axis| x[axis] > 0), "an empty axis cannot be reduced");
            (0..x.len()).map(|axis| if axes.contains(&axis) { 1 } else { x[axis] }).collect()
        }
        Op::Unary(_) | Op::Cast(_) | Op::Quantize(_) => x.into(),
        Op::Custom(_) | Op::Integer(_) => unreachable!("`infer` treats these apart"),
        Op::Unpack { ty, .. } => ty.shape.clone(),
        Op::Binary(_) => broadcast_shapes(x, inputs[1])?,
        Op::Reshape { shape } => {
            let elements = shape.iter().try_fold(1usize, |product, &extent| product.checked_mul(extent));
            let same = elements == Some(x.iter().product());
            require!(same, "{} cannot be reshaped to {}", format_shape(x), format_shape(shape));
            shape.clone()
        }
        Op::Transpose { order } => {
            let permutes = order.len() == x.len() && (0..x.len()).all(|axis| order.contains(&axis));
            require!(permutes, "{order:?} is not an order of {} axes", x.len());
            order.iter().map(|&axis| x[axis]).collect()
        }
        Op::Slice { ranges } => {
            let fits = ranges.len() == x.len() && ranges.iter().zip(x).all(|(range, &extent)| inside(range, extent));
            require!(fits, "the slice reaches outside the shape {}", format_shape(x));
            ranges.iter().map(|range| range.len).collect()
        }
        Op::Expand { shape } => {
            let expands = broadcast_shapes(x, shape)? == *shape;
            require!(expands, "{} cannot be expanded to {}", format_shape(x), format_shape(shape));
            shape.clone()
        }
        Op::Concat { axis } => check_axis(*axis).and_then(|()| concat_shape(inputs, *axis))?,
        Op::Pad { before, after, .. } => {
            require!(before.len() == x.len() && after.len() == x.len(), "padding needs one amount per axis");
            (0..x.len()).map(|axis| x[axis].saturating_add(before[axis]).saturating_add(after[axis])).collect()
        }
        Op::Gather { axis } => {
            check_axis(*axis)?;
            require!(x[*axis] > 0 || inputs[1].contains(&0), "nothing can be gathered from an empty axis");
            [&x[..*axis], inputs[1], &x[axis + 1..]].concat()
        }
        Op::Scatter { .. } => {
            let fits =
                matches!((x, inputs[1], inputs[2]), (&[n, m], &[k], updates) if updates == [k, m] && (n > 0 || k == 0));
            require!(fits, "updates of {} do not suit data of {}", format_shape(inputs[2]), format_shape(x));
            x.into()
        }
        Op::Select => broadcast_shapes(&broadcast_shapes(x, inputs[1])?, inputs[2])?,
        Op::ArgSort { axis, count, .. } => {
            check_axis(*axis)?;
            require!(*count <= x[*axis], "{count} elements cannot be taken from {}", x[*axis]);
            [&x[..*axis], &[*count], &x[axis + 1..]].concat()
        }
        Op::Suppress(suppress) => {
            let fits = matches!((x, inputs[1]), (&[images, own, n, 4], &[scored, classes, m]) if (images, n) == (scored, m) && [1, classes].contains(&own));
            require!(fits, "boxes of {} do not suit scores of {}", format_shape(x), format_shape(inputs[1]));
            vec![inputs[1][0], inputs[1][1], suppress.count]
        }
        Op::RoiAlign(align) => {
            let [images, channels, ..] = picture(x)?;
            let fits = images > 0 && inputs[2].len() == 1 && inputs[1] == [inputs[2][0], 4];
            require!(fits, "boxes of {} do not suit images of {}", format_shape(inputs[1]), format_shape(inputs[2]));
            require!(
                align.samples <= RoiAlign::MAX_SAMPLES,
                "a bin has at most {} samples a side",
                RoiAlign::MAX_SAMPLES
            );
            vec![inputs[2][0], channels, align.size[0], align.size[1]]
        }
    })
}

/// The shape to which two shapes broadcast, as in NumPy.
pub fn broadcast_shapes(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let rank = a.len().max(b.len());
    let extent = |shape: &[usize], axis: usize| (axis + shape.len()).checked_sub(rank).map_or(1, |own| shape[own]);
    (0..rank)
        .map(|axis| {
            let (m, n) = (extent(a, axis), extent(b, axis));
            require!(m == n || m == 1 || n == 1, "{} and {} do not broadcast", format_shape(a), format_shape(b));
            Ok(if m == 1 { n } else { m })
        })
        .collect()
}

fn inside(range: &SliceRange, extent: usize) -> bool {
    let last = range.start as i128 + (range.len as i128 - 1) * range.step as i128;
    range.len == 0 || (range.start < extent && (0..extent as i128).contains(&last))
}

fn picture(shape: &[usize]) -> Result<[usize; 4]> {
    let is_picture = shape.len() == 4 && !shape[1..].contains(&0);
    require!(is_picture, "expected 4 dimensions that are not empty, found {}", format_shape(shape));
    Ok([shape[0], shape[1], shape[2], shape[3]])
}

fn check_window(window: &Window) -> Result<()> {
    let steps = [window.kernel, window.stride, window.dilation].concat();
    require!(!steps.contains(&0), "kernel, stride and dilation must be at least 1");
    let mut numbers = steps.iter().chain(&window.pad_before).chain(&window.pad_after);
    require!(numbers.all(|&n| n <= 1 << 24), "kernel, stride, dilation and padding must be at most {}", 1 << 24);
    require!((0..2).all(|axis| window.span(axis) <= 1 << 24), "the window spans more than {} pixels", 1 << 24);
    Ok(())
}

fn positions(window: &Window, axis: usize, extent: usize, ceil: bool) -> Result<usize> {
    let padded = extent + window.pad_before[axis] + window.pad_after[axis];
    let (span, stride) = (window.span(axis), window.stride[axis]);
    let reach = padded + if ceil { stride - 1 } else { 0 };
    require!(span <= reach, "the window spans {span} pixels, but the padded picture has only {padded}");
    let count = (reach - span) / stride + 1;
    Ok(count - usize::from(ceil && (count - 1) * stride >= extent + window.pad_before[axis]))
}

fn check_filters(window: &Window, weights: [usize; 4], bias: &[usize], out: usize) -> Result<()> {
    check_window(window)?;
    let (kernel, stored) = (format_shape(&window.kernel), format_shape(&weights[2..]));
    require!(weights[2..] == window.kernel, "the kernel is {kernel}, but the weights are for {stored}");
    require!(out > 0 && bias == [out], "a bias of {} does not suit {out} output channels", format_shape(bias));
    Ok(())
}

fn conv_shape(Conv { window, groups }: &Conv, inputs: &[&[usize]]) -> Result<Vec<usize>> {
    let ([batch, channels, height, width], weights) = (picture(inputs[0])?, picture(inputs[1])?);
    check_filters(window, weights, inputs[2], weights[0])?;
    let expected = weights[1].saturating_mul(*groups);
    require!(channels == expected, "the input has {channels} channels, but the weights are for {expected}");
    require!(weights[0] % groups == 0, "{} output channels do not split into {groups} groups", weights[0]);
    Ok(vec![batch, weights[0], positions(window, 0, height, false)?, positions(window, 1, width, false)?])
}

fn deconv_shape(Deconv { window, groups, output_padding }: &Deconv, inputs: &[&[usize]]) -> Result<Vec<usize>> {
    let (x, weights) = (picture(inputs[0])?, picture(inputs[1])?);
    require!(x[1] == weights[0], "the input has {} channels, but the weights are for {}", x[1], weights[0]);
    require!(*groups > 0 && x[1] % groups == 0, "{} input channels do not split into {groups} groups", x[1]);
    check_filters(window, weights, inputs[2], weights[1] * groups)?;
    let mut shape = vec![x[0], weights[1] * groups];
    for axis in 0..2 {
        let full = ((x[2 + axis] - 1) * window.stride[axis] + window.span(axis)).saturating_add(output_padding[axis]);
        let cut = window.pad_before[axis] + window.pad_after[axis];
        require!(cut < full, "padding of {cut} leaves nothing of {full} pixels");
        shape.push(full - cut);
    }
    Ok(shape)
}

fn pool_shape(Pool { window, ceil, .. }: &Pool, x: &[usize]) -> Result<Vec<usize>> {
    let [batch, channels, height, width] = picture(x)?;
    check_window(window)?;
    for (axis, extent) in [height, width].into_iter().enumerate() {
        let pad = window.pad_before[axis].max(window.pad_after[axis]);
        // Together these leave every window at least one pixel of the picture.
        let hits = pad < window.span(axis) && (pad == 0 || window.dilation[axis] <= extent);
        require!(hits, "with padding of {pad}, a window can lie wholly outside the picture");
    }
    Ok(vec![batch, channels, positions(window, 0, height, *ceil)?, positions(window, 1, width, *ceil)?])
}

fn matmul_shape(a: &[usize], b: &[usize], transpose_b: bool) -> Result<Vec<usize>> {
    require!(a.len() >= 2 && b.len() >= 2, "matrices need at least 2 dimensions");
    let ((a_batch, a_matrix), (b_batch, b_matrix)) = (a.split_at(a.len() - 2), b.split_at(b.len() - 2));
    let (depth, columns) = if transpose_b { (b_matrix[1], b_matrix[0]) } else { (b_matrix[0], b_matrix[1]) };
    require!(a_matrix[1] == depth, "rows of {} cannot be multiplied by columns of {depth}", a_matrix[1]);
    require!(depth > 0, "the rows are empty");
    Ok([broadcast_shapes(a_batch, b_batch)?, vec![a_matrix[0], columns]].concat())
}

fn concat_shape(inputs: &[&[usize]], axis: usize) -> Result<Vec<usize>> {
    let mut shape = inputs[0].to_vec();
    for part in &inputs[1..] {
        let agrees = part.len() == shape.len() && (0..shape.len()).all(|i| i == axis || part[i] == shape[i]);
        require!(agrees, "{} and {} cannot be joined along axis {axis}", format_shape(inputs[0]), format_shape(part));
        shape[axis] += part[axis];
    }
    Ok(shape)
}
