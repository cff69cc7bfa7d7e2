//! The blocking pipeline between host memory and a GPU.
//!
//! Chunks go round a ring of pinned slots. The CPU's leg of each is cut into parts, which threads
//! claim in order, so no thread waits for the others at the end of a chunk.
//!
//! The calling thread is the *leader*, and the others *helpers*. Only the leader calls the driver: a
//! call takes a few microseconds on a core that has the driver's data in its cache, and over 20 on
//! any other. It never waits with a part in hand, and takes parts itself unless enough helpers do, so
//! any number of threads gets through.

use std::collections::VecDeque;
use std::hint::spin_loop;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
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
/// How long the leader spins with nothing to do before it naps.
const LEADERS_PATIENCE: Duration = Duration::from_micros(500);
/// A third of an upload's threads leave it once each has waited longer than a nap for this many slots.
/// The others then keep the link full, and the GPU reads the host's memory faster beside fewer writers.
const WAITS_BEFORE_LEAVING: usize = 2;
/// Beside this many helpers, the leader does more for an upload by standing by to send each chunk.
/// Once some have left, the link has a backlog, and the leader may as well take parts again.
const ENOUGH_HELPERS: usize = 8;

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
    let streams = (0..staging.scratches.len().max(1)).map(|_| RawStream::spare(gpu.clone()));
    let sending = Mutex::new(Sending {
        streams: streams.collect::<Result<_>>()?,
        sent: 0,
        events: VecDeque::new(),
    });
    let (is_upload, ring) = (staged.gpus()[0].is_none(), staging.slots.len());
    let pipeline = Pipeline {
        relay,
        untouched,
        is_upload,
        chunks: staged.chunks.count(),
        open: Counter(AtomicUsize::new(if is_upload { ring } else { 0 })),
        claimed: Counter::default(),
        ended: (0..ring).map(|_| Counter::default()).collect(),
        helpers: Counter::default(),
        failure: OnceLock::new(),
    };
    let threads = staged.threads.max(untouched.threads());
    TEAM.run(threads, Load::Waiting, &|member| {
        // Even a panic must not leave the other threads waiting, or give back the slots while a
        // transfer still uses them.
        // SAFETY: as the caller promises, and the streams are waited for below.
        let outcome = catch_panic(|| unsafe {
            match member {
                0 => pipeline.lead(&mut sending.lock())?,
                _ => untouched.prepare_together(),
            }
            pipeline.help(member);
            Ok(())
        });
        if let Err(error) = outcome {
            let _ = pipeline.failure.set(error);
        }
    });
    let outcome = pipeline.failure.into_inner().map_or(Ok(()), Err);
    let sending = sending.into_inner();
    let ends = sending.streams.iter().map(RawStream::synchronize);
    ends.fold(outcome, Result::and)
}

/// What the threads share.
struct Pipeline<'a> {
    relay: Relay<'a>,
    untouched: &'a Untouched,
    is_upload: bool,
    chunks: usize,
    /// How many chunks the CPU may work on: their slots are empty for an upload, and full otherwise.
    open: Counter,
    /// Parts that threads have claimed, of all chunks.
    claimed: Counter,
    /// For each slot, the parts that have ended, of all its chunks.
    ended: Vec<Counter>,
    /// The threads that are in [`Pipeline::help`].
    helpers: Counter,
    /// The first of any thread, which stops the others.
    failure: OnceLock<Error>,
}

/// On a cache line of its own, so that threads which watch it are not disturbed by another's changes.
#[derive(Default)]
#[repr(align(64))]
struct Counter(AtomicUsize);

/// What only the leader uses.
struct Sending {
    /// Chunks take these in turn. Each has its own scratch.
    streams: SmallVec<[RawStream; 2]>,
    /// How many chunks have their GPU's leg enqueued.
    sent: usize,
    /// The ends of those legs that a chunk waits for, in order. Each opens one more when it happens.
    events: VecDeque<SpareEvent>,
}

