//! Floor 0: plain values and rules that every other floor shares. Nothing here calls the driver.

mod end;
pub mod error;
pub mod file;
pub mod float_mode;
mod gpu_info;
pub mod ledger;
mod memory;
pub mod operation;
pub mod panics;
mod registry;
pub mod team;
pub mod tuning;

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread::{self, Thread};

pub(crate) use self::end::{Alignment, End, VECTOR};
pub use self::gpu_info::DeviceInfo;
pub use self::memory::Memory;
pub(crate) use self::registry::Registry;
use crate::{Error, Result};

/// Implements `Debug` for a type whose contents cannot be printed, or would tell a reader nothing.
macro_rules! opaque_debug {
    ($name:ident $($arguments:tt)*) => {
        impl std::fmt::Debug for $name $($arguments)* {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}
pub(crate) use opaque_debug;

/// Starts a thread that is never joined.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<Thread> {
    let handle = thread::Builder::new().name(name.into()).spawn(work);
    Ok(handle.map_err(Error::no_thread)?.thread().clone())
}

static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);

/// A number that nothing else in the process has, and that is greater than all earlier ones.
pub(crate) fn next_number() -> u64 {
    NEXT_NUMBER.fetch_add(1, SeqCst)
}

/// What the next call of [`next_number`] would give.
pub(crate) fn upcoming_number() -> u64 {
    NEXT_NUMBER.load(SeqCst)
}
