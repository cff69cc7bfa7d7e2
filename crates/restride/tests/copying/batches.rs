//! Many copies as one transfer.

use restride::{Batch, Buffer, Device, Indices, Memory, Plan, Selection, Side, Stream, Transfer};

use crate::support::{counting, ints, on_host_and_gpu, pairs};

on_host_and_gpu!(
    a_paged_cache_takes_new_lists_and_reports_by_group,
    buffers_can_trade_places,
    a_bad_device_index_is_reported,
    misuse_is_refused
);

const LAYERS: usize = 6;

/// Blocks `from` of each layer to pages `to` of a pool of `[page, layer, 2]`, three layers a group.
fn offload<'a>(
    pool: &'a mut Buffer<i32>,
    to: &Indices<'a>,
    layers: &'a [Buffer<i32>],
    from: &Indices<'a>,
) -> restride::Result<Transfer<'a>> {
    let mut batch = Batch::new();
    let pool = batch.writable(pool);
    for (number, layer) in layers.iter().enumerate() {
        let pages = ints(&[3, LAYERS, 2]).range(1, number..number + 1)?;
        let layer = batch.readable(layer);
        batch.add(
            pool,
            Selection::indexed(pages, 0, to.clone())?,
            layer,
            Selection::indexed(ints(&[4, 1, 2]), 0, from.clone())?,
        )?;
        if number % 3 == 2 {
            batch.end_group();
        }
    }
    batch.finish()
}

fn layers(memory: Memory) -> Vec<Buffer<i32>> {
    (0..LAYERS as i32)
        .map(|layer| {
            Buffer::from_slice(memory, &(100 * layer..100 * layer + 8).collect::<Vec<_>>()).unwrap()
        })
        .collect()
}

/// The pool when each page holds the block named, or nothing.
fn pool_of(blocks: [Option<i32>; 3]) -> Vec<i32> {
    let page = |block: Option<i32>| {
        (0..2 * LAYERS as i32)
            .map(move |at| block.map_or(-1, |block| 100 * (at / 2) + 2 * block + at % 2))
    };
    blocks.into_iter().flat_map(page).collect()
}

fn a_paged_cache_takes_new_lists_and_reports_by_group(kinds: &[Memory]) {
    let stream = Stream::new(&if kinds.len() > 1 {
        Device::gpu(0).unwrap()
    } else {
        Device::host()
    })
    .unwrap();
    for (to, from) in pairs(kinds) {
        let (mut pool, layers) = (
            Buffer::from_slice(to, &pool_of([None; 3])).unwrap(),
            layers(from),
        );
        let first = offload(&mut pool, &(&[2, 0]).into(), &layers, &(&[3, 1]).into()).unwrap();
        let plan = Plan::new(&first).unwrap();
        // One launch or pipeline for each group.
        assert!(plan.to_string().matches(" kernel (").count() <= 2, "{plan}");
        plan.run(first).unwrap();
        assert_eq!(pool.to_vec().unwrap(), pool_of([Some(1), None, Some(3)]));

        let second = offload(&mut pool, &(&[1, 2]).into(), &layers, &(&[0, 0]).into()).unwrap();
        let groups = stream.enqueue_groups(&plan, second).unwrap();
        assert_eq!(
            groups.iter().map(|group| group.wait()).collect::<Vec<_>>(),
            [Ok(()), Ok(())]
        );
        assert_eq!(pool.to_vec().unwrap(), pool_of([Some(1), Some(0), Some(0)]));
    }
}

fn buffers_can_trade_places(kinds: &[Memory]) {
    for (first, second) in pairs(kinds) {
        let (mut a, mut b) = (
            counting(first, 3),
            Buffer::from_slice(second, &[7, 8, 9]).unwrap(),
        );
        let mut batch = Batch::new();
        let (x, y) = (batch.writable(&mut a), batch.writable(&mut b));
        batch.add(x, ints(&[3]), y, ints(&[3])).unwrap();
        batch.add(y, ints(&[3]), x, ints(&[3])).unwrap();
        batch.finish().unwrap().run().unwrap();
        assert_eq!(
            (a.to_vec().unwrap(), b.to_vec().unwrap()),
            (vec![7, 8, 9], vec![0, 1, 2])
        );
    }
}

fn a_bad_device_index_is_reported(kinds: &[Memory]) {
    for (to, from) in pairs(kinds) {
        let (mut pool, layers) = (
            Buffer::from_slice(to, &pool_of([None; 3])).unwrap(),
            layers(from),
        );
        let blocks = Buffer::from_slice(from, &[4, 2]).unwrap();
        let outcome = offload(&mut pool, &(&[0, 1]).into(), &layers, &(&blocks).into())
            .and_then(|mut transfer| transfer.run());
        assert_error!(
            outcome,
            BadIndex {
                side: Side::Source,
                index: 4,
                axis_len: 4
            }
        );
        // A lone kernel skips the row. Any other route refuses the list.
        let is_one_kernel =
            matches!(from, Memory::Device(_) | Memory::Managed(_)) && to != Memory::Pageable;
        assert_eq!(
            pool.to_vec().unwrap(),
            pool_of([None, is_one_kernel.then_some(2), None])
        );
    }
}

fn misuse_is_refused(kinds: &[Memory]) {
    for &memory in kinds {
        let (mut dst, src) = (counting(memory, 4), counting(memory, 4));
        let stranger = Batch::new().readable(&src);
        let mut batch = Batch::new();
        let (to, from) = (batch.writable(&mut dst), batch.readable(&src));
        assert_error!(
            batch.add(from, ints(&[1]), to, ints(&[1])),
            NotInBatch {
                side: Side::Destination
            }
        );
        assert_error!(
            batch.add(to, ints(&[1]), stranger, ints(&[1])),
            NotInBatch { side: Side::Source }
        );
        for part in [0..1, 1..3, 2..4] {
            batch
                .add(
                    to,
                    ints(&[4]).range(0, part.clone()).unwrap(),
                    from,
                    ints(&[part.len()]),
                )
                .unwrap();
        }
        assert_error!(
            batch.finish(),
            DestinationsOverlap {
                first: 1,
                second: 2
            }
        );
        assert_eq!(Batch::new().finish().unwrap().run(), Ok(()));
    }
}
