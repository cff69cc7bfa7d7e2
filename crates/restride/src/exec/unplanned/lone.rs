//! One copy that reaches a GPU, and is like one that this thread has made lately.
//!
//! Making and checking views takes a microsecond, beside the five of a kernel's launch. A cached plan
//! for the same layouts and kinds of memory shows that they passed those checks before, so here only
//! the addresses are looked at. Any other copy is *declined*, and the caller makes a transfer of it,
//! which leaves a plan for the next time.

use std::ops::Range;

use smallvec::smallvec;

use super::{HostArray, meet};
use crate::base::team::Untouched;
use crate::base::{Alignment, End};
use crate::describe::Extent;
use crate::exec::blocking::{bare_step, run_bare, to_end};
use crate::exec::bound_copy::{BoundCopy, Operand};
use crate::exec::plan::Subplan;
use crate::sync::Uses;
use crate::{Event, Memory, Plan, Result, Stream};

/// For front ends: a copy between two arrays, which has been found valid. It casts if their types of
/// number differ. In each array of two the destination comes first.
pub struct LoneCopy {
    subplan: Subplan,
    /// The address of each side's first element.
    origins: [usize; 2],
    /// From each side's lowest byte to just past its highest.
    pub spans: [Range<usize>; 2],
    /// The kind of each side's memory.
    pub memories: [Memory; 2],
}

impl LoneCopy {
    /// `gpus` has the GPU that each side is said to be on. None declines the copy.
    #[inline]
    pub fn new(sides: [&HostArray<'_>; 2], gpus: [Option<u32>; 2]) -> Option<LoneCopy> {
        let [dst, src] = sides;
        let spans = [dst.addresses()?, src.addresses()?];
        if meet(&spans[0], &spans[1]) {
            return None;
        }
        let end = |at: usize| {
            let found = Extent::classified(spans[at].start, spans[at].len()).ok()?;
            let memory = found.memory.unwrap_or(Memory::Pageable);
            // A large copy gains nothing here, and its pageable destination may need pages.
            let is_large =
                memory == Memory::Pageable && spans[at].len() >= Untouched::LEAST_DOWNLOAD;
            let alignment = Alignment::of(sides[at].address);
            (memory.gpu() == gpus[at] && !is_large).then_some(End { memory, alignment })
        };
        let ends = [end(0)?, end(1)?];
        Some(LoneCopy {
            subplan: Plan::recent_between(sides, ends)?,
            origins: [dst.address, src.address],
            spans,
            memories: ends.map(|end| end.memory),
        })
    }

    /// Makes the copy, and returns when it is done.
    ///
    /// # Safety
    /// The arrays are allocated, and the destination may be written. Nothing else writes either, or
    /// reads the destination, until the copy has ended.
    ///
    /// # Errors
    /// Those of [`Transfer::run`](crate::Transfer::run).
    #[inline]
    pub unsafe fn run(&self) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            match bare_step(&self.subplan) {
                Some(step) => run_bare(step, self.origins),
                None => to_end(&mut self.bound(), &Untouched::default()),
            }
        }
    }

    /// Queues the copy, and gives the event at its end.
    ///
    /// # Safety
    /// As for [`LoneCopy::run`], except for work that the stream keeps in order.
    ///
    /// # Errors
    /// Those of [`Stream::copy`]. Nothing of the copy is then under way.
    #[inline]
    pub unsafe fn submit(&self, stream: &Stream) -> Result<Event> {
        (stream.submit_copy(self.bound(), Uses::new(), true)).map(Event::from_submission)
    }

    #[inline(always)]
    fn bound(&self) -> BoundCopy {
        let side = |at: usize| Operand::without_list(self.origins[at], self.spans[at].start);
        BoundCopy::new(&self.subplan, smallvec![[side(0), side(1)]])
    }
}
