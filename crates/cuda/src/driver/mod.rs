//! Owned handles over the CUDA driver. Calls that Xavier's driver, 11.4, lacks are made only on newer GPUs.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::{from_mut, null_mut};
use std::sync::OnceLock;
use std::time::Duration;

use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};
use tenon_ir::{Error, Result};

use crate::arch::Arch;

const OLDEST_DRIVER: i32 = 11_040;
/// The first that can capture a dependent launch in a graph.
const DEPENDENT_LAUNCH_DRIVER: i32 = 12_030;

fn check(what: &str, status: CUresult) -> Result<()> {
    use CUresult::*;
    let failure = || Error::device("cuda.driver", format!("{what} failed with {status:?}"));
    Err(match status {
        CUDA_SUCCESS => return Ok(()),
        CUDA_ERROR_OUT_OF_MEMORY if what == "cuMemHostAlloc" => {
            Error::device("cuda.memory", "the host has no more memory that can be pinned for the GPU")
                .help("use fewer contexts, or a smaller batch or picture")
        }
        CUDA_ERROR_OUT_OF_MEMORY => Error::device("cuda.memory", "the GPU is out of memory")
            .help("use a smaller batch or picture, or --precision fp16"),
        CUDA_ERROR_INVALID_IMAGE | CUDA_ERROR_NO_BINARY_FOR_GPU | CUDA_ERROR_UNSUPPORTED_PTX_VERSION => {
            failure().help("build with an NVRTC that is no newer than this driver; JetPack 5 needs NVRTC 11")
        }
        CUDA_ERROR_ILLEGAL_ADDRESS | CUDA_ERROR_MISALIGNED_ADDRESS | CUDA_ERROR_LAUNCH_FAILED => {
            failure().help("check any addresses that were enqueued, and start again: CUDA keeps this error until then")
        }
        _ => failure(),
    })
}

/// Calls the driver. Each use is in an `unsafe` block that gives the reason why its arguments are valid.
macro_rules! driver {
    ($function:ident($($argument:expr),*)) => { check(stringify!($function), sys::$function($($argument),*)) };
}

/// Defines an owner of a driver object. The driver lets any thread use one, once the context is current there.
macro_rules! handle {
    ($name:ident($raw:ty), $destroy:ident) => {
        pub(crate) struct $name {
            gpu: &'static Gpu,
            raw: $raw,
        }
        // SAFETY: the driver's objects are not tied to a thread.
        unsafe impl Send for $name {}
        // SAFETY: the driver locks its objects itself.
        unsafe impl Sync for $name {}
        impl Drop for $name {
            fn drop(&mut self) {
                // SAFETY: this is the only owner. A failure here means that the context is already lost.
                _ = self.gpu.bind().and_then(|_bound| unsafe { driver!($destroy(self.raw)) });
            }
        }
    };
}
handle!(DeviceMemory(sys::CUdeviceptr), cuMemFree_v2);
handle!(HostMemory(*mut c_void), cuMemFreeHost);
handle!(Module(sys::CUmodule), cuModuleUnload);
handle!(Stream(sys::CUstream), cuStreamDestroy_v2);
handle!(Event(sys::CUevent), cuEventDestroy_v2);
handle!(Graph(sys::CUgraphExec), cuGraphExecDestroy);

mod graph;
pub(crate) use graph::{Node, Template};

/// The first visible device, with the primary context that other CUDA libraries in the process use too.
pub(crate) struct Gpu {
    pub arch: Arch,
    pub driver_version: i32,
    pub multiprocessors: usize,
    /// As an address. It is retained for the life of the process.
    context: usize,
}

/// Gives the thread its application's context back. A thread that had none keeps ours, as under CUDA's runtime.
#[must_use]
pub(crate) struct Bound {
    displaced: Option<sys::CUcontext>,
}

impl Drop for Bound {
    fn drop(&mut self) {
        // SAFETY: the context was current on this thread when the application called us.
        _ = self.displaced.map(|context| unsafe { sys::cuCtxSetCurrent(context) });
    }
}

