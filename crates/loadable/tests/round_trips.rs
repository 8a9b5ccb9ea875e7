//! What is written is read back, NVIDIA's files are understood to the byte, and damage is an error.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use tenon_loadable::*;

/// One task, with each blob in a memory entry of its own at the address of the same number.
fn holding(interface: Interface, blobs: Vec<Blob>) -> Loadable {
    let ids = 0..blobs.len() as u16;
    let memory = |(id, blob): (u16, &Blob)| Memory {
        id,
        flags: memory_flags::ALLOCATE | memory_flags::FILL,
        size: blob.size + 64,
        alignment: 4096,
        contents: vec![blob.name.clone()],
        offsets: vec![64],
        ..Memory::default()
    };
    Loadable {
        version: Version::LOADABLE,
        tasks: vec![Task { interface, instance: -1, addresses: ids.clone().collect(), ..Task::default() }],
        memory: ids.clone().zip(&blobs).map(memory).collect(),
        addresses: ids.zip(&blobs).map(|(id, blob)| Address { id, mem_id: id, offset: 64, size: blob.size }).collect(),
        blobs,
        submits: vec![Submit { id: 0, task_ids: vec![0] }],
        ..Loadable::default()
    }
}

fn one_of_each() -> (DlaTask, Loadable) {
    let cube = |address| Cube { address, offset: 96, width: 3, height: 4, channel: 5, ..Cube::default() };
    let pair = Surfaces { src: cube(5), dst: cube(6) };
    let transfers = vec![Transfer { line_size: 32, destination_surface: 7, ..Transfer::default() }; 20];
    let y = Stage { enable: true, act: Activation::Lut, mul_operand: -9, ..Stage::default() };
    let works = [
        Work::Bdma(BdmaOp { num_transfers: 20 }, BdmaSurfaces { transfers, ..BdmaSurfaces::default() }),
        Work::Conv(ConvOp { pad_val: -3, ..ConvOp::default() }, ConvSurfaces { dst: cube(7), ..Default::default() }),
        Work::Sdp(SdpOp { y, ..SdpOp::default() }, SdpSurfaces { y: cube(8), ..SdpSurfaces::default() }),
        Work::Pdp(PdpOp { padding_value: [1, 2, 3, 4, 5, 6, 7], ..PdpOp::default() }, pair),
        Work::Cdp(CdpOp { bypass_out_mul: true, ..CdpOp::default() }, pair),
        Work::Rubik(RubikOp { mode: RubikMode::Merge, stride_y: 2, ..RubikOp::default() }, pair),
    ];
    let task = DlaTask {
        network: Network {
            dependency_graph_index: 1,
            operation_desc_index: 2,
            surface_desc_index: 3,
            lut_data_index: 4,
            num_operations: 6,
            num_luts: 1,
            ..Network::default()
        },
        operations: works
            .map(|work| Operation { node: Node { op_type: work.engine(), ..Node::default() }, work })
            .into(),
        luts: vec![Lut { lo_table: [-2; 257], method: LutMethod::Linear, ..Lut::default() }],
        layout: Layout::Current,
    };
    let DlaBlobs { network, dependency_graph, operations, surfaces, luts } = task.encode().unwrap();
    let blobs = (1..).zip([network, dependency_graph, operations, surfaces, luts]);
    let blobs = blobs.map(|(kind, data)| Blob::descriptors(format!("list-{kind}"), kind, data)).collect();
    (task, holding(Interface::Dla, blobs))
}

fn decode(bytes: &[u8]) -> tenon_ir::Result<DlaTask> {
    let loadable = Loadable::read(bytes)?;
    DlaTask::decode(&loadable, loadable.tasks.first().unwrap_or(&Task::default()))
}

#[test]
fn every_engine_survives_a_file() {
    let (task, loadable) = one_of_each();
    let bytes = loadable.write().unwrap();
    assert_eq!(&bytes[4..8], b"NVDA");
    assert_eq!(Loadable::read(&bytes).unwrap(), loadable);
    assert_eq!(decode(&bytes).unwrap(), task);
}

#[test]
fn cpu_operations_survive_a_file() {
    let buffer = |address| CpuBuffer { address, offset: 32, channel: 10, surf_stride: 64, ..CpuBuffer::default() };
    let operation =
        |function| CpuOperation { function, input_scale: 0.5, output_scale: 0.25, src: buffer(3), dst: buffer(4) };
    let task = CpuTask {
        network: CpuNetwork { operation_desc_index: 1, operation_buffer_desc_index: 2, num_operations: 2 },
        operations: [CpuFunction::Power { power: 2.0, scale: 3.0, shift: 4.0 }, CpuFunction::Softmax { axis: 1 }]
            .map(operation)
            .into(),
        layout: Layout::Current,
    };
    let CpuBlobs { network, operations, buffers } = task.encode();
    let blobs = vec![Blob::new("a", network), Blob::new("b", operations), Blob::new("c", buffers)];
    let loadable = Loadable::read(&holding(Interface::Cpu, blobs).write().unwrap()).unwrap();
    assert_eq!(CpuTask::decode(&loadable, &loadable.tasks[0]).unwrap(), task);
}

