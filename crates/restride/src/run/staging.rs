//! The staging memory of one copy, and the hops that use it.

use restride_cuda as cuda;
use restride_layout::Chunk;
use smallvec::SmallVec;

use super::binding::{Berth, Binding};
use crate::Result;
use crate::cpu::Part;
use crate::gpu::{Gpu, Lease, Line, SpareEvent};
use crate::plan::{Hop, Staged};

pub(crate) struct Staging {
    slots: Vec<Lease>,
    scratches: Vec<Lease>,
    /// What was asked for: the GPU, the bytes of a chunk, the slots and the scratches.
    asked: (u32, [usize; 3]),
}

fn needs(staged: &Staged) -> [usize; 3] {
    [staged.chunk_bytes, staged.slots, staged.scratches]
}

impl Staging {
    /// What `staged` asks for or, when memory is short, less. Slots are always taken before
    /// scratch, so that no two copies wait for each other.
    pub fn lease(gpu: &Gpu, staged: &Staged) -> Result<Staging> {
        let slots = gpu
            .slots
            .lease_some(staged.chunk_bytes, staged.slots, staged.ring)?;
        let useful = if slots.is_empty() {
            usize::MAX
        } else {
            slots.len()
        };
        let scratches =
            gpu.scratch
                .lease_some(staged.chunk_bytes, staged.scratches.min(useful), 0)?;
        Ok(Staging {
            slots,
            scratches,
            asked: (staged.gpu, needs(staged)),
        })
    }

    /// Whether it is as good for `staged` as a lease of its own.
    pub fn serves(&self, staged: &Staged) -> bool {
        let (gpu, asked) = self.asked;
        gpu == staged.gpu
            && asked
                .into_iter()
                .zip(needs(staged))
                .all(|(asked, needed)| asked >= needed)
    }

    pub fn slot_count(&self) -> usize {
        self.slots.len()
    }

    pub fn scratch_count(&self) -> usize {
        self.scratches.len()
    }

    pub(super) fn berth(&self, number: usize) -> Berth {
        let pick = |leases: &[Lease]| {
            number
                .checked_rem(leases.len())
                .map_or(0, |at| leases[at].address)
        };
        Berth {
            slot: pick(&self.slots),
            scratch: pick(&self.scratches),
        }
    }
}

/// One leg of one chunk.
#[derive(Clone, Copy)]
pub(super) struct Leg<'a> {
    pub hops: &'a [Hop],
    pub binding: &'a Binding,
    pub chunk: Chunk,
    pub berth: Berth,
}

impl Leg<'_> {
    /// # Safety
    /// The leg is the CPU's, the binding is valid, the berth is this chunk's for now, and nothing
    /// else runs the same part.
    pub unsafe fn run_on_cpu(&self, part: Option<Part>) {
        // The CPU's leg is a single hop.
        let hop = &self.hops[0];
        let binding = self.binding.for_hop(hop, &self.chunk, self.berth);
        // SAFETY: as the caller promises; no other chunk names these destination bytes.
        unsafe { binding.run_part_on_cpu(&hop.step, part) };
    }

    /// # Safety
    /// As for [`Gpu::enqueue`]. The leg is `gpu`'s, and the berth is this chunk's when it runs.
    pub unsafe fn enqueue(&self, gpu: &Gpu, stream: cuda::Stream) -> Result<()> {
        self.hops.iter().try_for_each(|hop| {
            // SAFETY: as the caller promises.
            unsafe {
                gpu.enqueue(
                    &hop.step,
                    &self.binding.for_hop(hop, &self.chunk, self.berth),
                    stream,
                )
            }
        })
    }
}

/// Has `enqueue` put each chunk's first leg on one line and its second on the other, with the
/// staging memory as a ring between them. The second line ends up after all of the work.
///
/// `enqueue` is called with the line's context current. Events give a berth to one leg at a time,
/// but for scratch beside slots, which only one of the lines uses.
pub(super) fn relay(
    staged: &Staged,
    binding: &Binding,
    staging: &Staging,
    [first, second]: [&Line; 2],
    mut enqueue: impl FnMut(Leg<'_>, &Line) -> Result<()>,
) -> Result<()> {
    let count = staged.chunks.count();
    let ring = if staged.slots > 0 {
        &staging.slots
    } else {
        &staging.scratches
    }
    .len();
    let mut emptied: SmallVec<[Option<SpareEvent>; 8]> = (0..ring).map(|_| None).collect();
    for number in 0..count {
        let (chunk, place) = (staged.chunks.get(number), number % ring);
        let [filling, emptying] = staged.legs(chunk.shape).map(|hops| Leg {
            hops,
            binding,
            chunk,
            berth: staging.berth(place),
        });
        first.gpu.context.enter().and_then(|_current| {
            emptied[place]
                .iter()
                .try_for_each(|event| first.wait_for(event))?;
            enqueue(filling, first)
        })?;
        second.follow(first)?;
        let _current = second.gpu.context.enter()?;
        enqueue(emptying, second)?;
        emptied[place] = (number + ring < count)
            .then(|| second.record())
            .transpose()?;
    }
    Ok(())
}
