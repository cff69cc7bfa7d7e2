//! The driver's opaque handles. They own nothing.

use std::ffi::c_void;

use crate::sys::cuda::{CU_STREAM_LEGACY, CU_STREAM_PER_THREAD};

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(transparent)]
        pub struct $name(*mut c_void);

        // SAFETY: Rust never dereferences a handle, and the driver accepts one from any thread.
        unsafe impl Send for $name {}
        // SAFETY: a shared handle can only be copied.
        unsafe impl Sync for $name {}

        impl $name {
            /// Wraps a raw handle. Nothing is checked: the methods that trust it are `unsafe`.
            pub const fn from_raw(raw: *mut c_void) -> Self {
                Self(raw)
            }

            /// The raw handle.
            pub const fn as_raw(self) -> *mut c_void {
                self.0
            }
        }
    )*};
}

handles! {
    /// A `CUcontext`.
    Context;
    /// A `CUstream`, which is also a `cudaStream_t`.
    Stream;
    /// A `CUevent`, which is also a `cudaEvent_t`.
    Event;
    /// A `CUmemoryPool`.
    Pool;
    /// A `CUmodule`.
    Module;
    /// A `CUfunction`. It lives as long as its module.
    Function;
    /// A `CUgraph`.
    Graph;
    /// A `CUgraphExec`.
    GraphExec;
}

impl Stream {
    /// The current context's default stream. Through this crate it behaves as [`Self::LEGACY`].
    pub const NULL: Self = Self(std::ptr::null_mut());
    /// The current context's stream that synchronises with all of its blocking streams.
    pub const LEGACY: Self = Self(std::ptr::without_provenance_mut(CU_STREAM_LEGACY));
    /// The calling thread's stream in the current context: a different one on every thread.
    pub const PER_THREAD: Self = Self(std::ptr::without_provenance_mut(CU_STREAM_PER_THREAD));
}