impl Gpu {
    pub fn get() -> Result<&'static Self> {
        static GPU: OnceLock<Gpu> = OnceLock::new();
        if let Some(gpu) = GPU.get() {
            return Ok(gpu);
        }
        // A failure is not kept, since a GPU that another process has filled or locked may be free later.
        let gpu = Self::open().map_err(|e| {
            e.help("give the model with --device cpu; only an untuned build can do without a GPU, with --gpu-arch")
        })?;
        Ok(GPU.get_or_init(|| gpu))
    }

    fn open() -> Result<Self> {
        let (mut driver_version, mut device, mut major, mut minor, mut context) = (0, 0, 0, 0, null_mut());
        let mut multiprocessors = 0;
        // SAFETY: the library is checked to be present before any call, and the pointers are to locals.
        unsafe {
            if !sys::is_culib_present() {
                return Err(Error::device("cuda.driver", "there is no NVIDIA driver: libcuda.so.1 cannot be loaded"));
            }
            match sys::cuInit(0) {
                CUresult::CUDA_ERROR_NO_DEVICE => {
                    return Err(Error::device("cuda.device", "the NVIDIA driver sees no GPU"));
                }
                status => check("starting the NVIDIA driver", status)?,
            }
            driver!(cuDriverGetVersion(&mut driver_version))?;
            driver!(cuDeviceGet(&mut device, 0))?;
            driver!(cuDeviceGetAttribute(
                &mut major,
                CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                device
            ))?;
            driver!(cuDeviceGetAttribute(
                &mut minor,
                CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                device
            ))?;
            driver!(cuDeviceGetAttribute(
                &mut multiprocessors,
                CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                device
            ))?;
            if driver_version < OLDEST_DRIVER || major < 7 {
                let found =
                    format!("sm_{major}{minor} with CUDA {}.{}", driver_version / 1000, driver_version % 1000 / 10);
                return Err(Error::device(
                    "cuda.device",
                    format!("the GPU is {found}; tenon needs sm_70 and CUDA 11.4, or later"),
                )
                .help("use --device cpu; on a Jetson, --device cuda needs JetPack 5 or later"));
            }
            driver!(cuDevicePrimaryCtxRetain(&mut context, device))?;
        }
        Ok(Self {
            arch: Arch((major * 10 + minor) as u32),
            driver_version,
            multiprocessors: multiprocessors as usize,
            context: context as usize,
        })
    }

    /// A thread may use the GPU while it holds the result.
    pub fn bind(&self) -> Result<Bound> {
        let (own, mut current) = (self.context as sys::CUcontext, null_mut());
        // SAFETY: the pointer is to a local, and the context is never released.
        unsafe {
            driver!(cuCtxGetCurrent(&mut current))?;
            if current != own {
                driver!(cuCtxSetCurrent(own))?;
            }
        }
        Ok(Bound { displaced: (!current.is_null() && current != own).then_some(current) })
    }

    pub fn allocate(&'static self, bytes: usize) -> Result<DeviceMemory> {
        let mut raw = 0;
        // SAFETY: the pointer is to a local.
        unsafe { driver!(cuMemAlloc_v2(&mut raw, bytes.max(1))) }.map(|()| DeviceMemory { gpu: self, raw })
    }

    /// Whether an address is in this GPU's own memory, and not the host's.
    pub fn holds(&self, address: u64) -> bool {
        use sys::CUpointer_attribute::{CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_MEMORY_TYPE};
        let mut asked = [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL];
        let mut answers = [0u32; 2];
        let mut places = answers.each_mut().map(|answer| from_mut(answer).cast());
        // SAFETY: both answers have 32 bits, and the address is only looked up.
        let found = unsafe { driver!(cuPointerGetAttributes(2, asked.as_mut_ptr(), places.as_mut_ptr(), address)) };
        found.is_ok() && answers == [sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as u32, 0]
    }

    /// Whether work on an application's stream would be recorded, or would break a recording on another.
    ///
    /// # Safety
    /// The stream must be null or live.
    pub unsafe fn is_capturing(&self, stream: *mut c_void) -> Result<bool> {
        const NONE: sys::CUstreamCaptureStatus = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let (_bound, mut capture) = (self.bind()?, NONE);
        // SAFETY: the pointer is to a local, and the caller answers for the stream.
        match unsafe { sys::cuStreamIsCapturing(stream.cast(), &mut capture) } {
            CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT => Ok(true),
            status => check("cuStreamIsCapturing", status).map(|()| capture != NONE),
        }
    }

    pub fn pin(&'static self, bytes: usize) -> Result<Pinned> {
        let mut raw = null_mut();
        // SAFETY: the pointer is to a local, and the memory is zeroed only once it exists.
        unsafe { driver!(cuMemHostAlloc(&mut raw, bytes.max(1), 0)).map(|()| raw.cast::<u8>().write_bytes(0, bytes)) }?;
        Ok(Pinned { memory: HostMemory { gpu: self, raw }, bytes })
    }

    /// `image` is a cubin or PTX with one kernel.
    pub fn kernel(&'static self, image: &[u8], shared_bytes: usize) -> Result<Kernel> {
        let (image, mut raw, mut function) = ([image, &[0]].concat(), null_mut(), null_mut());
        let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the image ends in NUL as PTX must, and the other pointers are to locals.
        unsafe {
            driver!(cuModuleLoadData(&mut raw, image.as_ptr().cast()))?;
            let module = Module { gpu: self, raw };
            driver!(cuModuleGetFunction(&mut function, raw, c"run".as_ptr()))?;
            driver!(cuFuncSetAttribute(function, limit, shared_bytes as i32))?;
            Ok(Kernel { _module: module, function: function as usize })
        }
    }

    pub fn stream(&'static self) -> Result<Stream> {
        let mut raw = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { driver!(cuStreamCreate(&mut raw, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32)) }?;
        Ok(Stream { gpu: self, raw })
    }

    pub fn event(&'static self) -> Result<Event> {
        let mut raw = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { driver!(cuEventCreate(&mut raw, 0)) }.map(|()| Event { gpu: self, raw })
    }
}

