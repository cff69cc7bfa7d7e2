//! What a job must write and how much memory it must touch, from its runs alone.

use super::job::{Arithmetic, Job, Run};
use crate::bench::route::{Place, Route};

/// The unit in which a GPU reads and writes its memory.
const SECTOR_BYTES: usize = 32;

/// Does to `destination` what the job's transfer must.
pub fn apply(job: &Job, source: &[u8], destination: &mut [u8]) {
    match job.arithmetic {
        Arithmetic::None => (job.runs)(&mut |Run { from, to, len }| {
            destination[to..][..len].copy_from_slice(&source[from..][..len]);
        }),
        Arithmetic::F32ToBf16 => combine(job, source, destination, |_, number| {
            bf16_of_finite(u32::from_le_bytes(number)).to_le_bytes()
        }),
        Arithmetic::U8ToF16 => combine(job, source, destination, |_, [number]| {
            f16_of(number).to_le_bytes()
        }),
        Arithmetic::SumF32 => combine(job, source, destination, |total, number| {
            (f32::from_le_bytes(total) + f32::from_le_bytes(number)).to_le_bytes()
        }),
    }
}

fn combine<const FROM: usize, const TO: usize>(
    job: &Job,
    source: &[u8],
    destination: &mut [u8],
    result: impl Fn([u8; TO], [u8; FROM]) -> [u8; TO],
) {
    let (source, _) = source.as_chunks::<FROM>();
    let (destination, _) = destination.as_chunks_mut::<TO>();
    (job.runs)(&mut |Run { from, to, len }| {
        for (old, &number) in destination[to..][..len].iter_mut().zip(&source[from..]) {
            *old = result(*old, number);
        }
    });
}

/// Rounds to nearest even.
fn bf16_of_finite(f32_bits: u32) -> u16 {
    ((f32_bits + 0x7fff + ((f32_bits >> 16) & 1)) >> 16) as u16
}

/// Every `u8` is exact in an `f16`, so only the exponent's bias changes.
fn f16_of(number: u8) -> u16 {
    match number {
        0 => 0,
        _ => ((f32::from(number).to_bits() >> 13) - ((127 - 15) << 10)) as u16,
    }
}

/// The size of the dense copy that the job is measured against.
pub fn reference_bytes(job: &Job, route: Route) -> usize {
    if (route.from, route.to) == (Place::Device, Place::Device) {
        // A dense copy reads and writes each of its bytes.
        return sector_traffic(job) / 2;
    }
    // Only the narrower type of a conversion has to cross the link.
    let (from_size, to_size) = job.arithmetic.number_sizes();
    job.packed_bytes / to_size * from_size.min(to_size)
}

/// The bytes of the sectors touched. A sector that must be read to be written counts twice.
fn sector_traffic(job: &Job) -> usize {
    let (from_size, to_size) = job.arithmetic.number_sizes();
    let [mut read, mut written] = [job.source, job.destination]
        .map(|arrays| vec![0_u8; arrays.total_bytes().div_ceil(SECTOR_BYTES)]);
    (job.runs)(&mut |Run { from, to, len }| {
        count_bytes_by_sector(&mut read, from * from_size, len * from_size);
        count_bytes_by_sector(&mut written, to * to_size, len * to_size);
    });
    let touched = |sectors: &[u8]| sectors.iter().filter(|&&bytes| bytes > 0).count();
    let overwritten = match job.arithmetic {
        Arithmetic::SumF32 => 0,
        _ => written
            .iter()
            .filter(|&&bytes| usize::from(bytes) == SECTOR_BYTES)
            .count(),
    };
    (touched(&read) + 2 * touched(&written) - overwritten) * SECTOR_BYTES
}

fn count_bytes_by_sector(sectors: &mut [u8], mut start: usize, len: usize) {
    let end = start + len;
    while start < end {
        let sector = start / SECTOR_BYTES;
        let stop = end.min((sector + 1) * SECTOR_BYTES);
        sectors[sector] = sectors[sector].saturating_add((stop - start) as u8);
        start = stop;
    }
}

#[cfg(test)]
mod tests {
    use super::super::job::Packing;
    use super::super::typed;
    use super::*;

    #[test]
    fn a_partly_written_sector_counts_twice() {
        // Each of 65,536 doubles has a sector of its own, and four fill a packed one.
        let traffic = |packing| sector_traffic(&typed::nas_mg_x().unwrap().whole(packing).unwrap());
        assert_eq!(traffic(Packing::Pack), 65_536 * (32 + 8));
        assert_eq!(traffic(Packing::Unpack), 65_536 * (8 + 64));
    }

    #[test]
    fn conversions_give_the_known_bits() {
        assert_eq!([0, 1, 255].map(f16_of), [0, 0x3c00, 0x5bf8]);
        let ties_and_above = [0x3f80_8000, 0x3f81_8000, 0x3f80_8001];
        assert_eq!(ties_and_above.map(bf16_of_finite), [0x3f80, 0x3f82, 0x3f81]);
    }
}
