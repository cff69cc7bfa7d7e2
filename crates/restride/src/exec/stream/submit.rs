//! The one way onto a stream: order the work, enqueue it, and record an event at its end.

use std::any::Any;
use std::sync::Arc;

use parking_lot::RwLock;
use restride_cuda as cuda;

use super::{Backend, Stream, SubmissionOrder};
use crate::base::next_number;
use crate::base::panics::catch_panic;
use crate::base::team::Untouched;
use crate::describe::Extent;
use crate::device::{Queue, RawStream, SpareEvent};
use crate::exec::BoundCopies;
use crate::exec::blocking::to_end;
use crate::exec::bound_copy::BoundCopy;
use crate::exec::queued::Prepared;
use crate::plan::Drive;
use crate::sync::{
    Access, ErrorFlow, GpuEvent, Outcome, Predecessors, Retained, SideStreams, Signal, Submission,
    Uses, Worker, hazards_of,
};
use crate::{CudaError, Error, Event, Plan, Result, Transfer};

impl Stream {
    /// Submits the bound copies of a transfer in turn, and gives the last submission. Ahead of each,
    /// `before` is told that copy's group and the submission of the copy before it.
    pub(crate) fn submit_transfer(
        &self,
        plan: &Plan,
        transfer: &Transfer<'_>,
        wants_event: bool,
        mut before: impl FnMut(usize, Option<Arc<Submission>>) -> Result<()>,
    ) -> Result<Option<Arc<Submission>>> {
        if plan.has_file() {
            return self.submit_with_files(transfer);
        }
        let bound_copies = BoundCopies::new(plan, transfer)?;
        let uses = bound_copies.kept_uses(transfer)?;
        let mut bound_copies = bound_copies.iter(transfer).zip(uses);
        bound_copies.try_fold(None, |last, ((bound_copy, group), uses)| {
            before(group, last)?;
            self.submit_copy(bound_copy, uses, wants_event)
        })
    }

    pub(crate) fn submit_copy(
        &self,
        mut bound_copy: BoundCopy,
        uses: Uses,
        wants_event: bool,
    ) -> Result<Option<Arc<Submission>>> {
        let _span = bound_copy.span("submit").entered();
        let mut retained = Retained {
            uses,
            ..Retained::default()
        };
        let queue = match &self.backend {
            Backend::Cuda(queue) => queue,
            Backend::Host(worker) => {
                return self.submit_to_host(worker, retained, move || {
                    // SAFETY: `retained` keeps the bound copy's memory, or the submitter promised
                    // to, and the work that it had to follow has ended.
                    unsafe { to_end(&mut bound_copy, &Untouched::default()) }?;
                    bound_copy.outcome()
                });
            }
        };
        let _current = queue.enter()?;
        self.making_room(|| bound_copy.choose_route(Drive::Queued, Some(&queue.main)))?;
        if bound_copy.must_download_lists(Drive::Queued) {
            self.wait_until_readable(&retained.uses)?;
            bound_copy.download_lists(Drive::Queued)?;
        }
        retained.predecessors = hazards_of(&retained.uses);
        for (earlier, _) in &retained.predecessors {
            // A host stream's copy may need the staging that is about to be leased.
            if matches!(earlier.signal, Signal::Worker { .. }) {
                earlier.wait();
            }
        }
        let prepared = self.making_room(|| Prepared::new(&mut bound_copy, queue))?;
        self.submit_to_gpu(queue, retained, wants_event, |retained| {
            // SAFETY: the bound copy was validated and prepared, and is kept below. `retained`
            // keeps its memory, or the caller promised to, and the stream follows all other work on
            // that.
            let enqueued = unsafe { prepared.enqueue(queue, retained) };
            // Steps on the CPU, which have a gate, read their plan through it.
            if retained.gate.is_some() || bound_copy.is_needed_while_running() {
                retained.bound_copy = Some(Box::new(bound_copy));
            }
            enqueued
        })
    }

    /// If `allocate` finds no room, tries again once this stream has let go of what it holds.
    pub(crate) fn making_room<T>(&self, mut allocate: impl FnMut() -> Result<T>) -> Result<T> {
        match (allocate(), self.queue()) {
            (Err(Error::OutOfMemory { .. }), Some(queue)) => {
                queue.timeline.retire(next_number(), true);
                allocate()
            }
            (outcome, _) => outcome,
        }
    }

    /// Waits for this stream's work, and for all that writes `uses`. Their errors stay unreported.
    pub(crate) fn wait_until_readable(&self, uses: &Uses) -> Result<()> {
        let reads = uses
            .iter()
            .map(|(tracker, _)| (tracker.clone(), Access::Read));
        let writes = hazards_of(&reads.collect());
        match self.queue() {
            // Unlike a wait for the stream, an event also follows the legacy stream where work would.
            Some(queue) => {
                let _current = queue.enter()?;
                queue.main.record()?.has_happened(true)?;
            }
            None => self.record()?.submissions.iter().for_each(|it| it.wait()),
        }
        writes.iter().for_each(|(write, _)| write.wait());
        Ok(())
    }