#[test]
fn damage_is_named() {
    let complaint = |damage: fn(&mut Loadable)| {
        let (_, mut loadable) = one_of_each();
        damage(&mut loadable);
        decode(&loadable.write().unwrap()).unwrap_err().to_string()
    };
    for (message, expected) in [
        (complaint(|file| file.blobs[1].data[36 + 3] = 9), "dependency node 1: there is no engine with the code 9"),
        (complaint(|file| file.blobs[2].data[116 + 72] = 3), "operation 1: there is no precision with the code 3"),
        (complaint(|file| file.blobs[2].data[116 + 1] = 2), "operation 1: a flag is 2, and must be 0 or 1"),
        (complaint(|file| file.blobs[2].data[2 * 116 + 20] = 2), "operation 2: a flag is 2"),
        (complaint(|file| file.blobs[3].data[2] = 21), "the surfaces of operation 0: it is cut short"),
        (complaint(|file| file.blobs[0].data[30] = 7), "the dependency graph of task 0 needs 252 bytes, and has 216"),
        (complaint(|file| file.blobs[0].data[0] = 5), "task 0 uses address 5, and has 5"),
        (complaint(|file| file.blobs[0].size = 41), "blob `list-1` claims 41 bytes, and has 40"),
        (complaint(|file| drop(file.blobs.pop())), "blob `list-5` is missing"),
        (complaint(|file| file.memory[0].offsets[0] = u64::MAX), "of memory entry 0, which has 104"),
        (complaint(|file| file.addresses[2].mem_id = 5), "it refers to memory entry 5, and has 5"),
        (complaint(|file| file.submits[0].task_ids[0] = 1), "it refers to task 1, and has 1"),
        (complaint(|file| file.memory[0].flags |= memory_flags::INPUT), "it refers to tensor 0, and has 0"),
        (decode(b"plain text").unwrap_err().to_string(), "this is not an NVDLA loadable"),
    ] {
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn random_damage_never_panics() {
    let bytes = one_of_each().1.write().unwrap();
    // The last bytes of a file may be padding.
    assert!((0..bytes.len() - 8).all(|len| decode(&bytes[..len]).is_err()));
    let mut random = fastrand::Rng::with_seed(1);
    let refused = (0..5000).filter(|_| {
        let mut bytes = bytes.clone();
        for _ in 0..4 {
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
        }
        decode(&bytes).is_err()
    });
    assert!(refused.count() > 1000);
}

#[test]
fn configurations_have_one_spelling() {
    for config in Config::ALL {
        assert_eq!(config.to_string().parse::<Config>().unwrap(), config);
        assert_eq!(serde_json::to_value(config).unwrap(), config.name());
    }
    assert!("nv_small".parse::<Config>().unwrap_err().to_string().contains("nvdla-small"));
}

/// The loadables in a folder of the data that `TENON_DATA` names.
fn published(folder: &str, ending: &str) -> Option<Vec<(PathBuf, Loadable)>> {
    let Some(data) = env::var_os("TENON_DATA") else {
        // Unlike `eprintln!`, this is not captured.
        _ = writeln!(io::stderr(), "skipped: {folder} needs TENON_DATA");
        return None;
    };
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(data).join(folder);
    let paths = walkdir::WalkDir::new(folder).into_iter().map(|entry| entry.unwrap().into_path());
    let read = |path: PathBuf| {
        let loadable = Loadable::read(&fs::read(&path).unwrap()).map_err(|error| error.file(&path)).unwrap();
        assert_eq!(Loadable::read(&loadable.write().unwrap()).unwrap(), loadable, "{path:?}");
        (path, loadable)
    };
    Some(paths.filter(|path| path.to_string_lossy().ends_with(ending)).map(read).collect())
}

#[test]
fn compiled_descriptors_encode_to_their_own_bytes() {
    let Some(files) = published("nvdla/compiled", ".nvdla") else { return };
    assert_eq!(files.len(), 96);
    for (path, loadable) in &files {
        for task in loadable.schedule().unwrap() {
            let lists = if task.interface == Interface::Dla {
                let task = DlaTask::decode(loadable, task).map_err(|error| error.file(path)).unwrap();
                let DlaBlobs { network, dependency_graph, operations, surfaces, luts } = task.encode().unwrap();
                vec![network, dependency_graph, operations, surfaces, luts]
            } else {
                let CpuBlobs { network, operations, buffers } = CpuTask::decode(loadable, task).unwrap().encode();
                vec![network, operations, buffers]
            };
            for (index, list) in lists.iter().enumerate().filter(|(_, list)| !list.is_empty()) {
                assert!(loadable.blobs.iter().any(|blob| blob.data == *list), "{path:?}: list {index} differs");
            }
        }
    }
}

#[test]
fn regression_files_are_read_in_the_old_layouts() {
    let Some(files) = published("nvdla/regression", "_fbuf") else { return };
    assert_eq!(files.len(), 11);
    let mut on_cpu = Vec::new();
    for (path, loadable) in &files {
        for task in loadable.schedule().unwrap() {
            if task.interface == Interface::Cpu {
                on_cpu.extend(CpuTask::decode(loadable, task).unwrap().operations);
                continue;
            }
            let task = DlaTask::decode(loadable, task).map_err(|error| error.file(path)).unwrap();
            assert_eq!(task.layout, Layout::Old);
            for (src, _) in task.operations.iter().filter_map(|operation| operation.work.ends()) {
                assert!([src.width, src.height, src.channel].iter().all(|size| (1..=8192).contains(size)), "{path:?}");
            }
        }
    }
    let [power, softmax] = on_cpu[..] else { panic!("LeNet has two CPU operations: {on_cpu:?}") };
    assert_eq!(power.function, CpuFunction::Power { power: 1.0, scale: 1.0, shift: 0.0 });
    assert_eq!((power.src.format, power.src.width, power.src.height), (CpuFormat::Fp16, 28, 28));
    assert_eq!((softmax.function, softmax.dst.channel), (CpuFunction::Softmax { axis: 1 }, 10));
}
