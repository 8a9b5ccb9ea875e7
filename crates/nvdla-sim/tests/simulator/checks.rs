//! Each check fires on a loadable that is damaged on purpose, and on nothing else.

use fastrand::Rng;
use tenon_loadable::*;
use tenon_nvdla_sim::{Settings, Simulator};

use crate::sketch::{Sketch, Window, direct};

const SETTINGS: Settings = Settings { exact: false, threads: 1 };

/// CONV and SDP (0 and 1), the same again (2 and 3), PDP (4), then SDP (5).
fn network(config: Config, precision: Precision) -> Sketch {
    let mut sketch = Sketch::new(config, precision, [20, 12, 10]);
    let link = sketch.conv(sketch.input, 20, Window::same(3), |_| 1);
    let first = sketch.sdp_to_new(link);
    let link = sketch.conv(first, 20, Window::same(3), |_| 1);
    let second = sketch.sdp_to_new(link);
    let pooled = sketch.pool(second, PoolMode::Max, Window { side: 2, stride: 2, dilation: 1, pad: 0 });
    sketch.sdp_to_new(pooled);
    sketch.serialise();
    sketch
}

/// Each diagnostic of loading and running, as `code: message`.
fn findings(sketch: &Sketch) -> Vec<String> {
    let error = sketch.simulator().and_then(|simulator| simulator.machine(SETTINGS).run()).err();
    error
        .iter()
        .flat_map(|error| error.diagnostics())
        .map(|found| format!("{}: {}", found.code, found.message))
        .collect()
}

/// Every finding has the code, and one of them has the words.
#[track_caller]
fn expect(sketch: &Sketch, code: &str, words: &str) {
    let found = findings(sketch);
    assert!(found.iter().all(|finding| finding.starts_with(&format!("nvdla.{code}:"))), "{found:#?}");
    assert!(found.iter().any(|finding| finding.contains(words)), "{found:#?}");
}

#[track_caller]
fn expect_none(sketch: &Sketch) {
    assert_eq!(findings(sketch), [""; 0]);
}

#[track_caller]
fn damage_on(config: Config, code: &str, words: &str, damage: impl FnOnce(&mut Sketch)) {
    let mut sketch = network(config, Precision::Int8);
    expect_none(&sketch);
    damage(&mut sketch);
    expect(&sketch, code, words);
}

#[track_caller]
fn damage(code: &str, words: &str, damage: impl FnOnce(&mut Sketch)) {
    damage_on(Config::Full, code, words, damage);
}

fn per_layer(kind: StageType) -> Stage {
    Stage { enable: true, kind, alu_type: AluType::Sum, ..Stage::default() }
}

#[test]
fn deadlocks() {
    damage("deadlock", "operation 4 (PDP) has a dependency count of 2", |s| s.node(4).dependency_count += 1);
    damage("deadlock", "operation 4 (PDP) is never programmed", |s| {
        s.task.network.op_head[Engine::Pdp as usize] = NO_INDEX
    });
    damage("deadlock", "follows itself", |s| s.link(5, 1, Event::Programmed));
    damage("deadlock", "wait for one another", |s| s.link(5, 4, Event::Completed));
    // A convolution cannot finish until its SDP runs.
    damage("deadlock", "operation 0 (CONV), operation 1 (SDP)", |s| s.link(0, 1, Event::Completed));
    damage("deadlock", "no operation is left to take it", |s| s.sdp_at(3).1.src = s.input);
    damage("deadlock", "waits for data from SDP", |s| s.pdp_at(4).1.src.place = Place::Direct);
    // Only CDMA has this event.
    damage("deadlock", "0 links to it can fire", |s| s.link(3, 4, Event::DataFetched));
    damage("deadlock", "num_rois", |s| s.task.network.num_rois = 0);
}

