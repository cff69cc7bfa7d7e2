//! The loops of [`span`] for processors with AVX-512, whose masks and narrowing stores make rounding
//! to a short float much cheaper.

use super::cast::Cast;
use super::combine::Combine;
use super::span;

pub(super) fn is_available() -> bool {
    super::f16c::is_available()
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl")
}

/// # Safety
/// That of [`SpanFn`](super::SpanFn), and the caller has seen [`is_available`].
#[target_feature(enable = "avx512bw,avx512dq,avx512vl")]
pub(super) unsafe fn accumulate<R: Combine<T>, T>(dst: *mut u8, src: *const u8, scalars: usize) {
    // SAFETY: the contract is the same.
    unsafe { span::accumulate::<R, T>(dst, src, scalars) }
}

/// # Safety
/// That of [`SpanFn`](super::SpanFn), and the caller has seen [`is_available`].
#[target_feature(enable = "avx512bw,avx512dq,avx512vl")]
pub(super) unsafe fn convert<To: Cast<From>, From>(dst: *mut u8, src: *const u8, scalars: usize) {
    // SAFETY: the contract is the same.
    unsafe { span::convert::<To, From>(dst, src, scalars) }
}
