//! Gives untouched memory its pages on many threads, before a copy fills it.
//!
//! Most of a copy into new memory goes on page faults. Its threads work side by side, so they also
//! wait for each other's, and several may clear the same huge page. Here each takes pages of its own.

use std::hint::black_box;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::{share, thread_limit};

/// The size of a huge page on x86-64.
pub(crate) const HUGE_PAGE: usize = 2 << 20;
/// No system has smaller pages.
const PAGE: usize = 4096;
/// The ordinary pages around the huge ones are shared out in pieces of this size, which is a
/// multiple of every system's page.
const SMALL_PIECE: usize = 128 << 10;
/// Less than this is not worth waking threads for.
const LEAST_BYTES: usize = 1 << 20;

/// Backs these addresses with pages, huge ones where the system allows, unless they seem to have
/// them. No byte changes.
///
/// # Safety
/// The bytes may be written, and nothing else uses them meanwhile.
pub unsafe fn prepare_pages(addresses: Range<usize>) {
    if addresses.len() < LEAST_BYTES {
        return;
    }
    let whole = within(addresses, SMALL_PIECE);
    // An allocator may have written to either end.
    if is_resident(whole.start + whole.len() / 2 / SMALL_PIECE * SMALL_PIECE) {
        return;
    }
    let huge = within(whole.clone(), HUGE_PAGE);
    let first = ptr::without_provenance_mut(huge.start);
    // SAFETY: this advice changes no data, and the kernel checks the addresses.
    unsafe { libc::madvise(first, huge.len(), libc::MADV_HUGEPAGE) };
    let pieces = whole.len() / SMALL_PIECE;
    share(thread_limit().min(pieces), pieces, 1, &|piece| {
        let start = whole.start + piece.start * SMALL_PIECE;
        let len = match huge.contains(&start) {
            false => SMALL_PIECE,
            true if start.is_multiple_of(HUGE_PAGE) => HUGE_PAGE,
            true => return,
        };
        // For ordinary pages, threads that fault get on twice as fast as with `MADV_POPULATE_WRITE`.
        for page in (start..start + len).step_by(PAGE) {
            let byte = ptr::with_exposed_provenance_mut::<u8>(page);
            // SAFETY: as the caller promises. A plain read would first map the shared page of zeros.
            unsafe { AtomicU8::from_ptr(byte) }.fetch_add(black_box(0), Relaxed);
        }
    });
}

/// The whole blocks of that size and alignment.
fn within(addresses: Range<usize>, block: usize) -> Range<usize> {
    let end = addresses.end / block * block;
    addresses.start.next_multiple_of(block).min(end)..end
}

/// What cannot be told counts as resident.
fn is_resident(page: usize) -> bool {
    let mut state = 1;
    // SAFETY: one page needs one byte of output, and the kernel checks the address.
    unsafe { libc::mincore(ptr::without_provenance_mut(page), 1, &mut state) };
    state & 1 == 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn untouched_memory_gains_pages_and_keeps_its_bytes() {
        let mut memory = memmap2::MmapMut::map_anon(8 * HUGE_PAGE).unwrap();
        memory[5000] = 7;
        let start = memory.as_mut_ptr().expose_provenance();
        let asked = start + 5000..start + 5 * HUGE_PAGE + 77;
        // SAFETY: the memory is this test's.
        unsafe { prepare_pages(asked.clone()) };
        let mut pieces = within(asked, SMALL_PIECE).step_by(SMALL_PIECE);
        assert!(pieces.all(is_resident));
        assert_eq!(memory.iter().map(|&byte| u32::from(byte)).sum::<u32>(), 7);
    }
}
