//! Counts the heap allocations of a cached plan. The driver's own are not seen.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use anyhow::Result;
use restride::{Device, Stream, Transfer};

use super::Figure;
use super::small_copy::SmallCopy;

const CALLS: usize = 64;

thread_local! {
    /// For each thread, since the library's own threads wake by the clock and not by the call.
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn note_allocation() {
    ALLOCATIONS.set(ALLOCATIONS.get() + 1);
}

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        note_allocation();
        // SAFETY: as the caller promises.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        note_allocation();
        // SAFETY: as the caller promises.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        note_allocation();
        // SAFETY: as the caller promises.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as the caller promises.
        unsafe { System.dealloc(block, layout) }
    }
}

pub fn measure(device: &Device) -> Result<Vec<Figure>> {
    let stream = Stream::new(device)?;
    let mut figures = Vec::new();
    for mut copy in SmallCopy::dense_and_strided(device)? {
        let (name, plan) = (copy.name, copy.plan.clone());
        // SAFETY: all go to one stream, which `per_call` waits for.
        let mut transfers = unsafe { copy.raw_transfers(2 * CALLS) }?;
        let enqueue = per_call(&stream, || {
            let transfer = transfers.pop().expect("there is one for each call");
            Ok(stream.enqueue(&plan, transfer)?)
        })?;
        let run = per_call(&stream, || {
            let (to, from) = copy.buffer_views()?;
            Ok(plan.run(Transfer::new(to, from)?)?)
        })?;
        let with_event = per_call(&stream, || {
            let (to, from) = copy.buffer_views()?;
            Ok(stream.copy(to, from).map(drop)?)
        })?;
        let figure =
            |call, count| Figure::new(format!("{name}: allocations, {call}"), count, "per call");
        figures.extend([
            // A host stream has no driver to queue the job, so it keeps it on the heap.
            figure("enqueue", enqueue).target(device.index().map(|_| 0.0)),
            figure("Plan::run", run)
                .target(0.0)
                .note("with making the Transfer"),
            figure("copy with an Event", with_event),
        ]);
    }
    Ok(figures)
}

/// Makes `CALLS` calls to warm up, and as many to count.
fn per_call(stream: &Stream, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut count = || -> Result<usize> {
        let before = ALLOCATIONS.get();
        let outcome = (0..CALLS).try_for_each(|_| call());
        let allocations = ALLOCATIONS.get() - before;
        stream.synchronize()?;
        outcome.map(|()| allocations)
    };
    count()?;
    Ok(count()? as f64 / CALLS as f64)
}