impl Pipeline<'_> {
    /// Sends every chunk and opens every chunk, unless another thread fails.
    ///
    /// # Safety
    /// As for [`run`]. One thread calls this, and the streams end before the memory does.
    unsafe fn lead(&self, sending: &mut Sending) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.send_ready(sending) }?;
        self.untouched.prepare_together();
        let mut busy = Instant::now();
        while (sending.sent < self.chunks || !sending.events.is_empty())
            && self.failure.get().is_none()
        {
            // SAFETY: as the caller promises.
            if unsafe { self.send_ready(sending)? || self.open_or_work(sending)? } {
                busy = Instant::now();
            } else if busy.elapsed() < LEADERS_PATIENCE {
                spin_loop();
            } else {
                std::thread::sleep(NAP);
            }
        }
        Ok(())
    }

    /// Opens a chunk, or else runs a part, and says whether it has done either.
    ///
    /// # Safety
    /// As for [`Pipeline::lead`].
    unsafe fn open_or_work(&self, sending: &mut Sending) -> Result<bool> {
        let (staged, open) = (self.relay.staged, self.open.0.load(Relaxed));
        let unclaimed = (open * staged.parts).saturating_sub(self.claimed.0.load(Relaxed));
        let stands_by = self.is_upload && self.helpers.0.load(Relaxed) >= ENOUGH_HELPERS;
        // Asking over and over would keep the program's other threads from the driver's locks.
        if stands_by && unclaimed > staged.threads {
            return Ok(false);
        }
        // Waiting for the GPU must not leave the link idle beside a chunk that could be sent.
        let most_ahead = if self.is_upload { 0 } else { self.ended.len() };
        let may_wait =
            sending.events.len() > 1 || sending.sent == self.chunks.min(open + most_ahead);
        if let Some(event) = sending.events.front()
            && event.has_happened(unclaimed == 0 && may_wait)?
        {
            sending.events.pop_front();
            self.open.0.store(open + 1, Release);
            return Ok(true);
        }
        // SAFETY: as the caller promises.
        Ok(!stands_by && unsafe { self.take_open_part() })
    }

    /// Enqueues the GPU's leg of each next chunk whose slot the CPU has finished with, and says whether
    /// there was any.
    ///
    /// # Safety
    /// As for [`Pipeline::lead`].
    unsafe fn send_ready(&self, sending: &mut Sending) -> Result<bool> {
        let (first, ring) = (sending.sent, self.ended.len());
        let is_ready = |chunk: usize| {
            let turns = chunk / ring + usize::from(self.is_upload);
            self.ended[chunk % ring].0.load(Acquire) >= turns * self.relay.staged.parts
        };
        while sending.sent < self.chunks && is_ready(sending.sent) {
            let (chunk, stream) = (
                sending.sent,
                &sending.streams[sending.sent % sending.streams.len()],
            );
            let _current = stream.enter()?;
            for (step, binding) in self.relay.leg(chunk, usize::from(self.is_upload)) {
                // SAFETY: as the caller promises. The CPU has finished with the slot, and the stream's
                // order keeps its scratch's users apart.
                unsafe { stream.gpu.enqueue(step, &binding, stream.raw) }?;
            }
            // The slots of an upload's last chunks are not filled again.
            if !self.is_upload || chunk + ring < self.chunks {
                sending.events.push_back(stream.record()?);
            }
            sending.sent += 1;
        }
        Ok(sending.sent > first)
    }

    /// Runs the next part if its chunk is open, and says whether it was.
    ///
    /// # Safety
    /// As for [`run`].
    unsafe fn take_open_part(&self) -> bool {
        let open = self.open.0.load(Acquire).min(self.chunks) * self.relay.staged.parts;
        let next = |claim| (claim < open).then_some(claim + 1);
        let claim = self.claimed.0.fetch_update(Relaxed, Relaxed, next);
        // SAFETY: as the caller promises. The chunk is open, and the claim is this thread's.
        claim.map(|claim| unsafe { self.run_part(claim) }).is_ok()
    }

    /// Takes parts until none is left, or another thread has failed.
    ///
    /// # Safety
    /// As for [`run`]. Callers are distinct members, and one of them leads or has led.
    unsafe fn help(&self, member: usize) {
        let (threads, parts) = (self.relay.staged.threads, self.relay.staged.parts);
        let (may_leave, mut waits) = (self.is_upload && member >= threads - threads / 3, 0);
        self.helpers.0.fetch_add(1, Relaxed);
        while member < threads && waits < WAITS_BEFORE_LEAVING {
            let claim = self.claimed.0.fetch_add(1, Relaxed);
            let asked = may_leave.then(Instant::now);
            if claim / parts >= self.chunks || !self.await_open(claim / parts) {
                break;
            }
            waits += usize::from(asked.is_some_and(|asked| asked.elapsed() > NAP));
            // SAFETY: as the caller promises. The chunk is open, and the claim is this thread's.
            unsafe { self.run_part(claim) };
        }
        self.helpers.0.fetch_sub(1, Relaxed);
    }

    /// Waits until the CPU may use the slot of `chunk`. False if the pipeline has stopped.
    fn await_open(&self, chunk: usize) -> bool {
        let has_news = || self.open.0.load(Acquire) > chunk || self.failure.get().is_some();
        spin_briefly(has_news);
        while !has_news() {
            std::thread::sleep(NAP);
        }
        self.failure.get().is_none()
    }

    /// # Safety
    /// As for [`run`]. The part's chunk is open, and no other thread has this claim.
    unsafe fn run_part(&self, claim: usize) {
        let parts = self.relay.staged.parts;
        let (chunk, number) = (claim / parts, claim % parts);
        for (step, binding) in self.relay.leg(chunk, usize::from(!self.is_upload)) {
            // SAFETY: as the caller promises.
            unsafe { binding.run_part_on_cpu(step, Some(Part { number, parts })) };
        }
        self.ended[chunk % self.ended.len()].0.fetch_add(1, Release);
    }
}