#[test]
fn an_engine_has_two_groups_of_registers_and_one_lut() {
    // A pooling waits for a later SDP operation to be programmed, and the first SDP operation waits for the pooling.
    let waiting_for = |awaited: usize, luts: [i16; 2]| {
        let mut sketch = Sketch::new(Config::Full, Precision::Int8, [8, 4, 4]);
        (0..3).for_each(|_| _ = sketch.sdp_to_new(sketch.input));
        sketch.pool(sketch.input, PoolMode::Max, Window::same(1));
        sketch.task.network.op_head = [NO_INDEX, NO_INDEX, 0, 3, NO_INDEX, NO_INDEX];
        sketch.task.luts = vec![Lut::default(); 2];
        for (from, to) in [(0, 1), (1, 2), (awaited, 3)] {
            sketch.link(from, to, Event::Programmed);
        }
        sketch.link(3, 0, Event::Completed);
        (0..2).for_each(|index| sketch.sdp_at(index).0.lut_index = luts[index]);
        sketch
    };
    expect_none(&waiting_for(1, [NO_INDEX; 2]));
    expect_none(&waiting_for(1, [0, 0]));
    expect(&waiting_for(2, [NO_INDEX; 2]), "deadlock", "wait for one another");
    expect(&waiting_for(1, [0, 1]), "deadlock", "wait for one another");
}

#[test]
fn dependency_counts_and_the_order_of_enabling() {
    damage("dependency", "operation 3 (SDP) has a dependency count of 1, and 2", |s| s.node(3).dependency_count -= 1);
    damage("dependency", "operation 2 (CONV) may start before operation 3 (SDP)", |s| {
        s.node(3).fused_parent = Link::NONE;
        s.node(2).dependency_count -= 1;
    });
}

#[test]
fn reads_must_wait_for_writes() {
    let words =
        "operation 4 (PDP) may read its input, at byte 0 of memory entry 9, before operation 3 (SDP) has written it";
    damage("race", words, |s| s.link(3, 4, Event::Enabled));
    // An engine's reader runs ahead of its writer, so even its own results need a link on completion.
    let mut sketch = Sketch::new(Config::Small, Precision::Int8, [8, 4, 4]);
    let copy = sketch.sdp_to_new(sketch.input);
    sketch.sdp_to_new(copy);
    sketch.serialise();
    sketch.link(0, 1, Event::Programmed);
    expect(&sketch, "race", "operation 1 (SDP) may read its input");
}

#[test]
fn an_operation_two_back_in_the_queue_has_completed() {
    let mut sketch = Sketch::new(Config::Small, Precision::Int8, [8, 4, 4]);
    let copy = sketch.sdp_to_new(sketch.input);
    sketch.sdp_to_new(sketch.input);
    sketch.sdp_to_new(copy);
    sketch.serialise();
    (0..2).for_each(|index| sketch.link(index, index + 1, Event::Programmed));
    expect_none(&sketch);
}

/// An SDP operation and a pooling that copy the input into parts of one buffer, with no link between them.
fn two_writers(parts: impl Fn(Cube) -> [Cube; 2]) -> Sketch {
    let mut sketch = Sketch::new(Config::Small, Precision::Int8, [16, 4, 1]);
    sketch.pool(sketch.input, PoolMode::Max, Window::same(1));
    let [pooled, copied] = parts(Cube { channel: 16, width: 1, ..sketch.cube([32, 4, 2]) });
    sketch.pdp_at(0).1.dst = pooled;
    sketch.sdp(sketch.input, copied);
    sketch.serialise();
    sketch.link(0, 1, Event::None);
    sketch
}

#[test]
fn writes_that_interleave_are_told_from_those_that_collide() {
    expect_none(&two_writers(|part| [part, Cube { offset: 8, ..part }]));
    expect_none(&two_writers(|part| [part, Cube { offset: 2 * part.surf_stride, ..part }]));
    let words = "may write byte 112 of memory entry 7 before operation 0 (PDP) has written it";
    expect(&two_writers(|part| [part, Cube { offset: 112, ..part }]), "race", words);
    expect(&two_writers(|part| [part, Cube { offset: 8, surf_stride: 48, ..part }]), "race", "(SDP) has written it");
    expect(
        &two_writers(|part| [part, Cube { offset: 8, line_stride: 0, surf_stride: 0, ..part }]),
        "geometry",
        "overlap",
    );
}

