//! Untyped memory of each kind, counted in its pool and freed when dropped.

use std::sync::Arc;
use std::{mem, ptr};

use restride_cuda as cuda;

use crate::base::ledger::{Counted, Ledger, tagged};
use crate::device::memory::source::{DriverBlock, Pageable, PinnedPiece, scratch_allocator};
use crate::device::memory::{Shortage, janitor, with_retries};
use crate::device::{Context, Gpu};
use crate::{Error, Memory, Pool, Result};

/// Every allocation starts on a multiple of this.
pub(crate) const ALIGNMENT: usize = 256;

enum Backing {
    Nothing,
    Pageable(Pageable),
    Pinned(PinnedPiece),
    Block(DriverBlock),
}

impl Backing {
    fn context(&self) -> Option<&Arc<Context>> {
        match self {
            Backing::Nothing | Backing::Pageable(_) => None,
            Backing::Pinned(piece) => Some(&piece.context),
            Backing::Block(block) => Some(&block.context),
        }
    }

    /// Memory of any kind but pageable. It is valid in the order of `stream` or, with none, on any.
    ///
    /// # Safety
    /// As for [`Allocation::on_stream`], if there is a stream.
    unsafe fn in_context(
        context: &Arc<Context>,
        memory: Memory,
        bytes: usize,
        stream: Option<cuda::Stream>,
    ) -> Result<Option<Backing>> {
        Ok(match (memory, &context.pool) {
            (Memory::Pinned, _) => {
                PinnedPiece::allocate(context, bytes, false)?.map(Backing::Pinned)
            }
            (Memory::Device(_), Some(pool)) => {
                // SAFETY: as the caller promises.
                unsafe { pool.allocate(context, bytes, stream) }?.map(Backing::Block)
            }
            _ => DriverBlock::allocate(context, memory, bytes)?.map(Backing::Block),
        })
    }
}

/// Its owner makes sure that no work still uses it when it drops. Dropping it does not block.
pub(crate) struct Allocation {
    backing: Backing,
    live: Counted,
}

impl Allocation {
    /// Memory that any stream may use. Pageable memory comes zeroed; the other kinds hold anything.
    pub fn new(memory: Memory, bytes: usize) -> Result<Allocation> {
        let gpu = match memory {
            Memory::Pageable => None,
            Memory::File => return Err(Error::NotForFiles { what: "a buffer" }),
            Memory::Pinned => Some(Gpu::any()?),
            Memory::Device(gpu) | Memory::Managed(gpu) => Some(Gpu::open(gpu)?),
        };
        if matches!(memory, Memory::Managed(_)) {
            janitor::catch_up();
        }
        Allocation::obtain(memory, bytes, Shortage::Release, || match &gpu {
            // SAFETY: no stream is given.
            Some(gpu) => unsafe { Backing::in_context(&gpu.context, memory, bytes, None) },
            None => Ok(Pageable::allocate(bytes).map(Backing::Pageable)),
        })
    }

    pub fn zeroed(memory: Memory, bytes: usize) -> Result<Allocation> {
        let allocation = Allocation::new(memory, bytes)?;
        let address = allocation.address();
        match allocation.backing.context() {
            // SAFETY: the bytes are host memory that nothing else knows of.
            Some(_) if memory == Memory::Pinned => unsafe {
                ptr::write_bytes(ptr::with_exposed_provenance_mut::<u8>(address), 0, bytes);
            },
            Some(context) => context.run_and_wait(|driver, stream| {
                // SAFETY: the stream is live, and nothing else knows of the memory.
                Ok(unsafe { driver.zero_async(address as u64, bytes, stream) }?)
            })?,
            None => {}
        }
        Ok(allocation)
    }

    /// Device memory that work ordered after this point of `stream` may use. This never waits for
    /// that stream, or for any other of the user's.
    ///
    /// # Safety
    /// `stream` is a live stream of `context` that is not capturing, and it has passed this point
    /// when the allocation drops.
    pub unsafe fn on_stream(
        context: &Arc<Context>,
        bytes: usize,
        stream: cuda::Stream,
    ) -> Result<Allocation> {
        let memory = Memory::Device(context.info.index);
        // SAFETY: as the caller promises.
        let attempt = || unsafe { Backing::in_context(context, memory, bytes, Some(stream)) };
        Allocation::obtain(memory, bytes, Shortage::ReleaseWithoutWaiting, attempt)
    }

    /// A temporary of the library's own, which any stream may use.
    pub fn scratch(memory: Memory, bytes: usize) -> Result<Allocation> {
        match memory {
            Memory::Device(gpu) => {
                Allocation::scratch_in(&Gpu::open(gpu)?.context, memory, bytes, Shortage::Release)
            }
            _ => tagged(Pool::SCRATCH_TAG, || Allocation::new(memory, bytes)),
        }
    }

    /// Scratch of any kind but pageable.
    pub fn scratch_in(
        context: &Arc<Context>,
        memory: Memory,
        bytes: usize,
        shortage: Shortage,
    ) -> Result<Allocation> {
        let allocator = scratch_allocator().filter(|_| matches!(memory, Memory::Device(_)));
        let Some(allocator) = allocator else {
            return Allocation::own_scratch_in(context, memory, bytes, shortage);
        };
        tagged(Pool::SCRATCH_TAG, || {
            Allocation::obtain(memory, bytes, shortage, || {
                Ok(DriverBlock::supplied_by(&allocator, context, bytes)?.map(Backing::Block))
            })
        })
    }

    /// The same, but never from a user's allocator.
    pub fn own_scratch_in(
        context: &Arc<Context>,
        memory: Memory,
        bytes: usize,
        shortage: Shortage,
    ) -> Result<Allocation> {
        let attempt = || match memory {
            Memory::Pinned => Ok(PinnedPiece::allocate(context, bytes, true)?.map(Backing::Pinned)),
            // SAFETY: no stream is given.
            _ => unsafe { Backing::in_context(context, memory, bytes, None) },
        };
        tagged(Pool::SCRATCH_TAG, || {
            Allocation::obtain(memory, bytes, shortage, attempt)
        })
    }

    fn obtain(
        memory: Memory,
        bytes: usize,
        shortage: Shortage,
        attempt: impl FnMut() -> Result<Option<Backing>>,
    ) -> Result<Allocation> {
        let backing = match bytes {
            0 => Backing::Nothing,
            _ => with_retries(memory, bytes, shortage, attempt)?,
        };
        Ok(Allocation {
            backing,
            live: Ledger::of(memory).count_live(bytes),
        })
    }

    pub fn address(&self) -> usize {
        match &self.backing {
            Backing::Nothing => ALIGNMENT,
            Backing::Pageable(pageable) => pageable.address,
            Backing::Pinned(piece) => piece.address,
            Backing::Block(block) => block.address,
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let Some(context) = self.backing.context() else {
            return;
        };
        // Nothing is cached after closing, and the last allocation takes the context with it.
        let may_block = context.is_closed()
            || matches!(&self.backing, Backing::Block(block) if block.waits_when_dropped());
        let backing = mem::replace(&mut self.backing, Backing::Nothing);
        if janitor::is_forked() {
            // The memory is the parent's, and its cache may have been inherited locked.
            mem::forget(backing);
        } else if may_block {
            janitor::discard(backing, self.live.bytes);
        }
    }
}
