use std::fmt;

use half::{bf16, f16};

/// The type of a tensor's elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs)]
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
    Bool,
    /// Byte strings, which need not be UTF-8.
    String,
}

impl DType {
    #[doc(hidden)]
    pub const ALL: [Self; 14] = {
        use DType::*;
        [F16, BF16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool, String]
    };

    /// Bytes per element; `None` for strings.
    pub const fn width(self) -> Option<usize> {
        match self {
            Self::I8 | Self::U8 | Self::Bool => Some(1),
            Self::F16 | Self::BF16 | Self::I16 | Self::U16 => Some(2),
            Self::F32 | Self::I32 | Self::U32 => Some(4),
            Self::F64 | Self::I64 | Self::U64 => Some(8),
            Self::String => None,
        }
    }

    /// Whether this is one of the four floating-point types.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is a signed or unsigned integer.
    pub const fn is_integer(self) -> bool {
        self.is_unsigned() || matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether this is an unsigned integer.
    pub const fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// Whether this is a float or an integer.
    pub const fn is_number(self) -> bool {
        self.is_float() || self.is_integer()
    }

    /// TensorFlow's and NumPy's name, such as `float32`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F16 => "float16",
            Self::BF16 => "bfloat16",
            Self::F32 => "float32",
            Self::F64 => "float64",
            Self::I8 => "int8",
            Self::I16 => "int16",
            Self::I32 => "int32",
            Self::I64 => "int64",
            Self::U8 => "uint8",
            Self::U16 => "uint16",
            Self::U32 => "uint32",
            Self::U64 => "uint64",
            Self::Bool => "bool",
            Self::String => "string",
        }
    }

    /// The inverse of [`DType::name`].
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|dtype| dtype.name() == name)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that stands for a fixed-width [`DType`]. Conversions are those of Rust's `as`.
pub trait Element:
    sealed::Sealed + bytemuck::NoUninit + Default + PartialOrd + fmt::Debug + fmt::Display + Send + Sync
{
    /// The element type that this Rust type stands for.
    const DTYPE: DType;
    #[doc(hidden)]
    fn view(bytes: &[u8]) -> &[Self];
    #[doc(hidden)]
    fn from_f64(value: f64) -> Self;
    #[doc(hidden)]
    fn from_i64(value: i64) -> Self;
    #[doc(hidden)]
    fn as_f64(self) -> f64;
    #[doc(hidden)]
    fn as_i64(self) -> i64;
}

/// bytemuck's checked cast stops at the first bad byte, so it cannot vectorise, and takes longer than most kernels.
fn flags(bytes: &[u8]) -> &[bool] {
    assert!(bytes.iter().fold(0, |all, byte| all | byte) <= 1, "a boolean is 0 or 1");
    // SAFETY: that was just checked, and the two types have one layout.
    unsafe { std::slice::from_raw_parts(bytes.as_ptr().cast(), bytes.len()) }
}

macro_rules! element {
    ($ty:ty, $dtype:ident, $view:path, |$v:ident| $from_f64:expr, $from_i64:expr, $to_f64:expr, $to_i64:expr) => {
        impl sealed::Sealed for $ty {}
        #[allow(clippy::unnecessary_cast)]
        impl Element for $ty {
            const DTYPE: DType = DType::$dtype;
            #[inline]
            fn view(bytes: &[u8]) -> &[Self] {
                // An empty byte slice need not be aligned.
                if bytes.is_empty() { &[] } else { $view(bytes) }
            }
            #[inline]
            fn from_f64($v: f64) -> Self {
                $from_f64
            }
            #[inline]
            fn from_i64($v: i64) -> Self {
                $from_i64
            }
            #[inline]
            fn as_f64(self) -> f64 {
                let $v = self;
                $to_f64
            }
            #[inline]
            fn as_i64(self) -> i64 {
                let $v = self;
                $to_i64
            }
        }
    };
    ($($ty:ty: $dtype:ident),*) => {
        $(element!($ty, $dtype, bytemuck::cast_slice, |v| v as $ty, v as $ty, v as f64, v as i64);)*
    };
}

element!(f32: F32, f64: F64, i8: I8, i16: I16, i32: I32, i64: I64, u8: U8, u16: U16, u32: U32, u64: U64);
element!(f16, F16, bytemuck::cast_slice, |v| f16::from_f64(v), f16::from_f32(v as f32), v.to_f64(), v.to_f64() as i64);
element!(
    bf16,
    BF16,
    bytemuck::cast_slice,
    |v| bf16::from_f64(v),
    bf16::from_f32(v as f32),
    v.to_f64(),
    v.to_f64() as i64
);
element!(bool, Bool, flags, |v| v != 0.0, v != 0, f64::from(v), i64::from(v));

/// Evaluates `$body` with `$T` standing for the [`Element`] of `$dtype`, or `$strings` for strings.
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr, $strings:expr) => {
        $crate::with_element!(@arms $dtype, $T, $body, $strings;
            F16 $crate::f16, BF16 $crate::bf16, F32 f32, F64 f64, I8 i8, I16 i16, I32 i32, I64 i64,
            U8 u8, U16 u16, U32 u32, U64 u64, Bool bool)
    };
    (@arms $dtype:expr, $T:ident, $body:expr, $strings:expr; $($name:ident $ty:ty),*) => {
        match $dtype {
            $($crate::DType::$name => {
                type $T = $ty;
                $body
            })*
            $crate::DType::String => $strings,
        }
    };
}