#[test]
fn reused_memory_must_wait_for_its_readers() {
    let overwrite_after = |event| {
        let mut sketch = Sketch::new(Config::Full, Precision::Int8, [8, 4, 4]);
        let other = sketch.cube([8, 4, 4]);
        let link = sketch.conv(sketch.input, 8, Window::same(1), |_| 1);
        sketch.sdp_to_new(link);
        sketch.pool(other, PoolMode::Max, Window::same(1));
        sketch.pdp_at(2).1.dst = sketch.input;
        sketch.serialise();
        sketch.link(1, 2, Event::None);
        sketch.link(0, 2, event);
        sketch
    };
    expect_none(&overwrite_after(Event::DataFetched));
    expect_none(&overwrite_after(Event::Completed));
    expect(&overwrite_after(Event::WeightsFetched), "race", "before operation 0 (CONV) has read it");
    expect(&overwrite_after(Event::Enabled), "race", "operation 0 (CONV)");
}

#[test]
fn only_sdp_works_in_place() {
    let mut sketch = network(Config::Full, Precision::Int8);
    let (_, surfaces) = sketch.sdp_at(5);
    surfaces.dst = surfaces.src;
    expect_none(&sketch);
    damage("race", "before operation 0 (CONV) has read it", |s| s.sdp_at(1).1.dst = s.input);
}

#[test]
fn buffers_and_entries() {
    damage("entries", "`entry_per_slice` is 4, and a row takes 3", |s| s.conv_at(0).0.entry_per_slice += 1);
    damage_on(Config::Large, "entries", "a row takes 5 on nvdla-large", |s| s.conv_at(0).0.entry_per_slice = 3);
    damage("entries", "the weights' size is 128", |s| s.conv_at(0).1.weight.size = 128);
    damage_on(Config::Small, "entries", "when padded", |s| s.conv_at(0).1.weight.size += 8);
    damage("buffer", "2 data and 15 weight banks exceed the 16", |s| s.conv_at(0).0.data_bank += 1);
    damage("buffer", "12 rows of 3 entries need 1 banks, and have 0", |s| s.conv_at(0).0.data_bank = 0);

    let mut sketch = Sketch::new(Config::Small, Precision::Int8, [128, 3, 3]);
    let link = sketch.conv(sketch.input, 16, Window::same(3), |_| 1);
    sketch.sdp_to_new(link);
    sketch.serialise();
    sketch.conv_at(0).0.weight_bank = 3;
    expect_none(&sketch);
    sketch.conv_at(0).0.skip_weight_rls = true;
    expect(&sketch, "buffer", "keeping all the weights needs 5 banks");
    (sketch.conv_at(0).0.skip_weight_rls, sketch.conv_at(0).0.weight_bank) = (false, 2);
    expect(&sketch, "buffer", "one group of kernels needs 3 banks");

    for config in Config::ALL {
        let pooling = |width| {
            let mut sketch = Sketch::new(config, Precision::Int8, [8, 4, width]);
            sketch.pool(sketch.input, PoolMode::Max, Window::same(3));
            sketch.serialise();
            sketch
        };
        expect_none(&pooling(32));
        expect(&pooling(33), "buffer", "33 output columns, and the line buffer holds 32");
    }
}

#[test]
fn reuse_needs_what_the_last_convolution_kept() {
    let reusing = |edit: fn(&mut Sketch)| {
        let mut sketch = network(Config::Full, Precision::Int8);
        sketch.conv_at(2).1.weight = sketch.conv_at(0).1.weight;
        (sketch.conv_at(0).0.skip_weight_rls, sketch.conv_at(2).0.weight_reuse) = (true, true);
        edit(&mut sketch);
        sketch
    };
    expect_none(&reusing(|_| {}));
    expect(&reusing(|s| s.conv_at(0).0.skip_weight_rls = false), "reuse", "no convolution has just kept");
    expect(&reusing(|s| s.conv_at(2).0.weight_bank -= 1), "reuse", "in the same banks");
    expect(
        &reusing(|s| s.conv_at(2).1.weight.address += 2),
        "reuse",
        "the weight array of operation 0 (CONV), not its own",
    );
    let overwrite = |s: &mut Sketch| {
        let weights = s.conv_at(0).1.weight.address;
        s.buffers[weights as usize].size = 4096;
        s.sdp_at(1).1.dst.address = weights;
    };
    assert!(
        findings(&reusing(overwrite)).iter().any(|finding| finding.contains("operation 1 (SDP) has since changed"))
    );
}

