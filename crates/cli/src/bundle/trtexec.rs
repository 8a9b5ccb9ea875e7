//! What the board's trtexec is told, and the bytes that it is given.

use tenon::dla::{self, IoFormat, Target};
use tenon::int8::Scales;
use tenon::{DType, Device, Error, Precision, Result, Tensor};

use super::manifest::CACHE;

pub struct Setup {
    pub target: Target,
    pub device: Device,
    pub allows_fallback: bool,
    pub precision: Precision,
    /// Under the names of the bundle's model.
    pub scales: Option<Scales>,
}

/// An input as `--loadInputs` reads it.
pub struct Encoded {
    pub bytes: Vec<u8>,
    /// As `--inputIOFormats` takes it.
    pub format: String,
}

impl Setup {
    pub fn is_on_dla(&self) -> bool {
        self.device == Device::Dla
    }

    pub fn dla_precision(&self) -> dla::Precision {
        if self.precision == Precision::Int8 { dla::Precision::Int8 } else { dla::Precision::Fp16 }
    }

    /// With no fallback, trtexec forbids the GPU even to convert the inputs and outputs.
    pub fn needs_dla_formats(&self) -> bool {
        self.is_on_dla() && !self.allows_fallback && self.target.since(8, 2)
    }

    pub fn build_flags(&self) -> Vec<String> {
        let is_weakly_typed = !self.target.since(11, 1);
        let flags = [
            (is_weakly_typed && self.precision != Precision::Fp32, "--fp16".into()),
            (is_weakly_typed && self.precision == Precision::Int8, "--int8".into()),
            (self.scales.is_some(), format!("--calib={CACHE}")),
            // TF32 keeps 10 bits of each factor, which FP32's tolerance would call a fault.
            (self.precision == Precision::Fp32 && self.target.since(7, 1), "--noTF32".into()),
            (self.is_on_dla() && self.allows_fallback, "--allowGPUFallback".into()),
            (self.needs_dla_formats(), format!("--outputIOFormats={}", self.spell("fp16", IoFormat::Chw16.name()))),
            (true, "--verbose".into()),
        ];
        flags.into_iter().filter_map(|(applies, flag)| applies.then_some(flag)).collect()
    }

    /// For the build, and for the run of the saved engine.
    pub fn run_flags(&self) -> Vec<&'static str> {
        let core = self.is_on_dla().then_some("--useDLACore=0");
        core.into_iter().chain(["--iterations=1", "--avgRuns=1", "--warmUp=0", "--duration=0"]).collect()
    }

    /// The format that trtexec takes if none is named.
    pub fn usual_format(&self) -> String {
        self.spell("fp32", "chw")
    }

    fn spell(&self, ty: &str, layout: &str) -> String {
        if self.target.since(11, 3) { layout.into() } else { format!("{ty}:{layout}") }
    }

    pub fn encode(&self, name: &str, tensor: &Tensor) -> Result<Encoded> {
        if self.needs_dla_formats() {
            return self.pack(name, tensor);
        }
        let (dtype, ty) = match tensor.dtype() {
            DType::F16 => (DType::F16, "fp16"),
            DType::F32 | DType::F64 => (DType::F32, "fp32"),
            DType::I64 if self.target.since(10, 0) => (DType::I64, "int64"),
            DType::I32 | DType::I64 => (DType::I32, "int32"),
            DType::I8 => (DType::I8, "int8"),
            DType::U8 if self.target.since(8, 5) => (DType::U8, "uint8"),
            DType::Bool if self.target.since(8, 5) => (DType::Bool, "bool"),
            other => {
                return Err(Error::input(
                    "bundle.input",
                    format!("this trtexec cannot load `{name}`, of type {other}"),
                )
                .help("export the model with an input of float32, float16 or int32"));
            }
        };
        Ok(Encoded { bytes: tensor.cast(dtype).bytes().into(), format: self.spell(ty, "chw") })
    }

    fn pack(&self, name: &str, tensor: &Tensor) -> Result<Encoded> {
        let (shape, precision) = (tensor.shape(), self.dla_precision());
        if !tensor.dtype().is_float() || shape.len() > 4 {
            let message = format!("the DLA cannot read the input `{name}`, {}, by itself", tensor.ty());
            return Err(Error::input("bundle.input", message).help("add `--fallback cuda`"));
        }
        let dense = match (precision, self.scales.as_ref().and_then(|scales| scales.get(name))) {
            (dla::Precision::Fp16, _) => tensor.cast(DType::F16).bytes().to_vec(),
            (_, Some(scale)) => tensor.to_f32().iter().map(|x| (x / scale).round_ties_even() as i8 as u8).collect(),
            (_, None) => {
                return Err(Error::input(
                    "bundle.input",
                    format!("the DLA reads `{name}` as bytes, and no cache scales it"),
                )
                .help("add `--fallback cuda`, or bundle the model and the cache that `tenon fit` writes"));
            }
        };
        let (format, picture) = (IoFormat::native(precision), [0, 1, 2, 3].map(|axis| *shape.get(axis).unwrap_or(&1)));
        let packed = format.bind(picture, self.target.chip(), precision).pack(&dense);
        let bytes = packed.ok_or_else(|| Error::internal("an input does not fill its binding"))?;
        Ok(Encoded { bytes, format: self.spell(&precision.to_string(), format.name()) })
    }
}
