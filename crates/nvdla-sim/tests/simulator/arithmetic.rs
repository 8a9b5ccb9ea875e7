//! What NVIDIA's goldens do not reach, against plain formulas.

use fastrand::Rng;
use half::f16;
use tenon_loadable::*;
use tenon_nvdla_sim::{Settings, Simulator};

use crate::sketch::{self, Sketch, Window, direct, shape};

const ONE_THREAD: Settings = Settings { exact: false, threads: 1 };
const KINDS: [(Config, Precision); 5] = [
    (Config::Full, Precision::Int8),
    (Config::Full, Precision::Int16),
    (Config::Full, Precision::Fp16),
    (Config::Large, Precision::Int8),
    (Config::Small, Precision::Int8),
];

fn half(value: f32) -> i16 {
    f16::from_f32(value).to_bits() as i16
}

fn number(precision: Precision, word: i16) -> f64 {
    if precision == Precision::Fp16 { f16::from_bits(word as u16).to_f64() } else { word.into() }
}

fn random(rng: &mut Rng, precision: Precision, count: usize) -> Vec<i16> {
    let mut one = || match precision {
        Precision::Int8 => rng.i8(..).into(),
        Precision::Int16 => rng.i16(..),
        Precision::Fp16 => half(rng.f32() * 2.0 - 1.0),
    };
    (0..count).map(|_| one()).collect()
}

/// The input cell under one tap of a window, unless it is padding.
fn cell(window: Window, output: usize, tap: usize, inputs: usize) -> Option<usize> {
    (output * window.stride + tap * window.dilation).checked_sub(window.pad).filter(|&cell| cell < inputs)
}

#[test]
fn convolutions_of_awkward_sizes_match_the_formula_on_any_number_of_threads() {
    let mut rng = Rng::with_seed(6);
    for (config, precision) in KINDS.into_iter().cycle().take(60) {
        let window = Window {
            side: rng.usize(1..=3),
            stride: rng.usize(1..=2),
            dilation: rng.usize(1..=2),
            pad: rng.usize(0..=2),
        };
        let size @ [channels, height, width] = [rng.usize(1..150), rng.usize(5..20), rng.usize(5..20)];
        let (kernels, taps) = (rng.usize(1..50), window.side * window.side);
        let input = random(&mut rng, precision, channels * height * width);
        let weights = random(&mut rng, precision, kernels * channels * taps);
        let weight = |[k, c, y, x]: [usize; 4]| weights[(k * channels + c) * taps + y * window.side + x];
        let (pad, shifts) =
            (random(&mut rng, precision, 1)[0], if precision == Precision::Int8 { [3, 7] } else { [16, 3] });

        let mut sketch = Sketch::new(config, precision, size);
        let link = sketch.conv(sketch.input, kernels, window, weight);
        let [_, rows, columns] = shape(&sketch.sdp_to_new(link));
        let (op, _) = sketch.conv_at(0);
        (op.pad_val, op.out_cvt.truncate) = (pad, shifts[0]);
        sketch.sdp_at(1).0.out_cvt = Converter { truncate: shifts[1], enable: true, ..Converter::default() };
        sketch.serialise();

        let sum = |at: usize| -> f64 {
            let (k, y, x) = (at / (rows * columns), at / columns % rows, at % columns);
            let term = |term: usize| {
                let (c, dy, dx) = (term / taps, term % taps / window.side, term % window.side);
                let place = cell(window, y, dy, height).zip(cell(window, x, dx, width));
                let datum = place.map_or(pad, |(y, x)| input[(c * height + y) * width + x]);
                number(precision, datum) * number(precision, weight([k, c, dy, dx]))
            };
            (0..channels * taps).map(term).sum()
        };
        let sums: Vec<_> = (0..kernels * rows * columns).map(sum).collect();
        for exact in [false, true] {
            let output = sketch.run(&input, Settings { exact, threads: 1 });
            assert_eq!(output, sketch.run(&input, Settings { exact, threads: 3 }));
            assert_eq!(output.len(), sums.len());
            for (&got, &sum) in output.iter().zip(&sums) {
                let limit = f64::from(1 << (8 * precision.bytes() - 1));
                let shifted = shifts.iter().fold(sum, |value, &shift| (value / f64::from(1 << shift)).round());
                let (due, tolerance) = match precision {
                    Precision::Fp16 => (sum, sum.abs() / 2048.0 + 1e-4),
                    _ => (shifted.clamp(-limit, limit - 1.0), 0.0),
                };
                assert!((number(precision, got) - due).abs() <= tolerance, "{config} {precision} {size:?} {window:?}");
            }
        }
    }
}

