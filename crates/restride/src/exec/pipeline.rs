//! The blocking pipeline between host memory and a GPU.
//!
//! Chunks go round a ring of pinned slots. The CPU's leg of each is cut into parts, which threads
//! claim in order, and whoever ends a chunk's last part hands its slot to the GPU. So no thread
//! waits for the others at the end of a chunk. A part only ever waits for earlier ones, which
//! running threads have claimed, so any number of threads gets through.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::base::panics::catch_panic;
use crate::base::team::{Load, Part, TEAM, Untouched, spin_briefly};
use crate::device::{Gpu, RawStream, SpareEvent};
use crate::exec::relay::Relay;
use crate::sync::GpuEvent;
use crate::{Error, Result};

/// How long a thread sleeps at a time when spinning did not help: the GPU is busy with other work.
const NAP: Duration = Duration::from_micros(20);
/// A third of an upload's threads leave it once each has waited longer than a nap for this many slots.
/// The others then keep the link full, and the GPU reads the host's memory faster beside fewer writers.
const WAITS_BEFORE_LEAVING: usize = 2;

/// A download's threads first give `untouched` its pages, while the first chunks cross the link. No
/// work is left under way when this returns, even with an error.
///
/// # Safety
/// One leg of the route is the CPU's. The binding holds what it was planned for, and nothing else
/// writes those bytes, reads the destination's or uses the staging.
pub(super) unsafe fn run(gpu: &Arc<Gpu>, relay: Relay<'_>, untouched: &Untouched) -> Result<()> {
    let Relay {
        staged, staging, ..
    } = relay;
    // Transfers with no kernels between them get a single stream. Given two, the GPU would empty
    // one before it turned to the other, and so deliver chunks out of order.
    let streams =
        (0..staging.scratches.len().max(1)).map(|_| RawStream::spare(gpu.clone()).map(Mutex::new));
    let pipeline = Pipeline {
        relay,
        untouched,
        is_upload: staged.gpus()[0].is_none(),
        chunks: staged.chunks.count(),
        streams: streams.collect::<Result<_>>()?,
        slots: (0..staging.slots.len())
            .map(|_| SlotProgress::default())
            .collect(),
        claimed: AtomicUsize::new(0),
        failure: OnceLock::new(),
    };
    let threads = staged.threads.max(untouched.threads());
    TEAM.run(threads, Load::Waiting, &|member| {
        // Even a panic must not leave the other threads waiting, or give back the slots while a
        // transfer still uses them.
        // SAFETY: as the caller promises, and the streams are waited for below.
        if let Err(error) = catch_panic(|| unsafe { pipeline.work(member) }) {
            let _ = pipeline.failure.set(error);
        }
    });
    let outcome = pipeline.failure.into_inner().map_or(Ok(()), Err);
    let ends = pipeline.streams.iter().map(|it| it.lock().synchronize());
    ends.fold(outcome, Result::and)
}

struct Pipeline<'a> {
    relay: Relay<'a>,
    untouched: &'a Untouched,
    is_upload: bool,
    chunks: usize,
    /// Chunks take these in turn. Each has its own scratch, which the lock keeps to one leg at a time.
    streams: SmallVec<[Mutex<RawStream>; 2]>,
    slots: Vec<SlotProgress>,
    /// Parts that threads have claimed, of all chunks.
    claimed: AtomicUsize,
    /// The first of any thread, which stops the others.
    failure: OnceLock<Error>,
}

/// How far one pinned slot has got. It holds a chunk's number plus one, so that 0 means none yet, and
/// its counts only rise.
#[derive(Default)]
#[repr(align(64))]
struct SlotProgress {
    /// The chunk that may use the slot once `event` has happened.
    announced: AtomicUsize,
    event: Mutex<Option<SpareEvent>>,
    /// The chunk that the CPU may work on.
    ready: AtomicUsize,
    /// Parts that have ended, of all its chunks.
    parts_ended: AtomicUsize,
}

