//! Finds and calls NVIDIA's run-time compiler.
#![allow(unsafe_code)]

use std::env;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use libloading::Library;
use tenon_ir::{Error, Result};

use crate::arch::Arch;
use crate::driver::Gpu;

const HELP: &str = "install the CUDA toolkit or JetPack, or `pip install nvidia-cuda-nvrtc-cu12`; --nvrtc or TENON_NVRTC names another place";

/// Beside the architecture.
const OPTIONS: [&CStr; 2] = [c"--std=c++17", c"-default-device"];

type Handle = *mut c_void;
/// A cubin and its PTX.
pub(crate) type Code = (Vec<u8>, String);

pub(crate) struct Nvrtc {
    /// Never unloaded: NVRTC leaves destructors behind in the threads that called it.
    library: ManuallyDrop<Library>,
    arch: Arch,
}

/// Calls a function of the library that returns a status, given its arguments with their C types.
macro_rules! call {
    ($library:expr, $name:expr, $($argument:expr => $type:ty),*) => {
        match $library.get::<unsafe extern "C" fn($($type),*) -> c_int>($name).map(|function| function($($argument),*)) {
            Ok(0) => Ok(()),
            Ok(status) => Err(format!("{} returned {status}", $name)),
            Err(_) => Err(format!("it has no {}", $name)),
        }
    };
}

/// The libraries in the folders that `pattern` matches under `root`, the newest first.
fn libraries_under(root: &Path, pattern: &str) -> Vec<PathBuf> {
    let pattern = Path::new(&glob::Pattern::escape(&root.to_string_lossy())).join(pattern).join("libnvrtc.so.*");
    let mut found: Vec<_> = glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten().collect();
    found.reverse();
    found
}

fn candidates(given: Option<&Path>) -> Vec<PathBuf> {
    if let Some(path) = given
        .map(Path::to_owned)
        .or_else(|| env::var_os("TENON_NVRTC").filter(|path| !path.is_empty()).map(PathBuf::from))
    {
        return if path.is_dir() { libraries_under(&path, "") } else { vec![path] };
    }
    let variable = |name| env::var_os(name).map(PathBuf::from);
    let mut found: Vec<PathBuf> = ["13", "12", "11.2"].map(|version| format!("libnvrtc.so.{version}").into()).into();
    let toolkits = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].map(variable).into_iter().flatten();
    found.extend(toolkits.flat_map(|root| libraries_under(&root, "lib*")));
    found.extend(libraries_under(Path::new("/usr/local"), "cuda*/lib64"));
    // A wheel lies under the prefix of some Python: the active one, one on the path, or the user's own.
    let on_path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .filter_map(|bin| Some(bin.parent()?.to_owned()))
        .collect();
    let prefixes =
        variable("VIRTUAL_ENV").into_iter().chain(on_path).chain(env::home_dir().map(|home| home.join(".local")));
    found.extend(prefixes.flat_map(|prefix| libraries_under(&prefix, "lib/python3*/*-packages/nvidia/cu*/lib")));
    found
}

impl Nvrtc {
    /// The first library that can compile for `arch`, and whose output this machine's driver, if any, can load.
    pub fn find(given: Option<&Path>, arch: Arch) -> Result<Self> {
        let mut rejected = String::new();
        for path in candidates(given) {
            // SAFETY: loading NVRTC runs only its own initialisers, and the user chose where to look for it.
            match unsafe { Library::new(&path) }.map(|library| Self { library: ManuallyDrop::new(library), arch }) {
                Ok(nvrtc) => match nvrtc.check(&path) {
                    Ok(()) => return Ok(nvrtc),
                    Err(cause) => rejected += &format!("; {} does not suit, as {cause}", path.display()),
                },
                Err(_) if path.components().count() > 1 => {
                    rejected += &format!("; {} cannot be loaded", path.display())
                }
                Err(_) => {}
            }
        }
        Err(Error::device(
            "cuda.nvrtc",
            format!("compiling kernels for {arch} needs NVRTC, and none was found{rejected}"),
        )
        .help(HELP))
    }

