//! Routes that pass each chunk of a copy through bounded staging memory.
//!
//! Staged data is dense in the host side's address order, so host memory is touched once, in
//! order, and the GPU does any reordering. Between two GPUs it is in the destination's order.

use restride_layout::{Axis, Chunks, Nest, Side};

use crate::Memory;
use crate::base::End;
use crate::base::tuning::LARGEST_CHUNK;
use crate::device::StagingNeeds;
use crate::engine::cpu::Options;
use crate::engine::gpu::class::Class;
use crate::engine::{Machine, Request, Step};
use crate::plan::Drive;

/// Chunks that a queued copy has under way at once.
const QUEUED_SLOTS: usize = 4;
/// A GPU writes a slot at a third of the speed while CPUs that have read it still cache it, so a
/// download goes round this much.
const DOWNLOAD_RING: usize = 48 << 20;
/// Smaller downloads gain nothing from that.
const RINGED_DOWNLOAD: usize = 64 << 10;
const MOST_RING_SLOTS: usize = 16;
/// Slots that let the CPU run ahead of a blocking upload.
const UPLOAD_SLOTS: usize = 6;
/// Pieces of scratch that a blocking pipeline's chunks take in turn, so that one's kernel hides
/// behind the next one's transfer.
const BLOCKING_SCRATCHES: usize = 2;
/// The same slows its reading of a slot, unless the CPUs wrote past their caches. That pays from
/// this size on.
const STREAMED_UPLOAD: usize = 64 << 10;
/// A GPU empties a slot faster than its peer can fill the next.
const PEER_SLOTS: usize = 2;
/// Bytes that a chunk should meet at a time in the GPU's memory, and in the host's.
const CHUNK_PIECES: [usize; 2] = [32, 4096];
pub(super) const CACHE_LINE: usize = 64;

/// A place on a chunk's way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Station {
    Source,
    /// Pinned memory, or else that of the route's receiver.
    Slot,
    /// Memory of the GPU.
    Scratch,
    Destination,
}

#[derive(Debug)]
pub(crate) struct Hop {
    pub to: Station,
    pub from: Station,
    pub step: Step,
}

#[derive(Debug)]
pub(crate) struct Staged {
    /// The GPU whose staging memory is used.
    pub gpu: u32,
    /// The GPU that has the slots, if they are not pinned.
    pub receiver: Option<u32>,
    pub chunks: Chunks,
    /// The way of each shape of chunk.
    pub hops: Vec<Vec<Hop>>,
    /// The size of a slot, and of a piece of scratch.
    pub chunk_bytes: usize,
    /// The threads of a blocking pipeline, and the parts into which they cut the CPU's leg of a chunk.
    pub threads: usize,
    pub parts: usize,
    pub slots: usize,
    /// The bytes that the slots of successive copies should go round.
    pub ring: usize,
    pub scratches: usize,
}

impl Staged {
    pub fn needs(&self) -> StagingNeeds {
        StagingNeeds {
            gpu: self.gpu,
            receiver: self.receiver,
            chunk_bytes: self.chunk_bytes,
            slots: self.slots,
            scratches: self.scratches,
            ring: self.ring,
        }
    }

