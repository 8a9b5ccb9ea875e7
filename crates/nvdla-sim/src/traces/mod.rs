//! NVIDIA's register traces, from the folder that `TENON_DATA` names, played on the same units that run loadables.

mod registers;
mod setups;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use tenon_loadable::Config;

use crate::memory::{Address, Memory};
use crate::units::Mode;
use registers::Registers;

/// Addresses are cut into pieces of this size. Each is a memory entry, with room for a buffer to run past its end.
const REGION: usize = 1 << 28;

struct Bench {
    folder: PathBuf,
    config: Config,
    registers: Registers,
    memory: Memory,
    compared: usize,
    matched: usize,
}

fn address(absolute: u64) -> Address {
    Address { entry: absolute as usize / REGION % 16, offset: absolute as usize % REGION }
}

fn hex(text: &str) -> u64 {
    u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).unwrap_or_else(|_| panic!("`{text}` is not a number"))
}

impl Bench {
    fn new(folder: PathBuf, config: Config, map: &str) -> Self {
        // The system commits only the pages that are touched.
        let mut memory = Memory::default();
        (0..16).for_each(|_| memory.push(vec![0; REGION + (REGION >> 4)]));
        Self { folder, config, registers: Registers::new(map), memory, compared: 0, matched: 0 }
    }

    fn text(&self, name: &str) -> String {
        let bytes = fs::read(self.folder.join(name)).unwrap_or_else(|_| {
            let (packed, mut bytes) = (fs::read(self.folder.join(format!("{name}.xz"))).unwrap(), Vec::new());
            lzma_rs::xz_decompress(&mut packed.as_slice(), &mut bytes).unwrap();
            bytes
        });
        String::from_utf8(bytes).unwrap()
    }

    fn bytes(&mut self, at: u64, length: usize) -> &mut [u8] {
        &mut self.memory.at_mut(address(at))[..length]
    }

    /// Runs whatever has been enabled.
    fn wait(&mut self) {
        if let Some(job) = setups::job(&self.registers, self.config) {
            job.run(&mut self.memory, Mode { exact: true, parallel: false });
        }
        self.registers.finish();
    }

    fn judge(&mut self, matches: bool) {
        self.compared += 1;
        self.matched += usize::from(matches);
    }

    /// The form for nv_full.
    fn play_transactions(&mut self) {
        let listed = |text: String, length: &str| -> Vec<u8> {
            let lines = text.lines().filter(|line| line.trim_start().starts_with("0x"));
            lines.flat_map(str::split_whitespace).map(|byte| hex(byte) as u8).take(hex(length) as usize).collect()
        };
        for line in self.text("input.txn").lines() {
            match line.split('#').next().unwrap_or_default().split_whitespace().collect::<Vec<_>>()[..] {
                ["write_reg", at, value] => self.registers.write_at((hex(at) & 0xffff) * 4, hex(value)),
                ["load_mem", at, length, file] => {
                    let bytes = listed(self.text(file), length);
                    self.bytes(hex(at), bytes.len()).copy_from_slice(&bytes);
                }
                ["dump_mem", at, length, file] => {
                    let matches = listed(self.text(file), length) == self.bytes(hex(at), hex(length) as usize);
                    self.judge(matches);
                }
                ["wait"] => self.wait(),
                ["read_reg", ..] | [] => {}
                _ => panic!("unknown line `{line}`"),
            }
        }
    }

    /// The form for nv_small and nv_large.
    fn play_statements(&mut self) {
        let text = self.text(&format!("{}.cfg", self.folder.file_name().unwrap().display()));
        for line in text.lines() {
            let words = line.split("//").next().unwrap_or_default().split(['(', ')', ',', ';', '"', ' ', '\t']);
            match words.filter(|word| !word.is_empty()).collect::<Vec<_>>()[..] {
                ["reg_write", name, value] => {
                    let name = name.strip_prefix("NVDLA_").and_then(|name| name.strip_suffix("_0")).unwrap();
                    self.registers.write(name, hex(value));
                }
                ["mem_init", _, at, length, "ALL_ZERO"] => self.bytes(hex(at), hex(length) as usize).fill(0),
                ["mem_load", _, at, file] => {
                    for (head, payload) in self.text(file).lines().filter_map(|line| line.split_once("payload:")) {
                        let offset = hex(head.split([':', ',']).nth(1).unwrap());
                        let payload = payload.split('}').next().unwrap().split_whitespace();
                        let bytes: Vec<_> = payload.map(|byte| hex(byte) as u8).collect();
                        self.bytes(hex(at) + offset, bytes.len()).copy_from_slice(&bytes);
                    }
                }
                ["intr_notify", ..] => self.wait(),
                ["check_crc", _, _, at, length, crc] => {
                    let matches = u64::from(crc32fast::hash(self.bytes(hex(at), hex(length) as usize))) == hex(crc);
                    self.judge(matches);
                }
                ["poll_reg_equal" | "check_nothing" | "sync_wait" | "sync_notify", ..] | [] => {}
                _ => panic!("unknown line `{line}`"),
            }
        }
    }
}

#[test]
fn register_traces_give_their_goldens() {
    let Some(root) = env::var_os("TENON_DATA") else {
        // Unlike `eprintln!`, this is not captured.
        _ = writeln!(io::stderr(), "skipped: nvdla/traces needs TENON_DATA");
        return;
    };
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(root).join("nvdla");
    let (mut counts, mut wrong) = (Vec::new(), Vec::new());
    for (config, traces, map) in [
        (Config::Full, "nv_full", "nv_full.tsv"),
        (Config::Large, "nv_large", "nv_small_large.tsv"),
        (Config::Small, "nv_small", "nv_small_large.tsv"),
    ] {
        let map = fs::read_to_string(root.join("registers").join(map)).unwrap();
        let folders: Vec<_> =
            fs::read_dir(root.join("traces").join(traces)).unwrap().map(|entry| entry.unwrap().path()).collect();
        counts.push(folders.len());
        for folder in folders {
            let mut bench = Bench::new(folder, config, &map);
            if config == Config::Full {
                bench.play_transactions()
            } else {
                bench.play_statements()
            }
            if bench.compared == 0 || bench.matched < bench.compared {
                wrong.push(bench.folder);
            }
        }
    }
    assert_eq!((counts, wrong), (vec![4, 8, 55], vec![]));
}