    fn check(&self, path: &Path) -> Result<(), String> {
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: the signatures are those of nvrtc.h, and the list has room for `count` numbers.
        let supported = unsafe {
            call!(self.library, "nvrtcVersion", &mut major => *mut c_int, &mut minor => *mut c_int)?;
            call!(self.library, "nvrtcGetNumSupportedArchs", &mut count => *mut c_int)?;
            let mut supported = vec![0; count.max(0) as usize];
            call!(self.library, "nvrtcGetSupportedArchs", supported.as_mut_ptr() => *mut c_int)?;
            supported
        };
        if !supported.contains(&(self.arch.0 as c_int)) || (self.arch.has_clusters() && (major, minor) < (12, 1)) {
            return Err(format!("version {major}.{minor} cannot compile for {}", self.arch));
        }
        if Gpu::get().is_ok_and(|gpu| gpu.arch == self.arch && gpu.driver_version / 1000 < major) {
            return Err(format!("version {major}.{minor} is newer than the driver"));
        }
        // NVRTC loads this by name, which fails in a folder that the system does not search unless it is already loaded.
        let builtins = path.with_file_name(format!("libnvrtc-builtins.so.{major}.{minor}"));
        // SAFETY: as for NVRTC itself. If it is missing, compiling says so.
        std::mem::forget(unsafe { Library::new(builtins) });
        Ok(())
    }

    /// The options, and the PTX of an empty kernel, whose head names the architecture and NVRTC's very build.
    pub fn identity(&self) -> Result<String> {
        Ok(format!("{OPTIONS:?}\n{}", self.compile("extern \"C\" __global__ void probe() {}")?.1))
    }

    pub fn compile(&self, source: &str) -> Result<Code> {
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).trim_end_matches('\0').to_owned();
        let c_string = |text: &str| CString::new(text).expect("generated text has no NUL");
        let (source, target) =
            (c_string(source), c_string(&format!("--gpu-architecture={}", self.arch.compiler_target())));
        let options = [target.as_ptr(), OPTIONS[0].as_ptr(), OPTIONS[1].as_ptr()];
        let mut program: Handle = null_mut();
        // SAFETY: the signatures are those of nvrtc.h, the strings outlive the calls, and the program is destroyed last.
        let compiled = unsafe {
            call!(self.library, "nvrtcCreateProgram", &mut program => *mut Handle, source.as_ptr() => *const c_char,
                  c"step.cu".as_ptr() => *const c_char, 0 => c_int, null() => *const c_void, null() => *const c_void)
            .and_then(|()| {
                let result =
                    call!(self.library, "nvrtcCompileProgram", program => Handle, options.len() as c_int => c_int,
                                   options.as_ptr() => *const *const c_char)
                    .map_err(|cause| {
                        format!("{cause}:\n{}", text(self.fetch(program, "ProgramLog").unwrap_or_default()))
                    })
                    .and_then(|()| Ok((self.fetch(program, "CUBIN")?, text(self.fetch(program, "PTX")?))));
                call!(self.library, "nvrtcDestroyProgram", &mut program => *mut Handle).and(result)
            })
        };
        compiled.map_err(|cause| Error::device("cuda.compile", format!("NVRTC could not compile the kernel: {cause}")))
    }

    /// # Safety
    /// `program` must be live, and `part` must name a pair of `nvrtcGet` functions.
    unsafe fn fetch(&self, program: Handle, part: &str) -> Result<Vec<u8>, String> {
        let mut size = 0usize;
        // SAFETY: the buffer has the size that NVRTC asked for.
        unsafe {
            call!(self.library, format!("nvrtcGet{part}Size").as_str(), program => Handle, &mut size => *mut usize)?;
            let mut bytes = vec![0u8; size];
            call!(self.library, format!("nvrtcGet{part}").as_str(), program => Handle, bytes.as_mut_ptr() => *mut u8)?;
            Ok(bytes)
        }
    }
}
