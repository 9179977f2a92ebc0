//! The instruction sets, and the choice between them.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
use std::sync::OnceLock;

/// An instruction set. Only [`Level::available`] makes one, so holding it proves that the processor has it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Level {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Level {
    /// What this processor runs, the widest last.
    pub(crate) fn available() -> Vec<Self> {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            let wide = is_x86_feature_detected!("avx512f").then_some(Self::Avx512);
            return [Self::Portable, Self::Avx2].into_iter().chain(wide).collect();
        }
        vec![Self::Portable]
    }

    #[inline]
    pub(crate) fn best() -> Self {
        static BEST: OnceLock<Level> = OnceLock::new();
        *BEST.get_or_init(|| Self::available().pop().unwrap_or(Self::Portable))
    }

    /// Floats per register, and the rows of a tile whose sums fit the registers.
    pub(crate) fn lanes_and_rows(self) -> (usize, usize) {
        match self {
            Self::Portable => (Portable::LANES, Portable::ROWS),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => (Avx2::LANES, Avx2::ROWS),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => (Avx512::LANES, Avx512::ROWS),
        }
    }

    /// Runs `work` compiled for this instruction set.
    ///
    /// # Safety
    /// Whatever `work` asks for.
    #[inline]
    pub(crate) unsafe fn run(self, work: impl Vectorized) {
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,fma")]
        unsafe fn avx2(work: impl Vectorized) {
            // SAFETY: passed on from the caller.
            unsafe { work.run::<Avx2>() }
        }
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx512f,avx2,fma")]
        unsafe fn avx512(work: impl Vectorized) {
            // SAFETY: passed on from the caller.
            unsafe { work.run::<Avx512>() }
        }
        // SAFETY: a level exists only if the processor has its instructions.
        unsafe {
            match self {
                Self::Portable => work.run::<Portable>(),
                #[cfg(target_arch = "x86_64")]
                Self::Avx2 => avx2(work),
                #[cfg(target_arch = "x86_64")]
                Self::Avx512 => avx512(work),
            }
        }
    }
}

/// A loop that is compiled once per instruction set. `run` must be `#[inline(always)]`.
pub(crate) trait Vectorized {
    /// # Safety
    /// The processor has `S`, and the pointers in `self` are valid as its type describes.
    unsafe fn run<S: Simd>(self);
}

/// Runs a plain loop with the widest registers at hand. Mark the closure `#[inline(always)]`.
#[inline]
pub fn vectorized(work: impl FnOnce()) {
    struct Plain<F>(F);
    impl<F: FnOnce()> Vectorized for Plain<F> {
        #[inline(always)]
        unsafe fn run<S: Simd>(self) {
            self.0();
        }
    }
    // SAFETY: a safe closure asks for nothing.
    unsafe { Level::best().run(Plain(work)) }
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// A register of floats. Every method needs its instruction set; loads and stores need `LANES` valid floats.
pub(crate) trait Simd: Copy {
    const LANES: usize;
    const ROWS: usize;
    unsafe fn splat(value: f32) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    unsafe fn store(self, to: *mut f32);
    /// Touches only the first `count` floats, or all if that is more than there are. The other lanes are 0.
    unsafe fn load_first(from: *const f32, count: usize) -> Self;
    unsafe fn store_first(self, to: *mut f32, count: usize);
    unsafe fn add(self, other: Self) -> Self;
    /// `self + a * b`.
    unsafe fn add_product(self, a: Self, b: Self) -> Self;
    /// A NaN stays one.
    unsafe fn clamp(self, low: Self, high: Self) -> Self;
}

/// Plain arrays, which the compiler maps to SSE2 or NEON.
#[derive(Clone, Copy)]
pub(crate) struct Portable([f32; 4]);

impl Simd for Portable {
    const LANES: usize = 4;
    const ROWS: usize = if cfg!(target_arch = "aarch64") { 8 } else { 4 };
    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        Self([value; 4])
    }
    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the trait's contract.
        Self(unsafe { from.cast::<[f32; 4]>().read() })
    }
    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the trait's contract.
        unsafe { to.cast::<[f32; 4]>().write(self.0) }
    }
    #[inline(always)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        // SAFETY: the trait's contract.
        Self(std::array::from_fn(|i| if i < count { unsafe { *from.add(i) } } else { 0.0 }))
    }
    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        // SAFETY: the trait's contract.
        self.0.into_iter().take(count).enumerate().for_each(|(i, value)| unsafe { *to.add(i) = value });
    }
    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|i| self.0[i] + other.0[i]))
    }
    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        let fused = cfg!(target_arch = "aarch64");
        Self(std::array::from_fn(
            |i| if fused { a.0[i].mul_add(b.0[i], self.0[i]) } else { self.0[i] + a.0[i] * b.0[i] },
        ))
    }
    #[inline(always)]
    unsafe fn clamp(self, low: Self, high: Self) -> Self {
        Self(std::array::from_fn(|i| crate::math::clamp(self.0[i], low.0[i], high.0[i])))
    }
}

