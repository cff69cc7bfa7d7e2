//! Untyped memory of each kind, freed when dropped.

use std::ptr;
use std::sync::Arc;

use memmap2::{MmapOptions, MmapRaw};

use crate::gpu::{Context, Gpu};
use crate::{Error, Memory, Result};

/// Every allocation starts on a multiple of this.
pub(crate) const ALIGNMENT: usize = 256;
/// From this size on, pageable memory is a mapping of its own, which can have huge pages.
const MAPPED_BYTES: usize = 2 << 20;

#[derive(Clone, Copy)]
#[repr(C, align(256))]
struct Block([u8; ALIGNMENT]);

enum Backing {
    Nothing,
    Heap(#[expect(dead_code, reason = "owns the memory")] Vec<Block>),
    Mapping(#[expect(dead_code, reason = "owns the memory")] MmapRaw),
    Driver(Arc<Context>),
}

/// Its owner makes sure that no work still uses it when it drops.
pub(crate) struct Allocation {
    address: usize,
    bytes: usize,
    memory: Memory,
    backing: Backing,
}

impl Allocation {
    /// Pageable memory comes zeroed; the other kinds hold anything.
    pub fn new(memory: Memory, bytes: usize) -> Result<Allocation> {
        match memory {
            Memory::Pageable => Allocation::pageable(bytes),
            Memory::Pinned => Allocation::in_context(&Gpu::any()?.context, memory, bytes),
            Memory::Device(gpu) | Memory::Managed(gpu) => {
                Allocation::in_context(&Gpu::open(gpu)?.context, memory, bytes)
            }
        }
    }

    pub fn zeroed(memory: Memory, bytes: usize) -> Result<Allocation> {
        let allocation = Allocation::new(memory, bytes)?;
        match &allocation.backing {
            // SAFETY: the bytes are host memory that nothing else knows of.
            Backing::Driver(_) if memory == Memory::Pinned => unsafe {
                ptr::write_bytes(
                    ptr::with_exposed_provenance_mut::<u8>(allocation.address),
                    0,
                    bytes,
                );
            },
            Backing::Driver(context) => context.run_and_wait(|driver, stream| {
                // SAFETY: the stream is live, and nothing else knows of the memory.
                Ok(unsafe { driver.zero_async(allocation.address as u64, bytes, stream) }?)
            })?,
            _ => {}
        }
        Ok(allocation)
    }

    fn pageable(bytes: usize) -> Result<Allocation> {
        let memory = Memory::Pageable;
        let (address, backing) = if bytes < MAPPED_BYTES {
            let mut blocks = vec![Block([0; ALIGNMENT]); bytes.div_ceil(ALIGNMENT)];
            (
                blocks.as_mut_ptr().expose_provenance(),
                Backing::Heap(blocks),
            )
        } else {
            let mapping = MmapOptions::new().len(bytes).map_anon();
            let mapping = MmapRaw::from(mapping.map_err(|_| out_of_memory(memory, bytes))?);
            // Only advice: without huge pages the memory is the same, and strides miss more.
            #[cfg(target_os = "linux")]
            let _ = mapping.advise(memmap2::Advice::HugePage);
            (
                mapping.as_mut_ptr().expose_provenance(),
                Backing::Mapping(mapping),
            )
        };
        Ok(Allocation {
            address,
            bytes,
            memory,
            backing,
        })
    }

    /// Memory of any kind but pageable.
    pub fn in_context(context: &Arc<Context>, memory: Memory, bytes: usize) -> Result<Allocation> {
        if bytes == 0 {
            return Ok(Allocation {
                address: ALIGNMENT,
                bytes,
                memory,
                backing: Backing::Nothing,
            });
        }
        let _current = context.enter()?;
        let address = match memory {
            Memory::Device(_) => context.driver.alloc(bytes),
            Memory::Managed(_) => context.driver.alloc_managed(bytes),
            Memory::Pageable | Memory::Pinned => context.driver.alloc_pinned(bytes),
        };
        let address = address.map_err(|error| {
            if error.is_out_of_memory() {
                out_of_memory(memory, bytes)
            } else {
                error.into()
            }
        })?;
        Ok(Allocation {
            address: address as usize,
            bytes,
            memory,
            backing: Backing::Driver(context.clone()),
        })
    }

    pub fn address(&self) -> usize {
        self.address
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn memory(&self) -> Memory {
        self.memory
    }

    /// Whether the host may touch it while GPUs are busy with other things.
    pub fn is_on_host(&self) -> bool {
        match (self.memory, &self.backing) {
            (Memory::Device(_), _) => false,
            (Memory::Managed(_), Backing::Driver(context)) => context.shares_managed_memory,
            _ => true,
        }
    }
}

fn out_of_memory(memory: Memory, bytes: usize) -> Error {
    Error::OutOfMemory {
        memory,
        bytes: bytes as u128,
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let Backing::Driver(context) = &self.backing else {
            return;
        };
        let address = self.address as u64;
        // SAFETY: this value owns the memory, and its owner has seen all work on it end.
        context.release(|driver| unsafe {
            match self.memory {
                Memory::Pinned => driver.free_pinned(address),
                _ => driver.free(address),
            }
        });
    }
}
