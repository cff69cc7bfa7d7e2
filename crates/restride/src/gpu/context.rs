//! Our reference to a GPU's primary context, and spare streams in it.

use std::sync::Arc;

use parking_lot::Mutex;
use restride_cuda::{self as cuda, DeviceAttribute, Driver, Entered};

use crate::{DeviceInfo, Error, Result};

pub(crate) struct Context {
    pub driver: &'static Driver,
    pub info: DeviceInfo,
    /// Whether the host may touch managed memory while kernels run.
    pub shares_managed_memory: bool,
    raw: cuda::Context,
    spare_streams: Mutex<Vec<cuda::Stream>>,
}

impl Context {
    pub(super) fn retain(index: u32) -> Result<Context> {
        let driver = cuda::driver()?;
        let count = driver.device_count()?;
        if index >= count {
            return Err(Error::NoSuchGpu { index, count });
        }
        Ok(Context {
            driver,
            info: DeviceInfo::query(index)?,
            shares_managed_memory: driver
                .attribute(index, DeviceAttribute::ConcurrentManagedAccess)?
                != 0,
            raw: driver.retain_primary(index)?,
            spare_streams: Mutex::default(),
        })
    }

    pub fn is(&self, raw: cuda::Context) -> bool {
        self.raw == raw
    }

    /// Makes the context current until the guard drops. Guards are only ever kept in locals.
    pub fn enter(&self) -> Result<Entered> {
        // SAFETY: `self` retains the context, and locals drop in reverse order.
        Ok(unsafe { cuda::driver()?.enter(self.raw) }?)
    }

    /// Gives something back to the driver from a `Drop`, where a failure can only be logged. It
    /// means a lost context, which the next call reports, or a process that has forked or is ending.
    pub fn release(&self, release: impl FnOnce(&Driver) -> cuda::Result<()>) {
        if let Err(error) = self.enter().and_then(|_current| Ok(release(self.driver)?)) {
            tracing::debug!(%error, "a GPU resource was not released");
        }
    }

    /// A stream that nobody else uses until it is dropped.
    pub fn spare_stream(self: &Arc<Self>) -> Result<SpareStream> {
        let spare = self.spare_streams.lock().pop();
        let raw = match spare {
            Some(raw) => raw,
            None => self
                .enter()
                .and_then(|_current| Ok(self.driver.create_stream()?))?,
        };
        Ok(SpareStream {
            raw,
            context: self.clone(),
        })
    }

    /// Lets `enqueue` put work on a spare stream, with the context current, and waits for that
    /// work even if `enqueue` fails halfway.
    pub fn run_and_wait(
        self: &Arc<Self>,
        enqueue: impl FnOnce(&Driver, cuda::Stream) -> Result<()>,
    ) -> Result<()> {
        let _current = self.enter()?;
        let stream = self.spare_stream()?;
        let enqueued = enqueue(self.driver, stream.raw);
        let finished = stream.synchronize();
        enqueued.and(finished)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        for stream in std::mem::take(self.spare_streams.get_mut()) {
            // SAFETY: the stream is ours, and no lease on it is left.
            self.release(|driver| unsafe { driver.destroy_stream(stream) });
        }
        if let Ok(driver) = cuda::driver() {
            // SAFETY: everything of ours in the context holds this value, so nothing is left.
            let _ = unsafe { driver.release_primary(self.info.index) };
        }
    }
}

/// A stream on loan from its context. It is given back idle.
pub(crate) struct SpareStream {
    pub raw: cuda::Stream,
    context: Arc<Context>,
}

impl SpareStream {
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the context keeps its streams until it drops.
        Ok(unsafe { self.context.driver.synchronize_stream(self.raw) }?)
    }
}

impl Drop for SpareStream {
    fn drop(&mut self) {
        self.context.spare_streams.lock().push(self.raw);
    }
}
