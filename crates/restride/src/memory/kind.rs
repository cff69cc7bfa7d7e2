//! The kinds of memory, and which kind an address is.

use std::fmt;

use restride_cuda::{Context, PointerKind, running_driver};

use crate::{Error, Result};

/// A kind of memory. GPUs are numbered as by the driver.
///
/// ```
/// use restride::{Buffer, Device, Memory};
///
/// assert_eq!(Device::host().memory(), Memory::Pageable);
/// let buffer = Buffer::<u8>::zeroed(Memory::Pageable, 64)?;
/// assert_eq!(Memory::of(buffer.as_ptr(), 64)?, Memory::Pageable);
/// # Ok::<(), restride::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Memory {
    /// Ordinary host memory, mapped files included.
    Pageable,
    /// Host memory that is locked in place, so that GPUs can reach it.
    Pinned,
    /// A GPU's own memory.
    Device(u32),
    /// Memory that migrates between the host and GPUs. Copies run on the GPU named.
    Managed(u32),
}

impl Memory {
    /// The kind of the `len` bytes at `address`. They are not touched, and the driver is never
    /// started: if nobody has started it, all memory is pageable.
    ///
    /// Host memory counts as pinned only if one allocation or registration holds all of it.
    ///
    /// # Errors
    /// [`Error::MixedMemory`] if the range starts in device or managed memory and runs out of it,
    /// and [`Error::Cuda`] if the driver fails.
    pub fn of(address: *const u8, len: usize) -> Result<Memory> {
        Ok(Memory::classify(address.addr(), len)?.0)
    }

    /// Also gives the context that owns the first byte, if one does.
    pub(crate) fn classify(address: usize, len: usize) -> Result<(Memory, Option<Context>)> {
        let describe = |address: usize| match running_driver() {
            Some(driver) => driver.pointer_info(address as u64),
            None => Ok(None),
        };
        let Some(first) = describe(address)? else {
            return Ok((Memory::Pageable, None));
        };
        let mut covered = first.range.end as usize - address;
        let memory = match first.kind {
            // The driver refuses a copy across two registrations; the CPU does not care.
            PointerKind::Host if covered < len || first.device_address != address as u64 => {
                Memory::Pageable
            }
            PointerKind::Host => Memory::Pinned,
            PointerKind::Device => Memory::Device(first.device),
            PointerKind::Managed => Memory::Managed(first.device),
        };
        while memory.gpu().is_some() && covered < len {
            match describe(address + covered)? {
                Some(next) if (next.kind, next.device) == (first.kind, first.device) => {
                    covered = next.range.end as usize - address;
                }
                _ => {
                    return Err(Error::MixedMemory {
                        address,
                        len,
                        memory,
                        covered,
                    });
                }
            }
        }
        Ok((memory, first.context))
    }

    /// The GPU that copies this memory; none for the host's.
    pub(crate) fn gpu(self) -> Option<u32> {
        match self {
            Memory::Pageable | Memory::Pinned => None,
            Memory::Device(gpu) | Memory::Managed(gpu) => Some(gpu),
        }
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Memory::Pageable => f.write_str("pageable"),
            Memory::Pinned => f.write_str("pinned"),
            Memory::Device(gpu) => write!(f, "device {gpu}"),
            Memory::Managed(gpu) => write!(f, "managed {gpu}"),
        }
    }
}