#[test]
fn fields_beyond_their_registers() {
    damage("field", "`conv_stride_x` is 9, and its register holds 1 to 8", |s| s.conv_at(0).0.conv_stride_x = 9);
    damage("field", "`dilation_y` is 33", |s| s.conv_at(0).0.dilation_y = 33);
    damage("field", "`pad_x_left` is 33", |s| s.conv_at(0).0.pad_x_left = 33);
    damage("field", "`out_cvt.truncate` is 17", |s| s.conv_at(0).0.out_cvt.truncate = 17);
    damage("field", "`release` is 0", |s| s.conv_at(0).0.release = 0);
    damage("field", "`input channels` is 8212", |s| s.sdp_at(5).1.src.channel += 8192);
    damage("field", "`pad_left` is 8", |s| s.pdp_at(4).0.pad_left = 8);
    damage("field", "`x1.mul_operand` is 32768", |s| {
        s.sdp_at(1).0.x1 = Stage { mul_operand: 32768, ..per_layer(StageType::Multiply) }
    });
    damage("field", "`x2.truncate` is 64", |s| s.sdp_at(1).0.x2 = Stage { truncate: 64, ..per_layer(StageType::None) });
}

#[test]
fn accesses_out_of_bounds_or_off_the_atom() {
    damage("bounds", "the output ends at byte 992 of memory entry 11, which has 960", |s| {
        s.sdp_at(5).1.dst.offset = 32
    });
    damage("bounds", "the input ends at byte", |s| s.pdp_at(4).1.src.line_stride = 1 << 31);
    damage("bounds", "the weight array ends at byte", |s| s.conv_at(0).1.weight.offset = 1 << 20);
    damage("bounds", "address 99, which the task lacks", |s| s.conv_at(0).1.src.address = 99);
    damage("bounds", "sought in sram", |s| s.conv_at(0).1.src.place = Place::Sram);
    damage("bounds", "LUT 3", |s| {
        let (op, _) = s.sdp_at(5);
        (op.lut_index, op.y) = (3, Stage { act: Activation::Lut, ..per_layer(StageType::None) });
    });
    damage("alignment", "offset is 16, not a multiple of 32", |s| s.conv_at(0).1.src.offset = 16);
    damage_on(Config::Small, "alignment", "line stride is 81", |s| s.conv_at(0).1.src.line_stride += 1);
}

#[test]
fn sizes_that_disagree() {
    damage("geometry", "hands 20x12x10 of int8 to operation 1 (SDP), which expects 20x11x10", |s| {
        let (_, surfaces) = s.sdp_at(1);
        (surfaces.src.height, surfaces.dst.height) = (11, 11);
    });
    damage("geometry", "needs an input of 20x14x12", |s| s.conv_at(0).0.pad_y_bottom = 0);
    damage("geometry", "`bytes_per_kernel` is 181", |s| s.conv_at(0).0.bytes_per_kernel += 1);
    damage("geometry", "`input_width_cmac` is 9", |s| s.conv_at(0).0.input_width_cmac = 9);
    damage("geometry", "10 padded columns give 5 windows, not 4", |s| s.pdp_at(4).1.dst.width = 4);
    damage("geometry", "a window lies outside", |s| s.pdp_at(4).0.pad_top = 2);
    damage("geometry", "a strip starts at column 5, and its first window at 4", |s| {
        let (op, _) = s.pdp_at(4);
        (op.split_num, op.partial_in_width_first, op.partial_in_width_last) = (2, 5, 5);
        (op.partial_width_first, op.partial_width_last) = (2, 3);
    });
}

