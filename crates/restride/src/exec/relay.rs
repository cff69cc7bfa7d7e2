//! Passes the chunks of a staged copy through its staging memory.
//!
//! Each chunk has two *legs*: leg 0 fills its staging memory, and leg 1 empties it.

use smallvec::SmallVec;

use crate::Result;
use crate::device::{RawStream, SpareEvent, Staging};
use crate::engine::{Binding, Step};
use crate::plan::{Staged, Station};

/// One run of a staged route.
#[derive(Clone, Copy)]
pub(super) struct Relay<'a> {
    pub staged: &'a Staged,
    pub binding: &'a Binding,
    pub staging: &'a Staging,
}

impl<'a> Relay<'a> {
    /// The steps of one leg of chunk `number`, each with its addresses.
    pub fn leg(self, number: usize, leg: usize) -> impl Iterator<Item = (&'a Step, Binding)> {
        let chunk = self.staged.chunks.get(number);
        let ([dst, src], [slot, scratch]) =
            (self.binding.addresses, self.staging.for_chunk(number));
        let address = move |station| match station {
            Station::Destination => dst.wrapping_add_signed(chunk.dst_shift),
            Station::Source => src.wrapping_add_signed(chunk.src_shift),
            Station::Slot => slot,
            Station::Scratch => scratch,
        };
        self.staged.legs(chunk.shape)[leg].iter().map(move |hop| {
            let mut binding = self.binding.skipping_to(&chunk);
            binding.addresses = [hop.to, hop.from].map(address);
            (&hop.step, binding)
        })
    }

    /// Has `enqueue` put each chunk's first leg on one stream and its second on the other, with the
    /// staging memory as a ring between them. The second stream ends up after all of the work.
    ///
    /// `enqueue` is called with the stream's context current. Events keep two legs from using a
    /// chunk's memory at once. Scratch beside slots needs none, since only one of the streams uses it.
    pub fn enqueue(
        self,
        [first, second]: [&RawStream; 2],
        mut enqueue: impl FnMut(&Step, &Binding, &RawStream) -> Result<()>,
    ) -> Result<()> {
        let count = self.staged.chunks.count();
        let ring = match self.staged.slots {
            0 => self.staging.scratches.len(),
            _ => self.staging.slots.len(),
        };
        let mut emptied: SmallVec<[Option<SpareEvent>; 8]> = (0..ring).map(|_| None).collect();
        for number in 0..count {
            let mut enqueue_leg = |leg, stream| {
                (self.leg(number, leg))
                    .try_for_each(|(step, binding)| enqueue(step, &binding, stream))
            };
            let emptied = &mut emptied[number % ring];
            first.enter().and_then(|_current| {
                emptied.iter().try_for_each(|event| first.wait_for(event))?;
                enqueue_leg(0, first)
            })?;
            second.follow(first)?;
            let _current = second.enter()?;
            enqueue_leg(1, second)?;
            *emptied = (number + ring < count)
                .then(|| second.record())
                .transpose()?;
        }
        Ok(())
    }
}
