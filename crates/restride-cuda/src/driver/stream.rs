//! Streams, and host functions on them.

use std::ffi::c_void;
use std::ptr::null_mut;

use super::Driver;
use crate::sys::cuda::CU_STREAM_NON_BLOCKING;
use crate::{Context, Event, Result, Stream};

impl Driver {
    /// Creates a stream that does not synchronise with [`Stream::LEGACY`].
    pub fn create_stream(&self) -> Result<Stream> {
        let mut stream = null_mut();
        // SAFETY: the output is a local.
        self.check(unsafe { self.api.cuStreamCreate(&mut stream, CU_STREAM_NON_BLOCKING) })?;
        Ok(Stream::from_raw(stream))
    }

    /// Destroys a stream, without waiting. Work already on it still runs.
    ///
    /// # Safety
    /// `stream` is live, the caller owns it, and it is not used again.
    pub unsafe fn destroy_stream(&self, stream: Stream) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.check(unsafe { self.api.cuStreamDestroy(stream.as_raw()) })
    }

    /// The context of a stream. For the three constants it is the current one, if there is one.
    ///
    /// # Safety
    /// `stream` is live.
    pub unsafe fn stream_context(&self, stream: Stream) -> Result<Context> {
        let mut context = null_mut();
        // SAFETY: the stream is live, and the output is a local.
        self.check(unsafe { self.api.cuStreamGetCtx(stream.as_raw(), &mut context) })?;
        Ok(Context::from_raw(context))
    }

    /// Whether a stream synchronises with [`Stream::LEGACY`], as the three constants do.
    ///
    /// # Safety
    /// `stream` is live.
    #[inline]
    pub unsafe fn stream_is_blocking(&self, stream: Stream) -> Result<bool> {
        let mut flags = 0;
        if ![Stream::NULL, Stream::LEGACY, Stream::PER_THREAD].contains(&stream) {
            // SAFETY: the stream is live, and the output is a local.
            self.check(unsafe { self.api.cuStreamGetFlags(stream.as_raw(), &mut flags) })?;
        }
        Ok(flags & CU_STREAM_NON_BLOCKING == 0)
    }

    /// Waits for everything on a stream. On a capturing stream this fails and spoils the capture.
    ///
    /// Neither this nor [`Self::stream_is_idle`] counts the legacy stream's work, which new work on a
    /// blocking stream would wait for. An event recorded on the stream does.
    ///
    /// # Safety
    /// `stream` is live.
    #[inline]
    pub unsafe fn synchronize_stream(&self, stream: Stream) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.check(unsafe { self.api.cuStreamSynchronize(stream.as_raw()) })
    }

    /// Whether everything on a stream has run. On a capturing stream this fails and spoils the
    /// capture.
    ///
    /// # Safety
    /// `stream` is live.
    #[inline]
    pub unsafe fn stream_is_idle(&self, stream: Stream) -> Result<bool> {
        // SAFETY: passed on to the caller.
        self.is_ready(unsafe { self.api.cuStreamQuery(stream.as_raw()) })
    }

    /// Makes later work on `stream` wait for the latest recording of `event`, which may belong to
    /// another context. Recording or destroying the event afterwards does not affect the wait.
    ///
    /// # Safety
    /// `stream` and `event` are live.
    #[inline]
    pub unsafe fn stream_wait(&self, stream: Stream, event: Event) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.check(unsafe {
            self.api
                .cuStreamWaitEvent(stream.as_raw(), event.as_raw(), 0)
        })
    }

    /// Enqueues a call of `function(data)` on a thread of the driver's.
    ///
    /// After an error in the context it is never called. Host functions of different streams may
    /// share one thread, so none may wait for another or for GPU work.
    ///
    /// # Safety
    /// `stream` is live. The call is sound on any thread whenever the stream reaches it (at every
    /// replay, if captured), and does not call CUDA.
    #[inline]
    pub unsafe fn launch_host(
        &self,
        stream: Stream,
        function: unsafe extern "C" fn(*mut c_void),
        data: *mut c_void,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.check(unsafe { self.api.cuLaunchHostFunc(stream.as_raw(), function, data) })
    }
}
