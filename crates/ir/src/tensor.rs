//! Dense row-major arrays that are cheap to clone.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{DType, Element, Error, Result, Scalar};

pub const MAX_RANK: usize = 8;
/// Kernels index with 32 bits.
pub const MAX_ELEMENTS: usize = i32::MAX as usize;

/// Writes a shape as the command line takes it: `1x3x224x224`.
pub fn format_shape(shape: &[usize]) -> String {
    match shape {
        [] => "scalar".into(),
        _ => shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x"),
    }
}

/// The type of a tensor's elements, and its shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TensorType {
    pub dtype: DType,
    pub shape: Vec<usize>,
}

impl TensorType {
    pub fn new(dtype: DType, shape: impl Into<Vec<usize>>) -> Self {
        Self { dtype, shape: shape.into() }
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.elements() * self.dtype.size()
    }

    /// With `axis` cut so that there are exactly so many elements, if it can be.
    #[doc(hidden)]
    pub fn shortened(&self, axis: usize, elements: usize) -> Option<Self> {
        let mut shorter = self.clone();
        shorter.shape[axis] = 1;
        shorter.shape[axis] = elements.checked_div(shorter.elements())?;
        (shorter.elements() == elements && elements <= self.elements()).then_some(shorter)
    }

    /// After this check, no product of extents overflows.
    #[doc(hidden)]
    pub fn check_limits(&self) -> Result<()> {
        let elements = self.shape.iter().try_fold(1usize, |product, &extent| product.checked_mul(extent.max(1)));
        if self.shape.len() > MAX_RANK {
            Err(Error::input("limit.rank", format!("{self} has more than {MAX_RANK} dimensions")))
        } else if elements.is_none_or(|elements| elements > MAX_ELEMENTS) {
            Err(Error::input("limit.size", format!("{self} has more than {MAX_ELEMENTS} elements"))
                .help("use a smaller batch or picture"))
        } else {
            Ok(())
        }
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extents: Vec<_> = self.shape.iter().map(usize::to_string).collect();
        write!(f, "{}[{}]", self.dtype, extents.join(","))
    }
}

/// A dense row-major array. Clones share the data.
#[derive(Clone, PartialEq, Eq)]
pub struct Tensor {
    ty: TensorType,
    data: Bytes,
}

struct Owned<T>(Vec<T>);

impl<T: Element> AsRef<[u8]> for Owned<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl Tensor {
    /// Fails unless `values` has exactly as many elements as `shape`.
    pub fn new<T: Element>(shape: &[usize], values: Vec<T>) -> Result<Self> {
        Self::from_bytes(T::DTYPE, shape, Owned(values))
    }

    /// Takes little-endian elements, which need not be aligned.
    pub fn from_bytes(dtype: DType, shape: &[usize], data: impl AsRef<[u8]> + Send + 'static) -> Result<Self> {
        Self::checked(TensorType::new(dtype, shape), Bytes::from_owner(data))
    }

    fn checked(ty: TensorType, data: Bytes) -> Result<Self> {
        ty.check_limits()?;
        if data.len() != ty.bytes() {
            let message = format!("{ty} takes {} bytes, but {} were given", ty.bytes(), data.len());
            return Err(Error::input("tensor.size", message));
        }
        Ok(Self { ty, data })
    }

    pub fn dtype(&self) -> DType {
        self.ty.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.ty.shape
    }

    pub fn bytes(&self) -> &[u8] {
        &self.data
    }

    /// The elements, if they are of type `T`. Copies only if they are not aligned.
    pub fn values<T: Element>(&self) -> Option<Cow<'_, [T]>> {
        (self.dtype() == T::DTYPE).then(|| match bytemuck::try_cast_slice(&self.data) {
            Ok(aligned) => Cow::Borrowed(aligned),
            Err(_) => Cow::Owned(bytemuck::pod_collect_to_vec(&self.data)),
        })
    }

    /// The elements, converted to `f32` if they are of another type.
    pub fn to_f32(&self) -> Cow<'_, [f32]> {
        self.values().unwrap_or_else(|| self.scalars().map(|value| value.float() as f32).collect())
    }
}

/// For tenon's own crates; not part of the stable interface.
#[doc(hidden)]
impl Tensor {
    /// `ty` must be within the limits.
    pub fn from_fn(ty: TensorType, mut element: impl FnMut(usize) -> Scalar) -> Self {
        let mut data = vec![0; ty.bytes()];
        (0..ty.elements()).for_each(|index| element(index).write(ty.dtype, &mut data, index));
        Self { ty, data: data.into() }
    }

    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    #[inline]
    pub fn get(&self, index: usize) -> Scalar {
        Scalar::read(self.dtype(), &self.data, index)
    }

    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> {
        (0..self.ty.elements()).map(|index| self.get(index))
    }

    pub fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        Self::checked(TensorType::new(self.dtype(), shape), self.data.clone())
    }

    pub fn cast(&self, dtype: DType) -> Self {
        match dtype == self.dtype() {
            true => self.clone(),
            false => Self::from_fn(TensorType::new(dtype, self.shape()), |index| self.get(index)),
        }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown: Vec<_> = self.scalars().take(8).map(Scalar::float).collect();
        write!(f, "{} {shown:?}{}", self.ty, if self.ty.elements() > 8 { "..." } else { "" })
    }
}
