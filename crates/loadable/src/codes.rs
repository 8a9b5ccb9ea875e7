//! The numbers by which a loadable names things.

use std::fmt;
use std::io::{Read, Seek, Write};

use binrw::{BinRead, BinResult, BinWrite, Endian};

/// An enum that is stored as an integer. Its first variant is the default.
macro_rules! code {
    ($(#[$doc:meta])* $name:ident: $repr:ident, $noun:literal { $($variant:ident = $value:literal $text:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            #[default]
            $($variant = $value),+
        }

        impl $name {
            pub const ALL: [Self; [$($value),+].len()] = [$(Self::$variant),+];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text),+
                }
            }
        }

        impl TryFrom<$repr> for $name {
            type Error = String;

            fn try_from(code: $repr) -> Result<Self, String> {
                let known = Self::ALL.into_iter().find(|known| *known as $repr == code);
                known.ok_or_else(|| format!("there is no {} with the code {code}", $noun))
            }
        }

        impl From<$name> for $repr {
            fn from(code: $name) -> Self {
                code as Self
            }
        }

        // By hand, so that an unknown code is named in the error.
        impl BinRead for $name {
            type Args<'a> = ();

            fn read_options<R: Read + Seek>(reader: &mut R, endian: Endian, (): ()) -> BinResult<Self> {
                let pos = reader.stream_position()?;
                let code = $repr::read_options(reader, endian, ())?;
                Self::try_from(code).map_err(|cause| binrw::Error::Custom { pos, err: Box::new(cause) })
            }
        }

        impl BinWrite for $name {
            type Args<'a> = ();

            fn write_options<W: Write + Seek>(&self, writer: &mut W, endian: Endian, (): ()) -> BinResult<()> {
                (*self as $repr).write_options(writer, endian, ())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

code! {
    /// Who runs a task, or reads a blob.
    Interface: u32, "interface" { None = 0 "none", Dla = 1 "dla", Cpu = 2 "cpu" }
}
code! {
    /// Where a memory entry is allocated.
    Domain: u8, "memory domain" { Dram = 0 "dram", Sram = 1 "sram" }
}
code! {
    /// The elements of a bound tensor.
    DataType: u8, "data type" { Unknown = 0 "unknown", F32 = 1 "f32", F16 = 2 "f16", I16 = 3 "i16", I8 = 4 "i8" }
}
code! {
    /// The unit that runs an operation. As `usize`, it indexes `op_head` and `consumers`.
    Engine: u8, "engine" {
        Bdma = 0 "BDMA", Conv = 1 "CONV", Sdp = 2 "SDP", Pdp = 3 "PDP", Cdp = 4 "CDP", Rubik = 5 "RUBIK",
    }
}
code! {
    Precision: u8, "precision" { Int8 = 0 "int8", Int16 = 1 "int16", Fp16 = 2 "fp16" }
}
code! {
    /// The step in a producer's life that a consumer waits for.
    Event: u8, "event" {
        None = 0 "none", Completed = 1 "completed", Programmed = 2 "programmed", Enabled = 3 "enabled",
        WeightsFetched = 4 "weights fetched", DataFetched = 5 "data fetched",
    }
}
code! {
    /// Where a cube is. `Direct` is the wire from one engine to the next.
    Place: u16, "memory type" { Dram = 0 "dram", Sram = 1 "sram", Direct = 2 "direct" }
}
code! {
    ConvMode: u8, "convolution mode" { Direct = 0 "direct", Winograd = 1 "Winograd" }
}
code! {
    AluType: u8, "ALU operation" { Max = 0 "max", Min = 1 "min", Sum = 2 "sum", Equal = 3 "equal" }
}
code! {
    /// Which halves of an SDP stage are in use.
    StageType: u8, "stage type" { None = 0 "none", Multiply = 1 "multiply", Alu = 2 "ALU", Both = 3 "both" }
}
code! {
    OperandMode: u8, "operand mode" {
        PerLayer = 0 "per layer", PerChannel = 1 "per channel", PerElement = 2 "per element",
    }
}
code! {
    Activation: u8, "activation" { None = 0 "none", Relu = 1 "ReLU", Lut = 2 "LUT", Prelu = 3 "PReLU" }
}
code! {
    PoolMode: u8, "pooling mode" { Average = 0 "average", Max = 1 "max", Min = 2 "min" }
}
code! {
    RubikMode: u8, "RUBIK mode" { Contract = 0 "contract", Split = 1 "split", Merge = 2 "merge" }
}
code! {
    /// One of a LUT's two tables: LE has 65 entries and LO 257.
    LutTable: u8, "table" { Le = 0 "LE", Lo = 1 "LO" }
}
code! {
    /// How the LE table is indexed.
    LutMethod: u8, "table method" { Exponential = 0 "exponential", Linear = 1 "linear" }
}
code! {
    /// The elements of a CPU operation's buffer. Atoms have 32 bytes, except in `Int8Small`, where they have 8.
    CpuFormat: u16, "buffer format" {
        Int8 = 0 "int8", Int8Small = 1 "int8 in 8-byte atoms", Int16 = 2 "int16", Fp16 = 3 "fp16",
        Uint8 = 4 "uint8", Uint16 = 5 "uint16",
    }
}

impl Precision {
    pub fn bytes(self) -> usize {
        if self == Self::Int8 { 1 } else { 2 }
    }
}

impl From<Precision> for DataType {
    fn from(precision: Precision) -> Self {
        match precision {
            Precision::Int8 => Self::I8,
            Precision::Int16 => Self::I16,
            Precision::Fp16 => Self::F16,
        }
    }
}

impl StageType {
    pub fn uses_alu(self) -> bool {
        matches!(self, Self::Alu | Self::Both)
    }

    pub fn uses_multiplier(self) -> bool {
        matches!(self, Self::Multiply | Self::Both)
    }
}

/// The bits of [`Memory::flags`](crate::Memory::flags).
pub mod memory_flags {
    pub const ALLOCATE: u16 = 1;
    pub const FILL: u16 = 2;
    pub const INPUT: u16 = 4;
    pub const OUTPUT: u16 = 8;
}

/// What a blob holds.
pub mod sub_interface {
    pub const NONE: u32 = 0;
    pub const NETWORK: u32 = 1;
    pub const DEPENDENCY_GRAPH: u32 = 2;
    pub const OPERATIONS: u32 = 3;
    pub const SURFACES: u32 = 4;
    pub const LUTS: u32 = 5;
}

/// Which stride a relocation patches.
pub mod relocation_kind {
    pub const LINE_STRIDE: u8 = 1;
    pub const SURFACE_STRIDE: u8 = 2;
}

/// The order of a bound tensor's axes.
pub mod data_format {
    pub const NCHW: u8 = 1;
    pub const NHWC: u8 = 2;
    /// Channels in atoms, as features are. NVIDIA's compiler writes it, though its schema lacks it.
    pub const NCXHWX: u8 = 3;
}

pub mod data_category {
    pub const IMAGE: u8 = 0;
    pub const WEIGHT: u8 = 1;
    pub const FEATURE: u8 = 2;
    pub const PLANAR: u8 = 3;
    pub const BIAS: u8 = 4;
}

/// A bound tensor's `pixel_format`, and a convolution's `data_format`.
pub mod pixel_format {
    macro_rules! formats {
        ($($name:ident = $code:literal),+ $(,)?) => {
            $(pub const $name: u8 = $code;)+

            pub fn name(code: u8) -> Option<&'static str> {
                match code {
                    $($code => Some(stringify!($name)),)+
                    _ => None,
                }
            }
        };
    }

    formats! {
        R8 = 0, R10 = 1, R12 = 2, R16 = 3, R16_I = 4, R16_F = 5,
        A16B16G16R16 = 6, X16B16G16R16 = 7, A16B16G16R16_F = 8, A16Y16U16V16 = 9, V16U16Y16A16 = 10, A16Y16U16V16_F = 11,
        A8B8G8R8 = 12, A8R8G8B8 = 13, B8G8R8A8 = 14, R8G8B8A8 = 15, X8B8G8R8 = 16, X8R8G8B8 = 17, B8G8R8X8 = 18,
        R8G8B8X8 = 19, A2B10G10R10 = 20, A2R10G10B10 = 21, B10G10R10A2 = 22, R10G10B10A2 = 23, A2Y10U10V10 = 24,
        V10U10Y10A2 = 25, A8Y8U8V8 = 26, V8U8Y8A8 = 27,
        Y8_U8V8 = 28, Y8_V8U8 = 29, Y10_U10V10 = 30, Y10_V10U10 = 31, Y12_U12V12 = 32, Y12_V12U12 = 33,
        Y16_U16V16 = 34, Y16_V16U16 = 35,
        FEATURE = 36,
        // Features with 8-byte atoms. Only bound tensors use it; a convolution says FEATURE.
        FEATURE_X8 = 37,
    }
}
