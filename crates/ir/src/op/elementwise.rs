use tfport_tensor::DType;

/// A function of one element. Most take floats only: see [`Unary::accepts`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Unary {
    Abs,
    Neg,
    /// NaN stays NaN.
    Sign,
    Floor,
    Ceil,
    /// Halves go to the even neighbour.
    Round,
    Reciprocal,
    Sqrt,
    Rsqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Erf,
    Erfc,
    Sigmoid,
    Softplus,
    Relu,
    Relu6,
    Elu,
    Gelu,
    /// GELU's approximation by tanh.
    GeluTanh,
    /// Logical on booleans, bitwise on integers.
    Not,
    /// Gives a bool.
    IsNan,
    /// Gives a bool.
    IsInf,
}

impl Unary {
    pub fn accepts(self, dtype: DType) -> bool {
        match self {
            Self::Abs | Self::Neg | Self::Sign | Self::Relu | Self::Relu6 => dtype.is_number(),
            Self::Not => dtype == DType::Bool || dtype.is_integer(),
            _ => dtype.is_float(),
        }
    }
}

/// A function of two elements. Integers wrap around, and dividing one by zero is an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers round towards zero.
    Div,
    FloorDiv,
    /// Has the divisor's sign.
    FloorMod,
    /// Has the dividend's sign.
    TruncMod,
    /// A negative integer exponent is an error.
    Pow,
    /// NaN wins.
    Min,
    /// NaN wins.
    Max,
    Atan2,
    /// This, `Or` and `Xor` are logical on booleans, and bitwise on integers.
    And,
    Or,
    Xor,
    /// Both shifts clamp their amount to `0..bits`.
    ShiftLeft,
    /// Arithmetic on signed integers.
    ShiftRight,
}

impl Binary {
    pub fn accepts(self, dtype: DType) -> bool {
        match self {
            Self::Atan2 => dtype.is_float(),
            Self::And | Self::Or | Self::Xor => dtype == DType::Bool || dtype.is_integer(),
            Self::ShiftLeft | Self::ShiftRight => dtype.is_integer(),
            _ => dtype.is_number(),
        }
    }
}

/// The other comparisons swap the operands, or negate `Equal`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Compare {
    Equal,
    Less,
    LessEqual,
}

/// How elements are combined.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reduce {
    Sum,
    /// Integers round towards zero.
    Mean,
    Prod,
    /// On booleans: whether all are true.
    Min,
    /// On booleans: whether any is true.
    Max,
}

impl Reduce {
    pub fn accepts(self, dtype: DType) -> bool {
        dtype.is_number() || dtype == DType::Bool && matches!(self, Self::Min | Self::Max)
    }
}
