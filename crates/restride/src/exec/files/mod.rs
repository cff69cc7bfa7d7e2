//! Runs a transfer that names a file.
//!
//! Its copies are cut into portions (`plan/files`), which threads claim in the order of the files. A
//! thread reads a portion into a slot of its own and copies it on from there, or the other way round.

mod carrier;
mod repacked;

use std::sync::OnceLock;

use parking_lot::Mutex;

use self::carrier::{Carrier, Slot};
use super::{Plan, blocking, download_list};
use crate::base::panics::catch_panic;
use crate::base::team::{Load, TEAM};
use crate::describe::Extent;
use crate::describe::selection::{Entries, Pattern};
use crate::describe::transfer::Pair;
use crate::device::memory::Allocation;
use crate::engine::Machine;
use crate::plan::files::{Portion, Tiling, Walk, merged, portion_bytes};
use crate::sync::Tenure;
use crate::{IndexList, Memory, Negative, Result, Side, Transfer};

/// No work is left under way when this returns, even with an error.
///
/// # Safety
/// The transfer is [detached](Transfer::detached). Its memory is valid, and nothing else writes it or
/// reads the destinations.
pub(super) unsafe fn run(transfer: &Transfer<'static>) -> Result<()> {
    if !transfer.detours {
        // SAFETY: as the caller promises.
        return unsafe { run_apart(transfer.pairs.to_vec()) };
    }
    let mut temporaries = Vec::new();
    let detour = transfer.by_detour(|memory, bytes| {
        let temporary = Allocation::scratch(memory, bytes)?;
        let extent = extent_at(memory, temporary.address(), bytes);
        temporaries.push(temporary);
        Ok(extent)
    })?;
    let (reads, writes) = (detour.pairs.iter().cloned()).partition(|pair| pair.terms.group == 0);
    // SAFETY: as the caller promises, and the temporaries outlive both halves.
    unsafe { run_apart(reads).and_then(|()| run_apart(writes)) }
}

fn extent_at(memory: Memory, address: usize, len: usize) -> Extent {
    Extent {
        address,
        len,
        memory: Some(memory),
        tenure: Tenure::Promised,
    }
}

/// # Safety
/// As for [`run`], and no copy writes what another reads.
unsafe fn run_apart(mut pairs: Vec<Pair<'static>>) -> Result<()> {
    let machine = Machine::here()?;
    pairs.retain(|pair| pair.views[0].selection.bytes() > 0);
    let (pairs, in_memory): (Vec<_>, Vec<_>) = pairs.into_iter().partition(Pair::has_file);
    let slot_bytes = portion_bytes(&pairs, &machine);
    let (mut tilings, mut unlike) = (Vec::new(), Vec::new());
    for mut pair in pairs {
        if let Some(file) = pair.views[0].extent.file()? {
            drop(file.hold_unfinished()?);
        }
        settle_lists(&mut pair)?;
        match walks_of(&pair) {
            Some(walks) => tilings.push(Tiling::new(pair, walks, slot_bytes)),
            None => unlike.push(pair),
        }
    }
    if !in_memory.is_empty() {
        let transfer = Transfer::of_apart(in_memory);
        blocking(&Plan::recent(&transfer)?, &transfer)?;
    }
    // SAFETY: as the caller promises.
    unsafe {
        run_tilings(tilings, machine, slot_bytes)?;
        (unlike.iter()).try_for_each(|pair| repacked::run(pair, machine, slot_bytes))
    }
}

/// Both sides, if they are arrays whose positions pair up.
fn walks_of(pair: &Pair<'_>) -> Option<[Walk; 2]> {
    let arrays = pair.arrays_of_scalars()?;
    Some(Side::BOTH.map(|side| Walk::of(arrays[side as usize], pair.terms.unit(side))))
}

