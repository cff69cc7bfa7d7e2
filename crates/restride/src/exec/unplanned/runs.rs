//! Makes one transfer of many [small copies](SmallCopies) that reach a GPU.
//!
//! Each must be one run of bytes. All the destinations then become a single datatype, and so do all
//! the sources, which takes a few words for each copy where a batch takes kilobytes.

use std::ops::Range;

use super::small_copies::{SmallCopies, is_pageable};
use crate::describe::Extent;
use crate::describe::transfer::Pair;
use crate::describe::view::Checked;
use crate::{Layout, Memory, Scalar, Selection, Side, Transfer};

impl SmallCopies {
    /// The transfer that makes these copies, which have a side on a GPU. None declines them.
    ///
    /// # Safety
    /// As for [`SmallCopies::run`], until the transfer has run. Each array is on the GPU that it was
    /// said to be on.
    pub unsafe fn transfer(&self) -> Option<Transfer<'static>> {
        let [dst, src] = Side::BOTH.map(|side| {
            let runs = self.spans().map(move |spans| &spans[side as usize]);
            view_of(runs, self.gpus[side as usize])
        });
        Pair::known_apart([dst?, src?]).ok().map(Transfer::of)
    }
}

fn view_of<'a>(
    runs: impl ExactSizeIterator<Item = &'a Range<usize>> + Clone,
    gpu: Option<u32>,
) -> Option<Checked<'static>> {
    restride_layout::check_room(runs.len(), 2 * size_of::<usize>()).ok()?;
    let lowest = runs.clone().map(|run| run.start).min()?;
    let end = runs.clone().map(|run| run.end).max()?;
    let block = |run: &Range<usize>| (run.len(), (run.start - lowest) as isize);
    let (lens, offsets): (Vec<_>, Vec<_>) = runs.clone().map(block).unzip();
    let layout = Layout::hindexed(&lens, &offsets, &Layout::scalar(Scalar::Byte)).ok()?;
    let selection = Selection::typed(layout, 1, 0).ok()?;
    let memory = gpu.map_or(Memory::Pageable, Memory::Device);
    if gpu.is_none() {
        // Asking about each run would take too long. The CPU reaches any others that are pinned.
        is_pageable(runs.clone().next()?).then_some(())?;
    } else {
        // This declines managed memory, and that of a context in which our kernels do not run.
        (Extent::classified(lowest, 1).ok()?.memory == Some(memory)).then_some(())?;
    }
    let extent = Extent::stated(memory, lowest, end - lowest);
    Some(Checked { extent, selection })
}
