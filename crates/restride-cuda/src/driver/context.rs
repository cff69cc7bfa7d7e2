//! Contexts, and making one current for a while.

use std::marker::PhantomData;
use std::ptr::null_mut;

use super::Driver;
use crate::{Context, Result};

/// Keeps a context current on this thread, and restores the previous one when dropped.
///
/// It belongs to its thread:
///
/// ```compile_fail,E0277
/// fn send<T: Send>() {}
/// send::<restride_cuda::Entered>();
/// ```
#[derive(Debug)]
#[must_use = "the context is current only while this guard lives"]
pub struct Entered {
    pushed_on: Option<&'static Driver>,
    _same_thread: PhantomData<*const ()>,
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        if let Some(driver) = self.pushed_on {
            // A failure means that the process has forked or is exiting: nothing is left to restore.
            let _ = driver.pop_context();
        }
    }
}

impl Driver {
    /// Takes a reference to a GPU's primary context, the one that the CUDA runtime uses, creating
    /// it if need be. It does not become current.
    pub fn retain_primary(&self, ordinal: u32) -> Result<Context> {
        let device = self.device(ordinal)?;
        let mut context = null_mut();
        // SAFETY: the output is a local.
        self.check(unsafe { self.api.cuDevicePrimaryCtxRetain(&mut context, device) })?;
        Ok(Context::from_raw(context))
    }

    /// Gives back a reference from [`Self::retain_primary`].
    ///
    /// # Safety
    /// The caller owns that reference, and no longer relies on it: releasing the last one destroys
    /// the context's streams, events, modules and allocations (but not pools).
    pub unsafe fn release_primary(&self, ordinal: u32) -> Result<()> {
        let device = self.device(ordinal)?;
        // SAFETY: passed on to the caller.
        self.check(unsafe { self.api.cuDevicePrimaryCtxRelease(device) })
    }

    /// Whether a GPU's primary context exists now. Asking does not create it.
    pub fn primary_is_active(&self, ordinal: u32) -> Result<bool> {
        let device = self.device(ordinal)?;
        let (mut flags, mut active) = (0, 0);
        // SAFETY: the outputs are locals.
        self.check(unsafe {
            self.api
                .cuDevicePrimaryCtxGetState(device, &mut flags, &mut active)
        })?;
        Ok(active != 0)
    }

    /// This thread's current context.
    #[inline]
    pub fn current_context(&self) -> Result<Option<Context>> {
        let mut context = null_mut();
        // SAFETY: the output is a local.
        self.check(unsafe { self.api.cuCtxGetCurrent(&mut context) })?;
        Ok((!context.is_null()).then_some(Context::from_raw(context)))
    }

    /// The ordinal of the current context's GPU.
    pub fn current_device(&self) -> Result<u32> {
        let mut device = 0;
        // SAFETY: the output is a local.
        self.check(unsafe { self.api.cuCtxGetDevice(&mut device) })?;
        self.ordinal_of(device)
    }

    /// Makes `context` current until the guard drops. If it already is, nothing changes.
    ///
    /// # Safety
    /// `context` stays live until then, and guards drop in the reverse order of their making.
    #[inline]
    pub unsafe fn enter(&'static self, context: Context) -> Result<Entered> {
        let must_push = self.current_context()? != Some(context);
        if must_push {
            // SAFETY: passed on to the caller.
            self.check(unsafe { self.api.cuCtxPushCurrent(context.as_raw()) })?;
        }
        Ok(Entered {
            pushed_on: must_push.then_some(self),
            _same_thread: PhantomData,
        })
    }

    /// Creates a context other than the primary one. The current context is left as found.
    pub fn create_context(&self, ordinal: u32) -> Result<Context> {
        let device = self.device(ordinal)?;
        let mut context = null_mut();
        // SAFETY: the output is a local.
        self.check(unsafe { self.api.cuCtxCreate(&mut context, 0, device) })?;
        self.pop_context()?;
        Ok(Context::from_raw(context))
    }

    /// Destroys a context from [`Self::create_context`], and everything in it.
    ///
    /// # Safety
    /// `context` is live, no thread has it entered, and nothing of it is used again.
    pub unsafe fn destroy_context(&self, context: Context) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.check(unsafe { self.api.cuCtxDestroy(context.as_raw()) })
    }

    fn pop_context(&self) -> Result<()> {
        // SAFETY: the output is a temporary that outlives the call.
        self.check(unsafe { self.api.cuCtxPopCurrent(&mut null_mut()) })
    }
}