impl DeviceMemory {
    pub fn address(&self, offset: usize) -> u64 {
        self.raw + offset as u64
    }
}

/// Host memory that the GPU can copy to and from directly.
pub(crate) struct Pinned {
    memory: HostMemory,
    bytes: usize,
}

impl Pinned {
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the memory is initialised, and `Stream::transfer` ends every copy before it returns.
        unsafe { std::slice::from_raw_parts(self.memory.raw.cast(), self.bytes) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.memory.raw.cast(), self.bytes) }
    }
}

pub(crate) struct Kernel {
    _module: Module,
    function: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Dimensions {
    pub blocks: usize,
    pub threads: usize,
    pub shared_bytes: usize,
}

/// How Hopper's copy engine gathers one tap of a run of pixels from a picture. Axes go from the innermost.
#[derive(Clone, Copy)]
pub(crate) struct Gather {
    pub extents: [u64; 4],
    /// In bytes, of all but the channels.
    pub strides: [u64; 3],
    /// How far the first and the last window start from the picture's first and last pixel.
    pub corners: [[i32; 2]; 2],
    pub steps: [u32; 4],
    /// Channels and pixels.
    pub tile: [u32; 2],
    /// Otherwise, the elements have two.
    pub of_bytes: bool,
}

impl Gather {
    fn describe(&self, address: u64) -> Result<sys::CUtensorMap> {
        use sys::CUtensorMapDataType::{CU_TENSOR_MAP_DATA_TYPE_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT16};
        let mut map = sys::CUtensorMap { opaque: [0; 16] };
        // SAFETY: each array has the length that four axes call for, and the device address is only recorded.
        unsafe {
            driver!(cuTensorMapEncodeIm2col(
                &mut map,
                if self.of_bytes { CU_TENSOR_MAP_DATA_TYPE_UINT8 } else { CU_TENSOR_MAP_DATA_TYPE_UINT16 },
                4,
                address as *mut c_void,
                self.extents.as_ptr(),
                self.strides.as_ptr(),
                self.corners[0].as_ptr(),
                self.corners[1].as_ptr(),
                self.tile[0],
                self.tile[1],
                self.steps.as_ptr(),
                sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                sys::CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B,
                sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE
            ))
        }
        .map(|()| map)
    }
}

/// A kernel may leave off those at the end.
pub(crate) struct Arguments {
    pub addresses: [u64; 5],
    pub backwards: bool,
    /// From the first address.
    pub gather: Option<Gather>,
    /// In the place of `gather`, which no such kernel has.
    pub fourth_input: Option<u64>,
}

impl Arguments {
    fn map(&self) -> Result<Option<sys::CUtensorMap>> {
        self.gather.map(|gather| gather.describe(self.addresses[0])).transpose()
    }

    /// As the driver takes them.
    fn pointers(&mut self, map: &mut Option<sys::CUtensorMap>) -> [*mut c_void; 7] {
        let [a, b, c, out, constants] = self.addresses.each_mut().map(|address| from_mut(address).cast());
        let fourth_input = self.fourth_input.as_mut().map_or(null_mut(), |address| from_mut(address).cast());
        let last = map.as_mut().map_or(fourth_input, |map| from_mut(map).cast());
        [a, b, c, out, constants, from_mut(&mut self.backwards).cast(), last]
    }
}

/// Between any two places that the GPU can reach.
pub(crate) struct Transfer {
    pub from: u64,
    pub to: u64,
    pub bytes: usize,
}

impl Stream {
    /// Copies to the GPU, enqueues `work`, copies back, and waits for it all. The driver checks device addresses.
    pub fn transfer<'a>(
        &self,
        uploads: impl IntoIterator<Item = (u64, &'a [u8])>,
        work: impl FnOnce() -> Result<()>,
        downloads: impl IntoIterator<Item = (u64, &'a mut [u8])>,
    ) -> Result<()> {
        let _bound = self.gpu.bind()?;
        // SAFETY: the slices stay borrowed until the wait, which happens even after a failure.
        unsafe {
            let enqueue = || {
                for (to, from) in uploads.into_iter().filter(|(_, bytes)| !bytes.is_empty()) {
                    driver!(cuMemcpyHtoDAsync_v2(to, from.as_ptr().cast(), from.len(), self.raw))?;
                }
                work()?;
                for (from, to) in downloads.into_iter().filter(|(_, bytes)| !bytes.is_empty()) {
                    driver!(cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from, to.len(), self.raw))?;
                }
                Ok(())
            };
            enqueue().and(check("running on the GPU", sys::cuStreamSynchronize(self.raw)))
        }
    }

