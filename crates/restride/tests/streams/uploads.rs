//! Filling views from iterators.

use restride::{Buffer, Memory, Pool, Selection, Side, Strided, ViewMut};

use crate::support::{Rig, all_are, ints, on_host_and_gpu};

on_host_and_gpu!(
    values_arrive_in_c_order_through_a_small_ring,
    rows_go_where_a_list_says,
    a_wrong_length_is_an_error
);

fn values_arrive_in_c_order_through_a_small_ring(rig: &Rig) {
    let (rows, columns) = (1201, 1500);
    let stream = rig.stream();
    for memory in [rig.device.memory(), Memory::Pageable] {
        let mut dst = Buffer::<[u32; 3]>::zeroed(memory, rows * columns).unwrap();
        let transposed = Strided::of::<[u32; 3]>(&[columns, rows])
            .unwrap()
            .permute(&[1, 0])
            .unwrap();
        let ring = if memory == Memory::Pageable {
            memory
        } else {
            Memory::Pinned
        };
        let scratch = || {
            Pool::of(ring)
                .unwrap()
                .statistics_by_tag()
                .get(Pool::SCRATCH_TAG)
                .map_or(0, |counts| counts.live)
        };
        let (before, mut most) = (scratch(), 0);
        let values = (0..(rows * columns) as u32).map(|n| {
            most = if n % 100_000 == 0 {
                most.max(scratch())
            } else {
                most
            };
            [n, !n, 7]
        });
        rig.delay(&stream);
        stream
            .upload(ViewMut::new(&mut dst, transposed).unwrap(), values)
            .unwrap()
            .wait()
            .unwrap();
        assert!(most <= before + (8 << 20));
        let expected = (0..rows * columns)
            .map(|at| (at % rows * columns + at / rows) as u32)
            .map(|n| [n, !n, 7]);
        assert!(dst.to_vec().unwrap().into_iter().eq(expected));
    }
}

fn rows_go_where_a_list_says(rig: &Rig) {
    let (stream, width) = (rig.stream(), 400_000);
    let mut dst = rig.filled(-1, 4 * width);
    let mut upload = |entries: &[i32]| {
        let list = Buffer::from_slice(rig.device.memory(), entries).unwrap();
        let rows = Selection::indexed(ints(&[4, width]), 0, &list).unwrap();
        stream
            .upload(
                ViewMut::new(&mut dst, rows)?,
                (0..3 * width).map(|at| (at / width) as i32),
            )?
            .wait()
    };
    upload(&[3, 0, 2]).unwrap();
    assert_error!(
        upload(&[1, 4, 2]),
        BadIndex {
            side: Side::Destination,
            index: 4,
            axis_len: 4
        }
    );
    let got = dst.to_vec().unwrap();
    assert!(
        got.chunks(width)
            .zip([1, -1, 2, 0])
            .all(|(row, value)| row.iter().all(|&element| element == value))
    );
}

/// Claims more than it has.
struct Boastful(std::ops::Range<i32>);

impl Iterator for Boastful {
    type Item = i32;

    fn next(&mut self) -> Option<i32> {
        self.0.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (5, Some(5))
    }
}

impl ExactSizeIterator for Boastful {}

fn a_wrong_length_is_an_error(rig: &Rig) {
    let (stream, mut dst) = (rig.stream(), rig.filled(-1, 5));
    assert_error!(
        stream.upload(&mut dst, 0..6),
        IteratorLength {
            expected: 5,
            got: 6
        }
    );
    assert_error!(
        stream.upload(&mut dst, Boastful(0..3)),
        IteratorLength {
            expected: 5,
            got: 3
        }
    );
    assert_error!(
        stream.upload(&mut dst, 0..5_u8),
        ElementMismatch { dst: 4, src: 1 }
    );
    assert!(all_are(&dst, -1));
    stream
        .upload(&mut rig.filled(0, 0), 0..0)
        .unwrap()
        .wait()
        .unwrap();
}
