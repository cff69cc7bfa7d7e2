//! Many small contiguous copies that reach a GPU, as the Python package hands them over.

use restride::{Buffer, HostArray, Memory, SmallCopies};

use crate::support::{BACKGROUND, GPU, byte_at};

/// A run of bytes: its buffer's number, its offset there, and its length.
type Run = (usize, usize, usize);

const BUFFER_BYTES: usize = 1 << 16;

fn gathered(buffers: [&[Buffer<u8>]; 2], runs: &[[Run; 2]]) -> Option<SmallCopies> {
    let mut copies = SmallCopies::new(runs.len())?;
    for sides in runs {
        let arrays = [0, 1].map(|side| {
            let (buffer, offset, len) = &sides[side];
            HostArray {
                address: buffers[side][*buffer].as_ptr().expose_provenance() + offset,
                element_size: 1,
                scalar: None,
                shape: std::slice::from_ref(len),
                strides: &[1],
            }
        });
        let gpus = [0, 1].map(|side| buffers[side][sides[side].0].memory().gpu());
        copies.push_with_gpu(arrays.each_ref(), gpus)?;
    }
    copies.lie_apart().then_some(copies)
}

/// Says whether the copies were taken, and checks every byte of the destinations.
fn are_taken(to: Memory, from: Memory, runs: &[[Run; 2]]) -> bool {
    let content = |buffer: usize, at: usize| byte_at(buffer * BUFFER_BYTES + at);
    let made = |memory, bytes: &Vec<u8>| Buffer::from_slice(memory, bytes).unwrap();
    let mut expected = vec![vec![BACKGROUND; BUFFER_BYTES]; 3];
    let dst = Vec::from_iter(expected.iter().map(|bytes| made(to, bytes)));
    let filled = |buffer| Vec::from_iter((0..BUFFER_BYTES).map(|at| content(buffer, at)));
    let src = Vec::from_iter((0..3).map(|buffer| made(from, &filled(buffer))));
    // SAFETY: the runs lie apart in those buffers, which nothing else uses.
    let transfer = gathered([&dst, &src], runs).and_then(|it| unsafe { it.transfer() });
    let is_taken = transfer.map(|mut it| it.run().unwrap()).is_some();
    for &[(buffer, offset, len), (source, start, _)] in runs.iter().filter(|_| is_taken) {
        expected[buffer][offset..][..len].copy_from_slice(&filled(source)[start..][..len]);
    }
    assert!(dst.iter().map(|it| it.to_vec().unwrap()).eq(expected));
    is_taken
}

mod on_gpu {
    use super::*;

    const ROUTES: [(Memory, Memory); 3] =
        [(GPU, Memory::Pageable), (Memory::Pageable, GPU), (GPU, GPU)];

    #[test]
    #[ignore = "needs a GPU"]
    fn runs_of_any_lengths_and_places_go_as_one_transfer() {
        let ragged = (0..60).map(|at| {
            let len = at * at * 7 % 900;
            [
                (at % 3, 1000 * at + at % 7, len),
                (at / 20, 59_000 - 997 * at, len),
            ]
        });
        let rows = (0..60).map(|at| [(1, 96 * at, 96), (2, 512 * at, 96)]);
        for runs in [Vec::from_iter(ragged), Vec::from_iter(rows)] {
            assert!(ROUTES.iter().all(|&(to, from)| are_taken(to, from, &runs)));
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn runs_that_fill_neighbouring_allocations_go_as_one_transfer_too() {
        let runs = Vec::from_iter((0..48).map(|at| [(at / 16, at % 16 * 4096, 4096); 2]));
        for (to, from) in ROUTES {
            assert!(are_taken(to, from, &runs));
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn overlaps_and_other_kinds_of_memory_are_declined() {
        let spaced = |step| Vec::from_iter((0..20).map(|at| [(0, step * at, 8), (0, 8 * at, 8)]));
        assert!(are_taken(GPU, GPU, &spaced(8)));
        assert!(!are_taken(GPU, GPU, &spaced(7)));
        assert!(!are_taken(GPU, Memory::Pinned, &spaced(8)));
        assert!(!are_taken(Memory::Managed(0), GPU, &spaced(8)));
    }
}
