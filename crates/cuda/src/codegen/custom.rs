//! Wraps a program's own device function as a step's kernel. It sees none of tenon's definitions.

use tenon_ir::{CudaKernel, Custom, DType, Error, Result, TensorType};

use super::Launch;
use crate::arch::Arch;

pub(crate) fn kernel(custom: &Custom) -> Result<CudaKernel> {
    let refuse = |what: &str, help: &str| {
        Err(Error::input("custom.cuda", format!("the custom layer `{}` {what}", custom.operator())).help(help))
    };
    match custom.cuda() {
        None => refuse("has no CUDA kernel", "implement `CustomLayer::cuda`, or build for the CPU"),
        Some(kernel) if !(1..=1024).contains(&kernel.threads) || !(1..=i32::MAX as usize).contains(&kernel.blocks) => {
            refuse("has a launch size out of range", "ask for at least one block, of 1 to 1024 threads")
        }
        Some(kernel) if kernel.source.contains('\0') => refuse("has a NUL in its source", "remove it"),
        Some(kernel) => Ok(kernel),
    }
}

pub(super) fn launch(arch: Arch, custom: &Custom) -> Result<Launch<'_>> {
    let CudaKernel { source, blocks, threads, .. } = kernel(custom)?;
    let pointers = |types: &[TensorType], qualifier: &str, base: &str| -> Vec<String> {
        let starts = Custom::places(types).map(|place| place.start);
        types.iter().zip(starts).map(|(ty, at)| format!("({qualifier}{}*)({base} + {at})", c_type(ty.dtype))).collect()
    };
    let arguments = [pointers(custom.inputs(), "const ", "inputs"), pointers(custom.outputs(), "", "outputs")];
    let text = format!(
        "// For {arch}.\n#line 1 \"layer.cu\"\n{source}\n#define TENON_THREADS {threads}\n#define TENON_ARGUMENTS {}\n{}",
        arguments.concat().join(", "),
        include_str!("../../kernels/custom.cu")
    );
    Ok(Launch::new(text, blocks, threads))
}

fn c_type(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 => "float",
        DType::F64 => "double",
        DType::I8 => "signed char",
        DType::I16 => "short",
        DType::I32 => "int",
        DType::I64 => "long long",
        DType::U8 => "unsigned char",
        DType::U32 => "unsigned",
        DType::U64 => "unsigned long long",
        DType::Bool => "bool",
        _ => "unsigned short",
    }
}
