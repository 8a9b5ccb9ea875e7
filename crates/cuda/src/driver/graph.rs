//! Records launches as a CUDA graph, and changes their arguments afterwards.

use std::ptr::{null, null_mut};

use cudarc::driver::sys::{self, CUDA_KERNEL_NODE_PARAMS_st as Parameters, CUresult};
use tenon_ir::{Error, Result};

use super::{Arguments, Dimensions, Gpu, Graph, Kernel, Stream, check};

handle!(Template(sys::CUgraph), cuGraphDestroy);

/// One launch in a template, as an address.
#[derive(Clone, Copy)]
pub(crate) struct Node(usize);

impl Stream {
    /// Records the launches that `work` makes, instead of running them.
    pub fn record(&self, work: impl FnOnce() -> Result<()>) -> Result<Template> {
        let mut raw = null_mut();
        let _bound = self.gpu.bind()?;
        // SAFETY: the pointer is to a local, and the capture is always ended.
        unsafe {
            driver!(cuStreamBeginCapture_v2(self.raw, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED))?;
            let recorded = work();
            let ended = driver!(cuStreamEndCapture(self.raw, &mut raw)).map(|()| Template { gpu: self.gpu, raw });
            recorded.and(ended)
        }
    }

    /// Makes the next recorded launch wait for these, and no others.
    pub fn follow(&self, nodes: &[Node]) -> Result<()> {
        let mut nodes = Vec::from_iter(nodes.iter().map(|node| node.0 as sys::CUgraphNode));
        let set = sys::CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES as u32;
        // SAFETY: the list has this length, and the driver checks that its nodes belong to the capture.
        unsafe { driver!(cuStreamUpdateCaptureDependencies(self.raw, nodes.as_mut_ptr(), nodes.len(), set)) }
    }

    /// The launch that was recorded last.
    pub fn last_node(&self) -> Result<Node> {
        let (mut status, mut nodes, mut count) = (sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE, null(), 0);
        // SAFETY: the pointers are to locals or optional, and the list is read before the stream is used again.
        unsafe {
            driver!(cuStreamGetCaptureInfo_v2(self.raw, &mut status, null_mut(), null_mut(), &mut nodes, &mut count))?;
            (count == 1).then(|| Node(*nodes as usize)).ok_or_else(|| Error::internal("no launch was recorded"))
        }
    }
}

impl Template {
    pub fn instantiate(&self) -> Result<Graph> {
        let (_bound, mut raw) = (self.gpu.bind()?, null_mut());
        // SAFETY: the handle is live, and the pointer is to a local.
        unsafe { driver!(cuGraphInstantiateWithFlags(&mut raw, self.raw, 0)) }.map(|()| Graph { gpu: self.gpu, raw })
    }
}

impl Graph {
    /// Gives a launch other arguments from the next run on. Runs that are already enqueued keep theirs.
    ///
    /// # Safety
    /// `node` must be a launch of this kernel in the graph's template, which must still live.
    pub unsafe fn change(&self, node: Node, kernel: &Kernel, size: Dimensions, mut arguments: Arguments) -> Result<()> {
        // The bindings have only this function's second version, which Xavier's driver lacks.
        const NAME: &str = "cuGraphExecKernelNodeSetParams";
        type Function = unsafe extern "C" fn(sys::CUgraphExec, sys::CUgraphNode, *const Parameters) -> CUresult;
        let mut map = arguments.map()?;
        let mut pointers = arguments.pointers(&mut map);
        let parameters = Parameters {
            func: kernel.function as sys::CUfunction,
            gridDimX: size.blocks as u32,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: size.threads as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: size.shared_bytes as u32,
            kernelParams: pointers.as_mut_ptr(),
            extra: null_mut(),
        };
        // SAFETY: the signature is that of cuda.h, the arguments are as for a launch, and the caller answers for `node`.
        unsafe {
            let function = sys::culib().get::<Function>(NAME.as_bytes());
            let status = function.map(|function| function(self.raw, node.0 as sys::CUgraphNode, &parameters));
            check(NAME, status.unwrap_or(CUresult::CUDA_ERROR_NOT_SUPPORTED))
        }
    }
}