    /// CPU threads pack into or unpack from pinned slots.
    pub fn through_cpu(
        request: &Request,
        gpu: u32,
        host: Side,
        drive: Drive,
        machine: &Machine,
    ) -> Staged {
        // Whoever has the wider numbers converts, so that the narrower ones cross the link.
        let needs_gpu = request
            .elementwise
            .is_some_and(|each| each.coefficients_on == Some(gpu));
        let converter = match request.unit(host) > request.unit(host.other()) && !needs_gpu {
            true => host,
            false => host.other(),
        };
        let (bytes, sizes) = (request.bytes_of(converter.other()), &machine.sizes);
        // Threads that convert go through more bytes than cross the link, so it takes more to fill that.
        let widening = request.unit(host) / request.unit(converter.other());
        let threads = machine
            .threads
            .min(sizes.pipeline_threads.saturating_mul(widening));
        let is_upload = host == Side::Source;
        // The chunks of a dense upload need no kernel, and so are cheap enough to be twice as many.
        let is_dense = request.nest.axes.is_empty()
            && request.packed.is_none()
            && request.elementwise.is_none();
        let finer = 1 + usize::from(is_upload && is_dense);
        // The first chunk's way in and the last one's way out overlap with nothing.
        let (least, share, most) = match drive {
            Drive::Blocking => (
                sizes.smallest_chunk / finer,
                bytes / (12 * finer),
                sizes.blocking_chunk,
            ),
            _ => (2 * sizes.smallest_chunk, bytes / 8, sizes.queued_chunk),
        };
        let limit = share.max(least).min(most);
        let streaming = bytes >= sizes.streaming_bytes || (is_upload && bytes >= STREAMED_UPLOAD);
        let options = Options {
            threads,
            simd: machine.simd,
            streaming,
        };
        let way = |[pack, unpack]: [Request; 2]| {
            if is_upload {
                let mut hops = vec![hop(
                    Station::Slot,
                    Station::Source,
                    Step::on_cpu(&pack, options),
                )];
                hops.extend(from_slot(gpu, unpack, pack.bytes(), machine));
                hops
            } else {
                let mut hops = into_slot(gpu, pack, machine);
                hops.push(hop(
                    Station::Destination,
                    Station::Slot,
                    Step::on_cpu(&unpack, options),
                ));
                hops
            }
        };
        let whole = axes_to_keep_whole(
            request,
            host.other(),
            limit,
            request.unit(converter.other()),
        );
        let staged = Staged {
            ring: if is_upload || bytes < RINGED_DOWNLOAD {
                0
            } else {
                DOWNLOAD_RING
            },
            ..Staged::new(request, gpu, limit, (is_upload, converter), &whole, way)
        };
        let download_slots = DOWNLOAD_RING.div_ceil(staged.chunk_bytes);
        let slots = match (is_upload, drive) {
            (true, Drive::Blocking) => UPLOAD_SLOTS,
            (true, _) => QUEUED_SLOTS,
            (false, _) => download_slots.clamp(QUEUED_SLOTS, MOST_RING_SLOTS),
        };
        if drive != Drive::Blocking {
            // One stream runs all of a queued copy's kernels.
            return staged.with_slots(slots, 1);
        }
        let chunk_threads = staged.hops[0]
            .iter()
            .map(|hop| hop.step.threads())
            .sum::<usize>();
        // Two chunks may name one row. Only atomic kernels can have both on their way out at once.
        let is_atomic = |hops: &Vec<Hop>| {
            hops.last()
                .and_then(|hop| hop.step.class())
                .is_some_and(Class::is_atomic)
        };
        if request.repeats() && !staged.hops.iter().all(is_atomic) {
            let threads = if is_upload { chunk_threads } else { 1 };
            return Staged {
                threads,
                parts: threads,
                ..staged.with_slots(slots, 1)
            };
        }
        // Finer chunks keep their number of parts, so that the first is full sooner.
        let parts = (chunk_threads * finer).min(threads);
        Staged {
            threads: threads.min(parts * staged.chunks.count()),
            parts,
            ..staged.with_slots(slots, BLOCKING_SCRATCHES)
        }
    }

    /// Pinned memory moves to or from device scratch in its own order.
    pub fn through_scratch(request: &Request, gpu: u32, host: Side, machine: &Machine) -> Staged {
        let way = |[pack, unpack]: [Request; 2]| {
            vec![
                hop(
                    Station::Scratch,
                    Station::Source,
                    Step::on_gpu(gpu, &pack, machine),
                ),
                hop(
                    Station::Destination,
                    Station::Scratch,
                    Step::on_gpu(gpu, &unpack, machine),
                ),
            ]
        };
        Staged::new(
            request,
            gpu,
            overlapping_chunk(request.bytes_of(host), machine),
            (host == Side::Source, host.other()),
            &[],
            way,
        )
    }

    /// The source's GPU packs into pinned slots, which the destination's reads over its link.
    pub fn through_host(request: &Request, to: u32, from: u32, machine: &Machine) -> Staged {
        let way = |[pack, mut unpack]: [Request; 2]| {
            let mut hops = into_slot(from, pack, machine);
            unpack.ends[Side::Source as usize] = End::scratch(Memory::Pinned);
            hops.push(hop(
                Station::Destination,
                Station::Slot,
                Step::on_gpu(to, &unpack, machine),
            ));
            hops
        };
        let request = request.normalised(Side::Destination);
        let converter = match request.elementwise.and_then(|each| each.coefficients_on) {
            Some(gpu) if gpu == to => Side::Destination,
            _ => Side::Source,
        };
        Staged::new(
            &request,
            from,
            machine.sizes.queued_chunk,
            (false, converter),
            &[],
            way,
        )
        .with_slots(QUEUED_SLOTS, 1)
    }

