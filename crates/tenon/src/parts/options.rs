//! A builder's settings for a DLA.

use tenon_dla_rules::{Hardware, Pools};
use tenon_ir::{Error, Result, count};
use tenon_runtime::{Device, Precision};

use crate::Builder;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct DlaOptions {
    pub target: Option<Hardware>,
    pub fallback: Option<Device>,
    pub layer_devices: Vec<(String, Device)>,
    pub core: Option<usize>,
    pub fit: bool,
    pub exact: bool,
}

impl DlaOptions {
    pub fn uses_gpu(&self) -> bool {
        self.layer_devices.iter().map(|pin| pin.1).chain(self.fallback).any(|device| device == Device::Cuda)
    }
}

impl Builder {
    /// The hardware for [`Device::Dla`], which is simulated.
    pub fn dla_target(mut self, target: impl Into<Hardware>) -> Self {
        self.dla.target = Some(target.into());
        self
    }

    /// Runs the layers that the DLA refuses on the CPU or the GPU, in FP32. Without it, they fail the build with an
    /// error of kind [`crate::ErrorKind::Unfit`] that lists them all.
    pub fn fallback(mut self, device: Device) -> Self {
        self.dla.fallback = Some(device);
        self
    }

    /// Pins layers of a DLA engine, named as for [`Self::layer_precision`]. One that is pinned to the DLA never falls
    /// back, and one that is pinned elsewhere needs no fallback.
    ///
    /// ```
    /// use tenon::dla::Hardware;
    /// use tenon::{Builder, DType, Definition, Device, Op, Tensor};
    ///
    /// # fn main() -> tenon::Result<()> {
    /// let mut net = Definition::new();
    /// let x = net.input("x", DType::F32, &[1, 4, 8, 8])?;
    /// let body = net.add("body", Op::conv(x, Tensor::new(&[4, 4, 1, 1], vec![0.5f32; 16])?, None))?;
    /// let pool = net.add("head/pool", Op::max_pool(body, &[2, 2]))?;
    /// let sign = net.add("sign", Op::new("Sign", &[pool]))?;
    /// net.output(sign)?;
    ///
    /// let orin: Hardware = "orin".parse()?;
    /// let builder = Builder::new().device(Device::Dla).dla_target(orin).dla_core(orin.cores() - 1);
    /// let engine = builder.layer_device("head/*", Device::Cpu).fallback(Device::Cpu).build(&net.finish()?)?;
    /// let layers = &engine.info().dla.as_ref().unwrap().layers;
    /// let devices = Vec::from_iter(layers.iter().filter_map(|layer| layer.device));
    /// assert_eq!(devices, [Device::Dla, Device::Cpu, Device::Cpu]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn layer_device(mut self, layers: &str, device: Device) -> Self {
        self.dla.layer_devices.push((layers.into(), device));
        self
    }

    /// Must be below [`Hardware::cores`]; the default is 0. It can also be changed when loading.
    pub fn dla_core(mut self, core: usize) -> Self {
        self.dla.core = Some(core);
        self
    }

    /// For a board's DLA, builds from what [`crate::Network::fit`] makes of the network.
    pub fn fit(mut self, fit: bool) -> Self {
        self.dla.fit = fit;
        self
    }

    /// Simulates the DLA's FP16 convolutions bit for bit, which is much slower. An engine remembers it, and it can also
    /// be turned on when loading.
    pub fn exact(mut self, exact: bool) -> Self {
        self.dla.exact = exact;
        self
    }

    /// Returns the target, if the device is the DLA.
    pub(crate) fn check_dla_options(&self) -> Result<Option<Hardware>> {
        let refuse = |message: String, help: &str| Err(Error::input("option", message).help(help));
        if self.device != Device::Dla {
            let message = format!("options for a DLA were given for the {} device", self.device);
            return if self.dla == DlaOptions::default() {
                Ok(None)
            } else {
                refuse(message, "add `--device dla --target TARGET`")
            };
        }
        let Some(target) = self.dla.target else {
            let help = "add `--target` with `nvdla-full`, `nvdla-large`, `nvdla-small`, `xavier` or `orin`";
            return refuse("the dla device needs a target".into(), help);
        };
        check_core(target, self.dla.core.unwrap_or(0))?;
        let pins = self.dla.layer_devices.iter().map(|pin| pin.1).filter(|&device| device != Device::Dla);
        if let Some(device) = pins.chain(self.dla.fallback).find(|device| !device.can_host()) {
            refuse(format!("the {device} device cannot run layers for the DLA"), "use cpu or cuda")
        } else if self.precision == Some(Precision::Fp32) {
            refuse("the DLA cannot compute in fp32".into(), "use fp16 or int8")
        } else if self.dla.fit && target.board().is_none() {
            refuse(
                format!("`--fit` is for xavier and orin; the compiler for {target} rewrites layers by itself"),
                "leave it out",
            )
        } else if target.board().is_some_and(|board| board.pools() != Pools::default()) {
            refuse("an engine does not model a board's memory pools".into(), "set them only to check or fit a network")
        } else {
            Ok(Some(target))
        }
    }
}

pub(crate) fn check_core(target: Hardware, core: usize) -> Result<()> {
    let cores = target.cores();
    let message = format!("there is no DLA core {core}: {target} has {}", count(cores, "core"));
    Error::all((core >= cores).then(|| Error::input("option.dla-core", message).help("cores count from 0")))
}
