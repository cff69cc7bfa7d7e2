//! The cases that are one batch over many separate arrays.

use std::cell::Cell;
use std::ops::Range;

use anyhow::Result;
use restride::{
    Batch, IndexList, Layout, Order, Region, RegionMut, Scalar, Selection, Strided, Transfer,
};

use super::job::{Arithmetic, Arrays, Job, Packing};

/// A copy between one of the many arrays and the packed one.
struct Part {
    array: usize,
    scattered: Selection<'static>,
    packed: Selection<'static>,
}

fn batch<'a>(
    packing: Packing,
    destinations: &'a mut [RegionMut<'_>],
    sources: &'a [Region<'_>],
    parts: impl Iterator<Item = Result<Part>>,
) -> Result<Transfer<'a>> {
    let mut batch = Batch::new();
    let written: Vec<_> = destinations
        .iter_mut()
        .map(|to| batch.writable(to))
        .collect();
    let read: Vec<_> = sources.iter().map(|from| batch.readable(from)).collect();
    for part in parts {
        let part = part?;
        let ((source, from), (destination, to)) =
            packing.orient((part.array, part.scattered), (0, part.packed));
        batch.add(written[destination], to, read[source], from)?;
    }
    Ok(batch.finish()?)
}

const FIELDS: usize = 8;
const SIDE: usize = 262;
const GHOSTS: usize = 3;
const FIELD_BYTES: usize = SIDE.pow(3) * 8;

/// The field and the box of each region. As in a halo exchange, the inner layers are packed and
/// the ghost layers unpacked: the inner faces share their edges, so they cannot all be written.
fn halo_regions(packing: Packing) -> impl Iterator<Item = (usize, [Range<usize>; 3])> {
    let inset = if packing == Packing::Pack { GHOSTS } else { 0 };
    let along = move |position| match position {
        0 => inset..inset + GHOSTS,
        1 => GHOSTS..SIDE - GHOSTS,
        _ => SIDE - inset - GHOSTS..SIDE - inset,
    };
    let neighbours = (0..27)
        .map(|number| [number / 9, number / 3 % 3, number % 3])
        .filter(|&positions| positions != [1; 3]);
    (0..FIELDS).flat_map(move |field| {
        let region = move |positions: [usize; 3]| (field, positions.map(along));
        neighbours.clone().map(region)
    })
}

pub fn halo26(packing: Packing) -> Result<Job> {
    let packed_bytes = FIELDS * (SIDE.pow(3) - (SIDE - 2 * GHOSTS).pow(3)) * 8;
    let message = Strided::dense(1, &[packed_bytes])?;
    let fields = Arrays {
        count: FIELDS,
        bytes_each: FIELD_BYTES,
    };
    let (source, destination) = packing.orient(fields, Arrays::one(packed_bytes));
    Ok(Job {
        source,
        destination,
        packed_bytes,
        arithmetic: Arithmetic::None,
        build: Box::new(move |destinations, sources| {
            let (double, mut end) = (Layout::scalar(Scalar::F64), 0);
            let parts = halo_regions(packing).map(|(array, ranges)| {
                let starts = ranges.each_ref().map(|range| range.start);
                let sizes = ranges.map(|range| range.len());
                let region = Layout::subarray(&[SIDE; 3], &sizes, &starts, Order::C, &double)?;
                end += region.size();
                Ok(Part {
                    array,
                    scattered: Selection::typed(region.clone(), 1, 0)?,
                    packed: message.range(0, end - region.size()..end)?.into(),
                })
            });
            batch(packing, destinations, sources, parts)
        }),
        is_rebuilt: false,
        runs: Box::new(move |visit| {
            let mut packed = 0;
            for (field, [planes, rows, columns]) in halo_regions(packing) {
                for plane in planes {
                    for row in rows.clone() {
                        let cell = (plane * SIDE + row) * SIDE + columns.start;
                        let len = columns.len() * 8;
                        visit(packing.run(field * FIELD_BYTES + cell * 8, packed, len));
                        packed += len;
                    }
                }
            }
        }),
    })
}

const LAYERS: usize = 64;
const BLOCKS: usize = 2048;
const PAGES: usize = 1024;
const MOVED: usize = 512;
const BLOCK_BYTES: usize = 32 << 10;

pub fn kv_layers(packing: Packing) -> Result<Job> {
    let mut random = fastrand::Rng::with_seed(1);
    let [blocks, pages] = [BLOCKS, PAGES].map(|bound| {
        let mut chosen = random.choose_multiple(0..bound as i64, MOVED);
        random.shuffle(&mut chosen);
        chosen
    });
    let layer = Strided::dense(1, &[BLOCKS, 1, BLOCK_BYTES])?;
    let pool = Strided::dense(1, &[PAGES, LAYERS, BLOCK_BYTES])?;
    let layers = Arrays {
        count: LAYERS,
        bytes_each: layer.bytes(),
    };
    let (source, destination) = packing.orient(layers, Arrays::one(pool.bytes()));
    let (lists, rotation) = ([blocks.clone(), pages.clone()], Cell::new(0));
    Ok(Job {
        source,
        destination,
        packed_bytes: LAYERS * MOVED * BLOCK_BYTES,
        arithmetic: Arithmetic::None,
        build: Box::new(move |destinations, sources| {
            // Rotating both lists gives each run other entries, but the same result.
            let first = rotation.replace((rotation.get() + 1) % MOVED);
            let [blocks, pages] = lists
                .each_ref()
                .map(|list| IndexList::new(&[&list[first..], &list[..first]].concat()));
            let parts = (0..LAYERS).map(|array| {
                Ok(Part {
                    array,
                    scattered: Selection::indexed(layer.clone(), 0, blocks.clone())?,
                    packed: Selection::indexed(pool.range(1, array..array + 1)?, 0, pages.clone())?,
                })
            });
            batch(packing, destinations, sources, parts)
        }),
        is_rebuilt: true,
        runs: Box::new(move |visit| {
            for layer in 0..LAYERS {
                for (&block, &page) in blocks.iter().zip(&pages) {
                    let in_layers = (layer * BLOCKS + block as usize) * BLOCK_BYTES;
                    let in_pool = (page as usize * LAYERS + layer) * BLOCK_BYTES;
                    visit(packing.run(in_layers, in_pool, BLOCK_BYTES));
                }
            }
        }),
    })
}