impl Pipeline<'_> {
    fn slot(&self, chunk: usize) -> &SlotProgress {
        &self.slots[chunk % self.slots.len()]
    }

    /// Takes parts until none is left, or another thread has failed.
    ///
    /// # Safety
    /// As for [`run`]. Callers are distinct members, one of them 0, and the streams end before the memory does.
    unsafe fn work(&self, member: usize) -> Result<()> {
        let (parts, ring) = (self.relay.staged.parts, self.slots.len());
        if member == 0 && !self.is_upload {
            // SAFETY: as the caller promises, and no slot has been used.
            (0..ring.min(self.chunks)).try_for_each(|chunk| unsafe { self.hand_over(chunk) })?;
        }
        self.untouched.prepare_together();
        let threads = self.relay.staged.threads;
        let (may_leave, mut waits) = (self.is_upload && member >= threads - threads / 3, 0);
        while member < threads && waits < WAITS_BEFORE_LEAVING {
            let claim = self.claimed.fetch_add(1, Relaxed);
            let (chunk, number) = (claim / parts, claim % parts);
            let asked = may_leave.then(Instant::now);
            if chunk >= self.chunks || !self.await_slot(chunk)? {
                break;
            }
            waits += usize::from(asked.is_some_and(|asked| asked.elapsed() > NAP));
            for (step, binding) in self.relay.leg(chunk, usize::from(!self.is_upload)) {
                // SAFETY: as the caller promises. The slot is this chunk's, and a part has one claim.
                unsafe { binding.run_part_on_cpu(step, Some(Part { number, parts })) };
            }
            let ended = self.slot(chunk).parts_ended.fetch_add(1, AcqRel) + 1;
            let gpus_chunk = if self.is_upload { chunk } else { chunk + ring };
            if ended.is_multiple_of(parts) && gpus_chunk < self.chunks {
                // SAFETY: as the caller promises, and the CPU has finished with the slot.
                unsafe { self.hand_over(gpus_chunk) }?;
            }
        }
        Ok(())
    }

    /// Enqueues the GPU's leg of `chunk`, and announces the CPU's next use of its slot.
    ///
    /// # Safety
    /// As for [`Pipeline::work`]. Nothing else uses the slot.
    unsafe fn hand_over(&self, chunk: usize) -> Result<()> {
        let stream = self.streams[chunk % self.streams.len()].lock();
        let _current = stream.enter()?;
        for (step, binding) in self.relay.leg(chunk, usize::from(self.is_upload)) {
            // SAFETY: as the caller promises, and the stream's order keeps its scratch's users apart.
            unsafe { stream.gpu.enqueue(step, &binding, stream.raw) }?;
        }
        let next = chunk + if self.is_upload { self.slots.len() } else { 0 };
        if next < self.chunks {
            let slot = self.slot(chunk);
            *slot.event.lock() = Some(stream.record()?);
            slot.announced.store(next + 1, Release);
        }
        Ok(())
    }

    /// Waits until the CPU may use the slot of `chunk`. False if the pipeline has stopped.
    fn await_slot(&self, chunk: usize) -> Result<bool> {
        let slot = self.slot(chunk);
        let is_fresh = self.is_upload && chunk < self.slots.len();
        let is_ready = || is_fresh || slot.ready.load(Acquire) > chunk;
        // One thread asks the driver, whose locks the others would only fight over.
        let may_ask = || slot.announced.load(Acquire) > chunk && !slot.event.is_locked();
        let has_news = || is_ready() || may_ask() || self.failure.get().is_some();
        loop {
            spin_briefly(has_news);
            while !has_news() {
                std::thread::sleep(NAP);
            }
            if self.failure.get().is_some() {
                return Ok(false);
            }
            if is_ready() {
                return Ok(true);
            }
            // The event is this chunk's: no later one is announced before this part has ended.
            if let Some(event) = slot.event.try_lock().filter(|_| !is_ready()) {
                event
                    .iter()
                    .try_for_each(|event| event.has_happened(true).map(drop))?;
                slot.ready.store(chunk + 1, Release);
            }
        }
    }
}
