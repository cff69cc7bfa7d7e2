//! What this machine has to copy with.

use restride_cuda::{DeviceAttribute, driver};

use crate::Result;
use crate::cpu::{Simd, thread_limit};

/// A GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The driver's ordinal, as in [`Memory::Device`](crate::Memory::Device).
    pub index: u32,
    /// Such as "NVIDIA H100 80GB HBM3".
    pub name: String,
    /// Major and minor.
    pub compute_capability: (u32, u32),
    /// The number of streaming multiprocessors.
    pub multiprocessors: u32,
    /// The size of its memory.
    pub memory_bytes: usize,
}

impl DeviceInfo {
    pub(crate) fn query(index: u32) -> Result<DeviceInfo> {
        let driver = driver()?;
        let attribute = |attribute| driver.attribute(index, attribute).map(|value| value as u32);
        Ok(DeviceInfo {
            index,
            name: driver.device_name(index)?,
            compute_capability: (
                attribute(DeviceAttribute::ComputeMajor)?,
                attribute(DeviceAttribute::ComputeMinor)?,
            ),
            multiprocessors: attribute(DeviceAttribute::Multiprocessors)?,
            memory_bytes: driver.device_memory(index)?,
        })
    }
}

/// The GPUs that the driver sees, or why there is no driver. No context is created.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    (0..driver()?.device_count()?)
        .map(DeviceInfo::query)
        .collect()
}

/// What copies on the host use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostInfo {
    /// The most threads that one copy takes. `RESTRIDE_THREADS` sets it.
    pub threads: usize,
    /// The vector instructions chosen for this processor.
    pub simd: &'static str,
}

/// What copies on this host use.
pub fn host_info() -> HostInfo {
    let simd = match Simd::detect() {
        Simd::Portable => "portable",
        Simd::Avx2 => "AVX2",
        Simd::Avx512 => "AVX-512",
    };
    HostInfo {
        threads: thread_limit(),
        simd,
    }
}

/// The major and minor version of the NVRTC that compiles kernels, or why none was found.
pub fn compiler_version() -> Result<(u32, u32)> {
    Ok(restride_cuda::compiler()?.version())
}
