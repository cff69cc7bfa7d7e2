//! Pinned memory, cached by size because pinning is slow and unpinning waits for the whole GPU.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::DriverBlock;
use super::pinned_slab::Slabs;
use crate::base::ledger::Ledger;
use crate::device::Context;
use crate::device::memory::ALIGNMENT;
use crate::device::memory::janitor::{self, KEPT_BYTES, PERIOD};
use crate::{Memory, Result};

/// Buffers up to this size share blocks.
const LARGEST_SHARED: usize = 128 << 10;
const LARGEST_ROUNDING: usize = 2 << 20;
/// Idle memory beyond both this and the most that was ever live is given back at once.
const IDLE_LIMIT: usize = 1 << 30;

/// The size of the piece that holds `bytes`, and of a block of such pieces.
fn size_class(bytes: usize) -> Option<(usize, usize)> {
    let power = bytes.max(ALIGNMENT).checked_next_power_of_two()?;
    if power <= LARGEST_SHARED {
        return Some((power, (16 * power).clamp(64 << 10, 1 << 20)));
    }
    let piece = bytes.checked_next_multiple_of((power / 8).min(LARGEST_ROUNDING))?;
    Some((piece, piece))
}

/// Its blocks keep its context alive until that is closed.
#[derive(Default)]
pub(crate) struct PinnedCache(Mutex<PinnedBlocks>);

#[derive(Default)]
struct PinnedBlocks {
    in_use: Slabs,
    /// By size and address, with the time of their last use.
    idle: BTreeMap<(usize, usize), (DriverBlock, Instant)>,
    idle_bytes: usize,
}

impl PinnedBlocks {
    fn take_idle(&mut self, key: (usize, usize)) -> Option<DriverBlock> {
        let (block, _) = self.idle.remove(&key)?;
        self.idle_bytes -= block.bytes();
        Some(block)
    }

    /// The smallest idle block of `least` to `most` bytes.
    fn reuse(&mut self, least: usize, most: usize, is_scratch: bool) -> Option<DriverBlock> {
        let mut blocks = self.idle.range((least, 0)..=(most, usize::MAX));
        let (&key, _) = blocks.find(|(_, (block, _))| is_scratch || block.is_inherited())?;
        self.take_idle(key)
    }

    fn is_over_limit(&self) -> bool {
        self.idle_bytes > IDLE_LIMIT.max(Ledger::of(Memory::Pinned).live.peak())
    }
}

impl PinnedCache {
    /// Unpins every idle block, and says whether there was any.
    pub fn release_cached(&self) -> bool {
        let mut state = self.0.lock();
        let idle = std::mem::take(&mut state.idle);
        state.idle_bytes = 0;
        drop(state);
        !idle.is_empty()
    }

    /// Unpins the blocks that have been idle longest, while they are stale or too many.
    pub(in crate::device::memory) fn release_surplus(&self) {
        let mut state = self.0.lock();
        let mut by_age: Vec<_> =
            (state.idle.iter().map(|(&key, &(_, since))| (since, key))).collect();
        by_age.sort_unstable();
        let mut surplus = Vec::new();
        for (since, key) in by_age {
            let is_stale = state.idle_bytes > KEPT_BYTES && since.elapsed() >= PERIOD;
            if is_stale || state.is_over_limit() {
                surplus.extend(state.take_idle(key));
            }
        }
        // Unpinning waits, so it comes after unlocking.
        drop(state);
    }
}

/// Memory from the cache of its context.
pub(in crate::device::memory) struct PinnedPiece {
    pub address: usize,
    pub context: Arc<Context>,
}

impl PinnedPiece {
    /// Scratch is the library's own, which a forked child never reads.
    pub fn allocate(
        context: &Arc<Context>,
        bytes: usize,
        is_scratch: bool,
    ) -> Result<Option<PinnedPiece>> {
        let piece = |address| {
            let context = context.clone();
            PinnedPiece { address, context }
        };
        let Some((piece_bytes, block_bytes)) = size_class(bytes) else {
            return Ok(None);
        };
        let mut state = context.pinned.0.lock();
        if let Some(address) = state.in_use.take(piece_bytes) {
            return Ok(Some(piece(address)));
        }
        let is_shared = piece_bytes < block_bytes;
        if is_shared && let Some(block) = state.reuse(block_bytes, block_bytes, is_scratch) {
            return Ok(Some(piece(state.in_use.add(block, piece_bytes))));
        }
        if let Some(block) = state.reuse(bytes, piece_bytes + piece_bytes / 8, is_scratch) {
            let whole = block.bytes();
            return Ok(Some(piece(state.in_use.add(block, whole))));
        }
        drop(state);
        // Rounding up must not be what breaks the cap.
        let (piece_bytes, block_bytes) = if block_bytes <= Ledger::of(Memory::Pinned).room() {
            (piece_bytes, block_bytes)
        } else {
            (bytes, bytes)
        };
        let block = match is_scratch {
            true => DriverBlock::pinned_scratch(context, block_bytes)?,
            false => DriverBlock::allocate(context, Memory::Pinned, block_bytes)?,
        };
        Ok(block.map(|block| piece(context.pinned.0.lock().in_use.add(block, piece_bytes))))
    }
}

impl Drop for PinnedPiece {
    fn drop(&mut self) {
        let mut state = self.context.pinned.0.lock();
        let Some(block) = state.in_use.give_back(self.address) else {
            return;
        };
        // Read under the lock, so that no block joins a cache that closing has already emptied.
        if self.context.is_closed() {
            drop(state);
            return;
        }
        state.idle_bytes += block.bytes();
        let key = (block.bytes(), block.address);
        state.idle.insert(key, (block, Instant::now()));
        if state.is_over_limit() {
            janitor::wake();
        } else if state.idle_bytes > KEPT_BYTES {
            janitor::start();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_classes_are_aligned_and_waste_little() {
        let sizes = (0..40).flat_map(|shift| [1 << shift, (1 << shift) + 1, 259 << shift]);
        for bytes in sizes {
            let (piece, block) = size_class(bytes).unwrap();
            assert!(bytes <= piece && piece <= (2 * bytes).max(ALIGNMENT));
            assert!(block - bytes < LARGEST_ROUNDING);
            assert_eq!((piece % ALIGNMENT, block % piece), (0, 0));
        }
        assert_eq!(size_class(usize::MAX), None);
    }
}