#[test]
fn what_the_firmware_rejects() {
    damage("firmware", "scale 1 and offset 0", |s| s.conv_at(0).0.out_cvt.scale = 2);
    damage("firmware", "a stride of 1 to 8", |s| s.pdp_at(4).0.stride_x = 9);
    damage("firmware", "a window of 1 to 8", |s| s.pdp_at(4).0.pool_height = 8);
    damage("firmware", "`split_num` of 1 to 64", |s| s.pdp_at(4).0.split_num = 65);
    damage("firmware", "the output is in memory", |s| s.pdp_at(4).1.dst.place = Place::Direct);
    damage("firmware", "links to 0, which is no PDP operation", |s| {
        s.node(3).consumers[Engine::Pdp as usize].index = 0
    });
    damage("firmware", "nothing to read", |s| {
        s.sdp_at(1).0.x1 = Stage { mode: OperandMode::PerChannel, ..per_layer(StageType::None) }
    });
}

#[test]
fn what_the_runtime_and_the_driver_get_wrong() {
    let only_complaint = |damage: fn(&mut Loadable)| {
        let mut loadable = network(Config::Full, Precision::Int8).loadable();
        damage(&mut loadable);
        let simulator = Simulator::new(&loadable.write().unwrap(), Config::Full).unwrap();
        let [complaint] = simulator.complaints() else { panic!("{:?}", simulator.complaints()) };
        assert_eq!(complaint.diagnostics()[0].code, "nvdla.driver");
        complaint.to_string()
    };
    let moved = |file: &mut Loadable| {
        (file.memory[2].offsets[0], file.addresses[2].offset) = (64, 64);
        file.memory[2].size += 64;
    };
    let renamed = |file: &mut Loadable| (file.blobs[1].name, file.memory[1].contents[0]) = ("x".into(), "x".into());
    for (message, words) in [
        (only_complaint(moved), "the operation list is at byte 64"),
        (only_complaint(renamed), "lacks `dep_graph`"),
        (only_complaint(|file| file.memory[5].bind_id = 1), "the inputs' `bind_id`s must count from 0"),
        (only_complaint(|file| file.memory[7].flags = 0), "memory entry 7, which is neither allocated nor bound"),
        (only_complaint(|file| file.tasks[0].addresses.resize(6145, 0)), "6145 addresses"),
        (only_complaint(|file| file.blobs[0].data[30] = 0), "no operations"),
    ] {
        assert!(message.contains(words), "{message}");
    }
}

/// One operation from the input to a new cube.
fn alone(precision: Precision, [input, output]: [[usize; 3]; 2], work: impl Fn(Surfaces) -> Work) -> Sketch {
    let mut sketch = Sketch::new(Config::Full, precision, input);
    let surfaces = Surfaces { src: sketch.input, dst: sketch.cube(output) };
    sketch.push(work(surfaces));
    sketch.serialise();
    sketch
}

#[test]
fn the_ends_of_cdps_tables_have_22_bits_in_int8() {
    let ending = |precision, le_end| {
        let op = CdpOp { in_precision: precision, out_precision: precision, lut_index: 0, ..CdpOp::default() };
        let mut sketch = alone(precision, [[8, 2, 2]; 2], |surfaces| Work::Cdp(op, surfaces));
        sketch.task.luts.push(Lut { le_end, ..Lut::default() });
        sketch
    };
    expect_none(&ending(Precision::Int8, (1 << 21) - 1));
    expect_none(&ending(Precision::Int16, 1 << 36));
    expect(&ending(Precision::Int8, 1 << 21), "field", "holds -2097152 to 2097151");
}

#[test]
fn limits_of_the_engines_that_copy() {
    let contracting = |width| {
        let op = RubikOp { stride_x: 2, stride_y: 1, ..RubikOp::default() };
        alone(Precision::Int8, [[64, 1, width], [32, 1, 2 * width]], |surfaces| Work::Rubik(op, surfaces))
    };
    expect_none(&contracting(4096));
    expect(&contracting(4097), "field", "`output width` is 8194");

    let splitting = |line_stride| {
        let op = RubikOp { mode: RubikMode::Split, ..RubikOp::default() };
        alone(Precision::Int8, [[1, 2, 32]; 2], |Surfaces { src, dst }| {
            Work::Rubik(op, Surfaces { src, dst: Cube { line_stride, plane_stride: 256, ..dst } })
        })
    };
    expect_none(&splitting(64));
    expect(&splitting(96), "alignment", "line stride is 96, not a multiple of 64");

    let empty = alone(Precision::Int8, [[8, 2, 2]; 2], |_| Work::Bdma(BdmaOp::default(), BdmaSurfaces::default()));
    expect(&empty, "deadlock", "no transfers");
}

