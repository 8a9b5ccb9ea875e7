//! The bytes of an input or output as the user holds them, which need not be in the model's type and order.

use serde::{Deserialize, Serialize};
use tenon::dla::{Chip, Hardware, IoFormat, Precision};
use tenon::{DType, Error, Port, Result, Tensor, TensorType};
use tenon_ir::Scalar;

use super::flags::choose;

const TYPES: [(&str, DType); 8] = [
    ("fp32", DType::F32),
    ("fp16", DType::F16),
    ("bf16", DType::BF16),
    ("int8", DType::I8),
    ("uint8", DType::U8),
    ("int32", DType::I32),
    ("int64", DType::I64),
    ("bool", DType::Bool),
];

/// Those of a picture have two spatial axes, and those of a volume three.
const LAYOUTS: [(&str, Layout); 13] = [
    ("chw", Layout::Linear),
    ("chw2", Layout::Blocks { lanes: 2, spatial: 2 }),
    ("chw4", Layout::Blocks { lanes: 4, spatial: 2 }),
    ("chw16", Layout::Blocks { lanes: 16, spatial: 2 }),
    ("chw32", Layout::Blocks { lanes: 32, spatial: 2 }),
    ("cdhw32", Layout::Blocks { lanes: 32, spatial: 3 }),
    ("hwc", Layout::ChannelsLast { multiple: 1, spatial: 2 }),
    ("hwc8", Layout::ChannelsLast { multiple: 8, spatial: 2 }),
    ("hwc16", Layout::ChannelsLast { multiple: 16, spatial: 2 }),
    ("dhwc", Layout::ChannelsLast { multiple: 1, spatial: 3 }),
    ("dhwc8", Layout::ChannelsLast { multiple: 8, spatial: 3 }),
    ("dla_linear", Layout::Dla(IoFormat::DlaLinear)),
    ("dla_hwc4", Layout::Dla(IoFormat::DlaHwc4)),
];

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Linear,
    /// Channels in blocks, which lie side by side at each pixel.
    Blocks {
        lanes: usize,
        spatial: usize,
    },
    /// All the channels at each pixel, filled up to a multiple.
    ChannelsLast {
        multiple: usize,
        spatial: usize,
    },
    /// Its rows are filled up too.
    Dla(IoFormat),
}

pub fn type_name(dtype: DType) -> String {
    TYPES.iter().find(|(_, own)| *own == dtype).map_or(dtype.to_string(), |(name, _)| (*name).into())
}

/// Engines keep this, so its fields keep their names.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Format {
    /// `None` for the model's own.
    pub dtype: Option<DType>,
    /// `None` for `chw`.
    layout: Option<String>,
    /// Of a real tensor that is held as INT8.
    pub scale: Option<f32>,
}

impl Format {
    /// `[TYPE:]LAYOUT[+LAYOUT...]`. Of the layouts that are permitted, the first is taken.
    pub fn parse(flag: &str, text: &str) -> Result<Self> {
        let (dtype, layouts) = text.split_once(':').map_or((None, text), |(dtype, rest)| (Some(dtype), rest));
        layouts.split('+').try_for_each(|layout| choose(flag, layout, &LAYOUTS).map(drop))?;
        let layout = layouts.split('+').next().filter(|&layout| layout != "chw").map(String::from);
        Ok(Self { dtype: dtype.map(|dtype| choose(flag, dtype, &TYPES)).transpose()?, layout, ..Self::default() })
    }

    pub fn needs_scale(&self, port: &Port) -> bool {
        port.dtype.is_float() && self.dtype == Some(DType::I8)
    }
}

/// One tensor in one format.
#[derive(Clone)]
pub struct Binding {
    pub port: Port,
    pub dtype: DType,
    layout_name: String,
    scale: Option<f64>,
    /// Pictures, channels, rows and pixels, and the elements from one picture, block, row and pixel to the next.
    extents: [usize; 4],
    strides: [usize; 4],
    lanes: usize,
}

impl Binding {
    pub fn new(port: &Port, format: &Format, dla: Option<Hardware>) -> Result<Self> {
        let (dtype, layout_name) = (format.dtype.unwrap_or(port.dtype), format.layout.as_deref().unwrap_or("chw"));
        let refuse = |cause: &str, help: &str| {
            let (tensor, dtype) = (crate::describe::port_text(port), type_name(dtype));
            Err(Error::input("option.format", format!("`{tensor}` cannot be held as {dtype}:{layout_name}: {cause}"))
                .help(help))
        };
        let scale = format.scale.filter(|scale| format.needs_scale(port) && scale.is_normal()).map(f64::from);
        if format.needs_scale(port) && scale.is_none() {
            return refuse("it has no scale", "give a `--calib` that names it; with a model, that needs `--int8`");
        }
        if dtype.is_float() != port.dtype.is_float() && scale.is_none() {
            return refuse("one is real and the other is not", "name a format for each tensor, in the network's order");
        }
        let shape = &port.shape;
        let layout = match choose("inputIOFormats", layout_name, &LAYOUTS)? {
            Layout::Blocks { lanes: 4, .. } if dla.is_some() && dtype.size() <= 2 => Layout::Dla(IoFormat::Chw4),
            layout => layout,
        };
        let extents @ [_, channels, rows, pixels] = match layout {
            Layout::Linear => [1, 1, 1, shape.iter().product()],
            Layout::Blocks { spatial, .. } | Layout::ChannelsLast { spatial, .. } => {
                as_picture(shape, spatial, dla.is_some())
            }
            Layout::Dla(_) => as_picture(shape, 2, true),
        };
        let dense = |lanes: usize| {
            (lanes, [channels.div_ceil(lanes) * rows * pixels, rows * pixels, pixels, 1].map(|it| it * lanes))
        };
        let (lanes, strides) = match layout {
            Layout::Linear => dense(1),
            Layout::Blocks { lanes, .. } => dense(lanes),
            Layout::ChannelsLast { multiple, .. } => dense(channels.max(1).next_multiple_of(multiple)),
            Layout::Dla(format) => {
                let precision = match dtype {
                    DType::F16 => Precision::Fp16,
                    DType::I8 => Precision::Int8,
                    _ => return refuse("the DLA has no such type", "use fp16 or int8"),
                };
                if format != IoFormat::DlaLinear && channels > 4 {
                    return refuse("it has more than 4 channels", "use chw16 for fp16, or chw32 for int8");
                }
                let chip = dla.and_then(Hardware::board).map_or(Chip::Xavier, |board| board.chip());
                let bound = format.bind(extents, chip, precision);
                (bound.lanes, bound.strides.map(|bytes| bytes / dtype.size()))
            }
        };
        Ok(Self { port: port.clone(), dtype, layout_name: layout_name.into(), scale, extents, strides, lanes })
    }