/// Brings the lists to the host and checks them. Afterwards an entry is a row, or is skipped.
fn settle_lists(pair: &mut Pair<'static>) -> Result<()> {
    let may_repeat = pair.terms.operation.reduction().is_some();
    let has_rows = pair.arrays_of_scalars().is_some();
    for (side, view) in Side::BOTH.into_iter().zip(&mut pair.views) {
        let Pattern::Array(array) = &mut view.selection.pattern else {
            continue;
        };
        let Some((axis, indices)) = &mut array.list else {
            continue;
        };
        let bound = array.layout.shape()[*axis];
        let mut list = match &indices.entries {
            Entries::Host(list) => list.clone(),
            Entries::Device(list) => download_list(list)?,
        };
        if indices.negative == Negative::Wrap {
            list = list.wrapped(bound)?;
        } else if std::mem::take(&mut indices.is_mask) {
            let own = list.iter().zip(0..);
            let own = own.map(|(entry, at)| if entry < 0 { entry } else { at });
            list = IndexList::new(&Vec::from_iter(own));
        }
        // A packed stream has no place for a row that is not read.
        let negative = match has_rows || side == Side::Destination {
            true => indices.negative,
            false => Negative::Error,
        };
        list.check_range(side, bound, negative)?;
        if side == Side::Destination {
            match may_repeat {
                true => pair.terms.repeats = list.repeated()?.is_some(),
                false => list.refuse_repeats()?,
            }
        }
        indices.entries = Entries::Host(list);
    }
    Ok(())
}

/// # Safety
/// As for [`run_apart`].
unsafe fn run_tilings(mut tilings: Vec<Tiling>, machine: Machine, slot_bytes: usize) -> Result<()> {
    tilings.sort_by_key(Tiling::start);
    let cost = (tilings.iter().map(Tiling::cost)).fold(0, usize::saturating_add);
    // Two portions of a copy whose list repeats a row must not add to it at once.
    let threads = match tilings.iter().any(|tiling| tiling.pair().terms.repeats) {
        true => 1,
        false => (cost / slot_bytes).clamp(1, machine.threads),
    };
    let mut ends = tilings.iter().flat_map(|tiling| tiling.pair().terms.ends);
    let slots = match ends.find_map(|end| end.memory.gpu()) {
        Some(gpu) if threads > 1 => Slot::pinned_together(2 * threads, slot_bytes, gpu)?,
        _ => Vec::new(),
    };
    // A file takes one write at a time, so threads go round the files that are written.
    let written = |tiling: &Tiling| {
        let file = tiling.pair().views[0].extent.file();
        file.ok().flatten().map(|file| file.address)
    };
    let queues = tilings.chunk_by(|a, b| written(a) == written(b));
    let queues = queues.map(|it| merged(it.iter().flat_map(Tiling::portions), slot_bytes));
    let mut queues = std::collections::VecDeque::from_iter(queues);
    let portions = std::iter::from_fn(move || {
        while let Some(mut queue) = queues.pop_front() {
            if let Some(portion) = queue.next() {
                queues.push_back(queue);
                return Some(portion);
            }
        }
        None
    });
    // SAFETY: as the caller promises.
    unsafe { carry(portions, threads, machine, slot_bytes, slots) }
}

/// Moves all `portions` on up to so many threads. The first failure stops the others. Threads
/// allocate the slots that `slots` lacks.
///
/// # Safety
/// As for [`run_apart`].
unsafe fn carry(
    portions: impl Iterator<Item = Result<Portion>> + Send,
    threads: usize,
    mut machine: Machine,
    slot_bytes: usize,
    slots: Vec<Slot>,
) -> Result<()> {
    machine.threads = (machine.threads / threads).max(1);
    let (portions, slots, failure) = (Mutex::new(portions), Mutex::new(slots), OnceLock::new());
    let next = || portions.lock().next().filter(|_| failure.get().is_none());
    let work = || {
        let own = [(); 2].map(|()| slots.lock().pop().unwrap_or_default());
        let mut carrier = Carrier::new(machine, slot_bytes, own);
        while let Some(portion) = next() {
            // SAFETY: as the caller promises, and portions share no byte that is written.
            unsafe { carrier.carry(portion?) }?;
        }
        carrier.finish()
    };
    TEAM.run(threads, Load::Waiting, &|_| {
        if let Err(error) = catch_panic(work) {
            let _ = failure.set(error);
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}