#[test]
fn the_largest_int8_sums_are_exact() {
    // 2^14 for each of 9000 terms is beyond FP32's whole numbers, and the last term makes the total odd.
    let mut sketch = Sketch::new(Config::Full, Precision::Int8, [1000, 3, 3]);
    let link = sketch
        .conv(sketch.input, 1, Window { pad: 0, ..Window::same(3) }, |at| if at == [0, 999, 2, 2] { 1 } else { -128 });
    sketch.sdp_to_new(link);
    sketch.sdp_at(1).0.out_cvt = Converter { offset: 8999 << 14, enable: true, ..Converter::default() };
    sketch.serialise();
    let mut input = vec![-128; 9000];
    input[8999] = 77;
    assert_eq!(sketch.run(&input, ONE_THREAD), [77]);
}

#[test]
fn weights_may_be_computed_by_the_task() {
    // The input's second atom is copied, and serves as the one kernel for its first.
    let mut sketch = Sketch::new(Config::Small, Precision::Int8, [16, 1, 1]);
    let data = Cube { channel: 8, ..sketch.input };
    let kernel = sketch.sdp_to_new(Cube { offset: 8, ..data });
    let link = sketch.conv(data, 1, Window::same(1), |_| 0);
    sketch.conv_at(1).1.weight = kernel;
    sketch.sdp_to_new(link);
    sketch.serialise();
    assert_eq!(sketch.run(&[1, 2, 3, 0, 0, 0, 0, 0, 4, 5, 6, 7, 7, 7, 7, 7], ONE_THREAD), [32]);
}

#[test]
fn pooling_is_the_same_in_strips_and_straight_from_a_convolution() {
    let mut rng = Rng::with_seed(7);
    for ((config, precision), mode) in KINDS.into_iter().cycle().zip(PoolMode::ALL.into_iter().cycle()).take(15) {
        let input = random(&mut rng, precision, 21 * 7 * 30);
        let build = |linked: bool| {
            let mut sketch = Sketch::new(config, precision, [21, 7, 30]);
            let one = if precision == Precision::Fp16 { half(1.0) } else { 1 };
            let link = sketch.conv(sketch.input, 21, Window::same(1), |[k, c, ..]| if k == c { one } else { 0 });
            let copy = if linked { direct(link) } else { sketch.cube([21, 7, 30]) };
            sketch.sdp(link, copy);
            sketch.pool(copy, mode, Window { stride: 2, ..Window::same(3) });
            sketch.serialise();
            sketch
        };
        let (whole, mut split) = (build(true).run(&input, ONE_THREAD), build(false));
        let (op, _) = split.pdp_at(2);
        (op.partial_in_width_first, op.partial_in_width_mid, op.partial_in_width_last) = (8, 6, 10);
        (op.partial_width_first, op.partial_width_mid, op.partial_width_last, op.split_num) = (4, 3, 5, 4);
        assert_eq!(split.run(&input, ONE_THREAD), whole);
        let corner = [0, 1, 30, 31].map(|at| number(precision, input[at])).into_iter();
        let (due, tolerance) = match mode {
            PoolMode::Max => (corner.fold(f64::MIN, f64::max), 0.0),
            PoolMode::Min => (corner.fold(f64::MAX, f64::min), 0.0),
            PoolMode::Average => (corner.sum::<f64>() / 9.0, if precision == Precision::Fp16 { 1e-3 } else { 1.0 }),
        };
        assert!((number(precision, whole[0]) - due).abs() <= tolerance, "{config} {precision} {mode}");
    }
}

