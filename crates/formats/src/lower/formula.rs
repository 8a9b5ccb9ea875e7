//! Short names for element-wise steps, whose second operand may be a plain number.

use tenon_ir::{Binary, DType, Op, Result, Scalar, Tensor, TensorType, ValueId};

use super::Builder;

/// A value, or a number that takes the element type of the value beside it.
pub(crate) trait Term {
    fn beside(self, like: ValueId, net: &mut Builder) -> ValueId;
}

impl Term for ValueId {
    fn beside(self, _: ValueId, _: &mut Builder) -> ValueId {
        self
    }
}

impl Term for Scalar {
    fn beside(self, like: ValueId, net: &mut Builder) -> ValueId {
        net.number(self, net.dtype(like))
    }
}

impl Term for f32 {
    fn beside(self, like: ValueId, net: &mut Builder) -> ValueId {
        net.scalar(self, like)
    }
}

impl Term for usize {
    fn beside(self, like: ValueId, net: &mut Builder) -> ValueId {
        Scalar::Int(self as i128).beside(like, net)
    }
}

macro_rules! binaries {
    ($($method:ident: $op:ident),*) => {
        $(pub fn $method(&mut self, a: ValueId, b: impl Term) -> Result<ValueId> {
            let b = b.beside(a, self);
            self.binary(Binary::$op, a, b)
        })*
    };
}

impl Builder {
    binaries!(add: Add, sub: Sub, mul: Mul, div: Div, max: Max, min: Min, pow: Pow, modulo: Mod, and: And, or: Or);
    binaries!(xor: Xor, equal: Equal, less: Less, at_most: LessOrEqual);

    pub fn greater(&mut self, a: ValueId, b: impl Term) -> Result<ValueId> {
        let b = b.beside(a, self);
        self.less(b, a)
    }

    pub fn at_least(&mut self, a: ValueId, b: impl Term) -> Result<ValueId> {
        let b = b.beside(a, self);
        self.at_most(b, a)
    }

    pub fn not(&mut self, condition: ValueId) -> Result<ValueId> {
        self.equal(condition, 0)
    }

    /// `x * factor + offset`
    pub fn mul_add(&mut self, x: ValueId, factor: impl Term, offset: impl Term) -> Result<ValueId> {
        let product = self.mul(x, factor)?;
        self.add(product, offset)
    }

    pub fn reciprocal(&mut self, x: ValueId) -> Result<ValueId> {
        let one = self.scalar(1.0, x);
        self.div(one, x)
    }

    pub fn select(&mut self, condition: ValueId, chosen: ValueId, otherwise: impl Term) -> Result<ValueId> {
        let otherwise = otherwise.beside(chosen, self);
        self.emit(Op::Select, &[condition, chosen, otherwise])
    }

    /// A constant of rank 0.
    pub fn number(&mut self, value: Scalar, dtype: DType) -> ValueId {
        self.constant(&Tensor::from_fn(TensorType::new(dtype, []), |_| value))
    }

    pub fn filled(&mut self, value: f32, dtype: DType, shape: Vec<usize>) -> Result<ValueId> {
        let value = self.number(Scalar::Float(value.into()), dtype);
        self.expand(value, shape)
    }
}