    /// The source's GPU packs, and sends to slots on the destination's, which unpacks. `request` is
    /// in the destination's order.
    pub fn to_peer(request: &Request, to: u32, from: u32, machine: &Machine) -> Staged {
        let is_managed = matches!(request.end(Side::Source).memory, Memory::Managed(_));
        let way = |[pack, mut unpack]: [Request; 2]| {
            let send = |station, nest| hop(Station::Slot, station, Step::to_peer(from, to, nest));
            let packing = Step::on_gpu(from, &pack, machine);
            let mut hops = match packing.class() {
                None if !is_managed => vec![send(Station::Source, packing.nest)],
                _ => vec![
                    hop(Station::Scratch, Station::Source, packing),
                    send(Station::Scratch, Nest::dense(pack.bytes())),
                ],
            };
            unpack.ends[Side::Source as usize] = End::scratch(Memory::Device(to));
            let unpacking = Step::on_gpu(to, &unpack, machine);
            hops.push(hop(Station::Destination, Station::Slot, unpacking));
            hops
        };
        // Whoever holds the coefficients converts. Otherwise the narrower numbers cross.
        let widens = request.unit(Side::Destination) > request.unit(Side::Source);
        let converter = match request.elementwise.and_then(|each| each.coefficients_on) {
            Some(gpu) if gpu == from => Side::Source,
            Some(gpu) if gpu == to => Side::Destination,
            _ if widens => Side::Destination,
            _ => Side::Source,
        };
        let limit = overlapping_chunk(request.bytes_of(converter.other()), machine);
        let unit = request.unit(converter.other());
        let whole = axes_to_keep_whole(request, Side::Source, limit, unit);
        Staged {
            receiver: Some(to),
            ..Staged::new(request, from, limit, (true, converter), &whole, way)
        }
        .with_slots(PEER_SLOTS, 1)
    }

    /// `way` turns the two halves of a chunk's copy, into scratch and out of it, into hops.
    /// The half that touches `converter` converts. If it `expands_late`, a broadcast is staged once
    /// and the second half repeats it. No chunk cuts the axes in `whole`.
    fn new(
        request: &Request,
        gpu: u32,
        limit: usize,
        (expands_late, converter): (bool, Side),
        whole: &[Axis],
        way: impl Fn([Request; 2]) -> Vec<Hop>,
    ) -> Staged {
        let skips_staging = |axis: &Axis| expands_late && axis.is_broadcast();
        let limit = match request.packed {
            // Whole scalars, with room for one more.
            Some(_) => {
                (limit.min(LARGEST_CHUNK - CACHE_LINE) / CACHE_LINE).max(1) * CACHE_LINE
                    / request.unit(converter.other())
            }
            None => (limit.min(LARGEST_CHUNK) / request.unit(converter.other())).max(1),
        };
        let limit = whole.iter().fold(limit, |limit, axis| limit / axis.len);
        let chunks = Chunks::new(&request.nest, limit, |axis| {
            skips_staging(axis) || whole.contains(axis)
        });
        let ends = Side::BOTH.map(|side| {
            let end = request.end(side);
            End {
                alignment: end.alignment.moved_by(chunks.shifts(side)),
                ..end
            }
        });
        let scratch = End::scratch(Memory::Device(gpu));
        let mut chunk_bytes = 0;
        let hops = chunks.shapes().iter().map(|shape| {
            let halves = request.halves(shape, ends, scratch, converter, skips_staging);
            chunk_bytes = chunk_bytes.max(halves[0].bytes());
            way(halves)
        });
        let hops = hops.collect();
        Staged {
            gpu,
            receiver: None,
            scratches: chunks.count().min(2),
            chunks,
            hops,
            chunk_bytes,
            threads: 0,
            parts: 0,
            slots: 0,
            ring: 0,
        }
    }

    /// It takes no more slots than it has chunks, and scratch only if some hop needs it.
    fn with_slots(mut self, slots: usize, scratches: usize) -> Staged {
        let mut hops = self.hops.iter().flatten();
        let needs_scratch = hops.any(|hop| hop.to == Station::Scratch);
        self.slots = slots.min(self.chunks.count());
        self.scratches = scratches.min(self.slots) * usize::from(needs_scratch);
        self
    }

