//! Events: marks in a stream that can be polled and waited for.

use super::Driver;
use crate::sys::cuda::{CU_EVENT_BLOCKING_SYNC, CU_EVENT_DISABLE_TIMING};
use crate::{Event, Result, Stream};

impl Driver {
    /// Creates an event that keeps no time. If `blocking`, a thread that waits for it sleeps;
    /// otherwise the thread spins, and wakes sooner.
    pub fn create_event(&self, blocking: bool) -> Result<Event> {
        let flags = CU_EVENT_DISABLE_TIMING | if blocking { CU_EVENT_BLOCKING_SYNC } else { 0 };
        let mut event = std::ptr::null_mut();
        // SAFETY: the output is a local.
        self.check(unsafe { self.api.cuEventCreate(&mut event, flags) })?;
        Ok(Event::from_raw(event))
    }

    /// Destroys an event, without waiting for it.
    ///
    /// # Safety
    /// `event` is live, the caller owns it, and it is not used again.
    pub unsafe fn destroy_event(&self, event: Event) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.check(unsafe { self.api.cuEventDestroy(event.as_raw()) })
    }

    /// Makes `event` stand for everything now on `stream`. They must share a context.
    ///
    /// # Safety
    /// `event` and `stream` are live.
    #[inline]
    pub unsafe fn record(&self, event: Event, stream: Stream) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.check(unsafe { self.api.cuEventRecord(event.as_raw(), stream.as_raw()) })
    }

    /// Whether the work that `event` stands for has run. An event never recorded is done.
    ///
    /// # Safety
    /// `event` is live.
    #[inline]
    pub unsafe fn event_is_done(&self, event: Event) -> Result<bool> {
        // SAFETY: passed on to the caller.
        self.is_ready(unsafe { self.api.cuEventQuery(event.as_raw()) })
    }

    /// Waits for the work that `event` stands for.
    ///
    /// # Safety
    /// `event` stays live during the call.
    #[inline]
    pub unsafe fn synchronize_event(&self, event: Event) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.check(unsafe { self.api.cuEventSynchronize(event.as_raw()) })
    }
}
