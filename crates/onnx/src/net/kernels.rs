//! The element types for which onnxruntime has kernels on the CPU, and what to compute the others in.

use tfport_tensor::DType::{self, *};

/// `None` where an operator takes every type. Kernels that only the latest releases have are left out.
fn kernels(op: &str) -> Option<&'static [DType]> {
    Some(match op {
        "Add" | "Sub" | "Mul" | "Div" | "Mod" | "Abs" | "Sign" | "Less" | "LessOrEqual" | "Min" | "Max" => {
            &[F32, F64, I32, I64, U64]
        }
        "Neg" | "MatMul" | "CumSum" | "Range" | "TopK" | "ArgMax" | "ArgMin" | "ReduceSum" | "ReduceMean"
        | "ReduceProd" | "ReduceMax" | "ReduceMin" => &[F32, F64, I32, I64],
        "Equal" => &[F32, F64, I32, I64, Bool, String],
        "Where" => &[F32, F64, I32, I64, U8, String],
        "Pad" => &[F32, F64, I32, I64, I8, U8, U32, U64, Bool],
        "Expand" | "Tile" => &[F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool, String],
        "Compress" => &[F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool, String],
        "Unique" => &[F32, F64, I64, String],
        "MaxPool" => &[F32, F64, I8, U8],
        "BitShift" => &[U8, U32, U64],
        "Floor" | "Ceil" | "Round" | "Reciprocal" | "Sqrt" | "Exp" | "Log" | "Pow" | "Sin" | "Cos" | "Tanh"
        | "Sigmoid" | "Relu" | "Clip" | "IsNaN" | "IsInf" | "Softmax" | "LogSoftmax" | "Gemm"
        | "LayerNormalization" => &[F32, F64],
        "Tan" | "Asin" | "Acos" | "Atan" | "Sinh" | "Cosh" | "Asinh" | "Acosh" | "Atanh" | "Erf" | "Elu" | "Gelu"
        | "Softplus" | "Conv" | "ConvTranspose" | "AveragePool" | "GlobalAveragePool" => &[F32],
        _ => return None,
    })
}

/// The types that can stand in for one, the cheapest first. One that [`rounds`] must not be reached.
fn stand_ins(dtype: DType) -> &'static [DType] {
    match dtype {
        F16 | BF16 | F64 => &[F32],
        Bool => &[U8, I32, I64, F32],
        I8 | I16 | U8 => &[I32, I64, F32],
        U16 => &[I32, I64, U32, F32],
        I32 | U32 | U64 | I64 => &[I64, F64, F32],
        F32 | String => &[],
    }
}

/// The type in which `op` computes on `dtype`. A uint64 may come as the int64 of the same bits.
pub fn computed_as(op: &str, dtype: DType) -> DType {
    let Some(kernels) = kernels(op).filter(|kernels| !kernels.contains(&dtype)) else { return dtype };
    stand_ins(dtype).iter().copied().find(|wider| kernels.contains(wider)).unwrap_or(dtype)
}

/// Whether computing `dtype` as `computed` rounds some values.
pub fn rounds(dtype: DType, computed: DType) -> bool {
    matches!((dtype, computed), (F64 | I32 | U32, F32) | (I64 | U64, F32 | F64))
}