    /// The GPU that runs each leg; none for the CPU.
    pub fn gpus(&self) -> [Option<u32>; 2] {
        self.legs(0).map(|hops| hops[0].step.gpu())
    }

    /// The hops of a shape of chunk: up to the slot, or else the scratch, and on from it. Each leg
    /// has one actor, the CPU or a GPU.
    pub fn legs(&self, shape: usize) -> [&[Hop]; 2] {
        let hops = &self.hops[shape];
        let second = hops.iter().position(|hop| hop.from == Station::Slot);
        hops.split_at(second.unwrap_or(1)).into()
    }
}

/// The bytes in a chunk of a route on which `bytes` cross while kernels work on earlier chunks. Only
/// the last chunk's kernel is not hidden that way.
fn overlapping_chunk(bytes: usize, machine: &Machine) -> usize {
    let sizes = &machine.sizes;
    (bytes / 4)
        .max(4 * sizes.smallest_chunk)
        .min(sizes.queued_chunk)
}

/// The innermost axes of `device`, if chunks of `limit` bytes in the host's order would cut them so
/// short that a kernel had to scatter, and if the host's pieces stay long with them whole. A
/// chunk has `unit` bytes for each that the nest counts. A receiving GPU is like the host here.
fn axes_to_keep_whole(request: &Request, device: Side, limit: usize, unit: usize) -> Vec<Axis> {
    let (nest, [device_piece, host_piece]) = (&request.nest, CHUNK_PIECES);
    let run = nest.run * unit;
    if request.packed.is_some() || nest.axes.iter().any(Axis::is_broadcast) {
        return Vec::new();
    }
    let mut inner_first: Vec<usize> = (0..nest.axes.len()).collect();
    inner_first.sort_by_key(|&at| nest.axes[at].step(device).stride.unsigned_abs());
    let (mut whole, mut piece, mut room) = (Vec::new(), run, limit);
    for at in inner_first {
        let axis = nest.axes[at];
        let inside = nest.axes[at + 1..]
            .iter()
            .filter(|axis| !whole.contains(*axis));
        let taken = room / inside.fold(run, |bytes, axis| bytes * axis.len);
        if axis.is_listed() || piece * taken.clamp(1, axis.len) >= device_piece {
            break;
        }
        if taken < axis.len {
            if room / axis.len < host_piece {
                break;
            }
            room /= axis.len;
            whole.push(axis);
        }
        piece *= axis.len;
    }
    whole
}

fn hop(to: Station, from: Station, step: Step) -> Hop {
    Hop { to, from, step }
}

/// The driver copy between a slot and the dense side of `half`.
fn over_link(gpu: u32, half: &Request, bytes: usize, slot: Side, machine: &Machine) -> Step {
    let mut ends = [End::scratch(Memory::Device(gpu)); 2];
    ends[slot as usize].memory = Memory::Pinned;
    Step::on_gpu(
        gpu,
        &half.part(Nest::dense(bytes), ends[0], ends[1]),
        machine,
    )
}

fn into_slot(gpu: u32, pack: Request, machine: &Machine) -> Vec<Hop> {
    let (step, link_bytes) = (Step::on_gpu(gpu, &pack, machine), pack.bytes());
    if step.class().is_none() {
        return vec![hop(
            Station::Slot,
            Station::Source,
            Step { link_bytes, ..step },
        )];
    }
    let download = over_link(gpu, &pack, link_bytes, Side::Destination, machine);
    vec![
        hop(Station::Scratch, Station::Source, step),
        hop(Station::Slot, Station::Scratch, download),
    ]
}

fn from_slot(gpu: u32, unpack: Request, link_bytes: usize, machine: &Machine) -> Vec<Hop> {
    let step = Step::on_gpu(gpu, &unpack, machine);
    if step.class().is_none() {
        return vec![hop(
            Station::Destination,
            Station::Slot,
            Step { link_bytes, ..step },
        )];
    }
    let upload = over_link(gpu, &unpack, link_bytes, Side::Source, machine);
    vec![
        hop(Station::Scratch, Station::Slot, upload),
        hop(Station::Destination, Station::Scratch, step),
    ]
}
