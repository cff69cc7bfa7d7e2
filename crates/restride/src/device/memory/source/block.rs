//! One piece of memory that the driver, or a user's allocator, has handed over or pinned.

use std::iter::once;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use memmap2::{Advice, MmapOptions, MmapRaw};

use super::{ScratchAllocator, unless_out_of_memory};
use crate::base::ledger::{Counted, Ledger};
use crate::base::panics::contain_panic;
use crate::base::team::{HUGE_PAGE, Untouched, ask_for_huge_pages};
use crate::device::Context;
use crate::{Error, Memory, Result};

/// The driver's codes for an invalid value, a failed system call, addresses that the program has
/// freed but left registered, and what is not permitted or supported.
const REFUSALS: [i32; 5] = [1, 304, 712, 800, 801];

/// Where a block came from, and so how it goes back.
pub(super) enum Origin {
    /// A plain allocation of device or managed memory.
    Plain,
    /// A plain allocation of pinned memory.
    PlainPinned,
    /// The stream-ordered pool of its context.
    Pool,
    /// A user's allocator.
    Supplied(Arc<dyn ScratchAllocator>),
    /// The user's own host memory, pinned where it is.
    Registration,
    /// A mapping of the block's own, pinned where it is. A forked child does not have it.
    Mapping(#[allow(dead_code, reason = "it is only kept")] MmapRaw),
}

/// It counts towards its pool's cap. Its owner sees all work on it end before it drops.
pub(crate) struct DriverBlock {
    pub address: usize,
    pub context: Arc<Context>,
    origin: Origin,
    reservation: Counted,
}

impl DriverBlock {
    /// Reserves `bytes` under the cap of `memory`, then gets their address from `obtain`, with the
    /// context current.
    pub(super) fn obtain(
        context: &Arc<Context>,
        memory: Memory,
        bytes: usize,
        origin: Origin,
        obtain: impl FnOnce() -> Result<Option<u64>>,
    ) -> Result<Option<DriverBlock>> {
        let Some(reservation) = Ledger::of(memory).reserve(bytes) else {
            return Ok(None);
        };
        let _current = context.enter()?;
        Ok(obtain()?.map(|address| DriverBlock {
            address: address as usize,
            context: context.clone(),
            origin,
            reservation,
        }))
    }

    /// A plain allocation of any kind but pageable.
    pub fn allocate(context: &Arc<Context>, memory: Memory, bytes: usize) -> Result<Option<Self>> {
        let origin = memory.gpu().map_or(Origin::PlainPinned, |_| Origin::Plain);
        DriverBlock::obtain(context, memory, bytes, origin, || {
            unless_out_of_memory(match memory {
                Memory::Device(_) => context.driver.alloc(bytes),
                Memory::Managed(_) => context.driver.alloc_managed(bytes),
                Memory::Pageable | Memory::Pinned => context.driver.alloc_pinned(bytes),
                Memory::File => unreachable!("`Allocation::new` refuses it"),
            })
        })
    }

    /// Pins the `bytes` of pageable memory at `address`.
    ///
    /// # Safety
    /// They stay allocated until the block drops.
    pub unsafe fn pin(context: &Arc<Context>, address: u64, bytes: usize) -> Result<Option<Self>> {
        DriverBlock::obtain(context, Memory::Pinned, bytes, Origin::Registration, || {
            // SAFETY: as the caller promises.
            let pinned = unsafe { context.driver.register_host(address, bytes) };
            unless_out_of_memory(pinned.map(|()| address))
        })
    }

    /// Pinned memory that no forked child will use.
    ///
    /// The driver's own comes in small pages, which one thread clears and pins one by one. Huge pages
    /// that all threads have cleared are pinned six times sooner.
    pub fn pinned_scratch(context: &Arc<Context>, bytes: usize) -> Result<Option<Self>> {
        let plain = || DriverBlock::allocate(context, Memory::Pinned, bytes);
        if bytes < HUGE_PAGE || !context.sees_host_addresses {
            return plain();
        }
        // A fork would otherwise copy all of it, or on old kernels part the GPU's pages from ours.
        let mapped = MmapOptions::new()
            .len(bytes.saturating_add(HUGE_PAGE))
            .map_anon();
        let mapping = mapped.ok().map(MmapRaw::from);
        let Some(mapping) = mapping.filter(|it| it.advise(Advice::DontFork).is_ok()) else {
            return plain();
        };
        let start = (mapping.as_mut_ptr().expose_provenance()).next_multiple_of(HUGE_PAGE);
        // SAFETY: those bytes lie in the mapping, which only the block has.
        let pin = || unsafe {
            ask_for_huge_pages(start..start + bytes);
            Untouched::among(once(start..start + bytes)).prepare();
            let pinned = context.driver.register_host(start as u64, bytes);
            unless_out_of_memory(pinned.map(|()| start as u64))
        };
        match DriverBlock::obtain(
            context,
            Memory::Pinned,
            bytes,
            Origin::Mapping(mapping),
            pin,
        ) {
            // Some systems and sandboxes let the driver pin only its own memory.
            Err(Error::Cuda(error)) if error.code().is_some_and(|it| REFUSALS.contains(&it)) => {
                plain()
            }
            Ok(None) => plain(),
            outcome => outcome,
        }
    }

    /// Whether a forked child can still read it.
    pub fn is_inherited(&self) -> bool {
        !matches!(self.origin, Origin::Mapping(_))
    }

    pub fn bytes(&self) -> usize {
        self.reservation.bytes
    }

    /// Whether dropping it may wait for all work on the GPU.
    pub fn waits_when_dropped(&self) -> bool {
        !matches!(self.origin, Origin::Pool | Origin::Supplied(_))
    }
}

impl Drop for DriverBlock {
    fn drop(&mut self) {
        let (context, address, bytes) = (&self.context, self.address as u64, self.bytes());
        // SAFETY: this value owns the memory, which goes back to where it came from, and its owner
        // has seen all work on it end.
        unsafe {
            match &self.origin {
                Origin::Plain => context.release(|driver| driver.free(address)),
                Origin::PlainPinned => context.release(|driver| driver.free_pinned(address)),
                Origin::Registration | Origin::Mapping(_) => {
                    context.release(|driver| driver.unregister_host(address))
                }
                Origin::Pool => {
                    (context.pool.iter()).for_each(|it| it.free(context, address, bytes))
                }
                Origin::Supplied(allocator) => {
                    let _current = context.enter();
                    let start =
                        NonNull::new_unchecked(ptr::with_exposed_provenance_mut(self.address));
                    contain_panic(|| allocator.free(context.info.index, start, bytes));
                }
            }
        }
    }
}