    /// An output whose size depends on the data, cut to hold so many elements. Any other tensor stays as it is.
    pub fn holding(&self, elements: usize) -> Self {
        let (mut binding, ty) = (self.clone(), TensorType::new(self.dtype, self.shape()));
        if let Some(shorter) = self.port.counted_axis().and_then(|axis| ty.shortened(axis, elements))
            && self.layout_name == "chw"
        {
            binding.port.shape = shorter.shape;
            (binding.extents, binding.strides) = ([1, 1, 1, elements], [elements, elements, elements, 1]);
        }
        binding
    }

    pub fn name(&self) -> &str {
        &self.port.name
    }

    pub fn shape(&self) -> &[usize] {
        &self.port.shape
    }

    /// Whether the user's bytes differ from the engine's.
    pub fn is_converted(&self) -> bool {
        self.dtype != self.port.dtype || self.layout_name != "chw"
    }

    /// Such as `fp16:chw16`.
    pub fn spelling(&self) -> String {
        format!("{}:{}", type_name(self.dtype), self.layout_name)
    }

    /// With the padding.
    pub fn bytes(&self) -> usize {
        self.extents[0] * self.strides[0] * self.dtype.size()
    }

    /// Where the user's element `index`, counted row-major, lies among the elements and the padding.
    fn place(&self, index: usize) -> usize {
        let ([_, channels, rows, pixels], [picture, block, row, pixel]) = (self.extents, self.strides);
        let (plane, y, x) = (index / (rows * pixels), index / pixels % rows, index % pixels);
        let (n, c) = (plane / channels, plane % channels);
        n * picture + c / self.lanes * block + y * row + x * pixel + c % self.lanes
    }

    /// The model's tensor from the user's bytes, of which there must be [`Self::bytes`].
    pub fn decode(&self, bytes: &[u8]) -> Tensor {
        self.to_model(|index| Scalar::read(self.dtype, bytes, self.place(index)))
    }

    /// The model's tensor from the user's elements, counted row-major.
    pub fn to_model(&self, element: impl Fn(usize) -> Scalar) -> Tensor {
        Tensor::from_fn(TensorType::new(self.port.dtype, self.port.shape.clone()), |index| {
            let value = element(index);
            self.scale.map_or(value, |scale| Scalar::Float(value.float() * scale)).cast(self.port.dtype)
        })
    }

    /// The model's tensor in the user's type, with no padding. An output may be smaller than its bound.
    pub fn to_user(&self, tensor: &Tensor) -> Tensor {
        Tensor::from_fn(TensorType::new(self.dtype, tensor.shape()), |index| {
            let value = tensor.get(index);
            let rounded =
                |scale: f64| Scalar::Int((value.float() / scale).round_ties_even().clamp(-128.0, 127.0) as i128);
            self.scale.map_or(value, rounded).cast(self.dtype)
        })
    }

    /// The user's bytes from the model's tensor, with zeros for padding.
    pub fn encode(&self, tensor: &Tensor) -> Vec<u8> {
        let dense = self.to_user(tensor);
        if self.layout_name == "chw" {
            return dense.bytes().into();
        }
        let mut bytes = vec![0; self.bytes()];
        dense.scalars().enumerate().for_each(|(index, value)| value.write(self.dtype, &mut bytes, self.place(index)));
        bytes
    }
}

/// The channels come before the last `spatial` axes. In a tensor too short for that they are the second axis, as they
/// are for the DLA in any that is too short to have a batch as well.
fn as_picture(shape: &[usize], spatial: usize, is_for_dla: bool) -> [usize; 4] {
    let mut shape = shape.to_vec();
    if shape.len() <= spatial + usize::from(is_for_dla) {
        shape.resize(spatial + 2, 1);
    }
    let (channel_axis, last) = (shape.len() - spatial - 1, shape.len() - 1);
    let product = |extents: &[usize]| extents.iter().product();
    [product(&shape[..channel_axis]), shape[channel_axis], product(&shape[channel_axis + 1..last]), shape[last]]
}