#[test]
fn what_is_lacking_or_not_modelled_is_refused_by_name() {
    let rubik = |s: &mut Sketch| s.push(Work::Rubik(RubikOp::default(), Surfaces::default()));
    let bdma = |s: &mut Sketch| s.push(Work::Bdma(BdmaOp::default(), BdmaSurfaces::default()));
    damage_on(Config::Small, "config", "nvdla-small has no RUBIK", rubik);
    damage_on(Config::Large, "config", "nvdla-large has no BDMA", bdma);
    damage_on(Config::Large, "config", "no fp16 arithmetic", |s| s.pdp_at(4).0.precision = Precision::Fp16);
    damage_on(Config::Small, "config", "no Y stage", |s| s.sdp_at(5).0.y.enable = true);
    damage_on(Config::Small, "config", "no SRAM", |s| s.sdp_at(5).1.src.place = Place::Sram);
    damage_on(Config::Small, "config", "no Winograd", |s| s.conv_at(0).0.conv_mode = ConvMode::Winograd);
    damage("unmodelled", "Winograd", |s| s.conv_at(0).0.conv_mode = ConvMode::Winograd);
    damage("unmodelled", "compressed weights", |s| s.conv_at(0).0.compressed_weights = true);
    damage("unmodelled", "batches", |s| s.conv_at(0).0.batch = 2);
    damage("unmodelled", "Y8_U8V8", |s| s.conv_at(0).0.data_format = pixel_format::Y8_U8V8);
    damage("unmodelled", "regions of interest", |s| s.task.network.dynamic_roi = true);
    damage("unmodelled", "comparison", |s| {
        s.sdp_at(5).0.y = Stage { alu_type: AluType::Equal, ..per_layer(StageType::Alu) }
    });
}

#[test]
fn settings_that_the_hardware_ignores() {
    damage("ignored", "`y.act` is ReLU", |s| {
        s.sdp_at(5).0.y = Stage { act: Activation::Relu, ..per_layer(StageType::None) }
    });
    damage("ignored", "`out_cvt` is not enabled", |s| s.sdp_at(5).0.out_cvt.scale = 3);
}

#[test]
fn one_pixel_is_packed_whatever_its_strides_say() {
    let mut sketch = Sketch::new(Config::Small, Precision::Int8, [16, 1, 2]);
    sketch.sdp_to_new(Cube { width: 1, ..sketch.input });
    sketch.serialise();
    expect(&sketch, "packed", "the input's surface stride must be 8, not 16");
    let simulator = sketch.simulator().unwrap();
    assert_eq!(simulator.complaints().len(), 1);
    let output = crate::sketch::run(&simulator.ignoring_complaints(), &Vec::from_iter(0..32), SETTINGS);
    assert_eq!(output, [0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15]);

    damage("packed", "`fetch_grain` is 2", |s| {
        let (op, surfaces) = s.conv_at(0);
        (op.fetch_grain, surfaces.src.line_stride) = (2, 0);
    });
}

#[test]
fn a_nan_among_the_fillers_is_found_while_running() {
    let simulator = network(Config::Full, Precision::Fp16).simulator().unwrap();
    let mut machine = simulator.machine(SETTINGS);
    machine.run().unwrap();
    let last = machine.input_mut(0).len() - 1;
    machine.input_mut(0)[last] = 0x7e;
    assert_eq!(machine.run().unwrap_err().diagnostics()[0].code, "nvdla.filler");
}

