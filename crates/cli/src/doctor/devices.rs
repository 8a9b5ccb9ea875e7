//! The devices that tenon itself runs on.

use std::env::consts::ARCH;
use std::path::Path;

use serde_json::json;
use tenon::dla::Hardware;
use tenon::{Builder, Device, Error, InstructionSet, Precision, Result};
use tenon_cuda::versions;

use super::known_answer::KnownAnswer;
use super::{Findings, Grade};
use crate::describe::Report;

/// With no GPU here, NVRTC is asked for Orin's code, which every release that tenon can use compiles.
const USUAL_ARCH: &str = "sm_87";

pub fn examine(nvrtc: Option<&Path>, is_jetson: bool, report: &mut Report, findings: &mut Findings) -> Result<()> {
    let sets = InstructionSet::available();
    let names: Vec<_> = sets.iter().map(InstructionSet::to_string).collect();
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    report.field("cpu", format!("{ARCH}, {threads} threads; instruction sets: {}", names.join(", ")));
    report.extend(json!({"cpu": {"arch": ARCH, "threads": threads, "instruction_sets": names}}));

    let on = |device| Builder::new().device(device).self_test(false);
    let mut runs = vec![(Device::Reference, "interpreter".to_owned(), Precision::Fp32, on(Device::Reference))];
    for set in sets {
        runs.push((Device::Cpu, set.to_string(), Precision::Fp32, on(Device::Cpu).max_instruction_set(set)));
    }
    if let Some(arch) = examine_gpu(nvrtc, is_jetson, report, findings) {
        for precision in [Precision::Fp32, Precision::Fp16] {
            runs.push((Device::Cuda, arch.clone(), precision, nvrtc.iter().fold(on(Device::Cuda), Builder::nvrtc)));
        }
    }
    let simulated = on(Device::Dla).dla_target("nvdla-full".parse::<Hardware>()?);
    runs.push((Device::Dla, "nvdla-full".into(), Precision::Fp16, simulated));

    let (test, mut rows, mut listed) = (KnownAnswer::new()?, Vec::new(), Vec::new());
    for (device, target, precision, builder) in runs {
        let outcome = test.run(&builder.precision(precision));
        if let Err(error) = &outcome {
            let message = format!("the test network failed on {device} ({target}, {precision}): {}", cause(error));
            findings.add(Grade::Fault, "run.failed", message, remedy_for_run(device));
        }
        let (device_name, passed) = (device.to_string(), outcome.is_ok());
        listed.push(
            json!({"device": device_name, "target": target, "precision": precision.to_string(), "passed": passed}),
        );
        let target = if device == Device::Dla { format!("{target}, simulated") } else { target };
        rows.push([device_name, target, precision.to_string(), if passed { "right" } else { "FAILED" }.into()]);
    }
    report.table(["device", "target", "precision", "known answer"], rows);
    report.extend(json!({"runs": listed}));
    Ok(())
}

/// Returns the GPU's architecture, if engines can be built and run for it.
fn examine_gpu(nvrtc: Option<&Path>, is_jetson: bool, report: &mut Report, findings: &mut Findings) -> Option<String> {
    let (driver, arch) = (versions::driver_version(), tenon_cuda::device_arch());
    match &arch {
        Ok(arch) => {
            let name = versions::device_name();
            report.field("gpu", format!("{} ({arch})", name.as_deref().unwrap_or("unnamed")));
            report.extend(json!({"gpu": {"name": name, "arch": arch}}));
        }
        Err(error) => {
            report.field("gpu", "none that tenon can use");
            let (grade, code, remedy) = judge_missing_gpu(error.diagnostics()[0].code, driver.is_some(), is_jetson);
            findings.add(grade, code, cause(error), remedy);
        }
    }
    report.field("driver", driver.as_ref().map_or("none".into(), |version| format!("for CUDA {version}")));

    let compiler = versions::nvrtc_version(arch.as_deref().unwrap_or(USUAL_ARCH), nvrtc);
    report.field("nvrtc", compiler.as_deref().unwrap_or("none"));
    report.extend(json!({"driver": driver, "nvrtc": compiler.as_ref().ok()}));
    if let Err(error) = &compiler {
        let grade = if arch.is_ok() || nvrtc.is_some() { Grade::Fault } else { Grade::Note };
        let remedy = error.diagnostics()[0].help.as_deref().unwrap_or("install the CUDA toolkit again");
        findings.add(grade, "gpu.nvrtc", cause(error), format!("to build GPU engines here, {remedy}"));
    }
    compiler.and(arch).ok()
}

/// `code` is that of the error with which the GPU failed to open.
fn judge_missing_gpu(code: &str, has_driver: bool, is_jetson: bool) -> (Grade, &'static str, &'static str) {
    match (has_driver, code, is_jetson) {
        (false, _, false) => (
            Grade::Note,
            "gpu.absent",
            "if there is an NVIDIA GPU, install its driver; start a container with `--gpus all`",
        ),
        (false, _, true) => {
            (Grade::Fault, "gpu.driver", "install `nvidia-l4t-cuda`; start a container with `--runtime nvidia`")
        }
        (true, "cuda.device", _) => (
            Grade::Note,
            "gpu.absent",
            "check that CUDA_VISIBLE_DEVICES hides no GPU; tenon needs Volta or later with CUDA 11.4, which on a Jetson is JetPack 5",
        ),
        (true, _, false) => (
            Grade::Fault,
            "gpu.driver",
            "reboot if the driver was updated, and see what `nvidia-smi` says; if that fails too, install the driver again",
        ),
        (true, _, true) => (
            Grade::Fault,
            "gpu.driver",
            "join the groups `video` and `render` and log in again; start a container with `--runtime nvidia`",
        ),
    }
}

fn remedy_for_run(device: Device) -> &'static str {
    match device {
        Device::Cuda => "free the GPU's memory, and look for Xid errors in `dmesg`; until then use `--device cpu`",
        Device::Cpu => "give `--isa` a set that passes, and report this output as a fault in tenon",
        _ => "install tenon again; if it still fails, report this output as a fault in tenon",
    }
}

fn cause(error: &Error) -> &str {
    &error.diagnostics()[0].message
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_gpu_is_a_fault_only_where_one_should_work() {
        let is_fault = |code, has_driver, is_jetson| judge_missing_gpu(code, has_driver, is_jetson).0 == Grade::Fault;
        assert!(!is_fault("cuda.driver", false, false) && !is_fault("cuda.device", true, false));
        assert!(is_fault("cuda.driver", false, true) && is_fault("cuda.driver", true, false));
    }
}
