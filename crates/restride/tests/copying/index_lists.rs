//! Rows chosen by index lists.

use restride::{
    Buffer, Error, IndexList, Memory, Plan, Selection, Side, Strided, Transfer, View, ViewMut,
    copy, copy_within,
};

use crate::support::{counting, ints, on_host_and_gpu, pairs};

on_host_and_gpu!(
    blocks_move_within_one_pool,
    entries_may_be_usize,
    bad_host_lists_are_refused,
    bad_device_indices_are_skipped_and_reported,
    a_list_is_read_when_it_is_given,
    a_destination_may_space_out_overlapping_rows,
);

fn rows<'a>(count: usize, index: impl Into<restride::Indices<'a>>) -> Selection<'a> {
    Selection::indexed(ints(&[count, 2]), 0, index).unwrap()
}

fn blocks_move_within_one_pool(kinds: &[Memory]) {
    for (memory, list_memory) in pairs(kinds) {
        let mut pool = counting(memory, 8);
        let (to, from) = (
            Buffer::from_slice(list_memory, &[1_i32, 2]).unwrap(),
            Buffer::from_slice(list_memory, &[0_i64, 1]).unwrap(),
        );
        copy_within(&mut pool, rows(4, &to), rows(4, &from)).unwrap();
        assert_eq!(pool.to_vec().unwrap(), [0, 1, 0, 1, 2, 3, 6, 7]);
        let apart = Transfer::within(&mut pool, rows(4, &[3, 1]), rows(4, &[0, 2])).unwrap();
        assert_eq!(Plan::new(&apart).unwrap().explain().scratch_bytes, 0);
    }
}

fn entries_may_be_usize(kinds: &[Memory]) {
    for (memory, list_memory) in pairs(kinds) {
        let src = counting(memory, 8);
        let gather = |entries: [usize; 2]| {
            let (list, mut dst) = (Buffer::from_slice(list_memory, &entries)?, [0; 4]);
            let chosen = View::new(&src, rows(4, &list))?;
            copy(ViewMut::new(&mut dst, ints(&[2, 2]))?, chosen).map(|()| dst)
        };
        assert_eq!(gather([3, 1]), Ok([6, 7, 2, 3]));
        for entry in [4, 1 << 32, usize::MAX] {
            assert_error!(
                gather([0, entry]),
                BadIndex {
                    index: entry as i64
                }
            );
        }
    }
}

fn bad_host_lists_are_refused(kinds: &[Memory]) {
    for &memory in kinds {
        let mut pool = counting(memory, 8);
        let mut attempt =
            |to: &[i64], from: &[i64]| copy_within(&mut pool, rows(4, to), rows(4, from));
        assert_error!(attempt(&[3, 3], &[0, 1]), RepeatedIndex { index: 3 });
        for index in [-1, 4, i64::MIN, i64::MAX] {
            assert_error!(
                attempt(&[2, index], &[0, 1]),
                BadIndex {
                    side: Side::Destination,
                    index: index,
                    axis_len: 4
                }
            );
            assert_error!(
                attempt(&[2, 3], &[0, index]),
                BadIndex {
                    side: Side::Source,
                    index: index,
                    axis_len: 4
                }
            );
        }
        assert_eq!(pool.to_vec().unwrap(), [0, 1, 2, 3, 4, 5, 6, 7]);
    }
}

/// A list that turns out to be in host memory is refused whole instead.
fn bad_device_indices_are_skipped_and_reported(kinds: &[Memory]) {
    for ((to, from), &list_memory) in
        pairs(kinds).flat_map(|pair| kinds.iter().map(move |list| (pair, list)))
    {
        let is_on_host = matches!(list_memory, Memory::Pageable | Memory::Pinned);
        for (side, index) in [
            (Side::Source, -1),
            (Side::Source, 3),
            (Side::Destination, -1),
            (Side::Destination, 3),
        ] {
            let list = Buffer::from_slice(list_memory, &[2, index, 0]).unwrap();
            let (mut dst, src) = (Buffer::from_slice(to, &[-1; 6]).unwrap(), counting(from, 6));
            let layout = |listed| {
                if listed == side {
                    rows(3, &list)
                } else {
                    ints(&[3, 2]).into()
                }
            };
            let outcome = ViewMut::new(&mut dst, layout(Side::Destination))
                .and_then(|dst| copy(dst, View::new(&src, layout(Side::Source))?));
            assert_error!(
                outcome,
                BadIndex {
                    side: side,
                    index: index.into(),
                    axis_len: 3
                }
            );
            assert_eq!(
                dst.to_vec().unwrap(),
                if is_on_host {
                    [-1; 6]
                } else {
                    [4, 5, -1, -1, 0, 1]
                }
            );
        }
        if !is_on_host {
            let twice = Buffer::from_slice(list_memory, &[1, 1, 0]).unwrap();
            let mut dst = Buffer::from_slice(to, &[-1; 6]).unwrap();
            copy(
                ViewMut::new(&mut dst, rows(3, &twice)).unwrap(),
                View::new(&counting(from, 6), ints(&[3, 2])).unwrap(),
            )
            .unwrap();
            let got = dst.to_vec().unwrap();
            assert_eq!([&got[..2], &got[4..]], [[4, 5], [-1, -1]]);
        }
    }
}

fn a_list_is_read_when_it_is_given(kinds: &[Memory]) {
    for (to, from) in pairs(kinds) {
        let mut entries = vec![2, 2, 0];
        let prepared = IndexList::new(&entries);
        prepared.prepare(from).unwrap();
        entries.fill(99);
        let mut dst = Buffer::<i32>::zeroed(to, 6).unwrap();
        copy(
            ViewMut::new(&mut dst, ints(&[3, 2])).unwrap(),
            View::new(&counting(from, 6), rows(3, &prepared)).unwrap(),
        )
        .unwrap();
        assert_eq!(dst.to_vec().unwrap(), [4, 5, 4, 5, 0, 1]);
    }
}

fn a_destination_may_space_out_overlapping_rows(kinds: &[Memory]) {
    let windows = Strided::new(4, &[5, 2], &[4, 4], 0).unwrap();
    for &memory in kinds {
        let (mut dst, src) = (
            Buffer::from_slice(memory, &[-1; 6]).unwrap(),
            counting(memory, 4),
        );
        let chosen = |index: &[i32]| Selection::indexed(windows.clone(), 0, index).unwrap();
        assert!(matches!(
            ViewMut::new(&mut dst, chosen(&[2, 1])),
            Err(Error::RepeatedBytes { .. })
        ));
        copy(
            ViewMut::new(&mut dst, chosen(&[3, 1])).unwrap(),
            View::new(&src, ints(&[2, 2])).unwrap(),
        )
        .unwrap();
        assert_eq!(dst.to_vec().unwrap(), [-1, 2, 3, 0, 1, -1]);
    }
}
