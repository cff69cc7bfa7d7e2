//! How many kernels a process compiles for copies of many unrelated layouts.

use std::time::Instant;

use anyhow::Result;
use fastrand::Rng;
use rayon::prelude::*;
use restride::{Buffer, Device, Memory, Strided, View, ViewMut};

use super::Figure;
use super::child::{FreshCache, Probe};

const COPIES: u64 = 1000;
const TARGET: f64 = 60.0;

pub fn measure(_: &Device) -> Result<Vec<Figure>> {
    let cache = FreshCache::new()?;
    let seconds: f64 = cache.run_child(Probe::RandomCopies)?;
    let figure = Figure::new(
        format!("{COPIES} random copies: compiled"),
        cache.entries()? as f64,
        "kernels",
    );
    Ok(vec![
        figure.target(TARGET).note(format!("in {seconds:.1} s")),
    ])
}

/// The child's part, which gives the seconds that it took. Threads let compilations overlap, and
/// each class is still compiled once.
pub fn probe() -> Result<f64> {
    let start = Instant::now();
    (0..COPIES)
        .into_par_iter()
        .try_for_each(|seed| -> Result<()> {
            let [written, read] = layouts(&mut Rng::with_seed(seed).fork())?;
            let memory = |layout: &Strided| {
                Buffer::<u8>::zeroed(Memory::Device(0), layout.span().end as usize)
            };
            let (mut to, from) = (memory(&written)?, memory(&read)?);
            Ok(restride::copy(
                ViewMut::new(&mut to, written)?,
                View::new(&from, read)?,
            )?)
        })?;
    Ok(start.elapsed().as_secs_f64())
}

/// A destination, which is dense half of the time, and a source.
fn layouts(random: &mut Rng) -> Result<[Strided; 2]> {
    let element_size = 1 << random.u32(0..=4);
    let shape = shape(random);
    let written = if random.bool() {
        Strided::dense(element_size, &shape)?
    } else {
        view(random, element_size, &shape)?
    };
    Ok([written, view(random, element_size, &shape)?])
}

/// Up to five axes and about 2^10 to 2^20 elements, with powers of two as common as other lengths.
fn shape(random: &mut Rng) -> Vec<usize> {
    let bits = 10.0 + 10.0 * random.f64();
    let shares: Vec<f64> = (0..random.usize(1..=5))
        .map(|_| 0.05 + random.f64())
        .collect();
    let total: f64 = shares.iter().sum();
    let length = |share: &f64| {
        let bits = bits * share / total;
        let bits = if random.bool() { bits.round() } else { bits };
        bits.exp2().round() as usize
    };
    shares.iter().map(length).collect()
}

/// A view of `shape`, cut from an array whose axes are in a random order.
fn view(random: &mut Rng, element_size: usize, shape: &[usize]) -> Result<Strided> {
    let mut order: Vec<usize> = (0..shape.len()).collect();
    random.shuffle(&mut order);
    let mut array = vec![0; shape.len()];
    let mut cuts = Vec::new();
    for (&axis, &len) in order.iter().zip(shape) {
        // Whole, cropped, every other position, or reversed.
        let (extent, start, step) = match random.u32(0..8) {
            0..4 => (len, 0, 1),
            4..6 => (len + 4, random.usize(0..=4), 1),
            6 => (2 * len, 0, 2),
            _ => (len, len - 1, -1),
        };
        array[axis] = extent;
        cuts.push((start, len, step));
    }
    let mut view = Strided::dense(element_size, &array)?.permute(&order)?;
    for (axis, (start, len, step)) in cuts.into_iter().enumerate() {
        view = view.slice(axis, start, len, step)?;
    }
    Ok(view)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_copies_are_valid_and_modest_and_reach_every_family() -> Result<()> {
        let mut families = BTreeSet::new();
        for seed in 0..COPIES {
            let [written, read] = layouts(&mut Rng::with_seed(seed).fork())?;
            assert!(written.span().end.max(read.span().end) < 1 << 30);
            let gpu = Memory::Device(0);
            families.extend(restride::explain(gpu, written, gpu, read)?.kernel);
        }
        assert!(
            families.is_superset(&["rows", "shuffle", "tile"].into()),
            "{families:?}"
        );
        Ok(())
    }
}