    /// As [`Stream::submit`], for work that uses only `extent`.
    pub(crate) fn submit_use(
        &self,
        extent: &Extent,
        access: Access,
        enqueue: impl FnOnce(&RawStream) -> Result<()>,
    ) -> Result<Event> {
        let mut retained = Retained::default();
        retained.uses.extend(extent.kept_use(access));
        self.submit(retained, enqueue)
    }

    /// Submits the work of `enqueue` on a GPU's stream; the host's only holds `retained`. After an
    /// error nothing of it is left under way.
    pub(crate) fn submit(
        &self,
        mut retained: Retained,
        enqueue: impl FnOnce(&RawStream) -> Result<()>,
    ) -> Result<Event> {
        let submission = match &self.backend {
            Backend::Cuda(queue) => match queue.enter() {
                Ok(_current) => {
                    retained.predecessors = hazards_of(&retained.uses);
                    self.submit_to_gpu(queue, retained, true, |_| enqueue(&queue.main))
                }
                Err(error) => Err(self.abandon(retained, error)),
            },
            Backend::Host(worker) => self.submit_to_host(worker, retained, || Ok(())),
        };
        submission.map(Event::from_submission)
    }

    pub(super) fn submit_to_host(
        &self,
        worker: &Worker,
        mut retained: Retained,
        work: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<Option<Arc<Submission>>> {
        let process = worker.process;
        if process != std::process::id() {
            return Err(CudaError::Forked.into());
        }
        retained.predecessors = hazards_of(&retained.uses);
        let mut order = self.order.lock();
        let submission = self.append(&mut order, Signal::Worker { process }, &mut retained);
        retained.note_uses(&submission);
        let own = submission.clone();
        worker.send(move || {
            (retained.predecessors.iter()).for_each(|(earlier, _)| earlier.wait());
            let result = catch_panic(work);
            *own.retained.lock() = Some(retained);
            own.settle(result);
        });
        Ok(Some(submission))
    }

    /// The queue has been entered, and the predecessors of `retained` are its hazards. This gives a
    /// submission if one is wanted, or is needed to retain anything.
    fn submit_to_gpu(
        &self,
        queue: &Arc<Queue>,
        mut retained: Retained,
        wants_event: bool,
        enqueue: impl FnOnce(&mut Retained) -> Result<()>,
    ) -> Result<Option<Arc<Submission>>> {
        let waited = self.wait_on_gpu(queue, &retained.predecessors);
        let mut order = self.order.lock();
        let recorded = waited.and_then(|()| {
            // This handle means another stream on each thread; the wait makes them one.
            if queue.main.raw == cuda::Stream::PER_THREAD {
                (order.submissions())
                    .try_for_each(|earlier| wait_for_submission(queue, earlier))?;
            }
            enqueue(&mut retained)?;
            let needs_event = wants_event || !retained.keeps_nothing();
            needs_event.then(|| queue.main.record()).transpose()
        });
        let event = match recorded {
            Ok(Some(event)) => event,
            Ok(None) => return Ok(None),
            Err(error) => {
                // The lock is still held: the next copy may share this one's staging. Where
                // a wait fails too, the context is lost and nothing of it runs.
                queue.drain_branches();
                let _ = queue.main.synchronize();
                retained.gate.iter().for_each(|gate| gate.close());
                drop(order);
                return Err(self.abandon(retained, error));
            }
        };
        let signal = Signal::Cuda {
            event: RwLock::new(Some(Box::new(event))),
            timeline: queue.timeline.clone(),
        };
        let submission = self.append(&mut order, signal, &mut retained);
        retained.queue = Some(queue.clone());
        // Whoever finds the submission through a buffer waits here until it can be retired.
        let mut slot = submission.retained.lock();
        queue.timeline.push(submission.clone());
        slot.insert(retained).note_uses(&submission);
        drop(slot);
        Ok(Some(submission))
    }

    fn append(
        &self,
        order: &mut SubmissionOrder,
        signal: Signal,
        retained: &mut Retained,
    ) -> Arc<Submission> {
        let submission = Submission::new(self.id, signal);
        let earlier = &mut retained.predecessors;
        earlier.insert_many(0, order.awaited.drain(..));
        let previous = order.last.replace(submission.clone());
        let previous = previous.filter(|previous| !previous.has_succeeded());
        earlier.extend(previous.map(|previous| (previous, ErrorFlow::Unreported)));
        submission
    }

    pub(super) fn wait_on_gpu(&self, queue: &Queue, earlier: &Predecessors) -> Result<()> {
        let mut elsewhere = earlier.iter().filter(|(it, _)| it.stream != self.id);
        elsewhere.try_for_each(|(submission, _)| wait_for_submission(queue, submission))
    }
}

fn wait_for_submission(queue: &Queue, submission: &Submission) -> Result<()> {
    match &submission.signal {
        _ if submission.is_settled() => {}
        // A submission that has given its event back has ended.
        Signal::Cuda { event, .. } => {
            if let Some(event) = event.read().as_deref() {
                let event = (event as &dyn Any).downcast_ref::<SpareEvent>();
                queue
                    .main
                    .wait_for(event.expect("only `submit_to_gpu` records events"))?;
            }
        }
        // A host function could wait instead, but would hold up those of every other stream.
        Signal::Worker { .. } => submission.wait(),
    }
    Ok(())
}
