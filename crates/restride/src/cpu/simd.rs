//! The choice of instruction set, made at run time.

/// A set of vector instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub(crate) enum Simd {
    /// Whatever the compiler may assume of the target.
    Portable,
    /// 32-byte vectors.
    Avx2,
    /// 64-byte vectors, with the F and BW extensions.
    Avx512,
}

impl Simd {
    /// The widest set that this CPU runs. The standard library caches the probe.
    pub(crate) fn detect() -> Simd {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            let wide = is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bw");
            return if wide { Simd::Avx512 } else { Simd::Avx2 };
        }
        Simd::Portable
    }

    /// Every set that this CPU runs.
    #[cfg(test)]
    pub(crate) fn available() -> Vec<Simd> {
        [Simd::Portable, Simd::Avx2, Simd::Avx512][..=Simd::detect() as usize].to_vec()
    }
}

/// Evaluates `$body`, compiled for the instruction set `$simd`, with `$vector` naming its
/// [`Vector`](super::vector::Vector). Functions generic over it must be `#[inline(always)]`.
///
/// Unsafe: the CPU must run `$simd`.
macro_rules! with_vector {
    ($simd:expr, $vector:ident => $body:expr) => {
        match $simd {
            #[cfg(target_arch = "x86_64")]
            $crate::cpu::Simd::Avx512 => with_vector!(@as Avx512, $vector, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::cpu::Simd::Avx2 => with_vector!(@as Avx2, $vector, $body),
            _ => with_vector!(@as Portable, $vector, $body),
        }
    };
    (@as $set:ident, $vector:ident, $body:expr) => {{
        type $vector = $crate::cpu::vector::$set;
        <$vector as $crate::cpu::vector::Vector>::enable(
            #[inline(always)]
            || $body,
        )
    }};
}
pub(super) use with_vector;
