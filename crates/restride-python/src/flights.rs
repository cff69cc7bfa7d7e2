//! Keeps the owners of arrays alive while copies use them, and lets go on a Python thread.
//!
//! Every call into the package releases what has ended. For a program that makes no further call,
//! a timer asks the interpreter to do so on its main thread.
//!
//! This also orders copies of host memory, by their addresses. The library's trackers cannot: each
//! stands for one whole buffer that it owns, whereas Python arrays are views that may share any
//! bytes, with no owner in common, and copies of separate slices must not wait for each other.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{mem, ptr};

use parking_lot::Mutex;
use pyo3::prelude::*;
use restride::Event;

use crate::error::unlocked;
use crate::owner::{Owner, Owners};
use crate::spans::{HostSpans, SpanQueue, Spans};
use crate::stream::{Lane, LaneEvent};
use crate::torch_hook::tensor::HeldStorage;
use crate::waiting;

const TIMER_PERIOD: Duration = Duration::from_millis(10);

/// An asynchronous copy that has been queued, with the owners of the arrays that it uses.
pub struct Flight {
    pub end: Event,
    pub lane: Lane,
    pub _kept: Kept,
}

/// What keeps the arrays of a copy. The short way holds the storages of its tensors in C++.
pub type Kept = (Owners, Option<Box<[HeldStorage; 2]>>);

struct Timer {
    requests: SyncSender<()>,
    thread: JoinHandle<()>,
}

struct Flights {
    /// One for each stream that has any, the oldest first.
    queues: Vec<SpanQueue<Flight>>,
    /// What a destructor, or `unpin`, could not wait to release.
    postponed: Vec<(Event, Owner)>,
    timer: Option<Timer>,
    is_timer_set: bool,
    is_exiting: bool,
}

static FLIGHTS: Mutex<Flights> = Mutex::new(Flights::NEW);

impl Flights {
    const NEW: Flights = Flights {
        queues: Vec::new(),
        postponed: Vec::new(),
        timer: None,
        is_timer_set: false,
        is_exiting: false,
    };

    fn set_timer(&mut self) {
        let holds_nothing = self.queues.is_empty() && self.postponed.is_empty();
        if self.is_timer_set || self.is_exiting || holds_nothing {
            return;
        }
        if self.timer.is_none() {
            let (requests, inbox) = sync_channel(1);
            let builder = thread::Builder::new().name("restride-release".into());
            // With no thread to spare, later calls still release.
            let thread = builder.spawn(move || keep_time(inbox)).ok();
            self.timer = thread.map(|thread| Timer { requests, thread });
        }
        self.is_timer_set = (self.timer.iter()).any(|timer| timer.requests.try_send(()).is_ok());
    }
}

fn keep_time(inbox: Receiver<()>) {
    extern "C" fn on_main_thread(_: *mut c_void) -> c_int {
        Python::try_attach(|py| {
            release_ended(py);
            let mut flights = FLIGHTS.lock();
            flights.is_timer_set = false;
            flights.set_timer();
        });
        0
    }
    let is_stopped = || inbox.try_recv() == Err(std::sync::mpsc::TryRecvError::Disconnected);
    while inbox.recv().is_ok() {
        thread::sleep(TIMER_PERIOD);
        // SAFETY: any thread may call this while the interpreter lives, and the interpreter joins
        // this thread before it ends. It fails while Python's queue is full.
        while unsafe { pyo3::ffi::Py_AddPendingCall(Some(on_main_thread), ptr::null_mut()) } != 0
            && !is_stopped()
        {
            thread::sleep(TIMER_PERIOD);
        }
    }
}

fn is_on(queue: &SpanQueue<Flight>, lane: &Lane) -> bool {
    queue.front().is_some_and(|flight| flight.lane == *lane)
}

