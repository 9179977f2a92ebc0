//! The instruction sets, and the choice between them.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
use std::sync::OnceLock;

use crate::math::Math;

/// An instruction set. Only [`Level::available`] makes one, so holding it proves that the processor has it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Level {
    Portable,
    #[cfg(test)]
    PlainWide,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

/// The largest tile whose sums fit an instruction set's registers.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    /// Floats per register.
    pub(crate) lanes: usize,
    pub(crate) rows: usize,
    /// Per row.
    pub(crate) registers: usize,
}

impl Shape {
    /// The rows of a tile that is three registers wide. They divide `rows`.
    pub(crate) const fn rows_of_three(self) -> usize {
        if self.registers >= 3 { self.rows } else { self.rows / 2 }
    }
}

impl Level {
    /// What this processor runs, the best last.
    pub(crate) fn available() -> Vec<Self> {
        #[allow(unused_mut, reason = "only some processors have more")]
        let mut levels = vec![
            #[cfg(test)]
            Self::PlainWide,
            Self::Portable,
        ];
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            levels.push(Self::Avx2);
            levels.extend(is_x86_feature_detected!("avx512bw").then_some(Self::Avx512));
        }
        levels
    }

    #[inline]
    pub(crate) fn best() -> Self {
        #[cfg(test)]
        if let Some(level) = TESTED.get() {
            return level;
        }
        static BEST: OnceLock<Level> = OnceLock::new();
        *BEST.get_or_init(|| Self::available().pop().unwrap_or(Self::Portable))
    }

    pub(crate) fn shape(self) -> Shape {
        match self {
            Self::Portable => Portable::SHAPE,
            #[cfg(test)]
            Self::PlainWide => PlainWide::SHAPE,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => Avx2::SHAPE,
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => Avx512::SHAPE,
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
        #[target_feature(enable = "avx512f,avx512bw,avx2,fma")]
        unsafe fn avx512(work: impl Vectorized) {
            // SAFETY: passed on from the caller.
            unsafe { work.run::<Avx512>() }
        }
        // SAFETY: a level exists only if the processor has its instructions.
        unsafe {
            match self {
                Self::Portable => work.run::<Portable>(),
                #[cfg(test)]
                Self::PlainWide => work.run::<PlainWide>(),
                #[cfg(target_arch = "x86_64")]
                Self::Avx2 => avx2(work),
                #[cfg(target_arch = "x86_64")]
                Self::Avx512 => avx512(work),
            }
        }
    }
}

#[cfg(test)]
thread_local!(static TESTED: std::cell::Cell<Option<Level>> = const { std::cell::Cell::new(None) });

/// Runs `test` once for each instruction set, as if that were the best. Other threads go on using the real one, so only
/// that last run shares its work.
#[cfg(test)]
pub(crate) fn under_every_level(mut test: impl FnMut()) {
    for level in Level::available().into_iter().filter(|&level| level != Level::best()).collect::<Vec<_>>() {
        TESTED.set(Some(level));
        crate::threads::with_executor(&crate::threads::OneThread, &mut test);
    }
    TESTED.set(None);
    test();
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
    with_math(
        #[inline(always)]
        |_| work(),
    );
}