#[test]
fn rubik_splits_into_planes_and_merges_them_again() {
    let mut sketch = Sketch::new(Config::Full, Precision::Int16, [20, 3, 32]);
    // One plane after another, seen as a cube of one atom's channels.
    let flat = sketch.cube([16, 120, 1]);
    let planes = Cube { line_stride: 64, plane_stride: 192, address: flat.address, ..sketch.input };
    let merged = sketch.cube([20, 3, 32]);
    for (mode, src, dst) in [(RubikMode::Split, sketch.input, planes), (RubikMode::Merge, planes, merged)] {
        sketch.push(Work::Rubik(
            RubikOp { mode, precision: Precision::Int16, ..RubikOp::default() },
            Surfaces { src, dst },
        ));
    }
    sketch.serialise();
    let input: Vec<_> = (0..1920).collect();
    assert_eq!(sketch.run(&input, ONE_THREAD), input);
    sketch.output = flat;
    assert_eq!(sketch.run(&input, ONE_THREAD), Vec::from_iter((0..1920).map(|at| at % 120 * 16 + at / 120)));
}

#[test]
fn bdma_gathers_strided_lines() {
    let mut sketch = Sketch::new(Config::Full, Precision::Int8, [64, 2, 2]);
    let transfer = Transfer {
        source_address: sketch.input.address,
        destination_address: sketch.cube([64, 2, 1]).address,
        line_size: 32,
        line_repeat: 2,
        source_line: 64,
        destination_line: 32,
        surface_repeat: 2,
        source_surface: 128,
        destination_surface: 64,
    };
    sketch.push(Work::Bdma(
        BdmaOp { num_transfers: 1 },
        BdmaSurfaces { transfers: vec![transfer], ..Default::default() },
    ));
    sketch.serialise();
    let input: Vec<_> = (-128..128).collect();
    assert_eq!(sketch.run(&input, ONE_THREAD), Vec::from_iter((-128..128).step_by(2)));
}

#[test]
fn sdp_changes_precision() {
    let through = |middle: Precision, last: Precision, scale| {
        let mut sketch = Sketch::new(Config::Full, Precision::Int8, [40, 1, 2]);
        sketch.precision = middle;
        let wide = Cube { channel: 40, ..sketch.cube([64, 1, 2]) };
        sketch.sdp(sketch.input, wide);
        let (op, _) = sketch.sdp_at(0);
        (op.src_precision, op.out_cvt) = (Precision::Int8, Converter { scale, enable: true, ..Converter::default() });
        sketch.precision = last;
        let output = sketch.cube([40, 1, 2]);
        sketch.sdp(wide, output);
        sketch.sdp_at(1).0.src_precision = middle;
        sketch.serialise();
        let mut loadable = sketch.loadable();
        loadable.tensors[0].data_type = DataType::I8;
        sketch::run(
            &Simulator::new(&loadable.write().unwrap(), Config::Full).unwrap(),
            &Vec::from_iter(-40..40),
            ONE_THREAD,
        )
    };
    assert_eq!(
        through(Precision::Int16, Precision::Int8, 4),
        Vec::from_iter((-40..40).map(|x| (4 * x).clamp(-128, 127)))
    );
    assert_eq!(through(Precision::Fp16, Precision::Int16, 32), Vec::from_iter((-40..40).map(|x| 32 * x)));
}