    /// With `early`, the kernel may start before the previous one ends, and must wait for it itself.
    pub fn launch(&self, kernel: &Kernel, size: Dimensions, mut arguments: Arguments, early: bool) -> Result<()> {
        let (mut map, function) = (arguments.map()?, kernel.function as sys::CUfunction);
        let mut pointers = arguments.pointers(&mut map);
        let pointers = pointers.as_mut_ptr();
        let (blocks, threads, shared) = (size.blocks as u32, size.threads as u32, size.shared_bytes as u32);
        // SAFETY: every kernel takes these arguments or the first of them, and all zeroes is a valid launch attribute.
        unsafe {
            if !early || self.gpu.driver_version < DEPENDENT_LAUNCH_DRIVER {
                return driver!(cuLaunchKernel(
                    function,
                    blocks,
                    1,
                    1,
                    threads,
                    1,
                    1,
                    shared,
                    self.raw,
                    pointers,
                    null_mut()
                ));
            }
            let mut attribute: sys::CUlaunchAttribute = std::mem::zeroed();
            attribute.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
            attribute.value.programmaticStreamSerializationAllowed = 1;
            let config = sys::CUlaunchConfig {
                gridDimX: blocks,
                gridDimY: 1,
                gridDimZ: 1,
                blockDimX: threads,
                blockDimY: 1,
                blockDimZ: 1,
                sharedMemBytes: shared,
                hStream: self.raw,
                attrs: &mut attribute,
                numAttrs: 1,
            };
            driver!(cuLaunchKernelEx(&config, function, pointers, null_mut()))
        }
    }

    /// Enqueues copies, a graph and more copies on another stream. This one waits for them, and so does the next loan,
    /// by way of `handover`.
    ///
    /// # Safety
    /// The stream and the addresses must be valid until that work is done. This stream must have no work of its own.
    pub unsafe fn lend(
        &self,
        other: *mut c_void,
        handover: &Event,
        mut uploads: impl Iterator<Item = Transfer>,
        graph: &Graph,
        mut downloads: impl Iterator<Item = Transfer>,
    ) -> Result<()> {
        let other = other.cast();
        let _bound = self.gpu.bind()?;
        // SAFETY: our handles are live, and the caller answers for the rest. Work is handed back even after a failure.
        unsafe {
            let copy = |Transfer { from, to, bytes }| {
                if bytes == 0 { Ok(()) } else { driver!(cuMemcpyAsync(to, from, bytes, other)) }
            };
            driver!(cuStreamWaitEvent(other, handover.raw, 0))?;
            let enqueued = uploads
                .try_for_each(copy)
                .and_then(|()| driver!(cuGraphLaunch(graph.raw, other)))
                .and_then(|()| downloads.try_for_each(copy));
            driver!(cuEventRecord(handover.raw, other))?;
            enqueued.and(driver!(cuStreamWaitEvent(self.raw, handover.raw, 0)))
        }
    }

    /// Enqueues a graph between two events.
    pub fn replay(&self, graph: &Graph, [start, end]: &[Event; 2]) -> Result<()> {
        // SAFETY: the handles are live.
        unsafe {
            driver!(cuEventRecord(start.raw, self.raw))?;
            driver!(cuGraphLaunch(graph.raw, self.raw))?;
            driver!(cuEventRecord(end.raw, self.raw))
        }
    }
}

/// The time between two events that have happened.
pub(crate) fn elapsed([start, end]: &[Event; 2]) -> Result<Duration> {
    let mut milliseconds = 0.0;
    // SAFETY: the handles are live, and the pointer is to a local.
    unsafe { driver!(cuEventElapsedTime(&mut milliseconds, start.raw, end.raw)) }?;
    Ok(Duration::from_secs_f32(milliseconds.max(0.0) / 1e3))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_name_the_memory_that_is_lacking_and_the_way_out() {
        let text = |what, status| check(what, status).unwrap_err().to_string();
        assert!(text("cuMemAlloc_v2", CUresult::CUDA_ERROR_OUT_OF_MEMORY).contains("the GPU is out of memory"));
        assert!(text("cuMemHostAlloc", CUresult::CUDA_ERROR_OUT_OF_MEMORY).contains("the host has no more memory"));
        assert!(text("cuModuleLoadData", CUresult::CUDA_ERROR_INVALID_IMAGE).contains("NVRTC 11"));
    }
}