/// As [`vectorized`], for a loop over elementary functions.
#[inline]
pub fn with_math(work: impl FnOnce(Math)) {
    struct Closure<F>(F);
    impl<F: FnOnce(Math)> Vectorized for Closure<F> {
        #[inline(always)]
        unsafe fn run<S: Simd>(self) {
            self.0(Math { fuses: S::FUSES });
        }
    }
    // SAFETY: a safe closure asks for nothing.
    unsafe { Level::best().run(Closure(work)) }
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

/// A register of floats. Every method needs its instruction set; loads and stores need a register of valid floats.
pub(crate) trait Simd: Copy {
    const SHAPE: Shape;
    /// Whether one instruction multiplies and adds.
    const FUSES: bool;
    unsafe fn splat(value: f32) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    unsafe fn store(self, to: *mut f32);
    /// Touches only the first `count` floats, or all if that is more than there are. The other lanes are 0.
    unsafe fn load_first(from: *const f32, count: usize) -> Self;
    unsafe fn store_first(self, to: *mut f32, count: usize);
    /// Two bytes for each lane, as the 16-bit integers in its bits.
    unsafe fn load_pairs(from: *const [i8; 2]) -> Self;
    /// Takes the bits of each lane of `a` and `b` as two 16-bit integers, and adds both products to the 32-bit one here.
    unsafe fn add_pair_products(self, a: Self, b: Self) -> Self;
    /// The floats that are nearest to the integers in these bits.
    unsafe fn integers_to_floats(self) -> Self;
    unsafe fn add(self, other: Self) -> Self;
    /// `self + a * b`.
    unsafe fn add_product(self, a: Self, b: Self) -> Self;
    /// A NaN wins.
    unsafe fn max(self, other: Self) -> Self;
    /// A NaN stays one.
    unsafe fn clamp(self, low: Self, high: Self) -> Self;
    /// The sum of the lanes.
    unsafe fn total(self) -> f32;
}

/// Two integers in the bits of one lane.
#[inline(always)]
pub(crate) fn word_of([low, high]: [i16; 2]) -> u32 {
    u32::from(low.cast_unsigned()) | u32::from(high.cast_unsigned()) << 16
}

/// Plain arrays, which the compiler maps to SSE2 or NEON.
pub(crate) type Portable = Plain<4, { cfg!(target_arch = "aarch64") }>;
/// The shapes of AVX-512, so that its tiles are tested on every processor.
#[cfg(test)]
pub(crate) type PlainWide = Plain<16, true>;

/// With `MANY`, there are 32 registers and not 16.
#[derive(Clone, Copy)]
pub(crate) struct Plain<const LANES: usize, const MANY: bool>([f32; LANES]);

impl<const LANES: usize, const MANY: bool> Simd for Plain<LANES, MANY> {
    const SHAPE: Shape = if MANY {
        Shape { lanes: LANES, rows: 8, registers: 3 }
    } else {
        Shape { lanes: LANES, rows: 4, registers: 2 }
    };
    const FUSES: bool = cfg!(target_arch = "aarch64");
    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        Self([value; LANES])
    }
    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the trait's contract.
        Self(unsafe { from.cast::<[f32; LANES]>().read() })
    }
    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the trait's contract.
        unsafe { to.cast::<[f32; LANES]>().write(self.0) }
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
    unsafe fn load_pairs(from: *const [i8; 2]) -> Self {
        // SAFETY: the trait's contract.
        let pairs = unsafe { from.cast::<[[i8; 2]; LANES]>().read() };
        Self(pairs.map(|pair| f32::from_bits(word_of(pair.map(i16::from)))))
    }
    #[inline(always)]
    unsafe fn add_pair_products(self, a: Self, b: Self) -> Self {
        Self(std::array::from_fn(|i| {
            let [sum, a, b] = [self, a, b].map(|register| register.0[i].to_bits().cast_signed());
            let products = i32::from(a as i16) * i32::from(b as i16) + (a >> 16) * (b >> 16);
            f32::from_bits(sum.wrapping_add(products).cast_unsigned())
        }))
    }
    #[inline(always)]
    unsafe fn integers_to_floats(self) -> Self {
        Self(self.0.map(|bits| bits.to_bits().cast_signed() as f32))
    }
    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|i| self.0[i] + other.0[i]))
    }
    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        let math = Math { fuses: Self::FUSES };
        Self(std::array::from_fn(|i| math.mul_add(a.0[i], b.0[i], self.0[i])))
    }
    #[inline(always)]
    unsafe fn max(self, other: Self) -> Self {
        Self(std::array::from_fn(
            |i| if other.0[i] > self.0[i] || other.0[i].is_nan() { other.0[i] } else { self.0[i] },
        ))
    }
    #[inline(always)]
    unsafe fn clamp(self, low: Self, high: Self) -> Self {
        Self(std::array::from_fn(|i| crate::math::clamp(self.0[i], low.0[i], high.0[i])))
    }
    #[inline(always)]
    unsafe fn total(self) -> f32 {
        let add = |a: [f32; 4], b: [f32; 4]| std::array::from_fn(|i| a[i] + b[i]);
        let [a, b, c, d] = self.0.as_chunks().0.iter().copied().reduce(add).unwrap_or_default();
        (a + c) + (b + d)
    }
}

