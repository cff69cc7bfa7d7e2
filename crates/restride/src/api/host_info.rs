//! What the host has to copy with.

use crate::base::team::thread_limit;
use crate::engine::cpu::Simd;

/// What copies on the host use.
///
/// ```
/// use restride::{HostInfo, host_info};
///
/// let HostInfo { threads, simd, .. } = host_info();
/// println!("{threads} threads with {simd} code");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostInfo {
    /// The most threads that one copy takes. [`set_threads`](crate::set_threads) or
    /// `RESTRIDE_THREADS` sets it.
    pub threads: usize,
    /// The vector instructions chosen for this processor, in words.
    pub simd: &'static str,
}

/// What copies on this host use.
///
/// ```
/// assert!(restride::host_info().threads >= 1);
/// ```
pub fn host_info() -> HostInfo {
    let simd = match Simd::detect() {
        Simd::Portable => "portable",
        Simd::Avx2 => "AVX2",
        Simd::Avx512 | Simd::Avx512Vbmi => "AVX-512",
    };
    HostInfo {
        threads: thread_limit(),
        simd,
    }
}
