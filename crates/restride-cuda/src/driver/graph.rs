//! Capturing a stream's work in a graph, and replaying it.

use std::marker::PhantomData;
use std::ptr::null_mut;

use super::Driver;
use crate::sys::cuda::*;
use crate::{Graph, GraphExec, Result, Stream};

/// Exempts this thread from the restrictions of captures in progress, until it is dropped.
#[derive(Debug)]
#[must_use = "the exemption lasts only while this guard lives"]
pub struct RelaxedCapture {
    driver: &'static Driver,
    previous_mode: CUstreamCaptureMode,
    _same_thread: PhantomData<*const ()>,
}

impl Drop for RelaxedCapture {
    #[inline]
    fn drop(&mut self) {
        // A failure means that the process has forked or is exiting: nothing is left to restore.
        let _ = self.driver.exchange_capture_mode(self.previous_mode);
    }
}

impl Driver {
    /// Whether work put on `stream` would be captured and not run. A spoilt capture counts.
    ///
    /// For the legacy stream this fails, harmlessly, while a blocking stream is capturing.
    ///
    /// # Safety
    /// `stream` is live.
    #[inline]
    pub unsafe fn is_capturing(&self, stream: Stream) -> Result<bool> {
        let mut status = CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the stream is live, and the output is a local.
        self.check(unsafe { self.api.cuStreamIsCapturing(stream.as_raw(), &mut status) })?;
        Ok(status != CU_STREAM_CAPTURE_STATUS_NONE)
    }

    /// Starts capturing a stream other than the legacy one. Only this thread is restricted
    /// meanwhile, and it must be the one that calls [`Self::end_capture`].
    ///
    /// # Safety
    /// `stream` is live, and nobody relies on work put on it during the capture having run.
    pub unsafe fn begin_capture(&self, stream: Stream) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.check(unsafe {
            self.api
                .cuStreamBeginCapture(stream.as_raw(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        })
    }

    /// Ends a capture. If it was spoilt this fails, and the stream is usable again.
    ///
    /// # Safety
    /// `stream` is live.
    pub unsafe fn end_capture(&self, stream: Stream) -> Result<Graph> {
        let mut graph = null_mut();
        // SAFETY: the stream is live, and the output is a local.
        self.check(unsafe { self.api.cuStreamEndCapture(stream.as_raw(), &mut graph) })?;
        Ok(Graph::from_raw(graph))
    }

    /// Makes a graph ready to launch. The result does not depend on `graph` staying live.
    ///
    /// # Safety
    /// `graph` is live, and no other thread is using it.
    pub unsafe fn instantiate(&self, graph: Graph) -> Result<GraphExec> {
        let mut executable = null_mut();
        // SAFETY: the graph is live, and the output is a local.
        self.check(unsafe {
            self.api
                .cuGraphInstantiateWithFlags(&mut executable, graph.as_raw(), 0)
        })?;
        Ok(GraphExec::from_raw(executable))
    }

    /// Enqueues a replay.
    ///
    /// # Safety
    /// Both handles are live, no other thread is using `executable`, and the contract of every
    /// captured call holds for this replay.
    #[inline]
    pub unsafe fn launch_graph(&self, executable: GraphExec, stream: Stream) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.check(unsafe { self.api.cuGraphLaunch(executable.as_raw(), stream.as_raw()) })
    }

    /// Destroys a graph.
    ///
    /// # Safety
    /// `graph` is live, the caller owns it, and it is not used again.
    pub unsafe fn destroy_graph(&self, graph: Graph) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.check(unsafe { self.api.cuGraphDestroy(graph.as_raw()) })
    }

    /// Destroys an instantiated graph. Replays already enqueued still run.
    ///
    /// # Safety
    /// `executable` is live, the caller owns it, and it is not used again.
    pub unsafe fn destroy_graph_exec(&self, executable: GraphExec) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.check(unsafe { self.api.cuGraphExecDestroy(executable.as_raw()) })
    }

    /// Lets this thread allocate, free and poll without spoiling a capture, its own or that of
    /// another thread. Polling or waiting for captured work itself remains an error.
    #[inline]
    pub fn relax_capture(&'static self) -> Result<RelaxedCapture> {
        let previous_mode = self.exchange_capture_mode(CU_STREAM_CAPTURE_MODE_RELAXED)?;
        Ok(RelaxedCapture {
            driver: self,
            previous_mode,
            _same_thread: PhantomData,
        })
    }

    #[inline]
    fn exchange_capture_mode(&self, mut mode: CUstreamCaptureMode) -> Result<CUstreamCaptureMode> {
        // SAFETY: the pointer is to a local.
        self.check(unsafe { self.api.cuThreadExchangeStreamCaptureMode(&mut mode) })?;
        Ok(mode)
    }
}