macro_rules! x86_register {
    ($name:ident($register:ty), $shape:expr,
     $splat:ident, $load:ident, $store:ident, $add:ident, $fma:ident, $min:ident, $max:ident,
     |$count:ident| $mask:expr, $masked_load:expr, $masked_store:ident,
     $load_bytes:ident, $widen:ident,
     $as_words:ident, $pair_products:ident, $add_words:ident, $as_floats:ident, $convert:ident, $or:ident,
     $total:ident) => {
        #[cfg(target_arch = "x86_64")]
        #[derive(Clone, Copy)]
        pub(crate) struct $name($register);

        #[cfg(target_arch = "x86_64")]
        #[allow(unsafe_op_in_unsafe_fn, reason = "each body is one intrinsic under the trait's contract")]
        impl Simd for $name {
            const SHAPE: Shape = $shape;
            const FUSES: bool = true;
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
            unsafe fn load_pairs(from: *const [i8; 2]) -> Self {
                Self($as_floats($widen($load_bytes(from.cast()))))
            }
            #[inline(always)]
            unsafe fn add_pair_products(self, a: Self, b: Self) -> Self {
                let products = $pair_products($as_words(a.0), $as_words(b.0));
                Self($as_floats($add_words($as_words(self.0), products)))
            }
            #[inline(always)]
            unsafe fn integers_to_floats(self) -> Self {
                Self($convert($as_words(self.0)))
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
            unsafe fn max(self, other: Self) -> Self {
                // Each order keeps its second operand's NaN, and setting more bits of a NaN leaves it one.
                Self($as_floats($or($as_words($max(self.0, other.0)), $as_words($max(other.0, self.0)))))
            }
            #[inline(always)]
            unsafe fn clamp(self, low: Self, high: Self) -> Self {
                // These instructions return their second operand if either is a NaN.
                Self($min(high.0, $max(low.0, self.0)))
            }
            #[inline(always)]
            unsafe fn total(self) -> f32 {
                $total(self.0)
            }
        }
    };
}

x86_register! {
    Avx2(__m256), Shape { lanes: 8, rows: 6, registers: 2 },
    _mm256_set1_ps, _mm256_loadu_ps, _mm256_storeu_ps, _mm256_add_ps, _mm256_fmadd_ps, _mm256_min_ps, _mm256_max_ps,
    |count| _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)),
    _mm256_maskload_ps, _mm256_maskstore_ps,
    _mm_loadu_si128, _mm256_cvtepi8_epi16,
    _mm256_castps_si256, _mm256_madd_epi16, _mm256_add_epi32, _mm256_castsi256_ps, _mm256_cvtepi32_ps, _mm256_or_si256,
    total_256
}
x86_register! {
    Avx512(__m512), Shape { lanes: 16, rows: 8, registers: 3 },
    _mm512_set1_ps, _mm512_loadu_ps, _mm512_storeu_ps, _mm512_add_ps, _mm512_fmadd_ps, _mm512_min_ps, _mm512_max_ps,
    |count| ((1u32 << count.min(16)) - 1) as __mmask16,
    masked_load_512, _mm512_mask_storeu_ps,
    _mm256_loadu_si256, _mm512_cvtepi8_epi16,
    _mm512_castps_si512, _mm512_madd_epi16, _mm512_add_epi32, _mm512_castsi512_ps, _mm512_cvtepi32_ps, _mm512_or_si512,
    _mm512_reduce_add_ps
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn total_256(lanes: __m256) -> f32 {
    // SAFETY: passed on from the caller.
    unsafe {
        let four = _mm_add_ps(_mm256_castps256_ps128(lanes), _mm256_extractf128_ps::<1>(lanes));
        let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
        _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn masked_load_512(from: *const f32, mask: __mmask16) -> __m512 {
    // SAFETY: passed on from the caller.
    unsafe { _mm512_maskz_loadu_ps(mask, from) }
}
