//! The CUDA driver. Each submodule adds the methods of one subject to [`Driver`].

mod context;
mod device;
mod event;
mod graph;
mod memory;
mod module;
mod pointer;
mod pool;
mod start;
mod stream;

use std::ffi::CStr;
use std::fmt;

pub use context::Entered;
pub use device::DeviceAttribute;
pub use graph::RelaxedCapture;
pub use module::FunctionAttribute;
pub use pointer::{PointerInfo, PointerKind};
pub use pool::PoolUsage;
pub(crate) use start::installed_version;
pub use start::{driver, running_driver};

use crate::sys::Status;
use crate::sys::cuda::{Api, CUDA_ERROR_NOT_READY};
use crate::{Error, Result};

/// The loaded and initialised driver, from [`driver`] or [`running_driver`].
///
/// Unless its documentation says otherwise, a method that creates something or enqueues work needs
/// a current context (see [`Driver::enter`]). In a forked child, every call fails with
/// [`Error::Forked`] and the driver is not touched.
///
/// In safety contracts, a handle is *live* if the driver made it and neither it nor its context
/// has been destroyed. The three stream constants are always live.
pub struct Driver {
    api: Api,
    version: u32,
}

impl Driver {
    /// The newest CUDA release that the driver supports, as 1000 × major + 10 × minor.
    pub fn version(&self) -> u32 {
        self.version
    }

    #[inline]
    fn check(&self, status: Status) -> Result<()> {
        if status.succeeded() {
            Ok(())
        } else {
            Err(self.error(status))
        }
    }

    /// Reads the status of a query, for which "not ready" is an answer and not an error.
    #[inline]
    fn is_ready(&self, status: Status) -> Result<bool> {
        if status.code == CUDA_ERROR_NOT_READY {
            Ok(false)
        } else {
            self.check(status).map(|()| true)
        }
    }

    #[cold]
    fn error(&self, Status { call, code }: Status) -> Error {
        match code {
            Status::FORKED => Error::Forked,
            _ => Error::Driver {
                call,
                code,
                name: self.name_of(code),
            },
        }
    }

    fn name_of(&self, code: i32) -> String {
        let mut name = std::ptr::null();
        // SAFETY: the output is a local.
        if !unsafe { self.api.cuGetErrorName(code, &mut name) }.succeeded() || name.is_null() {
            return "an unknown error".to_owned();
        }
        // SAFETY: the driver gave one of its static C strings.
        unsafe { CStr::from_ptr(name) }
            .to_string_lossy()
            .into_owned()
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver")
            .field("version", &self.version)
            .finish_non_exhaustive()
    }
}

/// Splits a driver version such as 12040 into (12, 4).
pub(crate) fn major_and_minor(version: u32) -> (u32, u32) {
    (version / 1000, version % 1000 / 10)
}

/// Text that the driver wrote into a buffer: everything before the first NUL.
fn text_in(buffer: &[u8]) -> String {
    let text = buffer.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).trim_end().to_owned()
}
