//! Bounded staging memory, leased in pieces.
//!
//! Memory comes in slabs, which are allocated when first needed. A slab has 64 units, and a lease
//! is a power of two of them.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Context;
use crate::memory::Allocation;
use crate::{Memory, Result};

const UNITS: usize = u64::BITS as usize;

pub(crate) struct Arena {
    context: Arc<Context>,
    memory: Memory,
    unit_bytes: usize,
    most_slabs: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    slabs: Vec<Slab>,
    /// Slabs that threads are allocating, outside the lock.
    growing: usize,
}

struct Slab {
    allocation: Allocation,
    /// A bit for each unit.
    leased: u64,
}

/// Its holder makes sure that no work still uses it when it drops.
pub(crate) struct Lease {
    pub address: usize,
    slab_address: usize,
    units: u64,
    arena: Arc<Arena>,
}

impl Arena {
    pub(super) fn new(
        context: Arc<Context>,
        memory: Memory,
        slab_bytes: usize,
        most_slabs: usize,
    ) -> Arena {
        Arena {
            context,
            memory,
            unit_bytes: slab_bytes / UNITS,
            most_slabs,
            state: Mutex::default(),
            changed: Condvar::new(),
        }
    }

    /// Up to `wanted` leases of `bytes`, which must fit a slab. If there is room for none, this
    /// waits for one.
    pub fn lease_some(self: &Arc<Self>, bytes: usize, wanted: usize) -> Result<Vec<Lease>> {
        let mut leases = Vec::with_capacity(wanted);
        while leases.len() < wanted {
            match self.take(bytes, leases.is_empty()) {
                Ok(Some(lease)) => leases.push(lease),
                Err(error) if leases.is_empty() => return Err(error),
                _ => break,
            }
        }
        Ok(leases)
    }

    /// One lease, waiting for it if need be.
    pub fn lease(self: &Arc<Self>, bytes: usize) -> Result<Lease> {
        loop {
            if let Some(lease) = self.take(bytes, true)? {
                return Ok(lease);
            }
        }
    }

    fn take(self: &Arc<Self>, bytes: usize, may_wait: bool) -> Result<Option<Lease>> {
        let count = bytes.div_ceil(self.unit_bytes).next_power_of_two();
        let run = u64::MAX >> (UNITS - count);
        let mut state = self.state.lock();
        loop {
            for slab in &mut state.slabs {
                if let Some(first) = (0..UNITS)
                    .step_by(count)
                    .find(|first| slab.leased & run << first == 0)
                {
                    slab.leased |= run << first;
                    let slab_address = slab.allocation.address();
                    let address = slab_address + first * self.unit_bytes;
                    return Ok(Some(Lease {
                        address,
                        slab_address,
                        units: run << first,
                        arena: self.clone(),
                    }));
                }
            }
            if state.slabs.len() + state.growing < self.most_slabs {
                self.grow(&mut state)?;
            } else if may_wait {
                self.changed.wait(&mut state);
            } else {
                return Ok(None);
            }
        }
    }

    fn grow(&self, state: &mut MutexGuard<'_, State>) -> Result<()> {
        state.growing += 1;
        let allocation = MutexGuard::unlocked(state, || {
            Allocation::in_context(&self.context, self.memory, self.unit_bytes * UNITS)
        });
        state.growing -= 1;
        self.changed.notify_all();
        state.slabs.push(Slab {
            allocation: allocation?,
            leased: 0,
        });
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = self.arena.state.lock();
        if let Some(slab) = state
            .slabs
            .iter_mut()
            .find(|slab| slab.allocation.address() == self.slab_address)
        {
            slab.leased &= !self.units;
        }
        self.arena.changed.notify_all();
    }
}