macro_rules! x86_register {
    ($name:ident($register:ty), $lanes:expr, $rows:expr,
     $splat:ident, $load:ident, $store:ident, $add:ident, $fma:ident, $min:ident, $max:ident,
     |$count:ident| $mask:expr, $masked_load:expr, $masked_store:ident) => {
        #[cfg(target_arch = "x86_64")]
        #[derive(Clone, Copy)]
        pub(crate) struct $name($register);

        #[cfg(target_arch = "x86_64")]
        #[allow(unsafe_op_in_unsafe_fn, reason = "each body is one intrinsic under the trait's contract")]
        impl Simd for $name {
            const LANES: usize = $lanes;
            const ROWS: usize = $rows;
            #[inline(always)]
            unsafe fn splat(value: f32) -> Self {
                Self($splat(value))
            }
            #[inline(always)]
            unsafe fn load(from: *const f32) -> Self {
                Self($load(from))
            }
            #[inline(always)]
            unsafe fn store(self, to: *mut f32) {
                $store(to, self.0)
            }
            #[inline(always)]
            unsafe fn load_first(from: *const f32, $count: usize) -> Self {
                Self($masked_load(from, $mask))
            }
            #[inline(always)]
            unsafe fn store_first(self, to: *mut f32, $count: usize) {
                $masked_store(to, $mask, self.0)
            }
            #[inline(always)]
            unsafe fn add(self, other: Self) -> Self {
                Self($add(self.0, other.0))
            }
            #[inline(always)]
            unsafe fn add_product(self, a: Self, b: Self) -> Self {
                Self($fma(a.0, b.0, self.0))
            }
            #[inline(always)]
            unsafe fn clamp(self, low: Self, high: Self) -> Self {
                // These instructions return their second operand if either is a NaN.
                Self($min(high.0, $max(low.0, self.0)))
            }
        }
    };
}

x86_register! {
    Avx2(__m256), 8, 6,
    _mm256_set1_ps, _mm256_loadu_ps, _mm256_storeu_ps, _mm256_add_ps, _mm256_fmadd_ps, _mm256_min_ps, _mm256_max_ps,
    |count| _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)),
    _mm256_maskload_ps, _mm256_maskstore_ps
}
x86_register! {
    Avx512(__m512), 16, 8,
    _mm512_set1_ps, _mm512_loadu_ps, _mm512_storeu_ps, _mm512_add_ps, _mm512_fmadd_ps, _mm512_min_ps, _mm512_max_ps,
    |count| ((1u32 << count.min(16)) - 1) as __mmask16,
    masked_load_512, _mm512_mask_storeu_ps
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn masked_load_512(from: *const f32, mask: __mmask16) -> __m512 {
    // SAFETY: passed on from the caller.
    unsafe { _mm512_maskz_loadu_ps(mask, from) }
}
