//! Gives untouched memory its pages on many threads, before a copy fills it.
//!
//! Most of a copy into new memory goes on page faults. Its threads work side by side, so they also
//! wait for each other's, and several may clear the same huge page. Here each takes pages of its own.

use std::fs::File;
use std::hint::black_box;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicUsize};

use super::{Load, TEAM, spin_briefly, thread_limit};

/// The size of a huge page on x86-64.
pub(crate) const HUGE_PAGE: usize = 2 << 20;
/// No system has smaller pages.
const PAGE: usize = 4096;
/// The ordinary pages around the huge ones are shared out in pieces of this size, which is a
/// multiple of every system's page.
const SMALL_PIECE: usize = 128 << 10;

/// Memory that has no pages yet, in pieces that threads claim.
#[derive(Default)]
pub(crate) struct Untouched {
    /// What may become a huge page is one piece. Those come first, since they take longest.
    pieces: Vec<Range<usize>>,
    claimed: AtomicUsize,
    ended: AtomicUsize,
}

impl Untouched {
    /// The smallest download that is worth the microsecond of asking the system about its pages.
    pub const LEAST_DOWNLOAD: usize = 1 << 20;
    /// The same for a copy within the host, which is quicker.
    pub const LEAST_HOST_COPY: usize = 8 << 20;

    /// Those of `ranges` that seem to have no pages.
    ///
    /// # Safety
    /// The bytes may be written, and nothing else uses them until the result has been prepared.
    pub unsafe fn among(ranges: impl IntoIterator<Item = Range<usize>>) -> Untouched {
        let mut pieces = Vec::new();
        for range in ranges {
            let whole = within(range.clone(), SMALL_PIECE);
            let most_pieces = whole.len() / HUGE_PAGE + 2 * HUGE_PAGE / SMALL_PIECE;
            if !seems_untouched(&whole)
                // SAFETY: as the caller promises.
                || unsafe { is_shared(range.start) }
                || pieces.try_reserve(most_pieces).is_err()
            {
                continue;
            }
            let mut huge = within(whole.clone(), HUGE_PAGE);
            if huge.is_empty() {
                huge = whole.end..whole.end;
            }
            let cut = |range: Range<usize>, len| range.step_by(len).map(move |at| at..at + len);
            pieces.extend(cut(whole.start..huge.start, SMALL_PIECE));
            pieces.extend(cut(huge.end..whole.end, SMALL_PIECE));
            pieces.extend(cut(huge, HUGE_PAGE));
        }
        pieces.sort_unstable_by_key(|piece| (piece.len() < HUGE_PAGE, piece.start));
        Untouched {
            pieces,
            ..Untouched::default()
        }
    }

    /// How many threads the pieces that are left could use.
    pub fn threads(&self) -> usize {
        match self.pieces.len().saturating_sub(self.claimed.load(Relaxed)) {
            0 => 0,
            left => left.min(thread_limit()),
        }
    }

    /// Gives it its pages. No byte changes.
    #[inline]
    pub fn prepare(&self) {
        if let threads @ 1.. = self.threads() {
            TEAM.run(threads, Load::Computing, &|_| self.take_pieces());
        }
    }

    /// The same, for each of some threads that all go on to the copy. It returns when every piece has
    /// its pages, and waits only for threads that are at work on one.
    pub fn prepare_together(&self) {
        let has_ended = || self.ended.load(Acquire) == self.pieces.len();
        while !has_ended() {
            self.take_pieces();
            spin_briefly(has_ended);
            std::thread::yield_now();
        }
    }

    fn take_pieces(&self) {
        while let Some(piece) = self.pieces.get(self.claimed.fetch_add(1, Relaxed)) {
            // For ordinary pages, threads that fault get on twice as fast as with `MADV_POPULATE_WRITE`.
            // SAFETY: as the caller of `among` has promised.
            (piece.clone().step_by(PAGE)).for_each(|page| unsafe { touch(page) });
            self.ended.fetch_add(1, Release);
        }
    }
}

