//! Telling kinds of memory apart, and doing without a GPU.

use restride::{Buffer, Error, Memory};

#[test]
fn ordinary_memory_is_pageable() {
    let bytes = [0_u8; 100];
    assert_eq!(Memory::of(bytes.as_ptr(), 100), Ok(Memory::Pageable));
    assert_eq!(
        Memory::of(std::ptr::null(), usize::MAX),
        Ok(Memory::Pageable)
    );
}

#[test]
fn a_gpu_that_is_not_there_is_a_clear_error() {
    let message = Buffer::<u8>::zeroed(Memory::Device(99), 1)
        .unwrap_err()
        .to_string();
    let expected = if restride::devices().is_ok() {
        "there is no GPU 99"
    } else {
        "no usable CUDA driver"
    };
    assert!(message.starts_with(expected), "{message}");
}

#[test]
fn an_impossible_size_is_an_error() {
    for len in [1 << 58, usize::MAX] {
        assert!(matches!(
            Buffer::<u64>::zeroed(Memory::Pageable, len),
            Err(Error::OutOfMemory { memory: Memory::Pageable, bytes, .. }) if bytes == len as u128 * 8
        ));
    }
}

mod on_gpu {
    use memmap2::MmapMut;
    use restride::{Region, RegionMut, Strided, View, ViewMut, copy};

    use super::*;
    use crate::support::{
        ALL_KINDS, BACKGROUND, GPU, byte_at, check_bytes, check_copy_into, counting, dense_like,
        fill_with, ints, pairs, sized, source,
    };

    const MIB: usize = 1 << 20;

    /// A datatype whose members fill such allocations is one run. The simulator makes them touch
    /// only if it is asked to.
    #[test]
    #[ignore = "needs a GPU"]
    fn a_run_may_span_allocations_that_touch() {
        const EACH: usize = 4096;
        crate::own_process::in_own_process_with(
            &[("RESTRIDE_SIMULATOR_ALLOCATIONS_TOUCH", "1")],
            || {
                let _open = Buffer::<u8>::zeroed(GPU, 1).unwrap();
                let driver = restride_cuda::driver().unwrap();
                // SAFETY: the context has just been retained, and is never released.
                let _current = unsafe { driver.enter(driver.retain_primary(0).unwrap()) }.unwrap();
                let starts = [(); 16].map(|()| driver.alloc(EACH).unwrap() as usize);
                let touch =
                    |three: &&[usize]| three[1] == three[0] + EACH && three[2] == three[1] + EACH;
                let first = starts.windows(3).find(touch).unwrap()[0];
                let start = std::ptr::with_exposed_provenance_mut(first + 100);
                let values = Vec::from_iter((0..3 * EACH - 200).map(byte_at));
                for &memory in ALL_KINDS {
                    let src = Buffer::from_slice(memory, &values).unwrap();
                    let mut dst = Buffer::<u8>::zeroed(memory, values.len()).unwrap();
                    // SAFETY: those bytes are allocated, and only these copies use them.
                    unsafe {
                        let whole = || RegionMut::from_raw_parts(start, values.len()).unwrap();
                        copy(whole(), &vec![0_u8; values.len()]).unwrap();
                        copy(whole(), &src).unwrap();
                        copy(
                            &mut dst,
                            Region::from_raw_parts(start, values.len()).unwrap(),
                        )
                        .unwrap();
                    }
                    assert_eq!(dst.to_vec().unwrap(), values, "{memory}");
                }
            },
        );
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn raw_pointers_are_classified_and_copied() {
        for (to, from) in pairs(ALL_KINDS) {
            let (mut dst, src) = (Buffer::<i32>::zeroed(to, 3).unwrap(), counting(from, 6));
            assert_eq!(
                Memory::of(src.as_ptr().wrapping_add(1).cast(), 20),
                Ok(from)
            );
            // SAFETY: both buffers outlive the regions, and nothing else touches them.
            let (to, from) = unsafe {
                (
                    RegionMut::from_raw_parts(dst.as_mut_ptr().cast(), 12),
                    Region::from_raw_parts(src.as_ptr().cast(), 24),
                )
            };
            let backwards = ints(&[6]).slice(0, 5, 3, -2).unwrap();
            copy(
                ViewMut::new(to.unwrap(), ints(&[3])).unwrap(),
                View::new(from.unwrap(), backwards).unwrap(),
            )
            .unwrap();
            assert_eq!(dst.to_vec().unwrap(), [5, 3, 1]);
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn device_memory_is_not_taken_for_more_than_it_is() {
        let buffer = counting(GPU, 100);
        assert!(matches!(
            Memory::of(buffer.as_ptr().cast(), 1 << 46),
            Err(Error::MixedMemory { .. })
        ));
        assert_error!(buffer.as_slice(), NotOnHost { memory: GPU });
        assert!(matches!(
            Buffer::<u8>::zeroed(GPU, 1 << 46),
            Err(Error::OutOfMemory { memory: GPU, bytes, .. }) if bytes == 1 << 46
        ));
        assert_eq!(buffer.to_vec().unwrap()[99], 99);
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn a_mapping_that_is_pinned_in_pieces_is_copied_whole() {
        let mut on_device = source(GPU, 3 * MIB);
        let mut mapping = MmapMut::map_anon(3 * MIB).unwrap();
        let driver = restride_cuda::driver().unwrap();
        // SAFETY: the primary context is retained, and stays so.
        let _current = unsafe { driver.enter(driver.retain_primary(0).unwrap()) }.unwrap();
        let pieces = [0, MIB].map(|offset| (mapping.as_mut_ptr().addr() + offset) as u64);
        for piece in pieces {
            // SAFETY: the mapping outlives the registration.
            unsafe { driver.register_host(piece, MIB) }.unwrap();
        }
        assert_eq!(Memory::of(mapping.as_ptr(), MIB), Ok(Memory::Pinned));
        for len in [MIB, MIB + 1, 2 * MIB, 3 * MIB] {
            assert_eq!(
                Memory::of(mapping.as_ptr(), len) == Ok(Memory::Pinned),
                len <= 2 * MIB
            );
            let rows = Strided::new(1, &[len / 4096, 4000], &[4096, 1], 0).unwrap();
            for layout in [Strided::of::<u8>(&[len]).unwrap(), rows] {
                fill_with(&mut mapping, byte_at);
                let view = View::new(&mapping[..], &layout).unwrap();
                check_copy_into(&mut on_device, &dense_like(&layout), view, &layout);
                mapping.fill(BACKGROUND);
                copy(
                    ViewMut::new(&mut mapping[..], &layout).unwrap(),
                    View::new(&on_device, dense_like(&layout)).unwrap(),
                )
                .unwrap();
                check_bytes(&mapping, &layout, &layout);
            }
        }
        for piece in pieces {
            // SAFETY: no copy is under way.
            unsafe { driver.unregister_host(piece) }.unwrap();
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn many_threads_share_the_staging_memory() {
        let transposed = ints(&[sized(3000, 300), 4001]).permute(&[1, 0]).unwrap();
        let (on_host, on_device) = (
            source(Memory::Pageable, transposed.bytes()),
            source(GPU, transposed.bytes()),
        );
        std::thread::scope(|scope| {
            for (to, src) in [
                (GPU, &on_host),
                (Memory::Pageable, &on_device),
                (Memory::Pinned, &on_device),
            ]
            .repeat(6)
            {
                let transposed = &transposed;
                scope.spawn(move || {
                    crate::support::check_copy(to, &dense_like(transposed), src, transposed)
                });
            }
        });
    }
}
