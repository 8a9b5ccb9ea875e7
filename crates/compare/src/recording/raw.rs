//! The bytes of one binding, as trtexec dumps them or a program copies them out.

use std::fmt;
use std::path::Path;

use tenon_dla_rules::{Chip, IoFormat};
use tenon_ir::{DType, Result, Tensor, TensorType, file, format_shape};
use tenon_runtime::Precision;

use super::refusal;

/// How the elements of a picture lie in a raw file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RawLayout {
    /// Row-major, with no padding.
    Chw,
    Chw16,
    Chw32,
    DlaLinear,
    DlaHwc4,
}

impl RawLayout {
    fn format(self) -> Option<IoFormat> {
        match self {
            Self::Chw => None,
            Self::Chw16 => Some(IoFormat::Chw16),
            Self::Chw32 => Some(IoFormat::Chw32),
            Self::DlaLinear => Some(IoFormat::DlaLinear),
            Self::DlaHwc4 => Some(IoFormat::DlaHwc4),
        }
    }
}

/// As trtexec spells it.
impl fmt::Display for RawLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.format().map_or("chw", IoFormat::name))
    }
}

#[derive(Clone, Debug)]
pub struct Raw {
    /// Of `u8`.
    bytes: Tensor,
    dtype: Option<DType>,
}

impl Raw {
    pub fn plain(path: &Path) -> Result<Self> {
        let bytes = file::read(path).map_err(|error| error.help("check the file's path and permissions"))?;
        tenon_formats::tensors::refuse_text(path, &bytes)?;
        Ok(Self { bytes: Tensor::from_bytes(DType::U8, &[bytes.len()], bytes)?, dtype: None })
    }

    /// With the tensor's name, if the file's has the form `NAME.output.1.3.8.8.TYPE.raw`.
    pub fn from_trtexec(path: &Path) -> Result<Option<(String, Self)>> {
        let parse = || {
            let (rest, dtype) = path.file_name()?.to_str()?.strip_suffix(".raw")?.rsplit_once('.')?;
            let rest = rest.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.');
            Some((rest.strip_suffix(".output").or(rest.strip_suffix(".input"))?, dtype.to_lowercase()))
        };
        let Some((name, dtype)) = parse() else { return Ok(None) };
        let dtype = match dtype.as_str() {
            "fp32" | "float" | "float32" => DType::F32,
            "fp16" | "half" | "float16" => DType::F16,
            "bf16" => DType::BF16,
            "int8" => DType::I8,
            "uint8" => DType::U8,
            "int32" => DType::I32,
            "int64" => DType::I64,
            "bool" => DType::Bool,
            _ => {
                return Err(
                    refusal(format!("elements of type `{dtype}` are not supported")).help("dump it as fp32 or fp16")
                );
            }
        };
        Ok(Some((name.into(), Self { dtype: Some(dtype), ..Self::plain(path)? })))
    }

    /// With no padding, and of the `usual` type unless the file's name states one.
    pub fn elements(&self, usual: DType) -> usize {
        self.bytes.bytes().len() / self.dtype.unwrap_or(usual).size()
    }

    /// Tries each type and layout that the file could have. Plain rows go first; of the others, only one may fit.
    pub fn unpack(
        &self,
        name: &str,
        ty: &TensorType,
        precision: Precision,
        layout: Option<RawLayout>,
    ) -> Result<Tensor> {
        let dtypes = match (self.dtype, precision) {
            (Some(stated), _) => vec![stated],
            (None, _) if !ty.dtype.is_float() => vec![ty.dtype, DType::I32],
            (None, Precision::Int8) => vec![ty.dtype, DType::I8, DType::F16],
            (None, _) => vec![ty.dtype, DType::F16],
        };
        let mut fitting = Vec::new();
        for dtype in dtypes {
            let native = if dtype == DType::I8 { RawLayout::Chw32 } else { RawLayout::Chw16 };
            for layout in
                layout.map_or(vec![RawLayout::Chw, native, RawLayout::DlaLinear, RawLayout::DlaHwc4], |it| vec![it])
            {
                match self.dense(dtype, &ty.shape, layout) {
                    Some(dense) if layout == RawLayout::Chw => return Tensor::from_bytes(dtype, &ty.shape, dense),
                    Some(dense) if fitting.iter().all(|(_, _, known)| *known != dense) => {
                        fitting.push((layout, dtype, dense))
                    }
                    _ => {}
                }
            }
        }
        let (size, shape) = (self.bytes.bytes().len(), format_shape(&ty.shape));
        match &fitting[..] {
            [(_, dtype, dense)] => Tensor::from_bytes(*dtype, &ty.shape, dense.clone()),
            [] => {
                let layout = layout.map_or("any layout".into(), |layout| layout.to_string());
                Err(refusal(format!("has {size} bytes, which is not the size of `{name}`, {shape}, in {layout}"))
                    .help("check --shape and --layout, or give a .npz file, or trtexec's or Polygraphy's JSON"))
            }
            [(one, one_type, _), (other, other_type, _), ..] => Err(refusal(format!(
                "its {size} bytes could be `{name}` as {one_type} {one} or as {other_type} {other}"
            ))
            .help("say which with --layout")),
        }
    }

    fn dense(&self, dtype: DType, shape: &[usize], layout: RawLayout) -> Option<Vec<u8>> {
        let (bytes, count) = (self.bytes.bytes(), shape.iter().product::<usize>());
        let Some(format) = layout.format() else {
            return (bytes.len() == count * dtype.size()).then(|| bytes.to_vec());
        };
        let precision = match dtype {
            DType::F16 => tenon_dla_rules::Precision::Fp16,
            DType::I8 => tenon_dla_rules::Precision::Int8,
            _ => return None,
        };
        let picture: [usize; 4] = std::array::from_fn(|axis| shape.get(axis).copied().unwrap_or(1));
        let suits = shape.len() <= 4 && count > 0 && (format != IoFormat::DlaHwc4 || picture[1] <= 4);
        [Chip::Xavier, Chip::Orin]
            .into_iter()
            .filter(|_| suits)
            .find_map(|chip| format.bind(picture, chip, precision).unpack(bytes))
    }
}
