//! Work runs in stream order, CPU steps included, and the submitter does not wait for it.

use restride::{Buffer, Memory, Plan, Selection, Stream, Transfer, View, ViewMut};

use crate::support::{Rig, all_are, every_other, ints, on_host_and_gpu};

on_host_and_gpu!(
    an_upload_sees_the_download_before_it,
    submitting_does_not_wait_for_the_stream,
    buffers_order_their_uses_across_streams,
    lists_are_as_they_were_at_the_call,
    a_long_queue_ends_on_every_kind_of_stream,
    many_streams_share_the_staging,
    one_stream_takes_work_from_many_threads,
);

const LARGE: usize = 8 << 20;

fn an_upload_sees_the_download_before_it(rig: &Rig) {
    for (&memory, len) in rig
        .host_memories()
        .iter()
        .flat_map(|memory| [(memory, 100), (memory, LARGE)])
    {
        let (stream, tens) = (rig.stream(), rig.filled(10, 2 * len));
        // The first round compiles and pins, which takes longer than the delay.
        for _ in 0..2 {
            let (mut b, mut c) = (
                Buffer::<i32>::zeroed(memory, 2 * len).unwrap(),
                rig.filled(0, len),
            );
            rig.delay(&stream);
            stream.copy(&mut b, &tens).unwrap();
            stream
                .copy(&mut c, View::new(&b, every_other(len)).unwrap())
                .unwrap();
            assert!(all_are(&c, 10));
        }
    }
}

fn submitting_does_not_wait_for_the_stream(rig: &Rig) {
    let len = 16 << 20;
    let (stream, src) = (rig.stream(), rig.filled(7, len));
    let mut dst = Buffer::<i32>::zeroed(Memory::Pageable, 2 * len).unwrap();
    let mut download = || {
        stream
            .copy(ViewMut::new(&mut dst, every_other(len)).unwrap(), &src)
            .unwrap()
    };
    download().wait().unwrap();
    let hold = rig.hold(&stream);
    let done = download();
    assert!(!done.is_done());
    drop(hold);
    done.wait().unwrap();
    assert!(done.is_done() && dst.as_slice().unwrap().chunks(2).all(|pair| pair == [7, 0]));
}

fn buffers_order_their_uses_across_streams(rig: &Rig) {
    let streams = [
        rig.stream(),
        rig.stream(),
        Stream::new(&restride::Device::host()).unwrap(),
    ];
    for (first, second) in [(0, 1), (0, 2), (2, 0)].map(|(a, b)| (&streams[a], &streams[b])) {
        let (ones, twos) = (rig.filled(1, 1000), rig.filled(2, 1000));
        let [mut x, mut y, mut z] = [0; 3].map(|_| rig.filled(0, 1000));
        if first.device() == &rig.device {
            rig.delay(first);
        }
        first.copy(&mut x, &ones).unwrap();
        second.copy(&mut y, &x).unwrap();
        rig.delay(&streams[1]);
        streams[1].copy(&mut z, &x).unwrap();
        // Neither this write nor the blocking one may overtake the read.
        first.copy(&mut x, &twos).unwrap();
        restride::copy(&mut x, &vec![3; 1000]).unwrap();
        assert!(all_are(&x, 3) && all_are(&y, 1) && all_are(&z, 1));
    }
}

fn lists_are_as_they_were_at_the_call(rig: &Rig) {
    let (stream, other) = (rig.stream(), rig.stream());
    let src = Buffer::from_slice(rig.device.memory(), &[10, 11, 12]).unwrap();
    for list_memory in [Memory::Pageable, rig.device.memory()] {
        for memory in [Memory::Pageable, rig.device.memory()] {
            let mut list = Buffer::from_slice(list_memory, &[2, 0, 2]).unwrap();
            let mut dst = Buffer::<i32>::zeroed(memory, 3).unwrap();
            rig.delay(&stream);
            let chosen = Selection::indexed(ints(&[3]), 0, &list).unwrap();
            stream
                .copy(&mut dst, View::new(&src, chosen).unwrap())
                .unwrap();
            restride::copy(&mut list, &vec![1; 3]).unwrap();
            assert_eq!(dst.to_vec().unwrap(), [12, 10, 12]);

            // A list that another stream has yet to write.
            rig.delay(&other);
            other.copy(&mut list, &Buffer::from(vec![0, 1, 0])).unwrap();
            let chosen = Selection::indexed(ints(&[3]), 0, &list).unwrap();
            stream
                .copy(&mut dst, View::new(&src, chosen).unwrap())
                .unwrap();
            assert_eq!(dst.to_vec().unwrap(), [10, 11, 10]);
        }
    }
}

fn a_long_queue_ends_on_every_kind_of_stream(rig: &Rig) {
    let len = 100_000;
    for make in [
        Stream::new,
        Stream::null,
        Stream::legacy,
        Stream::per_thread,
    ] {
        let stream = make(&rig.device).unwrap();
        let mut there =
            Buffer::from_slice(rig.device.memory(), &(0..len as i32).collect::<Vec<_>>()).unwrap();
        let mut here = Buffer::from(vec![0; len]);
        // Each round moves the elements one place down, and depends on the one before.
        let [head, tail] = [0..len - 1, 1..len].map(|range| ints(&[len]).range(0, range).unwrap());
        for _ in 0..100 {
            stream.copy(&mut here, &there).unwrap();
            stream
                .copy(
                    ViewMut::new(&mut there, &head).unwrap(),
                    View::new(&here, &tail).unwrap(),
                )
                .unwrap();
            let shift = Transfer::within(&mut there, &head, &tail).unwrap();
            stream.enqueue(&Plan::new(&shift).unwrap(), shift).unwrap();
        }
        stream.synchronize().unwrap();
        assert!(
            there
                .to_vec()
                .unwrap()
                .into_iter()
                .eq((200..len as i32 + 200).map(|n| n.min(len as i32 - 1)))
        );
    }
}

fn many_streams_share_the_staging(rig: &Rig) {
    let len = 2 * LARGE;
    let sources = [1, 2].map(|value| rig.filled(value, len));
    let downloads: Vec<_> = (0..12)
        .map(|number| {
            let (stream, mut dst) = (
                rig.stream(),
                Buffer::<i32>::zeroed(Memory::Pageable, len).unwrap(),
            );
            rig.delay(&stream);
            stream.copy(&mut dst, &sources[number % 2]).unwrap();
            dst
        })
        .collect();
    for (dst, value) in downloads.iter().zip([1, 2].into_iter().cycle()) {
        assert!(
            dst.as_slice()
                .unwrap()
                .iter()
                .all(|&element| element == value)
        );
    }
}

fn one_stream_takes_work_from_many_threads(rig: &Rig) {
    let (len, memory) = (1 << 20, rig.device.memory());
    for make in [Stream::new, Stream::per_thread] {
        let stream = &make(&rig.device).unwrap();
        std::thread::scope(|scope| {
            for thread in 0..4 {
                scope.spawn(move || {
                    let mut there = Buffer::<i32>::zeroed(memory, 2 * len).unwrap();
                    let mut back = Buffer::from(vec![0; len]);
                    for value in (0..5).map(|round| 10 * thread + round) {
                        stream
                            .copy(
                                ViewMut::new(&mut there, every_other(len)).unwrap(),
                                &Buffer::from(vec![value; len]),
                            )
                            .unwrap();
                        stream
                            .copy(&mut back, View::new(&there, every_other(len)).unwrap())
                            .unwrap();
                        assert!(all_are(&back, value));
                    }
                });
            }
        });
    }
}