/// Asks for huge pages at those addresses, if they seem to have none of any size yet. That splits their
/// mapping, which `mremap` then refuses to resize, so it is not for just anybody's memory.
pub(crate) fn ask_for_huge_pages(addresses: Range<usize>) {
    let huge = within(addresses, HUGE_PAGE);
    if seems_untouched(&huge) {
        let first = ptr::without_provenance_mut(huge.start);
        // SAFETY: this advice changes no data, and the kernel checks the addresses.
        unsafe { libc::madvise(first, huge.len(), libc::MADV_HUGEPAGE) };
    }
}

/// It goes by the middle of these whole pieces, since an allocator may have written to either end.
fn seems_untouched(pieces: &Range<usize>) -> bool {
    !pieces.is_empty() && !is_resident(pieces.start + pieces.len() / 2 / SMALL_PIECE * SMALL_PIECE)
}

/// # Safety
/// The byte may be written, and nothing else uses it meanwhile.
unsafe fn touch(address: usize) {
    let byte = ptr::with_exposed_provenance_mut::<u8>(address);
    // SAFETY: as the caller promises. A plain read would first map the shared page of zeros.
    unsafe { AtomicU8::from_ptr(byte) }.fetch_add(black_box(0), Relaxed);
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

/// Whether the address lies in a shared mapping, such as `numpy.memmap` makes. The pages of a large
/// file would go to its disk twice if they were all touched first.
///
/// # Safety
/// As for [`touch`].
unsafe fn is_shared(address: usize) -> bool {
    /// The bit that says so in a page's entry, once it has been written.
    const SHARED: u64 = 1 << 61;
    // SAFETY: as the caller promises, and the system's call has no preconditions.
    let page = unsafe {
        touch(address);
        address as u64 / libc::sysconf(libc::_SC_PAGESIZE) as u64
    };
    let mut entry = [0; 8];
    let read = File::open("/proc/self/pagemap").and_then(|it| it.read_at(&mut entry, 8 * page));
    read.is_ok() && u64::from_ne_bytes(entry) & SHARED != 0
}

#[cfg(test)]
mod tests {
    use std::iter::once;

    use memmap2::MmapMut;

    use super::*;

    /// Prepares bytes of `memory`, and says which of the whole pieces among them then have pages.
    fn prepared(memory: &mut MmapMut, bytes: Range<usize>, how: fn(&Untouched)) -> Vec<bool> {
        let start = memory.as_mut_ptr().expose_provenance();
        let asked = start + bytes.start..start + bytes.end;
        // SAFETY: the memory is this test's.
        let untouched = unsafe { Untouched::among([asked.clone()]) };
        how(&untouched);
        let pieces = within(asked, SMALL_PIECE).step_by(SMALL_PIECE);
        pieces.map(is_resident).collect()
    }

    #[test]
    fn untouched_memory_gains_pages_and_keeps_its_bytes() {
        for how in [Untouched::prepare, Untouched::prepare_together] {
            for len in [HUGE_PAGE / 2, 5 * HUGE_PAGE + 77] {
                let mut memory = MmapMut::map_anon(8 * HUGE_PAGE).unwrap();
                // A huge page for this one write would hide the rest.
                let _ = memory.advise(memmap2::Advice::NoHugePage);
                memory[5000] = 7;
                assert!(!prepared(&mut memory, 5000..len, how).contains(&false));
                assert_eq!(memory.iter().map(|&byte| u32::from(byte)).sum::<u32>(), 7);
            }
        }
    }

    #[test]
    fn a_mapped_file_is_left_alone() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(64 * HUGE_PAGE as u64).unwrap();
        // SAFETY: nobody else has the file.
        let mut memory = unsafe { MmapMut::map_mut(&file) }.unwrap();
        let start = memory.as_mut_ptr().expose_provenance();
        // SAFETY: the memory is this test's.
        let untouched = unsafe { Untouched::among(once(start..start + memory.len())) };
        assert_eq!(untouched.threads(), 0);
    }
}