/// The network above, with every other engine and a LUT after it.
fn every_engine(config: Config, precision: Precision) -> Sketch {
    let mut sketch = network(config, precision);
    sketch.task.operations.iter_mut().for_each(|op| op.node = Node { op_type: op.node.op_type, ..Node::default() });
    sketch.task.luts.push(Lut::default());
    let (src, dst) = (sketch.output, sketch.cube([20, 6, 5]));
    let cdp = CdpOp { in_precision: precision, out_precision: precision, lut_index: 0, ..CdpOp::default() };
    sketch.push(Work::Cdp(cdp, Surfaces { src, dst }));
    sketch.sdp(dst, direct(dst));
    let operands = sketch.constant(vec![1; 128]);
    let (op, surfaces) = sketch.sdp_at(7);
    (op.x1, surfaces.x1) = (Stage { mode: OperandMode::PerChannel, precision, ..per_layer(StageType::Both) }, operands);
    (op.x2, surfaces.x2) = (Stage { mode: OperandMode::PerElement, precision, ..per_layer(StageType::Alu) }, src);
    (op.y, op.lut_index) =
        (Stage { enable: config.has_y_stage(), act: Activation::Lut, ..per_layer(StageType::Both) }, 0);
    let src = sketch.pool(direct(dst), PoolMode::Average, Window::same(3));
    if config == Config::Full {
        let dst = sketch.cube([20, 6, 5]);
        sketch.push(Work::Rubik(
            RubikOp { precision, stride_x: 1, stride_y: 1, ..RubikOp::default() },
            Surfaces { src, dst },
        ));
        let (source_address, destination_address) = (src.address, dst.address);
        let [line_size, source_line, destination_line, source_surface, destination_surface] = [64; 5];
        let transfers = vec![Transfer {
            source_address,
            destination_address,
            line_size,
            line_repeat: 1,
            source_line,
            destination_line,
            surface_repeat: 2,
            source_surface,
            destination_surface,
        }];
        sketch.push(Work::Bdma(BdmaOp { num_transfers: 1 }, BdmaSurfaces { transfers, ..BdmaSurfaces::default() }));
    }
    sketch.serialise();
    sketch
}

#[test]
fn random_damage_is_refused_or_simulated() {
    let rounds = std::env::var("TENON_DAMAGE_ROUNDS").map_or(1500, |rounds| rounds.parse().unwrap());
    let kinds =
        Precision::ALL.map(|precision| (Config::Full, precision)).into_iter().chain([(Config::Small, Precision::Int8)]);
    let (mut rng, mut ran, mut refused) = (Rng::with_seed(8), 0, 0);
    for (config, precision) in kinds {
        let sketch = every_engine(config, precision);
        expect_none(&sketch);
        let intact = sketch.loadable();
        for round in 0..rounds {
            let mut loadable = intact.clone();
            let mut spoil = |bytes: &mut [u8]| {
                // Most of a descriptor's slot is unused, so the damage lands near a byte that is set.
                let set =
                    (0..).map(|_| rng.usize(..bytes.len())).find(|&at| bytes[at] != 0 || at % 97 == 0).unwrap_or(0);
                let at = (set + rng.usize(..8)).saturating_sub(4).min(bytes.len() - 1);
                bytes[at] = [rng.u8(..), rng.u8(..4), 0xff, bytes[at] ^ 1 << rng.u32(..8)][rng.usize(..4)];
            };
            // Four rounds in five spoil the descriptors, and the last any byte of the file.
            (0..=round % 3)
                .filter(|_| round % 5 < 4)
                .for_each(|_| spoil(&mut loadable.blobs[[1, 2, 3, 2, 0, 2, 3, 4][round % 8]].data));
            let mut bytes = loadable.write().unwrap();
            (0..=round % 3).filter(|_| round % 5 == 4).for_each(|_| spoil(&mut bytes));
            match Simulator::new(&bytes, config) {
                Ok(simulator) => {
                    let mut machine = simulator.machine(Settings { exact: round % 2 == 0, threads: 1 });
                    for (index, port) in simulator.inputs().iter().enumerate() {
                        let mut plain = vec![0; port.plain_size()];
                        rng.fill(&mut plain);
                        port.pack(&plain, machine.input_mut(index));
                    }
                    _ = machine.run();
                    ran += 1;
                }
                Err(_) => refused += 1,
            }
        }
    }
    assert!(ran > rounds / 2 && refused > rounds / 2, "{ran} ran, and {refused} were refused");
}
