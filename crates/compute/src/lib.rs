//! The loops that decide the runtime's speed: float32 matrix products, convolutions and vector math on plain slices,
//! with SIMD chosen at run time, and the threads that share them.
//!
//! This crate knows no graph and reports no errors: its callers have checked every size. All of the runtime's
//! `unsafe` lives here.

mod attention;
mod bands;
mod convolution;
mod depthwise;
mod dots;
pub mod doubles;
pub mod gates;
mod gemm;
pub mod math;
mod packed;
pub mod pairs;
mod pool;
mod rough;
pub mod rows;
mod simd;
pub mod threads;
mod tile;
mod unpacked;
mod winograd;

pub use attention::{Head, HeadScratch, Terms};
pub use bands::{Filter, Layer, convolve_in_bands, is_worth_bands};
pub use convolution::{Window, WindowAxis, convolve};
pub use depthwise::{average_pool, convolve_depthwise, max_pool};
pub use gemm::{COLUMN_STEP, Epilogue, matmul, matmul_columns};
pub use math::Activation;
pub use packed::{Matrix, PackedMatrix};
pub use pool::Pool;
pub use rough::{RoughMatrix, RoughRow, exact_product};
pub use simd::{prefetch, vectorized, with_math};
pub use unpacked::{matmul_unpacked, with_packed};
pub use winograd::{WINOGRAD_CHANNELS, WinogradFilter};
