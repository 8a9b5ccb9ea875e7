//! NVIDIA's loadables, from the folder that `TENON_DATA` names, against what NVIDIA's models made of them.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use half::f16;
use tenon_loadable::{Config, Loadable};
use tenon_nvdla_sim::{Element, Machine, Port, Settings, Simulator};

const EXACT: Settings = Settings { exact: true, threads: 1 };

fn data(folder: &str) -> Option<PathBuf> {
    let Some(root) = env::var_os("TENON_DATA") else {
        // Unlike `eprintln!`, this is not captured.
        _ = writeln!(io::stderr(), "skipped: nvdla/{folder} needs TENON_DATA");
        return None;
    };
    Some(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(root).join("nvdla").join(folder))
}

fn children(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

fn load(path: &Path) -> Simulator {
    let has = |word| name(path).contains(word);
    let config = if has("_small") {
        Config::Small
    } else if has("_large") {
        Config::Large
    } else {
        Config::Full
    };
    Simulator::new(&fs::read(path).unwrap(), config).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn plain(port: &Port, raw: &[u8]) -> Vec<u8> {
    let mut plain = vec![0; port.plain_size()];
    port.unpack(raw, &mut plain);
    plain
}

/// Runs, and adds each kind of complaint to `complaints`, under `label`.
fn run(machine: &mut Machine, label: &str, complaints: &mut BTreeSet<String>) {
    if let Err(error) = machine.run() {
        complaints.extend(error.diagnostics().iter().map(|diagnostic| format!("{label} {}", diagnostic.code)));
    }
}

/// Each loadable with the paths of an input and of its output.
fn pairs(folder: &Path) -> Vec<[PathBuf; 3]> {
    let files = children(folder).into_iter().flat_map(|model| children(&model));
    let pair = |input: PathBuf| {
        let stem = name(&input).strip_suffix(".in.bin")?;
        let loadable = input.with_file_name(format!("{}.nvdla", stem.split('.').next()?));
        Some([loadable, input.clone(), input.with_file_name(format!("{stem}.out.bin"))])
    };
    files.filter_map(pair).collect()
}

#[test]
fn compiled_loadables_give_the_c_models_bits() {
    let Some(folder) = data("compiled") else { return };
    let (pairs, mut wrong, mut complaints) = (pairs(&folder), Vec::new(), BTreeSet::new());
    for [loadable, input, output] in &pairs {
        let simulator = load(loadable);
        let mut machine = simulator.machine(EXACT);
        machine.input_mut(0).copy_from_slice(&fs::read(input).unwrap());
        run(&mut machine, name(input.parent().unwrap()), &mut complaints);
        let port = &simulator.outputs()[0];
        if plain(port, machine.output(0)) != plain(port, &fs::read(output).unwrap()) {
            wrong.push(output);
        }
    }
    assert_eq!((pairs.len(), wrong), (123, vec![]));
    // Three of these are known to be miscompiled. In the FP16 `eltwise_sum`, one SDP operation reads what the one before
    // it writes, yet waits only until that is programmed; the same model's other builds wait for completion.
    // On nv_small, `pool_wide` has rows of 150, which the C-model holds; the RTL has 8 banks of 16.
    assert_eq!(
        Vec::from_iter(complaints),
        [
            "concat_10_6 nvdla.bounds",
            "conv_dil33_nopad nvdla.field",
            "conv_stride9 nvdla.field",
            "eltwise_sum nvdla.race",
            "pool_wide nvdla.buffer"
        ]
    );
}

#[test]
fn fast_fp16_is_close_to_exact() {
    let Some(folder) = data("compiled") else { return };
    let mut compared = 0;
    for [loadable, input, output] in pairs(&folder).iter().filter(|[_, input, _]| name(input).matches('.').count() == 2)
    {
        let simulator = load(loadable).ignoring_complaints();
        let (port, mut machine) = (&simulator.outputs()[0], simulator.machine(Settings { exact: false, threads: 2 }));
        machine.input_mut(0).copy_from_slice(&fs::read(input).unwrap());
        machine.run().unwrap();
        let [fast, exact] = [machine.output(0), &fs::read(output).unwrap()].map(|raw| plain(port, raw));
        if port.element == Element::F16 {
            let numbers = |bytes: &[u8]| {
                Vec::from_iter(bytes.as_chunks().0.iter().map(|&pair| f16::from_le_bytes(pair).to_f32()))
            };
            let (fast, exact) = (numbers(&fast), numbers(&exact));
            let largest = exact.iter().fold(0f32, |largest, value| largest.max(value.abs()));
            assert!(fast.iter().zip(&exact).all(|(a, b)| (a - b).abs() <= largest / 1024.0), "{}", output.display());
        } else {
            assert_eq!(fast, exact, "{}", output.display());
        }
        compared += 1;
    }
    assert!(compared > 90, "{compared}");
}

#[test]
fn regression_loadables_give_their_goldens() {
    let Some(folder) = data("regression") else { return };
    let (cases, mut wrong, mut complaints) = (children(&folder), Vec::new(), BTreeSet::new());
    for case in &cases {
        let simulator = load(&case.join(format!("{}_fbuf", name(case))));
        let mut machine = simulator.machine(EXACT);
        run(&mut machine, name(case), &mut complaints);
        // NVIDIA's test program unpacks with 32-byte atoms, even for nv_small.
        let mut port = simulator.outputs()[0].clone();
        port.atom_channels = 32 / port.element.bytes();
        let mut raw = machine.output(0).to_vec();
        port.raw_size += 32 * port.shape[3];
        raw.resize(port.raw_size, 0);
        const HEADER: usize = 36;
        if plain(&port, &raw) != fs::read(case.join("o_000000.dimg")).unwrap()[HEADER..] {
            wrong.push(name(case));
        }
    }
    assert_eq!((cases.len(), wrong), (11, vec![]));
    assert_eq!(Vec::from_iter(complaints), [""; 0]);
}

#[test]
fn lenet_gives_the_c_models_logits_for_each_digit() {
    let Some(folder) = data("regression/NN_L0_0") else { return };
    // The logits are in memory entry 10, which is bound here in place of the softmax's result.
    let mut loadable = Loadable::read(&fs::read(folder.join("NN_L0_0_fbuf")).unwrap()).unwrap();
    let output =
        loadable.memory.iter().position(|memory| memory.flags & tenon_loadable::memory_flags::OUTPUT != 0).unwrap();
    let bound = loadable.memory[output].clone();
    loadable.memory[output].flags = tenon_loadable::memory_flags::ALLOCATE;
    (loadable.memory[10].flags, loadable.memory[10].tensor_desc_id) = (bound.flags, bound.tensor_desc_id);
    let simulator = Simulator::new(&loadable.write().unwrap(), Config::Full).unwrap().ignoring_complaints();
    let mut machine = simulator.machine(EXACT);
    let table = fs::read_to_string(folder.join("digits/logits.tsv")).unwrap();
    let rows: Vec<Vec<_>> =
        table.lines().filter(|line| line.contains(".pgm")).map(|line| line.split('\t').collect()).collect();
    for row in &rows {
        let picture = fs::read(folder.join("digits").join(row[0])).unwrap();
        let pixels = picture[picture.len() - 28 * 28..].iter().flat_map(|&pixel| f16::from(pixel).to_le_bytes());
        simulator.inputs()[0].pack(&pixels.collect::<Vec<_>>(), machine.input_mut(0));
        machine.run().unwrap();
        let logits = plain(&simulator.outputs()[0], machine.output(0));
        let logits: Vec<_> =
            logits.as_chunks().0.iter().map(|&pair| format!("{:04x}", u16::from_le_bytes(pair))).collect();
        assert_eq!(logits.join(" "), row[2], "{}", row[0]);
    }
    assert_eq!(rows.len(), 9);
}
