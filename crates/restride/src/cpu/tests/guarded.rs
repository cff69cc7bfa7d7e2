//! A buffer that borders on an unreadable page, so that a read past its end faults.

use std::ops::{Deref, Range};

/// A multiple of every page size.
const GUARD: usize = 64 << 10;

pub struct Guarded {
    memory: Vec<u8>,
    bytes: Range<usize>,
    guard: usize,
}

impl Guarded {
    /// `len` bytes made by `byte`, with the guard after them if `at_end`, or else before them.
    pub fn new(len: usize, at_end: bool, byte: impl Fn(usize) -> u8) -> Guarded {
        let mut memory = vec![0; len + 2 * GUARD];
        let base = memory.as_ptr().addr();
        let guard = (base + if at_end { len } else { 0 }).next_multiple_of(GUARD) - base;
        let start = if at_end { guard - len } else { guard + GUARD };
        let bytes = start..start + len;
        for (at, slot) in memory[bytes.clone()].iter_mut().enumerate() {
            *slot = byte(at);
        }
        let mut buffer = Guarded {
            memory,
            bytes,
            guard,
        };
        buffer.set_guard_usable(false);
        buffer
    }

    #[cfg(unix)]
    fn set_guard_usable(&mut self, usable: bool) {
        unsafe extern "C" {
            fn mprotect(start: *mut u8, len: usize, protection: i32) -> i32;
        }
        const READ_WRITE: i32 = 3;
        let start = self.memory.as_mut_ptr().wrapping_add(self.guard);
        // SAFETY: these are whole pages of `memory`, usable again before it is freed.
        let status = unsafe { mprotect(start, GUARD, if usable { READ_WRITE } else { 0 }) };
        assert_eq!(status, 0);
    }

    #[cfg(not(unix))]
    fn set_guard_usable(&mut self, _usable: bool) {}
}

impl Deref for Guarded {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[self.bytes.clone()]
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        self.set_guard_usable(true);
    }
}
