//! The end of an asynchronous copy.

use std::time::Duration;

use parking_lot::Mutex;
use pyo3::exceptions::{PyIndexError, PyRuntimeError, PyTimeoutError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use restride::{Captured, Event, Memory};

use crate::error::{OrRaise, unlocked, wrong_type};
use crate::flights::{Flight, Kept};
use crate::integer::Distance;
use crate::order::StreamOrder;
use crate::owner::Owners;
use crate::spans::HostSpans;
use crate::stream::{self, Lane, LaneEvent, StreamChoice};
use crate::{flights, room, waiting};

/// The end of an asynchronous copy, and of each of its groups. Dropping it cancels nothing.
///
///     >>> event = restride.copy_async(numpy.empty(3), 1.0)
///     >>> event.wait()
///     >>> event.done()
///     True
#[pyclass(frozen, name = "Event", module = "restride")]
pub struct PyEvent(pub CopyEnd);

pub enum CopyEnd {
    Queued {
        whole: Event,
        groups: Vec<Event>,
        gpu: Option<u32>,
    },
    InGraph {
        /// It is leaked, since nothing says when a graph has been replayed for the last time.
        guard: &'static Mutex<Captured>,
        lane: Lane,
        _owners: Owners,
    },
}

impl PyEvent {
    /// For a copy that has been queued on `lane`, given the end of each of its groups. `kept` lives
    /// until the last.
    #[inline]
    pub fn in_flight(
        py: Python<'_>,
        groups: Vec<Event>,
        lane: Lane,
        spans: HostSpans,
        kept: Kept,
    ) -> PyEvent {
        let (whole, gpu) = (
            Event::join(groups.iter().cloned()),
            lane.stream.device().index(),
        );
        let flight = Flight {
            end: whole.clone(),
            lane,
            _kept: kept,
        };
        flights::add(py, spans, flight);
        PyEvent(CopyEnd::Queued { whole, groups, gpu })
    }

    fn end(&self, group: Option<Distance>) -> PyResult<&Event> {
        let CopyEnd::Queued { whole, groups, .. } = &self.0 else {
            return Err(PyRuntimeError::new_err(
                "the copy was captured in a graph, so only its own stream can wait for it",
            ));
        };
        let Some(Distance(group)) = group else {
            return Ok(whole);
        };
        let at = usize::try_from(group).ok();
        let at = at.or(groups.len().checked_add_signed(group));
        at.and_then(|at| groups.get(at)).ok_or_else(|| {
            PyIndexError::new_err(format!("there is no group {group} among {}", groups.len()))
        })
    }

    fn end_to_follow(&self, group: Option<Distance>) -> PyResult<LaneEvent> {
        Ok(LaneEvent {
            event: self.end(group)?.clone(),
            is_on_host: matches!(self.0, CopyEnd::Queued { gpu: None, .. }),
        })
    }

    fn is_captured_on(&self, lane: &Lane) -> bool {
        matches!(&self.0, CopyEnd::InGraph { lane: own, .. } if own == lane)
    }

    /// What an `after` argument makes a copy on `lane` wait for.
    pub fn awaited(after: &Bound<'_, PyAny>, lane: &Lane) -> PyResult<Vec<LaneEvent>> {
        let alone = |_| PyTuple::new(after.py(), [after])?.try_iter();
        let given = after.try_iter().or_else(alone)?;
        let mut awaited = Vec::new();
        for event in given {
            let event = event?;
            let event = event
                .cast::<PyEvent>()
                .map_err(|_| wrong_type(&event, "a restride.Event"));
            let event = event?.get();
            if !event.is_captured_on(lane) {
                // The list doubles, and is copied twice on its way to the stream.
                if awaited.len() == awaited.capacity() {
                    room::for_each(awaited.len(), 6 * size_of::<LaneEvent>())?;
                }
                awaited.push(event.end_to_follow(None)?);
            }
        }
        Ok(awaited)
    }
}

#[pymethods]
impl PyEvent {
    /// Whether the copy, or one group of it, has ended, so that `wait` would return at once.
    #[pyo3(signature = (*, group=None))]
    fn done(&self, py: Python<'_>, group: Option<Distance>) -> PyResult<bool> {
        let is_done = self.end(group)?.is_done();
        flights::release_ended(py);
        Ok(is_done)
    }

    /// Waits until the copy, or one group of it, has ended, and raises its error if it failed.
    ///
    /// If that takes over `timeout` seconds, it raises `TimeoutError`. After that, as after Ctrl-C,
    /// the copy goes on, and can be waited for again.
    #[pyo3(signature = (timeout=None, *, group=None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>, group: Option<Distance>) -> PyResult<()> {
        let (end, seconds) = (self.end(group)?, timeout.unwrap_or(f64::INFINITY));
        if seconds.is_nan() {
            return Err(PyValueError::new_err("the timeout must not be NaN"));
        }
        // A deadline that has passed gives a negative timeout, which only polls, as in `threading`.
        let timeout = Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX);
        let outcome = unlocked(py, || waiting::outcome_within(end, timeout))?;
        flights::release_ended(py);
        let late = || PyTimeoutError::new_err(format!("the copy has not ended after {seconds} s"));
        outcome.ok_or_else(late)?.or_raise()
    }

    /// Makes later work on `stream` wait for the copy, or one group of it. None is the current
    /// stream. A GPU cannot wait for a copy within pageable memory, so in that case the caller does.
    #[pyo3(signature = (stream=None, *, group=None))]
    fn wait_on(
        &self,
        py: Python<'_>,
        stream: Option<&Bound<'_, PyAny>>,
        group: Option<Distance>,
    ) -> PyResult<()> {
        let gpu = match &self.0 {
            CopyEnd::Queued { gpu, .. } => *gpu,
            CopyEnd::InGraph { lane, .. } => lane.stream.device().index(),
        };
        let lanes: Vec<_> = match StreamChoice::of(stream)? {
            Some(choice) => choice.lane(py, gpu)?.into_iter().collect(),
            None => match stream::gpu_for_host_memory(py)? {
                Some(gpu) => Vec::from(StreamOrder::of_memory(py, Memory::Device(gpu))?.lanes()),
                None => Vec::new(),
            },
        };
        if lanes.is_empty() {
            return self.wait(py, None, group);
        }
        for lane in lanes.iter().filter(|lane| !self.is_captured_on(lane)) {
            let end = self.end_to_follow(group)?;
            unlocked(py, || lane.come_after(&[end]))?;
        }
        Ok(())
    }

    /// For a copy in a CUDA graph, raises `IndexError` if replays have skipped a bad index since the
    /// last call. No replay may be running.
    fn check_replays(&self) -> PyResult<()> {
        match &self.0 {
            CopyEnd::InGraph { guard, .. } => guard.lock().check().or_raise(),
            CopyEnd::Queued { .. } => Ok(()),
        }
    }
}
