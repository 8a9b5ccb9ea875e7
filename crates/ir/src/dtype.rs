//! Element types, and single values of any of them.

use std::fmt;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DType {
    F16,
    BF16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    /// One byte, 0 or 1.
    Bool,
}

impl DType {
    pub(crate) const ALL: [Self; 13] = {
        use DType::*;
        [F16, BF16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool]
    };

    /// Bytes per element.
    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool => 1,
            Self::F16 | Self::BF16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 | Self::U64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A Rust number that tensors can hold.
pub trait Element: sealed::Plain + Copy + Send + Sync {
    const DTYPE: DType;
}

/// Keeps another crate's trait out of the stable interface.
mod sealed {
    pub trait Plain: bytemuck::Pod {}
}

macro_rules! elements {
    ($($number:ty => $dtype:ident),*) => {
        $(impl Element for $number { const DTYPE: DType = DType::$dtype; } impl sealed::Plain for $number {})*
    };
}
elements!(f16 => F16, bf16 => BF16, f32 => F32, f64 => F64, i8 => I8, i16 => I16, i32 => I32, i64 => I64,
          u8 => U8, u16 => U16, u32 => U32, u64 => U64);

/// One element of any type, held without loss.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Float(f64),
    Int(i128),
}

impl Scalar {
    #[inline]
    pub fn float(self) -> f64 {
        // This conversion is a library call, which the compiler would otherwise make ahead, for floats too.
        #[cold]
        #[inline(never)]
        fn wide(value: i128) -> f64 {
            value as f64
        }
        match self {
            Self::Float(value) => value,
            Self::Int(value) => i64::try_from(value).map_or_else(|_| wide(value), |value| value as f64),
        }
    }

    /// Floats are cut towards zero.
    #[inline]
    pub fn int(self) -> i128 {
        // Inlined, the conversion is also made for integers, from bytes that they do not set, which alarms valgrind.
        #[inline(never)]
        fn truncate(value: f64) -> i128 {
            value as i128
        }
        match self {
            Self::Float(value) => truncate(value),
            Self::Int(value) => value,
        }
    }

    /// Reads element `index` of an array that need not be aligned.
    #[inline]
    pub fn read(dtype: DType, bytes: &[u8], index: usize) -> Self {
        fn at<T: Element>(bytes: &[u8], index: usize) -> T {
            bytemuck::pod_read_unaligned(&bytes[index * size_of::<T>()..][..size_of::<T>()])
        }
        match dtype {
            DType::F16 => Self::Float(at::<f16>(bytes, index).into()),
            DType::BF16 => Self::Float(at::<bf16>(bytes, index).into()),
            DType::F32 => Self::Float(at::<f32>(bytes, index).into()),
            DType::F64 => Self::Float(at(bytes, index)),
            DType::I8 => Self::Int(at::<i8>(bytes, index).into()),
            DType::I16 => Self::Int(at::<i16>(bytes, index).into()),
            DType::I32 => Self::Int(at::<i32>(bytes, index).into()),
            DType::I64 => Self::Int(at::<i64>(bytes, index).into()),
            DType::U8 => Self::Int(bytes[index].into()),
            DType::U16 => Self::Int(at::<u16>(bytes, index).into()),
            DType::U32 => Self::Int(at::<u32>(bytes, index).into()),
            DType::U64 => Self::Int(at::<u64>(bytes, index).into()),
            DType::Bool => Self::Int((bytes[index] != 0).into()),
        }
    }

    /// Converts to `dtype` and writes element `index`. Floats round to nearest; integers wrap.
    #[inline]
    pub fn write(self, dtype: DType, bytes: &mut [u8], index: usize) {
        let slot = &mut bytes[index * dtype.size()..][..dtype.size()];
        match dtype {
            DType::F16 => slot.copy_from_slice(&f16::from_f64(self.float()).to_le_bytes()),
            DType::BF16 => slot.copy_from_slice(&bf16::from_f64(self.float()).to_le_bytes()),
            DType::F32 => slot.copy_from_slice(&(self.float() as f32).to_le_bytes()),
            DType::F64 => slot.copy_from_slice(&self.float().to_le_bytes()),
            DType::Bool => slot[0] = u8::from(self.float() != 0.0),
            _ => slot.copy_from_slice(&self.int().to_le_bytes()[..dtype.size()]),
        }
    }

    /// The value that a tensor of `dtype` would hold.
    pub fn cast(self, dtype: DType) -> Self {
        let mut bytes = [0; 8];
        self.write(dtype, &mut bytes, 0);
        Self::read(dtype, &bytes, 0)
    }
}