pub fn add(_py: Python<'_>, spans: HostSpans, flight: Flight) {
    let mut flights = FLIGHTS.lock();
    let known = (flights.queues.iter()).position(|queue| is_on(queue, &flight.lane));
    let at = known.unwrap_or_else(|| {
        flights.queues.push(SpanQueue::new());
        flights.queues.len() - 1
    });
    flights.queues[at].push(spans, flight);
    flights.set_timer();
}

/// Keeps `owner` alive until `end`, for a caller that cannot wait.
pub fn release_after(_py: Python<'_>, end: Event, owner: Owner) {
    let mut flights = FLIGHTS.lock();
    flights.postponed.push((end, owner));
    flights.set_timer();
}

pub fn release_ended(_py: Python<'_>) {
    // One at a time and outside the lock, since an owner's destructor may call back.
    while let Some(ended) = take_ended() {
        drop(ended);
    }
}

fn take_ended() -> Option<(Option<Flight>, Option<Owner>)> {
    let mut flights = FLIGHTS.lock();
    let has_ended = |queue: &SpanQueue<Flight>| queue.front().is_some_and(|it| it.end.is_done());
    if let Some(at) = flights.queues.iter().position(has_ended) {
        let flight = flights.queues[at].pop();
        if flights.queues[at].front().is_none() {
            flights.queues.swap_remove(at);
        }
        return Some((flight, None));
    }
    let at = (flights.postponed.iter()).position(|(end, _)| end.is_done())?;
    Some((None, Some(flights.postponed.swap_remove(at).1)))
}

/// The last copy on each stream, other than `except`, whose spans pass `test`.
fn last_where(except: Option<&Lane>, test: impl Fn(&HostSpans) -> bool) -> Vec<LaneEvent> {
    let flights = FLIGHTS.lock();
    (flights.queues.iter())
        .filter(|queue| !except.is_some_and(|lane| is_on(queue, lane)))
        .filter_map(|queue| queue.last_where(&test))
        .map(|flight| LaneEvent {
            event: flight.end.clone(),
            is_on_host: flight.lane.is_on_host(),
        })
        .collect()
}

fn join(ends: Vec<LaneEvent>) -> Event {
    Event::join(ends.into_iter().map(|end| end.event))
}

/// The last copy on each stream, other than `queued_on`, that stands in the way of `spans`.
pub fn conflicting(spans: &Spans, queued_on: Option<&Lane>) -> Vec<LaneEvent> {
    last_where(queued_on, |flight| flight.pageable.conflicts_with(spans))
}

/// Whether any copy is in flight, or has ended and not yet been released.
pub fn are_any() -> bool {
    !FLIGHTS.lock().queues.is_empty()
}

/// The end of every copy in flight.
pub fn end_of_all() -> Event {
    join(last_where(None, |_| true))
}

/// The end of the copies that stand in the way of the host's use of `span`.
pub fn end_of_conflicts(span: Range<usize>, is_written: bool) -> Event {
    let mut spans = Spans::default();
    spans.add(span, is_written);
    join(last_where(None, |flight| {
        flight.pageable.conflicts_with(&spans) || flight.shared.conflicts_with(&spans)
    }))
}

/// Waits for the end of some copies, and leaves their errors to their events.
pub fn wait_for(py: Python<'_>, end: &Event) -> PyResult<()> {
    unlocked(py, || waiting::for_end(end))?;
    release_ended(py);
    Ok(())
}

/// For `atexit`. If Ctrl-C ends the wait, the arrays of the remaining copies are never released.
#[pyfunction]
pub fn finish_copies(py: Python<'_>) -> PyResult<()> {
    let timer = {
        let mut flights = FLIGHTS.lock();
        flights.is_exiting = true;
        flights.timer.take()
    };
    if let Some(Timer { requests, thread }) = timer {
        drop(requests);
        drop(py.detach(|| thread.join()));
    }
    wait_for(py, &end_of_all()).inspect_err(|_| waiting::give_up_in_destructors())
}

/// For a forked child, in which the parent's copies neither run nor end.
pub fn forget_all() {
    mem::forget(mem::replace(&mut *FLIGHTS.lock(), Flights::NEW));
}