#[test]
fn images_are_reordered_converted_and_padded() {
    for post_extension in 0..=2 {
        let mut sketch = Sketch::new(Config::Full, Precision::Int8, [32, 3, 1]);
        // Two kernels, of 3 rows by 2 pixels of R, G, B and A. Rows of one step lie together.
        let weight = |kernel: usize, row: usize, at: usize| (kernel * 5 + row * 3 + at) as i8 % 4 - 1;
        let rows = Vec::from_iter(0..3);
        let mut weights = Vec::new();
        for (step, kernel) in rows.chunks(1 << post_extension).flat_map(|step| [(step, 0), (step, 1)]) {
            weights.extend(step.iter().flat_map(|&row| (0..8).map(move |at| weight(kernel, row, at) as u8)));
        }
        let src = Cube { channel: 4, width: 8, ..sketch.input };
        let link = sketch.conv(src, 2, Window { pad: 0, ..Window::same(3) }, |_| 0);
        let (link, weight_cube) = (Cube { width: 8, line_stride: 256, ..link }, sketch.constant(weights));
        sketch.sdp_to_new(link);
        let (op, surfaces) = sketch.conv_at(0);
        (surfaces.weight, surfaces.dst) = (weight_cube, link);
        (op.data_format, op.post_extension, op.entry_per_slice) = (pixel_format::B8G8R8A8, post_extension, 1);
        (op.kernel_width_csc, op.kernel_channel_csc, op.bytes_per_kernel, op.input_width_cmac) = (1, 8, 24, 8);
        (op.pad_x_left, op.pad_val, op.in_cvt.enable, op.use_mean) = (1, 2, true, true);
        let means = [200, 201, 202, 203];
        [op.mean_ry, op.mean_gu, op.mean_bv, op.mean_ax] = means;
        sketch.serialise();
        // Seen as features, the input's channels are the bytes of a line, where A comes before R.
        let byte = |row: usize, at: usize| 198 + (row * 7 + at) as i16 % 9;
        let input = Vec::from_iter((0..96).map(|at| byte(at % 3, at / 3)));
        let datum = |row, x: usize, channel: usize| {
            x.checked_sub(1).map_or(2, |x| byte(row, 4 * x + (channel + 1) % 4) - means[channel])
        };
        let sum = |kernel, x| {
            (0..24)
                .map(|term| i16::from(weight(kernel, term / 8, term % 8)) * datum(term / 8, x + term % 8 / 4, term % 4))
                .sum::<i16>()
        };
        assert_eq!(sketch.run(&input, ONE_THREAD), Vec::from_iter((0..16).map(|at| sum(at / 8, at % 8))));
    }
}

#[test]
fn cpu_tasks_work_in_int8() {
    let run = |function, output_scale| {
        let mut sketch = Sketch::new(Config::Small, Precision::Int8, [10, 1, 1]);
        let [src, dst] = [sketch.input, sketch.cube([10, 1, 1])].map(|cube| CpuBuffer {
            address: cube.address,
            format: CpuFormat::Int8Small,
            width: 1,
            height: 1,
            channel: 10,
            line_stride: 8,
            surf_stride: 8,
            ..CpuBuffer::default()
        });
        let CpuBlobs { network, operations, buffers } = CpuTask {
            network: CpuNetwork { operation_desc_index: 1, operation_buffer_desc_index: 2, num_operations: 1 },
            operations: vec![CpuOperation { function, input_scale: 0.5, output_scale, src, dst }],
            layout: Layout::Current,
        }
        .encode();
        let loadable = sketch.holding(Interface::Cpu, [network, operations, buffers, Vec::new(), Vec::new()]);
        let simulator = Simulator::new(&loadable.write().unwrap(), Config::Small).unwrap();
        sketch::run(&simulator, &[-100, -100, -100, -100, -100, -100, -100, 2, 2, 4], ONE_THREAD)
    };
    assert_eq!(run(CpuFunction::Power { power: 2.0, scale: 2.0, shift: 1.0 }, 2.0)[6..], [127, 4, 4, 12]);
    assert_eq!(run(CpuFunction::Softmax { axis: 1 }, 0.01)[6..], [0, 21, 21, 57]);
}
