//! Contiguous sides that overlap, in a single pass over memory and with no temporary.

use std::ops::Range;
use std::ptr::{self, copy_nonoverlapping, with_exposed_provenance_mut};

use restride_layout::Side;

use super::streamer::Stage;
use super::vector::prefetch_bytes;
use super::{FETCH_AHEAD, TRAFFIC_PER_THREAD};
use crate::base::float_mode::DefaultFloatMode;
use crate::base::operation::{Arithmetic, Coefficients, Conversion};
use crate::base::team::{MAX_THREADS, piece_count, share};
use crate::engine::{Binding, Request};

/// An operation's loop needs its sides apart, so its source goes through the stack. With so few
/// bytes at a time, that hides behind the wait for memory.
const BLOCK_BYTES: usize = 512;
/// One thread's `memmove` is as fast as this many that go through a temporary in two passes.
const THREADS_FOR_TWO_PASSES: usize = 2;

#[derive(Debug)]
pub(crate) struct InPlace {
    bytes: usize,
    /// From each [`Side`]'s address to its first byte.
    offsets: [isize; 2],
    /// None for a plain copy.
    conversion: Option<Conversion>,
    threads: usize,
}

impl InPlace {
    /// None unless both sides are contiguous and equally long, and one pass is the faster way.
    pub fn new(request: &Request, threads: usize) -> Option<InPlace> {
        let is_contiguous = |side: Side| {
            let size = request.unit(Side::Destination);
            request.unit(side) == size
                && request
                    .nest
                    .axes
                    .iter()
                    .all(|axis| axis.step(side).is_even(size))
        };
        let conversion = match (&request.packed, request.elementwise) {
            (None, None) if request.nest.axes.is_empty() && threads <= THREADS_FOR_TWO_PASSES => {
                None
            }
            (None, Some(each))
                if each.coefficients == [None; 2] && Side::BOTH.into_iter().all(is_contiguous) =>
            {
                Some(each.conversion)
            }
            _ => return None,
        };
        Some(InPlace {
            bytes: request.bytes(),
            offsets: Side::BOTH.map(|side| request.nest.offset(side)),
            conversion,
            threads: (request.bytes() / TRAFFIC_PER_THREAD).clamp(1, threads.min(MAX_THREADS)),
        })
    }

    fn starts(&self, addresses: [usize; 2]) -> [usize; 2] {
        [0, 1].map(|side| addresses[side].wrapping_add_signed(self.offsets[side]))
    }

    /// Whether it can run at `addresses`. An operation needs each scalar to lie on its own source.
    pub fn serves(&self, addresses: [usize; 2]) -> bool {
        let [dst, src] = self.starts(addresses);
        self.conversion.is_none() || dst == src
    }

    /// # Safety
    /// It [serves](InPlace::serves) the binding's addresses, where the bytes of both sides are valid, and
    /// nothing else uses them meanwhile.
    pub unsafe fn run(&self, binding: &Binding) {
        let _mode = DefaultFloatMode::enter();
        let [dst, src] = self.starts(binding.addresses);
        let pointer = with_exposed_provenance_mut::<u8>;
        let Some(conversion) = self.conversion else {
            // SAFETY: the function's contract.
            return unsafe { ptr::copy(pointer(src), pointer(dst), self.bytes) };
        };
        let work = |blocks: Range<usize>| {
            let (mut stage, arithmetic) =
                (Stage::<BLOCK_BYTES>::new(), Arithmetic::new(conversion));
            let numbers =
                Coefficients::uniform(binding.coefficients.each_ref().map(|it| &it.number));
            for start in blocks.map(|block| block * BLOCK_BYTES) {
                let (place, bytes) = (pointer(dst + start), BLOCK_BYTES.min(self.bytes - start));
                prefetch_bytes(place.wrapping_add(FETCH_AHEAD), BLOCK_BYTES);
                // SAFETY: the function's contract. A block is whole scalars, and only this thread's.
                unsafe {
                    copy_nonoverlapping(place, stage.start(), bytes);
                    arithmetic.apply(place, stage.start(), bytes / conversion.to.size(), numbers);
                }
            }
        };
        let blocks = self.bytes.div_ceil(BLOCK_BYTES);
        let piece = blocks.div_ceil(piece_count(self.bytes, self.threads));
        share(self.threads, blocks, piece, &work);
    }
}
